"""Plots of BSDE solutions along paths, and of the learning curves of their regressions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

import bsde
from hjb.errors import UnsupportedError
from hjb.plots.style import BLACK, GRAY, add_legend, get_line_style, get_or_create_time_panels, new_axes
from hjb.recursive.results import Trajectory
from hjb.typing import Array
from hjb.validation import validate_count, validate_instance, validate_numeric

_MAX_PATH_COUNT = 1000
_DEFAULT_CURVE_COUNT = 3
_CURVE_MARKERS = "os^Dv"
_MARKERS_PER_CURVE = 15


class _SolutionPath(NamedTuple):
    """A scalar Y and a scalar Z along one path."""

    times: Array
    y: Array
    z: Array


def plot_trajectories(trajectories: Trajectory | Sequence[Trajectory], axes: Any = None) -> Array:
    """Draw the recursive expectation ξ, and below it Z, along observed paths.

    A dot marks the first time before the horizon at which it is optimal to stop.

    Args:
        trajectories: The result of `price.along(path)`, or a list of such results.
        axes: The two axes to draw on. If None, a new figure is created.

    Returns:
        An array of the two axes that were drawn on.

    Raises:
        ValueError: If `trajectories` has the wrong type, or there are too few `axes`.
    """
    trajectories = _validate_trajectories(trajectories)
    paths = [_SolutionPath(trajectory.times, trajectory.value, trajectory.z) for trajectory in trajectories]
    panels = _draw_paths(axes, paths, y_label=r"$\xi_t$", z_label="$Z_t$")
    for index, trajectory in enumerate(trajectories):
        early_stops = np.flatnonzero(trajectory.stop[:-1])
        if len(early_stops):
            step = early_stops[0]
            color = get_line_style(index)["color"]
            panels[0].plot(trajectory.times[step], trajectory.value[step], "o", color=color, markersize=4)
    return panels


def _validate_trajectories(trajectories: Any) -> list[Trajectory]:
    """Return `trajectories` as a list."""
    is_sequence = type(trajectories) in (list, tuple)  # by exact type, since a `Trajectory` is a tuple
    items = list(trajectories) if is_sequence else [trajectories]
    if not items or not all(isinstance(item, Trajectory) for item in items):
        raise ValueError("trajectories must be the result of price.along(path), or a list of them")
    return items


def plot_solution(
    solution: bsde.Solution,
    problem: bsde.Problem,
    axes: Any = None,
    *,
    paths: int = 4,
    seed: int = 0,
    component: int = 0,
) -> Array:
    """Draw a BSDE's Y, and below it Z, along newly simulated paths.

    If Z is a vector, its Euclidean norm is drawn.

    Args:
        solution: The result of `bsde.solve`.
        problem: The problem that `solution` solves.
        axes: The two axes to draw on. If None, a new figure is created.
        paths: The number of paths, up to 1,000.
        seed: The seed of the simulation.
        component: The index of the component to draw, if Y is a vector.

    Returns:
        An array of the two axes that were drawn on.

    Raises:
        ValueError: If an argument has the wrong type or is out of range.
    """
    validate_instance("solution", solution, bsde.Solution, "the result of bsde.solve")
    validate_instance("problem", problem, bsde.Problem, "the bsde.Problem that was solved")
    component_count = np.size(solution.y0)
    path_count = validate_count("paths", paths, 1, _MAX_PATH_COUNT)
    component = validate_count("component", component, 0, component_count - 1)
    rng = np.random.default_rng(validate_numeric("seed", seed))
    times = solution.times
    states = problem.forward.sample_states(times, path_count, rng, problem.event_times)

    def evaluate_component(function: Any) -> Array:
        """Return an array whose axes are the time, the path and the entries of `component`."""
        values = np.array([function(state.t, state.x, state.data) for state in states])
        return values.reshape(len(times), path_count, component_count, -1)[:, :, component]

    y = evaluate_component(solution.y)[..., 0]
    z_vectors = evaluate_component(solution.z)
    if z_vectors.shape[-1] == 1:
        z = z_vectors[..., 0]
        z_label = "$Z_t$"
    else:
        z = np.linalg.norm(z_vectors, axis=-1)
        z_label = r"$\|Z_t\|$"
    solution_paths = [_SolutionPath(times, y[:, path], z[:, path]) for path in range(path_count)]
    return _draw_paths(axes, solution_paths, y_label="$Y_t$", z_label=z_label)


def _draw_paths(axes: Any, paths: list[_SolutionPath], *, y_label: str, z_label: str) -> Array:
    panels = get_or_create_time_panels(axes, 2, "single", aspect_ratio=0.45)
    y_ax, z_ax = panels
    for index, path in enumerate(paths):
        y_ax.plot(path.times, path.y, **get_line_style(index))
        z_ax.plot(path.times, path.z, **get_line_style(index))
    y_ax.set_ylabel(y_label)
    z_ax.set(xlabel="time", ylabel=z_label)
    for ax in panels:
        ax.margins(x=0.01)
    y_ax.figure.align_ylabels(panels)
    return panels


def plot_learning_curves(
    solution: bsde.Solution, name: str = "y0", steps: Sequence[int] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a regression's training and held-out squared errors against the number of trees.

    Each curve is divided by its first value.

    Args:
        solution: The result of `bsde.solve`.
        name: The regression, as a key of the entries of `solution.learning_curves`.
        steps: The indices of the time steps to draw. If None, the first, the middle and the last of those
            with a curve are drawn.
        ax: The axes to draw on. If None, a new figure is created.

    Returns:
        The axes that were drawn on.

    Raises:
        UnsupportedError: If the solution has no boosted trees.
        ValueError: If there is no curve for `name`, or for one of `steps`.
    """
    validate_instance("solution", solution, bsde.Solution, "the result of bsde.solve")
    curves = _collect_curves(solution, name)
    available_steps = list(curves)
    if steps is None:
        positions = np.linspace(0, len(curves) - 1, _DEFAULT_CURVE_COUNT).astype(int)
        steps = sorted({available_steps[position] for position in positions})
    if not len(steps) or not set(steps) <= curves.keys():
        raise ValueError(f"steps must be among {available_steps}, not {steps!r}")
    if ax is None:
        ax = new_axes()
    handles = {}
    for index, step in enumerate(steps):
        training_errors, held_out_errors = (curves[step] / curves[step][0]).T
        line_options: dict[str, Any] = {
            "color": get_line_style(index)["color"],
            "linewidth": 1.0,
            "marker": _CURVE_MARKERS[index % len(_CURVE_MARKERS)],
            "markersize": 3,
            "markeredgewidth": 0.6,
            "markevery": max(len(training_errors) // _MARKERS_PER_CURVE, 1),
        }
        ax.plot(training_errors, linestyle=":", markerfacecolor="white", **line_options)
        handles[f"step {step}"] = ax.plot(held_out_errors, **line_options)[0]
    handles["held out"] = Line2D([], [], color=BLACK, linewidth=1)
    handles["training"] = Line2D([], [], color=GRAY, linestyle=":")
    ax.set(xlabel="trees", ylabel="relative squared error")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    add_legend(ax, list(handles.values()), list(handles), max_column_count=3)
    return ax


def _collect_curves(solution: bsde.Solution, name: str) -> dict[int, Array]:
    """Return the learning curves of the regression `name` by time step, without those of a single point."""
    curves_by_name: dict[str, dict[int, Array]] = {}
    for step, step_curves in enumerate(solution.learning_curves):
        for curve_name, curve in step_curves.items():
            if len(curve) > 1:
                curves_by_name.setdefault(curve_name, {})[step] = curve
    if not curves_by_name:
        raise UnsupportedError(f"there is no learning curve called {name!r}: no trees were grown")
    if name not in curves_by_name:
        raise ValueError(f"there is no learning curve called {name!r}: choose from {sorted(curves_by_name)}")
    return curves_by_name[name]
