"""Argument validation: the validators shared with `bsde`, and those for vectors, times and matrices."""

import numpy as np
from numpy.typing import ArrayLike

from bsde._support.validation import (
    ArgumentTypeError,
    find_first_index,
    make_read_only,
    reject_masked,
    set_frozen_fields,
    validate_callable,
    validate_count,
    validate_finite_array,
    validate_increasing,
    validate_instance,
    validate_number,
    validate_number_field,
    validate_numeric,
    validate_positive,
)
from hjb.typing import Array

__all__ = [
    "ArgumentTypeError",
    "convert_to_vector",
    "find_first_index",
    "make_read_only",
    "normalize_covariance",
    "reject_masked",
    "set_frozen_fields",
    "validate_callable",
    "validate_count",
    "validate_covariance",
    "validate_finite_array",
    "validate_increasing",
    "validate_instance",
    "validate_number",
    "validate_number_field",
    "validate_numeric",
    "validate_positive",
    "validate_square_matrix",
    "validate_times",
]

# These apply to the correlation matrix, so they do not depend on the units of the components.
_MAX_ASYMMETRY = 1e-8
_MIN_DEFINITE_EIGENVALUE = 1e-14
_MIN_SEMIDEFINITE_EIGENVALUE = -1e-9


def convert_to_vector(name: str, values: ArrayLike) -> Array:
    """Return a read-only copy of `values` as a vector of floats. `None` and masked entries become NaN."""
    # Conversion to an array would turn the date types of pandas into objects.
    dtype = values.dtype if hasattr(values, "dtype") else np.asarray(values).dtype
    if getattr(dtype, "kind", "f") in "mMc":
        raise ArgumentTypeError(f"{name} must hold real numbers, not {dtype}")
    try:
        if hasattr(values, "to_numpy"):  # pandas has its own missing value, `NA`
            values = values.to_numpy(float, na_value=np.nan)
        vector: Array = np.ma.filled(np.ma.array(values, dtype=float, copy=True), np.nan)
    except (TypeError, ValueError) as error:
        raise ArgumentTypeError(f"{name} must hold numbers: {error}") from None
    if vector.ndim != 1 or vector.size == 0:
        raise ValueError(f"{name} must be a non-empty list of numbers, not of shape {vector.shape}")
    return make_read_only(vector)


def validate_times(name: str, values: ArrayLike) -> Array:
    """Return `values` as a read-only vector of finite, strictly increasing times."""
    times = convert_to_vector(name, values)
    index = find_first_index(~np.isfinite(times))
    if index is not None:
        raise ValueError(f"{name}[{index}] is {times[index]}, but times must be finite")
    validate_increasing(name, times)
    return times


def validate_square_matrix(name: str, values: ArrayLike, size: int, piece_count: int = 0) -> Array:
    """Return a read-only `size × size` matrix, or a stack of `piece_count` such matrices.

    A number or a vector is expanded to a diagonal matrix.
    """
    array = validate_finite_array(name, values)
    if array.shape in ((), (size,)):
        return make_read_only(np.eye(size) * array)
    if array.shape not in ((size, size), (piece_count, size, size)):
        alternative = ", or one matrix for each of `starts`" if array.ndim == 3 else ""
        raise ValueError(
            f"{name} must be a number, {size} numbers or a {size} × {size} matrix{alternative}, "
            f"not of shape {array.shape}"
        )
    return array


def validate_covariance(
    name: str, values: ArrayLike, size: int, piece_count: int = 0, *, allow_singular: bool = False
) -> Array:
    """Return a symmetric positive definite matrix, from any form that `validate_square_matrix` accepts.

    With `allow_singular` it may be positive semidefinite.
    """
    matrix = validate_square_matrix(name, values, size, piece_count)
    correlations, _ = normalize_covariance(matrix)
    if np.abs(correlations - correlations.mT).max() > _MAX_ASYMMETRY:
        raise ValueError(f"{name} must be symmetric")
    min_eigenvalue = _MIN_SEMIDEFINITE_EIGENVALUE if allow_singular else _MIN_DEFINITE_EIGENVALUE
    if np.linalg.eigvalsh(correlations).min() <= min_eigenvalue:
        raise ValueError(
            f"{name} must be positive {'semidefinite' if allow_singular else 'definite'}, "
            f"but has the eigenvalue {np.linalg.eigvalsh(matrix).min():.3g}"
        )
    return make_read_only((matrix + matrix.mT) / 2)


def normalize_covariance(covariance: Array) -> tuple[Array, Array]:
    """Return the correlations and the standard deviations of a covariance matrix, or of a stack of them.

    Rounding errors in the correlations do not depend on the units of the components.
    """
    deviations = np.sqrt(np.abs(np.diagonal(covariance, axis1=-2, axis2=-1)))
    scales = np.where(deviations > 0, deviations, 1.0)
    return covariance / scales[..., None] / scales[..., None, :], deviations
