"""The classical filter of a vector signal."""

from typing import NamedTuple

import numpy as np

from hjb.data.base import AlignedValues
from hjb.data.vector_observations import VectorObservations
from hjb.filtering.kalman import MIN_VARIANCE, create_range_error
from hjb.filtering.linear_system import (
    LinearSystem,
    count_entries_per_node,
    limit_step_lengths,
    validate_step_count,
)
from hjb.filtering.matrix_riccati import SeriesWorkspace, compute_filter_states
from hjb.filtering.riccati import DiscretizedModel
from hjb.numerics.chunking import iterate_chunks
from hjb.numerics.time_grid import find_parent_intervals
from hjb.typing import Array

_CHUNK_ENTRY_COUNT = 400_000  # matrix entries for each kernel call, so that Ctrl-C is handled promptly
_SERIES_PRECISION = 1e-15


class DiscretizedVectorModel(NamedTuple):
    """A discretised model of matrices with its reference filter, and how fast that filter forgets."""

    discretized: DiscretizedModel
    rates: Array  # for each interval, the largest absolute eigenvalue of the generator
    transitions: Array  # for each interval, the derivative of the mean at its end in the mean at its start


class _ObservationTerms(NamedTuple):
    """For each time, the terms that the observed series contribute to the filter's equations."""

    information: Array  # cᵀ H⁻¹ c
    information_input: Array  # cᵀ H⁻¹ (value − c level)
    rates: Array  # the largest absolute eigenvalue of the generator with that information


def filter_vector_signal(
    system: LinearSystem, data: VectorObservations, times: Array, until: float
) -> DiscretizedVectorModel:
    """Run the filter from the start of the data to the last of `times`. Nothing is observed after `until`."""
    if system.series_count != data.y.shape[1]:
        raise ValueError(f"c has {system.series_count} rows, but the data have {data.y.shape[1]} series")
    dimension = system.dimension
    coarse_nodes = system.add_breakpoints(data.build_time_nodes(times, until))
    validate_step_count(len(coarse_nodes) - 1, dimension)  # before any matrices are allocated
    slopes = data.align_slopes(coarse_nodes, until)
    path_terms = _compute_observation_terms(system, data.noise_variance, coarse_nodes, slopes)
    time_nodes = limit_step_lengths(coarse_nodes, path_terms.rates[:-1], dimension)
    parents = find_parent_intervals(coarse_nodes, time_nodes)

    node_count = len(time_nodes)
    discretized = DiscretizedModel(
        time_nodes=time_nodes,
        alpha=system.sample_coefficient("alpha", time_nodes[:-1]),
        beta=system.sample_coefficient("beta", time_nodes[:-1]),
        information=path_terms.information[parents],
        information_input=path_terms.information_input[parents],
        observation_information=np.zeros((node_count, dimension, dimension)),
        observation_input=np.zeros((node_count, dimension)),
        mean=np.empty((node_count, dimension)),
        variance=np.empty((node_count, dimension, dimension)),
    )
    samples = data.align_samples(coarse_nodes, until)
    sample_terms = _compute_observation_terms(system, data.noise_variance, coarse_nodes, samples)
    coarse_indices = np.searchsorted(time_nodes, coarse_nodes)
    discretized.observation_information[coarse_indices] = sample_terms.information
    discretized.observation_input[coarse_indices] = sample_terms.information_input

    transitions = _run_filter(discretized, np.vstack([system.variance, system.mean - system.level]))
    return DiscretizedVectorModel(discretized, path_terms.rates[parents], transitions)


def _compute_observation_terms(
    system: LinearSystem, noise_variance: Array, times: Array, observed: AlignedValues
) -> _ObservationTerms:
    """Compute the terms at each of `times`, from the series that are not missing there."""
    values = np.full((len(times), system.series_count), np.nan)
    values[observed.indices] = observed.values
    # The matrices depend only on the piece and on which series are missing: compute each such group once.
    representatives, groups = _group_rows(
        np.column_stack([system.find_piece_indices(times), np.isnan(values)])
    )
    alpha, beta, c = (
        system.sample_coefficient(name, times[representatives]) for name in ("alpha", "beta", "c")
    )
    is_observed = ~np.isnan(values[representatives])
    is_pair_observed = is_observed[:, :, None] & is_observed[:, None]
    noise = np.where(is_pair_observed, noise_variance, np.eye(system.series_count))
    weighted_c = np.linalg.solve(noise, c * is_observed[:, :, None])
    information = weighted_c.mT @ c
    rates = np.abs(np.linalg.eigvals(np.block([[alpha, beta], [information, -alpha.mT]]))).max(axis=1)
    centered_values = np.nan_to_num(values - (c @ system.level)[groups])
    return _ObservationTerms(
        information=((information + information.mT) / 2)[groups],
        information_input=np.einsum("ns,nsd->nd", centered_values, weighted_c[groups]),
        rates=rates[groups],
    )


def _group_rows(keys: Array) -> tuple[Array, Array]:
    """Return the index of one row for each distinct row of `keys`, and the group number of every row.

    Only the first row of each run of equal rows is sorted, which is much faster for long runs.
    """
    is_run_start = np.append(True, np.diff(keys, axis=0).any(axis=1))
    _, first_runs, run_groups = np.unique(keys[is_run_start], axis=0, return_index=True, return_inverse=True)
    return np.flatnonzero(is_run_start)[first_runs], run_groups.ravel()[np.cumsum(is_run_start) - 1]


def _run_filter(discretized: DiscretizedModel, state: Array) -> Array:
    """Run the filter from the prior `state`, write `mean` and `variance`, and return the transitions."""
    node_count, dimension = discretized.mean.shape
    workspace = SeriesWorkspace.allocate(dimension, _SERIES_PRECISION)

    def advance_to_nodes(nodes: slice, state: Array) -> tuple[Array, Array]:
        """Run and store the filter at `nodes`. Return the last state, and each update's `N⁻¹`."""
        first_update = max(2 * nodes.start - 1, 0)  # no time update precedes node 0
        states, inverses = compute_filter_states(
            discretized, first_update, 2 * nodes.stop - 1, state, workspace
        )
        posteriors = states[2::2] if nodes.start else states[1:]
        variances = np.diagonal(posteriors, axis1=1, axis2=2)
        if not (np.isfinite(states).all() and (variances > MIN_VARIANCE).all()):
            raise create_range_error(discretized.time_nodes[nodes.stop - 1])
        discretized.mean[nodes] = posteriors[:, dimension]
        discretized.variance[nodes] = posteriors[:, :dimension]
        return states[-1], inverses

    state, _ = advance_to_nodes(slice(0, 1), state)
    transitions = np.empty((node_count - 1, dimension, dimension))
    for intervals in iterate_chunks(node_count - 1, _CHUNK_ENTRY_COUNT // count_entries_per_node(dimension)):
        state, inverses = advance_to_nodes(slice(intervals.start + 1, intervals.stop + 1), state)
        transitions[intervals] = (inverses[::2] @ inverses[1::2]).mT
    return transitions
