"""Observed orders of convergence, against two exact solutions."""

import math
from typing import NamedTuple

import numpy as np
import pytest

import hjb
from tests.oracles.naive import integrate_filter_equations

PRIOR = hjb.QuadraticPrior(mean_weight=6, log_variance_weight=4)
K = 3  # the default
MAX_COST = 2.4
STATE_COUNT = 80


class ExactSolution(NamedTuple):
    """A problem, and its exact κ at some states at the last time."""

    model: hjb.Model
    running_cost: hjb.QuadraticCost
    data: hjb.ObservedPath
    mean: np.ndarray
    variance: np.ndarray
    kappa: np.ndarray


def evaluate_prior_cost(model, mean, variance):
    return 6 * (mean - model.mean) ** 2 + 4 * np.log(variance / model.variance) ** 2


def sample_priors(model):
    """Return the means and variances of priors on a spiral that evenly covers `κ₀ ≤ MAX_COST`."""
    radius = np.sqrt(MAX_COST * np.linspace(0.01, 1, STATE_COUNT))
    angle = 2.4 * np.arange(STATE_COUNT)  # about the golden angle
    return model.mean + radius * np.cos(angle) / 6**0.5, model.variance * np.exp(radius * np.sin(angle) / 2)


def build_transport_solution():
    """With α and β known, κ is κ₀ transported along the filter's flow."""
    model = hjb.Model(-0.4, 1, 1.5, mean=1)
    data = hjb.ObservedPath([0, 0.4, 0.8], [0, 1.5, 1])
    priors = sample_priors(model)
    final_states = [
        integrate_filter_equations(model, data, *prior)[-1] for prior in zip(*priors, strict=True)
    ]
    mean, variance = np.array(final_states).T
    kappa = evaluate_prior_cost(model, *priors)
    return ExactSolution(model, hjb.QuadraticCost(math.inf, math.inf), data, mean, variance, kappa)


def build_growth_solution():
    """With c = 0 and β = 0 known, only the integral of `a` matters, and a constant `a` costs least."""
    model = hjb.Model(0.2, 0, 0, mean=1)
    alpha_weight = 5
    duration = 0.8
    prior_mean, prior_variance = sample_priors(model)
    mean = prior_mean * np.exp(0.3)
    variance = prior_variance * np.exp(0.4)
    integrals = np.linspace(-1, 1.5, 200_001)[:, None]
    prior_costs = evaluate_prior_cost(model, mean * np.exp(-integrals), variance * np.exp(-2 * integrals))
    running_costs = alpha_weight * (integrals - model.alpha * duration) ** 2 / duration
    kappa = (prior_costs + running_costs).min(axis=0)
    is_inside = kappa < MAX_COST
    running_cost = hjb.QuadraticCost(alpha_weight, math.inf)
    data = hjb.ObservedPath([0, duration], [0, 0])
    return ExactSolution(model, running_cost, data, mean[is_inside], variance[is_inside], kappa[is_inside])


@pytest.fixture(
    scope="module", params=[build_transport_solution, build_growth_solution], ids=["transport", "growth"]
)
def exact(request):
    return request.param()


def solve_problem(exact, **settings):
    return hjb.solve(exact.model, hjb.Penalty(exact.running_cost, PRIOR), exact.data, **settings)


def compute_absolute_errors(exact, result):
    return np.abs(result.at(exact.data.t[-1]).kappa(exact.mean, exact.variance) - exact.kappa)


def compute_mean_errors(exact, cell_counts, **settings):
    """Return the mean error in κ, divided by `K`, on each grid."""
    results = (solve_problem(exact, grid=cell_count, **settings) for cell_count in cell_counts)
    return np.array([compute_absolute_errors(exact, result).mean() / K for result in results])


def fit_order(cell_counts, errors):
    return -np.polyfit(np.log(cell_counts), np.log(errors), 1)[0]


@pytest.mark.parametrize("scheme", ["upwind", "lax-friedrichs"])
def test_monotone_schemes_converge_at_first_order(exact, scheme):
    cell_counts = [96, 136, 192, 272, 384]
    errors = compute_mean_errors(exact, cell_counts, scheme=scheme, order=1)
    # Lax–Friedrichs has more diffusion, and is not yet in its asymptotic regime on these grids.
    assert 0.9 < fit_order(cell_counts, errors) < (1.1 if scheme == "upwind" else 1.25)
    assert errors[-1] < 1.5e-3


@pytest.mark.parametrize("scheme", ["upwind", "lax-friedrichs"])
def test_weno_converges_at_third_order_of_time_step(exact, scheme):
    cell_counts = [48, 96, 192]
    errors = compute_mean_errors(exact, cell_counts, scheme=scheme, tolerance=1e-6)
    assert fit_order(cell_counts, errors) == pytest.approx(3, abs=0.15)
    assert errors[-1] < 2e-6


@pytest.mark.parametrize("tolerance", [1e-3, 1e-5])
def test_tolerance_is_met_and_reported(exact, tolerance):
    result = solve_problem(exact, tolerance=tolerance)
    assert compute_absolute_errors(exact, result).max() <= K * tolerance
    assert 0 < result.error <= tolerance
