"""Control variates for the correction, with coefficients that are fitted within one batch of paths."""

import numpy as np

from bsde.method import Theta
from bsde.scheme.path_steps import PathStep, multiply_likelihoods
from bsde.typing import Array

MIN_PATHS_PER_CONTROL = 24
PSEUDOINVERSE_CUTOFF = 1e-9  # relative to the largest singular value
RECENT_MARTINGALE_COUNT = 6
LIKELIHOOD_THRESHOLDS = (0.0, 0.01, 0.5)  # the paths that reach a rare payoff have ratios below these


def subtract_controls(values: Array, controls: list[Array]) -> Array:
    """Subtract from `values` (M, m) their regression on `controls`, each (M, m) and of mean 0.

    Each half of the paths uses the coefficients fitted to the other half, so that the mean is unbiased. A
    small batch uses only the first controls.
    """
    controls = controls[: len(values) // MIN_PATHS_PER_CONTROL]
    if not controls:
        return values
    design = np.array(controls).transpose(2, 0, 1)  # (m, control count, M)
    residuals = values.T.copy()  # (m, M)
    first_half = slice(len(values) // 2)
    second_half = slice(len(values) // 2, None)
    for training_paths, adjusted_paths in ((first_half, second_half), (second_half, first_half)):
        training_design = design[..., training_paths]
        targets = values[training_paths].T
        gram = training_design @ training_design.mT
        moments = np.matvec(training_design, targets - targets.mean(axis=1, keepdims=True))
        if not (np.isfinite(gram).all() and np.isfinite(moments).all()):
            return values
        coefficients = np.matvec(np.linalg.pinv(gram, PSEUDOINVERSE_CUTOFF, hermitian=True), moments)
        residuals[:, adjusted_paths] -= np.vecmat(coefficients, design[..., adjusted_paths])
    return residuals.T


class AdjointControls:
    """Collects control variates of shape `y_shape` = (M, m) along paths, weighted as the residuals are.

    Attributes:
        recent_martingales: The martingale increments of the last few steps, the latest first.
        fit_sums: For each of `LIKELIHOOD_THRESHOLDS`, the sum of the fit's terms in the residuals, over the
            steps at which the path's likelihood ratio is at least that threshold. Far from a rare payoff the
            fit's error exceeds Y itself, so the variance is lower without the fit there. The list is empty
            unless the payoff `is_rare`.
    """

    def __init__(self, y_shape: tuple[int, int], theta: Theta, *, is_rare: bool) -> None:
        self._theta = theta
        self._path_likelihood = np.ones((y_shape[0], 1))
        self.recent_martingales: list[Array] = []
        self.fit_sums = [np.zeros(y_shape) for _ in LIKELIHOOD_THRESHOLDS] if is_rare else []

    def add_step(self, step: PathStep, residual_weight: Array) -> None:
        """Add a step whose residual has the adjoint weight `residual_weight` (M, m, m)."""
        martingale = np.vecdot(residual_weight, step.martingale[:, None])
        self.recent_martingales = [martingale, *self.recent_martingales[: RECENT_MARTINGALE_COUNT - 1]]
        if not self.fit_sums:
            return
        step_likelihood = multiply_likelihoods([step])[:, None]
        fitted_mean = step.start.continuation_value - self._theta.f_in_y * step.h * step.start.f
        increment = martingale + np.vecdot(residual_weight, fitted_mean[:, None]) * (1 - 1 / step_likelihood)
        for fit_sum, threshold in zip(self.fit_sums, LIKELIHOOD_THRESHOLDS, strict=True):
            fit_sum += (self._path_likelihood >= threshold) * increment
        self._path_likelihood *= step_likelihood
