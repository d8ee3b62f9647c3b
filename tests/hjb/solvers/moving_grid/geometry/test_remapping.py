"""Remapping, against the Kalman update of individual states."""

import numpy as np
import pytest

from hjb.pde.ghost_cells import GHOST_WIDTH
from hjb.pde.schemes import DEFAULT_ORDER
from hjb.solvers.moving_grid.geometry.coordinate_map import COORDINATE_MAP_SIZE, store_coordinate_map
from hjb.solvers.moving_grid.geometry.remapping import NO_MEASUREMENT_UPDATE, MeasurementUpdate, remap_values
from hjb.solvers.moving_grid.initial_condition import build_initial_values
from hjb.solvers.moving_grid.value_grids import ValueGrids, interpolate_kappa

# The reference filter is N(0, 1) before the observation.
COSTS = np.linspace(0, 0.9, 40)
ANGLES = 2.4 * np.arange(len(COSTS))
V = np.sqrt(COSTS / 4) * np.sin(ANGLES)
Y = np.sqrt(COSTS / 6) * np.cos(ANGLES) + V / 2
VARIANCES = np.exp(-V)
MEANS = Y * np.sqrt(VARIANCES)


def evaluate_cost(y, v):
    """Return a cost whose sublevel sets are sheared ellipses, and which is `COSTS` at `(Y, V)`."""
    return 6 * (y - v / 2) ** 2 + 4 * v * v


def remap_cost(update, cell_count):
    values, coordinate_map = build_initial_values(evaluate_cost, 32, DEFAULT_ORDER, np.float32)
    remapped = np.zeros((cell_count + 2 * GHOST_WIDTH,) * 2, np.float32)
    new_map = remap_values(values, coordinate_map, update, DEFAULT_ORDER, has_source=False, out=remapped)
    return remapped, new_map


def interpolate_costs(values, coordinate_map, reference, states):
    """Return the grid's value at each of `states`. `reference` and `states` are pairs (mean, variance)."""
    stored_maps = np.empty((1, COORDINATE_MAP_SIZE))
    store_coordinate_map(coordinate_map, stored_maps[0])
    mean, variance = np.array(reference, float)[:, None]
    return interpolate_kappa(ValueGrids(values[None], stored_maps, mean, variance, cutoff=1.0), 0, *states)


def apply_kalman_update(mean, variance, observation, noise_variance):
    gain = variance / (variance + noise_variance)
    return mean + gain * (observation - mean), (1 - gain) * variance


@pytest.mark.parametrize("cell_count", [24, 32, 48])
def test_remap_without_observation_preserves_costs(cell_count):
    values, coordinate_map = remap_cost(NO_MEASUREMENT_UPDATE, cell_count)
    np.testing.assert_allclose(
        interpolate_costs(values, coordinate_map, (0, 1), (MEANS, VARIANCES)), COSTS, atol=1e-4
    )


@pytest.mark.parametrize(("observation", "noise_variance"), [(0.5, 2.0), (-3.0, 0.1)])
def test_costs_of_states_are_preserved_across_observation(observation, noise_variance):
    mean, variance = apply_kalman_update(0.0, 1.0, observation, noise_variance)
    update = MeasurementUpdate(variance_ratio=variance, mean_shift=float(mean / np.sqrt(variance)))
    values, coordinate_map = remap_cost(update, 32)
    states = apply_kalman_update(MEANS, VARIANCES, observation, noise_variance)
    np.testing.assert_allclose(
        interpolate_costs(values, coordinate_map, (mean, variance), states), COSTS, atol=1e-3
    )


def test_remapped_set_fills_grid_without_touching_edge():
    values, _ = remap_cost(MeasurementUpdate(variance_ratio=0.1, mean_shift=-4.0), 32)
    is_inside = values[GHOST_WIDTH:-GHOST_WIDTH, GHOST_WIDTH:-GHOST_WIDTH] <= 1
    assert is_inside[2:-2, 2:-2].sum() == is_inside.sum()
    assert is_inside.mean() > 0.3
