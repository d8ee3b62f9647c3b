"""The control variates, against Gauss–Hermite quadrature."""

import numpy as np
import pytest

from bsde.features.feature_maps import Direction
from bsde.regression.curvature import FREQUENCIES, Curvature
from bsde.regression.feature_transformer import RegressionInputs


def test_control_variates_have_zero_mean_and_zero_noise_covariance():
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    weights /= weights.sum()
    slope = np.full((len(nodes), 1), 2.0)
    ones = np.ones((1, len(nodes)))
    inputs = RegressionInputs(ones, [Direction.from_vectors(slope)], terminal=ones[0], basis=ones)
    rng = np.random.default_rng(0)
    curvature = Curvature(rng.standard_normal(2), rng.standard_normal(2 * len(FREQUENCIES)))
    values = curvature(inputs, slope, nodes[:, None])
    assert weights @ values**2 > 1
    assert [weights @ values, weights @ (values * nodes)] == pytest.approx([0, 0], abs=1e-10)
