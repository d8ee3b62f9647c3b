"""Control variates for the part of a target that is nonlinear in one step's noise.

Each term is a function of a standard normal component n of the noise. It has mean zero and is uncorrelated
with the noise, so subtracting it changes neither Y nor Z.

    Hermite terms:  n² − 1  and  (n³ − 3 n) / 3,                        with n along the fitted slope
    Fourier terms:  cos ωn − exp(−ω²/2)  and  sin ωn − ω exp(−ω²/2) n,  with n along the last direction

The last direction is σᵀ∇ of the terminal function, if the feature map has that. The Fourier terms are for a
target that oscillates within one step. This curvature is unrelated to that in `bsde.scheme.remainder`.
"""

from dataclasses import dataclass

import numpy as np

from bsde.features.feature_maps import Direction
from bsde.forward.paths import compute_rms
from bsde.regression.feature_transformer import RegressionInputs
from bsde.regression.linear import fit_if_significant
from bsde.typing import Array

# The frequencies ω, as a column: multiples of the first. A saved `Curvature` depends on them.
FREQUENCIES = 0.6 * np.arange(1, 11)[:, None]
_HERMITE_TERM_COUNT = 2
# Each group of terms is used only if it explains this fraction of the residual.
_MIN_FOURIER_FRACTION = 0.3
_MIN_HERMITE_FRACTION = 0.05


@dataclass(frozen=True, eq=False)
class Curvature:
    """The fitted control variates. A group of terms that was not significant has None for its coefficients.

    Attributes:
        hermite_coefficients: The coefficients of each Hermite term times each basis function, (2 p,).
        fourier_coefficients: The coefficients of the cosine terms, then of the sine terms.
    """

    hermite_coefficients: Array | None = None
    fourier_coefficients: Array | None = None

    @classmethod
    def fit(cls, inputs: RegressionInputs, slope: Array, noise: Array, residual: Array) -> Curvature:
        """Fit to the `residual` (M,) of a regression on `noise` (M, k) whose fitted `slope` is (M, k)."""
        fourier_design = inputs.apply_weights(_evaluate_fourier_terms(inputs, noise))
        row_scales = np.array([compute_rms(row) or 1.0 for row in fourier_design])
        fourier_coefficients, residual = fit_if_significant(
            fourier_design / row_scales[:, None], inputs.apply_weights(residual), _MIN_FOURIER_FRACTION
        )
        if fourier_coefficients is not None:
            fourier_coefficients = fourier_coefficients / row_scales
        hermite_design = _evaluate_hermite_terms(slope, noise)[:, None] * inputs.apply_weights(inputs.basis)
        hermite_coefficients, _ = fit_if_significant(
            hermite_design.reshape(-1, len(noise)), residual, _MIN_HERMITE_FRACTION
        )
        return cls(hermite_coefficients, fourier_coefficients)

    def __call__(self, inputs: RegressionInputs, slope: Array, noise: Array) -> Array:
        """Return the sum (M,) of the control variates."""
        total = np.zeros(len(noise))
        if self.hermite_coefficients is not None:
            amplitudes = self.hermite_coefficients.reshape(_HERMITE_TERM_COUNT, -1) @ inputs.basis
            total += np.sum(amplitudes * _evaluate_hermite_terms(slope, noise), axis=0)
        if self.fourier_coefficients is not None:
            total += self.fourier_coefficients @ _evaluate_fourier_terms(inputs, noise)
        return total


def _evaluate_hermite_terms(slope: Array, noise: Array) -> Array:
    """Return the Hermite terms (2, M), which are zero where `slope` is."""
    direction = Direction.from_vectors(slope)
    n = direction.project(noise)
    return np.array([n * n - (direction.lengths > 0), (n * n - 3) * n / 3])


def _evaluate_fourier_terms(inputs: RegressionInputs, noise: Array) -> Array:
    """Return the cosine terms times the terminal function, then the sine terms times its slope's length."""
    direction = inputs.directions[-1]
    n = direction.project(noise)
    cosine_means = np.exp(-(FREQUENCIES**2) / 2)
    # exp(iωn) for every frequency, as powers of the first, which needs only one exponential.
    phasors = np.cumprod([np.exp(1j * FREQUENCIES[0] * n)] * len(FREQUENCIES), axis=0)
    cosine_terms = (phasors.real - cosine_means) * (direction.lengths > 0)
    sine_terms = phasors.imag - FREQUENCIES * cosine_means * n
    return np.vstack([cosine_terms * inputs.terminal, sine_terms * direction.lengths])
