"""The table of a sweep, its argument checks, and resuming."""

import math
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import hjb
from tests.support.cases import MODEL, PENALTY, SAMPLES
from tests.support.sweeps import MODELS, PENALTIES, TIMES, InlineExecutor, requires_posix


def test_rows_equal_separate_solves():
    table = hjb.sweep(MODELS, PENALTIES, TIMES, [5, 2], grid=32, track={"call": hjb.call(0)})
    assert list(table)[:7] == ["model", "model.alpha", "model.beta", "penalty", "penalty.k", "data", "seed"]
    assert list(table["seed"]) == [5, 2] * 4
    for _, row in table.iterrows():
        model = MODELS[row["model"]]
        simulation = hjb.simulate(model, TIMES, seed=row["seed"])
        penalty = replace(PENALTY, k=row["penalty.k"])
        result = hjb.solve(
            model, penalty, simulation.data, grid=32, track={"x": hjb.identity, "c": hjb.call(0)}
        )
        assert (row["lower"], row["call_upper"]) == (result.lower()[-1], result.upper("c")[-1])
        assert row["width"] == np.mean(result.upper() - result.lower())
        errors = hjb.kalman_filter(model, simulation.data).mean - simulation.signal
        assert row["rmse"] == pytest.approx(math.sqrt(np.mean(errors**2)))


def test_data_are_observations_or_function_of_seed():
    data = {
        "observed": SAMPLES,
        "simulated": lambda model, seed: hjb.simulate(model, TIMES, noise_variance=2, seed=seed),
    }
    table = hjb.sweep(MODEL, PENALTY, data, [7], measure=lambda case: {"y": case.data.y, "x": case.signal})
    simulation = hjb.simulate(MODEL, TIMES, noise_variance=2, seed=7)
    assert list(table["data"]) == ["observed", "simulated"]
    np.testing.assert_equal(
        [*table["y"], *table["x"]], [SAMPLES.y, simulation.data.y, None, simulation.signal]
    )


def test_failed_case_gives_error_row_and_is_retried(tmp_path):
    def measure(case):
        match case.seed:
            case 0:
                return 1.5
            case 1:
                return float((tmp_path / "x").read_text())
            case 2:
                return {}
            case 3:
                return {"seed": 1}
        return object()

    run_sweep = partial(hjb.sweep, MODEL, PENALTY, seeds=range(5), measure=measure, folder=tmp_path)
    table = run_sweep()
    assert list(table["error"].isna()) == [True, False, True, False, False]
    assert table["error"][1].startswith("FileNotFoundError")
    assert "cannot name a column 'seed'" in table["error"][3]
    (tmp_path / "x").write_text("4")
    assert list(run_sweep()["value"][:2]) == [1.5, 4]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"models": []}, "at least one model"),
        ({"penalties": [PENALTY, 3]}, "must be an hjb.Penalty"),
        ({"seeds": 5}, r"range\(10\)"),
        ({"seeds": [0.5]}, "each seed"),
        ({"models": [MODEL] * 2000, "seeds": range(1000)}, "limit is 1,000,000"),
        ({"data": [0, 1, 1]}, "repeats"),
        ({"gird": 32}, "gird is neither an argument"),
        ({"order": 3}, "order must be"),
        ({"executor": 4}, "concurrent.futures.Executor"),
        ({"measure": "upper"}, "must be a function"),
    ],
)
def test_arguments_that_fail_every_case_are_rejected(change, message):
    with pytest.raises(ValueError, match=message):
        hjb.sweep(**{"models": MODEL, "penalties": PENALTY, "data": TIMES, "measure": pytest.fail} | change)


def test_only_new_changed_or_damaged_cases_run_again(tmp_path):
    def run_sweep(
        model=MODEL, penalty=PENALTY, data=TIMES, seeds=(0, 1), measure=lambda case: case.signal, **settings
    ):
        executor = InlineExecutor()
        table = hjb.sweep(
            model, penalty, data, seeds, measure=measure, folder=tmp_path, executor=executor, **settings
        )
        return len(executor.job_sizes), table

    (first_count, table) = run_sweep()
    (second_count, cached_table) = run_sweep(replace(MODEL), data=list(TIMES))
    assert (first_count, second_count) == (2, 0)
    assert_frame_equal(table, cached_table, check_exact=True)
    next(tmp_path.iterdir()).write_bytes(b"PK")
    assert [run_sweep()[0], run_sweep(seeds=[2, 1, 0])[0]] == [1, 1]
    changes = [
        {"model": replace(MODEL, beta=np.nextafter(MODEL.beta, 9))},
        {"model": replace(MODEL, beta=lambda t: 1 + t)},
        {"model": replace(MODEL, beta=lambda t: 2 + t)},
        {"penalty": replace(PENALTY, initial=hjb.SamplePrior(3))},
        {"data": TIMES * 2},
        {"measure": lambda case: -case.signal},
        {"grid": 24},
    ]
    assert [run_sweep(**change)[0] for change in changes] == [2] * len(changes)


SCRIPT = """
import os, signal, sys, time, hjb
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

def measure(case):
    print(case.seed, flush=True)
    if case.seed in {3, "three", "iii"} and not Path("killed").exists():
        while len(list(Path("cases").glob("*.hjb"))) < 3:
            time.sleep(0.01)
        Path("killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return case.seed**2

penalty = hjb.Penalty(hjb.QuadraticCost(1, 1), hjb.SamplePrior(5))
thread = ThreadPoolExecutor(1)
table = hjb.sweep(hjb.Model(), penalty, None, range(5), measure=measure, folder="cases", executor=thread)
print(*table["value"])
"""


@requires_posix
def test_killed_sweep_resumes(tmp_path):
    killed, resumed = (
        subprocess.run(
            [sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True, timeout=300
        )
        for _ in range(2)
    )
    assert (killed.returncode, killed.stdout) == (-signal.SIGKILL, "0\n1\n2\n3\n"), killed.stderr
    assert resumed.stdout == "3\n4\n0 1 4 9 16\n", resumed.stderr


def test_interrupt_returns_at_once_and_cancels_running_solves(interrupt_main_thread):
    interrupt_handled = threading.Event()
    outcomes = []

    def measure(case):
        if case.seed == 0:  # a second interrupt would end the test session
            interrupt_main_thread()
        outcomes.append(interrupt_handled.wait(30 if case.seed == 0 else 0))
        outcomes.append(case.solve())

    with ThreadPoolExecutor(1) as threads:
        with pytest.raises(KeyboardInterrupt):
            hjb.sweep(MODEL, PENALTY, SAMPLES, range(9), measure=measure, executor=threads, grid=32)
        interrupt_handled.set()
        assert threads.submit(hjb.solve, MODEL, PENALTY, SAMPLES, grid=32).result(600).cells == 32
    assert outcomes == [True]
