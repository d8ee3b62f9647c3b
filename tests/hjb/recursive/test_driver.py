"""The driver, against its closed form for a quadratic κ."""

import math

import numpy as np
import pytest

from hjb.expectations.objective import Aversion
from hjb.recursive.driver import Driver

K = 2.0
CUTOFF = 8.0
GAIN = 1.5
TIME_SCALE = 0.5
Z = np.array([-1.0, -0.3, 0.0, 0.4, 1.2])


def maximize_for_quadratic_kappa(exponent):
    """Return the supremum at `Z`, where κ is (q − q*)² above q*, and 4 (q − q*)² below."""
    driver = Driver(Aversion(K, exponent), CUTOFF, TIME_SCALE)
    extents = np.outer([1.0, 0.5], math.sqrt(driver.max_cost) * driver.radii)
    return driver.maximize(driver.fit_profiles(np.tile(extents, (len(Z), 1, 1))), GAIN, Z)


def test_hard_bound_gives_piecewise_linear_driver():
    supremum = maximize_for_quadratic_kappa(math.inf)
    expected_drift = GAIN * math.sqrt(K) * np.where(Z >= 0, 1.0, -0.5)
    assert supremum.drift == pytest.approx(expected_drift)
    assert supremum.value == pytest.approx(Z * expected_drift)
    assert not supremum.cost.any()


def test_linear_penalty_gives_piecewise_quadratic_driver():
    supremum = maximize_for_quadratic_kappa(1.0)
    curvature = np.where(Z >= 0, 1.0, 4.0) / (K * TIME_SCALE)
    assert supremum.value == pytest.approx((GAIN * Z) ** 2 / (4 * curvature), abs=1e-9)
    assert supremum.drift == pytest.approx(GAIN**2 * Z / (2 * curvature), abs=1e-6)
