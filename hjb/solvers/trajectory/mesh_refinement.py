"""From a local optimum on the coarsest mesh to a converged one: a longer window, then shorter steps."""

import math

import numpy as np

from hjb.errors import SolverError
from hjb.solvers.trajectory.control_problem import ControlProblem, LocalOptimum, ModelSample, ProblemFactory
from hjb.solvers.trajectory.objectives import (
    MIN_COST,
    TARGET_STATE,
    Duals,
    TerminalPoint,
    TrajectoryObjective,
    select_best_points,
)
from hjb.typing import Array

_MAX_LEVEL_COUNT = 30
_MIN_WINDOW = 3.0  # memory times
_REPROBE_AGE = 6.0  # memory times for which a window is reused, if it remains long enough
_WINDOW_HEADROOM = 1.1
_MAX_WINDOW_USAGE = 0.8  # an optimum whose controls extend over more of the window needs a longer one
_OPTIMIZER_FRACTION = 1 / 30  # of the accuracy: the rest is left to the mesh
_LINEAR_RANGE = 0.02  # a filter whose log variance varies less than this within the budget is nearly linear
_CANDIDATE_MARGIN = 0.03  # of merit, which refining the mesh could make up
_MAX_CANDIDATE_COUNT = 4
_CENTER_START_COUNT = 3
_MIN_COST_OBJECTIVE = TrajectoryObjective(MIN_COST)
_UNCONSTRAINED_DUALS = Duals(0.0, 0.0, 1.0)


class MeshHierarchy:
    """The control problems at one output time.

    Args:
        factory: The model, the penalty and the data.
        row: The index of the output time.
        budget: The cost that is normalised to 1.
        accuracy: The error allowed in a merit, which is a relative increase or a normalised cost.
        previous: The hierarchy at an earlier time, whose window and cheapest model are starting values.

    Attributes:
        problem: The problem on the coarsest mesh.
        center_point: The terminal point of its cheapest model.
        jacobian: The Jacobian of the terminal state there, as `ControlProblem.linearize` returns it.
        mean_extent: How far the budget moves the mean, to first order.
        log_variance_extent: How far it moves the log variance.
    """

    def __init__(
        self,
        factory: ProblemFactory,
        row: int,
        budget: float,
        accuracy: float,
        previous: MeshHierarchy | None = None,
    ) -> None:
        self._factory = factory
        self._row = row
        self.budget = budget
        self.accuracy = accuracy
        self.optimizer_accuracy = _OPTIMIZER_FRACTION * accuracy
        self.age = factory.get_age(row)
        if previous and 0 < self.age - previous._probed_age < _REPROBE_AGE and not factory.learning:
            self._probed_age: float = previous._probed_age
            self._set_window(previous._window, None)
            if self.problem.includes_prior or self._measure_memory() < self.problem.ages[0]:
                return
        self._probed_age = self.age
        self._set_window(factory.probe_window, previous.problem if previous else None)
        window = _WINDOW_HEADROOM * self._measure_memory()
        if window < factory.probe_window and not factory.learning:
            self._set_window(window, None)

    def _set_window(self, window: float, source: ControlProblem | None) -> None:
        """Replace `problem`. With learning, the search for its center also starts from that of `source`."""
        self._window: float = window
        self.problem: ControlProblem = self._factory.create_problem(self._row, self.budget, window)
        if self._factory.learning:
            self._recenter(self.problem, source, is_global=True)
        self.center_point, self.jacobian = self.problem.linearize()
        mean_norm, log_variance_norm = (math.sqrt(row @ row) for row in self.jacobian)
        self.mean_extent = mean_norm * math.exp(self.center_point.log_variance / 2)
        self.log_variance_extent = log_variance_norm

    def _measure_memory(self) -> float:
        """Return the age beyond which the controls have a negligible first-order effect on the state."""
        mean_age, variance_age = (
            self.problem.measure_memory(row, self.optimizer_accuracy) for row in self.jacobian
        )
        if math.isnan(mean_age):  # all of the uncertainty in the mean, if any, precedes the window
            return float(self.problem.ages[0])
        return max(_MIN_WINDOW, mean_age, variance_age)

    def _recenter(self, problem: ControlProblem, source: ControlProblem | None, *, is_global: bool) -> None:
        """With learning, costs are measured from the most plausible model on the same mesh."""
        starts = [problem.transfer_controls(source, source.domain.center)] if source else []
        if is_global:
            starts.append(problem.domain.center)
            sample = self._factory.sample_models(self._row, self.budget, problem)
            if sample is not None:
                indices = select_best_points(
                    _MIN_COST_OBJECTIVE, sample.points, sample.groups, _CENTER_START_COUNT
                )
                starts.extend(sample.get_controls(indices))
        duals = np.tile(_UNCONSTRAINED_DUALS, (len(starts), 1))
        # The error in the minimiser is the square root of that in the minimum.
        accuracy = min(self.optimizer_accuracy, self.accuracy**2)
        optima = problem.minimize(_MIN_COST_OBJECTIVE, np.array(starts), duals, accuracy)
        problem.recenter(require_converged(optima[0] if optima else None))

    def sample_models(self) -> ModelSample | None:
        """Return starts from the filter's global search, unless it is so nearly linear that it needs none."""
        if self.log_variance_extent < _LINEAR_RANGE:
            return None
        return self._factory.sample_models(self._row, self.budget, self.problem)

    def reoptimize(
        self,
        problem: ControlProblem,
        objective: TrajectoryObjective,
        optimum: LocalOptimum,
        accuracy_factor: float = 1.0,
    ) -> LocalOptimum | None:
        """Return the local optimum of `problem` that starts from `optimum`, if it is feasible."""
        start = problem.transfer_controls(optimum.problem, optimum.controls)
        accuracy = accuracy_factor * self.optimizer_accuracy
        optima = problem.minimize(objective, start[None], optimum.duals[None], accuracy)
        return optima[0] if optima else None

    def refine_best_optimum(
        self, objective: TrajectoryObjective, optima: list[LocalOptimum]
    ) -> LocalOptimum | None:
        """Refine those of the sorted `optima` that could turn out best, and return the best."""
        best = None
        margin = _CANDIDATE_MARGIN
        for rank, optimum in enumerate(optima[:_MAX_CANDIDATE_COUNT]):
            if best and optimum.merit > optima[0].merit + margin:
                break
            refined = self._refine_optimum(objective, optimum, best.merit if best else math.inf)
            if refined and (best is None or refined.merit < best.merit - self.optimizer_accuracy):
                best = refined
            if refined and rank == 0:
                margin += optimum.merit - refined.merit
        return best

    def refine_center(self) -> TerminalPoint:
        """Return the point of the cheapest model, on meshes that are halved until its state is accurate."""
        problem = self.problem
        point = self.center_point
        for _ in range(_MAX_LEVEL_COUNT):
            finer = problem.bisect_mesh()
            self._recenter(finer, problem, is_global=False)
            previous_point = point
            point = finer.simulate(finer.domain.center)
            mean_change = (point.mean - previous_point.mean) * math.exp(-point.log_variance / 2)
            variance_change = point.log_variance - previous_point.log_variance
            # The error is of second order in the step, so it is a third of the change.
            if max(abs(mean_change), abs(variance_change)) <= 3 * self.accuracy:
                break
            problem = finer
        return point

    def _refine_optimum(
        self, objective: TrajectoryObjective, start: LocalOptimum, best_merit: float
    ) -> LocalOptimum | None:
        """Refine until the merit is within the accuracy, or clearly cannot reach `best_merit`."""
        optimum = self._extend_window(objective, start)
        if optimum is None or len(optimum.problem.time_nodes) == 1:
            return optimum

        paths: list[Array] = []
        previous_change = math.nan
        for _ in range(_MAX_LEVEL_COUNT):
            problem = optimum.problem.bisect_mesh(paths)
            if self._factory.learning:
                self._recenter(problem, optimum.problem, is_global=False)
            finer = self.reoptimize(problem, objective, optimum)
            if finer is None:
                break
            change = abs(finer.merit - optimum.merit)
            optimum = finer
            error = _estimate_mesh_error(change, previous_change)
            scale = max(optimum.merit, 1.0) if objective.kind == TARGET_STATE else 1.0
            is_accurate = error <= self.accuracy * scale and optimum.is_converged
            if is_accurate or optimum.merit - 3 * error > best_merit:
                return optimum
            previous_change = change
            paths = [optimum.controls]
            if self._factory.learning:
                paths.append(problem.domain.center)
        return optimum._replace(is_converged=False)

    def _extend_window(self, objective: TrajectoryObjective, start: LocalOptimum) -> LocalOptimum | None:
        """Double the window until the optimum from `start` has negligible controls on its oldest steps."""
        optimum = start if start.problem is self.problem else self.reoptimize(self.problem, objective, start)
        while optimum and not self.problem.includes_prior and self._needs_longer_window(optimum):
            self._set_window(2 * self._window, self.problem)
            optimum = self.reoptimize(self.problem, objective, optimum)
        return optimum

    def _needs_longer_window(self, optimum: LocalOptimum) -> bool:
        problem = optimum.problem
        offsets = optimum.controls - problem.domain.center
        return problem.measure_memory(offsets, self.accuracy) > _MAX_WINDOW_USAGE * problem.ages[0]


def _estimate_mesh_error(change: float, previous_change: float) -> float:
    """Return Richardson's estimate of the error, from the merit's changes over the last two bisections.

    The changes shrink by a factor of 4 only once the steps resolve the optimum. `previous_change` is NaN
    after the first bisection.
    """
    ratio = 2.0
    if not math.isnan(previous_change):
        ratio = min(max(previous_change / (change + 1e-300), 1.25), 4)
    return change / (ratio - 1)


def require_converged(optimum: LocalOptimum | None) -> LocalOptimum:
    """Return `optimum`, or raise `SolverError` if it is missing or has not converged."""
    if optimum is None or not optimum.is_converged:
        raise create_convergence_error()
    return optimum


def create_convergence_error() -> SolverError:
    """Return the error for an optimisation that has not converged."""
    return SolverError(
        "the optimal parameter paths did not converge: raise the penalty's weights or the tolerance, "
        "lower k or the cutoff, or make the cost functions smooth"
    )
