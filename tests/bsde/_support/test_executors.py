"""Jobs on an executor: their order, their errors, and nested use."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bsde._support.executors import map_in_order

TIMEOUT = 60


def test_results_follow_item_order_when_jobs_finish_in_reverse():
    is_second_reported = threading.Event()
    completed_counts = []

    def square(item):
        assert item == 3 or is_second_reported.wait(TIMEOUT)
        return item**2

    def record_progress(completed_count):
        completed_counts.append(completed_count)
        is_second_reported.set()

    with ThreadPoolExecutor(2) as pool:
        assert map_in_order(square, [2, 3], pool, record_progress) == [4, 9]
    assert completed_counts == [1, 2]


def test_error_of_first_failing_item_is_raised():
    with pytest.raises(ValueError, match="'first'"):
        map_in_order(int, ["1", "first", "second"], None)


def test_job_can_submit_to_its_own_executor():
    pool = ThreadPoolExecutor(1)
    watchdog = threading.Timer(TIMEOUT, pool.shutdown, [False], {"cancel_futures": True})
    watchdog.start()
    with pool:
        results = map_in_order(lambda count: map_in_order(abs, [-1] * count, pool), [1, 2], pool)
    watchdog.cancel()
    assert results == [[1], [1, 1]]
