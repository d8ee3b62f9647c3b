"""Solve one time segment on finer and finer grids, until the error estimate meets the tolerance.

The filter forgets its initial state, and errors in κ decay at the same rate. Time is therefore split into
segments of several memory times, and each gets the grid that it needs. A resolution that is new to a segment
starts a little earlier, so that the error it inherits from a coarser grid has decayed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, cast

import numpy as np

from hjb.numerics.refinement import (
    Difference,
    ErrorEstimate,
    ResolutionController,
    ResolutionLimits,
    refine_until_converged,
)
from hjb.pde.status import SublevelSetLostError
from hjb.solvers.equation_factory import get_fixed_cell_count
from hjb.solvers.hybrid.error_estimation import GridSummary, estimate_grid_difference, summarize_grids
from hjb.solvers.hybrid.history import GridSegment, ProgressCallback
from hjb.solvers.hybrid.work import GridWorkBudget
from hjb.solvers.moving_grid.equation import GridEquation
from hjb.solvers.moving_grid.family import GridFamily
from hjb.solvers.moving_grid.protocol import Checkpoint, KappaEquation
from hjb.solvers.moving_grid.value_grids import ValueGrids
from hjb.solvers.problem import ScalarProblem, Settings
from hjb.solvers.solution import Statistic, compute_statistics
from hjb.typing import Array

WARMUP_AGE = 2.5  # memory times by which a new resolution starts early
_MAX_COMPARED_TIMES = 24  # in each segment
# Kinks and near-discontinuities in κ keep a high-order scheme well below its order on smooth solutions.
_HIGH_ORDER_LIMITS = ResolutionLimits(initial=32, maximum=512, convergence_rate=2.0)
_MONOTONE_LIMITS = ResolutionLimits(initial=64, maximum=2048, convergence_rate=0.85)
_ADVICE = "raise the penalty's weights, lower k or the cutoff, or use method='direct'"


class SegmentSolution(NamedTuple):
    """A solved time segment, with what the next one needs to continue from it.

    Attributes:
        grid: κ on the accepted grid, or on the guide. None if no grid could follow κ.
        error: The estimated error. NaN on a fixed grid.
        ends: κ at the segment's last time on each grid that was tried, by cell count.
        max_band_width: The width of the signal's widest band so far.
        summary: The accepted grid at the compared times. None without error control on the grid.
        estimate: The estimate from which `error` comes. None if `summary` is.
        verification: With learning, the same segment solved with twice the margin.
        is_guide: Whether the grid only guides trajectory refinement, to which `error` then applies.
    """

    grid: GridSegment | None
    error: float
    ends: dict[int, Checkpoint]
    max_band_width: float
    summary: GridSummary | None = None
    estimate: ErrorEstimate | None = None
    verification: SegmentSolution | None = None
    is_guide: bool = False


class SegmentRefiner(Protocol):
    """Finds a grid that meets the tolerance on a time segment."""

    def solve_segment(
        self, previous: SegmentSolution | None, nodes: Array, out: Array | None, budget: GridWorkBudget
    ) -> SegmentSolution:
        """Solve the segment that follows `previous`, or the first one.

        Args:
            previous: The preceding segment.
            nodes: The indices of the segment's output times among the equation's time nodes.
            out: Receives the values of the statistics, by statistic and time. None skips them.
            budget: The work that may be spent.

        Raises:
            SolverError: As soon as it is clear that no grid within `budget` meets the tolerance.
        """


class _RefinementLevel(NamedTuple):
    grid: GridSegment
    summary: GridSummary
    max_band_width: float


@dataclass(frozen=True, eq=False)
class GridRefiner:
    """A `SegmentRefiner` for one equation, and so for one margin above the cutoff."""

    problem: ScalarProblem
    equation: KappaEquation
    statistics: Sequence[Statistic]
    report: ProgressCallback

    def solve_segment(
        self, previous: SegmentSolution | None, nodes: Array, out: Array | None, budget: GridWorkBudget
    ) -> SegmentSolution:
        cell_count = get_fixed_cell_count(self.problem.settings)
        if cell_count is None:
            return self._refine_grid(previous, nodes, out, budget)
        start = self._create_start(previous, cell_count, budget)
        grid, _ = self._integrate(start, nodes, np.zeros(0, int), out, budget)
        return SegmentSolution(grid, math.nan, ends={grid.cell_count: grid.end}, max_band_width=0.0)

    def _refine_grid(
        self, previous: SegmentSolution | None, nodes: Array, out: Array | None, budget: GridWorkBudget
    ) -> SegmentSolution:
        aversion = self.problem.aversion
        controller = _create_controller(self.problem.settings, list(previous.ends) if previous else [])
        compared_rows = _select_compared_rows(len(nodes))
        end_time = float(self.equation.discretized_model.time_nodes[nodes[-1]])
        previous_width = previous.max_band_width if previous else 0.0
        ends: dict[int, Checkpoint] = {}

        def solve_at(cell_count: int) -> _RefinementLevel:
            budget.begin_level(cell_count, controller.required_resolution)
            start = self._create_start(previous, cell_count, budget)
            if ends:
                grid, compared = self._integrate(start, nodes, compared_rows, out, budget)
            else:  # the coarsest grid is never accepted, so it records only the compared times
                all_rows = np.arange(len(compared_rows))
                grid, compared = self._integrate(start, nodes[compared_rows], all_rows, None, budget)
            ends[cell_count] = grid.end
            summary = summarize_grids(compared, aversion)
            max_band_width = max(previous_width, float(summary.signal_widths.max()))
            return _RefinementLevel(grid, summary, max_band_width)

        def estimate_difference(coarse: _RefinementLevel, fine: _RefinementLevel) -> Difference:
            value = estimate_grid_difference(coarse.summary, fine.summary, aversion, fine.max_band_width)
            return Difference(value, end_time)

        convergence = refine_until_converged(
            solve_at, estimate_difference, controller, skip_on=SublevelSetLostError
        )
        accepted = convergence.fine
        estimate = convergence.estimate
        return SegmentSolution(
            accepted.grid, estimate.error, ends, accepted.max_band_width, accepted.summary, estimate
        )

    def _integrate(
        self, start: Checkpoint, nodes: Array, compared_rows: Array, out: Array | None, budget: GridWorkBudget
    ) -> tuple[GridSegment, ValueGrids]:
        """Integrate the segment once, and return it with its grids at `compared_rows`."""
        grid = GridSegment(self.equation, start, nodes, budget.max_steps)
        parts = []
        for first_row, block in grid.iterate_blocks(self.report):
            stop_row = first_row + len(block.mean)
            is_in_block = (compared_rows >= first_row) & (compared_rows < stop_row)
            parts.append(block.select_times(compared_rows[is_in_block] - first_row))
            if out is not None:
                times = self.equation.discretized_model.time_nodes[nodes[first_row:stop_row]]
                values = compute_statistics(self.problem, times, GridFamily(block), self.statistics)
                out[:, first_row:stop_row] = values
        budget.record_steps(grid.step_count)
        return grid, ValueGrids.concatenate(parts)

    def _create_start(
        self, previous: SegmentSolution | None, cell_count: int, budget: GridWorkBudget
    ) -> Checkpoint:
        """Return κ at the start of the segment, on a grid of `cell_count` cells a side."""
        if previous is None:
            return self.equation.create_initial_checkpoint(cell_count)
        equation = cast(GridEquation, self.equation)  # the quadratic method has only one segment
        previous_grid = previous.grid
        assert previous_grid is not None
        is_resolved = cell_count in previous.ends or cell_count < previous_grid.cell_count
        covers_margin = equation.cost_scale <= previous_grid.end.cost_scale
        if is_resolved and covers_margin and not previous.is_guide:
            return equation.regrid_checkpoint(previous.ends.get(cell_count, previous_grid.end), cell_count)

        # Integrate the end of the previous segment again. A guide's error is not controlled, so it is given
        # the whole segment in which to decay.
        ages = equation.ages[previous_grid.nodes]
        warmup_row = int(np.searchsorted(ages, ages[-1] - WARMUP_AGE)) - 1
        if warmup_row >= 0 and not previous.is_guide:
            origin = equation.regrid_checkpoint(previous_grid.create_checkpoint_at(warmup_row), cell_count)
        elif previous_grid.start.state.node > 0:
            origin = equation.regrid_checkpoint(previous_grid.start, cell_count)
        else:
            origin = equation.create_initial_checkpoint(cell_count)
        no_nodes = previous_grid.nodes[:0]
        _, end = equation.advance(
            origin, no_nodes, int(previous_grid.nodes[-1]), self.report, budget.max_steps
        )
        budget.record_steps(end.state.step_count)
        return end


def _create_controller(settings: Settings, previous_cell_counts: Sequence[int]) -> ResolutionController:
    """Return a controller that prefers the previous segment's resolutions, which need no warm-up."""
    tolerance = settings.effective_tolerance
    if settings.is_monotone:
        advice = f"use order {Settings().order}, {_ADVICE}"
        return ResolutionController(tolerance, _MONOTONE_LIMITS, advice, previous_cell_counts)
    return ResolutionController(tolerance, _HIGH_ORDER_LIMITS, _ADVICE, previous_cell_counts)


def _select_compared_rows(time_count: int) -> Array:
    """Return evenly spaced indices of output times, in increasing order. They include the last."""
    descending = np.linspace(time_count - 1, 0, min(time_count, _MAX_COMPARED_TIMES))
    return descending[::-1].round().astype(int)
