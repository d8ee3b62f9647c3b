"""The size limits of an input file, which are checked before its rows are read."""

MAX_BYTES = 500_000_000
MAX_ROWS = 5_000_000
MAX_CELLS = 50_000_000
MAX_COLUMNS = 20_000


def check_size(
    name: str, *, byte_count: int = 0, row_count: int = 0, column_count: int = 0, cell_count: int = 0
) -> None:
    """Raise if one of the counts exceeds its limit. `name` is that of the file or the sheet."""
    for count, limit, unit in (
        (byte_count, MAX_BYTES, "bytes"),
        (row_count, MAX_ROWS, "lines"),
        (column_count, MAX_COLUMNS, "columns"),
        (max(cell_count, row_count * column_count), MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise ValueError(
                f"{name} exceeds the limit of {limit:,} {unit}: keep only the series' rows and columns"
            )
