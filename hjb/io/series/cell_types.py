"""The classification of cells and columns by the type of their contents."""

import re
from collections import Counter
from typing import Literal

from hjb.io.series.cells import Row, is_missing
from hjb.io.series.date_syntax import is_clock, is_date
from hjb.io.series.number_parsing import is_number

type CellType = Literal["number", "date", "clock", "text", "missing"]
_FLOAT = re.compile(r"-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?")
_MIN_WIDTH_FREQUENCY = 0.25  # the fraction of the rows that must have a width for it to count


def classify_cell(cell: str) -> CellType:
    """Return the type of `cell`. Digits alone are a number, even if they could be a date."""
    if _FLOAT.fullmatch(cell):  # a fast path for the usual case
        return "number"
    if is_missing(cell):
        return "missing"
    if is_date(cell):
        return "date"
    if is_number(cell):
        return "number"
    return "clock" if is_clock(cell) else "text"


def is_typed(cell: str) -> bool:
    """Return whether `cell` holds a number, a date or a clock time."""
    return classify_cell(cell) not in ("text", "missing")


def classify_columns(rows: list[Row]) -> list[CellType]:
    """Return the most common type in each column, ignoring missing cells.

    The number of columns is the largest width that is common among the rows with a typed cell.
    """
    typed_rows = [cells for _, cells in rows if any(map(is_typed, cells))]
    if not typed_rows and len(rows) > 1 and all(len(cells) == 1 for _, cells in rows):
        return ["missing"]
    width_counts = Counter(map(len, typed_rows))
    min_count = _MIN_WIDTH_FREQUENCY * len(typed_rows)
    column_count = max((width for width, count in width_counts.items() if count >= min_count), default=0)
    types: list[CellType] = []
    for index in range(column_count):
        counts = Counter(classify_cell(cells[index]) for cells in typed_rows if index < len(cells))
        del counts["missing"]
        types.append(max(counts, key=counts.__getitem__, default="missing"))
    return types
