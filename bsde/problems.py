"""Problems with known solutions, for tests and benchmarks. The solver does not depend on this module.

Each function returns a `Benchmark`. The problems `rates`, `allen_cahn`, `burgers` and `oscillating` are those
of Teng (2022). In the formulas, f is the driver and g is the terminal function.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from bsde.forward.diffusion import Diffusion
from bsde.forward.markov import Brownian, GeometricBrownian
from bsde.problem import Problem
from bsde.typing import Array

__all__ = [
    "Benchmark",
    "allen_cahn",
    "bergman",
    "burgers",
    "correlated",
    "hjb",
    "maxquad",
    "oscillating",
    "rates",
    "rotating",
    "vector",
]

# Y₀ by dimension.
ALLEN_CAHN_VALUES = {
    10: 0.89050,
    50: 1.01860,
    100: 1.04425,
    200: 1.06280,
    300: 1.07148,
    500: 1.08077,
    1000: 1.09117,
    5000: 1.10887,
    10000: 1.11466,
}


@dataclass(frozen=True)
class Benchmark:
    """A problem with its known solution at time 0.

    Args:
        problem: The BSDE.
        y0: The true Y₀, as a tuple for a vector Y.
        z0_norm: The Euclidean norm of the true Z₀, if it is known.
    """

    problem: Problem
    y0: float | tuple[float, ...]
    z0_norm: float | None = None


def rates() -> Benchmark:
    """Build a call spread on the best of 100 assets, with different rates for lending and borrowing.

    Returns:
        The problem and its Y₀.
    """
    problem = _build_call_spread(dimension=100, horizon=0.5, mu=0.06, strikes=(120, 150), lending_rate=0.04)
    return Benchmark(problem, y0=21.1715)


def allen_cahn(d: int = 100) -> Benchmark:
    """Build the Allen–Cahn equation, with f = y − y³ and g = arctan(max x).

    Args:
        d: The dimension: 10, 50, 100, 200, 300, 500, 1,000, 5,000 or 10,000.

    Returns:
        The problem and its Y₀.

    Raises:
        ValueError: If Y₀ is not known for `d`.
    """
    if d not in ALLEN_CAHN_VALUES:
        raise ValueError(f"the Allen–Cahn value is known for d in {list(ALLEN_CAHN_VALUES)}, not {d}")
    problem = Problem(
        Brownian(np.zeros(d), np.sqrt(2)),
        horizon=0.3,
        driver=lambda t, x, y, z: y - y * y * y,
        terminal=lambda x: np.arctan(x.max(axis=1)),
        terminal_gradient=lambda x: _compute_max_gradient(x, 1 / (1 + x.max(axis=1) ** 2)),
    )
    return Benchmark(problem, y0=ALLEN_CAHN_VALUES[d])


def burgers(x0: float = 0.0, d: int = 100) -> Benchmark:
    """Build a Burgers-type equation whose solution is Y = logistic(t + mean x).

    Args:
        x0: The initial value of every coordinate.
        d: The dimension.

    Returns:
        The problem, its Y₀ and the norm of its Z₀.
    """
    sigma = d / np.sqrt(2)
    horizon = 0.5

    def evaluate_terminal(x: Array) -> Array:
        return expit(horizon + x.mean(axis=1))

    def evaluate_gradient(x: Array) -> Array:
        terminal = evaluate_terminal(x)
        return np.outer(terminal * (1 - terminal), np.full(d, 1 / d))

    problem = Problem(
        Brownian(np.full(d, x0), sigma),
        horizon,
        driver=lambda t, x, y, z: sigma / d * (y - 0.5 - d / sigma**2) * z.sum(axis=1),
        terminal=evaluate_terminal,
        terminal_gradient=evaluate_gradient,
    )
    return Benchmark(problem, y0=expit(x0), z0_norm=sigma / np.sqrt(d) * expit(x0) * expit(-x0))


def oscillating(d: int = 10) -> Benchmark:
    """Build the equation whose solution is Y = (1 − t) mean(sin min(x, 0) + max(x, 0)) + cos Σ i xᵢ.

    Args:
        d: The dimension. The solution oscillates faster as it grows.

    Returns:
        The problem, its Y₀ and the norm of its Z₀.
    """
    frequencies = np.arange(1.0, d + 1)
    decay_rate = (d + 1) * (2 * d + 1) / 12

    def evaluate_driver(t: float, x: Array, y: Array, z: Array) -> Array:
        negative_part = np.sin(np.minimum(x, 0)).mean(axis=1)
        positive_part = np.maximum(x, 0).mean(axis=1)
        return (1 + (1 - t) / (2 * d)) * negative_part + positive_part + decay_rate * np.cos(x @ frequencies)

    problem = Problem(
        Brownian(np.full(d, 0.5), 1 / np.sqrt(d)),
        horizon=1.0,
        driver=evaluate_driver,
        terminal=lambda x: np.cos(x @ frequencies),
        terminal_gradient=lambda x: np.outer(-np.sin(x @ frequencies), frequencies),
    )
    initial_phase = frequencies.sum() / 2
    z0_norm = float(np.linalg.norm(1 / d - np.sin(initial_phase) * frequencies) / np.sqrt(d))
    return Benchmark(problem, y0=0.5 + np.cos(initial_phase), z0_norm=z0_norm)


def hjb() -> Benchmark:
    """Build a linear-quadratic control problem in 100 dimensions: f = −10 ‖z‖² and g = log((1 + ‖x‖²)/2).

    Returns:
        The problem, its Y₀ and the norm of its Z₀.
    """
    problem = Problem(
        Brownian(np.full(100, 0.5), np.sqrt(2)),
        horizon=1.0,
        driver=lambda t, x, y, z: -10 * np.vecdot(z, z),
        terminal=lambda x: np.log((1 + np.vecdot(x, x)) / 2),
        terminal_gradient=lambda x: x * (2 / (1 + np.vecdot(x, x)))[:, None],
    )
    return Benchmark(problem, y0=4.486637, z0_norm=0.065134)


def correlated() -> Benchmark:
    """Build a problem in 50 correlated dimensions, with f = ‖z‖²/2 and g a function of two projections of x.

    Returns:
        The problem, its Y₀ and the norm of its Z₀.
    """
    dimension = 50
    indices = np.arange(1, dimension + 1)
    covariance = 0.7 ** np.abs(indices[:, None] - indices)
    constant_axis, cosine_axis = (
        axis / np.sqrt(axis @ covariance @ axis) for axis in (np.ones(dimension), np.cos(indices))
    )
    projections = np.array([2 * constant_axis, constant_axis + 2 * cosine_axis])

    def evaluate_terminal(x: Array) -> Array:
        first, second = projections @ x.T
        return np.sin(first) + np.tanh(second)

    def evaluate_gradient(x: Array) -> Array:
        first, second = projections @ x.T
        return np.column_stack([np.cos(first), 1 - np.tanh(second) ** 2]) @ projections

    problem = Problem(
        Brownian(np.full(dimension, 0.1), np.linalg.cholesky(covariance)),
        horizon=1.0,
        driver=lambda t, x, y, z: np.vecdot(z, z) / 2,
        terminal=evaluate_terminal,
        terminal_gradient=evaluate_gradient,
    )
    return Benchmark(problem, y0=0.738551, z0_norm=0.633315)


def bergman() -> Benchmark:
    """Build a call spread on one asset, with different rates for lending and borrowing.

    Returns:
        The problem, its Y₀ and the norm of its Z₀.
    """
    problem = _build_call_spread(dimension=1, horizon=0.25, mu=0.05, strikes=(95, 105), lending_rate=0.01)
    return Benchmark(problem, y0=2.958454, z0_norm=0.55326)


def rotating() -> Benchmark:
    """Build a problem in 20 dimensions, with f = ‖z‖ − y/2, whose solution depends on one projection of x.

    The drift rotates the direction of that projection through a right angle.

    Returns:
        The problem, its Y₀ and the norm of its Z₀.
    """
    projection = np.repeat([2 / np.sqrt(10), 0], 10)
    problem = Problem(
        Diffusion(
            np.full(20, 0.1),
            drift=lambda t, x: np.pi / 2 * np.hstack([x[:, 10:], -x[:, :10]]),
            diffusion=lambda t, x: np.ones_like(x),
        ),
        horizon=1.0,
        driver=lambda t, x, y, z: np.sqrt(np.vecdot(z, z)) - y / 2,
        terminal=lambda x: np.sin(x @ projection),
        terminal_gradient=lambda x: np.outer(np.cos(x @ projection), projection),
    )
    return Benchmark(problem, y0=0.336330, z0_norm=0.060989)


def vector() -> Benchmark:
    """Build a problem in 20 dimensions whose Y has two coupled components.

    They are the real and imaginary parts of a complex equation with f = z·z/2.

    Returns:
        The problem and its Y₀.
    """
    dimension = 20
    constant_axis = np.ones(dimension) / np.sqrt(dimension)
    alternating_axis = (-1.0) ** np.arange(1, dimension + 1) / np.sqrt(dimension)
    projections = np.array([constant_axis + alternating_axis, 2 * constant_axis])

    def evaluate_driver(t: float, x: Array, y: Array, z: Array) -> Array:
        real, imaginary = z.swapaxes(0, 1)
        real_part = (np.vecdot(real, real) - np.vecdot(imaginary, imaginary)) / 2
        return np.column_stack([real_part, np.vecdot(real, imaginary)])

    def evaluate_terminal(x: Array) -> Array:
        first, second = projections @ x.T
        return np.column_stack([np.sin(first), np.tanh(second)])

    def evaluate_gradient(x: Array) -> Array:
        first, second = projections @ x.T
        return np.column_stack([np.cos(first), 1 - np.tanh(second) ** 2])[..., None] * projections

    problem = Problem(
        Brownian(np.full(dimension, 0.1)),
        horizon=1.0,
        driver=evaluate_driver,
        terminal=evaluate_terminal,
        terminal_gradient=evaluate_gradient,
    )
    return Benchmark(problem, y0=(0.163533, 0.600059))


def maxquad() -> Benchmark:
    """Build a problem in 50 dimensions, with g = max x and f = ‖z‖², whose Z spans all directions.

    Returns:
        The problem, its Y₀ and the norm of its Z₀.
    """
    problem = Problem(
        Brownian(np.linspace(0, 1, 50)),
        horizon=1.0,
        driver=lambda t, x, y, z: np.vecdot(z, z),
        terminal=lambda x: x.max(axis=1),
        terminal_gradient=lambda x: _compute_max_gradient(x, 1.0),
    )
    return Benchmark(problem, y0=3.134062, z0_norm=0.179932)


def _compute_max_gradient(x: Array, derivative: Array | float) -> Array:
    """Return the gradient (M, d) of a function of max x, given the function's `derivative`."""
    gradient = np.zeros_like(x)
    gradient[np.arange(len(x)), x.argmax(axis=1)] = derivative
    return gradient


def _build_call_spread(
    dimension: int, horizon: float, mu: float, strikes: tuple[float, float], lending_rate: float
) -> Problem:
    """Return one long call and two short calls on the best asset, hedged with a 6% borrowing rate."""
    sigma = 0.2
    borrowing_rate = 0.06
    long_strike, short_strike = strikes

    def evaluate_driver(t: float, x: Array, y: Array, z: Array) -> Array:
        invested = z.sum(axis=1) / sigma
        borrowed = np.maximum(invested - y, 0)
        return -lending_rate * y - (mu - lending_rate) * invested + (borrowing_rate - lending_rate) * borrowed

    def evaluate_terminal(x: Array) -> Array:
        best_price = x.max(axis=1)
        return np.maximum(best_price - long_strike, 0) - 2 * np.maximum(best_price - short_strike, 0)

    def evaluate_gradient(x: Array) -> Array:
        best_price = x.max(axis=1)
        return _compute_max_gradient(x, (best_price > long_strike) - 2.0 * (best_price > short_strike))

    forward = GeometricBrownian(np.full(dimension, 100.0), mu, sigma)
    return Problem(forward, horizon, evaluate_driver, evaluate_terminal, evaluate_gradient)
