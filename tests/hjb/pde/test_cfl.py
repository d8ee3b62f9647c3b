"""The CFL controller, as compiled: its handling of NaN depends on the fast-math flags."""

import math

import numpy as np

from hjb.numerics.jit import kernel
from hjb.pde.cfl import count_equal_steps, is_step_accepted, limit_rejected_speed


def test_step_count_rounds_up_and_keeps_non_finite_values():
    count_steps = kernel(lambda fractional_count: count_equal_steps(fractional_count))
    counts = [count_steps(value) for value in (0.1, 2.0, 2.1, math.inf, math.nan)]
    np.testing.assert_array_equal(counts, [1, 2, 3, math.inf, math.nan])


def test_step_is_rejected_above_the_limit_and_for_nan():
    is_accepted = kernel(lambda courant_number: is_step_accepted(courant_number, 1.4))
    assert [is_accepted(value) for value in (1.4, 1.5, math.nan)] == [True, False, False]


def test_rejected_speed_is_bounded_even_for_nan():
    limit_speed = kernel(lambda speed: limit_rejected_speed(speed, 10.0))
    assert [limit_speed(value) for value in (3.0, 1e9, math.nan)] == [3, 10, 10]
