"""Exact simulation of a Markov chain and its observations."""

from typing import Any, NamedTuple

import numpy as np

from hjb.data.events import Events
from hjb.data.observations import ObservedPath, ScalarObservations
from hjb.filtering.scalar_simulation import draw_samples
from hjb.typing import Array

_MAX_JUMP_COUNT = 10_000_000


class Sojourns(NamedTuple):
    """A path of the chain: it has the value `levels[i]` from `starts[i]` for `durations[i]`."""

    starts: Array
    durations: Array
    levels: Array

    def evaluate(self, times: Array) -> Array:
        """Return the signal at each of `times`."""
        return self.levels[np.searchsorted(self.starts, times, side="right") - 1]


def validate_jump_count(rate: float, times: Array) -> None:
    """Raise if jumps or events at this rate would be too many to simulate over the span of `times`."""
    expected_count = rate * (times[-1] - times[0])
    if expected_count > _MAX_JUMP_COUNT:
        raise ValueError(
            f"there could be {expected_count:.3g} jumps or events, and the limit is {_MAX_JUMP_COUNT:,}"
        )


def simulate_sojourns(
    rates: Array, levels: Array, probabilities: Array, times: Array, rng: np.random.Generator
) -> Sojourns:
    """Simulate the chain over the span of `times`, from the initial distribution `probabilities`.

    Each other regime has an exponential waiting time, and the chain jumps to the one with the shortest.
    """
    validate_jump_count(rates.sum(axis=1).max(), times)
    starts = [times[0]]
    regimes = [int(rng.multinomial(1, probabilities / probabilities.sum()).argmax())]
    while True:
        with np.errstate(divide="ignore"):
            waiting_times = rng.standard_exponential(len(levels)) / rates[regimes[-1]]
        jump_time = starts[-1] + waiting_times.min()
        if jump_time >= times[-1]:
            return Sojourns(np.array(starts), np.diff(starts, append=times[-1]), levels[regimes])
        starts.append(jump_time)
        regimes.append(int(waiting_times.argmin()))


def draw_chain_series(
    sojourns: Sojourns, times: Array, rng: np.random.Generator, noise_variance: Any
) -> ScalarObservations:
    """Draw samples of the chain at `times`, or a path if `noise_variance` is `None`."""
    if noise_variance is not None:
        return draw_samples(times, sojourns.evaluate(times), noise_variance, rng)
    integrals = np.cumulative_sum(sojourns.levels * sojourns.durations, include_initial=True)
    drift = np.interp(times, np.append(sojourns.starts, times[-1]), integrals)
    noise = np.sqrt(np.diff(times, prepend=times[0])) * rng.standard_normal(len(times))
    return ObservedPath(times, drift + np.cumsum(noise))


def draw_chain_events(sojourns: Sojourns, times: Array, rng: np.random.Generator) -> Events:
    """Draw a Poisson process whose intensity is the chain, over the span of `times`."""
    counts = rng.poisson(sojourns.levels * sojourns.durations)
    indices = np.repeat(np.arange(len(counts)), counts)
    event_times = sojourns.starts[indices] + sojourns.durations[indices] * rng.random(len(indices))
    return Events(event_times, times[0], times[-1])
