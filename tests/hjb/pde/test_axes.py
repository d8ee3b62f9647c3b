"""The points of an axis, and its validation."""

import pytest

from hjb import Axis


def test_periodic_axis_omits_its_high_end():
    assert Axis(0, 1, 5).points == pytest.approx([0, 0.25, 0.5, 0.75, 1])
    assert Axis(0, 1, 4, "periodic").points == pytest.approx([0, 0.25, 0.5, 0.75])
    assert Axis(0, 1, 5).spacing == Axis(0, 1, 4, "periodic").spacing == 0.25


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1, 1, 9), "high must be greater"),
        ((0, 1, 3), "cells"),
        ((0, 1, 9, "neumann"), "a boundary must be"),
        ((0, 1, 9, ("periodic", 0)), "both sides"),
    ],
)
def test_invalid_argument_is_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        Axis(*arguments)
