"""Excel workbooks."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

from hjb.io.series import limits
from hjb.io.series.reader import read_series
from tests.support.series_files import HOURS, NAN, assert_dates


def write_workbook(directory, **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    workbook.save(directory / "series.xlsx")
    return directory / "series.xlsx"


TIMESTAMPS = pd.to_datetime(HOURS).to_pydatetime()
DATA_ROWS = [["time", "v"], *([time, row + 0.5] for row, time in enumerate(TIMESTAMPS))]
NOTE_ROWS = [["Notes"], ["Version", 2], ["Exported", datetime.date(2020, 3, 1)]]


@pytest.mark.parametrize(
    "sheets",
    [
        {"data": DATA_ROWS},
        {"data": [["Title"], [], ["Rows", 4], *DATA_ROWS, [], ["Source: a survey"]]},
        {"data": [[], [None, "Title"], *([None, *row] for row in DATA_ROWS)]},
        {"notes": NOTE_ROWS, "empty": [], "data": DATA_ROWS, "hidden": DATA_ROWS},
        {"data": [["Date", "Time", "v"], *([time.date(), time.time(), v] for time, v in DATA_ROWS[1:])]},
        {
            "data": [
                ["Year", "Month", "Day", "Hour", "v"],
                *([*t.timetuple()[:4], v] for t, v in DATA_ROWS[1:]),
            ]
        },
        {
            "data": [
                ["time", "v"],
                *([f"{t:%d/%m/%Y %H:%M}", f"{v} €".replace(".", ",")] for t, v in DATA_ROWS[1:]),
            ]
        },
    ],
)
def test_workbook_gives_clean_series(tmp_path, sheets):
    series = read_series(write_workbook(tmp_path, **sheets))
    assert_dates(series, HOURS)
    assert series.labels.value == "v"


def test_stored_numbers_have_no_ambiguous_mark(tmp_path):
    rows = [["year", "v"], [2000, 1.125], [2001, 980], [2002, "2,5"], [2003, "#DIV/0!"], [2004, 1e-30]]
    np.testing.assert_array_equal(
        read_series(write_workbook(tmp_path, data=rows)).values, [1.125, 980, 2.5, NAN, 1e-30]
    )


def test_sheet_argument_selects_among_several(tmp_path):
    path = write_workbook(tmp_path, first=[["t", "v"], [1, 7], [2, 8], [3, 9]], second=DATA_ROWS)
    with pytest.raises(ValueError, match=r"several sheets.*sheet=.*\['first', 'second'\]"):
        read_series(path)
    with pytest.raises(ValueError, match="no sheet is called 'third'"):
        read_series(path, sheet="third")
    assert list(read_series(path, sheet="First").values) == [7, 8, 9]
    assert_dates(read_series(path, sheet=2), HOURS)


def test_invalid_or_oversized_workbook_is_rejected(tmp_path, monkeypatch):
    path = write_workbook(tmp_path, data=[*DATA_ROWS, [TIMESTAMPS[0], 9]])
    with pytest.raises(ValueError, match="line 6 repeats"):
        read_series(path)
    monkeypatch.setattr(limits, "MAX_CELLS", 5)
    with pytest.raises(ValueError, match="limit of 5 cells"):
        read_series(path)
    path.write_text("t,v\n1,2\n")
    with pytest.raises(ValueError, match="not a valid workbook"):
        read_series(path)
