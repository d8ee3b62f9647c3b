"""A growing buffer of observations for online filtering, with amortised constant time for each append."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hjb.data.base import Labels
from hjb.data.calendar import Calendar, Dates, parse_dates, split_pandas
from hjb.data.observations import ScalarObservations
from hjb.typing import Array
from hjb.validation import make_read_only, set_frozen_fields


@dataclass(frozen=True, eq=False)
class ObservationBuffer:
    """The first `count` observations in `storage`, as data of the same class and noise as `template`.

    `append` returns a new buffer that shares the storage and writes past `count`. A caller can therefore roll
    back an update by keeping the old buffer, but must only ever append to the latest buffer that it kept.
    """

    template: ScalarObservations
    count: int = 0
    calendar: Calendar | None = None
    storage: Array = field(default_factory=lambda: np.empty((2, 0)))  # a row of times, and a row of values
    # Times in years are rounded, so a change of calendar needs the dates themselves.
    date_batches: list[Dates] = field(default_factory=list)
    batch_count: int = 0

    @property
    def data(self) -> ScalarObservations:
        """The observations so far, as views of the storage."""
        if not self.count:
            raise ValueError("there are no data yet: call update first")
        times, values = self.storage[:, : self.count]
        data = copy.copy(self.template)  # the constructor would copy and validate all observations again
        labels = Labels(calendar=self.calendar)
        set_frozen_fields(data, t=make_read_only(times), y=make_read_only(values), labels=labels)
        if data.is_continuous:
            set_frozen_fields(data, unobserved=np.broadcast_to(False, self.count - 1))
        return data

    def append(self, t: Any, y: Any) -> ObservationBuffer:
        """Return a buffer with one or several more observations. A single time with `y=None` is missing."""
        if np.ndim(t) == 0:
            t = [t]
            y = [y]
        elif y is None:
            t, y = split_pandas(t)
        data_type: Any = type(self.template)
        batch = data_type(t, y, self.template.known_noise_variance)
        dates = parse_dates("t", t)
        if self.count and (dates is None) != (self.calendar is None):
            raise ValueError("the times must all be dates, or all be numbers")

        buffer = self
        new_times = batch.t
        if dates is not None:
            buffer = self._add_dates(dates)
            assert buffer.calendar is not None
            new_times = buffer.calendar.convert_to_years(dates)
        storage = buffer.storage
        if self.count and new_times[0] <= storage[0, self.count - 1]:
            raise ValueError(
                f"times must be strictly increasing, but t = {np.asarray(t)[0]} is not after the last time"
            )
        count = self.count + len(new_times)
        if count > storage.shape[1]:
            storage = np.concatenate([storage[:, : self.count], np.empty((2, count))], axis=1)
        storage[:, self.count : count] = (new_times, batch.y)
        return replace(buffer, count=count, storage=storage)

    def _add_dates(self, dates: Dates) -> ObservationBuffer:
        """Return a buffer whose calendar also fits `dates`, with the stored times converted to it."""
        batches = self.date_batches
        del batches[self.batch_count :]  # those of an update that was rolled back
        batches.append(dates)
        buffer = replace(self, batch_count=len(batches))
        if self.calendar is None:
            return replace(buffer, calendar=Calendar.from_dates(dates))
        if self.calendar.is_unchanged_by(Dates.concatenate(*batches[-2:])):
            return buffer
        all_dates = Dates.concatenate(*batches)
        calendar = Calendar.from_dates(all_dates)
        if calendar == self.calendar:
            return buffer
        times = calendar.convert_to_years(all_dates)[: self.count]
        _, values = self.storage[:, : self.count]
        return replace(buffer, calendar=calendar, storage=np.array([times, values]))
