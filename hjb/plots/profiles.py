"""Plots of κ minimised over the variance, and of the driver, which is its Legendre transform."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from hjb.errors import CutoffError
from hjb.interface.state import State
from hjb.plots.plot_mesh import build_plot_mesh, validate_state
from hjb.plots.style import get_next_line_style, new_axes
from hjb.typing import Array
from hjb.validation import validate_numeric

_POINT_COUNT = 301
# The limit on `g(z) * time_scale` in the default range of z. For scale, the aversion penalty is 1 at κ = k.
_MAX_SCALED_DRIVER = 3
_MAX_BINARY_EXPONENT = 100  # the end of that range is a power of 2, from 2⁻¹⁰⁰ to 2¹⁰⁰


def plot_profile(state: State, ax: Axes | None = None) -> Axes:
    """Draw the minimum of κ over the variance `R`, as a function of the mean `q`.

    For a chain, the horizontal axis is the probability of regime 1, and κ is minimised over any other
    coordinate.

    Args:
        state: κ at one time, such as `result.at(t)`.
        ax: The axes to draw on. If None, a new figure is created.

    Returns:
        The axes that were drawn on.

    Raises:
        UnsupportedError: If the signal is a vector.
        ValueError: If `state` is not a `State`.
    """
    validate_state(state)
    family = state.tabulate()
    table = family.build_table()
    if len(table.coordinate_names) == 1:
        (coordinate,) = table.coordinates.values()
        inside_values = coordinate[table.kappa <= state.cutoff]
        x = np.linspace(inside_values.min(), inside_values.max(), _POINT_COUNT)
        min_kappa = family.evaluate_kappa(x)
    else:
        x, min_kappa = _minimize_over_rows(state)
    if ax is None:
        ax = new_axes()
    ax.plot(x, np.where(min_kappa <= state.cutoff, min_kappa, np.nan), **get_next_line_style(ax))
    ax.set_xlabel(table.axis_labels[0])
    ax.set_ylabel(r"$\min_R\ \kappa(q, R)$" if table.is_gaussian else r"minimum $\kappa$")
    return ax


def _minimize_over_rows(state: State) -> tuple[Array, Array]:
    """Return values of the first coordinate, and at each the minimum of κ over the second."""
    mesh = build_plot_mesh(state)
    x = np.linspace(mesh.x_range.lower, mesh.x_range.upper, _POINT_COUNT)
    rows = [
        np.interp(x, row_x, row_kappa, left=np.inf, right=np.inf)
        for row_x, row_kappa in zip(mesh.x, mesh.kappa, strict=True)
    ]
    return x, np.min(rows, axis=0)


def plot_driver(state: State, z: ArrayLike | None = None, ax: Axes | None = None) -> Axes:
    """Draw the driver `g(z)` of the recursive expectation.

    Args:
        state: κ at one time, such as `result.at(t)`.
        z: The values at which to evaluate `g`. If None, they span a symmetric range on which
            `g(z) * time_scale` is at most 3.
        ax: The axes to draw on. If None, a new figure is created.

    Returns:
        The axes that were drawn on.

    Raises:
        CutoffError: If `g` at some of `z` depends on values of κ beyond a default cutoff.
        UnsupportedError: If the state's solver provides no driver.
        ValueError: If an argument is invalid.
    """
    validate_state(state)
    validate_numeric("z", z)
    if z is None:
        z_values = _find_max_z(state) * np.linspace(-1, 1, _POINT_COUNT)
    else:
        z_values = np.sort(np.ravel(z).astype(float))
    driver_values = state.driver(z_values)
    if ax is None:
        ax = new_axes()
    ax.plot(z_values, driver_values, **get_next_line_style(ax))
    ax.set(xlabel="$z$", ylabel="$g(z)$")
    return ax


def _find_max_z(state: State) -> float:
    """Return the largest power of 2 that is in the default range of z, or 1 if the driver is zero.

    In that range, `g(±z)` is within `_MAX_SCALED_DRIVER` and does not depend on the cutoff.
    """

    def is_in_range(exponent: int) -> bool:
        z = 2.0**exponent
        try:
            return bool(state.driver([-z, z]).max() * state.penalty.time_scale <= _MAX_SCALED_DRIVER)
        except CutoffError:
            return False

    lower = -_MAX_BINARY_EXPONENT
    upper = _MAX_BINARY_EXPONENT
    if is_in_range(upper):
        return 1.0
    while upper - lower > 1:
        middle = (lower + upper) // 2
        if is_in_range(middle):
            lower = middle
        else:
            upper = middle
    return 2.0**lower
