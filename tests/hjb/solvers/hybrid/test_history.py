"""Replay of a history that exceeds the memory limit."""

import numpy as np
import pytest

import hjb
from hjb.solvers.hybrid import history
from tests.support.bands import compute_band
from tests.support.cases import MODEL, PENALTY

LONG_TIMES = np.linspace(0, 40, 201)


def test_replayed_history_equals_resident_history(monkeypatch):
    data = hjb.simulate(MODEL, LONG_TIMES[:101], noise_variance=1, seed=5).data
    resident = hjb.solve(MODEL, PENALTY, data)
    monkeypatch.setattr(history, "MAX_RESIDENT_BYTES", 100_000)
    monkeypatch.setattr(history, "BLOCK_BYTES", 50_000)
    replayed = hjb.solve(MODEL, PENALTY, data, track={"call": hjb.call(0)})
    np.testing.assert_allclose(compute_band(replayed), compute_band(resident), atol=1e-14, rtol=0)
    np.testing.assert_allclose(replayed.tracked["call"].upper, resident.upper(hjb.call(0)), atol=1e-9)
    assert [replayed.at(t).upper() for t in data.t[[90, 3, 47]]] == pytest.approx(
        resident.upper()[[90, 3, 47]], abs=1e-9
    )
