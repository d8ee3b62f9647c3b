"""A sweep on a Dask cluster terminates after any failure of its workers."""

import threading
import time
from pathlib import Path

import dask
import pytest
from distributed import Client, LocalCluster, SpecCluster

import hjb
from bsde._support import clusters
from tests.support.cases import MODEL, PENALTY


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setattr(clusters, "_CHECK_INTERVAL", 0.1)
    monkeypatch.setattr(clusters, "_SCALE_DELAY", 0.2)
    options = {
        "host": "127.0.0.1",
        "protocol": "tcp",
        "dashboard_address": None,
        "local_directory": str(tmp_path),
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **options) as cluster:
        yield cluster


def sweep_with_failure(client, cause_failure, directory):
    """Call `cause_failure` once two of eight cases have completed, and return the table."""
    started = Path(directory, "started")
    released = Path(directory, "released")

    def wait_for_file(path):
        deadline = time.monotonic() + 60
        while not path.exists() and time.monotonic() < deadline:
            time.sleep(0.01)

    def measure(case):
        if case.seed >= 2:
            started.touch()
            wait_for_file(released)
            time.sleep(0.5)
        return case.seed

    def inject_failure():
        wait_for_file(started)
        time.sleep(0.5)
        released.touch()
        cause_failure()

    injector = threading.Thread(target=inject_failure)
    injector.start()
    table = hjb.sweep(
        MODEL, PENALTY, None, range(8), measure=measure, executor=client.get_executor(pure=False)
    )
    injector.join(60)
    return table


def close_workers(cluster):
    """Close the workers but keep them in the cluster's plan, as when a batch job reaches its walltime."""
    for worker in list(cluster.workers.values()):
        cluster.sync(worker.close)


@pytest.mark.parametrize("remove_workers", [lambda cluster: cluster.scale(0), close_workers])
def test_expired_workers_are_replaced(cluster, remove_workers, tmp_path):
    addresses = {worker.address for worker in cluster.workers.values()}
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "0.5s"}), Client(cluster) as client:
        table = sweep_with_failure(client, lambda: remove_workers(cluster), tmp_path)
        assert len(client.nthreads().keys() - addresses) == 2
    assert list(table["error"].dropna()) == []
    assert list(table["value"]) == list(range(8))


def test_replacement_stops_if_no_job_completes(cluster, monkeypatch):
    scale = SpecCluster.scale
    monkeypatch.setattr("distributed.SpecCluster.scale", lambda cluster, count: scale(cluster, 0))
    with Client(cluster) as client:
        scale(cluster, 0)
        cluster.sync(cluster._correct_state, callback_timeout=60)
        table = hjb.sweep(MODEL, PENALTY, measure=lambda case: 1, executor=client.get_executor(pure=False))
    assert "replaced 3 times" in table["error"][0]


def test_workers_that_cannot_be_replaced_give_error_rows(cluster, tmp_path):
    timeout = {"distributed.scheduler.no-workers-timeout": "1s"}
    with dask.config.set(timeout), Client(cluster.scheduler_address) as client:
        table = sweep_with_failure(client, lambda: cluster.scale(0), tmp_path)
    assert "has had no workers for 1 s" in table["error"].dropna().iloc[-1]
    assert (table["value"].isna() == table["error"].notna()).all()


def test_failure_to_fetch_a_result_gives_an_error_row(cluster, monkeypatch):
    async def fail(*arguments, **options):
        raise OSError("the worker was lost")

    with Client(cluster) as client:
        monkeypatch.setattr(client, "_gather", fail)
        table = hjb.sweep(MODEL, PENALTY, measure=lambda case: 1, executor=client.get_executor(pure=False))
    assert list(table["error"]) == ["OSError: the worker was lost"]


def test_closed_client_gives_error_rows(cluster, tmp_path):
    with Client(cluster) as client:
        table = sweep_with_failure(client, client.close, tmp_path)
    assert table["error"].notna().any()
    assert (table["value"].isna() == table["error"].notna()).all()
