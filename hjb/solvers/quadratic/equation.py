"""The quadratic approximation of κ as a `KappaEquation`, and the quadratic expansion of its costs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hjb.filtering.riccati import DiscretizedModel, count_memory_times
from hjb.models.penalty import Penalty
from hjb.models.scalar import Model
from hjb.solvers.moving_grid.geometry.coordinate_map import (
    COORDINATE_MAP_SIZE,
    load_coordinate_map,
    store_coordinate_map,
)
from hjb.solvers.moving_grid.geometry.remapping import compute_measurement_update
from hjb.solvers.moving_grid.initial_condition import PriorCost, build_prior_cost, estimate_support_radii
from hjb.solvers.moving_grid.protocol import Checkpoint, assemble_path_grids
from hjb.solvers.moving_grid.restart import create_checkpoint, resume_from_grid
from hjb.solvers.moving_grid.running_cost import CostSchedule, create_cost_schedule
from hjb.solvers.moving_grid.scheme.controls import StepCost
from hjb.solvers.moving_grid.value_grids import ValueGrids
from hjb.solvers.quadratic.ellipse import (
    PARABOLOID,
    SymmetricMatrix,
    compute_ellipse_deviations,
    create_initial_map,
    propagate_maps,
)
from hjb.typing import Array

_TABLE_CELL_COUNT = 64  # a user's γ is tabulated as finely as for a grid of this size
_PRIOR_STEP = 1e-3  # the finite-difference step, as a fraction of the radius of the prior's set
_STENCIL = np.array([-1, 0, 1])


@dataclass(frozen=True, eq=False, kw_only=True)
class QuadraticApproximation:
    """The `KappaEquation` that evolves an ellipse in place of a grid. That protocol documents the members.

    Every grid that it returns is `PARABOLOID`, whatever cell count is requested. Its step count stays zero.

    Attributes:
        cost_schedule: The running cost, divided by `cutoff`.
        initial: The prior's cost, or one ellipse from which to continue.
    """

    model: Model
    discretized_model: DiscretizedModel
    cutoff: float
    cost_schedule: CostSchedule
    initial: PriorCost | ValueGrids

    @property
    def cost_scale(self) -> float:
        return self.cutoff

    @property
    def dtype(self) -> type:
        return PARABOLOID.dtype.type

    @cached_property
    def ages(self) -> Array:
        return count_memory_times(self.discretized_model)

    def create_initial_checkpoint(self, cell_count: int) -> Checkpoint:
        if isinstance(self.initial, ValueGrids):
            return resume_from_grid(self, self.initial, 0)
        update = compute_measurement_update(self.discretized_model, 0, self.model.centered_prior)
        coordinate_map = create_initial_map(_estimate_prior_shape(self.initial), update)
        return create_checkpoint(self, PARABOLOID, coordinate_map, 0)

    def advance(
        self,
        origin: Checkpoint,
        nodes: Array,
        stop: int,
        report: Callable[[int], None] | None = None,
        max_steps: float = math.inf,
    ) -> tuple[ValueGrids, Checkpoint]:
        states = self.create_path_states(origin, 1)
        information_input = self.discretized_model.information_input[None]
        mean = self.discretized_model.mean[None]
        coordinate_maps = self._propagate(states, origin.state.node, stop, nodes, information_input, mean)
        values = np.repeat(PARABOLOID[None], len(nodes), axis=0)
        grids = assemble_path_grids(self, nodes, mean, values, coordinate_maps)
        return grids, create_checkpoint(self, PARABOLOID, load_coordinate_map(states[0]), stop)

    def create_path_states(self, start: Checkpoint, path_count: int) -> Array:
        stored_map = np.empty(COORDINATE_MAP_SIZE)
        store_coordinate_map(start.state.coordinate_map, stored_map)
        return np.repeat(stored_map[None], path_count, axis=0)

    def advance_paths(
        self,
        states: Array,
        start_node: int,
        nodes: Array,
        information_input: Array,
        mean: Array,
        *,
        keep_states: bool,
    ) -> ValueGrids:
        coordinate_maps = self._propagate(states, start_node, int(nodes[-1]), nodes, information_input, mean)
        values = np.broadcast_to(PARABOLOID, (len(states) * len(nodes), *PARABOLOID.shape))
        return assemble_path_grids(self, nodes, mean, values, coordinate_maps)

    def compute_mean_deviations(self, grids: ValueGrids, costs: Array) -> Array:
        deviations = compute_ellipse_deviations(grids.coordinate_maps, np.sqrt(costs / grids.cutoff))
        deviations *= np.sqrt(grids.variance)[:, None, None]
        return deviations

    def _propagate(
        self, states: Array, node: int, stop: int, nodes: Array, information_input: Array, mean: Array
    ) -> Array:
        """Advance `states` in place from `node` to `stop`, and return the stored maps at `nodes`, by path."""
        output_maps = np.repeat(states[:, None], len(nodes), axis=1)  # `nodes` may include `node` itself
        while node < stop:
            inverse_weights = _invert_step_cost(self.cost_schedule.get_step_cost(node, _TABLE_CELL_COUNT))
            end = min(stop, self.cost_schedule.find_segment_end(node))
            propagate_maps(
                states,
                node,
                end,
                self.discretized_model,
                information_input,
                mean,
                inverse_weights,
                nodes,
                output_maps,
            )
            node = end
        return output_maps


def create_quadratic_equation(
    model: Model,
    penalty: Penalty,
    discretized_model: DiscretizedModel,
    *,
    cutoff: float,
    origin: ValueGrids | None,
) -> QuadraticApproximation:
    """Return the approximation of κ. `origin`, if given, is its ellipse at the first node."""
    return QuadraticApproximation(
        model=model,
        discretized_model=discretized_model,
        cutoff=cutoff,
        cost_schedule=create_cost_schedule(penalty, model, discretized_model, cutoff),
        initial=build_prior_cost(model, penalty, cutoff) if origin is None else origin,
    )


def _estimate_prior_shape(cost: PriorCost) -> SymmetricMatrix:
    """Return `S` at the first time, by finite differences of the prior's cost."""
    radii = estimate_support_radii(cost)
    y = _PRIOR_STEP * min(radii.y_below, radii.y_above) * _STENCIL
    v = _PRIOR_STEP * min(radii.v_below, radii.v_above) * _STENCIL
    return _invert_sampled_cost(y, v, cost(*np.meshgrid(y, v, indexing="ij")))


def _invert_step_cost(cost: StepCost) -> SymmetricMatrix:
    """Return `W⁻¹`. The bounds on a control are ignored, unless they fix it at zero."""
    table = cost.table
    if table.cost.size:
        a_indices = np.clip(table.a.searchsorted(0) + _STENCIL, 0, len(table.a) - 1)
        b_indices = np.clip(table.b.searchsorted(0) + _STENCIL, 0, len(table.b) - 1)
        return _invert_sampled_cost(
            table.a[a_indices], table.b[b_indices], table.cost[np.ix_(a_indices, b_indices)]
        )
    bounds = cost.bounds
    a_weight = cost.weights.a_weight if bounds.a_low < bounds.a_high else math.inf
    b_weight = cost.weights.b_weight if bounds.b_low < bounds.b_high else math.inf
    return _invert_weights(a_weight, b_weight, cost.weights.correlation)


def _invert_sampled_cost(first_offsets: Array, second_offsets: Array, costs: Array) -> SymmetricMatrix:
    """Return the inverse of the quadratic form that fits `costs`, sampled on 3 × 3 offsets about zero."""
    first_weight = _fit_weight(first_offsets, costs[:, 1])
    second_weight = _fit_weight(second_offsets, costs[1])
    if not min(first_weight, second_weight) > 0:
        raise ValueError(
            "the quadratic method needs costs with a positive second derivative at the reference model: "
            "use method='grid'"
        )
    if math.inf in (first_weight, second_weight):
        return _invert_weights(first_weight, second_weight, 0.0)
    mixed_difference = costs[0, 0] + costs[2, 2] - costs[0, 2] - costs[2, 0]
    cross_weight = mixed_difference / (2 * np.ptp(first_offsets) * np.ptp(second_offsets))
    correlation = cross_weight / math.sqrt(first_weight) / math.sqrt(second_weight)
    return _invert_weights(first_weight, second_weight, correlation)


def _fit_weight(offsets: Array, costs: Array) -> float:
    """Fit `w` in `costs ≈ w · offsets²`. It is infinite for a known parameter, whose offsets are 0."""
    return costs.sum() / (offsets @ offsets) if offsets.any() else math.inf


def _invert_weights(first: float, second: float, correlation: float) -> SymmetricMatrix:
    """Invert the matrix with the diagonal `(first, second)`, either of which may be infinite."""
    scale = 1 if math.inf in (first, second) else 1 / (1 - correlation**2)
    cross = -scale * correlation / math.sqrt(first * second)
    return SymmetricMatrix(float(scale / first), float(cross), float(scale / second))
