"""The processes with exact steps, against their known distributions."""

import numpy as np
import pytest

import bsde

SIGMA = np.array([[0.3, 0.0, 0.1], [-0.2, 0.4, 0.0]])


def sample_final_values(forward, horizon, path_count):
    return forward.sample_states(np.array([0.0, horizon]), path_count, np.random.default_rng(0))[-1].x


@pytest.mark.parametrize("sigma", [0.3, [0.3, 0.5], SIGMA])
def test_exact_step_has_expected_mean_and_covariance(sigma):
    matrix = sigma if np.ndim(sigma) == 2 else np.eye(2) * sigma
    covariance = 2 * matrix @ matrix.T
    x = sample_final_values(bsde.Brownian([1, 2], sigma), 2, 200_000)
    assert x.mean(axis=0) == pytest.approx([1, 2], abs=0.005)
    assert np.cov(x.T) == pytest.approx(covariance, abs=0.005)
    x = sample_final_values(bsde.GeometricBrownian([1, 2], [0.1, -0.1], sigma), 2, 200_000)
    assert x.mean(axis=0) == pytest.approx([np.exp(0.2), 2 * np.exp(-0.2)], rel=0.006)
    assert np.cov(np.log(x.T)) == pytest.approx(covariance, abs=0.005)


def test_scalar_x0_is_broadcast_to_every_coordinate():
    assert bsde.Brownian(3, SIGMA).x0.tolist() == [3, 3]
    x = sample_final_values(bsde.GeometricBrownian(3, [0, 1], 0), 1, 1)
    assert x[0] == pytest.approx([3, 3 * np.e])


def test_drift_shift_has_girsanov_likelihood():
    forward = bsde.Brownian(0)
    initial = forward.create_initial_state(5)
    state = forward.sample_step(initial, 0.25, np.random.default_rng(0), drift_shift=np.full((5, 1), 2.0))
    assert state.likelihood == pytest.approx(np.exp(-2 * state.x[:, 0] + 2**2 * 0.25 / 2))
