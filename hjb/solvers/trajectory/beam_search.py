"""Forward dynamic programming over sampled trajectories of the scalar filter.

Under a weak penalty a bound has a local optimum for nearly every choice of observations to keep and to
discard, and few starts lead to the best. The beam holds, for each region of the state space, the cheapest
sampled trajectory that reaches it. It has no CFL limit, and enforces a bound on β exactly.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hjb.filtering.riccati import Gaussian
from hjb.numerics.jit import borrowed, helper, inlined, kernel
from hjb.numerics.optimization import clip
from hjb.solvers.trajectory.scalar_simulation import (
    ALPHA,
    BETA,
    GAIN,
    LOWER,
    UPPER,
    ScalarSystem,
    advance_step,
    apply_observation,
)
from hjb.typing import Array

_VARIANCE_BIN_COUNT = 20
_MEAN_BIN_COUNT = 12  # of which the first and last hold the extreme means
_BEAM_WIDTH = _VARIANCE_BIN_COUNT * _MEAN_BIN_COUNT
_CANDIDATE_COUNT = 8 * _BEAM_WIDTH
_STAGE_AGE = 0.15  # memory times over which the controls are constant
_MIN_STAGE_COUNT = 20
_BELOW_BOUND = -1e9  # a control that is clipped to the lower bound
_RANDOM_CONTROL_COUNT = 4093  # prime, so that the parents do not cycle through the same few
# The first children of a node have zero controls, the node's own, and the node's α with β on its bound.
_FIXED_CHILD_COUNT = 3

# A trajectory at the end of a stage: its state and cost, its controls on the stage, and its predecessor.
# `centered_mean` is measured from the model's level.
NODE = np.dtype(
    [
        *(
            (name, "f8")
            for name in ("centered_mean", "variance", "log_variance", "cost", "alpha", "beta", "gain")
        ),
        ("parent", "i4"),
        ("variance_bin", "i4"),
    ],
    align=True,
)
# Random controls of up to unit norm.
# Unless `bound_fraction` is NaN, β is that fraction of the way to its bound.
_RANDOM_CONTROL = np.dtype([(name, "f8") for name in ("alpha", "beta", "gain", "bound_fraction")], align=True)


class Beam(NamedTuple):
    """Stage `i` ends at `times[i]` with the first `counts[i]` of `nodes[i]`. Stage 0 is the prior."""

    times: Array
    counts: Array
    nodes: Array


def search_beam(
    system: ScalarSystem, time_nodes: Array, ages: Array, bounds: Array, is_cost_callable: Array
) -> Beam:
    """Run the beam along a mesh.

    Args:
        system: The filter.
        time_nodes: Its mesh.
        ages: The age of each time node.
        bounds: The lower and upper bounds on the controls, by time node and column.
        is_cost_callable: Whether the prior's cost and the running cost are Python functions. The squared
            norm of the controls then replaces that cost.
    """
    stage_age = min(_STAGE_AGE, ages[0] / _MIN_STAGE_COUNT) or 1.0
    is_stage_end = np.diff((ages[0] - ages) // stage_age, prepend=-1) > 0
    is_observed = ~np.isnan(system.steps["value"])
    # An observation after an unobserved node ends a stage, or a query there would get the state before it.
    is_stage_end[1:] |= is_observed[1:] & ~is_observed[:-1]
    is_stage_end[-1] = True
    last_rows = np.flatnonzero(is_stage_end)
    beam = Beam(
        time_nodes[last_rows], np.zeros(len(last_rows), int), np.empty((len(last_rows), _BEAM_WIDTH), NODE)
    )
    candidates = np.empty(_CANDIDATE_COUNT, NODE)
    coordinates = np.empty(_CANDIDATE_COUNT)
    best_in_bin = np.empty(_BEAM_WIDTH, int)
    _run_stages(
        system,
        bounds,
        is_cost_callable,
        last_rows,
        _draw_random_controls(),
        beam,
        candidates,
        coordinates,
        best_in_bin,
    )
    return beam


@cache
def _draw_random_controls() -> Array:
    """Return the random controls. They are part of the method, so their seed is fixed."""
    rng = np.random.default_rng(0)
    random_controls = np.empty(_RANDOM_CONTROL_COUNT, _RANDOM_CONTROL)
    directions = rng.standard_normal((3, len(random_controls)))
    directions *= np.exp(-3.5 * rng.random(len(random_controls))) / np.hypot(*directions[:2])
    random_controls["alpha"], random_controls["beta"], random_controls["gain"] = directions
    # A fifth put β on its bound, and a fifth near it.
    uniforms = rng.random(len(random_controls))
    near_bound = -np.expm1(-5 * rng.random(len(random_controls)))
    random_controls["bound_fraction"] = np.select([uniforms < 0.2, uniforms < 0.4], [1.0, near_bound], np.nan)
    return random_controls


@kernel
def _run_stages(
    system: ScalarSystem,
    bounds: Array,
    is_cost_callable: Array,
    last_rows: Array,
    random_controls: Array,
    beam: Beam,
    candidates: Array,
    coordinates: Array,
    best_in_bin: Array,
) -> None:
    """Fill in `beam`, whose stage `i` ends at row `last_rows[i]`. The last three arrays are scratch space."""
    system, bounds, random_controls, beam, candidates = borrowed(
        (system, bounds, random_controls, beam, candidates)
    )
    learning = system.weights.likelihood > 0
    max_cost = 2.0 if learning else 1.0  # with learning, a costly trajectory can become cheap again
    random_index = 0
    for stage in range(len(last_rows)):
        first_row = last_rows[stage - 1] + 1 if stage else 0
        duration = beam.times[stage] - beam.times[stage - 1] if stage else 1.0
        # Repeating a control means repeating its parameter offset.
        repeat_factor = (
            math.sqrt(duration / (beam.times[stage - 1] - beam.times[stage - 2])) if stage > 1 else 0.0
        )
        parent_count = beam.counts[stage - 1] if stage else 1
        count = 0
        for parent in range(parent_count):
            origin = beam.nodes[max(stage - 1, 0), parent]
            if stage == 0:
                origin.centered_mean, origin.variance = system.start
                origin.cost = 0.0
                origin.alpha = 0.0
                origin.beta = 0.0
            radius = max_cost if learning else math.sqrt(max(1 - origin.cost, 0.0))
            fixed_betas = 0.0, origin.beta * repeat_factor, _BELOW_BOUND
            for index in range(len(candidates) // parent_count):
                candidate = candidates[count]
                candidate.parent = parent
                candidate.alpha = origin.alpha * repeat_factor if index else 0.0
                candidate.beta = fixed_betas[min(index, _FIXED_CHILD_COUNT - 1)]
                candidate.gain = 0.0
                if index >= _FIXED_CHILD_COUNT:
                    random_index = (random_index + 1) % len(random_controls)
                    random_control = random_controls[random_index]
                    candidate.alpha = radius * random_control.alpha
                    candidate.beta = radius * random_control.beta
                    candidate.gain = radius * random_control.gain
                    if stage and not math.isnan(random_control.bound_fraction):
                        ratio = math.sqrt(duration / system.steps[first_row].duration)
                        candidate.beta = (
                            random_control.bound_fraction * ratio * bounds[LOWER, first_row, BETA]
                        )
                _advance_stage(
                    system,
                    bounds,
                    is_cost_callable[min(stage, 1)],
                    first_row,
                    last_rows[stage],
                    duration,
                    origin,
                    candidate,
                )
                count += math.isfinite(candidate.centered_mean + candidate.log_variance + candidate.cost)
        beam.counts[stage] = _select_nodes(
            candidates[:count], max_cost, coordinates, best_in_bin, beam.nodes[stage]
        )
        if beam.counts[stage] == 0:
            break


@inlined
def _advance_stage(
    system: ScalarSystem,
    bounds: Array,
    has_callable_cost: bool,
    first_row: int,
    last_row: int,
    duration: float,
    origin: Any,
    node: Any,
) -> None:
    """Set the state and cost of `node`, by filtering from `origin` under the node's controls."""
    state = Gaussian(origin.centered_mean, origin.variance)
    cost = origin.cost
    for row in range(first_row, last_row + 1):
        fraction = 1.0 if first_row == last_row else math.sqrt(system.steps[row].duration / duration)
        alpha = clip(node.alpha * fraction, bounds[LOWER, row, ALPHA], bounds[UPPER, row, ALPHA])
        beta = clip(node.beta * fraction, bounds[LOWER, row, BETA], bounds[UPPER, row, BETA])
        gain = (
            clip(node.gain * fraction, bounds[LOWER, row, GAIN], bounds[UPPER, row, GAIN])
            if bounds.shape[2] > GAIN
            else 0.0
        )
        transition = advance_step(system, row, state, alpha, beta)[0]
        state, observation_cost = apply_observation(
            system, row, Gaussian(transition.mean, transition.variance), gain
        )
        cost += transition.cost + observation_cost + has_callable_cost * (alpha * alpha + beta * beta)
    node.centered_mean, node.variance = state
    node.log_variance = math.log(state.variance)
    node.cost = cost


@inlined
def _compress_offset(offset: float) -> float:
    """Return nearly `offset` if it is small, and its signed logarithm if it is large."""
    return math.copysign(math.log(1 + abs(offset)), offset)


@helper
def _select_nodes(
    candidates: Array, max_cost: float, coordinates: Array, best_in_bin: Array, nodes: Array
) -> int:
    """Copy the cheapest candidate of each bin to `nodes`, and return their count.

    Each range of variances has its own range of means, so the bins follow a thin or bent set.
    """
    if len(candidates) == 0:
        return 0
    cheapest = 0
    for index in range(len(candidates)):
        if candidates[index].cost < candidates[cheapest].cost:
            cheapest = index
    center = candidates[cheapest]
    min_cost = center.cost
    lower = 0.0
    upper = 0.0
    for index in range(len(candidates)):
        candidates[index].cost -= min_cost
        if candidates[index].cost <= max_cost:
            coordinates[index] = _compress_offset((candidates[index].log_variance - center.log_variance) / 2)
            lower = min(lower, coordinates[index])
            upper = max(upper, coordinates[index])

    # Bin by variance, and keep the extreme means of each bin.
    for index in range(len(best_in_bin)):
        best_in_bin[index] = -1
    mean_scale = 2 / math.sqrt(center.variance)
    for index in range(len(candidates)):
        candidate = candidates[index]
        if candidate.cost <= max_cost:
            position = (coordinates[index] - lower) / (upper - lower + 1e-300)
            candidate.variance_bin = min(int(position * _VARIANCE_BIN_COUNT), _VARIANCE_BIN_COUNT - 1)
            coordinates[index] = _compress_offset(
                (candidate.centered_mean - center.centered_mean) * mean_scale
            )
            left = candidate.variance_bin * _MEAN_BIN_COUNT
            right = left + _MEAN_BIN_COUNT - 1
            if best_in_bin[left] < 0 or coordinates[index] < coordinates[best_in_bin[left]]:
                best_in_bin[left] = index
            if best_in_bin[right] < 0 or coordinates[index] > coordinates[best_in_bin[right]]:
                best_in_bin[right] = index

    # Bin by mean between those extremes, and keep the cheapest candidate of each bin.
    for index in range(len(candidates)):
        candidate = candidates[index]
        if candidate.cost <= max_cost:
            left = candidate.variance_bin * _MEAN_BIN_COUNT
            lower = coordinates[best_in_bin[left]]
            position = (coordinates[index] - lower) / (
                coordinates[best_in_bin[left + _MEAN_BIN_COUNT - 1]] - lower + 1e-300
            )
            slot = left + 1 + min(int(position * (_MEAN_BIN_COUNT - 2)), _MEAN_BIN_COUNT - 3)
            if best_in_bin[slot] < 0 or candidate.cost < candidates[best_in_bin[slot]].cost:
                best_in_bin[slot] = index

    count = 0
    for slot in range(len(best_in_bin)):
        if best_in_bin[slot] >= 0 and (slot == 0 or best_in_bin[slot] != best_in_bin[slot - 1]):
            nodes[count] = candidates[best_in_bin[slot]]
            count += 1
    return count


@kernel
def trace_controls(beam: Beam, last_stage: int, indices: Array, time_nodes: Array, out: Array) -> None:
    """Set `out[i]` to the unclipped controls, on another mesh, of node `indices[i]` of `last_stage`."""
    beam, out = borrowed((beam, out))
    for sample in range(len(indices)):
        stage = last_stage
        node = beam.nodes[stage, indices[sample]]
        for row in range(len(time_nodes) - 1, -1, -1):
            time = (time_nodes[row] + time_nodes[max(row - 1, 0)]) / 2
            while stage > 0 and time <= beam.times[stage - 1]:
                stage -= 1
                node = beam.nodes[stage, node.parent]
            fraction = 1.0 if time == beam.times[0] else 0.0
            if stage > 0 and row > 0:
                fraction = math.sqrt(
                    (time_nodes[row] - time_nodes[row - 1]) / (beam.times[stage] - beam.times[stage - 1])
                )
            for column in range(out.shape[2]):
                out[sample, row, column] = fraction * (node.alpha, node.beta, node.gain)[column]
