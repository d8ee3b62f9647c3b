"""The shape matrix `S` of the approximation `κ / cutoff ≈ δᵀ S⁻¹ δ`, and its evolution.

`δ = (y, v)` are the coordinates of the moving grid. Let `F` and `G` be the derivatives of the dynamics in
`moving_grid.velocities` with respect to the state and to the controls, and `W` the running cost's weights.
Then `S' = F S + S Fᵀ + G W⁻¹ Gᵀ`.

An ellipse is stored as a coordinate map over the fixed grid `PARABOLOID`, so that all code that reads a grid
of κ can read the approximation too.
"""

import math
from typing import NamedTuple

import numpy as np

from hjb.filtering.riccati import (
    DiscretizedModel,
    Gaussian,
    IntervalCoefficients,
    get_interval_coefficients,
    propagate_gaussian,
    replace_observations,
)
from hjb.numerics.jit import helper, kernel
from hjb.pde.ghost_cells import GHOST_WIDTH
from hjb.solvers.moving_grid.geometry.coordinate_map import (
    MIN_SET_WIDTH,
    Centerline,
    CoordinateMap,
    LogWidth,
    RowLayout,
    load_coordinate_map,
    store_coordinate_map,
)
from hjb.solvers.moving_grid.geometry.remapping import MeasurementUpdate, compute_measurement_update
from hjb.typing import Array

PARABOLOID_CELL_COUNT = 12
_FILL_FRACTION = 0.7  # the fraction of the grid's side that the ellipse spans
_CELL_INDICES = np.arange(-GHOST_WIDTH, PARABOLOID_CELL_COUNT + GHOST_WIDTH)
_CELL_COORDINATES = (_CELL_INDICES * 2 / (PARABOLOID_CELL_COUNT - 1) - 1) / _FILL_FRACTION
# The squared distance from the grid's centre, with ghost cells. It is 1 on the boundary of the ellipse.
PARABOLOID = (_CELL_COORDINATES[:, None] ** 2 + _CELL_COORDINATES**2).astype(np.float32)

_ROUNDING_FLOOR = 1e-14  # of a Schur complement, relative to the entry from which it is subtracted
_STEP_FRACTION = 0.1  # the Runge–Kutta step, as a fraction of the shortest time scale
_BISECTION_COUNT = 12  # few suffice: the error of a maximum is the square of the error of its position


class SymmetricMatrix(NamedTuple):
    """The matrix `[[first, cross], [cross, second]]`, over the state `(y, v)` or the controls `(a, b)`."""

    first: float
    cross: float
    second: float


@kernel
def create_initial_map(prior_shape: SymmetricMatrix, update: MeasurementUpdate) -> CoordinateMap:
    """Return the coordinate map of the prior's ellipse, after the measurement update at the first node."""
    return _convert_to_map(_update_shape(prior_shape, update))


@kernel
def propagate_maps(
    stored_maps: Array,
    start: int,
    stop: int,
    shared_model: DiscretizedModel,
    information_input: Array,
    mean: Array,
    inverse_weights: SymmetricMatrix,
    output_nodes: Array,
    output_maps: Array,
) -> None:
    """Advance each path's ellipse in `stored_maps`, in place, from the node `start` to the node `stop`.

    Row `i` of `information_input` and of `mean` replaces that field of `shared_model` for path `i`.
    `output_maps[i, n]` gets that path's map at `output_nodes[n]`, if the node lies in `(start, stop]`.
    """
    for path in range(len(stored_maps)):
        model = replace_observations(shared_model, information_input[path], mean[path])
        shape = _convert_to_shape(load_coordinate_map(stored_maps[path]))
        output_index = 0
        for node in range(start, stop):
            duration = model.time_nodes[node + 1] - model.time_nodes[node]
            reference = Gaussian(model.mean[node], model.variance[node])
            interval = get_interval_coefficients(model, node)
            shape, prediction = _integrate_interval(shape, reference, interval, duration, inverse_weights)
            shape = _update_shape(shape, compute_measurement_update(model, node + 1, prediction))
            while output_index < len(output_nodes) and output_nodes[output_index] <= node + 1:
                if output_nodes[output_index] == node + 1:
                    store_coordinate_map(_convert_to_map(shape), output_maps[path, output_index])
                output_index += 1
        store_coordinate_map(_convert_to_map(shape), stored_maps[path])


@kernel
def compute_ellipse_deviations(stored_maps: Array, radii: Array) -> Array:
    """Return the largest `±(q − q*)/√R* = ±y e^{−v/2}` on each ellipse, scaled by each of `radii`.

    The result is indexed by ellipse, by side (above `q*`, then below) and by radius.
    """
    deviations = np.empty((len(stored_maps), 2, len(radii)))
    for index in range(len(stored_maps)):
        # By the Cholesky factor of the shape, the ellipse is
        # `y = y_scale cos θ` and `v = v_per_cosine cos θ + v_per_sine sin θ`.
        shape = _convert_to_shape(load_coordinate_map(stored_maps[index]))
        y_scale = math.sqrt(shape.first)
        v_per_cosine = shape.cross / y_scale
        v_per_sine = math.sqrt(max(shape.second - shape.cross**2 / shape.first, 0.0))
        for side in range(2):
            for radius_index in range(len(radii)):
                radius = radii[radius_index]
                cosine_rate = (2 * side - 1) * v_per_cosine * radius / 2
                sine_rate = v_per_sine * radius / 2
                deviations[index, side, radius_index] = (
                    radius * y_scale * _maximize_on_arc(cosine_rate, sine_rate)
                )
    return deviations


@helper
def _maximize_on_arc(cosine_rate: float, sine_rate: float) -> float:
    """Return the maximum of `cos θ · exp(cosine_rate cos θ + sine_rate sin θ)` for `0 ≤ θ < π/2`.

    Its logarithm is concave in `cos θ`, so bisection on the sign of the derivative finds it.
    """
    low = 0.0
    high = 1.0
    for _ in range(_BISECTION_COUNT):
        sine = (low + high) / 2
        cosine = math.sqrt(1 - sine * sine)
        if sine_rate * cosine * cosine > sine * (1 + cosine_rate * cosine):
            low = sine
        else:
            high = sine
    return cosine * math.exp(cosine_rate * cosine + sine_rate * sine)


@helper
def _convert_to_map(shape: SymmetricMatrix) -> CoordinateMap:
    """Return the map under which `PARABOLOID` is `δᵀ S⁻¹ δ`, with both widths at least `MIN_SET_WIDTH`."""
    v_radius_squared = max(shape.second, MIN_SET_WIDTH**2)
    slope = shape.cross / v_radius_squared
    row_radius_squared = max(
        shape.first - slope * shape.cross, MIN_SET_WIDTH**2 + _ROUNDING_FLOOR * shape.first
    )
    max_v = math.sqrt(v_radius_squared) / _FILL_FRACTION
    return CoordinateMap(
        RowLayout(-max_v, max_v, 0.0),
        Centerline(0.0, slope, 0.0, 0.0),
        LogWidth(math.log(row_radius_squared / _FILL_FRACTION**2) / 2, 0.0, 0.0),
    )


@helper
def _convert_to_shape(coordinate_map: CoordinateMap) -> SymmetricMatrix:
    """Invert `_convert_to_map`."""
    v_radius_squared = (coordinate_map.rows.high * _FILL_FRACTION) ** 2
    row_radius_squared = math.exp(2 * coordinate_map.log_width.value) * _FILL_FRACTION**2
    slope = coordinate_map.centerline.slope
    return SymmetricMatrix(
        row_radius_squared + slope * slope * v_radius_squared, slope * v_radius_squared, v_radius_squared
    )


@helper
def _update_shape(shape: SymmetricMatrix, update: MeasurementUpdate) -> SymmetricMatrix:
    """Return `S` after the linearised update `v ← ratio · v`, and then `y ← √ratio · y − shift · v`."""
    ratio, shift = update
    first = ratio * shape.first
    cross = ratio * math.sqrt(ratio) * shape.cross
    second = ratio * ratio * shape.second
    return SymmetricMatrix(first - shift * (2 * cross - shift * second), cross - shift * second, second)


@helper
def _integrate_interval(
    shape: SymmetricMatrix,
    reference: Gaussian,
    interval: IntervalCoefficients,
    duration: float,
    inverse_weights: SymmetricMatrix,
) -> tuple[SymmetricMatrix, Gaussian]:
    """Return `S` and the reference filter after `duration`, by the classical Runge–Kutta method."""
    remaining = duration
    while remaining > 0:
        max_rate = (
            interval.beta / reference.variance
            + interval.information * reference.variance
            + 2 * abs(interval.alpha)
        )
        step = min(remaining, _STEP_FRACTION / max_rate)
        middle = propagate_gaussian(reference, interval, step / 2)
        end = propagate_gaussian(reference, interval, step)
        half_step_growth = math.exp(interval.alpha * step / 2)
        middle_pivot = reference.mean * half_step_growth
        end_pivot = reference.mean * half_step_growth**2

        k1 = _differentiate_shape(shape, reference, reference.mean, interval, inverse_weights)
        k2 = _differentiate_shape(
            _add_scaled(shape, step / 2, k1), middle, middle_pivot, interval, inverse_weights
        )
        k3 = _differentiate_shape(
            _add_scaled(shape, step / 2, k2), middle, middle_pivot, interval, inverse_weights
        )
        k4 = _differentiate_shape(_add_scaled(shape, step, k3), end, end_pivot, interval, inverse_weights)
        shape = _add_scaled(shape, step / 6, _add_scaled(k1, 1.0, k4))
        shape = _add_scaled(shape, step / 3, _add_scaled(k2, 1.0, k3))

        # Moving the pivot back to `q*` has the form of a measurement update that leaves `R*` unchanged.
        pivot_offset = (end.mean - end_pivot) / math.sqrt(end.variance)
        shape = _update_shape(shape, MeasurementUpdate(1.0, pivot_offset))
        reference = end
        remaining -= step
    return shape, reference


@helper
def _differentiate_shape(
    shape: SymmetricMatrix,
    reference: Gaussian,
    pivot: float,
    interval: IntervalCoefficients,
    inverse_weights: SymmetricMatrix,
) -> SymmetricMatrix:
    """Return `S' = F S + S Fᵀ + G W⁻¹ Gᵀ`, in the coordinates `(u, v)` of `moving_grid.velocities`."""
    precision = 1 / reference.variance
    sqrt_precision = 1 / math.sqrt(reference.variance)
    zeta = (reference.mean - pivot) * sqrt_precision
    # F = [[−decay / 2, coupling], [0, −decay]]
    decay = interval.beta * precision + interval.information * reference.variance
    coupling = -zeta * interval.beta * precision
    # G = [[u_per_a, u_per_b], [v_per_a, v_per_b]]
    u_per_a = pivot * sqrt_precision - zeta
    u_per_b = -zeta * precision
    v_per_a = -2.0
    v_per_b = -precision
    aa, ab, bb = inverse_weights
    return SymmetricMatrix(
        2 * coupling * shape.cross
        - decay * shape.first
        + u_per_a * u_per_a * aa
        + 2 * u_per_a * u_per_b * ab
        + u_per_b * u_per_b * bb,
        coupling * shape.second
        - 1.5 * decay * shape.cross
        + u_per_a * v_per_a * aa
        + (u_per_a * v_per_b + u_per_b * v_per_a) * ab
        + u_per_b * v_per_b * bb,
        -2 * decay * shape.second
        + v_per_a * v_per_a * aa
        + 2 * v_per_a * v_per_b * ab
        + v_per_b * v_per_b * bb,
    )


@helper
def _add_scaled(matrix: SymmetricMatrix, factor: float, increment: SymmetricMatrix) -> SymmetricMatrix:
    return SymmetricMatrix(
        matrix.first + factor * increment.first,
        matrix.cross + factor * increment.cross,
        matrix.second + factor * increment.second,
    )
