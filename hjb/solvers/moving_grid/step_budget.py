"""Limits on the number of time steps: in one call of the integrator, and in a whole integration."""

from typing import NamedTuple

from hjb.typing import Array

# Work is measured in updates of one cell with a quadratic cost.
_WORK_PER_CHUNK = 20_000_000  # about a tenth of a second, for which Ctrl-C has to wait
_EXTRA_WORK_ALLOWANCE = 1_000_000_000  # a few seconds, allowed in addition to `estimate_max_steps`
_TABULATED_WORK_FACTOR = 30
# The allowances of `estimate_max_steps`.
_STEPS_PER_CELL_AND_MEMORY_TIME = 50
_INITIAL_MEMORY_TIMES = 5
_STEPS_PER_NODE = 5


class StepBudget(NamedTuple):
    """The step limits of one equation on one size of grid."""

    ages: Array  # the memory times that have passed at each node
    cell_count: int
    courant_fraction: float
    work_per_step: int

    def count_chunk_steps(self, remaining_steps: float) -> int:
        """Return the steps for one call of the integrator: at most one more than `remaining_steps`."""
        return int(max(min(_WORK_PER_CHUNK // self.work_per_step, remaining_steps + 1), 1))

    def estimate_max_steps(self, first: int, last: int) -> float:
        """Return far more steps than are needed between two nodes, unless the set is impossible to follow."""
        memory_times = _INITIAL_MEMORY_TIMES + self.ages[last] - self.ages[first]
        steps = _STEPS_PER_CELL_AND_MEMORY_TIME * self.cell_count * memory_times + _STEPS_PER_NODE * (
            last - first
        )
        return float(steps / self.courant_fraction)

    def compute_step_limit(self, first: int, current: int) -> float:
        """Return the steps after which to abandon an integration from `first` that has reached `current`."""
        last = min(current + 1, len(self.ages) - 1)
        return self.estimate_max_steps(first, last) + _EXTRA_WORK_ALLOWANCE / self.work_per_step


def estimate_step_work(values: Array, *, is_cost_tabulated: bool) -> int:
    """Return the work of one time step on the grid `values`."""
    return values.size * (_TABULATED_WORK_FACTOR if is_cost_tabulated else 1)
