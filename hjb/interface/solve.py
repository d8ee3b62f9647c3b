"""The entry points that compute κ from a model, its penalty and data."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from hjb.data.base import Observations
from hjb.data.observations import ScalarObservations
from hjb.data.times import resolve_output_times
from hjb.expectations import bounds
from hjb.expectations.payoffs import Phi, identity
from hjb.interface.results import BANDS_FUNCTION_NAME, Bands, Result, tabulate_bands
from hjb.models.base import SignalModel
from hjb.models.penalty import Penalty
from hjb.models.scalar import Model
from hjb.pde.schemes import SchemeName
from hjb.solvers.cutoff import retry_with_wider_cutoff
from hjb.solvers.problem import MAX_CELL_COUNT, MIN_CELL_COUNT, Box, FilterProblem, MethodName, Settings
from hjb.solvers.registry import create_problem, run_solver
from hjb.solvers.solution import Statistic
from hjb.validation import validate_count, validate_number

# The estimators of `bands`, by column name.
_BANDS_ESTIMATORS = {
    "filter": bounds.compute_classical,
    "lower": bounds.compute_lower,
    "upper": bounds.compute_upper,
    "minimax": bounds.compute_minimax,
}


def solve(
    model: SignalModel,
    penalty: Penalty,
    data: Observations,
    *,
    times: ArrayLike | None = None,
    scheme: SchemeName = "lax-friedrichs",
    order: int = 5,
    tolerance: float | None = None,
    grid: int | None = None,
    track: Mapping[str, Phi] | None = None,
    method: MethodName = "grid",
    courant: float = 1.0,
    progress: bool = False,
) -> Result:
    """Compute κ, the least cost of a model that leads to each filter state.

    κ solves the Hamilton–Jacobi–Bellman equation `∂κ/∂t + ℋ(w, t, ∇κ) = 0`, forwards in time. By default the
    grid is refined until the estimated error meets `tolerance`. At order 5, bounds are optimised along
    trajectories wherever the grid converges slowly.

    Args:
        model: The reference model: a `Model`, a `VectorModel` or a `Chain`.
        penalty: The cost of every other model.
        data: The observations, of a type that `model` accepts.
        times: The output times or dates, within the data. None means every observation time.
        scheme: The numerical Hamiltonian: "lax-friedrichs" or "upwind".
        order: 1 for the monotone scheme, or 5 for WENO.
        tolerance: The error allowed in κ, relative to `k`, and in a band, relative to its width. None means
            1e-3 at order 5 and 3e-2 at order 1.
        grid: A fixed number of cells along each side of the grid. It turns off error control and trajectory
            refinement.
        track: Functions, by name, whose bands are recorded during the solve. A default cutoff is widened
            until none of their suprema reaches it.
        method: "grid"; "quadratic" for a fast approximation of κ, whose error is not estimated; or "direct"
            for local optima over the parameter paths, which need no grid. A `VectorModel` is always solved
            directly. Only "grid" takes `scheme`, `order`, `courant` and `grid`.
        courant: The time step, as a fraction of the default. There is always a step for each observation.
        progress: Whether to show a progress bar if the solve is long.

    Returns:
        κ at each output time, and the expectations that it gives.

    Raises:
        ValueError: If an argument is invalid.
        UnsupportedError: If the solver for this model and penalty does not support a requested option.
        CutoffError: If the supremum of a tracked function reaches every cutoff that is tried.
        SolverError: If the tolerance cannot be met, or a fixed grid cannot follow κ.
    """
    functions = _validate_track(track)
    problem = create_problem(model, penalty, data, Settings(scheme, order, tolerance, grid, method, courant))
    return _solve_problem(problem, times, functions, _list_band_statistics(functions), progress=progress)


def solve_on_box(
    model: Model,
    penalty: Penalty,
    data: ScalarObservations,
    box: Box,
    *,
    cells: int = 101,
    times: ArrayLike | None = None,
    scheme: SchemeName = "lax-friedrichs",
    order: int = 5,
) -> Result:
    """Compute κ on a fixed box in `w = (m − ∫c dY, P)`, where `P = 1/R` and `m = q/R`.

    There is no error control. This solver exists for comparison with the moving grid of `solve`.

    Args:
        model: The reference model.
        penalty: The cost of every other model. Its running cost must be a `QuadraticCost`.
        data: `Samples` or an `ObservedPath`.
        box: `((w1_low, w1_high), (w2_low, w2_high))`. The set `κ ≤ cutoff` must not reach its boundary.
        cells: The number of cells along each side.
        times: The output times or dates, within the data. None means every observation time.
        scheme: The numerical Hamiltonian: "lax-friedrichs" or "upwind".
        order: 1 for the monotone scheme, or 5 for WENO.

    Returns:
        κ at each output time, and the expectations that it gives.

    Raises:
        ValueError: If an argument is invalid.
        UnsupportedError: If the penalty has an option that this solver lacks, such as learning.
        SolverError: If the set `κ ≤ cutoff` reaches the boundary, or the cells are too coarse to hold it.
    """
    box = _validate_box(box)
    cell_count = validate_count("cells", cells, MIN_CELL_COUNT, MAX_CELL_COUNT)
    problem = create_problem(model, penalty, data, Settings(scheme, order, grid=cell_count, box=box))
    return _solve_problem(problem, times, {}, (), progress=False)


def bands(
    model: SignalModel,
    penalty: Penalty,
    data: Observations,
    phi: Phi = identity,
    *,
    times: ArrayLike | None = None,
    track: Mapping[str, Phi] | None = None,
    progress: bool = False,
    **settings: Any,
) -> Bands:
    """Compute the classical, lower, upper and minimax estimates of φ in one pass.

    A default cutoff is widened until none of the suprema reaches it.

    Args:
        model: The reference model: a `Model`, a `VectorModel` or a `Chain`.
        penalty: The cost of every other model.
        data: The observations, of a type that `model` accepts.
        phi: A vectorised function of the signal.
        times: The output times or dates, within the data. None means every observation time.
        track: Further functions, by name. Each adds the columns `name_lower` and `name_upper`. The name
            "phi" is reserved.
        progress: Whether to show a progress bar if the solve is long.
        **settings: `scheme`, `order`, `tolerance`, `grid`, `method` and `courant`, as in `solve`.

    Returns:
        A table of the estimates, and the result from which they come.

    Raises:
        ValueError: If an argument is invalid.
        UnsupportedError: If the solver for this model and penalty does not support a requested option.
        CutoffError: If a supremum reaches every cutoff that is tried.
        SolverError: If the tolerance cannot be met, or a fixed grid cannot follow κ.
    """
    extra_functions = _validate_track(track)
    if BANDS_FUNCTION_NAME in extra_functions:
        raise ValueError(
            f"track cannot use the name {BANDS_FUNCTION_NAME!r}, which bands gives to its own function"
        )
    problem = create_problem(model, penalty, data, Settings(**settings))
    statistics = [Statistic(estimator, phi) for estimator in _BANDS_ESTIMATORS.values()]
    statistics += _list_band_statistics(extra_functions)
    functions = {BANDS_FUNCTION_NAME: phi, **extra_functions}
    result = _solve_problem(problem, times, functions, statistics, progress=progress)

    estimates = result.output.statistic_values[: len(_BANDS_ESTIMATORS)].copy()
    tracked_bands = result.tracked
    table = {
        "time": result.times,
        **dict(zip(_BANDS_ESTIMATORS, estimates, strict=True)),
        "variance": result.variance,
        **tabulate_bands({name: tracked_bands[name] for name in extra_functions}),
    }
    return Bands(table, result)


def _validate_track(track: Mapping[str, Phi] | None) -> dict[str, Phi]:
    if track is None:
        return {}
    if not isinstance(track, Mapping) or not all(map(callable, track.values())):
        raise ValueError(
            f"track must map names to functions, as in {{'signal': hjb.identity}}, not {track!r}"
        )
    return dict(track)


def _validate_box(box: Box) -> Box:
    try:
        (w1_low, w1_high), (w2_low, w2_high) = box
    except TypeError, ValueError:
        raise ValueError(f"box must be ((w1_low, w1_high), (w2_low, w2_high)), not {box!r}") from None
    w1_low = validate_number("w1_low", w1_low)
    w2_low = validate_number("w2_low", w2_low, above=0)
    w1_high = validate_number("w1_high", w1_high, above=w1_low)
    w2_high = validate_number("w2_high", w2_high, above=w2_low)
    return (w1_low, w1_high), (w2_low, w2_high)


def _list_band_statistics(functions: Mapping[str, Phi]) -> list[Statistic]:
    estimators = (bounds.compute_lower, bounds.compute_upper)
    return [Statistic(estimator, phi) for estimator in estimators for phi in functions.values()]


def _solve_problem(
    problem: FilterProblem,
    times: ArrayLike | None,
    functions: Mapping[str, Phi],
    statistics: Sequence[Statistic],
    *,
    progress: bool,
) -> Result:
    """Solve with a cutoff that is wide enough for `statistics`, and record them at every output time."""
    output_times = resolve_output_times(problem.data, times)

    def solve_with_cutoff(attempt: FilterProblem) -> Result:
        return Result(
            output_times, attempt, run_solver(attempt, output_times, statistics, progress), functions
        )

    return retry_with_wider_cutoff(problem, solve_with_cutoff)
