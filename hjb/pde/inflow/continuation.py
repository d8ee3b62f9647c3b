"""The initial data outside the grid: the user's function where it is defined, and else an extrapolation."""

import math
import warnings
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d

from hjb.pde.axes import Axis
from hjb.pde.problem import HamiltonJacobi, sample_initial_data
from hjb.typing import Array

_ROUNDING_TOLERANCE = 1e-9  # relative to the largest difference
_MAX_WINDOW_RADIUS = 8  # of the moving average in `_smooth_along_side`, in lengths of the side


def compute_padded_points(axes: Sequence[Axis], widths: Array) -> list[Array]:
    """Return the coordinates along each axis, with `widths[index, end]` more cells at each end."""
    return [
        np.concatenate(
            [
                axis.low - axis.spacing * np.arange(low_width, 0, -1),
                axis.points,
                axis.high + axis.spacing * np.arange(1, high_width + 1),
            ]
        )
        for axis, (low_width, high_width) in zip(axes, widths, strict=True)
    ]


class InitialData:
    """A problem's initial data, on and beyond its grid."""

    def __init__(self, problem: HamiltonJacobi) -> None:
        self._problem = problem
        self._function = problem.initial_function  # None if the data are known on the grid only
        if self._function is not None and not self._is_pointwise():
            self._function = None

    def sample(self, coordinates: Sequence[Array]) -> Array:
        """Evaluate the function on a rectilinear grid: NaN where it is undefined, or all NaN if it raises."""
        mesh = np.meshgrid(*coordinates, indexing="ij")
        if self._function is None:
            return np.full(mesh[0].shape, np.nan)
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                values = sample_initial_data(self._function, mesh, self._problem.ceiling)
        except Exception:  # the function need not be defined outside the grid, and may raise anything there
            return np.full(mesh[0].shape, np.nan)
        return np.where(np.isfinite(values), values, np.nan)

    def pad(self, widths: Array) -> Array:
        """Return the values on the grid with `widths[index, end]` more cells at each end."""
        problem = self._problem
        defined_widths = self._find_defined_widths(widths)
        values = problem.initial
        remaining_widths = widths
        if defined_widths.any():
            sampled = self.sample(compute_padded_points(problem.axes, defined_widths))
            if not np.isnan(sampled).any():  # it can still be undefined in a corner
                values = sampled
                remaining_widths = widths - defined_widths
        is_periodic = [axis.is_periodic for axis in problem.axes]
        values = extrapolate_along_normals(values, remaining_widths, is_periodic)
        return np.minimum(values, problem.ceiling, order="C")

    def _is_pointwise(self) -> bool:
        """Return whether the function gives the same values on a part of the grid.

        A function of the whole array, such as `x - x.mean()`, does not, and has no value at other points.
        """
        axes = self._problem.axes
        values = self.sample([axis.points[1:] for axis in axes])
        expected = self._problem.initial[(slice(1, None),) * len(axes)]
        return bool(np.allclose(values, expected, rtol=0, atol=1e-12 * np.abs(expected).max()))

    def _find_defined_widths(self, widths: Array) -> Array:
        """Return the number of cells beyond each side, up to `widths`, on which the function is defined."""
        defined_widths = np.zeros_like(widths)
        if self._function is not None:
            for index, end in np.argwhere(widths):
                defined_widths[index, end] = self._find_defined_width(index, end, widths[index, end])
        return defined_widths

    def _find_defined_width(self, index: int, end: int, max_width: int) -> int:
        axes = self._problem.axes

        def has_undefined_cell(width: int) -> bool:
            widths = np.zeros((len(axes), 2), int)
            widths[index, end] = width
            return bool(np.isnan(self.sample(compute_padded_points(axes, widths))).any())

        if not has_undefined_cell(max_width):
            return max_width
        return bisect_left(range(1, max_width + 1), True, key=has_undefined_cell)


def extrapolate_along_normals(values: Array, widths: Array, is_periodic: Sequence[bool]) -> Array:
    """Continue `values` along each side's normal by `widths[index, end]` cells.

    Multilinear data are continued exactly. The result has bounded slopes, even where a kink meets a side.
    """
    if values.ndim == 1:
        row_widths = np.array([(0, 0), widths[0]])
        return extrapolate_along_normals(values[None], row_widths, [False, *is_periodic])[0]
    padded = np.pad(values, widths, "edge")
    linear_side_differences = {}  # for the sides near which the data are linear along the normal
    for index, end in np.argwhere(widths):
        width = widths[index, end]
        tangent = 1 - index
        inward = _view_from_side(values, index, end)
        differences = _estimate_outward_differences(inward)
        is_resolved = _is_resolved(differences)
        tolerance = _ROUNDING_TOLERANCE * abs(differences).max()
        if is_resolved and np.allclose(differences, inward[1] - inward[2], rtol=0, atol=tolerance):
            linear_side_differences[index, end] = differences
            slopes = np.tile(differences, (width, 1))
        else:
            slopes = _smooth_along_side(differences, width, is_resolved, is_periodic[tangent])
        distances = np.arange(1, width + 1)[:, None]
        increments = np.pad(slopes * distances, [(0, 0), widths[tangent]], "edge")
        _view_from_side(padded, index, end)[:width] += increments[::-1]

    # A corner between two linear sides also needs the mixed derivative.
    for row_end, column_end in np.ndindex(2, 2):
        if (0, row_end) in linear_side_differences and (1, column_end) in linear_side_differences:
            side_differences = _view_from_side(linear_side_differences[0, row_end], 0, column_end)
            mixed_difference = _estimate_outward_differences(side_differences)
            row_distances = np.arange(widths[0, row_end], 0, -1)
            column_distances = np.arange(widths[1, column_end], 0, -1)
            from_corner = padded[:: -1 if row_end else 1, :: -1 if column_end else 1]
            corner = from_corner[: len(row_distances), : len(column_distances)]
            corner += mixed_difference * np.outer(row_distances, column_distances)
    return padded


def _view_from_side(values: Array, index: int, end: int) -> Array:
    """Return a view whose first index counts cells inwards from one side."""
    return np.moveaxis(values, index, 0)[:: -1 if end else 1]


def _estimate_outward_differences(values: Array) -> Array:
    """Return the outward derivative per cell at index 0, to second order, with a minmod limiter for kinks."""
    outer, inner = np.diff(values[:4], 2, axis=0)
    smaller = np.where(abs(outer) < abs(inner), outer, inner)
    curvature = np.where(np.sign(outer) == np.sign(inner), smaller, 0)
    return values[0] - values[1] + curvature / 2


def _is_resolved(differences: Array) -> bool:
    """Return whether the normal derivative is continuous along the side.

    The change between neighbouring cells shrinks with the spacing, unless there is a jump.
    """
    max_change = np.abs(np.diff(differences)).max(initial=0)
    threshold = min(2 / math.sqrt(len(differences)), 0.5) * np.ptp(differences)
    return bool(max_change <= threshold + _ROUNDING_TOLERANCE * np.abs(differences).max())


def _smooth_along_side(differences: Array, width: int, is_resolved: bool, is_periodic: bool) -> Array:
    """Return the normal derivative along the side, for each distance from 1 to `width`.

    The median removes a spike, as at the apex of a cone. The mean over a window that grows with the
    distance bounds the tangential slope, which would otherwise grow with the distance.
    """
    mode = "wrap" if is_periodic else "mirror"
    side_length = len(differences)
    median_radius = 0 if is_resolved else min(2 * math.isqrt(side_length), side_length // 2)
    median = median_filter(differences, 2 * median_radius + 1, mode=mode)
    radii = np.minimum(np.arange(1, width + 1), _MAX_WINDOW_RADIUS * side_length)
    return np.array([uniform_filter1d(median, 2 * radius + 1, mode=mode) for radius in radii])
