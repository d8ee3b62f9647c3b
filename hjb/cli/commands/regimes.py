"""`hjb regimes`: robust probabilities for the regimes of a hidden Markov chain."""

import numpy as np

from hjb.cli.commands.arguments import SOLVER_SETTING_NAMES, Options, select_options
from hjb.cli.commands.inputs import read_input
from hjb.cli.commands.outputs import format_last_time, print_status, resolve_output_paths, write_outputs
from hjb.data.base import Observations
from hjb.data.events import Events
from hjb.interface.solve import solve
from hjb.io.series.reader import FileSeries
from hjb.models.markov_chain import Chain, OddsPrior, RateCost
from hjb.models.penalty import Penalty
from hjb.plots import new_axes, plot_regimes
from hjb.solvers.regimes.indicator import regime


def run_command(options: Options) -> None:
    """Solve for the band of each regime's probability, and write the bands as a table and a figure."""
    output_paths = resolve_output_paths(options, "regimes")
    chain = _build_chain(options)
    penalty = Penalty(
        RateCost(options["rate_weight"]),
        OddsPrior(options["odds_weight"]),
        **select_options(options, ("k", "exponent", "cutoff")),
    )
    series = read_input(options)
    data = _build_observations(series, options)

    regime_count = len(chain.levels)
    indicators = {f"regime_{index}": regime(index) for index in range(regime_count)}
    settings = select_options(options, SOLVER_SETTING_NAMES)
    result = solve(chain, penalty, data, times=series.t, track=indicators, progress=True, **settings)
    print_status("Solved", result.describe_solver())

    probabilities = {name: result.classical(name) for name in indicators}
    table = result.to_frame().assign(**probabilities, observed=series.values)
    last_row = table.iloc[-1]
    for name, level in zip(indicators, chain.levels, strict=True):
        print_status(
            "Latest",
            f"at {format_last_time(series)}: level {level:g} has probability {last_row[name]:.4g}, "
            f"band {last_row[f'{name}_lower']:.4g} to {last_row[f'{name}_upper']:.4g}",
        )
    axes = new_axes("double", rows=regime_count, shape=0.24, sharex=True, pyplot=False)
    write_outputs(table, plot_regimes(result, axes), output_paths)


def _build_chain(options: Options) -> Chain:
    regime_count = len(options["levels"])
    rate_values = options["rates"]
    if len(rate_values) == 1:
        rates = rate_values[0]
    elif len(rate_values) == regime_count**2:
        rates = np.reshape(rate_values, (regime_count, regime_count))
    else:
        raise ValueError(
            f"--rates takes one number, or {regime_count**2} for {regime_count} levels, "
            f"not {len(rate_values)}"
        )
    return Chain(rates, options["levels"], options["probabilities"])


def _build_observations(series: FileSeries, options: Options) -> Observations:
    noise_variance = options["noise_variance"]
    if options["counts"]:
        if noise_variance is not None or series.kind != "samples":
            raise ValueError("--counts takes neither --noise-variance nor --kind")
        return Events.from_counts(series.t, series.values, series.labels)
    if noise_variance is not None:
        return series.data.with_noise(noise_variance)
    if series.kind == "samples":
        raise ValueError("samples need --noise-variance. If the values count events, use --counts")
    return series.data
