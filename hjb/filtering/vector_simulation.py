"""Exact simulation of a vector signal and its observations."""

import numpy as np
from numpy.typing import ArrayLike

from hjb.data.vector_observations import VectorObservations, VectorPath, VectorSamples
from hjb.filtering.linear_system import LinearSystem, limit_step_lengths
from hjb.filtering.scalar_simulation import require_finite_signal
from hjb.numerics.chunking import iterate_chunks
from hjb.typing import Array
from hjb.validation import normalize_covariance, validate_covariance

_CHUNK_ENTRY_COUNT = 200_000  # matrix entries; it bounds the memory, and lets Ctrl-C be handled promptly


def simulate_vector_series(
    system: LinearSystem, times: Array, rng: np.random.Generator, noise_variance: ArrayLike | None
) -> tuple[Array, VectorObservations]:
    """Return the signal at `times`, with samples of it, or with a path if there is no `noise_variance`."""
    if noise_variance is not None:
        noise_variance = validate_covariance("noise_variance", noise_variance, system.series_count)
    time_nodes = _build_time_nodes(system, times)
    centered_signal, path_drifts = _simulate_signal(system, time_nodes, rng)

    indices = np.searchsorted(time_nodes, times)
    signal = centered_signal[indices] + system.level
    normals = rng.standard_normal((len(times), system.series_count))
    if noise_variance is not None:
        noise = normals @ _factorize_covariance(noise_variance).T
        values = _multiply_rowwise(system.sample_coefficient("c", times), signal) + noise
        return signal, VectorSamples(times, values, noise_variance)
    brownian_path = np.cumsum(normals * np.sqrt(np.diff(times, prepend=times[0]))[:, None], axis=0)
    return signal, VectorPath(times, np.cumsum(path_drifts, axis=0)[indices] + brownian_path)


def _build_time_nodes(system: LinearSystem, times: Array) -> Array:
    """Return nodes that include `times`, with constant matrices and an accurate exponential on each step."""
    dimension = system.dimension
    time_nodes = system.add_breakpoints(times)
    rates = np.abs(np.linalg.eigvals(system.alpha.reshape(-1, dimension, dimension))).max(axis=1)
    if system.alpha.ndim == 3:
        rates = rates[system.find_piece_indices(time_nodes[:-1])]
    return limit_step_lengths(time_nodes, rates, dimension)


def _simulate_signal(
    system: LinearSystem, time_nodes: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return `X − level` at each node, and the integral of `c X` over the step that ends there."""
    dimension = system.dimension
    signal = np.empty((len(time_nodes), dimension))
    path_drifts = np.zeros((len(time_nodes), system.series_count))
    signal[0] = (
        system.mean - system.level + _factorize_covariance(system.variance) @ rng.standard_normal(dimension)
    )
    for steps in iterate_chunks(len(time_nodes) - 1, _CHUNK_ENTRY_COUNT // (2 * dimension) ** 2 + 1):
        chunk_nodes = time_nodes[steps.start : steps.stop + 1]
        growth, noise_factors = _compute_transitions(system, chunk_nodes)
        # Each row holds the signal at the end of a step, followed by its integral over the step.
        outcomes = _multiply_rowwise(noise_factors, rng.standard_normal((len(growth), 2 * dimension)))
        with np.errstate(over="ignore", invalid="ignore"):
            for n in range(len(outcomes)):
                outcomes[n] += growth[n] @ signal[steps.start + n]
                signal[steps.start + n + 1] = outcomes[n, :dimension]
        require_finite_signal(outcomes)
        integrals = outcomes[:, dimension:] + np.diff(chunk_nodes)[:, None] * system.level
        c = system.sample_coefficient("c", chunk_nodes[:-1])
        path_drifts[steps.start + 1 : steps.stop + 1] = _multiply_rowwise(c, integrals)
    return signal, path_drifts


def _compute_transitions(system: LinearSystem, time_nodes: Array) -> tuple[Array, Array]:
    """Return, for each step, the joint distribution of the next signal and its integral given the signal.

    That is the matrix that maps the signal to their mean, and a factor of their covariance. Both come from
    Van Loan's block exponential, which is computed once for each distinct piece and duration.
    """
    from scipy.linalg import expm  # slow to import

    durations = np.diff(time_nodes)
    keys = np.column_stack([system.find_piece_indices(time_nodes[:-1]), durations])
    _, representatives, groups = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    groups = groups.ravel()
    alpha = system.sample_coefficient("alpha", time_nodes[representatives])
    beta = system.sample_coefficient("beta", time_nodes[representatives])
    dimension = system.dimension
    zero = np.zeros_like(alpha)
    beta_scale = np.abs(beta).max() or 1.0  # factored out, or a large β would dominate α in the exponential
    drift = np.block([[alpha, zero], [zero + np.eye(dimension), zero]])
    diffusion = np.block([[beta / beta_scale, zero], [zero, zero]])
    generator = np.block([[drift, diffusion], [0 * drift, -drift.mT]])
    exponential = expm(generator * durations[representatives, None, None])
    joint_dimension = 2 * dimension
    growth = exponential[:, :joint_dimension, :joint_dimension]
    covariance = beta_scale * exponential[:, :joint_dimension, joint_dimension:] @ growth.mT
    return growth[groups, :, :dimension], _factorize_covariance((covariance + covariance.mT) / 2)[groups]


def _factorize_covariance(covariance: Array) -> Array:
    """Return `L` with `L Lᵀ = covariance`, for a matrix or a stack of matrices that may be singular."""
    correlations, deviations = normalize_covariance(covariance)
    eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    return deviations[..., None] * eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))[..., None, :]


def _multiply_rowwise(matrices: Array, vectors: Array) -> Array:
    return np.einsum("nij,nj->ni", matrices, vectors)
