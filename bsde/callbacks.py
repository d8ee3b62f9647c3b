"""Validation of the values that the user's functions return."""

import numpy as np
from numpy.typing import ArrayLike

from bsde._support.threads import raise_if_cancelled
from bsde.errors import CallbackError
from bsde.typing import Array


def validate_callback_result(name: str, context: str, value: ArrayLike, *shapes: tuple[int, ...]) -> Array:
    """Return the result of the callback `name` as floats, if it is finite and has one of `shapes`.

    `context` is a phrase for the error message, such as the time step of the call.
    """
    raise_if_cancelled()  # every long loop of the solver calls a callback
    if np.ma.is_masked(value):
        raise CallbackError(f"{name} returned masked entries {context}")
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise CallbackError(f"{name} returned {array.dtype} values {context}; expected real numbers")
    if array.shape not in shapes:
        expected = " or ".join(map(str, shapes))
        raise CallbackError(f"{name} returned shape {array.shape} {context}; expected {expected}")
    if not np.isfinite(array).all():
        invalid_value = "NaN" if np.isnan(array).any() else "an infinite value"
        raise CallbackError(f"{name} returned {invalid_value} {context}")
    return array.astype(float, copy=False)
