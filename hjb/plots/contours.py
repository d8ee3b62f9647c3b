"""The parts of a contour plot of κ: its levels, axis limits, markers and colour bar."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm
from matplotlib.contour import QuadContourSet
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from hjb.interface.state import State
from hjb.plots.plot_mesh import Coordinates, Interval, PlotMesh, Point, convert_coordinates
from hjb.plots.style import AXIS_LINE_WIDTH, BLACK, KAPPA_COLORMAP, get_small_font_size
from hjb.typing import Array
from hjb.validation import validate_numeric

TICK_STEPS = [1, 2, 2.5, 5, 10]
_MAX_INNER_LEVEL_RATIO = 0.95  # to the cutoff, so that no contour crowds the outermost one
_MAX_SHARED_VIEW_RATIO = 2.5  # of the width of all the sets together to that of the widest
_LOG_SCALE_RATIO = 100  # of the largest variance to the smallest, above which their axis is logarithmic
_LINEAR_MARGIN = 0.05  # as a fraction of the axis's range
_LOG_MARGIN_FACTOR = 1.3


def choose_levels(cutoff: float, requested: Sequence[float] | None = None) -> Array:
    """Return increasing contour levels that start at 0: `requested`, or round numbers up to `cutoff`."""
    if requested is None:
        ticks = np.asarray(MaxNLocator(7, steps=TICK_STEPS).tick_values(0, cutoff))
        return np.append(ticks[ticks < _MAX_INNER_LEVEL_RATIO * cutoff], cutoff)
    levels = np.union1d(0, np.asarray(validate_numeric("levels", requested), float))
    if len(levels) < 2 or not (levels[0] == 0 and levels[-1] <= cutoff):
        raise ValueError(f"levels must be above 0 and at most the cutoff, {cutoff:g}, not {requested!r}")
    return levels


def draw_contours(ax: Axes, mesh: PlotMesh, levels: Array) -> QuadContourSet:
    """Draw filled contours with their outlines, and return the filled ones. `levels` starts at 0."""
    norm = BoundaryNorm(levels, KAPPA_COLORMAP.N)
    filled_contours = ax.contourf(*mesh.arrays, levels, cmap=KAPPA_COLORMAP, norm=norm)
    ax.contour(*mesh.arrays, levels[1:], colors=BLACK, linewidths=get_contour_widths(levels[1:]))
    return filled_contours


def get_contour_widths(levels: Array) -> list[float]:
    """Return a line width for each of `levels`. The outermost contour is the thickest."""
    return [0.4] * (len(levels) - 1) + [0.9]


def add_colorbar(axes: Any, filled_contours: QuadContourSet) -> None:
    """Add a colour bar for κ beside `axes`, which is one panel or a list of them."""
    first_ax = np.ravel(axes)[0]
    font_size = get_small_font_size(first_ax)
    colorbar = first_ax.figure.colorbar(
        filled_contours, ax=axes, drawedges=True, format="%.3g", pad=0.02, aspect=25
    )
    colorbar.ax.set_title(r"$\kappa$", fontsize=font_size + 1)
    colorbar.ax.tick_params(labelsize=font_size, width=AXIS_LINE_WIDTH)
    colorbar.outline.set_linewidth(AXIS_LINE_WIDTH)


def mark_states(ax: Axes, state: State, mesh: PlotMesh, coordinates: Coordinates) -> dict[str, Line2D]:
    """Mark the reference filter, and with learning the most plausible state. Return the markers by name."""

    def draw_marker(point: Point, marker: str, size: float) -> Line2D:
        return ax.plot(point.x, point.y, marker, color=BLACK, markerfacecolor="white", markersize=size)[0]

    if mesh.reference is None:
        return {}
    markers = {"reference filter": draw_marker(mesh.reference, "+", size=6)}
    if state.penalty.learning:
        plausible = state.plausible
        point = Point(*convert_coordinates(state, coordinates, plausible["mean"], plausible["variance"]))
        markers["most plausible"] = draw_marker(point, "o", size=4)
    return markers


def configure_axes(ax: Axes, mesh: PlotMesh, all_meshes: Sequence[PlotMesh]) -> None:
    """Label the axes for `mesh`, and give them the same scales as for each of `all_meshes`.

    The limits contain every sublevel set. If the sets move far compared with their width, the horizontal
    limits instead have a common width and are centred on the set of `mesh`.
    """
    x_view = Interval.from_values([other.x_view for other in all_meshes])
    y_view = Interval.from_values([other.y_view for other in all_meshes])
    max_width = max(other.x_view.width for other in all_meshes)
    if x_view.width > _MAX_SHARED_VIEW_RATIO * max_width:
        center = (mesh.x_view.lower + mesh.x_view.upper) / 2
        x_view = Interval(center - max_width / 2, center + max_width / 2)
    ax.set(xlim=_add_margins(x_view), xlabel=mesh.x_label, ylabel=mesh.y_label)
    is_gaussian = mesh.reference is not None  # the vertical axis is then a variance or its reciprocal
    if is_gaussian and 0 < _LOG_SCALE_RATIO * y_view.lower < y_view.upper:
        ax.set(yscale="log", ylim=(y_view.lower / _LOG_MARGIN_FACTOR, y_view.upper * _LOG_MARGIN_FACTOR))
    else:
        ax.set_ylim(_add_margins(y_view))
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=TICK_STEPS, min_n_ticks=3))


def _add_margins(interval: Interval) -> Interval:
    margin = _LINEAR_MARGIN * interval.width
    return Interval(interval.lower - margin, interval.upper + margin)
