"""Regenerate the figures: `python figures/make.py [NAME ...] [--format pdf] [--out DIRECTORY]`.

To add a figure, write a function `draw_NAME` that returns its axes, and decorate it with `@register_figure`.
"""

import argparse
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import coverage_study
import matplotlib.pyplot as plt
import numpy as np

import bsde
import bsde.problems
import hjb
from hjb import plots
from hjb.plots.style import add_legend

FIGURES: dict[str, Callable[[], Any]] = {}
ANIMATION_NAME = "animation"

MODEL = hjb.Model(alpha=-0.5, beta=1, c=1, mean=0.5, variance=1)
PENALTY = hjb.Penalty(hjb.QuadraticCost(alpha_weight=5, beta_weight=10), hjb.SamplePrior(size=20))
END_TIME = 2.0
PATH = hjb.simulate(MODEL, np.linspace(0, END_TIME, 401), seed=0).data


def register_figure(draw_figure: Callable[[], Any]) -> Callable[[], Any]:
    """Add a function `draw_NAME` to `FIGURES`. NAME is also the stem of the figure's file."""
    FIGURES[draw_figure.__name__.removeprefix("draw_")] = draw_figure
    return draw_figure


@cache
def solve_example() -> hjb.Result:
    return hjb.solve(MODEL, PENALTY, PATH, tolerance=2e-4)


def compute_fitted_bands(series_name: str) -> hjb.Bands:
    fit = hjb.fit(hjb.read_series(f"example:{series_name}").data)
    return hjb.bands(fit.model, fit.penalty, fit.data)


@register_figure
def draw_nile() -> Any:
    return plots.plot_bands(compute_fitted_bands("nile"))


@register_figure
def draw_inflation() -> Any:
    return plots.plot_bands(compute_fitted_bands("us_inflation"))


@register_figure
def draw_contours() -> Any:
    axes = plots.new_axes("double", rows=1, columns=2, shape=0.85)
    for ax, coordinates in zip(axes, ("filter", "w"), strict=True):
        plots.plot_kappa(solve_example().at(END_TIME), coordinates, ax)
    return axes


@register_figure
def draw_surfaces() -> Any:
    axes = plots.new_axes("double", rows=1, columns=2, shape=0.85, subplot_kw={"projection": "3d"})
    for ax, coordinates in zip(axes, ("filter", "w"), strict=True):
        plots.plot_kappa_surface(solve_example().at(END_TIME), coordinates, ax)
    return axes


@register_figure
def draw_evolution() -> Any:
    return plots.plot_evolution(solve_example(), [0, 0.25, 1, 2])


@register_figure
def draw_profile() -> Any:
    axes = plots.new_axes("double", rows=1, columns=2, shape=0.7)
    profile_ax, driver_ax = axes
    times = (0.25, 1, 2)
    exponents = (math.inf, 4, 2)
    for time in times:
        plots.plot_profile(solve_example().at(time), profile_ax)
    for exponent in exponents:
        penalty = replace(PENALTY, k=1, exponent=exponent)
        state = hjb.solve(MODEL, penalty, PATH, times=END_TIME).at(END_TIME)
        plots.plot_driver(state, np.linspace(-4, 4, 201), driver_ax)
    time_labels = [f"t = {time:g}" for time in times]
    exponent_labels = [f"exponent {exponent:g}".replace("inf", "∞") for exponent in exponents]
    add_legend(profile_ax, profile_ax.lines, time_labels)
    add_legend(driver_ax, driver_ax.lines, exponent_labels)
    return axes


@register_figure
def draw_worst() -> Any:
    state = solve_example().at(END_TIME)
    return plots.plot_worst_case([state.worst_case(side="upper"), state.worst_case(side="lower")], MODEL)


@register_figure
def draw_price() -> Any:
    price = hjb.recursive_expectation(MODEL, PENALTY, hjb.call(0), horizon=1.0, steps=24, paths=2000)
    paths = (hjb.simulate(MODEL, np.linspace(0, 1, 241), seed=seed).data for seed in range(3))
    return plots.plot_trajectories([price.along(path) for path in paths])


@register_figure
def draw_bsde_paths() -> Any:
    problem = bsde.problems.bergman().problem
    solution = bsde.solve(problem, steps=30, paths=10_000, seed=0)
    return plots.plot_solution(solution, problem, paths=3)


@register_figure
def draw_learning_curves() -> Any:
    """Plot the learning curves of the plain method, in which the trees do all the fitting."""
    problem = bsde.problems.bergman().problem
    trees = bsde.BoostedTrees(rounds=30, early_stopping_rounds=10)
    solution = bsde.solve(problem, steps=8, paths=4000, regressor=trees, method=bsde.PLAIN, seed=0)
    return plots.plot_learning_curves(solution)


@register_figure
def draw_convergence() -> Any:
    # Infinite weights fix α and β.
    penalty = replace(PENALTY, running=hjb.QuadraticCost(math.inf, math.inf))
    path = hjb.ObservedPath([0, 0.4, 0.8], [0, 1.5, 1])
    cell_counts_by_order = {1: [32, 64, 128, 256, 512], 5: [32, 48, 64, 96, 128, 192]}
    axes = plots.new_axes("double", rows=1, columns=2, shape=0.9)
    for ax, (order, cell_counts) in zip(axes, cell_counts_by_order.items(), strict=True):
        hjb.converge(MODEL, penalty, path, "grid", cell_counts, scheme="upwind", order=order).plot(ax)
        ax.set_xlabel(f"cells, at order {order}")
    return axes


@register_figure
def draw_bsde_convergence() -> Any:
    axes = plots.new_axes("double", rows=1, columns=2, shape=0.8)
    steps_ax, paths_ax = axes
    benchmark = bsde.problems.bergman()
    settings: dict[str, Any] = {"regressor": None, "seeds": range(8)}
    hjb.converge_bsde(benchmark, "steps", [2, 4, 8, 16], theta=(1, 1, 1), **settings).plot(steps_ax)
    hjb.converge_bsde(benchmark, "paths", steps=16, **settings).plot(paths_ax)
    return axes


@register_figure
def draw_regimes() -> Any:
    data = hjb.read_series("example:nile").data.with_noise(125**2)
    penalty = hjb.Penalty(hjb.RateCost(1), hjb.OddsPrior(1))
    return plots.plot_regimes(hjb.solve(hjb.Chain(0.01, [1100, 850]), penalty, data))


@register_figure
def draw_cells() -> Any:
    return plots.plot_cells(hjb.solve(MODEL, PENALTY, PATH, grid=32).at(END_TIME))


@register_figure
def draw_coverage() -> Any:
    table = coverage_study.run_study()
    print(table.round(2).to_string())
    return coverage_study.plot_study(table)


def write_figure(name: str, output_directory: Path, file_format: str) -> Path:
    """Draw and save the figure `name`, and return its path. The animation is always a GIF."""
    if name == ANIMATION_NAME:
        path = output_directory / f"{name}.gif"
        plots.animate_kappa(solve_example(), path, frames=41)
    else:
        path = output_directory / f"{name}.{file_format}"
        plots.save_figure(FIGURES[name](), path, dpi=200)
        plt.close("all")
    return path


def main() -> None:
    all_names = [*FIGURES, ANIMATION_NAME]
    parser = argparse.ArgumentParser(description="Regenerate the figures.")
    parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(all_names)}")
    parser.add_argument("--format", choices=["png", "pdf", "svg"], default="png")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent, metavar="DIRECTORY")
    options = parser.parse_args()
    for name in options.names:
        if name not in all_names:
            parser.error(f"unknown figure {name!r}: choose from {', '.join(all_names)}")
    options.out.mkdir(parents=True, exist_ok=True)
    plt.switch_backend("agg")
    for name in options.names or all_names:
        print(write_figure(name, options.out, options.format))


if __name__ == "__main__":
    main()
