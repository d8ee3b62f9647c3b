"""Dates that look like numbers, such as 2020013122, 20194 or 1871.01.

If they were read as numbers, the time would jump at each rollover. A layout is a string of the symbols in
`_FIELD_PATTERNS`, such as "Ymd".
"""

import re
from typing import NamedTuple

import numpy as np

from hjb.data.calendar import Calendar, Dates
from hjb.io.series.cells import Column
from hjb.io.series.date_fields import compose_dates, is_in_year_range
from hjb.io.series.date_parsing import select_day_month_order, unwrap_midnights
from hjb.typing import Array

_FIELD_PATTERNS = {
    "Y": r"(?P<year>(?:1[6-9]|2[01])\d\d)",
    "C": r"(?P<year>(?:18[5-9]|19\d|20\d)\d)",  # in timestamps, where earlier years would match Unix times
    "y": r"(?P<short_year>\d\d)",
    "m": r"(?P<month>0[1-9]|1[0-2])",
    "n": r"(?P<month>0?[1-9]|1[0-2])",
    "d": r"(?P<day>0[1-9]|[12]\d|3[01])",
    "e": r"(?P<day>0?[1-9]|[12]\d|3[01])",
    "j": r"(?P<day_of_year>[0-3]\d\d)",
    "q": r"(?P<quarter>[1-4])",
    "W": r"(?P<week>[0-5]\d)",
    "H": r"(?P<hour>[01]\d|2[0-4])",
    "h": r"(?P<hour>[01]?\d|2[0-3])",
    "M": r"(?P<minute>[0-5]\d)",
    "S": r"(?P<second>[0-5]\d)",
    "f": r"\.?(?P<millisecond>\d{3})",
    ".": "[.,]",
    "0": "0",
}
# The layouts that numbers are unlikely to match by chance.
_DATE_LAYOUTS = ("Ymd", "CmdH", "CmdHM", "CmdHMS", "CmdHMSf")
_MIN_MATCHING_FRACTION = 0.75  # of the cells, for the others to be reported as invalid dates
_MIN_DATE_REGULARITY = 0.5
_PROBE_CELL_COUNT = 20  # that are checked before a whole column is converted to numbers
_MAX_21ST_CENTURY_SHORT_YEAR = 68  # as in `strptime`


class _AmbiguousLayout(NamedTuple):
    """A layout that plain numbers also match, so it needs evidence from the spacing or the column's name.

    Attributes:
        symbols: The layout.
        name_pattern: Matches the column names that confirm the layout. The default matches none.
        date_format: If set, the layout is never inferred: an error suggests this `date_format` instead.
    """

    symbols: str
    name_pattern: str = "(?!)"
    date_format: str | None = None


_MONTH_LAYOUT = _AmbiguousLayout("Ym", "month|yyyymm")
_AMBIGUOUS_LAYOUTS = (
    _AmbiguousLayout("Yq", "quarter|qtr|yyyyq"),
    _AmbiguousLayout("Y0q", "quarter|qtr|yyyyq"),
    _AmbiguousLayout("YW", "week|yyyyww"),
    _MONTH_LAYOUT,
    _AmbiguousLayout("Yj", "doy|julian|yyyyddd"),
    _AmbiguousLayout("Y.q", "quarter|qtr"),
    _AmbiguousLayout("Y.m", "month"),
    _AmbiguousLayout("Y.n"),
    _AmbiguousLayout("nY"),
    _AmbiguousLayout("n.Y"),
    _AmbiguousLayout("ymd", date_format="%y%m%d"),
    _AmbiguousLayout("dmy", date_format="%d%m%y"),
    _AmbiguousLayout("mdy", date_format="%m%d%y"),
    _AmbiguousLayout("ym", date_format="%y%m"),
    _AmbiguousLayout("md", date_format="%m%d"),
    _AmbiguousLayout("ymdH", date_format="%y%m%d%H"),
    _AmbiguousLayout("ymdHM", date_format="%y%m%d%H%M"),
    _AmbiguousLayout("HM", date_format="%H%M"),
    _AmbiguousLayout("h.M", date_format="%H.%M"),
    _AmbiguousLayout("HMS", date_format="%H%M%S"),
)


def is_compact_date(cells: list[str]) -> bool:
    """Return whether all `cells` have one layout that numbers are unlikely to match by chance."""
    texts = _remove_zero_decimals(cells)
    return any(
        all(map(_compile_layout(symbols).fullmatch, texts)) for symbols in (*_DATE_LAYOUTS, "Ym", "Yq")
    )


def parse_compact_dates(column: Column) -> Array | None:
    """Return the dates in `column`, or None if it holds plain numbers. Raise if it could hold either."""
    texts = _remove_zero_decimals(column.cells)
    for symbols in _DATE_LAYOUTS:
        if (dates := _parse_layout(texts, symbols)) is not None:
            column.reject_rows(np.isnat(dates), "is not a valid date. Correct it, or give date_format='none'")
            return dates
    day_first = _parse_layout(texts, "emC")
    month_first = _parse_layout(texts, "ndC")
    if day_first is not None or month_first is not None:
        invalid = np.full(len(texts), np.datetime64("NaT", "us"))
        return select_day_month_order(
            column,
            invalid if day_first is None else day_first,
            invalid if month_first is None else month_first,
            ("%d%m%Y", "%m%d%Y"),
        )
    if (dates := _parse_ambiguous_layouts(column, texts)) is not None:
        return dates
    _reject_probable_dates(column, texts)
    return None


def _remove_zero_decimals(cells: list[str]) -> list[str]:
    """Remove a ".0" that ends every cell, as when integer dates were stored as floats."""
    if all(cell.endswith((".0", ",0")) for cell in cells):
        return [cell[:-2] for cell in cells]
    return cells


def _compile_layout(symbols: str) -> re.Pattern[str]:
    return re.compile("".join(_FIELD_PATTERNS[symbol] for symbol in symbols))


def _parse_layout(texts: list[str], symbols: str) -> Array | None:
    """Return the dates, or None unless every text matches the layout. A date that does not exist is NaT."""
    pattern = _compile_layout(symbols)
    if symbols[0] in "ydmH" and texts[0].isdecimal():  # a number loses its leading zeros
        texts = [text.zfill(2 * len(symbols)) for text in texts]
    elif symbols == "Y.m":  # October, as in 1871.10, loses its trailing zero
        width = len("YYYY.MM")
        if pattern.fullmatch(texts[0].ljust(width, "0")):
            texts = [text.ljust(width, "0") for text in texts]
    if not all(map(pattern.fullmatch, texts)):
        return None
    numbers = np.array([match.groups() for match in map(pattern.fullmatch, texts) if match], int)
    fields = dict(zip(pattern.groupindex, numbers.T, strict=True))
    short_years = fields.pop("short_year", np.zeros(len(texts), int))
    centuries = np.where(short_years > _MAX_21ST_CENTURY_SHORT_YEAR, 1900, 2000)
    dates = compose_dates({"year": centuries + short_years} | fields)
    return unwrap_midnights(dates) if symbols[0] in "Hh" else dates


def _parse_ambiguous_layouts(column: Column, texts: list[str]) -> Array | None:
    """Return the dates in the layout that the column's name confirms, or that spaces the rows most evenly.

    Return None if the rows are at least as evenly spaced when they are read as numbers.
    """
    numbers = _convert_unsigned_numbers(texts)
    if numbers is None:
        return None
    number_regularity = measure_regularity(numbers)
    is_year = is_in_year_range(numbers) and not re.search("time|month|yymm", column.name, re.IGNORECASE)
    is_evidently_numeric = is_year or number_regularity == 1
    dates_by_layout = {}
    for layout in _AMBIGUOUS_LAYOUTS:
        if layout.date_format and is_evidently_numeric:
            continue
        dates = _parse_layout(texts, layout.symbols)
        if dates is not None and not np.isnat(dates).any():
            dates_by_layout[layout] = dates
    for layout, dates in dates_by_layout.items():
        if re.search(layout.name_pattern, column.name, re.IGNORECASE):
            return dates

    regularities = {layout: _measure_date_regularity(dates) for layout, dates in dates_by_layout.items()}
    best = max(regularities, key=lambda layout: (regularities[layout], layout is _MONTH_LAYOUT), default=None)
    if best is None:
        return None
    # Numbers that match YYYYMM are months, unless another layout of a year and a period is more regular.
    if _MONTH_LAYOUT in dates_by_layout and (best is _MONTH_LAYOUT or best.date_format):
        return dates_by_layout[_MONTH_LAYOUT]
    if regularities[best] <= max(number_regularity, _MIN_DATE_REGULARITY):
        if number_regularity < 1:
            _reject_years_with_periods(column, dates_by_layout)
        return None
    if best.date_format:
        raise column.make_error(
            0,
            f"could be a date or a time of day, which would space the rows evenly. Give "
            f"date_format={best.date_format!r} if it is, or date_format='none' to keep the numbers",
        )
    return dates_by_layout[best]


def _convert_unsigned_numbers(texts: list[str]) -> Array | None:
    """Return `texts` as numbers, or None if they are not digits with at most one decimal mark."""
    probe_texts = texts[:: max(len(texts) // _PROBE_CELL_COUNT, 1)]
    if not all(re.fullmatch(r"\d+(?:[.,]\d+)?", text) for text in probe_texts):
        return None
    try:
        return np.array([text.replace(",", ".") for text in texts], float)
    except ValueError:
        return None


def _reject_years_with_periods(column: Column, dates_by_layout: dict[_AmbiguousLayout, Array]) -> None:
    """Raise if the cells are several years with a valid period after each, which is unlikely by chance."""
    for layout, dates in dates_by_layout.items():
        if layout.symbols in ("Yq", "YW", "Yj"):
            years = dates.astype("M8[Y]")
            column.reject_rows(
                years > years.min(),
                "could be a year and a period, or a number. Name the column 'quarter', 'week' or "
                "'doy', or give date_format=…, or date_format='none' to keep the numbers",
            )


def measure_regularity(times: Array, tolerance: float = 0.01) -> float:
    """Return the fraction of steps between the sorted `times` that equal the median step.

    `tolerance` is relative to the median step.
    """
    steps = np.sort(np.diff(np.sort(times)))
    if not len(steps):
        return 1.0
    median_step = steps[(len(steps) - 1) // 2]
    return float(np.mean(np.abs(steps - median_step) < tolerance * median_step))


def _measure_date_regularity(dates: Array) -> float:
    """Return `measure_regularity` of `dates`, converted to years by their own calendar."""
    naive_dates = Dates(dates, dates)
    return measure_regularity(Calendar.from_dates(naive_dates).convert_to_years(naive_dates))


def _reject_probable_dates(column: Column, texts: list[str]) -> None:
    """Raise for compact dates with a few invalid ones among them, and for a spreadsheet's serial dates."""
    for symbols in (*_DATE_LAYOUTS, "Ym"):
        pattern = _compile_layout(symbols)
        if any(map(pattern.fullmatch, texts[:4])):
            is_valid = np.array([bool(pattern.fullmatch(text)) for text in texts])
            column.reject_rows(
                ~is_valid & (is_valid.mean() >= _MIN_MATCHING_FRACTION),
                "is not a date, unlike most rows. Correct it, or give date_format='none' to keep the numbers",
            )
    is_named_date = re.search("dat[eu]|fecha", column.name, re.IGNORECASE)
    if is_named_date and all(re.fullmatch(r"\d{5}(?:[.,]\d*)?", text) for text in texts):
        raise column.make_error(
            0,
            "could be a spreadsheet's serial number for a date. "
            "Give date_format='serial' if it is, or date_format='none' to keep the numbers",
        )
