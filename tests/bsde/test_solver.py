"""The arguments of `solve`, its failures, and what its result must not depend on."""

import os
import subprocess
import sys
import threading
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bsde
from tests.support import bsde_cases

SINE = bsde_cases.build_sine(2).problem
SMALL = {"steps": 6, "paths": 1500}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"steps": 2.5}, "steps must be an integer"),
        ({"steps": 5000, "paths": 64}, "at most 2048 steps"),
        ({"paths": 10}, "paths must be an integer of at least 64"),
        ({"steps": 10, "paths": 10**9}, "core-hours|GB of memory"),
        ({"seed": -1}, "seed must be"),
        ({"tolerance": 0}, "tolerance must be greater than 0"),
        ({"theta": (0.5, 0.5, 0)}, "theta must be three numbers"),
        ({"grid": "even"}, "grid must be one of"),
        ({"grid": [0, 0.5, 0.4, 1]}, "grid must be strictly increasing"),
        ({"grid": [0, 0.5]}, "grid must run from 0 to the horizon 1, not from 0 to 0.5"),
        ({"grid": [[0, 1]]}, "list of at least two times"),
        ({"grid": [0, 0.5, 1], "steps": 3}, "the grid has 2"),
        ({"regressor": "xgboost"}, "regressor must be None or an object with fit and predict"),
        ({"method": bsde.PLAIN}, "give steps and paths"),
    ],
)
def test_invalid_argument_is_rejected(arguments, message):
    with pytest.raises((TypeError, ValueError, MemoryError), match=message):
        bsde.solve(SINE, **arguments)


@pytest.mark.parametrize(
    ("driver", "arguments", "message"),
    [
        (lambda t, x, y, z: 3 * y * y, {"regressor": None}, "did not converge at time step"),
        (
            lambda t, x, y, z: 3 * y * y,
            {"steps": 40, "paths": 64, "theta": (0, 0, 1)},
            "blows up at time step",
        ),
        (lambda t, x, y, z: -50 * np.sign(y), {"steps": 4, "paths": 100}, "did not converge at time step 3"),
    ],
)
def test_equation_without_solution_raises(driver, arguments, message):
    problem = bsde.Problem(bsde.Brownian(0), 1, driver, lambda x: np.ones(len(x)))
    with pytest.raises(bsde.ConvergenceError, match=message):
        bsde.solve(problem, **arguments)


def test_quadratic_driver_without_exponential_moment_raises():
    problem = bsde.Problem(bsde.Brownian(0), 1, lambda t, x, y, z: z[:, 0] ** 2, lambda x: x[:, 0] ** 2)
    with pytest.raises(bsde.ConvergenceError, match="shorter horizon"):
        bsde.solve(problem, steps=32, paths=1000, regressor=None)


@settings(max_examples=6, deadline=None, derandomize=True)
@given(
    unit_y=st.sampled_from([1e-6, 1, 1e6]), unit_x=st.sampled_from([1e-6, 1e6]), d=st.sampled_from([1, 20])
)
def test_result_scales_with_units(unit_y, unit_x, d):
    unscaled, scaled = (
        bsde.solve(case.problem, **SMALL)
        for case in (bsde_cases.build_sine(d), bsde_cases.build_sine(d, unit_y, unit_x))
    )
    assert scaled.y0 / unit_y == pytest.approx(unscaled.y0, abs=unscaled.stderr / 100)
    assert scaled.stderr / unit_y == pytest.approx(unscaled.stderr, rel=0.01)
    assert scaled.z0 / unit_y == pytest.approx(unscaled.z0, abs=1e-4)


def test_chosen_sizes_are_independent_of_units():
    unscaled, scaled = (
        bsde.solve(bsde_cases.build_sine(1, unit, 1 / unit).problem, regressor=None) for unit in (1, 1e-6)
    )
    assert scaled.paths == unscaled.paths
    assert scaled.times == pytest.approx(unscaled.times, abs=1e-6)
    assert scaled.y0 * 1e6 == pytest.approx(unscaled.y0, abs=unscaled.stderr / 100)


def test_result_is_reproduced_in_another_process():
    script = (
        "from tests.support.bsde_cases import build_sine; import bsde;"
        "print(bsde.solve(build_sine(20).problem, seed=3, steps=6, paths=1500).y0.hex())"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2], text=True)
    problem = bsde_cases.build_sine(20).problem
    same_seed, other_seed = (bsde.solve(problem, seed=seed, **SMALL).y0 for seed in (3, 4))
    assert float.fromhex(output) == same_seed != other_seed


def test_result_is_independent_of_thread_count(monkeypatch):
    def solve_with_cores(count):
        monkeypatch.setattr(os, "process_cpu_count", lambda: count)
        return bsde.solve(bsde_cases.build_sine(40).problem, steps=4, paths=10000)

    serial = solve_with_cores(1)
    parallel = solve_with_cores(3)
    assert serial.y0 == parallel.y0
    assert np.array_equal(serial.z0, parallel.z0)


def has_gpu():
    try:
        bsde.BoostedTrees(device="cuda").require_device()
    except ValueError:
        return False
    return True


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"device": "cuda:99"}, "XGBoost (finds no GPU for|cannot use) device='cuda:99'"),
        ({"regressor": bsde.BoostedTrees(device="cuda:99")}, "device='cuda:99'"),
        ({"device": "gpu"}, "device must be 'cpu', 'cuda'"),
        ({"device": "cuda", "regressor": None}, "is for BoostedTrees"),
    ],
)
def test_unavailable_device_is_rejected_before_any_work(arguments, message):
    with pytest.raises(ValueError, match=message):
        bsde.solve(replace(SINE, terminal=pytest.fail), **arguments)


def test_trees_train_on_gpu():
    if not has_gpu():
        pytest.skip("no GPU")
    arguments = {"steps": 8, "paths": 20_000, "method": bsde.Method(base_margin=False)}
    solution = bsde.solve(SINE, device="cuda", **arguments)
    assert any(len(curves["y0"]) > 5 for curves in solution.learning_curves if curves)
    assert solution.y0 == pytest.approx(bsde_cases.build_sine(2).y0, abs=0.02)


@pytest.mark.parametrize("stage", ["fit", "correction", "folds", "repeat"])
def test_interrupt_returns_immediately_and_cancels_threads(stage, interrupt_main_thread):
    problem = bsde_cases.build_walk_with_data() if stage == "folds" else SINE
    initial_threads = set(threading.enumerate())
    first_call = threading.Lock()
    interrupt_handled = threading.Event()
    wait_results = []
    late_callers = []

    def evaluate_driver(t, x, *arguments):
        if interrupt_handled.is_set():
            late_callers.append(threading.current_thread())
        elif (stage != "correction" or len(x) == 2500) and first_call.acquire(blocking=False):
            interrupt_main_thread()
            wait_results.append(interrupt_handled.wait(30))  # a step that outlasts the caller
        return problem.driver(t, x, *arguments)

    blocking_problem = replace(problem, driver=evaluate_driver)
    run = partial(bsde.repeat, seeds=range(9)) if stage == "repeat" else bsde.solve
    with pytest.raises(KeyboardInterrupt):
        run(blocking_problem, steps=8, paths=5000, regressor=None)
    interrupt_handled.set()
    deadline = time.monotonic() + 60
    while set(threading.enumerate()) - initial_threads:  # `join` rejects a thread that is still starting
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert wait_results == [True]
    assert len(late_callers) == len(set(late_callers))  # no thread gets past its next cancellation check
