"""WENO interpolation of the values on a Cartesian grid, called from Python."""

from collections.abc import Sequence

import numpy as np

from hjb.numerics.chunking import iterate_chunks
from hjb.numerics.jit import kernel
from hjb.pde.axes import Axis
from hjb.pde.ghost_cells import GHOST_WIDTH
from hjb.pde.interpolation import interpolate_grid
from hjb.typing import Array

_POINTS_PER_CHUNK = 1_000_000
_EXTERIOR_POSITION = -1.0  # any position at which `interpolate_grid` returns infinity


class GridInterpolant:
    """The WENO interpolant of `values`, which have one dimension for each of `axes`."""

    def __init__(self, values: Array, axes: Sequence[Axis]) -> None:
        self._axes = axes
        self._offset = float(values.min())
        # WENO's ε is absolute, so the values are divided by ten times their largest first difference.
        max_difference = max(float(np.abs(np.diff(values, axis=index)).max()) for index in range(len(axes)))
        self._unit = 10 * max_difference or 1.0
        self._padded_values = _add_ghost_cells((values - self._offset) / self._unit, axes)

    def __call__(self, *coordinates: Array) -> Array:
        """Interpolate at points whose coordinates have one shape: infinite outside the grid, NaN at NaN."""
        positions = [
            _convert_to_position(axis, coordinate)
            for axis, coordinate in zip(self._axes, coordinates, strict=True)
        ]
        columns = positions[-1]
        rows = positions[0] if len(positions) == 2 else np.zeros(len(columns))
        values = np.empty(len(rows))
        for chunk in iterate_chunks(len(rows), _POINTS_PER_CHUNK):
            _interpolate_points(self._padded_values, rows[chunk], columns[chunk], values[chunk])
        values[np.isnan(rows) | np.isnan(columns)] = np.nan
        return (self._offset + self._unit * values).reshape(coordinates[0].shape)


def find_exterior_points(axis: Axis, x: Array) -> tuple[Array, Array]:
    """Return masks of the points beyond the low side and beyond the high side, by more than rounding."""
    rounding = 1e-9 * axis.spacing + 4 * np.spacing(max(-axis.low, axis.high))
    tolerance = np.inf if axis.is_periodic else rounding
    return x < axis.low - tolerance, x > axis.high + tolerance


def _add_ghost_cells(values: Array, axes: Sequence[Axis]) -> Array:
    """Return the two-dimensional padded array that `interpolate_grid` takes."""
    for index, axis in enumerate(axes):
        widths = [(0, 0)] * len(axes)
        if axis.is_periodic:
            widths[index] = (GHOST_WIDTH, GHOST_WIDTH + 1)  # the extra cell is at `axis.high`
            values = np.pad(values, widths, "wrap")
        else:
            widths[index] = (GHOST_WIDTH, GHOST_WIDTH)
            values = np.pad(values, widths, "reflect", reflect_type="odd")
    if len(axes) == 1:
        return np.tile(values, (2 + 2 * GHOST_WIDTH, 1))  # two equal rows, and their ghost rows
    return np.ascontiguousarray(values)


def _convert_to_position(axis: Axis, x: Array) -> Array:
    """Convert coordinates to a flat array of fractional cell indices."""
    x = x.ravel()
    with np.errstate(invalid="ignore", over="ignore"):
        position = (x - axis.low) / axis.spacing
        if axis.is_periodic:
            return position % axis.cells
    is_below, is_above = find_exterior_points(axis, x)
    return np.where(is_below | is_above, _EXTERIOR_POSITION, np.clip(position, 0, axis.cells - 1))


@kernel
def _interpolate_points(padded_values: Array, rows: Array, columns: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = interpolate_grid(padded_values, rows[i], columns[i])
