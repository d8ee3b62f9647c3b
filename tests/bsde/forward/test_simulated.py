"""A process that the caller simulates: path-dependent features, and data for the driver on each path."""

import numpy as np
import pytest

import bsde


def simulate_memories(times, increments):
    """Return two exponential averages of the noise, a running cost, and redundant or constant features."""
    slow, fast, cost = np.zeros((3, len(times), increments.shape[1]))
    slow[0] = 0.5
    for i, (h, dw) in enumerate(zip(np.diff(times), increments[..., 0], strict=True)):
        slow[i + 1] = (slow[i] * (1 - h / 4) + 0.8 * dw) / (1 + h / 4)
        fast[i + 1] = (fast[i] * (1 - h) + dw) / (1 + h)
        cost[i + 1] = cost[i] + h * (slow[i] ** 2 + slow[i + 1] ** 2) / 2
    up_drift = 0.5 + 0.25 * np.tanh(slow - fast) + 0.2 * cost / (1 + cost)
    down_drift = 0.5 + 0.1 * fast**2 / (1 + fast**2)
    features = [slow, fast, cost, up_drift, down_drift, slow - fast, np.ones_like(slow), np.sqrt(1 + cost)]
    return bsde.Paths(np.stack(features, axis=-1), data=np.stack([up_drift, down_drift], axis=-1))


def evaluate_terminal(x, data):
    return np.logaddexp(0, 2 * x[:, 0] - 1) / 2 + 0.3 * np.sqrt(0.3 + x[:, 1] ** 2)


def evaluate_piecewise_linear_driver(t, x, y, z, data):
    return np.maximum(data[:, 0] * z[:, 0], -data[:, 1] * z[:, 0])


def evaluate_power_driver(t, x, y, z, data):
    return 1.5 * data[:, 0] * np.abs(z[:, 0]) ** (4 / 3)


def solve_on_binomial_tree(driver, depth):
    """Return Y₀ and Z₀ by backward induction over all paths of ±√h increments, to first order in h."""
    h = 1 / depth
    signs = (np.arange(2**depth) >> np.arange(depth)[::-1, None] & 1) * 2.0 - 1
    x, data = simulate_memories(np.linspace(0, 1, depth + 1), signs[..., None] * np.sqrt(h))
    y = evaluate_terminal(x[-1], data[-1])
    for step in reversed(range(depth)):
        z = (y[1::2] - y[::2]) / (2 * np.sqrt(h))
        y = (y[1::2] + y[::2]) / 2
        y = y + h * driver(step * h, None, y, z[:, None], data[step, :: 2 ** (depth - step)])
    return np.array([y[0], z[0]])


@pytest.mark.parametrize("driver", [evaluate_piecewise_linear_driver, evaluate_power_driver])
def test_solution_matches_binomial_tree(driver):
    call_shapes = []

    def simulate_and_record(times, increments):
        call_shapes.append(increments.shape)
        return simulate_memories(times, increments)

    solution = bsde.solve(
        bsde.Problem(bsde.Simulated(simulate_and_record), 1, driver, evaluate_terminal),
        steps=16,
        paths=16_000,
    )
    y0, z0 = 2 * solve_on_binomial_tree(driver, 14) - solve_on_binomial_tree(driver, 7)
    assert call_shapes == [(16, 16_000, 1)]
    assert solution.y0 == pytest.approx(y0, rel=0.003)
    assert solution.stderr < 0.002 * y0
    assert solution.z0 == pytest.approx([z0], rel=0.03)
    assert solution.without_driver < 0.75 * y0

    # On new paths, Y plus the driver's integral is hedged by Z.
    times = solution.times
    dw = np.random.default_rng(1).standard_normal((16, 1000, 1)) / 4
    x, data = simulate_memories(times, dw)
    y = solution.y(times[8], x[8], data[8])
    hedge_gain = np.zeros(1000)
    for step in range(8, 16):
        z = solution.z(times[step], x[step], data[step])
        y = y - driver(times[step], x[step], y, z, data[step]) / 16
        hedge_gain += z[:, 0] * dw[step, :, 0]
    unhedged_gain = evaluate_terminal(x[-1], data[-1]) - y
    assert np.mean((unhedged_gain - hedge_gain) ** 2) < np.mean(unhedged_gain**2) / 8  # 8 rebalancings
    with pytest.raises(ValueError, match=r"data has shape None.*\(1000, 2\)"):
        solution.y(0.5, x[8])


def test_two_noises_without_data_meet_tolerance():
    problem = bsde.Problem(
        bsde.Simulated(simulate_brownian, noises=2),
        1,
        lambda t, x, y, z: z[:, 0] / 2,
        lambda x: np.sin(x[:, 0] + x[:, 1] / 2),
    )
    solution = bsde.solve(problem, tolerance=0.001, regressor=None)
    assert solution.paths > 4096  # so more were drawn than the fit used
    assert solution.y0 == pytest.approx(np.sin(0.5) * np.exp(-0.625), abs=0.001)
    assert solution.z0 == pytest.approx(np.cos(0.5) * np.exp(-0.625) * np.array([1, 0.5]), rel=0.03)


def simulate_brownian(times, increments):
    return bsde.Paths(np.insert(increments.cumsum(axis=0), 0, 0, axis=0))


def add_unit_drift(times, increments):
    durations = np.diff(times)[:, None]
    likelihoods = np.exp(-increments[..., 0] - durations / 2)
    return bsde.ImportanceSample(increments + durations[..., None], likelihoods, np.ones_like(likelihoods))


def test_importance_sampler_leaves_solution_unchanged():
    forward = bsde.Simulated(simulate_brownian, importance_sampler=add_unit_drift)
    problem = bsde.Problem(forward, 1, lambda t, x, y, z: z[:, 0], lambda x: x[:, 0] ** 2)
    solution = bsde.solve(problem, steps=16, paths=1000, regressor=None)
    assert solution.y0 == pytest.approx(2, abs=4 * solution.stderr)
    assert solution.stderr < 0.01
    assert solution.without_driver == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (tuple, "returned tuple; expected ImportanceSample"),
        (lambda sample: sample._replace(likelihoods=sample.likelihoods[1:]), r"\(3, 100\) as likelihoods"),
        (lambda sample: sample._replace(residual_weights=0 * sample.likelihoods), "residual_weights > 0"),
    ],
)
def test_invalid_importance_sample_is_rejected(corrupt, message):
    forward = bsde.Simulated(
        simulate_memories, importance_sampler=lambda *draw: corrupt(add_unit_drift(*draw))
    )
    with pytest.raises(bsde.CallbackError, match=message):
        bsde.solve(
            bsde.Problem(forward, 1, evaluate_piecewise_linear_driver, evaluate_terminal), steps=4, paths=100
        )


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda x, data: x, "returned ndarray; expected bsde.Paths"),
        (lambda x, data: bsde.Paths(x[1:], data), r"x of shape \(4, 100, 8\); expected \(5, 100, d\)"),
        (lambda x, data: bsde.Paths(x, data[:, 1:]), r"data of shape \(5, 99, 2\)"),
        (lambda x, data: bsde.Paths(x[::-1], data), "different initial values"),
        (
            lambda x, data: bsde.Paths(x * [[[1]], [[1]], [[np.nan]], [[1]], [[1]]], data),
            "NaN at time step 2",
        ),
    ],
)
def test_invalid_paths_are_rejected(corrupt, message):
    forward = bsde.Simulated(lambda times, increments: corrupt(*simulate_memories(times, increments)))
    with pytest.raises(bsde.CallbackError, match=message):
        bsde.solve(
            bsde.Problem(forward, 1, evaluate_piecewise_linear_driver, evaluate_terminal), steps=4, paths=100
        )
