"""κ at one time, and forecasts."""

import math
from dataclasses import replace

import numpy as np
import pytest

import hjb
from tests.support.cases import MODEL, PATH, PENALTY, SAMPLES


def test_kappa_at_first_time_is_prior_after_first_observation():
    state = hjb.solve(MODEL, PENALTY, hjb.Samples([3], [2], 0.5)).at(3)
    q = np.array([0.5, 0.7, 0.3])
    variance = np.array([1, 1.3, 0.8])
    gain = variance / (variance + 0.5)
    expected = 15 * (((q - 0.5) ** 2 + 1) / variance - 1 + np.log(variance))
    np.testing.assert_allclose(state.kappa(q + gain * (2 - q), 0.5 * gain), expected, atol=1e-4)


def test_kappa_is_infinite_outside_set_and_broadcasts():
    state = hjb.solve(MODEL, PENALTY, PATH).at(1)
    assert np.isposinf(
        state.kappa([1e9, -math.inf, state.mean, state.mean, state.mean], [1, 1, 0, -1, math.inf])
    ).all()
    assert np.isnan(state.kappa(math.nan, 1))
    assert state.kappa(state.mean, state.variance) == pytest.approx(0, abs=1e-4)
    assert state.kappa(np.zeros((3, 1)), np.ones(4)).shape == (3, 4)


@pytest.mark.parametrize("data", [PATH, SAMPLES], ids=["path", "samples"])
def test_forecast_ignores_later_data(data):
    forecast = hjb.solve(MODEL, PENALTY, data).at(0.5).forecast(3)
    unobserved_model = replace(MODEL, c=hjb.Piecewise([0, 0.5 + 1e-9], [1, 0]))
    extended_data = type(data)(np.append(data.t, 3), np.append(data.y, 9), data.noise_variance)
    expected = hjb.solve(unobserved_model, PENALTY, extended_data).at(3)
    assert [forecast.mean, forecast.variance] == pytest.approx([expected.mean, expected.variance])
    assert forecast.upper(np.square) == pytest.approx(expected.upper(np.square), rel=1e-3)
