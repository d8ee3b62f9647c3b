"""The sequences of solves for the four refinements of κ: the grid, time step, cutoff and sampling."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hjb.data.observations import ObservedPath, ScalarObservations
from hjb.errors import UnsupportedError
from hjb.expectations.payoffs import Phi
from hjb.interface.results import Result
from hjb.interface.solve import solve
from hjb.models.penalty import Penalty
from hjb.models.scalar import Model
from hjb.pde.schemes import DEFAULT_ORDER, Order, SchemeName
from hjb.studies.measurement import validate_refinement_values
from hjb.validation import validate_count, validate_number

# On a fixed grid the tolerance only selects the precision. Single precision would put a floor on the errors.
_DOUBLE_PRECISION_TOLERANCE = 1e-6

_MIN_CELL_COUNT = 8
_MAX_CELL_COUNT = 2048
_DEFAULT_CELL_COUNTS = (24, 32, 48, 64, 96)
_DEFAULT_MONOTONE_CELL_COUNTS = (32, 64, 128, 256)

# A time step is given as a fraction of the default one, which is `solve`'s argument `courant`.
_DEFAULT_STEP_FRACTIONS = tuple(2.0**-n for n in range(8))
_DEFAULT_STEP_RUN_COUNT = 4
_MIN_DEFAULT_STEP_GROWTH = 1.4  # a default fraction is skipped unless it multiplies the step count by more
_REFERENCE_STEP_DIVISOR = 8
_MIN_REFERENCE_STEP_FRACTION = 1e-3

_DEFAULT_CUTOFF_DIVISORS = (16, 8, 4, 2, 1)

_DEFAULT_SAMPLING_STRIDES = (128, 64, 32, 16, 8, 4)
_MIN_PATH_INTERVAL_COUNT = 16

type RefinementValues = Iterable[float] | None


@dataclass(frozen=True)
class StudyRun:
    """The arguments of one solve, on a fixed grid and up to one time."""

    model: Model
    penalty: Penalty
    data: ScalarObservations
    time: float
    scheme: SchemeName
    order: int
    grid: int
    courant: float = 1.0

    def solve(self, track: Mapping[str, Phi] | None = None) -> Result:
        """Solve in double precision. `track` widens a default cutoff as far as its functions need."""
        return solve(
            self.model,
            self.penalty,
            self.data,
            times=self.time,
            scheme=self.scheme,
            order=self.order,
            tolerance=_DOUBLE_PRECISION_TOLERANCE,
            grid=self.grid,
            courant=self.courant,
            track=track,
        )

    def with_cutoff(self, cutoff: float) -> StudyRun:
        """Return the same run with an explicit cutoff."""
        return replace(self, penalty=replace(self.penalty, cutoff=cutoff))


class StudyPlan(NamedTuple):
    """The runs of a study, coarsest first, and a finer run that represents their limit."""

    size_name: str  # what `sizes` count
    sizes: Sequence[float]
    runs: list[StudyRun]
    limit: StudyRun
    limit_description: str
    changes_problem: bool = False  # whether the runs differ in the problem, not only in its discretisation


def _plan_grid_refinement(base: StudyRun, values: RefinementValues, limit: float | None) -> StudyPlan:
    is_monotone = Order(base.order).is_monotone
    if values is None:
        values = _DEFAULT_MONOTONE_CELL_COUNTS if is_monotone else _DEFAULT_CELL_COUNTS
    cell_counts = [
        int(count) for count in validate_refinement_values(values, (_MIN_CELL_COUNT, _MAX_CELL_COUNT))
    ]
    finest = cell_counts[-1]
    # The reference is of high order, which on the same grid is already far more accurate than first order.
    if limit is None:
        limit_count = finest if is_monotone else min(2 * finest, _MAX_CELL_COUNT)
    else:
        min_limit = finest if is_monotone else min(finest + 1, _MAX_CELL_COUNT)
        limit_count = validate_count("limit", limit, min_limit, _MAX_CELL_COUNT)
    return StudyPlan(
        size_name="cells",
        sizes=cell_counts,
        runs=[replace(base, grid=count) for count in cell_counts],
        limit=replace(base, grid=limit_count, order=DEFAULT_ORDER),
        limit_description=f"order {DEFAULT_ORDER} on {limit_count} × {limit_count} cells",
    )


def _plan_time_step_refinement(base: StudyRun, values: RefinementValues, limit: float | None) -> StudyPlan:
    """Every observation forces a step, so the sizes are the measured step counts and not `1 / values`."""
    runs, step_counts = _select_default_steps(base) if values is None else _select_given_steps(base, values)
    min_fraction = runs[-1].courant
    if limit is None:
        limit = max(min_fraction / _REFERENCE_STEP_DIVISOR, _MIN_REFERENCE_STEP_FRACTION)
    limit = validate_number("limit", limit, at_least=_MIN_REFERENCE_STEP_FRACTION)
    if limit >= min_fraction:
        raise ValueError(
            f"limit must be less than the smallest of the values, {min_fraction:g}, not {limit:g}"
        )
    return StudyPlan(
        size_name="steps",
        sizes=step_counts,
        runs=runs,
        limit=replace(base, courant=limit),
        limit_description=f"{limit:.3g} of the default time step",
    )


def _select_default_steps(base: StudyRun) -> tuple[list[StudyRun], list[int]]:
    """Halve the time step repeatedly, and return the runs that take clearly more steps, with their counts."""
    runs: list[StudyRun] = []
    step_counts: list[int] = []
    for fraction in _DEFAULT_STEP_FRACTIONS:
        run = replace(base, courant=fraction)
        step_count = run.solve().step_count
        if step_count > _MIN_DEFAULT_STEP_GROWTH * max(step_counts, default=0):
            runs.append(run)
            step_counts.append(step_count)
        if len(runs) == _DEFAULT_STEP_RUN_COUNT:
            break
    if len(runs) < 2:
        raise _create_forced_steps_error(fraction, step_count)
    return runs, step_counts


def _select_given_steps(base: StudyRun, values: Iterable[float]) -> tuple[list[StudyRun], list[int]]:
    """Return a run for each fraction in `values`, with its step count, which must strictly increase."""
    fractions = validate_refinement_values(values)[::-1]
    if fractions[0] > _DEFAULT_STEP_FRACTIONS[0] or fractions[-1] < _DEFAULT_STEP_FRACTIONS[-1]:
        raise ValueError(
            f"the values are fractions of the default time step, from 1/128 to 1, not {fractions}"
        )
    runs = [replace(base, courant=fraction) for fraction in fractions]
    step_counts: list[int] = []
    for run in runs:
        step_count = run.solve().step_count
        if step_count <= max(step_counts, default=0):
            raise _create_forced_steps_error(run.courant, step_count)
        step_counts.append(step_count)
    return runs, step_counts


def _create_forced_steps_error(fraction: float, step_count: int) -> ValueError:
    return ValueError(
        f"{fraction:.3g} of the default time step still takes {step_count:,} steps, since there is one for "
        "each observation anyway. Give smaller values=…, a finer grid=…, or fewer observations"
    )


def _plan_cutoff_refinement(base: StudyRun, values: RefinementValues, limit: float | None) -> StudyPlan:
    if values is None:
        values = [base.penalty.initial_cutoff / divisor for divisor in _DEFAULT_CUTOFF_DIVISORS]
    cutoffs = validate_refinement_values(values)
    limit = 2 * cutoffs[-1] if limit is None else validate_number("limit", limit, above=cutoffs[-1])
    return StudyPlan(
        size_name="cutoff",
        sizes=cutoffs,
        runs=[base.with_cutoff(cutoff) for cutoff in cutoffs],
        limit=base.with_cutoff(limit),
        limit_description=f"a cutoff of {limit:.4g}",
        changes_problem=True,
    )


def _plan_sampling_refinement(base: StudyRun, values: RefinementValues, limit: float | None) -> StudyPlan:
    path = base.data
    if not isinstance(path, ObservedPath):
        raise UnsupportedError(
            "refine='sampling' needs an observed path: leaving out samples discards information, "
            "so it gives a different problem and not a coarser discretisation"
        )
    total_count = int(np.searchsorted(path.t, base.time))
    if limit is not None or total_count < _MIN_PATH_INTERVAL_COUNT:
        raise ValueError(
            f"refine='sampling' takes no limit, and needs a path of at least {_MIN_PATH_INTERVAL_COUNT} "
            f"intervals up to the time; this one has {total_count}"
        )
    if values is None:
        values = [total_count // stride for stride in _DEFAULT_SAMPLING_STRIDES if total_count >= 2 * stride]
    interval_counts = validate_refinement_values(values, (1, total_count - 1))
    return StudyPlan(
        size_name="intervals",
        sizes=interval_counts,
        runs=[
            replace(base, data=_subsample_path(path, total_count, int(count))) for count in interval_counts
        ],
        limit=base,
        limit_description=f"all {total_count:,} intervals of the path",
        changes_problem=True,
    )


def _subsample_path(path: ObservedPath, last_index: int, interval_count: int) -> ObservedPath:
    """Return the path through `interval_count + 1` of its points up to `last_index`.

    The ends of each unobserved period are kept too, so that the same times stay unobserved.
    """
    slopes = path.slopes[:last_index]
    is_unobserved = np.isnan(slopes)
    values = np.append(0.0, np.nancumsum(slopes * np.diff(path.t[: last_index + 1])))
    even_indices = np.linspace(0, last_index, interval_count + 1).round().astype(int)
    indices = np.union1d(even_indices, np.flatnonzero(np.diff(is_unobserved)) + 1)
    return ObservedPath(
        path.t[indices], values[indices], path.noise_variance, is_unobserved[indices[:-1]], path.labels
    )


# By the value of `refine`. Each takes the base run, and the arguments `values` and `limit` of `converge`.
PLAN_BUILDERS: dict[str, Callable[[StudyRun, RefinementValues, float | None], StudyPlan]] = {
    "grid": _plan_grid_refinement,
    "time-step": _plan_time_step_refinement,
    "cutoff": _plan_cutoff_refinement,
    "sampling": _plan_sampling_refinement,
}
