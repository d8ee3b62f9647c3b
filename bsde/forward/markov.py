"""The base class of Markov forward processes, and the two processes whose steps are exact."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bsde._support.threads import raise_if_cancelled
from bsde._support.validation import validate_finite_array
from bsde.forward.importance_sampling import MixtureSampler
from bsde.forward.paths import PathState
from bsde.typing import Array

# Each call returns new standard normal numbers, (M, k) or (1, k).
type NormalSampler = Callable[[], Array]


class Volatility(NamedTuple):
    """The diffusion coefficient σ on M paths.

    Attributes:
        entries: Diagonals (M, d) or matrices (M, d, k). A first axis of length 1 applies to every path.
        row_factors: Factors on the rows of `entries`, (M, d), which avoid storing a matrix for each path.
    """

    entries: Array
    row_factors: Array | None = None

    def multiply(self, dw: Array) -> Array:
        """Return σ dW (M, d), for `dw` (M, k)."""
        product = _multiply_rows(dw, self.entries.swapaxes(1, -1))
        return product if self.row_factors is None else product * self.row_factors

    def multiply_transposed(self, gradient: Array) -> Array:
        """Return σᵀ∇u (M, k), for `gradient` (M, d)."""
        if self.row_factors is not None:
            gradient = gradient * self.row_factors
        return _multiply_rows(gradient, self.entries)


def _multiply_rows(rows: Array, matrices: Array) -> Array:
    """Multiply each row vector by its path's matrix, which is diagonal if `matrices` has two axes."""
    if matrices.ndim == 2:
        return rows * matrices
    if len(matrices) == 1:
        return rows @ matrices[0]
    return (rows[:, None] @ matrices)[:, 0]


class MarkovProcess(ABC):
    """A process dX = a(t, X) dt + σ(t, X) dW that can be advanced from any point."""

    def __init__(self, x0: ArrayLike) -> None:
        self.x0 = np.atleast_1d(validate_finite_array("x0", x0))
        if self.x0.ndim != 1:
            raise ValueError(f"x0 must be a number or a vector, but has shape {self.x0.shape}")

    @abstractmethod
    def evaluate_volatility(self, state: PathState) -> Volatility:
        """Return σ on the paths of `state`.

        :meta private:
        """

    @abstractmethod
    def advance(self, state: PathState, h: float, dw: Array, normals: NormalSampler) -> Array:
        """Return X after a time `h`, over which W changes by `dw`. `normals` supplies any further noise.

        :meta private:
        """

    def count_evaluations(self, h: float) -> int:
        """Return how many numbers are computed to advance one path by `h`, as a measure of work.

        :meta private:
        """
        return len(self.x0)

    @property
    def noises(self) -> int:
        """The dimension k of the Brownian motion."""
        return self.evaluate_volatility(self.create_initial_state(2)).entries.shape[-1]

    def create_initial_state(self, path_count: int) -> PathState:
        """Return `path_count` paths at time 0.

        :meta private:
        """
        return PathState(0, 0.0, np.tile(self.x0, (path_count, 1)))

    def sample_states(
        self, times: Array, path_count: int, rng: np.random.Generator, event_times: Sequence[float] = ()
    ) -> list[PathState]:
        """Draw paths at `times`, which start at 0. The coefficients may jump at `event_times`.

        :meta private:
        """
        states = [self.create_initial_state(path_count)]
        for t in times[1:]:
            states.append(self.sample_step(states[-1], t, rng))
        return states

    def sample_step(
        self,
        state: PathState,
        t: float,
        rng: np.random.Generator,
        drift_shift: Array | None = None,
        sampler: MixtureSampler | None = None,
    ) -> PathState:
        """Advance the paths to time `t`, with increments from `draw_increments`.

        :meta private:
        """
        dw, likelihood = self.draw_increments(len(state), t - state.t, rng, drift_shift, sampler)
        return self.apply_increments(state, t, dw, likelihood, rng)

    def apply_increments(
        self, state: PathState, t: float, dw: Array, likelihood: Array | None, rng: np.random.Generator
    ) -> PathState:
        """Advance the paths to time `t` by the increments `dw`, whose likelihood ratios are `likelihood`.

        :meta private:
        """
        raise_if_cancelled()
        x = self.advance(state, t - state.t, dw, lambda: rng.standard_normal(dw.shape))
        return PathState(state.step + 1, float(t), x, increment=dw, likelihood=likelihood)

    def draw_increments(
        self,
        path_count: int,
        h: float,
        rng: np.random.Generator,
        drift_shift: Array | None,
        sampler: MixtureSampler | None,
    ) -> tuple[Array, Array | None]:
        """Draw the increments (M, k) of W over a time `h`, and their likelihood ratios (M,).

        W gets the drift `drift_shift` (M, k) and that of `sampler`. Without either, the ratios are None.

        :meta private:
        """
        dw = rng.standard_normal((path_count, self.noises))
        dw *= np.sqrt(h)
        likelihood = None if sampler is None else sampler.shift_increments(dw, h)
        if drift_shift is not None:
            girsanov_ratio = np.exp(-np.vecdot(drift_shift, dw) - np.vecdot(drift_shift, drift_shift) * h / 2)
            likelihood = girsanov_ratio if likelihood is None else likelihood * girsanov_ratio
            dw += h * drift_shift
        return dw, likelihood

    def _broadcast_coefficient(self, name: str, value: ArrayLike, max_ndim: int) -> Array:
        """Return a coefficient with one row for each coordinate. A scalar `x0` is broadcast to its rows."""
        array = validate_finite_array(name, value)
        if array.ndim == 0:
            return np.full(len(self.x0), array)
        if len(self.x0) == 1:
            self.x0 = np.full(len(array), self.x0[0])
        if len(array) != len(self.x0) or array.ndim > max_ndim:
            raise ValueError(f"{name} has shape {array.shape}, but X has {len(self.x0)} coordinates")
        return array


class Brownian(MarkovProcess):
    """The Brownian motion X = x0 + σ W, which is simulated exactly.

    Args:
        x0: The initial value: a vector (d,), or a number that applies to every coordinate.
        sigma: The volatility σ: a number, a diagonal (d,) or a matrix (d, k).

    Raises:
        ValueError: If an argument is not finite, or the shapes disagree.
    """

    def __init__(self, x0: ArrayLike, sigma: ArrayLike = 1.0) -> None:
        super().__init__(x0)
        self.sigma = self._broadcast_coefficient("sigma", sigma, max_ndim=2)

    def evaluate_volatility(self, state: PathState) -> Volatility:
        """Return the constant σ.

        :meta private:
        """
        return Volatility(self.sigma[None])

    def advance(self, state: PathState, h: float, dw: Array, normals: NormalSampler) -> Array:
        """Return X + σ `dw`.

        :meta private:
        """
        x = self.evaluate_volatility(state).multiply(dw)
        x += state.x
        return x


class GeometricBrownian(MarkovProcess):
    """The geometric Brownian motion dXᵢ = Xᵢ (μᵢ dt + (σ dW)ᵢ), which is simulated exactly.

    Args:
        x0: The initial value: a vector (d,), or a number that applies to every coordinate.
        mu: The growth rate μ: a number or a vector (d,).
        sigma: The volatility σ: a number, a diagonal (d,) or a matrix (d, k).

    Raises:
        ValueError: If an argument is not finite, or the shapes disagree.
    """

    def __init__(self, x0: ArrayLike, mu: ArrayLike, sigma: ArrayLike) -> None:
        super().__init__(x0)
        # Either coefficient can determine d, so `sigma` is broadcast both before and after `mu`.
        self._broadcast_coefficient("sigma", sigma, max_ndim=2)
        self.mu = self._broadcast_coefficient("mu", mu, max_ndim=1)
        self.sigma = self._broadcast_coefficient("sigma", sigma, max_ndim=2)

    def evaluate_volatility(self, state: PathState) -> Volatility:
        """Return diag(X) σ.

        :meta private:
        """
        return Volatility(self.sigma[None], row_factors=state.x)

    def advance(self, state: PathState, h: float, dw: Array, normals: NormalSampler) -> Array:
        """Return X exp(σ `dw` + (μ − diag(σσᵀ) / 2) `h`).

        :meta private:
        """
        variance = (self.sigma**2).reshape(len(self.x0), -1).sum(axis=1)
        log_growth = Volatility(self.sigma[None]).multiply(dw)
        log_growth += (self.mu - variance / 2) * h
        return state.x * np.exp(log_growth, out=log_growth)
