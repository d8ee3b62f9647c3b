"""Time grids."""

from dataclasses import replace

import numpy as np
import pytest

from bsde.planning.grids import GRID_SHAPES, GridBuilder, StepDensity
from tests.support import bsde_cases

SINE = bsde_cases.build_sine().problem


def test_graded_grid_has_chebyshev_spacing():
    expected = (1 - np.cos(np.linspace(0, np.pi, 8))) / 2
    assert GridBuilder(SINE).build_times("graded", 7) == pytest.approx(expected)


@pytest.mark.parametrize("grid_shape", GRID_SHAPES)
def test_breakpoints_lie_between_pairs_of_steps(grid_shape):
    breakpoints = (0.013, 0.4, 0.41)
    times = GridBuilder(replace(SINE, breakpoints=breakpoints)).build_times(grid_shape, 9)
    assert np.all(np.diff(times) > 0)
    assert {0, *breakpoints, 1} <= set(times[::2])


def test_caller_grid_gains_breakpoint_and_even_step_counts():
    times = GridBuilder(replace(SINE, breakpoints=[0.3])).complete_times(np.array([0, 0.5, 1]))
    assert times == pytest.approx([0, 0.15, 0.3, 0.5, 1])


def test_half_of_steps_follow_large_errors():
    density = StepDensity.from_errors(np.linspace(0, 1, 5), errors=np.array([1e12, 0]), order=2)
    times = GridBuilder(SINE).build_times("uniform", 8, density)
    assert times == pytest.approx([*np.linspace(0, 0.5, 7), 0.75, 1])
