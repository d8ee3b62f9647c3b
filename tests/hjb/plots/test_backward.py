"""Plots of BSDE solutions."""

import numpy as np
import pytest

import bsde
from hjb import plots
from hjb.recursive.results import Trajectory


def test_solution_paths_and_learning_curves_show_bsde_values():
    problem = bsde.Problem(bsde.Brownian(1, 2), 1.0, lambda t, x, y, z: 0 * y, lambda x: x[:, 0] ** 2)
    solution = bsde.solve(problem, steps=4, paths=2000)
    y, z = (
        np.array([line.get_ydata() for line in ax.lines]) for ax in plots.plot_solution(solution, problem)
    )
    np.testing.assert_allclose(y, (z / 4) ** 2 + 4 * (1 - solution.times), rtol=0.05, atol=0.3)
    held_out = solution.learning_curves[2]["y0"][:, 1]
    np.testing.assert_allclose(
        plots.plot_learning_curves(solution, steps=[2]).lines[1].get_ydata(), held_out / held_out[0]
    )


def create_trajectory(stop):
    times = np.linspace(0, 1, len(stop))
    return Trajectory(times, value=1 + times, z=-times, drift=0 * times, stop=np.array(stop, bool))


def test_trajectories_show_value_z_and_first_early_stop():
    stopped = create_trajectory([0, 0, 1, 1, 1])
    unstopped = create_trajectory([0, 0, 1])  # stopping at the horizon is not early
    value_ax, z_ax = plots.plot_trajectories([stopped, unstopped])
    *value_lines, stop_marker = value_ax.lines
    for trajectory, value_line, z_line in zip([stopped, unstopped], value_lines, z_ax.lines, strict=True):
        np.testing.assert_array_equal(value_line.get_data(), [trajectory.times, trajectory.value])
        np.testing.assert_array_equal(z_line.get_data(), [trajectory.times, trajectory.z])
    assert stop_marker.get_xydata().tolist() == [[0.5, 1.5]]
    assert stop_marker.get_color() == value_lines[0].get_color()


def test_single_trajectory_needs_no_list():
    assert [len(ax.lines) for ax in plots.plot_trajectories(create_trajectory([0, 0, 0]))] == [1, 1]


@pytest.mark.parametrize("trajectories", [[], None, [create_trajectory([0, 0]), "path"]])
def test_other_values_are_rejected_as_trajectories(trajectories):
    with pytest.raises(ValueError, match=r"price\.along"):
        plots.plot_trajectories(trajectories)
