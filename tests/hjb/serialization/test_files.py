"""Every saved result loads again, with all of its data."""

import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import hjb
from hjb.solvers.hybrid import history
from tests.support.cases import MODEL, PATH, PENALTY, SAMPLES

DATED_SAMPLES = hjb.Samples(
    pd.Series(SAMPLES.y, pd.date_range("2020", periods=9, freq="QS"), name="rate"), noise_variance=1
)


@pytest.fixture
def round_trip(tmp_path):
    def save_and_load(result, **functions):
        hjb.save(result, tmp_path / "result.hjb")
        return hjb.load(tmp_path / "result.hjb", **functions)

    return save_and_load


@pytest.mark.parametrize(
    ("penalty", "data", "settings"),
    [
        (PENALTY, DATED_SAMPLES, {"track": {"call": hjb.call(0), "tanh": np.tanh}}),
        (replace(PENALTY, learning=True, k=2, exponent=4, cutoff=3), PATH, {"scheme": "upwind"}),
        (PENALTY, PATH, {"method": "quadratic", "times": [0.25, 1]}),
    ],
)
def test_result_is_unchanged_by_two_round_trips(round_trip, penalty, data, settings):
    result = hjb.solve(MODEL, penalty, data, **settings)
    loaded = round_trip(round_trip(result))
    pd.testing.assert_frame_equal(
        loaded.to_frame(minimax=True), result.to_frame(minimax=True), check_exact=True
    )
    pd.testing.assert_frame_equal(loaded.at(data.t[-1]).to_frame(), result.at(data.t[-1]).to_frame())
    assert repr(loaded) == repr(result)
    assert (loaded.problem.model, loaded.problem.penalty) == (MODEL, penalty)
    assert (loaded.problem.settings, loaded.problem.data.labels) == (result.problem.settings, data.labels)
    later = data.t[-1] + 1
    assert loaded.at(data.t[-1]).forecast(later).upper() == result.at(data.t[-1]).forecast(later).upper()


@pytest.mark.parametrize("learning", [False, True])
def test_long_run_is_saved_as_checkpoints_and_replays_exactly(round_trip, monkeypatch, tmp_path, learning):
    monkeypatch.setattr(history, "MAX_RESIDENT_BYTES", 100_000)
    monkeypatch.setattr(history, "BLOCK_BYTES", 50_000)
    data = hjb.simulate(MODEL, np.arange(80) / 5, noise_variance=1, seed=5).data
    result = hjb.solve(MODEL, replace(PENALTY, learning=learning), data)
    loaded = round_trip(result)
    assert (tmp_path / "result.hjb").stat().st_size < 300_000
    assert loaded.at(data.t[60]).upper() == result.at(data.t[60]).upper()
    np.testing.assert_array_equal(loaded.lower(), result.lower())


@pytest.mark.parametrize("data", [PATH, SAMPLES], ids=["path", "samples"])
def test_sampled_coefficients_are_not_extrapolated(round_trip, data):
    model = replace(MODEL, beta=lambda t: 1 + t, c=lambda t: np.cos(t / 2))
    result = hjb.solve(model, PENALTY, data)
    loaded = round_trip(result)
    np.testing.assert_allclose(hjb.kalman_filter(loaded.problem.model, data).mean, result.mean, atol=1e-5)
    assert loaded.at(0.31).upper() == pytest.approx(result.at(0.31).upper(), abs=5e-4)
    assert round_trip(loaded.worst_case()).value == pytest.approx(result.upper()[-1], abs=1e-3)
    assert round_trip(result.worst_case()).value == pytest.approx(result.upper()[-1], abs=1e-3)
    with pytest.raises(ValueError, match="saved as sampled up to"):
        loaded.at(1).forecast(9)


def test_functions_are_needed_only_to_solve_again(round_trip):
    def prior(q, variance):
        return 15 * (q - 0.5) ** 2 + 15 * np.log(variance) ** 2

    result = hjb.solve(MODEL, replace(PENALTY, initial=prior), SAMPLES, track={"tanh": np.tanh})
    loaded = round_trip(result)
    np.testing.assert_array_equal(loaded.upper(np.square), result.upper(np.square))
    with pytest.raises(ValueError, match=r"hjb.load\(path, initial="):
        loaded.at(0.1)
    with pytest.raises(ValueError, match=r"track=\{'tanh'"):
        loaded.minimax("tanh")
    with_functions = round_trip(result, initial=prior, track={"tanh": np.tanh})
    assert with_functions.at(0.1).upper() == result.at(0.1).upper()
    np.testing.assert_array_equal(with_functions.minimax("tanh"), result.minimax("tanh"))


def test_price_keeps_seed_and_follows_a_path(round_trip):
    start = hjb.solve(MODEL, PENALTY, PATH).at(1)
    price = hjb.recursive_expectation(
        MODEL, PENALTY, np.tanh, 0.5, start=start, seed=7, steps=4, paths=200, grid=24
    )
    lower = price.lower
    path = hjb.simulate(MODEL, np.linspace(1, 1.5, 21), seed=0).data
    loaded = round_trip(price)
    assert (loaded.seed, loaded.value, loaded.classical, loaded.lower.value) == (
        7,
        price.value,
        price.classical,
        lower.value,
    )
    with pytest.raises(ValueError, match="phi="):
        loaded.along(path)
    with_functions = round_trip(round_trip(price, phi=np.tanh), phi=np.tanh)
    pd.testing.assert_frame_equal(with_functions.along(path).to_frame(), price.along(path).to_frame())
    assert with_functions.static == price.static


def test_other_results_round_trip(round_trip):
    fitted = hjb.fit(hjb.simulate(MODEL, np.arange(200.0), noise_variance=1, seed=0).data)
    bands = hjb.bands(MODEL, PENALTY, DATED_SAMPLES)
    for result in (fitted, bands, bands.result.at("2021-01-01"), hjb.kalman_filter(MODEL, DATED_SAMPLES)):
        pd.testing.assert_frame_equal(round_trip(result).to_frame(), result.to_frame())
        assert repr(round_trip(result)) == repr(result)
        assert len(repr(result)) < 250


def test_file_has_versions_and_no_pickle_and_survives_failed_save(tmp_path):
    path = tmp_path / "result.hjb"
    result = hjb.solve(MODEL, PENALTY, SAMPLES)
    hjb.save(result, path)
    with pytest.raises(ValueError, match="no saved form"):
        hjb.save(object(), path)
    assert [entry.name for entry in tmp_path.iterdir()] == ["result.hjb"]
    assert hjb.saved_with(path)["numpy"] == np.__version__
    with zipfile.ZipFile(path) as archive:
        arrays = [name for name in archive.namelist() if name != "manifest.json"]
        assert all(np.load(archive.open(name), allow_pickle=False).dtype != object for name in arrays)
