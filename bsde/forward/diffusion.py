"""General diffusions, integrated to weak order 2 in substeps whose length is chosen by step doubling."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bsde._support.validation import validate_callable
from bsde.callbacks import validate_callback_result
from bsde.errors import CallbackError, ConvergenceError
from bsde.forward.markov import MarkovProcess, NormalSampler, Volatility
from bsde.forward.paths import PathState, compute_column_scales
from bsde.typing import Array

type Coefficient = Callable[[float, Array], ArrayLike]

# The numbers of substeps over the horizon that are tried, in order.
SUBSTEP_COUNTS = [2**power for power in range(3, 12)]

# Tolerances on the effect of halving the substeps, relative to the standard deviation of X.
# The weak error is the change in the mean and in the standard deviation, less its sampling noise.
WEAK_ERROR_TOLERANCE = 5e-4
_NOISE_STANDARD_ERRORS = 4
# The strong error is the change path by path. It detects rough coefficients, whose weak error can be
# smaller than the sampling noise.
STRONG_ERROR_TOLERANCE = 0.01
# Paths converge slowly where the noises do not commute, so on a fine grid they need only be stable.
_FINE_SUBSTEP_COUNT = 128
_FINE_STRONG_ERROR_TOLERANCE = 0.5

# The size of the sample that measures those errors. It has _TRIAL_WORK / `count_evaluations(0)` paths,
# within the limits below.
_TRIAL_WORK = 2**19
_MIN_TRIAL_PATH_COUNT = 64
_MAX_TRIAL_PATH_COUNT = 2048

# The step of σ's finite differences, as a fraction of σ dW. A long step would cross a boundary such as that
# of √x at 0, which adds a spurious drift.
DIFFERENCE_FRACTION = 0.1
# A substep evaluates its coefficients this fraction inside its interval, to get their one-sided limits.
LIMIT_OFFSET_FRACTION = 1e-4


class Diffusion(MarkovProcess):
    """The diffusion dX = drift(t, X) dt + diffusion(t, X) dW.

    The solver integrates it in substeps, which it halves until the distribution of X is resolved. A substep
    has weak order 2, unless two noises each change the other's coefficient. The coefficients are also
    evaluated up to one substep away from the paths, so write `np.sqrt(np.maximum(x, 0))` for √x.

    Args:
        x0: The initial value: a vector (d,), or a number if d = 1.
        drift: A function of a time and `x` (M, d) that returns the drift, (M, d).
        diffusion: A function of a time and `x` (M, d) that returns σ: diagonals (M, d) or matrices (M, d, k).

    Raises:
        TypeError: If `drift` or `diffusion` is not callable.
        ValueError: If `x0` is not a finite number or vector.
    """

    def __init__(self, x0: ArrayLike, drift: Coefficient, diffusion: Coefficient) -> None:
        super().__init__(x0)
        validate_callable("drift", drift)
        validate_callable("diffusion", diffusion)
        self.drift = drift
        self.diffusion = diffusion
        self.max_substep = np.inf

    @cached_property
    def _sigma_shape(self) -> tuple[int, ...]:
        """The shape of σ on one path: (d,) or (d, k)."""
        shape = np.shape(self.diffusion(0.0, self.create_initial_state(2).x))
        return (len(self.x0), shape[2]) if len(shape) == 3 else (len(self.x0),)

    @property
    def noises(self) -> int:
        """The dimension k of the Brownian motion."""
        return self._sigma_shape[-1]

    def evaluate_volatility(self, state: PathState) -> Volatility:
        """Return the validated result of `diffusion`.

        :meta private:
        """
        value = self.diffusion(state.t, state.x)
        expected_shape = (len(state), *self._sigma_shape)
        return Volatility(validate_callback_result("diffusion", state.location, value, expected_shape))

    def count_evaluations(self, h: float) -> int:
        """Return how many numbers are computed to advance one path by `h`, over all its substeps.

        :meta private:
        """
        return self._count_substeps(h) * (2 * len(self.x0) + int(np.prod(self._sigma_shape)))

    def advance(self, state: PathState, h: float, dw: Array, normals: NormalSampler) -> Array:
        """Return X after a time `h`, in equal substeps of at most `max_substep`.

        :meta private:
        """
        substep_count = self._count_substeps(h)
        for increment in _split_increment(dw, h, substep_count, normals):
            state = self._advance_substep(state, h / substep_count, increment, normals)
        return state.x

    def advance_coupled(
        self, coarse: PathState, fine: PathState, h: float, dw: Array, normals: NormalSampler, refinement: int
    ) -> tuple[Array, Array]:
        """Advance two states along one path of W. `fine` takes `refinement` times as many substeps.

        :meta private:
        """
        substep_count = self._count_substeps(h)
        substep = h / substep_count
        for increment in _split_increment(dw, h, substep_count, normals):
            coarse = self._advance_substep(coarse, substep, increment, normals)
            for fine_increment in _split_increment(increment, substep, refinement, normals):
                fine = self._advance_substep(fine, substep / refinement, fine_increment, normals)
        return coarse.x, fine.x

    def sample_states(
        self, times: Array, path_count: int, rng: np.random.Generator, event_times: Sequence[float] = ()
    ) -> list[PathState]:
        """Draw paths at `times`, with the substep from `choose_substep`.

        :meta private:
        """
        process = self.choose_substep(float(times[-1]), event_times, rng)
        return MarkovProcess.sample_states(process, times, path_count, rng)

    def with_max_substep(self, max_substep: float) -> Self:
        """Return a copy whose substeps are at most `max_substep` long.

        :meta private:
        """
        process = copy(self)
        process.max_substep = max_substep
        return process

    def choose_substep(self, horizon: float, event_times: Sequence[float], rng: np.random.Generator) -> Self:
        """Return a copy whose substeps resolve the distribution of X up to `horizon`.

        The coefficients may jump at `event_times`.

        :meta private:
        """
        first_error = None
        for substep_count in SUBSTEP_COUNTS:
            times = np.union1d(np.linspace(0, horizon, substep_count + 1), event_times)
            try:
                if self.with_max_substep(np.inf)._is_resolved(times, substep_count, rng):
                    return self.with_max_substep(horizon / substep_count)
            except CallbackError as error:  # a long step can overflow, or leave the coefficients' domain
                first_error = first_error or error
        raise first_error or ConvergenceError(
            f"the forward process is not resolved by {SUBSTEP_COUNTS[-1]} steps: it is very stiff, or "
            "explodes. Use a shorter horizon, or simulate it yourself with bsde.Simulated"
        )

    def _is_resolved(self, times: Array, substep_count: int, rng: np.random.Generator) -> bool:
        """Return whether halving the steps between `times` changes X by less than the tolerances."""
        affordable_count = _TRIAL_WORK // self.count_evaluations(0)
        path_count = int(np.clip(affordable_count, _MIN_TRIAL_PATH_COUNT, _MAX_TRIAL_PATH_COUNT))

        def draw_normals() -> Array:
            return rng.standard_normal((path_count, self.noises))

        coarse = fine = self.create_initial_state(path_count)
        # For each coordinate, the maxima over time.
        max_deviation = np.zeros(len(self.x0))
        weak_error = np.zeros(len(self.x0))
        strong_error = np.zeros(len(self.x0))
        for step, t in enumerate(times[1:].tolist(), start=1):
            h = t - coarse.t
            dw = np.sqrt(h) * draw_normals()
            coarse_x, fine_x = self.advance_coupled(coarse, fine, h, dw, draw_normals, refinement=2)
            coarse = PathState(step, t, coarse_x)
            fine = PathState(step, t, fine_x)
            deviation = compute_column_scales(fine_x)
            difference = coarse_x - fine_x
            # The mean of this is the change in the standard deviation, to first order.
            deviation_change = difference * (coarse_x + fine_x - 2 * fine_x.mean(axis=0)) / (2 * deviation)
            for change in (difference, deviation_change):
                noise = _NOISE_STANDARD_ERRORS * change.std(axis=0) / np.sqrt(path_count)
                weak_error = np.maximum(weak_error, np.abs(change.mean(axis=0)) - noise)
            max_deviation = np.maximum(max_deviation, deviation)
            strong_error = np.maximum(strong_error, np.abs(difference).mean(axis=0))
        is_fine = substep_count >= _FINE_SUBSTEP_COUNT
        strong_tolerance = _FINE_STRONG_ERROR_TOLERANCE if is_fine else STRONG_ERROR_TOLERANCE
        return bool(
            np.all(weak_error <= WEAK_ERROR_TOLERANCE * max_deviation)
            and np.all(strong_error <= strong_tolerance * max_deviation)
        )

    def _count_substeps(self, h: float) -> int:
        # The offset keeps rounding from adding a substep.
        return max(int(np.ceil(h / self.max_substep - 1e-9)), 1)

    def _advance_substep(self, state: PathState, h: float, dw: Array, normals: NormalSampler) -> PathState:
        """Take a derivative-free step in the manner of Platen's, with seven evaluations of σ for any k."""
        end_time = state.t + h
        state = replace(state, t=state.t + LIMIT_OFFSET_FRACTION * h)
        drift = self._evaluate_drift(state)
        sigma = self.evaluate_volatility(state)
        predictor = replace(state, t=end_time - LIMIT_OFFSET_FRACTION * h, x=state.x + drift * h)
        noise_term = sigma.multiply(dw)
        end_drift = self._evaluate_drift(predictor.with_x(predictor.x + noise_term))
        # The trapezoidal rule, except for its half of σ dW at the end of the step.
        x = state.x + (drift + end_drift) * (h / 2) + noise_term / 2

        def evaluate_noise_terms(offset: Array, increment: Array) -> tuple[Array, Array]:
            """Return σ `increment`, with σ evaluated at the predictor plus `offset` and minus `offset`."""
            sigma_plus = self.evaluate_volatility(predictor.with_x(predictor.x + offset))
            sigma_minus = self.evaluate_volatility(predictor.with_x(predictor.x - offset))
            return sigma_plus.multiply(increment), sigma_minus.multiply(increment)

        plus, minus = evaluate_noise_terms(DIFFERENCE_FRACTION * noise_term, dw)
        if np.array_equal(plus, minus):  # additive noise has no Itô terms
            return replace(state, t=end_time, x=x + plus / 2)
        # An increment of ±√h with random signs sums the Itô terms over all the noises at once.
        sign_increment = np.broadcast_to(np.copysign(np.sqrt(h), normals()), dw.shape)
        sign_term = sigma.multiply(sign_increment)
        ito_plus, ito_minus = evaluate_noise_terms(DIFFERENCE_FRACTION * sign_term, sign_increment)
        milstein_term = (plus - minus - ito_plus + ito_minus) / (4 * DIFFERENCE_FRACTION)
        end_plus, end_minus = evaluate_noise_terms(sign_term, dw)
        return replace(state, t=end_time, x=x + (end_plus + end_minus) / 4 + milstein_term)

    def _evaluate_drift(self, state: PathState) -> Array:
        return validate_callback_result("drift", state.location, self.drift(state.t, state.x), state.x.shape)


def _split_increment(dw: Array, h: float, part_count: int, normals: NormalSampler) -> Iterator[Array]:
    """Split an increment of W over a time `h` into `part_count` increments, by the Brownian bridge."""
    for remaining_count in range(part_count, 1, -1):
        part = dw / remaining_count + np.sqrt(h / part_count * (1 - 1 / remaining_count)) * normals()
        dw = dw - part
        yield part
    yield dw
