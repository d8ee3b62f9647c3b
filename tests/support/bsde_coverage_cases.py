"""Problems with events, obstacles and rare payoffs, whose values need no BSDE solver."""

import numpy as np
from scipy.integrate import quad
from scipy.stats import norm

import bsde
from bsde.problems import Benchmark
from tests.support.bsde_cases import NODES, WEIGHTS


def get_price(x):
    return x[:, 0]


def simulate_walk(times, increments):
    return bsde.Paths(np.insert(increments.cumsum(axis=0), 0, 0, axis=0))


def build_discount_driver(rate):
    return lambda t, x, y, z: -rate * y


def compute_call_value(forward_price, strike, variance):
    """Return the undiscounted value of a call, by Black's formula."""
    upper = (np.log(forward_price / strike) + variance / 2) / np.sqrt(variance)
    return forward_price * norm.cdf(upper) - strike * norm.cdf(upper - np.sqrt(variance))


def compute_put_on_tree(spot, strike, rate, sigma, horizon, can_exercise, step_count=6000):
    """Return the value of a put that may be exercised early where `can_exercise(step / step_count)`."""
    up = np.exp(sigma * np.sqrt(horizon / step_count))
    growth = np.exp(rate * horizon / step_count)
    probability = (growth - 1 / up) / (up - 1 / up)
    payoffs = strike - spot * up ** np.arange(-step_count, step_count + 1.0)
    values = np.maximum(payoffs[::2], 0)
    for step in reversed(range(step_count)):
        values = (probability * values[1:] + (1 - probability) * values[:-1]) / growth
        if can_exercise(step / step_count):
            values = np.maximum(values, payoffs[step_count - step : step_count + step + 1 : 2])
    return values[0]


def build_stopping_problem(forward, horizon, rate, payoff, **fields):
    driver = build_discount_driver(rate)
    return bsde.Problem(forward, horizon, driver, payoff, obstacle=lambda t, x: payoff(x), **fields)


def build_put_payoff(strike):
    return lambda x: np.maximum(strike - x[:, 0], 0)


def build_bond(start, speed, level, sigma, horizon):
    """Return a zero-coupon bond under the square-root short rate of Cox, Ingersoll and Ross."""
    root = np.sqrt(speed**2 + 2 * sigma**2)
    denominator = (root + speed) * np.expm1(root * horizon) + 2 * root
    scale = (2 * root * np.exp((root + speed) * horizon / 2) / denominator) ** (2 * speed * level / sigma**2)
    forward = bsde.Diffusion(
        start, lambda t, x: speed * (level - x), lambda t, x: sigma * np.sqrt(np.maximum(x, 0))
    )
    problem = bsde.Problem(forward, horizon, lambda t, x, y, z: -x[:, 0] * y, lambda x: np.ones(len(x)))
    return Benchmark(problem, scale * np.exp(-2 * np.expm1(root * horizon) / denominator * start))


def build_dividend_windows():
    """Return a dividend that is paid over two days in each of three years."""
    starts = np.array([0.62, 1.62, 2.62])
    length = 2 / 365

    def evaluate_driver(t, x, y, z):
        return 9 * x[:, 0] * np.any((starts < t) & (t <= starts + length)) - 0.04 * y

    dividends = 9 * np.sum(np.exp(-0.03 * starts)) * -np.expm1(-0.03 * length) / 0.03
    problem = bsde.Problem(bsde.GeometricBrownian(5, 0.01, 0.3), 3, evaluate_driver, get_price)
    return Benchmark(problem, 5 * (np.exp(-0.09) + dividends))


def build_smooth_pulse():
    """Return a source with a narrow Gaussian profile in time."""

    def evaluate_source(t):
        return 40 * np.exp(-(((t - 0.71) / 0.004) ** 2))

    problem = bsde.Problem(
        bsde.Brownian(0.3),
        2,
        lambda t, x, y, z: evaluate_source(t) * np.cos(x[:, 0]),
        lambda x: np.sin(x[:, 0]),
    )
    integral = quad(lambda t: evaluate_source(t) * np.exp(-t / 2), 0.6, 0.8, points=[0.71])[0]
    return Benchmark(problem, np.sin(0.3) * np.exp(-1) + np.cos(0.3) * integral)


def build_volatility_spike():
    """Return a call through an announcement, around which the volatility is eight times as high."""
    forward = bsde.Diffusion(50, lambda t, x: 0.02 * x, lambda t, x: (1.2 if 0.4 <= t < 0.41 else 0.15) * x)
    problem = bsde.Problem(forward, 1, build_discount_driver(0.02), lambda x: np.maximum(x[:, 0] - 52, 0))
    variance = 0.99 * 0.15**2 + 0.01 * 1.2**2
    return Benchmark(problem, np.exp(-0.02) * compute_call_value(50 * np.exp(0.02), 52, variance))


def build_switching_aversion():
    """Return a quadratic driver whose coefficient changes sign, by two Cole–Hopf transforms."""
    switch = 0.37

    def evaluate_driver(t, x, y, z):
        return (0.6 if t < switch else -0.4) * z[:, 0] ** 2

    ends = np.sqrt(switch) * NODES[:, None] + np.sqrt(1 - switch) * NODES
    later = np.log(np.exp(-0.8 * np.sin(0.5 + ends)) @ WEIGHTS) / -0.8
    problem = bsde.Problem(bsde.Brownian(0.5), 1, evaluate_driver, lambda x: np.sin(x[:, 0]))
    return Benchmark(problem, np.log(np.exp(1.2 * later) @ WEIGHTS) / 1.2)


def build_entropic_digital():
    """Return a jump in the terminal value under a quadratic driver, where Z is unbounded."""
    problem = bsde.Problem(
        bsde.Brownian(0), 1, lambda t, x, y, z: z[:, 0] ** 2 / 2, lambda x: 1.0 * (x[:, 0] > 0.4)
    )
    return Benchmark(problem, np.log(1 + np.expm1(1) * norm.sf(0.4)))


def build_bermudan_put():
    forward = bsde.GeometricBrownian(95, 0.08, 0.3)
    dates = [0.25, 0.5, 0.75, 1]
    problem = build_stopping_problem(
        forward, 2, 0.08, build_put_payoff(100), exercise_times=2 * np.array(dates)
    )
    return Benchmark(problem, compute_put_on_tree(95, 100, 0.08, 0.3, 2, lambda fraction: fraction in dates))


def build_american_put():
    problem = build_stopping_problem(bsde.GeometricBrownian(21, 0.09, 0.35), 1.5, 0.09, build_put_payoff(20))
    return Benchmark(problem, compute_put_on_tree(21, 20, 0.09, 0.35, 1.5, lambda fraction: True))


def build_exercise_window():
    """Return a put that may be exercised early only in one interval."""
    payoff = build_put_payoff(10)
    problem = bsde.Problem(
        bsde.GeometricBrownian(9, 0.1, 0.25),
        1,
        build_discount_driver(0.1),
        payoff,
        obstacle=lambda t, x: payoff(x) * (0.3 <= t <= 0.45),
    )
    return Benchmark(problem, compute_put_on_tree(9, 10, 0.1, 0.25, 1, lambda t: 0.3 <= t <= 0.45))


def build_one_touch():
    """Return one unit, paid when a Brownian motion first falls to −0.8."""
    problem = build_stopping_problem(bsde.Brownian(0), 2, 0.05, lambda x: 1.0 * (x[:, 0] <= -0.8))
    return Benchmark(
        problem, quad(lambda t: np.exp(-0.05 * t) * 0.8 / t**1.5 * norm.pdf(0.8 / t**0.5), 0, 2)[0]
    )


def build_rare_call():
    """Return a call that one path in 400,000 reaches."""
    forward = bsde.GeometricBrownian(10, 0.03, 0.25)
    problem = bsde.Problem(forward, 1, build_discount_driver(0.03), lambda x: np.maximum(x[:, 0] - 31.3, 0))
    return Benchmark(problem, np.exp(-0.03) * compute_call_value(10 * np.exp(0.03), 31.3, 0.25**2))


def build_rare_sum():
    """Return a two-sided tail of a sum in ten dimensions."""
    problem = bsde.Problem(
        bsde.Brownian(np.zeros(10)),
        1,
        build_discount_driver(0.1),
        lambda x: 1.0 * (np.abs(x.sum(axis=1)) > 12),
    )
    return Benchmark(problem, np.exp(-0.1) * 2 * norm.sf(12 / np.sqrt(10)))


def build_hidden_loss():
    """Return a smooth payoff with a large loss that one path in 14,000 reaches."""
    problem = bsde.Problem(
        bsde.Brownian(0), 1, build_discount_driver(0.02), lambda x: np.cos(x[:, 0]) - 40 * (x[:, 0] < -3.8)
    )
    return Benchmark(problem, np.exp(-0.02) * (np.exp(-0.5) - 40 * norm.sf(3.8)))


def build_square_root_bond():
    """Return a short rate that reaches 0, where the substeps lose their order."""
    return build_bond(start=0.02, speed=0.8, level=0.05, sigma=0.45, horizon=4)


def build_simulated_rate_jump():
    """Return a simulated Brownian motion under a discount rate that jumps."""
    problem = bsde.Problem(
        bsde.Simulated(simulate_walk),
        1,
        lambda t, x, y, z: -(0.1 if t <= 0.29 else 0.9) * y,
        lambda x: np.cos(x[:, 0]),
    )
    return Benchmark(problem, np.exp(-0.5 - 0.029 - 0.9 * 0.71))


COVERAGE_CASES = {
    builder.__name__.removeprefix("build_"): builder
    for builder in (
        build_dividend_windows,
        build_smooth_pulse,
        build_volatility_spike,
        build_switching_aversion,
        build_simulated_rate_jump,
        build_entropic_digital,
        build_bermudan_put,
        build_american_put,
        build_exercise_window,
        build_one_touch,
        build_rare_call,
        build_rare_sum,
        build_hidden_loss,
        build_square_root_bond,
    )
}
