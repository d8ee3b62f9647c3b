"""The interface that the grid equation and its quadratic approximation share."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from hjb.filtering.riccati import DiscretizedModel
from hjb.models.scalar import Model
from hjb.pde.ghost_cells import GHOST_WIDTH
from hjb.solvers.moving_grid.geometry.coordinate_map import COORDINATE_MAP_SIZE
from hjb.solvers.moving_grid.integrator_state import IntegratorState
from hjb.solvers.moving_grid.value_grids import ValueGrids
from hjb.typing import Array


class Checkpoint(NamedTuple):
    """κ at a time node, with all that is needed to continue or to replay the integration exactly."""

    values: Array  # κ / cost_scale, with ghost cells
    state: IntegratorState
    cost_scale: float

    @property
    def cell_count(self) -> int:
        """The number of cells along each side of the grid."""
        return len(self.values) - 2 * GHOST_WIDTH


class KappaEquation(Protocol):
    """The evolution of κ over the time nodes of a discretised scalar model."""

    @property
    def model(self) -> Model:
        """The reference model."""

    @property
    def discretized_model(self) -> DiscretizedModel:
        """The coefficients, the observations and the reference filter on the time nodes."""

    @property
    def cutoff(self) -> float:
        """The largest κ that results report."""

    @property
    def cost_scale(self) -> float:
        """The largest κ that is computed accurately: the cutoff, plus a margin with learning."""

    @property
    def dtype(self) -> type:
        """The floating-point type of the grid values."""

    @property
    def ages(self) -> Array:
        """The number of the reference filter's memory times that have passed at each node."""

    def create_initial_checkpoint(self, cell_count: int) -> Checkpoint:
        """Return κ at the first node, after any observation there."""

    def advance(
        self,
        origin: Checkpoint,
        nodes: Array,
        stop: int,
        report: Callable[[int], None] | None = None,
        max_steps: float = math.inf,
    ) -> tuple[ValueGrids, Checkpoint]:
        """Integrate from `origin` to the node `stop`, and return κ at `nodes` and the final checkpoint.

        `report` is called with the current node from time to time. Raises `SolverError` once the step
        count, which continues from that of `origin`, exceeds `max_steps`.
        """

    def create_path_states(self, start: Checkpoint, path_count: int) -> Array:
        """Return opaque states for `advance_paths`, one for each path along axis 0, all equal to `start`."""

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
        """Integrate many observed paths from `start_node` to `nodes[-1]`, and return κ by path and node.

        Row `i` of `information_input` and of `mean` replaces that field of `discretized_model` for path
        `i`. With `keep_states`, `states` is updated in place, so that a later call can continue from it.
        """

    def compute_mean_deviations(self, grids: ValueGrids, costs: Array) -> Array:
        """Return the largest `q − q*` and `q* − q` on each set `{κ ≤ cost}`, by grid, side and cost."""


def assemble_path_grids(
    equation: KappaEquation, nodes: Array, mean: Array, values: Array, coordinate_maps: Array
) -> ValueGrids:
    """Return the result of `advance_paths`, given `values` and `coordinate_maps` by path and node."""
    return ValueGrids(
        values.reshape(-1, *values.shape[-2:]),
        coordinate_maps.reshape(-1, COORDINATE_MAP_SIZE),
        mean[:, nodes].ravel() + equation.model.level,
        np.tile(equation.discretized_model.variance[nodes], len(mean)),
        equation.cutoff,
    )
