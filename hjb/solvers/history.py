"""κ at every output time of a solve.

A history need not hold all of κ in memory. It serves families in blocks of consecutive times, and may
recompute each block when it is requested.
"""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Protocol

import numpy as np

from hjb.expectations.family import Family
from hjb.solvers.problem import FilterProblem
from hjb.typing import Array

LOCAL_DESCRIPTION = "local optima, which err on the narrow side"


class History(Protocol):
    """κ at every output time."""

    @property
    def mean(self) -> Array:
        """The signal's mean under the reference filter, at each time."""

    @property
    def variance(self) -> Array:
        """The signal's variance under the reference filter, at each time."""

    @property
    def cell_count(self) -> int:
        """The number of cells along each side of the finest grid, or 0 if there is no grid."""

    @property
    def step_count(self) -> int:
        """The number of time steps taken on the final grids, or 0 if the solver does not record it."""

    @property
    def is_local(self) -> bool:
        """Whether the bounds at any time are local optima."""

    @property
    def description(self) -> str:
        """How κ was computed, as a short noun phrase for a `repr`."""

    def iterate_blocks(self) -> Iterator[tuple[slice, Family]]:
        """Yield each block of output times, in order, with its family."""

    def get_family(self, index: int) -> Family:
        """Return the family at one output time."""

    def to_stored(self) -> StoredHistory:
        """Return what a saved file holds of this history."""


class StoredHistory(Protocol):
    """The saved form of a `History`: plain data, of a class that has a schema."""

    def restore(self, problem: FilterProblem, times: Array) -> History:
        """Rebuild the history of `problem` at its output `times`."""


@dataclass(frozen=True, eq=False)
class InMemoryHistory:
    """A `History` that holds one family for all times. It is its own saved form."""

    family: Family
    cell_count: int
    description: str

    @property
    def mean(self) -> Array:
        return self.family.mean

    @property
    def variance(self) -> Array:
        return self.family.variance

    @property
    def step_count(self) -> int:
        return 0

    @property
    def is_local(self) -> bool:
        return self.family.is_local

    def iterate_blocks(self) -> Iterator[tuple[slice, Family]]:
        yield slice(0, len(self.mean)), self.family

    def get_family(self, index: int) -> Family:
        return self.family.select_times([index])

    def to_stored(self) -> StoredHistory:
        return self

    def restore(self, problem: FilterProblem, times: Array) -> History:
        return self


class SegmentedHistory(ABC):
    """The base of a `History` whose times form consecutive segments, each computed block by block.

    A subclass adds `mean`, `variance` and `description`. By default the history has no grid, and is its own
    saved form.
    """

    @property
    @abstractmethod
    def segment_lengths(self) -> Sequence[int]:
        """The number of output times in each segment."""

    @abstractmethod
    def get_block_length(self, segment_index: int) -> int:
        """Return the largest number of a segment's times that one family may cover."""

    @abstractmethod
    def create_family(self, segment_index: int, rows: Array) -> Family:
        """Return the family at `rows`: consecutive times of one block, counted from the segment's start."""

    @property
    def cell_count(self) -> int:
        return 0

    @property
    def step_count(self) -> int:
        return 0

    @property
    def is_local(self) -> bool:
        return False

    @property
    def segment_starts(self) -> list[int]:
        """The index of each segment's first output time, followed by the number of output times."""
        return list(accumulate(self.segment_lengths, initial=0))

    def iterate_blocks(self) -> Iterator[tuple[slice, Family]]:
        for segment_index in range(len(self.segment_lengths)):
            yield from self.iterate_segment(segment_index)

    def iterate_segment(self, segment_index: int) -> Iterator[tuple[slice, Family]]:
        """Yield the blocks of one segment. The slices index all output times."""
        offset = self.segment_starts[segment_index]
        length = self.segment_lengths[segment_index]
        block_length = self.get_block_length(segment_index)
        for start in range(0, length, block_length):
            stop = min(start + block_length, length)
            yield (
                slice(offset + start, offset + stop),
                self.create_family(segment_index, np.arange(start, stop)),
            )

    def get_family(self, index: int) -> Family:
        starts = self.segment_starts
        segment_index = bisect_right(starts, index) - 1
        return self.create_family(segment_index, np.array([index - starts[segment_index]]))

    def to_stored(self) -> StoredHistory:
        return self

    def restore(self, problem: FilterProblem, times: Array) -> Any:
        return self
