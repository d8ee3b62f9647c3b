"""Vector paths from increments, and the alignment of vector data."""

import numpy as np
import pandas as pd
import pytest

import hjb

TIMES = [0, 1, 3, 4]
INCREMENTS = np.array([[1, 2], [np.nan, 4], [3, np.nan]])


def test_path_from_increments_accumulates_observed_series():
    path = hjb.VectorPath.from_increments(TIMES, INCREMENTS, [2, 3])
    np.testing.assert_array_equal(path.y, [[0, 0], [1, 2], [1, 6], [4, 6]])
    np.testing.assert_array_equal(path.unobserved, np.isnan(INCREMENTS))
    np.testing.assert_array_equal(path.slopes, [[1, 2], [np.nan, 2], [3, np.nan]])
    np.testing.assert_array_equal(path.noise_variance, np.diag([2, 3]))


def test_independent_components_from_increments_match_scalar_filters():
    alphas = [-0.5, 0.2]
    actual = hjb.kalman_filter(hjb.VectorModel(alphas), hjb.VectorPath.from_increments(TIMES, INCREMENTS, 2))
    for index, alpha in enumerate(alphas):
        path = hjb.ObservedPath.from_increments(TIMES, INCREMENTS[:, index], 2)
        expected = hjb.kalman_filter(hjb.Model(alpha), path)
        np.testing.assert_allclose(actual.mean[:, index], expected.mean, rtol=1e-12)
        np.testing.assert_allclose(actual.variance[:, index, index], expected.variance, rtol=1e-12)


def test_path_from_increments_keeps_dates():
    dates = pd.date_range("2020", periods=4, freq="MS")
    path = hjb.VectorPath.from_increments(dates, pd.DataFrame(INCREMENTS))
    np.testing.assert_array_equal(path.labels.calendar.convert_to_dates(path.t), dates)


@pytest.mark.parametrize(
    ("increments", "message"),
    [(INCREMENTS[:2], "2 increments need 3 times, not 4"), ([[1, 2], [3], [4, 5]], "of equal length")],
)
def test_increments_of_wrong_shape_are_rejected(increments, message):
    with pytest.raises(ValueError, match=message):
        hjb.VectorPath.from_increments(TIMES, increments)


def test_alignment_omits_only_rows_that_are_entirely_missing():
    samples = hjb.VectorSamples([0, 1, 2], [[1, None], [None, None], [2, 3]], 1)
    indices, values = samples.align_samples(np.array([0, 0.5, 1, 2]))
    assert indices.tolist() == [0, 3]
    np.testing.assert_array_equal(values, [[1, np.nan], [2, 3]])
