"""Which solver a problem goes to, and which combinations are rejected."""

from dataclasses import replace

import pytest

import hjb
from hjb.solvers.problem import Settings
from hjb.solvers.protocol import Capability
from hjb.solvers.registry import create_problem, require_gpu_support, select_solver

MODEL = hjb.Model()
PENALTY = hjb.Penalty(hjb.QuadraticCost(5, 10), hjb.SamplePrior(30))
SAMPLES = hjb.Samples([0, 1], [0, 1], 1)
SCALAR = (MODEL, PENALTY, SAMPLES)
LEARNING = (MODEL, replace(PENALTY, learning=True), SAMPLES)
UNCERTAIN_C = (MODEL, replace(PENALTY, c_weight=5), SAMPLES)
CONSTANT = (MODEL, replace(PENALTY, running=hjb.ConstantCost(5, 10)), SAMPLES)
CHAIN = (hjb.Chain(0.5, [0, 1]), hjb.Penalty(hjb.RateCost(5), hjb.OddsPrior(5)), SAMPLES)
VECTOR = (hjb.VectorModel(alpha=[[-1, 0], [0, -1]], c=[[1, 0]]), PENALTY, hjb.VectorSamples([0], [[1]], 1))


@pytest.mark.parametrize(
    ("arguments", "settings", "expected_name"),
    [
        (SCALAR, {}, "an hjb.Model"),
        (LEARNING, {"grid": 32}, "an hjb.Model"),
        (SCALAR, {"method": "quadratic"}, "method='quadratic'"),
        (UNCERTAIN_C, {"method": "direct"}, "method='direct'"),
        (SCALAR, {"grid": 32, "box": ((0, 1), (1, 2))}, "solve_on_box"),
        (CONSTANT, {}, "a ConstantCost"),
        (VECTOR, {"method": "direct"}, "an hjb.VectorModel"),
        (CHAIN, {"scheme": "upwind"}, "an hjb.Chain"),
    ],
)
def test_problem_selects_solver(arguments, settings, expected_name):
    assert select_solver(create_problem(*arguments, Settings(**settings))).name == expected_name


@pytest.mark.parametrize(
    ("arguments", "settings", "operations", "message"),
    [
        (LEARNING, {"method": "direct"}, [], r"learning=True\) is not supported together with method"),
        (CHAIN, {"order": 1}, [], "order=1 is not supported together with an hjb.Chain"),
        (SCALAR, {}, [Capability.VIEW], "with_view is not supported together with an hjb.Model"),
        (LEARNING, {}, [Capability.RECURSIVE], "recursive expectation is not supported .*learning"),
        (UNCERTAIN_C, {}, [Capability.RECURSIVE], "recursive expectation is not supported .*c_weight"),
        (
            UNCERTAIN_C,
            {"method": "direct"},
            [Capability.DRIVER],
            r"driver g\(z\) is not supported .*c_weight",
        ),
    ],
)
def test_unsupported_combination_names_both_features(arguments, settings, operations, message):
    with pytest.raises(hjb.UnsupportedError, match=message):
        create_problem(*arguments, Settings(**settings), *operations)


def test_gpu_accepts_fixed_grid_but_not_other_schemes():
    require_gpu_support(create_problem(*SCALAR, Settings(grid=32)))
    with pytest.raises(hjb.UnsupportedError, match=r"scheme, order or courant .* device='cuda'"):
        require_gpu_support(create_problem(*SCALAR, Settings(scheme="upwind")))


def test_capabilities_have_distinct_descriptions():
    assert len({capability.description for capability in Capability}) == len(Capability)
