"""κ at the first time: the prior's cost κ₀, sampled on a coordinate map that fits its sublevel set."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from hjb.errors import SolverError
from hjb.models.penalty import Penalty
from hjb.models.priors import GaussianPrior
from hjb.models.scalar import Model
from hjb.numerics.jit import kernel
from hjb.pde.ghost_cells import GHOST_WIDTH, MAX_VALUE, count_cells
from hjb.solvers.moving_grid.geometry.coordinate_map import (
    MIN_SET_WIDTH,
    Centerline,
    CoordinateMap,
    LogWidth,
    RowLayout,
    compute_row_span,
    evaluate_row_basis,
)
from hjb.solvers.moving_grid.geometry.sublevel_set import (
    compute_map_distance,
    extract_boundary,
    fit_coordinate_map,
)
from hjb.solvers.moving_grid.scheme.ghost_cells import fill_ghost_cells, find_ring_minimum
from hjb.typing import Array
from hjb.validation import find_first_index

type PriorCost = Callable[[Array, Array], Array]  # `κ₀ / cost_scale`, for arrays of `y` and `v`

MAX_LOG_PRECISION = 100.0  # the largest `|log(R₀/R)|` in the set; `R₀` is the reference prior's variance
_MAX_MEAN_SHIFT = 1e12  # the largest `|y|` in the set
_PROBE_DISTANCES = np.geomspace(MIN_SET_WIDTH / 10, _MAX_MEAN_SHIFT, 140)
_NEAR_PROBE_COUNT = 64
_BARRIER_START = 9.0  # in `log(R₀/R)`: where a grid truncates a set that extends to `R = 0`
_MAP_TOLERANCE = 0.02  # as a fraction of the grid's side
_MAX_MAP_COORDINATE = 50  # limits `|v|`, and the logarithm of the half-width in `y`


class SupportRadii(NamedTuple):
    """The distances from the reference prior, along each axis, at which a cost first exceeds 1."""

    v_below: float
    v_above: float  # towards `R = 0`: the only one that may be infinite
    y_below: float
    y_above: float


def build_prior_cost(model: Model, penalty: Penalty, cost_scale: float) -> PriorCost:
    """Return `κ₀ / cost_scale` as a function of `(y, v)`. A known parameter's width is `MIN_SET_WIDTH`."""
    return penalty.get_prior(GaussianPrior).build_cost_function(
        model, cost_scale, max_weight=MIN_SET_WIDTH**-2
    )


def estimate_support_radii(cost: PriorCost) -> SupportRadii:
    """Return upper estimates of the radii of `{cost ≤ 1}`, or raise `SolverError` if the set is unbounded."""
    radii = SupportRadii(
        v_below=_estimate_radius(lambda distance: cost(0 * distance, -distance), MAX_LOG_PRECISION),
        v_above=_estimate_radius(lambda distance: cost(0 * distance, distance), MAX_LOG_PRECISION),
        y_below=_estimate_radius(lambda distance: cost(-distance, 0 * distance), _MAX_MEAN_SHIFT),
        y_above=_estimate_radius(lambda distance: cost(distance, 0 * distance), _MAX_MEAN_SHIFT),
    )
    if math.inf in (radii.v_below, radii.y_below, radii.y_above):
        raise SolverError(
            "the prior's cost stays below the cutoff however far the prior moves: "
            "strengthen the prior, or lower the cutoff"
        )
    return radii


def _estimate_radius(cost_at_distance: Callable[[Array], Array], max_distance: float) -> float:
    """Return the first probe distance below `max_distance` at which the cost exceeds 1, or infinity."""
    distances = _PROBE_DISTANCES[: np.searchsorted(_PROBE_DISTANCES, max_distance)]
    # The distant probes are evaluated only if necessary, because a user's κ₀ may fail there.
    for batch in np.array_split(distances, [_NEAR_PROBE_COUNT]):
        index = find_first_index(cost_at_distance(batch) > 1)
        if index is not None:
            return float(batch[index])
    return math.inf


def allows_zero_variance(cost: PriorCost) -> bool:
    """Return whether the cost stays below 1 as `R → 0`, so that no grid in `log R` contains its set."""
    return math.isinf(estimate_support_radii(cost).v_above)


def evaluate_at_barrier(cost: PriorCost) -> float:
    """Return the cost, at the reference mean, of the smallest variance that the barrier leaves unchanged."""
    return float(cost(np.zeros(1), np.full(1, _BARRIER_START))[0])


def _add_variance_barrier(cost: PriorCost, y: Array, v: Array) -> Array:
    return cost(y, v) + np.maximum(v - _BARRIER_START, 0) ** 2 / _BARRIER_START


def build_initial_values(
    cost: PriorCost, cell_count: int, order: int, dtype: type
) -> tuple[Array, CoordinateMap]:
    """Return the grid of the prior's cost and its map. A barrier truncates a set that extends to `R = 0`."""
    if allows_zero_variance(cost):
        cost = partial(_add_variance_barrier, cost)
    return sample_on_fitted_map(cost, None, cell_count, order, dtype, _MAP_TOLERANCE)


def sample_on_fitted_map(
    cost: PriorCost,
    initial_map: CoordinateMap | None,
    cell_count: int,
    order: int,
    dtype: type,
    tolerance: float,
) -> tuple[Array, CoordinateMap]:
    """Return the grid of `cost(y, v)`, and a coordinate map that fits its set, by sampling and refitting.

    `initial_map` is an optional first estimate. The iteration ends once a refit would move no cell by more
    than `tolerance`, a fraction of the grid's side that is relaxed with each attempt.
    """
    coordinate_map = _estimate_initial_map(cost) if initial_map is None else initial_map
    values: Array = np.zeros((cell_count + 2 * GHOST_WIDTH,) * 2, dtype)
    interior = values[GHOST_WIDTH:-GHOST_WIDTH, GHOST_WIDTH:-GHOST_WIDTH]
    y, v = np.empty((2, cell_count, cell_count))
    for attempt in range(round(2 / tolerance)):
        _fill_cell_coordinates(coordinate_map, y, v)
        interior[:] = np.minimum(cost(y, v), MAX_VALUE)
        if not interior.min() <= 1:
            break
        fitted_map, distance, is_contained = _refit_map(values, coordinate_map, order)
        if is_contained and distance < tolerance * cell_count * (1 + attempt / 4):
            return values, coordinate_map
        if (
            not max(-fitted_map.rows.low, fitted_map.rows.high, fitted_map.log_width.value)
            < _MAX_MAP_COORDINATE
        ):
            break
        coordinate_map = fitted_map
    raise SolverError(
        "no grid fits the set where the cost is at most the cutoff: "
        "it must be bounded and connected. Strengthen the prior, or lower the cutoff"
    )


def _estimate_initial_map(cost: PriorCost) -> CoordinateMap:
    """Return a rectangle that is 30% larger than the support radii in `v`, and 40% larger in `y`."""
    radii = estimate_support_radii(cost)
    return CoordinateMap(
        RowLayout(-1.3 * radii.v_below, 1.3 * radii.v_above, 0.0),
        Centerline((radii.y_above - radii.y_below) / 2, 0.0, 0.0, 0.0),
        LogWidth(math.log(0.7 * (radii.y_below + radii.y_above)), 0.0, 0.0),
    )


@kernel
def _fill_cell_coordinates(coordinate_map: CoordinateMap, y: Array, v: Array) -> None:
    cell_count = len(y)
    for row in range(cell_count):
        basis = evaluate_row_basis(coordinate_map, row, cell_count)
        first_y, spacing = compute_row_span(coordinate_map, basis, cell_count)
        for column in range(cell_count):
            y[row, column] = first_y + spacing * column
            v[row, column] = basis.v


@kernel
def _refit_map(values: Array, coordinate_map: CoordinateMap, order: int) -> tuple[CoordinateMap, float, bool]:
    """Fill the ghost cells, and fit a new map to the set.

    Returns that map, its distance in cells from `coordinate_map`, and whether the set is clear of the edge.
    """
    cell_count = count_cells(values)
    fill_ghost_cells(values, order)
    fitted_map = fit_coordinate_map(extract_boundary(values, coordinate_map), cell_count)
    distance = compute_map_distance(coordinate_map, fitted_map, cell_count)
    return fitted_map, distance, find_ring_minimum(values, 1) > 1
