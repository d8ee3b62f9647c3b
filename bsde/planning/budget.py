"""A model of the work and memory of a run, and the default sizes and limits that follow from it.

Work is counted and not timed, so that a seed gives the same result on a busy machine. Its unit is about one
core-second, for a problem whose own functions are cheap.
"""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bsde.equation import CheckedEquation
from bsde.features.feature_maps import IndexFeatures
from bsde.problem import Problem
from bsde.regression.feature_transformer import MAX_COLUMN_COUNT
from bsde.scheme.sweep import SweepFit

DEFAULT_WORK = 8.0  # for the correction, when no tolerance is given
MAX_WORK = 3600.0
# The work of one step of one path.
SIMULATED_STEP_WORK = 3e-5  # the cost of the caller's simulation is unknown, so it is assumed to be high
MARKOV_STEP_WORK = 1e-6  # for each component of Y
RELATIVE_WORK_PER_VALUE = 0.04  # added for each number that the forward process computes

MAX_STEP_COUNT = 2048
MIN_DEFAULT_STEP_COUNT = 8
MAX_DEFAULT_STEP_COUNT = 128

PATH_COUNT_MULTIPLE = 1000
MIN_DEFAULT_PATH_COUNT = 12_000  # by default the steps are reduced to keep at least this many paths
SIMULATED_PATH_COUNT = 4096  # in one call of `simulate`, unless the caller gives the number of paths
MIN_TRAINING_PATH_COUNT = 256
MAX_TRAINING_BYTES = 2**30  # unless the caller gives the number of paths
BYTES_PER_FLOAT = 8


@dataclass(frozen=True)
class WorkBudget:
    """The costs of solving one problem.

    Attributes:
        problem: The problem.
        component_count: The number of components of Y. It is taken as 1 for a `Simulated` process.
        finite_difference_count: The evaluations of the terminal function that replace its gradient.
    """

    problem: Problem
    component_count: int
    finite_difference_count: int = 0

    @classmethod
    def from_problem(cls, problem: Problem) -> WorkBudget:
        """Return the budget of `problem`, without simulating any path."""
        if problem.markov_process is None:
            return cls(problem, component_count=1)
        return cls(problem, CheckedEquation.from_markov_problem(problem).component_count)

    def with_finite_differences(self, fit: SweepFit) -> WorkBudget:
        """Return a budget that counts the finite differences of the terminal function which `fit` uses."""
        feature_map = fit.steps[-1].transformer.feature_map
        if isinstance(feature_map, IndexFeatures) and self.problem.terminal_gradient is None:
            return replace(self, finite_difference_count=len(feature_map.axes))
        return self

    def estimate_work(self, step_count: int, path_count: float) -> float:
        """Return the work of a correction of this size."""
        forward = self.problem.markov_process
        if forward is None:
            return SIMULATED_STEP_WORK * step_count * path_count
        value_count = forward.count_evaluations(self.problem.horizon / step_count)
        # A finite difference costs about a tenth as much for each coordinate as a simulated value.
        cost_factor = 1 + RELATIVE_WORK_PER_VALUE * (
            value_count + len(forward.x0) * self.finite_difference_count / 10
        )
        return MARKOV_STEP_WORK * step_count * path_count * cost_factor * self.component_count

    def choose_path_count(self, step_count: int) -> int:
        """Return the default number of paths: what `DEFAULT_WORK` allows on `step_count` steps."""
        multiple_count = int(DEFAULT_WORK / self.estimate_work(step_count, PATH_COUNT_MULTIPLE))
        return max(PATH_COUNT_MULTIPLE * multiple_count, MIN_DEFAULT_PATH_COUNT)

    def choose_step_count(self, requested_count: float) -> int:
        """Return `requested_count` rounded up to an even number, or less if `DEFAULT_WORK` requires it."""
        affordable_counts = (
            step_count
            for step_count in range(MAX_DEFAULT_STEP_COUNT, MIN_DEFAULT_STEP_COUNT, -2)
            if self.estimate_work(step_count, MIN_DEFAULT_PATH_COUNT) <= DEFAULT_WORK
        )
        even_count = 2 * int(np.ceil(min(requested_count, MAX_DEFAULT_STEP_COUNT) / 2))
        return min(next(affordable_counts, MIN_DEFAULT_STEP_COUNT), even_count)

    def choose_training_path_count(self, step_count: int, path_count: int, *, is_automatic: bool) -> int:
        """Return the number of paths for a fit that will be corrected on `path_count` paths.

        The fit's error enters Y₀ squared, so a multiple of √`path_count` training paths makes it fall as fast
        as the sampling error. If the solver chose `path_count` (`is_automatic`), `MAX_TRAINING_BYTES` also
        limits the result.
        """
        if self.problem.markov_process is None:
            return SIMULATED_PATH_COUNT if is_automatic else path_count
        training_path_count = min(path_count, int(32 * np.sqrt(path_count)))
        if not is_automatic:
            return training_path_count
        max_path_count = MAX_TRAINING_BYTES // self._estimate_bytes_per_path(step_count)
        return min(training_path_count, max(max_path_count, MIN_TRAINING_PATH_COUNT))

    def require_memory(self, step_count: int, training_path_count: int) -> None:
        """Raise `MemoryError` if a fit of this size exceeds the machine's memory."""
        required_bytes = training_path_count * self._estimate_bytes_per_path(step_count)
        available_bytes = _get_memory_limit()
        if required_bytes > available_bytes:
            raise MemoryError(
                f"fitting {step_count} steps on {training_path_count:,} paths needs "
                f"{required_bytes / 2**30:,.1f} GB of memory, but the limit is {available_bytes / 2**30:.1f} "
                "GB. Use fewer paths or steps, or a larger tolerance"
            )

    def require_work_limit(
        self, step_count: int, path_count: int, error_type: type[Exception] = ValueError
    ) -> None:
        """Raise `error_type` if a correction of this size exceeds `MAX_STEP_COUNT` or `MAX_WORK`."""
        if step_count > MAX_STEP_COUNT:
            raise error_type(f"the grid can have at most {MAX_STEP_COUNT} steps, not {step_count}")
        work = self.estimate_work(step_count, path_count)
        if work > MAX_WORK:
            raise error_type(
                f"{step_count} steps on {path_count:,} paths would take about {work / 3600:,.1f} core-hours, "
                f"but the limit is {MAX_WORK / 3600:g}. Use a larger tolerance, or fewer paths or steps"
            )

    def _estimate_bytes_per_path(self, step_count: int) -> int:
        """Return the memory of one training path: its states, temporary arrays and design matrices."""
        noise_count = self.problem.forward.noises
        forward = self.problem.markov_process
        if forward is None:  # the dimension of X is not known yet, so this is a lower bound
            floats_per_time = 3 * (1 + noise_count)
            temporary_floats = noise_count
        else:
            floats_per_time = len(forward.x0) + noise_count
            temporary_floats = 12 * self.component_count * forward.count_evaluations(0)
        design_floats = 3 * MAX_COLUMN_COUNT
        return BYTES_PER_FLOAT * (int(step_count + 1) * floats_per_time + temporary_floats + design_floats)


def _get_memory_limit() -> float:
    """Return the machine's memory in bytes, or its container's limit if that is less."""
    limits = [np.inf]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    container_file = Path("/sys/fs/cgroup/memory.max")
    if container_file.exists() and (container_limit := container_file.read_text().strip()).isdigit():
        limits.append(int(container_limit))
    return min(limits)
