"""The penalty's access to its costs, and its default cutoff."""

import pytest

import hjb
from hjb.models.costs import CallableCost
from hjb.models.priors import CallablePrior, ClosedFormPrior

COST = hjb.QuadraticCost(5, 10)
PRIOR = hjb.SamplePrior(20)


def test_functions_are_kept_as_given_and_wrapped_for_solvers():
    def evaluate_running_cost(t, a, b):
        return a**2 + (b - 1) ** 2

    def evaluate_initial_cost(q, R):
        return q**2 + (R - 1) ** 2

    penalty = hjb.Penalty(evaluate_running_cost, evaluate_initial_cost)
    assert penalty.running is evaluate_running_cost
    assert penalty.initial is evaluate_initial_cost
    assert penalty.running_cost == CallableCost(evaluate_running_cost)
    assert penalty.prior == CallablePrior(evaluate_initial_cost)
    assert penalty.has_callable


def test_cost_of_other_type_is_unsupported():
    penalty = hjb.Penalty(COST, PRIOR)
    assert penalty.get_running_cost(hjb.QuadraticCost) is COST
    assert penalty.get_prior(ClosedFormPrior) is PRIOR
    with pytest.raises(hjb.UnsupportedError, match="ConstantCost, not QuadraticCost"):
        penalty.get_running_cost(hjb.ConstantCost)


@pytest.mark.parametrize(
    ("options", "expected"), [({"k": 2}, 2), ({"k": 2, "exponent": 1}, 20), ({"exponent": 2, "cutoff": 7}, 7)]
)
def test_initial_cutoff_is_given_or_default(options, expected):
    assert hjb.Penalty(COST, PRIOR, **options).initial_cutoff == pytest.approx(expected)


def test_swapped_costs_are_rejected():
    with pytest.raises(TypeError, match="running must be a QuadraticCost"):
        hjb.Penalty(PRIOR, COST)
