"""Conversion between the user's times or dates and the numeric times of the data, and tables over time."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from hjb.data.base import Labels, Observations
from hjb.data.calendar import Calendar, Dates, parse_dates
from hjb.typing import Array
from hjb.validation import find_first_index, validate_numeric, validate_times

if TYPE_CHECKING:
    from pandas import DataFrame

# Two times are equal if they differ by at most this fraction of the data's spacing plus this many ulps.
_SNAP_FRACTION = 1e-9
_SNAP_ULPS = 8


def parse_times(t: Any, y: Any = None) -> tuple[Array, Labels]:
    """Convert numbers or dates `t` to times. The labels hold the names of `t` and `y`, if they have any."""
    names = {"time": getattr(t, "name", None), "value": getattr(y, "name", None)}
    calendar = None
    dates = parse_dates("t", t)
    if dates is not None:
        _validate_increasing_dates(dates)
        calendar = Calendar.from_dates(dates)
        t = calendar.convert_to_years(dates)
    labels = Labels(calendar=calendar, **{key: str(name) for key, name in names.items() if name is not None})
    return validate_times("t", t), labels


def _validate_increasing_dates(dates: Dates) -> None:
    index = find_first_index(dates.utc[1:] <= dates.utc[:-1])
    if index is not None:
        relation = "repeats" if dates.utc[index + 1] == dates.utc[index] else "comes before"
        date = np.datetime_as_string(dates.local[index + 1], "auto")
        raise ValueError(f"t must be strictly increasing, but t[{index + 1}] = {date} {relation} t[{index}]")


def convert_dates_to_years(data: object, name: str, times: Any) -> Any:
    """Convert `times` by the calendar of `data` if they are dates, and return numbers unchanged."""
    calendar = _get_calendar(data)
    if calendar is None and np.asarray(times).dtype.kind != "M":
        return times
    dates = parse_dates(name, times)
    if dates is None:
        return times
    if calendar is None:
        raise ValueError(f"{name} is given as a date, but the data have no dates")
    return calendar.convert_to_years(dates).reshape(np.shape(times))[()]


def build_time_frame(columns: Mapping[str, Array], data: object) -> DataFrame:
    """Build a DataFrame from columns that start with "time". A "date" column follows if `data` has dates."""
    from pandas import DataFrame

    frame = DataFrame(columns)
    calendar = _get_calendar(data)
    if calendar is not None:
        frame.insert(1, "date", calendar.convert_to_dates(columns["time"]))
    return frame


def split_components(name: str, values: Array) -> dict[str, Array]:
    """Return table columns: `name` for a vector, or `name_0`, `name_1`, … for the columns of a matrix."""
    if values.ndim == 1:
        return {name: values}
    return {f"{name}_{index}": column for index, column in enumerate(values.T)}


def _get_calendar(data: object) -> Calendar | None:
    """Return the calendar of data or of a result. An object without `labels` has none."""
    return getattr(data, "labels", Labels()).calendar


def resolve_output_times(data: Observations, times: Any) -> Array:
    """Validate the requested output times, and snap them to the data's. `None` selects all of the data's."""
    if times is None:
        return data.t
    times = convert_dates_to_years(data, "times", validate_numeric("times", times))
    requested = validate_times("times", np.atleast_1d(times))
    requested = validate_times("times", snap_times(requested, data.t))  # snapping may merge two times
    index = find_first_index((requested < data.t[0]) | (requested > data.t[-1]))
    if index is not None:
        time = requested[index]
        advice = "; for a later time, use result.at(t).forecast(time)" if time > data.t[-1] else ""
        raise ValueError(
            f"t = {time:.12g} is outside the data, from {data.t[0]:.12g} to {data.t[-1]:.12g}{advice}"
        )
    return requested


def snap_times(times: Array, reference_times: Array) -> Array:
    """Replace each time by the nearest of the sorted `reference_times`, if they differ only by rounding."""
    next_indices = np.minimum(np.searchsorted(reference_times, times), len(reference_times) - 1)
    below = reference_times[np.maximum(next_indices - 1, 0)]
    above = reference_times[next_indices]
    nearest = np.where(times - below < above - times, below, above)
    tolerance = _SNAP_FRACTION * (above - below) + _SNAP_ULPS * np.spacing(np.abs(nearest))
    return np.where(np.abs(times - nearest) <= tolerance, nearest, times)
