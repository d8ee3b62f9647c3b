"""κ over time: lookup by time, recorded statistics and pickling."""

import pickle

import numpy as np
import pytest

import hjb
from tests.support.bands import compute_band
from tests.support.cases import MODEL, PENALTY, SAMPLES


def test_at_accepts_any_time_within_data():
    all_times = hjb.solve(MODEL, PENALTY, SAMPLES)
    two_times = hjb.solve(MODEL, PENALTY, SAMPLES, times=[0.6, 0.75])
    np.testing.assert_array_equal(all_times.mean, hjb.kalman_filter(MODEL, SAMPLES).mean)
    assert [all_times.at(0.6).upper(), all_times.upper()[3]] == pytest.approx(two_times.upper(), abs=5e-4)
    assert all_times.at(0.75 - 1e-16).mean == all_times.mean[3]  # rounding does not lose the observation


def test_result_survives_pickling():
    result = hjb.solve(MODEL, PENALTY, SAMPLES)
    np.testing.assert_array_equal(compute_band(pickle.loads(pickle.dumps(result))), compute_band(result))


def test_with_aversion_discards_recorded_statistics():
    untracked = hjb.solve(MODEL, PENALTY, SAMPLES, grid=24)
    tracked = hjb.solve(MODEL, PENALTY, SAMPLES, grid=24, track={"signal": hjb.identity})
    upper = tracked.with_aversion(k=1).upper("signal")
    np.testing.assert_array_equal(upper, untracked.with_aversion(k=1).upper())
    assert (upper < tracked.upper("signal")).all()
