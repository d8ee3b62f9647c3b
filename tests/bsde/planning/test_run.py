"""The division of paths into batches."""

import pytest

from bsde.planning.run import split_into_batches


@pytest.mark.parametrize(
    ("path_count", "count_multiple", "expected"),
    [(10, 1, [3, 3, 4]), (10, 2, [2, 2, 3, 3]), (8, 2, [4, 4]), (1, 1, [2]), (0, 2, []), (-9, 2, [])],
)
def test_batches_are_balanced_and_bounded(path_count, count_multiple, expected):
    assert split_into_batches(path_count, max_batch_size=4, count_multiple=count_multiple) == expected
