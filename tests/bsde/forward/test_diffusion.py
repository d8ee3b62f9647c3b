"""General diffusions: the order of a step, and the choice of substeps."""

import numpy as np
import pytest

import bsde


def sample_final_values(forward, horizon, path_count, step_count=1):
    """Return X at `horizon`, with the substep that `forward` already has."""
    rng = np.random.default_rng(0)
    state = forward.create_initial_state(path_count)
    for t in np.linspace(0, horizon, step_count + 1)[1:]:
        state = forward.sample_step(state, t, rng)
    return state.x


def build_stiff_diffusion():
    """Return an Ornstein–Uhlenbeck process with a rate of 40 and a stationary variance of 1."""
    return bsde.Diffusion(1, lambda t, x: -40 * x, lambda t, x: np.full_like(x, 80**0.5))


def test_step_has_weak_order_two():
    """dX = X dt + ½ X dW has E X² = exp(2.25 t). Each step multiplies E X² by the same factor."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    forward = bsde.Diffusion(1, lambda t, x: x, lambda t, x: x / 2)

    def compute_error(step_count):
        dw = nodes[:, None] / np.sqrt(step_count)
        x = forward.advance(forward.create_initial_state(20), 1 / step_count, dw, lambda: np.ones((1, 1)))
        return np.average(x[:, 0] ** 2, weights=weights) ** step_count - np.exp(2.25)

    assert np.log2(compute_error(32) / compute_error(64)) == pytest.approx(2, abs=0.1)


def test_single_step_reproduces_variance_of_iterated_integral():
    """X₂ = ∫ W₁ dW₂ has variance t²/2, and one Euler step gives zero."""
    forward = bsde.Diffusion(
        [0, 0], lambda t, x: 0 * x, lambda t, x: np.column_stack([np.ones(len(x)), x[:, 0]])
    )
    assert sample_final_values(forward, 1, 200_000)[:, 1].var() == pytest.approx(0.5, rel=0.02)


def test_substeps_resolve_stiff_drift():
    forward = build_stiff_diffusion().choose_substep(1, (), np.random.default_rng(0))
    assert sample_final_values(forward, 0.25, 20_000).var() == pytest.approx(1, rel=0.03)


def test_sample_states_chooses_substep():
    times = np.array([0.0, 0.25])
    states = build_stiff_diffusion().sample_states(times, 4000, np.random.default_rng(0))
    assert [state.t for state in states] == times.tolist()
    assert states[-1].x.var() == pytest.approx(1, rel=0.1)


def test_square_root_boundary_adds_no_drift():
    forward = bsde.Diffusion(0.1, lambda t, x: (0.05 - x) / 2, lambda t, x: np.sqrt(np.maximum(x, 0)) / 2)
    x = sample_final_values(forward, 2, 100_000, step_count=16)
    assert x.mean() == pytest.approx(0.05 + 0.05 / np.e, abs=1e-3)
