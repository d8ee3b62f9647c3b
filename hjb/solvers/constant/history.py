"""The family at every output time, recomputed block by block from checkpoints of the filter table."""

from dataclasses import dataclass, replace

import numpy as np

from hjb.filtering.likelihood import ObservationSteps
from hjb.numerics.chunking import iterate_chunks
from hjb.solvers.constant.family import ConstantFamily
from hjb.solvers.constant.filter_table import (
    NO_TABLE_ROW,
    EvaluationTimes,
    FilterTable,
    TableAxis,
    advance_table,
)
from hjb.solvers.constant.multistart import FILTER_STEPS_PER_CHUNK, ParameterSearch
from hjb.solvers.constant.normalized_filter import FIELD_COUNT, create_initial_filter
from hjb.solvers.constant.parameter_space import ParameterSpace
from hjb.solvers.constant.sampling import sample_models
from hjb.solvers.constant.search_region import SearchRegion
from hjb.solvers.history import SegmentedHistory
from hjb.typing import Array

_BASE_RAY_COUNT = 96
_BASE_START_COUNT = 4
_MAX_BLOCK_BYTES = 32_000_000
_MIN_BLOCK_LENGTH = 16
_MAX_BLOCK_LENGTH = 256
_UNUSED_AXIS = TableAxis(0.0, 1.0, 1)
_NO_FILTERS = np.empty((0, 1, FIELD_COUNT))


@dataclass(frozen=True, eq=False)
class ConstantSegment:
    """Output times over which the length of the data at most doubles, so that one table suits them all.

    A "row" is an index into `times`. Without `checkpoints` there is no table, and every filter is exact.
    """

    space: ParameterSpace
    region: SearchRegion
    times: Array
    step_counts: Array  # the steps of data before each time
    forecast_durations: Array  # the time since the last of those steps
    mean: Array  # of the reference filter
    variance: Array
    mode_rows: Array  # the rows at which a global search found the cost's local minima
    modes: Array  # those minima, by entry of `mode_rows`
    start_multiplier: int = 1  # scales the number of rays in the sample, and of starts for a supremum
    alpha_axis: TableAxis = _UNUSED_AXIS
    ratio_axis: TableAxis = _UNUSED_AXIS
    checkpoints: Array | None = None  # the table at the first time of each block

    @property
    def block_length(self) -> int:
        """The number of times whose table is held in memory at once."""
        row_bytes = 8 * FIELD_COUNT * self.alpha_axis.node_count * self.ratio_axis.node_count
        return min(max(_MAX_BLOCK_BYTES // row_bytes, _MIN_BLOCK_LENGTH), _MAX_BLOCK_LENGTH)

    def with_table(
        self, steps: ObservationSteps, alpha_axis: TableAxis, ratio_axis: TableAxis
    ) -> ConstantSegment:
        """Return the segment with the checkpoints of a table on these axes."""
        segment = replace(self, alpha_axis=alpha_axis, ratio_axis=ratio_axis)
        initial_filter = np.array(create_initial_filter(self.space))
        checkpoints = segment._compute_filters(
            steps, initial_filter, 0, self.step_counts[:: segment.block_length]
        )
        return replace(segment, checkpoints=checkpoints)

    def create_search(self, steps: ObservationSteps, rows: Array) -> ParameterSearch:
        """Return the search at `rows`, which increase. Its costs are not yet measured from their minimum."""
        if self.checkpoints is None:
            filters = _NO_FILTERS
            table_rows = np.full(len(rows), NO_TABLE_ROW)
        else:
            block = rows[0] // self.block_length
            checkpoint_step_count = self.step_counts[block * self.block_length]
            filters = self._compute_filters(
                steps, self.checkpoints[block], checkpoint_step_count, self.step_counts[rows]
            )
            table_rows = np.arange(len(rows))
        return ParameterSearch(
            FilterTable(self.space, steps, self.alpha_axis, self.ratio_axis, filters),
            EvaluationTimes(
                self.step_counts[rows], self.forecast_durations[rows], np.zeros(len(rows)), table_rows
            ),
            self.times[rows],
        )

    def create_family(self, steps: ObservationSteps, rows: Array) -> ConstantFamily:
        """Return the family at `rows`, which increase."""
        # The search for each row's modes starts from those of the nearest earlier and later `mode_rows`.
        earlier = np.searchsorted(self.mode_rows, rows, "right") - 1
        later = np.searchsorted(self.mode_rows, rows)
        later_modes = np.where((later > earlier)[:, None, None], self.modes[later], np.nan)
        starts = np.concatenate([self.modes[earlier], later_modes], axis=1)
        search, sample = sample_models(
            self.create_search(steps, rows), self.region, starts, _BASE_RAY_COUNT * self.start_multiplier
        )
        start_count = _BASE_START_COUNT * self.start_multiplier
        return ConstantFamily(search, self.region, sample, self.mean[rows], self.variance[rows], start_count)

    def _compute_filters(
        self, steps: ObservationSteps, start: Array, start_step_count: int, step_counts: Array
    ) -> Array:
        """Return the table after each of `step_counts` steps, from `start` after `start_step_count` steps."""
        space = self.space
        alphas = np.repeat(space.alpha_scale * np.sinh(self.alpha_axis.nodes), self.ratio_axis.node_count)
        betas = np.tile(space.beta_scale * np.sinh(self.ratio_axis.nodes) ** 2, self.alpha_axis.node_count)
        ratios = betas * space.reference.c**2 / space.reference.noise_variance
        all_step_counts = np.append(start_step_count, step_counts)
        filters = np.empty((len(all_step_counts), len(alphas), FIELD_COUNT))
        filters[0] = start
        nodes = np.arange(len(alphas))
        steps_per_node = max(int(step_counts[-1] - start_step_count), 1)
        for chunk in iterate_chunks(len(nodes), FILTER_STEPS_PER_CHUNK // steps_per_node):
            advance_table(alphas, ratios, steps, all_step_counts, filters, nodes[chunk])
        return filters[1:]


@dataclass(frozen=True, eq=False)
class ConstantHistory(SegmentedHistory):
    """The `History` of the constant-parameter solver."""

    steps: ObservationSteps
    segments: tuple[ConstantSegment, ...]

    @property
    def mean(self) -> Array:
        """The reference filter's mean at each output time."""
        return np.concatenate([segment.mean for segment in self.segments])

    @property
    def variance(self) -> Array:
        """The reference filter's variance at each output time."""
        return np.concatenate([segment.variance for segment in self.segments])

    @property
    def description(self) -> str:
        """How κ was found, for a result's `repr`."""
        return "constant parameters"

    @property
    def segment_lengths(self) -> list[int]:
        """The number of output times in each segment."""
        return [len(segment.times) for segment in self.segments]

    def get_block_length(self, segment_index: int) -> int:
        """Return the number of times in each block of a segment."""
        return self.segments[segment_index].block_length

    def create_family(self, segment_index: int, rows: Array) -> ConstantFamily:
        """Return the family at `rows` of a segment."""
        return self.segments[segment_index].create_family(self.steps, rows)
