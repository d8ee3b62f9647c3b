"""Validation of a problem and of the objects that it is built from."""

from dataclasses import replace

import numpy as np
import pytest

import bsde
from tests.support import bsde_cases

SINE = bsde_cases.build_sine(2).problem
BERMUDAN = replace(SINE, horizon=3, obstacle=lambda t, x: x[:, 0], exercise_times=[1, 2, 3])


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: bsde.Brownian([0, np.nan]), "x0 must be finite"),
        (lambda: bsde.Brownian(np.ma.masked_equal([0, 1], 1)), "x0 has masked entries"),
        (lambda: bsde.Brownian(np.zeros((2, 2))), "x0 must be a number or a vector"),
        (lambda: bsde.Brownian([0, 0], np.eye(3)), r"sigma has shape \(3, 3\), but X has 2"),
        (lambda: bsde.GeometricBrownian([1, 1], "high", 1), "mu must be a number"),
        (lambda: bsde.Diffusion(0, 1.0, np.ones_like), "drift must be a function"),
        (lambda: bsde.Simulated(print, noises=0), "noises must be an integer"),
        (lambda: replace(SINE, horizon=0), "horizon must be greater than 0"),
        (lambda: replace(SINE, forward="brownian"), "forward must be a Brownian"),
        (
            lambda: replace(SINE, forward=bsde.Simulated(print), terminal_gradient=np.cos),
            "terminal_gradient",
        ),
        (lambda: bsde.BoostedTrees(depth=0), "depth must be an integer"),
    ],
)
def test_invalid_constructor_argument_is_rejected(construct, message):
    with pytest.raises((TypeError, ValueError), match=message):
        construct()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"exercise_times": [1, 4]}, "exercise_times must lie between 0 and the horizon 3, but includes 4"),
        ({"exercise_times": []}, "exercise_times is empty"),
        ({"obstacle": None}, "exercise_times needs an obstacle"),
        ({"breakpoints": [np.nan]}, "breakpoints must be finite"),
        ({"breakpoints": [[1, 2]]}, "breakpoints must be a list of times"),
    ],
)
def test_invalid_event_times_are_rejected(fields, message):
    with pytest.raises(ValueError, match=message):
        replace(BERMUDAN, **fields)


def test_event_times_are_sorted_and_merged_up_to_rounding():
    problem = replace(BERMUDAN, exercise_times=[2, 3 + 1e-9, 1, 1 + 1e-9], breakpoints=[2 - 1e-9, 0.5])
    assert problem.exercise_times == (1, 2, 3)
    assert problem.event_times == (0.5, 1, 2, 3)
