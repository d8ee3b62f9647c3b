"""The reference cases, at default settings."""

import pytest

import hjb
from tests.support.cases import FILTER_CASES, check_answers, create_observations, load_case


@pytest.mark.parametrize("name", FILTER_CASES)
def test_default_settings_meet_every_tolerance(name):
    model, penalty, case = load_case("filter", name)
    check_answers(hjb.solve(model, penalty, create_observations(case)), case)


@pytest.mark.parametrize("name", ["standard", "nile", "switching", "weak"])
def test_upwind_scheme_meets_every_tolerance(name):
    model, penalty, case = load_case("filter", name)
    times = [answer["t"] for answer in case["answers"]]
    check_answers(hjb.solve(model, penalty, create_observations(case), times=times, scheme="upwind"), case)


@pytest.mark.parametrize("scheme", ["upwind", "lax-friedrichs"])
def test_first_order_meets_its_own_tolerance(scheme):
    model, penalty, case = load_case("filter", "standard")
    check_answers(
        hjb.solve(model, penalty, create_observations(case), scheme=scheme, order=1),
        case,
        tolerance_factor=30,
    )


@pytest.mark.parametrize("name", ["call", "exceeds"])
def test_recursive_expectation_is_within_half_a_percent(name):
    model, penalty, case = load_case("recursive", name)
    phi = getattr(hjb, name)(case["payoff"]["strike"])
    price = hjb.recursive_expectation(model, penalty, phi, case["horizon"], seed=0)
    assert price.value == pytest.approx(case["value"], abs=0.005 * case["value"] + case["uncertainty"])
    assert price.without_driver == pytest.approx(case["without_driver"], rel=0.02)
    assert abs(price.replayed.value - price.value) < 0.005 * price.value + 3 * price.replayed.stderr
    assert price.classical < price.static < price.value
