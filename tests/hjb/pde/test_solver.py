"""The arguments of `evolve`, and the methods of its result."""

import math

import numpy as np
import pytest

from hjb import Axis, HamiltonJacobi, evolve, load, save
from tests.support.hamiltonians import create_periodic_axis, evaluate_transport


@pytest.fixture(scope="module")
def solution():
    """Return `u = sin x + y + t`, on a grid with periodic, exploding and extrapolated sides."""
    axes = [create_periodic_axis(40), Axis(0.1, 0.7, 13, ("exploding", "extrapolated"))]
    problem = HamiltonJacobi(lambda t, x, y, p, q: -1, lambda x, y: math.sin(x) + y, axes, ceiling=9)
    return evolve(problem, [0.1, 0.3])


@pytest.mark.parametrize("y", [0.1, 0.33, 0.7, 0.1 * 7])
def test_at_interpolates_up_to_the_edge_despite_rounding(solution, y):
    x = np.linspace(-9, 9, 50)
    assert solution.at(0.1 + 0.2, x, y) == pytest.approx(np.sin(x) + y + 0.3, abs=1e-6)


def test_at_handles_points_outside_the_grid(solution):
    assert solution.at(0.3, 0, 0.09) == math.inf
    assert solution.at(0.3, 0, [0.7, 0.71, math.inf], outside=-1) == pytest.approx([1, -1, -1])
    assert np.isnan(solution.at(0.3, [math.nan, 0], [0.5, math.nan])).all()
    with pytest.raises(ValueError, match=r"y = 0\.71 is outside the grid"):
        solution.at(0.3, 0, 0.71)


def test_at_rejects_a_time_that_was_not_solved_for(solution):
    with pytest.raises(ValueError, match="not among the times"):
        solution.at(0.2, 0, 0.5)


def test_frame_has_a_row_for_each_time_and_cell(solution):
    frame = solution.to_frame()
    assert len(frame) == 2 * 40 * 13
    assert frame["u"].to_numpy() == pytest.approx(np.sin(frame["x"]) + frame["y"] + frame["time"])


def test_repr_shows_the_grid_and_the_scheme(solution):
    expected_start = "Evolution(2 times from 0.1 to 0.3, 40 × 13 cells, lax-friedrichs of order 5"
    assert repr(solution).startswith(expected_start)
    assert repr(solution.problem).endswith("Axis(0.1, 0.7, 13, ('exploding', 'extrapolated')), ceiling=9.0)")


def test_arrays_are_read_only(solution):
    for array in (solution.values, solution.times, solution.problem.initial):
        assert not array.flags.writeable


def test_solution_is_saved_without_its_functions(tmp_path):
    axis = Axis(0, 1, 11, (lambda t, x: -t, "extrapolated"))
    save(evolve(HamiltonJacobi(evaluate_transport, lambda x: x, axis), [0.5, 1]), tmp_path / "u.hjb")
    loaded = load(tmp_path / "u.hjb")
    assert loaded.at(1, [0.25, 1]) == pytest.approx([-0.75, 0])
    assert "an unsaved function" in repr(loaded.problem)
    with pytest.raises(ValueError, match="hamiltonian must be a plain function"):
        evolve(loaded.problem, 2)


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        ([1, 1], {}, "strictly increasing"),
        (-1, {}, "from the start"),
        ([], {}, "times must be"),
        (1, {"scheme": "godunov"}, "scheme"),
        (1, {"order": 2}, "order"),
        (1, {"order": 1, "courant": 1.2}, "courant must be at most 1"),
    ],
)
def test_invalid_argument_is_rejected(times, options, message):
    problem = HamiltonJacobi(evaluate_transport, 0, Axis(0, 1, 11))
    with pytest.raises(ValueError, match=message):
        evolve(problem, times, **options)
