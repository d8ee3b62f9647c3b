"""Index functions, against finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bsde.features.indices import Cumulant, Dispersion, Projection, WarpedIndex

STEP = 1e-6


@settings(max_examples=20, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), tilt=st.sampled_from([-3.0, 0.5, 4.0]))
def test_gradient_matches_finite_difference(seed, tilt):
    rng = np.random.default_rng(seed)
    x, direction = rng.standard_normal((2, 5, 4))
    unwarped = [Projection(rng.standard_normal(4)), Dispersion(), Cumulant(tilt)]
    warped = [
        WarpedIndex(index, x[0], 1 + rng.random(4), rng.standard_normal((4, 4)) / 4) for index in unwarped
    ]
    for index in unwarped + warped:
        difference = (index(x + STEP * direction)[0] - index(x - STEP * direction)[0]) / (2 * STEP)
        assert np.vecdot(index(x)[1], direction) == pytest.approx(difference, abs=1e-6)


def test_coefficient_jacobian_matches_finite_difference():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((5, 3))
    coefficients, direction = rng.standard_normal((2, 4, 3)) / 4
    index = WarpedIndex(Cumulant(0.5), x[0], 1 + rng.random(3), coefficients)
    above, _ = replace(index, coefficients=coefficients + STEP * direction)(x)
    below, _ = replace(index, coefficients=coefficients - STEP * direction)(x)
    derivative = direction.ravel() @ index.compute_coefficient_jacobian(x)
    assert derivative == pytest.approx((above - below) / (2 * STEP), abs=1e-6)
