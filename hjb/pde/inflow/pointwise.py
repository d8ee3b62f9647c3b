"""H and its derivatives at scattered points. Points and slopes have the shape `(dimensions, count)`."""

from collections.abc import Sequence

import numpy as np

from hjb.numerics.jit import borrowed, get_batch_function_address, kernel
from hjb.pde.axes import Axis
from hjb.pde.jit_callbacks import BATCH_ROW_COUNT, BatchFunction, RowCallback, evaluate_point
from hjb.typing import Array

_RELATIVE_STEP = 1e-5
_FALLBACK_STEP = 1e-3  # for slopes so small that a relative step is lost in the rounding of H
_ROUNDING_TOLERANCE = 1e-13  # relative to H
# H is evaluated this many axis lengths outside the grid, where a lookup table raises `IndexError`.
_TABLE_PROBE_DISTANCE = 1e6


class PointwiseHamiltonian:
    """A batch function that may be evaluated outside the grid of `axes`.

    Attributes:
        low: The low corner of the grid, as a column.
        high: The high corner of the grid, as a column.
        is_tabulated: Whether H indexes an array by a coordinate, and so is defined on the grid only.
    """

    def __init__(self, function: BatchFunction, axes: Sequence[Axis], start: float) -> None:
        self.low = np.array([[axis.low] for axis in axes])
        self.high = np.array([[axis.high] for axis in axes])
        self._function = function  # keeps its address valid
        self._address = get_batch_function_address(function)
        self.is_tabulated = False
        is_bounded = np.array([[not axis.is_periodic] for axis in axes])
        distance = _TABLE_PROBE_DISTANCE * (self.high - self.low) * is_bounded
        probes = np.hstack([self.low - distance, self.high + distance])
        try:
            self.evaluate(start, probes, np.ones_like(probes))
        except IndexError:
            self.is_tabulated = True

    def evaluate(self, t: float, points: Array, slopes: Array) -> Array:
        """Return H at each point. It is NaN or infinite where H is undefined."""
        if self.is_tabulated:
            points = np.clip(points, self.low, self.high)
        points = np.ascontiguousarray(points)
        slopes = np.ascontiguousarray(slopes)
        batch = np.zeros((BATCH_ROW_COUNT, 1))
        parameters = np.zeros(0)
        values = np.empty(points.shape[1])
        _evaluate_points(self._address, float(t), points, slopes, batch, parameters, values)
        return values

    def compute_velocity(self, t: float, points: Array, slopes: Array, slope_scale: float) -> Array:
        """Return `∂H/∂p`. Where H is undefined, use the nearest point of the grid, or else return zero."""
        velocity = self._differentiate_in_slopes(t, points, slopes, slope_scale)
        is_undefined = ~np.isfinite(velocity).all(axis=0)
        if is_undefined.any():
            nearest = np.clip(points[:, is_undefined], self.low, self.high)
            velocity[:, is_undefined] = self._differentiate_in_slopes(
                t, nearest, slopes[:, is_undefined], slope_scale
            )
        return np.where(np.isfinite(velocity), velocity, 0.0)

    def compute_force(self, t: float, points: Array, slopes: Array) -> Array:
        """Return `−∂H/∂x`, the rate of the slopes along a characteristic, or zero where H is undefined."""
        center = self.evaluate(t, points, slopes)
        steps = np.diag(_RELATIVE_STEP * (self.high - self.low).ravel())
        force = np.array(
            [(center - self.evaluate(t, points + step[:, None], slopes)) / step.sum() for step in steps]
        )
        return np.where(np.isfinite(force), force, 0.0)

    def _differentiate_in_slopes(self, t: float, points: Array, slopes: Array, slope_scale: float) -> Array:
        velocity = np.empty(points.shape)
        step = _RELATIVE_STEP * (np.abs(slopes).sum(axis=0) + slope_scale)
        for index, direction in enumerate(np.eye(len(points))[:, :, None]):
            above = self.evaluate(t, points, slopes + step * direction)
            below = self.evaluate(t, points, slopes - step * direction)
            velocity[index] = (above - below) / (2 * step)
            is_rounding = np.abs(above - below) <= _ROUNDING_TOLERANCE * np.abs(above)
            retry = is_rounding & (step < _FALLBACK_STEP)
            if retry.any():
                above = self.evaluate(t, points[:, retry], slopes[:, retry] + _FALLBACK_STEP * direction)
                below = self.evaluate(t, points[:, retry], slopes[:, retry] - _FALLBACK_STEP * direction)
                velocity[index, retry] = (above - below) / (2 * _FALLBACK_STEP)
        return velocity


def stack_points(coordinates: Sequence[Array]) -> Array:
    """Return the points of the rectilinear grid with these coordinates along each axis, in C order."""
    return np.array([mesh.ravel() for mesh in np.meshgrid(*coordinates, indexing="ij")])


@kernel
def _evaluate_points(
    address: int, t: float, points: Array, slopes: Array, batch: Array, parameters: Array, out: Array
) -> None:
    points, slopes, batch, parameters = borrowed((points, slopes, batch, parameters))
    last = len(points) - 1  # in one dimension both axes coincide, and H ignores `x` and `p`
    for i in range(len(out)):
        callback = RowCallback(address, t, points[0, i], batch, parameters)
        out[i] = evaluate_point(callback, points[last, i], slopes[0, i], slopes[last, i])
