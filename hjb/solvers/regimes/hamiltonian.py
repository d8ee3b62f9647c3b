"""The Hamiltonian of a chain, as a batch function for `hjb.pde`.

The control `r` multiplies the jump rate `λ_ij`, at the cost `γ_ij(r) = weight_ij (r − 1)² / min(r, 1)`.
With the slopes `s_j = ∂κ/∂δ_j` and `s_0 = −Σ s_j`, and the reference flux `F_ij = λ_ij p*_i / p*_j`,

    ℋ = Σ_{i≠j} sup_r {r A_ij − γ_ij(r)} − (s_j F_ij − s_i λ_ij),    A_ij = s_j F_ij e^{δ_i − δ_j} − s_i λ_ij
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hjb.filtering.wonham import SERIES_TERM_COUNT
from hjb.numerics.jit import as_runtime_int, inlined, kernel
from hjb.pde.jit_callbacks import unpack_batch
from hjb.typing import Array

MAX_LOG_ODDS = 300.0  # the largest |δ| whose exponentials do not overflow in a product
_SQUARING_COUNT = 9
_EXP_SCALE = 2**_SQUARING_COUNT

# The layout of the batch function's float64 `parameters`. With two regimes, the third's entries are zero.
PARAMETERS = np.dtype(
    [
        ("rates", "f8", (3, 3)),  # λ
        ("fluxes", "f8", (3, 3)),  # F at t = 0
        ("weights", "f8", (3, 3)),  # normalised; zero marks a known rate
        ("affine_map", "f8", (3, 3)),  # δ_j = affine_map[j] · (x, y, 1)
        ("slope_map", "f8", (3, 2)),  # s_j = slope_map[j] · (p, q)
        # p*_j(t) / p*_j(0) up to a common factor, as polynomial coefficients by power of t and regime.
        ("growth_series", "f8", (SERIES_TERM_COUNT, 3)),
        ("max_flux", "f8"),  # the limit on a controlled flux
        ("regime_count", "f8"),
    ]
)
PARAMETER_COUNT = PARAMETERS.itemsize // np.dtype("f8").itemsize


class _JumpCoefficients(NamedTuple):
    """The coefficients of the jumps from one regime to another, at one time."""

    rate: float
    flux: float
    weight: float
    inverse_weight: float  # zero for a known rate


@inlined
def _approximate_exp(x: float) -> float:
    """Return `exp(x)` by a Taylor series and repeated squaring, which vectorise where `math.exp` does not."""
    x = min(max(x, -MAX_LOG_ODDS), MAX_LOG_ODDS) / _EXP_SCALE
    series = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720 + x / 5040))))))
    result = 1 + series
    for _ in range(_SQUARING_COUNT):
        result *= result
    return result


@inlined
def _evaluate_growth(series: Array, t: float) -> tuple[float, float, float]:
    """Evaluate the polynomial of each regime by Horner's rule."""
    growth0 = growth1 = growth2 = 0.0
    for power in range(SERIES_TERM_COUNT - 1, -1, -1):
        growth0 = growth0 * t + series[power, 0]
        growth1 = growth1 * t + series[power, 1]
        growth2 = growth2 * t + series[power, 2]
    return growth0, growth1, growth2


@inlined
def _load_jump(
    record: Any, source: int, target: int, growth: tuple[float, float, float]
) -> _JumpCoefficients:
    weight = record["weights"][source, target]
    flux = record["fluxes"][source, target] * growth[source] / growth[target]
    return _JumpCoefficients(record["rates"][source, target], flux, weight, 1 / weight if weight else 0.0)


@inlined
def _evaluate_term(
    jump: _JumpCoefficients, odds_ratio: float, source_slope: float, target_slope: float, max_flux: float
) -> float:
    """Return the term of ℋ for the jumps from regime `i` to `j`, where `odds_ratio = e^{δ_i − δ_j}`.

    Far from the reference filter a flux is huge, so `r` is restricted to keep it below `max_flux`.
    """
    rate, flux, weight, inverse_weight = jump
    coefficient = target_slope * flux * odds_ratio - source_slope * rate  # A_ij
    scaled = coefficient * inverse_weight
    # The optimal 1 / r is √(1 − A / weight) for a negative A, and 1 / (1 + A / (2 weight)) for a positive.
    inverse_r = math.sqrt(1 - min(scaled, 0.0)) / (1 + max(scaled, 0.0) / 2)
    inverse_r = max(inverse_r, (flux * odds_ratio + rate) / max_flux)
    r = 1 / inverse_r
    cost = weight * (r - 1) ** 2 * max(inverse_r, 1.0)
    return r * coefficient - cost - (target_slope * flux - source_slope * rate)


@kernel
def evaluate_hamiltonian(t: float, x: float, batch: Array, count: int, parameters: Array) -> None:
    """Evaluate ℋ on a batch. With two regimes, the only coordinate is `y`."""
    y, p, q, out = unpack_batch(batch)
    # The loops vectorise only if they read every parameter from a local variable.
    record = parameters.view(PARAMETERS)[0]
    affine_map = record["affine_map"]
    slope_map = record["slope_map"]
    max_flux = record["max_flux"]
    growth = _evaluate_growth(record["growth_series"], t)
    regime0 = as_runtime_int(0)
    regime1 = as_runtime_int(1)
    regime2 = as_runtime_int(2)

    jump01 = _load_jump(record, regime0, regime1, growth)
    jump10 = _load_jump(record, regime1, regime0, growth)
    delta1_x, delta1_y, delta1_offset = _load_triple(affine_map, regime1)
    s1_p = slope_map[1, 0]
    s1_q = slope_map[1, 1]
    if record["regime_count"] == 2:
        for i in range(count):
            odds1 = _approximate_exp(delta1_y * y[i] + delta1_offset)
            s1 = s1_q * q[i]
            term01 = _evaluate_term(jump01, 1 / odds1, -s1, s1, max_flux)
            out[i] = term01 + _evaluate_term(jump10, odds1, s1, -s1, max_flux)
        return

    jump02 = _load_jump(record, regime0, regime2, growth)
    jump20 = _load_jump(record, regime2, regime0, growth)
    jump12 = _load_jump(record, regime1, regime2, growth)
    jump21 = _load_jump(record, regime2, regime1, growth)
    delta2_x, delta2_y, delta2_offset = _load_triple(affine_map, regime2)
    s2_p = slope_map[2, 0]
    s2_q = slope_map[2, 1]
    for i in range(count):
        odds1 = _approximate_exp(delta1_x * x + delta1_y * y[i] + delta1_offset)
        odds2 = _approximate_exp(delta2_x * x + delta2_y * y[i] + delta2_offset)
        inverse_odds1 = 1 / odds1
        inverse_odds2 = 1 / odds2
        s1 = s1_p * p[i] + s1_q * q[i]
        s2 = s2_p * p[i] + s2_q * q[i]
        s0 = -s1 - s2
        term01 = _evaluate_term(jump01, inverse_odds1, s0, s1, max_flux)
        term10 = _evaluate_term(jump10, odds1, s1, s0, max_flux)
        term02 = _evaluate_term(jump02, inverse_odds2, s0, s2, max_flux)
        term20 = _evaluate_term(jump20, odds2, s2, s0, max_flux)
        term12 = _evaluate_term(jump12, odds1 * inverse_odds2, s1, s2, max_flux)
        term21 = _evaluate_term(jump21, odds2 * inverse_odds1, s2, s1, max_flux)
        out[i] = (term01 + term10) + (term02 + term20) + (term12 + term21)


@inlined
def _load_triple(matrix: Array, row: int) -> tuple[float, float, float]:
    return matrix[row, 0], matrix[row, 1], matrix[row, 2]
