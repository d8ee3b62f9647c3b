"""The column names, from the rows above the data."""

import re
from typing import NamedTuple

from hjb.io.csv_writer import unescape_formula
from hjb.io.series.cell_types import CellType
from hjb.io.series.cells import Row, TableSource
from hjb.io.series.time_names import get_time_field


class Header(NamedTuple):
    """The header of a table.

    Attributes:
        names: The name of each column, or "" if it has none.
        alternative_names: The names of each column in all the header rows, singly and joined.
        rows: The header rows.
    """

    names: list[str]
    alternative_names: list[set[str]]
    rows: list[Row]


def read_header(source: TableSource, first_data_index: int, types: list[CellType]) -> Header:
    """Choose the row that names the columns, and complete it from the header rows around it.

    `first_data_index` is the index of the first row of data in `source.sample`.
    """
    width = len(types)
    preamble = source.sample[:first_data_index]
    if preamble:
        main_row = max(reversed(preamble), key=lambda row: _rank_header(row, width))
        _check_name_count(source, main_row, first_data_index, types)
        if not _is_title(source, main_row, types):
            return _combine_header_rows(_find_header_rows(preamble, main_row, width), main_row, width)
    first_data_line, _ = source.sample[first_data_index]
    comment = source.comments.get(first_data_line - 1, [])  # where NumPy writes its header
    names = comment if len(comment) == width > 1 else [""] * width
    return Header(names, [set() for _ in types], [])


def _is_title(source: TableSource, row: Row, types: list[CellType]) -> bool:
    """Return whether `row` has a single cell of text above several columns."""
    _, cells = row
    if len(cells) <= 1 < len(types):
        return True
    # A sheet's rows are all padded to the same width.
    filled_column_count = sum(cell_type != "missing" for cell_type in types)
    return source.delimiter is None and _count_filled(cells) < min(filled_column_count, 2) and bool(cells[0])


def _combine_header_rows(rows: list[Row], main_row: Row, width: int) -> Header:
    """Name each column by `main_row`, or by all of `rows` where that name is empty or not unique."""
    padded_rows = [_normalize_names(cells, width) for _, cells in rows]
    main_index = rows.index(main_row)
    main_names = padded_rows[main_index].copy()
    for cells in padded_rows[main_index + 1 :]:
        # Under several header rows, pandas gives the index's name a row of its own.
        if cells[0] and not any(cells[1:]):
            main_names[0] = cells[0]
    for cells in padded_rows[:main_index]:
        _fill_merged_cells(cells)
    names = []
    alternative_names = []
    for index, name in enumerate(main_names):
        parts = list(dict.fromkeys(cells[index] for cells in padded_rows if cells[index]))
        joined_name = " ".join(parts)
        names.append(name if name and main_names.count(name) == 1 else joined_name)
        alternative_names.append({*parts, joined_name})
    return Header(names, alternative_names, rows)


def _rank_header(row: Row, width: int) -> tuple[int, bool, bool, int]:
    """Return a sort key that is largest for the row that is most likely to name the columns.

    In order of priority, that row has the most filled cells, no units, a name for the time, and the most
    distinct cells.
    """
    _, all_cells = row
    cells = all_cells[:width]
    has_units = any(cell.startswith(("(", "[")) or re.fullmatch(r"%|[-:=]+", cell) for cell in cells)
    has_time_name = any(map(get_time_field, cells))
    # The first cell is not counted: a header may leave it empty, whereas a row of units has a label there.
    filled_count = _count_filled(cells[1:]) if any(cells[1:]) else _count_filled(cells) - 1
    return filled_count, not has_units, has_time_name, len(set(cells))


def _check_name_count(source: TableSource, row: Row, first_data_index: int, types: list[CellType]) -> None:
    """Raise if the header directly above the data has too few names, which suggests a misread table."""
    line, names = row
    first_data_line, first_cells = source.sample[first_data_index]
    if not (line == first_data_line - 1 and len(names) < len(types)):
        return
    message = f"line {line} names {len(names)} of {len(types)} columns, so "
    if len(names) == len(types) - 1 > 1 and first_cells[0] == "1" and types[-1] == "number":
        raise ValueError(
            message + "the first column may hold row labels, as R writes them. Name every column"
        )
    if source.delimiter == "," and types[-1] != "missing":
        raise ValueError(
            message + "some commas may be part of numbers. Name every column, "
            "or give decimal='comma' or delimiter=';' if each line is one number"
        )


def _find_header_rows(preamble: list[Row], main_row: Row, width: int) -> list[Row]:
    """Return `main_row`, the rows below it, and the full-width rows directly above it."""
    start = preamble.index(main_row)
    while start > 0:
        line, _ = preamble[start]
        previous_line, cells = preamble[start - 1]
        if previous_line != line - 1 or len(cells) < width or not any(cells[1:]):
            break
        start -= 1
    return preamble[start:]


def _fill_merged_cells(cells: list[str]) -> None:
    """Copy a name that spans several columns from the first of them, where it is stored, to the others."""
    for index in range(2, len(cells)):
        cells[index] = cells[index] or cells[index - 1]


def _normalize_names(cells: list[str], width: int) -> list[str]:
    """Return exactly `width` names, without the apostrophes that `write_csv` adds."""
    return [unescape_formula(cell) for cell in cells[:width]] + [""] * (width - len(cells))


def _count_filled(cells: list[str]) -> int:
    return sum(map(bool, cells))
