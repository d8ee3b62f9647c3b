"""Supervision of a Dask cluster, whose futures never complete once it has no workers."""

import math
import sys
import time
from concurrent.futures import BrokenExecutor, Executor, Future, InvalidStateError
from contextlib import suppress
from copy import copy
from typing import Any
from weakref import WeakKeyDictionary

# Durations are in seconds.
_CHECK_INTERVAL = 1.0
_SCALE_DELAY = 3.0  # lets an adaptive cluster scale itself first
_LOST_WORKER_TIMEOUT = 15.0
_DISCONNECTION_TIMEOUT = 60.0
_FIRST_CONNECTION_TIMEOUT = 600.0
_MAX_REPLACEMENT_COUNT = 3  # consecutive replacements of the workers with no job completed


class _WorkerHistory:
    """The workers that a cluster has had. It is shared by supervisors, as workers expire between calls."""

    def __init__(self) -> None:
        self.max_job_count = 1
        self.connected_names: set[Any] = set()


_histories: WeakKeyDictionary[Any, _WorkerHistory] = WeakKeyDictionary()


class ClusterSupervisor:
    """Replaces the workers of a Dask client's cluster when none is left, or else raises `BrokenExecutor`."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._check_time = -math.inf
        self._activity_time = time.monotonic()
        self._has_had_workers = False
        self._replacement_count = 0

    def record_completion(self) -> None:
        """Record that a job has completed, which shows that the workers are usable."""
        self._replacement_count = 0

    def check_workers(self) -> None:
        """Replace lost workers, or raise `BrokenExecutor`. Call this repeatedly while jobs are pending."""
        now = time.monotonic()
        if now - self._check_time < _CHECK_INTERVAL:
            return
        self._check_time = now
        if self._client.status in ("closing", "closed"):
            raise BrokenExecutor("the Dask client is closed, or has lost its scheduler")
        cluster = self._client.cluster
        if getattr(cluster, "new_spec", None):  # a `SpecCluster` that can start workers
            self._check_scalable_cluster(cluster, now)
        else:
            self._check_external_workers(now)

    def _check_scalable_cluster(self, cluster: Any, now: float) -> None:
        """Remove expired batch jobs from the cluster's plan, and then restore its largest size so far."""
        from distributed import SpecCluster

        try:
            planned = cluster.plan
            connected = cluster.observed
            jobs = list(cluster.workers.values())
        except RuntimeError:  # the event loop's thread resized a dictionary during the iteration
            return
        history = _histories.setdefault(cluster, _WorkerHistory())
        history.max_job_count = max(history.max_job_count, len(cluster.worker_spec))
        history.connected_names = (history.connected_names | connected) & planned
        has_failed = bool(jobs) and all(job.status.name in ("closed", "failed") for job in jobs)
        is_starting = bool(planned - history.connected_names) and not has_failed
        if connected or is_starting:  # a batch queue may hold a job for hours
            self._activity_time = now
        elif planned:
            # Dask keeps expired jobs in its plan, and then regards the cluster as fully scaled.
            timeout = _get_timeout("distributed.deploy.lost-worker-timeout", _LOST_WORKER_TIMEOUT)
            if now - self._activity_time > timeout:
                SpecCluster.scale(cluster, 0)
                self._activity_time = now
        elif now - self._activity_time > _SCALE_DELAY and not jobs:
            if self._replacement_count == _MAX_REPLACEMENT_COUNT:
                raise BrokenExecutor(
                    f"the Dask workers were replaced {_MAX_REPLACEMENT_COUNT} times and completed no job: "
                    "check their logs, and that their walltime is longer than one job"
                )
            self._replacement_count += 1
            SpecCluster.scale(cluster, history.max_job_count)  # a subclass's `scale` counts processes
            self._activity_time = now

    def _check_external_workers(self, now: float) -> None:
        """Raise `BrokenExecutor` if the workers, which this process cannot start, stay absent too long."""
        try:
            has_workers = bool(self._client.nthreads(callback_timeout=_DISCONNECTION_TIMEOUT))
        except OSError:
            has_workers = False
        if has_workers:
            self._has_had_workers = True
            self._activity_time = now
            return
        setting = "distributed.scheduler.no-workers-timeout"
        default = _DISCONNECTION_TIMEOUT if self._has_had_workers else _FIRST_CONNECTION_TIMEOUT
        timeout = _get_timeout(setting, default)
        if now - self._activity_time > timeout:
            raise BrokenExecutor(
                f"the Dask scheduler has had no workers for {timeout:g} s: start some, or increase {setting}"
            )


def _get_timeout(setting: str, default: float) -> float:
    """Return a duration from Dask's configuration, in seconds."""
    import dask.config
    from dask.utils import parse_timedelta

    return parse_timedelta(dask.config.get(setting, None) or default)


def supervise_executor(executor: Executor | None) -> tuple[Executor | None, ClusterSupervisor | None]:
    """Return the executor to submit to, and its supervisor if it is that of a Dask client."""
    module = sys.modules.get("distributed.cfexecutor")
    if module is None or not isinstance(executor, module.ClientExecutor):
        return executor, None
    supervised: Any = copy(executor)
    supervised._wrap_future = _wrap_dask_future
    return supervised, ClusterSupervisor(supervised._client)


def _wrap_dask_future(dask_future: Any) -> Future[Any]:
    """Return a standard future with the outcome of `dask_future`.

    Dask's own wrapper raises or never completes if a worker is lost while its result is being fetched.
    """
    future: Future[Any] = Future()

    async def forward_outcome() -> None:
        with suppress(InvalidStateError):  # `future` was cancelled
            try:
                future.set_result(await dask_future)
            except Exception as error:
                future.set_exception(error)
            except BaseException as error:
                future.set_exception(BrokenExecutor(f"the Dask job ended with {error!r}"))

    future.add_done_callback(lambda _: dask_future.release())
    dask_future.client.loop.add_callback(forward_outcome)
    return future
