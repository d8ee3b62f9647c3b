"""The classical filter of a scalar signal."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hjb
from tests.oracles.naive import integrate_filter_equations

UNEVEN_TIMES = np.array([0, 0.1, 0.11, 2, 2.5, 4])
VALUES = np.array([0.3, -0.2, 0.1, 1.5, 0.9, 2.0])
MODELS = {
    "constant": hjb.Model(-0.7, 2, -1.5, mean=1, variance=0.3, level=2),
    "unstable": hjb.Model(0.6, 0, 2),
    "piecewise": hjb.Model(-0.3, hjb.Piecewise([0, 1.3], [1, 3]), hjb.Piecewise([-1, 2], [2, 0.5])),
    "smooth": hjb.Model(lambda t: -math.cos(t), lambda t: 1 + math.sin(3 * t) ** 2, lambda t: 1 + t, level=1),
    "jumping": hjb.Model(0, lambda t: 1 if t < 0.777 else 4, lambda t: 2 if t < 2.001 else -1),
}


def assert_filter_matches(filtered, expected, tolerance=1e-6):
    np.testing.assert_allclose(filtered.variance, expected[:, 1], rtol=tolerance)
    assert np.abs((filtered.mean - expected[:, 0]) / np.sqrt(expected[:, 1])).max() < tolerance


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "data",
    [
        hjb.ObservedPath(UNEVEN_TIMES, VALUES, 0.5),
        hjb.Samples(UNEVEN_TIMES, [None, -0.2, 0.1, np.nan, 0.9, 2], 0.4),
    ],
    ids=["path", "samples"],
)
def test_filter_solves_kalman_bucy_equations(name, data):
    assert_filter_matches(
        hjb.kalman_filter(MODELS[name], data), integrate_filter_equations(MODELS[name], data), 1e-5
    )


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.floats(-3, 1), st.floats(0, 5), st.floats(-5, 5), st.floats(0.01, 10))
def test_constant_model_is_filtered_exactly(alpha, beta, c, variance):
    model = hjb.Model(alpha, beta, c, 0.5, variance)
    data = hjb.ObservedPath(UNEVEN_TIMES[:4], VALUES[:4])
    assert_filter_matches(hjb.kalman_filter(model, data), integrate_filter_equations(model, data))


def test_long_gap_equals_same_span_of_missing_observations():
    model = MODELS["constant"]
    with_missing = hjb.Samples(np.arange(501), [1, *[None] * 499, 3], 1)
    gap, filled = (
        hjb.kalman_filter(model, data) for data in (hjb.Samples([0, 500], [1, 3], 1), with_missing)
    )
    np.testing.assert_allclose(
        [gap.mean[-1], gap.variance[-1]], [filled.mean[-1], filled.variance[-1]], rtol=1e-12
    )


def test_diffuse_prior_with_precise_samples_gives_running_mean():
    y = np.random.default_rng(0).normal(5e3, 1, 50)
    filtered = hjb.kalman_filter(
        hjb.Model(0, 1e-12, 1e3, variance=1e12), hjb.Samples(np.arange(50) / 1e3, y, 1)
    )
    np.testing.assert_allclose(filtered.mean, np.cumsum(y) / np.arange(1, 51) / 1e3, rtol=1e-8)
    np.testing.assert_allclose(filtered.variance, 1e-6 / np.arange(1, 51), rtol=1e-5)


def test_missing_increment_leaves_interval_unobserved():
    path = hjb.ObservedPath.from_increments([0, 1, 2, 3], [0.5, None, 1])
    switched = hjb.Model(c=hjb.Piecewise([0, 1, 2], [1, 0, 1]))
    expected = integrate_filter_equations(switched, hjb.ObservedPath([0, 1, 2, 3], [0, 0.5, 0.5, 1.5]))
    assert_filter_matches(hjb.kalman_filter(hjb.Model(), path), expected)


def test_path_is_interpolated_across_missing_value():
    filtered = hjb.kalman_filter(hjb.Model(), hjb.ObservedPath([0, 1, 3], [0, None, 3]))
    assert_filter_matches(
        filtered, integrate_filter_equations(hjb.Model(), hjb.ObservedPath([0, 1, 3], [0, 1, 3]))
    )


def test_filter_is_calibrated_on_simulated_samples():
    model = hjb.Model(-0.5, lambda t: 1 + math.sin(t / 50) / 2, 2, level=4)
    simulation = hjb.simulate(model, np.arange(4000.0), noise_variance=3, seed=1)
    filtered = hjb.kalman_filter(model, simulation.data)
    assert np.mean((simulation.signal - filtered.mean) ** 2 / filtered.variance) == pytest.approx(1, abs=0.07)


def test_samples_without_noise_variance_are_rejected():
    with pytest.raises(ValueError, match="no noise_variance"):
        hjb.kalman_filter(hjb.Model(), hjb.Samples([0], [1]))


@pytest.mark.parametrize("data_type", [hjb.Samples, hjb.ObservedPath])
def test_data_after_until_are_ignored(data_type):
    model = MODELS["piecewise"]
    times = np.array([2.0, 3.0, 5.0])
    actual = model.run_filter(data_type(UNEVEN_TIMES, VALUES, 0.5), times, until=2)
    expected = model.run_filter(data_type(UNEVEN_TIMES[:4], VALUES[:4], 0.5), times)
    np.testing.assert_allclose([actual.mean, actual.variance], [expected.mean, expected.variance], rtol=1e-14)
