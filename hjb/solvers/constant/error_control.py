"""Control a segment's two errors: that of interpolating the filters, and that of missing a global maximum."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hjb.errors import SolverError
from hjb.expectations.objective import Aversion, build_queries
from hjb.expectations.payoffs import identity
from hjb.filtering.likelihood import ObservationSteps
from hjb.numerics.refinement import (
    Difference,
    SequenceController,
    estimate_band_error,
    refine_until_converged,
)
from hjb.solvers.constant.family import ConstantFamily
from hjb.solvers.constant.filter_table import (
    COST,
    MEAN,
    STENCIL_WIDTH,
    VARIANCE,
    TableAxis,
    compute_table_positions,
)
from hjb.solvers.constant.history import ConstantSegment
from hjb.solvers.constant.parameter_space import ALPHA, BETA, COORDINATE_COUNT, PRIOR_MEAN
from hjb.typing import Array

MAX_EXACT_STEP_COUNT = 16  # filtering this many steps takes no longer than interpolating in a table
_TEST_TIME_COUNT = 6  # in each segment, at which the errors are measured
_TOLERANCE_FRACTION = 0.25  # allowed for each of the two errors
_START_MULTIPLIERS = (1, 2, 4, 8, 16)
_MIN_SEARCH_ERROR = 1e-6  # the accuracy of the local searches themselves
_MIN_WIDTH_FRACTION = 0.05  # of the band over `κ ≤ k`

_MAX_NODE_COUNT = 60_000
_TYPICAL_SPACING = 0.3  # of the table's nodes, which usually gives `_TYPICAL_ERROR`
_TYPICAL_ERROR = 2.5e-4
_PADDING = 0.15  # of the sample's range on each axis, by which the table extends beyond it
_MIN_PADDING = 0.03  # a table with less is widened
_MAX_WIDENING_COUNT = 3


class _TableFit(NamedTuple):
    """A segment, its family at the test times, and the error of its table."""

    segment: ConstantSegment
    family: ConstantFamily
    error: float


def select_even_rows(row_count: int, max_count: int) -> Array:
    """Return up to `max_count` evenly spaced indices below `row_count`, including the first and the last."""
    return np.unique(np.linspace(0, row_count - 1, max_count).round().astype(int))


def refine_segment(
    segment: ConstantSegment, steps: ObservationSteps, aversion: Aversion, tolerance: float
) -> tuple[ConstantSegment, float]:
    """Return the segment with a table and enough starts to meet `tolerance`, and its estimated error."""
    rows = select_even_rows(len(segment.times), _TEST_TIME_COUNT)
    tolerance = _TOLERANCE_FRACTION * tolerance
    if segment.step_counts[-1] > MAX_EXACT_STEP_COUNT and len(segment.times) > 2 * _TEST_TIME_COUNT:
        fit = _fit_table(segment, steps, rows, aversion, tolerance)
    else:
        fit = _TableFit(segment, segment.create_family(steps, rows), 0.0)

    def compute_bands_at(multiplier: int) -> Array:
        if multiplier == fit.segment.start_multiplier:
            return _compute_bands(fit.family, aversion)
        return _compute_bands(
            replace(fit.segment, start_multiplier=multiplier).create_family(steps, rows), aversion
        )

    def estimate_difference(coarse: Array, fine: Array) -> Difference:
        # A model attains every bound, so it is no error if fewer starts happen to find a wider band.
        union = np.array([np.minimum(coarse[0], fine[0]), np.maximum(coarse[1], fine[1])])
        return Difference(float(estimate_band_error(coarse, union, _compute_widths(fit.family, fine)).max()))

    controller = SequenceController(
        _START_MULTIPLIERS,
        tolerance,
        f"near t = {segment.times[0]:g} the bounds have too many local optima among constant parameters: "
        "raise the penalty's weights, or the tolerance",
    )
    convergence = refine_until_converged(compute_bands_at, estimate_difference, controller)
    error = fit.error + max(convergence.estimate.difference, _MIN_SEARCH_ERROR)
    return replace(fit.segment, start_multiplier=convergence.coarse_resolution), error


def _compute_bands(family: ConstantFamily, aversion: Aversion) -> Array:
    """Return the bounds on the signal minus the reference filter's mean, by side, band and time.

    The lower side is first. The first band is over `κ ≤ k`. A finite exponent adds its own as a second.
    """
    time_count = len(family.mean)
    time_indices = np.tile(np.arange(time_count), 2)
    signs = np.repeat([-1.0, 1.0], time_count)
    aversions = [aversion] if aversion.is_constraint else [aversion._replace(exponent=math.inf), aversion]
    queries = np.concatenate(
        [
            build_queries(family.cutoff, band_aversion, time_indices, signs, family.mean[time_indices])
            for band_aversion in aversions
        ]
    )
    values = family.build_functional(identity).find_suprema(queries)["value"]
    return (queries["weight"] * values).reshape(len(aversions), 2, time_count).swapaxes(0, 1)


def _compute_widths(family: ConstantFamily, bands: Array) -> Array:
    """Return the narrowest band's width at each time, with a floor for a band that has nearly closed."""
    lower, upper = bands
    widths = upper - lower
    floor = _MIN_WIDTH_FRACTION * widths[0] + 1e-5 * np.sqrt(family.variance) + 1e-9 * np.abs(family.mean)
    return np.maximum(widths.min(axis=0), floor)


def _fit_table(
    segment: ConstantSegment, steps: ObservationSteps, rows: Array, aversion: Aversion, tolerance: float
) -> _TableFit:
    """Widen a table until it covers the set, and refine it until it matches the exact filters at `rows`."""
    lower, upper = _estimate_table_range(segment, steps, rows)
    scales = segment.region.scales
    max_ratio_position = upper[-1]
    is_ratio_free = scales[BETA] or (scales[BETA:PRIOR_MEAN].any() and max_ratio_position > 0)
    is_free = bool(scales[ALPHA]), bool(is_ratio_free)
    spacing = _TYPICAL_SPACING * (tolerance / _TYPICAL_ERROR) ** (1 / STENCIL_WIDTH)
    widening_count = 0
    while True:
        axes = [_build_axis(*limits, spacing) for limits in zip(lower, upper, is_free, strict=True)]
        if math.prod(axis.node_count for axis in axes) > _MAX_NODE_COUNT:
            raise SolverError(
                f"near t = {segment.times[0]:g} the filters vary too fast with the constant parameters: "
                "raise the penalty's weights or the tolerance, or select only a few times with times="
            )
        segment = segment.with_table(steps, *axes)
        family = segment.create_family(steps, rows)

        required_lower, required_upper = _compute_table_range(family.sample.points, _MIN_PADDING)
        is_too_narrow = ((required_lower < lower - 1e-9) | (required_upper > upper + 1e-9)).any()
        if is_too_narrow and widening_count < _MAX_WIDENING_COUNT:
            padded_lower, padded_upper = _compute_table_range(family.sample.points, _PADDING)
            lower = np.minimum(lower, padded_lower)
            upper = np.maximum(upper, padded_upper)
            widening_count += 1
            continue

        error = _estimate_table_error(family, aversion)
        if error <= tolerance:
            return _TableFit(segment, family, error)
        free_spacings = [
            axis.spacing for axis, is_axis_free in zip(axes, is_free, strict=True) if is_axis_free
        ]
        if not free_spacings:
            raise SolverError("rounding error alone exceeds the tolerance: raise it, or strengthen the prior")
        # The interpolation error is of the order of the stencil's width in the spacing.
        reduction = min(max(0.85 * (tolerance / error) ** (1 / STENCIL_WIDTH), 0.4), 0.8)
        spacing = min(spacing, max(free_spacings)) * reduction


def _estimate_table_range(
    segment: ConstantSegment, steps: ObservationSteps, rows: Array
) -> tuple[Array, Array]:
    """Return the range on each axis that covers the modes, and the set at the first and last of `rows`."""
    if not segment.space.learning:  # the set is the same at every time, so no data need be filtered
        segment = replace(
            segment,
            step_counts=np.zeros_like(segment.step_counts),
            forecast_durations=np.zeros_like(segment.forecast_durations),
        )
    sampled_points = segment.create_family(steps, rows[[0, -1]]).sample.points
    points = [array.reshape(-1, COORDINATE_COUNT) for array in (sampled_points, segment.modes)]
    return _compute_table_range(np.concatenate(points), _PADDING)


def _compute_table_range(points: Array, padding: float) -> tuple[Array, Array]:
    """Return the lower and upper positions of `points` on each axis, extended by the fraction `padding`."""
    positions = compute_table_positions(points).reshape(-1, 2)
    lower = np.nanmin(positions, axis=0)
    upper = np.nanmax(positions, axis=0)
    return lower - padding * (upper - lower), upper + padding * (upper - lower)


def _build_axis(lower: float, upper: float, is_free: bool, max_spacing: float) -> TableAxis:
    if not is_free:
        return TableAxis(float(lower + upper) / 2, 1.0, 1)
    width = max(upper - lower, 1e-6)
    node_count = max(math.ceil(width / max_spacing) + 1, STENCIL_WIDTH + 1)
    return TableAxis(float(lower), float(width / (node_count - 1)), node_count)


def _estimate_table_error(family: ConstantFamily, aversion: Aversion) -> float:
    """Return the largest difference between the interpolated and the exact filters of the sampled models.

    A mean or a standard deviation is compared with the band's width, and κ with `k`.
    """
    points = family.sample.points
    interpolated = family.sample.outputs
    time_indices = np.repeat(np.arange(len(points)), points.shape[1])
    exact = family.search.with_exact_filters().evaluate_points(
        time_indices, points.reshape(-1, COORDINATE_COUNT)
    )
    exact = exact.reshape(interpolated.shape)
    widths = _compute_widths(family, _compute_bands(family, aversion))

    mean_errors = np.abs(exact[..., MEAN] - interpolated[..., MEAN]).max(axis=1) / widths
    deviations = np.sqrt(interpolated[..., VARIANCE])
    deviation_errors = np.abs(np.sqrt(exact[..., VARIANCE]) - deviations).max(axis=1)
    deviation_errors /= widths + np.ptp(deviations, axis=1)
    # A difference that all models share does not change κ, which is measured from the least cost.
    kappa_errors = np.ptp(exact[..., COST] - interpolated[..., COST], axis=1) / min(
        aversion.k / family.cutoff, 1
    )
    return float(np.nan_to_num([mean_errors, deviation_errors, kappa_errors], nan=math.inf).max())
