"""One step of a trust-region Newton method that maximises in a few dimensions, under one constraint.

The step is computed along each eigenvector of the Lagrangian's Hessian, and is at most the radius along each.
While the constraint is active, the step lies in its tangent plane.
"""

import math
from typing import NamedTuple

import numpy as np

from hjb.numerics.jit import helper, inlined
from hjb.typing import Array

_MAX_SWEEP_COUNT = 12
_MAX_SQUARED_CORRELATION = 1e-4  # an off-diagonal entry below this needs no rotation
_MIN_INCREASE_FRACTION = 0.01  # of the accuracy: a step along a flatter eigenvector would only add noise


class QuadraticModel(NamedTuple):
    """A function's derivatives at a point. Only the first `size` entries along each axis are used."""

    gradient: Array
    hessian: Array


class TrustRegionWorkspace(NamedTuple):
    """`step` is the result, and the other arrays are scratch space."""

    step: Array
    gradient: Array  # of the Lagrangian
    matrix: Array  # minus the Hessian of the Lagrangian
    eigenvectors: Array
    normal: Array  # of the constraint
    normal_image: Array  # `matrix @ normal`


def allocate_trust_region_workspace(max_size: int) -> TrustRegionWorkspace:
    """Return an uninitialised workspace for up to `max_size` dimensions."""
    return TrustRegionWorkspace(
        step=np.empty(max_size),
        gradient=np.empty(max_size),
        matrix=np.empty((max_size, max_size)),
        eigenvectors=np.empty((max_size, max_size)),
        normal=np.empty(max_size),
        normal_image=np.empty(max_size),
    )


@helper
def _diagonalize(matrix: Array, eigenvectors: Array, size: int) -> None:
    """Apply Jacobi rotations, which leave the eigenvalues on the diagonal and the eigenvectors as rows.

    `np.linalg.eigh` would allocate in the innermost loop of the search.
    """
    for i in range(size):
        for j in range(size):
            eigenvectors[i, j] = 1.0 if i == j else 0.0
    for _ in range(_MAX_SWEEP_COUNT):
        has_rotated = False
        for p in range(size):
            for q in range(p):
                if not matrix[p, q] ** 2 > _MAX_SQUARED_CORRELATION * abs(matrix[p, p] * matrix[q, q]):
                    continue
                has_rotated = True
                cotangent = (matrix[q, q] - matrix[p, p]) / (2 * matrix[p, q])  # of twice the angle
                tangent = math.copysign(1.0, cotangent) / (
                    abs(cotangent) + math.sqrt(cotangent * cotangent + 1)
                )
                cosine = 1 / math.sqrt(tangent * tangent + 1)
                sine = tangent * cosine
                for i in range(size):
                    matrix[p, i], matrix[q, i] = _rotate_pair(matrix[p, i], matrix[q, i], cosine, sine)
                    eigenvectors[p, i], eigenvectors[q, i] = _rotate_pair(
                        eigenvectors[p, i], eigenvectors[q, i], cosine, sine
                    )
                for i in range(size):
                    matrix[i, p], matrix[i, q] = _rotate_pair(matrix[i, p], matrix[i, q], cosine, sine)
        if not has_rotated:
            break


@inlined
def _rotate_pair(x: float, y: float, cosine: float, sine: float) -> tuple[float, float]:
    return cosine * x - sine * y, sine * x + cosine * y


@helper
def _dot(first: Array, second: Array, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += first[i] * second[i]
    return total


@helper
def _project_onto_tangent_plane(
    workspace: TrustRegionWorkspace, constraint_gradient: Array, size: int
) -> None:
    """Restrict `workspace.matrix` to the tangent plane, and give it a large eigenvalue along the normal."""
    matrix = workspace.matrix
    normal = workspace.normal
    normal_image = workspace.normal_image
    norm = math.sqrt(_dot(constraint_gradient, constraint_gradient, size))
    for i in range(size):
        normal[i] = constraint_gradient[i] / norm
    normal_weight = 0.0
    for i in range(size):
        normal_image[i] = _dot(matrix[i], normal, size)
        normal_weight += abs(matrix[i, i])
    normal_weight += _dot(normal, normal_image, size)
    for i in range(size):
        for j in range(size):
            matrix[i, j] += normal[i] * (normal_weight * normal[j] - normal_image[j])
            matrix[i, j] -= normal_image[i] * normal[j]


@helper
def compute_trust_region_step(
    objective: QuadraticModel,
    constraint: QuadraticModel,
    size: int,
    is_on_boundary: bool,
    radius: float,
    accuracy: float,
    workspace: TrustRegionWorkspace,
) -> tuple[float, bool]:
    """Set `workspace.step`. Return its predicted increase, and whether the constraint is active.

    The constraint is an upper bound on its function. It is active if the point `is_on_boundary` and the
    objective increases outwards. `accuracy` is the increase of the objective that is negligible.
    """
    step = workspace.step
    gradient = workspace.gradient
    matrix = workspace.matrix
    eigenvectors = workspace.eigenvectors
    outward_slope = _dot(objective.gradient, constraint.gradient, size)
    is_active = is_on_boundary and outward_slope > 0
    multiplier = outward_slope / _dot(constraint.gradient, constraint.gradient, size) if is_active else 0.0
    for i in range(size):
        step[i] = 0.0
        gradient[i] = objective.gradient[i] - multiplier * constraint.gradient[i]
        for j in range(size):
            matrix[i, j] = multiplier * constraint.hessian[i, j] - objective.hessian[i, j]
    if is_active:
        _project_onto_tangent_plane(workspace, constraint.gradient, size)
    _diagonalize(matrix, eigenvectors, size)

    predicted_increase = 0.0
    min_curvature = math.sqrt(_dot(gradient, gradient, size)) / radius
    for i in range(size):
        slope = _dot(eigenvectors[i], gradient, size)
        curvature = matrix[i, i]
        if -curvature > min_curvature:  # the objective is convex along this eigenvector
            length = math.copysign(radius, slope)
        else:
            length = slope / max(curvature, min_curvature)
        increase = length * (slope - curvature * length / 2)
        if increase > _MIN_INCREASE_FRACTION * accuracy:
            predicted_increase += increase
            for j in range(size):
                step[j] += length * eigenvectors[i, j]
    return predicted_increase, is_active
