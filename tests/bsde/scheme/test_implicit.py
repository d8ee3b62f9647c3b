"""The implicit step for Y."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bsde


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    rate=st.floats(-40, 1.5),
    theta1=st.floats(0.5, 1),
    step_lengths=st.lists(st.floats(0.1, 0.4), min_size=2, max_size=5),
)
def test_linear_driver_matches_recursion_on_any_grid(rate, theta1, step_lengths):
    times = np.cumsum([0, *step_lengths])
    problem = bsde.Problem(
        bsde.Brownian(0), times[-1], lambda t, x, y, z: rate * y, lambda x: np.ones(len(x))
    )
    solution = bsde.solve(problem, grid=times, paths=64, theta=(theta1, 1, 1), regressor=None)
    factors = [(1 + (1 - theta1) * rate * h) / (1 - theta1 * rate * h) for h in step_lengths]
    assert solution.y0 == pytest.approx(np.prod(factors), abs=1e-7, rel=1e-7)
