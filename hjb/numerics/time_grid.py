"""Operations on sorted vectors of time nodes: merging, searching and subdividing."""

import numpy as np

from hjb.typing import Array

MIN_STEP_ULPS = 64  # the shortest time step, in units of the floating-point spacing of the times


def merge_times(time_nodes: Array, extra_times: Array) -> Array:
    """Return the sorted union, without sorting in the usual case that `extra_times` adds nothing."""
    if not len(extra_times) or np.array_equal(time_nodes, extra_times):
        return time_nodes.copy()
    return np.union1d(time_nodes, extra_times)


def merge_breakpoints(time_nodes: Array, breakpoints: Array) -> Array:
    """Return the sorted union of `time_nodes` with the `breakpoints` that lie within their span."""
    return merge_times(
        time_nodes, breakpoints[(breakpoints > time_nodes[0]) & (breakpoints < time_nodes[-1])]
    )


def find_time_indices(time_nodes: Array, times: Array) -> Array:
    """Return the index in `time_nodes` of each of `times`, which are distinct and all among the nodes."""
    if len(times) == len(time_nodes):
        return np.arange(len(time_nodes))
    return np.searchsorted(time_nodes, times)


def subdivide_intervals(time_nodes: Array, step_counts: Array | int) -> Array:
    """Divide each interval into `step_counts` equal steps, or into fewer where rounding requires it."""
    durations = np.diff(time_nodes)
    max_counts = durations / np.spacing(np.abs(time_nodes).max()) / MIN_STEP_ULPS
    counts = np.maximum(np.minimum(step_counts, max_counts), 1).astype(int)
    step_indices = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    step_starts = np.repeat(time_nodes[:-1], counts) + np.repeat(durations / counts, counts) * step_indices
    return np.append(step_starts, time_nodes[-1])


def find_parent_intervals(coarse_nodes: Array, fine_nodes: Array) -> Array:
    """Return the index of the coarse interval that contains each fine one, or −1 before the first."""
    return np.searchsorted(coarse_nodes, fine_nodes[:-1], side="right") - 1
