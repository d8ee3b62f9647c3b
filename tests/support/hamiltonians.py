"""Hamiltonians and helpers for the tests of `hjb.evolve`. Sharing a function also shares its compilation."""

import itertools
import math

import numpy as np
import pytest

from hjb import Axis, evolve
from hjb.pde.schemes import ORDERS, SCHEME_NAMES

for_each_scheme = pytest.mark.parametrize("scheme", SCHEME_NAMES)
for_each_scheme_and_order = pytest.mark.parametrize(
    ("scheme", "order"), list(itertools.product(SCHEME_NAMES, ORDERS))
)


def evaluate_transport(t, x, p):
    return p


def evaluate_burgers(t, x, p):
    return p * p / 2


def evaluate_burgers_2d(t, x, y, p, q):
    return (p * p + q * q) / 2


def evaluate_double_well(t, x, p):
    return (p * p - 1) * (p * p - 4) / 4


def evaluate_sine(t, x, p):
    return math.sin(p)


def evaluate_sine_2d(t, x, y, p, q):
    return math.sin(p + q)


def evaluate_eikonal(t, x, y, p, q):
    return math.sqrt(p * p + q * q)


BURGERS_BY_DIMENSION = {1: evaluate_burgers, 2: evaluate_burgers_2d}


def create_periodic_axis(cell_count):
    return Axis(0, 2 * math.pi, cell_count, "periodic")


def compute_errors(problem, time, exact, **settings):
    """Return the absolute error in each cell at `time`. `exact` is a function of the coordinates."""
    solution = evolve(problem, time, **settings)
    return np.abs(solution.values[0] - exact(*np.meshgrid(*solution.points, indexing="ij")))


def compute_hopf_lax(initial, x, time, low=-12.0, high=12.0):
    """Return the solution of Burgers' equation, as a minimum over starting points from `low` to `high`."""
    starts = np.linspace(low, high, 24_001)
    return np.min((x[:, None] - starts) ** 2 / (2 * time) + initial(starts), axis=1)
