"""Argument validation that `bsde` and `hjb` share.

Each validator takes the argument's `name`, for its error message. A wrong type raises `ArgumentTypeError`,
and any other invalid value raises `ValueError`. A boolean is never accepted as a number.
"""

import math
from collections.abc import Iterator
from numbers import Integral, Real
from types import UnionType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


class ArgumentTypeError(TypeError, ValueError):
    """An argument has the wrong type. Callers may catch it as either base class."""


def validate_number(
    name: str,
    value: object,
    *,
    above: float | None = None,
    at_least: float | None = None,
    at_most: float | None = None,
    infinite: bool = False,
) -> float:
    """Return `value` as a float within the given limits. `infinite` allows ±inf; NaN is always invalid."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ArgumentTypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if math.isnan(number):
        raise ValueError(f"{name} must be a number, not {number}")
    if math.isinf(number) and not infinite:
        raise ValueError(f"{name} must be finite, not {number}")
    if above is not None and number <= above:
        raise ValueError(f"{name} must be greater than {above:g}, not {number:g}")
    if at_least is not None and number < at_least:
        raise ValueError(f"{name} must be at least {at_least:g}, not {number:g}")
    if at_most is not None and number > at_most:
        raise ValueError(f"{name} must be at most {at_most:g}, not {number:g}")
    return number


def validate_positive(name: str, value: object) -> float:
    """Return `value` as a finite float that is greater than 0."""
    return validate_number(name, value, above=0)


def validate_count(name: str, value: object, minimum: int, maximum: int | None = None) -> int:
    """Return `value` as an int in `[minimum, maximum]`. With no `maximum` there is no upper limit."""
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    count: Any = value
    if is_integer and count >= minimum and (maximum is None or count <= maximum):
        return int(count)
    limits = f"of at least {minimum:,}" if maximum is None else f"from {minimum:,} to {maximum:,}"
    error_type = ValueError if is_integer else ArgumentTypeError
    raise error_type(f"{name} must be an integer {limits}, not {value!r}")


def validate_callable(name: str, value: object) -> None:
    """Raise unless `value` is callable."""
    if not callable(value):
        raise ArgumentTypeError(f"{name} must be a function, not {value!r}")


def validate_instance(
    name: str, value: object, expected_type: type | UnionType | tuple[type, ...], description: str
) -> None:
    """Raise unless `value` is of `expected_type`, which the message calls `description`."""
    if not isinstance(value, expected_type):
        raise ArgumentTypeError(f"{name} must be {description}, not {type(value).__name__}")


def validate_finite_array(name: str, values: ArrayLike) -> NDArray[np.float64]:
    """Return a read-only copy of `values` as a non-empty, C-contiguous array of finite floats."""
    validate_numeric(name, values)
    try:
        if np.iscomplexobj(values):
            raise TypeError("the entries are complex")
        array = np.array(values, dtype=float, order="C")
    except (TypeError, ValueError) as error:
        raise ArgumentTypeError(
            f"{name} must be a number or an array of real numbers, in rows of equal length: {error}"
        ) from None
    if array.size == 0 or not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite and not empty, but is {values!r}")
    return make_read_only(array)


def validate_increasing(name: str, times: NDArray[Any]) -> None:
    """Raise unless a vector of numbers is strictly increasing."""
    index = find_first_index(np.diff(times) <= 0)
    if index is not None:
        relation = "repeats" if times[index + 1] == times[index] else "comes before"
        raise ValueError(
            f"{name} must be strictly increasing, "
            f"but {name}[{index + 1}] = {times[index + 1]:.12g} {relation} {name}[{index}]"
        )


def reject_masked[Values](name: str, values: Values) -> Values:
    """Return `values`, unless any entry is masked: conversion to an array would drop the mask."""
    if any(np.ma.isMaskedArray(leaf) and np.ma.is_masked(leaf) for leaf in _iterate_leaves(values)):
        raise ValueError(
            f"{name} has masked entries: fill them, as with {name}.filled(value), or remove them"
        )
    return values


def validate_numeric[Values](name: str, values: Values) -> Values:
    """Return a number or an array-like unchanged, unless any entry is masked or boolean."""
    for leaf in _iterate_leaves(values):
        if isinstance(leaf, bool) or getattr(getattr(leaf, "dtype", None), "kind", None) == "b":
            raise ArgumentTypeError(f"{name} must hold numbers, not booleans")
    return reject_masked(name, values)


def _iterate_leaves(values: object) -> Iterator[Any]:
    """Yield the items of nested lists and tuples, skipping plain floats. An array is one item."""
    if isinstance(values, list | tuple):
        for item in values:
            if type(item) is not float:
                yield from _iterate_leaves(item)
    else:
        yield values


def find_first_index(mask: ArrayLike) -> int | None:
    """Return the flat index of the first true entry of `mask`, or `None` if there is none."""
    indices = np.flatnonzero(mask)
    return int(indices[0]) if len(indices) else None


def make_read_only[Scalar: np.generic](array: NDArray[Scalar]) -> NDArray[Scalar]:
    """Clear the array's `writeable` flag in place, and return the array."""
    array.flags.writeable = False
    return array


def set_frozen_fields(instance: object, /, **fields: Any) -> None:
    """Set fields of a frozen dataclass, from its constructor."""
    vars(instance).update(fields)


def validate_number_field(instance: object, name: str, **limits: Any) -> float:
    """Validate a frozen dataclass's field by `validate_number(..., **limits)`, and return it.

    The field is stored as a Python float, because a float32 would round every sum that it enters.
    """
    number = validate_number(name, getattr(instance, name), **limits)
    set_frozen_fields(instance, **{name: number})
    return number
