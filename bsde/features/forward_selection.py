"""Greedy forward selection of indices.

An index is a scalar function of X (see `bsde.features.indices`). Each candidate has a small design matrix:
five functions of its value, alone and multiplied by the noise along σᵀ∇index. The candidate that most reduces
the residual variance of the target is added to the model, and the search repeats on the new residual.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from bsde._support.threads import raise_if_cancelled
from bsde.features.feature_maps import FeatureValues
from bsde.features.indices import WARP_TERM_COUNT, Cumulant, Index, WarpedIndex
from bsde.forward.markov import Volatility
from bsde.forward.paths import compute_column_scales, compute_rms
from bsde.regression.linear import Ridge
from bsde.typing import Array

MAX_SELECTED_COUNT = 3
# An irrelevant candidate can explain up to this / M of the residual variance by chance.
_SPURIOUS_DEGREES_OF_FREEDOM = 30
_TILT_FACTORS = (0.79, 1.26)  # about 2^(±1/3): the initial tilts are a factor of 2 apart
_RANK_TOLERANCE = 1e-7  # on an eigenvalue of a Gram matrix, per path

_GAUSS_NEWTON_STEP_COUNT = 2
_LINK_DIFFERENCE_STEP = 0.01  # in standard deviations of the index
_MIN_LINK_PENALTY = 1e-2
_MIN_WARP_PENALTY = 1.0


class ForwardSelector:
    """Selects the indices that explain a target at the end of one time step.

    Args:
        x: The value of X at the start of the step, (M, d).
        sigma: The volatility there.
        noise: The step's ΔW / √h, (M, k).
        target: The values to explain, (M, m).
        base_features: The features that are in the model from the start.

    Attributes:
        residual: The part of the standardised target that the model does not explain, (M, m).
        span: An orthonormal basis of the model's design, in rows of length M.
        candidates: The design of each index that has not been selected.
    """

    def __init__(
        self, x: Array, sigma: Volatility, noise: Array, target: Array, base_features: FeatureValues
    ) -> None:
        self.x = x
        self.sigma = sigma
        self.noise = noise
        self.residual = (target - target.mean(axis=0)) / compute_column_scales(target)
        self.span = np.empty((0, len(x)))
        self.candidates: dict[Index, Array] = {}
        for feature, direction in zip(base_features.features, base_features.directions, strict=True):
            self._extend_span(self._build_design(feature, direction.vectors))

    def add_candidates(self, indices: Iterable[Index]) -> None:
        """Make `indices` available for selection."""
        self.candidates |= {index: self._build_index_design(index) for index in indices}

    def find_best_candidate(self) -> Index:
        """Return the candidate with the largest variance reduction. A `Cumulant`'s tilt is refined first."""
        best = max(self.candidates, key=self._compute_variance_reduction)
        if not isinstance(best, Cumulant):
            return best
        neighbors = [Cumulant(best.tilt * factor) for factor in _TILT_FACTORS]
        self.add_candidates(neighbors)
        return max([best, *neighbors], key=self._compute_variance_reduction)

    def select_indices(self, min_variance_reduction: float) -> list[Index]:
        """Select indices while each explains at least this fraction of the target's variance."""
        selected: list[Index] = []
        noise_threshold = _SPURIOUS_DEGREES_OF_FREEDOM / len(self.x)
        while self.candidates and len(selected) < MAX_SELECTED_COUNT:
            residual_variance = compute_rms(self.residual) ** 2
            if not residual_variance > min_variance_reduction:
                break
            best = self.find_best_candidate()
            required_reduction = min_variance_reduction + noise_threshold * residual_variance
            if self._compute_variance_reduction(best) < required_reduction:
                break
            selected.append(best)
            self._extend_span(self.candidates.pop(best))
        return selected

    def fit_warp(self, index: Index) -> WarpedIndex:
        """Fit a warp of x for `index` to the component of the target with the largest residual.

        Each Gauss–Newton step fits the link function for the current warp, and then linearises in the warp.
        """
        warped = WarpedIndex(
            index=index.index if isinstance(index, WarpedIndex) else index,
            center=self.x.mean(axis=0),
            scale=compute_column_scales(self.x),
            coefficients=np.zeros((WARP_TERM_COUNT, self.x.shape[1])),
        )
        target = self.residual[:, np.argmax(self.residual.var(axis=0))]
        for _ in range(_GAUSS_NEWTON_STEP_COUNT):
            value, gradient = warped(self.x)
            link_design = self._build_design(value, self.sigma.multiply_transposed(gradient))
            link_regression = Ridge(_project_out(self.span, link_design), min_penalty=_MIN_LINK_PENALTY)
            link_coefficients, residual = link_regression.fit(target)

            jacobian = warped.compute_coefficient_jacobian(self.x)
            jacobian = jacobian * _differentiate_link(link_coefficients, value)
            jacobian_scale = compute_rms(jacobian) or 1.0
            span_with_link = np.vstack([self.span, self._orthonormalize(link_design)])
            warp_design = _project_out(span_with_link, jacobian / jacobian_scale)
            scaled_update, _ = Ridge(warp_design, min_penalty=_MIN_WARP_PENALTY).fit(residual)
            update = scaled_update.reshape(WARP_TERM_COUNT, -1) / jacobian_scale
            warped = replace(warped, coefficients=warped.coefficients + update)
        return warped

    def _build_index_design(self, index: Index) -> Array:
        raise_if_cancelled()
        value, gradient = index(self.x)
        return self._build_design(value, self.sigma.multiply_transposed(gradient))

    def _build_design(self, feature: Array, direction_vectors: Array) -> Array:
        """Return the link basis of `feature`, followed by its product with the noise along the direction."""
        basis = _evaluate_link_basis((feature - feature.mean()) / _compute_scale(feature))
        directed_noise = np.vecdot(direction_vectors, self.noise)
        return np.vstack([basis, basis * (directed_noise / (compute_rms(directed_noise) or 1.0))])

    def _orthonormalize(self, design: Array) -> Array:
        """Return orthonormal rows that span the part of `design` outside the current span."""
        remainder = _project_out(self.span, design)
        eigenvalues, eigenvectors = np.linalg.eigh(remainder @ remainder.T)
        is_independent = eigenvalues > _RANK_TOLERANCE * len(self.x)
        return (eigenvectors[:, is_independent] / np.sqrt(eigenvalues[is_independent])).T @ remainder

    def _compute_variance_reduction(self, index: Index) -> float:
        projections = self._orthonormalize(self.candidates[index]) @ self.residual
        return float(np.sum(projections**2)) / self.residual.size

    def _extend_span(self, design: Array) -> None:
        new_rows = self._orthonormalize(design)
        self.residual = _project_out(new_rows, self.residual.T).T
        self.span = np.vstack([self.span, new_rows])


def _compute_scale(feature: Array) -> float:
    return compute_column_scales(feature[:, None])[0]


def _evaluate_link_basis(standardized: Array) -> Array:
    """Return the rows 1, s, w, w² and w³, where s is the standardised feature and w = tanh(s / 2)."""
    w = np.tanh(standardized / 2)
    return np.array([np.ones_like(w), standardized, w, w * w, w * w * w])


def _differentiate_link(design_coefficients: Array, feature: Array) -> Array:
    """Return the derivative (M,) of the fitted link function in `feature`, by central differences."""
    scale = _compute_scale(feature)
    standardized = (feature - feature.mean()) / scale
    basis_above = _evaluate_link_basis(standardized + _LINK_DIFFERENCE_STEP)
    basis_below = _evaluate_link_basis(standardized - _LINK_DIFFERENCE_STEP)
    link_coefficients = design_coefficients[: len(basis_above)]  # the others multiply the noise
    return link_coefficients @ (basis_above - basis_below) / (2 * _LINK_DIFFERENCE_STEP * scale)


def _project_out(span: Array, rows: Array) -> Array:
    """Return the part of `rows` that is orthogonal to the orthonormal rows of `span`."""
    return rows - (rows @ span.T) @ span
