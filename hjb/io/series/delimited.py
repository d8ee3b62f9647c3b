"""The rows of a delimited text file, which is streamed and never loaded as a whole."""

import csv
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from hjb.io.series.cell_types import classify_columns, is_typed
from hjb.io.series.cells import SAMPLE_ROW_COUNT, Row, TableSource
from hjb.io.series.limits import check_size
from hjb.io.series.number_parsing import find_unit, is_number
from hjb.io.series.time_names import get_time_field

_DELIMITER_NAMES = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_CHUNK_LENGTH = 1_000_000  # characters
_MIN_SAMPLE_ROW_COUNT = 5  # however long the rows are
_SPREADSHEET_ERROR = re.compile(r"#N/A|#[A-Z/0]+[!?]")
# A number in which any comma is a decimal mark (1.234,5) or a thousands separator (1,234.5).
_COMMA_NUMBER = re.compile(r"[-+−]?\d+(?:[.\s]\d{3})*(?:,\d+)?|[-+−]?\d{1,3}(?:,\d{3})+(?:\.\d+)?")


def open_delimited(path: Path, delimiter: str | None, decimal: str | None, encoding: str) -> TableSource:
    """Check the file's size, infer its delimiter if that is None, and return its rows."""
    character_counts = _count_characters(path, encoding, delimiter or "".join(_DELIMITER_NAMES))
    lines = _read_first_lines(path, encoding)
    selected_delimiter = delimiter or _infer_delimiter(lines, decimal)
    line_count = character_counts["\n"]
    if selected_delimiter != " ":  # spaces also pad cells, so their number does not measure the table
        check_size(path.name, cell_count=character_counts[selected_delimiter] + line_count)
    sample = list(_split_rows(lines, selected_delimiter))
    column_count = len(classify_columns(sample))
    check_size(path.name, row_count=line_count, column_count=column_count)
    comments = {
        number: _split_comment(line, selected_delimiter)
        for number, line in enumerate(lines, 1)
        if line.startswith("#")
    }

    def read_rows() -> Iterator[Row]:
        with path.open(encoding=encoding) as file:
            yield from _split_rows(file, selected_delimiter)

    description = (
        f"separated by {_DELIMITER_NAMES.get(selected_delimiter, repr(selected_delimiter))}"
        if column_count > 1
        else ""
    )
    return TableSource(path.name, description, selected_delimiter, sample, comments, read_rows)


def _count_characters(path: Path, encoding: str, delimiters: str) -> Counter[str]:
    """Count the newlines and each of `delimiters` in the file. Raise as soon as it exceeds a limit."""
    check_size(path.name, byte_count=path.stat().st_size)
    counts: Counter[str] = Counter()
    try:
        with path.open(encoding=encoding) as file:
            while text := file.read(_CHUNK_LENGTH):
                counts.update({character: text.count(character) for character in f"\n{delimiters}"})
                if "\0" in text:
                    raise UnicodeError("it contains NUL bytes, as binary files and UTF-16 do")
                check_size(path.name, row_count=counts["\n"])
                if len(text) == _CHUNK_LENGTH and "\n" not in text:
                    raise ValueError(f"{path.name} exceeds the limit of {len(text):,} characters in a line")
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path.name} is not {encoding.removesuffix('-sig')} text ({error}): "
            "save it as UTF-8 CSV or as .xlsx, or give encoding=…"
        ) from None
    return counts


def _read_first_lines(path: Path, encoding: str) -> list[str]:
    """Return the lines that hold the first `SAMPLE_ROW_COUNT` rows, or fewer if they are very long."""
    lines = []
    row_count = 0
    length = 0
    with path.open(encoding=encoding) as file:
        for line in file:
            lines.append(line)
            content = line.strip(",; \t\n")
            if content and not content.startswith("#"):
                row_count += 1
            length += len(line)
            if row_count >= SAMPLE_ROW_COUNT or (
                row_count >= _MIN_SAMPLE_ROW_COUNT and length > _CHUNK_LENGTH
            ):
                break
    return lines


def _split_rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Yield the rows that are neither empty nor comments. A comment starts with #."""
    line_number = 0
    current_line = ""

    def track_lines() -> Iterator[str]:
        """Yield `lines`, and keep the raw text of the latest in `current_line`, which is empty at the end."""
        nonlocal current_line
        for current_line in lines:  # noqa: UP028
            yield current_line
        current_line = ""

    reader = csv.reader(track_lines(), delimiter=delimiter, skipinitialspace=True)
    try:
        for raw_cells in reader:
            if not current_line:
                raise csv.Error("a cell runs to the end of the file")
            line_number = reader.line_num
            cells = list(map(str.strip, raw_cells))
            if any(cells):
                if not cells[0].startswith("#") or _SPREADSHEET_ERROR.fullmatch(cells[0]):
                    yield line_number, cells
            elif cells == [""] and '"' in current_line:
                # pandas writes a missing value in a single column as a quoted empty string.
                yield line_number, cells
    except csv.Error as error:
        raise ValueError(f"line {line_number + 1}: {error}; look for a quote that is not closed") from None


def _split_comment(line: str, delimiter: str) -> list[str]:
    text = line.lstrip("# ").strip()
    return [cell.strip(' "') for cell in text.split(None if delimiter == " " else delimiter)]


def _infer_delimiter(lines: list[str], decimal: str | None) -> str:
    """Return the delimiter that splits `lines` into the largest fraction of numbers and dates."""
    scores = {
        delimiter: _score_delimiter(lines, delimiter) for delimiter in _DELIMITER_NAMES if delimiter != " "
    }
    delimiter = max(scores, key=scores.__getitem__)
    if not scores[delimiter]:
        # Spaces are the last resort, because they also occur within dates, names and amounts.
        has_spaced_units = any(" " in line.strip() and find_unit([line.strip()]) for line in lines)
        delimiter = " " if _score_delimiter(lines, " ") and not has_spaced_units else ","
    # A semicolon occurs in no number, so with it each line is one cell.
    return ";" if delimiter == "," and _is_single_column(lines, decimal) else delimiter


def _score_delimiter(lines: list[str], delimiter: str) -> float:
    """Return the median fraction of numbers, dates and clock times in a row, or 0 unless most rows split."""
    try:
        rows = [cells for _, cells in _split_rows(lines, delimiter) if re.search(r"\d", "".join(cells))]
    except ValueError:  # another delimiter may pair the quotes; if none does, the comma's error is reported
        return 0.0
    fractions = [sum(map(is_typed, cells)) / sum(map(bool, cells)) for cells in rows if len(cells) > 1]
    fractions = list(filter(None, fractions))
    return statistics.median(fractions) if 2 * len(fractions) > len(rows) else 0.0


def _is_single_column(lines: list[str], decimal: str | None) -> bool:
    """Return whether each line is one number, so that its commas are not delimiters.

    A line such as `1990,5` is two cells if the header or the order of the rows suggests a time column.
    """
    texts = [text for line in lines if (text := line.strip()) and not text.startswith("#")]
    rows = [text for text in texts if re.match(r"\W*\d", text)]
    if not rows or not all(
        is_number(row) and (_COMMA_NUMBER.fullmatch(row) or find_unit([row])) for row in rows
    ):
        return False
    first_row_index = texts.index(rows[0])
    header = texts[first_row_index - 1] if first_row_index else ""
    if "," in header or get_time_field(header):
        return False
    if decimal == "," or find_unit(rows):
        return True
    integer_parts = [int(re.sub(r"\D", "", row.partition(",")[0])) for row in rows]
    is_sorted = sorted(set(integer_parts)) in (integer_parts, integer_parts[::-1])
    has_leading_zero = any(re.search(r",0\d", row) for row in rows)
    return not is_sorted and (bool(header) or has_leading_zero)
