"""The Runge–Kutta tableau and the stage update."""

import numba
import numpy as np
import pytest

from hjb.numerics.jit import get_python_function, kernel, single
from hjb.pde.runge_kutta import count_stages, get_stage_time, get_stage_weight, is_monotone, update_stage
from hjb.pde.schemes import Order


@kernel
def take_step(order, duration, rate, source_coefficient):
    """Take one step of `u' = rate u + source_coefficient t²` from `u(0) = 1`."""
    value = 1.0
    for stage in range(count_stages(order)):
        t = duration * get_stage_time(order, stage)
        hamiltonian = -(rate * value + source_coefficient * t * t)
        value = update_stage(1.0, value, hamiltonian, 0.0, duration, 1.0, get_stage_weight(stage))
    return value


def test_steps_reproduce_the_taylor_series_to_their_order():
    h = 0.3
    assert take_step(1, h, 1.0, 0.0) == pytest.approx(1 + h, rel=1e-14)
    assert take_step(5, h, 1.0, 0.0) == pytest.approx(1 + h + h**2 / 2 + h**3 / 6, rel=1e-14)


def test_stage_times_give_the_midpoint_rule_and_simpsons_rule():
    h = 0.3
    assert take_step(1, h, 0.0, 1.0) == pytest.approx(1 + h**3 / 4, rel=1e-14)
    assert take_step(5, h, 0.0, 1.0) == pytest.approx(1 + h**3 / 3, rel=1e-14)


def test_cell_above_the_courant_limit_takes_a_shorter_step():
    update = get_python_function(update_stage)
    arguments = {"start": 0.0, "current": 0.0, "hamiltonian": -1.0, "courant_limit": 1.0, "weight": 1.0}
    assert update(speed=1.0, duration=0.5, **arguments) == 0.5
    assert update(speed=8.0, duration=0.5, **arguments) == 0.125


def test_update_keeps_single_precision():
    update = kernel(lambda x: update_stage(x, x, x, x, single(1), single(1.4), x))
    update(np.float32(0.5))
    assert update.nopython_signatures[0].return_type == numba.float32


@pytest.mark.parametrize("order", Order)
def test_kernels_and_enum_agree_on_monotonicity(order):
    assert get_python_function(is_monotone)(order.value) == order.is_monotone == (order == 1)
