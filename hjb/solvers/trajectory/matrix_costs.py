"""The built-in costs in their matrix forms, as functions of controls that keep every covariance valid."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hjb.filtering.riccati import DiscretizedModel
from hjb.models.costs import QuadraticCost
from hjb.models.priors import ClosedFormPrior
from hjb.models.vector import VectorModel
from hjb.typing import Array

ALPHA, BETA = range(2)  # the first axis of an array of path controls or offsets
_MAX_LOG_VARIANCE_RATIO = 300  # keeps `e^V` finite


class Perturbation(NamedTuple):
    """The parameters that some controls give, and their cost as a fraction of the budget.

    `apply_adjoint(parameter_gradient, cost_weight)` returns the gradient in the controls of an objective with
    that gradient in the parameters and that weight on the cost.
    """

    parameters: Array
    cost: float
    apply_adjoint: Callable[[Array, float], Array]


def symmetrize_matrices(matrices: Array) -> Array:
    """Return the symmetric part of each matrix along the last two axes."""
    return (matrices + matrices.mT) / 2


class MatrixPrior:
    """The prior `N(q, R)` with `R = L e^V Lᵀ`, where `L Lᵀ = R₀`.

    The controls are a matrix for `V`, then a row for the mean. `QuadraticPrior` costs
    `mean_weight |q − q₀|² + log_variance_weight ‖V‖²`, and `SamplePrior` costs
    `size/2 · [(q − q₀)ᵀ R⁻¹ (q − q₀) + tr(e^{−V} − 1 + V)]`.

    Attributes:
        is_uncertain: A column that says for each row of the controls whether it has an effect.
    """

    def __init__(self, model: VectorModel, prior: ClosedFormPrior, budget: float) -> None:
        weights = prior.get_weights(1.0)
        self._prior = prior
        self._is_sample_prior = weights.is_sample_likelihood
        self._mean = model.mean - model.level
        self._cholesky = np.linalg.cholesky(model.variance)
        self._mean_scale = math.sqrt(budget / weights.mean)
        self._variance_scale = math.sqrt(budget / weights.log_variance)
        self.is_uncertain = np.array(
            [[self._variance_scale > 0]] * len(self._mean) + [[self._mean_scale > 0]]
        )

    def apply_controls(self, controls: Array) -> Perturbation:
        """Return the prior as a state of the matrix filter: `R`, then a row with the mean minus the level."""
        shift = controls[-1]
        scale = self._variance_scale
        control_eigenvalues, axes = np.linalg.eigh(symmetrize_matrices(controls[:-1]))
        v = np.clip(control_eigenvalues * scale, -_MAX_LOG_VARIANCE_RATIO, _MAX_LOG_VARIANCE_RATIO)
        factor = self._cholesky @ (axes * np.exp(v / 2)) @ axes.T  # `L e^{V/2}`
        mean_factor = self._mean_scale * (factor if self._is_sample_prior else np.eye(len(v)))
        if self._is_sample_prior and scale:
            terms, derivatives = self._prior.evaluate_variance_term(-v)
            variance_cost = terms.sum() / scale**2
            eigenvalue_gradient = -derivatives / scale
        else:
            variance_cost = control_eigenvalues @ control_eigenvalues
            eigenvalue_gradient = 2 * control_eigenvalues

        def apply_adjoint(state_adjoint: Array, cost_weight: float) -> Array:
            mean_adjoint = state_adjoint[-1]
            factor_adjoint = 2 * state_adjoint[:-1] @ factor
            if self._is_sample_prior:
                factor_adjoint += self._mean_scale * np.outer(mean_adjoint, shift)
            # In its eigenbasis, the derivative of `e^{V/2}` multiplies by divided differences of `e^{v/2}`.
            differences = np.maximum(np.abs(v[:, None] - v) / 4, 1e-100)
            divided_differences = np.exp((v[:, None] + v) / 4) * np.sinh(differences) / differences / 2
            rotated = scale * divided_differences * (axes.T @ self._cholesky.T @ factor_adjoint @ axes)
            rotated += cost_weight * np.diag(eigenvalue_gradient)
            shift_gradient = mean_adjoint @ mean_factor + 2 * cost_weight * shift
            return np.vstack([symmetrize_matrices(axes @ rotated @ axes.T), shift_gradient])

        state = np.vstack([factor @ factor.T, self._mean + mean_factor @ shift])
        return Perturbation(state, variance_cost + shift @ shift, apply_adjoint)


class MatrixRunningCost:
    """`γ = alpha_weight ‖δα‖² + 2 cross_weight tr(δαᵀ δβ) + beta_weight ‖δβ‖²` on each step.

    The controls give `δα` and a symmetric `E`, with `β + δβ = (√β + E)²`, which is always semidefinite.
    `E` is written in the eigenbasis of β, where one scale for each entry makes the cost nearly isotropic.

    Attributes:
        scales: The factor from each control to `δα` or `E`, by parameter, step and entry.
        degeneracy: By step and eigenvector of β, from 0 to 1: how close the eigenvalue is to zero, where the
            derivative of β in `E` vanishes.
    """

    def __init__(
        self, cost: QuadraticCost, discretized: DiscretizedModel, budget: float, memory_time: float
    ) -> None:
        self._durations = np.diff(discretized.time_nodes)[:, None, None]
        self._weights = np.diag(cost.finite_weights) / budget
        self._cross_weight = cost.cross_weight / budget
        alpha_weight, beta_weight = np.diag(cost.weights) / budget

        # Decompose β once for each run of steps on which it is constant.
        beta = discretized.beta
        is_change = np.append(True, np.diff(beta, axis=0).any(axis=(1, 2)))[: len(beta)]
        runs = np.cumsum(is_change) - 1
        eigenvalues, eigenvectors = np.linalg.eigh(beta[is_change])
        self._axes = eigenvectors[runs]
        roots = np.sqrt(np.maximum(eigenvalues[runs], 0))
        self._root_sums = roots[:, :, None] + roots[:, None]

        typical_root = (beta_weight * memory_time) ** -0.25  # of a δβ that spends the budget
        alpha_scales = np.broadcast_to(1 / np.sqrt(alpha_weight * self._durations), self._root_sums.shape)
        beta_scales = (
            1 / np.sqrt(beta_weight * self._durations) / np.hypot(self._root_sums, typical_root or 1.0)
        )
        self.scales = np.array([alpha_scales, beta_scales])
        self.degeneracy = np.zeros_like(roots)
        if typical_root:
            self.degeneracy = typical_root**2 / (typical_root**2 + 25 * roots**2)

    def apply_controls(self, controls: Array) -> Perturbation:
        """Return the offsets `δα` and `δβ`, by parameter, step and entry."""
        axes = self._axes
        offsets = controls * self.scales
        root_offset = symmetrize_matrices(offsets[BETA])
        offsets[BETA] = axes @ (root_offset * self._root_sums + root_offset @ root_offset) @ axes.mT
        half_gradient = self._weights[:, None, None, None] * offsets  # of the cost in the offsets
        if self._cross_weight:
            half_gradient += self._cross_weight * offsets[::-1]
        half_gradient *= self._durations

        def apply_adjoint(offset_adjoint: Array, cost_weight: float) -> Array:
            gradient = offset_adjoint + 2 * cost_weight * half_gradient
            rotated = symmetrize_matrices(axes.mT @ gradient[BETA] @ axes)
            gradient[BETA] = rotated * self._root_sums + 2 * symmetrize_matrices(rotated @ root_offset)
            return gradient * self.scales

        return Perturbation(offsets, float(np.vdot(half_gradient, offsets)), apply_adjoint)
