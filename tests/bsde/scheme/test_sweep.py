"""The sweep and its correction solve the θ-scheme that is requested."""

import numpy as np
import pytest

import bsde

PERIODIC_GRID = np.linspace(0, 2 * np.pi, 256, endpoint=False)
FREQUENCIES = np.arange(129)


def evaluate_driver(t, x, y, z):
    return y + z[:, 0] + 0.5 * z[:, 0] ** 2


PROBLEM = bsde.Problem(bsde.Brownian(0), 1, evaluate_driver, lambda x: np.sin(x[:, 0]), np.cos)


def solve_by_fourier_series(step_count, theta):
    """Return Y₀ and Z₀ of the θ-scheme for PROBLEM, with exact conditional expectations."""
    h = 1 / step_count
    theta1, theta2, theta3 = theta

    def compute_mean(values, derivative=0):
        factor = np.exp(-(FREQUENCIES**2) * h / 2) * (1j * FREQUENCIES) ** derivative
        return np.fft.irfft(factor * np.fft.rfft(values))

    y = np.sin(PERIODIC_GRID)
    z = np.cos(PERIODIC_GRID)
    for _ in range(step_count):
        f = evaluate_driver(0, PERIODIC_GRID, y, z[:, None])
        z = (compute_mean(y + (1 - theta2) * h * f, derivative=1) - (1 - theta3) * compute_mean(z)) / theta3
        y = (compute_mean(y + (1 - theta1) * h * f) + theta1 * h * (z + 0.5 * z**2)) / (1 - theta1 * h)
    return y[0], z[0]


@pytest.mark.parametrize("theta", [(1, 1, 1), (0.5, 0.5, 0.5), (0.5, 0, 1), (0, 0.3, 0.7)])
@pytest.mark.parametrize("correction", [True, False])
def test_result_matches_exact_theta_scheme(theta, correction):
    method = bsde.Method(correction=correction)
    solution = bsde.solve(PROBLEM, steps=6, paths=20000, theta=theta, regressor=None, method=method)
    y0, z0 = solve_by_fourier_series(6, theta)
    assert solution.y0 == pytest.approx(y0, abs=0.01)  # the schemes are 0.02 to 0.4 apart
    if theta[2] > 0.5:  # at ½ nothing damps the noise in Z
        assert solution.z0[0] == pytest.approx(z0, abs=0.02)


def test_vector_driver_couples_components():
    generator = np.array([[0.0, 2.0], [-2.0, 0.0]])
    problem = bsde.Problem(
        bsde.Brownian([1.0, 0.0]), 1, lambda t, x, y, z: y @ generator.T + z[:, ::-1, 0] * [0, 1], lambda x: x
    )
    solution = bsde.solve(problem, steps=24, paths=4000, regressor=None)
    rotation = np.array([[np.cos(2), np.sin(2)], [-np.sin(2), np.cos(2)]])
    # With R(t) = exp(t · generator), Z = R(1 − t). The source s = (0, cos 2(1 − t)) adds ∫ R(t) s dt.
    t = (np.arange(1000) + 0.5) / 1000
    source = np.mean([np.sin(2 * t), np.cos(2 * t)] * np.cos(2 * (1 - t)), axis=1)
    assert solution.y0 == pytest.approx(rotation[:, 0] + source, abs=0.003)
    assert solution.z0 == pytest.approx(rotation, abs=0.01)
