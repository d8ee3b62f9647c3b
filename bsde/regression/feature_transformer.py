"""The transformation from the state of the paths to the inputs of one step's regressions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bsde.equation import CheckedEquation
from bsde.features.feature_maps import Direction, FeatureMap, FeatureValues
from bsde.forward.paths import PathState
from bsde.regression.linear import Basis, Scaler
from bsde.typing import Array

# The joint design has one copy of the basis for the mean, and one for each direction.
MAX_COLUMN_COUNT = 300  # limits the nonlinear functions in the basis
MAX_LINEAR_COLUMN_COUNT = 800  # beyond this, only the leading features enter the basis
MAX_BASIS_SIZE = 72
PATHS_PER_COLUMN = 12


class RegressionInputs(NamedTuple):
    """The inputs of one step's regressions on M paths.

    Attributes:
        features: The standardised features, (F, M).
        directions: The R directions for Z.
        terminal: The terminal function, as in `FeatureValues`.
        basis: The basis functions of the features, (p, M).
        residual_weights: Factors on the residuals, (M,), for weighted least squares.
    """

    features: Array
    directions: list[Direction]
    terminal: Array
    basis: Array
    residual_weights: Array | None = None

    def apply_weights(self, values: Array) -> Array:
        """Scale a design (p, M) or a target (M,) for weighted least squares."""
        return values if self.residual_weights is None else values * self.residual_weights

    def remove_weights(self, values: Array) -> Array:
        """Invert `apply_weights`."""
        return values if self.residual_weights is None else values / self.residual_weights

    def compute_mean(self, target: Array) -> float:
        """Return the constant that minimises the weighted squared error for `target` (M,)."""
        weights = None if self.residual_weights is None else self.residual_weights**2
        return float(np.average(target, weights=weights))

    def combine_directions(self, weights: Array) -> Array:
        """Return the linear combination (M, k) of the directions with `weights` (R, M)."""
        vectors = [direction.vectors for direction in self.directions]
        varying_terms = (
            np.einsum("m,mk->mk", row_weights, row_vectors)
            for row_weights, row_vectors in zip(weights, vectors, strict=True)
            if len(row_vectors) > 1
        )
        # Directions that are the same on every path are combined by one matrix product.
        constant_rows = [row for row, row_vectors in enumerate(vectors) if len(row_vectors) == 1]
        if constant_rows:
            total = weights[constant_rows].T.dot(np.vstack([vectors[row] for row in constant_rows]))
        else:
            total = next(varying_terms)
        for term in varying_terms:
            total += term
        return total


@dataclass(frozen=True, eq=False)
class FeatureTransformer:
    """The pipeline of a feature map, a scaler and a basis. Calling it gives the `RegressionInputs`."""

    feature_map: FeatureMap
    scaler: Scaler
    basis: Basis

    @classmethod
    def fit(
        cls, feature_map: FeatureMap, equation: CheckedEquation, state: PathState, use_basis: bool
    ) -> tuple[FeatureTransformer, RegressionInputs]:
        """Fit the scaler and the basis to `state`, and return the transformer and its training inputs.

        Without `use_basis`, the basis holds only the constant.
        """
        values = feature_map(equation, state)
        scaler = Scaler.fit(values.features, state.residual_weights)
        max_basis_size = 0
        max_feature_count = 0
        if use_basis:
            copy_count = 1 + len(values.directions)
            max_column_count = min(MAX_COLUMN_COUNT, len(state) // PATHS_PER_COLUMN)
            max_basis_size = min(max_column_count // copy_count, MAX_BASIS_SIZE)
            max_feature_count = MAX_LINEAR_COLUMN_COUNT // copy_count
        basis = Basis.fit(scaler(values.features)[:max_feature_count], max_basis_size)
        transformer = cls(feature_map, scaler, basis)
        inputs = transformer._build_inputs(values)
        return transformer, inputs._replace(residual_weights=state.residual_weights)

    def __call__(self, equation: CheckedEquation, state: PathState) -> RegressionInputs:
        return self._build_inputs(self.feature_map(equation, state))

    def _build_inputs(self, values: FeatureValues) -> RegressionInputs:
        standardized = self.scaler(values.features)
        return RegressionInputs(standardized, values.directions, values.terminal, self.basis(standardized))
