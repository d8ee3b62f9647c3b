"""The default solve where the grid converges slowly, and trajectory refinement takes over."""

import math
import pickle
from dataclasses import replace

import numpy as np
import pytest

import hjb
from hjb.recursive.initial_grid import tabulate_start
from hjb.solvers.hybrid import history, incremental, solver
from hjb.solvers.moving_grid.family import GridFamily
from tests.support.bands import assert_bands_agree, compute_band
from tests.support.cases import (
    MODEL,
    PATH,
    PENALTY,
    check_answers,
    create_observations,
    load_case,
    measure_band_errors,
)
from tests.support.random_problems import check_problem, draw_problem


def is_refined(result):
    return "with trajectory refinement" in repr(result)


@pytest.fixture(scope="module")
def local_level():
    model, penalty, case = load_case("series", "nile_local_level")
    return hjb.solve(model, penalty, create_observations(case))


@pytest.fixture
def no_grid_budget(monkeypatch):
    monkeypatch.setattr(solver, "allocate_grid_work", lambda *arguments: 0.0)


@pytest.mark.parametrize("name", ["nile", "nile_local_level"])
@pytest.mark.parametrize("method", ["grid", "direct"])
def test_real_series_meets_the_tolerance(name, method):
    model, penalty, case = load_case("series", name)
    result = hjb.solve(model, penalty, create_observations(case), method=method)
    error = np.abs(measure_band_errors(result, case)).max()
    assert error < 1e-3
    if method == "grid":
        assert is_refined(result)
        assert not result.local
        assert error <= result.error <= 1e-3


@pytest.mark.parametrize("name", ["standard", "weak", "inflation", "switching", "learning", "nile_learning"])
@pytest.mark.usefixtures("no_grid_budget")
def test_refinement_gives_kappa_bounds_minimax_and_driver(name):
    model, penalty, case = load_case("filter", name)
    result = hjb.solve(
        model, penalty, create_observations(case), times=[answer["t"] for answer in case["answers"]]
    )
    assert is_refined(result)
    check_answers(result, case)


@pytest.mark.parametrize("penalty", [replace(PENALTY, c_weight=100), replace(PENALTY, learning=True)])
def test_refinement_agrees_with_a_converged_grid(penalty, request):
    data = hjb.simulate(MODEL, np.arange(8) / 4, noise_variance=1.0, seed=2).data
    expected = hjb.solve(MODEL, penalty, data, grid=96)
    request.getfixturevalue("no_grid_budget")
    result = hjb.solve(MODEL, penalty, data)
    assert is_refined(result)
    assert_bands_agree(compute_band(result), compute_band(expected))
    np.testing.assert_allclose(result.plausible["mean"], expected.plausible["mean"], atol=1e-3)


@pytest.mark.usefixtures("no_grid_budget")
def test_fixed_grid_and_first_order_are_not_refined():
    assert is_refined(hjb.solve(MODEL, PENALTY, PATH))
    assert not is_refined(hjb.solve(MODEL, PENALTY, PATH, grid=32))
    assert not is_refined(hjb.solve(MODEL, PENALTY, PATH, order=1, tolerance=0.3))


def test_forecast_equals_the_bound_after_missing_observations(local_level):
    problem = local_level.problem
    extended = hjb.Samples([*problem.data.t, 1980], [*problem.data.y, None], problem.data.noise_variance)
    expected = hjb.direct_bound(problem.model, problem.penalty, extended, 1980, hjb.call(800))
    assert local_level.at(1970).forecast(1980).upper(hjb.call(800)) == pytest.approx(expected, rel=5e-4)


def test_worst_case_attains_a_refined_bound(local_level):
    state = local_level.at(1970)
    worst = state.worst_case()
    assert worst.beta.min() == pytest.approx(0, abs=1e-9)
    replayed = hjb.kalman_filter(worst.model, state.problem.data).mean[-1]
    assert replayed == pytest.approx(state.upper(), abs=1e-3 * (state.upper() - state.lower()))


def test_tabulated_kappa_is_closer_to_the_bound_than_the_guide(local_level):
    state = local_level.at(1970)
    width = state.upper() - state.lower()
    assert replace(state, family=state.tabulate()).upper() == pytest.approx(state.upper(), abs=5e-3 * width)
    assert replace(state, family=state.family.guide).upper() < state.upper() - 2e-2 * width
    rows = state.to_frame().query("kappa < 2.5").iloc[::40]
    np.testing.assert_allclose(rows["kappa"], state.kappa(rows["q"], rows["R"]), atol=1e-2 * state.cutoff)


def test_price_continues_from_a_refined_state(local_level):
    state = local_level.at(1970)
    model = state.problem.model
    penalty = state.problem.penalty
    price = hjb.recursive_expectation(
        model, penalty, hjb.identity, 1e-3, start=state, paths=200, grid=64, steps=2
    )
    width = state.upper() - state.lower()
    assert price.value == pytest.approx(state.upper(), abs=1e-2 * width)  # no time passes
    assert price.static == pytest.approx(state.upper(), abs=1e-3 * width)


def test_start_of_a_price_has_the_refined_band(local_level):
    state = local_level.at(1970)
    grids, error = tabulate_start(state)
    tabulated = replace(state, family=GridFamily(grids))
    differences = np.abs(compute_band(tabulated) - compute_band(state)) / (state.upper() - state.lower())
    assert differences.max() == pytest.approx(error, abs=1e-4)
    assert error < 1e-3


def test_search_crosses_a_plateau():
    """With β = 0 from the start, the bound improves only once the prior is far more precise."""
    model, penalty, data = draw_problem(25)
    result = hjb.solve(model, penalty, data)
    width = result.upper()[6] - result.lower()[6]
    assert result.lower()[6] < 1.04314 + 1e-3 * width  # a model from 48 random starts attains 1.04314


@pytest.mark.parametrize("is_replayed", [False, True])
def test_refined_result_is_saved_and_pickled(is_replayed, tmp_path, monkeypatch):
    if is_replayed:
        monkeypatch.setattr(history, "MAX_RESIDENT_BYTES", 20_000)
    model, penalty, case = load_case("series", "nile_local_level")
    result = hjb.solve(model, penalty, create_observations(case), times=np.arange(1880, 1910))
    hjb.save(result, tmp_path / "result.hjb")
    for copy in (hjb.load(tmp_path / "result.hjb"), pickle.loads(pickle.dumps(result))):
        assert is_refined(copy)
        np.testing.assert_array_equal(copy.upper(), result.upper())
    hjb.save(result.at(1900), tmp_path / "state.hjb")
    assert hjb.load(tmp_path / "state.hjb").upper() == pytest.approx(result.at(1900).upper(), abs=0.01)


def test_result_is_local_where_guide_fails(local_level, monkeypatch, tmp_path):
    monkeypatch.setattr(solver, "count_max_guide_steps", lambda *arguments: 0)
    problem = local_level.problem
    result = hjb.solve(problem.model, problem.penalty, problem.data)
    hjb.save(result, tmp_path / "result.hjb")
    for copy in (result, hjb.load(tmp_path / "result.hjb")):
        assert copy.local
        assert copy.at(1970).local
    assert_bands_agree(compute_band(result), compute_band(local_level))


@pytest.mark.parametrize("variance", [1e6, 1e12, 1e20])
def test_diffuse_prior_is_forgotten(variance):
    rng = np.random.default_rng(3)
    times = np.cumsum(rng.uniform(0.1, 0.6, 40))
    data = hjb.Samples(times, np.sin(times) + 0.5 * rng.normal(size=40), 0.25)
    penalty = hjb.Penalty(hjb.QuadraticCost(20, 20), hjb.SamplePrior(40))
    result = hjb.solve(hjb.Model(-0.4, 0.8, variance=variance), penalty, data)
    assert result.upper()[-1] == pytest.approx(0.6791, abs=1e-4)
    assert result.upper()[0] == pytest.approx(data.y[0], abs=1e-3)
    assert not result.local


def test_prior_too_weak_for_any_grid_gives_the_closed_form():
    penalty = hjb.Penalty(hjb.QuadraticCost(5, 10), hjb.QuadraticPrior(3, 1e-3))
    state = hjb.solve(hjb.Model(), penalty, hjb.Samples([0], [None], 1)).at(0)
    assert state.local
    assert state.upper() == pytest.approx(1, abs=1e-3)


def compute_finite_prior_cost(q, R):
    return 15 * q**2 + 15 * (np.sqrt(R) - 1) ** 2


def test_default_cutoff_starts_below_the_limit_of_a_finite_prior_cost():
    model = hjb.Model(0, 1)
    data = hjb.simulate(model, np.linspace(0, 1, 51), seed=0).data
    penalty = hjb.Penalty(hjb.QuadraticCost(5, 10), compute_finite_prior_cost, k=10, exponent=5)
    result = hjb.solve(model, penalty, data)
    assert 10 < result.cutoff < 15
    assert_bands_agree(
        compute_band(result), compute_band(hjb.solve(model, replace(penalty, cutoff=14.9), data))
    )


def test_prior_that_allows_zero_variance_gives_the_closed_form():
    penalty = hjb.Penalty(hjb.QuadraticCost(5, 10), compute_finite_prior_cost, k=16)
    state = hjb.solve(hjb.Model(0, 1), penalty, hjb.Samples([0], [None], 1)).at(0)
    assert state.upper() == pytest.approx(math.sqrt(16 / 15), abs=1e-3)
    assert state.lower(np.square) == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("signal_to_noise", [1, 100, 1e4])
def test_guide_steps_do_not_grow_with_the_signal_to_noise_ratio(signal_to_noise):
    model = hjb.Model(-0.1, 1)
    data = hjb.simulate(model, np.arange(60), noise_variance=1 / signal_to_noise, seed=0).data
    result = hjb.solve(model, hjb.Penalty(hjb.QuadraticCost(200, 30), hjb.SamplePrior(50)), data)
    assert not result.local
    assert 0 < result.step_count < 50 * len(data.t)


def test_online_refinement_uses_a_bounded_history(local_level, monkeypatch):
    monkeypatch.setattr(incremental, "_MIN_TRAJECTORY_AGE", 10.0)
    problem = local_level.problem
    online = hjb.Online(problem.model, problem.penalty, problem.data.noise_variance)
    states = [online.update(t, y) for t, y in zip(problem.data.t, problem.data.y, strict=True)]
    assert len(states[-1].family.get_factory().data.t) < 80
    assert_bands_agree(np.transpose([compute_band(state) for state in states]), compute_band(local_level))
    assert states[-1].worst_case().value == pytest.approx(local_level.upper()[-1], abs=0.05)


@pytest.mark.parametrize("seed", range(16))
def test_random_problem_is_not_beaten_by_independent_search(seed):
    result, shortfalls = check_problem(seed, start_count=3)
    assert max(shortfalls) < 1e-3
    state = result.at(result.times[6])
    for side in ("lower", "upper"):  # and a model attains each bound
        worst = state.worst_case(side=side)
        assert worst.value == pytest.approx(
            worst.bound, abs=1e-3 * np.ptp(compute_band(result), axis=0).max()
        )
