"""Every export and every figure of every type of result gives a value or an `UnsupportedError`."""

import math
import pickle
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt

import bsde
import hjb
from hjb import plots
from hjb.recursive.results import Trajectory

MODEL = hjb.Model(alpha=-0.5, beta=1, mean=0.5)
PENALTY = hjb.Penalty(hjb.QuadraticCost(20, 20), hjb.SamplePrior(50))
CONSTANT = replace(PENALTY, running=hjb.ConstantCost(30, 30))
SAMPLES = hjb.Samples([0, 0.2], [0.3, 0.9], 2)
DATED = hjb.Samples(pd.Series(SAMPLES.y, pd.date_range("2020", periods=2, freq="QS")), noise_variance=2)
PATH = hjb.ObservedPath([0, 0.1, 0.2], [0, 0.2, 0.1])
VECTOR_MODEL = hjb.VectorModel(alpha=[[-0.5, 0.2], [0, -0.5]], c=[[1, 0]])
VECTOR_SAMPLES = hjb.VectorSamples(SAMPLES.t, SAMPLES.y[:, None], 2)
CHAIN_PENALTY = hjb.Penalty(hjb.RateCost(5), hjb.OddsPrior(5))


def compute_transport_hamiltonian(t, x, p):
    return p


def compute_zero_driver(t, x, y, z):
    return 0 * y


def compute_first_coordinate(x):
    return x[:, 0]


BSDE = bsde.Problem(bsde.Brownian(0.0, 1.0), 1.0, compute_zero_driver, compute_first_coordinate)


def solve(penalty=PENALTY, data=SAMPLES, model=MODEL, **settings):
    return hjb.solve(model, penalty, data, times=data.t[-1], **settings)


def solve_refined():
    """β = 0 is affordable, so the grid converges slowly."""
    result = solve(
        hjb.Penalty(hjb.QuadraticCost(20, 0.5), hjb.SamplePrior(500)), hjb.Samples([0, 1], [0, 1], 1)
    )
    assert "trajector" in repr(result)
    return result


def update_online():
    online = hjb.Online(MODEL, PENALTY, noise_variance=2, grid=24)
    online.update(SAMPLES.t[0], SAMPLES.y[0])
    return online.update(SAMPLES.t[1], SAMPLES.y[1])


VARIANTS = {
    "grid": lambda: solve(grid=24, track={"call": hjb.call(0)}),
    "dates": lambda: solve(data=DATED, grid=24),
    "path": lambda: solve(data=PATH, order=1, grid=24),
    "refined": solve_refined,
    "direct": lambda: solve(method="direct"),
    "quadratic": lambda: solve(method="quadratic"),
    "learning": lambda: solve(replace(PENALTY, learning=True), grid=24),
    "uncertain c": lambda: solve(replace(PENALTY, c_weight=50), grid=24),
    "known parameters": lambda: solve(
        hjb.Penalty(hjb.QuadraticCost(math.inf, math.inf), hjb.SamplePrior(math.inf))
    ),
    "constant": lambda: solve(CONSTANT),
    "constant with learning": lambda: solve(replace(CONSTANT, learning=True)),
    "box": lambda: hjb.solve_on_box(MODEL, PENALTY, PATH, ((-0.6, 1.8), (0.3, 2.4)), cells=41, times=0.2),
    "vector": lambda: solve(model=VECTOR_MODEL, data=VECTOR_SAMPLES),
    "two regimes": lambda: solve(CHAIN_PENALTY, model=hjb.Chain(0.5, [0, 1]), grid=32),
    "three regimes": lambda: solve(CHAIN_PENALTY, model=hjb.Chain(0.5, [0, 1, 2]), grid=32),
    "events": lambda: solve(CHAIN_PENALTY, hjb.Events([0.1], 0, 0.2), hjb.Chain(0.5, [1, 3]), grid=32),
    "bands": lambda: hjb.bands(MODEL, PENALTY, DATED, hjb.call(0), grid=24, track={"put": hjb.put(0)}),
    "online": update_online,
    "forecast": lambda: solve(grid=24).at(0.2).forecast(0.4),
    "price": lambda: hjb.recursive_expectation(
        MODEL, PENALTY, hjb.call(0.5), 0.2, steps=2, paths=256, method="quadratic"
    ),
    "study": lambda: hjb.converge(MODEL, PENALTY, PATH, "grid", [16, 24], points=50),
    "evolution": lambda: hjb.evolve(
        hjb.HamiltonJacobi(compute_transport_hamiltonian, lambda x: x * x, hjb.Axis(0, 1, 9)), 0.1
    ),
    "bsde": lambda: bsde.solve(BSDE, steps=2, paths=256, regressor=None),
    "fit": lambda: hjb.fit(SAMPLES, alpha=-0.5, beta=1, level=0, noise_variance=2),
    "filtered": lambda: hjb.kalman_filter(MODEL, DATED),
    "filtered vector": lambda: hjb.kalman_filter(VECTOR_MODEL, VECTOR_SAMPLES),
    "filtered regimes": lambda: hjb.wonham_filter(hjb.Chain(0.5, [0, 1]), SAMPLES),
    "simulation": lambda: hjb.simulate(VECTOR_MODEL, [0, 1], seed=0),
}


@cache
def create_results(variant):
    """Return the variant's result, and the results that derive from it."""
    results = [VARIANTS[variant]()]
    if isinstance(results[0], hjb.Result):
        results.append(results[0].at(results[0].times[-1]))
    if isinstance(results[-1], hjb.State):
        with suppress(hjb.UnsupportedError):
            results.append(results[-1].worst_case())
    if isinstance(results[0], hjb.Price):
        results.append(results[0].along(PATH))
    return results


def export_csv(result, directory):
    frame = result.to_frame()
    hjb.write_csv(frame, directory / "table.csv")
    assert pd.read_csv(directory / "table.csv").shape == frame.shape
    return len(frame) > 0


def is_equivalent(copy, result):
    if hasattr(result, "to_frame"):
        pd.testing.assert_frame_equal(copy.to_frame(), result.to_frame())
    return type(copy) is type(result) and len(repr(copy)) > 0


def save_and_load(result, directory):
    if isinstance(result, bsde.Solution):
        with pytest.raises(hjb.UnsupportedError, match=r"use bsde\.save"):
            hjb.save(result, directory / "result.hjb")
        bsde.save(result, directory / "result.bsde")
        return bsde.load(directory / "result.bsde", BSDE)
    hjb.save(result, directory / "result.hjb")
    return hjb.load(directory / "result.hjb")


def save_animation(result, directory):
    plots.animate_kappa(result, directory / "kappa.gif", dpi=20)
    return (directory / "kappa.gif").stat().st_size > 0


def has_content(axes):
    return all(ax.has_data() for ax in np.ravel(axes))


def create_plot_check(function, *arguments):
    return lambda result, _: has_content(function(result, *arguments))


# By name: the types that an operation takes, and a function of a result and a directory that returns true.
EXPORTS = {
    "repr": (object, lambda result, _: " at 0x" not in repr(result)),
    "csv": (object, export_csv),
    "save": (object, lambda result, directory: is_equivalent(save_and_load(result, directory), result)),
    "pickle": (object, lambda result, _: is_equivalent(pickle.loads(pickle.dumps(result)), result)),
    "surface": (hjb.State, lambda state, _: state.surface.values.size > 0),
    "latex": (hjb.Study, lambda study, directory: len(study.save(directory)) == 3),
}
FIGURES = {
    "animate_kappa": (hjb.Result, save_animation),
    "plot_bands": (hjb.Result | hjb.Bands, create_plot_check(plots.plot_bands)),
    "plot_cells": (hjb.State, create_plot_check(plots.plot_cells)),
    "plot_convergence": (hjb.Study, create_plot_check(plots.plot_convergence)),
    "plot_driver": (hjb.State, create_plot_check(plots.plot_driver)),
    "plot_evolution": (hjb.Result, create_plot_check(plots.plot_evolution)),
    "plot_kappa": (hjb.State, create_plot_check(plots.plot_kappa)),
    "plot_kappa_surface": (hjb.State, create_plot_check(plots.plot_kappa_surface, "w")),
    "plot_learning_curves": (bsde.Solution, create_plot_check(plots.plot_learning_curves)),
    "plot_profile": (hjb.State, create_plot_check(plots.plot_profile)),
    "plot_regimes": (hjb.Result, create_plot_check(plots.plot_regimes)),
    "plot_solution": (bsde.Solution, create_plot_check(plots.plot_solution, BSDE)),
    "plot_trajectories": (Trajectory, create_plot_check(plots.plot_trajectories)),
    "plot_worst_case": (hjb.WorstCase, create_plot_check(plots.plot_worst_case)),
}


def test_figure_table_lists_every_plot_function():
    assert set(FIGURES) == set(plots.__all__) - {"new_axes", "save_figure"}


@pytest.mark.parametrize("variant", VARIANTS)
def test_exports_and_figures_succeed_or_are_unsupported(variant, tmp_path, subtests):
    for result in create_results(variant):
        for name, (accepted_types, operation) in (EXPORTS | FIGURES).items():
            if not isinstance(result, accepted_types):
                continue
            # The general exports have no exceptions.
            allowed_errors = () if accepted_types is object else (hjb.UnsupportedError,)
            with subtests.test(f"{name} of {type(result).__name__}"), suppress(*allowed_errors):
                assert operation(result, tmp_path)
            plt.close("all")


def test_pickled_price_keeps_its_payoff_function():
    price = hjb.recursive_expectation(
        MODEL, PENALTY, lambda x: x, 0.2, steps=2, paths=256, method="quadratic"
    )
    copy = pickle.loads(pickle.dumps(price))
    assert copy.along(PATH).value == pytest.approx(price.along(PATH).value)
    assert copy.lower.value == pytest.approx(price.lower.value)


def test_profile_of_two_regimes_is_kappa():
    state = create_results("two regimes")[1]
    probability, plotted = plots.plot_profile(state, plots.new_axes(pyplot=False)).lines[0].get_data()
    assert plotted[1:-1] == pytest.approx(state.kappa(probability[1:-1]))
