"""κ on a fixed box in `w`, against the moving grid."""

from dataclasses import replace

import numpy as np
import pytest

import hjb
from hjb import solve_on_box
from hjb.pde.schemes import SCHEME_NAMES

MODEL = hjb.Model(alpha=-0.3, beta=hjb.Piecewise([0, 0.2], [1, 0.6]), c=1.2, mean=1.5, variance=1, level=1)
PENALTY = hjb.Penalty(hjb.QuadraticCost(8, 10, cross_weight=3), hjb.SamplePrior(40), k=2)
PATH = hjb.simulate(MODEL, np.linspace(0, 0.5, 21), seed=1).data
SAMPLES = hjb.Samples([0, 0.1, 0.3, 0.5], [2.0, None, 1.1, 2.4], noise_variance=6)
BOX = ((-0.6, 1.6), (0.3, 3.6))


def compute_band_error(result, reference):
    """Return the largest error of either bound, relative to the width of the reference band."""
    errors = np.maximum(abs(result.upper() - reference.upper()), abs(result.lower() - reference.lower()))
    return (errors / (reference.upper() - reference.lower())).max()


@pytest.mark.parametrize("data", [PATH, SAMPLES], ids=["path", "samples"])
@pytest.mark.parametrize("scheme", SCHEME_NAMES)
def test_box_converges_to_the_moving_grid(data, scheme):
    times = [0, 0.3, 0.5]
    reference = hjb.solve(MODEL, PENALTY, data, times=times, grid=96)
    coarse, fine = (
        solve_on_box(MODEL, PENALTY, data, BOX, cells=cell_count, times=times, scheme=scheme)
        for cell_count in (31, 81)
    )
    assert compute_band_error(fine, reference) < min(compute_band_error(coarse, reference) / 5, 2e-3)
    state = reference.at(0.5)
    means = state.mean + np.linspace(-0.1, 0.1, 5)
    expected = state.kappa(means, state.variance)
    assert fine.at(0.5).kappa(means, state.variance) == pytest.approx(expected, abs=5e-3)
    assert fine.mean == pytest.approx(reference.mean)


def test_first_order_error_decreases_with_the_cell_count():
    reference = hjb.solve(MODEL, PENALTY, PATH, times=0.1, grid=96)
    coarse, fine = (
        solve_on_box(MODEL, PENALTY, PATH, BOX, cells=cell_count, times=0.1, scheme="upwind", order=1)
        for cell_count in (31, 61)
    )
    assert compute_band_error(fine, reference) < 0.65 * compute_band_error(coarse, reference) < 0.2


def test_loaded_result_solves_other_times_on_the_same_box(tmp_path):
    hjb.save(solve_on_box(MODEL, PENALTY, SAMPLES, BOX, cells=41, times=0.3), tmp_path / "box.hjb")
    loaded = hjb.load(tmp_path / "box.hjb")
    assert "fixed box of 41 × 41 cells, no error control" in repr(loaded)
    earlier = solve_on_box(MODEL, PENALTY, SAMPLES, BOX, cells=41, times=0.2)
    assert loaded.at(0.2).upper() == earlier.upper()[0]
    expected = hjb.solve(MODEL, PENALTY, SAMPLES, times=0.3, grid=96).at(0.3).forecast(0.4)
    assert loaded.at(0.3).forecast(0.4).upper() == pytest.approx(expected.upper(), abs=5e-3)


def test_infinite_weight_fixes_its_parameter():
    penalty = replace(PENALTY, running=hjb.QuadraticCost(np.inf, 10))
    reference = hjb.solve(MODEL, penalty, PATH, times=0.5, grid=96)
    assert compute_band_error(solve_on_box(MODEL, penalty, PATH, BOX, cells=61, times=0.5), reference) < 5e-3


@pytest.mark.parametrize(
    ("data", "box", "side"),
    [
        (PATH, ((0.4, 1.6), (0.3, 3.6)), "low side in w₁ by t = 0,"),
        (PATH, ((-0.6, 1.6), (0.3, 1.7)), "high side in w₂ by t = 0.[0-9]"),
        (hjb.Samples([0, 0.01], [None, 1], 0.1), BOX, "high side in w₂ by t = 0.01"),
        (PATH, ((5, 6), (0.3, 3.6)), "edge"),
    ],
)
def test_sublevel_set_at_the_edge_raises(data, box, side):
    with pytest.raises(hjb.SolverError, match=f"reaches the box's {side}"):
        solve_on_box(MODEL, PENALTY, data, box, cells=41)


@pytest.mark.parametrize(
    ("penalty_overrides", "box", "message"),
    [
        ({"learning": True}, BOX, "learning"),
        ({"c_weight": 1}, BOX, "c_weight"),
        ({"running": lambda t, a, b: a * a + b * b}, BOX, "function as the running cost"),
        ({}, ((0, 1), (0, 1)), "w2_low"),
        ({}, (0, 1), "box must be"),
    ],
)
def test_unsupported_or_invalid_argument_is_rejected(penalty_overrides, box, message):
    with pytest.raises(ValueError, match=message):
        solve_on_box(MODEL, replace(PENALTY, **penalty_overrides), SAMPLES, box)
