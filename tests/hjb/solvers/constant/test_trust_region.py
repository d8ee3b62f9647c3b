"""The trust-region step, on quadratic functions whose best steps are known."""

import numpy as np
import pytest

from hjb.numerics.jit import kernel
from hjb.solvers.constant.trust_region import (
    QuadraticModel,
    allocate_trust_region_workspace,
    compute_trust_region_step,
)

ROTATION = np.array([[0.6, 0.8], [-0.8, 0.6]])
NO_CONSTRAINT = QuadraticModel(np.zeros(2), np.zeros((2, 2)))


@kernel
def call_from_python(objective, constraint, size, is_on_boundary, radius, accuracy, workspace):
    return compute_trust_region_step(objective, constraint, size, is_on_boundary, radius, accuracy, workspace)


def compute_step(objective, constraint=NO_CONSTRAINT, *, is_on_boundary=False, radius=10.0, accuracy=1e-12):
    """Return the step, its predicted increase, and whether the constraint is active."""
    workspace = allocate_trust_region_workspace(6)
    increase, is_active = call_from_python(
        objective, constraint, 2, is_on_boundary, radius, accuracy, workspace
    )
    return workspace.step[:2], increase, is_active


def build_model(eigenvalues, slopes):
    """Return a model with these curvatures and slopes along the rows of `ROTATION`."""
    return QuadraticModel(slopes @ ROTATION, ROTATION.T @ np.diag(eigenvalues) @ ROTATION)


def test_concave_objective_gives_newton_step():
    objective = build_model([-4.0, -1.0], [0.3, -0.2])
    step, increase, is_active = compute_step(objective)
    np.testing.assert_allclose(step, -np.linalg.solve(objective.hessian, objective.gradient))
    assert increase == pytest.approx(objective.gradient @ step / 2)
    assert not is_active


def test_radius_limits_step_along_flat_direction():
    step, increase, _ = compute_step(build_model([-4.0, 0.0], [0.0, -1.0]), radius=0.5)
    np.testing.assert_allclose(ROTATION @ step, [0, -0.5], atol=1e-12)
    assert increase == pytest.approx(0.5)


def test_step_leaves_saddle_along_convex_direction():
    step, increase, _ = compute_step(build_model([-4.0, 2.0], [0.0, 1e-9]), radius=0.5)
    np.testing.assert_allclose(ROTATION @ step, [0, 0.5], atol=1e-12)
    assert increase == pytest.approx(2 * 0.5**2 / 2)


def test_active_constraint_gives_tangent_newton_step():
    """Maximise a linear function on the unit circle, from the point (1, 0)."""
    objective = QuadraticModel(np.array([2.0, 0.2]), np.zeros((2, 2)))
    circle = QuadraticModel(np.array([2.0, 0.0]), 2 * np.eye(2))
    step, increase, is_active = compute_step(objective, circle, is_on_boundary=True)
    assert is_active
    np.testing.assert_allclose(step, [0, 0.1], atol=1e-12)
    assert increase == pytest.approx(np.hypot(2, 0.2) - 2, rel=5e-3)


def test_constraint_is_inactive_if_objective_increases_inwards():
    objective = QuadraticModel(np.array([-0.3, 0.1]), -np.eye(2))
    circle = QuadraticModel(np.array([2.0, 0.0]), 2 * np.eye(2))
    step, _, is_active = compute_step(objective, circle, is_on_boundary=True)
    assert not is_active
    np.testing.assert_allclose(step, objective.gradient)


def test_negligible_increase_gives_no_step():
    step, increase, _ = compute_step(build_model([-4.0, -1.0], [1e-6, 1e-6]), accuracy=1e-6)
    assert increase == 0
    assert not step.any()
