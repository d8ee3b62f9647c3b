"""Convergence studies of κ: their references, norms and refinements."""

import math
from dataclasses import replace

import numpy as np
import pytest

import hjb
from hjb.studies import converge
from hjb.studies.exact import ExactSolution

MODEL = hjb.Model(-0.4, 1, 1.5, mean=1, level=0.3)
PATH = hjb.ObservedPath([0, 0.4, 0.8], [0, 1.5, 1])
PRIOR = hjb.QuadraticPrior(6, 4)
KNOWN_PARAMETERS = hjb.Penalty(hjb.QuadraticCost(math.inf, math.inf), PRIOR)
UNCERTAIN_PARAMETERS = hjb.Penalty(hjb.QuadraticCost(5, 10), hjb.SamplePrior(30))
UNCERTAIN_ALPHA = replace(KNOWN_PARAMETERS, running=hjb.QuadraticCost(5, math.inf))
UNOBSERVED_MODEL = hjb.Model(0.2, 0, 0, mean=1, level=-1)


@pytest.mark.parametrize(
    ("model", "penalty"),
    [
        (MODEL, KNOWN_PARAMETERS),
        (
            replace(MODEL, beta=hjb.Piecewise([0, 0.5], [1, 0.3])),
            replace(KNOWN_PARAMETERS, initial=hjb.SamplePrior(40)),
        ),
        (UNOBSERVED_MODEL, replace(UNCERTAIN_ALPHA, k=1, exponent=2)),
    ],
)
def test_weno_converges_to_exact_solution(model, penalty):
    study = converge(model, penalty, PATH, values=[48, 96, 192], phis={"call": hjb.call(1), "tanh": np.tanh})
    assert study.against == "exact"
    assert "against the exact solution" in study.caption
    assert study.fitted_orders["L1"] == pytest.approx(3, abs=0.4)
    assert max(errors[-1] for name, errors in study.errors.items() if name[0] != "L") < 1e-6


def test_norms_match_sum_over_regular_grid():
    study = converge(MODEL, KNOWN_PARAMETERS, PATH, values=[16, 24], order=1, level=1)
    state = hjb.solve(MODEL, KNOWN_PARAMETERS, PATH, order=1, grid=24, tolerance=1e-6, times=0.8).at(0.8)
    cells = state.to_frame()
    axes = np.linspace(cells.q.min(), cells.q.max(), 500), np.geomspace(cells.R.min(), cells.R.max(), 500)
    q, variance = (coordinate.ravel() for coordinate in np.meshgrid(*axes))
    exact = ExactSolution(MODEL, KNOWN_PARAMETERS, PATH, 0.8).compute_kappa(q, variance)
    errors = np.abs(state.kappa(q, variance)[exact <= 1] - exact[exact <= 1])
    actual = [study.errors[name][1] for name in ("L1", "L2", "Linf")]
    np.testing.assert_allclose(actual, [errors.mean(), np.sqrt(np.mean(errors**2)), errors.max()], rtol=0.03)


def test_direct_and_fine_references_give_same_errors():
    direct, fine = (
        converge(
            MODEL,
            UNCERTAIN_PARAMETERS,
            PATH,
            values=[24, 48],
            scheme="upwind",
            order=1,
            points=20,
            against=against,
        )
        for against in ("direct", "fine")
    )
    assert "direct optimisation" in direct.caption
    assert "order 5 on 48 × 48 cells" in fine.caption
    for name, errors in direct.errors.items():
        np.testing.assert_allclose(fine.errors[name], errors, rtol=2e-3)
    assert fine.fitted_orders["signal upper"] == pytest.approx(1, abs=0.15)


def test_time_stepping_is_third_order():
    study = converge(MODEL, UNCERTAIN_PARAMETERS, PATH, "time-step", grid=48)
    np.testing.assert_allclose(study.orders["L2"][2:], 3, atol=0.15)


def test_steps_forced_by_observations_do_not_count_as_refinement():
    dense_path = hjb.simulate(MODEL, np.linspace(0, 0.5, 257), seed=0).data
    with pytest.raises(ValueError, match="still takes 256 steps, since there is one for each observation"):
        converge(MODEL, UNCERTAIN_PARAMETERS, dense_path, "time-step", [1, 0.5], grid=16)
    sizes = converge(MODEL, UNCERTAIN_PARAMETERS, dense_path, "time-step", grid=16).sizes
    assert sizes[0] == 256
    assert (sizes[1:] > 1.4 * sizes[:-1]).all()


def test_cutoff_affects_bounds_only_while_active():
    study = converge(MODEL, UNCERTAIN_PARAMETERS, PATH, "cutoff", [1, 3], grid=48)
    narrow, wide = (hjb.solve(MODEL, replace(UNCERTAIN_PARAMETERS, k=k), PATH).upper()[-1] for k in (1, 3))
    np.testing.assert_allclose(study.errors["signal upper"], [wide - narrow, 0], atol=1e-4)
    assert study.errors["Linf"].max() < 1e-3


def test_sampling_of_smooth_path_with_gap_is_second_order():
    t = np.linspace(0, 1, 513)
    increments = np.where((t[1:] > 0.3) & (t[1:] < 0.4), np.nan, np.diff(np.sin(3 * t)))
    study = converge(
        MODEL,
        UNCERTAIN_PARAMETERS,
        hjb.ObservedPath.from_increments(t, increments),
        "sampling",
        [8, 16, 32],
        grid=48,
    )
    assert study.fitted_orders["L1"] == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize(
    ("penalty", "options", "message"),
    [
        (UNCERTAIN_PARAMETERS, {"against": "exact"}, "no exact solution with an uncertain beta"),
        (UNCERTAIN_ALPHA, {"against": "exact"}, "an uncertain alpha, unless"),
        (replace(KNOWN_PARAMETERS, learning=True), {"against": "exact"}, "with learning"),
        (UNCERTAIN_PARAMETERS, {"refine": "mesh"}, "refine must be one of"),
        (UNCERTAIN_PARAMETERS, {"values": [32]}, "from 2 to 100 values"),
        (UNCERTAIN_PARAMETERS, {"values": [32, 32]}, "must all differ"),
        (UNCERTAIN_PARAMETERS, {"values": [16, 32], "limit": 32}, "limit must be"),
        (UNCERTAIN_PARAMETERS, {"level": 3}, "level must be below the cutoff"),
        (UNCERTAIN_PARAMETERS, {"grid": 32}, "the grid is what is refined"),
        (UNCERTAIN_PARAMETERS, {"refine": "sampling"}, "at least 16 intervals"),
        (UNCERTAIN_PARAMETERS, {"time": 2}, "outside the data"),
    ],
)
def test_invalid_study_is_rejected(penalty, options, message):
    with pytest.raises(ValueError, match=message):
        converge(MODEL, penalty, PATH, **options)
