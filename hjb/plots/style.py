"""Figure sizes, colours, fonts and legends. No two lines differ by colour alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.legend import Legend

from hjb.data.base import Labels
from hjb.typing import Array
from hjb.validation import validate_count, validate_number

COLUMN_WIDTHS = {"single": 3.4, "double": 7.0}  # of a journal's page, in inches
LABEL_FONT_SIZE = 8  # points
AXIS_LINE_WIDTH = 0.6  # points

# From the palette of Okabe and Ito, which colour-blind readers can tell apart.
BLUE = "#0072B2"
SKY_BLUE = "#56B4E9"
VERMILION = "#D55E00"
GREEN = "#009E73"
PURPLE = "#CC79A7"
ORANGE = "#E69F00"
BLACK = "#1A1A1A"
GRAY = "#777777"
# Light enough throughout for black contours and markers to be visible on it.
KAPPA_COLORMAP = LinearSegmentedColormap.from_list("kappa", ["#4A97CC", "#F0F7FC"])
# Text options for names from the user's data, which may contain `$` or `\`.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}

_LINE_COLORS = (BLUE, VERMILION, BLACK, GREEN, PURPLE, ORANGE)
_DASH_PATTERNS = (
    "-",
    (0, (4, 1.5)),
    (0, (1, 1.2)),
    (0, (5, 1.2, 1, 1.2)),
    (0, (8, 2)),
    (0, (3, 1, 1, 1, 1, 1)),
)
_MAX_PANELS_PER_SIDE = 30
_POINTS_PER_INCH = 72
# Estimated widths in a legend, in units of the font size.
_LEGEND_HANDLE_WIDTH = 4
_LEGEND_CHARACTER_WIDTH = 0.53
_MAX_LEGEND_WIDTH_RATIO = 1.15  # to the width of the axes


def new_axes(
    width: str | float = "single",
    rows: int = 1,
    columns: int = 1,
    *,
    shape: float = 0.75,
    pyplot: bool = True,
    **options: Any,
) -> Any:
    """Create a figure whose fonts and line widths suit printing at its own size.

    Args:
        width: A journal's "single" column (3.4 inches), its "double" column (7 inches), or a number of
            inches.
        rows: The number of rows of panels.
        columns: The number of columns of panels.
        shape: The aspect ratio of each panel: its height divided by its width.
        pyplot: Whether to register the figure with pyplot, so that `plt.show()` displays it.
        **options: Passed to `Figure.subplots`.

    Returns:
        The axes, or an array of them if there are several panels.

    Raises:
        ValueError: If `width` is an unknown name, or a size or a count is out of range.
    """
    width_inches = _resolve_width(width)
    rows = validate_count("rows", rows, 1, _MAX_PANELS_PER_SIDE)
    columns = validate_count("columns", columns, 1, _MAX_PANELS_PER_SIDE)
    aspect_ratio = validate_number("shape", shape, above=0)
    size = (width_inches, width_inches / columns * aspect_ratio * rows)
    if pyplot:
        import matplotlib.pyplot as plt

        figure = plt.figure(figsize=size, layout="constrained")
    else:
        figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots(rows, columns, **options)
    for ax in figure.axes:
        _apply_print_style(ax)
    return axes


def _resolve_width(width: str | float) -> float:
    """Return the figure's width in inches."""
    if not isinstance(width, str):
        return validate_number("width", width, above=0)
    if width not in COLUMN_WIDTHS:
        raise ValueError(f"width must be 'single', 'double' or a number of inches, not {width!r}")
    return COLUMN_WIDTHS[width]


def _apply_print_style(ax: Axes) -> None:
    ax.tick_params(which="both", labelsize=LABEL_FONT_SIZE - 1, width=AXIS_LINE_WIDTH)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[:].set_linewidth(AXIS_LINE_WIDTH)
    for axis in (ax.xaxis, ax.yaxis, getattr(ax, "zaxis", None)):
        if axis is not None:
            axis.label.set_fontsize(LABEL_FONT_SIZE)
            axis.get_offset_text().set_fontsize(LABEL_FONT_SIZE - 1)


def get_or_create_panels(axes: Any, panel_count: int, **options: Any) -> Array:
    """Return `axes` as a flat array, or if it is None, the axes of `new_axes(**options)`.

    The array has at least `panel_count` entries.
    """
    panels = np.ravel(new_axes(**options) if axes is None else axes)
    if len(panels) < panel_count:
        raise ValueError(f"this figure has {panel_count} panels, but {len(panels)} axes were given")
    return panels


def get_or_create_time_panels(axes: Any, panel_count: int, width: str, aspect_ratio: float) -> Array:
    """Return the first `panel_count` of `axes`, or if it is None, a new column with a shared time axis."""
    panels = get_or_create_panels(
        axes, panel_count, width=width, rows=panel_count, shape=aspect_ratio, sharex=True
    )
    return panels[:panel_count]


def get_small_font_size(ax: Axes) -> float:
    """Return the font size for legends and tick labels on `ax`: one point below that of its axis labels."""
    return float(ax.xaxis.label.get_fontsize()) - 1


def get_line_style(index: int) -> dict[str, Any]:
    """Return the colour, dash pattern and width of the line with this index."""
    # Each pass through the colours shifts the dash patterns by one, which gives 36 distinct styles.
    dash_index = (index + index // len(_DASH_PATTERNS)) % len(_DASH_PATTERNS)
    return {
        "color": _LINE_COLORS[index % len(_LINE_COLORS)],
        "linestyle": _DASH_PATTERNS[dash_index],
        "linewidth": 1.1,
    }


def get_next_line_style(ax: Axes) -> dict[str, Any]:
    """Return a line style that differs from those of the lines already on `ax`."""
    return get_line_style(len(ax.lines))


def add_legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], max_column_count: int = 4) -> Legend:
    """Add a legend above `ax`, where it hides no data. `names` are drawn as plain text."""
    # Matplotlib omits an entry whose label starts with an underscore, so the names are set afterwards.
    placeholders = ["-"] * len(names)
    legend = ax.legend(
        handles,
        placeholders,
        ncols=_count_legend_columns(ax, names, max_column_count),
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        frameon=False,
        fontsize=get_small_font_size(ax),
        columnspacing=1.2,
        handlelength=2.4,
        handletextpad=0.5,
        borderaxespad=0.2,
        labelspacing=0.3,
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **PLAIN_TEXT)
    return legend


def _count_legend_columns(ax: Axes, names: Sequence[str], max_column_count: int) -> int:
    """Return the largest number of columns in which `names` fit the width of `ax`, and at least 1."""
    figure = ax.get_figure()
    assert figure is not None
    axes_width_inches = ax.get_position().width * figure.bbox.width / figure.dpi
    axes_width = axes_width_inches * _POINTS_PER_INCH / get_small_font_size(ax)
    entry_widths = _LEGEND_HANDLE_WIDTH + _LEGEND_CHARACTER_WIDTH * np.array([len(name) for name in names])
    for column_count in range(min(max_column_count, len(names)), 1, -1):
        legend_width = sum(column.max() for column in np.array_split(entry_widths, column_count))
        if legend_width < _MAX_LEGEND_WIDTH_RATIO * axes_width:
            return column_count
    return 1


def set_title(ax: Axes, text: str) -> None:
    """Set the title of `ax` as plain text, in the font size of its axis labels."""
    ax.set_title(text, fontsize=get_small_font_size(ax) + 1, **PLAIN_TEXT)


def convert_to_axis_values(times: Array, labels: Labels) -> Array:
    """Return `times` as dates if the data had dates, and otherwise unchanged."""
    if labels.calendar is None:
        return times
    return labels.calendar.convert_to_dates(np.asarray(times))


def format_time_axis(ax: Axes, labels: Labels) -> None:
    """Label the x-axis of `ax` with the name of the data's time, and give it date ticks if needed."""
    if labels.calendar is not None:
        locator = dates.AutoDateLocator(minticks=3, maxticks=8)
        ax.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    ax.set_xlabel(labels.time, **PLAIN_TEXT)
    ax.margins(x=0.01)
