"""Evaluating a solution as a function of (t, x)."""

from dataclasses import replace

import numpy as np
import pytest

import bsde
from tests.support.bsde_coverage_cases import build_bermudan_put

RIDGE = np.array([0.6, 0.0, -0.8])


@pytest.fixture(scope="module")
def traveling_wave():
    problem = bsde.Problem(
        bsde.Brownian([0.1, 0, 0]), 1, lambda t, x, y, z: z @ RIDGE, lambda x: np.sin(x @ RIDGE)
    )
    return bsde.solve(problem, steps=20, paths=8000)


@pytest.mark.parametrize("t", [0, 0.02, 0.25, 0.52, 1])
def test_y_and_z_match_closed_form(traveling_wave, t):
    x = [0.1, 0, 0] + np.sqrt(t + 0.01) * np.random.default_rng(0).standard_normal((500, 3))
    phase = x @ RIDGE + 1 - t
    amplitude = np.exp((t - 1) / 2)
    assert np.abs(traveling_wave.y(t, x) - amplitude * np.sin(phase)).mean() < 0.005
    assert np.abs(traveling_wave.z(t, x) - np.outer(amplitude * np.cos(phase), RIDGE)).mean() < 0.02


def test_y_and_z_equal_y0_and_z0_at_initial_state(traveling_wave):
    assert isinstance(traveling_wave.y0, float)
    assert traveling_wave.y(0, [0.1, 0, 0]) == pytest.approx([traveling_wave.y0])
    assert traveling_wave.z(0, [0.1, 0, 0])[0] == pytest.approx(traveling_wave.z0)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda solution: solution.y(1.5, np.zeros((1, 3))), r"t must lie in \[0, 1\]"),
        (lambda solution: solution.z(0.5, np.zeros((3, 2))), r"x has shape \(3, 2\); expected \(M, 3\)"),
        (lambda solution: solution.y(0.5, [0, np.nan, 0]), "x must be finite"),
        (lambda solution: solution.stop(0.5, np.zeros((1, 3))), "no obstacle"),
    ],
)
def test_invalid_query_is_rejected(traveling_wave, query, message):
    with pytest.raises(ValueError, match=message):
        query(traveling_wave)


def test_loaded_stopping_rule_applies_only_at_exercise_times(tmp_path):
    problem = build_bermudan_put().problem
    bsde.solve(problem, steps=16, paths=2000, regressor=None).save(tmp_path / "put.bsde")
    solution = bsde.load(tmp_path / "put.bsde", problem)
    prices = [[60.0], [120.0]]
    assert solution.stop(1.0, prices).tolist() == [True, False]
    assert not solution.stop(1.01, prices).any()
    assert not solution.stop(0, prices).any()
    assert solution.y(1.0, prices)[0] == 40
    assert solution.y(1.001, prices)[0] == pytest.approx(100 * np.exp(-0.04) - 60, abs=0.5)
    with pytest.raises(ValueError, match="its exercise_times are"):
        bsde.load(tmp_path / "put.bsde", replace(problem, exercise_times=[0.5, 1, 1.4, 2]))
