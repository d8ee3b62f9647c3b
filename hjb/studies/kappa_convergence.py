"""Convergence studies of κ and of its expectations."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from hjb.data.observations import ScalarObservations
from hjb.data.times import resolve_output_times
from hjb.errors import UnsupportedError
from hjb.expectations.payoffs import Phi, identity
from hjb.models.penalty import Penalty
from hjb.models.scalar import Model
from hjb.numerics.progress import show_progress
from hjb.pde.schemes import DEFAULT_ORDER, DEFAULT_SCHEME_NAME, Order, SchemeName, parse_numerical_hamiltonian
from hjb.solvers.problem import Settings
from hjb.solvers.registry import create_problem
from hjb.studies.exact import ExactSolution
from hjb.studies.measurement import compute_norms, time_call, transpose_rows
from hjb.studies.references import (
    build_reference,
    compute_named_bounds,
    compute_state_bound,
    sample_states,
    select_states_below_level,
)
from hjb.studies.refinements import PLAN_BUILDERS, StudyPlan, StudyRun
from hjb.studies.study import Study
from hjb.validation import ArgumentTypeError, validate_count, validate_positive

_PILOT_CELL_COUNT = 64
_DEFAULT_CELL_COUNT = 64
_DEFAULT_MONOTONE_CELL_COUNT = 128
_DEFAULT_STATE_COUNT = 4000
_DEFAULT_DIRECT_STATE_COUNT = 60  # each is an optimisation
_MIN_STATE_COUNT = 10
_MAX_STATE_COUNT = 20_000


def converge(
    model: Model,
    penalty: Penalty,
    data: ScalarObservations,
    refine: Literal["grid", "time-step", "cutoff", "sampling"] = "grid",
    values: Iterable[float] | None = None,
    *,
    against: Literal["exact", "direct", "fine"] | None = None,
    limit: float | None = None,
    time: Any = None,
    level: float | None = None,
    phis: Mapping[str, Phi] | None = None,
    scheme: SchemeName = DEFAULT_SCHEME_NAME,
    order: int = DEFAULT_ORDER,
    grid: int | None = None,
    points: int | None = None,
    progress: bool = False,
) -> Study:
    """Refine one setting, and measure the errors in κ and in the lower and upper expectations.

    Args:
        model: The reference model.
        penalty: The cost of other models.
        data: `Samples` or an `ObservedPath`.
        refine: The setting to refine. "sampling" needs an `ObservedPath`.
        values: Its values: the numbers of cells along a side of the grid, the fractions of the default time
            step, the cutoffs, or the numbers of intervals to which the path is subsampled.
        against: The reference: an exact solution, direct optimisation, or a fine solve. By default it is the
            exact solution if the grid is refined and there is one, and otherwise a fine solve.
        limit: The number of cells, the fraction of the time step, or the cutoff of that fine solve.
        time: The time or date at which the errors are measured. By default, the end of the data.
        level: κ is compared on the reference's set `κ ≤ level`. By default it is half the cutoff, and at most
            `k`.
        phis: The functions whose expectations are compared, by name. By default, the signal itself.
        scheme: The numerical Hamiltonian, as for `solve`.
        order: The order of the scheme, as for `solve`.
        grid: The number of cells along a side, if another setting is refined. By default it is 64, or 128 at
            order 1.
        points: The number of states at which to compare κ. By default it is 4,000, or 60 for direct
            optimisation.
        progress: Whether to show a progress bar.

    Returns:
        The L¹, L² and maximum norms of the error in κ, and the error of each bound, for each of `values`.

    Raises:
        ValueError: If an argument is invalid.
        UnsupportedError: If the problem has no grid to refine, or no exact solution with `against="exact"`.
        SolverError: If a solve fails, or the set `κ ≤ level` is too thin to sample.
    """
    if refine not in PLAN_BUILDERS:
        raise ValueError(f"refine must be one of {list(PLAN_BUILDERS)}, not {refine!r}")
    if against not in (None, "exact", "direct", "fine"):
        raise ValueError(f"against must be 'exact', 'direct' or 'fine', not {against!r}")
    if refine == "grid" and grid is not None:
        raise ValueError("the grid is what is refined, so give its sizes in values=…, and leave out grid=…")
    if phis is None:
        phis = {"signal": identity}
    if not isinstance(phis, Mapping):
        raise ArgumentTypeError(
            f"phis must map names to functions, as in {{'call': hjb.call(0)}}, not {phis!r}"
        )
    create_problem(model, penalty, data, Settings(scheme, order, grid=grid))  # validates these arguments
    if not isinstance(model, Model):
        raise UnsupportedError(f"a convergence study needs an hjb.Model, not a {type(model).__name__}")
    if points is None:
        points = _DEFAULT_DIRECT_STATE_COUNT if against == "direct" else _DEFAULT_STATE_COUNT
    state_count = validate_count("points", points, _MIN_STATE_COUNT, _MAX_STATE_COUNT)
    if np.ndim(time):
        raise ValueError(f"time must be one time, not {time!r}")
    time = float(resolve_output_times(data, time)[-1])

    exact = ExactSolution(model, penalty, data, time)
    if against is None:
        against = "exact" if refine == "grid" and not exact.unsupported_feature else "fine"
    if against == "exact":
        exact.require_supported()

    if grid is None:
        grid = _DEFAULT_MONOTONE_CELL_COUNT if Order(order).is_monotone else _DEFAULT_CELL_COUNT
    base = StudyRun(model, penalty, data, time, scheme, order, grid)
    if penalty.cutoff is None:  # widen the default once for `phis`, so that every run has the same cutoff
        base = base.with_cutoff(_create_pilot_run(base).solve(track=phis).cutoff)
    plan = PLAN_BUILDERS[refine](base, values, limit)
    return _run_study(plan, against, _resolve_level(level, plan), phis, state_count, progress)


def _run_study(
    plan: StudyPlan, against: str, level: float, phis: Mapping[str, Phi], state_count: int, progress: bool
) -> Study:
    time = plan.limit.time
    rows = []
    seconds = []
    is_truncated = False
    with show_progress(progress, "refining", len(plan.runs) + 1) as report_progress:
        pilot = _create_pilot_run(plan.limit).solve().at(time)
        candidates = sample_states(pilot)
        reference = build_reference(against, plan, candidates)
        states, reference_kappa = select_states_below_level(level, reference, candidates, pilot, state_count)
        reference_bounds = compute_named_bounds(reference.compute_bound, phis)
        for completed_count, run in enumerate(plan.runs, start=1):
            report_progress(completed_count)
            result, duration = time_call(run.solve)
            state = result.at(time)
            kappa = state.kappa(states.q, states.R)
            is_truncated |= bool(np.isinf(kappa).any())
            bounds = compute_named_bounds(partial(compute_state_bound, state), phis)
            kappa_errors = compute_norms(np.minimum(kappa, state.cutoff) - reference_kappa, states.area)
            bound_errors = {name: abs(bounds[name] - value) for name, value in reference_bounds.items()}
            rows.append(kappa_errors | bound_errors)
            seconds.append(duration)

    run = plan.runs[0]
    scheme_name = parse_numerical_hamiltonian(run.scheme).display_name
    grid = "" if plan.size_name == "cells" else f" on {run.grid} × {run.grid} cells"
    truncation_note = "; a κ beyond the cutoff counts as the cutoff" if is_truncated else ""
    caption = (
        f"Errors of the {scheme_name} scheme of order {run.order}{grid} at t = {time:.6g}, "
        f"against {reference.description}. The norms are of the error in κ, as means over "
        f"{len(reference_kappa):,} states of the set κ ≤ {level:.3g}{truncation_note}."
    )
    return Study(
        plan.size_name, np.array(plan.sizes), transpose_rows(rows), np.array(seconds), against, caption
    )


def _create_pilot_run(run: StudyRun) -> StudyRun:
    """Create a fast run of the same problem, which only has to locate the set `κ ≤ cutoff`."""
    return replace(run, order=DEFAULT_ORDER, grid=_PILOT_CELL_COUNT, courant=1.0)


def _resolve_level(level: float | None, plan: StudyPlan) -> float:
    """Validate the argument `level` against the smallest cutoff of the study, or return its default."""
    cutoff = plan.runs[0].penalty.initial_cutoff
    if level is None:
        return min(cutoff / 2, plan.limit.penalty.k)
    level = validate_positive("level", level)
    if level >= cutoff:
        raise ValueError(
            f"level must be below the cutoff, {cutoff:.4g}, beyond which κ is not computed; it is {level:g}"
        )
    return level
