"""The order in time, the estimate of the bias, and Richardson extrapolation."""

import numpy as np
import pytest

import bsde
from bsde.scheme.extrapolation import compute_pair_factors, estimate_order

# Y is deterministic, so the time discretisation is the only source of error.
LOGISTIC_GROWTH = bsde.Problem(
    bsde.Brownian(0), 1, lambda t, x, y, z: 2 * y * (1 - y), lambda x: np.full(len(x), 0.2)
)
LOGISTIC_Y0 = 1 / (1 + 4 * np.exp(-2))


@pytest.mark.parametrize(("theta", "order"), [((1, 1, 1), 1), ((0, 0, 1), 1), ((0.5, 0.5, 0.5), 2)])
@pytest.mark.parametrize("grid", ["uniform", "graded"])
def test_observed_order_and_bias_without_noise(theta, order, grid):
    runs = [
        bsde.solve(LOGISTIC_GROWTH, steps=n, paths=64, theta=theta, grid=grid, regressor=None)
        for n in (24, 48)
    ]
    coarse, fine = (run.y0 - LOGISTIC_Y0 for run in runs)
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.15)
    assert runs[1].bias == pytest.approx(fine, rel=0.15)


def test_bias_is_subtracted_by_default():
    solution = bsde.solve(LOGISTIC_GROWTH, steps=24, paths=64)
    assert abs(solution.y0 - LOGISTIC_Y0) < abs(solution.bias) / 10


def test_second_order_with_drift_and_z_dependent_driver():
    """With dX = −X dt + dW and f = 2 y + z, u is linear in x. Regressing on ΔW alone is first order here."""
    forward = bsde.Diffusion(0, lambda t, x: -x, lambda t, x: np.ones_like(x))
    problem = bsde.Problem(forward, 1, lambda t, x, y, z: 2 * y + z[:, 0], lambda x: x[:, 0], np.ones_like)
    runs = [
        bsde.solve(problem, steps=n, paths=100_000, theta=(0.5, 0.5, 0.5), regressor=None) for n in (5, 10)
    ]
    coarse, fine = (run.y0 - np.exp(2) * (1 - np.exp(-1)) for run in runs)
    assert np.log2(coarse / fine) == pytest.approx(2, abs=0.2)
    assert runs[1].bias == pytest.approx(fine, rel=0.3)


def test_pair_factors_on_uniform_grid_are_richardson_factors():
    factors = compute_pair_factors(np.linspace(0, 2, 5), order=np.array([1.0, 2.0]))
    assert factors == pytest.approx(np.array([[1, 1], [1 / 3, 1 / 3]]))


def test_last_pair_factor_includes_unpaired_step():
    factors = compute_pair_factors(np.linspace(0, 1, 4), order=np.array([2.0]))
    assert factors == pytest.approx(np.array([[1 / 2, 0]]))


@pytest.mark.parametrize(
    ("variance", "has_continuous_exercise", "expected_order"), [(1e-6, False, 1), (1, False, 2), (1, True, 1)]
)
def test_lower_order_needs_significance_or_obstacle(variance, has_continuous_exercise, expected_order):
    extrapolation = estimate_order(
        differences=np.array([[1.0, 2.0]]),
        covariance=variance * np.eye(2)[None],
        max_order=2,
        has_continuous_exercise=has_continuous_exercise,
    )
    assert extrapolation.order == pytest.approx([expected_order])
