"""The choice of the time and value columns."""

import numpy as np
import pandas as pd
import pytest

from tests.support.series_files import read_contents


def test_value_column_is_not_used_as_time(read_text):
    series = read_text("Open,Close|10.5,11.5|11.6,9.5|9.4,12.5|12.1,13.5", value="Close")
    np.testing.assert_array_equal([series.t, series.values], [[1, 2, 3, 4], [11.5, 9.5, 12.5, 13.5]])


@pytest.mark.parametrize("seed", range(30))
def test_random_prices_are_never_used_as_the_time(read_text, seed):
    rng = np.random.default_rng(seed)
    prices = rng.choice([20, 1800]) + np.cumsum(
        rng.normal(rng.choice([-2, 0, 2]), 1, (rng.integers(4, 40), 2)), 0
    )
    text = pd.DataFrame(prices.round(2), columns=["Open", "Close"]).to_csv(index=False)
    is_monotonic = len(set(np.sign(np.diff(prices[:, 0].round(2))))) == 1
    if is_monotonic:
        with pytest.raises(ValueError, match="time='none'"):
            read_text(text, value="Close")
    series = read_text(text, value="Close", time="none" if is_monotonic else None)
    np.testing.assert_array_equal(
        [series.t, series.values], [np.arange(len(prices)) + 1, prices[:, 1].round(2)]
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("price|1,25|3,50|2,75|4", [1.25, 3.5, 2.75, 4]),
        ("1,25|3,05|2,75", [1.25, 3.05, 2.75]),
        ("price|12 €|3,5 €", [12, 3.5]),
        ("price|$1,200.50|$3", [1200.5, 3]),
        ("year,day|1990,95|1991,102|1992,88", [95, 102, 88]),
        ("Data for 2020|time,x|2020-01-01 10:00,1|2020-01-01 11:00,2", [1, 2]),
        ("Data, 2020|t;x|1;1,5|2;2,5", [1.5, 2.5]),
        ("date x|2020-01-01 12|2020-01-02 13", [12, 13]),
        ("t,x|1,2|2,3|t,x|3,4", [2, 3, 4]),
        ("t;a;x|1;0,5;1.120|2;1,5;980", [1120, 980]),
    ],
)
def test_value_column_is_inferred(read_text, text, expected):
    series = read_text(text, value="x" if ";a;" in text else None)
    np.testing.assert_array_equal(series.values, expected)


def test_single_column_uses_row_numbers_as_times(tmp_path):
    series = read_contents(tmp_path, 'value\nNA\n""\n4.5\n')
    np.testing.assert_array_equal([series.t, series.values], [[1, 2, 3], [np.nan, np.nan, 4.5]])


def test_values_may_start_long_after_the_first_row(tmp_path):
    series = read_contents(
        tmp_path, "n,x\n" + "".join(f"{row},{'' if row < 900 else 7}\n" for row in range(1000))
    )
    np.testing.assert_array_equal([series.t, series.values], [range(1000), [np.nan] * 900 + [7] * 100])
