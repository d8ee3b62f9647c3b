"""Plots of the robust bands over time."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from hjb.data.base import Labels, Observations
from hjb.data.times import parse_times
from hjb.errors import UnsupportedError
from hjb.expectations.payoffs import identity
from hjb.interface.results import Bands, Result
from hjb.models.markov_chain import Chain
from hjb.plots.style import (
    GRAY,
    PLAIN_TEXT,
    SKY_BLUE,
    add_legend,
    convert_to_axis_values,
    format_time_axis,
    get_line_style,
    get_or_create_time_panels,
    new_axes,
)
from hjb.solvers.regimes.indicator import regime
from hjb.typing import Array
from hjb.validation import convert_to_vector, validate_instance

_REQUIRED_COLUMNS = ("time", "lower", "upper")
_LINE_LABELS = {  # by column
    "filter": "classical filter",
    "minimax": "minimax estimate",
    "plausible_mean": "most plausible",
}
_MAX_RESOLVED_POINT_COUNT = 5000  # above this, a band is downsampled and lines are rasterised
_MAX_LARGE_MARKER_COUNT = 500


class _BandSource(NamedTuple):
    """The inputs of a band plot. `data` is None unless there are observations on the band's scale."""

    table: Any
    data: Observations | None
    labels: Labels


def plot_bands(table: Any, data: Observations | None = None, ax: Axes | None = None) -> Axes:
    """Draw the robust band and the classical filter over time.

    The minimax estimate and the most plausible mean are also drawn if the table has them.

    Args:
        table: A `Result`, a `Bands`, or a dict or DataFrame with the columns `time`, `lower` and `upper`.
        data: Observations to draw. With a dict or a DataFrame, their names and dates also label the axes. If
            None, those of a `Result` or a `Bands` are drawn, provided that they are on the band's scale.
        ax: The axes to draw on. If None, a new figure is created.

    Returns:
        The axes that were drawn on.

    Raises:
        ValueError: If `table` lacks a required column, or `data` are not observations.
    """
    if data is not None:
        validate_instance("data", data, Observations, "observations, such as hjb.Samples")
    source = _create_band_source(table, data)
    labels = source.labels
    if ax is None:
        ax = new_axes("double", shape=0.42)
    times, lower, upper = (convert_to_vector(name, source.table[name]) for name in _REQUIRED_COLUMNS)
    artists = {"robust band": _draw_band(ax, times, lower, upper, labels)}
    for index, (column, name) in enumerate(_LINE_LABELS.items()):
        if column in source.table:
            (artists[name],) = ax.plot(
                convert_to_axis_values(times, labels),
                convert_to_vector(column, source.table[column]),
                marker="_" if len(times) == 1 else None,
                rasterized=len(times) > _MAX_RESOLVED_POINT_COUNT,
                **get_line_style(index),
            )
    if data is None:
        data = source.data
    if data is not None:
        artists |= _draw_observations(ax, data, labels)
    for name, artist in artists.items():
        artist.set_label(name)
    format_time_axis(ax, labels)
    ax.set_ylabel(labels.value, **PLAIN_TEXT)
    add_legend(ax, list(artists.values()), list(artists), max_column_count=5)
    return ax


def _create_band_source(table: Any, data: Observations | None) -> _BandSource:
    """Interpret the arguments of `plot_bands`."""
    if isinstance(table, Result):
        return _create_signal_source(table.to_frame(), table)
    if isinstance(table, Bands):
        return _create_source_from_bands(table)
    missing_columns = [name for name in _REQUIRED_COLUMNS if not hasattr(table, "keys") or name not in table]
    if missing_columns:
        raise ValueError(f"table must be a Result, Bands, or a table of either, but has no {missing_columns}")
    if data is not None:
        return _BandSource(table, data, data.labels)
    if "date" in table:
        # A subset of the data's dates may have a different calendar, so the times are recomputed.
        times, labels = parse_times(table["date"])
        return _BandSource({**table, "time": times}, None, labels)
    return _BandSource(table, None, Labels())


def _create_source_from_bands(bands: Bands) -> _BandSource:
    """Return the source for a `Bands`. It has observations only if its φ is the identity."""
    result = bands.result
    if bands.phi != identity:
        labels = replace(result.data.labels, value=getattr(bands.phi, "label", "expectation"))
        return _BandSource(bands.table, None, labels)
    table = dict(bands.table)
    if result.penalty.learning:
        table["plausible_mean"] = result.plausible["mean"]
    return _create_signal_source(table, result)


def _create_signal_source(table: Any, result: Result) -> _BandSource:
    """Return the source for a band of the signal itself."""
    data = result.data if result.model.is_observed_directly else None
    return _BandSource(table, data, result.data.labels)


def _draw_band(ax: Axes, times: Array, lower: Array, upper: Array, labels: Labels) -> Artist:
    if len(times) > _MAX_RESOLVED_POINT_COUNT:
        times, lower, upper = _compute_envelope(times, lower, upper)
    x = convert_to_axis_values(times, labels)
    if len(times) > 1:
        return ax.fill_between(x, lower, upper, color=SKY_BLUE, alpha=0.5, linewidth=0)
    return ax.vlines(x, lower, upper, color=SKY_BLUE, linewidth=6)


def _compute_envelope(times: Array, lower: Array, upper: Array) -> tuple[Array, Array, Array]:
    """Downsample a band to its extremes over equal intervals of time, so that it is nowhere narrower."""
    bin_starts = np.linspace(times[0], times[-1], _MAX_RESOLVED_POINT_COUNT // 2, endpoint=False)
    first_indices = np.unique(np.searchsorted(times, bin_starts))
    last_indices = np.append(first_indices[1:], len(times)) - 1
    return (
        np.column_stack([times[first_indices], times[last_indices]]).ravel(),
        np.minimum.reduceat(lower, first_indices).repeat(2),
        np.maximum.reduceat(upper, first_indices).repeat(2),
    )


def _draw_observations(ax: Axes, data: Observations, labels: Labels) -> dict[str, Artist]:
    """Draw scalar samples, or the slopes of a scalar path. Return the artist by name, if there is one."""
    estimates = data.pointwise_estimates
    if estimates is None:
        return {}
    times, values = estimates
    if values.ndim > 1:
        return {}
    if data.is_continuous:
        # A path's slopes are so noisy that limits fitted to them would flatten the band.
        bottom, top = ax.get_ylim()
        margin = (top - bottom) / 2
        visible_count = np.sum((bottom - margin < values) & (values < top + margin))
        if 2 * visible_count < len(values):  # a minority of the slopes would be misleading
            return {}
        ax.set_ylim(bottom - margin, top + margin)
    (line,) = ax.plot(
        convert_to_axis_values(times, labels),
        values,
        ".",
        color=GRAY,
        markersize=1.5 if len(times) > _MAX_LARGE_MARKER_COUNT else 3.5,
        markeredgewidth=0.5,
        zorder=0.5,
        rasterized=len(times) > _MAX_RESOLVED_POINT_COUNT,
    )
    return {"slope of the path" if data.is_continuous else "observations": line}


def plot_regimes(result: Result, axes: Any = None) -> Array:
    """Draw the band of a chain's signal, and below it that of the probability of each regime but the first.

    Args:
        result: The result of `hjb.solve` for an `hjb.Chain`.
        axes: The axes to draw on, at least one for each regime. If None, a new figure is created.

    Returns:
        A flat array of the axes that were drawn on.

    Raises:
        UnsupportedError: If the model of `result` is not a chain.
        ValueError: If `result` is not a `Result`, or there are too few `axes`.
    """
    validate_instance("result", result, Result, "the result of hjb.solve for an hjb.Chain")
    if not isinstance(result.model, Chain):
        raise UnsupportedError(
            f"result must be that of an hjb.Chain, not of an hjb.{type(result.model).__name__}"
        )
    levels = result.model.levels
    panels = get_or_create_time_panels(axes, len(levels), "double", aspect_ratio=0.24)
    plot_bands(result, ax=panels[0])
    for index, ax in enumerate(panels[1:], start=1):
        plot_bands(result.to_frame(regime(index)), ax=ax)
        ax.get_legend().remove()
        format_time_axis(ax, result.data.labels)
        ax.set(ylabel=f"P(level = {levels[index]:g})", ylim=(-0.03, 1.03))
    for ax in panels[:-1]:
        ax.set_xlabel("")
    panels[0].figure.align_ylabels(panels)
    return panels
