"""Invert a measurement update for any observation coefficient: the state before it, and its total cost.

Means are measured from `q*` before the observation, in units of `√R*` before it. Observations are in units
of the noise's standard deviation. An observation with the coefficient `g` then adds `g²` to `P = 1/R`, and
`g · innovation` to `m = q/R`. "Source" refers to the grid before the observation, and "target" to the grid
after it.
"""

import math
from typing import NamedTuple

from hjb.numerics.jit import helper, inlined
from hjb.numerics.optimization import clip
from hjb.pde.ghost_cells import GHOST_WIDTH, count_cells
from hjb.pde.interpolation import interpolate_grid
from hjb.solvers.moving_grid.geometry.coordinate_map import (
    CoordinateMap,
    compute_row_fraction,
    compute_row_span,
    evaluate_basis,
)
from hjb.solvers.moving_grid.measurement.learning import compute_observation_cost
from hjb.typing import Array

EXTRAPOLATION_FRACTION = 0.2  # how far κ is extrapolated beyond the source grid, as a fraction of its side
# At a distance `d` beyond the grid, as a fraction of its side, κ rises by `d · (slope + curvature · d)`. That
# is about as steep as κ is at the edge of the grid.
_EXTRAPOLATION_SLOPE = 5.5
_EXTRAPOLATION_CURVATURE = 6
_MIN_PRECISION = 1e-300


class ScaledObservation(NamedTuple):
    """An observation, and the cost of explaining it with another coefficient `g`.

    That costs `weight · (g − coefficient)²`, and changes the innovation to
    `innovation − (g − coefficient) · reference_mean`.
    """

    coefficient: float  # of the reference model
    innovation: float  # of the reference filter
    reference_mean: float  # `q* / √R*`: unlike the other means, not relative to `q*`
    weight: float
    likelihood_weight: float  # of the observation's negative log-likelihood: zero without learning


class UpdateProblem(NamedTuple):
    """The source grid's geometry, and the observation to apply to it."""

    coordinate_map: CoordinateMap
    cell_count: int
    observation: ScaledObservation
    search_radius: float  # a coefficient further than this from the reference costs too much to matter
    min_cost: float  # the least total cost, which is subtracted from the result


class SourceRow(NamedTuple):
    """The row of the source grid that one coefficient maps to a given target row.

    Its column `i` lies at `y = source_start + source_spacing · i` before the observation, and at
    `y = target_start + target_spacing · i` after it.
    """

    coefficient: float
    row: float
    sqrt_precision_ratio: float
    source_start: float
    source_spacing: float
    target_start: float
    target_spacing: float


@helper
def build_source_row(
    problem: UpdateProblem, coefficient: float, source_v: float, target_precision: float
) -> SourceRow:
    """Return the source row at `source_v`, whose precision after the observation is `target_precision`."""
    observation = problem.observation
    basis = evaluate_basis(source_v)
    source_start, source_spacing = compute_row_span(problem.coordinate_map, basis, problem.cell_count)
    row = compute_row_fraction(problem.coordinate_map.rows, source_v) * (problem.cell_count - 1)

    innovation = observation.innovation - (coefficient - observation.coefficient) * observation.reference_mean
    # `y = (m − P q*) / √P`, in which `q*` is the reference filter's mean after the observation.
    reference_term = (
        target_precision * observation.coefficient * observation.innovation / (1 + observation.coefficient**2)
    )
    sqrt_target_precision = math.sqrt(target_precision)
    target_start = (
        source_start * basis.sqrt_precision_ratio + coefficient * innovation - reference_term
    ) / sqrt_target_precision
    target_spacing = source_spacing * basis.sqrt_precision_ratio / sqrt_target_precision
    return SourceRow(
        coefficient,
        row,
        basis.sqrt_precision_ratio,
        source_start,
        source_spacing,
        target_start,
        target_spacing,
    )


@helper
def find_source_row(problem: UpdateProblem, coefficient: float, target_precision: float) -> SourceRow:
    """Return the source row that `coefficient` maps to `target_precision`."""
    source_precision = max(target_precision - coefficient * coefficient, _MIN_PRECISION)
    return build_source_row(problem, coefficient, math.log(source_precision), target_precision)


@helper
def find_coefficient_range(
    problem: UpdateProblem, target_precision: float, sign: float
) -> tuple[float, float]:
    """Return the coefficients of one `sign` that map some source row to `target_precision`, as an interval.

    The interval is empty, with its ends reversed, if none is within the search radius.
    """
    rows = problem.coordinate_map.rows
    v_margin = EXTRAPOLATION_FRACTION * (rows.high - rows.low)
    min_magnitude = math.sqrt(max(target_precision - math.exp(rows.high + v_margin), 0.0))
    max_magnitude = math.sqrt(max(target_precision - math.exp(rows.low - v_margin), 0.0))
    low = min_magnitude if sign > 0 else -max_magnitude
    high = max_magnitude if sign > 0 else -min_magnitude
    reference = problem.observation.coefficient
    return max(low, reference - problem.search_radius), min(high, reference + problem.search_radius)


@inlined
def compute_update_cost(observation: ScaledObservation, source: SourceRow, column: float) -> float:
    """Return the cost of the coefficient of `source`, plus the weighted likelihood cost at `column`."""
    change = source.coefficient - observation.coefficient
    cost = observation.weight * change * change
    if observation.likelihood_weight:
        innovation = observation.innovation - change * observation.reference_mean
        y = source.source_start + source.source_spacing * column
        likelihood_cost = compute_observation_cost(
            source.coefficient, innovation, y, source.sqrt_precision_ratio
        )
        cost += observation.likelihood_weight * likelihood_cost
    return cost


@helper
def compute_total_cost(
    values: Array, observation: ScaledObservation, source: SourceRow, column: float, use_weno: bool
) -> float:
    """Return κ at `column` of `source`, plus `compute_update_cost`. Far beyond the grid it is infinite.

    κ is interpolated bilinearly, which is cheaper, unless `use_weno`.
    """
    last_index = count_cells(values) - 1.0
    nearest_row = clip(source.row, 0.0, last_index)
    nearest_column = clip(column, 0.0, last_index)
    distance = (abs(nearest_row - source.row) + abs(nearest_column - column)) / last_index
    if not distance < 2 * EXTRAPOLATION_FRACTION:
        return math.inf
    if use_weno:
        value = interpolate_grid(values, nearest_row, nearest_column)
    else:
        j = int(nearest_row) + GHOST_WIDTH
        i = int(nearest_column) + GHOST_WIDTH
        row_fraction = nearest_row % 1
        column_fraction = nearest_column % 1
        on_row = values[j, i] + column_fraction * (values[j, i + 1] - values[j, i])
        on_next_row = values[j + 1, i] + column_fraction * (values[j + 1, i + 1] - values[j + 1, i])
        value = on_row + row_fraction * (on_next_row - on_row)
    extrapolation = distance * (_EXTRAPOLATION_SLOPE + _EXTRAPOLATION_CURVATURE * distance)
    return value + extrapolation + compute_update_cost(observation, source, column)
