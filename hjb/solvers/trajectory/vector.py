"""A vector model as a control problem: its prior, and the matrices α and β on each step.

The package docstring defines *budget*, *age*, *window* and *terminal point*. The *view* is the scalar
`model.view · X`, on which φ acts.
"""

import math
from dataclasses import replace

import numpy as np

from hjb.filtering.matrix_riccati import SeriesWorkspace, compute_filter_states
from hjb.filtering.riccati import DiscretizedModel
from hjb.filtering.vector_kalman import DiscretizedVectorModel
from hjb.models.costs import QuadraticCost
from hjb.models.penalty import Penalty
from hjb.models.priors import ClosedFormPrior
from hjb.models.vector import VectorModel
from hjb.numerics.time_grid import find_parent_intervals, subdivide_intervals
from hjb.solvers.trajectory.control_problem import ControlProblem, ProblemFactory
from hjb.solvers.trajectory.lbfgs import ControlDomain
from hjb.solvers.trajectory.matrix_adjoints import find_window_start, run_matrix_adjoint
from hjb.solvers.trajectory.matrix_costs import (
    ALPHA,
    BETA,
    MatrixPrior,
    MatrixRunningCost,
    symmetrize_matrices,
)
from hjb.solvers.trajectory.objectives import TerminalPoint
from hjb.solvers.trajectory.time_mesh import check_step_count, compute_max_exponent
from hjb.typing import Array

_MAX_ENTRY_COUNT = 2_000_000  # steps times the entries of one matrix
_STEP_OVERHEAD = 8  # the fixed work of a step, in matrix entries
_MIN_WINDOW_EXPONENT = 1.5  # the mesh resolves at least this many e-foldings per window, even at zero rate
_SERIES_PRECISION = 1e-9  # the relative size of the last term of the matrix exponential series
_RANDOM_DIRECTION_COUNT = 2
_SADDLE_OFFSET = 0.3  # the largest offset that `adjust_directions` adds, relative to the direction's norm


class VectorProblemFactory(ProblemFactory):
    """The control problems of a vector model. Its state has too many dimensions for `sample_models`."""

    learning = False
    probe_window = 10.0

    def __init__(
        self, model: VectorModel, penalty: Penalty, reference: DiscretizedVectorModel, times: Array
    ) -> None:
        discretized = reference.discretized
        kalman_gain_traces = np.einsum(
            "nij,nji->n", discretized.observation_information[1:], discretized.variance[1:]
        )
        super().__init__(model, discretized, times, reference.rates, kalman_gain_traces)
        self.model = model
        self.running_cost = penalty.get_running_cost(QuadraticCost)
        self._prior = penalty.get_prior(ClosedFormPrior)
        self._reference = reference
        self.max_step_count = _MAX_ENTRY_COUNT // (model.mean.size**2 + _STEP_OVERHEAD)
        self.memory_time = (np.ptp(discretized.time_nodes) or 1.0) / (1 + self._node_ages[-1])

    def create_problem(self, row: int, budget: float, window: float) -> VectorControlProblem:
        """See `ProblemFactory.create_problem`. Ages measure how the filter of the view forgets."""
        last = int(self._output_nodes[row])
        reversed_ages = np.empty(last + 1)
        variances = self.discretized.variance[: last + 1]
        first = find_window_start(
            variances, self._reference.transitions, self.model.view.copy(), window, reversed_ages
        )
        nodes = self.discretized.time_nodes[first : last + 1]
        ages = reversed_ages[last - first :: -1]
        rates = np.maximum(self._reference.rates[first:last], _MIN_WINDOW_EXPONENT / (np.ptp(nodes) or 1))
        exponents = np.maximum(rates * np.diff(nodes), -np.diff(ages))
        step_counts = np.ceil(2 * exponents / [compute_max_exponent(age) for age in ages[1:].tolist()])
        check_step_count(step_counts.sum(), self.max_step_count)
        time_nodes = subdivide_intervals(nodes, step_counts)
        prior = MatrixPrior(self.model, self._prior, budget)
        return VectorControlProblem(self, prior, budget, time_nodes, np.interp(time_nodes, nodes, ages))


class VectorControlProblem(ControlProblem):
    """A vector model on one mesh. The terminal point holds the mean and log variance of the view.

    A step's controls are the entries for α and then those for β. A state is a `(d + 1) × d` matrix:
    the covariance `R`, and then a row with the mean minus `model.level`.
    """

    def __init__(
        self, factory: VectorProblemFactory, prior: MatrixPrior, budget: float, time_nodes: Array, ages: Array
    ) -> None:
        reference = factory.discretized
        self._factory = factory
        self._prior = prior
        self._budget = budget
        self._dimension = len(factory.model.mean)
        self.time_nodes = time_nodes
        self.ages = ages
        self.includes_prior = time_nodes[0] == reference.time_nodes[0]
        self.path_column_count = 2 * self._dimension**2
        self.max_step_count = factory.max_step_count
        self._discretized = _resample_coefficients(reference, time_nodes, observe_first=self.includes_prior)
        self.is_observed = self._discretized.observation_information.any(axis=(1, 2))
        first = np.searchsorted(reference.time_nodes, time_nodes[0])
        self._reference_start = np.vstack([reference.variance[first], reference.mean[first]])
        self._running_cost = MatrixRunningCost(
            factory.running_cost, self._discretized, budget, factory.memory_time
        )
        self._series_workspace = SeriesWorkspace.allocate(self._dimension, _SERIES_PRECISION)

        upper = np.zeros(len(time_nodes) * self.path_column_count)
        prior_bounds, path_bounds = self._split_controls(upper)
        prior_bounds[...] = np.where(prior.is_uncertain & self.includes_prior, np.inf, 0.0)
        path_bounds[self._running_cost.scales > 0] = np.inf
        self.domain = ControlDomain(np.zeros(len(upper)), -upper, upper)

    def _split_controls(self, controls: Array) -> tuple[Array, Array]:
        """Return views of the prior's controls, and of the paths' by parameter, step and entry."""
        rows = self.as_rows(controls)
        prior_controls = rows[0, : self._reference_start.size].reshape(self._reference_start.shape)
        return prior_controls, rows[1:].reshape(-1, 2, self._dimension, self._dimension).swapaxes(0, 1)

    def simulate(self, controls: Array) -> TerminalPoint:
        """Run the matrix filter, and keep what its adjoint needs."""
        prior_controls, path_controls = self._split_controls(controls)
        offsets, cost, self._apply_path_adjoint = self._running_cost.apply_controls(path_controls)
        start = self._reference_start
        if self.includes_prior:
            start, prior_cost, self._apply_prior_adjoint = self._prior.apply_controls(prior_controls)
            cost += prior_cost
        self._perturbed = self._discretized._replace(
            alpha=self._discretized.alpha + offsets[ALPHA], beta=self._discretized.beta + offsets[BETA]
        )
        update_count = 2 * len(self.time_nodes) - 1
        self._states, self._inverses = compute_filter_states(
            self._perturbed, 0, update_count, start, self._series_workspace
        )
        model = self._factory.model
        state = self._states[-1]
        mean = model.view @ (state[-1] + model.level)
        self._variance = model.view @ state[:-1] @ model.view
        log_variance = math.log(self._variance) if self._variance > 0 else math.nan
        return TerminalPoint(float(mean), log_variance, float(cost))

    def compute_gradient(self, weights: TerminalPoint, gradient: Array, curvature: Array) -> None:
        """Run the adjoint of the last `simulate`. It gives no estimate of the curvature."""
        view = self._factory.model.view
        adjoint = np.outer(np.append(view * weights.log_variance / self._variance, weights.mean), view)
        offset_gradient = np.empty(self._running_cost.scales.shape)
        run_matrix_adjoint(
            self._perturbed,
            self._states,
            self._inverses,
            self._series_workspace,
            adjoint,
            offset_gradient[ALPHA],
            offset_gradient[BETA],
        )
        curvature[:] = 0.0
        gradient[:] = 0.0
        prior_gradient, path_gradient = self._split_controls(gradient)
        path_gradient[...] = self._apply_path_adjoint(offset_gradient, weights.cost)
        if self.includes_prior:
            prior_gradient[...] = self._apply_prior_adjoint(adjoint, weights.cost)

    def remesh(self, time_nodes: Array) -> VectorControlProblem:
        """Return the same problem on a refinement of its mesh."""
        ages = np.interp(time_nodes, self.time_nodes, self.ages)
        return VectorControlProblem(self._factory, self._prior, self._budget, time_nodes, ages)

    def build_extra_directions(self, cost: float) -> Array:
        """Return random directions, which couple the components of the signal.

        By symmetry, gradient steps never couple a decoupled component to the others, so a search without
        such starts can stop at a saddle.
        """
        rng = np.random.default_rng(len(self.time_nodes))
        return self.draw_random_directions(rng, _RANDOM_DIRECTION_COUNT)

    def adjust_directions(self, directions: Array) -> Array:
        """Offset the β controls along each eigenvector of β whose eigenvalue is nearly zero.

        β is quadratic in its control there (see `MatrixRunningCost`), so the gradient vanishes at zero.
        """
        envelope = np.sqrt(np.diff(self.time_nodes)) * np.exp(-self.ages[1:] / 2)
        offsets = self._running_cost.degeneracy * envelope[:, None] / (np.linalg.norm(envelope) or 1.0)
        offsets *= _SADDLE_OFFSET / max(np.linalg.norm(offsets), 1.0)
        diagonal = np.arange(self._dimension)
        adjusted = directions.copy()
        for direction in adjusted:
            prior_controls, path_controls = self._split_controls(direction)
            beta_controls = path_controls[BETA]
            beta_controls[:, diagonal, diagonal] += offsets * np.linalg.norm(direction)
            for matrices in (prior_controls[:-1], beta_controls):  # only their symmetric parts have an effect
                matrices[...] = symmetrize_matrices(matrices)
        return adjusted

    def build_model(self, controls: Array) -> VectorModel:
        """Return the model of these controls. Before the window it is the reference model."""
        prior_controls, path_controls = self._split_controls(controls)
        model = self._factory.model
        first_time = self._factory.discretized.time_nodes[0]
        breakpoints = model.breakpoints[model.breakpoints > first_time]
        starts = np.unique(np.concatenate([[first_time], breakpoints, self.time_nodes]))
        alpha, beta, c = (model.sample_coefficient(name, starts) for name in ("alpha", "beta", "c"))
        rows = np.searchsorted(starts, self.time_nodes[:-1])
        offsets = self._running_cost.apply_controls(path_controls).parameters
        alpha[rows] += offsets[ALPHA]
        beta[rows] += offsets[BETA]
        if self.includes_prior:
            state = self._prior.apply_controls(prior_controls).parameters
            model = replace(model, mean=state[-1] + model.level, variance=state[:-1])
        is_c_piecewise = model.c.ndim == 3
        return replace(model, alpha=alpha, beta=beta, c=c if is_c_piecewise else model.c, starts=starts)


def _resample_coefficients(
    reference: DiscretizedModel, time_nodes: Array, *, observe_first: bool
) -> DiscretizedModel:
    """Return the coefficients on a mesh that starts at a node of `reference`, with the filter left unset.

    The observation at the first node is kept only if `observe_first`. Otherwise the reference state, from
    which the window starts, already includes it.
    """
    intervals = find_parent_intervals(reference.time_nodes, time_nodes)
    rows = np.searchsorted(reference.time_nodes, time_nodes)
    observation_information = reference.observation_information[rows]
    observation_input = reference.observation_input[rows]
    is_unobserved = reference.time_nodes[rows] != time_nodes
    is_unobserved[0] = not observe_first
    observation_information[is_unobserved] = 0
    observation_input[is_unobserved] = 0
    return DiscretizedModel(
        time_nodes=time_nodes,
        alpha=reference.alpha[intervals],
        beta=reference.beta[intervals],
        information=reference.information[intervals],
        information_input=reference.information_input[intervals],
        observation_information=observation_information,
        observation_input=observation_input,
        mean=np.empty_like(observation_input),
        variance=np.empty_like(observation_information),
    )
