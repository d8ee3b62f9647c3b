"""Convergence studies of a BSDE in its number of time steps or of paths."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import bsde
from bsde.problems import Benchmark
from hjb.studies.measurement import compute_norms, transpose_rows, validate_refinement_values
from hjb.studies.study import Study
from hjb.validation import validate_count, validate_numeric

_MAX_SIZE = 10**9
_MAX_SEED = 2**62
_REFERENCE_SIZE_FACTOR = 4  # the size of the fine solve, over the largest size of the study


class _Refinement(NamedTuple):
    """The defaults for refining one setting of `bsde.solve` while another is fixed."""

    default_sizes: tuple[int, ...]
    min_size: int
    fixed_name: str
    default_fixed_size: int


_REFINEMENTS = {
    "steps": _Refinement((2, 4, 8, 16), min_size=1, fixed_name="paths", default_fixed_size=10_000),
    "paths": _Refinement((250, 1000, 4000, 16_000), min_size=64, fixed_name="steps", default_fixed_size=10),
}


class _ReferenceValues(NamedTuple):
    y0: Any
    z0_norm: float | None
    description: str


def converge_bsde(
    problem: bsde.Problem | Benchmark,
    refine: Literal["steps", "paths"] = "steps",
    values: Iterable[int] | None = None,
    *,
    exact: ArrayLike | None = None,
    seeds: Iterable[int] = range(4),
    **settings: Any,
) -> Study:
    """Measure how the error of a BSDE's solution decreases with the number of time steps or of paths.

    Args:
        problem: A `bsde.Problem`, or a benchmark from `bsde.problems`, which includes its known values.
        refine: The setting of `bsde.solve` to refine.
        values: The numbers of steps or of paths. By default 2 to 16 steps, or 250 to 16,000 paths.
        exact: The exact Y₀. If none is known, the reference is a solve with four times the largest value.
        seeds: The seeds over which the errors are averaged.
        **settings: Other arguments of `bsde.solve`. Unless it is given, the setting that is not refined is
            10,000 paths or 10 steps.

    Returns:
        The root-mean-square errors in Y₀ and, if it is known, in the norm of Z₀, with Y₀'s standard error.

    Raises:
        ValueError: If an argument is invalid, or `settings` includes the refined one, `seed` or `tolerance`.
    """
    if refine not in _REFINEMENTS:
        raise ValueError(f"refine must be 'steps' or 'paths', not {refine!r}")
    for name in (refine, "seed", "tolerance"):
        if name in settings:
            raise ValueError(f"leave out {name}=…: a study takes values=… and seeds=…")
    refinement = _REFINEMENTS[refine]
    if values is None:
        values = refinement.default_sizes
    sizes = validate_refinement_values(values, (refinement.min_size, _MAX_SIZE))
    seeds = _validate_seeds(seeds)
    reference = _get_known_values(problem, validate_numeric("exact", exact))
    if isinstance(problem, Benchmark):
        problem = problem.problem
    settings = {refinement.fixed_name: refinement.default_fixed_size} | settings
    solve: Callable[..., bsde.Solution] = partial(bsde.solve, problem, **settings)

    against = "exact"
    if reference.y0 is None:
        against = "fine"
        fine_size = _REFERENCE_SIZE_FACTOR * sizes[-1]
        fine = solve(seed=max(seeds) + 1, **{refine: fine_size})
        description = (
            f"a fine solve, with {fine_size:,} {refine} "
            f"and a standard error of {np.linalg.norm(fine.stderr):.2g}"
        )
        reference = _ReferenceValues(fine.y0, float(np.linalg.norm(fine.z0)), description)
    warm_up = solve(seed=seeds[0], **{refine: sizes[0]})  # loads the libraries before anything is timed
    if np.shape(reference.y0) != np.shape(warm_up.y0) or not np.isfinite(reference.y0).all():
        raise ValueError(
            f"exact must be finite and of Y₀'s shape, {np.shape(warm_up.y0)}, not {reference.y0!r}"
        )

    rows = []
    seconds = []
    for size in sizes:
        start = time.perf_counter()
        errors_by_seed = [_measure_errors(solve(seed=seed, **{refine: size}), reference) for seed in seeds]
        seconds.append((time.perf_counter() - start) / len(seeds))
        rows.append(
            {name: compute_norms(errors)["L2"] for name, errors in transpose_rows(errors_by_seed).items()}
        )
    fixed_size = settings[refinement.fixed_name]
    fixed_setting = f" with {fixed_size:,} {refinement.fixed_name}" if fixed_size else ""
    caption = (
        f"Root-mean-square errors of the BSDE{fixed_setting} over {len(seeds)} seeds, "
        f"against {reference.description}."
    )
    return Study(refine, np.array(sizes), transpose_rows(rows), np.array(seconds), against, caption)


def _validate_seeds(seeds: Iterable[int]) -> list[int]:
    values = list(seeds) if isinstance(seeds, Iterable) else []
    if not values:
        raise ValueError(f"seeds must be several integers, such as range(10), not {seeds!r}")
    return [validate_count("each seed", seed, 0, _MAX_SEED) for seed in values]


def _get_known_values(problem: bsde.Problem | Benchmark, exact: ArrayLike | None) -> _ReferenceValues:
    """Return the values that the user or the benchmark gives. `y0` is `None` if neither gives one."""
    if exact is None and isinstance(problem, Benchmark):
        return _ReferenceValues(problem.y0, problem.z0_norm, "the problem's known value")
    return _ReferenceValues(exact, None, "the given value")


def _measure_errors(solution: bsde.Solution, reference: _ReferenceValues) -> dict[str, float]:
    errors = {"Y₀": float(np.linalg.norm(solution.y0 - np.asarray(reference.y0)))}
    if reference.z0_norm is not None:
        errors["‖Z₀‖"] = abs(float(np.linalg.norm(solution.z0)) - reference.z0_norm)
    errors["standard error"] = float(np.linalg.norm(solution.stderr))
    return errors
