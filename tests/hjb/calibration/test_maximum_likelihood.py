"""Maximum-likelihood estimates, and the penalty that is derived from them."""

import math

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import hjb
from hjb.io.series.reader import read_series
from tests.support.cases import DATASET_DIRECTORY

NILE, INFLATION, TBILL = (
    read_series(DATASET_DIRECTORY / f"{name}.csv").data for name in ("nile", "us_inflation", "us_tbill")
)


def compute_dense_log_likelihood(data, alpha, beta, level, noise):
    """Compute the log-likelihood of a stationary signal from the full covariance matrix of the data."""
    variance = beta / (-2 * alpha)
    if isinstance(data, hjb.Samples):
        t = data.t[~np.isnan(data.y)]
        y = data.y[~np.isnan(data.y)]
        covariance = variance * np.exp(alpha * np.abs(t[:, None] - t)) + noise * np.eye(len(t))
        return multivariate_normal.logpdf(y - level, cov=covariance)
    lags = np.abs(data.t[:, None] - data.t)
    twice_integrated = variance * (np.exp(alpha * lags) / alpha**2 - lags / alpha)
    covariance = -np.diff(np.diff(twice_integrated, axis=0), axis=1) + noise * np.diag(np.diff(data.t))
    return multivariate_normal.logpdf(np.diff(data.y) - level * np.diff(data.t), cov=covariance)


def get_estimates(fit):
    return np.array([fit.model.alpha, fit.model.beta, fit.model.level, fit.noise_variance])


def test_local_level_fit_of_nile_matches_durbin_and_koopman():
    fit = hjb.fit(NILE, alpha=0)
    np.testing.assert_allclose([fit.noise_variance, fit.model.beta], [15099, 1469.1], rtol=1e-4)
    assert hjb.kalman_filter(fit.model, fit.data).mean[-1] == pytest.approx(798.370, abs=0.01)
    assert fit.penalty.running.alpha_weight == math.inf


@pytest.mark.parametrize(
    ("data", "alpha", "beta", "noise"), [(NILE, -0.150, 5092, 11957), (INFLATION, -0.285, 4.061, 3.195)]
)
def test_mean_reverting_fit_matches_published_estimates(data, alpha, beta, noise):
    fit = hjb.fit(data, level=data.y.mean())
    assert fit.model.alpha == pytest.approx(alpha, abs=6e-4)
    np.testing.assert_allclose([fit.model.beta, fit.noise_variance], [beta, noise], rtol=3e-4)
    assert fit.model.variance == pytest.approx(-fit.model.beta / 2 / fit.model.alpha)


def simulate_uneven_data(noise_variance):
    times = np.cumsum(np.random.default_rng(3).uniform(0.1, 0.7, 300))
    data = hjb.simulate(hjb.Model(-0.4, 3, level=2), times, noise_variance=noise_variance, seed=3).data
    return hjb.Samples(times, np.where(np.arange(300) % 7, data.y, np.nan)) if noise_variance else data


@pytest.mark.parametrize(
    "data", [NILE, simulate_uneven_data(0.5), simulate_uneven_data(None)], ids=["nile", "missing", "path"]
)
def test_fit_maximizes_likelihood_and_penalty_is_its_curvature(data):
    fit = hjb.fit(data)
    best = get_estimates(fit)
    assert fit.log_likelihood == pytest.approx(compute_dense_log_likelihood(data, *best), abs=1e-6)
    for shift in 0.01 * np.vstack([np.diag(best), -np.diag(best)]):
        assert compute_dense_log_likelihood(data, *(best + shift)) < fit.log_likelihood

    cost = fit.penalty.running
    for alpha_offset, beta_offset in 0.01 * best[:2] * np.array([[1, 0], [0, 1], [1, 1]]):
        shifted_log_likelihoods = [
            compute_dense_log_likelihood(data, *(best + sign * np.array([alpha_offset, beta_offset, 0, 0])))
            for sign in (1, -1)
        ]
        gamma = (
            cost.alpha_weight * alpha_offset**2
            + 2 * cost.cross_weight * alpha_offset * beta_offset
            + cost.beta_weight * beta_offset**2
        )
        assert gamma * fit.memory == pytest.approx(
            fit.log_likelihood - np.mean(shifted_log_likelihoods), rel=2e-3
        )


def test_memory_defaults_to_filter_time_constant():
    fit = hjb.fit(INFLATION)
    c = 1 / math.sqrt(fit.noise_variance * 0.25)
    steady_state = hjb.kalman_filter(
        hjb.Model(fit.model.alpha, fit.model.beta, c), hjb.ObservedPath([0, 99], [0, 0])
    )
    assert fit.memory == pytest.approx(1 / abs(fit.model.alpha - c * c * steady_state.variance[-1]))
    assert fit.penalty.initial.size == pytest.approx(np.ptp(INFLATION.t) / fit.memory)
    longer_memory_fit = hjb.fit(INFLATION, memory=2 * fit.memory)
    assert longer_memory_fit.penalty.running.beta_weight == pytest.approx(fit.penalty.running.beta_weight / 2)


@pytest.mark.parametrize(("time_unit", "unit", "origin"), [(3e7, 1e-6, 0), (1e-3, -1e6, 5e9)])
def test_default_band_does_not_depend_on_units(time_unit, unit, origin):
    def compute_band(data):
        fit = hjb.fit(data)
        result = hjb.solve(fit.model, fit.penalty, fit.data, times=data.t[[0, 20, 40]])
        return np.array([result.lower(), result.upper()])

    expected = compute_band(INFLATION)
    scaled = (compute_band(hjb.Samples(INFLATION.t * time_unit, INFLATION.y * unit + origin)) - origin) / unit
    np.testing.assert_allclose(np.sort(scaled, axis=0), expected, atol=1e-4 * np.ptp(expected, axis=0).min())


def test_growing_signal_gets_diffuse_prior():
    fit = hjb.fit(hjb.simulate(hjb.Model(0.03, 1, mean=20), np.arange(120.0), noise_variance=2, seed=4).data)
    assert fit.model.alpha == pytest.approx(0.03, abs=0.003)
    assert fit.model.variance > 1e6


@pytest.mark.parametrize(
    ("data", "fixed", "message"),
    [
        (TBILL, {}, "no noise to filter"),
        (hjb.Samples(range(20), [5] * 20), {}, "every observation is 5"),
        (hjb.Samples(range(5), [1, 2, None, 4, 3]), {}, "needs 10 observations, but there are 4"),
        (hjb.Samples(range(40), [1, -1] * 20), {"alpha": 0}, "no random signal"),
        (NILE, {"beta": -1}, "beta must be greater than 0, not -1"),
    ],
)
def test_data_that_cannot_be_fitted_are_rejected(data, fixed, message):
    with pytest.raises(ValueError, match=message):
        hjb.fit(data, **fixed)
