"""Reading a command's input file, and fitting a model to it."""

from dataclasses import replace

from hjb.calibration.maximum_likelihood import fit
from hjb.calibration.result import Fit
from hjb.cli.commands.arguments import Options, select_options, translate_argument_names
from hjb.cli.commands.outputs import print_status
from hjb.cli.commands.penalties import build_penalty, describe_penalty
from hjb.io.series.reader import FileSeries, read_series

_READER_ARGUMENT_NAMES = (
    "time",
    "value",
    "kind",
    "missing",
    "sheet",
    "delimiter",
    "decimal",
    "date_format",
    "time_zone",
    "encoding",
)
_FIT_ARGUMENT_NAMES = ("alpha", "beta", "level", "noise_variance", "memory")


def read_input(options: Options) -> FileSeries:
    """Read the series in the input file, and print how it was interpreted."""
    with translate_argument_names(_READER_ARGUMENT_NAMES):
        series = read_series(options["file"], **select_options(options, _READER_ARGUMENT_NAMES))
    print_status("Read", f"{options['file'].name}: {series.account}")
    return series


def fit_model(series: FileSeries, options: Options) -> Fit:
    """Fit a model and a penalty to `series`, apply the overrides in `options`, and print both."""
    fitted = fit(series.data, **select_options(options, _FIT_ARGUMENT_NAMES))
    model = replace(fitted.model, **select_options(options, ("mean", "variance")))
    print_status("Model", str(fitted))
    penalty = build_penalty(fitted, options)
    print_status("Penalty", describe_penalty(penalty, fitted.memory))
    return replace(fitted, model=model, penalty=penalty)
