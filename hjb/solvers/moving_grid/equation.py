"""The HJB equation of κ on the moving grid.

`GridEquation.advance` calls the compiled integrator in chunks that are short enough for Ctrl-C. Between
chunks it does what the integrator cannot: it changes the running cost, applies penalised observations,
takes semi-Lagrangian steps and raises errors.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bsde._support.threads import raise_if_cancelled
from hjb.data.observations import ScalarObservations
from hjb.errors import SolverError
from hjb.filtering.riccati import DiscretizedModel, count_memory_times
from hjb.models.penalty import Penalty
from hjb.models.scalar import Model
from hjb.pde.schemes import Order, Scheme
from hjb.pde.status import IntegrationStatus
from hjb.solvers.moving_grid.errors import MarginError, create_integration_error
from hjb.solvers.moving_grid.family import compute_mean_deviations
from hjb.solvers.moving_grid.geometry.coordinate_map import COORDINATE_MAP_SIZE, store_coordinate_map
from hjb.solvers.moving_grid.geometry.grid_control import EXPIRED_GRID_CONTROL
from hjb.solvers.moving_grid.geometry.remapping import (
    NO_MEASUREMENT_UPDATE,
    compute_measurement_update,
    remap_values,
)
from hjb.solvers.moving_grid.initial_condition import PriorCost, build_initial_values, build_prior_cost
from hjb.solvers.moving_grid.integrator import OutputBuffer, integrate, restore_state
from hjb.solvers.moving_grid.integrator_state import IntegratorState
from hjb.solvers.moving_grid.measurement.learning import normalize_grids
from hjb.solvers.moving_grid.measurement.penalized_update import PenalizedMeasurementUpdate
from hjb.solvers.moving_grid.protocol import Checkpoint
from hjb.solvers.moving_grid.restart import create_checkpoint, regrid_values, resume_from_grid
from hjb.solvers.moving_grid.running_cost import CostSchedule, create_cost_schedule
from hjb.solvers.moving_grid.scheme.workspace import allocate_workspace
from hjb.solvers.moving_grid.semi_lagrangian.step import BREAK_EVEN_STEPS, take_semi_lagrangian_step
from hjb.solvers.moving_grid.step_budget import StepBudget, estimate_step_work
from hjb.solvers.moving_grid.value_grids import ValueGrids
from hjb.typing import Array

_MAX_MINIMUM_AFTER_UPDATE = 0.5  # κ's minimum is zero, so a larger one means that the grid has missed the set


@dataclass(frozen=True, eq=False, kw_only=True)
class GridEquation:
    """The `KappaEquation` that is solved on the moving grid. That protocol documents the shared members.

    Attributes:
        cost_schedule: The running cost, divided by `cost_scale`.
        scheme: The discretisation.
        initial: The prior's cost, or one grid of κ from which to continue.
        has_source: Whether κ includes the data's likelihood, as it does with learning.
        penalized_update: Applies the discrete observations in place of the integrator, if they add a cost.
        semi_lagrangian: Whether to cross an interval between samples in one less accurate semi-Lagrangian
            step, if it would need many CFL-limited steps. It has no effect with a tabulated cost, a
            monotone scheme or a continuous path.
    """

    model: Model
    discretized_model: DiscretizedModel
    cutoff: float
    cost_scale: float
    dtype: type
    cost_schedule: CostSchedule
    scheme: Scheme
    initial: PriorCost | ValueGrids
    has_source: bool = False
    penalized_update: PenalizedMeasurementUpdate | None = None
    semi_lagrangian: bool = False

    @cached_property
    def ages(self) -> Array:
        return count_memory_times(self.discretized_model)

    def with_observations(self, information_input: Array, mean: Array) -> GridEquation:
        """Return the equation for another observed path, on which only these two arrays depend."""
        discretized_model = self.discretized_model._replace(information_input=information_input, mean=mean)
        equation = replace(self, discretized_model=discretized_model)
        vars(equation)["ages"] = self.ages  # share the cached property
        return equation

    def create_initial_checkpoint(self, cell_count: int) -> Checkpoint:
        if isinstance(self.initial, ValueGrids):
            return self.regrid_checkpoint(resume_from_grid(self, self.initial, 0), cell_count)
        order = self.scheme.order
        values, coordinate_map = build_initial_values(self.initial, cell_count, order, self.dtype)
        if self.penalized_update and self.penalized_update.find_next_node(-1) == 0:
            start = create_checkpoint(self, values, coordinate_map, 0)
            return start._replace(state=self._apply_penalized_update(values, start.state, cell_count))
        update = compute_measurement_update(self.discretized_model, 0, self.model.centered_prior)
        if update != NO_MEASUREMENT_UPDATE:
            coordinate_map = remap_values(
                values.copy(), coordinate_map, update, order, self.has_source, values
            )
        return create_checkpoint(self, values, coordinate_map, 0)

    def regrid_checkpoint(self, origin: Checkpoint, cell_count: int) -> Checkpoint:
        """Return the κ of `origin` on `cell_count` cells a side, and in this equation's cost scale.

        With a larger cost scale κ is extrapolated, and is accurate only once the filter has forgotten that.
        """
        if cell_count == origin.cell_count and math.isclose(self.cost_scale, origin.cost_scale):
            return origin
        values, coordinate_map = regrid_values(
            origin, cell_count, self.cost_scale, self.scheme.order, self.has_source
        )
        return create_checkpoint(self, values, coordinate_map, origin.state.node)

    def create_step_budget(self, origin: Checkpoint) -> StepBudget:
        """Return the step limits for grids of the size of `origin`."""
        work = estimate_step_work(origin.values, is_cost_tabulated=self.cost_schedule.is_tabulated)
        return StepBudget(self.ages, origin.cell_count, self.scheme.courant_fraction, work)

    def advance(
        self,
        origin: Checkpoint,
        nodes: Array,
        stop: int,
        report: Callable[[int], None] | None = None,
        max_steps: float = math.inf,
    ) -> tuple[ValueGrids, Checkpoint]:
        values = origin.values.copy()
        state = origin.state
        cell_count = origin.cell_count
        budget = self.create_step_budget(origin)
        workspace = allocate_workspace(values)
        output = _allocate_output(nodes, values)
        _record_output(output, values, state)
        discretized_model = self.discretized_model
        if self.penalized_update:
            discretized_model = self.penalized_update.remove_observations(discretized_model)

        fallback_node = -1  # the start of the last interval on which the semi-Lagrangian step failed
        while state.node < stop:
            raise_if_cancelled()
            cost = self.cost_schedule.get_step_cost(state.node, cell_count)
            update_node = (
                self.penalized_update.find_next_node(state.node) if self.penalized_update else stop + 1
            )
            chunk_stop = min(stop, update_node, self.cost_schedule.find_segment_end(state.node))
            max_interval_steps = BREAK_EVEN_STEPS if self._uses_semi_lagrangian else math.inf
            if state.node == fallback_node:
                chunk_stop = fallback_node + 1
                max_interval_steps = math.inf
            state_fields = integrate(
                values,
                state,
                chunk_stop,
                budget.count_chunk_steps(max_steps - state.step_count),
                max_interval_steps,
                discretized_model,
                self.scheme,
                cost,
                self.has_source,
                self.cost_scale,
                workspace,
                output,
            )
            state = restore_state(state_fields)

            if state.status == IntegrationStatus.STIFF:
                state, has_succeeded = take_semi_lagrangian_step(
                    values, state, discretized_model, cost, self.scheme.order, self.has_source
                )
                if not has_succeeded:
                    fallback_node = state.node
            step_limit = origin.state.step_count + budget.compute_step_limit(origin.state.node, state.node)
            if state.status != IntegrationStatus.RUNNING or state.step_count > min(max_steps, step_limit):
                raise self._create_error(state, cell_count)
            if state.node == update_node:
                state = self._apply_penalized_update(values, state, cell_count)
                _record_output(output, values, state)
            if report:
                report(state.node)
        return self._build_value_grids(output), Checkpoint(values, state, self.cost_scale)

    def create_path_states(self, start: Checkpoint, path_count: int) -> Array:
        checkpoints = np.empty(path_count, object)  # an array, so that a slice of it is a view
        checkpoints.fill(start)
        return checkpoints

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
        path_grids = []
        for path, origin in enumerate(states):
            equation = self.with_observations(information_input[path], mean[path])
            grids, end = equation.advance(origin, nodes, int(nodes[-1]))
            path_grids.append(grids)
            if keep_states:
                states[path] = end
        return ValueGrids.concatenate(path_grids)

    def compute_mean_deviations(self, grids: ValueGrids, costs: Array) -> Array:
        return compute_mean_deviations(grids, costs)

    @cached_property
    def _uses_semi_lagrangian(self) -> bool:
        return (
            self.semi_lagrangian
            and not self.cost_schedule.is_tabulated
            and not Order(self.scheme.order).is_monotone
            and not self.discretized_model.information.any()
        )

    def _apply_penalized_update(
        self, values: Array, state: IntegratorState, cell_count: int
    ) -> IntegratorState:
        """Apply the observation at `state.node` to `values`, in place, and return the new state."""
        assert self.penalized_update
        coordinate_map, min_outside_value = self.penalized_update.apply_update(
            values, state.coordinate_map, state.node, self.scheme.order
        )
        if self.has_source and min_outside_value <= self.cutoff / self.cost_scale:
            time = self.discretized_model.time_nodes[state.node]
            raise MarginError(f"the margin above the cutoff is too narrow at t = {time:g}")
        if math.isnan(min_outside_value) or not values.min() < _MAX_MINIMUM_AFTER_UPDATE:
            raise self._create_error(state._replace(status=IntegrationStatus.SET_LOST.value), cell_count)
        return state._replace(coordinate_map=coordinate_map, grid_control=EXPIRED_GRID_CONTROL)

    def _build_value_grids(self, output: OutputBuffer) -> ValueGrids:
        if self.has_source:
            normalize_grids(output.values, self.cost_scale / self.cutoff)
        return ValueGrids(
            output.values,
            output.coordinate_maps,
            self.discretized_model.mean[output.nodes] + self.model.level,
            self.discretized_model.variance[output.nodes],
            self.cutoff,
            margin=self.cost_scale - self.cutoff,
        )

    def _create_error(self, state: IntegratorState, cell_count: int) -> SolverError:
        time = self.discretized_model.time_nodes[state.node] + state.elapsed
        return create_integration_error(
            state.status, time, self.cutoff, cell_count, is_cost_tabulated=self.cost_schedule.is_tabulated
        )


def create_grid_equation(
    model: Model,
    penalty: Penalty,
    data: ScalarObservations,
    discretized_model: DiscretizedModel,
    scheme: Scheme,
    *,
    cutoff: float,
    margin: float,
    until: float,
    origin: ValueGrids | None,
    dtype: type,
) -> GridEquation:
    """Return the equation of κ up to `cutoff + margin`, given `data` up to the time `until`.

    `origin`, if given, is κ at the first node, and replaces the prior's cost.
    """
    cost_scale = cutoff + margin
    cost_schedule = create_cost_schedule(penalty, model, discretized_model, cost_scale)
    initial = build_prior_cost(model, penalty, cost_scale) if origin is None else origin
    penalized_update = None
    if not data.is_continuous and (penalty.learning or penalty.c_weight < math.inf):
        penalized_update = PenalizedMeasurementUpdate(
            model, penalty, data, discretized_model, until, cost_scale
        )
    return GridEquation(
        model=model,
        discretized_model=discretized_model,
        cutoff=cutoff,
        cost_scale=cost_scale,
        dtype=dtype,
        cost_schedule=cost_schedule,
        scheme=scheme,
        initial=initial,
        has_source=bool(penalty.learning),
        penalized_update=penalized_update,
    )


def _allocate_output(nodes: Array, values: Array) -> OutputBuffer:
    grids = np.empty((len(nodes), *values.shape), values.dtype)
    return OutputBuffer(nodes, grids, np.empty((len(nodes), COORDINATE_MAP_SIZE)))


def _record_output(output: OutputBuffer, values: Array, state: IntegratorState) -> None:
    """Store `values` in `output`, if `state.node` is one of its nodes."""
    index = output.nodes.searchsorted(state.node)
    if index < len(output.nodes) and output.nodes[index] == state.node:
        output.values[index] = values
        store_coordinate_map(state.coordinate_map, output.coordinate_maps[index])
