"""An online filter gives the batch result."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import hjb
from hjb.solvers.hybrid import incremental
from tests.support.bands import assert_bands_agree, compute_band
from tests.support.cases import MODEL, PATH, PENALTY, SAMPLES

LONG_SAMPLES = hjb.simulate(MODEL, np.arange(0, 20, 0.4), noise_variance=1.0, seed=3).data
IRREGULAR_SAMPLES = hjb.Samples(
    LONG_SAMPLES.t, np.where(np.arange(50) % 7 == 0, np.nan, LONG_SAMPLES.y + 5 * (LONG_SAMPLES.t == 12)), 1.0
)
TIME_VARYING_MODEL = replace(MODEL, beta=lambda t: 1 + t / 2, level=1)


def run_online(model, penalty, data, **settings):
    """Return an online filter that has taken `data` one observation at a time, and its states."""
    kind = "path" if isinstance(data, hjb.ObservedPath) else "samples"
    online = hjb.Online(model, penalty, data.noise_variance, kind=kind, **settings)
    return online, [online.update(t, y) for t, y in zip(data.t, data.y, strict=True)]


@pytest.mark.parametrize(
    ("model", "penalty", "data", "settings"),
    [
        (MODEL, PENALTY, IRREGULAR_SAMPLES, {}),
        (TIME_VARYING_MODEL, PENALTY, PATH, {}),
        (MODEL, replace(PENALTY, learning=True), IRREGULAR_SAMPLES, {}),
        (MODEL, replace(PENALTY, c_weight=100), SAMPLES, {}),
        (MODEL, PENALTY, LONG_SAMPLES, {"grid": 64}),
        (MODEL, PENALTY, LONG_SAMPLES, {"method": "quadratic"}),
    ],
    ids=["samples", "path", "learning", "uncertain c", "fixed grid", "quadratic"],
)
def test_states_match_batch_result(model, penalty, data, settings):
    online, states = run_online(model, penalty, data, **settings)
    batch = hjb.solve(model, penalty, data, **settings)
    np.testing.assert_allclose([state.mean for state in states], batch.mean, atol=1e-5)
    width = batch.upper() - batch.lower()
    for side in ("lower", "upper"):
        differences = np.abs([getattr(state, side)() for state in states] - getattr(batch, side)())
        assert (differences / np.maximum(width, width.mean())).max() < 2e-3  # one tolerance each
    np.testing.assert_array_equal(online.result().upper(), batch.upper())


def test_update_integrates_only_a_few_memory_times(monkeypatch):
    spans = []
    batch_spans = []
    solve_segments = incremental.solve_segments
    continue_problem = incremental._continue_problem

    def record_span(problem, snapshot):
        recent = continue_problem(problem, snapshot)
        spans.append(np.ptp(recent.data.t))
        return recent

    def record_batch_span(problem, *arguments):
        batch_spans.append(np.ptp(problem.data.t))
        return solve_segments(problem, *arguments)

    monkeypatch.setattr(incremental, "_continue_problem", record_span)
    monkeypatch.setattr(incremental, "solve_segments", record_batch_span)
    run_online(MODEL, PENALTY, hjb.simulate(MODEL, np.arange(0, 60, 0.5), noise_variance=1.0, seed=4).data)
    assert max(spans + batch_spans) < 10
    assert np.median(spans) == 0.5


def test_missing_path_values_are_interpolated_once_next_value_arrives():
    y = np.where((PATH.t > 0.3) & (PATH.t < 0.5), np.nan, PATH.y)
    states = run_online(MODEL, PENALTY, hjb.ObservedPath(PATH.t, y))[1]
    for count in (20, 30):
        batch = hjb.solve(MODEL, PENALTY, hjb.ObservedPath(PATH.t[:count], y[:count]))
        assert states[count - 1].upper() == pytest.approx(batch.upper()[-1], abs=5e-4)


def test_update_accepts_dates_and_batches():
    dates = pd.to_datetime(["2020-01-31", "2020-02-29", "2020-03-31", "2020-04-15", "2020-06-01"])
    series = pd.Series(SAMPLES.y[:5], dates)
    online = hjb.Online(MODEL, PENALTY, 1.0)
    for count, state in (
        (2, online.update(series[:2])),
        (3, online.update("2020-03-31", series.iloc[2])),
        (5, online.update(series[3:])),
    ):
        batch = hjb.solve(MODEL, PENALTY, hjb.Samples(series[:count], noise_variance=1.0))
        assert [state.time, state.upper()] == pytest.approx([batch.times[-1], batch.upper()[-1]], abs=5e-4)


def test_invalid_observation_leaves_filter_unchanged():
    online, states = run_online(MODEL, PENALTY, hjb.Samples(SAMPLES.t[:5], SAMPLES.y[:5], 1.0))
    for t, y, message in (
        (0.5, 1, "strictly increasing"),
        (9, np.inf, "is inf"),
        ("2020-01-01", 1, "all be dates"),
    ):
        with pytest.raises(ValueError, match=message):
            online.update(t, y)
    last = online.update(SAMPLES.t[5:], SAMPLES.y[5:])
    np.testing.assert_array_equal(online.data.y, SAMPLES.y)
    assert last.upper() == pytest.approx(hjb.solve(MODEL, PENALTY, SAMPLES).upper()[-1], abs=5e-4)
    assert len(states[-1].problem.data.t) == 5


@pytest.mark.parametrize("alpha", [-0.3, 0])
@pytest.mark.parametrize(("outlier", "gap"), [(1e3, 0), (0, 1e4)], ids=["outlier", "gap"])
def test_online_crosses_an_outlier_and_a_gap(alpha, outlier, gap):
    model = replace(MODEL, alpha=alpha)
    data = hjb.simulate(model, np.arange(25) * 0.4, noise_variance=1.0, seed=3).data
    data = hjb.Samples(data.t + gap * (np.arange(25) >= 10), data.y + outlier * (np.arange(25) == 10), 1)
    online = hjb.Online(model, PENALTY, 1)
    band = np.transpose([compute_band(online.update(t, y)) for t, y in zip(data.t, data.y, strict=True)])
    assert_bands_agree(band, compute_band(hjb.solve(model, PENALTY, data, method="direct")))
