"""Boosted trees, and a regressor that the caller supplies."""

import numpy as np
import pytest

import bsde
from bsde import problems
from tests.support import bsde_cases


class CubicRegressor:
    """A cubic polynomial in the first feature."""

    def fit(self, features, target):
        self.polynomial = np.polynomial.Polynomial.fit(features[:, 0], target, 3)

    def predict(self, features):
        return self.polynomial(features[:, 0])


def test_plain_method_with_trees_matches_exact_solution():
    benchmark = problems.oscillating(1)
    solution = bsde.solve(benchmark.problem, steps=10, paths=10000, theta=(0.5, 0.5, 0.5), method=bsde.PLAIN)
    assert solution.y0 == pytest.approx(benchmark.y0, abs=0.03)
    assert np.isnan(solution.stderr)
    x = np.linspace(-0.5, 1.5, 50)[:, None]
    expected = 0.5 * np.where(x < 0, np.sin(x), x) + np.cos(x)
    assert np.abs(solution.y(0.5, x) - expected[:, 0]).mean() < 0.05

    training_errors, validation_errors = solution.learning_curves[5]["y0"].T
    assert np.all(np.diff(training_errors) < 0)
    assert validation_errors.min() < validation_errors[0] / 2


def test_custom_regressor_replaces_trees():
    problem = bsde.Problem(bsde.Brownian(1), 1, bsde_cases.evaluate_zero_driver, lambda x: x[:, 0] ** 3)
    method = bsde.Method(features=False, base_margin=False)
    solution = bsde.solve(problem, steps=4, paths=100_000, regressor=CubicRegressor(), method=method)
    x = np.linspace(0, 2, 9)
    assert solution.y(0.5, x[:, None]) == pytest.approx(x**3 + 1.5 * x, abs=0.3)
    assert solution.z(0.5, x[:, None])[:, 0] == pytest.approx(3 * x**2 + 1.5, abs=0.6)
    assert solution.learning_curves == [{}] * 4


def test_trees_fit_step_function_but_not_noise():
    rng = np.random.default_rng(0)
    features = rng.standard_normal((3000, 3))
    noise = rng.standard_normal(3000)
    signal = np.sign(features[:, 1])
    predictions = bsde.BoostedTrees().fit(features, signal + noise / 4).predict(features)
    assert np.abs(predictions - signal).mean() < 0.1
    assert not bsde.BoostedTrees().fit(features, noise).predict(features).any()
