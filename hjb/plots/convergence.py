"""The plot of a convergence study."""

import math
from collections.abc import Mapping
from typing import Literal, Protocol, runtime_checkable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from hjb.plots.style import PLAIN_TEXT, add_legend, get_line_style, new_axes
from hjb.typing import Array
from hjb.validation import validate_instance

_NORM_LABELS = {"L1": "L¹", "L2": "L²", "Linf": "L∞"}
_REFERENCE_LABELS = {"exact": "the exact solution", "direct": "direct optimisation", "fine": "a fine solve"}
_MARKERS = "os^Dv<>"
_MAX_TICK_COUNT = 7


@runtime_checkable
class ConvergenceData(Protocol):
    """The members of `hjb.Study` that its plot reads. `hjb.studies` imports this package."""

    @property
    def refined(self) -> str:
        """What `sizes` count, such as "cells"."""

    @property
    def sizes(self) -> Array:
        """The resolution of each solve."""

    @property
    def errors(self) -> Mapping[str, Array]:
        """The error of each solve, by the name of its measure."""

    @property
    def seconds(self) -> Array:
        """The duration of each solve."""

    @property
    def against(self) -> str:
        """The reference solution: "exact", "direct" or "fine"."""

    @property
    def fitted_orders(self) -> Mapping[str, float]:
        """The least-squares order of convergence of each measure."""


def plot_convergence(
    study: ConvergenceData, x: Literal["size", "seconds"] = "size", ax: Axes | None = None
) -> Axes:
    """Draw the errors of a convergence study on logarithmic axes.

    Args:
        study: A `Study`, as `hjb.converge` and `hjb.converge_bsde` return.
        x: "size" to plot against the resolution, with each fitted order in the legend, or "seconds" to plot
            against the run time.
        ax: The axes to draw on. If None, a new figure is created.

    Returns:
        The axes that were drawn on.

    Raises:
        ValueError: If `study` is not a study, or `x` is neither "size" nor "seconds".
    """
    validate_instance("study", study, ConvergenceData, "the result of hjb.converge")
    if x not in ("size", "seconds"):
        raise ValueError(f"x must be 'size' or 'seconds', not {x!r}")
    if ax is None:
        ax = new_axes(shape=0.9)
    x_values = study.sizes if x == "size" else study.seconds
    handles = []
    names = []
    for index, (measure, order) in enumerate(study.fitted_orders.items()):
        errors = np.asarray(study.errors[measure])
        (line,) = ax.plot(
            x_values,
            np.where(errors > 0, errors, np.nan),
            marker=_MARKERS[index % len(_MARKERS)],
            markersize=3.5,
            markeredgewidth=0.7,
            markerfacecolor="white" if index % 2 else None,
            **get_line_style(index),
        )
        name = _NORM_LABELS.get(measure, measure)
        if x == "size" and np.isfinite(order):
            name += f", order {order:.2f}".replace("-", "−")
        handles.append(line)
        names.append(name)
    ax.set_xscale("log")
    if any((np.asarray(errors) > 0).any() for errors in study.errors.values()):
        ax.set_yscale("log")
    if x == "size":
        _set_size_ticks(ax, study.sizes)
    ax.set_xlabel(study.refined if x == "size" else "seconds", **PLAIN_TEXT)
    ax.set_ylabel(f"error against {_REFERENCE_LABELS.get(study.against, study.against)}", **PLAIN_TEXT)
    ax.grid(linewidth=0.3, color="0.85")
    add_legend(ax, handles, names, max_column_count=3)
    return ax


def _set_size_ticks(ax: Axes, sizes: Array) -> None:
    """Put the ticks at the sizes themselves, in place of the powers of 10."""
    ticks = sizes[:: math.ceil(len(sizes) / _MAX_TICK_COUNT)]
    ax.set_xticks(ticks, [f"{tick:,.0f}" if tick % 1 == 0 else f"{tick:.3g}" for tick in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
