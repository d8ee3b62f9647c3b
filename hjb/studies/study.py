"""The result of a convergence study, as numbers, a table and a plot."""

import math
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bsde._support.atomic_write import FilePath, write_atomically
from hjb.io.csv_writer import write_csv
from hjb.studies import latex
from hjb.typing import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

_LATEX_NORM_NAMES = {"L1": "$L^1$", "L2": "$L^2$", "Linf": r"$L^\infty$"}
_MEASURES_PER_BLOCK = 3  # with an error and an order each, they fill the width of a page
_CAPTION_WIDTH = 100


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The errors of a sequence of solves, which should decrease as `sizes` increase.

    Attributes:
        refined: What the sizes count, such as "cells".
        sizes: The size of each solve, in ascending order.
        errors: The error of each solve, by the name of the measure.
        seconds: The time of each solve, without compilation.
        against: The type of reference solution: "exact", "direct" or "fine".
        caption: A sentence that says what was solved, what was measured, and against which reference.
    """

    refined: str
    sizes: Array
    errors: Mapping[str, Array]
    seconds: Array
    against: str
    caption: str

    @property
    def orders(self) -> dict[str, Array]:
        """The `p` of `error ∝ size⁻ᵖ` from the row before; NaN in the first row and next to a zero error."""
        log_size_ratios = np.diff(np.log(self.sizes))
        return {
            name: np.append(np.nan, -np.diff(_compute_log_errors(errors)) / log_size_ratios)
            for name, errors in self.errors.items()
        }

    @property
    def fitted_orders(self) -> dict[str, float]:
        """The `p` of `error ∝ size⁻ᵖ` by least squares over all rows."""
        log_sizes = np.log(self.sizes)
        return {
            name: _fit_slope(log_sizes, -_compute_log_errors(errors)) for name, errors in self.errors.items()
        }

    def to_frame(self) -> DataFrame:
        """Convert the study to a table.

        Returns:
            A row for each solve, with its size, each error and its order, `seconds` and `against`. The
            caption is in `attrs["caption"]`.
        """
        from pandas import DataFrame

        orders = self.orders
        columns = {self.refined: self.sizes}
        for name, errors in self.errors.items():
            columns |= {name: errors, f"{name} order": orders[name]}
        frame = DataFrame(columns | {"seconds": self.seconds, "against": self.against})
        frame.attrs["caption"] = self.caption
        return frame

    def to_latex(self) -> str:
        """Format the study for LaTeX.

        Returns:
            A `table` environment with its caption, which needs only the package booktabs.
        """
        orders = self.orders
        columns = []
        for name, errors in self.errors.items():
            heading = _LATEX_NORM_NAMES.get(name) or latex.format_heading(name)
            columns.append([heading, *map(latex.format_scientific, errors)])
            columns.append(["order", *(latex.format_number(order, ".2f") for order in orders[name])])
        sizes = [latex.format_number(size, ",.9g" if size % 1 == 0 else ".4g") for size in self.sizes]
        size_column = [latex.format_heading(self.refined), *sizes]
        blocks = [[size_column, *batch] for batch in batched(columns, 2 * _MEASURES_PER_BLOCK, strict=False)]
        durations = [latex.format_number(duration, self._seconds_format) for duration in self.seconds]
        blocks[-1].append(["seconds", *durations])
        alignments = ["r", *[r"@{\qquad}l", "r"] * (_MEASURES_PER_BLOCK + 1)]
        column_count = max(map(len, blocks))
        return latex.format_table(self.caption, "".join(alignments[:column_count]), blocks)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot each error against the size, on logarithmic axes.

        Args:
            ax: The axes to draw on. By default a new figure is created.

        Returns:
            The axes.
        """
        from hjb.plots import plot_convergence

        return plot_convergence(self, ax=ax)

    def save(self, folder: FilePath, name: str = "convergence", figure_format: str = "pdf") -> list[Path]:
        """Write the study as a CSV table, a LaTeX table and a figure.

        Args:
            folder: The output directory, which is created if necessary.
            name: The name of the three files, without their extensions.
            figure_format: The extension of the figure's file, such as "pdf" or "png".

        Returns:
            The paths of the CSV file, the LaTeX file and the figure.

        Raises:
            OSError: If a file cannot be written. Existing tables are then left unchanged.
        """
        from hjb.plots import new_axes, save_figure

        output_directory = Path(folder)
        output_directory.mkdir(parents=True, exist_ok=True)
        csv_path = output_directory / f"{name}.csv"
        latex_path = output_directory / f"{name}.tex"
        figure_path = output_directory / f"{name}.{figure_format}"
        with write_atomically(csv_path) as temporary_csv, write_atomically(latex_path) as temporary_latex:
            write_csv(self.to_frame(), temporary_csv)
            temporary_latex.write_text(self.to_latex(), encoding="ascii")
            save_figure(self.plot(new_axes(shape=0.9, pyplot=False)), figure_path)
        return [csv_path, latex_path, figure_path]

    @property
    def _seconds_format(self) -> str:
        """The format specification that shows two significant digits of the shortest time."""
        shortest = max(min(self.seconds), 1e-6)
        return f".{max(1 - math.floor(math.log10(shortest)), 0)}f"

    def __repr__(self) -> str:
        frame = self.to_frame().drop(columns="against")
        format_specs = [".6g", *[".2e", ".2f"] * len(self.errors), self._seconds_format]
        formatters = [f"{{:{format_spec}}}".format for format_spec in format_specs]
        headings = [
            self.refined,
            *(heading for name in self.errors for heading in (name, "order")),
            "seconds",
        ]
        table = frame.to_string(index=False, header=headings, formatters=formatters, na_rep="")
        return f"{textwrap.fill(self.caption, _CAPTION_WIDTH)}\n{table}"


def _compute_log_errors(errors: Array) -> Array:
    """Return the logarithm of each error, or NaN if it is zero or not finite."""
    return np.log(np.where((np.asarray(errors) > 0) & np.isfinite(errors), errors, np.nan))


def _fit_slope(x: Array, y: Array) -> float:
    """Return the least-squares slope through the points where `y` is not NaN, or NaN if there are too few."""
    is_valid = ~np.isnan(y)
    if is_valid.sum() < 2:
        return math.nan
    slope, _ = np.polyfit(x[is_valid], y[is_valid], 1)
    return float(slope)
