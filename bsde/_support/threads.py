"""Thread pools with cooperative cancellation.

Computations run in worker threads, so that the calling thread only waits, and handles Ctrl-C immediately.
That also keeps the signal out of XGBoost's callbacks from C, where it would be lost.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import NamedTuple

import numpy as np

from bsde._support.blas import limit_blas_threads, limit_thread_local_blas
from bsde._support.interrupts import defer_interrupt

POLL_INTERVAL = 0.1  # seconds; a signal that another thread receives does not end a blocking wait


class _CancellationScope(NamedTuple):
    """One use of a pool, with an event that is set when its caller stops waiting for the jobs."""

    pool: ThreadPoolExecutor
    cancelled: threading.Event


class _WorkerState(threading.local):
    """The scopes of the jobs that wait for this thread's job, followed by that job's own scope."""

    scopes: tuple[_CancellationScope, ...] = ()


_worker = _WorkerState()


def raise_if_cancelled() -> None:
    """Raise `CancelledError` if the caller of this thread's job has stopped waiting for it."""
    if any(scope.cancelled.is_set() for scope in _worker.scopes):
        raise CancelledError


@contextmanager
def open_thread_pool[Item, Result](
    function: Callable[[Item], Result], executor: ThreadPoolExecutor | None = None
) -> Iterator[Callable[[Item], Future[Result]]]:
    """Yield a function that submits `function(item)` to `executor`, by default a thread for each core.

    Call that function under `defer_interrupt`. Jobs run with one BLAS thread and the caller's `np.errstate`.
    On exit, running jobs are cancelled at their next call of `raise_if_cancelled`.
    """
    if any(scope.pool is executor for scope in _worker.scopes):
        executor = None  # a job that waits for a job on its own pool can deadlock
    pool = executor or ThreadPoolExecutor(os.process_cpu_count())
    own_scope = _CancellationScope(pool, threading.Event())
    scopes = (*_worker.scopes, own_scope)
    error_state = np.geterr()

    def run_job(item: Item) -> Result:
        _worker.scopes = scopes
        try:
            with limit_thread_local_blas(), np.errstate(**error_state):
                return function(item)
        finally:
            _worker.scopes = ()

    is_interrupted = False
    with limit_blas_threads():
        try:
            yield lambda item: pool.submit(run_job, item)
        except KeyboardInterrupt:
            is_interrupted = True
            raise
        finally:
            own_scope.cancelled.set()
            if executor is None:
                pool.shutdown(wait=not is_interrupted, cancel_futures=True)


@contextmanager
def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Iterator[Result]]:
    """Yield an iterator of the results, in the order of `items` whatever the number of cores."""
    with open_thread_pool(function) as submit:
        # `Future.result` waits on a lock that an interrupt could leak. A `SimpleQueue` has none.
        completions: deque[SimpleQueue[Future[Result]]] = deque()
        for item in items:
            completions.append(SimpleQueue())
            with defer_interrupt():
                submit(item).add_done_callback(completions[-1].put)
        yield (_wait_for_result(completions.popleft()) for _ in range(len(completions)))


def _wait_for_result[Result](completion: SimpleQueue[Future[Result]]) -> Result:
    while True:
        try:
            future = completion.get(timeout=POLL_INTERVAL)
        except Empty:
            continue
        return future.result()


def run_in_thread[Result](function: Callable[[], Result]) -> Result:
    """Return `function()`, computed in a worker thread."""
    with map_in_threads(lambda _: function(), [None]) as results:
        return next(results)
