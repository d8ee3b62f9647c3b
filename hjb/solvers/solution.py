"""The output of a solver: a history of κ, its error, and the statistics that were recorded from it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hjb.expectations.bounds import Estimator
from hjb.expectations.family import Family
from hjb.expectations.payoffs import Phi
from hjb.solvers.cutoff import check_cutoff
from hjb.solvers.history import History
from hjb.solvers.problem import FilterProblem
from hjb.typing import Array


class Statistic(NamedTuple):
    """An expectation of `phi`, such as its upper bound, to compute at every output time."""

    estimator: Estimator
    phi: Phi


class SolverOutput(NamedTuple):
    """What every solver returns."""

    history: History
    error: float  # as `tolerance` measures it; NaN where there is no error control
    statistics: Sequence[Statistic]
    statistic_values: Array  # by statistic and time

    @classmethod
    def from_history(
        cls,
        problem: FilterProblem,
        times: Array,
        history: History,
        error: float,
        statistics: Sequence[Statistic],
    ) -> SolverOutput:
        """Return the output for a complete history, with `statistics` computed in one pass over it."""
        values = np.empty((len(statistics), len(times)))
        if statistics:  # a history may recompute its blocks, so it is not traversed needlessly
            for block, family in history.iterate_blocks():
                values[:, block] = compute_statistics(problem, times[block], family, statistics)
        return cls(history, error, statistics, values)


def compute_statistics(
    problem: FilterProblem, times: Array, family: Family, statistics: Sequence[Statistic]
) -> Array:
    """Return the values of `statistics` on a family at `times`, by statistic and time.

    Raises:
        CutoffError: If a default cutoff would determine one of the values.
    """
    values = np.empty((len(statistics), len(times)))
    for index, (estimator, phi) in enumerate(statistics):
        bound = estimator(phi, family, problem.aversion)
        check_cutoff(problem, bound.is_truncated, times)
        values[index] = bound.value
    return values
