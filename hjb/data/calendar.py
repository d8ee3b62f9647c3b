"""Conversion of dates to times in years, and of pandas objects to times and values."""

import datetime
import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hjb.typing import Array
from hjb.validation import find_first_index

_YEAR = np.timedelta64(31_556_952_000_000, "us")  # 365.2425 days
_EPOCH = np.datetime64("1970-01-01", "us")
# A float holds a calendar year to about 10 µs, which is less than 1e-6 of this step.
_MIN_CALENDAR_YEAR_STEP = np.timedelta64(1, "m")
_ISO_DATE = re.compile(r"\s*(?P<date>\d.*?)(?:(?<=[T ])(?P<time>[\d:.]+) ?(?P<offset>Z|[-+][\d:]+))?\s*")
_EPOCH_YEAR = 1970
_MONTH_END = 31  # as a `Calendar.day`
_MONTH_TOLERANCE = 1e-11  # in months: a time that is rounded to just below a month's start is in that month


class Dates(NamedTuple):
    """A vector of dates in microseconds, in UTC and in local time. The two are equal if there is no zone.

    `is_aware` is whether the dates have a time zone or UTC offsets. `zone` is the IANA name of the time zone,
    or `None` if at most the offsets are known.
    """

    utc: Array
    local: Array
    is_aware: bool = False
    zone: str | None = None

    @classmethod
    def from_index(cls, index: Any) -> Dates:
        """Convert a pandas `DatetimeIndex`, with or without a time zone."""
        local = index.tz_localize(None).to_numpy().astype("M8[us]")
        if index.tz is None:
            return cls(local, local)
        utc = index.tz_convert(None).to_numpy().astype("M8[us]")
        return cls(utc, local, True, "UTC" if str(index.tz) == "UTC" else getattr(index.tz, "key", None))

    @classmethod
    def concatenate(cls, *parts: Dates) -> Dates:
        """Join several vectors. The result has a `zone` only if all its aware parts share one."""
        zones = {part.zone for part in parts if part.is_aware}
        return cls(
            np.concatenate([part.utc for part in parts]),
            np.concatenate([part.local for part in parts]),
            bool(zones),
            zones.pop() if len(zones) == 1 else None,
        )

    def convert_to_zone(self, zone: str | None) -> Array:
        """Return the local times in `zone`, or each date's own for `None`. A naive date is unchanged."""
        if zone == "UTC":
            return self.utc
        if zone in (None, self.zone) or not self.is_aware:
            return self.local
        import pandas as pd

        return Dates.from_index(pd.DatetimeIndex(self.utc, tz="UTC").tz_convert(zone)).local


@dataclass(frozen=True)
class Calendar:
    """The rule that converts a series' dates to times in years.

    Args:
        day: For monthly or quarterly dates, the day of the month. From that day of one month to the next is
            a twelfth of a year, so that the times are evenly spaced; 31 is the end of the month. For other
            dates it is 0, and a year is 365.2425 days.
        time_of_day: The time of day of monthly dates, in microseconds.
        origin: The date at time 0, in microseconds since 1970. It is set where the dates are so close
            together that calendar years would round their spacing.
        zone: The time zone in which the dates are converted, as in `Dates.convert_to_zone`.
    """

    day: int
    time_of_day: int = 0
    origin: int | None = None
    zone: str | None = "UTC"

    @classmethod
    def from_dates(cls, dates: Dates) -> Calendar:
        """Choose the calendar for `dates`, which may be in any order.

        Daily and monthly dates are converted in local time, so that they stay evenly spaced across changes of
        the UTC offset. All other dates are converted in UTC.
        """
        local_zone = dates.zone if dates.is_aware else "UTC"
        if is_midnight(dates.local):
            return replace(cls._find_monthly(dates.local) or cls(day=0), zone=local_zone)
        local_monthly = None if is_midnight(dates.utc) else cls._find_monthly(dates.local)
        if local_monthly is not None:
            return replace(local_monthly, zone=local_zone)
        if _needs_origin(dates.utc):
            return cls(day=0, origin=int(dates.utc.min().astype(int)))
        return cls._find_monthly(dates.utc) or cls(day=0)

    def is_unchanged_by(self, dates: Dates) -> bool:
        """Return True only if adding `dates`, which include the last known date, keeps this calendar."""
        if self.day:
            return False
        if self.zone != "UTC":
            return is_midnight(dates.local)
        return self.origin is not None or not _needs_origin(dates.utc)

    def convert_to_years(self, dates: Dates) -> Array:
        """Convert dates to times: calendar years, or years since `origin` if there is one."""
        local = dates.convert_to_zone(self.zone)
        if self.origin is not None:
            return (local - np.datetime64(self.origin, "us")) / _YEAR
        if not self.day:
            return _EPOCH_YEAR + (local - _EPOCH) / _YEAR
        months = local.astype("M8[M]")
        months = months - (local < self._get_anchors(months)).astype("m8[M]")
        month_count = months.astype(int)
        fraction = (local - self._get_anchors(months)) / self._get_month_lengths(months)
        return _EPOCH_YEAR + month_count // 12 + (month_count % 12 + fraction) / 12

    def convert_to_dates(self, years: Array) -> Array:
        """Invert `convert_to_years`: to the microsecond with an `origin`, otherwise to the millisecond."""
        if self.origin is not None:
            return np.datetime64(self.origin, "us") + _round_duration(years, _YEAR, "us")
        if not self.day:
            return _EPOCH + _round_duration(years - _EPOCH_YEAR, _YEAR, "ms")
        month_count = np.floor((years - _EPOCH_YEAR) * 12 + _MONTH_TOLERANCE)
        months = month_count.astype(int).astype("M8[M]")
        fraction = (years - _EPOCH_YEAR) * 12 - month_count
        return self._get_anchors(months) + _round_duration(fraction, self._get_month_lengths(months), "ms")

    @classmethod
    def _find_monthly(cls, dates: Array) -> Calendar | None:
        """Return a monthly calendar if all dates are on the same day of the month and at the same time."""
        months = dates.astype("M8[M]")
        time_of_day = int((dates[0] - dates[0].astype("M8[D]")).astype(int))
        max_day = int((dates - months).astype("m8[D]").max().astype(int)) + 1
        for day in (_MONTH_END, max_day):
            calendar = cls(day, time_of_day)
            if (dates == calendar._get_anchors(months)).all():
                return calendar
        return None

    def _get_anchors(self, months: Array) -> Array:
        """Return the date in each month whose time is an exact number of twelfths of a year."""
        last_days = (months + np.timedelta64(1, "M")).astype("M8[D]") - np.timedelta64(1, "D")
        days = np.minimum(months.astype("M8[D]") + np.timedelta64(self.day - 1, "D"), last_days)
        return days + np.timedelta64(self.time_of_day, "us")

    def _get_month_lengths(self, months: Array) -> Array:
        return self._get_anchors(months + np.timedelta64(1, "M")) - self._get_anchors(months)


def is_midnight(dates: Array) -> bool:
    """Return whether every date is at the start of a day."""
    return bool((dates == dates.astype("M8[D]")).all())


def _needs_origin(dates: Array) -> bool:
    """Return whether two distinct dates are too close together for calendar years to resolve."""
    steps = np.diff(np.sort(dates))
    return bool(((steps > np.timedelta64(0, "us")) & (steps < _MIN_CALENDAR_YEAR_STEP)).any())


def _round_duration(multiple: Array, duration: Any, unit: Any) -> Array:
    """Return `multiple · duration`, rounded to the NumPy time unit `unit`."""
    return np.rint(multiple * (duration / np.timedelta64(1, unit))).astype(f"m8[{unit}]")


def parse_dates(name: str, values: Any) -> Dates | None:
    """Convert `values` to dates, or return `None` if they are not dates. `name` is for error messages."""
    dtype = getattr(values, "dtype", None)
    if dtype is None:
        dtype = np.asarray(values).dtype
    can_hold_dates = getattr(dtype, "kind", "O") in "MOUT"  # datetimes, objects or strings
    if not can_hold_dates or np.size(values) == 0:
        return None
    import pandas as pd

    index = pd.Index(np.atleast_1d(values) if np.ndim(values) == 0 else values)
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    first = index[0]
    if isinstance(first, str) and pd.notna(pd.to_numeric(first, errors="coerce")):
        return None
    if not (first is pd.NaT or isinstance(first, datetime.date | np.datetime64 | str)):
        return None
    dates = Dates.from_index(index) if isinstance(index, pd.DatetimeIndex) else _parse_iso_dates(index)
    row = find_first_index(np.isnat(dates.utc) | np.isnat(dates.local))
    if row is not None:
        raise ValueError(
            f"{name}[{row}] is {index[row]!r}, which is not a date such as '2020-01-31': "
            "convert other formats with pandas.to_datetime(…, format=…)"
        )
    return dates


def _parse_iso_dates(index: Any) -> Dates:
    """Parse strings or date objects, each with its own UTC offset. An invalid one becomes NaT."""
    import pandas as pd

    # The pattern requires a leading digit, because pandas reads "today" and "now" as the current time.
    matches = [_ISO_DATE.fullmatch(str(value)) for value in index]
    local_texts = [match and match["date"] + (match["time"] or "") for match in matches]
    utc, local = (
        Dates.from_index(pd.to_datetime(values, format="ISO8601", utc=True, errors="coerce")).utc
        for values in (index, local_texts)
    )
    return Dates(utc, local, any(match and match["offset"] for match in matches))


def split_pandas(series: Any) -> tuple[Any, Any]:
    """Return the times and the values of a pandas Series or a one-series DataFrame, sorted by time."""
    if not (hasattr(series, "index") and hasattr(series, "iloc")):
        raise ValueError(f"give both t and y, or one pandas Series, not one {type(series).__name__}")
    if series.ndim == 2:
        date_columns = [
            name for name, dtype in series.dtypes.items() if dtype.kind == "M" or "period" in dtype.name
        ]
        if len(date_columns) == 1:
            series = series.set_index(date_columns[0])
        if series.shape[1] != 1:
            raise ValueError(
                f"this DataFrame has the columns {list(series.columns)}: choose the times and the values, "
                "as in frame.set_index('time')['value']"
            )
        series = series.iloc[:, 0]
    dates = parse_dates("index", series.index)
    series = series.iloc[np.argsort(series.index.to_numpy() if dates is None else dates.utc, kind="stable")]
    return series.index, series
