"""Index functions: scalar functions of X on which a high-dimensional solution may depend.

The term is that of single-index regression, u(x) = link(index(x)). Calling an index with `x` (M, d) returns
its value (M,) and its gradient, which is (M, d), or (1, d) if it is constant.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bsde.forward.paths import compute_column_scales, compute_rms
from bsde.typing import Array

WARP_TERM_COUNT = 4
_MIN_EXPONENT = -40  # keeps exp from returning subnormal numbers, which are slow
_TILT_COUNT = 5  # the candidate tilts are ±1, ±2, …, ±16, divided by the scale of x
_TREND_PENALTY = 1e-6  # the ridge penalty of `fit_linear_trend`, per path
# A trend uses the correlations of X only if d² is at most this many times the number of paths. Otherwise they
# are both expensive and poorly estimated.
_MAX_CORRELATIONS_PER_PATH = 16


@dataclass(frozen=True, eq=False)
class Projection:
    """The linear index `weights` · x."""

    weights: Array

    def __call__(self, x: Array) -> tuple[Array, Array]:
        return x @ self.weights, self.weights[None]


@dataclass(frozen=True)
class Dispersion:
    """Half the sum of squares of the coordinates about their mean."""

    def __call__(self, x: Array) -> tuple[Array, Array]:
        centered = x - x.mean(axis=1, keepdims=True)
        return np.vecdot(centered, centered) / 2, centered


@dataclass(frozen=True)
class Cumulant:
    """The soft maximum log Σ exp(tilt · xⱼ) / tilt, which is a soft minimum if `tilt` is negative.

    Its values for all tilts determine any symmetric function of x.
    """

    tilt: float

    def __call__(self, x: Array) -> tuple[Array, Array]:
        extremum = x.max(axis=1, keepdims=True) if self.tilt > 0 else x.min(axis=1, keepdims=True)
        weights = x - extremum
        weights *= self.tilt
        np.maximum(weights, _MIN_EXPONENT, out=weights)
        np.exp(weights, out=weights)
        total = weights.sum(axis=1, keepdims=True)
        weights /= total
        return (extremum + np.log(total) / self.tilt)[:, 0], weights


type UnwarpedIndex = Projection | Dispersion | Cumulant


class _WarpedCoordinates(NamedTuple):
    """The warp of x and its derivative, with the terms s and w of `WarpedIndex`. All are (M, d)."""

    x: Array
    derivative: Array
    standardized: Array
    bounded: Array


@dataclass(frozen=True, eq=False)
class WarpedIndex:
    """An index of coordinates that have each been transformed by their own smooth function.

    With s = (x − center) / scale and w = tanh(s / 2), the warp is x + scale (c₀ + c₁ s + c₂ w² + c₃ w³).

    Attributes:
        index: The index that is applied to the warped coordinates.
        center: The mean of each coordinate, (d,).
        scale: The standard deviation of each coordinate, (d,).
        coefficients: The coefficients c₀ to c₃ of each coordinate, (4, d).
    """

    index: UnwarpedIndex
    center: Array
    scale: Array
    coefficients: Array

    def __call__(self, x: Array) -> tuple[Array, Array]:
        warped = self._warp_coordinates(x)
        value, gradient = self.index(warped.x)
        return value, gradient * warped.derivative

    def compute_coefficient_jacobian(self, x: Array) -> Array:
        """Return the derivative (4 d, M) of the value with respect to the flattened coefficients."""
        warped = self._warp_coordinates(x)
        _, index_gradient = self.index(warped.x)
        gradient = np.broadcast_to(index_gradient * self.scale, x.shape)
        s = warped.standardized
        w = warped.bounded
        return np.hstack([gradient, gradient * s, gradient * w * w, gradient * w * w * w]).T

    def _warp_coordinates(self, x: Array) -> _WarpedCoordinates:
        constant, linear, quadratic, cubic = self.coefficients
        s = (x - self.center) / self.scale
        w = np.tanh(s / 2)
        return _WarpedCoordinates(
            x=x + self.scale * (constant + linear * s + w * w * (quadratic + cubic * w)),
            derivative=1 + linear + w * (quadratic + 1.5 * cubic * w) * (1 - w * w),
            standardized=s,
            bounded=w,
        )


type Index = UnwarpedIndex | WarpedIndex


def generate_symmetric_indices(x: Array) -> Iterator[UnwarpedIndex]:
    """Yield indices that are invariant under permutations of the coordinates, scaled to the sample `x`."""
    yield Projection(np.ones(x.shape[1]))
    yield Dispersion()
    scale = compute_rms(x - x.mean(axis=1, keepdims=True))
    if scale > 0:
        for tilt in 2.0 ** np.arange(_TILT_COUNT):
            yield Cumulant(tilt / scale)
            yield Cumulant(-tilt / scale)


def fit_linear_trend(x: Array, target: Array) -> Projection:
    """Return the projection of `x` that best predicts `target` (M,), of unit norm in standardised units."""
    path_count, dimension = x.shape
    scale = compute_column_scales(x)
    standardized = (x - x.mean(axis=0)) / scale
    slopes = standardized.T @ (target - target.mean())
    if dimension**2 <= _MAX_CORRELATIONS_PER_PATH * path_count:
        gram_matrix = standardized.T @ standardized + _TREND_PENALTY * path_count * np.eye(dimension)
        slopes = np.linalg.solve(gram_matrix, slopes)
    return Projection(slopes / (np.linalg.norm(slopes) or 1.0) / scale)
