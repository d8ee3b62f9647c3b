"""The validators that `hjb` and `bsde` share, and those for matrices."""

import math

import numpy as np
import pytest

from hjb.validation import (
    find_first_index,
    validate_callable,
    validate_count,
    validate_covariance,
    validate_finite_array,
    validate_instance,
    validate_number,
    validate_times,
)


@pytest.mark.parametrize(
    "call",
    [
        lambda: validate_number("size", "1"),
        lambda: validate_number("size", True),
        lambda: validate_count("size", 2.0, 1),
        lambda: validate_count("size", True, 1),
        lambda: validate_callable("size", 3),
        lambda: validate_instance("size", 3, str, "a string"),
        lambda: validate_finite_array("size", [1, 2j]),
        lambda: validate_finite_array("size", [1.0, False]),
    ],
)
def test_wrong_type_is_both_type_error_and_value_error(call):
    with pytest.raises(TypeError, match=r"^size must") as raised:
        call()
    assert isinstance(raised.value, ValueError)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: validate_number("size", math.nan, infinite=True), "a number, not nan"),
        (lambda: validate_number("size", math.inf), "finite, not inf"),
        (lambda: validate_number("size", 0, above=0), "greater than 0, not 0"),
        (lambda: validate_number("size", -1, at_least=0), "at least 0, not -1"),
        (lambda: validate_number("size", 2, at_most=1), "at most 1, not 2"),
        (lambda: validate_count("size", 0, 1), "an integer of at least 1, not 0"),
        (lambda: validate_count("size", 2000, 1, 1000), "an integer from 1 to 1,000, not 2000"),
        (lambda: validate_finite_array("size", []), "finite and not empty"),
        (lambda: validate_times("size", [0, 2, 1]), r"strictly increasing, but size\[2\] = 1"),
        (lambda: validate_covariance("size", [[1, 0], [1, 1]], 2), "symmetric"),
        (lambda: validate_covariance("size", np.ones((2, 2)), 2), "positive definite"),
    ],
)
def test_invalid_value_is_only_value_error(call, message):
    with pytest.raises(ValueError, match=f"^size must be {message}") as raised:
        call()
    assert not isinstance(raised.value, TypeError)


def test_numpy_scalars_become_python_numbers():
    assert type(validate_number("size", np.float32(1), at_least=1, at_most=1)) is float
    assert type(validate_count("size", np.int8(1), 1, 1)) is int


def test_finite_array_is_read_only_copy():
    values = np.ones(2)
    array = validate_finite_array("size", values)
    values[0] = 2
    assert array.tolist() == [1, 1]
    assert not array.flags.writeable


def test_covariance_check_does_not_depend_on_units():
    np.testing.assert_array_equal(validate_covariance("size", [1e-30, 1e30], 2), np.diag([1e-30, 1e30]))


def test_first_index_is_flat_or_none():
    assert find_first_index([[False, False], [True, True]]) == 2
    assert find_first_index([False]) is None
