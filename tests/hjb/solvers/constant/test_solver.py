"""Constant parameters, against ordinary filters, a brute-force search and statsmodels."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from statsmodels.tsa.statespace.mlemodel import MLEModel

import hjb
from hjb.solvers.constant import history, local_search
from hjb.solvers.constant.filter_table import NO_TABLE_ROW
from tests.oracles import naive
from tests.support.cases import MODEL, PATH, SAMPLES

INF = math.inf
PENALTY = hjb.Penalty(hjb.ConstantCost(8, 4, c_weight=40, noise_weight=5), hjb.SamplePrior(10))
LEARNING_PENALTY = replace(PENALTY, learning=True)
SHIFTED_MODEL = replace(MODEL, c=-1.3, level=2)
TRUE_MODEL = hjb.Model(alpha=-0.6, beta=2, mean=0.5, variance=1)
LONG_SAMPLES = hjb.simulate(TRUE_MODEL, np.arange(1500) / 2, noise_variance=0.5, seed=3).data.with_noise(1.0)


def simulate_irregular_samples(model, count, seed):
    rng = np.random.default_rng(seed)
    data = hjb.simulate(model, np.cumsum(rng.uniform(0.1, 1, count)), noise_variance=0.8, seed=seed).data
    return hjb.Samples(data.t, np.where(rng.random(count) < 0.1, np.nan, data.y), 0.8)


def truncate_samples(data, count):
    return hjb.Samples(data.t[:count], data.y[:count], data.noise_variance)


class StatsmodelsModel(MLEModel):
    """A statsmodels model of evenly spaced observations, whose parameters are α, β and the noise variance."""

    def __init__(self, data):
        super().__init__(data.y, k_states=1, initialization="known", constant=[0.5], stationary_cov=[[1.0]])
        self["design", 0, 0] = self["selection", 0, 0] = 1
        self.spacing = data.t[1] - data.t[0]

    def update(self, params, **options):
        alpha, beta, self["obs_cov", 0, 0] = super().update(params, **options)
        self["transition", 0, 0] = growth = np.exp(alpha * self.spacing)
        self["state_cov", 0, 0] = beta * (growth**2 - 1) / (2 * alpha)


@pytest.mark.parametrize(
    ("model", "penalty", "data"),
    [
        (SHIFTED_MODEL, PENALTY, simulate_irregular_samples(SHIFTED_MODEL, 30, 0)),
        (SHIFTED_MODEL, LEARNING_PENALTY, simulate_irregular_samples(SHIFTED_MODEL, 30, 1)),
        (MODEL, replace(LEARNING_PENALTY, exponent=2, cutoff=6), SAMPLES),
        (
            MODEL,
            replace(PENALTY, running=hjb.ConstantCost(20, 4, INF, 5, {("beta", "noise"): 3})),
            truncate_samples(LONG_SAMPLES, 30),
        ),
        (
            SHIFTED_MODEL,
            replace(LEARNING_PENALTY, running=hjb.ConstantCost(8, 4, 40)),
            hjb.ObservedPath(PATH.t[:31], PATH.y[:31]),
        ),
    ],
    ids=["fixed", "learning", "exponent", "cross", "path"],
)
def test_bands_match_brute_force_search(model, penalty, data):
    result = hjb.solve(model, penalty, data)
    oracle = naive.ConstantModelSearch(model, penalty, data)
    band = [-oracle.compute_upper(lambda q, _: -q), oracle.compute_upper(lambda q, _: q)]
    np.testing.assert_allclose([result.lower()[-1], result.upper()[-1]], band, atol=1e-3 * np.ptp(band))
    square = oracle.compute_upper(lambda q, variance: q * q + variance)
    assert result.at(data.t[-1]).upper(np.square) == pytest.approx(square, rel=1e-3)


@pytest.mark.parametrize(("learning", "seed"), [(False, 0), (True, 1), (True, 2)])
def test_band_tightly_contains_models_on_parameter_grid(learning, seed):
    """β = 0 is within the cutoff. There a filter never forgets, and its mean has sharp peaks in α."""
    model = replace(MODEL, beta=0.3)
    data = simulate_irregular_samples(replace(MODEL, beta=0.1), 70, seed)
    result = hjb.solve(
        model, hjb.Penalty(hjb.ConstantCost(15, 10), hjb.SamplePrior(INF), learning=learning), data
    )
    lower = result.lower()
    upper = result.upper()
    best = result.plausible
    grid = np.meshgrid(np.linspace(-1.2, 0.3, 301), np.linspace(0, 1, 101) ** 2)
    for row in (5, 37, 55, 69):
        alpha = np.append(grid[0], best["alpha"][row])
        beta = np.append(grid[1], best["beta"][row])
        q, _, negative_log_likelihood = naive.run_constant_filters(
            truncate_samples(data, row + 1), 0, alpha, beta, 0.8, 1, 0.5, 1
        )
        cost = 15 * (alpha + 0.3) ** 2 + 10 * (beta - 0.3) ** 2 + learning * negative_log_likelihood
        assert cost[-1] <= cost.min() + 1e-3
        inside = q[cost <= cost[-1] + 3]
        slack = np.array([inside.min() - lower[row], upper[row] - inside.max()]) / np.ptp(inside)
        assert np.all((slack > -1e-3) & (slack < 0.05))


def test_minimax_and_forecast_match_brute_force_search():
    state = hjb.solve(MODEL, LEARNING_PENALTY, SAMPLES).at(2.0)
    oracle = naive.ConstantModelSearch(MODEL, LEARNING_PENALTY, SAMPLES)
    best = state.minimax()
    step = 0.01 * (state.upper() - state.lower())
    loss_below, loss, loss_above = (
        oracle.compute_upper(lambda q, R, x=x: (q - x) ** 2 + R) for x in best + step * np.arange(-1, 2)
    )
    assert loss < min(loss_below, loss_above)
    later = hjb.Samples([*SAMPLES.t, 3.5], [*SAMPLES.y, None], 1.0)
    expected = naive.ConstantModelSearch(MODEL, LEARNING_PENALTY, later).compute_upper(lambda q, _: q)
    assert state.forecast(3.5).upper() == pytest.approx(expected, rel=1e-3)


def test_kappa_is_minimum_cost_of_state():
    """Where only the prior is uncertain, one model leads to each state. More freedom can only be cheaper."""
    data = truncate_samples(SAMPLES, 3)
    only_prior = replace(LEARNING_PENALTY, running=hjb.ConstantCost(INF, INF))
    oracle = naive.ConstantModelSearch(MODEL, only_prior, data)
    q, variance, cost = oracle.evaluate_models(oracle.population[:, :40])
    kappa = hjb.solve(MODEL, only_prior, data).at(0.5).kappa(q, variance)
    np.testing.assert_allclose(kappa, np.where(cost <= 3, cost, INF), atol=3e-3)
    assert 10 < np.isfinite(kappa).sum() < 40

    state = hjb.solve(MODEL, PENALTY, data).at(0.5)
    models = state.to_frame()[::20].query("kappa < 2.9")
    assert np.all(state.kappa(models["q"], models["R"]) <= models["kappa"] + 3e-3)
    assert state.kappa(state.upper() + 0.01, models["R"]).min() == INF


def test_costs_and_cheapest_model_match_statsmodels_likelihood():
    free = hjb.Penalty(hjb.ConstantCost(0, 0, noise_weight=0), hjb.SamplePrior(INF), learning=True)
    state = hjb.solve(MODEL, free, LONG_SAMPLES, times=LONG_SAMPLES.t[-1]).at(LONG_SAMPLES.t[-1])
    reference = StatsmodelsModel(LONG_SAMPLES)
    fitted = reference.fit([-0.6, 2, 0.5], method="bfgs", disp=False)
    names = ["alpha", "beta", "noise_variance"]
    np.testing.assert_allclose([state.plausible[name] for name in names], fitted.params, rtol=1e-3)
    assert state.plausible["mean"] == pytest.approx(fitted.filtered_state[0, -1], abs=1e-3)
    models = state.to_frame()[::10]
    likelihood_deficits = [fitted.llf - reference.loglike(row) for row in models[names].to_numpy()]
    np.testing.assert_allclose(models["kappa"], likelihood_deficits, atol=1e-4)


def test_learning_narrows_band_and_approaches_maximum_likelihood():
    data = hjb.simulate(TRUE_MODEL, np.arange(10_000) / 2, noise_variance=0.5, seed=3).data
    penalty = hjb.Penalty(hjb.ConstantCost(20, 2), hjb.SamplePrior(INF), learning=True)
    result = hjb.solve(MODEL, penalty, data, times=np.append(data.t[4:1500:5], data.t[-1]))
    widths = result.upper() - result.lower()
    assert widths[260:].mean() < widths[60:80].mean() / 1.5 < widths[4:12].mean() / 1.5**2

    def fit_parameters(count, weights):
        reference = StatsmodelsModel(truncate_samples(data, count))
        return minimize(
            lambda x: weights @ (x - [-0.3, 1]) ** 2 - reference.loglike([*x, 0.5]),
            [-0.5, 1.5],
            bounds=[(-2, -0.1), (0.1, 5)],
        ).x

    relative_errors = []
    for count in (1000, 10_000):
        best = result.at(data.t[count - 1]).plausible
        parameters = np.array([best["alpha"], best["beta"]])
        np.testing.assert_allclose(parameters, fit_parameters(count, np.array([20, 2])), rtol=1e-3)
        relative_errors.append(np.abs(parameters / fit_parameters(count, np.zeros(2)) - 1).max())
    assert relative_errors[1] < relative_errors[0] / 3  # the penalty's bias falls like 1/count


@pytest.mark.parametrize("learning", [False, True])
@pytest.mark.parametrize(
    "data", [PATH, simulate_irregular_samples(SHIFTED_MODEL, 40, 0)], ids=["path", "samples"]
)
def test_known_parameters_give_classical_filter(data, learning):
    known = hjb.Penalty(hjb.ConstantCost(INF, INF), hjb.SamplePrior(INF), learning=learning)
    result = hjb.solve(SHIFTED_MODEL, known, data)
    mean, variance = naive.integrate_filter_equations(SHIFTED_MODEL, data).T
    for estimate in (result.lower(), result.upper(), result.minimax(), result.plausible["mean"]):
        np.testing.assert_allclose(estimate, mean, atol=1e-8)
    np.testing.assert_allclose(result.upper(np.square), mean**2 + variance, rtol=1e-6)


@pytest.mark.parametrize("learning", [False, True])
def test_uncertain_prior_alone_matches_grid_solver(learning):
    constant, grid = (
        hjb.solve(MODEL, hjb.Penalty(cost(INF, INF), hjb.QuadraticPrior(4, 6), learning=learning), PATH)
        for cost in (hjb.ConstantCost, hjb.QuadraticCost)
    )
    width = np.min(grid.upper() - grid.lower())
    np.testing.assert_allclose(
        [constant.lower(), constant.upper()], [grid.lower(), grid.upper()], atol=2e-3 * width
    )


@pytest.mark.parametrize(
    ("name", "fixed_parameters"), [("nile", {}), ("us_inflation", {}), ("us_tbill", {"noise_variance": 0.1})]
)
def test_fitted_penalties_agree_on_example_series(name, fixed_parameters):
    """One is the likelihood of the whole series to second order, and the other is that likelihood."""
    fit = hjb.fit(hjb.read_series(f"example:{name}").data, **fixed_parameters)
    fixed, learned = (
        hjb.solve(fit.model, fit.constant_penalty(learning), fit.data) for learning in (False, True)
    )
    assert np.all((fixed.lower() < fixed.mean) & (fixed.mean < fixed.upper()))
    last = learned.at(learned.times[-1])
    for parameter in ("alpha", "beta"):
        error = last.plausible[parameter] - getattr(fit.model, parameter)
        assert abs(error) < fit.standard_errors[parameter] / 2
    assert last.upper() - last.lower() == pytest.approx(fixed.upper()[-1] - fixed.lower()[-1], rel=0.3)


def test_work_is_proportional_to_observation_count(monkeypatch):
    """A model outside the table is filtered from the start of the data, which must stay rare."""
    work = []

    def record_work(module, name, count_steps):
        kernel = getattr(module, name)

        def run_kernel(*arguments):
            work.append(count_steps(*arguments))
            kernel(*arguments)

        monkeypatch.setattr(module, name, run_kernel)

    def count_table_steps(alphas, ratios, steps, step_counts, filters, nodes):
        return np.ptp(step_counts) * len(nodes)

    def count_evaluation_steps(table, times, time_indices, *_):
        return np.where(times.table_rows == NO_TABLE_ROW, times.step_counts, 1)[time_indices].sum()

    def count_search_steps(table, times, polynomial, problems, *_):
        return 100 * count_evaluation_steps(table, times, problems["time_index"])

    record_work(history, "advance_table", count_table_steps)
    record_work(local_search, "evaluate_points", count_evaluation_steps)
    record_work(local_search, "maximize_locally", count_search_steps)
    totals = []
    for count in (256, 1024):
        work.clear()
        hjb.solve(
            MODEL,
            replace(LEARNING_PENALTY, running=hjb.ConstantCost(20, 2)),
            truncate_samples(LONG_SAMPLES, count),
        ).upper()
        totals.append(sum(work))
    assert 2 < totals[1] / totals[0] < 6


def test_results_states_and_fits_round_trip(tmp_path):
    def save_and_load(result):
        hjb.save(result, tmp_path / "saved.hjb")
        return hjb.load(tmp_path / "saved.hjb")

    fit = hjb.fit(truncate_samples(LONG_SAMPLES, 80))
    assert save_and_load(fit).constant_penalty() == fit.constant_penalty()
    result = hjb.solve(fit.model, fit.constant_penalty(learning=True), fit.data, track={"tanh": np.tanh})
    loaded = save_and_load(result)
    state = result.at(30)
    pd.testing.assert_frame_equal(loaded.to_frame(), result.to_frame(), check_exact=True)
    assert (repr(loaded), loaded.problem.penalty) == (repr(result), result.problem.penalty)
    assert (save_and_load(state).upper(), save_and_load(state).forecast(33).lower()) == (
        state.upper(),
        state.forecast(33).lower(),
    )


def defer_solve(model=MODEL, data=SAMPLES, settings=None, **changes):
    return lambda: hjb.solve(model, replace(PENALTY, **changes), data, **settings or {})


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (defer_solve(settings={"grid": 32}), "grid=.*ConstantCost"),
        (defer_solve(settings={"order": 1}), "order.*ConstantCost"),
        (defer_solve(settings={"method": "quadratic"}), "quadratic.*ConstantCost"),
        (defer_solve(settings={"method": "direct"}), "direct.*ConstantCost"),
        (defer_solve(c_weight=5), "c_weight.*ConstantCost"),
        (defer_solve(initial=lambda q, variance: q * q), "prior's cost.*ConstantCost"),
        (defer_solve(replace(MODEL, beta=hjb.Piecewise([0, 1], [1, 2]))), "beta varies.*ConstantCost"),
        (defer_solve(replace(MODEL, c=0)), "c = 0.*ConstantCost"),
        (defer_solve(data=PATH), "noise_weight.*needs samples"),
        (defer_solve(running=hjb.ConstantCost(1, 1, c_weight=2)), "raise c_weight above 3"),
        (lambda: hjb.Online(MODEL, PENALTY, 1.0), "online.*ConstantCost"),
        (lambda: hjb.recursive_expectation(MODEL, PENALTY), "recursive.*ConstantCost"),
        (lambda: defer_solve()().at(2.0).driver(1.0), "driver.*ConstantCost"),
        (lambda: defer_solve()().worst_case(), "worst_case.*ConstantCost"),
    ],
)
def test_unsupported_option_is_named_in_error(action, message):
    with pytest.raises(hjb.UnsupportedError, match=message):
        action()


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: hjb.ConstantCost(-1, 1), "alpha_weight"),
        (lambda: hjb.ConstantCost(1, 1, cross_weights=3), "must map pairs"),
        (lambda: hjb.ConstantCost(1, 1, cross_weights={("alpha", "level"): 0.1}), "each pair"),
        (lambda: hjb.ConstantCost(1, 1, cross_weights={("alpha", "c"): 0.1}), "positive and finite"),
        (lambda: hjb.ConstantCost(1, 1, cross_weights={("alpha", "beta"): 1}), "convex"),
        (lambda: replace(PENALTY, running=hjb.ConstantCost(1, 0)), "beta_weight is zero.*learning"),
    ],
)
def test_invalid_cost_is_named_in_error(action, message):
    with pytest.raises(ValueError, match=message):
        action()


def test_unbounded_parameter_raises():
    with pytest.raises(hjb.SolverError, match=r"keep alpha from infinity.*times="):
        defer_solve(running=hjb.ConstantCost(0, 1), learning=True)()
