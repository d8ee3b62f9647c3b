"""Functions of time and of the signal whose features lie between the first points that are sampled."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import ndtr

import hjb

PENALTY = hjb.Penalty(hjb.QuadraticCost(5, 10), hjb.SamplePrior(20))
TIMES = np.arange(11.0)
VALUES = np.sin(TIMES)
EVENT_START = 9.3
EVENT_END = 9.31


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("alpha", hjb.Samples(TIMES, VALUES, 1)),
        ("beta", hjb.Samples(TIMES, VALUES, 1)),
        ("c", hjb.ObservedPath(TIMES, VALUES)),
    ],
)
def test_short_event_in_coefficient_matches_piecewise(name, data):
    model = hjb.Model(-0.5, 1, 1)
    base = getattr(model, name)
    piecewise = hjb.Piecewise([0, EVENT_START, EVENT_END], [base, 30, base])
    actual, expected = (
        hjb.solve(replace(model, **{name: coefficient}), PENALTY, data).at(10)
        for coefficient in (lambda t: 30 if EVENT_START <= t < EVENT_END else base, piecewise)
    )
    assert actual.variance == pytest.approx(expected.variance, rel=1e-4)
    assert actual.upper() == pytest.approx(expected.upper(), abs=2e-3 * (expected.upper() - expected.lower()))


def test_indicator_of_short_interval_has_its_probability():
    state = hjb.solve(hjb.Model(), PENALTY, hjb.Samples([0], [None], 1)).at(0)

    def indicate_interval(x):
        return (x > 0.31) & (x < 0.312)

    expected = ndtr(0.312) - ndtr(0.31)
    assert state.classical(indicate_interval) == pytest.approx(expected, rel=1e-6)
    assert 0 < state.lower(indicate_interval) < expected < state.upper(indicate_interval)


def test_spike_on_varying_function_has_its_probability():
    state = hjb.solve(hjb.Model(), PENALTY, hjb.Samples([0], [None], 1)).at(0)
    actual = state.classical(lambda x: np.cos(x) + 0.1 * ((x > 0.31) & (x < 0.312)))
    assert actual - np.exp(-0.5) == pytest.approx(0.1 * (ndtr(0.312) - ndtr(0.31)), rel=1e-3)
