"""The parsing of each row's time, from one column or from several."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hjb.data.calendar import Calendar, Dates, is_midnight
from hjb.io.series.cell_types import CellType, classify_cell
from hjb.io.series.cells import Column
from hjb.io.series.compact_dates import parse_compact_dates
from hjb.io.series.date_fields import FIELD_RANGES, MONTHS_PER_PERIOD, compose_dates, compose_times_of_day
from hjb.io.series.date_parsing import parse_dates, parse_fiscal_years, parse_times_of_day
from hjb.io.series.date_syntax import SECONDS_PER_DAY, parse_clock, parse_period
from hjb.io.series.number_parsing import NumberStyle, parse_numbers
from hjb.io.series.time_zones import apply_offsets, localize_dates
from hjb.typing import Array


class TimeFormat(NamedTuple):
    """The `date_format` and `time_zone` arguments of `read_series`, and the style of numeric times."""

    date_format: str | None
    time_zone: str | None
    number_style: NumberStyle


def parse_time_columns(
    columns: Mapping[str, Column], first_type: CellType, time_format: TimeFormat
) -> tuple[Array, Calendar | None]:
    """Return the times in file order, and their calendar if they are dates. Raise if a time repeats.

    `columns` is keyed by field, as in `TimeColumns`, and `first_type` is the type of the first of them.
    """
    column = join_columns(columns)
    if len(columns) == 1:
        _reject_empty_cells(column)
        times = _parse_single_column(column, first_type, time_format)
    else:
        times = _parse_fields(columns, first_type, time_format)
    calendar = None
    if isinstance(times, Dates):
        dates = localize_dates(column, times, time_format.time_zone)
        calendar = Calendar.from_dates(dates)
        times = calendar.convert_to_years(dates)
    elif time_format.time_zone is not None:
        raise ValueError(f"time_zone=… needs dates, but the column {column.name!r} holds numbers")
    _reject_repeats(column, times)
    return times, calendar


def join_columns(columns: Mapping[str, Column]) -> Column:
    """Return one column with the text of all `columns`, for labels and error messages."""
    first, *others = columns.values()
    if not others:
        return first
    cells = list(map(" ".join, zip(*(column.cells for column in columns.values()), strict=True)))
    return Column(", ".join(column.name for column in columns.values()), cells, first.lines)


def _parse_single_column(column: Column, cell_type: CellType, time_format: TimeFormat) -> Array | Dates:
    """Return the numbers or the dates in a column of whole times."""
    date_format = time_format.date_format
    if date_format == "none":
        return parse_numbers(column, time_format.number_style)
    if date_format is None:
        if (years := parse_fiscal_years(column)) is not None:
            return years
        if cell_type == "number":
            dates = parse_compact_dates(column)
            return parse_numbers(column, time_format.number_style) if dates is None else Dates(dates, dates)
    return parse_dates(column, date_format)


def _parse_fields(columns: Mapping[str, Column], first_type: CellType, time_format: TimeFormat) -> Dates:
    """Return the dates that several columns form, such as a year and a month, or a date and a clock time."""
    joined_column = join_columns(columns)
    date_format = time_format.date_format or ""
    if re.search("%[HI]", date_format) or len(date_format.split()) == len(joined_column.cells[0].split()):
        return parse_dates(joined_column, date_format)  # the format is of all the columns together
    *coarser_fields, _ = columns
    columns = {**columns, **{field: _fill_forward(columns[field]) for field in coarser_fields}}
    for column in columns.values():
        _reject_empty_cells(column)
    fields = {
        field: _parse_field(column, field, time_format.number_style)
        for field, column in columns.items()
        if field in FIELD_RANGES
    }
    if "time" in columns:
        days = _parse_single_column(columns["time"], first_type, time_format)
        if not (isinstance(days, Dates) and is_midnight(days.local)):
            raise columns["time"].make_error(0, "is not a day, to which a time of day could be added")
        local_times = days.local + compose_times_of_day(fields)
    else:
        _reject_fiscal_periods(joined_column, fields)
        local_times = compose_dates(fields)
        joined_column.reject_rows(np.isnat(local_times), "is not a valid date")
    if "clock" not in columns:
        return Dates(local_times, local_times)
    if classify_cell(columns["clock"].cells[0]) == "number":
        local_times = local_times + _parse_numeric_clocks(columns["clock"], time_format.number_style)
        return Dates(local_times, local_times)
    times_of_day, zones = parse_times_of_day(columns["clock"])
    return apply_offsets(joined_column, local_times + times_of_day, zones)


def _fill_forward(column: Column) -> Column:
    """Fill each empty cell from the row above. A year or a date is often written only in its first row."""
    cells = column.cells.copy()
    for row in range(1, len(cells)):
        cells[row] = cells[row] or cells[row - 1]
    return column._replace(cells=cells)


def _parse_field(column: Column, field: str, style: NumberStyle) -> Array:
    """Return the values of `field`, a key of `FIELD_RANGES`, from numbers or from labels such as "Mar"."""
    periods = {cell: parse_period(cell) for cell in set(column.cells)}
    numbers_by_label = {
        cell: str(period.number) for cell, period in periods.items() if period and period.field == field
    }
    cells = [numbers_by_label.get(cell, cell) for cell in column.cells]
    numbers = parse_numbers(column._replace(cells=cells), style)
    minimum, maximum = FIELD_RANGES[field]
    is_valid = (numbers >= minimum) & (numbers <= maximum)
    if field != "second":
        is_valid &= numbers == np.rint(numbers)
    column.reject_rows(
        ~is_valid,
        f"is not a valid {field.replace('_', ' ')}, from {minimum} to {maximum:.0f}. "
        "Correct it, or start the line with # to omit it",
    )
    return numbers


def _parse_numeric_clocks(column: Column, style: NumberStyle) -> Array:
    """Parse times of day written as HHMM, HH.MM or HHMMSS, as hours, or as fractions of a day."""
    texts = column.cells
    # 10.30 is a clock time, unless the decimals are only those of whole and half hours.
    has_clock_syntax = all(re.fullmatch(r"\d\d?\.[0-5]\d", text) for text in texts)
    if has_clock_syntax and any(text[-2:] not in ("00", "50") for text in texts):
        texts = [text.replace(".", "") for text in texts]
    width = max(map(len, texts))
    if width > 2 and all(map(str.isdecimal, texts)):
        clocks = np.array([parse_clock(text.zfill(width + width % 2)) for text in texts], "m8[us]")
        column.reject_rows(np.isnat(clocks), "is not a time of day, such as 1330")
        return clocks
    numbers = parse_numbers(column, style)
    column.reject_rows(~((numbers >= 0) & (numbers <= 24)), "is not a time of day, such as 13:30")
    seconds_per_unit = SECONDS_PER_DAY if numbers.max() < 1 else 3600
    return np.rint(numbers * seconds_per_unit).astype("m8[s]")


def _reject_fiscal_periods(column: Column, fields: Mapping[str, Array]) -> None:
    """Raise if consecutive periods wrap around within a year, since sorting would then reorder them."""
    for field in MONTHS_PER_PERIOD.keys() & fields.keys():
        steps = np.diff(fields[field])
        is_consecutive = (steps % (12 // MONTHS_PER_PERIOD[field]) <= 1).all() and (steps == 1).any()
        column.reject_rows(
            np.append(False, (steps < 0) & (np.diff(fields["year"]) == 0) & is_consecutive),
            "follows a later period of the same year, as in a fiscal year. "
            "Write calendar years, or give time='none' to number the rows",
        )


def _reject_empty_cells(column: Column) -> None:
    if "" in column.cells:
        line = column.lines[column.cells.index("")]
        raise ValueError(f"line {line} has no time in the column {column.name!r}")


def _reject_repeats(column: Column, times: Array) -> None:
    column.reject_rows(np.isnan(times), "is not a time")
    order = np.argsort(times, kind="stable")
    is_repeat = np.diff(times[order]) == 0
    if is_repeat.any():
        position = is_repeat.argmax()
        earlier, later = order[position : position + 2]
        raise ValueError(
            f"line {column.lines[later]} repeats the time {column.cells[later]!r} of line "
            f"{column.lines[earlier]}. Delete one, or give time=… all the columns that make up the time, "
            "or time='none' to number the rows"
        )
