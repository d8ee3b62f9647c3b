"""The rows of a sheet in an Excel workbook, as text."""

import datetime
import math
import warnings
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from hjb.io.series.cell_types import classify_cell
from hjb.io.series.cells import SAMPLE_ROW_COUNT, Row, StoredNumber, TableSource
from hjb.io.series.limits import check_size

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_MIN_DATA_ROW_COUNT = 3  # a sheet with fewer rows of numbers is assumed to hold notes, if another has more


def open_sheet(path: Path, sheet: str | int | None) -> TableSource:
    """Read the sheet with this name or number, or if None, the only visible one with a table of numbers."""
    import pandas as pd

    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path.name, byte_count=sum(entry.file_size for entry in archive.infolist()))
        with warnings.catch_warnings():
            # These concern styles and extensions, which would be lost only if the workbook were saved.
            warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
            with pd.ExcelFile(path, engine="openpyxl") as workbook:
                name = _infer_sheet(workbook) if sheet is None else _find_sheet(workbook.sheet_names, sheet)
                values = _read_values(workbook, name)
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:  # XML errors derive from SyntaxError
        raise ValueError(
            f"{path.name} is not a valid workbook ({error}): save it again as .xlsx, with no password"
        ) from None
    rows = list(_format_rows(values[:SAMPLE_ROW_COUNT]))
    sample = [(line, cells) for line, cells in rows if not _is_comment(cells)]
    comments = {line: cells for line, cells in rows if _is_comment(cells)}
    return TableSource(path.name, f"sheet {name!r}", None, sample, comments, partial(_read_rows, values))


def _find_sheet(names: list[str], sheet: str | int) -> str:
    """Return the one of `names` that `sheet` selects, by name or by number from 1."""
    if sheet in names:
        return str(sheet)
    for number, name in enumerate(names, 1):
        if str(sheet).lower() in (name.lower(), str(number)):
            return name
    raise ValueError(f"no sheet is called {sheet!r}: give sheet=… a name from {names}, or a number from 1")


def _infer_sheet(workbook: Any) -> str:
    """Return the name of the only visible sheet with a table of numbers."""
    names = [name for name in workbook.sheet_names if workbook.book[name].sheet_state == "visible"]
    if len(names) == 1:
        return str(names[0])
    row_counts = {}
    for name in names:
        rows = _read_rows(_read_values(workbook, name, SAMPLE_ROW_COUNT))
        row_counts[name] = sum("number" in map(classify_cell, cells) for _, cells in rows)
    min_count = min(_MIN_DATA_ROW_COUNT, max(row_counts.values(), default=0))
    candidates = [name for name in names if row_counts[name] >= min_count]
    if len(candidates) != 1:
        problem = "several sheets hold" if min_count else "no sheet holds"
        raise ValueError(f"{problem} numbers: choose one with sheet=…, from {candidates}")
    return str(candidates[0])


def _read_values(workbook: Any, name: str, row_count: int | None = None) -> Any:
    """Return the stored values of the sheet `name` as an array: all its rows, or the first `row_count`."""
    import pandas as pd

    if row_count is None:  # pandas fills in the whole rectangle, however few of its cells are used
        sheet = workbook.book[name]
        check_size(f"the sheet {name!r}", row_count=sheet.max_row or 0, column_count=sheet.max_column or 0)
    frame = pd.read_excel(workbook, name, header=None, nrows=row_count, dtype=object, na_filter=False)
    return frame.to_numpy()


def _read_rows(values: Any) -> Iterator[Row]:
    return ((line, cells) for line, cells in _format_rows(values) if not _is_comment(cells))


def _format_rows(values: Any) -> Iterator[Row]:
    """Yield the non-empty rows of `values` as text."""
    for line_number, row in enumerate(values, 1):
        cells = list(map(_format_cell, row))
        if any(cells):
            yield line_number, cells


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and cells[0] != "#N/A"


def _format_cell(value: Any) -> str:
    match value:
        case float():
            return "#N/A" if math.isnan(value) else StoredNumber(repr(value))  # NaN is an error cell
        case datetime.datetime():
            return value.isoformat(" ").removesuffix(" 00:00:00")
    return str(value).strip()
