"""Validation, alignment and slicing of scalar data."""

import math

import numpy as np
import pandas as pd
import pytest

import hjb

TIMES = [0, 1, 2, 4]
VALUES = [1, None, 5, 3]
TIME_NODES = np.array([0, 0.5, 1, 2, 3, 4, 6])


@pytest.mark.parametrize(
    ("create_data", "message"),
    [
        (lambda: hjb.Samples([0, 1, 1], [1, 2, 3], 1), r"t\[2\] = 1 repeats t\[1\]"),
        (lambda: hjb.Samples([0, 2, 1], [1, 2, 3], 1), r"t\[2\] = 1 comes before t\[1\]"),
        (lambda: hjb.Samples([0, 1], [1, math.inf], 1), r"y\[1\] is inf"),
        (lambda: hjb.Samples([0, 1], [1, 2], 0), "noise_variance must be greater than 0"),
        (lambda: hjb.ObservedPath([0, 1], [1]), "t has 2 entries but y has 1"),
        (lambda: hjb.ObservedPath(np.array([1], "m8[D]"), [1]), "t must hold real numbers"),
        (lambda: hjb.Samples([1], pd.date_range("2020", periods=1, tz="UTC")), "y must hold real numbers"),
    ],
)
def test_invalid_data_are_rejected(create_data, message):
    with pytest.raises(ValueError, match=message):
        create_data()


def test_time_nodes_omit_data_after_until():
    nodes = hjb.Samples(TIMES, VALUES, 1).build_time_nodes(np.array([0.5, 6]), until=1.5)
    assert nodes.tolist() == [0, 0.5, 1, 1.5, 6]


@pytest.mark.parametrize(("until", "expected"), [(math.inf, [[0, 3, 5], [1, 5, 3]]), (2, [[0, 3], [1, 5]])])
def test_samples_align_to_nodes(until, expected):
    samples = hjb.Samples(TIMES, VALUES, 1)
    np.testing.assert_array_equal(samples.align_samples(TIME_NODES, until), expected)
    assert samples.align_slopes(TIME_NODES, until).indices.size == 0


@pytest.mark.parametrize(
    ("until", "expected"), [(math.inf, [[0, 1, 3, 4], [2, 2, -1, -1]]), (3, [[0, 1, 3], [2, 2, -1]])]
)
def test_path_aligns_to_observed_intervals(until, expected):
    path = hjb.ObservedPath(TIMES, VALUES, unobserved=[False, True, False])
    np.testing.assert_array_equal(path.align_slopes(TIME_NODES, until), expected)
    assert path.align_samples(TIME_NODES, until).indices.size == 0


@pytest.mark.parametrize("data_type", [hjb.Samples, hjb.ObservedPath])
def test_filter_restarts_from_sliced_data(data_type):
    data = data_type(TIMES, VALUES, 0.5)
    expected = hjb.kalman_filter(hjb.Model(-0.3), data)
    restarted = hjb.Model(-0.3, mean=expected.mean[2], variance=expected.variance[2])
    actual = hjb.kalman_filter(restarted, data.slice_from(2))
    np.testing.assert_allclose([actual.mean, actual.variance], [expected.mean[2:], expected.variance[2:]])


def test_only_path_with_missing_last_value_has_pending_interval():
    assert hjb.ObservedPath([0, 1], [1, None]).has_pending_interval
    assert not hjb.ObservedPath([0, 1], [None, 1]).has_pending_interval
    assert not hjb.Samples([0, 1], [1, None]).has_pending_interval
