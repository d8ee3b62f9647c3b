"""The WENO stencils for differences and for interpolation, against their textbook properties."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hjb.numerics.jit import get_python_function
from hjb.pde.finite_differences import compute_weno_slopes
from hjb.pde.interpolation import interpolate_weno


def compute_textbook_weno_z(differences):
    """Return the backward slope from five differences, as in Borges, Carmona, Costa and Don (2008)."""
    candidates = np.array([[2, -7, 11, 0, 0], [0, -1, 5, 2, 0], [0, 0, 2, 5, -1]]) @ differences / 6
    slopes = np.array([[1, -4, 3, 0, 0], [0, 1, 0, -1, 0], [0, 0, 3, -4, 1]]) @ differences
    smoothness = 13 / 12 * np.diff(differences, 2) ** 2 + slopes**2 / 4
    weights = np.array([0.1, 0.6, 0.3]) * (1 + abs(smoothness[0] - smoothness[2]) / smoothness)
    return weights @ candidates / weights.sum()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 2**32))
def test_shared_stencil_gives_both_textbook_slopes(seed):
    differences = np.random.default_rng(seed).standard_normal(5)
    expected = compute_textbook_weno_z(differences[::-1]), compute_textbook_weno_z(differences)
    np.testing.assert_allclose(get_python_function(compute_weno_slopes)(*differences), expected, atol=1e-5)


def test_interpolation_is_sixth_order_and_does_not_oscillate_at_jump():
    interpolate = get_python_function(interpolate_weno)
    fraction = np.float64(0.3)
    coarse_error, fine_error = (
        interpolate(*np.exp(spacing * np.arange(-2, 4)), fraction) - np.exp(0.3 * spacing)
        for spacing in (0.1, 0.05)
    )
    assert np.log2(coarse_error / fine_error) == pytest.approx(6, abs=0.1)
    assert interpolate(*np.array([0.0, 0, 0, 0, 3, 3]), fraction) == pytest.approx(0, abs=1e-9)
