"""A command's output files and its status lines."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click
import numpy as np

from bsde._support.atomic_write import write_atomically
from hjb.cli.commands.arguments import Options
from hjb.io.csv_writer import write_csv
from hjb.io.series.reader import FileSeries

if TYPE_CHECKING:
    from pandas import DataFrame

_FIGURE_DPI = 200
_LABEL_WIDTH = 10


class OutputPaths(NamedTuple):
    """The files that a command writes."""

    table: Path
    figure: Path


def resolve_output_paths(options: Options, stem: str) -> OutputPaths:
    """Return the paths of `<stem>.csv` and of the figure, after checking that they can be written.

    This creates nothing, so a command calls it before any work.
    """
    output_directory = options["out"]
    candidates = (output_directory, *output_directory.absolute().parents)
    existing_path = next(path for path in candidates if path.exists())
    if not (existing_path.is_dir() and os.access(existing_path, os.W_OK)):
        raise ValueError(f"{existing_path} is not a writable directory: choose another --out")
    paths = OutputPaths(output_directory / f"{stem}.csv", output_directory / f"{stem}.{options['format']}")
    for path in paths:
        if path.resolve() == options["file"].resolve():
            raise ValueError(f"{path} would replace the input file: choose another --out")
    return paths


def write_outputs(table: DataFrame, axes: Any, paths: OutputPaths) -> None:
    """Write `table` and the figure of `axes`. If either fails, both files keep their previous contents."""
    # Imported here, because `hjb price` never needs matplotlib and `hjb filter` loads it in a thread.
    from hjb.plots import save_figure

    paths.table.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(paths.table) as temporary_path:
        write_csv(table, temporary_path)
        save_figure(axes, paths.figure, dpi=_FIGURE_DPI)
    print_status("Wrote", f"{paths.table} and {paths.figure}")


def format_last_time(series: FileSeries) -> str:
    """Return the time of the last row, as a date if the series has dates."""
    calendar = series.labels.calendar
    if calendar is None:
        return f"{series.t[-1]:.12g}"
    return str(np.datetime_as_string(calendar.convert_to_dates(series.t[-1:])[0], "auto"))


def print_status(label: str, text: str) -> None:
    """Print one line of a command's report, with `text` aligned after `label`."""
    click.echo(f"{label:<{_LABEL_WIDTH}}{text}")
