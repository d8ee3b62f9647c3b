"""`from_estimates` and `from_statsmodels`, compared with `fit` and with the filter of statsmodels."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.tsa.api import SARIMAX, UnobservedComponents

import hjb

DATA = hjb.simulate(hjb.Model(-0.8, 2, 1, 5, 1.25, 5), np.arange(400) / 4, noise_variance=0.7, seed=3).data
SERIES = pd.Series(DATA.y, pd.date_range("1900", periods=400, freq="QS"), name="rate")
ESTIMATES = {"noise_variance": 0.7, "beta": 2, "alpha": -0.8, "level": 5}
FIT_OPTIONS = {
    "disp": False,
    "cov_type": "approx",
    "method": "nm",
    "maxiter": 2000,
    "xtol": 1e-7,
    "ftol": 1e-10,
}


def get_weights(fit):
    cost = fit.penalty.running
    return cost.alpha_weight, cost.beta_weight, cost.cross_weight


def test_autoregression_with_dates_matches_fit_and_statsmodels_filter():
    results = SARIMAX(SERIES, order=(1, 0, 0), trend="c", measurement_error=True).fit(**FIT_OPTIONS)
    actual = hjb.from_statsmodels(results)
    expected = hjb.fit(hjb.Samples(SERIES))
    pd.testing.assert_frame_equal(actual.to_frame(), expected.to_frame(), rtol=1e-3)
    np.testing.assert_allclose(get_weights(actual), get_weights(expected), rtol=1e-3)
    assert actual.log_likelihood == pytest.approx(results.llf, abs=1e-6)
    filtered = hjb.kalman_filter(actual.model, actual.data).to_frame()
    np.testing.assert_allclose(filtered["mean"], results.filtered_state[0], rtol=1e-7)
    assert list(filtered["date"]) == list(SERIES.index)


def test_local_level_has_known_alpha():
    results = UnobservedComponents(DATA.y, "llevel").fit(**FIT_OPTIONS)
    actual = hjb.from_statsmodels(results, t=DATA.t)
    expected = hjb.fit(DATA, alpha=0)
    assert actual.standard_errors == pytest.approx(expected.standard_errors, rel=1e-3)
    np.testing.assert_allclose(get_weights(actual), get_weights(expected), rtol=1e-3)


def test_estimates_may_be_in_any_order_and_zero_variance_means_known():
    fit = hjb.from_estimates(DATA, ESTIMATES, np.diag([0.01, 0.25, 0, 0.04]), memory=2)
    assert fit.estimates == ESTIMATES
    assert fit.standard_errors == pytest.approx({"noise_variance": 0.1, "beta": 0.5, "level": 0.2})
    assert get_weights(fit) == pytest.approx((np.inf, 1 / (2 * 0.25 * 2), 0))


@pytest.mark.parametrize(
    ("estimates", "covariance", "message"),
    [
        ({"alpha": -1, "beta": 1, "noise_variance": 1}, np.eye(3), "must name alpha, beta, level"),
        (ESTIMATES, [1, 1, 1, 1], "4 × 4"),
        (ESTIMATES, np.ones((4, 4)), "positive definite"),
        (ESTIMATES, -np.eye(4), "positive definite"),
        (ESTIMATES, np.eye(4) + np.eye(4, k=1) / 4, "symmetric"),
    ],
)
def test_invalid_estimates_are_rejected(estimates, covariance, message):
    with pytest.raises(ValueError, match=message):
        hjb.from_estimates(DATA, estimates, covariance)


@pytest.mark.parametrize(
    ("options", "params", "message"),
    [
        ({"order": (2, 0, 0)}, [0.5, 0.1, 1], "one state"),
        ({"order": (1, 0, 0)}, [0.5, 1], "no measurement error"),
        ({"order": (1, 0, 0), "measurement_error": True}, [-0.5, 1, 1], "coefficient of -0.5"),
        (
            {"order": (1, 0, 0), "measurement_error": True, "trend": "t"},
            [0.1, 0.5, 1, 1],
            "changes over time",
        ),
    ],
)
def test_unsupported_state_space_model_is_rejected(options, params, message):
    with pytest.raises(ValueError, match=message):
        hjb.from_statsmodels(SARIMAX(DATA.y, **options).filter(params))


def create_autoregression(is_concentrated):
    options = {"order": (1, 0, 0), "trend": "c", "measurement_error": True}
    return SARIMAX(5 * DATA.y, **options, concentrate_scale=is_concentrated)


def create_local_level(is_concentrated):
    """Both variances stay free, so a concentrated scale is redundant."""
    model = UnobservedComponents(5 * DATA.y, "llevel", use_exact_diffuse=True)
    model.ssm.filter_concentrated = is_concentrated
    return model


@pytest.mark.parametrize("create_model", [create_autoregression, create_local_level])
def test_concentrated_scale_gives_same_fit(create_model):
    results = create_model(True).fit(**FIT_OPTIONS)
    actual = hjb.from_statsmodels(results, t=DATA.t)
    expected = hjb.from_statsmodels(create_model(False).fit(**FIT_OPTIONS), t=DATA.t)
    assert actual.noise_variance == pytest.approx(results.scale * results.model["obs_cov", 0, 0])
    assert actual.estimates == pytest.approx(expected.estimates, rel=1e-4)
    assert actual.standard_errors == pytest.approx(expected.standard_errors, rel=1e-3)
    np.testing.assert_allclose(get_weights(actual), get_weights(expected), rtol=1e-3)
