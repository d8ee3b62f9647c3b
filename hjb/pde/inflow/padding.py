"""The number of cells to add beyond each open side, so that the grid contains its domain of dependence."""

import math
from collections.abc import Sequence

import numpy as np

from hjb.errors import SolverError
from hjb.pde.axes import MAX_GRID_SIZE
from hjb.pde.inflow.characteristics import CharacteristicTracer, SlopeSnapshot
from hjb.pde.inflow.continuation import InitialData
from hjb.pde.inflow.pointwise import PointwiseHamiltonian, stack_points
from hjb.pde.problem import HamiltonJacobi
from hjb.typing import Array

_NEGLIGIBLE_CELLS = 0.1  # inflow from at most this many cells away needs no padding
_REQUIRED_FACTOR = 1.1  # multiplies a traced distance, to allow for the error of tracing
_ALLOCATED_FACTOR = 1.3  # larger, so that the check after a solve usually passes
_MIN_GROWTH_FACTOR = 1.25  # of a width that proves too small
_MAX_SIZE_FACTOR = 4  # the padded grid may exceed MAX_GRID_SIZE up to this multiple of the user's grid
_STENCIL_CELLS = 6  # the width of the WENO stencil

# The samples with which the data and H are tested for being affine in a coordinate.
_NORMAL_SAMPLE_COUNTS = {1: 65_536, 2: 1024}  # by the number of dimensions
_TANGENT_SAMPLE_COUNT = 33
_TIME_FRACTIONS = np.array([0, 0.13, 0.37, 0.71, 1])  # uneven, so that no period of H matches them
_AFFINE_TOLERANCE = 1e-8


class Padding:
    """The widths of the padding, which start from a trace of the initial data and can only grow.

    Attributes:
        widths: The number of cells beyond each side.
        is_needed: Whether anything can flow in: there is an open side, and the duration is positive.
        initial_data: The problem's initial data, continued outside the grid.
        tracer: The tracer of the problem's characteristics.
    """

    def __init__(
        self, problem: HamiltonJacobi, hamiltonian: PointwiseHamiltonian, duration: float, min_step_count: int
    ) -> None:
        self.widths = np.zeros((len(problem.axes), 2), int)
        self.is_needed = duration > 0 and any("extrapolated" in axis.sides for axis in problem.axes)
        self.initial_data = InitialData(problem)
        self.tracer = CharacteristicTracer(hamiltonian, problem.axes, problem.start, duration, min_step_count)
        self._problem = problem
        self._hamiltonian = hamiltonian
        self._duration = duration
        self._spacings = np.array([[axis.spacing] for axis in problem.axes])
        self._entry_distances = np.zeros(self.widths.shape)
        if self.is_needed:
            self._initial_snapshot = SlopeSnapshot(
                0.0, problem.initial, [axis.points for axis in problem.axes]
            )
            with np.errstate(all="ignore"):
                self._entry_distances = self.tracer.trace_forward(self.initial_data, self._initial_snapshot)
            self.grow([self._initial_snapshot])

    def grow(self, snapshots: Sequence[SlopeSnapshot]) -> bool:
        """Widen every side that is too narrow for the flow in `snapshots`, and return whether any grew."""
        if not self.is_needed:
            return False
        with np.errstate(all="ignore"):
            distances = self._find_required_distances(snapshots)
        is_too_narrow = self._count_cells(distances, _REQUIRED_FACTOR) > self.widths
        grown_widths = np.maximum(
            self._count_cells(distances, _ALLOCATED_FACTOR), np.ceil(_MIN_GROWTH_FACTOR * self.widths)
        )
        widths = np.where(is_too_narrow, grown_widths, self.widths)
        shape = self._problem.initial.shape + widths.sum(axis=1)
        max_size = max(MAX_GRID_SIZE, _MAX_SIZE_FACTOR * self._problem.initial.size)
        if not (shape.prod() <= max_size and shape.max() <= MAX_GRID_SIZE):
            index, end = np.unravel_index((distances / self._spacings).argmax(), distances.shape)
            raise SolverError(
                f"the flow enters through the {'high' if end else 'low'} side of axis {index} from a "
                f"distance of {distances[index, end]:.3g}, and a grid that covers it has {shape.prod():.3g} "
                f"cells, over the limit of {max_size:,}. Stop earlier, use fewer cells, or give that side a "
                "boundary: 'reflecting', 'exploding' or a Dirichlet value"
            )
        self.widths = widths.astype(int)
        return bool(is_too_narrow.any())

    def _count_cells(self, distances: Array, factor: float) -> Array:
        """Return the widths that cover `factor * distances`, with the stencil and numerical diffusion."""
        cell_counts = factor * distances / self._spacings
        # Numerical diffusion spreads data over a number of cells of the order of √(cells crossed).
        diffusion_widths = 3 * np.sqrt(cell_counts)
        widths = np.ceil(cell_counts + diffusion_widths + _STENCIL_CELLS)
        return np.where(cell_counts > _NEGLIGIBLE_CELLS, widths, 0)

    def _find_required_distances(self, snapshots: Sequence[SlopeSnapshot]) -> Array:
        """Return the domain of dependence, without the parts that linear extrapolation reproduces exactly."""
        dependence = self.tracer.trace_backward(snapshots)
        traced_distances = np.maximum(dependence.distances, self._entry_distances)
        distances = traced_distances.copy()
        for index, end in np.argwhere(traced_distances > 0):
            axis = self._problem.axes[index]
            has_constant_slope = all(
                _is_constant(snapshot.slopes[index], snapshot.scale) for snapshot in snapshots
            )
            if has_constant_slope and self._is_affine(index, end, -axis.spacing, traced_distances):
                distances[index, end] = 0
                continue
            # Pad to twice the distance: a limited side takes its slopes from the middle of the padding.
            distance = max((axis.high - axis.low) / 4, dependence.turning_distances[index, end])
            while 2 * distance < traced_distances[index, end] < math.inf:
                if self._is_affine(index, end, distance, traced_distances):
                    distances[index, end] = 2 * distance
                    break
                distance *= 2
        return distances

    def _is_affine(self, index: int, end: int, distance: float, traced_distances: Array) -> bool:
        """Return whether the initial data and H each have a constant normal derivative beyond `distance`."""
        axes = self._problem.axes
        other_axes = (*axes[:index], *axes[index + 1 :])
        if any(callable(side) for other_axis in other_axes for side in other_axis.sides):
            return False  # a Dirichlet function on an adjacent side may vary along the normal
        coordinates = [
            np.linspace(axis.low - below, axis.high + above, _TANGENT_SAMPLE_COUNT)
            for axis, (below, above) in zip(axes, traced_distances, strict=True)
        ]
        axis = axes[index]
        max_distance = traced_distances[index, end]
        cell_count = (max_distance - distance) / axis.spacing
        sample_count = int(min(cell_count + 3, _NORMAL_SAMPLE_COUNTS[len(axes)]))
        offsets = np.linspace(distance, max_distance, sample_count)
        coordinates[index] = axis.high + offsets if end else axis.low - offsets
        values = self.initial_data.sample(coordinates)
        if not _has_constant_differences(values, index):
            return False

        # H is tested at slopes that are constant along the normal: those on the side itself.
        points = stack_points(coordinates)
        outermost_points = points.copy()
        outermost_points[index] = points[index, -1]
        slopes = self._initial_snapshot.interpolate(outermost_points)
        return all(
            _has_constant_differences(
                self._hamiltonian.evaluate(t, points, slopes).reshape(values.shape), index
            )
            for t in self._problem.start + self._duration * _TIME_FRACTIONS
        )


def _is_constant(values: Array, scale: float) -> bool:
    return not values.size or bool(np.ptp(values) <= _AFFINE_TOLERANCE * scale)


def _has_constant_differences(values: Array, axis: int) -> bool:
    """Return whether the finite differences along `axis` are equal, up to the rounding of `values`."""
    differences = np.diff(values, axis=axis)
    differences = differences[np.isfinite(differences)]
    rounding = 1e-6 * np.abs(values[np.isfinite(values)]).max(initial=0)
    return _is_constant(differences, np.abs(differences).max(initial=0) + rounding)
