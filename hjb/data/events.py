"""A counting process, given by the times of its events."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hjb.data.base import Labels, LogLikelihoods, Observations
from hjb.data.calendar import Calendar, Dates, parse_dates
from hjb.data.times import parse_times
from hjb.numerics.time_grid import find_time_indices
from hjb.typing import Array
from hjb.validation import (
    convert_to_vector,
    find_first_index,
    make_read_only,
    reject_masked,
    set_frozen_fields,
    validate_number,
)

_MAX_COUNT = 1e15  # a float holds every smaller integer exactly
_VALUE_LABEL = "intensity"


class _EventTimes(NamedTuple):
    start: float
    times: Array
    end: float
    calendar: Calendar | None = None


def _parse_event_times(times: ArrayLike, start: Any, end: Any) -> _EventTimes:
    """Convert the arguments, which are all numbers or all dates, to numbers."""
    arguments = [parse_dates("start", start), parse_dates("times", times), parse_dates("end", end)]
    dates = [argument for argument in arguments if argument is not None]
    has_events = np.size(times) > 0
    if not dates:
        start = validate_number("start", start)
        end = validate_number("end", end)
        return _EventTimes(start, convert_to_vector("times", times) if has_events else np.empty(0), end)
    if len(dates) != (3 if has_events else 2):
        raise ValueError("times, start and end must be all numbers or all dates")
    calendar = Calendar.from_dates(Dates.concatenate(*dates))
    start_years, event_years, end_years = (
        np.empty(0) if argument is None else calendar.convert_to_years(argument) for argument in arguments
    )
    return _EventTimes(start_years.item(), event_years, end_years.item(), calendar)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Events(Observations):
    """All the events of a counting process from `start` to `end`.

    Args:
        times: The times of the events, as numbers or dates. They may be in any order, and may repeat.
        start: The start of the observation period.
        end: The end of the observation period.

    Attributes:
        t: The distinct event times, together with `start` and `end`.
        counts: The number of events at each of `t`.

    Raises:
        ValueError: If an event is outside the period, or numbers are mixed with dates.
    """

    counts: Array

    def __init__(self, times: ArrayLike, start: Any, end: Any) -> None:
        parsed = _parse_event_times(reject_masked("times", times), start, end)
        if not parsed.start < parsed.end:
            raise ValueError(f"end must come after start, but they are {end} and {start}")
        index = find_first_index(~((parsed.start <= parsed.times) & (parsed.times <= parsed.end)))
        if index is not None:
            raise ValueError(
                f"times[{index}] = {np.ravel(times)[index]} is not between start and end, {start} and {end}"
            )
        t, counts = np.unique(
            np.concatenate([[parsed.start], parsed.times, [parsed.end]]), return_counts=True
        )
        counts[[0, -1]] -= 1  # `start` and `end` are not events
        labels = Labels(value=_VALUE_LABEL, calendar=parsed.calendar)
        set_frozen_fields(self, t=make_read_only(t), counts=make_read_only(counts), labels=labels)

    @classmethod
    def from_counts(cls, t: ArrayLike, counts: ArrayLike, labels: Labels | None = None) -> Self:
        """Create events from the number of them at each time.

        Args:
            t: Strictly increasing times or dates. The observation period runs from the first to the last.
            counts: The number of events at each of `t`.
            labels: The column names and the calendar. By default they are taken from `t`.

        Returns:
            The events.

        Raises:
            ValueError: If the times are not strictly increasing, or a count is not a non-negative integer.
        """
        times, inferred_labels = parse_times(t)
        values = convert_to_vector("counts", counts)
        if len(times) != len(values):
            raise ValueError(f"t has {len(times)} entries but counts has {len(values)}")
        index = find_first_index(~((values >= 0) & (values < _MAX_COUNT) & (values == np.rint(values))))
        if index is not None:
            raise ValueError(
                f"counts must be non-negative integers, but at t = {times[index]:g} it is {values[index]:g}"
            )
        events = object.__new__(cls)
        labels = replace(labels or inferred_labels, value=_VALUE_LABEL)
        set_frozen_fields(events, t=times, counts=make_read_only(values.astype(int)), labels=labels)
        return events

    @property
    def observed_values(self) -> Array:
        """The same as `counts`.

        :meta private:
        """
        return self.counts

    def compute_log_likelihoods(self, levels: Array, time_nodes: Array, until: float) -> LogLikelihoods:
        """Compute the Poisson log-likelihood of the events up to `until` for each intensity in `levels`.

        :meta private:
        """
        if levels.min() <= 0:
            raise ValueError(f"with Events the levels are intensities, and must be positive, not {levels}")
        until = min(until, self.t[-1], time_nodes[-1])
        times = self._get_times_until(until)
        rates = np.zeros((len(time_nodes) - 1, len(levels)))
        jumps = np.zeros((len(time_nodes), len(levels)))
        rates[time_nodes[:-1] < until] = -levels
        jumps[find_time_indices(time_nodes, times)] = self.counts[: len(times), None] * np.log(levels)
        return LogLikelihoods(rates, jumps)

    def __repr__(self) -> str:
        return f"Events({self.counts.sum():,} {self._describe_span()})"
