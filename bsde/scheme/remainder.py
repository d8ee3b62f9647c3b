"""The second-order remainder of the correction: E ∫ Γ c ‖Z − Ẑ‖² dt.

The correction of Y₀ linearises the driver f about the fitted Ẑ, and this is the leading term that it omits.
Γ is the process of `bsde.scheme.adjoint`, and c = ½ ∂²f/∂z² is called the curvature.

If Ẑ is constant over each step, the residuals of the equation for Y sum to ∫ (Z − Ẑ) dW along a path. By
Itô's isometry the variance of that sum is E ∫ ‖Z − Ẑ‖² dt, so the true Z need not be known. Part of the
variance comes from the change in Z within a step of length h. The trapezoidal rule already includes that
part, h/2 ‖Ẑ' − Ẑ‖² with Ẑ' at the end of the step, so it is subtracted. The rest is the error of the fit.

A probe is a direction of the noise in which c is measured. In the `einsum` subscripts, n is the path, p is
the probe, k is the Brownian motion, and a, b, i and j are components of Y.
"""

from itertools import combinations

import numpy as np

from bsde.equation import CheckedEquation
from bsde.features.feature_maps import Direction
from bsde.forward.paths import compute_rms
from bsde.scheme.step import PathValues
from bsde.typing import Array

PROBE_COUNT = 2  # directions in which the curvature is measured: the last change in Ẑ, then a random one
ROUNDING_TOLERANCE = 1e-12  # a smaller second difference, relative to |f|, is treated as 0


def estimate_curvatures(equation: CheckedEquation, values: PathValues, earlier_values: PathValues) -> Array:
    """Estimate c at `values` by second differences, as an array (M, PROBE_COUNT, m, m, m).

    For each path, probe and component of f, c is a quadratic form in the m components of Z. The direction of
    Z − Ẑ in the space of the noise is unknown, so two are probed: the change in Ẑ since `earlier_values`, and
    the last increment of W. The differences are as large as the change in Ẑ, so that they also detect a
    nearby kink in the driver.
    """
    z_change = values.z - earlier_values.z
    noise = values.state.dw
    noise_count = noise.shape[1]
    # The lower limit, 1% of Ẑ itself, keeps the step positive where Ẑ does not change with time.
    change_sizes = [
        max(compute_rms(z_change[:, component]), compute_rms(values.z[:, component]) / 100)
        for component in range(equation.component_count)
    ]
    # √k converts the root mean square of the entries to that of the vectors' norms.
    step_sizes = np.sqrt(noise_count) * np.array(change_sizes)
    step_sizes[step_sizes == 0] = step_sizes.max() or 1.0

    random_curvature = _estimate_directional_curvature(equation, values, noise, step_sizes)
    if noise_count == 1:
        return np.stack([random_curvature, random_curvature], axis=1)
    change_direction = np.einsum("nak,a->nk", z_change, 1 / step_sizes)
    is_unchanged = np.vecdot(change_direction, change_direction) == 0
    change_direction[is_unchanged] = noise[is_unchanged]
    change_curvature = _estimate_directional_curvature(equation, values, change_direction, step_sizes)
    return np.stack([change_curvature, random_curvature], axis=1)


def _estimate_directional_curvature(
    equation: CheckedEquation, values: PathValues, vectors: Array, step_sizes: Array
) -> Array:
    """Return c (M, m, m, m) along `vectors` (M, k), with a step size (m,) for each component of Z."""
    direction = Direction.from_vectors(vectors)

    def compute_second_difference(component_steps: Array) -> Array:
        """Return (f(z + δ) + f(z − δ)) / 2 − f(z), where the rows of δ have lengths `component_steps`."""
        offset = direction.divide_by_length(component_steps[:, None]).T[..., None] * vectors[:, None]
        upper = equation.evaluate_driver(values.state, values.continuation_value, values.z + offset)
        lower = equation.evaluate_driver(values.state, values.continuation_value, values.z - offset)
        difference = (upper + lower) / 2 - values.f
        is_significant = np.abs(difference) > ROUNDING_TOLERANCE * (np.abs(upper) + np.abs(lower))
        return np.where(is_significant, difference, 0)

    component_count = len(step_sizes)
    axis_steps = np.diag(step_sizes)
    form = np.empty((*values.f.shape, component_count, component_count))
    for a in range(component_count):
        form[..., a, a] = compute_second_difference(axis_steps[a])
    for a, b in combinations(range(component_count), 2):  # by the polarisation identity
        mixed = compute_second_difference(axis_steps[a] + axis_steps[b]) - form[..., a, a] - form[..., b, b]
        form[..., a, b] = form[..., b, a] = mixed / 2
    return form / np.outer(step_sizes, step_sizes)


class RemainderAccumulator:
    """Sums the remainder along M paths, on one time grid.

    Let rₙ be the residual of step n. For a constant c the sum is (Σ r)ᵀ c (Σ r). Because c and Γ vary, it
    is accumulated one step at a time: step n adds Γₙ (cₙ rₙ + 2 Σ c r) · rₙ, with Σ over the earlier steps.
    """

    def __init__(self, path_count: int, component_count: int) -> None:
        form_shape = (PROBE_COUNT, component_count, component_count)
        self._squares = np.zeros((path_count, PROBE_COUNT, component_count))
        self._product_sum = np.zeros((path_count, *form_shape))  # Σ c r
        self._mean_product_sum = np.zeros(form_shape)  # the mean of Σ Γ c r over the paths
        self._mean_residual_sum = np.zeros(component_count)  # the mean of Σ Γ r

    @property
    def has_curvature(self) -> bool:
        """Whether Σ c r is nonzero. A later step then contributes even if its own c is 0."""
        return bool(self._product_sum.any())

    @property
    def total(self) -> Array:
        """The samples of the remainder, (M, m, PROBE_COUNT).

        The squared mean of Σ r is subtracted: that mean is the error in the fitted Y₀, not in Ẑ.
        """
        return (self._squares - self._mean_product_sum @ self._mean_residual_sum).mT

    def add_step(self, curvature: Array, weight: Array, residual: Array, z_change: Array, h: float) -> None:
        """Add a step of length h, with the adjoint `weight` at its end, in which Ẑ moved by `z_change`.

        `curvature` is from `estimate_curvatures`. `weight` is (M, m, m), `residual` is (M, m) and `z_change`
        is (M, m, k).
        """
        product = np.einsum("npiab,na->npib", curvature, residual)
        trapezoid_term = h / 2 * np.vecdot(z_change[:, :, None], z_change[:, None])
        increment = np.einsum("npib,nb->npi", product + 2 * self._product_sum, residual)
        increment -= np.einsum("npiab,nab->npi", curvature, trapezoid_term)
        self._squares += np.einsum("nji,npi->npj", weight, increment)
        self._product_sum += product
        self._mean_product_sum += np.einsum("nji,npib->pjb", weight, product) / len(weight)
        self._mean_residual_sum += np.einsum("nji,ni->j", weight, residual) / len(weight)
