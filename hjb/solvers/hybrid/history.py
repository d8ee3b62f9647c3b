"""The history of a solve on grids: held in memory up to a limit, and beyond it replayed from checkpoints."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self, cast

import numpy as np

from hjb.expectations.family import Family
from hjb.filtering.riccati import DiscretizedModel
from hjb.pde.ghost_cells import GHOST_WIDTH
from hjb.solvers.equation_factory import create_equation_on, discretize_problem
from hjb.solvers.history import SegmentedHistory
from hjb.solvers.moving_grid.equation import GridEquation
from hjb.solvers.moving_grid.family import GridFamily
from hjb.solvers.moving_grid.geometry.coordinate_map import (
    COORDINATE_MAP_SIZE,
    load_coordinate_map,
    store_coordinate_map,
)
from hjb.solvers.moving_grid.protocol import Checkpoint, KappaEquation
from hjb.solvers.moving_grid.restart import create_checkpoint, resume_from_grid
from hjb.solvers.moving_grid.value_grids import ValueGrids
from hjb.solvers.problem import ScalarProblem
from hjb.solvers.trajectory.solver import TRAJECTORY_BLOCK_LENGTH, TrajectorySource
from hjb.typing import Array

MAX_RESIDENT_BYTES = 256_000_000
BLOCK_BYTES = 32_000_000

type ProgressCallback = Callable[[int], None]  # called with the current time node


class Segment(Protocol):
    """Consecutive output times that share one grid resolution."""

    @property
    def time_count(self) -> int: ...

    @property
    def cell_count(self) -> int:
        """The number of cells along each side of the grid, or 0 if there is no grid."""

    @property
    def step_count(self) -> int:
        """The number of time steps integrated so far."""

    @property
    def nbytes(self) -> int:
        """The size of the grids at all of the segment's times."""

    @property
    def block_length(self) -> int:
        """The number of times whose grids are in memory at once."""

    def get_grids(self, rows: Array) -> ValueGrids | None:
        """Return κ at some consecutive times of the segment, or None if there is no grid."""

    def release_memory(self) -> None:
        """Discard the grids that can be recomputed."""

    def to_stored(self) -> SavedSegment:
        """Return what a saved file holds of this segment."""


class GridSegment:
    """A `Segment` that integrates an equation from a checkpoint, and caches the most recent block.

    Args:
        equation: The equation to integrate.
        start: κ at or before the first output time.
        nodes: The indices of the output times among the equation's time nodes.
        max_steps: The step count beyond which the integration raises `SolverError`.
    """

    def __init__(
        self, equation: KappaEquation, start: Checkpoint, nodes: Array, max_steps: float = math.inf
    ) -> None:
        self.equation = equation
        self.nodes = nodes
        self.time_count = len(nodes)
        self.cell_count = start.cell_count
        self.nbytes = len(nodes) * start.values.nbytes
        self.block_length = len(nodes)
        if self.nbytes > MAX_RESIDENT_BYTES:
            # The square root bounds the number of checkpoints, of which there is one for each block.
            self.block_length = max(BLOCK_BYTES // start.values.nbytes, math.isqrt(len(nodes)))
        self._max_steps = max_steps
        # The integrator's state is reset, so that a saved result, which has only κ, replays the same numbers.
        reset_start = create_checkpoint(equation, start.values, start.state.coordinate_map, start.state.node)
        self._checkpoints = {0: reset_start}  # by the first row of the block that follows
        self._cached_block: tuple[int, ValueGrids] | None = None

    @property
    def start(self) -> Checkpoint:
        return self._checkpoints[0]

    @property
    def end(self) -> Checkpoint:
        """κ at the last time. It exists once every block has been computed."""
        return self._checkpoints[self.time_count]

    @property
    def step_count(self) -> int:
        return int(self._checkpoints[max(self._checkpoints)].state.step_count)

    def iterate_blocks(self, report: ProgressCallback | None = None) -> Iterator[tuple[int, ValueGrids]]:
        """Yield each block's first row and its grids."""
        for first_row in range(0, self.time_count, self.block_length):
            yield first_row, self._get_block(first_row, report)

    def get_grids(self, rows: Array) -> ValueGrids:
        block_starts = rows - rows % self.block_length
        parts = [
            _select_times(self._get_block(first_row), rows[block_starts == first_row] - first_row)
            for first_row in np.unique(block_starts).tolist()
        ]
        return parts[0] if len(parts) == 1 else ValueGrids.concatenate(parts)

    def create_checkpoint_at(self, row: int) -> Checkpoint:
        """Return a checkpoint from the grid at one output time."""
        return resume_from_grid(self.equation, self.get_grids(np.array([row])), int(self.nodes[row]))

    def release_memory(self) -> None:
        self._cached_block = None

    def to_stored(self) -> StoredSegment | SegmentCheckpoint:
        if self._cached_block is not None and self.block_length == self.time_count:
            _, grids = self._cached_block
            return StoredSegment(grids)
        start = self.start
        coordinate_map = np.empty(COORDINATE_MAP_SIZE)
        store_coordinate_map(start.state.coordinate_map, coordinate_map)
        time = float(self.equation.discretized_model.time_nodes[start.state.node])
        return SegmentCheckpoint(time, start.values, coordinate_map, start.cost_scale, self.time_count)

    def _get_block(self, first_row: int, report: ProgressCallback | None = None) -> ValueGrids:
        cached_block = self._cached_block  # read once, because another thread may release it
        if cached_block is not None and cached_block[0] == first_row:
            return cached_block[1]
        while first_row not in self._checkpoints:  # a loaded segment has only its first checkpoint
            self._get_block(max(self._checkpoints))
        nodes = self.nodes[first_row : first_row + self.block_length]
        origin = self._checkpoints[first_row]
        grids, end = self.equation.advance(origin, nodes, int(nodes[-1]), report, self._max_steps)
        self._checkpoints[first_row + len(nodes)] = end
        self._cached_block = first_row, grids
        return grids


def _select_times(block: ValueGrids, rows: Array) -> ValueGrids:
    """Return the whole block as it is, and a part of it as a copy, which does not keep the block alive."""
    return block if len(rows) == len(block.mean) else block.select_times(rows)


class _StaticSegment:
    """The base of a `Segment` that integrates nothing, and is its own saved form."""

    step_count = 0

    def release_memory(self) -> None:
        """Do nothing, since nothing could be recomputed."""

    def to_stored(self) -> Self:
        return self

    def restore(self, context: _ReplayContext, first_row: int, is_guide: bool) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class StoredSegment(_StaticSegment):
    """A `Segment` whose grids are all in memory."""

    grids: ValueGrids

    @property
    def time_count(self) -> int:
        return len(self.grids.mean)

    @property
    def cell_count(self) -> int:
        return self.grids.values.shape[1] - 2 * GHOST_WIDTH

    @property
    def nbytes(self) -> int:
        return self.grids.values.nbytes

    @property
    def block_length(self) -> int:
        return self.time_count

    def get_grids(self, rows: Array) -> ValueGrids:
        return _select_times(self.grids, rows)


@dataclass(frozen=True, eq=False)
class GridlessSegment(_StaticSegment):
    """A `Segment` on which no grid could follow κ."""

    time_count: int
    cell_count = 0
    nbytes = 0
    block_length = 0

    def get_grids(self, rows: Array) -> None:
        return None


@dataclass(frozen=True, eq=False)
class SegmentCheckpoint:
    """The saved form of a `GridSegment` whose grids are not in memory: κ at its start.

    Attributes:
        time: The time of the checkpoint.
        values: The grid of `κ / cost_scale`.
        coordinate_map: The parameters of the grid's coordinate map.
        cost_scale: The cutoff plus the margin.
        time_count: The number of output times that follow.
    """

    time: float
    values: Array
    coordinate_map: Array
    cost_scale: float
    time_count: int

    def restore(self, context: _ReplayContext, first_row: int, is_guide: bool) -> GridSegment:
        equation = context.get_equation(self.cost_scale, is_guide)
        time_nodes = equation.discretized_model.time_nodes
        start_node = int(time_nodes.searchsorted(self.time))
        nodes = time_nodes.searchsorted(context.times[first_row : first_row + self.time_count])
        start = create_checkpoint(equation, self.values, load_coordinate_map(self.coordinate_map), start_node)
        return GridSegment(equation, start, nodes)


type SavedSegment = StoredSegment | GridlessSegment | SegmentCheckpoint


class _ReplayContext:
    """The equations that loaded checkpoints share. Each is built on demand, as it may call the user's γ."""

    def __init__(self, problem: ScalarProblem, times: Array) -> None:
        # A replay never goes back to the prior, whose cost may be a function that was not saved.
        empty = np.zeros(0)
        self._problem = replace(problem, initial_grid=ValueGrids(empty, empty, empty, empty, problem.cutoff))
        self._equations: dict[tuple[float, bool], KappaEquation] = {}
        self.times = times

    @cached_property
    def _discretized_model(self) -> DiscretizedModel:
        return discretize_problem(self._problem, self.times)

    def get_equation(self, cost_scale: float, is_guide: bool) -> KappaEquation:
        key = cost_scale, is_guide
        if key not in self._equations:
            margin = cost_scale - self._problem.cutoff
            equation = create_equation_on(self._problem, self._discretized_model, margin)
            if is_guide:
                equation = replace(cast(GridEquation, equation), semi_lagrangian=True)
            self._equations[key] = equation
        return self._equations[key]


class HybridHistory(SegmentedHistory):
    """The history of a solve on grids.

    The first segments stay in memory, up to `MAX_RESIDENT_BYTES`. Of the others, only the most recently used
    does. Where a segment's grid is only a guide, or is absent, its families come from `source`.
    """

    def __init__(self, mean: Array, variance: Array, source: TrajectorySource | None) -> None:
        self.mean = mean
        self.variance = variance
        self.segments: list[Segment] = []
        self._source = source
        self._guide_flags: list[bool] = []
        self._total_bytes = 0
        self._resident_count = 0
        self._recent_segment: Segment | None = None

    @property
    def cell_count(self) -> int:
        return max(segment.cell_count for segment in self.segments)

    @property
    def step_count(self) -> int:
        return sum(segment.step_count for segment in self.segments)

    @property
    def is_local(self) -> bool:
        return any(segment.cell_count == 0 for segment in self.segments)

    @property
    def description(self) -> str:
        if self.cell_count == 0:
            return "optimised trajectories alone"
        refinement = " with trajectory refinement" if any(self._guide_flags) else ""
        return f"{self.cell_count} × {self.cell_count} cells{refinement}"

    @property
    def segment_lengths(self) -> Sequence[int]:
        return [segment.time_count for segment in self.segments]

    def append(self, segment: Segment, is_guide: bool) -> None:
        """Add the next segment. `is_guide` says that its bounds need trajectory refinement."""
        self.segments.append(segment)
        self._guide_flags.append(is_guide)
        self._total_bytes += segment.nbytes
        if self._total_bytes <= MAX_RESIDENT_BYTES:
            self._resident_count += 1
        self._mark_as_used(len(self.segments) - 1)

    def get_block_length(self, segment_index: int) -> int:
        if self._guide_flags[segment_index]:
            return TRAJECTORY_BLOCK_LENGTH
        return self.segments[segment_index].block_length

    def create_family(self, segment_index: int, rows: Array) -> Family:
        self._mark_as_used(segment_index)
        grids = self.segments[segment_index].get_grids(rows)
        grid_family = None if grids is None else GridFamily(grids)
        if grid_family is not None and not self._guide_flags[segment_index]:
            return grid_family
        assert self._source is not None
        return self._source.create_family(self.segment_starts[segment_index] + rows, grid_family)

    def to_stored(self) -> StoredHybridHistory:
        segments = [segment.to_stored() for segment in self.segments]
        return StoredHybridHistory(self.mean, self.variance, segments, self._guide_flags)

    def _mark_as_used(self, segment_index: int) -> None:
        """Release the previous non-resident segment, if this is another one."""
        segment = self.segments[segment_index]
        if segment_index < self._resident_count or segment is self._recent_segment:
            return
        if self._recent_segment is not None:
            self._recent_segment.release_memory()
        self._recent_segment = segment


@dataclass(frozen=True, eq=False)
class StoredHybridHistory:
    """The saved form of a `HybridHistory`. `guide_flags` has an entry for each of `segments`."""

    mean: Array
    variance: Array
    segments: Sequence[SavedSegment]
    guide_flags: Sequence[bool]

    def restore(self, problem: ScalarProblem, times: Array) -> HybridHistory:
        history = HybridHistory(self.mean, self.variance, TrajectorySource(problem, times))
        context = _ReplayContext(problem, times)
        first_row = 0
        for segment, is_guide in zip(self.segments, self.guide_flags, strict=True):
            history.append(segment.restore(context, first_row, is_guide), is_guide)
            first_row += segment.time_count
        return history
