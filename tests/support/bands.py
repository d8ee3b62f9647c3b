"""Helpers for comparing the signal's bands."""

import numpy as np


def compute_band(result):
    """Return the lower and upper expectation of the signal, stacked along axis 0."""
    return np.array([result.lower(), result.upper()])


def assert_bands_agree(actual, expected, tolerance=1e-3):
    """Assert agreement to `tolerance` of the expected width, or of its mean over time if that is larger."""
    lower, upper = expected
    widths = np.maximum(upper - lower, np.mean(upper - lower))
    assert (np.abs(actual - expected) / widths).max() < tolerance
