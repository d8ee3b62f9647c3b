"""Masks, booleans and settings that have no effect are rejected, and never silently ignored."""

from dataclasses import replace

import numpy as np
import pytest

import hjb
from hjb import plots
from tests.support.cases import MODEL, PENALTY, SAMPLES

MASKED = np.ma.array([1.0, 2.0], mask=[False, True])
MASKED_MATRIX = np.ma.array([[1.0, 0.5], [0.5, 1.0]], mask=[[False, True], [True, False]])
AXIS = hjb.Axis(0, 3, 4)
CONSTANT_PENALTY = replace(PENALTY, running=hjb.ConstantCost(30, 30))
CHAIN_ARGUMENTS = hjb.Chain(1, [0, 1]), hjb.Penalty(hjb.RateCost(5), hjb.OddsPrior(5)), SAMPLES
VECTOR_ARGUMENTS = hjb.VectorModel(alpha=-np.eye(2)), PENALTY, hjb.VectorSamples([0, 1], np.eye(2), 1)


def evaluate_transport_hamiltonian(t, x, p):
    return p


def create_problem(initial=0, **options):
    return hjb.HamiltonJacobi(evaluate_transport_hamiltonian, initial, AXIS, **options)


def create_state():
    return hjb.solve(MODEL, PENALTY, SAMPLES, method="quadratic").at(2)


@pytest.mark.parametrize(
    "call",
    [
        lambda: create_problem(np.ma.masked_greater(AXIS.points, 2)),
        lambda: create_problem(lambda x: np.ma.masked_greater(x, 2)),
        lambda: create_problem(speeds=MASKED[1:]),
        lambda: hjb.evolve(create_problem(), MASKED),
        lambda: hjb.evolve(create_problem(), 0).at(0, MASKED),
        lambda: hjb.Piecewise([0, 1], MASKED),
        lambda: hjb.Piecewise([0, 1], [1, 2])(MASKED),
        lambda: hjb.QuadraticCost(1, 1, alpha_bounds=MASKED),
        lambda: hjb.VectorModel(mean=MASKED),
        lambda: hjb.VectorModel(alpha=list(MASKED_MATRIX)),
        lambda: hjb.VectorModel(alpha=np.eye(2), view=MASKED),
        lambda: hjb.VectorSamples([0, 1], np.eye(2), MASKED_MATRIX),
        lambda: hjb.Chain(MASKED_MATRIX * (1 - np.eye(2)), [0, 1]),
        lambda: hjb.RateCost(MASKED_MATRIX),
        lambda: hjb.Events(MASKED, 0, 3),
        lambda: hjb.simulate(MODEL, MASKED),
        lambda: hjb.kalman_filter(MODEL, SAMPLES, MASKED),
        lambda: hjb.from_estimates(
            SAMPLES, {"alpha": 0, "beta": 1, "noise_variance": 1}, np.ma.masked_equal(np.eye(3), 0)
        ),
        lambda: hjb.direct_kappa(MODEL, PENALTY, SAMPLES, 2, 0, MASKED),
        lambda: create_state().kappa(MASKED, 1),
        lambda: create_state().driver(MASKED),
        lambda: plots.plot_driver(create_state(), MASKED),
        lambda: plots.plot_kappa(create_state(), levels=MASKED),
    ],
)
def test_masked_entries_are_rejected(call):
    with pytest.raises(ValueError, match="masked"):
        call()


def test_masked_array_without_masked_entries_is_accepted():
    assert create_problem(np.ma.array(AXIS.points, mask=False)).initial.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "call",
    [
        lambda: hjb.Model(alpha=True),
        lambda: hjb.Model(variance=np.True_),
        lambda: hjb.Piecewise([0, 1], [0.5, True]),
        lambda: hjb.VectorModel(alpha=True),
        lambda: hjb.VectorModel(alpha=np.eye(2), view=True),
        lambda: hjb.Chain(True, [0, 1]),
        lambda: hjb.Chain(1, [False, True]),
        lambda: hjb.RateCost(True),
        lambda: hjb.SamplePrior(True),
        lambda: replace(PENALTY, k=True),
        lambda: hjb.Samples([0, 1], [0, 1], True),
        lambda: hjb.call(True),
        lambda: hjb.Axis(0, 1, 9, True),
        lambda: hjb.simulate(MODEL, [0, 1], seed=True),
        lambda: hjb.solve(MODEL, PENALTY, SAMPLES, order=True),
        lambda: hjb.solve(MODEL, PENALTY, SAMPLES, times=True),
        lambda: hjb.evolve(create_problem(), 1, order=True),
        lambda: hjb.evolve(create_problem(), [0, True]),
    ],
)
def test_booleans_are_not_numbers(call):
    with pytest.raises(ValueError, match=r"True|booleans"):
        call()


@pytest.mark.parametrize("setting", [{"scheme": "upwind"}, {"order": 1}, {"courant": 0.5}, {"grid": 32}])
@pytest.mark.parametrize(
    ("arguments", "method"),
    [
        ((MODEL, PENALTY, SAMPLES), "quadratic"),
        ((MODEL, PENALTY, SAMPLES), "direct"),
        ((MODEL, CONSTANT_PENALTY, SAMPLES), "grid"),
        (VECTOR_ARGUMENTS, "grid"),
    ],
)
def test_gridless_method_rejects_grid_settings(arguments, method, setting):
    with pytest.raises(ValueError, match=r"not supported together|has no grid"):
        hjb.solve(*arguments, method=method, **setting)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hjb.Online(MODEL, PENALTY, 1, method="quadratic", order=1), "scheme, order or courant"),
        (lambda: hjb.Online(MODEL, PENALTY, 1, track={}), r"pass it to online\.result"),
        (
            lambda: hjb.direct_bound(MODEL, CONSTANT_PENALTY, SAMPLES, 2),
            "direct_bound .* ConstantCost: use hjb.solve",
        ),
        (
            lambda: hjb.direct_kappa(*VECTOR_ARGUMENTS, 1, 0, 1),
            "direct_kappa .* hjb.VectorModel: use hjb.solve",
        ),
        (lambda: plots.plot_kappa(hjb.solve(*VECTOR_ARGUMENTS).at(1)), r"use state\.kappa"),
        (
            lambda: hjb.solve(*CHAIN_ARGUMENTS, grid=32).at(2).surface,
            r"grid of κ .* hjb.Chain: use state\.kappa",
        ),
    ],
)
def test_unsupported_combination_names_alternative(call, message):
    with pytest.raises(hjb.UnsupportedError, match=message):
        call()


def test_bands_records_tracked_functions():
    track = {"call": hjb.call(0)}
    table = hjb.bands(MODEL, PENALTY, SAMPLES, track=track, method="quadratic").table
    result = hjb.solve(MODEL, PENALTY, SAMPLES, method="quadratic")
    np.testing.assert_array_equal(table["call_upper"], result.upper(hjb.call(0)))
    np.testing.assert_array_equal(table["minimax"], result.minimax())
    with pytest.raises(ValueError, match="cannot use the name 'phi'"):
        hjb.bands(MODEL, PENALTY, SAMPLES, track={"phi": hjb.call(0)})
