"""Plots of κ at several times: as panels, and as an animation."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.contour import QuadContourSet
from numpy.typing import ArrayLike
from PIL import Image

from bsde._support.atomic_write import FilePath, write_atomically
from hjb.interface.results import Result
from hjb.interface.state import State
from hjb.plots.contours import add_colorbar, choose_levels, configure_axes, draw_contours, mark_states
from hjb.plots.plot_mesh import Coordinates, PlotMesh, build_plot_mesh
from hjb.plots.style import get_or_create_panels, new_axes, set_title
from hjb.typing import Array
from hjb.validation import validate_count, validate_instance, validate_number

MAX_FRAME_COUNT = 300
_MAX_COLUMN_COUNT = 4
_DEFAULT_PANEL_COUNT = 4
_MAX_PANEL_COUNT = 40
_GIF_COLOR_COUNT = 64


def plot_evolution(
    result: Result, times: ArrayLike | None = None, coordinates: Coordinates = "filter", axes: Any = None
) -> Array:
    """Draw the contours of κ in one panel for each time, with the same scales in all.

    Args:
        result: The result of `hjb.solve`.
        times: Up to 40 times or dates. If None, four of `result.times` are chosen, evenly spaced.
        coordinates: "filter" or "w", as in `plot_kappa`.
        axes: The axes to draw on, at least one for each time. If None, a new figure is created.

    Returns:
        A flat array of the axes that were drawn on.

    Raises:
        UnsupportedError: If κ cannot be drawn over a plane.
        ValueError: If there are too many `times` or too few `axes`, or another argument is invalid.
    """
    states = _select_states(result, times, _DEFAULT_PANEL_COUNT, _MAX_PANEL_COUNT)
    meshes = [build_plot_mesh(state, coordinates) for state in states]
    panel_count = len(states)
    row_count = math.ceil(panel_count / _MAX_COLUMN_COUNT)
    column_count = math.ceil(panel_count / row_count)
    all_panels = get_or_create_panels(
        axes,
        panel_count,
        width="double" if panel_count > 1 else "single",
        rows=row_count,
        columns=column_count,
        shape=1.1 if column_count > 2 else 0.75,
    )
    panels = all_panels[:panel_count]
    levels = choose_levels(result.cutoff)
    for ax, state, mesh in zip(panels, states, meshes, strict=True):
        configure_axes(ax, mesh, meshes)
        filled_contours = _draw_state(ax, state, mesh, coordinates, levels)
    if axes is None:
        _hide_redundant_axes(all_panels, panel_count, column_count)
    add_colorbar(list(all_panels if axes is None else panels), filled_contours)
    return panels


def _hide_redundant_axes(panels: Array, used_count: int, column_count: int) -> None:
    """Hide the unused panels, and the y labels of all but the first column."""
    for index, ax in enumerate(panels):
        if index >= used_count:
            ax.set_axis_off()
        elif index % column_count:
            ax.set_ylabel("")
            ax.tick_params(which="both", labelleft=False)


def animate_kappa(
    result: Result,
    path: FilePath,
    times: ArrayLike | None = None,
    coordinates: Coordinates = "filter",
    *,
    frames: int = 40,
    per_second: float = 10,
    dpi: int = 150,
) -> None:
    """Write an animated GIF of the contours of κ.

    Args:
        result: The result of `hjb.solve`.
        path: The output file, which must end in `.gif`. It is written atomically.
        times: The time or date of each frame, up to 300. If None, they are chosen from `result.times`.
        coordinates: "filter" or "w", as in `plot_kappa`.
        frames: The maximum number of frames if `times` is None, from 2 to 300.
        per_second: The frame rate.
        dpi: The resolution, from 20 to 600.

    Raises:
        UnsupportedError: If κ cannot be drawn over a plane.
        ValueError: If an argument is invalid.
    """
    if Path(path).suffix.lower() != ".gif":
        raise ValueError(f"path must end in .gif, not {Path(path).name!r}")
    frame_milliseconds = 1000 / validate_number("per_second", per_second, above=0)
    frame_count = validate_count("frames", frames, 2, MAX_FRAME_COUNT)
    dpi = validate_count("dpi", dpi, 20, 600)
    states = _select_states(result, times, frame_count, MAX_FRAME_COUNT)
    first_image, *other_images = _render_frames(states, coordinates, choose_levels(result.cutoff), dpi)
    with write_atomically(path) as temporary_path:
        first_image.save(
            temporary_path,
            "GIF",
            save_all=True,
            append_images=other_images,
            duration=frame_milliseconds,
            loop=0,
        )


def _render_frames(
    states: list[State], coordinates: Coordinates, levels: Array, dpi: int
) -> list[Image.Image]:
    """Return an image of each state. All have the layout and the palette of the first."""
    meshes = [build_plot_mesh(state, coordinates) for state in states]
    ax = new_axes(shape=0.85, pyplot=False)
    canvas = FigureCanvasAgg(ax.figure)
    ax.figure.set_dpi(dpi)
    images: list[Image.Image] = []
    for state, mesh in zip(states, meshes, strict=True):
        for artist in (*ax.collections, *ax.lines):
            artist.remove()
        configure_axes(ax, mesh, meshes)
        filled_contours = _draw_state(ax, state, mesh, coordinates, levels)
        if not images:
            add_colorbar(ax, filled_contours)
        canvas.draw()
        ax.figure.set_layout_engine("none")  # otherwise the axes would shift from frame to frame
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        palette = images[0] if images else None
        images.append(image.quantize(_GIF_COLOR_COUNT, palette=palette, dither=Image.Dither.NONE))
    return images


def _draw_state(
    ax: Axes, state: State, mesh: PlotMesh, coordinates: Coordinates, levels: Array
) -> QuadContourSet:
    """Draw the contours, markers and title of one panel or frame, and return its filled contours."""
    filled_contours = draw_contours(ax, mesh, levels)
    mark_states(ax, state, mesh, coordinates)
    set_title(ax, _format_time(state))
    return filled_contours


def _select_states(result: Result, times: Any, default_count: int, max_count: int) -> list[State]:
    """Return the states at `times`, or if it is None, at up to `default_count` of the result's times."""
    validate_instance("result", result, Result, "the result of hjb.solve")
    if times is None:
        times = _select_evenly_spaced(result.times, default_count)
    times = list(times) if np.ndim(times) else [times]
    if not 1 <= len(times) <= max_count:
        raise ValueError(f"times must have from 1 to {max_count} entries, not {len(times):,}")
    return [result.at(time) for time in times]


def _select_evenly_spaced(times: Array, max_count: int) -> Array:
    """Return up to `max_count` of `times`, with the first and the last, as evenly spaced as possible."""
    if len(times) <= max_count:
        return times
    positions = np.interp(np.linspace(times[0], times[-1], max_count), times, np.arange(len(times)))
    return times[np.unique(positions.round().astype(int))]


def _format_time(state: State) -> str:
    calendar = state.data.labels.calendar
    if calendar is None:
        return f"t = {state.time:.6g}"
    date = calendar.convert_to_dates(np.array([state.time]))[0]
    return str(np.datetime_as_string(date, "auto")).replace("T", " ")
