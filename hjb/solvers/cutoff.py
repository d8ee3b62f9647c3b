"""The policy for a default cutoff.

Every supremum is over `κ ≤ cutoff`. A cutoff that the user chose is part of the problem, and may bind. A
default cutoff must not determine any value: where a supremum reaches it, it is widened or reported.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hjb.errors import CutoffError, SolverError
from hjb.solvers.problem import FilterProblem
from hjb.typing import Array

_MAX_WIDENING_COUNT = 6
_PENALTY_GROWTH = 4  # of the aversion penalty at the cutoff, in each widening
_MIN_CUTOFF_GROWTH = 1.4  # of the cutoff itself, in each widening with a finite exponent


def check_cutoff(problem: FilterProblem, is_truncated: Array, times: Array) -> None:
    """Raise `CutoffError` if a default cutoff truncates a supremum. `times` broadcasts to `is_truncated`."""
    if problem.penalty.cutoff is not None or not is_truncated.any():
        return
    time = np.broadcast_to(times, is_truncated.shape)[is_truncated][0]
    raise CutoffError(
        f"at t = {time:g} the supremum reaches the default cutoff, κ = {problem.cutoff:.4g}. Solve with a "
        f"larger one, such as Penalty(cutoff={_compute_wider_cutoff(problem):.3g}), or pass phi in track= to "
        "have it widened for you"
    )


def retry_with_wider_cutoff[Output](problem: FilterProblem, job: Callable[[FilterProblem], Output]) -> Output:
    """Return `job(problem)`, and widen the default cutoff for as long as the job raises `CutoffError`.

    Raises:
        CutoffError: If the supremum still reaches the widest cutoff that can be solved for.
    """
    failure: SolverError | None = None
    reached_cutoff = problem.cutoff
    for widening_count in range(_MAX_WIDENING_COUNT + 1):
        try:
            return job(problem)
        except CutoffError as error:
            failure = error
            reached_cutoff = problem.cutoff
            problem = replace(problem, cutoff=_compute_wider_cutoff(problem))
        except SolverError as error:
            if widening_count == 0:
                raise
            failure = error
            break
    raise CutoffError(
        f"the supremum still reaches the cutoff at κ = {reached_cutoff:.4g}, and may be infinite. "
        "Raise the exponent (infinity always works), scale phi down, or choose Penalty(cutoff=…)"
    ) from failure


def _compute_wider_cutoff(problem: FilterProblem) -> float:
    exponent = problem.penalty.exponent
    growth = 1.0 if math.isinf(exponent) else max(_PENALTY_GROWTH ** (1 / exponent), _MIN_CUTOFF_GROWTH)
    return max(problem.cutoff * growth, problem.penalty.initial_cutoff)
