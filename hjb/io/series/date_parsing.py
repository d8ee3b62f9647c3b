"""The parsing of a column of written dates. An ambiguous order of the day and the month raises an error."""

import datetime
import re
from collections.abc import Sequence

import numpy as np

from hjb.data.calendar import Dates
from hjb.io.series.cells import Column
from hjb.io.series.date_syntax import (
    FISCAL_YEAR,
    SECONDS_PER_DAY,
    DayTokens,
    parse_clock,
    split_date,
    tokenize_day,
)
from hjb.io.series.number_parsing import NumberStyle, parse_numbers
from hjb.io.series.time_zones import apply_offsets
from hjb.typing import Array

_NAIVE_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?")
_TEXT_WITH_ZONE = re.compile(
    r"(?P<before>.*\d(?:\s*[AP]M)?)\s*(?P<zone>(?:UTC|GMT)?[-+]\d\d:?\d\d|[A-Z]+)(?P<after>.*)"
)
_SERIAL_ORIGIN = np.datetime64("1899-12-30", "us")  # day 0 of a spreadsheet's serial dates
_MAX_SERIAL_NUMBER = 3e6  # just past the year 9999
_MAX_YEAR_SPAN = 10  # of a label such as 2000-04
_UNDATED_DAY = np.datetime64("1900-01-01", "us")  # as in `strptime`
_MICROSECONDS_PER_DAY = SECONDS_PER_DAY * 10**6
_MAX_SHORT_YEAR_STEP = np.timedelta64(50 * 365, "D")  # between rows; a longer one suggests the wrong century
_INVALID_DATE_REASON = "cannot be read as a date. Correct it, or give date_format=…"


def parse_fiscal_years(column: Column) -> Array | None:
    """Return the first year of each label such as 2008-09 or FY2008, or None if a cell is no such label.

    Labels may span several years if all span equally many, as 2000-04 and 2005-09 do.
    """
    years = []
    spans = set()
    for cell in column.cells:
        if (match := FISCAL_YEAR.fullmatch(cell)) is None:
            return None
        start_year = int(match["start"] or match["single"])
        end_digits = match["end"]  # the last digits of the end year
        years.append(start_year)
        spans.add((int(end_digits) - start_year) % 10 ** len(end_digits) if end_digits else 1)
        if len(spans) > 1:
            return None
    max_span = _MAX_YEAR_SPAN if len(years) > 1 else 1
    return np.array(years, float) if 1 <= spans.pop() <= max_span else None


def parse_dates(column: Column, date_format: str | None) -> Dates:
    """Parse `column` by `date_format`, which is "serial" or a `strptime` format, or if None is inferred."""
    if date_format == "serial":
        return _create_naive_dates(_parse_serial_numbers(column))
    if date_format is None and all(map(_NAIVE_ISO.fullmatch, column.cells)):
        try:
            return _create_naive_dates(np.array(column.cells, "M8[us]"))
        except ValueError:
            pass  # the general parser accepts 24:00, and names the line of an invalid date
    if date_format and re.search("%[HIMSXTRc]", date_format):  # it has a directive for the time of day
        local_times, zones = _parse_with_clock_format(column, date_format)
    else:
        day_texts, clock_texts, zones = zip(*map(split_date, column.cells), strict=True)
        if date_format:
            days = _parse_with_format(column, day_texts, date_format)
        elif any(day_texts):
            days = _parse_days(column, day_texts)
        else:
            days = np.full(len(day_texts), _UNDATED_DAY)
        local_times = days + _parse_clocks(column, clock_texts)
    # A format with no directive is one of pandas' own, such as "ISO8601", and includes the year.
    has_year = re.search("%[YyGxcDF]|^[^%]*$", date_format) if date_format else any(day_texts)
    if not has_year:
        local_times = _unwrap_undated(column, local_times)
    return apply_offsets(column, local_times, zones)


def parse_times_of_day(column: Column) -> tuple[Array, Sequence[str]]:
    """Return the time since midnight and the time zone of each cell, in a column of clock times."""
    days, clocks, zones = zip(*map(split_date, column.cells), strict=True)
    is_invalid = [bool(day) or not clock for day, clock in zip(days, clocks, strict=True)]
    column.reject_rows(is_invalid, "is not a time of day, such as 13:30")
    return _parse_clocks(column, clocks), zones


def _create_naive_dates(dates: Array) -> Dates:
    return Dates(dates, dates)


def _parse_serial_numbers(column: Column) -> Array:
    """Parse a spreadsheet's serial dates, which count days."""
    has_comma = any("," in cell for cell in column.cells)
    days = parse_numbers(column, NumberStyle("," if has_comma else "."))
    column.reject_rows(~(np.abs(days) < _MAX_SERIAL_NUMBER), "is not a serial number for a date")
    # Nine decimals of a day resolve a millisecond. With fewer, the fraction of a second is rounding error.
    has_milliseconds = any(re.search(r"[.,]\d{9}", cell) for cell in column.cells)
    if has_milliseconds:
        return _SERIAL_ORIGIN + np.rint(days * (1000 * SECONDS_PER_DAY)).astype("m8[ms]")
    return _SERIAL_ORIGIN + np.rint(days * SECONDS_PER_DAY).astype("m8[s]")


def _parse_clocks(column: Column, texts: Sequence[str]) -> Array:
    """Return the time since midnight of each text. A spreadsheet writes midnight as an empty text."""
    microseconds = {text: parse_clock(text) if text else 0 for text in set(texts)}
    clocks = np.array([microseconds[text] for text in texts], "m8[us]")
    column.reject_rows(np.isnat(clocks), "has an invalid time of day")
    return clocks


def _parse_days(column: Column, texts: Sequence[str]) -> Array:
    """Parse dates without clock times, in the layout of the first."""
    tokens_by_text = {text: tokenize_day(text) for text in set(texts)}
    first_tokens = tokens_by_text[texts[0]]
    if first_tokens.has_short_year:
        raise column.make_error(
            0, "has no century: write years in full, or give date_format=…, in which %y is a two-digit year"
        )
    day_first = _convert_days(texts, tokens_by_text, is_month_first=False)
    match = re.search(r"\d(?P<separator>\W+)\d", texts[0])
    if first_tokens.layout != "nnY" or match is None:
        column.reject_rows(np.isnat(day_first), _INVALID_DATE_REASON)
        return day_first
    separator = match["separator"]
    if separator.startswith(".") and not np.isnat(day_first).any():
        return day_first  # no locale writes the month first with points
    month_first = _convert_days(texts, tokens_by_text, is_month_first=True)
    formats = (separator.join(["%d", "%m", "%Y"]), separator.join(["%m", "%d", "%Y"]))
    return select_day_month_order(column, day_first, month_first, formats)


def _convert_days(
    texts: Sequence[str], tokens_by_text: dict[str, DayTokens], *, is_month_first: bool
) -> Array:
    """Return the date of each text, or NaT where it is invalid or its layout differs from that of the first.

    Mixed layouts arise when a spreadsheet has misread some of the dates.
    """
    layout = tokens_by_text[texts[0]].layout
    dates: dict[str, datetime.date | None] = {
        text: tokens.convert_to_date(is_month_first=is_month_first) if tokens.layout == layout else None
        for text, tokens in tokens_by_text.items()
    }
    return np.array([dates[text] for text in texts], "M8[D]").astype("M8[us]")


def select_day_month_order(
    column: Column, day_first: Array, month_first: Array, formats: tuple[str, str]
) -> Array:
    """Return the interpretation that is valid in every row. Raise if neither is, or if both are and differ.

    `formats` has the `date_format` of `day_first` and that of `month_first`, which the error suggests.
    """
    valid_candidates = [dates for dates in (day_first, month_first) if not np.isnat(dates).any()]
    if not valid_candidates:
        row = max(int(np.isnat(dates).argmax()) for dates in (day_first, month_first))
        raise column.make_error(row, _INVALID_DATE_REASON)
    if len(valid_candidates) == 2:
        day_first_format, month_first_format = formats
        column.reject_rows(
            day_first != month_first,
            f"could have the day or the month first. "
            f"Give date_format={day_first_format!r} or date_format={month_first_format!r}",
        )
    return valid_candidates[0]


def _parse_with_clock_format(column: Column, date_format: str) -> tuple[Array, Sequence[str]]:
    """Return the local times and their zones separately. pandas would return only UTC times."""
    local_format = re.sub(r"\s*%[zZ]", "", date_format)
    if local_format == date_format:
        return _parse_with_format(column, column.cells, date_format), ()
    matches = [_TEXT_WITH_ZONE.fullmatch(cell) for cell in column.cells]
    texts = [match["before"] + match["after"] if match else "" for match in matches]
    zones = [match["zone"] for match in matches if match]
    return _parse_with_format(column, texts, local_format), zones


def _parse_with_format(column: Column, texts: Sequence[str], date_format: str) -> Array:
    """Parse `texts`, which come from the cells of `column`, by a `strptime` format."""
    import pandas as pd

    if re.fullmatch("(?:%[YymdjHMS]){2,}", date_format):  # digits alone lose their leading zeros
        width = len(datetime.date(2000, 1, 1).strftime(date_format))
        texts = [text.zfill(width) for text in texts]
    # pandas reads "today" and "now" as the current time, whatever the format.
    values = np.array(["" if text.lower() in ("today", "now") else text for text in texts], object)
    dates = Dates.from_index(pd.to_datetime(values, format=date_format, errors="coerce", utc=True)).utc
    column.reject_rows(np.isnat(dates), f"cannot be read as a date in the format {date_format!r}")
    if "%y" in date_format:  # which reads 68 as 2068 and 69 as 1969
        column.reject_rows(
            np.abs(np.diff(dates, prepend=dates[0])) > _MAX_SHORT_YEAR_STEP,
            "could be in either of two centuries: write years in full",
        )
    return dates


def _unwrap_undated(column: Column, times: Array) -> Array:
    """Continue times that have no year across midnight. They cannot be sorted, so must be in order."""
    candidates = [times]
    if (times.astype("M8[D]") == _UNDATED_DAY).all():
        candidates.append(unwrap_midnights(times))
    for candidate in candidates:
        if is_monotonic(candidate):
            return candidate
    raise column.make_error(
        find_direction_change(times),
        "is out of order, and has no full date to sort by. Add one, or give time='none' to number the rows",
    )


def unwrap_midnights(times: Array) -> Array:
    """Shift each time by whole days, to within half a day of the previous one."""
    return np.unwrap(times.astype(np.int64), period=_MICROSECONDS_PER_DAY).astype("M8[us]")


def is_monotonic(times: Array) -> bool:
    """Return whether `times` never decrease, or never increase."""
    return bool((times[1:] >= times[:-1]).all() or (times[1:] <= times[:-1]).all())


def find_direction_change(times: Array) -> int:
    """Return the index of the first row that steps against the direction of most steps."""
    is_rising = times[1:] > times[:-1]
    return int(np.argmax(is_rising != (is_rising.mean() >= 0.5))) + 1
