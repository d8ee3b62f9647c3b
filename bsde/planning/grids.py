"""Time grids that include a problem's events.

Steps are handled in pairs, because the time discretisation error is measured by comparing each pair of steps
with one double step.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bsde._support.validation import validate_finite_array, validate_increasing
from bsde.events.time_events import TimeEvents
from bsde.problem import Problem
from bsde.typing import Array, IndexArray

GRID_SHAPES = ("uniform", "graded")


class StepDensity(NamedTuple):
    """The fraction of the steps (J,) that lies in each interval between the `times` (J + 1,)."""

    times: Array
    fractions: Array

    @classmethod
    def from_errors(cls, times: Array, errors: Array, order: float) -> StepDensity:
        """Distribute the steps by the `errors` of the pairs of steps of `times`, relative to the tolerance.

        Up to half of the steps are placed so as to equalise the errors, and fewer if the errors are small.
        """
        fractions = np.full(len(errors), 1 / len(errors))
        if errors.any():
            error_density = errors ** (1 / (order + 1))
            # This rises from 0 towards ½, and is ¼ when the errors sum to 4 tolerances.
            adapted_fraction = errors.sum() / (2 * errors.sum() + 8)
            adapted_fractions = adapted_fraction * error_density / error_density.sum()
            fractions = (1 - adapted_fraction) * fractions + adapted_fractions
        return cls(times[::2], fractions)


@dataclass(frozen=True)
class GridBuilder:
    """Builds grids with an even number of steps between event times, so that no pair of steps spans one.

    If the probed `events` are given, steps are also shortened at fast continuous changes.
    """

    problem: Problem
    events: TimeEvents | None = None

    def build_times(self, grid_shape: str, step_count: int, density: StepDensity | None = None) -> Array:
        """Build a grid of about `step_count` steps, or exactly that many if there are no events.

        A graded grid is fine at both ends: for a fast transient at the start, and for kinks at the horizon.
        """
        horizon = self.problem.horizon
        boundaries = self._get_segment_boundaries()
        # A piecewise linear map between the shape's coordinate and the fraction of the steps before it.
        coordinates = np.array([0.0, 1.0])
        step_fractions = np.array([0.0, 1.0])
        if density is not None:
            coordinates = _map_to_coordinate(grid_shape, density.times / horizon)
            step_fractions = np.cumulative_sum(density.fractions, include_initial=True)
        boundary_coordinates = _map_to_coordinate(grid_shape, boundaries / horizon)
        boundary_indices = step_count * np.interp(boundary_coordinates, coordinates, step_fractions)
        segment_step_counts = np.array([step_count])
        if len(boundaries) > 2:
            segment_step_counts = self._round_step_counts(np.diff(boundary_indices))

        times = [0.0]
        segments = zip(pairwise(boundary_indices), segment_step_counts, boundaries[1:], strict=True)
        for (first_index, last_index), segment_step_count, end_time in segments:
            inner_indices = np.linspace(first_index, last_index, segment_step_count + 1)[1:-1]
            inner_coordinates = np.interp(inner_indices / step_count, step_fractions, coordinates)
            times += [*(horizon * _map_from_coordinate(grid_shape, inner_coordinates)), end_time]
        return self._resolve_signals(np.array(times))

    def complete_times(self, times: Array) -> Array:
        """Add to the caller's grid `times` the event times, and the further times that the events need."""
        boundaries = self._get_segment_boundaries()
        if len(boundaries) == 2:
            return self._resolve_signals(np.append(times[:-1], self.problem.horizon))
        inner_times = np.array([t for t in times if not self.problem.is_near(t, boundaries)])
        completed_times = [0.0]
        for start, end in pairwise(boundaries):
            segment = np.array([start, *inner_times[(inner_times > start) & (inner_times < end)], end])
            if (len(segment) - 1) % 2:  # halve the longest step to make the number of steps even
                longest_index = np.argmax(np.diff(segment))
                midpoint = segment[longest_index : longest_index + 2].mean()
                segment = np.insert(segment, longest_index + 1, midpoint)
            completed_times += segment[1:].tolist()
        return self._resolve_signals(np.array(completed_times))

    def _get_segment_boundaries(self) -> Array:
        return np.union1d([0.0, self.problem.horizon], self.problem.event_times)

    def _round_step_counts(self, step_counts: Array) -> IndexArray:
        """Round to whole groups of 2 or 4 steps, at least one. A remainder above ¼ group rounds up."""
        # The order in time is estimated on groups of four steps, and matters most with an obstacle.
        group_size = 4 if self.problem.has_continuous_exercise else 2
        return group_size * np.maximum(np.ceil(step_counts / group_size - 0.25), 1).astype(int)

    def _resolve_signals(self, times: Array) -> Array:
        """Halve each pair of steps that is too long for a fast change in one of the problem's functions."""
        if self.events is None or np.isinf(self.events.max_pair_lengths).all():
            return times
        resolved_times = [0.0]
        pending_pairs = [times[index : index + 3] for index in reversed(range(0, len(times) - 1, 2))]
        while pending_pairs:
            pair = pending_pairs.pop()
            if self.events.is_resolved(pair[0], pair[-1]):
                resolved_times += pair[1:].tolist()
            else:
                pending_pairs += [np.linspace(start, end, 3) for start, end in reversed(list(pairwise(pair)))]
        return np.array(resolved_times)


def _map_to_coordinate(grid_shape: str, fractions: Array) -> Array:
    """Map fractions of the horizon to the coordinate in [0, 1] in which the grid is uniform."""
    return fractions if grid_shape == "uniform" else np.arcsin(np.sqrt(fractions)) / (np.pi / 2)


def _map_from_coordinate(grid_shape: str, coordinates: Array) -> Array:
    """Invert `_map_to_coordinate`."""
    return coordinates if grid_shape == "uniform" else np.sin(np.pi / 2 * coordinates) ** 2


def validate_grid(grid: ArrayLike, horizon: float) -> Array:
    """Return the caller's `grid` as an array, provided that it increases from 0 to the `horizon`."""
    times = validate_finite_array("grid", grid)
    if times.ndim != 1 or len(times) < 2:
        raise ValueError(
            f"grid must be one of {GRID_SHAPES} or a list of at least two times, but has shape {times.shape}"
        )
    validate_increasing("grid", times)
    if times[0] != 0 or not np.isclose(times[-1], horizon, rtol=1e-9, atol=0):
        raise ValueError(
            f"grid must run from 0 to the horizon {horizon:.12g}, "
            f"not from {times[0]:.12g} to {times[-1]:.12g}"
        )
    return times
