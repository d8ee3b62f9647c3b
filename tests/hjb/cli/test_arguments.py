"""The translation of keyword arguments in error messages into options."""

import pytest

from hjb.cli.commands.arguments import translate_argument_names


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("give date_format=… or time='none'", "give --date-format or --time 'none'"),
        ("raise level=…", "raise --sublevel"),
        ("use Penalty(time=…), grid=… or time=3", "use Penalty(time=…), grid=… or time=3"),
    ],
)
def test_only_suggested_arguments_become_options(message, expected):
    with (
        pytest.raises(ValueError, match=r".") as raised,
        translate_argument_names(["date_format", "time"], level="sublevel"),
    ):
        raise ValueError(message)
    assert str(raised.value) == expected
