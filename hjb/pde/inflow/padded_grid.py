"""The user's grid with its padding: the axes, initial values and boundary settings that are integrated."""

import math

import numpy as np

from hjb.pde.axes import Axis
from hjb.pde.cartesian_grid import BoundaryCondition, BoundaryKind, PaddingSettings
from hjb.pde.inflow.characteristics import SlopeSnapshot
from hjb.pde.inflow.continuation import compute_padded_points
from hjb.pde.inflow.padding import Padding
from hjb.pde.inflow.pointwise import PointwiseHamiltonian, stack_points
from hjb.pde.problem import HamiltonJacobi
from hjb.typing import Array

_SPEED_TOLERANCE_FACTOR = 1.001  # for the error of a numerical derivative
_DOMAIN_SAMPLE_COUNT = 17  # along an axis, to test where H is defined


class PaddedGrid:
    """A problem's grid, extended by the current widths of `padding`.

    Attributes:
        axes: The extended axes.
        points: The coordinates along each of them.
        values: The initial data, which the integrator then advances in place.
        interior: The slices of `values` that are the user's grid.
        speeds: The user's bounds on the speeds, or None if there are none or the padding exceeds them.
        padding_settings: The integrator's settings for each axis, or none if there is no padding.
    """

    def __init__(self, problem: HamiltonJacobi, hamiltonian: PointwiseHamiltonian, padding: Padding) -> None:
        widths = padding.widths
        self.points = compute_padded_points(problem.axes, widths)
        self.values = padding.initial_data.pad(widths)
        self.interior = tuple(
            slice(low_width, low_width + axis.cells)
            for axis, (low_width, _) in zip(problem.axes, widths, strict=True)
        )
        self.axes = [
            axis if axis.is_periodic else Axis(points[0], points[-1], len(points), axis.boundary)
            for axis, points in zip(problem.axes, self.points, strict=True)
        ]
        self.speeds = problem.speeds
        self.padding_settings: list[PaddingSettings] = []
        if not widths.any():
            return
        snapshot = self.take_snapshot(0.0)
        with np.errstate(all="ignore"):
            coordinate_ranges = _find_coordinate_ranges(problem, hamiltonian, self.points, snapshot)
            if self.speeds:
                max_speeds = padding.tracer.find_max_speeds([snapshot])
                if (max_speeds > _SPEED_TOLERANCE_FACTOR * np.array(self.speeds)).any():
                    self.speeds = None
        for index, coordinate_range in enumerate(coordinate_ranges):
            sides = tuple(self._create_limited_side(index, end, widths[index, end]) for end in range(2))
            self.padding_settings.append(PaddingSettings(coordinate_range, sides))

    def take_snapshot(self, elapsed: float) -> SlopeSnapshot:
        """Record the slopes of the current values, labelled with the time since the problem's start."""
        return SlopeSnapshot(elapsed, self.values, self.points)

    def _create_limited_side(self, index: int, end: int, width: int) -> BoundaryCondition | None:
        if not width:
            return None
        outermost = self.values.take(-1 if end else 0, axis=index)
        neighbor = self.values.take(-2 if end else 1, axis=index)
        differences = outermost - neighbor
        return BoundaryCondition(
            BoundaryKind.LIMITED.value,
            depth=int(width) // 2,
            initial_differences=(float(differences.min()), float(differences.max())),
        )


def _find_coordinate_ranges(
    problem: HamiltonJacobi, hamiltonian: PointwiseHamiltonian, points: list[Array], snapshot: SlopeSnapshot
) -> list[tuple[float, float]]:
    """Return, for each axis, the interval of the padded coordinates `points` on which H is defined."""

    def find_finite_mask(coordinates: list[Array]) -> Array:
        stacked = stack_points(coordinates)
        nearest = np.clip(stacked, hamiltonian.low, hamiltonian.high)
        values = hamiltonian.evaluate(problem.start, stacked, snapshot.interpolate(nearest))
        return np.isfinite(values).reshape([len(axis_points) for axis_points in coordinates])

    def sample_ranges(ranges: list[tuple[float, float]]) -> list[Array]:
        return [np.linspace(low, high, _DOMAIN_SAMPLE_COUNT) for low, high in ranges]

    grid_ranges = [(axis.low, axis.high) for axis in problem.axes]
    if hamiltonian.is_tabulated:
        return grid_ranges
    ranges = []
    for index, (axis, axis_points) in enumerate(zip(problem.axes, points, strict=True)):
        coordinates = sample_ranges(grid_ranges)
        coordinates[index] = axis_points
        finite_mask = np.moveaxis(find_finite_mask(coordinates), index, 0)
        undefined = axis_points[~finite_mask.reshape(len(axis_points), -1).all(axis=1)]
        low = undefined[undefined < axis.low].max(initial=-math.inf)
        high = undefined[undefined > axis.high].min(initial=math.inf)
        defined = axis_points[(low < axis_points) & (axis_points < high)]
        ranges.append((float(defined[0]), float(defined[-1])))
    # Each axis was extended alone, so H may still be undefined in a corner.
    return ranges if find_finite_mask(sample_ranges(ranges)).all() else grid_ranges
