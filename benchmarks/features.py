"""Time each feature of the Python API on one input, and on an input ten times as large.

Each measurement runs this script again in its own process. `features.py million` instead times the bands of
a million observations.
"""

import json
import math
import resource
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from common import format_duration, get_peak_megabytes, print_table, run_python, time_call

import bsde
import hjb
from bsde import problems

# No default setting was tuned on this model or these penalties.
MODEL = hjb.Model(alpha=-0.35, beta=0.6, c=1.4, mean=1, variance=0.8, level=0.5)
PENALTY = hjb.Penalty(hjb.QuadraticCost(24, 31), hjb.SamplePrior(45))
LEARNING_PENALTY = replace(PENALTY, learning=True)
UNCERTAIN_C_PENALTY = replace(PENALTY, c_weight=300)
CONSTANT_PENALTY = replace(PENALTY, running=hjb.ConstantCost(24, 31), learning=True)
CHAIN_PENALTY = hjb.Penalty(hjb.RateCost(12), hjb.OddsPrior(5))
LARGE_INPUT_FACTOR = 10


class Feature(NamedTuple):
    """One row of the table."""

    unit: str  # what the input's size counts
    size: int  # of the smaller input
    create_job: Callable[[int], Callable[[], object]]  # prepares an input, and returns the function to time


class JobMeasurement(NamedTuple):
    """The time of each call of a job in one process, and that process's peak memory."""

    call_times: list[float]
    peak_megabytes: float

    @property
    def first_seconds(self) -> float:
        return self.call_times[0]

    @property
    def warm_seconds(self) -> float:
        return min(self.call_times[1:])


def simulate_samples(sample_count, model=MODEL):
    return hjb.simulate(model, np.arange(sample_count) / 12, noise_variance=4, seed=7).data


def simulate_path(point_count):
    return hjb.simulate(MODEL, np.arange(point_count) / 250, seed=7).data


def create_band_job(data, model=MODEL, penalty=PENALTY, **settings):
    return partial(hjb.solve, model, penalty, data, track={"signal": hjb.identity}, **settings)


def create_sample_band_job(sample_count, **settings):
    return create_band_job(simulate_samples(sample_count), **settings)


def create_vector_job(sample_count=200, dimension=10):
    identity = np.eye(dimension)
    alpha = -0.6 * identity + 0.2 * np.eye(dimension, k=1)
    model = hjb.VectorModel(alpha, beta=identity, c=identity, mean=np.ones(dimension), variance=identity)
    data = simulate_samples(sample_count, model)
    return create_band_job(data, model, times=data.t[-1])


def create_regime_job(sample_count, levels):
    chain = hjb.Chain(0.3, levels)
    return create_band_job(simulate_samples(sample_count, chain), chain, CHAIN_PENALTY)


def create_worst_case_job(sample_count):
    return hjb.solve(MODEL, PENALTY, simulate_samples(sample_count)).worst_case


def create_online_job(sample_count):
    data = simulate_samples(sample_count)

    def filter_online():
        online_filter = hjb.Online(MODEL, PENALTY, data.noise_variance)
        return [online_filter.update(t, y).upper() for t, y in zip(data.t, data.y, strict=True)]

    return filter_online


def create_serialization_job(sample_count):
    result = hjb.solve(MODEL, PENALTY, simulate_samples(sample_count))

    def save_and_load():
        hjb.save(result, "result.hjb")
        return hjb.load("result.hjb")

    return save_and_load


def create_read_series_job(row_count):
    table = np.column_stack([np.arange(row_count), simulate_samples(row_count).y])
    np.savetxt("series.csv", table, fmt="%.8g", delimiter=",", header="t,y", comments="")
    return partial(hjb.read_series, "series.csv")


def create_figure_job(sample_count):
    bands = hjb.bands(MODEL, PENALTY, simulate_samples(sample_count))
    return lambda: hjb.plots.save_figure(hjb.plots.plot_bands(bands), "bands.pdf")


def create_convergence_job(point_count):
    return partial(hjb.converge, MODEL, PENALTY, simulate_path(point_count), "grid", [24, 32, 48])


def evaluate_eikonal_hamiltonian(t, x, y, p, q):
    return math.sqrt(p * p + q * q)


def create_evolve_job(duration):
    axes = [hjb.Axis(0, 2 * math.pi, 200, "periodic")] * 2
    problem = hjb.HamiltonJacobi(evaluate_eikonal_hamiltonian, lambda x, y: np.cos(x) * np.sin(y), axes)
    return partial(hjb.evolve, problem, duration)


def create_sweep_job(case_count):
    return partial(hjb.sweep, MODEL, PENALTY, np.arange(500) / 250, range(case_count))


def create_recursive_job(path_count):
    return partial(hjb.recursive_expectation, MODEL, PENALTY, paths=path_count)


def create_bsde_job(dimension=100, step_count=8, path_count=4000):
    return partial(bsde.solve, problems.allen_cahn(dimension).problem, steps=step_count, paths=path_count)


FEATURES = {
    "`kalman_filter`": Feature(
        "samples", 100_000, lambda size: partial(hjb.kalman_filter, MODEL, simulate_samples(size))
    ),
    "`fit`": Feature("samples", 10_000, lambda size: partial(hjb.fit, simulate_samples(size))),
    "Bands, samples": Feature("samples", 1000, create_sample_band_job),
    "Bands, a path": Feature("points", 5000, lambda size: create_band_job(simulate_path(size))),
    "Bands, quadratic": Feature("samples", 5000, partial(create_sample_band_job, method="quadratic")),
    "Bands, direct": Feature("samples", 30, partial(create_sample_band_job, method="direct")),
    "Learning": Feature("samples", 200, partial(create_sample_band_job, penalty=LEARNING_PENALTY)),
    "Uncertain c": Feature("samples", 100, partial(create_sample_band_job, penalty=UNCERTAIN_C_PENALTY)),
    "Constant parameters": Feature("samples", 200, partial(create_sample_band_job, penalty=CONSTANT_PENALTY)),
    "Two regimes": Feature("samples", 500, partial(create_regime_job, levels=[0, 3])),
    "Three regimes": Feature("samples", 30, partial(create_regime_job, levels=[0, 3, 5])),
    "One band in ten dimensions": Feature("samples", 200, create_vector_job),
    "One band of a vector": Feature("dimensions", 2, lambda size: create_vector_job(dimension=size)),
    "`worst_case`": Feature("samples", 100, create_worst_case_job),
    "`Online`": Feature("samples", 200, create_online_job),
    "`save` and `load`": Feature("samples", 500, create_serialization_job),
    "`read_series`": Feature("rows", 50_000, create_read_series_job),
    "A figure of bands": Feature("samples", 500, create_figure_job),
    "`converge`": Feature("points", 200, create_convergence_job),
    "`evolve` on 200²": Feature("units of time", 2, create_evolve_job),
    "`sweep`": Feature("cases", 10, create_sweep_job),
    "Recursive expectation": Feature("paths", 500, create_recursive_job),
    "`bsde`, by dimension": Feature("dimensions", 100, lambda size: create_bsde_job(dimension=size)),
    "`bsde`, by steps": Feature("steps", 8, lambda size: create_bsde_job(step_count=size)),
    "`bsde`, by paths": Feature("paths", 4000, lambda size: create_bsde_job(path_count=size)),
}


def print_call_times(name, size, call_count):
    """Call the job of the feature `name` in this process, and print the time of each call as a JSON list."""
    job = FEATURES[name].create_job(size)
    print(json.dumps([time_call(job).seconds for _ in range(call_count)]))


def measure_in_subprocess(name, size, directory, *, call_count):
    """Run `print_call_times` with `directory` as both the working directory and Numba's cache."""
    run = run_python(__file__, name, size, call_count, working_directory=directory, NUMBA_CACHE_DIR=directory)
    return JobMeasurement(json.loads(run.stdout), run.peak_megabytes)


def iterate_feature_rows(directory):
    for name, feature in FEATURES.items():
        # The first process compiles, so its peak memory is not reported.
        cold = measure_in_subprocess(name, feature.size, directory, call_count=1)
        small = measure_in_subprocess(name, feature.size, directory, call_count=3)
        large = measure_in_subprocess(name, LARGE_INPUT_FACTOR * feature.size, directory, call_count=2)
        yield (
            name,
            f"{feature.size:,} {feature.unit}",
            format_duration(cold.first_seconds),
            format_duration(small.warm_seconds),
            format_duration(large.warm_seconds),
            f"{large.warm_seconds / small.warm_seconds:.1f}",
            f"{small.peak_megabytes:.0f}, {large.peak_megabytes:.0f} MB",
        )


def iterate_million_rows():
    simulators = {
        "A path, 250 points in a unit of time": simulate_path,
        "Samples, 12 in a unit": simulate_samples,
    }
    for name, simulate_data in simulators.items():
        result, seconds = time_call(create_band_job(simulate_data(1_000_000)))
        peak_megabytes = get_peak_megabytes(resource.getrusage(resource.RUSAGE_SELF))
        yield name, f"{result.cells}²", format_duration(seconds), f"{peak_megabytes:.0f} MB"
        del result  # so that it does not add to the next row's peak memory


def main():
    match sys.argv[1:]:
        case []:
            header = ("Feature", "Input", "First call", "Warm", "Ten times the input", "Ratio", "Peak memory")
            with tempfile.TemporaryDirectory() as directory:
                print_table(header, iterate_feature_rows(directory))
        case ["million"]:
            print_table(("Data", "Finest grid", "Time", "Peak memory so far"), iterate_million_rows())
        case [name, size, call_count]:
            print_call_times(name, int(size), int(call_count))
        case _:
            sys.exit("usage: features.py [million | FEATURE SIZE CALL_COUNT]")


if __name__ == "__main__":
    main()
