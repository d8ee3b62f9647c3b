"""`solve` on degenerate sets, gaps and coarse grids, and its failures."""

import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import hjb
from tests.support.bands import compute_band
from tests.support.cases import MODEL, PATH, PENALTY, SAMPLES

LONG_TIMES = np.linspace(0, 40, 201)


@pytest.mark.parametrize(
    "data",
    [hjb.ObservedPath(LONG_TIMES, 0 * LONG_TIMES), hjb.Samples(LONG_TIMES, 0 * LONG_TIMES, 1)],
    ids=["path", "samples"],
)
def test_degenerate_set_at_zero_signal_keeps_its_range_of_variances(data):
    state = hjb.solve(hjb.Model(), PENALTY, data).at(40)
    assert 0 <= state.upper() < 1e-4
    # With the mean known from the start there is no collapse to follow, and the variances are the same.
    known_mean = hjb.solve(
        hjb.Model(), replace(PENALTY, initial=hjb.QuadraticPrior(math.inf, 7)), data, times=40
    )
    assert state.upper(np.square) == pytest.approx(known_mean.upper(np.square)[0], rel=1e-3)
    assert state.upper(np.square) > 1.2 * state.variance


def test_degenerate_set_widens_when_signal_moves():
    after_collapse = hjb.solve(
        hjb.Model(), PENALTY, hjb.ObservedPath(LONG_TIMES, np.maximum(LONG_TIMES - 36, 0)), times=40
    )
    without_collapse = hjb.solve(hjb.Model(), PENALTY, hjb.ObservedPath([28, 36, 40], [0, 0, 4]), times=40)
    np.testing.assert_allclose(compute_band(after_collapse), compute_band(without_collapse), atol=1e-3)
    assert np.ptp(compute_band(after_collapse)) > 0.5


@pytest.mark.parametrize("alpha_weight", [5, math.inf])
def test_band_contains_constant_data(alpha_weight):
    result = hjb.solve(
        hjb.Model(),
        replace(PENALTY, running=hjb.QuadraticCost(alpha_weight, 10)),
        hjb.Samples(LONG_TIMES, 0 * LONG_TIMES + 5, 1),
    )
    lower, upper = compute_band(result)[:, -1]
    assert lower <= 5 <= upper
    assert (upper - lower < 1e-4) == math.isinf(alpha_weight)  # a random walk of any β converges to the data


def test_long_gap_equals_same_span_of_missing_values():
    penalty = replace(PENALTY, running=hjb.QuadraticCost(50, 10))
    gap = hjb.Samples([0, 60, 61], [1, 2, 0.5], 1)
    missing = hjb.Samples(range(62), [1, *[None] * 59, 2, 0.5], 1)
    gap_band, missing_band = (
        compute_band(hjb.solve(MODEL, penalty, data, times=[60, 61])) for data in (gap, missing)
    )
    np.testing.assert_allclose(gap_band, missing_band, atol=5e-4)


def test_band_is_translation_invariant_with_known_alpha():
    penalty = replace(PENALTY, running=hjb.QuadraticCost(math.inf, 10))
    shift = 1e6
    near = hjb.solve(hjb.Model(), penalty, SAMPLES)
    far = hjb.solve(hjb.Model(mean=shift), penalty, hjb.Samples(SAMPLES.t, SAMPLES.y + shift, 1))
    np.testing.assert_allclose(compute_band(far) - shift, compute_band(near), atol=1e-4)


@pytest.mark.parametrize("order", [1, 5])
def test_coarse_fixed_grid_gives_approximate_band_without_error_estimate(order):
    coarse = hjb.solve(MODEL, PENALTY, SAMPLES, grid=8, order=order)
    assert math.isnan(coarse.error)
    assert coarse.cells == 8
    fine = compute_band(hjb.solve(MODEL, PENALTY, SAMPLES))
    assert 1e-4 < np.abs(compute_band(coarse) - fine).max() < np.ptp(fine, axis=0).max()


def test_unbounded_set_raises():
    with pytest.raises(hjb.SolverError, match="lower the cutoff"):
        hjb.solve(MODEL, replace(PENALTY, initial=hjb.QuadraticPrior(1, 1e-6)), PATH)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scheme": "upwnd"}, "scheme must be .* not 'upwnd'"),
        ({"order": 3}, "order must be 1 or 5, not 3"),
        ({"grid": 10**6}, "grid must be an integer from 8 to 2,048"),
        ({"tolerance": 0}, "tolerance must be at least"),
        ({"times": [0.5, 7]}, "t = 7 is outside the data"),
        ({"method": "quadratic", "grid": 32}, "has no grid"),
        ({"track": [hjb.identity]}, "track must map names"),
    ],
)
def test_invalid_setting_is_named_in_error(settings, message):
    with pytest.raises(ValueError, match=message):
        hjb.solve(MODEL, PENALTY, PATH, **settings)


def test_time_span_beyond_limit_is_rejected():
    with pytest.raises(ValueError, match="memory times"):
        hjb.solve(MODEL, PENALTY, hjb.Samples([0, 1e9], [0, 0], 1))


@pytest.mark.parametrize("data", [PATH, SAMPLES], ids=["path", "samples"])
@pytest.mark.parametrize("is_callable", [False, True], ids=["built-in", "callable"])
def test_quadratic_error_falls_as_square_root_of_weights(data, is_callable):
    errors = []
    for scale in (10, 1000):
        cost = hjb.QuadraticCost(5 * scale, 10 * scale, 3 * scale)
        penalty = hjb.Penalty(cost, hjb.SamplePrior(30 * scale))
        exact = compute_band(hjb.solve(MODEL, penalty, data))
        if is_callable:
            penalty = replace(
                penalty,
                running=lambda t, a, b, n=scale: (
                    n * (5 * (a + 0.3) ** 2 + 6 * (a + 0.3) * (b - 1) + 10 * (b - 1) ** 2)
                ),
            )
        approximate = compute_band(hjb.solve(MODEL, penalty, data, method="quadratic"))
        errors.append((np.abs(approximate - exact) / np.ptp(exact, axis=0)).max())
    assert errors[1] < 0.01
    assert errors[0] / errors[1] == pytest.approx(10, rel=0.2)


INTERRUPTED_SCRIPT = """
import signal, threading, hjb
arguments = hjb.Model(-0.5), hjb.Penalty(hjb.QuadraticCost(9, 9), hjb.SamplePrior(30))
hjb.solve(*arguments, hjb.ObservedPath([0, 1], [0, 1]))
threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    hjb.solve(*arguments, hjb.ObservedPath([0, 1e5], [0, 1e5]), grid=32)
except KeyboardInterrupt:
    print("interrupted")
"""


def test_ctrl_c_interrupts_solve():
    assert (
        subprocess.check_output([sys.executable, "-c", INTERRUPTED_SCRIPT], text=True).strip()
        == "interrupted"
    )
