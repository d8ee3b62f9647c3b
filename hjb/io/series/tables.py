"""The location of the table among a file's rows, and the extraction of selected columns."""

import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from hjb.io.series.cell_types import CellType, classify_cell, classify_columns, is_typed
from hjb.io.series.cells import Column, Row, TableSource, is_missing
from hjb.io.series.headers import Header, read_header
from hjb.io.series.time_names import get_time_field

# The first cell of a header row that may contain numbers, such as a row of station ids.
_HEADER_LABEL = re.compile(r"ticker|symbol|missing|no.?data|fill|unit|code|\bid\b|station", re.IGNORECASE)
_SUMMARY_LABEL = re.compile(r"(?:(?:grand )?totals?|sum|summe|average|avg|mean|median):?", re.IGNORECASE)
_MAX_METADATA_ROW_COUNT = 2  # of rows above a header that look like data


@dataclass(frozen=True)
class TableLayout:
    """The layout of a file's table, as inferred from its first rows.

    Attributes:
        source: The file's rows.
        header: The column names.
        types: The type of each column.
        first_rows: The rows of data in the sample.
        preamble: The rows above the data, including the header.
    """

    source: TableSource
    header: Header
    types: list[CellType]
    first_rows: list[Row]
    preamble: list[Row]

    @cached_property
    def names(self) -> list[str]:
        """The name of each column, or "column N" if it has none."""
        return [name or f"column {number}" for number, name in enumerate(self.header.names, 1)]

    @cached_property
    def _sample_rows(self) -> list[list[str]]:
        rows = [cells for _, cells in self.first_rows]
        return [cells for cells in rows if not _is_footnote(cells, self.types)] or rows

    def get_sample(self, index: int) -> list[str]:
        """Return one column's cells in the first rows, without those of footnotes."""
        return [cells[index] if index < len(cells) else "" for cells in self._sample_rows]

    def get_nonmissing_sample(self, index: int) -> list[str]:
        """Return the cells of `get_sample` that are not missing."""
        return [cell for cell in self.get_sample(index) if not is_missing(cell)]

    def has_repeats(self, indices: list[int]) -> bool:
        """Return whether two of the first rows agree in all these columns, or one has an empty cell."""
        rows = list(zip(*map(self.get_sample, indices), strict=True))
        return len(set(rows)) < len(rows) or not all(map(all, rows))

    def get_notes(self) -> list[str]:
        """Return the text of each comment and of each row above the data."""
        rows = [*self.source.comments.values(), *(cells for _, cells in self.preamble)]
        return [" ".join(cells).strip() for cells in rows]


def find_table(source: TableSource) -> TableLayout:
    """Locate the header and the first row of data in `source.sample`."""
    rows = source.sample
    row_cells = [cells for _, cells in rows]
    start = _find_named_header(rows)
    types = classify_columns(rows[start:])
    if start and len(types) > 1:
        start += 1
    for data_index in range(start, len(rows)):
        if _is_data(row_cells[data_index], types, has_row_above=data_index > 0):
            break
    else:
        raise ValueError(f"{source.name} has no rows of numbers")
    # If the row between the header and the data holds numbers, it is a data row whose time is invalid.
    if (
        data_index > 1
        and _has_values(row_cells[data_index - 1], types)
        and _is_named_header(row_cells[data_index - 2])
    ):
        data_index -= 1
    header = read_header(source, data_index, types)
    return TableLayout(source, header, types, first_rows=rows[data_index:], preamble=rows[:data_index])


def read_columns(table: TableLayout, indices: Sequence[int]) -> tuple[dict[int, Column], list[str]]:
    """Read the whole file, and return the data's columns with `indices`, and the footnotes below the data."""
    width = len(table.types)
    first_line, _ = table.first_rows[0]
    header_rows = [cells for _, cells in table.header.rows]
    lines = array("q")
    columns: dict[int, list[str]] = {index: [] for index in indices}
    footnotes: list[str] = []
    for line, cells in table.source.read_rows():
        if line < first_line or cells in header_rows:  # concatenated files repeat their header
            continue
        if width > 1 and _is_footnote(cells, table.types):
            footnotes.append(" ".join(cells))
        elif any(cells[width:]):
            raise ValueError(f"line {line} has {len(cells)} cells, but the table has {width} columns")
        elif footnotes:
            footnotes.clear()  # they were rows of the table, and are parsed as such
        lines.append(line)
        for index, column in columns.items():
            column.append(cells[index] if index < len(cells) else "")
    row_count = len(lines) - len(footnotes)
    if not row_count:
        raise ValueError(f"{table.source.name} has no rows of numbers")
    del lines[row_count:]
    for column in columns.values():
        del column[row_count:]
    return {index: Column(table.names[index], cells, lines) for index, cells in columns.items()}, footnotes


def _find_named_header(rows: list[Row]) -> int:
    """Return the index of a header row that follows metadata rows, or 0 if there is none.

    The header must name the time. A metadata row starts with a number or a date, so it resembles data.
    """
    metadata_row_count = 0
    for index, (_, cells) in enumerate(rows):
        if _is_named_header(cells):
            return index if metadata_row_count else 0
        metadata_row_count += is_typed(next(filter(None, cells), ""))
        if metadata_row_count > _MAX_METADATA_ROW_COUNT:
            break
    return 0


def _is_named_header(cells: list[str]) -> bool:
    """Return whether a row has several cells, all of them text, one of which names the time."""
    return sum(map(bool, cells)) > 1 and any(map(get_time_field, cells)) and not any(map(is_typed, cells))


def _is_data(cells: list[str], types: list[CellType], *, has_row_above: bool) -> bool:
    """Return whether a row's first typed column, or most of its typed columns, hold their usual type.

    One typo must not turn a row of data into a title.
    """
    nonmissing_cells = [cell for cell in cells if not is_missing(cell)]
    if has_row_above and all(map(is_typed, nonmissing_cells)):
        return bool(nonmissing_cells) or len(types) == 1
    if types and types[0] != "text" and (get_time_field(cells[0]) or _HEADER_LABEL.search(cells[0])):
        return False
    matches = [
        classify_cell(cell) == cell_type
        for cell, cell_type in zip(cells, types, strict=False)
        if cell_type not in ("text", "missing")
    ]
    if not matches:
        return False
    has_mistyped_time = matches[-1] and cells[0][:1].isdigit()
    return matches[0] or 2 * sum(matches) > len(matches) or has_mistyped_time


def _has_values(cells: list[str], types: list[CellType]) -> bool:
    """Return whether a row has a number in a numeric column, and no label of a header row."""
    return not _HEADER_LABEL.search(cells[0]) and any(
        classify_cell(cell) == cell_type == "number" for cell, cell_type in zip(cells, types, strict=False)
    )


def _is_footnote(cells: list[str], types: list[CellType]) -> bool:
    """Return whether a row has only text, or a label such as "Total" where a number or a date belongs."""
    if cells[0][:1].isdigit():
        return False
    for cell, cell_type in zip(cells, types, strict=False):
        if cell_type in ("number", "date") and _SUMMARY_LABEL.fullmatch(cell):
            return True
    texts = [cell for cell in cells if not is_missing(cell)]
    return bool(texts) and not any(text[0].isdigit() or is_typed(text) for text in texts)
