"""The payoff of a path, and samples of it far into the tails of W.

The payoff approximates the path's contribution to Y₀. It is the sum of the terminal value, the integral of
the driver at a fixed y, and the largest obstacle. A probe simulates it on P time intervals, so the noise of
one path is a standard normal vector of length P k.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bsde.equation import CheckedEquation
from bsde.forward.diffusion import Diffusion
from bsde.forward.markov import MarkovProcess
from bsde.forward.paths import PathState
from bsde.typing import Array, Mask

TAIL_PROBABILITY = 0.01  # on each side of the ordinary range of the payoff
TAIL_VARIANCE_RATIO = 4.0  # a payoff is rare if its variance outside that range is this multiple of the rest
ROUNDING_TOLERANCE = 1e-9  # a smaller excess, relative to the payoff, is treated as 0
PROBE_SCALES = (2.0, 4.0, 8.0)  # factors on W, so that samples reach about 25 standard deviations
MAX_WEIGHTED_NOISE_COUNT = 16  # in more dimensions a scaled path has a negligible likelihood ratio
# The ends of the probe's intervals as fractions of the horizon, in order of priority. They are dense near the
# horizon, because only late noise moves a mean-reverting process into its tail.
INTERVAL_ENDS = (1, 1 / 2, 3 / 4, 7 / 8, 1 / 4, 15 / 16, 31 / 32)
MAX_DIFFUSION_DIMENSION = 32  # P k: in more dimensions the fitted drifts are noisy
MAX_EVENT_TIME_COUNT = 8
PROBE_VALUE_COUNT = 2**17  # floats in one time slice of the probe's paths
MIN_PROBE_PATH_COUNT = 128
MAX_PROBE_PATH_COUNT = 2048


class PayoffRange(NamedTuple):
    """The ordinary range (m,) that holds all but 2% of the payoffs, and their variance when clipped to it."""

    low: Array
    high: Array
    variance: Array

    @classmethod
    def from_payoffs(cls, payoffs: Array) -> PayoffRange:
        """Estimate the range from samples (M, m)."""
        low, high = np.quantile(payoffs, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY], axis=0)
        return cls(low, high, np.var(np.clip(payoffs, low, high) - low, axis=0))

    def measure_excess(self, payoffs: Array) -> Array:
        """Return the distance (M, m) of each payoff from the range, or 0 if that is a rounding error."""
        excess = np.abs(payoffs - np.clip(payoffs, self.low, self.high))
        return np.where(excess > ROUNDING_TOLERANCE * np.abs(payoffs), excess, 0)

    def is_rare(self, excess: Array, weights: Array | float = 1.0) -> Mask:
        """Return for each component (m,) whether most of its variance lies outside the range.

        `excess` comes from `measure_excess`, and `weights` (M,) are the likelihood ratios of its paths.
        """
        tail_variance = np.mean(weights * excess.T**2, axis=1)
        return excess.any(axis=0) & (tail_variance >= TAIL_VARIANCE_RATIO * self.variance)


class TailSample(NamedTuple):
    """M importance-sampled paths.

    Attributes:
        noise: (M, P k) the increments of W, in standard deviations.
        excess: (M, m) the distance of the payoff from its ordinary range.
        log_weights: (M,) the logarithms of the likelihood ratios.
    """

    noise: Array
    excess: Array
    log_weights: Array


def compute_payoffs(equation: CheckedEquation, states: Sequence[PathState]) -> Array:
    """Return the payoffs (M, m) of paths that are given at a few times, from 0 to the horizon."""
    y = equation.evaluate_terminal(states[0])
    z = np.zeros((*y.shape, equation.problem.forward.noises))
    payoffs = equation.evaluate_terminal(states[-1])
    obstacles = []
    for earlier_state, state in pairwise(states):
        f = equation.evaluate_driver(replace(state, is_left_limit=True), y, z)
        payoffs = payoffs + (state.t - earlier_state.t) * f
        if (obstacle := equation.evaluate_active_obstacle(state)) is not None:
            obstacles.append(obstacle)
    return payoffs + np.max(obstacles, axis=0) if obstacles else payoffs


def compute_log_ratios(shifts: Array, noise: Array) -> Array:
    """Return the log density ratio (J, M) of N(shift, I) to N(0, I), for J `shifts` at M `noise` vectors."""
    return shifts @ noise.T - np.vecdot(shifts, shifts)[:, None] / 2


class PayoffProbe:
    """Simulates the payoffs of a Markov process on a few time intervals.

    Attributes:
        times: (P + 1,) the ends of the intervals.
        payoff_range: The ordinary range, from paths with the distribution of W.
        is_defined_in_tails: False if `sample_scaled_noise` found that a function fails at every scale.
    """

    def __init__(self, equation: CheckedEquation, forward: MarkovProcess, rng: np.random.Generator) -> None:
        self._equation = equation
        self._forward = forward
        self._rng = rng
        self.times = _choose_probe_times(equation, forward)
        affordable_path_count = PROBE_VALUE_COUNT // forward.count_evaluations(0)
        self._path_count = int(np.clip(affordable_path_count, MIN_PROBE_PATH_COUNT, MAX_PROBE_PATH_COUNT))
        self._noise_dimension = (len(self.times) - 1) * forward.noises
        self._noise, self._payoffs = self._simulate_payoffs(shifts=0.0)
        self.payoff_range = PayoffRange.from_payoffs(self._payoffs)
        self.is_defined_in_tails = True

    def sample_scaled_noise(self) -> TailSample:
        """Sample from an equal mixture of W and its multiples, up to the first at which a function fails."""
        payoff_range = self.payoff_range
        samples = [(self._noise, self._payoffs)]
        scales = [1.0]
        is_rare = payoff_range.is_rare(payoff_range.measure_excess(self._payoffs))
        may_be_rare = is_rare | (payoff_range.variance == 0)
        if self._forward.noises <= MAX_WEIGHTED_NOISE_COUNT or may_be_rare.any():
            with suppress(Exception):  # a function may be a table that does not extend into the tails
                # A random shift of variance scale² − 1 gives noise with the standard deviation `scale`.
                for scale in PROBE_SCALES:
                    samples.append(self._simulate_payoffs(np.sqrt(scale**2 - 1) * self._draw_normals()))
                    scales.append(scale)
            self.is_defined_in_tails = len(scales) > 1
        noise, payoffs = map(np.concatenate, zip(*samples, strict=True))
        variances = np.square(scales)[:, None]
        # The log density ratio of N(0, scale² I) to N(0, I), for each scale and path.
        log_ratios = (
            np.vecdot(noise, noise) * (1 - 1 / variances) - self._noise_dimension * np.log(variances)
        ) / 2
        log_weights = np.log(len(scales)) - np.logaddexp.reduce(log_ratios)
        return TailSample(noise, payoff_range.measure_excess(payoffs), log_weights)

    def sample_shifted_noise(self, shifts: Array, probabilities: Array) -> TailSample:
        """Sample from the mixture of N(shift, I) over `shifts` (J, P k), with these `probabilities`."""
        noise, payoffs = self._simulate_payoffs(self._rng.choice(shifts, self._path_count, p=probabilities))
        log_ratios = np.log(probabilities)[:, None] + compute_log_ratios(shifts, noise)
        return TailSample(noise, self.payoff_range.measure_excess(payoffs), -np.logaddexp.reduce(log_ratios))

    def _draw_normals(self) -> Array:
        return self._rng.standard_normal((self._path_count, self._noise_dimension))

    def _simulate_payoffs(self, shifts: Array | float) -> tuple[Array, Array]:
        """Return new noise (M, P k) with the mean `shifts`, and the payoffs (M, m) of its paths."""
        noise = shifts + self._draw_normals()
        states = [self._forward.create_initial_state(self._path_count)]
        for t, step_noise in zip(self.times[1:], np.hsplit(noise, len(self.times) - 1), strict=True):
            dw = np.sqrt(t - states[-1].t) * step_noise
            states.append(self._forward.apply_increments(states[-1], t, dw, None, self._rng))
        return noise, compute_payoffs(self._equation, states)


def _choose_probe_times(equation: CheckedEquation, forward: MarkovProcess) -> Array:
    """Return as many `INTERVAL_ENDS` as the number of noises allows, and a subset of the event times."""
    problem = equation.problem
    max_dimension = MAX_DIFFUSION_DIMENSION if isinstance(forward, Diffusion) else len(INTERVAL_ENDS)
    interval_ends = np.array([0, *INTERVAL_ENDS[: max(max_dimension // forward.noises, 1)]])
    event_stride = len(problem.event_times) // MAX_EVENT_TIME_COUNT + 1
    return np.union1d(problem.horizon * interval_ends, problem.event_times[::event_stride])
