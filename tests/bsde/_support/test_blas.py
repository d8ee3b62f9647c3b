"""The limit on BLAS's thread count."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from threadpoolctl import ThreadpoolController

import bsde
from tests.support import bsde_cases

TIMEOUT = 60


@pytest.mark.parametrize("first_to_finish", [0, 1])
def test_overlapping_solves_restore_blas_thread_count(first_to_finish):
    problem = bsde_cases.build_sine(2).problem
    settings = {"steps": 2, "paths": 200, "regressor": None}
    started = [threading.Event(), threading.Event()]
    released = [threading.Event(), threading.Event()]

    def solve_when_released(index):
        def evaluate_driver(*arguments):
            started[index].set()
            assert released[index].wait(TIMEOUT)
            return problem.driver(*arguments)

        return bsde.repeat(replace(problem, driver=evaluate_driver), [0], **settings)

    def get_thread_counts():
        return {library.num_threads for library in blas.lib_controllers}

    blas = ThreadpoolController().select(user_api="blas")
    with blas.limit(limits=2), ThreadPoolExecutor(2) as pool:
        futures = []
        for index in (0, 1):
            futures.append(pool.submit(solve_when_released, index))
            assert started[index].wait(TIMEOUT)
        counts = []
        for index in (first_to_finish, 1 - first_to_finish):
            released[index].set()
            futures[index].result(TIMEOUT)
            counts.append(min(get_thread_counts()))
    assert counts == [1, 2]
