"""Missing values and their codes."""

import numpy as np
import pytest

from tests.support.series_files import NAN


@pytest.mark.parametrize(
    ("note", "cell"),
    [
        ("Temperature Anomalies|Base Period: 1901-2000|Missing: -999", "-999"),
        ("# Missing values are denoted by -0.25.", "-0.250"),
        ("-1 = no data", "-1"),
        ("NODATA_value,-5", "-5"),
        ("Missing value code: 9999", "9999"),
        ("Missing data: M", "M"),
    ],
)
def test_declared_code_is_missing(read_text, note, cell):
    series = read_text(f"{note}|Date,Anomaly|185001,-0.46|185002,-0.21|185003,{cell}|185004,-0.3")
    np.testing.assert_array_equal(
        [series.t, series.values], [1850 + np.arange(4) / 12, [-0.46, -0.21, NAN, -0.3]]
    )
    assert f"{cell} taken as missing" in series.account
