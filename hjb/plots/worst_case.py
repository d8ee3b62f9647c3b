"""The plot of the model that attains a bound."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hjb.interface.worst_case import WorstCase
from hjb.models.base import GaussianModel
from hjb.plots.style import (
    GRAY,
    add_legend,
    convert_to_axis_values,
    format_time_axis,
    get_line_style,
    get_or_create_time_panels,
)
from hjb.typing import Array

_COEFFICIENT_LABELS = {"alpha": r"$\alpha_t$", "beta": r"$\beta_t$", "c": "$c_t$"}


def plot_worst_case(
    worst: WorstCase | list[WorstCase], reference: GaussianModel | None = None, axes: Any = None
) -> Array:
    """Draw the paths of α and β in one or more worst cases, in one panel each.

    A third panel shows c if it differs from the reference in some worst case. A vector signal has a line for
    each entry of its matrices.

    Args:
        worst: The result of `state.worst_case()`, or a list of such results.
        reference: A model whose coefficients are drawn for comparison, of the same type as the worst cases'.
        axes: The axes to draw on, at least one for each coefficient. If None, a new figure is created.

    Returns:
        A flat array of the axes that were drawn on.

    Raises:
        ValueError: If `worst` or `reference` has the wrong type, or there are too few `axes`.
    """
    cases = _validate_cases(worst, reference)
    labels = cases[0].labels
    coefficients = ["alpha", "beta"]
    if any(_has_varying_c(case, reference) for case in cases):
        coefficients.append("c")
    panels = get_or_create_time_panels(axes, len(coefficients), "single", aspect_ratio=0.45)
    for ax, coefficient in zip(panels, coefficients, strict=True):
        for index, case in enumerate(cases):
            x = convert_to_axis_values(case.times, labels)
            values = _get_coefficient(case, coefficient)
            _draw_steps(ax, x, values, f"{case.side} bound", **get_line_style(index))
        if reference is not None:
            times = np.unique(np.concatenate([case.times for case in cases]))
            x = convert_to_axis_values(times, labels)
            values = reference.sample_coefficient(coefficient, times)
            _draw_steps(ax, x, values, "reference", color=GRAY, linewidth=0.6, zorder=1)
        ax.set_ylabel(_COEFFICIENT_LABELS[coefficient])
        ax.margins(x=0.01)
    format_time_axis(panels[-1], labels)
    panels[0].figure.align_ylabels(panels)
    add_legend(panels[0], *panels[0].get_legend_handles_labels())
    return panels


def _validate_cases(worst: WorstCase | list[WorstCase], reference: GaussianModel | None) -> list[WorstCase]:
    """Return `worst` as a list."""
    cases = list(worst) if isinstance(worst, list | tuple) else [worst]
    if not cases or not all(isinstance(case, WorstCase) for case in cases):
        raise ValueError(f"worst must be the result of state.worst_case(), or a list of them, not {worst!r}")
    if reference is not None and not all(isinstance(reference, type(case.model)) for case in cases):
        type_name = type(cases[0].model).__name__
        raise ValueError(f"reference must be an hjb.{type_name}, as in each worst case, not {reference!r}")
    return cases


def _get_coefficient(case: WorstCase, name: str) -> Array:
    """Return the coefficient `name` at each of `case.times`."""
    return case.model.sample_coefficient(name, case.times) if name == "c" else getattr(case, name)


def _has_varying_c(case: WorstCase, reference: GaussianModel | None) -> bool:
    """Return whether c differs from that of `reference`, or without one, from its own first value."""
    c = _get_coefficient(case, "c")
    baseline = c[0] if reference is None else reference.sample_coefficient("c", case.times)
    return bool((c != baseline).any())


def _draw_steps(ax: Axes, x: Array, values: Array, label: str, **line_options: Any) -> None:
    """Draw a step function for each entry of `values[i]`, with one legend entry for all of them."""
    lines = ax.step(x, values.reshape(len(x), -1), where="post", **line_options)
    lines[0].set_label(label)
