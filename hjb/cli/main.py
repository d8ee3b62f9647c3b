"""The `hjb` command group.

A command's module in `hjb.cli.commands` is imported only when the command runs, so `--help` loads no
numerical library.
"""

import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from typing import Any

import click

from hjb import __version__
from hjb.cli.console import ConsoleStream
from hjb.cli.options import (
    CHAIN_OPTIONS,
    INPUT_OPTIONS,
    MODEL_OPTIONS,
    PRICE_OPTIONS,
    SCHEME_OPTIONS,
    SOLVER_OPTIONS,
    STUDY_OPTIONS,
    TOLERANCE_OPTION,
    VARIANT_OPTIONS,
    OptionDecorator,
    create_output_options,
)
from hjb.errors import SolverError

_FILE_HELP = "FILE is a CSV file, an .xlsx workbook, or an example series such as example:nile."


class _ConsoleGroup(click.Group):
    """A group whose output, including click's own help and errors, goes through `ConsoleStream`."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        with redirect_stdout(ConsoleStream(sys.stdout)), redirect_stderr(ConsoleStream(sys.stderr)):
            return super().main(*args, **kwargs)


@click.group(
    cls=_ConsoleGroup, context_settings={"max_content_width": 110, "help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__)
def main() -> None:
    """Filtering when the model itself is uncertain."""


def _register_command(name: str, summary: str, options: Sequence[OptionDecorator]) -> None:
    """Add a command that calls `run_command` in `hjb.cli.commands.<name>` with the parsed `options`.

    Invalid input, a solver's failure and an I/O error are reported as one message, with no traceback.
    """

    def invoke_command(**option_values: Any) -> None:
        try:
            import_module(f"hjb.cli.commands.{name}").run_command(option_values)
        except (ValueError, SolverError, OSError) as error:
            raise click.ClickException(str(error)) from error

    callback = invoke_command
    for add_option in reversed(options):  # decorators apply from the innermost outwards
        callback = add_option(callback)
    main.command(name, help=f"{summary}\n\n{_FILE_HELP}", short_help=summary)(callback)


_register_command(
    "filter",
    "Fit a model to the series in FILE, and write robust bands for its signal.",
    [
        *create_output_options("bands.csv and the figure", figure_formats=["png", "pdf", "svg"]),
        *INPUT_OPTIONS,
        *MODEL_OPTIONS,
        *VARIANT_OPTIONS,
        *SOLVER_OPTIONS,
    ],
)
_register_command(
    "price",
    "Fit a model to the series in FILE, and value a payoff by the recursive expectation.",
    [*PRICE_OPTIONS, *INPUT_OPTIONS, *MODEL_OPTIONS, *SOLVER_OPTIONS],
)
_register_command(
    "regimes",
    "Bound the probability of each regime of a Markov chain behind the series in FILE.",
    [
        *CHAIN_OPTIONS,
        *create_output_options("regimes.csv and the figure", figure_formats=["png", "pdf", "svg"]),
        *INPUT_OPTIONS,
        *SCHEME_OPTIONS,
        TOLERANCE_OPTION,
    ],
)
_register_command(
    "converge",
    "Fit a model to the series in FILE, and study how its κ and bands converge.",
    [
        *STUDY_OPTIONS,
        *create_output_options(
            "convergence.csv, convergence.tex and the figure", figure_formats=["pdf", "png", "svg"]
        ),
        *INPUT_OPTIONS,
        *MODEL_OPTIONS,
        *SCHEME_OPTIONS,
    ],
)
