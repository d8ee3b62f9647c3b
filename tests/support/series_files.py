"""Helpers for the tests of `read_series`."""

import numpy as np
import pandas as pd

import hjb
from hjb.io.series.reader import read_series

NAN = np.nan
HOURS = ["2020-01-31 22:00", "2020-01-31 23:00", "2020-02-01 00:00", "2020-02-01 01:00"]


def read_contents(directory, contents, **options):
    """Write `contents`, which are text or bytes, to a file in `directory`, and read it."""
    path = directory / "series.csv"
    path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return read_series(path, **options)


def add_values(header, times, delimiter=","):
    """Return the text of a file with these `times`, separated by "|", and the values 0.5, 1.5 and so on."""
    rows = [f"{time}{delimiter}{row + 0.5}" for row, time in enumerate(times.split("|"))]
    return "|".join([f"{header}{delimiter}v", *rows])


def assert_dates(series, dates):
    """Assert that `series` has the ISO 8601 `dates`, and the values of `add_values`."""
    expected = hjb.Samples(pd.to_datetime(dates, format="ISO8601"), np.arange(len(dates)) + 0.5)
    np.testing.assert_array_equal([series.t, series.values], [expected.t, expected.y])
