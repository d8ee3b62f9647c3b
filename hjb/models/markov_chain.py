"""A hidden Markov chain: the reference model, its classical filter and its costs."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hjb.data.events import Events
from hjb.data.observations import ObservedPath, Samples, ScalarObservations
from hjb.data.times import resolve_output_times
from hjb.filtering.chain_simulation import (
    draw_chain_events,
    draw_chain_series,
    simulate_sojourns,
    validate_jump_count,
)
from hjb.filtering.wonham import ChainObservations, RegimeLikelihoods, Regimes, filter_regimes
from hjb.models.base import SignalModel
from hjb.models.costs import RunningCost
from hjb.models.priors import Prior
from hjb.typing import Array
from hjb.validation import (
    ArgumentTypeError,
    convert_to_vector,
    find_first_index,
    make_read_only,
    set_frozen_fields,
    validate_instance,
    validate_number_field,
    validate_numeric,
)

_PROBABILITY_SUM_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Chain(SignalModel[ChainObservations]):
    """A signal that jumps between two or three regimes, and equals `levels[i]` in regime `i`.

    Args:
        rates: `rates[i][j]` is the rate of jumps from regime `i` to regime `j`. One number applies to every
            pair. The diagonal is zero, or that of a generator.
        levels: In each regime, the mean of a sample, the drift of a path, or the intensity of `Events`.
        probabilities: The distribution of the regime at the first time, before any observation there. By
            default the regimes are equally likely.

    Raises:
        ValueError: If a shape or a value is invalid, or a regime can never be reached.
    """

    rates: Array
    levels: Array
    probabilities: Array

    data_types = (Samples, ObservedPath, Events)

    def __init__(self, rates: ArrayLike, levels: ArrayLike, probabilities: ArrayLike | None = None) -> None:
        levels = convert_to_vector("levels", validate_numeric("levels", levels))
        regime_count = len(levels)
        if regime_count not in (2, 3) or not np.isfinite(levels).all():
            raise ValueError(
                f"levels must hold two or three finite numbers, one for each regime, not {levels}"
            )
        rates = _validate_rates(rates, regime_count)
        probabilities = _validate_probabilities(probabilities, regime_count)
        path_counts = np.linalg.matrix_power((rates > 0) + np.eye(regime_count), regime_count)
        unreachable = find_first_index((probabilities > 0) @ path_counts == 0)
        if unreachable is not None:
            raise ValueError(
                f"regime {unreachable} has an initial probability of 0 and is never entered: leave it out"
            )
        set_frozen_fields(self, rates=rates, levels=levels, probabilities=probabilities)

    @property
    def is_observed_directly(self) -> bool:
        """True, since `levels` are in the units of the data.

        :meta private:
        """
        return True

    def compute_likelihoods(
        self, data: ChainObservations, times: Array, until: float = math.inf
    ) -> RegimeLikelihoods:
        """Compute the regimes' log-likelihoods from the start of the data to the last of `times`.

        The time nodes include `times`. Nothing is observed after `until`, or after the end of the data.

        :meta private:
        """
        time_nodes = data.build_time_nodes(times, until)
        rates, jumps = data.compute_log_likelihoods(self.levels, time_nodes, until)
        return RegimeLikelihoods(
            time_nodes, rates - rates.max(axis=1, keepdims=True), jumps - jumps.max(axis=1, keepdims=True)
        )

    def compute_log_probabilities(
        self, likelihoods: RegimeLikelihoods, initial_probabilities: Array
    ) -> Array:
        """Run `filter_regimes` with this chain's rates, from each row of `initial_probabilities`.

        :meta private:
        """
        return filter_regimes(self.rates, likelihoods, initial_probabilities)

    def run_filter(self, data: ChainObservations, times: Array, until: float = math.inf) -> Regimes:
        """Return the Wonham filter at `times`. Nothing is observed after `until`.

        :meta private:
        """
        likelihoods = self.compute_likelihoods(data, times, until)
        log_probabilities = self.compute_log_probabilities(likelihoods, self.probabilities[None])[:, 0]
        return Regimes(times, np.exp(log_probabilities[np.searchsorted(likelihoods.time_nodes, times)]), data)

    def simulate_series(
        self, times: Array, rng: np.random.Generator, noise_variance: ArrayLike | None
    ) -> tuple[Array, ScalarObservations]:
        """See `SignalModel.simulate_series`.

        :meta private:
        """
        sojourns = simulate_sojourns(self.rates, self.levels, self.probabilities, times, rng)
        return sojourns.evaluate(times), draw_chain_series(sojourns, times, rng, noise_variance)

    def simulate_events(self, times: Array, rng: np.random.Generator) -> tuple[Array, Events]:
        """See `SignalModel.simulate_events`.

        :meta private:
        """
        if self.levels.min() <= 0:
            raise ValueError(f"events=True needs positive levels, as intensities, not {self.levels}")
        validate_jump_count(self.levels.max(), times)
        sojourns = simulate_sojourns(self.rates, self.levels, self.probabilities, times, rng)
        events = draw_chain_events(sojourns, times, rng)
        return sojourns.evaluate(events.t), events

    def __repr__(self) -> str:
        return (
            f"Chain(rates={self.rates.tolist()}, levels={self.levels.tolist()}, "
            f"probabilities={self.probabilities.tolist()})"
        )


def wonham_filter(chain: Chain, data: ChainObservations, times: ArrayLike | None = None) -> Regimes:
    """Run the classical Wonham filter, which takes the chain as exact.

    Args:
        chain: The reference model.
        data: `Samples`, an `ObservedPath` or `Events`.
        times: Strictly increasing output times or dates within the data. By default, the data's own.

    Returns:
        The probability of each regime at each time.

    Raises:
        ValueError: If the data do not suit the chain, or a time is outside the data.
    """
    validate_instance("chain", chain, Chain, "an hjb.Chain")
    chain.validate_data(data)
    return chain.run_filter(data, resolve_output_times(data, times))


@dataclass(frozen=True, eq=False, init=False, repr=False)
class RateCost(RunningCost):
    """The running cost `γ = Σ weight (r − 1)² / min(r, 1)` of a chain's rates.

    The sum is over the rates, and `r` is a rate divided by its reference value. Near the reference each term
    is approximately `weight log² r`.

    Args:
        weight: A positive number, or a matrix laid out like the rates. An infinite weight means that the rate
            is known. A reference rate of zero is always known.

    Raises:
        ValueError: If a weight is not positive, or the matrix is not square.
    """

    weight: Array

    is_for_chain = True

    def __init__(self, weight: ArrayLike) -> None:
        array = _convert_to_array("weight", weight)
        regime_count = len(array) if array.ndim else 2
        if not (_expand_off_diagonal("weight", array, regime_count) + np.eye(regime_count) > 0).all():
            raise ValueError(f"weight must be greater than 0, and inf for a known rate, not {array.tolist()}")
        set_frozen_fields(self, weight=make_read_only(array))

    def get_weights(self, chain: Chain) -> Array:
        """Return the matrix of the weights of the chain's rates, with infinity for a known rate.

        :meta private:
        """
        return np.where(
            chain.rates > 0, _expand_off_diagonal("weight", self.weight, len(chain.levels)), np.inf
        )

    def __repr__(self) -> str:
        return f"RateCost(weight={self.weight.tolist()})"


@dataclass(frozen=True)
class OddsPrior(Prior):
    """The initial cost `κ₀ = weight Σ log²(odds / reference odds)` of a chain's prior.

    The sum is over the pairs of regimes that both have a positive initial probability.

    Args:
        weight: A positive number. Infinity means that the prior is known.

    Raises:
        ValueError: If `weight` is not positive.
    """

    weight: float

    is_for_chain = True

    def __post_init__(self) -> None:
        validate_number_field(self, "weight", above=0, infinite=True)


def _convert_to_array(name: str, values: ArrayLike) -> Array:
    validate_numeric(name, values)
    try:
        return np.array(values, dtype=float)
    except TypeError, ValueError:
        raise ArgumentTypeError(
            f"{name} must be a number or a square matrix of numbers, not {values!r}"
        ) from None


def _expand_off_diagonal(name: str, array: Array, regime_count: int) -> Array:
    """Return a number or a matrix as a matrix with zeros on its diagonal."""
    if array.shape not in ((), (regime_count, regime_count)):
        raise ValueError(
            f"{name} must be a number or a {regime_count} × {regime_count} matrix, not of shape {array.shape}"
        )
    return np.where(np.eye(regime_count, dtype=bool), 0.0, array)


def _validate_rates(values: ArrayLike, regime_count: int) -> Array:
    """Return the jump rates as a read-only matrix with zeros on its diagonal."""
    array = _convert_to_array("rates", values)
    rates = _expand_off_diagonal("rates", array, regime_count)
    if not (np.isfinite(rates) & (rates >= 0)).all():
        raise ValueError(f"rates must be finite and not negative, but they are {array.tolist()}")
    has_diagonal = array.ndim > 0 and array.diagonal().any()
    if has_diagonal and not np.allclose(-array.diagonal(), rates.sum(axis=1), atol=0):
        raise ValueError(
            "the diagonal of rates must be zero, or make each row sum to zero. "
            "For a matrix P of probabilities over a step dt, pass scipy.linalg.logm(P) / dt"
        )
    return make_read_only(rates)


def _validate_probabilities(values: ArrayLike | None, regime_count: int) -> Array:
    """Return the initial distribution as a read-only vector. `None` gives the uniform one."""
    if values is None:
        values = np.full(regime_count, 1 / regime_count)
    probabilities = convert_to_vector("probabilities", validate_numeric("probabilities", values))
    is_distribution = (probabilities >= 0).all() and abs(probabilities.sum() - 1) < _PROBABILITY_SUM_TOLERANCE
    if len(probabilities) != regime_count or not is_distribution:
        raise ValueError(
            f"probabilities must be {regime_count} numbers from 0 to 1 that sum to 1, not {probabilities}"
        )
    return probabilities
