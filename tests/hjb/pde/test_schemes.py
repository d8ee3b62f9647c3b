"""Parsing of the scheme's name and order."""

import subprocess
import sys

import numpy as np
import pytest

from hjb.pde.schemes import (
    ORDERS,
    SCHEME_NAMES,
    NumericalHamiltonian,
    Order,
    SchemeName,
    parse_order,
    parse_scheme,
)


def test_parsed_scheme_holds_plain_numbers():
    scheme = parse_scheme("upwind", np.int64(5), 1)
    assert scheme == (NumericalHamiltonian.UPWIND, Order.FIFTH, 1)
    assert [type(field) for field in scheme] == [int, int, float]


def test_names_match_the_type_alias_with_defaults_first():
    assert SCHEME_NAMES == SchemeName.__value__.__args__ == ("lax-friedrichs", "upwind")
    assert ORDERS == (5, 1)


@pytest.mark.parametrize("order", [2, True, np.True_, "5", None, 1.5])
def test_invalid_order_is_rejected(order):
    with pytest.raises(ValueError, match="order must be 1 or 5"):
        parse_order(order)


@pytest.mark.parametrize("name", ["godunov", "UPWIND", 1, None])
def test_invalid_name_is_rejected(name):
    with pytest.raises(ValueError, match="scheme must be 'lax-friedrichs' or 'upwind'"):
        parse_scheme(name, 5)


def test_import_does_not_load_numpy():
    script = "import sys, hjb.pde.schemes; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
