"""The interface between a filter and the trajectory optimiser."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hjb.filtering.riccati import DiscretizedModel
from hjb.models.scalar import Model
from hjb.models.vector import VectorModel
from hjb.solvers.trajectory.augmented_lagrangian import Optimizer, StartBatch, build_optimizer
from hjb.solvers.trajectory.lbfgs import ControlDomain, LbfgsWorkspace, allocate_workspace
from hjb.solvers.trajectory.objectives import POINT_SIZE, TerminalPoint, TrajectoryObjective
from hjb.solvers.trajectory.time_mesh import (
    add_jumps,
    bisect_steps,
    check_step_count,
    find_jump_threshold,
    measure_memory,
    transfer_controls,
)
from hjb.typing import Array

_MIN_RANDOM_MEMORY = 0.3  # memory times: the fastest decay of a random direction into the past
_RANDOM_WAVE_COUNT = 3

_INTERPRETED_OPTIMIZER = build_optimizer(
    simulate=lambda problem, controls: problem.simulate(controls),
    compute_gradient=lambda problem, *arguments: problem.compute_gradient(*arguments),
    jit=lambda function: function,
)


class LocalOptimum(NamedTuple):
    """A local optimum of `problem`. A lower `merit` is better, and an infinite one is infeasible."""

    problem: ControlProblem
    controls: Array
    duals: Array  # the fields of `Duals`
    merit: float
    point: TerminalPoint
    is_converged: bool


class Rays(NamedTuple):
    """A row of controls, and its terminal point, for each of several directions from the center."""

    controls: Array
    points: Array


class ModelSample(NamedTuple):
    """Cheap models that cover the set: their terminal `points`, and their controls by index.

    Models with the same entry in `groups` are alike, and the entries are sorted.
    """

    points: Array
    groups: Array
    get_controls: Callable[[Array], Array]


class ControlProblem(ABC):
    """A filter whose prior and parameter paths are controls, on a window that ends at the output time.

    Controls are a flat vector of the rows that `time_mesh` describes. They are scaled so that the cost, as a
    fraction of the budget, is about their squared distance from `domain.center`.
    """

    time_nodes: Array
    ages: Array  # of each node, in memory times before the output time
    is_observed: Array  # whether each node has a discrete observation
    includes_prior: bool  # whether the window extends to the start of the data
    path_column_count: int  # the controls in each row that belong to the step, and not to an observation
    max_step_count: int
    domain: ControlDomain
    cost_offset = 0.0  # subtracted from the cost: with learning, its minimum

    @abstractmethod
    def simulate(self, controls: Array) -> TerminalPoint:
        """Run the filter, and return its terminal point."""

    @abstractmethod
    def compute_gradient(self, weights: TerminalPoint, gradient: Array, curvature: Array) -> None:
        """Run the adjoint of the last `simulate`, as `build_optimizer` describes."""

    @abstractmethod
    def remesh(self, time_nodes: Array) -> ControlProblem:
        """Return the same problem on a refinement of its mesh."""

    @abstractmethod
    def build_model(self, controls: Array) -> Model | VectorModel:
        """Return the model of these controls. Before the window it is the reference model."""

    @abstractmethod
    def build_extra_directions(self, cost: float) -> Array:
        """Return rows of directions to optima of about `cost` that the linearised filter does not show."""

    def adjust_directions(self, directions: Array) -> Array:
        """Return `directions`, moved off any saddle that the parametrisation of the controls creates."""
        return directions

    def get_optimizer(self) -> tuple[Optimizer, Any]:
        """Return the optimiser, and the first argument of its functions."""
        return _INTERPRETED_OPTIMIZER, self

    def draw_random_directions(self, rng: np.random.Generator, count: int) -> Array:
        """Return `count` smooth random paths that decay into the past, each at its own rate."""
        duration = np.ptp(self.time_nodes) or 1.0
        ages = self.ages + (self.time_nodes[-1] - self.time_nodes) / duration  # even if nothing is forgotten
        exponents = rng.uniform(0.2, 1, (count, 1))
        memories = _MIN_RANDOM_MEMORY * (max(ages[0], 1.0) / _MIN_RANDOM_MEMORY) ** exponents
        envelopes = np.exp(-ages / memories)
        envelopes[:, 1:] *= np.sqrt(np.diff(self.time_nodes))
        envelopes[:, 1:] /= np.linalg.norm(envelopes[:, 1:], axis=1, keepdims=True) + 1e-300
        frequencies = np.pi / 2 * np.arange(_RANDOM_WAVE_COUNT)
        waves = np.cos((ages / memories)[:, :, None] * frequencies) * envelopes[:, :, None]
        column_count = len(self.domain.center) // len(self.time_nodes)
        paths = waves @ rng.standard_normal((count, _RANDOM_WAVE_COUNT, column_count))
        return self.adjust_directions(paths.reshape(count, -1) * (self.domain.lower < self.domain.upper))

    @cached_property
    def workspace(self) -> LbfgsWorkspace:
        """The optimiser's vectors for this mesh."""
        return allocate_workspace(len(self.domain.center))

    def as_rows(self, controls: Array) -> Array:
        """Return a view of `controls` with a row for each time node."""
        return controls.reshape(len(self.time_nodes), -1)

    def linearize(self) -> tuple[TerminalPoint, Array]:
        """Return the center's point, and the Jacobian there.

        Its rows are the gradients of the mean, in standard deviations, and of the log variance.
        """
        point = self.simulate(self.domain.center)
        jacobian = np.empty((2, len(self.domain.center)))
        mean_gradient, log_variance_gradient = jacobian
        curvature = self.workspace.curvature
        self.compute_gradient(
            TerminalPoint(math.exp(-point.log_variance / 2), 0.0, 0.0), mean_gradient, curvature
        )
        self.compute_gradient(TerminalPoint(0.0, 1.0, 0.0), log_variance_gradient, curvature)
        return point, jacobian

    def bisect_mesh(self, paths: Sequence[Array] = ()) -> ControlProblem:
        """Return the problem with every step halved, or only those where one of `paths` changes sharply."""
        jumps = np.zeros(len(self.time_nodes))
        for controls in paths:
            add_jumps(
                self.time_nodes, self.is_observed, self.as_rows(controls), self.path_column_count, jumps
            )
        time_nodes = np.empty(2 * len(jumps))
        threshold = find_jump_threshold(jumps) if paths else 0.0
        node_count = bisect_steps(self.time_nodes, jumps, threshold, time_nodes)
        check_step_count(node_count - 1, self.max_step_count)
        return self.remesh(time_nodes[:node_count])

    def measure_memory(self, controls: Array, fraction: float) -> float:
        """Return the age beyond which `controls` hold at most `fraction` of their squared norm (NaN if 0)."""
        return measure_memory(self.as_rows(controls), self.ages, fraction)

    def transfer_controls(self, source: ControlProblem, controls: Array, delay: float = 0.0) -> Array:
        """Return the controls on this mesh that are closest to `controls` on `source`'s, after a `delay`."""
        if source is self and not delay:
            return controls
        result = self.domain.center.copy()
        transfer_controls(
            source.time_nodes + delay,
            source.as_rows(controls),
            self.time_nodes,
            self.as_rows(result),
            self.path_column_count,
        )
        return self.clip_controls(result)

    def clip_controls(self, controls: Array) -> Array:
        """Return the nearest controls within the bounds."""
        return np.minimum(np.maximum(controls, self.domain.lower), self.domain.upper)

    def recenter(self, cheapest: LocalOptimum) -> None:
        """Measure costs and rays from `cheapest`, a minimiser of this problem's cost."""
        self.domain = self.domain._replace(center=cheapest.controls)
        self.cost_offset += cheapest.point.cost

    def scale_to_cost(self, directions: Array, cost: float, tolerance: float) -> Rays:
        """Scale each row of `directions` to `cost`, or to at most the fraction `tolerance` less."""
        optimizer, problem = self.get_optimizer()
        rays = Rays(np.empty_like(directions), np.empty((len(directions), POINT_SIZE)))
        with np.errstate(all="ignore"):
            optimizer.scale_to_cost(problem, self.domain, directions, cost, tolerance, *rays)
        return rays

    def minimize(
        self, objective: TrajectoryObjective, starts: Array, duals: Array, accuracy: float
    ) -> list[LocalOptimum]:
        """Return the feasible local optima from the rows of `starts` and `duals`, the best first."""
        optimizer, problem = self.get_optimizer()
        start_count = len(starts)
        batch = StartBatch(
            controls=starts.copy(),
            duals=duals.copy(),
            merits=np.empty(start_count),
            points=np.empty((start_count, POINT_SIZE)),
            is_converged=np.zeros(start_count, bool),
        )
        with np.errstate(all="ignore"):
            optimizer.minimize(problem, self.domain, self.workspace, objective, batch, accuracy)
        points = batch.points.tolist()
        return [
            LocalOptimum(
                self,
                batch.controls[row],
                batch.duals[row],
                merit,
                TerminalPoint(*points[row]),
                batch.is_converged[row],
            )
            for merit, row in sorted(zip(batch.merits.tolist(), range(start_count), strict=True))
            if merit < math.inf
        ]


class ProblemFactory(ABC):
    """Creates the control problems of one model, penalty and data set. A "row" indexes the output times.

    Args:
        model: The reference model.
        discretized: Its coefficients and its filter, on time nodes that include `times`.
        times: The output times.
        forgetting_rates: The memory times for each unit of time, on each interval of `discretized`.
        observation_ages: The memory times that the observation at the end of each interval adds.
    """

    learning: bool
    probe_window: float  # memory times within which the sensitivity to the controls is measured

    def __init__(
        self,
        model: Model | VectorModel,
        discretized: DiscretizedModel,
        times: Array,
        forgetting_rates: Array,
        observation_ages: Array,
    ) -> None:
        self.discretized = discretized
        self._output_nodes = np.searchsorted(discretized.time_nodes, times)
        self.mean, self.variance = model.project_to_signal(
            discretized.mean[self._output_nodes] + model.level, discretized.variance[self._output_nodes]
        )
        increments = forgetting_rates * np.diff(discretized.time_nodes) + observation_ages
        self._node_ages = np.cumulative_sum(increments, include_initial=True)
        self._output_ages = self._node_ages[self._output_nodes]

    @abstractmethod
    def create_problem(self, row: int, budget: float, window: float) -> ControlProblem:
        """Return the problem at output time `row`, on the coarsest mesh of at least `window` memory times."""

    def sample_models(self, row: int, budget: float, problem: ControlProblem) -> ModelSample | None:
        """Return starts on the mesh of `problem` from a global search, or `None` if the filter has none."""
        return None

    def get_age(self, row: int) -> float:
        """Return the number of memory times from the start of the data (forwards) to output time `row`."""
        return float(self._output_ages[row])
