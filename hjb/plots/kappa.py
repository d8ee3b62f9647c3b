"""Plots of κ at one time: its contours, its surface and the solver's grid."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hjb.errors import UnsupportedError
from hjb.interface.state import State
from hjb.plots.contours import (
    TICK_STEPS,
    add_colorbar,
    choose_levels,
    configure_axes,
    draw_contours,
    get_contour_widths,
    mark_states,
)
from hjb.plots.plot_mesh import (
    Coordinates,
    PlotMesh,
    build_plot_mesh,
    convert_coordinates,
    trim_to_sublevel_set,
    validate_state,
)
from hjb.plots.style import AXIS_LINE_WIDTH, BLACK, GRAY, KAPPA_COLORMAP, add_legend, new_axes

_MIN_RELATIVE_HEIGHT = 1e-6  # of the sublevel set, to the vertical coordinate of the reference filter
_FLOOR_DEPTH = 0.35  # of the projected contours below a surface, as a fraction of the cutoff
_MAX_GRID_LINE_COUNT = 32  # in each direction


def plot_kappa(
    state: State,
    coordinates: Coordinates = "filter",
    ax: Axes | None = None,
    *,
    levels: Sequence[float] | None = None,
) -> Axes:
    """Draw the contours of κ up to the cutoff.

    The reference filter is marked, and with learning so is the most plausible state. The κ of a chain with
    three regimes is drawn over the probabilities of the last two.

    Args:
        state: κ at one time, such as `result.at(t)`.
        coordinates: "filter" for the mean and variance `(q, R)`, or "w" for the information coordinates, in
            which the level is subtracted and the noise is scaled to 1.
        ax: The axes to draw on. If None, a new figure is created.
        levels: The values of κ to draw, above 0 and at most the cutoff. If None, round numbers are chosen.

    Returns:
        The axes that were drawn on.

    Raises:
        UnsupportedError: If κ is not a function of two variables, its sublevel set has no area, the signal is
            a vector, or `coordinates` is "w" for a chain.
        ValueError: If an argument is invalid.
    """
    mesh = _build_nondegenerate_mesh(state, coordinates)
    contour_levels = choose_levels(state.cutoff, levels)
    if ax is None:
        ax = new_axes(shape=0.85)
    configure_axes(ax, mesh, [mesh])
    add_colorbar(ax, draw_contours(ax, mesh, contour_levels))
    if markers := mark_states(ax, state, mesh, coordinates):
        add_legend(ax, list(markers.values()), list(markers))
    return ax


def plot_kappa_surface(state: State, coordinates: Coordinates = "filter", ax: Any = None) -> Any:
    """Draw κ up to the cutoff as a surface, with its contours projected beneath it.

    Args:
        state: κ at one time, such as `result.at(t)`.
        coordinates: "filter" or "w", as in `plot_kappa`.
        ax: The axes to draw on, which must have `projection="3d"`. If None, a new figure is created.

    Returns:
        The axes that were drawn on.

    Raises:
        UnsupportedError: In the same cases as `plot_kappa`.
        ValueError: If `ax` is not three-dimensional, or another argument is invalid.
    """
    mesh = _build_nondegenerate_mesh(state, coordinates)
    if ax is None:
        ax = new_axes(shape=0.85, subplot_kw={"projection": "3d"})
    elif ax.name != "3d":
        raise ValueError("ax must have projection='3d' to draw a surface")
    levels = choose_levels(state.cutoff)
    positive_levels = levels[1:]
    floor_height = -_FLOOR_DEPTH * state.cutoff
    ax.computed_zorder = False
    ax.contour(*mesh.arrays, positive_levels, offset=floor_height, colors=GRAY, linewidths=0.5)
    ax.plot_surface(
        *trim_to_sublevel_set(mesh).arrays,
        rstride=1,
        cstride=1,
        cmap=KAPPA_COLORMAP,
        linewidth=0,
        antialiased=False,
        rasterized=True,
        zorder=3,
    )
    ax.contour(
        *mesh.arrays, positive_levels, colors=BLACK, linewidths=get_contour_widths(positive_levels), zorder=4
    )
    ax.set(xlim=mesh.x_range, ylim=mesh.y_range, zlim=(floor_height, state.cutoff))
    _style_surface_axes(ax, mesh)
    ax.set_zticks(levels[:-1:2])
    return ax


def _style_surface_axes(ax: Any, mesh: PlotMesh) -> None:
    transparent = (1, 1, 1, 0)
    for axis, label, label_padding in (
        (ax.xaxis, mesh.x_label, -4),
        (ax.yaxis, mesh.y_label, 0),
        (ax.zaxis, r"$\kappa$", -4),
    ):
        axis.set(label_text=label, major_locator=MaxNLocator(4, steps=TICK_STEPS), pane_color=transparent)
        axis.labelpad = label_padding
        axis.line.set_linewidth(AXIS_LINE_WIDTH)
    ax.tick_params(pad=-2)
    ax.grid(visible=False)
    ax.view_init(elev=22, azim=-62)
    ax.set_box_aspect((1, 1, 0.9), zoom=0.92)


def plot_cells(state: State, coordinates: Coordinates = "filter", ax: Axes | None = None) -> Axes:
    """Draw the solver's grid, and on it the sublevel set `κ ≤ cutoff`.

    At most 32 grid lines are drawn in each direction.

    Args:
        state: κ at one time, such as `result.at(t)`.
        coordinates: "filter" or "w", as in `plot_kappa`.
        ax: The axes to draw on. If None, a new figure is created.

    Returns:
        The axes that were drawn on.

    Raises:
        UnsupportedError: If κ was not computed on a grid over `(q, R)`.
        ValueError: If an argument is invalid.
    """
    validate_state(state)
    table = None if state.local else state.tabulate().build_table()
    if table is None or not table.is_mesh:
        raise UnsupportedError("this κ is not stored on a grid over (q, R), so it has no cells to draw")
    mesh = build_plot_mesh(state, coordinates)
    x, y = convert_coordinates(state, coordinates, *table.coordinates.values())
    if ax is None:
        ax = new_axes()
    draw_contours(ax, mesh, np.array([0, state.cutoff]))
    line_indices = np.linspace(0, len(x) - 1, min(len(x), _MAX_GRID_LINE_COUNT)).round().astype(int)
    ax.plot(x[line_indices].T, y[line_indices].T, color=GRAY, linewidth=0.25)
    ax.plot(x[:, line_indices], y[:, line_indices], color=GRAY, linewidth=0.25)
    ax.set(xlabel=mesh.x_label, ylabel=mesh.y_label)
    return ax


def _build_nondegenerate_mesh(state: State, coordinates: Coordinates) -> PlotMesh:
    """Build the plot mesh, and reject a sublevel set that holds a single variance.

    The solver gives such a set a tiny artificial height, which axes fitted to it would magnify.
    """
    mesh = build_plot_mesh(state, coordinates)
    if mesh.reference is not None and mesh.y_range.width < _MIN_RELATIVE_HEIGHT * mesh.reference.y:
        raise UnsupportedError(
            f"at t = {state.time:g} only one variance is within the cutoff: use plot_profile"
        )
    return mesh
