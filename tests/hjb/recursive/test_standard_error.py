"""The standard error of a recursive expectation: across seeds, for rare payoffs, and where it stays large."""

import math

import numpy as np
import pytest
from scipy.special import ndtr

import hjb

MODEL = hjb.Model(alpha=-0.5, beta=1, c=1, mean=0.5, variance=1)
PENALTY = hjb.Penalty(hjb.QuadraticCost(5, 10), hjb.SamplePrior(20))
UNCERTAIN_MEAN = hjb.Penalty(hjb.QuadraticCost(math.inf, math.inf), hjb.QuadraticPrior(3, math.inf))


def compute_quadratic_price(phi, penalty=PENALTY, horizon=1.0, paths=1000, **settings):
    return hjb.recursive_expectation(
        MODEL, penalty, phi, horizon, method="quadratic", paths=paths, **settings
    )


@pytest.mark.parametrize("seed", [0, 5])
def test_price_has_no_outlying_seed(seed):
    price = hjb.recursive_expectation(MODEL, PENALTY, hjb.call(0.5), paths=1000, seed=seed)
    assert price.stderr < 0.0012
    assert price.value == pytest.approx(1.2007, abs=3 * math.hypot(price.stderr, 0.0009))


def test_standard_error_covers_variation_across_seeds():
    prices = [compute_quadratic_price(hjb.put(-3), seed=seed) for seed in range(4)]
    values, errors = np.transpose([(price.value, price.stderr) for price in prices])
    assert np.all(np.abs(values - values.mean()) < 3 * errors)
    assert errors.max() < 0.02 * values.mean()


@pytest.mark.parametrize("strike", [3, 5, 40])
def test_rare_payoff_matches_closed_form(strike):
    """The worst case starts one unit higher or lower, and the signal has unit variance at every time."""
    upper = compute_quadratic_price(hjb.exceeds(strike), UNCERTAIN_MEAN, paths=2000)
    for price, initial_mean in ((upper, 1.5), (upper.lower, -0.5)):
        expected = ndtr(initial_mean * math.exp(-0.5) - strike)
        assert price.value == pytest.approx(expected, abs=4 * price.stderr)
        assert 0 < price.stderr < 0.3 * expected + 1e-11


def test_constant_payoff_has_no_error():
    price = compute_quadratic_price(lambda x: np.full_like(x, 2.0))
    assert (price.value, price.stderr) == pytest.approx((2, 0), abs=1e-14)


def test_large_standard_error_raises():
    with pytest.raises(hjb.SolverError, match=r"standard error is .* Raise paths to about"):
        compute_quadratic_price(hjb.call(0.5), horizon=6.0, steps=24)
