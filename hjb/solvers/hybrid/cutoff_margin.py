"""The margin above the cutoff that learning needs.

With learning, the cost of a model can fall, so a model that was above the cutoff can return below it. κ is
therefore computed up to the cutoff plus a margin. Each segment gets the margin that it needs: one that
gives the same answer as a margin twice as large.
"""

from collections.abc import Sequence
from dataclasses import replace

from hjb.errors import SolverError
from hjb.filtering.riccati import DiscretizedModel
from hjb.solvers.equation_factory import create_equation_on
from hjb.solvers.hybrid.error_estimation import GridSummary, estimate_grid_difference
from hjb.solvers.hybrid.grid_refinement import GridRefiner, SegmentSolution
from hjb.solvers.hybrid.history import ProgressCallback
from hjb.solvers.hybrid.work import GridWorkBudget
from hjb.solvers.moving_grid.errors import MarginError
from hjb.solvers.moving_grid.protocol import KappaEquation
from hjb.solvers.problem import ScalarProblem
from hjb.solvers.solution import Statistic
from hjb.typing import Array

INITIAL_MARGIN = 1.0  # in log-likelihood, which has no units
_MAX_MARGIN = 256.0
_MARGIN_DECIMALS = 6  # removes the rounding error of `cost_scale − cutoff`
_VERIFICATION_TOLERANCE_FACTOR = 3  # a wider set is harder to resolve
_SAFETY_FACTOR = 1.5  # on the sum of the discretisation errors of the two solutions


def get_initial_margin(problem: ScalarProblem) -> float:
    """Return the margin to try first. Without learning none is needed."""
    return INITIAL_MARGIN if problem.penalty.learning else 0.0


def is_margin_sufficient(
    problem: ScalarProblem,
    summary: GridSummary,
    wider_summary: GridSummary,
    wider_error: float,
    max_band_width: float,
) -> bool:
    """Return whether a solution and one with a wider margin differ only by their discretisation errors."""
    difference = estimate_grid_difference(wider_summary, summary, problem.aversion, max_band_width)
    return difference <= _SAFETY_FACTOR * (problem.settings.effective_tolerance + wider_error)


class MarginRefiner:
    """A `SegmentRefiner` that doubles the margin until a verification solve agrees with the solution."""

    def __init__(
        self,
        problem: ScalarProblem,
        discretized_model: DiscretizedModel,
        statistics: Sequence[Statistic],
        report: ProgressCallback,
    ) -> None:
        settings = problem.settings
        verification_tolerance = _VERIFICATION_TOLERANCE_FACTOR * settings.effective_tolerance
        self._problem = problem
        self._verification_problem = replace(
            problem, settings=replace(settings, tolerance=verification_tolerance)
        )
        self._discretized_model = discretized_model
        self._statistics = statistics
        self._report = report
        self._equations: dict[float, KappaEquation] = {}

    def solve_segment(
        self, previous: SegmentSolution | None, nodes: Array, out: Array | None, budget: GridWorkBudget
    ) -> SegmentSolution:
        margin = INITIAL_MARGIN
        if previous and previous.grid:  # start from half the last margin, so that it can shrink again
            previous_margin = previous.grid.equation.cost_scale - self._problem.cutoff
            margin = max(margin, round(previous_margin / 2, _MARGIN_DECIMALS))
        while margin <= _MAX_MARGIN:
            try:
                solution = self._solve_and_verify(margin, previous, nodes, out, budget)
            except MarginError:
                solution = None
            if solution is not None:
                return solution
            margin *= 2
        end_time = self._discretized_model.time_nodes[nodes[-1]]
        raise SolverError(
            f"by t = {end_time:g} the answer depends on models that once cost {_MAX_MARGIN:g} more than the "
            "cutoff: the data overturn the penalty too quickly. "
            "Check for outliers, fit the model to the data, or raise the penalty's weights"
        )

    def _solve_and_verify(
        self,
        margin: float,
        previous: SegmentSolution | None,
        nodes: Array,
        out: Array | None,
        budget: GridWorkBudget,
    ) -> SegmentSolution | None:
        """Return the solution with `margin`, or None if twice that margin gives another answer."""
        solution = self._create_refiner(self._problem, margin).solve_segment(previous, nodes, out, budget)
        if solution.summary is None:  # a fixed grid has no error control
            return solution
        verifier = self._create_refiner(self._verification_problem, 2 * margin)
        previous_verification = previous and (previous.verification or previous)
        verification = verifier.solve_segment(previous_verification, nodes, None, budget)
        assert verification.summary is not None
        is_sufficient = is_margin_sufficient(
            self._problem, solution.summary, verification.summary, verification.error, solution.max_band_width
        )
        return solution._replace(verification=verification) if is_sufficient else None

    def _create_refiner(self, problem: ScalarProblem, margin: float) -> GridRefiner:
        if margin not in self._equations:
            self._equations[margin] = create_equation_on(self._problem, self._discretized_model, margin)
        return GridRefiner(problem, self._equations[margin], self._statistics, self._report)
