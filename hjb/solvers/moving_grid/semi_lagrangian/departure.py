"""Find the departure point of a semi-Lagrangian step: the state from which a cell is cheapest to reach.

After a precise observation `{κ ≤ 1}` is tiny or thin, and a search over controls would miss it. So the search
is over the segments between adjacent rows of the old grid. On each, a quadratic model proposes a departure
point, and the interpolated κ decides between the proposals.

The `transition` module defines the flow, its exponent `A`, and the scaled controls `a` and `b`. `rows` is an
array of `ROW_SUMMARY` records.
"""

import math
from typing import NamedTuple

from hjb.filtering.riccati import Gaussian
from hjb.numerics.jit import helper, inlined
from hjb.numerics.optimization import clip
from hjb.pde.ghost_cells import GHOST_WIDTH, MAX_VALUE
from hjb.solvers.moving_grid.scheme.dynamics import MAX_SCALED_CONTROL
from hjb.solvers.moving_grid.semi_lagrangian.segment_problem import (
    Affine,
    SegmentPoint,
    SegmentProblem,
    evaluate_affine,
    solve_segment_problem,
    transform_affine,
)
from hjb.solvers.moving_grid.semi_lagrangian.transition import (
    ControlCost,
    TransitionStep,
    compute_constant_cost,
    compute_flow,
)
from hjb.typing import Array

_MAX_ITERATION_COUNT = 5
_EXPONENT_TOLERANCE = 0.03  # a larger change in the flow's exponent `A` requires a new linearisation
_COST_TOLERANCE = 0.003  # the expected decrease in cost that justifies another iteration
_MAX_REFINED_COST = 1.5  # larger values hardly affect the set


class SegmentRange(NamedTuple):
    """An inclusive range of segments. Segment `i` lies between the rows `i` and `i + 1`."""

    first: int
    last: int


class Departure(NamedTuple):
    """A departure point on the old grid, with the controls that take it to a cell of the new grid."""

    segment: int
    fraction: float  # of the way from the row `segment` to the next
    column: float
    a: float
    b: float
    extrapolation: float  # the increase in κ beyond the first or last column
    total_cost: float  # with κ interpolated bilinearly
    # The quadratic model of κ along a row is `minimum + residual²`.
    residual_shift: float  # the shift of the residual that gives the model the gradient of κ at this point
    residual_per_a: float  # the derivative of the residual with respect to `a`


class Linearization(NamedTuple):
    """The backward flow from one cell, to first order in `a`. The departure point has the variance `R`."""

    mean: float  # `q − q*` at departure is `mean + mean_per_a · a`
    mean_per_a: float
    b: float  # the control `b` is `b + b_per_a · a + (b_per_variance + b_per_both · a) · R`
    b_per_a: float
    b_per_variance: float
    b_per_both: float


@inlined
def create_guess(segment: int, a: float) -> Departure:
    """Return a starting point for `find_departure`. Its cost is infinite."""
    return Departure(segment, 0.0, 0.0, a, 0.0, 0.0, math.inf, 0.0, 0.0)


@inlined
def bracket_segments(start: int, end: int, row_count: int) -> SegmentRange:
    """Return the segments from `start` to `end`, in either order, and one more on each side."""
    return SegmentRange(max(min(start, end) - 1, 0), min(max(start, end) + 1, row_count - 2))


@helper
def find_departure(
    values: Array,
    rows: Array,
    transition: TransitionStep,
    arrival: Gaussian,
    guess: Departure,
    segments: SegmentRange,
) -> Departure:
    """Return the cheapest departure point for `arrival`, whose mean is measured from `q*`.

    The search starts with `segments`, and continues beyond them while the cost decreases.
    """
    best = create_guess(guess.segment, guess.a)
    residual_shift = 0.0
    for _ in range(_MAX_ITERATION_COUNT):
        flow = _linearize_flow(transition, arrival, guess.a)
        previous_cost = best.total_cost
        for index in range(segments.first - 1, segments.last + 1):
            # The guess comes first: its cost prunes many of the other segments.
            is_guess = index < segments.first
            if is_guess or index != guess.segment:
                segment = guess.segment if is_guess else index
                threshold = math.inf if is_guess else min(best.total_cost, MAX_VALUE)
                candidate = _search_segment(
                    values, rows, transition.cost, flow, segment, residual_shift, threshold
                )
                if candidate.total_cost < best.total_cost:
                    best = candidate

        exponent_change = abs(best.a - guess.a) * transition.a_scale * transition.duration
        neighbors = bracket_segments(best.segment, best.segment, len(rows))
        is_bracketed = segments.first <= neighbors.first and neighbors.last <= segments.last
        segments = neighbors
        guess = best
        if exponent_change > _EXPONENT_TOLERANCE:
            best = create_guess(guess.segment, guess.a)  # its cost is not accurate enough to compare with
        elif not best.total_cost < previous_cost:
            break
        elif is_bracketed:
            if (
                best.total_cost > _MAX_REFINED_COST
                or _predict_cost_decrease(best, residual_shift) < _COST_TOLERANCE
            ):
                break
            residual_shift = best.residual_shift
    return guess


@inlined
def _predict_cost_decrease(departure: Departure, residual_shift: float) -> float:
    """Return the expected decrease in cost from replacing `residual_shift` by that of `departure`."""
    sensitivity = departure.residual_per_a**2
    return (departure.residual_shift - residual_shift) ** 2 * sensitivity / (1 + sensitivity)


@inlined
def _linearize_flow(transition: TransitionStep, arrival: Gaussian, a: float) -> Linearization:
    flow = compute_flow(transition, a)
    exponent_per_a = transition.a_scale * transition.duration
    mean = (arrival.mean - flow.mean_shift) / flow.growth
    mean_per_a = -exponent_per_a * (transition.start.mean + mean)

    inverse_gain = 1 / (flow.noise_gain * transition.b_scale)
    # The derivative of `log(noise_gain)` with respect to `A` is `1 + A/3`, to first order in `A`.
    log_gain_per_a = exponent_per_a * (1 + flow.exponent / 3)
    b = arrival.variance * inverse_gain - transition.interval.beta / transition.b_scale
    b_per_a = -arrival.variance * inverse_gain * log_gain_per_a
    b_per_variance = -flow.growth * flow.growth * inverse_gain
    b_per_both = b_per_variance * (2 * exponent_per_a - log_gain_per_a)
    return Linearization(
        mean - mean_per_a * a,
        mean_per_a,
        b - b_per_a * a,
        b_per_a,
        b_per_variance - b_per_both * a,
        b_per_both,
    )


@inlined
def _search_segment(
    values: Array,
    rows: Array,
    cost: ControlCost,
    flow: Linearization,
    segment: int,
    residual_shift: float,
    threshold: float,
) -> Departure:
    """Return the best departure point on `segment`, or an infinite cost if none can beat `threshold`."""
    lower = rows[segment]
    upper = rows[segment + 1]
    b = Affine(
        flow.b + flow.b_per_variance * lower.variance,
        flow.b_per_variance * (upper.variance - lower.variance),
        flow.b_per_a + flow.b_per_both * (lower.variance + upper.variance) / 2,
    )
    if _is_over_budget(cost, b, threshold - min(lower.minimum, upper.minimum)):
        return create_guess(segment, 0.0)

    lower_column = (flow.mean - lower.first_shift) * lower.inverse_spacing
    upper_column = (flow.mean - upper.first_shift) * upper.inverse_spacing
    column_per_a = flow.mean_per_a * (lower.inverse_spacing + upper.inverse_spacing) / 2
    column = Affine(lower_column, upper_column - lower_column, column_per_a)
    offset = Affine(
        lower_column - lower.center, column.per_fraction - upper.center + lower.center, column_per_a
    )
    # The minimiser lies on the same side of the row's centre as the cheapest controls do.
    cheapest_a = (
        (cost.correlation - b.per_a)
        * evaluate_affine(b, SegmentPoint(0.5, 0.0))
        / _compute_squared_b_scale(cost, b)
    )
    if evaluate_affine(offset, SegmentPoint(0.5, cheapest_a)) < 0:
        inverse_width = (lower.left_inverse_width + upper.left_inverse_width) / 2
    else:
        inverse_width = (lower.right_inverse_width + upper.right_inverse_width) / 2
    mean_residual = transform_affine(offset, inverse_width, 0.0)
    point, control_cost = _minimize_model(
        cost, upper.minimum - lower.minimum, transform_affine(mean_residual, 1.0, residual_shift), b
    )
    position = evaluate_affine(column, point)
    if not math.isfinite(position):
        return create_guess(segment, 0.0)

    # Beyond the first or last column, κ continues along the row's parabola.
    clipped = clip(position, 0.0, len(rows) - 1.0)
    residual = evaluate_affine(mean_residual, point)
    excess = (position - clipped) * inverse_width
    extrapolation = max(excess * (2 * residual - excess), 0.0)
    initial_cost, gradient = _interpolate_bilinearly(values, segment, point.fraction, clipped)
    return Departure(
        segment,
        point.fraction,
        clipped,
        point.a,
        evaluate_affine(b, point),
        extrapolation,
        initial_cost + extrapolation + control_cost,
        gradient / (2 * inverse_width) - residual if excess == 0 else 0.0,
        mean_residual.per_a,
    )


@inlined
def _compute_squared_b_scale(cost: ControlCost, b: Affine) -> float:
    """Return `V` such that the cheapest controls with `b = constant + b.per_a · a` cost `constant² / V`."""
    return 1 + b.per_a * (b.per_a - 2 * cost.correlation)


@inlined
def _is_over_budget(cost: ControlCost, b: Affine, budget: float) -> bool:
    """Return whether a lower bound on the cost of the controls, over the whole segment, exceeds `budget`."""
    middle = evaluate_affine(b, SegmentPoint(0.5, 0.0))
    half_range = abs(b.per_fraction) / 2
    if max(abs(middle) - half_range, 0.0) ** 2 >= budget * _compute_squared_b_scale(cost, b):
        return True
    half_range += abs(b.per_a) * MAX_SCALED_CONTROL
    below = (cost.bounds.b_low - middle - half_range) * cost.low_weight
    above = (middle - half_range - cost.bounds.b_high) * cost.high_weight
    return max(max(below, above), 0.0) ** 2 > budget


@inlined
def _minimize_model(
    cost: ControlCost, slope: float, mean_residual: Affine, b: Affine
) -> tuple[SegmentPoint, float]:
    """Return the minimiser of `slope · fraction + mean_residual²` plus the control cost, and that cost."""
    bounds = cost.bounds
    noise_residual = transform_affine(
        Affine(b.constant, b.per_fraction, b.per_a - cost.correlation), cost.noise_weight, 0.0
    )
    residuals = (mean_residual, noise_residual, Affine(0.0, 0.0, 1.0))
    point = solve_segment_problem(SegmentProblem(slope, residuals, bounds.a_low, bounds.a_high))
    unconstrained_b = evaluate_affine(b, point)
    bound = clip(unconstrained_b, bounds.b_low, bounds.b_high)
    if bound == unconstrained_b:
        return point, point.a**2 + evaluate_affine(noise_residual, point) ** 2

    # The problem is convex, so the average of `b` is on the bound that it violated.
    noise_residual = transform_affine(
        b, cost.low_weight if unconstrained_b < bound else cost.high_weight, -bound
    )
    coupling = cost.correlation / cost.average_variance
    a_weight = math.sqrt(1 + cost.correlation * coupling)  # completing the square in `compute_constant_cost`
    residuals = (mean_residual, noise_residual, Affine(-coupling * bound / a_weight, 0.0, a_weight))
    point = solve_segment_problem(SegmentProblem(slope, residuals, bounds.a_low, bounds.a_high))
    return point, compute_constant_cost(cost, point.a, bound) + evaluate_affine(noise_residual, point) ** 2


@inlined
def _interpolate_bilinearly(
    values: Array, row: int, row_fraction: float, column: float
) -> tuple[float, float]:
    """Return the interpolated value, and its derivative with respect to the column."""
    j = row + GHOST_WIDTH
    i = int(column) + GHOST_WIDTH
    left = values[j, i] + row_fraction * (values[j + 1, i] - values[j, i])
    right = values[j, i + 1] + row_fraction * (values[j + 1, i + 1] - values[j, i + 1])
    return left + (column - int(column)) * (right - left), right - left
