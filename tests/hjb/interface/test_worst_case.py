"""The worst-case model, checked against the ordinary filter and an independent cost."""

import math
from dataclasses import replace

import numpy as np
import pytest

import hjb
from tests.support.cases import MODEL, PATH, PENALTY, SAMPLES, create_observations, load_case

SIDES = ("lower", "upper")
GAPPED_SAMPLES = hjb.Samples([0, 0.1, 0.11, 0.7, 2, 2.2, 3], [None, 0.3, 1.1, None, -0.4, 0.9, None], 0.5)
GAPPED_PATH = hjb.ObservedPath.from_increments(np.linspace(0, 1.2, 7), [0.3, -0.2, None, None, 0.6, 0.1])


def compute_model_cost(model, penalty, data, worst):
    """Return the cost of the worst model, by quadrature of the penalty's own formulas."""
    worst_model = worst.model
    prior = penalty.initial
    running = penalty.running
    shift = worst_model.mean - model.mean
    ratio = worst_model.variance / model.variance
    if isinstance(prior, hjb.SamplePrior):
        cost = prior.size / 2 * ((shift**2 / model.variance + 1) / ratio - 1 + math.log(ratio))
    elif isinstance(prior, hjb.QuadraticPrior):
        cost = apply_weight(prior.mean_weight, shift**2) + apply_weight(
            prior.log_variance_weight, math.log(ratio) ** 2
        )
    else:
        cost = prior(worst_model.mean, worst_model.variance)
    time_nodes = np.union1d(worst.times, np.linspace(worst.times[0], worst.times[-1], 601))
    t = (time_nodes[1:] + time_nodes[:-1]) / 2
    a = worst_model.alpha(t)
    b = worst_model.beta(t)
    if callable(running):
        rates = [running(*arguments) for arguments in zip(t, a, b, strict=True)]
    else:
        alpha_offset = a - model.sample_coefficient("alpha", t)
        beta_offset = b - model.sample_coefficient("beta", t)
        rates = apply_weight(running.alpha_weight, alpha_offset**2) + apply_weight(
            running.beta_weight, beta_offset**2
        )
        rates = rates + 2 * running.cross_weight * alpha_offset * beta_offset
        for values, (low, high) in ((a, running.alpha_bounds), (b, running.beta_bounds)):
            assert low - 1e-12 <= values.min() <= values.max() <= high + 1e-12
    c_costs = apply_weight(
        penalty.c_weight,
        (worst_model.sample_coefficient("c", data.t) - model.sample_coefficient("c", data.t)) ** 2,
    )
    return cost + np.diff(time_nodes) @ rates + c_costs.sum()


def apply_weight(weight, squares):
    """Return `weight * squares`, with zero for an infinite weight on a zero offset."""
    return np.where(squares == 0, 0, weight) * squares


def verify_worst_case(model, penalty, data, state, phi, side, cost_tolerance=1e-9):
    """Check the worst case against an independent filter, quadrature and cost, and return it."""
    worst = state.worst_case(phi, side)
    filtered = hjb.kalman_filter(worst.model, data, state.time)
    assert (worst.mean, worst.variance) == pytest.approx((filtered.mean[0], filtered.variance[0]), rel=1e-12)
    z = np.linspace(-9, 9, 20001)
    density = np.exp(-z * z / 2) / np.exp(-z * z / 2).sum()
    assert worst.expectation == pytest.approx(phi(worst.mean + z * worst.variance**0.5) @ density, abs=1e-6)
    assert worst.cost == pytest.approx(compute_model_cost(model, penalty, data, worst), rel=cost_tolerance)
    assert worst.cost <= (penalty.k if penalty.exponent == math.inf else state.cutoff)
    aversion_penalty = 0 if penalty.exponent == math.inf else (worst.cost / penalty.k) ** penalty.exponent
    assert worst.value == pytest.approx(
        worst.expectation + (aversion_penalty if side == "lower" else -aversion_penalty)
    )
    assert worst.bound == getattr(state, side)(phi)
    tolerance = state.problem.settings.effective_tolerance * (state.upper(phi) - state.lower(phi))
    assert worst.value == pytest.approx(worst.bound, abs=tolerance)
    return worst


@pytest.mark.parametrize("name", ["weak", "nile", "switching", "inflation"])
def test_worst_model_attains_reference_bounds(name):
    model, penalty, case = load_case("filter", name)
    answer = case["answers"][1]
    data = create_observations(case)
    state = hjb.solve(model, penalty, data, times=[answer["t"]]).at(answer["t"])
    for side, call, exceeds in zip(SIDES, answer["call"], answer["exceeds"], strict=True):
        worst = verify_worst_case(model, penalty, data, state, hjb.call(answer["strike"]), side)
        assert worst.value == pytest.approx(call, abs=3e-4 * np.ptp(answer["call"]))
        worst = state.worst_case(hjb.exceeds(answer["strike"]), side)
        assert worst.value == pytest.approx(exceeds, abs=3e-4 * np.ptp(answer["exceeds"]))


def replace_running_cost(*weights, **options):
    return replace(PENALTY, running=hjb.QuadraticCost(*weights, **options))


def compute_running_cost(t, a, b):
    return (4 + 3 * t) * (a + 0.3) ** 2 + 8 * (b - 1 - np.log(b))


def compute_prior_cost(q, R):
    return 9 * (q - 0.5) ** 2 + 4 * (q - 0.5) ** 4 + 12 * (R - 1 - np.log(R))


PROBLEMS = {
    "missing values and gaps": (MODEL, PENALTY, GAPPED_SAMPLES),
    "unobserved intervals": (replace(MODEL, level=2), PENALTY, GAPPED_PATH),
    "level and piecewise c": (
        replace(MODEL, level=-1, c=hjb.Piecewise([0, 1], [2, -1])),
        PENALTY,
        SAMPLES,
    ),
    "finite exponent": (MODEL, replace(PENALTY, exponent=4), PATH),
    "binding cutoff": (MODEL, replace(PENALTY, k=30, exponent=2, cutoff=1), PATH),
    "cross weight": (MODEL, replace_running_cost(5, 10, -4), PATH),
    "bounds": (MODEL, replace_running_cost(5, 10, alpha_bounds=(-0.7, 0), beta_bounds=(0.7, 1.3)), PATH),
    "beta at its bound": (replace(MODEL, beta=0), PENALTY, SAMPLES),
    "known alpha": (MODEL, replace_running_cost(math.inf, 10), PATH),
    "known parameters": (MODEL, replace_running_cost(math.inf, math.inf), SAMPLES),
    "known prior": (MODEL, replace(PENALTY, initial=hjb.QuadraticPrior(math.inf, math.inf)), PATH),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_filter_of_worst_model_reproduces_bound(name):
    model, penalty, data = PROBLEMS[name]
    state = hjb.solve(model, penalty, data, times=data.t[-1:], tolerance=3e-3).at(data.t[-1])
    for side, phi in zip(SIDES, (np.cos, hjb.identity), strict=True):
        verify_worst_case(model, penalty, data, state, phi, side)


@pytest.mark.parametrize(
    ("model", "penalty"),
    [
        (replace(MODEL, alpha=lambda t: -0.5 * math.cos(3 * t), c=lambda t: 1 + t), PENALTY),
        (MODEL, hjb.Penalty(compute_running_cost, compute_prior_cost)),
    ],
)
def test_worst_case_with_callable_coefficients_and_costs(model, penalty):
    state = hjb.solve(model, penalty, PATH, times=[0.4]).at(0.4)
    verify_worst_case(model, penalty, PATH, state, hjb.identity, "upper", cost_tolerance=1e-4)


def test_worst_case_at_first_time_changes_only_prior():
    worst = hjb.solve(MODEL, replace(PENALTY, initial=hjb.QuadraticPrior(12, 9)), PATH).at(0).worst_case()
    assert (worst.mean, worst.variance) == pytest.approx((0.5 + math.sqrt(3 / 12), 1), abs=1e-3)
    assert worst.to_frame().to_dict("list") == {"time": [0], "alpha": [-0.3], "beta": [1], "c": [1]}
    assert repr(worst).startswith("WorstCase(upper bound 1")


def test_worst_case_of_forecast_ignores_later_data():
    forecast = hjb.solve(MODEL, PENALTY, SAMPLES).at(1.0).forecast(2.5)
    known = hjb.Samples([*SAMPLES.t[:5], 2.5], [*SAMPLES.y[:5], None], 1.0)
    worst = verify_worst_case(MODEL, PENALTY, known, forecast, hjb.identity, "upper")
    assert hjb.direct_bound(MODEL, PENALTY, hjb.Samples(known.t[:5], known.y[:5], 1.0), 2.5) == pytest.approx(
        worst.value, abs=3e-4
    )


def test_unattained_bound_raises_only_under_error_control():
    state = hjb.solve(MODEL, PENALTY, PATH).at(1.0)
    inconsistent = replace(state, problem=replace(state.problem, penalty=replace_running_cost(6, 12)))
    with pytest.raises(hjb.SolverError, match="worst model found"):
        inconsistent.worst_case()
    worst = hjb.solve(MODEL, PENALTY, PATH, method="quadratic").at(1.0).worst_case()
    assert worst.value == pytest.approx(state.upper(), abs=1e-3)
    assert abs(worst.value - worst.bound) > 3e-3


def test_worst_case_at_default_cutoff_raises():
    with pytest.raises(hjb.CutoffError):
        hjb.solve(MODEL, replace(PENALTY, exponent=1), PATH).at(1.0).worst_case(lambda x: 1e3 * x)
