"""The recursive expectation. Most properties hold for either method, so they use the faster quadratic one."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import ndtr

import hjb
from hjb.recursive.path_simulation import PathBatch, PathSummary
from hjb.recursive.payoff import Side
from hjb.recursive.surrogate import solve_surrogate
from hjb.recursive.training import fit_bsde
from tests.support.cases import MODEL, PENALTY, SAMPLES

CALL = hjb.call(0.5)
SOFT_PENALTY = hjb.Penalty(hjb.QuadraticCost(10, 10), hjb.SamplePrior(40), k=2, exponent=3)


def compute_price(phi=CALL, penalty=SOFT_PENALTY, model=MODEL, horizon=1.0, **settings):
    return hjb.recursive_expectation(
        model, penalty, phi, horizon, **{"method": "quadratic", "paths": 1500, **settings}
    )


@pytest.fixture(scope="module")
def call_price():
    return compute_price()


def test_value_tends_to_classical_expectation_as_weights_increase():
    mean = 0.5 * math.exp(-0.3)
    variance = math.exp(-0.6) + (1 - math.exp(-0.6)) / 0.6
    expected = ndtr((mean - 0.5) / variance**0.5)
    premiums = []
    for weight in (1e2, 1e4, 1e8):
        penalty = hjb.Penalty(hjb.QuadraticCost(weight, weight), hjb.SamplePrior(weight))
        price = hjb.recursive_expectation(MODEL, penalty, hjb.exceeds(0.5), paths=1000)
        premiums.append(price.value - expected)
    assert price.classical == pytest.approx(expected, abs=1e-9)
    assert premiums[0] > 5 * premiums[1] > 0
    assert abs(premiums[2]) < 3 * price.stderr + 2e-4


@pytest.mark.parametrize("method", ["grid", "quadratic"])
@pytest.mark.parametrize(("exponent", "c"), [(1, 1.5), (3, -1), (math.inf, 1)])
def test_uncertain_initial_mean_matches_closed_form(method, exponent, c):
    """Here κ = w (q − q*)² / Φ², where Φ = ∂q/∂q₀, and Z = c R e^{α (T − t)}."""
    model = replace(MODEL, c=c)
    weight = 4
    k = 2
    time_scale = 0.5
    times = np.linspace(0, 1, 2001)
    zero_path = hjb.ObservedPath(times, 0 * times)
    variance = hjb.kalman_filter(model, zero_path).variance
    sensitivity = hjb.kalman_filter(replace(model, mean=1), zero_path).mean

    def compute_supremum(slope, t, penalty_factor):
        gain = abs(slope) * np.interp(t, times, sensitivity) * math.sqrt(k / weight)
        if math.isinf(exponent):
            return gain
        radius = (gain / (2 * exponent * penalty_factor)) ** (1 / (2 * exponent - 1))
        return (1 - 0.5 / exponent) * gain * radius

    def compute_driver(t):
        slope = c * c * np.interp(t, times, variance) * math.exp(-0.3 * (1 - t))
        return compute_supremum(slope, t, 1 / time_scale)

    driver_integral, _ = quad(compute_driver, 0, 1, epsabs=1e-6)
    premium = compute_supremum(1, 1, 1) + driver_integral
    penalty = hjb.Penalty(
        hjb.QuadraticCost(1e9, 1e9), hjb.QuadraticPrior(weight, 1e9), k, exponent, time_scale=time_scale
    )
    upper = hjb.recursive_expectation(model, penalty, hjb.identity, paths=500, method=method)
    mean = 0.5 * math.exp(-0.3)
    assert [upper.lower.value, upper.value] == pytest.approx(
        [mean - premium, mean + premium], abs=3 * upper.stderr + 2e-3 * premium
    )
    assert upper.z0 == pytest.approx(c * math.exp(-0.3), rel=0.015)


@pytest.mark.parametrize(
    "model_changes",
    [
        {"variance": 100},
        {"c": hjb.Piecewise([0, 0.51, 0.55], [0, 5, 0])},
        {"c": hjb.Piecewise([0, 1], [1, 5])},
        {"c": hjb.Piecewise([0, 0.5], [0, 3])},
        {"c": lambda t: 1 + 2 * t if t < 0.4 else -0.5},
    ],
)
def test_default_steps_resolve_wide_prior_and_varying_gain(model_changes):
    """If only the initial mean is uncertain, the worst case starts one unit higher for any observations."""
    penalty = hjb.Penalty(hjb.QuadraticCost(math.inf, math.inf), hjb.QuadraticPrior(3, math.inf))
    price = compute_price(hjb.identity, penalty, replace(MODEL, **model_changes))
    assert price.value == pytest.approx(1.5 * math.exp(-0.3), rel=0.005, abs=3 * price.stderr)
    assert price.stderr < 0.02


def test_value_is_monotone_convex_and_translation_equivariant(call_price):
    put_price = compute_price(hjb.put(0.5))
    tolerance = 4 * call_price.stderr
    straddle = compute_price(lambda x: np.abs(x - 0.5))
    assert straddle.value > max(call_price.value, put_price.value) + tolerance
    half_straddle = compute_price(lambda x: np.abs(x - 0.5) / 2)
    assert half_straddle.value < (call_price.value + put_price.value) / 2 - tolerance
    shifted = compute_price(lambda x: np.maximum(x - 0.5, 0) + 10)
    assert shifted.value == pytest.approx(call_price.value + 10, abs=call_price.stderr)
    negated = compute_price(lambda x: -np.maximum(x - 0.5, 0))
    assert negated.value == pytest.approx(-call_price.lower.value, abs=tolerance)


def test_dual_bound_is_tight_on_both_sides(call_price):
    for price, sign in ((call_price, 1), (call_price.lower, -1)):
        noise = 3 * math.hypot(price.stderr, price.replayed.stderr)
        assert -noise < sign * (price.value - price.replayed.value) < noise + 0.01 * call_price.value


def test_seed_determines_value(call_price):
    assert compute_price().value == call_price.value
    assert 0 < abs(compute_price(seed=1).value - call_price.value) < 6 * call_price.stderr


@pytest.mark.parametrize("observed_change", [-0.3, 0.6])
def test_value_along_path_matches_price_started_at_its_end(observed_change):
    price = hjb.recursive_expectation(MODEL, SOFT_PENALTY, CALL, paths=1500)
    noise = hjb.simulate(hjb.Model(c=0), np.linspace(0, 0.5, 25), seed=3).data
    path = hjb.ObservedPath(noise.t, noise.y + (observed_change - noise.y[-1]) * noise.t / 0.5)
    trajectory = price.along(path)
    state = hjb.solve(MODEL, SOFT_PENALTY, path).at(0.5)
    later_price = hjb.recursive_expectation(MODEL, SOFT_PENALTY, CALL, 0.5, start=state, paths=1000)
    assert (trajectory.times[-1], trajectory.value[0]) == pytest.approx((0.5, price.value))
    assert trajectory.value[-1] == pytest.approx(later_price.value, rel=0.02)
    assert trajectory.z[-1] == pytest.approx(later_price.z0, rel=0.1)


def test_two_stage_solve_matches_single_solve(call_price):
    full_fit = call_price._get_fit()
    simulator = compute_price(horizon=0.5)._get_fit().equation.simulator

    def summarize_with_fitted_terminal_value(innovations):
        batch = PathBatch(simulator, innovations.shape[1], np.random.default_rng(7))
        summary = PathSummary.concatenate([batch.summarize_start(), batch.advance(innovations)], axis=0)
        step = int(np.searchsorted(full_fit.equation.times, 0.5))
        (paths,) = full_fit.equation.encode_steps(summary.select(times=slice(-1, None)), step)
        summary.payoff_values[-1, :, Side.UPPER] = full_fit.solution.y(0.5, paths.x, paths.data)
        return summary

    surrogate = solve_surrogate(simulator)
    result = fit_bsde(
        simulator, surrogate, Side.UPPER, summarize_with_fitted_terminal_value, path_count=1500, seed=7
    )
    solution = result.fit.solution
    assert solution.y0 == pytest.approx(call_price.value, rel=0.01)
    assert solution.y0 > 1.05 * solution.without_driver


def solve_on_binomial_tree(depth, horizon, penalty, phi):
    """Return ξ₀ by backward induction over all paths of ±√h innovations, with `solve` at each node."""
    duration = horizon / depth

    def compute_node_value(y):
        step = len(y) - 1
        time = step * duration
        path = hjb.ObservedPath(duration * np.arange(step + 1), y)
        state = hjb.solve(MODEL, penalty, path, times=time, grid=24).at(time)
        if step == depth:
            return state.upper(phi)
        next_mean = y[-1] + state.mean * duration
        up_value = compute_node_value([*y, next_mean + duration**0.5])
        down_value = compute_node_value([*y, next_mean - duration**0.5])
        z = (up_value - down_value) / 2 / duration**0.5
        return (up_value + down_value) / 2 + duration * state.driver(z)

    return compute_node_value([0.0])


def test_value_matches_binomial_tree():
    depths = np.array([3, 5, 7, 9])
    tree_values = [solve_on_binomial_tree(depth, 0.5, SOFT_PENALTY, np.tanh) for depth in depths]
    price = hjb.recursive_expectation(MODEL, SOFT_PENALTY, np.tanh, 0.5, paths=1500)
    assert price.value == pytest.approx(np.polyfit(1 / depths, tree_values, 2)[-1], rel=0.005)
    assert price.value > 1.05 * price.without_driver


def test_future_path_has_information_rate_of_past_samples():
    """Samples with H Δt = 1/4 are as informative as a path with c = 2."""
    known_model = hjb.Penalty(hjb.QuadraticCost(math.inf, math.inf), hjb.SamplePrior(math.inf))
    state = hjb.solve(MODEL, known_model, SAMPLES).at(2)
    penalty = replace(PENALTY, initial=known_model.initial)
    from_state = compute_price(penalty=penalty, start=state)
    equivalent_model = replace(MODEL, c=2, mean=state.mean, variance=state.variance)
    from_prior = compute_price(penalty=penalty, model=equivalent_model)
    assert from_state.value == pytest.approx(from_prior.value, abs=from_state.stderr)


def test_change_of_units_only_scales_value():
    signal_unit = 1e4
    time_unit = 1e-3
    model = hjb.Model(
        alpha=-0.3 / time_unit,
        beta=signal_unit**2 / time_unit,
        c=1 / signal_unit / time_unit**0.5,
        mean=0.5 * signal_unit,
        variance=signal_unit**2,
    )
    running_cost = hjb.QuadraticCost(5 * time_unit, 10 * time_unit / signal_unit**4)
    penalty = hjb.Penalty(running_cost, hjb.SamplePrior(30))
    unscaled = compute_price(penalty=PENALTY)
    scaled = compute_price(hjb.call(0.5 * signal_unit), penalty, model, time_unit)
    assert scaled.value / signal_unit == pytest.approx(unscaled.value, abs=unscaled.stderr)


def test_observed_payoff_matches_closed_form():
    known_model = hjb.Penalty(hjb.QuadraticCost(1e10, 1e10), hjb.SamplePrior(1e10))
    model = hjb.Model(0, 1, 2, mean=1, variance=1, level=3)
    price = compute_price(lambda x, y: x * y, known_model, model, observed=True, paths=600)
    assert price.value == pytest.approx(2 * (1 + 1 + 0.5), abs=4 * price.stderr + 0.01)  # c ∫ E[X₁ X_t] dt
    assert price.stderr < 0.05


def test_stopping_is_immediate_for_decreasing_payoff_and_never_for_increasing():
    model = hjb.Model(-1, 0.2, mean=5, variance=0.2)
    penalty = hjb.Penalty(hjb.QuadraticCost(math.inf, 100), hjb.SamplePrior(40))
    path = hjb.simulate(model, np.linspace(0, 1, 49), seed=0).data
    decreasing = compute_price(lambda x: x, penalty, model, stopping=True)
    initial_upper = hjb.solve(model, penalty, path, method="quadratic").upper()[0]
    assert decreasing.value == pytest.approx(initial_upper, abs=1e-4)
    assert decreasing.along(path).stop[0]
    increasing = compute_price(lambda x: -x, penalty, model, stopping=True)
    assert increasing.value == pytest.approx(compute_price(lambda x: -x, penalty, model).value, abs=0.005)
    assert not increasing.along(path).stop[:-1].any()


def test_stopping_raises_value_and_fitted_rule_attains_it(call_price):
    price = compute_price(stopping=True, paths=4000)
    assert price.value > call_price.value + 0.005
    tolerance = 3 * price.replayed.stderr + 0.01 * price.value
    assert price.replayed.value == pytest.approx(price.value, abs=tolerance)


def test_snapshot_restores_fit_on_first_use(call_price):
    problems = []

    def load_solution(problem):
        problems.append(problem)
        return call_price.get_bsde_solution()

    restored = hjb.Price.from_snapshot(call_price.to_snapshot(), load_solution)
    assert restored.to_frame().equals(call_price.to_frame())
    assert not problems
    path = hjb.simulate(MODEL, np.linspace(0, 1, 21), seed=0).data
    assert restored.along(path).to_frame().equals(call_price.along(path).to_frame())
    assert restored.learning_curves == call_price.learning_curves
    assert len(problems) == 1


def test_infinite_driver_raises_cutoff_error():
    with pytest.raises(hjb.CutoffError, match="Raise the exponent"):
        hjb.recursive_expectation(MODEL, replace(PENALTY, exponent=1), lambda x: 1e4 * x, paths=200, grid=24)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"horizon": 0}, "horizon must be greater than 0"),
        ({"horizon": 1e4}, "shorten the horizon"),
        ({"paths": 3}, "paths must be an integer"),
        ({"start": 2.0}, "start must be a state"),
        ({"phi": "call"}, "phi must be a function"),
    ],
)
def test_invalid_argument_is_rejected(settings, message):
    with pytest.raises(ValueError, match=message):
        compute_price(**settings)
