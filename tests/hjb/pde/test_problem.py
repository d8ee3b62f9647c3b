"""Validation and pickling of a `HamiltonJacobi` problem."""

import math
import pickle

import numpy as np
import pytest

from hjb import Axis, HamiltonJacobi, evolve
from tests.support.hamiltonians import evaluate_transport

UNIT_AXIS = Axis(0, 1, 11)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"axes": Axis(0, 1, 9, "exploding")}, "needs a ceiling"),
        ({"axes": [UNIT_AXIS] * 3}, "one hjb.Axis or two"),
        ({"axes": [Axis(0, 1, 5000)] * 2}, "limit"),
        ({"axes": [UNIT_AXIS] * 2}, r"must take the numbers \(t, x, y, p, q\)"),
        ({"initial": [1, 2]}, "shape"),
        ({"initial": lambda x: np.where(x > 0.55, np.nan, 0)}, r"nan at \(0.6\)"),
        ({"speeds": -1}, "speeds"),
    ],
)
def test_invalid_argument_is_rejected(overrides, message):
    with pytest.raises(ValueError, match=message):
        HamiltonJacobi(evaluate_transport, **{"initial": 0, "axes": UNIT_AXIS} | overrides)


def test_pickled_problem_keeps_its_initial_function():
    problem = HamiltonJacobi(evaluate_transport, lambda x: np.sin(x), Axis(0, 1, 51))
    restored = pickle.loads(pickle.dumps(problem))
    assert evolve(restored, 2).at(2, 0.5) == pytest.approx(math.sin(-1.5), abs=1e-5)
