"""Learning and an uncertain c, against a plain Kalman filter whose parameters SciPy optimises."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize

import hjb
from hjb.solvers.hybrid import cutoff_margin
from tests.support.cases import MODEL, PATH, PENALTY, SAMPLES, create_observations, load_case

KNOWN_DYNAMICS = hjb.QuadraticCost(math.inf, math.inf)
SHORT_SAMPLES = hjb.Samples([0, 0.5, 0.7, 1.6, 2.0], [1.4, 2.1, None, 0.2, 1.7], noise_variance=0.6)


def run_perturbed_filter(model, penalty, data, parameters):
    """Return the final mean and the total cost of a filter with the model's own α and β.

    `parameters` are the changes in the prior's mean, in its log-variance, and in `c` at each observation.
    One that the penalty fixes has no effect on the filter, and a unit weight that keeps the optimum unique.
    """
    mean_change, log_variance_change, *c_changes = parameters
    mean = model.mean
    variance = model.variance
    if math.isfinite(penalty.initial.size):
        mean += mean_change
        variance *= math.exp(log_variance_change)
        ratio = model.variance / variance
        cost = penalty.initial.size / 2 * (mean_change**2 / variance + ratio - 1 - math.log(ratio))
    else:
        cost = mean_change**2 + log_variance_change**2

    is_c_uncertain = math.isfinite(penalty.c_weight)
    durations = np.diff(data.t, prepend=data.t[0])
    for duration, y, c_change in zip(durations, data.y, c_changes, strict=True):
        growth = math.exp(model.alpha * duration)
        mean = model.level + growth * (mean - model.level)
        variance = growth**2 * variance + model.beta * (growth**2 - 1) / (2 * model.alpha)
        c = model.c + (c_change if is_c_uncertain else 0)
        cost += (penalty.c_weight if is_c_uncertain else 1) * c_change**2
        if not math.isnan(y):
            innovation = y - c * mean
            innovation_variance = c * c * variance + data.noise_variance
            cost += (
                penalty.learning * (innovation**2 / innovation_variance + math.log(innovation_variance)) / 2
            )
            mean += c * variance * innovation / innovation_variance
            variance = variance * data.noise_variance / innovation_variance
    return mean, cost


def optimize_band(model, penalty, data):
    """Return the band of the signal at the last time, and the mean of the filter with the least cost."""

    def compute_signed_mean(parameters, sign):
        return sign * run_perturbed_filter(model, penalty, data, parameters)[0]

    def compute_cost(parameters):
        return run_perturbed_filter(model, penalty, data, parameters)[1]

    starts = 0.1 * np.random.default_rng(0).standard_normal((8, 2 + len(data.t)))
    cheapest = min(
        (minimize(compute_cost, start, tol=1e-10) for start in starts[:3]), key=lambda result: result.fun
    )
    constraint = {
        "type": "ineq",
        "fun": lambda parameters: cheapest.fun + penalty.k - compute_cost(parameters),
    }
    options = {"constraints": constraint, "bounds": [(-3, 3)] * starts.shape[1], "tol": 1e-10}
    band = []
    for sign in (1, -1):
        results = [
            minimize(compute_signed_mean, cheapest.x + start, args=(sign,), **options) for start in starts
        ]
        band.append(sign * min(result.fun for result in results if result.success))
    return band, compute_signed_mean(cheapest.x, 1)


@pytest.mark.parametrize(
    ("learning", "c_weight", "size", "level"),
    [
        (True, math.inf, 8, 0),
        (False, 30, 20, 0),
        (True, 30, 20, 1),
        (False, 100, math.inf, 2),
        (False, 1e5, 20, 0),
    ],
)
def test_bands_match_direct_optimization(learning, c_weight, size, level):
    model = replace(MODEL, level=level, c=1.2)
    penalty = hjb.Penalty(KNOWN_DYNAMICS, hjb.SamplePrior(size), k=2, learning=learning, c_weight=c_weight)
    state = hjb.solve(model, penalty, SHORT_SAMPLES).at(2.0)
    band, plausible_mean = optimize_band(model, penalty, SHORT_SAMPLES)
    np.testing.assert_allclose([state.lower(), state.upper()], band, rtol=0, atol=1e-3 * np.ptp(band))
    assert state.plausible["mean"] == pytest.approx(plausible_mean, abs=1e-2 * np.ptp(band))


def test_band_widens_as_c_weight_decreases():
    known, high_weight, low_weight = (
        hjb.solve(MODEL, replace(PENALTY, c_weight=c_weight), SAMPLES) for c_weight in (math.inf, 1e9, 50)
    )
    np.testing.assert_allclose(
        high_weight.upper(), known.upper(), rtol=0, atol=1e-3 * np.ptp(known.upper() - known.mean)
    )
    assert np.all(low_weight.upper() > known.upper())
    assert np.all(low_weight.lower() < known.lower())


def test_learning_from_missing_observations_changes_nothing():
    data = hjb.Samples(SAMPLES.t, np.full(len(SAMPLES.t), np.nan), 1.0)
    expected = hjb.solve(MODEL, replace(PENALTY, learning=False), data)
    actual = hjb.solve(MODEL, replace(PENALTY, learning=True), data)
    np.testing.assert_allclose(
        actual.upper(), expected.upper(), rtol=0, atol=1e-3 * np.min(expected.upper() - expected.lower())
    )
    np.testing.assert_allclose(actual.plausible["mean"], expected.mean, rtol=0, atol=2e-3)


def test_plausible_state_has_zero_cost_and_differs_from_reference():
    model, penalty, case = load_case("filter", "nile_learning")
    result = hjb.solve(model, penalty, create_observations(case))
    state = result.at(1902)
    assert state.kappa(state.plausible["mean"], state.plausible["variance"]) < 1e-5
    assert state.kappa(state.mean, state.variance) > 10 * 1e-3 * penalty.k  # ten times the tolerance
    assert result.to_frame().set_index("time").loc[1902, "plausible_mean"] == state.plausible["mean"]


def test_band_does_not_depend_on_initial_margin(monkeypatch):
    """One outlier brings priors that the initial margins exclude back below the cutoff."""
    data = hjb.Samples([0, 0.1, 0.2], [None, 6.0, 6.5], noise_variance=0.5)
    penalty = hjb.Penalty(KNOWN_DYNAMICS, hjb.SamplePrior(20), k=1, learning=True)
    band, _ = optimize_band(MODEL, penalty, data)
    for margin in (0.5, 3.0):
        monkeypatch.setattr(cutoff_margin, "INITIAL_MARGIN", margin)
        state = hjb.solve(MODEL, penalty, data).at(0.2)
        np.testing.assert_allclose([state.lower(), state.upper()], band, rtol=0, atol=1e-3 * np.ptp(band))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hjb.solve(MODEL, replace(PENALTY, c_weight=5), PATH), "ill-posed"),
        (
            lambda: hjb.solve(MODEL, replace(PENALTY, c_weight=5), SAMPLES, method="quadratic"),
            "c_weight.*quadratic",
        ),
        (
            lambda: hjb.solve(MODEL, replace(PENALTY, learning=True), PATH, method="quadratic"),
            "learning.*quadratic",
        ),
        (lambda: hjb.recursive_expectation(MODEL, replace(PENALTY, learning=True)), "recursive.*learning"),
    ],
)
def test_unsupported_combination_is_named_in_error(call, message):
    with pytest.raises(hjb.UnsupportedError, match=message):
        call()
