"""Suprema over a solved κ, and the cutoff."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import ndtr

import hjb
from tests.support.cases import MODEL, PATH, PENALTY, SAMPLES

deterministic = settings(max_examples=20, derandomize=True, deadline=None)
SOFT_PENALTY = replace(PENALTY, k=2, exponent=3, cutoff=3)


@pytest.fixture(scope="module", params=[PENALTY, SOFT_PENALTY], ids=["hard", "soft"])
def state(request):
    return hjb.solve(MODEL, request.param, PATH, times=1.0).at(1.0)


def sample_set(state, means, variances):
    """Return the mean, variance and aversion penalty of each Gaussian on a mesh that is within the cutoff."""
    q, variance = np.meshgrid(means, variances)
    kappa = state.kappa(q, variance)
    penalty = state.problem.penalty
    is_inside = np.isfinite(kappa)
    return q[is_inside], variance[is_inside], (kappa[is_inside] / penalty.k) ** penalty.exponent


@pytest.fixture(scope="module")
def gaussians(state):
    return sample_set(
        state, state.mean + np.linspace(-1, 1, 1000), state.variance * np.geomspace(0.2, 5, 1000)
    )


def build_nonsmooth_function(seed):
    """Return the sum of a sine, a kink and a jump."""
    a, b, c, kink, jump = np.random.default_rng(seed).standard_normal(5)
    return lambda x: a * np.sin(2 * x) + b * np.abs(x - kink) + c * (x > jump)


@deterministic
@given(st.integers(0, 10**6), st.floats(0, 1), st.floats(-100, 100))
def test_upper_is_monotone_convex_and_translation_invariant(state, seed, weight, constant):
    f = build_nonsmooth_function(seed)
    g = build_nonsmooth_function(seed + 1)
    assert state.upper(lambda x: np.maximum(f(x), g(x))) >= max(state.upper(f), state.upper(g)) - 1e-6
    assert (
        state.upper(lambda x: weight * f(x) + (1 - weight) * g(x))
        <= weight * state.upper(f) + (1 - weight) * state.upper(g) + 1e-6
    )
    assert state.upper(lambda x: f(x) + constant) == pytest.approx(state.upper(f) + constant, abs=1e-6)
    assert state.lower(f) <= state.classical(f) <= state.upper(f)
    assert state.risk(f) == pytest.approx(state.upper(lambda x: -f(x)), abs=1e-6)


def test_constant_function_has_constant_bounds(state):
    assert [state.upper(lambda x: 7), state.lower(lambda x: 7), state.minimax(lambda x: 7)] == pytest.approx(
        [7] * 3
    )


def compute_put_value(q, R):
    z = (0.2 - q) / R**0.5
    return R**0.5 * (z * ndtr(z) + np.exp(-z * z / 2) / math.sqrt(2 * math.pi))


@pytest.mark.parametrize(
    ("phi", "exact"),
    [
        (hjb.put(0.2), compute_put_value),
        (lambda x: 1 - ndtr(5 * x), lambda q, R: ndtr(-5 * q / np.sqrt(1 + 25 * R))),
        (np.square, lambda q, R: q * q + R),
        (lambda x: np.exp(2 * x), lambda q, R: np.exp(2 * q + 2 * R)),
        (lambda x: np.cos(3 * x), lambda q, R: np.cos(3 * q) * np.exp(-4.5 * R)),
        (
            lambda x: np.abs(x - 0.3) < 0.05,
            lambda q, R: ndtr((0.35 - q) / R**0.5) - ndtr((0.25 - q) / R**0.5),
        ),
        (np.floor, lambda q, R: sum(ndtr((q - n) / R**0.5) for n in range(-14, 15)) - 15),
    ],
)
def test_bounds_match_closed_form_on_fine_mesh(state, gaussians, phi, exact):
    q, variance, aversion_penalty = gaussians
    assert state.classical(phi) == pytest.approx(exact(state.mean, state.variance), rel=1e-7, abs=1e-9)
    values = exact(q, variance)
    for sign, supremum in ((1, state.upper(phi)), (-1, -state.lower(phi))):
        near_q, near_variance, near_penalty = gaussians
        objective_values = sign * values - aversion_penalty
        for size in (0.1, 0.02):  # zoom in on the best Gaussian so far
            best = objective_values.argmax()
            zoom = np.linspace(-size, size, 600)
            near_q, near_variance, near_penalty = sample_set(
                state, near_q[best] + zoom, near_variance[best] * np.exp(zoom)
            )
            objective_values = sign * exact(near_q, near_variance) - near_penalty
        mesh_maximum = objective_values.max()
        assert -1e-6 <= (supremum - mesh_maximum) / np.ptp(values) < 2e-4


def test_minimax_minimizes_worst_squared_error(state, gaussians):
    q, variance, aversion_penalty = gaussians
    probability = ndtr((q - 0.5) / variance**0.5)
    for phi, first, second in (
        (hjb.identity, q, q * q + variance),
        (hjb.exceeds(0.5), probability, probability),
    ):
        best = minimize_scalar(
            lambda xi, m=first, s=second: (s - 2 * xi * m - aversion_penalty).max() + xi * xi
        ).x
        assert state.minimax(phi) == pytest.approx(best, abs=0.01 * np.ptp(first))


def test_driver_of_samples_uses_gain_of_equivalent_path():
    data = hjb.Samples(SAMPLES.t, SAMPLES.y, 2.0)
    state = hjb.solve(replace(MODEL, c=-3), replace(SOFT_PENALTY, time_scale=4), data).at(2.0)
    gain = -3 / math.sqrt(2.0 * 0.25)
    expected = [state.upper(lambda x, z=z: 4 * z * gain * (x - state.mean)) / 4 for z in (-0.1, 0, 0.05)]
    np.testing.assert_allclose(state.driver([-0.1, 0, 0.05]), expected, atol=1e-7)


def test_with_aversion_reuses_kappa():
    reused = hjb.solve(MODEL, PENALTY, PATH).with_aversion(k=1, exponent=4)
    fresh = hjb.solve(MODEL, replace(PENALTY, k=1, exponent=4), PATH)
    assert reused.cutoff == 3
    np.testing.assert_allclose(reused.upper(), fresh.upper(), atol=2e-4)
    with pytest.raises(hjb.CutoffError, match="cutoff=5"):
        reused.with_aversion(k=5, exponent=math.inf).upper()


def scale_steeply(x):
    return 3000 * x


def test_binding_default_cutoff_raises_or_widens():
    penalty = hjb.Penalty(hjb.QuadraticCost(5000, 10000), hjb.SamplePrior(30000), k=1, exponent=1)
    result = hjb.solve(MODEL, penalty, PATH, times=1.0)
    assert result.cutoff == 10
    for query in (
        lambda: result.upper(scale_steeply),
        lambda: result.at(1).minimax(scale_steeply),
        lambda: result.at(1).driver(3000),
    ):
        with pytest.raises(hjb.CutoffError, match=r"Penalty\(cutoff=40\)"):
            query()
    tracked = hjb.solve(MODEL, penalty, PATH, times=1.0, track={"steep": scale_steeply})
    wide = hjb.solve(MODEL, replace(penalty, cutoff=100), PATH, times=1.0)
    assert tracked.cutoff > 10
    assert tracked.upper("steep") == pytest.approx(wide.upper(scale_steeply), abs=0.02)


def test_explicit_cutoff_is_applied_where_it_binds():
    binding = hjb.solve(MODEL, replace(PENALTY, k=1, exponent=1, cutoff=3), PATH).upper(scale_steeply)
    np.testing.assert_allclose(binding, hjb.solve(MODEL, PENALTY, PATH).upper(scale_steeply) - 3, atol=0.4)


def test_unbounded_supremum_raises():
    with pytest.raises(hjb.CutoffError, match=r"still reaches the cutoff.*may be infinite"):
        hjb.solve(MODEL, replace(PENALTY, exponent=1), PATH, track={"x": lambda x: 1e4 * x})


@pytest.mark.parametrize(
    ("phi", "message"),
    [
        (np.log, r"phi\(-.*\) is nan"),
        (lambda x: max(x, 0), "NumPy functions"),
        (lambda x: x[:3], "one real number"),
        (3, "a function"),
    ],
)
def test_invalid_phi_is_named_in_error(state, phi, message):
    with pytest.raises(ValueError, match=message):
        state.upper(phi)
