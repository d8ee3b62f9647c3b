"""The options of the `hjb` command, in groups that the subcommands share.

This module is imported for `--help`, so it must not import NumPy.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from hjb.datasets.examples import resolve_input_path
from hjb.pde.schemes import ORDERS, SCHEME_NAMES

type OptionDecorator = Callable[[Any], Any]


def _parse_input_path(context: click.Context, parameter: click.Parameter, name: str) -> Path:
    try:
        return resolve_input_path(name)
    except FileNotFoundError as error:
        raise click.BadParameter(str(error)) from None


def _parse_number(text: str) -> float:
    """Return an `int` for a whole number, which may be a count, and otherwise a `float`."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _parse_number_list(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> list[float] | None:
    if text is None:
        return None
    try:
        return [_parse_number(item) for item in text.replace(",", " ").split()]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers, such as 32,64,128") from None


def _parse_number_or_text(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> float | str | None:
    """Return a number if `text` is one. Other text, such as a date, is validated by the command."""
    if text is None:
        return None
    try:
        return _parse_number(text)
    except ValueError:
        return text


def _create_number_option(name: str, help_text: str) -> OptionDecorator:
    return click.option(name, type=float, metavar="NUMBER", help=help_text)


def _create_list_option(name: str, help_text: str, *, required: bool = False) -> OptionDecorator:
    return click.option(name, metavar="LIST", callback=_parse_number_list, required=required, help=help_text)


def _create_choice_option(name: str, choices: Sequence[Any], help_text: str) -> OptionDecorator:
    """Return an option whose default is the first of `choices`."""
    return click.option(
        name, type=click.Choice(choices), default=choices[0], show_default=True, help=help_text
    )


def create_output_options(
    file_description: str, figure_formats: Sequence[str]
) -> tuple[OptionDecorator, ...]:
    """Return `--out`, and `--format` with the first of `figure_formats` as its default."""
    return (
        click.option(
            "--out",
            type=click.Path(file_okay=False, path_type=Path),
            default="out",
            show_default=True,
            help=f"The directory for {file_description}.",
        ),
        _create_choice_option("--format", figure_formats, "The figure's file format."),
    )


INPUT_OPTIONS = (
    click.argument("file", callback=_parse_input_path),
    click.option(
        "--time",
        metavar="COLUMN",
        help="The column of times or dates, by name or number; several, as in Year,Month; or 'none'.",
    ),
    click.option("--value", metavar="COLUMN", help="The column of values, by name or number."),
    _create_choice_option(
        "--kind",
        ["samples", "path", "increments"],
        "Discrete observations, a cumulative path, or its increments.",
    ),
    click.option(
        "--missing",
        metavar="CODE",
        multiple=True,
        help="A code for a missing value, such as -999; may be repeated. With 'none', no code is inferred.",
    ),
    click.option("--sheet", metavar="SHEET", help="The sheet of a workbook, by name or number."),
    click.option("--delimiter", metavar="CHARACTER", help="The character between cells; 'tab' for a tab."),
    click.option("--decimal", type=click.Choice(["point", "comma"]), help="The decimal mark."),
    click.option(
        "--date-format", metavar="FORMAT", help="A strptime format such as %d/%m/%Y; or 'serial', or 'none'."
    ),
    click.option("--time-zone", metavar="NAME", help="The zone of local times, such as Europe/Berlin."),
    click.option("--encoding", metavar="NAME", help="The text encoding, if it is not UTF-8."),
)
_AVERSION_OPTIONS = (
    _create_number_option("--k", "The cost at which the aversion penalty is 1.  [default: 3]"),
    _create_number_option("--exponent", "The exponent of the aversion penalty, at least 1.  [default: inf]"),
    _create_number_option("--cutoff", "Exclude the models that cost more than this."),
)
MODEL_OPTIONS = (
    _create_number_option("--alpha", "Fix the growth rate (negative for mean reversion)."),
    _create_number_option("--beta", "Fix the signal's variance per unit time."),
    _create_number_option("--level", "Fix the level that the signal reverts to."),
    _create_number_option("--noise-variance", "Fix the variance of the observation noise."),
    _create_number_option("--mean", "Override the signal's initial mean."),
    _create_number_option("--variance", "Override the signal's initial variance."),
    _create_number_option("--memory", "The time span over which other alpha and beta cost their likelihood."),
    _create_number_option("--alpha-weight", "Override the cost weight of alpha; inf if alpha is known."),
    _create_number_option("--beta-weight", "Override the cost weight of beta; inf if beta is known."),
    _create_number_option("--cross-weight", "Override the weight of the cross term of alpha and beta."),
    _create_number_option("--prior-size", "Override the prior's equivalent sample size."),
    *_AVERSION_OPTIONS,
)
CHAIN_OPTIONS = (
    _create_list_option(
        "--levels", "The signal in each of two or three regimes, such as 1100,850.", required=True
    ),
    _create_list_option(
        "--rates", "One rate for all jumps, or their matrix row by row, such as 0,0.02,0.01,0.", required=True
    ),
    _create_list_option("--probabilities", "The initial probability of each regime.  [default: equal]"),
    _create_number_option("--noise-variance", "The variance of the observation noise. Required for samples."),
    click.option("--counts", is_flag=True, help="The values count events, and the levels are intensities."),
    click.option("--rate-weight", type=float, required=True, help="The cost weight of the jump rates."),
    click.option(
        "--odds-weight", type=float, default=1, show_default=True, help="The cost weight of the initial odds."
    ),
    *_AVERSION_OPTIONS,
)
VARIANT_OPTIONS = (
    click.option("--learning", is_flag=True, help="Add each model's negative log-likelihood to its cost."),
    click.option("--constant", is_flag=True, help="The parameters are unknown, but do not change in time."),
    _create_number_option(
        "--c-weight", "The cost weight of a c other than 1: at each observation, or once with --constant."
    ),
    _create_number_option(
        "--noise-weight", "With --constant, override the weight of the log noise variance."
    ),
)
SCHEME_OPTIONS = (
    _create_choice_option("--scheme", SCHEME_NAMES, "The numerical Hamiltonian."),
    _create_choice_option("--order", ORDERS, "The order of accuracy. Only the first order is monotone."),
    click.option(
        "--grid",
        type=int,
        metavar="CELLS",
        help="Fix the number of cells on each side, with no error control.",
    ),
)
TOLERANCE_OPTION = _create_number_option(
    "--tolerance", "The error allowed in solving for κ.  [default: 0.001]"
)
SOLVER_OPTIONS = (
    *SCHEME_OPTIONS,
    TOLERANCE_OPTION,
    _create_choice_option("--method", ["grid", "quadratic", "direct"], "The method that computes κ."),
)
PRICE_OPTIONS = (
    click.option(
        "--payoff",
        type=click.Choice(["call", "put", "exceeds", "identity"]),
        required=True,
        help="The payoff, as a function of the signal at the horizon.",
    ),
    _create_number_option("--strike", "The payoff's strike.  [default: the last filtered mean]"),
    click.option(
        "--horizon",
        type=float,
        required=True,
        help="The time from the last row to the payoff; years for dates.",
    ),
    _create_number_option("--time-scale", "The time over which the aversion penalty accrues.  [default: 1]"),
    click.option("--stopping", is_flag=True, help="Allow early exercise."),
    click.option("--paths", type=int, help="The number of simulated paths."),
    click.option("--steps", type=int, help="The number of time steps of the BSDE."),
    click.option("--seed", type=int, default=0, show_default=True, help="The seed of the simulation."),
)
STUDY_OPTIONS = (
    _create_choice_option(
        "--refine", ["grid", "time-step", "cutoff", "sampling"], "The parameter to refine."
    ),
    _create_list_option(
        "--values", "The cell counts, fractions of the time step, cutoffs or intervals, such as 32,64,128."
    ),
    click.option(
        "--against",
        type=click.Choice(["exact", "direct", "fine"]),
        help="The reference.  [default: exact for a grid that has such a solution, or else fine]",
    ),
    click.option(
        "--limit",
        metavar="NUMBER",
        callback=_parse_number_or_text,
        help="The cell count, fraction of the time step or cutoff of the fine solve.",
    ),
    click.option(
        "--at",
        metavar="TIME",
        callback=_parse_number_or_text,
        help="The time or date at which errors are measured.  [default: the last]",
    ),
    _create_number_option("--sublevel", "Compare κ where it is at most this.  [default: half the cutoff]"),
    click.option("--points", type=int, help="The number of states at which to compare κ."),
)
