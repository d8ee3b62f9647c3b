"""The running cost γ over time, as the `StepCost` that the scheme takes.

A `StepCost` is a function of the offsets `(a − α, b − β)`, divided by the equation's cost scale.
"""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from hjb.filtering.coefficients import bisect_intervals, compute_sample_times
from hjb.filtering.riccati import DiscretizedModel, compute_forgetting_rate
from hjb.models.costs import CallableCost, QuadraticCost
from hjb.models.penalty import Penalty
from hjb.models.scalar import Model
from hjb.solvers.moving_grid.cost_sampling import AXIS_DIRECTIONS, RunningCostSampler
from hjb.solvers.moving_grid.scheme.controls import (
    EMPTY_COST_TABLE,
    ControlBounds,
    CostTable,
    CostWeights,
    StepCost,
)
from hjb.typing import Array

# A table's offsets are proportional to `sinh(n · spacing)`, with the spacing `max(factor / cells, minimum)`.
_SPACING_FACTOR = 1.2
_MIN_SPACING = 0.01
_UNIFORM_RANGE_RATIO = 8  # the offsets are nearly uniform up to `typical_offset` divided by this
_MAX_TABLE_COST = 1e4  # as a multiple of `RunningCostSampler.typical_cost`
# A decrease in the cost's slope counts as concavity beyond these fractions of that slope and of the largest.
_CONVEXITY_TOLERANCE = 1e-3
_ROUNDING_TOLERANCE = 1e-9
_UNUSED_WEIGHTS = CostWeights(1.0, 1.0, 0.0)  # a placeholder in a `StepCost` that has a table
_TIME_VARIATION_TOLERANCE = 5e-4  # of γ's relative change over an interval, times its length in memory times
_NEGLIGIBLE_COST = 1e-3  # as a multiple of the typical cost


class CostSchedule(ABC):
    """A running cost that is constant in time on each of a sequence of segments.

    Attributes:
        segment_ends: The node at which each segment ends.
    """

    is_tabulated: ClassVar[bool]
    segment_ends: Array

    @abstractmethod
    def get_step_cost(self, node: int, cell_count: int) -> StepCost:
        """Return the cost on the interval that starts at `node`, for a grid of `cell_count` cells a side."""

    def find_segment_end(self, node: int) -> int:
        """Return the node up to which the cost stays as it is on the interval that starts at `node`."""
        return int(self.segment_ends[self.segment_ends.searchsorted(node, side="right")])


def create_cost_schedule(
    penalty: Penalty, model: Model, discretized_model: DiscretizedModel, cost_scale: float
) -> CostSchedule:
    """Return the schedule of the running cost of `penalty`, divided by `cost_scale`."""
    quadratic_cost = penalty.running_cost.quadratic
    if quadratic_cost is not None:
        return QuadraticCostSchedule(quadratic_cost, model, discretized_model, cost_scale)
    return TabulatedCostSchedule(penalty.get_running_cost(CallableCost), model, discretized_model, cost_scale)


class QuadraticCostSchedule(CostSchedule):
    """A `QuadraticCost`. Only its bounds vary in time, because they are relative to α and β."""

    is_tabulated = False

    def __init__(
        self, cost: QuadraticCost, model: Model, discretized_model: DiscretizedModel, cost_scale: float
    ) -> None:
        cost.validate_bounds(model, _compute_midpoints(discretized_model))
        self._cost = cost
        self._alpha = discretized_model.alpha
        self._beta = discretized_model.beta
        self._weights = CostWeights(
            cost.alpha_weight / cost_scale, cost.beta_weight / cost_scale, cost.correlation
        )
        if cost.has_alpha_bounds:
            self.segment_ends = _find_segment_ends(self._beta, self._alpha)
        else:
            self.segment_ends = _find_segment_ends(self._beta)

    def get_step_cost(self, node: int, cell_count: int) -> StepCost:
        bounds = self._cost.get_offset_bounds(float(self._alpha[node]), float(self._beta[node]))
        return StepCost(self._weights, EMPTY_COST_TABLE, ControlBounds(*bounds))


class TabulatedCostSchedule(CostSchedule):
    """A user's γ, tabulated on demand at the midpoint of the last interval of each segment."""

    is_tabulated = True

    def __init__(
        self, cost: CallableCost, model: Model, discretized_model: DiscretizedModel, cost_scale: float
    ) -> None:
        self._sampler = RunningCostSampler(cost, model, discretized_model, cost_scale)
        self._midpoints = _compute_midpoints(discretized_model)
        probe_costs = self._sampler.evaluate_probes(self._midpoints)
        self.segment_ends = _find_segment_ends(
            discretized_model.beta, discretized_model.alpha, *probe_costs.T
        )
        self._latest: tuple[tuple[int, int], StepCost] | None = None

    def get_step_cost(self, node: int, cell_count: int) -> StepCost:
        end = self.find_segment_end(node)
        key = (end, cell_count)
        latest = self._latest  # read once: other threads may replace it
        if latest is None or latest[0] != key:
            latest = (key, self._tabulate_cost(float(self._midpoints[end - 1]), cell_count))
            self._latest = latest
        return latest[1]

    def _tabulate_cost(self, time: float, cell_count: int) -> StepCost:
        # The table is refined along with the grid, so that the error estimate covers both.
        spacing = max(_SPACING_FACTOR / cell_count, _MIN_SPACING)
        a_above, a_below, b_above, b_below = (
            self._choose_offsets(time, direction, spacing) for direction in AXIS_DIRECTIONS
        )
        a = np.concatenate([-a_below[::-1], [0], a_above])
        b = np.concatenate([-b_below[::-1], [0], b_above])
        costs = self._sampler.evaluate(time, *np.meshgrid(a, b, indexing="ij"))
        _validate_convexity("a", time, a, costs[:, len(b_below)])
        _validate_convexity("b", time, b, costs[len(a_below)])
        return StepCost(_UNUSED_WEIGHTS, CostTable(a, b, costs), ControlBounds(a[0], a[-1], b[0], b[-1]))

    def _choose_offsets(self, time: float, direction: Array, spacing: float) -> Array:
        """Return offsets along `direction`: uniform near zero, then geometric, and ending on any bound."""
        sampler = self._sampler
        typical_offset = sampler.find_max_offset(time, direction, sampler.typical_cost)
        if typical_offset == 0:
            return np.zeros(0)
        max_offset = sampler.find_max_offset(time, direction, _MAX_TABLE_COST * sampler.typical_cost)
        max_argument = math.asinh(_UNIFORM_RANGE_RATIO * max_offset / typical_offset)
        arguments = np.linspace(0, max_argument, math.ceil(max_argument / spacing) + 1)[1:]
        return np.sinh(arguments) * (max_offset / math.sinh(max_argument))


def refine_nodes_for_cost(
    cost: CallableCost, model: Model, discretized_model: DiscretizedModel, cost_scale: float
) -> Array:
    """Return the time nodes, bisected until γ may be held at its midpoint value on each interval."""
    sampler = RunningCostSampler(cost, model, discretized_model, cost_scale)
    forgetting_rate = compute_forgetting_rate(discretized_model)

    def is_too_long(starts: Array, ends: Array) -> Array:
        times = compute_sample_times(starts, ends)
        # Indexed by interval, time and probe.
        costs = sampler.evaluate_probes(times.ravel()).reshape(*times.shape, -1)
        changes = np.ptp(costs, axis=1) / (costs.max(axis=1) + _NEGLIGIBLE_COST * sampler.typical_cost)
        return changes.max(axis=1) * forgetting_rate * (ends - starts) > _TIME_VARIATION_TOLERANCE

    return bisect_intervals(discretized_model.time_nodes, is_too_long)


def _compute_midpoints(discretized_model: DiscretizedModel) -> Array:
    return (discretized_model.time_nodes[:-1] + discretized_model.time_nodes[1:]) / 2


def _find_segment_ends(*series: Array) -> Array:
    """Return the nodes that end each run of intervals on which all of `series` are constant."""
    has_changed = np.diff(np.column_stack(series), axis=0) != 0
    return np.append(np.flatnonzero(has_changed.any(axis=1)) + 1, len(series[0]))


def _validate_convexity(name: str, time: float, offsets: Array, costs: Array) -> None:
    slopes = np.diff(costs) / np.diff(offsets)
    tolerance = _CONVEXITY_TOLERANCE * np.abs(slopes[1:]) + _ROUNDING_TOLERANCE * np.abs(slopes).max(
        initial=0
    )
    if np.any(np.diff(slopes) < -tolerance):
        raise ValueError(f"γ(t, a, b) must be convex, but at t = {time:g} it is not convex in {name}")
