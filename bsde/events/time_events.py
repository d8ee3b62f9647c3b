"""Finding the jumps and the fast changes in time that the time grid must resolve.

A signal is one of the problem's functions at S fixed states, as a function of time (see `time_signals`). A
change counts only if several states share it. One that reaches each state at a different time, such as a
moving barrier, is smooth on average over the paths.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bsde.errors import ConvergenceError
from bsde.events.time_resolution import (
    compute_max_pair_lengths,
    estimate_quadrature_error,
    measure_shared_size,
)
from bsde.events.time_signals import Signal, clip_obstacle
from bsde.problem import MIN_TIME_SEPARATION, Problem
from bsde.typing import Array

PROBE_INTERVAL_COUNT = 2520  # divisible by 1 to 10, 12 and 252, so that the probes hit regular dates
MIN_RELATIVE_JUMP = 1e-6  # above the rounding error of single precision
BISECTION_TOLERANCE = 1e-13  # relative to a probe interval
# If there are more than MAX_JUMP_COUNT jumps, only those above LARGE_JUMP_FACTOR times the median size are
# kept. The others are treated as continuous change.
MAX_JUMP_COUNT = 500
LARGE_JUMP_FACTOR = 10
PAIR_LENGTH_SLACK = 1.001  # so that rounding does not halve a pair of steps of the maximum length
CALENDAR_DIVISORS = (12, 52, 100, 252, 365)  # the multiples of 1 / divisor are checked as exercise dates
MAX_CALENDAR_DATE_COUNT = 400  # for each divisor


@dataclass(frozen=True, eq=False)
class TimeEvents:
    """The events that n + 1 probes in time found.

    Attributes:
        jump_times: The times of the jumps that the problem does not declare.
        probe_times: (n + 1,) the times of the probes.
        max_pair_lengths: (n,) the longest pair of steps that resolves each interval between the probes.
        driver_profiles: (n + 1, S) the driver without its jumps, divided by its mean magnitude, at the S
            states at which it changes with time. None if there are no such states.
    """

    jump_times: tuple[float, ...]
    probe_times: Array
    max_pair_lengths: Array
    driver_profiles: Array | None

    def is_resolved(self, start: float, end: float) -> bool:
        """Return whether one pair of steps from `start` to `end` resolves every signal."""
        is_overlapping = (self.probe_times[1:] > start) & (self.probe_times[:-1] < end)
        max_length = self.max_pair_lengths[is_overlapping].min(initial=np.inf)
        return bool(end - start <= PAIR_LENGTH_SLACK * max_length)

    def estimate_driver_error(self, times: Array) -> float:
        """Return the error in ∫ f dt from changes that the grid `times` misses, relative to ∫ |f| dt."""
        if self.driver_profiles is None:
            return 0.0
        return estimate_quadrature_error(self.probe_times, self.driver_profiles, times)


class _Jump(NamedTuple):
    interval_index: int
    time: float
    sizes: Array  # for each state, relative to its largest magnitude


class _SignalParts(NamedTuple):
    """A signal as the sum of its jumps and a continuous part."""

    jumps: list[_Jump]
    profiles: Array  # (n + 1, S) the continuous part, from 0 and relative to the signal's mean magnitude


def find_time_events(problem: Problem, signals: dict[str, Signal], step_count: int | None) -> TimeEvents:
    """Probe the `signals` of a problem, at times that include a uniform grid of `step_count` steps."""
    step_multiple = step_count or 1
    interval_count = step_multiple * math.ceil(PROBE_INTERVAL_COUNT / step_multiple)
    probe_times = np.linspace(0, problem.horizon, interval_count + 1)
    max_pair_lengths = np.full(interval_count, np.inf)
    driver_profiles = None
    jump_times: list[float] = []
    for name, signal in signals.items():
        values = np.array([signal(t) for t in probe_times.tolist()])
        values[~np.isfinite(values)] = np.nan
        if name == "obstacle":
            signal, values = clip_obstacle(signal, values)
        parts = _decompose_signal(signal, probe_times, values)
        if parts is None:
            if name == "obstacle":
                _reject_calendar_dates(problem, signal, values[0])
            continue
        jumps, profiles = parts
        undeclared_jumps = [jump for jump in jumps if not problem.is_near(jump.time, problem.event_times)]
        _reject_short_pulses(name, undeclared_jumps, problem.horizon)
        jump_times += [jump.time for jump in undeclared_jumps]
        max_pair_lengths = np.minimum(max_pair_lengths, compute_max_pair_lengths(profiles, problem.horizon))
        is_varying = profiles.any(axis=0)
        if name == "driver" and is_varying.any():
            driver_profiles = profiles[:, is_varying]
    return TimeEvents(tuple(jump_times), probe_times, max_pair_lengths, driver_profiles)


def _decompose_signal(signal: Signal, probe_times: Array, values: Array) -> _SignalParts | None:
    """Split a signal with these `values` at the probes into its parts. Return None if it is constant."""
    changes = np.nan_to_num(np.diff(values, axis=0))
    if not changes.any():
        return None
    magnitudes = np.nan_to_num(np.abs(values))
    scales = magnitudes.max(axis=0) + np.finfo(float).tiny
    changes /= scales
    trends = _compute_trends(changes)
    jumps = _find_jumps(lambda t: signal(t) / scales, probe_times, changes, trends)
    for jump in jumps:
        changes[jump.interval_index] = trends[jump.interval_index]
    profiles = np.cumulative_sum(changes, axis=0, include_initial=True)
    profiles *= scales / (magnitudes.mean(axis=0) + np.finfo(float).tiny)
    return _SignalParts(jumps, profiles)


def _compute_trends(changes: Array) -> Array:
    """Return the running median of five changes, by a selection network, which is faster than sorting."""
    padded = np.pad(changes, ((2, 2), (0, 0)), mode="reflect")
    earlier_pair = (padded[:-4], padded[1:-3])
    later_pair = (padded[3:-1], padded[4:])
    # The two middle values of the four neighbours, in either order.
    larger_minimum = np.maximum(np.minimum(*earlier_pair), np.minimum(*later_pair))
    smaller_maximum = np.minimum(np.maximum(*earlier_pair), np.maximum(*later_pair))
    lower = np.minimum(larger_minimum, smaller_maximum)
    upper = np.maximum(larger_minimum, smaller_maximum)
    return np.clip(changes, lower, upper)


def _find_jumps(signal: Signal, probe_times: Array, changes: Array, trends: Array) -> list[_Jump]:
    """Find the jumps among the `changes` of `signal` that differ from their `trends`."""
    jumps = []
    for index in np.flatnonzero(measure_shared_size(changes - trends) > MIN_RELATIVE_JUMP):
        start = float(probe_times[index])
        end = float(probe_times[index + 1])
        time_and_sizes = _locate_jump(signal, start, end, slopes=trends[index] / (end - start))
        if time_and_sizes is not None:
            jumps.append(_Jump(int(index), *time_and_sizes))
    if len(jumps) <= MAX_JUMP_COUNT:
        return jumps
    sizes = measure_shared_size(np.array([jump.sizes for jump in jumps]))
    min_size = LARGE_JUMP_FACTOR * np.median(sizes)
    return [jump for jump, size in zip(jumps, sizes, strict=True) if size > min_size]


def _locate_jump(signal: Signal, start: float, end: float, slopes: Array) -> tuple[float, Array] | None:
    """Bisect for the time and sizes of a jump, after subtracting a linear trend with these `slopes`.

    Returns None if the change shrinks with the interval, which means that it is continuous.
    """
    min_width = BISECTION_TOLERANCE * (end - start)
    start_values = signal(start)
    end_values = signal(end)
    initial_size = measure_shared_size(end_values - start_values - slopes * (end - start))
    min_size = np.maximum(initial_size / 4, MIN_RELATIVE_JUMP)
    while end - start > min_width:
        middle = (start + end) / 2
        if not start < middle < end:  # the ends are adjacent floating-point numbers
            break
        middle_values = signal(middle)
        trend = slopes * (middle - start)
        left_size = measure_shared_size(middle_values - start_values - trend)
        right_size = measure_shared_size(end_values - middle_values - trend)
        if np.maximum(left_size, right_size) < min_size:
            return None
        if left_size >= right_size:
            end = middle
            end_values = middle_values
        else:
            start = middle
            start_values = middle_values
    return end, np.nan_to_num(end_values - start_values)


def _reject_short_pulses(name: str, jumps: list[_Jump], horizon: float) -> None:
    """Raise for a pulse that a probe hit by chance, because the probes can have missed others like it."""
    # An isolated value changes no integral, but it does change a supremum.
    min_width = -np.inf if name == "obstacle" else MIN_TIME_SEPARATION * horizon
    for first, second in pairwise(jumps):
        is_short = min_width < second.time - first.time < horizon / PROBE_INTERVAL_COUNT
        is_reversal = first.sizes @ second.sizes < 0
        if is_short and is_reversal:
            raise _build_pulse_error(name, first.time)


def _reject_calendar_dates(problem: Problem, obstacle: Signal, probed_value: Array) -> None:
    """Raise if an obstacle that has `probed_value` at every probe is higher on a round date between them."""
    dates = np.unique(np.arange(1, MAX_CALENDAR_DATE_COUNT)[:, None] / CALENDAR_DIVISORS)
    for t in dates[dates < problem.horizon].tolist():
        if np.any(obstacle(t) > probed_value) and not problem.is_near(t, problem.event_times):
            raise _build_pulse_error("obstacle", t)


def _build_pulse_error(name: str, t: float) -> ConvergenceError:
    argument = "the dates as exercise_times" if name == "obstacle" else "its jumps as breakpoints"
    return ConvergenceError(
        f"{name} has a pulse at t = {t:.6g} that is shorter than 1/{PROBE_INTERVAL_COUNT} of the horizon. "
        f"Such pulses cannot all be detected: give Problem {argument}"
    )
