"""Jobs on any `concurrent.futures` executor, with results that are bit-identical to those on local threads.

`Executor.map(buffersize=...)` cannot replace this module: Dask's executor rejects that argument, and `map`
can neither poll for cancellation and lost workers nor report progress in the order of completion.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import chain
from queue import Empty, SimpleQueue
from typing import Any, NoReturn

import numpy as np

from bsde._support.blas import limit_blas_threads
from bsde._support.clusters import supervise_executor
from bsde._support.interrupts import defer_interrupt
from bsde._support.pickling import serialize
from bsde._support.threads import POLL_INTERVAL, open_thread_pool, raise_if_cancelled
from bsde._support.validation import ArgumentTypeError

_MAX_PENDING_COUNT = 2000  # enough jobs to fill a cluster, and few enough to cancel within a second

# Returns a job's result, or raises its error.
type Outcome[Result] = Callable[[], Result]


def require_executor(executor: object) -> None:
    """Raise `ArgumentTypeError` unless `executor` is None or a `concurrent.futures.Executor`."""
    if executor is not None and not isinstance(executor, Executor):
        advice = ": pass client.get_executor(pure=False)" if hasattr(executor, "get_executor") else ""
        raise ArgumentTypeError(
            f"executor must be None or a concurrent.futures.Executor, not {executor!r}{advice}"
        )


@contextmanager
def iterate_completed[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], executor: Executor | None
) -> Iterator[Iterator[tuple[int, Outcome[Result]]]]:
    """Yield an iterator of each item's index and the outcome of `function(item)`, in order of completion.

    With no `executor`, the jobs run on a thread for each core. On exit, the remaining jobs are cancelled.
    """
    pending: dict[Future[Any], int] = {}
    completed: SimpleQueue[Future[Any]] = SimpleQueue()
    indexed_items = enumerate(items)
    executor, supervisor = supervise_executor(executor)

    def submit_next() -> bool:
        """Submit one more item, and return whether there was one."""
        indexed_item = next(indexed_items, None)
        if indexed_item is None:
            return False
        index, item = indexed_item
        with defer_interrupt():
            future = submit(item)
            pending[future] = index
            future.add_done_callback(completed.put)
        return True

    def generate_outcomes() -> Iterator[tuple[int, Outcome[Result]]]:
        while True:
            raise_if_cancelled()
            # One at a time, so that results are yielded while the remaining items are being submitted.
            has_submitted = len(pending) < _MAX_PENDING_COUNT and submit_next()
            if not pending:
                return
            try:
                future = completed.get(timeout=0 if has_submitted else POLL_INTERVAL)
            except Empty:
                try:
                    if supervisor:
                        supervisor.check_workers()
                except BrokenExecutor as error:
                    unsubmitted_indices = (index for index, _ in indexed_items)
                    for index in chain(pending.values(), unsubmitted_indices):
                        yield index, partial(_raise_error, error)
                    return
            else:
                if supervisor:
                    supervisor.record_completion()
                yield pending.pop(future), partial(read_result, future)

    with _open_executor(function, executor) as (submit, read_result):
        try:
            yield generate_outcomes()
        finally:
            with defer_interrupt():
                for future in pending:
                    future.cancel()


def map_in_order[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    executor: Executor | None,
    report_progress: Callable[[int], None] = lambda completed_count: None,
) -> list[Result]:
    """Return `function(item)` for each item, or raise the error of the first item that fails.

    `report_progress` is called with the number of completed jobs.
    """
    results: list[Result] = []
    out_of_order = {}
    with iterate_completed(function, items, executor) as outcomes:
        for index, outcome in outcomes:
            out_of_order[index] = outcome
            while len(results) in out_of_order:
                results.append(out_of_order.pop(len(results))())
            report_progress(len(results) + len(out_of_order))
    return results


@contextmanager
def _open_executor[Item, Result](
    function: Callable[[Item], Result], executor: Executor | None
) -> Iterator[tuple[Callable[[Item], Future[Any]], Callable[[Future[Any]], Result]]]:
    """Yield a function that submits an item, and one that reads the result from its future."""
    if executor is None or isinstance(executor, ThreadPoolExecutor):
        with open_thread_pool(function, executor) as submit_to_thread:
            yield submit_to_thread, Future.result
        return
    job = serialize((function, np.geterr()))

    def submit(item: Item) -> Future[bytes]:
        try:
            return executor.submit(_run_job, job, serialize(item))
        except BrokenExecutor as error:  # a terminated worker must not discard the results of the others
            failed: Future[bytes] = Future()
            failed.set_exception(error)
            return failed

    yield submit, lambda future: pickle.loads(future.result())


def _run_job(job: bytes, item: bytes) -> bytes:
    """Run one serialised job in a worker process, under the same settings as on a local thread."""
    function, error_state = pickle.loads(job)
    with limit_blas_threads(), np.errstate(**error_state):
        return serialize(function(pickle.loads(item)))


def _raise_error(error: Exception) -> NoReturn:
    raise error.with_traceback(None)
