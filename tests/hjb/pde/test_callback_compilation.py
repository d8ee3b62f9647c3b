"""Compilation of a user's function, and its cache."""

import numpy as np
import pytest

from hjb import Axis, HamiltonJacobi, evolve
from hjb.pde.callback_compilation import compile_batch_function, is_time_dependent

UNIT_AXIS = Axis(0, 1, 11)


def test_function_is_recompiled_only_when_an_outer_variable_changes():
    def get_rate(t):
        return factor * table[0]

    def evaluate_hamiltonian(t, x, p):
        return -get_rate(t)

    def solve_at_midpoint():
        return evolve(HamiltonJacobi(evaluate_hamiltonian, 0, UNIT_AXIS), 1).at(1, 0.5)

    factor = 2
    table = np.ones(1)
    compiled = compile_batch_function("H", evaluate_hamiltonian, "t, x, p")
    assert compile_batch_function("H", evaluate_hamiltonian, "t, x, p") is compiled
    assert solve_at_midpoint() == pytest.approx(2)
    factor = 3
    assert solve_at_midpoint() == pytest.approx(3)
    table[0] = 5
    assert solve_at_midpoint() == pytest.approx(15)


def test_time_dependence_is_read_from_the_bytecode():
    assert is_time_dependent(lambda t, x, p: t * p)
    assert not is_time_dependent(lambda t, x, p: x * p)


@pytest.mark.parametrize(
    ("hamiltonian", "message"),
    [
        (lambda t, x, p: pytest.approx(p), "Numba cannot compile hamiltonian"),
        (lambda t, x, p: (p, p), "one real number"),
    ],
)
def test_uncompilable_function_is_rejected(hamiltonian, message):
    with pytest.raises(ValueError, match=message):
        evolve(HamiltonJacobi(hamiltonian, 0, UNIT_AXIS), 1)
