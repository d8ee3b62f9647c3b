"""Sweeps, prices and repeated BSDE solves give identical results on every executor."""

import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import bsde
import hjb
from tests.support.cases import MODEL, PENALTY
from tests.support.sweeps import MODELS, PENALTIES, TIMES, InlineExecutor, requires_posix


def compute_price(executor, **settings):
    price = hjb.recursive_expectation(
        MODEL, PENALTY, lambda x: np.abs(x), 0.3, steps=2, paths=64, executor=executor, **settings
    )
    return price, [price.value, price.z0, price.stderr]


def repeat_bsde(executor):
    problem = bsde.Problem(bsde.Brownian([0, 0]), 1, lambda t, x, y, z: -y, lambda x: np.cos(x[:, 0]))
    return [
        solution.y0 for solution in bsde.repeat(problem, [3, 1], executor, steps=2, paths=200, regressor=None)
    ]


def run_all_workloads(executor):
    table = hjb.sweep(MODELS, PENALTIES, TIMES, [0, 1], executor=executor, grid=32)
    assert table["error"].isna().all()
    return table.to_dict("list"), compute_price(executor, grid=24)[1], repeat_bsde(executor)


@pytest.fixture(scope="module")
def thread_results():
    return run_all_workloads(None)


def test_worker_receives_only_its_own_paths():
    sizes = []
    for paths in (400, 3200):  # of which a job holds an eighth
        executor = InlineExecutor()
        hjb.recursive_expectation(MODEL, PENALTY, steps=2, paths=paths, method="quadratic", executor=executor)
        sizes.append(sum(executor.job_sizes[:8]))
    # A path's information input, mean and increments over six subintervals, and its coordinate map.
    bytes_per_path = 8 * (6 + 7 + 7 + 10)
    assert bytes_per_path < (sizes[1] - sizes[0]) / 2800 < 1.2 * bytes_per_path


def test_processes_give_identical_results_and_crash_loses_only_pending_cases(thread_results):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_equal(run_all_workloads(pool), thread_results)
        unevaluated_price = compute_price(pool, method="quadratic")[0]
        table = hjb.sweep(
            MODEL, PENALTY, None, range(4), measure=lambda case: case.seed < 2 or os._exit(1), executor=pool
        )
    assert list(table["error"].str.startswith("BrokenProcessPool", na=False)) == [False, False, True, True]
    assert unevaluated_price.replayed == compute_price(None, method="quadratic")[0].replayed


@requires_posix
def test_cluster_gives_identical_results_and_survives_worker_loss(thread_results, tmp_path):
    from distributed import Client, LocalCluster

    def measure(case):
        if case.seed == 2 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return hjb.kalman_filter(case.model, case.data).mean[-1]

    loopback = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster, Client(cluster) as client:
        executor = client.get_executor(pure=False)
        workers = client.run(os.getpid).values()
        run_sweep = partial(hjb.sweep, MODEL, PENALTY, TIMES, range(6), measure=measure)
        table = run_sweep(executor=executor)
        assert int((tmp_path / "killed").read_text()) in workers
        np.testing.assert_equal(run_all_workloads(executor), thread_results)
        with pytest.raises(ValueError, match="get_executor"):
            run_sweep(executor=client)
    assert table["error"].isna().all()
    assert_frame_equal(table, run_sweep(), check_exact=True)
