"""The linear part of each regression: standardisation, a smooth basis, and ridge least squares."""

from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from bsde.forward.paths import compute_rms
from bsde.typing import Array, IndexArray

_CONSTANT_TOLERANCE = 1e-9  # on the range of a feature, relative to its magnitude

MAX_KNOT_COUNT = 14  # sigmoids for each feature
MAX_DEGREE = 6  # total degree of a product
QUANTILE_PATH_COUNT = 4096  # paths from which the quantiles of the features are estimated
TAIL_PROBABILITY = 0.003  # at each end of a feature's range, where the bounded functions are constant
_MIN_KNOT_SPACING = 1e-6  # in standard deviations
_SIGMOID_WIDTH = 1.5  # in knot spacings
_POLYNOMIAL_SCALE = 3  # in standard deviations; a saved `Basis` depends on it

PENALTY_COUNT = 12  # ridge penalties that are tried, spaced geometrically
_MAX_PENALTY_PER_PATH = 10
_MIN_LEVERAGE_COMPLEMENT = 1e-3  # a lower limit on 1 − leverage, which divides the leave-one-out errors
_MIN_OPTIONAL_FIT_PENALTY = 0.3  # the smallest ridge penalty in `fit_if_significant`
# An irrelevant column can explain up to this / M of the variance by chance.
_SPURIOUS_DEGREES_OF_FREEDOM = 2


@dataclass(frozen=True, eq=False)
class Scaler:
    """Drops constant features, clips outliers and standardises.

    Attributes:
        varying_rows: The indices of the features that are kept. The other arrays have a row for each.
        mean: The mean of the training sample.
        deviation: Its standard deviation.
        low: The lower clipping bound: one standard deviation below the sample's minimum.
        high: The upper clipping bound: one standard deviation above its maximum.
    """

    varying_rows: IndexArray
    mean: Array
    deviation: Array
    low: Array
    high: Array

    @classmethod
    def fit(cls, features: Array, residual_weights: Array | None = None) -> Scaler:
        """Fit to `features` (F, M). The moments are weighted by the squares of `residual_weights` (M,)."""
        is_varying = np.ptp(features, axis=1) > _CONSTANT_TOLERANCE * np.abs(features).max(axis=1)
        varying_rows = np.flatnonzero(is_varying)
        varying = features[varying_rows]
        weights = np.ones(features.shape[1]) if residual_weights is None else residual_weights**2
        mean = np.average(varying, axis=1, weights=weights, keepdims=True)
        deviation = np.sqrt(np.average((varying - mean) ** 2, axis=1, weights=weights, keepdims=True))
        low = varying.min(axis=1, keepdims=True) - deviation
        high = varying.max(axis=1, keepdims=True) + deviation
        return cls(varying_rows, mean, deviation, low, high)

    def __call__(self, features: Array) -> Array:
        return (np.clip(features[self.varying_rows], self.low, self.high) - self.mean) / self.deviation


class _ProductTerm(NamedTuple):
    """The product of Legendre polynomials in two features."""

    first_feature: int
    first_degree: int
    second_feature: int
    second_degree: int


@dataclass(frozen=True, eq=False)
class Basis:
    """Functions of standardised features: 1, each feature, sigmoids in each, and products of pairs.

    All but the linear terms are bounded, so that a fit extrapolates moderately where there are few paths.

    Attributes:
        low: The value of each feature below which the bounded terms are constant, (F, 1).
        high: The value above which they are constant, (F, 1).
        sigmoid_features: The feature s of each sigmoid tanh((s − knot) / width).
        knots: The centre of each sigmoid, as a column.
        widths: The width of each sigmoid, as a column.
        products: A row for each product, with the fields of `_ProductTerm`. The polynomials' argument is
            tanh(s / 3).
    """

    low: Array
    high: Array
    sigmoid_features: IndexArray
    knots: Array
    widths: Array
    products: IndexArray

    @classmethod
    def fit(cls, features: Array, max_size: int) -> Basis:
        """Fit a basis of at most `max_size` functions, except that it always has the linear terms."""
        feature_count = len(features)
        nonlinear_count = max(max_size - 1 - feature_count, 0)
        sample = features[:, :QUANTILE_PATH_COUNT]
        knot_count = _count_knots(feature_count, nonlinear_count)
        probabilities = np.linspace(TAIL_PROBABILITY, 1 - TAIL_PROBABILITY, knot_count + 1)
        quantiles = np.quantile(sample, probabilities, axis=1).T
        sigmoids = [
            (feature, knot, width)
            for feature in range(feature_count)
            for knot, width in _compute_sigmoids(quantiles[feature])
        ]
        sigmoid_features, knots, widths = np.reshape(sigmoids, (-1, 3)).T
        products = _list_products(min(feature_count, nonlinear_count))[: nonlinear_count - len(sigmoids)]
        low, high = np.quantile(sample, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY], axis=1).reshape(2, -1, 1)
        return cls(
            low=low,
            high=high,
            sigmoid_features=sigmoid_features.astype(int),
            knots=knots[:, None],
            widths=widths[:, None],
            products=np.array(products, dtype=int).reshape(-1, len(_ProductTerm._fields)),
        )

    def __call__(self, features: Array) -> Array:
        """Evaluate the functions (p, M). Rows of `features` beyond those that were fitted are ignored."""
        features = features[: len(self.low)]
        sigmoid_start = 1 + len(features)
        product_start = sigmoid_start + len(self.sigmoid_features)
        values = np.empty((product_start + len(self.products), features.shape[1]))
        values[0] = 1.0
        values[1:sigmoid_start] = features
        clipped = np.clip(features, self.low, self.high)
        sigmoids = values[sigmoid_start:product_start]
        np.take(clipped, self.sigmoid_features, axis=0, out=sigmoids, mode="clip")  # this mode is unbuffered
        sigmoids -= self.knots
        sigmoids /= self.widths
        np.tanh(sigmoids, out=sigmoids)
        if len(self.products):
            _, first_degrees, _, second_degrees = self.products.T
            max_degree = max(first_degrees.max(), second_degrees.max())
            legendre = np.polynomial.legendre.legvander(np.tanh(clipped / _POLYNOMIAL_SCALE), max_degree)
            for row, term in zip(values[product_start:], self.products, strict=True):
                first, first_degree, second, second_degree = term
                np.multiply(legendre[first, :, first_degree], legendre[second, :, second_degree], out=row)
        return values


def _count_knots(feature_count: int, nonlinear_count: int) -> int:
    """Return the sigmoid count per feature. Products, if any, get at least two fifths of the terms."""
    if feature_count == 0:
        return 0
    if feature_count == 1:
        return min(nonlinear_count, MAX_KNOT_COUNT)
    return min(nonlinear_count * 3 // (5 * feature_count), MAX_KNOT_COUNT)


def _compute_sigmoids(quantiles: Array) -> list[tuple[float, float]]:
    """Return the centres and widths of one feature's sigmoids, at most one between adjacent `quantiles`."""
    # Averaging the quantiles with evenly spaced points concentrates the edges where paths are dense, and
    # still covers the tails.
    edges = (quantiles + np.linspace(quantiles[0], quantiles[-1], len(quantiles))) / 2
    return [
        ((left + right) / 2, _SIGMOID_WIDTH * (right - left))
        for left, right in pairwise(edges)
        if right - left > _MIN_KNOT_SPACING
    ]


def _list_products(feature_count: int) -> list[_ProductTerm]:
    """Return the products of pairs in order of priority, which favours low degrees and leading features."""
    terms = [
        _ProductTerm(first, first_degree, second, total_degree - first_degree)
        for total_degree in range(2, MAX_DEGREE + 1)
        for first, second in combinations(range(feature_count), 2)
        for first_degree in range(1, total_degree)
    ]
    terms.sort(key=lambda term: (term.first_degree + term.second_degree) * (1 + term.second_feature) ** 0.5)
    return terms


class Ridge:
    """Ridge regression on a fixed design, with the penalty chosen for each target by leave-one-out error.

    That error detects a fit that is distorted by a few isolated paths.

    Args:
        design: The design matrix (p, M), with entries of order 1.
        min_penalty: The smallest of the penalties that are tried.

    Attributes:
        eigenvectors: The eigenvectors of the Gram matrix, in columns.
        inverse_eigenvalues: For each penalty, 1 / (eigenvalue + penalty).
        rotated_design: The design in the basis of the eigenvectors.
        leave_one_out_factors: For each penalty and path, 1 / (1 − leverage).
    """

    def __init__(self, design: Array, min_penalty: float) -> None:
        self.design = design
        eigenvalues, self.eigenvectors = np.linalg.eigh(design @ design.T)
        max_penalty = _MAX_PENALTY_PER_PATH * design.shape[1]
        penalties = np.geomspace(min_penalty, max_penalty, PENALTY_COUNT)[:, None]
        self.inverse_eigenvalues = 1 / (np.maximum(eigenvalues, 0) + penalties)
        # Single precision is enough to choose the penalty, and twice as fast.
        self.rotated_design = self.eigenvectors.T.astype(np.float32) @ design.astype(np.float32)
        leverages = self.inverse_eigenvalues.astype(np.float32) @ self.rotated_design**2
        self.leave_one_out_factors = 1 / np.maximum(1 - leverages, _MIN_LEVERAGE_COMPLEMENT)

    def fit(self, target: Array) -> tuple[Array, Array]:
        """Return the coefficients (p,) for `target` (M,), and the residual."""
        scale = compute_rms(target) or 1.0
        rotated_solutions = self.inverse_eigenvalues * (self.design @ target @ self.eigenvectors)
        predictions = (rotated_solutions / scale).astype(np.float32) @ self.rotated_design
        errors = (target / scale - predictions) * self.leave_one_out_factors
        coefficients = self.eigenvectors @ rotated_solutions[np.argmin(np.vecdot(errors, errors))]
        return coefficients, target - coefficients @ self.design


def fit_if_significant(
    design: Array, target: Array, min_explained_fraction: float
) -> tuple[Array | None, Array]:
    """Return the coefficients and the residual of a ridge fit, or (None, `target`) if it explains too little.

    The fit must explain `min_explained_fraction` of the target's mean square, beyond what chance would.
    """
    coefficients, residual = Ridge(design, min_penalty=_MIN_OPTIONAL_FIT_PENALTY).fit(target)
    noise_threshold = _SPURIOUS_DEGREES_OF_FREEDOM * len(design) / len(target)
    max_residual_fraction = 1 - min_explained_fraction - noise_threshold
    if compute_rms(residual) ** 2 < max_residual_fraction * compute_rms(target) ** 2:
        return coefficients, residual
    return None, target
