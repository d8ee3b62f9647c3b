"""A tolerance that cannot be met raises an error that names the cause."""

import pytest

import bsde
from tests.support import bsde_cases

SINE = bsde_cases.build_sine(2).problem


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"steps": 8, "paths": 500, "tolerance": 1e-4}, "three standard errors.*Use more paths"),
        ({"steps": 2, "theta": (1, 1, 1), "tolerance": 5e-3}, "bias.*Use more steps"),
        ({"steps": 8, "tolerance": 1e-8}, "core-hours"),
    ],
)
def test_unattainable_tolerance_raises(settings, message):
    with pytest.raises(bsde.ConvergenceError, match=message):
        bsde.solve(SINE, regressor=None, **settings)
