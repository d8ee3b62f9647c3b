"""Measure how often each variant's band contains the true filter when the reference model is wrong."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

import hjb
from hjb import plots
from hjb.plots.style import add_legend, get_line_style

SEEDS = range(20)
TIMES = np.arange(120) / 2
EVALUATION_TIMES = TIMES[60::4]  # in the second half, where the data dominate the prior

SCALAR_MODEL = hjb.Model(alpha=-0.5, beta=1)
VECTOR_MODEL = hjb.VectorModel([[-0.5, 0.3], [0, -0.5]], c=[[1, 0], [1, 1]])
CHAIN_MODEL = hjb.Chain(0.2, [-1, 1])
VARYING_PENALTY = hjb.Penalty(hjb.QuadraticCost(15, 15), hjb.SamplePrior(20))
# A deviation costs the same as under `VARYING_PENALTY` over one time constant of the filter, which is 2/3.
CONSTANT_PENALTY = replace(VARYING_PENALTY, running=hjb.ConstantCost(10, 10))
# The reference model and the penalty of each variant.
VARIANTS = {
    "varying": (SCALAR_MODEL, VARYING_PENALTY),
    "varying, learning": (SCALAR_MODEL, replace(VARYING_PENALTY, learning=True)),
    "varying, uncertain c": (SCALAR_MODEL, replace(VARYING_PENALTY, c_weight=30)),
    "constant": (SCALAR_MODEL, CONSTANT_PENALTY),
    "constant, learning": (SCALAR_MODEL, replace(CONSTANT_PENALTY, learning=True)),
    "vector": (VECTOR_MODEL, VARYING_PENALTY),
    "chain": (CHAIN_MODEL, hjb.Penalty(hjb.RateCost(2), hjb.OddsPrior(1))),
}
SQUARE_WAVE = np.where(TIMES // 10 % 2, 1, -1)
# Each scenario maps the reference models to which it applies to their true models.
SCENARIOS: dict[str, dict[Any, Any]] = {
    "a little wrong": {
        SCALAR_MODEL: replace(SCALAR_MODEL, alpha=-0.3, beta=1.3),
        VECTOR_MODEL: replace(VECTOR_MODEL, alpha=VECTOR_MODEL.alpha + 0.2 * np.eye(2), beta=1.3),
        CHAIN_MODEL: hjb.Chain(0.3, CHAIN_MODEL.levels),
    },
    "far wrong": {
        SCALAR_MODEL: replace(SCALAR_MODEL, alpha=-0.1, beta=2),
        VECTOR_MODEL: replace(VECTOR_MODEL, alpha=VECTOR_MODEL.alpha + 0.4 * np.eye(2), beta=2),
        CHAIN_MODEL: hjb.Chain(0.8, CHAIN_MODEL.levels),
    },
    "switching α and β": {
        SCALAR_MODEL: replace(
            SCALAR_MODEL,
            alpha=hjb.Piecewise(TIMES, -0.5 + 0.3 * SQUARE_WAVE),
            beta=hjb.Piecewise(TIMES, 1 + 0.4 * SQUARE_WAVE),
        )
    },
    "switching c": {SCALAR_MODEL: replace(SCALAR_MODEL, c=hjb.Piecewise(TIMES, 1 + 0.3 * SQUARE_WAVE))},
}

METRIC_LABELS = {
    "coverage": "coverage of the true filter",
    "width": "width, in standard deviations",
}
SCENARIO_MARKERS = "os^D"
SCENARIO_SPACING = 0.16  # between the markers of one variant, as a fraction of a row's height


def compute_true_filter(true_model: Any, data: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance of the signal, or of its first component, at `EVALUATION_TIMES`."""
    if isinstance(true_model, hjb.Chain):
        probabilities = hjb.wonham_filter(true_model, data, EVALUATION_TIMES).probabilities
        mean = probabilities @ true_model.levels
        return mean, probabilities @ true_model.levels**2 - mean**2
    filtered = hjb.kalman_filter(true_model, data, EVALUATION_TIMES)
    time_count = len(EVALUATION_TIMES)
    return filtered.mean.reshape(time_count, -1)[:, 0], filtered.variance.reshape(time_count, -1)[:, 0]


def run_trial(model: Any, penalty: hjb.Penalty, true_model: Any, seed: int) -> dict[str, float]:
    """Return the band's coverage on one series, and its width in the true filter's standard deviations."""
    data = hjb.simulate(true_model, TIMES, noise_variance=1, seed=seed).data
    result = hjb.solve(model, penalty, data, times=EVALUATION_TIMES, tolerance=0.01)
    lower = result.lower()
    upper = result.upper()
    true_mean, true_variance = compute_true_filter(true_model, data)
    return {
        "coverage": np.mean((lower <= true_mean) & (true_mean <= upper)),
        "width": np.mean(upper - lower) / np.sqrt(true_variance.mean()),
    }


def run_study() -> pd.DataFrame:
    """Return the mean of each metric over the seeds and its standard error, by scenario and variant."""
    rows = [
        {"scenario": scenario, "variant": variant, **run_trial(model, penalty, true_models[model], seed)}
        for scenario, true_models in SCENARIOS.items()
        for variant, (model, penalty) in VARIANTS.items()
        if model in true_models
        for seed in SEEDS
    ]
    return pd.DataFrame(rows).groupby(["scenario", "variant"], sort=False).agg(["mean", "sem"])


def plot_study(table: pd.DataFrame) -> Any:
    """Plot the table of `run_study`, with one panel per metric and error bars of two standard errors."""
    axes = plots.new_axes("double", rows=1, columns=2, shape=0.8, sharey=True)
    variant_names = list(VARIANTS)
    for ax, (metric, label) in zip(axes, METRIC_LABELS.items(), strict=True):
        for index, (scenario, marker) in enumerate(zip(SCENARIOS, SCENARIO_MARKERS, strict=True)):
            statistics = table.loc[scenario, metric]
            offset = SCENARIO_SPACING * (index - (len(SCENARIOS) - 1) / 2)
            ax.errorbar(
                statistics["mean"],
                [variant_names.index(variant) + offset for variant in statistics.index],
                xerr=2 * statistics["sem"],
                color=get_line_style(index)["color"],
                marker=marker,
                markersize=3.5,
                linestyle="none",
                elinewidth=0.7,
            )
        for row in range(0, len(VARIANTS), 2):
            ax.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0)
        ax.set(xlabel=label, xlim=(0, None), ylim=(len(VARIANTS) - 0.5, -0.5))
        ax.set_yticks(range(len(VARIANTS)), variant_names)
    marker_lines = [container.lines[0] for container in axes[0].containers]
    add_legend(axes[0], marker_lines, list(SCENARIOS), max_column_count=2)
    return axes
