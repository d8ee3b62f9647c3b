"""Suprema over a grid of log-odds: a scan of every cell, then of ever smaller windows around the best.

A position is a fractional cell index. The grid of a chain with two regimes is a single row.
"""

import math
from typing import NamedTuple

import numpy as np

from hjb.expectations.objective import Objective, evaluate_aversion_penalty, load_objective
from hjb.numerics.jit import helper, inlined, kernel
from hjb.pde.ghost_cells import GHOST_WIDTH
from hjb.pde.interpolation import interpolate_grid, interpolate_in_row
from hjb.pde.schemes import DEFAULT_ORDER
from hjb.typing import Array

_WINDOW_RADIUS = 4  # points on each side of a window's centre
_WINDOW_SIZE = 2 * _WINDOW_RADIUS + 1
_INITIAL_WINDOW_STEP = 0.5  # in cells
_ZOOM_COUNT = 5
_ZOOM_FACTOR = 3


class _RegimeSearch(NamedTuple):
    """One supremum of `Σ_j payoffs_j p_j − ρ(κ)` over the probabilities `p`.

    Attributes:
        objective: The aversion penalty ρ and the limit on κ. Its other fields are included in `payoffs`.
        payoffs: The weighted payoff in each regime.
        affine_map: The map from unit coordinates to log-odds, as in `RegimeFamily`.
        mixing_matrix: The map from odds to probabilities, as in `RegimeFamily`.
        spacing: The distance between cells, in unit coordinates.
        probabilities: An output: the `p` of the point that was evaluated last.
    """

    objective: Objective
    payoffs: Array
    affine_map: Array
    mixing_matrix: Array
    spacing: float
    probabilities: Array


class _ScanPoint(NamedTuple):
    objective_value: float
    row: float
    column: float
    normalized_cost: float


@kernel
def maximize_on_grids(
    values: Array,
    affine_maps: Array,
    mixing_matrices: Array,
    queries: Array,
    payoffs: Array,
    answers: Array,
    probabilities: Array,
) -> None:
    """Set the "value" and "normalized_cost" of each answer, and the `probabilities` that attain it.

    The first three arguments are those of a `RegimeFamily`. The others have a row for each query.
    """
    cell_count = values.shape[2] - 2 * GHOST_WIDTH
    is_single_row = values.shape[1] == 1
    interior = np.empty((1 if is_single_row else cell_count, cell_count))
    window = np.empty((1 if is_single_row else _WINDOW_SIZE, _WINDOW_SIZE))
    for n in range(len(queries)):
        time_index = queries[n]["time_index"]
        grid = values[time_index]
        search = _RegimeSearch(
            objective=load_objective(queries[n], squared=False),
            payoffs=payoffs[n],
            affine_map=affine_maps[time_index],
            mixing_matrix=mixing_matrices[time_index],
            spacing=2 / (cell_count - 1),
            probabilities=probabilities[n],
        )
        for j in range(len(interior)):
            for i in range(cell_count):
                interior[j, i] = grid[0 if is_single_row else j + GHOST_WIDTH, i + GHOST_WIDTH]
        best = _scan(search, interior, 0.0, 0.0, 1.0)
        if best.objective_value > -math.inf:
            best = _zoom(search, grid, best, window)

        # The reference filter costs nothing, whatever the error of the grid.
        reference_value = _evaluate_reference_filter(search)
        if best.objective_value > reference_value:
            _evaluate_point(search, best.row, best.column, best.normalized_cost)  # sets its probabilities
            answers[n]["value"] = best.objective_value
            answers[n]["normalized_cost"] = best.normalized_cost
        else:
            answers[n]["value"] = reference_value
            answers[n]["normalized_cost"] = 0.0


@inlined
def _zoom(search: _RegimeSearch, grid: Array, best: _ScanPoint, window: Array) -> _ScanPoint:
    """Refine `best` by scanning windows of interpolated costs. `window` is a scratch array."""
    step = _INITIAL_WINDOW_STEP
    for _ in range(_ZOOM_COUNT):
        first_row = 0.0 if len(grid) == 1 else best.row - _WINDOW_RADIUS * step
        first_column = best.column - _WINDOW_RADIUS * step
        for j in range(window.shape[0]):
            for i in range(window.shape[1]):
                window[j, i] = _interpolate_cost(grid, first_row + j * step, first_column + i * step)
        candidate = _scan(search, window, first_row, first_column, step)
        if candidate.objective_value > -math.inf:
            best = candidate
        step /= _ZOOM_FACTOR
    return best


@helper
def _interpolate_cost(grid: Array, row: float, column: float) -> float:
    if len(grid) > 1:
        return interpolate_grid(grid, row, column)
    last_column = grid.shape[1] - 2 * GHOST_WIDTH - 1
    return interpolate_in_row(grid[0], column, DEFAULT_ORDER) if 0 <= column < last_column else math.inf


@helper
def _scan(
    search: _RegimeSearch, costs: Array, first_row: float, first_column: float, step: float
) -> _ScanPoint:
    """Return the best of the feasible points, and of the crossings of the limit between neighbours.

    `costs[j, i]` is the normalised cost at the position `(first_row + j step, first_column + i step)`.
    """
    limit = search.objective.limit
    # With no aversion penalty the objective is linear in the probabilities, so the best is on the boundary.
    includes_interior = search.objective.exponent != math.inf
    best = _ScanPoint(-math.inf, 0.0, 0.0, 0.0)
    row_count, column_count = costs.shape
    for j in range(row_count):
        for i in range(column_count):
            own_cost = costs[j, i]
            if not own_cost <= limit:
                continue
            for dj, di in ((0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)):
                if not (0 <= j + dj < row_count and 0 <= i + di < column_count):
                    continue
                neighbor_cost = costs[j + dj, i + di]
                if neighbor_cost > limit:
                    fraction = (limit - own_cost) / (neighbor_cost - own_cost)
                    cost = limit
                elif dj == 0 and di == 0 and includes_interior:
                    fraction = 0.0
                    cost = max(own_cost, 0.0)
                else:
                    continue
                row = first_row + (j + fraction * dj) * step
                column = first_column + (i + fraction * di) * step
                value = _evaluate_point(search, row, column, cost)
                if value > best.objective_value:
                    best = _ScanPoint(value, row, column, cost)
    return best


@helper
def _evaluate_point(search: _RegimeSearch, row: float, column: float, cost: float) -> float:
    """Set `search.probabilities` to those at a position, and return the objective there."""
    affine_map = search.affine_map
    mixing_matrix = search.mixing_matrix
    probabilities = search.probabilities
    regime_count = len(probabilities)
    # With two regimes the map has no column for `x`, and its columns 0 and −2 are both that of `y`.
    x = row * search.spacing - 1 if regime_count == 3 else 0.0
    y = column * search.spacing - 1
    for j in range(regime_count):
        probabilities[j] = mixing_matrix[0, j]
    for i in range(len(affine_map)):
        odds = math.exp(affine_map[i, 0] * x + affine_map[i, -2] * y + affine_map[i, -1])
        for j in range(regime_count):
            probabilities[j] += odds * mixing_matrix[i + 1, j]
    total = 0.0
    for j in range(regime_count):
        total += probabilities[j]
    expectation = 0.0
    for j in range(regime_count):
        probabilities[j] /= total
        expectation += probabilities[j] * search.payoffs[j]
    return expectation - evaluate_aversion_penalty(cost, search.objective.k, search.objective.exponent)


@inlined
def _evaluate_reference_filter(search: _RegimeSearch) -> float:
    """Set `search.probabilities` to those of the reference filter, and return the objective there."""
    regime_count = len(search.probabilities)
    for j in range(regime_count):
        search.probabilities[j] = 0.0
    expectation = 0.0
    for i in range(regime_count):
        for j in range(regime_count):
            search.probabilities[j] += search.mixing_matrix[i, j]
            expectation += search.mixing_matrix[i, j] * search.payoffs[j]
    return expectation
