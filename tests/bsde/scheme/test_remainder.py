"""The bias that a driver nonlinear in z produces from the squared error of the fit."""

from dataclasses import replace

import numpy as np
import pytest

import bsde
from bsde import problems
from bsde.planning import budget
from bsde.scheme.remainder import estimate_curvatures
from tests.support import bsde_cases

SMALL = {"steps": 12, "paths": 8000, "grid": "graded", "regressor": None}


@pytest.mark.parametrize(("amplitude", "curvature"), [(0.3, 1), (0.3, -1)])
def test_fit_bias_is_subtracted(amplitude, curvature):
    benchmark = bsde_cases.build_many_ridges(amplitude, curvature)
    solution = bsde.solve(benchmark.problem, **SMALL | {"paths": 16_000})
    error = solution.y0 - benchmark.y0
    assert abs(error) < 2 * solution.stderr < 0.012
    assert abs(error) < abs(error + solution.fit_bias) / 3


def test_curvature_of_coupled_components_matches_closed_form():
    """The driver is (‖z₀‖² − ‖z₁‖²)/2 and z₀·z₁."""
    fit = bsde.solve(problems.vector().problem, steps=3, paths=200, regressor=None).fit
    start = fit.equation.markov_process.create_initial_state(5)
    end = fit.equation.markov_process.sample_step(start, fit.times[1], np.random.default_rng(0))
    curvatures = estimate_curvatures(fit.equation, fit.evaluate(end), fit.evaluate(start))
    assert curvatures == pytest.approx(
        np.tile([[[0.5, 0], [0, -0.5]], [[0, 0.5], [0.5, 0]]], (5, 2, 1, 1, 1))
    )


def test_linear_driver_has_no_fit_bias():
    problem = replace(
        bsde_cases.build_many_ridges(0.3).problem, driver=lambda t, x, y, z: z.sum(axis=1) / 5 - y
    )
    assert bsde.solve(problem, steps=4, paths=500, regressor=None).fit_bias == 0


def test_inaccurate_fit_raises(monkeypatch):
    monkeypatch.setattr(budget, "DEFAULT_WORK", 0.1)
    with pytest.raises(bsde.ConvergenceError, match=r"too hard to fit.*larger tolerance"):
        bsde.solve(
            bsde_cases.build_many_ridges(0.6, rate=4, d=8).problem, **SMALL | {"steps": 40, "paths": None}
        )


def test_tolerance_includes_fit_uncertainty():
    with pytest.raises(bsde.ConvergenceError, match="too hard to fit"):
        bsde.solve(bsde_cases.build_many_ridges(0.3).problem, tolerance=0.004, **SMALL)
