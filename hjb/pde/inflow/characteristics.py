"""The domain of dependence of a grid, from the characteristics that cross its open sides.

A characteristic solves `x' = ∂H/∂p`, `p' = −∂H/∂x`. Points and slopes have the shape `(dimensions, count)`.
An array of distances has the shape `(dimensions, 2)`, for the low and the high side of each axis.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hjb.pde.axes import Axis
from hjb.pde.inflow.continuation import InitialData
from hjb.pde.inflow.pointwise import PointwiseHamiltonian, stack_points
from hjb.pde.integrator import MAX_STEP_COUNT
from hjb.typing import Array

_SNAPSHOT_POINT_COUNTS = {1: 4096, 2: 128}  # along each axis, by the number of dimensions
_EXTERIOR_POINT_COUNTS = {1: 128, 2: 16}  # beyond each side, by the number of dimensions
_SIDE_POINT_COUNT = 33  # along each open side, where the backward trace starts
_SPEED_SAMPLE_COUNT = 500  # approximately, in each snapshot
_KINK_SLOPE_COUNT = 9  # between the one-sided slopes at each exterior point, in one dimension
_START_TIME_COUNT = 6  # the approximate number of times at which the backward trace adds points
_MAX_TRACING_STEP_COUNT = 2048
_STEPS_PER_CROSSING = 8  # while the fastest characteristic crosses the grid once
_MAX_COORDINATE = 1e150  # its square does not overflow


class SlopeSnapshot:
    """∇u at one time, on a subset of a grid's cells.

    Attributes:
        elapsed: The time since the problem's start.
        coordinates: The coordinates of the stored cells along each axis.
        slopes: The central differences, by axis and then by stored cell.
        scale: The largest magnitude of a slope, or 1 if all are zero.
    """

    def __init__(self, elapsed: float, values: Array, coordinates: Sequence[Array]) -> None:
        max_count = _SNAPSHOT_POINT_COUNTS[values.ndim]
        cells = [np.linspace(0, size - 1, min(size, max_count)).round().astype(int) for size in values.shape]
        slopes = []
        for index, (points, axis_cells) in enumerate(zip(coordinates, cells, strict=True)):
            ahead = np.minimum(axis_cells + 1, len(points) - 1)
            behind = np.maximum(axis_cells - 1, 0)
            values_ahead = values[np.ix_(*cells[:index], ahead, *cells[index + 1 :])]
            values_behind = values[np.ix_(*cells[:index], behind, *cells[index + 1 :])]
            trailing_dimensions = [1] * (values.ndim - index - 1)
            distances = (points[ahead] - points[behind]).reshape(-1, *trailing_dimensions)
            slopes.append((values_ahead - values_behind) / distances)
        self.elapsed = elapsed
        self.coordinates = [points[axis_cells] for points, axis_cells in zip(coordinates, cells, strict=True)]
        self.slopes = np.array(slopes)
        self.scale = float(np.abs(self.slopes).max()) or 1.0

    def interpolate(self, points: Array) -> Array:
        """Return the slopes at the stored cell that is nearest to each point."""
        cells = (
            np.searchsorted((stored[1:] + stored[:-1]) / 2, requested)
            for stored, requested in zip(self.coordinates, points, strict=True)
        )
        return self.slopes[:, *cells]


class DomainOfDependence(NamedTuple):
    """The extent, beyond each side, of the characteristics that reach the grid.

    Attributes:
        distances: The extent of all of them.
        turning_distances: The extent of their parts that move away from the grid, and so return later.
    """

    distances: Array
    turning_distances: Array


class CharacteristicTracer:
    """A midpoint-rule integrator of characteristics, over `duration` from the time `start`."""

    def __init__(
        self,
        hamiltonian: PointwiseHamiltonian,
        axes: Sequence[Axis],
        start: float,
        duration: float,
        min_step_count: int,
    ) -> None:
        self._hamiltonian = hamiltonian
        self._axes = axes
        self._start = start
        self._duration = duration
        self._min_step_count = min_step_count
        self._low = hamiltonian.low
        self._high = hamiltonian.high
        self._is_open = np.array([[side == "extrapolated" for side in axis.sides] for axis in axes])

    def find_max_speeds(self, snapshots: Sequence[SlopeSnapshot]) -> Array:
        """Return the maximum of `|∂H/∂p|` along each axis, over a sample of the stored cells."""
        speeds = np.zeros(len(self._axes))
        for snapshot in snapshots:
            stride = max(1, snapshot.slopes[0].size // _SPEED_SAMPLE_COUNT) | 1  # odd, to vary the column
            points = stack_points(snapshot.coordinates)[:, ::stride]
            velocity = self._compute_velocity(snapshot.elapsed, points, snapshot)
            speeds = np.maximum(speeds, np.abs(velocity).max(axis=1))
        return speeds

    def trace_backward(self, snapshots: Sequence[SlopeSnapshot]) -> DomainOfDependence:
        """Follow the flow in `snapshots` back to the start, from the open sides at several times."""
        step_count = self._count_steps(self.find_max_speeds(snapshots))
        step = self._duration / step_count
        snapshot_times = np.array([snapshot.elapsed for snapshot in snapshots])
        side_points = self._sample_open_sides()
        points = np.empty((len(self._axes), 0))
        distances = np.zeros(self._is_open.shape)
        turning_distances = np.zeros(self._is_open.shape)
        for step_index in range(step_count):
            if step_index % max(step_count // _START_TIME_COUNT, 1) == 0:
                points = np.hstack([points, side_points])
            elapsed = (step_count - step_index - 0.5) * step
            snapshot = snapshots[np.abs(snapshot_times - elapsed).argmin()]
            midpoints = self._confine(points - step / 2 * self._compute_velocity(elapsed, points, snapshot))
            new_points = points - step * self._compute_velocity(elapsed, midpoints, snapshot)
            old_distances = self._measure_distances(points)
            new_distances = self._measure_distances(new_points)
            distances = np.maximum(distances, new_distances.max(axis=2, initial=0))
            is_outgoing = new_distances < old_distances  # in forward time
            turning_distances = np.maximum(
                turning_distances, old_distances.max(axis=2, where=is_outgoing, initial=0)
            )
            points = self._confine(new_points[:, ~self._is_absorbed(new_points)])
        return DomainOfDependence(distances, turning_distances)

    def trace_forward(self, initial_data: InitialData, snapshot: SlopeSnapshot) -> Array:
        """Return the extent, beyond each side, of the characteristics that start outside and enter the grid.

        These can push a kink in against an outward flow, which no solution on the grid itself would show.
        """
        speeds = self.find_max_speeds([snapshot])
        points, slopes = self._sample_exterior(initial_data, speeds)
        step_count = self._count_steps(speeds)
        step = self._duration / step_count
        excursions = self._measure_distances(points)  # each characteristic's largest distances so far
        distances = np.zeros(self._is_open.shape)
        if not points.size:
            return distances
        for step_index in range(step_count):
            velocity, force = self._compute_rates(step_index * step, points, slopes, snapshot.scale)
            midpoints = self._confine(points + step / 2 * velocity)
            velocity, force = self._compute_rates(
                (step_index + 0.5) * step, midpoints, slopes + step / 2 * force, snapshot.scale
            )
            new_points = self._confine(points + step * velocity)
            slopes = slopes + step * force
            # A fast characteristic can cross the whole grid in one step.
            is_above_low = np.maximum(points, new_points) >= self._low
            is_below_high = np.minimum(points, new_points) <= self._high
            has_entered = (is_above_low & is_below_high).all(axis=0)
            distances = np.maximum(distances, excursions.max(axis=2, where=has_entered, initial=0))
            is_active = ~has_entered & np.isfinite(slopes).all(axis=0)
            excursions = np.maximum(excursions, self._measure_distances(new_points))[..., is_active]
            points = new_points[:, is_active]
            slopes = slopes[:, is_active]
        return distances

    def _compute_velocity(self, elapsed: float, points: Array, snapshot: SlopeSnapshot) -> Array:
        slopes = snapshot.interpolate(points)
        return self._hamiltonian.compute_velocity(self._start + elapsed, points, slopes, snapshot.scale)

    def _compute_rates(
        self, elapsed: float, points: Array, slopes: Array, scale: float
    ) -> tuple[Array, Array]:
        """Return `x'` and `p'`."""
        t = self._start + elapsed
        velocity = self._hamiltonian.compute_velocity(t, points, slopes, scale)
        return velocity, self._hamiltonian.compute_force(t, points, slopes)

    def _count_steps(self, speeds: Array) -> int:
        crossing_count = (speeds * self._duration / (self._high - self._low).ravel()).max()
        if crossing_count > MAX_STEP_COUNT:  # the integration is about to fail, so accuracy is irrelevant
            return 1
        step_count = max(_STEPS_PER_CROSSING * crossing_count, self._min_step_count)
        return math.ceil(min(step_count, _MAX_TRACING_STEP_COUNT))

    def _sample_open_sides(self) -> Array:
        side_points = []
        for index, end in np.argwhere(self._is_open):
            coordinates = [np.linspace(axis.low, axis.high, _SIDE_POINT_COUNT) for axis in self._axes]
            coordinates[index] = coordinates[index][-1:] if end else coordinates[index][:1]
            side_points.append(stack_points(coordinates))
        return np.hstack(side_points)

    def _sample_exterior(self, initial_data: InitialData, speeds: Array) -> tuple[Array, Array]:
        """Return points outside the grid, whose spacing grows with the distance, and the slopes there."""
        count = _EXTERIOR_POINT_COUNTS[len(self._axes)]
        coordinates = []
        for axis, (is_low_open, is_high_open), speed in zip(self._axes, self._is_open, speeds, strict=True):
            length = axis.high - axis.low
            offsets = np.geomspace(length / (2 * count), 2 * (length + speed * self._duration), count)
            below = axis.low - offsets[::-1] if is_low_open else np.empty(0)
            above = axis.high + offsets if is_high_open else np.empty(0)
            coordinates.append(np.concatenate([below, np.linspace(axis.low, axis.high, count), above]))
        backward, forward = _compute_one_sided_slopes(initial_data.sample(coordinates), coordinates)
        # A kink emits a characteristic for every slope between its one-sided ones.
        weights = np.linspace(0, 1, _KINK_SLOPE_COUNT) if len(coordinates) == 1 else [0.5]
        slopes = np.hstack([backward + weight * (forward - backward) for weight in weights])
        points = np.tile(stack_points(coordinates), len(weights))
        is_exterior = (self._measure_distances(points) > 0).any(axis=(0, 1))
        is_selected = is_exterior & np.isfinite(slopes).all(axis=0)
        return points[:, is_selected], slopes[:, is_selected]

    def _measure_distances(self, points: Array) -> Array:
        """Return the signed distance beyond each side, by axis, end and point. It is 0 at closed sides."""
        signed = np.stack([self._low - points, points - self._high], axis=1)
        return np.where(self._is_open[..., None], signed, 0.0)

    def _is_absorbed(self, points: Array) -> Array:
        """Return whether each point has crossed a Dirichlet side, where its characteristic starts."""
        is_absorbed = np.zeros(points.shape[1], bool)
        for axis, coordinate in zip(self._axes, points, strict=True):
            low_side, high_side = axis.sides
            if not isinstance(low_side, str):
                is_absorbed |= coordinate < axis.low
            if not isinstance(high_side, str):
                is_absorbed |= coordinate > axis.high
        return is_absorbed

    def _confine(self, points: Array) -> Array:
        """Wrap points around a periodic axis, and stop them at any side that is not open."""
        confined = np.empty_like(points)
        for index, (axis, is_open) in enumerate(zip(self._axes, self._is_open, strict=True)):
            if axis.is_periodic:
                confined[index] = axis.low + (points[index] - axis.low) % (axis.high - axis.low)
            else:
                low, high = np.where(is_open, (-_MAX_COORDINATE, _MAX_COORDINATE), (axis.low, axis.high))
                confined[index] = np.clip(points[index], low, high)
        return confined


def _compute_one_sided_slopes(values: Array, coordinates: Sequence[Array]) -> tuple[Array, Array]:
    """Return the backward and the forward slopes on a rectilinear grid, by axis and flattened point."""
    backward = []
    forward = []
    for index, points in enumerate(coordinates):
        secants = np.diff(np.moveaxis(values, index, -1)) / np.diff(points)
        secants = np.concatenate([secants[..., :1], secants, secants[..., -1:]], axis=-1)
        backward.append(np.moveaxis(secants[..., :-1], -1, index).ravel())
        forward.append(np.moveaxis(secants[..., 1:], -1, index).ravel())
    return np.array(backward), np.array(forward)
