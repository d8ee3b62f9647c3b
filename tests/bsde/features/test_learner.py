"""Feature selection within a solve."""

import numpy as np
import pytest

import bsde
from tests.support import bsde_cases


def test_sum_of_distinct_terms_gives_full_rank_z():
    """Each coordinate has its own frequency, so no projection and no symmetric function describes u."""
    frequencies = np.linspace(0.3, 2, 20)
    phases = np.arange(20)
    problem = bsde.Problem(
        bsde.Brownian(np.zeros(20)),
        horizon=1,
        driver=bsde_cases.evaluate_quadratic_driver,
        terminal=lambda x: np.sin(frequencies * x + phases).sum(axis=1) / np.sqrt(20),
        terminal_gradient=lambda x: frequencies * np.cos(frequencies * x + phases) / np.sqrt(20),
    )

    def solve_term(frequency, phase):
        return bsde_cases.compute_entropic_solution(lambda x: np.sin(frequency * x + phase) / np.sqrt(20))

    term_y0, expected_z0 = np.transpose(list(map(solve_term, frequencies, phases, strict=True)))
    solution = bsde.solve(problem, steps=20, paths=30000, grid="graded", regressor=None)
    assert solution.y0 == pytest.approx(term_y0.sum(), abs=0.003)
    assert np.linalg.norm(np.abs(solution.z0) - expected_z0) < 0.1 * np.linalg.norm(expected_z0)
