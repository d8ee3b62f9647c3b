"""Simulation of a scalar signal, and the arguments of `simulate`."""

import math

import numpy as np
import pytest

import hjb

UNEVEN_TIMES = np.array([0, 0.1, 0.11, 2, 2.5, 4])


def test_simulated_steps_have_exact_joint_distribution():
    alpha = -0.8
    beta = 2.0
    c = 1.5
    model = hjb.Model(alpha, beta, c, mean=3, variance=beta / (-2 * alpha), level=3)
    simulation = hjb.simulate(model, np.arange(200_001.0), seed=0)
    x = simulation.signal - 3
    increments = np.diff(simulation.data.y) - 3 * c
    weight = math.expm1(alpha) / alpha
    moments = [x.var(), np.mean(x[1:] * x[:-1]), np.mean(increments * x[1:]), increments.var()]
    expected = [1, math.exp(alpha), c * weight, c * c * 2 * (weight - 1) / alpha + 1 / model.variance]
    np.testing.assert_allclose(moments, model.variance * np.array(expected), rtol=0.02)


def test_seed_determines_simulation():
    first, repeated, other = (hjb.simulate(hjb.Model(), UNEVEN_TIMES, seed=seed).data.y for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (hjb.Model(c=hjb.Piecewise([1], [1])), {}, "starts at 1, but is needed from"),
        (hjb.Model(beta=lambda t: 1 - t), {}, "beta at t = 1.5 must be at least 0"),
        (hjb.Model(), {"events": True}, "events=True needs an hjb.Chain"),
        (hjb.Chain(1, [0, 1]), {"events": True}, "needs positive levels"),
        (hjb.Chain(1, [1, 2]), {"events": True, "noise_variance": 1}, "takes no noise_variance"),
        ("model", {}, "model must be an hjb.Model"),
    ],
)
def test_invalid_simulation_is_rejected(model, options, message):
    with pytest.raises(ValueError, match=message):
        hjb.simulate(model, [0, 2], **options)
