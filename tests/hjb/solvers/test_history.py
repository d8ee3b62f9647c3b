"""The indexing of a segmented history."""

from hjb.solvers.history import SegmentedHistory


class RecordingHistory(SegmentedHistory):
    """A history whose families are the arguments that created them."""

    segment_lengths = (5, 1, 3)

    def get_block_length(self, segment_index):
        return 2 + segment_index

    def create_family(self, segment_index, rows):
        return segment_index, rows.tolist()


def test_blocks_cover_all_times_without_crossing_segments():
    assert list(RecordingHistory().iterate_blocks()) == [
        (slice(0, 2), (0, [0, 1])),
        (slice(2, 4), (0, [2, 3])),
        (slice(4, 5), (0, [4])),
        (slice(5, 6), (1, [0])),
        (slice(6, 9), (2, [0, 1, 2])),
    ]


def test_index_maps_to_segment_and_row():
    families = [RecordingHistory().get_family(index) for index in (0, 4, 5, 6, 8)]
    assert families == [(0, [0]), (0, [4]), (1, [0]), (2, [0]), (2, [2])]
