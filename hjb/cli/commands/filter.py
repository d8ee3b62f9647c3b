"""`hjb filter`: robust bands for the signal behind a series."""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import TYPE_CHECKING

from hjb.cli.commands.arguments import SOLVER_SETTING_NAMES, Options, select_options
from hjb.cli.commands.inputs import fit_model, read_input
from hjb.cli.commands.outputs import format_last_time, print_status, resolve_output_paths, write_outputs
from hjb.interface.solve import bands

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def run_command(options: Options) -> None:
    """Fit a model, solve for its bands, and write them as a table and a figure."""
    output_paths = resolve_output_paths(options, "bands")
    series = read_input(options)
    fitted = fit_model(series, options)
    settings = select_options(options, SOLVER_SETTING_NAMES)
    # The solver's kernels release the GIL, so the slow imports for the output overlap with them.
    with ThreadPoolExecutor(1) as executor:
        future_ax = executor.submit(_prepare_figure)
        signal_bands = bands(
            fitted.model, fitted.penalty, fitted.data, times=series.t, progress=True, **settings
        )
    print_status("Solved", signal_bands.result.describe_solver())

    from hjb.plots import plot_bands

    ax = plot_bands(signal_bands, ax=future_ax.result())
    plausible = signal_bands.result.plausible if options["learning"] else {}
    plausible_columns = {f"plausible_{name}": values for name, values in plausible.items()}
    table = signal_bands.to_frame().assign(observed=series.values, **plausible_columns)
    last_row = table.iloc[-1]
    print_status(
        "Latest",
        f"at {format_last_time(series)}: filter {last_row['filter']:.6g}, "
        f"band {last_row['lower']:.6g} to {last_row['upper']:.6g}, minimax {last_row['minimax']:.6g}",
    )
    if plausible:
        last_values = (f"{name.replace('_', ' ')} {values[-1]:.5g}" for name, values in plausible.items())
        print_status("Plausible", ", ".join(last_values))
    write_outputs(table, ax, output_paths)


def _prepare_figure() -> Axes:
    """Import pandas and matplotlib, and return empty axes."""
    import_module("pandas")
    from hjb.plots import new_axes

    ax = new_axes("double", shape=0.45, pyplot=False)
    ax.figure.draw_without_rendering()  # loads the fonts and the backend
    return ax
