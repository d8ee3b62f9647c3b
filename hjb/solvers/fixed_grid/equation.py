"""Time integration of κ on a fixed box in `w`, and its conversion to the moving grid's representation."""

from collections.abc import Iterator

import numpy as np

from hjb.errors import SolverError
from hjb.filtering.riccati import DiscretizedModel
from hjb.models.scalar import Model
from hjb.pde.axes import Axis
from hjb.pde.ghost_cells import GHOST_WIDTH, MAX_VALUE
from hjb.pde.grid_interpolation import GridInterpolant
from hjb.pde.integrator import CartesianIntegrator
from hjb.pde.schemes import DEFAULT_ORDER, Scheme
from hjb.pde.status import SublevelSetLostError
from hjb.solvers.fixed_grid.hamiltonian import PARAMETER_COUNT, PARAMETERS, evaluate_hamiltonian, store_cost
from hjb.solvers.moving_grid.geometry.coordinate_map import COORDINATE_MAP_SIZE, store_coordinate_map
from hjb.solvers.moving_grid.initial_condition import PriorCost, build_initial_values
from hjb.solvers.moving_grid.running_cost import CostSchedule
from hjb.solvers.moving_grid.value_grids import ValueGrids
from hjb.typing import Array

_OUTPUT_CELL_COUNT = 96  # along each side of an output grid
_OUTPUT_DTYPE = np.float32
_MAX_STORED_BYTES = 2_000_000_000


class FixedGridEquation:
    """The HJB equation of `κ / cutoff` on a box whose sides are all exploding.

    Args:
        model: The reference model.
        discretized_model: Its coefficients and its filter at the time nodes.
        prior_cost: `κ₀ / cutoff` as a function of the moving grid's coordinates `(y, v)`.
        cost_schedule: A quadratic running cost, divided by the cutoff.
        w1_axis: The axis of `w₁`.
        w2_axis: The axis of `w₂`.
        cutoff: The cost up to which κ is solved.
    """

    def __init__(
        self,
        model: Model,
        discretized_model: DiscretizedModel,
        prior_cost: PriorCost,
        cost_schedule: CostSchedule,
        w1_axis: Axis,
        w2_axis: Axis,
        cutoff: float,
    ) -> None:
        self._model = model
        self._discretized_model = discretized_model
        self._prior_cost = prior_cost
        self._cost_schedule = cost_schedule
        self._w1_axis = w1_axis
        self._w2_axis = w2_axis
        self._axes = (w2_axis, w1_axis)
        self._cutoff = cutoff
        self._w2, self._w1 = np.meshgrid(w2_axis.points, w1_axis.points, indexing="ij")
        # ∫c dY at each node, including any observation at that node.
        interval_inputs = discretized_model.information_input * np.diff(discretized_model.time_nodes)
        self._input_integrals = np.cumsum(
            np.append(0.0, interval_inputs) + discretized_model.observation_input
        )

    def solve(self, scheme: Scheme, output_nodes: Array) -> ValueGrids:
        """Return κ at `output_nodes`, resampled on fitted grids so that `GridFamily` can search it."""
        discretized_model = self._discretized_model
        side_length = _OUTPUT_CELL_COUNT + 2 * GHOST_WIDTH
        output_count = len(output_nodes)
        max_output_count = _MAX_STORED_BYTES // (np.dtype(_OUTPUT_DTYPE).itemsize * side_length**2)
        if output_count > max_output_count:
            raise ValueError(
                f"a box stores κ at {max_output_count:,} times at most, not {output_count:,}: choose times="
            )
        grids = np.empty((output_count, side_length, side_length), _OUTPUT_DTYPE)
        coordinate_maps = np.empty((output_count, COORDINATE_MAP_SIZE))
        index = 0
        for node, values in enumerate(self._iterate_values(scheme)):
            self._check_sublevel_set(values, node)
            if index < output_count and node == output_nodes[index]:
                self._resample(values, node, grids[index], coordinate_maps[index])
                index += 1
        mean = discretized_model.mean[output_nodes] + self._model.level
        return ValueGrids(
            grids, coordinate_maps, mean, discretized_model.variance[output_nodes], self._cutoff
        )

    def _iterate_values(self, scheme: Scheme) -> Iterator[Array]:
        """Yield the values at each node, after any observation there. The array may be reused."""
        time_nodes = self._discretized_model.time_nodes
        integrator = CartesianIntegrator(
            evaluate_hamiltonian,
            self._axes,
            scheme,
            parameters=np.zeros(PARAMETER_COUNT),
            ceiling=MAX_VALUE,
            level=1.0,
            is_confined=True,
        )
        parameters = integrator.parameters.view(PARAMETERS)[0]  # shares its memory
        max_step = (time_nodes[-1] - time_nodes[0]) / self._w2_axis.cells
        values = self._compute_initial_values()
        yield values
        for node, duration in enumerate(np.diff(time_nodes)):
            self._store_parameters(node, parameters)
            try:
                integrator.advance(values, 0.0, duration, max_step)
            except SublevelSetLostError:
                raise self._create_small_box_error(node + 1, _describe_reached_sides(values)) from None
            except SolverError as error:
                raise self._create_coarse_grid_error(node + 1) from error
            values = self._apply_observation(values, node + 1)
            yield values

    def _store_parameters(self, node: int, record: np.void) -> None:
        """Set the Hamiltonian's parameters for the interval that starts at `node`."""
        discretized_model = self._discretized_model
        record["alpha"] = discretized_model.alpha[node]
        record["beta"] = discretized_model.beta[node]
        record["information"] = discretized_model.information[node]
        record["information_input"] = discretized_model.information_input[node]
        record["input_integral"] = self._input_integrals[node]
        store_cost(self._cost_schedule.get_step_cost(node, self._w2_axis.cells), record)

    def _compute_initial_values(self) -> Array:
        """Return the prior's normalised cost at each cell, after any observation at the first node."""
        model = self._model
        prior_precision = self._w2 - self._discretized_model.observation_information[0]
        is_valid = prior_precision > 0
        precision = prior_precision[is_valid]
        # The prior cost takes `y = (q − q*) / √R` and `v = log(R* / R)`, for the reference `q*, R*`.
        y = (self._w1[is_valid] / precision - (model.mean - model.level)) * np.sqrt(precision)
        v = np.log(model.variance * precision)
        values = np.full(is_valid.shape, MAX_VALUE)
        values[is_valid] = np.minimum(self._prior_cost(y, v), MAX_VALUE)
        return values

    def _apply_observation(self, values: Array, node: int) -> Array:
        """Return the values after any observation at `node`, which raises `w₂` and leaves `w₁` unchanged."""
        information = self._discretized_model.observation_information[node]
        if not information:
            return values
        is_row_shifted_out = self._w2_axis.points + information > self._w2_axis.high
        if (values[is_row_shifted_out] <= 1).any():
            raise self._create_small_box_error(node, "high side in w₂")
        return np.minimum(GridInterpolant(values, self._axes)(self._w2 - information, self._w1), MAX_VALUE)

    def _check_sublevel_set(self, values: Array, node: int) -> None:
        """Raise `SolverError` unless the box contains the set `κ ≤ cutoff` and the reference filter."""
        reached_sides = _describe_reached_sides(values)
        if reached_sides:
            raise self._create_small_box_error(node, reached_sides)
        w1, w2 = self._get_reference_state(node)
        if not (self._w1_axis.low < w1 < self._w1_axis.high and self._w2_axis.low < w2 < self._w2_axis.high):
            raise self._create_small_box_error(node, "edge")
        if values.min() > 1:
            raise self._create_coarse_grid_error(node)

    def _resample(self, values: Array, node: int, out_grid: Array, out_coordinate_map: Array) -> None:
        """Interpolate `values` onto a grid fitted to the sublevel set, and store it and its map."""
        interpolant = GridInterpolant(values, self._axes)
        mean = self._discretized_model.mean[node]
        variance = self._discretized_model.variance[node]

        def interpolate_cost(y: Array, v: Array) -> Array:
            precision = np.exp(v) / variance
            m = mean * precision + y * np.sqrt(precision)
            return np.maximum(interpolant(precision, m - self._input_integrals[node]), 0)

        reference_cost = interpolate_cost(np.zeros(1), np.zeros(1))[0]
        if reference_cost > 1:
            raise self._create_coarse_grid_error(node)
        try:
            out_grid[:], coordinate_map = build_initial_values(
                interpolate_cost, _OUTPUT_CELL_COUNT, DEFAULT_ORDER, _OUTPUT_DTYPE
            )
        except SolverError:
            raise self._create_coarse_grid_error(node) from None
        store_coordinate_map(coordinate_map, out_coordinate_map)

    def _get_reference_state(self, node: int) -> tuple[float, float]:
        """Return `(w₁, w₂)` of the reference filter."""
        precision = 1 / self._discretized_model.variance[node]
        return self._discretized_model.mean[node] * precision - self._input_integrals[node], precision

    def _create_small_box_error(self, node: int, sides: str) -> SolverError:
        w1, w2 = self._get_reference_state(node)
        time = self._discretized_model.time_nodes[node]
        return SolverError(
            f"the set κ ≤ {self._cutoff:g} reaches the box's {sides} by t = {time:g}, when the reference "
            f"filter is at w = ({w1:.4g}, {w2:.4g}). Widen the box, lower the cutoff, or use hjb.solve"
        )

    def _create_coarse_grid_error(self, node: int) -> SolverError:
        time = self._discretized_model.time_nodes[node]
        return SolverError(
            f"the box's cells do not resolve the set κ ≤ {self._cutoff:g} by t = {time:g}. "
            "Use more cells or a smaller box, or use hjb.solve"
        )


def _describe_reached_sides(values: Array) -> str:
    """Return the names of the sides that the set `κ ≤ cutoff` reaches, or an empty string."""
    sides = {
        "low side in w₁": values[:, 0],
        "high side in w₁": values[:, -1],
        "low side in w₂": values[0],
        "high side in w₂": values[-1],
    }
    return " and ".join(name for name, side_values in sides.items() if side_values.min() <= 1)
