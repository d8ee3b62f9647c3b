"""Every listed numerical Hamiltonian has its own branch. Without one it would act as Lax–Friedrichs."""

from itertools import combinations

import numpy as np
import pytest

import hjb
from hjb.pde.schemes import SCHEME_NAMES
from tests.support.cases import MODEL, PATH, PENALTY


def burgers(t, x, p):
    return p * p / 2


def solve_on_cartesian_grid(scheme):
    problem = hjb.HamiltonJacobi(burgers, np.cos, hjb.Axis(0, 2 * np.pi, 32, "periodic"))
    return hjb.evolve(problem, 1, scheme=scheme, order=1).values


def solve_on_moving_grid(scheme):
    return hjb.solve(MODEL, PENALTY, PATH, scheme=scheme, order=1, grid=24).upper()


@pytest.mark.parametrize("solve", [solve_on_cartesian_grid, solve_on_moving_grid])
@pytest.mark.parametrize(("first", "second"), list(combinations(SCHEME_NAMES, 2)))
def test_schemes_give_different_solutions(solve, first, second):
    assert np.abs(solve(first) - solve(second)).max() > 1e-5
