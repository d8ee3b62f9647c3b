"""Conversions between a command's options and the library's keyword arguments."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from hjb.errors import SolverError

# The parsed options by name, such as "date_format" for `--date-format`. An omitted option is None.
type Options = Mapping[str, Any]

SOLVER_SETTING_NAMES = ("scheme", "order", "tolerance", "grid", "method")


def select_options(options: Options, names: Iterable[str]) -> dict[str, Any]:
    """Return the `options` among `names` that have a value, leaving the rest to the library's defaults."""
    return {name: options[name] for name in names if options.get(name) is not None}


@contextmanager
def translate_argument_names(names: Iterable[str], **renamed_options: str) -> Iterator[None]:
    """Rewrite the keyword arguments that an error message suggests as command-line options.

    For example, `date_format=…` becomes `--date-format`, and `time='none'` becomes `--time 'none'`. The text
    is rewritten because one message often suggests several arguments, with values, in mid-sentence.

    Args:
        names: The arguments whose options have the same name.
        **renamed_options: The option for each argument that has a different name.
    """
    try:
        yield
    except (ValueError, SolverError) as error:
        option_names = {name: name.replace("_", "-") for name in names} | renamed_options
        message = str(error)
        for argument, option in option_names.items():
            message = re.sub(rf"(?<!\S){argument}=(?=['\"])", f"--{option} ", message)
            message = re.sub(rf"(?<!\S){argument}=…", f"--{option}", message)
        raise ValueError(message) from error
