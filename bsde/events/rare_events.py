"""Detecting a payoff that few paths reach, and fitting drifts of W that reach it.

The *payoff* approximates a path's contribution to Y₀ (see `bsde.events.payoff_probe`). Its *excess* is its
distance from the range between its 1% and 99% quantiles. It is *rare* if the excess accounts for most of its
variance. A mixture of drifts is then fitted to that tail by population Monte Carlo.

A *shift* represents a drift by the mean of W's increments over P time intervals, in standard deviations.
Array shapes use M paths, J shifts, k Brownian motions and m components of Y.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from bsde.equation import CheckedEquation
from bsde.events.payoff_probe import (
    PROBE_SCALES,
    PayoffProbe,
    PayoffRange,
    TailSample,
    compute_log_ratios,
    compute_payoffs,
)
from bsde.forward.diffusion import Diffusion
from bsde.forward.importance_sampling import DriftMixture, MixtureSampler
from bsde.forward.markov import MarkovProcess
from bsde.forward.paths import PathState, compute_path_likelihood
from bsde.typing import Array

MAX_SHIFT_COUNT = 8
MIN_SHIFT_PROBABILITY = 1e-3  # a less probable shift is removed from the mixture
ADAPTATION_ROUND_COUNT = 4
WEIGHT_CLIPPING_QUANTILE = 0.9
RARE_SHIFTED_FRACTION = 0.5  # the fraction of the paths that are shifted if the payoff is rare
MAX_COVERED_NOISE_COUNT = 4  # in more dimensions a few shifts can miss a part of the tail
MISSED_FRACTION_SAFETY_FACTOR = 4  # multiplies the measured fraction of the tail that the shifts miss
MIN_EFFECTIVE_PATH_COUNT = 30  # below this, unverified drifts are assumed to have missed the whole tail
# If no rare payoff is detected, some paths are still shifted along the axes as a precaution.
AXIS_SHIFT = 3.0  # in standard deviations of W at the horizon
AXIS_SHIFTED_FRACTION = 1 / 6
SIMULATED_INTERVAL_COUNT = 4  # time intervals on which the payoff of a `Simulated` process is evaluated


@dataclass(frozen=True, eq=False)
class TailSampling:
    """How a solve samples the tails of W, and what it may still miss.

    Attributes:
        mixture: The drifts of the out-of-sample paths that correct Y₀, or None if they are not shifted.
        is_rare: Whether the drifts are fitted to a rare payoff. The training paths then use them too.
        payoff_size: (m,) the estimated excess of an unshifted path that reaches a rare payoff, times its
            likelihood ratio. It is 0 for a component that is not rare.
        missed_fraction: The fraction of that payoff's tail which the paths may miss.
        is_unverified: Whether the drifts may miss the payoff on a time grid that is coarser than the
            intervals on which they were fitted. It is true for the rare payoff of a `Diffusion`.
    """

    mixture: DriftMixture | None = None
    is_rare: bool = False
    payoff_size: Array | float = 0.0
    missed_fraction: float = 1.0
    is_unverified: bool = False

    def create_sampler(self, path_count: int, rng: np.random.Generator) -> MixtureSampler | None:
        """Return a sampler of `mixture` for one batch of paths, if there is a mixture."""
        return None if self.mixture is None else MixtureSampler(self.mixture, path_count, rng)

    def create_rare_sampler(self, path_count: int, rng: np.random.Generator) -> MixtureSampler | None:
        """Return a sampler as `create_sampler` does, but only for a rare payoff."""
        return self.create_sampler(path_count, rng) if self.is_rare else None

    def compute_unsampled_error(self, path_count: int, effective_path_count: Array) -> Array:
        """Return the error (m,) from a missed payoff: the contribution of one more path that reaches it.

        `effective_path_count` (m,) is `path_count` divided by the kurtosis of the samples, which is about the
        number of paths that dominate their variance.
        """
        has_failed = self.is_unverified & (effective_path_count < MIN_EFFECTIVE_PATH_COUNT)
        return np.where(has_failed, 1, self.missed_fraction) * self.payoff_size / path_count


def plan_tail_sampling(
    equation: CheckedEquation, forward: MarkovProcess, rng: np.random.Generator, *, is_enabled: bool
) -> TailSampling:
    """Probe the tails of the payoff, and choose how to sample them if importance sampling `is_enabled`."""
    try:
        probe = PayoffProbe(equation, forward, rng)
    except Exception:  # if a function also fails on the real paths, the solve reports it with its time step
        return TailSampling()
    sample = probe.sample_scaled_noise()
    is_rare = probe.payoff_range.is_rare(sample.excess, np.exp(sample.log_weights))
    is_low_dimensional = forward.noises <= MAX_COVERED_NOISE_COUNT
    if not is_rare.any():
        if is_enabled and is_low_dimensional and probe.is_defined_in_tails:
            return TailSampling(_build_axis_mixture(forward.noises, equation.problem.horizon))
        return TailSampling()

    payoff_sizes = np.array([_estimate_mean_excess(excess, sample.log_weights) for excess in sample.excess.T])
    payoff_sizes *= is_rare
    if not is_enabled:
        return TailSampling(payoff_size=payoff_sizes)
    # These weights normalise the excess of each rare component of Y, and are 0 for the others.
    component_weights = is_rare / np.where(is_rare, payoff_sizes, 1)
    shifts, probabilities = _adapt_shifts(probe, sample, component_weights, rng)
    missed_fraction = 0.0
    if not is_low_dimensional:
        # A sample in the tail counts as missed if every shift makes it less likely than no shift does.
        tail_noise = sample.noise[sample.excess @ component_weights > 0]
        is_missed = compute_log_ratios(shifts, tail_noise).max(axis=0) < 0
        missed_fraction = min(MISSED_FRACTION_SAFETY_FACTOR * float(np.mean(is_missed)), 1)
    return TailSampling(
        DriftMixture.from_shifts(probe.times, shifts, probabilities, RARE_SHIFTED_FRACTION),
        is_rare=True,
        payoff_size=payoff_sizes / (1 - RARE_SHIFTED_FRACTION),
        missed_fraction=missed_fraction,
        is_unverified=isinstance(forward, Diffusion),
    )


def bound_simulated_tails(equation: CheckedEquation, states: list[PathState]) -> TailSampling:
    """Estimate the size of any rare payoff of a process that is known only through the paths `states`.

    If no path reaches the payoff, it is probed at multiples of the paths' deviations from their median.
    """
    indices = np.unique(np.linspace(0, len(states) - 1, SIMULATED_INTERVAL_COUNT + 1).round().astype(int))
    probed_states = [states[index] for index in indices]
    payoff_sizes = np.zeros(equation.component_count)
    with suppress(Exception):  # a function may be undefined away from the paths
        payoffs = compute_payoffs(equation, probed_states)
        payoff_range = PayoffRange.from_payoffs(payoffs)
        excess = payoff_range.measure_excess(payoffs) * compute_path_likelihood(states)[:, None]
        payoff_sizes += excess.max(axis=0) * payoff_range.is_rare(excess)
        for scale in PROBE_SCALES:
            # The payoff is constant on the paths, and no smaller scale has found an excess.
            is_unknown = (payoff_range.variance == 0) & (payoff_sizes == 0)
            if not is_unknown.any():
                break
            payoffs = compute_payoffs(equation, [_scale_deviations(state, scale) for state in probed_states])
            excess = payoff_range.measure_excess(payoffs)
            payoff_sizes += is_unknown * excess.sum(axis=0) / np.maximum(np.count_nonzero(excess, axis=0), 1)
    return TailSampling(payoff_size=payoff_sizes)


def _build_axis_mixture(noise_count: int, horizon: float) -> DriftMixture:
    """Return constant drifts in both directions along each axis of W."""
    shifts = AXIS_SHIFT * np.vstack([np.eye(noise_count), -np.eye(noise_count)])
    times = np.array([0, horizon])
    return DriftMixture.from_shifts(times, shifts, np.ones(len(shifts)), AXIS_SHIFTED_FRACTION)


def _scale_deviations(state: PathState, scale: float) -> PathState:
    """Multiply the deviations of x, and of any floating-point data, from their medians by `scale`."""

    def scale_array(values: Array) -> Array:
        median = np.median(values, axis=0)
        return median + scale * (values - median)

    if state.data is not None and state.data.dtype.kind == "f":
        state = replace(state, data=scale_array(state.data))
    return replace(state, x=scale_array(state.x))


def _clip_weights(log_weights: Array) -> Array:
    """Return normalised weights, clipped at an upper quantile to keep the effective sample size large."""
    weights = np.exp(np.minimum(log_weights - np.quantile(log_weights, WEIGHT_CLIPPING_QUANTILE), 0))
    return weights / weights.sum()


def _estimate_mean_excess(excess: Array, log_weights: Array) -> float:
    """Return the mean of `excess` (M,), conditional on its being positive."""
    is_in_tail = excess > 0
    return float(_clip_weights(log_weights[is_in_tail]) @ excess[is_in_tail]) if is_in_tail.any() else 0.0


def _adapt_shifts(
    probe: PayoffProbe, initial_sample: TailSample, component_weights: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return shifts (J, P k) and their probabilities, after alternately sampling from and refitting them."""
    shifts, probabilities = _fit_shifts(initial_sample, component_weights, None, rng)
    with suppress(Exception):  # a function may be undefined this far into the tail
        for _ in range(ADAPTATION_ROUND_COUNT):
            sample = probe.sample_shifted_noise(shifts, probabilities)
            if (sample.excess @ component_weights).any():
                shifts, probabilities = _fit_shifts(sample, component_weights, shifts, rng)
    return shifts, probabilities


def _fit_shifts(
    sample: TailSample, component_weights: Array, shifts: Array | None, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Fit a mixture of N(shift, I) to the noise weighted by its excess, by one EM step from `shifts`.

    Returns the new shifts (J, P k) and their probabilities. If `shifts` is None, the initial ones are drawn
    from the sample.
    """
    excess = sample.excess @ component_weights
    is_in_tail = excess > 0
    noise = sample.noise[is_in_tail]
    weights = _clip_weights(sample.log_weights[is_in_tail] + np.log(excess[is_in_tail]))
    if shifts is None:
        shifts = rng.choice(noise, MAX_SHIFT_COUNT, p=weights)
    log_ratios = compute_log_ratios(shifts, noise)
    responsibilities = np.exp(log_ratios - np.logaddexp.reduce(log_ratios)) * weights
    probabilities = responsibilities.sum(axis=1)
    is_used = probabilities > MIN_SHIFT_PROBABILITY
    means = responsibilities[is_used] @ noise / probabilities[is_used, None]
    return means, probabilities[is_used] / probabilities[is_used].sum()
