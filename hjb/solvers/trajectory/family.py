"""A `Family` whose suprema and κ are found by trajectory optimisation, guided by a coarse grid if any."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from hjb.errors import SolverError
from hjb.expectations.family import KappaTable, unpack_gaussian_state
from hjb.expectations.gaussian_moments import PiecewisePolynomial
from hjb.expectations.objective import ANSWER, Objective
from hjb.expectations.payoffs import Payoff, Phi
from hjb.expectations.piecewise_polynomial import (
    GaussianExtents,
    compute_phi_expectations,
    fit_piecewise_polynomial,
)
from hjb.pde.ghost_cells import MAX_VALUE
from hjb.pde.schemes import Order
from hjb.solvers.moving_grid.family import GridFamily
from hjb.solvers.moving_grid.geometry.coordinate_map import (
    COORDINATE_MAP_SIZE,
    load_coordinate_map,
    store_coordinate_map,
)
from hjb.solvers.moving_grid.initial_condition import sample_on_fitted_map
from hjb.solvers.moving_grid.value_grids import ValueGrids
from hjb.solvers.trajectory.control_problem import LocalOptimum, ProblemFactory
from hjb.solvers.trajectory.mesh_refinement import MeshHierarchy
from hjb.solvers.trajectory.multistart import Supremum, find_supremum
from hjb.solvers.trajectory.objectives import (
    EXPECTATION,
    MEAN,
    STATE,
    TerminalPoint,
    TrajectoryObjective,
    differentiate_terminal_objective,
    evaluate_terminal_objective,
)
from hjb.solvers.trajectory.starts import SearchOptions, trace_boundary
from hjb.solvers.trajectory.target_search import TargetSearch
from hjb.typing import Array

ERROR_FRACTION = 0.5  # of the tolerance: the estimated error at which refinement stops

_LOCAL_SEARCH = SearchOptions(is_global=False)
_GLOBAL_SEARCH = SearchOptions(is_global=True)
_COLD_SEARCH = SearchOptions(is_global=True, random_count=8)  # where there is no previous optimum
_THOROUGH_SEARCH = SearchOptions(is_global=True, random_count=24)
_GLOBAL_SEARCH_AGE = 0.05  # memory times over which the previous optima are the only competitors
_GLOBAL_MINIMAX_COUNT = 3  # origins of a squared loss that get a global search
_MAX_WARM_START_COUNT = 4
_TARGET_START_COUNT = 2
_THOROUGH_TARGET_START_COUNT = 10
_GRID_EXCESS = 0.01  # of the increase or the cutoff: a grid that is this much better suggests a missed branch
_MAX_GRID_ERROR = 0.1
_LOG_VARIANCE_MARGIN = 0.5  # by which the approximation of φ extends beyond the points that need it

# A grid of optimised values of κ.
_FIGURE_CELL_COUNT = 40
_MAX_MAP_MISMATCH = 0.25  # large, because each refit of the coordinate map optimises every cell again
_CELL_TOLERANCE = 2e-3  # interpolation between the cells is no more accurate
_MAX_REFINED_CELL_COST = 1.3  # of the cutoff: a cell beyond this hardly affects the set

# The table of a family that has no grid.
_CONTOUR_COUNT = 5
_CONTOUR_POINT_COUNT = 24


class WorstModel(NamedTuple):
    """The model that attains a supremum."""

    answers: Array  # the `ANSWER`, as an array of length 1
    model: Any
    cost: float  # not normalised
    mean_derivative: float  # of the objective, at the model's terminal state
    log_variance_derivative: float


@dataclass(frozen=True, eq=False, repr=False)
class TrajectoryFamily:
    """A `Family` at some of a factory's output times. A vector signal's state is the Gaussian of its view.

    Attributes:
        get_factory: Returns the source of the control problems, which is built only if it is needed.
        rows: The indices of this family's times among the factory's.
        mean: The reference filter's mean at each time.
        variance: Its variance.
        cutoff: The cost up to which κ is known.
        tolerance: The error allowed in a bound, over the band's width, and in κ, over `k`.
        k: The penalty's `k`.
        grid: A coarse solution at the same times, which shows the competing peaks of each supremum.
        is_thorough: Whether every search adds many random starts.
    """

    get_factory: Callable[[], ProblemFactory]
    rows: Array
    mean: Array
    variance: Array
    cutoff: float
    tolerance: float
    k: float
    grid: GridFamily | None = None
    is_thorough: bool = False
    _grid_families: dict[int, GridFamily] = field(default_factory=dict, init=False)

    @property
    def is_local(self) -> bool:
        """Whether there is no grid to show the branches that the local searches could miss."""
        return self.grid is None

    @property
    def guide(self) -> GridFamily | None:
        """The same as `grid`."""
        return self.grid

    def select_times(self, indices: Array | list[int]) -> TrajectoryFamily:
        """Return the family at the times with these indices."""
        grid = self.grid.select_times(indices) if self.grid else None
        return replace(
            self, rows=self.rows[indices], mean=self.mean[indices], variance=self.variance[indices], grid=grid
        )

    def build_functional(self, phi: Phi, squared: bool = False) -> TrajectoryFunctional:
        """Return `E φ` as a function on this family, or `E (φ − origin)²` if `squared`."""
        return TrajectoryFunctional(self, phi, squared)

    def create_hierarchy(
        self, time_index: int, budget: float, tolerance: float, previous: MeshHierarchy | None = None
    ) -> MeshHierarchy:
        """Return the control problems at one of this family's times."""
        row = int(self.rows[time_index])
        return MeshHierarchy(self.get_factory(), row, budget, ERROR_FRACTION * tolerance, previous)

    def find_worst_model(self, phi: Phi, queries: Array) -> WorstModel:
        """Return the model that attains the supremum of `queries`, an array of one `QUERY`."""
        functional = self.build_functional(phi)
        answers = functional.find_suprema(queries)
        supremum = functional.latest
        assert supremum is not None
        solution = supremum.solution
        gradient = differentiate_terminal_objective(supremum.objective, solution.point)
        return WorstModel(
            answers=answers,
            model=solution.problem.build_model(solution.controls),
            cost=max(answers["normalized_cost"].item(), 0.0) * self.cutoff,
            mean_derivative=gradient.mean,
            log_variance_derivative=gradient.log_variance,
        )

    def find_plausible_state(self) -> dict[str, Array]:
        """Return the filter of the cheapest model at each time. Without learning that is the reference."""
        mean = self.mean.copy()
        variance = self.variance.copy()
        if self.get_factory().learning:
            hierarchy = None
            for time_index in range(len(self.rows)):
                hierarchy = self.create_hierarchy(time_index, self.cutoff, self.tolerance, hierarchy)
                point = hierarchy.refine_center()
                mean[time_index] = point.mean
                variance[time_index] = math.exp(point.log_variance)
        return {"mean": mean, "variance": variance}

    def evaluate_kappa(self, *state: Array) -> Array:
        """Return κ at the first time, given vectors of means and variances."""
        means, variances = unpack_gaussian_state(state)
        tolerance = self.tolerance * min(self.k / self.cutoff, 1.0)
        return self.find_least_costs(means, variances, max_cost=self.cutoff, tolerance=tolerance)

    def find_least_costs(
        self,
        means: Array,
        variances: Array,
        max_cost: float,
        tolerance: float,
        max_refined_cost: float = math.inf,
    ) -> Array:
        """Return κ at the first time, to `tolerance` of the cutoff: infinite beyond `max_cost`, NaN at NaN.

        Above the fraction `max_refined_cost` of the cutoff, the time mesh is not refined.
        """
        hierarchy = self.create_hierarchy(0, self.cutoff, tolerance)
        search = TargetSearch(hierarchy, _GLOBAL_SEARCH)
        thorough_search = None
        costs = np.where(np.isnan(means) | np.isnan(variances), np.nan, np.inf)
        grid_costs = self.grid.evaluate_kappa(means, variances) / self.cutoff if self.grid else costs.copy()
        limit = max_cost / self.cutoff
        for index in np.flatnonzero(np.isfinite(means) & np.isfinite(variances) & (variances > 0)):
            state = np.array([means[index], math.log(variances[index])])
            cost = search.find_min_cost(state, limit, _TARGET_START_COUNT, max_refined_cost)
            if self.is_thorough or cost > grid_costs[index] + _GRID_EXCESS:
                thorough_search = thorough_search or TargetSearch(hierarchy, _THOROUGH_SEARCH)
                cost = min(
                    cost,
                    thorough_search.find_min_cost(
                        state, limit, _THOROUGH_TARGET_START_COUNT, max_refined_cost
                    ),
                )
            costs[index] = cost * self.cutoff
        return costs

    def tabulate_kappa(self) -> GridFamily:
        """Return κ at the first time on a grid that is fine enough for a figure."""
        return self.get_grid_family(_FIGURE_CELL_COUNT)

    def get_grid_family(self, cell_count: int) -> GridFamily:
        """Return κ at the first time on a square grid of optimised values, computed once for each size."""
        if cell_count not in self._grid_families:
            self._grid_families[cell_count] = self._compute_grid_family(cell_count)
        return self._grid_families[cell_count]

    def build_table(self) -> KappaTable:
        """Return the cells of `tabulate_kappa`, or without a grid, closed contours of equal cost."""
        if self.grid:
            return self.tabulate_kappa().build_table()
        hierarchy = self.create_hierarchy(0, self.cutoff, self.tolerance)
        contours = [np.tile(hierarchy.center_point, (_CONTOUR_POINT_COUNT, 1))]
        for contour in range(1, _CONTOUR_COUNT + 1):
            contours.append(trace_boundary(hierarchy, (contour / _CONTOUR_COUNT) ** 2, _CONTOUR_POINT_COUNT))
        points = np.array(contours)
        closed_points = np.concatenate([points, points[:, :1]], axis=1)
        mean, log_variance, cost = np.moveaxis(closed_points, -1, 0)
        return KappaTable({"q": mean, "R": np.exp(log_variance), "kappa": cost * self.cutoff})

    def _compute_grid_family(self, cell_count: int) -> GridFamily:
        deviation = math.sqrt(self.variance[0])
        unguided = replace(self, grid=None)

        def compute_costs(y: Array, v: Array) -> Array:
            """Return κ over the cutoff at `y = (q − q*)/√R` and `v = log(R*/R)`."""
            means = self.mean[0] + y * deviation * np.exp(-v / 2)
            variances = self.variance[0] * np.exp(-v)
            costs = unguided.find_least_costs(
                means.ravel(),
                variances.ravel(),
                MAX_VALUE * self.cutoff,
                _CELL_TOLERANCE,
                _MAX_REFINED_CELL_COST,
            )
            return costs.reshape(y.shape) / self.cutoff

        initial_map = load_coordinate_map(self.grid.grids.coordinate_maps[0]) if self.grid else None
        try:
            values, coordinate_map = sample_on_fitted_map(
                compute_costs, initial_map, cell_count, Order.FIFTH.value, np.float32, _MAX_MAP_MISMATCH
            )
        except SolverError:
            if self.grid is None:
                raise
            return self.grid.select_times([0])  # the set has no area, and only the guide gives it a width
        coordinate_maps = np.empty((1, COORDINATE_MAP_SIZE))
        store_coordinate_map(coordinate_map, coordinate_maps[0])
        margin = self.cutoff * self.get_factory().learning
        return GridFamily(
            ValueGrids(values[None], coordinate_maps, self.mean[:1], self.variance[:1], self.cutoff, margin)
        )


class _PhiApproximation:
    """A piecewise polynomial for φ, which is refitted whenever a terminal point lies outside its range."""

    polynomial: PiecewisePolynomial

    def __init__(self, phi: Phi, squared: bool) -> None:
        self._phi = phi
        self._squared = squared
        self._is_valid_everywhere = False
        self._min_state = np.full(2, math.inf)  # the mean and the log variance
        self._max_state = np.full(2, -math.inf)

    def cover_points(self, points: Array) -> PiecewisePolynomial:
        """Return a polynomial that is valid at `points`: the same object as before, if possible."""
        if self._is_valid_everywhere:
            return self.polynomial
        states = points[:, STATE]
        if (states < self._min_state).any() or (states > self._max_state).any():
            margin = np.array([np.ptp(points[:, MEAN]) / 2, _LOG_VARIANCE_MARGIN])
            self._min_state = np.minimum(self._min_state, states.min(axis=0) - margin)
            self._max_state = np.maximum(self._max_state, states.max(axis=0) + margin)
            means, log_variances = np.column_stack([self._min_state, self._max_state])
            extents = GaussianExtents(*means[:, None], *np.exp(log_variances / 2)[:, None])
            self.polynomial = fit_piecewise_polynomial(self._phi, extents, self._squared)
            self._is_valid_everywhere = isinstance(self._phi, Payoff)
        return self.polynomial


@dataclass(eq=False)
class _SearchHistory:
    """What the queries with one time and one limit have found."""

    hierarchy: MeshHierarchy
    optima: list[LocalOptimum] = field(default_factory=list)  # of the last search
    origins: list[float] = field(default_factory=list)  # of each search
    points: list[TerminalPoint] = field(default_factory=list)  # the maximiser of each search


class TrajectoryFunctional:
    """A `Functional` in which each supremum starts from the optima of the previous one.

    Attributes:
        latest: The last supremum that was found.
    """

    def __init__(self, family: TrajectoryFamily, phi: Phi, squared: bool) -> None:
        self._family = family
        self._phi = phi
        self._squared = squared
        self._approximation = _PhiApproximation(phi, squared)
        self._grid = family.grid.build_functional(phi, squared) if family.grid else None
        self._histories: dict[tuple[int, float], _SearchHistory] = {}
        self._previous: _SearchHistory | None = None
        self._global_search_age = -math.inf
        self._grid_error = _GRID_EXCESS
        self.latest: Supremum | None = None

    def compute_classical_expectation(self) -> Array:
        """Return `E φ` under the reference filter, at each time."""
        return compute_phi_expectations(self._phi, self._family.mean, self._family.variance)

    def find_suprema(self, queries: Array) -> Array:
        """Return the `ANSWER` to each `QUERY`."""
        answers = np.empty(len(queries), ANSWER)
        peaks = self._grid.find_peaks(queries)[1] if self._grid else None
        for index, (time_index, weight, origin, k, exponent, limit) in enumerate(queries.tolist()):
            # The budget is the limit, so costs are fractions of it.
            expectation = Objective(weight, origin, k / limit, exponent, 1.0, self._squared)
            history = self._get_history(time_index, limit)
            if self._needs_search(history, origin):
                objective = TrajectoryObjective(EXPECTATION, expectation)
                self._run_search(history, objective, None if peaks is None else peaks[index])

            polynomial = self._approximation.polynomial
            objective = TrajectoryObjective(EXPECTATION, expectation, polynomial)
            points = history.points if self._squared else history.points[-1:]
            value, point = max((evaluate_terminal_objective(objective, point), point) for point in points)
            first_moment = TrajectoryObjective(EXPECTATION, Objective(origin=origin), polynomial)
            answers[index] = (
                value,
                point.cost * limit,
                point.mean,
                math.exp(point.log_variance),
                evaluate_terminal_objective(first_moment, point),
            )
            self._previous = history
        return answers

    def _get_history(self, time_index: int, limit: float) -> _SearchHistory:
        if (time_index, limit) not in self._histories:
            family = self._family
            previous = self._previous.hierarchy if self._previous else None
            hierarchy = family.create_hierarchy(time_index, limit * family.cutoff, family.tolerance, previous)
            if not self._squared:  # only a minimax search returns to earlier times
                self._histories.clear()
            self._histories[time_index, limit] = _SearchHistory(hierarchy)
        return self._histories[time_index, limit]

    def _needs_search(self, history: _SearchHistory, origin: float) -> bool:
        """A minimax search converges on one origin, and a small shift of it hardly moves the optima."""
        if not self._squared or not history.origins:
            return True
        distance = min(abs(origin - other) for other in history.origins)
        return distance > self._family.tolerance * (max(history.origins) - min(history.origins))

    def _run_search(
        self, history: _SearchHistory, objective: TrajectoryObjective, peaks: Array | None
    ) -> None:
        """Find a supremum and record it. If the grid's is clearly higher, search again more thoroughly."""
        hierarchy = history.hierarchy
        approximate_phi = self._approximation.cover_points
        source = history if history.optima else self._previous
        warm_starts = source.optima[:_MAX_WARM_START_COUNT] if source else []
        options = self._select_options(history, has_warm_starts=bool(warm_starts))
        supremum = find_supremum(hierarchy, objective, approximate_phi, options, warm_starts, peaks)
        increase = supremum.value - supremum.objective.baseline
        grid_value = supremum.peak_value
        if grid_value > supremum.value + self._grid_error * increase:
            options = _THOROUGH_SEARCH._replace(seed=1)
            retry = find_supremum(hierarchy, objective, approximate_phi, options, supremum.optima[:1], peaks)
            if retry.value > supremum.value:
                supremum = retry
            # A difference that remains after a thorough search is the grid's error, which changes slowly.
            observed_error = 1.5 * (grid_value - supremum.value) / (increase or 1)
            self._grid_error = max(self._grid_error, min(observed_error, _MAX_GRID_ERROR))
        history.optima = supremum.optima
        history.origins.append(objective.expectation.origin)
        history.points.append(supremum.solution.point)
        self.latest = supremum

    def _select_options(self, history: _SearchHistory, *, has_warm_starts: bool) -> SearchOptions:
        if self._squared and len(history.origins) >= _GLOBAL_MINIMAX_COUNT:
            return _LOCAL_SEARCH
        age = history.hierarchy.age
        if 0 < age - self._global_search_age < _GLOBAL_SEARCH_AGE:
            return _LOCAL_SEARCH
        self._global_search_age = age
        if self._family.is_thorough:
            return _THOROUGH_SEARCH
        is_informed = has_warm_starts or (self._grid is not None and len(self._family.rows) > 1)
        return _GLOBAL_SEARCH if is_informed else _COLD_SEARCH
