"""Godunov's numerical Hamiltonian for any H, by global search.

    Ĥ = ext_{p ∈ [p⁻, p⁺]} ext_{q ∈ [q⁻, q⁺]} H(p, q)

Along each axis, `ext` is the minimum between the one-sided slopes if the backward slope is at most the
forward one, and otherwise the maximum. The search scans the interval, and refines each local extremum by
golden-section search, which needs no smoothness.
"""

import math
from collections.abc import Callable

from hjb.numerics.jit import helper
from hjb.pde.jit_callbacks import RowCallback, evaluate_point
from hjb.pde.slopes import OneSidedSlopes

_GOLDEN_FRACTION = (3 - math.sqrt(5)) / 2
_MAX_ITERATION_COUNT = 60
_SCAN_INTERVAL_COUNT = 32  # over the range of slopes on the grid

# `function(callback, y, slope, other_slopes)`, where `other_slopes` belong to the other axis.
type SlopeFunction = Callable[[RowCallback, float, float, OneSidedSlopes], float]
type ExtremumSearch = Callable[[RowCallback, float, OneSidedSlopes, OneSidedSlopes], float]


def _create_extremum_search(function: SlopeFunction) -> ExtremumSearch:
    """Return a helper that applies `ext` along one axis to `function`.

    `function` is captured at import, because a jitted function passed as an argument misses Numba's cache.
    """

    @helper
    def find_extremum(
        callback: RowCallback, y: float, slopes: OneSidedSlopes, other_slopes: OneSidedSlopes
    ) -> float:
        backward, forward, grid_range = slopes
        is_minimum = backward <= forward
        sign = 1.0 if is_minimum else -1.0  # the search minimises `sign * function`
        low = backward if is_minimum else forward
        high = forward if is_minimum else backward
        # The lower bound keeps the steps usable if the interval is far wider than the grid's range.
        scale = max(grid_range.scale, 1e-6 * (high - low))
        center = (grid_range.low + grid_range.high) / 2
        # A sample this far inside each end reveals an extremum between that end and the next sample.
        end_offset = 1e-7 * scale + 1e-13 * max(abs(low), abs(high))

        # The last three samples are `earlier`, `previous` and `slope`.
        earlier = previous = slope = low
        earlier_value = previous_value = best_value = math.inf
        while True:
            value = sign * function(callback, y, slope, other_slopes)
            if math.isnan(value) or math.isnan(slope):
                return math.nan
            if previous > low and previous_value < earlier_value and previous_value <= value:
                bracket = (earlier, previous, slope)
                local_minimum = refine_minimum(
                    callback, y, other_slopes, sign, bracket, previous_value, 1e-3 * end_offset
                )
                best_value = min(best_value, local_minimum)
            best_value = min(best_value, value)
            if slope >= high:
                return sign * best_value

            earlier = previous
            earlier_value = previous_value
            previous = slope
            previous_value = value
            if slope == low:
                step = end_offset
            else:
                # Outside the grid's range of slopes, as at an exploding side, steps grow geometrically.
                step = max(max(scale / _SCAN_INTERVAL_COUNT, end_offset), (abs(slope - center) - scale) / 3)
            slope = min(slope + step, high - end_offset) if slope < high - 2 * end_offset else high

    @helper
    def refine_minimum(
        callback: RowCallback,
        y: float,
        other_slopes: OneSidedSlopes,
        sign: float,
        bracket: tuple[float, float, float],
        best_value: float,
        tolerance: float,
    ) -> float:
        """Minimise `sign * function` by golden-section search. `best_value` is that at `bracket[1]`."""
        low, middle, high = bracket
        for _ in range(_MAX_ITERATION_COUNT):
            if high - low < tolerance:
                break
            longer_side = high - middle if high - middle > middle - low else low - middle
            slope = middle + _GOLDEN_FRACTION * longer_side
            value = sign * function(callback, y, slope, other_slopes)
            if value < best_value:
                if slope > middle:
                    low = middle
                else:
                    high = middle
                middle = slope
                best_value = value
            elif slope > middle:
                high = slope
            else:
                low = slope
        return best_value

    return find_extremum


@helper
def _evaluate_at_fixed_p(callback: RowCallback, y: float, q: float, p: OneSidedSlopes) -> float:
    """Return H at `q` and at the single slope `p.backward`, which equals `p.forward`."""
    return evaluate_point(callback, y, p.backward, q)


_search_over_q = _create_extremum_search(_evaluate_at_fixed_p)


@helper
def _find_extremum_over_q(callback: RowCallback, y: float, p: float, q: OneSidedSlopes) -> float:
    return _search_over_q(callback, y, q, OneSidedSlopes(p, p, q.grid_range))


# `evaluate_godunov(callback, y, p, q)` returns Ĥ for the `OneSidedSlopes` `p` and `q`.
evaluate_godunov = _create_extremum_search(_find_extremum_over_q)
