"""CSV output that is safe from formula injection in a spreadsheet."""

import re
from typing import TYPE_CHECKING, Any

from bsde._support.atomic_write import FilePath, write_atomically

if TYPE_CHECKING:
    from pandas import DataFrame

_FORMULA_PREFIX = re.compile(r"\s*[-=+@]")


def write_csv(frame: DataFrame, path: FilePath) -> None:
    """Write a table to a CSV file, without its index.

    A text cell or a column name that starts with `=`, `+`, `-` or `@` gets a leading apostrophe, so that a
    spreadsheet does not evaluate it as a formula. `read_series` removes the apostrophe from column names.

    Args:
        frame: The table.
        path: The output file. It is written atomically.

    Raises:
        OSError: If the file cannot be written.
    """
    escaped = frame.apply(lambda column: column.map(_escape_formula) if column.dtype.kind == "O" else column)
    with write_atomically(path) as temporary_path:
        escaped.rename(columns=_escape_formula).to_csv(temporary_path, index=False)


def _escape_formula(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_PREFIX.match(cell) else cell


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `write_csv` puts before text that would start a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA_PREFIX.match(cell, 1) else cell
