"""Piecewise constant approximation of coefficients that are functions of time.

Intervals are bisected until each coefficient is smooth and nearly constant on the filter's time scale. Each
interval is then replaced by two constant halves, which make a fourth-order (commutator-free Magnus) step.
"""

from collections.abc import Callable, Collection
from functools import cache
from typing import NamedTuple

import numpy as np

from hjb.numerics.time_grid import MIN_STEP_ULPS
from hjb.typing import Array

COEFFICIENT_NAMES = ("alpha", "beta", "c")
_MAX_ADDED_NODE_COUNT = 1_000_000
_TOLERANCE = 1e-5  # of the error on one interval, relative to the size of the coefficient

# Where an interval is sampled. The ends lie just inside, so that a jump at a node affects neither neighbour.
_SAMPLE_FRACTIONS = np.array([1e-9, 0.25, 0.5, 0.75, 1 - 1e-9])
_MIDPOINT = 2
# Linear maps of the five samples.
_MAGNUS_WEIGHTS = np.array([[3, 0, 4, 0, -1], [-1, 0, 4, 0, 3]]).T / 6
_FOURTH_DIFFERENCE = np.array([1, -4, 6, -4, 1])
_THIRD_DIFFERENCE = np.array([-1, 2, 0, -2, 1])
_INVERSE_VANDERMONDE = np.linalg.inv(np.vander(_SAMPLE_FRACTIONS))

# Evenly spaced probes detect a short event that lies between the five samples of an interval.
_MAX_PROBE_COUNT = 2048
_PROBES_PER_INTERVAL = 256
_PROBE_OFFSET = 0.382  # a fraction of their spacing, so that no probe falls on a jump at a node

# Evaluates the named coefficient at an array of times.
type CoefficientSampler = Callable[[str, Array], Array]


class PiecewiseCoefficients(NamedTuple):
    """The constant coefficients on each interval between the time nodes."""

    time_nodes: Array
    alpha: Array
    beta: Array
    c: Array
    c_squared: Array  # approximated separately from `c`, to keep the fourth order


def compute_sample_times(starts: Array, ends: Array) -> Array:
    """Return five times strictly inside each interval, with a row for each interval."""
    times = starts[:, None] + (ends - starts)[:, None] * _SAMPLE_FRACTIONS
    return np.clip(times, np.nextafter(starts, ends)[:, None], np.nextafter(ends, starts)[:, None])


def bisect_intervals(time_nodes: Array, is_too_long: Callable[[Array, Array], Array]) -> Array:
    """Return more nodes, bisecting intervals until `is_too_long(starts, ends)` is false for all of them."""
    node_batches = [time_nodes]
    starts = time_nodes[:-1]
    ends = time_nodes[1:]
    while len(starts):
        midpoints = (starts + ends) / 2
        is_divisible = ends - starts > MIN_STEP_ULPS * np.spacing(np.abs(midpoints))
        is_split = is_too_long(starts, ends) & is_divisible
        node_batches.append(midpoints[is_split])
        starts = np.append(starts[is_split], midpoints[is_split])
        ends = np.append(midpoints[is_split], ends[is_split])
        if sum(map(len, node_batches)) > len(time_nodes) + _MAX_ADDED_NODE_COUNT:
            raise ValueError(
                f"a function of time varies too fast to resolve near t = {starts[0]:g}: "
                "give it as a Piecewise, or smooth it"
            )
    return np.sort(np.concatenate(node_batches))


def approximate_coefficients(
    sample: CoefficientSampler, function_names: Collection[str], time_nodes: Array, path_noise: float
) -> PiecewiseCoefficients:
    """Approximate the coefficients by constants between `time_nodes`, adding nodes where they vary.

    Args:
        sample: Evaluates a coefficient.
        function_names: The coefficients that may vary between the nodes. The others must not.
        time_nodes: The nodes to keep.
        path_noise: The noise variance of the observed path, or infinity if there is none.
    """
    if not function_names or len(time_nodes) == 1:
        alpha, beta, c = (sample(name, time_nodes[:-1]) for name in COEFFICIENT_NAMES)
        return PiecewiseCoefficients(time_nodes, alpha, beta, c, c * c)

    time_nodes = _resolve_functions(sample, function_names, time_nodes, path_noise)
    sample_times = compute_sample_times(time_nodes[:-1], time_nodes[1:])
    alpha, beta, c = (sample(name, sample_times) for name in COEFFICIENT_NAMES)
    half_starts = np.column_stack([time_nodes[:-1], sample_times[:, _MIDPOINT]])
    return PiecewiseCoefficients(
        time_nodes=np.append(half_starts, time_nodes[-1]),
        alpha=_compute_magnus_halves(alpha),
        beta=np.maximum(_compute_magnus_halves(beta), 0),
        c=_compute_magnus_halves(c),
        c_squared=np.maximum(_compute_magnus_halves(c * c), 0),
    )


def _compute_magnus_halves(samples: Array) -> Array:
    """Return the constant on each half of each interval, from a row of five samples for each interval."""
    midpoint_values = samples[:, _MIDPOINT, None]  # subtracted first, so that a constant stays exact
    return (midpoint_values + (samples - midpoint_values) @ _MAGNUS_WEIGHTS).ravel()


def _compute_interpolation_errors(
    sample_times: Array, samples: Array, probe_times: Array, probe_values: Array
) -> Array:
    """Return for each interval the largest error, at the probes, of the quartic through its five samples."""
    starts = sample_times[:, 0]
    ends = sample_times[:, -1]
    order = np.argsort(starts)
    intervals = order[np.maximum(starts[order].searchsorted(probe_times) - 1, 0)]
    is_inside = (starts[intervals] < probe_times) & (probe_times < ends[intervals])
    intervals = intervals[is_inside]
    fractions = (probe_times[is_inside] - starts[intervals]) / (ends[intervals] - starts[intervals])
    interpolated = np.polyval(_INVERSE_VANDERMONDE @ samples[intervals].T, fractions)
    errors = np.zeros(len(sample_times))
    np.maximum.at(errors, intervals, np.abs(interpolated - probe_values[is_inside]))
    return errors


def _resolve_functions(
    sample: CoefficientSampler, function_names: Collection[str], time_nodes: Array, path_noise: float
) -> Array:
    """Return nodes that are close enough together for a Magnus step to meet `_TOLERANCE`."""
    span = time_nodes[-1] - time_nodes[0]
    probe_count = min(_MAX_PROBE_COUNT, _PROBES_PER_INTERVAL * (len(time_nodes) - 1))
    probe_times = time_nodes[0] + span * (np.arange(probe_count) + _PROBE_OFFSET) / probe_count
    sample_probes = cache(lambda name: sample(name, probe_times))

    def is_too_long(starts: Array, ends: Array) -> Array:
        sample_times = compute_sample_times(starts, ends)
        alpha, beta, c = (sample(name, sample_times) for name in COEFFICIENT_NAMES)
        filter_rate = np.sqrt(alpha**2 + beta * c**2 / path_noise).max(axis=1) + 1 / span
        scaled_duration = np.minimum(filter_rate * (ends - starts), 1)
        is_split = np.zeros(len(starts), dtype=bool)
        for name, samples in zip(COEFFICIENT_NAMES, (alpha, beta, c), strict=True):
            if name == "c" and np.isinf(path_noise):  # `c` then matters only at the observation times
                continue
            scale = filter_rate if name == "alpha" else np.abs(samples).max(axis=1)
            roughness = np.abs(samples @ _FOURTH_DIFFERENCE) + np.abs(samples @ _THIRD_DIFFERENCE)
            if name in function_names:
                probe_errors = _compute_interpolation_errors(
                    sample_times, samples, probe_times, sample_probes(name)
                )
                roughness = np.maximum(roughness, probe_errors)
            error = np.ptp(samples, axis=1) * scaled_duration**2 + roughness * scaled_duration
            is_split |= error > _TOLERANCE * scale
        return is_split

    return bisect_intervals(time_nodes, is_too_long)
