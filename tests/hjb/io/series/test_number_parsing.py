"""Numbers with marks, signs and units."""

import numpy as np
import pandas as pd
import pytest

from tests.support.series_files import NAN, read_contents


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("$311.34|$1,312.68|-$5|$-6|($7.50)|$ (8)|$ -", [311.34, 1312.68, -5, -6, -7.5, -8, 0]),
        ("1,121|963", [1121, 963]),
        ("$1,120|$963", [1120, 963]),
        ("1.120,50 €|−963,00 €|12 €", [1120.5, -963, 12]),
        ("R$ 1.234,5|R$ 2", [1234.5, 2]),
        ("CHF 1'234.50|CHF -2", [1234.5, -2]),
        ("12.5 USD|3 USD", [12.5, 3]),
        ("1 234,5 kr|2 kr", [1234.5, 2]),
        ("₹1,23,456.50|₹7", [123456.5, 7]),
        ("£1.5|2.5", [1.5, 2.5]),
        ("5.25%|-0.5 %|(1.5%)|0|NA", [5.25, -0.5, -1.5, 0, NAN]),
        ("12.5°C|–3°C", [12.5, -3]),
        ("1.5-|+2|(3)", [-1.5, 2, -3]),
        ("1.234.567|980", [1234567, 980]),
        ("1.125|2|3.375", [1.125, 2, 3.375]),
        ("1.120|2.500|-999|3.250", [1.12, 2.5, NAN, 3.25]),
        ("1.5|?|***|missing|:|2", [1.5, NAN, NAN, NAN, NAN, 2]),
        ("315.7|-99.99|317.5|316", [315.7, NAN, 317.5, 316]),
        ("-0.4|-9999|0.2|-999.0", [-0.4, NAN, 0.2, NAN]),
        ("1.5|9.96921e36|2", [1.5, NAN, 2]),
        ("-1500|-999|800|999", [-1500, -999, 800, 999]),
        ("98.1|99.99|98.3", [98.1, 99.99, 98.3]),
        ("950|999|940", [950, 999, 940]),
        ("3|-1|0|-1|5", [3, -1, 0, -1, 5]),
        ("1|2|500|3", [1, 2, 500, 3]),
    ],
)
@pytest.mark.parametrize("row_format", ['{},"{}"', "{}\t{}"])
def test_values_with_units_signs_and_missing_codes(read_text, cells, expected, row_format):
    rows = [row_format.format(*row) for row in [("t", "v"), *enumerate(cells.split("|"))]]
    np.testing.assert_array_equal(read_text("|".join(rows)).values, expected)


def test_numbers_round_trip_exactly(tmp_path):
    values = np.random.default_rng(0).normal(size=500) * np.geomspace(1e-30, 1e30, 500)
    text = pd.DataFrame({"t": range(500), "x": values}).to_csv(sep=";", decimal=",")
    np.testing.assert_array_equal(read_contents(tmp_path, text, value=3).values, values)
