"""The composition of dates from separate fields, such as a year, a month and a day."""

from collections.abc import Mapping

import numpy as np

from hjb.typing import Array

FIELD_RANGES = {  # inclusive
    "year": (1000, 9999),
    "half": (1, 2),
    "quarter": (1, 4),
    "month": (1, 12),
    "week": (1, 53),
    "day": (1, 31),
    "day_of_year": (1, 366),
    "hour": (0, 24),
    "minute": (0, 59),
    "second": (0, 60),
}
MONTHS_PER_PERIOD = {"half": 6, "quarter": 3, "month": 1}
_MICROSECONDS_PER_UNIT = {"hour": 3600e6, "minute": 60e6, "second": 1e6, "millisecond": 1e3}
MIN_PLAUSIBLE_YEAR = 1500
_MAX_PLAUSIBLE_YEAR = 2200
_EPOCH_YEAR = 1970  # of `np.datetime64`


def is_in_year_range(numbers: Array) -> bool:
    """Return whether all `numbers` are plausible as calendar years."""
    return bool(((numbers >= MIN_PLAUSIBLE_YEAR) & (numbers <= _MAX_PLAUSIBLE_YEAR)).all())


def compose_dates(fields: Mapping[str, Array]) -> Array:
    """Return the start of the period that `fields` name in each row, or NaT if it does not exist.

    The keys of `fields` are those of `FIELD_RANGES`, and "millisecond". Weeks are those of ISO 8601.
    """
    years = (fields["year"].astype(int) - _EPOCH_YEAR).astype("M8[Y]")
    months = years.astype("M8[M]")
    for field in MONTHS_PER_PERIOD.keys() & fields.keys():
        months = months + (MONTHS_PER_PERIOD[field] * (fields[field] - 1)).astype("m8[M]")
    days = months.astype("M8[D]")
    is_valid = np.ones(len(days), bool)
    if "week" in fields:
        # Week 1 is the one with the year's first Thursday.
        thursdays = np.busday_offset(days, fields["week"].astype(int) - 1, "forward", weekmask="Thu")
        is_valid = thursdays.astype("M8[Y]") == years
        days = thursdays - np.timedelta64(3, "D")
    for field, periods in (("day", months), ("day_of_year", years)):
        if field in fields:
            days = days + (fields[field] - 1).astype("m8[D]")
            is_valid &= days.astype(periods.dtype) == periods
    return np.where(is_valid, days + compose_times_of_day(fields), np.datetime64("NaT", "us"))


def compose_times_of_day(fields: Mapping[str, Array]) -> Array:
    """Return the time since midnight that the hour, minute, second and millisecond in `fields` add up to."""
    total = sum(fields[field] * factor for field, factor in _MICROSECONDS_PER_UNIT.items() if field in fields)
    return np.rint(total).astype("m8[us]")
