"""Time batches of κ on one core, on two cores, and on a GPU if there is one."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
from common import format_duration, print_table, time_call, time_warm_calls

import hjb
from hjb.recursive.path_simulation import PathBatch, PathSimulator
from hjb.recursive.payoff import RecursivePayoff
from hjb.solvers.problem import Settings
from hjb.solvers.registry import create_problem

MODEL = hjb.Model(alpha=-0.8, beta=0.7, c=1.3, mean=-0.4, variance=0.6)
PENALTY = hjb.Penalty(hjb.QuadraticCost(9, 14), hjb.SamplePrior(35))
STEP_COUNT = 16


def create_path_job(path_count, cell_count):
    """Return a function of an executor that solves for κ on a recursive expectation's simulated paths."""
    problem = create_problem(MODEL, PENALTY, hjb.ObservedPath([0, 1], [0, 0]), Settings())
    payoff = RecursivePayoff(hjb.identity, observed=False, stopping=False)
    simulator = PathSimulator.from_step_count(problem, payoff, STEP_COUNT, cell_count)
    innovations = np.random.default_rng(0).standard_normal((STEP_COUNT, path_count)) / STEP_COUNT**0.5

    def solve_paths(executor, device="cpu"):
        batch = PathBatch(simulator, path_count, np.random.default_rng(1))
        return batch.advance(innovations, executor=executor, device=device)

    return solve_paths


def run_sweep(executor):
    return hjb.sweep(MODEL, PENALTY, np.linspace(0, 4, 801), range(24), executor=executor)


def time_on_threads(job, thread_count):
    with ThreadPoolExecutor(thread_count) as executor:
        return time_warm_calls(partial(job, executor)).seconds


def iterate_cpu_rows():
    jobs = {
        "2,000 paths on 24²": create_path_job(path_count=2000, cell_count=24),
        "400 paths on 64²": create_path_job(path_count=400, cell_count=64),
        "A sweep of 24": run_sweep,
    }
    for name, job in jobs.items():
        serial_seconds = time_on_threads(job, thread_count=1)
        parallel_seconds = time_on_threads(job, thread_count=2)
        speedup = serial_seconds / parallel_seconds
        yield name, format_duration(serial_seconds), format_duration(parallel_seconds), f"{speedup:.2f}"


def iterate_gpu_rows():
    for path_count, cell_count in ((20_000, 24), (4000, 64)):
        job = create_path_job(path_count, cell_count)
        with ThreadPoolExecutor(1) as executor:
            cpu_seconds = time_call(partial(job, executor)).seconds
        gpu_seconds = time_warm_calls(partial(job, executor=None, device="cuda")).seconds
        yield (
            f"{path_count:,} paths on {cell_count}²",
            format_duration(cpu_seconds),
            format_duration(gpu_seconds),
            f"{cpu_seconds / gpu_seconds:.0f}",
        )


def is_gpu_available():
    return find_spec("numba_cuda") is not None and import_module("numba.cuda").is_available()


def main():
    print_table(("Batch", "One core", "Two cores", "Ratio"), iterate_cpu_rows())
    if is_gpu_available():
        print_table(("Batch", "One core", "GPU", "Ratio"), iterate_gpu_rows())


if __name__ == "__main__":
    main()
