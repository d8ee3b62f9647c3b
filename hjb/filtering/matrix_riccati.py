"""The matrix Kalman–Bucy equations, solved exactly over intervals with constant coefficients.

With `R = D N⁻¹` and `qᵀ = M N⁻¹` the equations are linear:

    D' = α D + β N        M' = information_inputᵀ D        N' = information D − αᵀ N

A measurement update is the same flow over unit time with `α = β = 0`. A `DiscretizedModel` with `n` nodes is
therefore a sequence of `2n − 1` updates: update `2i` is the measurement update at node `i`, and update
`2i + 1` is the time update over the interval after it.

In `d` dimensions, a *state* is the `(d + 1) × d` matrix of `R` above the row `qᵀ`, and a *block* is the
`(2d + 1) × d` matrix of `D`, `M` and `N`, stacked vertically. The *generator* of an update is the matrix of
its linear equations, which acts on a block.
"""

from typing import NamedTuple, Self

import numpy as np

from hjb.filtering.riccati import DiscretizedModel
from hjb.numerics.jit import helper, kernel
from hjb.typing import Array

_MAX_TERM_COUNT = 60


class SeriesWorkspace(NamedTuple):
    """Preallocated arrays for the exponential series of one update."""

    generator: Array  # the matrix of the linear equations, times the duration
    terms: Array  # a block for each term of the series
    block: Array  # the sum of the terms
    precision: float  # the relative size of the last term

    @classmethod
    def allocate(cls, dimension: int, precision: float) -> Self:
        """Allocate a workspace for a signal with `dimension` components."""
        row_count = 2 * dimension + 1
        return cls(
            generator=np.zeros((row_count, row_count)),
            terms=np.zeros((_MAX_TERM_COUNT, row_count, dimension)),
            block=np.zeros((row_count, dimension)),
            precision=precision,
        )


@helper
def load_generator(discretized: DiscretizedModel, update: int, generator: Array) -> bool:
    """Write the generator of an update, times its duration.

    Returns False, and writes nothing, for a measurement update with no observation.
    """
    node = update // 2
    dimension = len(generator) // 2
    is_time_update = update % 2 == 1
    information = discretized.information if is_time_update else discretized.observation_information
    information_input = discretized.information_input if is_time_update else discretized.observation_input
    duration = discretized.time_nodes[node + 1] - discretized.time_nodes[node] if is_time_update else 1.0
    is_observed = False
    for i in range(dimension):
        is_observed |= information[node, i, i] > 0
    if not (is_observed or is_time_update):
        return False
    n_start = dimension + 1  # the first row of `N` in a block
    for i in range(dimension):
        generator[dimension, i] = duration * information_input[node, i]
        for j in range(dimension):
            alpha = duration * discretized.alpha[node, i, j] if is_time_update else 0.0
            generator[i, j] = alpha
            generator[n_start + j, n_start + i] = -alpha
            generator[i, n_start + j] = duration * discretized.beta[node, i, j] if is_time_update else 0.0
            generator[n_start + i, j] = duration * information[node, i, j]
    return True


@helper
def sum_exponential_series(state: Array, workspace: SeriesWorkspace) -> int:
    """Apply the generator's exponential to the block of `state` (with `N = I`), and write `workspace.block`.

    Returns the index of the last term, or 0 if the series does not converge.
    """
    generator, terms, block, precision = workspace
    dimension = state.shape[1]
    total = block.reshape(-1)
    for i in range(len(block)):
        for j in range(dimension):
            entry = state[i, j] if i <= dimension else 1.0 * (i - dimension - 1 == j)
            block[i, j] = entry
            terms[0, i, j] = entry
    for n in range(1, len(terms)):
        term = np.dot(generator, terms[n - 1], terms[n]).reshape(-1)
        factor = 1 / n
        unconverged_count = 0
        for i in range(len(total)):
            term[i] *= factor
            total[i] += term[i]
            # The test is relative for each entry, so that it does not depend on the units of the components.
            unconverged_count += not abs(term[i]) <= precision * abs(total[i]) < np.inf
        if not unconverged_count:
            return n
    return 0


@kernel
def run_updates(
    discretized: DiscretizedModel,
    first_update: int,
    states: Array,
    inverses: Array,
    workspace: SeriesWorkspace,
) -> bool:
    """Apply the updates from `first_update` on to `states[0]`, and write each new state and each `N⁻¹`.

    Returns False on overflow.
    """
    dimension = states.shape[2]
    for n in range(len(inverses)):
        before = states[n]
        after = states[n + 1]
        inverse = inverses[n]
        if not load_generator(discretized, first_update + n, workspace.generator):
            for i in range(dimension):
                after[dimension, i] = before[dimension, i]
                for j in range(dimension):
                    after[i, j] = before[i, j]
                    inverse[i, j] = 1.0 * (i == j)
            continue
        if not sum_exponential_series(before, workspace):
            return False
        inverted = np.linalg.inv(workspace.block[dimension + 1 :])
        for i in range(dimension):
            for j in range(dimension):
                inverse[i, j] = inverted[i, j]
        np.dot(workspace.block[: dimension + 1], inverse, after)
        for i in range(dimension):
            for j in range(i):
                symmetric_entry = (after[i, j] + after[j, i]) / 2
                after[i, j] = symmetric_entry
                after[j, i] = symmetric_entry
    return True


def compute_filter_states(
    discretized: DiscretizedModel,
    first_update: int,
    stop_update: int,
    state: Array,
    workspace: SeriesWorkspace,
) -> tuple[Array, Array]:
    """Apply the updates in `range(first_update, stop_update)` to `state`.

    Returns the states, from the given one on, and each update's `N⁻¹`. On overflow the last state is NaN.
    """
    dimension = state.shape[1]
    update_count = stop_update - first_update
    states = np.zeros((update_count + 1, dimension + 1, dimension))
    inverses = np.zeros((update_count, dimension, dimension))
    states[0] = state
    try:
        has_succeeded = run_updates(discretized, first_update, states, inverses, workspace)
    except np.linalg.LinAlgError:
        has_succeeded = False
    if not has_succeeded:
        states[-1] = np.nan
    return states, inverses
