"""Validation of what a problem's functions return, and their finite-difference derivatives."""

from dataclasses import replace

import numpy as np
import pytest

import bsde
from bsde.equation import CheckedEquation
from tests.support import bsde_cases

SINE = bsde_cases.build_sine(2).problem


def return_nan_at_half_time(t, x, *_):
    return np.full(len(x), np.nan if t == 0.5 else 0.0)


def build_diffusion(drift=lambda t, x: 0 * x, sigma=lambda t, x: 1 + 0 * x):
    return bsde.Diffusion([0, 0], drift, sigma)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"driver": return_nan_at_half_time}, r"driver returned NaN at time step 2 \(t = 0.5\)"),
        (
            {"driver": lambda t, x, y, z: z},
            r"driver returned shape \(100, 2\) at time step 4.*expected \(100,\)",
        ),
        ({"driver": lambda t, x, y, z: y[:, None]}, r"driver returned shape \(100, 1\)"),
        ({"driver": lambda t, x, y, z: None}, "driver returned object values"),
        ({"terminal": lambda x: np.ma.log(x[:, 0])}, "terminal returned masked entries"),
        ({"terminal": lambda x: 1.0}, r"terminal returned shape \(\)"),
        ({"terminal": lambda x: np.log(x[:, 0])}, "terminal returned NaN at time step 4"),
        ({"terminal_gradient": lambda x: x[:, 0]}, r"terminal_gradient returned shape \(100,\).*\(100, 2\)"),
        ({"obstacle": return_nan_at_half_time}, "obstacle returned NaN at time step 2"),
        ({"forward": build_diffusion(drift=lambda t, x: x[:, 0])}, "drift returned shape .* at time step 0"),
        ({"forward": build_diffusion(sigma=lambda t, x: np.eye(3))}, r"diffusion returned shape \(3, 3\)"),
        (
            {"forward": build_diffusion(sigma=lambda t, x: np.sqrt(x + 0.1))},
            "diffusion returned NaN at time step",
        ),
    ],
)
def test_invalid_callback_result_is_reported(change, message):
    with pytest.raises(bsde.CallbackError, match=message):
        bsde.solve(replace(SINE, **change), steps=4, paths=100)


def test_obstacle_requires_scalar_y():
    with pytest.raises(ValueError, match="needs a scalar Y"):
        bsde.solve(replace(SINE, terminal=np.sin, obstacle=return_nan_at_half_time))


def test_driver_derivatives_match_closed_form():
    problem = replace(SINE, driver=lambda t, x, y, z: y**3 + np.vecdot(z, z))
    equation = CheckedEquation.from_markov_problem(problem)
    state = problem.forward.create_initial_state(5)
    rng = np.random.default_rng(0)
    y = rng.standard_normal((5, 1))
    z, direction = rng.standard_normal((2, 5, 1, 2))
    f = equation.evaluate_driver(state, y, z)
    assert equation.compute_driver_jacobian(state, y, z, f) == pytest.approx(3 * y[..., None] ** 2, abs=1e-4)
    derivative = equation.differentiate_driver_in_z(state, y, z, f, direction)
    assert derivative == pytest.approx(2 * np.vecdot(z, direction), abs=1e-4)


@pytest.mark.parametrize(("is_left_limit", "expected"), [(True, -1), (False, 1)])
def test_driver_at_breakpoint_is_one_sided_limit(is_left_limit, expected):
    problem = replace(SINE, driver=lambda t, x, y, z: np.full_like(y, np.sign(t - 0.5)), breakpoints=[0.5])
    state = replace(problem.forward.create_initial_state(1), t=0.5, is_left_limit=is_left_limit)
    equation = CheckedEquation.from_markov_problem(problem)
    assert equation.evaluate_driver(state, np.zeros((1, 1)), np.zeros((1, 1, 2))).item() == expected
