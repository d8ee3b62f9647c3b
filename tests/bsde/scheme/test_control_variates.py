"""Control variates that are fitted within a batch."""

import numpy as np
import pytest

from bsde.scheme.control_variates import MIN_PATHS_PER_CONTROL, subtract_controls


def test_control_removes_variance_and_keeps_mean():
    control = np.random.default_rng(0).standard_normal((2000, 1))
    residuals = subtract_controls(3 + 2 * control, [control])
    assert residuals.mean() == pytest.approx(3, abs=1e-3)
    assert residuals.std() < 0.02


def test_small_batch_uses_no_control():
    values = np.random.default_rng(0).standard_normal((MIN_PATHS_PER_CONTROL - 1, 1))
    assert np.array_equal(subtract_controls(values, [values]), values)
