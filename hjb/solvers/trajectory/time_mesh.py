"""The time mesh on whose steps the controls are constant.

Controls have a row for each time node. Row 0 holds the prior's, and row `i` those of the step that ends at
node `i`. A step's controls are its parameter offsets times the square root of its duration, over a scale
that makes their sum of squares about the normalised cost.
"""

import math

import numpy as np

from hjb.errors import SolverError
from hjb.numerics.jit import kernel
from hjb.typing import Array

BASE_STEP_EXPONENT = 0.3  # e-foldings in the most recent step of the coarsest mesh
_MAX_STEP_GROWTH = 4.0  # of the oldest steps over the most recent
_UNREFINED_FRACTION = 0.01  # of the estimated error, which is left to a later refinement


@kernel
def compute_max_exponent(age: float) -> float:
    """Return the e-foldings allowed in a step of the coarsest mesh that ends `age` memory times ago."""
    return BASE_STEP_EXPONENT * min(1 + age / 2, _MAX_STEP_GROWTH)


def check_step_count(step_count: float, max_step_count: int) -> None:
    """Raise `SolverError` if a mesh would have too many steps."""
    if step_count > max_step_count:
        raise SolverError(
            f"the parameter paths need over {max_step_count:,} steps: "
            "use fewer observations, or a larger tolerance"
        )


@kernel
def bisect_steps(time_nodes: Array, jumps: Array, threshold: float, out: Array) -> int:
    """Halve each step beside a jump of at least `threshold`. Write the nodes to `out`; return their count."""
    node_count = 0
    for node in range(len(time_nodes)):
        if node and max(jumps[node - 1], jumps[node]) >= threshold:
            midpoint = (time_nodes[node - 1] + time_nodes[node]) / 2
            if time_nodes[node] - midpoint > 1e-14 * abs(midpoint):
                out[node_count] = midpoint
                node_count += 1
        out[node_count] = time_nodes[node]
        node_count += 1
    return node_count


@kernel
def measure_memory(controls: Array, ages: Array, fraction: float) -> float:
    """Return the age beyond which the rows of `controls` hold at most `fraction` of their sum of squares.

    It is NaN if they are all zero.
    """
    total = 0.0
    for value in controls.ravel():
        total += value * value
    remaining = fraction * total
    for row in range(len(controls)):
        for column in range(controls.shape[1]):
            remaining -= controls[row, column] ** 2
        if remaining < 0:
            return ages[max(row - 1, 0)]
    return math.nan


@kernel
def transfer_controls(
    old_nodes: Array, old_controls: Array, new_nodes: Array, new_controls: Array, path_column_count: int
) -> None:
    """Resample controls on another mesh.

    The last old step is extended, and the rows of `new_controls` before the first are left as they are.
    The columns from `path_column_count` on belong to the observation at a node, and not to the step.
    """
    if old_nodes[0] == new_nodes[0]:
        for column in range(old_controls.shape[1]):
            new_controls[0, column] = old_controls[0, column]
    source = 1
    for row in range(1, len(new_nodes) if len(old_nodes) > 1 else 0):
        midpoint = (new_nodes[row - 1] + new_nodes[row]) / 2
        if midpoint < old_nodes[0]:
            continue
        while source < len(old_nodes) - 1 and old_nodes[source] < midpoint:
            source += 1
        ratio = (new_nodes[row] - new_nodes[row - 1]) / (old_nodes[source] - old_nodes[source - 1])
        for column in range(path_column_count):
            new_controls[row, column] = old_controls[source, column] * math.sqrt(ratio)
        for column in range(path_column_count, old_controls.shape[1]):
            new_controls[row, column] = (
                old_controls[source, column] if old_nodes[source] == new_nodes[row] else 0.0
            )


@kernel
def add_jumps(
    time_nodes: Array, is_observed: Array, controls: Array, path_column_count: int, jumps: Array
) -> None:
    """Add each node's squared jump of the controls, which is proportional to the discretisation error.

    The optimal controls jump at an observation, so such a node counts as zero.
    """
    for node in range(1, len(time_nodes) - 1):
        before = math.sqrt(time_nodes[node] - time_nodes[node - 1])
        after = math.sqrt(time_nodes[node + 1] - time_nodes[node])
        for column in range(0 if is_observed[node] else path_column_count):
            change = controls[node + 1, column] / after - controls[node, column] / before
            jumps[node] += (change * min(before, after)) ** 2


def find_jump_threshold(jumps: Array) -> float:
    """Return the size below which `jumps` add up to only a negligible fraction of their sum."""
    sorted_jumps = np.sort(jumps)
    cumulative = sorted_jumps.cumsum()
    return float(sorted_jumps[cumulative.searchsorted(_UNREFINED_FRACTION * cumulative[-1])])
