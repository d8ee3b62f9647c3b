"""CSV output."""

import pandas as pd
import pytest

from hjb.io.csv_writer import write_csv
from hjb.io.series.reader import read_series


@pytest.mark.parametrize("name", ["=1+1", "+x", "-x", "@SUM(A1)", "\t=x"])
def test_written_text_never_starts_a_formula(tmp_path, name):
    write_csv(pd.DataFrame({"t": [1, 2], name: [-1.5, 2], "note": [name, "a=b"]}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        f"t,'{name},note",
        f"1,-1.5,'{name}",
        "2,2.0,a=b",
    ]
    series = read_series(tmp_path / "out.csv")
    assert (series.labels.value, list(series.values)) == (name, [-1.5, 2])
