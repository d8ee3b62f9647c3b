"""Chunks cover their range, and stop when the job is cancelled."""

import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

import pytest

from bsde._support.threads import open_thread_pool
from hjb.numerics.chunking import iterate_chunks

TIMEOUT_SECONDS = 60


@pytest.mark.parametrize(
    ("count", "chunk_size", "expected"),
    [
        (5, 2, [(0, 2), (2, 4), (4, 5)]),
        (4, 2, [(0, 2), (2, 4)]),
        (3, 10, [(0, 3)]),
        (2, 0, [(0, 1), (1, 2)]),
        (0, 3, []),
    ],
)
def test_chunks_partition_the_range(count, chunk_size, expected):
    assert [(chunk.start, chunk.stop) for chunk in iterate_chunks(count, chunk_size)] == expected


def test_cancellation_stops_before_the_next_chunk():
    started = threading.Event()
    cancelled = threading.Event()
    processed_starts = []

    def process_chunks(count):
        for chunk in iterate_chunks(count, 1):
            processed_starts.append(chunk.start)
            started.set()
            cancelled.wait(TIMEOUT_SECONDS)

    with ThreadPoolExecutor(1) as executor:
        with open_thread_pool(process_chunks, executor) as submit:
            future = submit(3)
            assert started.wait(TIMEOUT_SECONDS)
        cancelled.set()
        with pytest.raises(CancelledError):
            future.result(TIMEOUT_SECONDS)
    assert processed_starts == [0]
