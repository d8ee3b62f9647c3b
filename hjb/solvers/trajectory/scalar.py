"""The scalar model as a control problem: its prior, α and β on each step, and c at each observation."""

import math
from typing import Any

import numpy as np

from hjb.data.observations import ScalarObservations
from hjb.filtering.riccati import DiscretizedModel, Gaussian
from hjb.models.penalty import Penalty
from hjb.models.scalar import Model, Piecewise
from hjb.solvers.moving_grid.initial_condition import MAX_LOG_PRECISION
from hjb.solvers.trajectory.augmented_lagrangian import Optimizer
from hjb.solvers.trajectory.beam_search import Beam, search_beam, trace_controls
from hjb.solvers.trajectory.control_problem import ControlProblem, LocalOptimum, ModelSample, ProblemFactory
from hjb.solvers.trajectory.lbfgs import ControlDomain
from hjb.solvers.trajectory.objectives import TerminalPoint
from hjb.solvers.trajectory.scalar_costs import ScalarCosts
from hjb.solvers.trajectory.scalar_mesh import (
    ScalarCoefficients,
    build_time_nodes,
    fill_boundary_directions,
    fill_steps,
)
from hjb.solvers.trajectory.scalar_simulation import (
    ALPHA,
    BETA,
    COMPILED_OPTIMIZER,
    GAIN,
    LOWER,
    STEP,
    TAPE,
    UPPER,
    ScalarSystem,
    compute_scalar_gradient,
    simulate_scalar,
)
from hjb.solvers.trajectory.time_mesh import check_step_count
from hjb.typing import Array

_MAX_STEP_COUNT = 2_000_000
_INITIAL_NODE_CAPACITY = 1024
_BOUNDARY_START_COUNT = 10
_BEAM_TILE_AGE = 64.0  # memory times of output that share one beam
_BEAM_LEAD_AGE = 10.0  # memory times by which a beam starts before its tile
_MAX_CACHED_BEAM_COUNT = 8


class ScalarProblemFactory(ProblemFactory):
    """The control problems of a scalar model. Nothing is observed after `until`."""

    def __init__(
        self,
        model: Model,
        penalty: Penalty,
        data: ScalarObservations,
        discretized: DiscretizedModel,
        times: Array,
        until: float,
    ) -> None:
        # An unobserved signal that grows forgets nothing.
        path_rates = np.sqrt(discretized.alpha**2 + discretized.beta * discretized.information)
        rates = np.where(discretized.information > 0, path_rates, np.maximum(-discretized.alpha, 0))
        kalman_gains = discretized.observation_information * discretized.variance
        super().__init__(model, discretized, times, rates, kalman_gains[1:])
        self.model = model
        self.penalty = penalty
        self.data = data
        self.learning = bool(penalty.learning)
        self.probe_window = 20.0 if self.learning else 40.0
        self.noise_deviation = math.sqrt(data.known_noise_variance)
        self._costs_by_budget: dict[float, tuple[ScalarCosts, ScalarCoefficients]] = {}
        self._beams: dict[tuple[float, float], Beam] = {}

        time_nodes = discretized.time_nodes
        nodes, values = data.align_samples(time_nodes, until)
        self._gains = np.zeros(len(time_nodes))
        self._gains[nodes] = model.sample_coefficient("c", time_nodes[nodes]) / self.noise_deviation
        self._values = np.full(len(time_nodes), np.nan)
        self._values[nodes] = values / self.noise_deviation

    def create_problem(
        self, row: int, budget: float, window: float, *, is_graded: bool = True
    ) -> ScalarControlProblem:
        """See `ProblemFactory.create_problem`. If `is_graded`, the steps lengthen with their age."""
        costs, coefficients = self._get_costs(budget)
        buffer = np.empty(_INITIAL_NODE_CAPACITY)
        while True:
            node_count = build_time_nodes(
                coefficients, int(self._output_nodes[row]), window, is_graded, buffer
            )
            if node_count >= 0:
                return ScalarControlProblem(self, costs, coefficients, buffer[-node_count:].copy())
            check_step_count(len(buffer), _MAX_STEP_COUNT)
            buffer = np.empty(8 * len(buffer))

    def sample_models(self, row: int, budget: float, problem: ControlProblem) -> ModelSample | None:
        """Return the nodes of a beam search at output time `row`, with controls on the mesh of `problem`."""
        beam = self._get_beam(row, budget)
        stage = int(beam.times.searchsorted(problem.time_nodes[-1], side="right")) - 1
        if stage < 0 or not beam.counts[stage]:
            return None
        nodes = beam.nodes[stage, : beam.counts[stage]]
        points = np.column_stack(
            [nodes["centered_mean"] + self.model.level, nodes["log_variance"], nodes["cost"]]
        )

        def get_controls(indices: Array) -> Array:
            controls = np.empty((len(indices), *problem.as_rows(problem.domain.center).shape))
            trace_controls(beam, stage, indices, problem.time_nodes, controls)
            return problem.clip_controls(controls.reshape(len(indices), -1))

        return ModelSample(points, nodes["variance_bin"].astype(int), get_controls)

    def _get_costs(self, budget: float) -> tuple[ScalarCosts, ScalarCoefficients]:
        if budget not in self._costs_by_budget:
            costs = ScalarCosts(
                self.model, self.penalty, self.discretized, self.data.known_noise_variance, budget
            )
            coefficients = ScalarCoefficients(
                self.discretized,
                self._gains,
                self._values,
                self._node_ages,
                costs.limit_indices,
                costs.limits,
            )
            self._costs_by_budget[budget] = costs, coefficients
        return self._costs_by_budget[budget]

    def _get_beam(self, row: int, budget: float) -> Beam:
        """Return the beam of the tile of output times that contains `row`.

        The tiles do not depend on the order of the queries, and so neither do the results.
        """
        tile = self.get_age(row) // _BEAM_TILE_AGE
        beam = self._beams.get((tile, budget))
        if beam is None:
            start, stop = self._output_ages.searchsorted([tile * _BEAM_TILE_AGE, (tile + 1) * _BEAM_TILE_AGE])
            window = _BEAM_LEAD_AGE + self.get_age(stop - 1) - self.get_age(start)
            beam = self.create_problem(stop - 1, budget, window, is_graded=False).search_beam()
            if len(self._beams) >= _MAX_CACHED_BEAM_COUNT:
                self._beams.clear()
            self._beams[tile, budget] = beam
        return beam


class ScalarControlProblem(ControlProblem):
    """A scalar model on one mesh. The whole optimisation is compiled, unless a cost has no closed form."""

    path_column_count = GAIN  # those of α and β
    max_step_count = _MAX_STEP_COUNT

    def __init__(
        self,
        factory: ScalarProblemFactory,
        costs: ScalarCosts,
        coefficients: ScalarCoefficients,
        time_nodes: Array,
    ) -> None:
        self._factory = factory
        self._costs = costs
        self._coefficients = coefficients
        self.time_nodes = time_nodes
        self.includes_prior = time_nodes[0] == factory.discretized.time_nodes[0]
        self._numerical_prior = costs.numerical_prior if self.includes_prior else None
        self._has_numerical_cost = bool(self._numerical_prior or costs.numerical_running_cost)

        row_count = len(time_nodes)
        column_count = GAIN + 1 if costs.weights.gain_scale else self.path_column_count
        steps = np.zeros(row_count, STEP)
        bounds = np.zeros((2, row_count, column_count))
        self.ages = np.empty(row_count)
        self._intervals = np.empty(row_count - 1, int)
        start = Gaussian(*fill_steps(coefficients, time_nodes, steps, self.ages, bounds, self._intervals))
        steps["value"][0] = np.nan  # the reference state there already includes any observation
        if self.includes_prior:
            start = factory.model.centered_prior
            self._fill_prior_row(steps[0], bounds[:, 0])
        self.is_observed = ~np.isnan(steps["value"])
        self.domain = ControlDomain(
            np.zeros(row_count * column_count), bounds[LOWER].ravel(), bounds[UPPER].ravel()
        )
        self._system = ScalarSystem(
            steps, np.empty(row_count, TAPE), costs.weights, start, factory.model.level, cost_offset=0.0
        )

    def _fill_prior_row(self, step: Any, bounds: Array) -> None:
        mean_scale, precision_scale = self._costs.prior_scales
        step["alpha_scale"] = mean_scale
        step["beta_scale"] = precision_scale
        step["gain"] = self._coefficients.gains[0]
        step["value"] = self._coefficients.values[0]
        bounds[UPPER, ALPHA] = math.inf if mean_scale else 0.0
        bounds[UPPER, BETA] = MAX_LOG_PRECISION / precision_scale if precision_scale else 0.0
        bounds[UPPER, GAIN:] = 0.0 if math.isnan(step["value"]) else math.inf
        bounds[LOWER] = -bounds[UPPER]

    def get_optimizer(self) -> tuple[Optimizer, Any]:
        """Return the compiled optimiser, unless a cost on this window has to be called from Python."""
        if self._has_numerical_cost:
            return super().get_optimizer()
        return COMPILED_OPTIMIZER, self._system

    def recenter(self, cheapest: LocalOptimum) -> None:
        """Measure costs and rays from `cheapest`, in the compiled filter too."""
        super().recenter(cheapest)
        self._system = self._system._replace(cost_offset=self.cost_offset)

    def simulate(self, controls: Array) -> TerminalPoint:
        """Run the compiled filter, and add any numerical costs. Their gradient is kept for the adjoint."""
        point = simulate_scalar(self._system, controls)
        if not self._has_numerical_cost:
            return point
        steps = self._system.steps
        scales = np.array([steps["alpha_scale"], steps["beta_scale"]])
        offsets = scales * self.as_rows(controls)[:, :GAIN].T
        gradient = np.zeros(offsets.shape)
        cost = point.cost
        if self._numerical_prior:
            prior_cost, gradient[:, 0] = self._numerical_prior.evaluate(offsets[:, 0])
            cost += prior_cost
        if self._costs.numerical_running_cost:
            segments = self._costs.limit_indices[self._intervals]
            running_cost, gradient[:, 1:] = self._costs.numerical_running_cost.evaluate(
                offsets[:, 1:], segments, steps["duration"][1:]
            )
            cost += running_cost
        self._numerical_gradient = (gradient * scales).T
        return TerminalPoint(point.mean, point.log_variance, cost)

    def compute_gradient(self, weights: TerminalPoint, gradient: Array, curvature: Array) -> None:
        """Run the adjoint of the last `simulate`."""
        compute_scalar_gradient(self._system, weights, gradient, curvature)
        if weights.cost and self._has_numerical_cost:
            self.as_rows(gradient)[:, :GAIN] += weights.cost * self._numerical_gradient

    def remesh(self, time_nodes: Array) -> ScalarControlProblem:
        """Return the same problem on a refinement of its mesh."""
        return ScalarControlProblem(self._factory, self._costs, self._coefficients, time_nodes)

    def build_extra_directions(self, cost: float) -> Array:
        """Return directions that keep β at its lower bound over a final span of time."""
        lower = self.as_rows(self.domain.lower - self.domain.center)
        directions = np.zeros((_BOUNDARY_START_COUNT, *lower.shape))
        count = fill_boundary_directions(lower, self.ages, cost, directions)
        return directions[:count].reshape(count, lower.size)

    def search_beam(self) -> Beam:
        """Sample cheap trajectories to all parts of the set, at each time on this mesh."""
        bounds = np.array([self.as_rows(self.domain.lower), self.as_rows(self.domain.upper)])
        is_cost_callable = np.array([bool(self._numerical_prior), bool(self._costs.numerical_running_cost)])
        return search_beam(self._system, self.time_nodes, self.ages, bounds, is_cost_callable)

    def build_model(self, controls: Array) -> Model:
        """Return the model of these controls. Before the window it is the reference model."""
        self.simulate(controls)  # fills the tape
        model = self._factory.model
        tape = self._system.tape
        return Model(
            alpha=self._build_path_coefficient("alpha", min_value=-math.inf),
            beta=self._build_path_coefficient("beta", min_value=0.0),
            c=self._build_observation_coefficient() if self._costs.weights.gain_scale else model.c,
            mean=float(tape["mean"][0]) + model.level if self.includes_prior else model.mean,
            variance=float(tape["variance"][0]) if self.includes_prior else model.variance,
            level=model.level,
        )

    def _build_path_coefficient(self, name: str, min_value: float) -> Piecewise:
        """Return "alpha" or "beta" of the last simulation, from the start of the data."""
        discretized = self._factory.discretized
        earlier_count = discretized.time_nodes.searchsorted(self.time_nodes[0])
        starts = np.append(discretized.time_nodes[:earlier_count], self.time_nodes[:-1])
        if not len(starts):  # the output time is the start of the data
            return Piecewise(self.time_nodes, self._factory.model.sample_coefficient(name, self.time_nodes))
        values = np.maximum(self._system.steps[name] + self._system.tape[f"{name}_offset"], min_value)[1:]
        return _build_piecewise(starts, np.append(getattr(discretized, name)[:earlier_count], values))

    def _build_observation_coefficient(self) -> Piecewise:
        """Return c of the last simulation, at every observation of the data."""
        factory = self._factory
        times = factory.data.t
        values = factory.model.sample_coefficient("c", times)
        gain_controls = self._system.tape["gain_control"][self.is_observed]
        offsets = factory.noise_deviation * self._costs.weights.gain_scale * gain_controls
        values[times.searchsorted(self.time_nodes[self.is_observed])] += offsets
        return _build_piecewise(times, values)


def _build_piecewise(starts: Array, values: Array) -> Piecewise:
    """Return the function with these pieces, with neighbours of equal value merged."""
    is_change = np.append(True, np.diff(values) != 0)
    return Piecewise(starts[is_change], values[is_change])
