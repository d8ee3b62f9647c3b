"""One time step on random velocity fields, independently of any filter."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hjb.pde.ghost_cells import GHOST_WIDTH, MAX_VALUE
from hjb.pde.schemes import SCHEME_NAMES, parse_scheme
from hjb.solvers.moving_grid.scheme.controls import (
    EMPTY_COST_TABLE,
    FIELD_COUNT,
    VELOCITY_FIELD,
    ControlBounds,
    CostTable,
    CostWeights,
    StepCost,
)
from hjb.solvers.moving_grid.scheme.time_step import take_time_step
from hjb.solvers.moving_grid.scheme.workspace import allocate_workspace

CELL_COUNT = 10
GRID_SHAPE = (CELL_COUNT, CELL_COUNT)
INTERIOR = (slice(GHOST_WIDTH, -GHOST_WIDTH),) * 2


def create_random_problem(rng):
    """Return discontinuous values, velocity fields with some zeros, and a bounded cost with a cross term."""
    values = np.pad(rng.uniform(0.5, 2.5, GRID_SHAPE), GHOST_WIDTH, constant_values=MAX_VALUE)
    fields = np.zeros((CELL_COUNT, FIELD_COUNT), VELOCITY_FIELD)
    for name, scale in (("column_velocity", 1), ("velocity_gradient", 0.2), ("row_velocity", 1)):
        fields[name] = scale * rng.standard_normal(fields.shape) * (rng.random(fields.shape) > 0.15)
    weights = CostWeights(*rng.uniform(0.3, 2, 2), rng.uniform(-0.9, 0.9))
    bounds = ControlBounds(*rng.uniform(0, 1.5, 4) * [-1, 1, -1, 1])
    return values.astype(np.float32), fields, StepCost(weights, EMPTY_COST_TABLE, bounds)


def evaluate_cost(cost, a, b):
    a_weight, b_weight, correlation = cost.weights
    return a_weight * a * a + 2 * correlation * np.sqrt(a_weight * b_weight) * a * b + b_weight * b * b


def take_first_order_step(values, fields, cost, scheme_name, duration):
    workspace = allocate_workspace(values)
    workspace.velocity_fields[:] = fields
    scheme = parse_scheme(scheme_name, order=1)
    take_time_step(values, scheme, cost, has_source=False, duration=duration, workspace=workspace)
    return workspace.stages[0][INTERIOR].astype(float)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from(SCHEME_NAMES), st.sampled_from([0.02, 0.2, 2.0]))
def test_first_order_step_is_monotone(seed, scheme_name, duration):
    """The long steps also cover the slowing of cells that violate the CFL condition."""
    rng = np.random.default_rng(seed)
    values, fields, cost = create_random_problem(rng)
    raised_values = values.copy()
    raised_values[INTERIOR] += rng.uniform(0, 0.5, GRID_SHAPE) * (rng.random(GRID_SHAPE) < 0.3)
    result = take_first_order_step(values, fields, cost, scheme_name, duration)
    raised_result = take_first_order_step(raised_values, fields, cost, scheme_name, duration)
    assert (raised_result - result).min() > -5e-6
    assert np.abs(result - values[INTERIOR]).max() > 1e-3


@pytest.mark.parametrize("seed", range(6))
def test_upwind_hamiltonian_is_supremum_of_upwind_terms(seed):
    values, fields, cost = create_random_problem(np.random.default_rng(seed))
    a_low, a_high, b_low, b_high = cost.bounds
    a, b = np.meshgrid(np.linspace(a_low, a_high, 401), np.linspace(b_low, b_high, 401))
    duration = 0.02
    u = values.astype(float)
    hamiltonian = (u[INTERIOR] - take_first_order_step(values, fields, cost, "upwind", duration)) / duration
    for row, column in np.ndindex(GRID_SHAPE):
        j = row + GHOST_WIDTH
        i = column + GHOST_WIDTH
        row_fields = fields[row]
        objective = -evaluate_cost(cost, a, b)
        for (drift, per_a, per_b), previous_value, next_value in (
            (
                row_fields["column_velocity"] + column * row_fields["velocity_gradient"],
                u[j, i - 1],
                u[j, i + 1],
            ),
            (row_fields["row_velocity"], u[j - 1, i], u[j + 1, i]),
        ):
            velocity = drift + per_a * a + per_b * b
            objective += velocity * np.where(velocity > 0, u[j, i] - previous_value, next_value - u[j, i])
        assert -1e-4 < hamiltonian[row, column] - objective.max() < 0.01


@pytest.mark.parametrize("scheme_name", SCHEME_NAMES)
def test_tabulated_quadratic_cost_matches_closed_form(scheme_name):
    _, fields, cost = create_random_problem(np.random.default_rng(1))
    x = np.linspace(-1, 1, CELL_COUNT + 2 * GHOST_WIDTH)
    values = (1 + x**2 + 0.5 * x[:, None] ** 2).astype(np.float32)
    a_low, a_high, b_low, b_high = cost.bounds
    a = np.append(np.linspace(a_low, 0, 300)[:-1], np.linspace(0, a_high, 300))
    b = np.append(np.linspace(b_low, 0, 300)[:-1], np.linspace(0, b_high, 300))
    tabulated_cost = cost._replace(table=CostTable(a, b, evaluate_cost(cost, a[:, None], b)))
    expected = take_first_order_step(values, fields, cost, scheme_name, 0.02)
    actual = take_first_order_step(values, fields, tabulated_cost, scheme_name, 0.02)
    assert np.abs(actual - expected).max() < 1e-2 * np.abs(expected - values[INTERIOR]).max()
