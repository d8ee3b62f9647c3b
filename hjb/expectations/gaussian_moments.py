"""Gaussian moments of a piecewise polynomial."""

import math
from typing import NamedTuple

import numpy as np

from hjb.numerics.jit import helper, inlined, kernel, uncounted
from hjb.typing import Array

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_PANEL_WIDTH = 2.0  # standard deviations, over which eight nodes give about nine digits
_DENSITY_FACTOR = 1 / math.sqrt(2 * math.pi)
_MAX_CLOSED_FORM_RATIO = 1e3  # of the deviation to a piece's scale: on a shorter piece the terms cancel


class PiecewisePolynomial(NamedTuple):
    """On `[breakpoints[i], breakpoints[i + 1]]`, a polynomial in `(x − centers[i]) / scales[i]`."""

    breakpoints: Array
    centers: Array
    scales: Array
    coefficients: Array  # by piece, then by increasing power
    is_linear: Array  # by piece
    tail_sigmas: float  # the standard deviations beyond which an expectation omits the tails


@uncounted
def compute_gaussian_moments(
    polynomial: PiecewisePolynomial, mean: float, deviation: float, origin: float
) -> tuple[float, float]:
    """Return `E[φ − origin]` and `E[(φ − origin)²]` for φ = `polynomial`, under `N(mean, deviation²)`."""
    if len(polynomial.is_linear) > 1 or not polynomial.is_linear[0]:
        return _integrate_pieces(polynomial, mean, deviation, origin)
    slope = polynomial.coefficients[0, 1] / polynomial.scales[0]
    value = polynomial.coefficients[0, 0] - origin + slope * (mean - polynomial.centers[0])
    return value, value * value + (slope * deviation) ** 2


@helper
def _integrate_pieces(
    polynomial: PiecewisePolynomial, mean: float, deviation: float, origin: float
) -> tuple[float, float]:
    """Sum the two moments over the pieces: in closed form if linear, and else by Gauss–Legendre quadrature.

    The variable of integration is `z = (x − mean) / deviation`.
    """
    breakpoints = polynomial.breakpoints
    tail_sigmas = polynomial.tail_sigmas
    piece = _find_piece(breakpoints, mean - tail_sigmas * deviation)
    first_moment = 0.0
    second_moment = 0.0
    lower_z = -tail_sigmas
    lower_survival = 1.0
    lower_density = 0.0
    while piece < len(breakpoints) - 1 and lower_z < tail_sigmas:
        upper_z = min((breakpoints[piece + 1] - mean) / deviation, tail_sigmas)
        upper_survival = 0.0
        upper_density = 0.0
        if upper_z < tail_sigmas:
            upper_survival = 0.5 * math.erfc(upper_z / math.sqrt(2))
            upper_density = _DENSITY_FACTOR * math.exp(-0.5 * upper_z * upper_z)
        # The argument of this piece's polynomial is `offset + ratio · z`.
        offset = (mean - polynomial.centers[piece]) / polynomial.scales[piece]
        ratio = deviation / polynomial.scales[piece]
        if polynomial.is_linear[piece] and ratio < _MAX_CLOSED_FORM_RATIO:
            slope = polynomial.coefficients[piece, 1]
            value = polynomial.coefficients[piece, 0] - origin + slope * offset
            z_slope = slope * ratio
            # The integrals of 1, z and z² against the density, over the piece.
            mass = lower_survival - upper_survival
            z_moment = lower_density - upper_density
            z_squared_moment = mass + lower_z * lower_density - upper_z * upper_density
            first_moment += value * mass + z_slope * z_moment
            second_moment += (
                value * (value * mass + 2 * z_slope * z_moment) + z_slope * z_slope * z_squared_moment
            )
        else:
            panel_count = math.ceil((upper_z - lower_z) / _PANEL_WIDTH)
            for panel in range(panel_count):
                half_width = (upper_z - lower_z) / panel_count / 2
                for node in range(len(_NODES)):
                    z = lower_z + half_width * (2 * panel + 1 + _NODES[node])
                    value = _evaluate_piece(polynomial.coefficients, piece, offset + ratio * z) - origin
                    term = value * half_width * _WEIGHTS[node] * _DENSITY_FACTOR * math.exp(-0.5 * z * z)
                    first_moment += term
                    second_moment += term * value
        piece += 1
        lower_z = upper_z
        lower_survival = upper_survival
        lower_density = upper_density
    return first_moment, second_moment


@kernel
def compute_gaussian_expectations(polynomial: PiecewisePolynomial, mean: Array, variance: Array) -> Array:
    """Return the expectation of `polynomial` under each `N(mean[i], variance[i])`."""
    values = np.empty(len(mean))
    for i in range(len(mean)):
        values[i] = compute_gaussian_moments(polynomial, mean[i], math.sqrt(variance[i]), 0.0)[0]
    return values


@inlined
def _find_piece(breakpoints: Array, x: float) -> int:
    """Return the index of the piece that contains `x`, or of the nearest one, by binary search."""
    lower = 0
    upper = len(breakpoints) - 1
    while upper - lower > 1:
        middle = (lower + upper) // 2
        if breakpoints[middle] <= x:
            lower = middle
        else:
            upper = middle
    return lower


@inlined
def _evaluate_piece(coefficients: Array, piece: int, argument: float) -> float:
    value = 0.0
    for power in range(coefficients.shape[1] - 1, -1, -1):
        value = value * argument + coefficients[piece, power]
    return value
