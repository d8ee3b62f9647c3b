"""The implicit equation for Y in one time step: y = mean + θ₁ h f(y, z)."""

import numpy as np

from bsde.equation import CheckedEquation
from bsde.errors import UnstableSchemeError
from bsde.forward.paths import PathState
from bsde.typing import Array

MAX_NEWTON_ITERATIONS = 40
NEWTON_TOLERANCE = 1e-8  # on the residual, relative to the largest |y|
# The Jacobian is reused while each iteration multiplies the residual by at most this factor.
MAX_CONTRACTION_FACTOR = 0.03


def solve_linear(matrices: Array, right_sides: Array) -> Array:
    """Solve one linear system (m, m) for each path. For m = 1 a division is much faster than LAPACK."""
    if matrices.shape[-1] == 1:
        return right_sides / matrices
    return np.linalg.solve(matrices, right_sides).astype(float)


def solve_implicit(
    equation: CheckedEquation, state: PathState, mean: Array, z: Array, implicit_weight: float
) -> tuple[Array, Array, Array]:
    """Solve y = mean + implicit_weight · f(y, z) on each path by Newton's method.

    Returns y (M, m), and the driver f (M, m) and its Jacobian ∂f/∂y (M, m, m) at y.
    """
    y = mean
    f = equation.evaluate_driver(state, y, z)
    f_y = equation.compute_driver_jacobian(state, y, z, f)
    component_count = y.shape[1]
    scale = np.abs(mean).max(axis=0) + np.finfo(float).tiny
    previous_error = np.inf
    for iteration in range(MAX_NEWTON_ITERATIONS):
        residual = mean + implicit_weight * f - y
        error = np.max(np.abs(residual) / np.maximum(scale, np.abs(y).max(axis=0)))
        if error == 0 or (iteration > 0 and error <= NEWTON_TOLERANCE):
            return y, f, f_y
        if error > MAX_CONTRACTION_FACTOR * previous_error:
            f_y = equation.compute_driver_jacobian(state, y, z, f)
        jacobian = np.eye(component_count) - implicit_weight * f_y
        determinant = jacobian if component_count == 1 else np.linalg.det(jacobian)
        if np.any(determinant <= 0):
            break  # past a turning point, any root belongs to another branch of solutions
        y = y + solve_linear(jacobian, residual[..., None])[..., 0]
        f = equation.evaluate_driver(state, y, z)
        previous_error = error
    raise UnstableSchemeError(
        f"the implicit step for Y did not converge {state.location}: the driver changes too fast in y, or "
        "the solution blows up. Use more steps, or a shorter horizon"
    )
