"""Thread pools: interrupts and cancellation."""

import signal
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor

import pytest

from bsde._support.executors import map_in_order
from bsde._support.threads import map_in_threads, raise_if_cancelled

TIMEOUT = 60


def collect_from_threads(function, items):
    with map_in_threads(function, items) as results:
        return list(results)


def collect_from_executor(function, items):
    return map_in_order(function, items, None)


@pytest.mark.usefixtures("interrupt_main_thread")
@pytest.mark.parametrize("collect_results", [collect_from_threads, collect_from_executor])
def test_interrupt_during_submit_does_not_leak_lock(collect_results, monkeypatch):
    lock = threading.Lock()
    submit = ThreadPoolExecutor.submit

    def submit_with_interrupt(*arguments):
        lock.acquire()
        signal.raise_signal(signal.SIGINT)
        lock.release()
        return submit(*arguments)

    monkeypatch.setattr(ThreadPoolExecutor, "submit", submit_with_interrupt)
    with pytest.raises(KeyboardInterrupt):
        collect_results(abs, [1, 2])
    assert not lock.locked()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_running_job_is_cancelled_on_exit():
    is_started = threading.Event()
    is_cancelled = threading.Event()

    def wait_for_cancellation(_):
        is_started.set()
        deadline = time.monotonic() + TIMEOUT
        try:
            while time.monotonic() < deadline:
                raise_if_cancelled()
                time.sleep(0.001)
        except CancelledError:
            is_cancelled.set()

    with map_in_threads(wait_for_cancellation, [None]):
        assert is_started.wait(TIMEOUT)
        assert not is_cancelled.is_set()
    assert is_cancelled.is_set()
