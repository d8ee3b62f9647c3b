"""Run batches of local searches, in chunks that are short enough to interrupt.

A search that leaves the filter table is repeated with exact filters, which run from the start of the data.
"""

from typing import NamedTuple

import numpy as np

from hjb.errors import SolverError
from hjb.expectations.gaussian_moments import PiecewisePolynomial
from hjb.expectations.payoffs import identity
from hjb.numerics.chunking import iterate_chunks
from hjb.solvers.constant import local_search
from hjb.solvers.constant.filter_table import (
    COST,
    NO_TABLE_ROW,
    OUTPUT_FIELD_COUNT,
    EvaluationTimes,
    FilterTable,
)
from hjb.solvers.constant.objectives import BLOCKED, RUNNING
from hjb.solvers.constant.parameter_space import COORDINATE_COUNT
from hjb.typing import Array

FILTER_STEPS_PER_CHUNK = 4_000_000
UNUSED_PHI = identity.to_piecewise_polynomial(1.0)  # for the objectives that do not involve φ
_FILTER_STEPS_PER_EVALUATION = 20  # the work of evaluating a model, beyond that of any exact filter
_EVALUATIONS_PER_RAY = 8
_EVALUATIONS_PER_ITERATION = 40
_MAX_ITERATIONS = 400
_MAX_ITERATIONS_PER_CHUNK = 20
_INITIAL_RADIUS = 0.5
_MIN_RAY_COST = 0.97  # a ray that ends at a lower normalised cost was blocked
_NO_DIRECTIONS = np.empty((0, COORDINATE_COUNT))


class ParameterSearch(NamedTuple):
    """Evaluates and optimises constant models at the output `times`, to which a time index refers."""

    table: FilterTable
    evaluation_times: EvaluationTimes
    times: Array

    def with_exact_filters(self) -> ParameterSearch:
        """Return the same search without interpolation."""
        table_rows = np.full_like(self.evaluation_times.table_rows, NO_TABLE_ROW)
        return self._replace(evaluation_times=self.evaluation_times._replace(table_rows=table_rows))

    def with_cost_offsets(self, normalized_costs: Array) -> ParameterSearch:
        """Return the same search, with `normalized_costs` subtracted from the costs at each time."""
        min_costs = self.evaluation_times.min_costs + normalized_costs * self.table.space.cutoff
        return self._replace(evaluation_times=self.evaluation_times._replace(min_costs=min_costs))

    def select_times(self, indices: Array | list[int]) -> ParameterSearch:
        """Return the search at the times with these indices, with only their rows of the table."""
        evaluation_times = EvaluationTimes(*(column[indices] for column in self.evaluation_times))
        table = self.table
        if len(table.filters):
            table = table._replace(filters=table.filters[evaluation_times.table_rows])
            evaluation_times = evaluation_times._replace(table_rows=np.arange(len(indices)))
        return ParameterSearch(table, evaluation_times, self.times[indices])

    def evaluate_points(self, time_indices: Array, points: Array) -> Array:
        """Return a row with the `FilterOutput` of each row of `points`."""
        outputs = np.empty((len(points), OUTPUT_FIELD_COUNT))
        self._evaluate_in_chunks(time_indices, points.copy(), _NO_DIRECTIONS, outputs)
        return outputs

    def trace_rays(
        self, time_indices: Array, origins: Array, origin_outputs: Array, directions: Array
    ) -> tuple[Array, Array]:
        """Return the points at which rays reach the cutoff, and their outputs."""
        points = origins.copy()
        outputs = origin_outputs.copy()
        self._evaluate_in_chunks(time_indices, points, directions, outputs)
        is_blocked = (outputs[:, COST] < _MIN_RAY_COST) & self._is_interpolated(time_indices)
        if is_blocked.any():
            points[is_blocked], outputs[is_blocked] = self.with_exact_filters().trace_rays(
                time_indices[is_blocked],
                origins[is_blocked],
                origin_outputs[is_blocked],
                directions[is_blocked],
            )
        return points, outputs

    def solve_problems(
        self,
        problems: Array,
        points: Array,
        bases: Array,
        polynomial: PiecewisePolynomial = UNUSED_PHI,
        *,
        can_leave_table: bool = True,
    ) -> Array:
        """Move each row of `points` to a local maximum of its `LOCAL_PROBLEM`, and update that record.

        Args:
            problems: The objectives.
            points: The starts, which are overwritten.
            bases: For each time, rows that span the directions of the search.
            polynomial: φ.
            can_leave_table: Whether a search that reaches the table's edge continues with exact filters.

        Returns:
            The Hessian of the normalised cost at each point, in its basis.
        """
        problems["status"] = RUNNING
        problems["radius"] = _INITIAL_RADIUS
        cost_hessians = np.zeros((len(problems), bases.shape[1], bases.shape[1]))
        workspace = local_search.allocate_search_workspace()
        total_iterations = self._count_jobs_per_chunk(_EVALUATIONS_PER_ITERATION)
        iteration_count = min(total_iterations, _MAX_ITERATIONS_PER_CHUNK)
        for chunk in iterate_chunks(len(problems), total_iterations // iteration_count):
            for _ in range(_MAX_ITERATIONS // iteration_count):
                local_search.maximize_locally(
                    self.table,
                    self.evaluation_times,
                    polynomial,
                    problems[chunk],
                    points[chunk],
                    bases,
                    iteration_count,
                    workspace,
                    cost_hessians[chunk],
                )
                if (problems["status"][chunk] != RUNNING).all():
                    break
        is_blocked = (problems["status"] == BLOCKED) & self._is_interpolated(problems["time_index"])
        if can_leave_table and is_blocked.any():
            blocked_problems = problems[is_blocked]
            blocked_points = points[is_blocked]
            cost_hessians[is_blocked] = self.with_exact_filters().solve_problems(
                blocked_problems, blocked_points, bases, polynomial
            )
            problems[is_blocked] = blocked_problems
            points[is_blocked] = blocked_points
        return cost_hessians

    def check_convergence(self, problems: Array) -> None:
        """Raise `SolverError` unless each of `problems` has converged."""
        self.check_overflow(problems["time_index"], problems["status"] == BLOCKED)
        unconverged = problems["time_index"][problems["status"] == RUNNING]
        if len(unconverged):
            raise SolverError(
                f"at t = {self.times[unconverged[-1]]:g} the search among constant parameters did not "
                "converge: raise the penalty's weights, or make some of them infinite"
            )

    def check_overflow(self, time_indices: Array, has_overflowed: Array) -> None:
        """Raise `SolverError` at the last of `time_indices` whose flag is set, if there is one."""
        if has_overflowed.any():
            time = self.times[time_indices[has_overflowed][-1]]
            raise SolverError(
                f"at t = {time:g} a model within the cutoff makes the filter overflow: "
                "raise the penalty's weights, and check alpha against the unit of time"
            )

    def _is_interpolated(self, time_indices: Array) -> Array:
        return self.evaluation_times.table_rows[time_indices] != NO_TABLE_ROW

    def _count_jobs_per_chunk(self, evaluations_per_job: int) -> int:
        is_exact = self.evaluation_times.table_rows == NO_TABLE_ROW
        step_count = _FILTER_STEPS_PER_EVALUATION + int(
            self.evaluation_times.step_counts[is_exact].max(initial=0)
        )
        return max(FILTER_STEPS_PER_CHUNK // (step_count * evaluations_per_job), 1)

    def _evaluate_in_chunks(
        self, time_indices: Array, points: Array, directions: Array, outputs: Array
    ) -> None:
        chunk_size = self._count_jobs_per_chunk(_EVALUATIONS_PER_RAY if len(directions) else 1)
        for chunk in iterate_chunks(len(points), chunk_size):
            local_search.evaluate_points(
                self.table,
                self.evaluation_times,
                time_indices[chunk],
                points[chunk],
                directions[chunk],
                outputs[chunk],
            )
