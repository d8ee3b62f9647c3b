"""The methods of the initial costs, compared with their formulas and with finite differences."""

import math
from functools import partial

import numpy as np
import pytest

import hjb
from hjb.models.priors import CallablePrior, GaussianPrior

MODEL = hjb.Model(mean=2, variance=3)
QUADRATIC = hjb.QuadraticPrior(6, 4)
SAMPLE = hjb.SamplePrior(20)
Y, V = np.random.default_rng(0).standard_normal((2, 5))
STEP = 1e-4


def evaluate_quadratic_formula(q, R):
    return 6 * (q - 2) ** 2 + 4 * np.log(R / 3) ** 2


def evaluate_sample_formula(q, R):
    return 10 * (((q - 2) ** 2 + 3) / R - 1 + np.log(R / 3))


@pytest.mark.parametrize(
    ("prior", "formula"), [(QUADRATIC, evaluate_quadratic_formula), (SAMPLE, evaluate_sample_formula)]
)
def test_value_matches_documented_formula(prior, formula):
    variance = 3 * np.exp(-V)
    expected = formula(2 + Y * np.sqrt(variance), variance) / 5
    np.testing.assert_allclose(prior.evaluate(MODEL, Y, V, scale=5), expected)
    np.testing.assert_allclose(CallablePrior(formula).evaluate(MODEL, Y, V, scale=5), expected)


@pytest.mark.parametrize("prior", [QUADRATIC, SAMPLE])
def test_weights_are_half_of_hessian_at_reference(prior):
    steps = np.array([STEP, -STEP])
    weights = prior.get_weights(MODEL.variance)
    assert prior.evaluate(MODEL, steps, 0 * steps).mean() / STEP**2 == pytest.approx(weights.mean)
    assert prior.evaluate(MODEL, 0 * steps, steps).mean() / STEP**2 == pytest.approx(weights.log_variance)


@pytest.mark.parametrize("prior", [QUADRATIC, SAMPLE])
def test_variance_term_is_cost_at_reference_mean(prior):
    weight = prior.get_weights(MODEL.variance).log_variance
    value, derivative = prior.evaluate_variance_term(V)
    cost = partial(prior.evaluate, MODEL, 0 * V)
    expected_derivative = (cost(V + STEP) - cost(V - STEP)) / (2 * STEP)
    np.testing.assert_allclose(weight * value, prior.evaluate(MODEL, 0 * V, V))
    np.testing.assert_allclose(weight * derivative, expected_derivative, rtol=1e-6)


@pytest.mark.parametrize("prior", [hjb.QuadraticPrior(math.inf, 1), hjb.SamplePrior(math.inf)])
def test_infinite_weight_is_capped(prior):
    assert prior.has_known_parameter
    np.testing.assert_allclose(prior.evaluate(MODEL, Y, 0 * Y, max_weight=100), 100 * Y**2)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda q, R: 0.0, "returned shape"),
        (lambda q, R: -R, "must be zero or more"),
        (lambda q, R: R, "must be zero at the model's own mean and variance, not 3"),
    ],
)
def test_invalid_function_is_rejected(function, message):
    with pytest.raises(ValueError, match=message):
        CallablePrior(function).build_cost_function(MODEL, scale=5)


class CustomPrior(GaussianPrior):
    """The cost of `SAMPLE`, from a class that the solvers do not know."""

    def evaluate(self, model, y, v, scale=1.0, max_weight=math.inf):
        return SAMPLE.evaluate(model, y, v, scale, max_weight)


@pytest.mark.parametrize("options", [{"grid": 32}, {"method": "quadratic"}, {"method": "direct"}])
def test_new_prior_needs_only_evaluate(options):
    data = hjb.Samples([0, 0.5], [1, 3], 2)
    actual, expected = (
        hjb.solve(MODEL, hjb.Penalty(hjb.QuadraticCost(5, 10), prior), data, **options).upper()
        for prior in (CustomPrior(), SAMPLE)
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-4)
