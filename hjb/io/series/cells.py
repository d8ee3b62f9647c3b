"""The rows and columns of a table as text, independent of the file's format."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

MISSING_MARKERS = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "null", "none", "missing", "nd", "n.d.", "\\n"}
    | {".", "..", "...", "…", "-", "--", "---", "–", "—", "?", ":", "*", "**", "***", "****", "*****"}
)
SAMPLE_ROW_COUNT = 300  # the first rows, from which the layout is inferred
_MAX_QUOTED_LENGTH = 60

# A line number, and the cells without surrounding whitespace. A plain tuple is fastest for millions of rows.
type Row = tuple[int, list[str]]


class StoredNumber(str):
    """The `repr` of a number that a workbook stores as such, so that its decimal mark is known."""

    __slots__ = ()


class TableSource(NamedTuple):
    """The rows of a text file or of a sheet, without the empty rows and the comments.

    Attributes:
        name: The file's name, for error messages.
        description: The format, as it is reported to the user.
        delimiter: The character between cells, or None for a sheet.
        sample: The first `SAMPLE_ROW_COUNT` rows.
        comments: The cells of each comment among those rows, by line number.
        read_rows: A function that iterates over all the rows.
    """

    name: str
    description: str
    delimiter: str | None
    sample: list[Row]
    comments: dict[int, list[str]]
    read_rows: Callable[[], Iterator[Row]]


class Column(NamedTuple):
    """A column's name, the text of its cells, and the line number of each cell."""

    name: str
    cells: list[str]
    lines: Sequence[int]

    def make_error(self, row: int, reason: str) -> ValueError:
        """Return an error that quotes the cell at index `row` and continues with `reason`."""
        cell = self.cells[row]
        quoted = cell if len(cell) <= _MAX_QUOTED_LENGTH else f"{cell[:_MAX_QUOTED_LENGTH]}…"
        return ValueError(f"line {self.lines[row]}: {quoted!r} in the column {self.name!r} {reason}")

    def reject_rows(self, mask: ArrayLike, reason: str) -> None:
        """Raise for the first row at which `mask` is true, if there is one."""
        if np.any(mask):
            raise self.make_error(int(np.argmax(mask)), reason)


def is_missing(cell: str) -> bool:
    """Return whether `cell` is empty or a standard marker of a missing value, such as NA."""
    return cell.lower() in MISSING_MARKERS
