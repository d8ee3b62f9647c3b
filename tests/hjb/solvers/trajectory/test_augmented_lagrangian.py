"""The local optimiser, on a filter whose optima have closed forms."""

import numpy as np
import pytest

from hjb.solvers.trajectory.control_problem import ControlProblem
from hjb.solvers.trajectory.lbfgs import ControlDomain
from hjb.solvers.trajectory.objectives import (
    COST,
    EXPECTATION,
    TARGET_STATE,
    TerminalPoint,
    TrajectoryObjective,
)


class LinearFilter(ControlProblem):
    """A filter that supplies only its step and adjoint. Its state is linear in the controls."""

    def __init__(self, jacobian, lower):
        self.jacobian = jacobian
        self.domain = ControlDomain(np.zeros(len(lower)), lower, np.full(len(lower), np.inf))

    def simulate(self, controls):
        self.controls = controls.copy()
        return TerminalPoint(*(self.jacobian @ controls).tolist(), float(controls @ controls))

    def compute_gradient(self, weights, gradient, curvature):
        gradient[:] = (weights.mean, weights.log_variance) @ self.jacobian + 2 * weights.cost * self.controls
        curvature[:] = 0

    remesh = build_model = build_extra_directions = None


@pytest.mark.parametrize("seed", range(5))
def test_optimizer_finds_closed_form_optima(seed):
    rng = np.random.default_rng(seed)
    jacobian = rng.standard_normal((2, 12))
    start = rng.uniform(0, 0.4, (1, 12))
    bounded = LinearFilter(jacobian, np.zeros(12))
    (best,) = bounded.minimize(TrajectoryObjective(EXPECTATION), start, np.array([[0.5, 0, 12]]), 1e-12)
    expected = np.maximum(jacobian[0], 0)
    np.testing.assert_allclose(best.controls, expected / np.linalg.norm(expected), atol=1e-5)

    target = rng.standard_normal(2)
    objective = TrajectoryObjective(TARGET_STATE, target_mean=target[0], target_log_variance=target[1])
    (best,) = LinearFilter(jacobian, np.full(12, -np.inf)).minimize(
        objective, start, np.array([[0.0, 0, 20]]), 1e-12
    )
    assert best.merit == pytest.approx(target @ np.linalg.solve(jacobian @ jacobian.T, target), abs=1e-9)


def test_rays_end_just_within_target_cost():
    rng = np.random.default_rng(0)
    problem = LinearFilter(rng.standard_normal((2, 12)), np.full(12, -0.1))
    directions = rng.standard_normal((6, 12)) * np.geomspace(1e-3, 1e3, 6)[:, None]
    rays = problem.scale_to_cost(directions, 2.0, tolerance=1e-6)
    assert (rays.controls >= -0.1).all()
    assert (rays.points[:, COST] <= 2).all()
    np.testing.assert_allclose((rays.controls**2).sum(axis=1), 2, rtol=1e-6)
