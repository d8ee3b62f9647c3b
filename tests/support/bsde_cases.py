"""Problems that are not among the benchmarks, with reference values from closed forms and quadrature."""

from collections.abc import Callable

import numpy as np
from scipy.integrate import quad
from scipy.stats import ncx2, norm

import bsde
from bsde.problems import Benchmark

# Gauss–Hermite quadrature for a standard normal variable.
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(120)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


def evaluate_zero_driver(t, x, y, z):
    return np.zeros_like(y)


def evaluate_quadratic_driver(t, x, y, z):
    return np.vecdot(z, z) / 2


def compute_entropic_solution(profile: Callable, deviation: float = 1.0) -> tuple[float, float]:
    """Return Y₀ and |Z₀| for f = |z|²/2 and g = profile(deviation · W₁), by the Cole–Hopf transform."""
    mass = WEIGHTS * np.exp(profile(deviation * NODES))
    return np.log(mass.sum()), abs(mass @ NODES / mass.sum())


def build_sine(d: int = 1, unit_y: float = 1.0, unit_x: float = 1.0) -> Benchmark:
    """Return a quadratic driver and a sine of one projection, with Y and X scaled by the given units."""
    ridge = np.arange(1.0, d + 1) / np.linalg.norm(np.arange(1.0, d + 1))
    problem = bsde.Problem(
        bsde.Brownian(np.zeros(d), unit_x),
        horizon=1.0,
        driver=lambda t, x, y, z: evaluate_quadratic_driver(t, x, y, z) / unit_y,
        terminal=lambda x: unit_y * np.sin(0.3 + x @ ridge / unit_x),
    )
    y0, z0_norm = compute_entropic_solution(lambda p: np.sin(0.3 + p))
    return Benchmark(problem, unit_y * y0, unit_y * z0_norm)


def build_hidden_ridge(d: int = 30) -> Benchmark:
    """Return the problem with Y = sin(a·x) + (1 − t) cos(b·x), in which only the driver depends on b·x."""
    a, b = np.linalg.qr(np.random.default_rng(5).standard_normal((d, 2)))[0].T * [[1.0], [1.5]]

    def evaluate_driver(t, x, y, z):
        p = x @ a
        q = x @ b
        squared_gradient = np.cos(p) ** 2 + (1.5 * (1 - t) * np.sin(q)) ** 2
        return np.sin(p) / 2 + (1 + 1.125 * (1 - t)) * np.cos(q) + (np.vecdot(z, z) - squared_gradient) / 2

    problem = bsde.Problem(bsde.Brownian(0.4 * (a + b)), 1.0, evaluate_driver, lambda x: np.sin(x @ a))
    return Benchmark(problem, np.sin(0.4) + np.cos(0.9), np.hypot(np.cos(0.4), 1.5 * np.sin(0.9)))


def build_cev_call() -> Benchmark:
    """Return a call in cents under dS = μ S dt + 2.5 √S dW, with its value from Cox's formula."""
    spot = 100.0
    strike = 105.0
    rate = 0.03
    mu = 0.1
    sigma = 2.5
    cents_per_unit = 100

    def compute_price(s):
        k = 2 * rate / (sigma**2 * np.expm1(rate))
        start = 2 * k * s * np.exp(rate)
        level = 2 * k * strike
        return s * ncx2.sf(level, 4, start) - strike * np.exp(-rate) * ncx2.cdf(start, 2, level)

    problem = bsde.Problem(
        bsde.Diffusion(spot, lambda t, x: mu * x, lambda t, x: sigma * np.sqrt(np.maximum(x, 0))),
        horizon=1.0,
        driver=lambda t, x, y, z: -rate * y - (mu - rate) / sigma * np.sqrt(np.abs(x[:, 0])) * z[:, 0],
        terminal=lambda x: cents_per_unit * np.maximum(x[:, 0] - strike, 0),
    )
    delta = (compute_price(spot + 0.01) - compute_price(spot - 0.01)) / 0.02
    return Benchmark(
        problem, cents_per_unit * compute_price(spot), cents_per_unit * delta * sigma * np.sqrt(spot)
    )


def build_heston_call() -> Benchmark:
    """Return a Heston call, whose noises do not commute, with its value from Lewis's Fourier integral."""
    kappa = 1.5
    level = 0.05
    xi = 0.35
    rho = -0.6
    rate = 0.04

    def evaluate_diffusion(t, x):
        sigma = np.zeros((len(x), 2, 2))
        sigma[:, 0, 0] = x[:, 0]
        sigma[:, 1] = [xi * rho, xi * np.sqrt(1 - rho**2)]
        return sigma * np.sqrt(np.maximum(x[:, 1], 0))[:, None, None]

    def evaluate_integrand(u):
        b = kappa - rho * xi * (1j * u + 0.5)
        d = np.sqrt(b * b + xi**2 * (u * u + 0.25))
        g = (b - d) / (b + d)
        decay = np.exp(-d)
        exponent = kappa * level * (b - d - 2 * np.log((1 - g * decay) / (1 - g)))
        exponent += 0.04 * (b - d) * (1 - decay) / (1 - g * decay)
        return np.exp(1j * u * rate + exponent / xi**2).real / (u * u + 0.25)

    forward = bsde.Diffusion(
        [1.0, 0.04], lambda t, x: x * [rate, -kappa] + [0, kappa * level], evaluate_diffusion
    )
    problem = bsde.Problem(forward, 1.0, lambda t, x, y, z: -rate * y, lambda x: np.maximum(x[:, 0] - 1, 0))
    return Benchmark(problem, 1 - np.exp(-rate / 2) / np.pi * quad(evaluate_integrand, 0, 200, limit=200)[0])


def build_geometric_basket(d: int = 25) -> Benchmark:
    """Return a function of the weighted geometric mean of correlated assets, with no terminal gradient."""
    correlation = 0.3 + 0.7 * np.eye(d)
    sigma = np.linspace(0.1, 0.5, d)[:, None] * np.linalg.cholesky(correlation)
    weights = np.linspace(2, 1, d) / (1.5 * d)
    spots = np.geomspace(1, 1000, d)
    log_mean = weights @ (0.05 - (sigma**2).sum(axis=1) / 2)
    problem = bsde.Problem(
        bsde.GeometricBrownian(spots, 0.05, sigma),
        horizon=1.0,
        driver=evaluate_quadratic_driver,
        terminal=lambda x: np.tanh(6 * np.log(x / spots) @ weights),
    )
    return Benchmark(
        problem,
        *compute_entropic_solution(lambda p: np.tanh(6 * (log_mean + p)), np.linalg.norm(weights @ sigma)),
    )


def build_worst_of(d: int = 12) -> Benchmark:
    """Return the minimum of Brownian motions under f = −|z|²/2, valued by the Cole–Hopf transform."""
    start = np.linspace(0, 0.8, d)
    sigma = np.linspace(0.6, 1.2, d)
    level = np.linspace(-9, 5, 20001)

    def compute_value(x):
        mass = -np.diff(norm.sf((level[:, None] - x) / sigma).prod(axis=1))
        return -np.log(mass @ np.exp(-(level[1:] + level[:-1]) / 2))

    z0 = [
        (compute_value(start + offset) - compute_value(start - offset)) / 2e-4
        for offset in np.diag(1e-4 * sigma)
    ]
    problem = bsde.Problem(
        bsde.Brownian(start, sigma),
        1.0,
        lambda t, x, y, z: -evaluate_quadratic_driver(t, x, y, z),
        lambda x: x.min(axis=1),
    )
    return Benchmark(problem, compute_value(start), float(np.linalg.norm(z0)))


def build_local_volatility(d: int = 8) -> Benchmark:
    """Return a problem with X = sinh W in each coordinate, so that the volatility is √(1 + x²)."""
    forward = bsde.Diffusion(np.zeros(d), lambda t, x: x / 2, lambda t, x: np.sqrt(1 + x * x))
    problem = bsde.Problem(
        forward, 1.0, evaluate_quadratic_driver, lambda x: np.sin(0.3 + np.arcsinh(x).sum(axis=1) / d**0.5)
    )
    return Benchmark(problem, *compute_entropic_solution(lambda p: np.sin(0.3 + p)))


def build_walk_with_data() -> bsde.Problem:
    """Return a problem on a `Simulated` Brownian motion, whose driver uses the paths' data."""

    def simulate_paths(times, increments):
        x = np.insert(increments.cumsum(axis=0), 0, 0, axis=0)
        return bsde.Paths(x, np.cos(x[..., 0]))

    return bsde.Problem(
        bsde.Simulated(simulate_paths),
        1.0,
        lambda t, x, y, z, data: data * z[:, 0],
        lambda x, data: np.sin(x[:, 0]),
    )


def build_many_ridges(amplitude: float, curvature: float = 1.0, rate: float = 1.0, d: int = 20) -> Benchmark:
    """Return f = curvature ‖z‖² with a sine in each coordinate. By Cole–Hopf, Y₀ is a sum over them."""
    rates = rate * np.linspace(1, 1.8, d)
    phases = 1.1 * np.arange(d)
    masses = WEIGHTS @ np.exp(2 * curvature * amplitude * np.sin(np.outer(NODES, rates) + phases))
    problem = bsde.Problem(
        bsde.Brownian(np.zeros(d)),
        horizon=1.0,
        driver=lambda t, x, y, z: curvature * np.vecdot(z, z),
        terminal=lambda x: amplitude * np.sin(x * rates + phases).sum(axis=1),
        terminal_gradient=lambda x: amplitude * rates * np.cos(x * rates + phases),
    )
    return Benchmark(problem, np.log(masses).sum() / (2 * curvature))
