"""The time grid of the BSDE, which is finer wherever Z or the driver changes quickly.

The grid equidistributes a monitor function: the number of steps that are needed up to each time.
"""

import math

import numpy as np

from hjb.filtering.riccati import DiscretizedModel
from hjb.solvers.problem import ScalarProblem
from hjb.typing import Array

MIN_STEP_COUNT = 16
_STEPS_PER_MEMORY_TIME = 4  # the memory time is the filter's time constant
_STEPS_PER_JUMP = 8  # around a jump in c, so that the coarser grid of the bias estimate also isolates it

# The monitor function is sampled on equal intervals. After a wide prior the gain c R decays like 1/t however
# small t is, so the first interval is subdivided geometrically.
_INTERVAL_COUNT = 600
_FIRST_INTERVAL_FRACTIONS = np.geomspace(1e-7, 1, 80)[:-1]
_JUMP_WIDTH = 5  # intervals over which the steps of a jump are distributed
_ROUNDING_ALLOWANCE = 0.01  # in pairs of steps: a smaller excess does not add a pair


class TimeGridBuilder:
    """Builds time grids of any size for one problem.

    Attributes:
        default_step_count: The total of the monitor function, rounded up to an even number.
    """

    def __init__(self, problem: ScalarProblem) -> None:
        start = problem.data.t[0]
        end = problem.data.t[-1]
        even_times = np.linspace(start, end, _INTERVAL_COUNT + 1)
        early_times = start + (even_times[1] - start) * _FIRST_INTERVAL_FRACTIONS
        model = problem.model.discretize(problem.data, np.union1d(even_times, early_times))
        self._time_nodes = model.time_nodes
        jump_counts = np.interp(model.time_nodes, even_times, _count_information_jumps(model, even_times))
        self._step_counts = _count_smooth_steps(model, end - start) + _STEPS_PER_JUMP * jump_counts
        self.default_step_count = 2 * math.ceil(self._step_counts[-1] / 2 - _ROUNDING_ALLOWANCE)

    def build_times(self, step_count: int) -> Array:
        """Return `step_count` + 1 times, from the start to the horizon."""
        targets = np.linspace(0, self._step_counts[-1], step_count + 1)
        return np.interp(targets, self._step_counts, self._time_nodes)


def _count_smooth_steps(model: DiscretizedModel, horizon: float) -> Array:
    """Return the number of steps that resolve the filter's time scales up to each time node."""
    durations = np.diff(model.time_nodes)
    observation_decay = np.log1p(model.information * model.variance[:-1] * durations)
    variance_decay = np.maximum(-np.diff(np.log(model.variance)), 0)  # Z decreases with R
    # The length of each interval, in memory times.
    memory_times = observation_decay + np.abs(model.alpha) * durations + 2 * variance_decay
    step_counts = np.maximum(_STEPS_PER_MEMORY_TIME * memory_times, MIN_STEP_COUNT * durations / horizon)
    return np.cumulative_sum(step_counts, include_initial=True)


def _count_information_jumps(model: DiscretizedModel, even_times: Array) -> Array:
    """Return the total variation of the information rate up to each of `even_times`, over its maximum.

    A jump between 0 and the maximum rate counts as 1.
    """
    total_information = np.cumulative_sum(model.information * np.diff(model.time_nodes), include_initial=True)
    information = np.diff(np.interp(even_times, model.time_nodes, total_information))
    changes = np.abs(np.diff(information, prepend=information[0])) / (information.max() or 1)
    smoothed_changes = np.convolve(changes, np.full(_JUMP_WIDTH, 1 / _JUMP_WIDTH), "same")
    return np.cumulative_sum(smoothed_changes, include_initial=True)
