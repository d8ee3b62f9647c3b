"""`read_series`: one time series from a CSV file or a workbook."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from bsde._support.atomic_write import FilePath
from hjb.data.base import Labels
from hjb.data.observations import ObservedPath, Samples, ScalarObservations
from hjb.datasets.examples import resolve_input_path
from hjb.io.series.cells import SAMPLE_ROW_COUNT, Column, TableSource
from hjb.io.series.column_selection import ColumnKey, ColumnSelection, select_columns
from hjb.io.series.date_parsing import find_direction_change, is_monotonic
from hjb.io.series.delimited import open_delimited
from hjb.io.series.missing_values import MissingCodes, parse_values
from hjb.io.series.number_parsing import NumberStyle, find_decimal_mark, find_unit, is_number
from hjb.io.series.tables import TableLayout, find_table, read_columns
from hjb.io.series.time_names import is_decimal_comma_name
from hjb.io.series.time_parsing import TimeFormat, join_columns, parse_time_columns
from hjb.io.series.time_zones import check_time_zone
from hjb.io.series.workbooks import WORKBOOK_SUFFIXES, open_sheet
from hjb.typing import Array

type SeriesKind = Literal["samples", "path", "increments"]
_DECIMAL_MARKS = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}


@dataclass(frozen=True, eq=False, repr=False)
class FileSeries:
    """A series that was read from a file, sorted by time.

    Attributes:
        t: The time of each row. Dates are converted to years.
        values: The value of each row, or NaN where it is missing.
        labels: The names of the time and value columns, and the calendar if the times are dates.
        kind: Whether `values` are "samples", a cumulative "path", or its "increments".
        account: A description of how the file was interpreted.
    """

    t: Array
    values: Array
    labels: Labels
    kind: SeriesKind
    account: str

    @property
    def data(self) -> ScalarObservations:
        """The series as `Samples` or as an `ObservedPath`, according to `kind`.

        An increment is the change up to its row's time. The first spans the median step between the times.
        """
        if self.kind == "samples":
            return Samples(self.t, self.values, labels=self.labels)
        if self.kind == "path":
            return ObservedPath(self.t, self.values, labels=self.labels)
        first_step = np.median(np.diff(self.t)) if len(self.t) > 1 else 1.0
        start = self.t[0] - first_step
        path = ObservedPath.from_increments(np.append(start, self.t), self.values)
        return ObservedPath(path.t, path.y, unobserved=path.unobserved, labels=self.labels)

    def __repr__(self) -> str:
        return f"FileSeries({self.account})"


def read_series(
    path: FilePath,
    *,
    time: ColumnKey | Sequence[ColumnKey] | None = None,
    value: ColumnKey | None = None,
    kind: SeriesKind = "samples",
    missing: float | str | Iterable[float | str] | None = None,
    sheet: str | int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    time_zone: str | None = None,
    encoding: str = "utf-8-sig",
) -> FileSeries:
    """Read a time series from a CSV file or an Excel workbook.

    The layout, the columns and the formats are inferred wherever their arguments are None. A file that
    could be read in two ways is rejected.

    Args:
        path: A delimited text file, an `.xlsx` or `.xlsm` workbook, or an example such as "example:nile".
        time: The time column, by name or by number from 1; several columns, such as `["Year", "Month"]`; or
            "none" to number the rows.
        value: The value column, by name or by number from 1.
        kind: Whether the values are "samples", a cumulative "path", or its "increments".
        missing: One or more codes for a missing value, such as -999 or "M". If "none" is among them, no other
            code is inferred.
        sheet: The sheet of a workbook, by name or by number from 1.
        delimiter: The character between cells, or "tab".
        decimal: The decimal mark: "point" or "comma".
        date_format: A `strptime` format; "serial" for a spreadsheet's day numbers; or "none" for plain
            numbers.
        time_zone: The IANA name of the zone of local times, such as "Europe/Berlin".
        encoding: The encoding of a text file.

    Returns:
        The series. Its `data` are the observations, and its `account` describes how the file was read.

    Raises:
        FileNotFoundError: If `path` is neither a file nor the name of an example.
        ValueError: If the file is invalid, too large or ambiguous. The message names the cause, and any
            argument that resolves it.
    """
    if kind not in ("samples", "path", "increments"):
        raise ValueError(f"kind must be 'samples', 'path' or 'increments', not {kind!r}")
    if decimal not in _DECIMAL_MARKS:
        raise ValueError(f"decimal must be 'point' or 'comma', not {decimal!r}")
    if time_zone is not None:
        check_time_zone(time_zone)
    decimal_mark = _DECIMAL_MARKS[decimal]
    missing_codes = MissingCodes.from_argument(missing)
    source = _open_source(resolve_input_path(path), sheet, delimiter, decimal_mark, encoding)
    table = find_table(_clear_text_codes(source, missing_codes))
    selection = select_columns(table, time, value, has_date_format=date_format is not None)
    columns, footnotes = read_columns(table, [selection.value_index, *selection.time_columns.values()])

    column = columns[selection.value_index]
    number_style = _infer_number_style(table, decimal_mark, selection.value_index)
    time_format = TimeFormat(date_format, time_zone, number_style._replace(default_decimal=None))
    times, labels = _read_times(table, selection, columns, time_format)
    values, used_codes = parse_values(column, number_style, missing_codes, table.get_notes() + footnotes)
    if value is None and table.types[selection.value_index] == "missing" and np.isnan(values).all():
        raise ValueError(f"the column {column.name!r} holds only missing values")

    file_description = _describe_rows(table, times, values, used_codes, footnotes)
    value_description = f"{kind} from the column {column.name!r}"
    if unit := find_unit(column.cells[:SAMPLE_ROW_COUNT]):
        value_description += f", in {unit}"
    description = f"{file_description}; time from {_describe_time(selection, labels)}; {value_description}"
    order = np.argsort(times)
    return FileSeries(times[order], values[order], labels, kind, description)


def _open_source(
    path: Path, sheet: str | int | None, delimiter: str | None, decimal_mark: str | None, encoding: str
) -> TableSource:
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        if delimiter is not None:
            raise ValueError(f"{path.name} is a workbook, to which delimiter=… does not apply")
        return open_sheet(path, sheet)
    if sheet is not None:
        raise ValueError(f"{path.name} is not an .xlsx workbook, so sheet=… does not apply")
    delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ValueError(f"delimiter must be one character or 'tab', not {delimiter!r}")
    return open_delimited(path, delimiter, decimal_mark, encoding)


def _clear_text_codes(source: TableSource, missing: MissingCodes) -> TableSource:
    """Clear codes such as "M" in the sample, so that a column with many of them still counts as numeric."""
    text_codes = MissingCodes(tuple(code for code in missing.codes if not is_number(code)))
    return source._replace(
        sample=[(line, text_codes.clear_matching_cells(cells)) for line, cells in source.sample]
    )


def _infer_number_style(table: TableLayout, decimal_mark: str | None, value_index: int) -> NumberStyle:
    """Collect the evidence on the decimal mark from outside the value column."""
    other_marks = {
        find_decimal_mark(table.get_sample(index))
        for index, cell_type in enumerate(table.types)
        if cell_type == "number" and index != value_index
    } - {None}
    _, first_cells = table.first_rows[0]
    has_dotted_dates = any(re.match(r"\d\d?\.\d\d?\.\d{4}", cell) for cell in first_cells)
    has_locale_evidence = has_dotted_dates or any(map(is_decimal_comma_name, table.names))
    delimiter = table.source.delimiter
    is_point_ambiguous = delimiter == ";" or (has_locale_evidence and delimiter != ",")
    default_mark = other_marks.pop() if len(other_marks) == 1 else None
    return NumberStyle(decimal_mark, default_mark, is_point_ambiguous)


def _read_times(
    table: TableLayout, selection: ColumnSelection, columns: dict[int, Column], time_format: TimeFormat
) -> tuple[Array, Labels]:
    """Return the times in file order, and the labels of the series."""
    value_column = columns[selection.value_index]
    if not selection.time_columns:
        _reject_skipped_lines(value_column)
        return np.arange(1.0, len(value_column.cells) + 1), Labels("row", value_column.name)
    time_columns = {field: columns[index] for field, index in selection.time_columns.items()}
    first_index = selection.time_columns.get("time", next(iter(selection.time_columns.values())))
    times, calendar = parse_time_columns(time_columns, table.types[first_index], time_format)
    if not (selection.is_sortable or is_monotonic(times)):
        column = join_columns(time_columns)
        raise column.make_error(
            find_direction_change(times),
            f"is out of order, so the column may not be the whole time. "
            f"Give time={column.name!r} to sort by it, or time='none' to number the rows",
        )
    time_name = ", ".join(column.name for column in time_columns.values())
    return times, Labels(time_name, value_column.name, calendar)


def _reject_skipped_lines(column: Column) -> None:
    """Raise for an empty line among the data, which is ambiguous if the time is the row's number."""
    is_gap = np.diff(column.lines) > 1
    if is_gap.any():
        line = column.lines[int(is_gap.argmax())] + 1
        raise ValueError(
            f"line {line} is empty, and with no time column it may or may not be a missing value: "
            "write NA there, or delete it"
        )


def _describe_rows(
    table: TableLayout, times: Array, values: Array, used_codes: list[str], footnotes: list[str]
) -> str:
    """Summarise the rows that were read and those that were skipped. `times` are in file order."""
    parts = [f"{len(times):,} rows", f"{np.isnan(values).sum():,} missing"]
    if used_codes:
        parts.append(f"{' and '.join(used_codes)} taken as missing")
    if table.source.description:
        parts.append(table.source.description)
    title_row_count = len(table.preamble) - len(table.header.rows)
    if title_row_count:
        parts.append(f"{title_row_count} title rows skipped")
    if footnotes:
        parts.append(f"{len(footnotes)} footnotes skipped")
    if (np.diff(times) < 0).any():
        parts.append("sorted by time")
    return ", ".join(parts)


def _describe_time(selection: ColumnSelection, labels: Labels) -> str:
    if not selection.time_columns:
        return "the row's number"
    noun = "column" if len(selection.time_columns) == 1 else "columns"
    text = f"the {noun} {labels.time!r}"
    if labels.calendar is None:
        return text
    unit = "years" if labels.calendar.origin is None else "years from the first"
    return f"{text} (dates, counted in {unit})"
