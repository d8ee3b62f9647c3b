"""UTC offsets in a file, and local times that cross a daylight saving change."""

import re
from collections.abc import Sequence
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from hjb.data.calendar import Dates, is_midnight
from hjb.io.series.cells import Column
from hjb.typing import Array

_OFFSET = re.compile(r"(?:UTC|GMT)?(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?")
_OFFSET_HOURS = {
    **{"": 0, "Z": 0, "UTC": 0, "GMT": 0, "BST": 1, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2},
    **{"MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
    **{"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
}
# One zone for each widely used rule of daylight saving.
_DAYLIGHT_SAVING_ZONES = (
    *("America/New_York", "Europe/Berlin", "Europe/London", "Europe/Helsinki"),
    *("Australia/Sydney", "Pacific/Auckland"),
)
_HOUR = np.timedelta64(1, "h")


def check_time_zone(time_zone: str) -> None:
    """Raise unless `time_zone` is an IANA name."""
    try:
        ZoneInfo(time_zone)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise ValueError(
            f"there is no time zone {time_zone!r}: give a name such as time_zone='Europe/Berlin'"
        ) from None


def apply_offsets(column: Column, local: Array, zones: Sequence[str]) -> Dates:
    """Return the dates of `local` times, each with a zone that is a UTC offset, an abbreviation or empty."""
    minutes_by_zone = {zone: _parse_offset(zone) for zone in set(zones)}
    has_zones = any(minutes_by_zone.keys())
    has_one_unknown_zone = list(minutes_by_zone.values()) == [None]  # which does not affect the spacing
    if not has_zones or has_one_unknown_zone:
        return Dates(local, local)
    offsets = np.array([minutes_by_zone[zone] for zone in zones], "m8[m]")
    column.reject_rows(np.isnat(offsets), "has an unknown time zone: write its UTC offset, such as +01:00")
    if any(minutes_by_zone.values()):
        column.reject_rows([not zone for zone in zones], "has no time zone, unlike other rows")
    # In 00:00-01:00, 01:00-02:00 and so on, the second time is the end of an interval and not an offset.
    interval_lengths = (local.astype("M8[D]") - offsets - local) % np.timedelta64(1, "D")
    is_interval = len(minutes_by_zone) > 2 and (interval_lengths == interval_lengths[0]).all()
    return Dates(local, local) if is_interval else Dates(local - offsets, local, is_aware=True)


def _parse_offset(zone: str) -> int | None:
    """Return the offset of `zone` in minutes east of UTC, or None if it is unknown."""
    if match := _OFFSET.fullmatch(zone):
        minutes = 60 * int(match["hours"]) + int(match["minutes"] or 0)
        return -minutes if match["sign"] == "-" else minutes
    return 60 * _OFFSET_HOURS[zone] if zone in _OFFSET_HOURS else None


def localize_dates(column: Column, dates: Dates, time_zone: str | None) -> Dates:
    """Return `dates` in `time_zone`. If that is None, raise if naive dates show a daylight saving change."""
    if time_zone is None:
        if not dates.is_aware:
            _reject_daylight_saving(column, dates.local)
        return dates
    import pandas as pd

    if dates.is_aware:
        return Dates.from_index(pd.DatetimeIndex(dates.utc, tz="UTC").tz_convert(time_zone))
    if is_midnight(dates.local):  # dates with no time of day are not converted to UTC
        return dates
    return Dates(_convert_to_utc(column, dates.local, time_zone), dates.local, is_aware=True, zone=time_zone)


def _convert_to_utc(column: Column, local: Array, time_zone: str) -> Array:
    """Convert `local` times to UTC. The order of the rows resolves the hour that occurs twice in autumn."""
    import pandas as pd

    index = pd.DatetimeIndex(local)
    candidates = [
        Dates.from_index(index.tz_localize(time_zone, ambiguous=is_dst, nonexistent="NaT")).utc
        for is_dst in (True, False)
    ]
    earlier, later = np.sort(candidates, axis=0)
    column.reject_rows(np.isnat(earlier), f"does not exist in {time_zone}, whose clocks skip that time")
    ambiguous_rows = np.flatnonzero(earlier != later)
    if local[0] > local[-1]:
        ambiguous_rows = ambiguous_rows[::-1]
    transition_starts = np.flatnonzero(np.abs(np.diff(local[ambiguous_rows])) > 2 * _HOUR) + 1
    utc = earlier.copy()
    for rows in np.split(ambiguous_rows, transition_starts):
        has_clock_gone_back = np.cumsum(local[rows[1:]] <= local[rows[:-1]]) > 0
        second_pass_rows = rows[1:][has_clock_gone_back]
        utc[second_pass_rows] = later[second_pass_rows]
    return utc


def _reject_daylight_saving(column: Column, local: Array) -> None:
    """Raise where a regular step is an hour longer or shorter, exactly when some zone's clocks change."""
    if len(local) < 3:
        return
    steps = np.diff(local) * (1 if local[0] <= local[-1] else -1)
    median_step = np.sort(steps)[len(steps) // 2]
    rows = np.flatnonzero(np.abs(steps - median_step) == _HOUR)
    if not len(rows) or median_step > _HOUR:
        return
    import pandas as pd

    midpoints = pd.DatetimeIndex(local[rows] + (local[rows + 1] - local[rows]) // 2)
    for zone in _DAYLIGHT_SAVING_ZONES:
        is_skipped = midpoints.tz_localize(zone, ambiguous=True, nonexistent="NaT").isna()
        is_repeated = midpoints.tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward").isna()
        is_transition = np.where(steps[rows] > median_step, is_skipped, is_repeated)
        if is_transition.any():
            raise column.make_error(
                int(rows[is_transition.argmax()]) + 1,
                f"is an hour off the usual spacing, as at a daylight saving change. Give the times' zone, "
                f"such as time_zone={zone!r}, or time_zone='UTC' if their clock did not change",
            )
