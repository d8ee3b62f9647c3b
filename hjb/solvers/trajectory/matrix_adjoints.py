"""Gradients of the matrix filter, by running the updates of `matrix_riccati` backwards.

See that module for the terms *update*, *state*, *block* and *generator*.
"""

import numpy as np

from hjb.filtering.matrix_riccati import SeriesWorkspace, load_generator, sum_exponential_series
from hjb.filtering.riccati import DiscretizedModel
from hjb.numerics.jit import kernel
from hjb.typing import Array

_MAX_INTERVAL_AGE = 2.0  # memory times


@kernel
def run_matrix_adjoint(
    discretized: DiscretizedModel,
    states: Array,
    inverses: Array,
    workspace: SeriesWorkspace,
    adjoint: Array,
    alpha_gradient: Array,
    beta_gradient: Array,
) -> None:
    """Differentiate a linear function of the last state, whose gradient in that state is `adjoint`.

    Args:
        discretized: The coefficients.
        states: The states from `compute_filter_states` on all updates.
        inverses: Each update's `N⁻¹`, from the same call.
        workspace: Scratch space.
        adjoint: Is overwritten with the gradient in the first state.
        alpha_gradient: Receives the gradient in α on each interval.
        beta_gradient: Receives the gradient in β on each interval.
    """
    dimension = states.shape[2]
    n_start = dimension + 1  # the first row of `N` in a block
    generator = workspace.generator
    terms = workspace.terms
    block_adjoint = np.empty_like(terms[0])
    term_adjoint = np.empty_like(terms[0])
    previous_term_adjoint = np.empty_like(terms[0])
    # These hold transposed blocks, so that the sum over the series is one matrix product.
    stacked_adjoints = np.empty((len(terms), dimension, len(generator)))
    stacked_terms = np.empty_like(stacked_adjoints)
    generator_gradient = np.empty_like(generator)
    for update in range(len(inverses) - 1, -1, -1):
        if not load_generator(discretized, update, generator):
            continue
        term_count = sum_exponential_series(states[update], workspace)

        # The new state is the block's `D` and `M`, times `N⁻¹`.
        np.dot(adjoint, inverses[update].T, block_adjoint[:n_start])
        np.dot(states[update + 1].T, block_adjoint[:n_start], block_adjoint[n_start:])
        for i in range(len(block_adjoint)):
            for j in range(dimension):
                block_adjoint[i, j] *= 1.0 if i < n_start else -1.0
                previous_term_adjoint[i, j] = 0.0

        for order in range(term_count, 0, -1):  # Horner's rule, transposed
            for i in range(len(block_adjoint)):
                for j in range(dimension):
                    term_adjoint[i, j] = (block_adjoint[i, j] + previous_term_adjoint[i, j]) / order
                    stacked_adjoints[order - 1, j, i] = term_adjoint[i, j]
                    stacked_terms[order - 1, j, i] = terms[order - 1, i, j]
            np.dot(generator.T, term_adjoint, previous_term_adjoint)
        for i in range(dimension):
            adjoint[dimension, i] = block_adjoint[dimension, i] + previous_term_adjoint[dimension, i]
            for j in range(dimension):
                entry = block_adjoint[i, j] + previous_term_adjoint[i, j]
                adjoint[i, j] = (entry + block_adjoint[j, i] + previous_term_adjoint[j, i]) / 2

        is_time_update = update % 2 == 1
        if is_time_update:
            shape = (term_count * dimension, len(generator))
            np.dot(
                stacked_adjoints[:term_count].reshape(shape).T,
                stacked_terms[:term_count].reshape(shape),
                generator_gradient,
            )
            step = update // 2
            duration = discretized.time_nodes[step + 1] - discretized.time_nodes[step]
            for i in range(dimension):
                for j in range(dimension):
                    alpha_derivative = generator_gradient[i, j] - generator_gradient[n_start + j, n_start + i]
                    alpha_gradient[step, i, j] = duration * alpha_derivative
                    beta_gradient[step, i, j] = duration * generator_gradient[i, n_start + j]


@kernel
def find_window_start(variances: Array, transitions: Array, view: Array, window: float, ages: Array) -> int:
    """Return the latest time node whose age is at least `window` memory times, or else the first node.

    `ages[i]` is set to the age of the `i`th node before the last: minus the logarithm of the fraction of the
    view's standard deviation that stems from the state at that node.
    """
    dimension = len(view)
    last_node = len(variances) - 1
    node = last_node
    weights = view.copy()  # the view's sensitivity to the mean at `node`, rescaled at each step
    earlier_weights = view.copy()
    age = 0.0
    while True:
        variance = 1e-300
        for i in range(dimension):
            for j in range(dimension):
                variance += weights[i] * variances[node, i, j] * weights[j]
        if node < last_node:
            # A precise observation shrinks the effect of recent changes just as much as that of old ones.
            age += (
                min(max(-np.log(variance) / 2, 0.0), _MAX_INTERVAL_AGE) if variance > 0 else _MAX_INTERVAL_AGE
            )
        ages[last_node - node] = age
        if node == 0 or age >= window:
            return node
        node -= 1
        scale = 1 / np.sqrt(max(variance, 1e-300))
        for j in range(dimension):
            earlier_weights[j] = 0.0
            for i in range(dimension):
                earlier_weights[j] += scale * weights[i] * transitions[node, i, j]
        weights, earlier_weights = earlier_weights, weights
