"""Repeated runs: seeds, executors and failures."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import bsde
from tests.support import bsde_cases

TINY = {"steps": 2, "paths": 200, "regressor": None}
SINE = bsde_cases.build_sine(2).problem


def get_result_bytes(solution):
    return np.append(solution.y0, solution.z0).tobytes()


@pytest.mark.parametrize(
    ("problem", "settings"),
    [
        pytest.param(SINE, {}, id="brownian"),
        pytest.param(bsde_cases.build_geometric_basket(3).problem, {}, id="geometric"),
        pytest.param(bsde_cases.build_local_volatility(1).problem, {}, id="diffusion"),
        pytest.param(bsde_cases.build_walk_with_data(), {}, id="simulated"),
        pytest.param(
            bsde_cases.build_walk_with_data(), {"paths": None, "tolerance": 0.2}, id="simulated_tolerance"
        ),
        pytest.param(bsde_cases.build_walk_with_data(), {"method": bsde.PLAIN}, id="simulated_plain"),
        pytest.param(replace(SINE, driver=bsde_cases.evaluate_zero_driver, terminal=np.cos), {}, id="vector"),
        pytest.param(replace(SINE, obstacle=lambda t, x: x[:, 0] - 1), {}, id="obstacle"),
        pytest.param(replace(SINE, driver=lambda t, x, y, z: 1.5 * z[:, 1]), {"steps": 18}, id="drift_shift"),
        pytest.param(SINE, {"regressor": bsde.BoostedTrees()}, id="trees"),
        pytest.param(SINE, {"regressor": bsde.BoostedTrees(), "method": bsde.PLAIN}, id="plain"),
        pytest.param(SINE, {"theta": (1, 1, 1)}, id="theta"),
        pytest.param(SINE, {"grid": "graded"}, id="graded"),
        pytest.param(SINE, {"grid": [0, 0.3, 1]}, id="times"),
        pytest.param(SINE, {"steps": None, "paths": None, "tolerance": 0.1}, id="planned"),
    ],
)
def test_seed_determines_result(problem, settings):
    first, other, repeated = bsde.repeat(problem, [1, 2, 1], **TINY | settings)
    assert get_result_bytes(first) == get_result_bytes(repeated)
    assert np.all(first.y0 != other.y0)
    assert (first.settings["seed"], other.settings["seed"]) == (1, 2)


def test_results_are_independent_of_executor():
    problem = bsde.Problem(bsde.Brownian([0, 0]), 1, bsde_cases.evaluate_zero_driver, np.cos)
    settings = TINY | {"regressor": bsde.BoostedTrees()}
    seeds = [3, 0, 5]
    expected = [get_result_bytes(bsde.solve(problem, seed=seed, **settings)) for seed in seeds]
    processes = ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn"))
    with ThreadPoolExecutor(3) as threads, processes:
        for executor in (None, threads, processes):
            assert [
                get_result_bytes(solution)
                for solution in bsde.repeat(problem, iter(seeds), executor, **settings)
            ] == expected


def test_failure_names_its_seed():
    with ThreadPoolExecutor(1) as threads:
        for executor in (None, threads):
            with pytest.raises(bsde.ConvergenceError, match="seed 4"):
                bsde.repeat(SINE, [4, 5], executor, tolerance=1e-6, **TINY)


def test_invalid_seeds_are_rejected_before_any_work():
    with pytest.raises(TypeError, match=r"range\(10\), not 5"):
        bsde.repeat(SINE, 5)
    with pytest.raises(ValueError, match="each seed must be"):
        bsde.repeat(replace(SINE, terminal=pytest.fail), [0, -1])
