"""The exact solution for κ, compared with an ODE solver."""

import math

import numpy as np
import pytest

import hjb
from hjb.studies.exact import ExactSolution
from tests.oracles.naive import integrate_filter_equations

MODEL = hjb.Model(-0.4, 1, 1.5, mean=1, level=0.3)
PATH = hjb.ObservedPath([0, 0.4, 0.8], [0, 1.5, 1])
PRIOR = hjb.QuadraticPrior(6, 4)
KNOWN_PARAMETERS = hjb.Penalty(hjb.QuadraticCost(math.inf, math.inf), PRIOR)


@pytest.mark.parametrize("data", [PATH, hjb.Samples([0, 0.3, 0.8], [2, None, -1], 1.5)])
def test_exact_kappa_is_cost_of_prior_that_leads_to_state(data):
    q = np.array([1.3, 0.6, 1.0])
    variance = np.array([0.7, 1.2, 1.9])
    states = np.array(
        [integrate_filter_equations(MODEL, data, *prior)[-1] for prior in zip(q, variance, strict=True)]
    )
    exact = ExactSolution(MODEL, KNOWN_PARAMETERS, data, 0.8)
    np.testing.assert_allclose(
        exact.compute_kappa(*states.T), 6 * (q - 1) ** 2 + 4 * np.log(variance) ** 2, atol=1e-5
    )
    assert np.isinf(exact.compute_kappa(np.ones(2), np.array([1e-3, 50]))).all()
