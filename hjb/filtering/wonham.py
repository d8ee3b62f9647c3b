"""The classical Wonham filter of a hidden Markov chain.

The unnormalised probabilities follow `ρ' = ρ (Q + diag g)`, where `Q` is the generator and `g` the rate at
which each regime gains log-likelihood. A sample or an event multiplies each probability by its likelihood.
The filter works with logarithms throughout, so that no probability underflows.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hjb.data.events import Events
from hjb.data.observations import ScalarObservations
from hjb.data.times import build_time_frame, split_components
from hjb.numerics.chunking import iterate_chunks
from hjb.numerics.jit import helper, kernel
from hjb.typing import Array

if TYPE_CHECKING:
    from pandas import DataFrame

type ChainObservations = ScalarObservations | Events

SERIES_TERM_COUNT = 18  # of the exponential series, which is then exact to rounding for norms up to 1
_CHUNK_SIZE = 20_000  # intervals for each kernel call, so that Ctrl-C is handled promptly


class RegimeLikelihoods(NamedTuple):
    """The data's log-likelihood in each regime, minus the maximum over regimes, so none is positive."""

    time_nodes: Array
    growth_rates: Array  # `g`; shape (interval, regime)
    jumps: Array  # the log-likelihood of the sample or events at each node; shape (node, regime)


@dataclass(frozen=True, eq=False, repr=False)
class Regimes:
    """The probability of each regime at each time, given the data up to that time.

    Attributes:
        times: The output times.
        probabilities: `probabilities[n, i]` is that of regime `i` at `times[n]`.
        data: The observations.
    """

    times: Array
    probabilities: Array
    data: ChainObservations

    def to_frame(self) -> DataFrame:
        """Convert the result to a table.

        Returns:
            A row for each time, with the columns `time`, `regime_0`, `regime_1`, …. Data with dates add a
            `date` column.
        """
        return build_time_frame(
            {"time": self.times, **split_components("regime", self.probabilities)}, self.data
        )

    def __repr__(self) -> str:
        last = ", ".join(f"{probability:.3g}" for probability in self.probabilities[-1])
        return f"Regimes({len(self.times):,} times; at {self.times[-1]:g} the probabilities are {last})"


def filter_regimes(rates: Array, likelihoods: RegimeLikelihoods, initial_probabilities: Array) -> Array:
    """Return `log ρ` with the shape (node, start, regime), for each row of `initial_probabilities`.

    `rates` is `Q` with zeros on its diagonal. A "start" is a row of `initial_probabilities`. All starts share
    one normalisation, which preserves their relative likelihoods: at each node, ρ sums to 1 over starts and
    regimes together.
    """
    log_probabilities = np.empty((len(likelihoods.time_nodes), *initial_probabilities.shape))
    with np.errstate(divide="ignore"):
        log_probabilities[0] = np.log(initial_probabilities) + likelihoods.jumps[0]
    log_probabilities[0] -= np.logaddexp.reduce(log_probabilities[0].ravel())
    diagonals = likelihoods.growth_rates - rates.sum(axis=1)
    durations = np.diff(likelihoods.time_nodes)
    end_jumps = likelihoods.jumps[1:]
    for chunk in iterate_chunks(len(durations), _CHUNK_SIZE):
        _advance_filter(
            rates, diagonals[chunk], durations[chunk], end_jumps[chunk], log_probabilities[chunk.start :]
        )
    return log_probabilities


@kernel
def _advance_filter(
    rates: Array, diagonals: Array, durations: Array, end_jumps: Array, log_probabilities: Array
) -> None:
    """From `log_probabilities[0]`, write the normalised `log ρ` at the end of each interval.

    Each interval has a row of `diagonals`, the diagonal of `Q + diag g`, and a row of `end_jumps`, the
    log-likelihoods of the observation at its end.
    """
    regime_count = len(rates)
    workspace = np.empty((2, regime_count, regime_count))
    for interval in range(len(durations)):
        after = log_probabilities[interval + 1]
        log_transition = _compute_log_transition(rates, diagonals[interval], durations[interval], workspace)
        _multiply_log_matrices(log_probabilities[interval], log_transition, after)
        log_total = -math.inf
        for i in range(len(after)):
            for j in range(regime_count):
                after[i, j] += end_jumps[interval, j]
                log_total = np.logaddexp(log_total, after[i, j])
        for i in range(len(after)):
            for j in range(regime_count):
                after[i, j] -= log_total


@helper
def _compute_log_transition(rates: Array, diagonal: Array, duration: float, workspace: Array) -> Array:
    """Return the logarithm of each entry of `exp(duration (rates + diag(diagonal)))`.

    The method is scaling and squaring. The diagonal is first shifted until no entry is negative, so that
    nothing cancels and tiny entries are accurate too. The result is a view of `workspace`.
    """
    regime_count = len(rates)
    min_diagonal = 0.0
    for i in range(regime_count):
        min_diagonal = min(min_diagonal, diagonal[i])
    # Since `g ≤ 0`, no shifted row sums to more than `−min_diagonal`, which therefore bounds the norm.
    exponent = math.frexp(-min_diagonal * duration)[1]
    squaring_count = max(exponent, 0)
    step = math.ldexp(duration, -squaring_count)
    current = workspace[0]
    updated = workspace[1]
    for i in range(regime_count):
        for j in range(regime_count):
            current[i, j] = i == j
    for term in range(SERIES_TERM_COUNT, 0, -1):  # Horner's rule
        for i in range(regime_count):
            for j in range(regime_count):
                entry = (diagonal[i] - min_diagonal) * current[i, j]
                for k in range(regime_count):
                    entry += rates[i, k] * current[k, j]
                updated[i, j] = (i == j) + entry * step / term
        current, updated = updated, current
    for i in range(regime_count):
        for j in range(regime_count):
            current[i, j] = math.log(current[i, j]) + min_diagonal * step
    for _ in range(squaring_count):
        _multiply_log_matrices(current, current, updated)
        current, updated = updated, current
    return current


@helper
def _multiply_log_matrices(left: Array, right: Array, out: Array) -> None:
    """Write `log(exp(left) @ exp(right))` to `out`, where `log` and `exp` act elementwise."""
    for i in range(len(left)):
        for j in range(len(right)):
            log_total = -math.inf
            for k in range(len(right)):
                log_total = np.logaddexp(log_total, left[i, k] + right[k, j])
            out[i, j] = log_total
