"""The control problems: their adjoints against finite differences, and their steps against an ODE solver."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import hjb
from hjb.solvers.problem import Settings
from hjb.solvers.registry import create_problem
from hjb.solvers.trajectory.objectives import TerminalPoint
from hjb.solvers.trajectory.solver import TrajectorySource
from tests.support.cases import MODEL, PENALTY

SAMPLES = hjb.Samples([0, 0.1, 0.11, 0.7, 2, 2.2, 3], [0.2, 0.3, 1.1, None, -0.4, 0.9, None], 0.5)
PATH = hjb.ObservedPath.from_increments(np.linspace(0, 1.2, 7), [0.3, -0.2, None, None, 0.6, 0.1])
SHIFTED_MODEL = replace(MODEL, level=1)
CORRELATED_PENALTY = replace(PENALTY, running=hjb.QuadraticCost(5, 10, 2), learning=True)
VECTOR_MODEL = hjb.VectorModel([[-0.6, 0.8], [-0.3, -0.4]], [[1, 0.3], [0.3, 0.6]], [[1, 0.5]], [0.5, -0.2])


def create_control_problem(model, penalty, data):
    factory = TrajectorySource(create_problem(model, penalty, data, Settings()), data.t[-1:]).get_factory()
    return factory.create_problem(0, penalty.k, math.inf)


def compute_running_cost(t, a, b):
    return (4 + 3 * (t > 1)) * (a + 0.3) ** 2 + 8 * (b - 1 - np.log(b))


def compute_prior_cost(q, R):
    return 9 * (q - 0.5) ** 2 + 12 * (R - 1 - np.log(R))


GRADIENT_CASES = {
    "samples with an uncertain c": (SHIFTED_MODEL, replace(CORRELATED_PENALTY, c_weight=4), SAMPLES),
    "path": (SHIFTED_MODEL, replace(CORRELATED_PENALTY, initial=hjb.QuadraticPrior(3, 5)), PATH),
    "callable costs": (MODEL, hjb.Penalty(compute_running_cost, compute_prior_cost), SAMPLES),
    "vector samples": (VECTOR_MODEL, PENALTY, hjb.VectorSamples([0, 0.5, 1], [[0.9], [0.1], [-0.7]], 0.5)),
    "vector path with a cross weight": (
        replace(VECTOR_MODEL, level=[1, -0.5], view=[1, -1]),
        hjb.Penalty(hjb.QuadraticCost(5, 10, 2), hjb.QuadraticPrior(3, 5)),
        hjb.VectorPath([0, 0.3, 0.5], [[0], [0.4], [0.1]]),
    ),
}


def assert_gradient_matches_differences(problem, controls, direction):
    differences = np.subtract(
        problem.simulate(controls + 1e-4 * direction), problem.simulate(controls - 1e-4 * direction)
    )
    problem.simulate(controls)
    gradients, curvatures = np.empty((2, 3, len(controls)))
    for weights, gradient, curvature in zip(np.eye(3).tolist(), gradients, curvatures, strict=True):
        problem.compute_gradient(TerminalPoint(*weights), gradient, curvature)
    np.testing.assert_allclose(gradients @ direction, differences / 2e-4, rtol=1e-6)
    assert (curvatures >= 0).all()


@pytest.mark.parametrize("name", GRADIENT_CASES)
def test_adjoint_matches_finite_differences(name):
    problem = create_control_problem(*GRADIENT_CASES[name])
    is_free = problem.domain.lower < problem.domain.upper
    controls, direction = 0.03 * np.random.default_rng(0).standard_normal((2, len(is_free))) * is_free
    assert_gradient_matches_differences(problem, controls, direction)


@pytest.mark.parametrize("c", [1, 40], ids=["one series", "stiff substeps"])
def test_path_step_and_likelihood_match_ode_solver(c):
    model = replace(SHIFTED_MODEL, c=c)
    data = hjb.ObservedPath([0, 0.5], [0, 0.4 * c])
    problem = create_control_problem(model, replace(PENALTY, learning=True), data).remesh(data.t)

    def integrate_filter(alpha, beta):
        def compute_rates(t, state):
            q, R, _ = state
            return (
                alpha * (q - model.level) + c * R * (0.8 * c - c * q),
                beta + 2 * alpha * R - (c * R) ** 2,
                -c * q * 0.8 * c + c * c * (q * q + R) / 2,
            )

        return solve_ivp(compute_rates, (0, 0.5), [0.5, 1, 0], method="LSODA", rtol=1e-11, atol=1e-13).y[
            :, -1
        ]

    controls = np.array([0, 0, 0.4, -0.3])
    perturbed = problem.build_model(controls)
    mean, variance, likelihood = integrate_filter(perturbed.alpha(0), perturbed.beta(0))
    cost = controls @ controls + (likelihood - integrate_filter(model.alpha, model.beta)[2]) / PENALTY.k
    offset = problem.simulate(np.zeros(4)).cost
    assert problem.simulate(controls) == pytest.approx((mean, math.log(variance), cost + offset), abs=1e-7)
    assert_gradient_matches_differences(problem, controls, np.array([0.5, -0.2, 1, 0.7]))
