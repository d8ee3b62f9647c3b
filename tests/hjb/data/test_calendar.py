"""Conversion of dates and pandas objects to times."""

import numpy as np
import pandas as pd
import pytest

import hjb
from hjb.data.buffer import ObservationBuffer

VALUES = [1.0, np.nan, 3.0, -2.0, 5.0, 4.0]
QUARTERS = pd.date_range("2019-10-01", periods=6, freq="QS", name="date")
SERIES = pd.Series(VALUES, QUARTERS, name="x")
PANDAS_INPUTS = {
    "plain": SERIES,
    "newest first": SERIES[::-1],
    "shuffled": SERIES.iloc[[3, 0, 5, 1, 4, 2]],
    "periods": SERIES.to_period("Q"),
    "quarter ends": SERIES.set_axis(QUARTERS + pd.offsets.MonthEnd()),
    "seconds": SERIES.set_axis(QUARTERS.as_unit("s")),
    "nanoseconds": SERIES.set_axis(QUARTERS.as_unit("ns")),
    "UTC": SERIES.tz_localize("UTC"),
    "date objects": SERIES.set_axis(QUARTERS.date),
    "text": SERIES.set_axis(QUARTERS.strftime("%Y-%m-%d")),
    "nullable floats": SERIES.astype("Float64"),
    "nullable integers": SERIES.astype("Int64"),
    "objects": SERIES.astype(object).where(SERIES.notna(), None),
    "one column": SERIES.to_frame(),
    "a column of dates": SERIES.reset_index()[::-1],
    "a column of periods": SERIES.to_period("Q").reset_index(),
}


@pytest.mark.parametrize("input_name", PANDAS_INPUTS)
@pytest.mark.parametrize("data_type", [hjb.Samples, hjb.ObservedPath])
def test_pandas_input_matches_plain_arrays(input_name, data_type):
    data = data_type(PANDAS_INPUTS[input_name])
    np.testing.assert_array_equal([data.t, data.y], [2019.75 + np.arange(6) / 4, VALUES])
    assert data.labels.value == "x"


def test_hours_are_evenly_spaced_across_daylight_saving_changes():
    hours = pd.date_range("2021-10-31", periods=6, freq="h", tz="Europe/London")
    np.testing.assert_allclose(np.diff(hjb.Samples(pd.Series(VALUES, hours)).t) * 365.2425 * 24, 1, rtol=1e-7)


@pytest.mark.parametrize(
    ("series", "message"),
    [
        (SERIES.set_axis(QUARTERS.insert(2, pd.NaT)[:6]), r"\[2\] is NaT"),
        (SERIES.set_axis(QUARTERS[[0, 1, 1, 2, 3, 4]]), "2020-01-01 repeats"),
        (SERIES.set_axis(QUARTERS.strftime("%d/%m/%Y")), "not a date such as"),
        (SERIES.to_frame().assign(other=1.0), "choose the times and the values"),
    ],
)
def test_invalid_pandas_input_is_rejected(series, message):
    with pytest.raises(ValueError, match=message):
        hjb.Samples(series)


ZONES = ["Asia/Tokyo", "America/New_York", "Europe/London", "Australia/Lord_Howe", "Etc/GMT+12"]
MICROSECONDS_PER_YEAR = 365.2425 * 86_400e6


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("start", ["2020-01-01", "2020-01-01 05:30"])
@pytest.mark.parametrize("frequency", ["MS", "QE", "YS"])
def test_months_are_evenly_spaced_in_every_time_zone(zone, start, frequency):
    local = pd.date_range(start, periods=6, freq=frequency)
    month_counts = 12 * (local.year - 2020) + local.month - 1
    aware = local.tz_localize(zone)
    for index in (aware, aware.astype(str), aware.astype(object)):
        data = hjb.Samples(pd.Series(VALUES, index))
        np.testing.assert_array_equal(data.t, hjb.Samples(local, VALUES).t)
        np.testing.assert_allclose(data.t, 2020 + month_counts / 12, rtol=1e-15)
        np.testing.assert_array_equal(data.labels.calendar.convert_to_dates(data.t), local)


@pytest.mark.parametrize("zone", ZONES)
def test_days_are_evenly_spaced_across_daylight_saving_changes(zone):
    days = pd.date_range("2021-01-01", periods=365, tz=zone)
    np.testing.assert_array_equal(hjb.Samples(days, [0] * 365).t, hjb.Samples(days.date, [0] * 365).t)


def test_output_date_in_any_time_zone_matches_its_month():
    months = pd.date_range("2020-01-01", periods=6, freq="MS", tz="Asia/Tokyo")
    data = hjb.Samples(months, VALUES, 1)
    for query in (months[3], months[3].tz_convert("UTC"), "2020-03-31T15:00Z", "2020-04-01"):
        assert hjb.kalman_filter(hjb.Model(), data, [query]).times == [2020.25]


@pytest.mark.parametrize("step", [1, 5, 10, 1000, 1_000_000])
def test_close_dates_keep_their_spacing(step):
    dates = pd.date_range("2024-05-01 10:00", periods=6, freq=f"{step}us")
    data = hjb.Samples(dates, VALUES, 1)
    np.testing.assert_allclose(np.diff(data.t) * MICROSECONDS_PER_YEAR, step, rtol=1e-14)
    frame = hjb.kalman_filter(hjb.Model(), data, dates[2:4]).to_frame()
    assert list(frame["date"]) == list(dates[2:4])


@pytest.mark.parametrize("seed", range(20))
def test_random_dates_round_trip_through_times(seed):
    rng = np.random.default_rng(seed)
    steps = np.append(1, np.ceil(10 ** rng.uniform(0, 13, 50))).astype(int)
    dates = np.datetime64(int(rng.integers(-4e15, 4e15)), "us") + np.cumsum([0, *steps]).astype("m8[us]")
    data = hjb.Samples(dates, np.zeros(52))
    np.testing.assert_array_equal(data.labels.calendar.convert_to_dates(data.t), dates)
    np.testing.assert_allclose(np.diff(data.t) * MICROSECONDS_PER_YEAR, steps, rtol=0, atol=0.05)


@pytest.mark.parametrize("frequency", ["3us", "h", "D", "MS"])
def test_buffer_and_events_use_same_calendar_as_samples(frequency):
    dates = pd.date_range("2021-03-01", periods=30, freq=frequency, tz="America/New_York")
    expected = hjb.Samples(dates, np.ones(30), 1)
    buffer = ObservationBuffer(expected)
    for date in dates:
        buffer = buffer.append(date, 1.0)
        with pytest.raises(ValueError, match="not after the last time"):
            buffer.append(dates[0] - pd.Timedelta("1s"), 1.0)
    for data in (buffer.data, hjb.Events(dates[::-1], dates[0], dates[-1])):
        np.testing.assert_array_equal(data.t, expected.t)
        assert data.labels.calendar == expected.labels.calendar


@pytest.mark.parametrize("options", [{"freq": "5us"}, {"freq": "MS", "tz": "Asia/Tokyo"}])
def test_calendar_is_saved(tmp_path, options):
    data = hjb.Samples(pd.date_range("2020", periods=6, **options), VALUES)
    hjb.save(data, tmp_path / "data.hjb")
    assert hjb.load(tmp_path / "data.hjb").labels == data.labels


@pytest.mark.parametrize("word", ["today", "now", "Today", "NaT", ""])
def test_words_are_not_parsed_as_dates(word):
    with pytest.raises(ValueError, match=r"t\[1\] .* not a date"):
        hjb.Samples(["2020-01-01", word], [1, 2])
