"""The time steps that continuous signals need, and the quadrature error that remains on a grid.

The `values` of a signal are an array (n + 1, S), at n + 1 evenly spaced probe times and S states.
"""

from typing import NamedTuple

import numpy as np

from bsde.typing import Array

MAX_CUBIC_RESIDUAL = 0.01  # relative to the signal's range over a pair of steps
NEGLIGIBLE_INTEGRAL = 3e-6  # relative to the integral of the signal's magnitude
MIN_CUBIC_POINT_COUNT = 6  # a line is fitted to fewer points
MAX_PAIR_COUNT = 128  # beyond this, the remaining error is reported and not resolved
SHARED_STATE_FRACTION = 1 / 8  # a fast change counts if this fraction of the states has it
MAX_EVENT_FRACTION = 1 / 20  # of the horizon: a slower change is resolved by the ordinary refinement


class _Window(NamedTuple):
    """The probes from index `first` to `last`. Windows are ordered by their `residual`."""

    residual: float
    first: int
    last: int


def measure_shared_size(values: Array, state_count: int = 2) -> Array:
    """Return the largest magnitude that at least `state_count` states reach, along the last axis.

    NaN counts as 0.
    """
    return np.partition(np.fmax(np.abs(values), 0), -state_count, axis=-1)[..., -state_count]


def compute_max_pair_lengths(values: Array, horizon: float) -> Array:
    """Return for each of the n probe intervals the longest pair of steps that resolves a signal, or inf.

    `values` must be scaled to a mean magnitude of 1. Simpson's rule on a pair of steps is exact for a cubic,
    so the window with the worst cubic fit is bisected until every fit is good.
    """
    interval_count = len(values) - 1
    state_count = max(2, int(SHARED_STATE_FRACTION * values.shape[1]))

    def create_window(first: int, last: int) -> _Window:
        return _Window(_measure_cubic_residual(values, first, last, state_count), first, last)

    windows = [create_window(0, interval_count)]
    while len(windows) < MAX_PAIR_COUNT:
        worst = max(windows)
        if not worst.residual > NEGLIGIBLE_INTEGRAL:
            break
        middle = (worst.first + worst.last) // 2
        windows.remove(worst)
        windows += [create_window(worst.first, middle), create_window(middle, worst.last)]
    lengths = np.full(interval_count, np.inf)
    for _, first, last in windows:
        if last - first <= MAX_EVENT_FRACTION * interval_count:
            lengths[first:last] = horizon * (last - first) / interval_count
    return lengths


def _measure_cubic_residual(values: Array, first: int, last: int, state_count: int) -> float:
    """Return the integral of a cubic fit's residual over a window, or 0 if it fits or cannot be bisected."""
    if last - first < 2:
        return 0.0
    overlap = (last - first) // 4 + 1  # so that a kink at an end of the window is detected
    window = values[max(first - overlap, 0) : last + overlap + 1]
    degree = 3 if len(window) >= MIN_CUBIC_POINT_COUNT else 1
    basis = np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, len(window)), degree)).Q
    residuals = np.abs(window - basis @ (basis.T @ window))
    is_poor_fit = residuals.max(axis=0) > MAX_CUBIC_RESIDUAL * np.ptp(window, axis=0)
    return float(measure_shared_size(is_poor_fit * residuals.sum(axis=0) / (len(values) - 1), state_count))


def estimate_quadrature_error(probe_times: Array, values: Array, times: Array) -> float:
    """Return the error of Simpson's rule on the grid `times`, in the mean of `values` over time.

    The states are averaged first, with their signs aligned, so that changes which they do not share cancel.
    """
    if len(times) < 3:
        return 0.0
    reference_column = values[:, np.argmax(np.ptp(values, axis=0))]
    signs = np.sign(values.T @ reference_column)
    profile = values @ signs / len(signs)

    # The reference integrals use the trapezoidal rule on the probe times and the grid together.
    merged_times = np.union1d(probe_times, times)
    merged_values = np.interp(merged_times, probe_times, profile)
    areas = np.diff(merged_times) * (merged_values[1:] + merged_values[:-1]) / 2
    antiderivative = np.cumulative_sum(areas, include_initial=True)

    paired_times = times if len(times) % 2 else times[:-1]  # omits an odd last step
    pair_integrals = np.diff(np.interp(paired_times[::2], merged_times, antiderivative))
    errors = pair_integrals - _integrate_pairs(paired_times, np.interp(paired_times, probe_times, profile))
    return float(max(abs(errors.sum()), np.linalg.norm(errors)) / probe_times[-1])


def _integrate_pairs(times: Array, values: Array) -> Array:
    """Return the integral over each pair of steps by Simpson's rule for unequal steps."""
    first_step, second_step = np.diff(times).reshape(-1, 2).T
    start = values[:-1:2]
    middle = values[1::2]
    end = values[2::2]
    trapezoid = (first_step * (start + middle) + second_step * (middle + end)) / 2
    slope_change = (end - middle) / second_step - (middle - start) / first_step
    quadratic_coefficient = slope_change / (first_step + second_step)
    return trapezoid - quadratic_coefficient * (first_step**3 + second_step**3) / 6
