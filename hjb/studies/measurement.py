"""What all studies share: error norms, timing without compilation, and validation of the refined values."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from hjb.numerics.jit import record_compilation_times
from hjb.typing import Array
from hjb.validation import validate_count, validate_positive

_MAX_ROW_COUNT = 100
_MAX_REPEAT_COUNT = 3
_MIN_RELIABLE_SECONDS = 0.1


def time_call[Result](function: Callable[[], Result]) -> tuple[Result, float]:
    """Return the function's result, and its shortest time in seconds without compilation.

    The call is repeated if it was too short to time reliably, or had to load or compile code.
    """
    min_seconds = np.inf
    for _ in range(_MAX_REPEAT_COUNT):
        with record_compilation_times() as compilation_times:
            start = time.perf_counter()
            result = function()
            elapsed = time.perf_counter() - start
        min_seconds = min(min_seconds, elapsed - sum(compilation_times))
        if elapsed > _MIN_RELIABLE_SECONDS and not compilation_times:
            break
    return result, float(min_seconds)


def compute_norms(errors: Array, weights: Array | None = None) -> dict[str, float]:
    """Compute the L¹, L² and maximum norms. The first two are weighted means, not integrals."""
    magnitudes = np.abs(errors)
    return {
        "L1": float(np.average(magnitudes, weights=weights)),
        "L2": float(np.average(magnitudes**2, weights=weights)) ** 0.5,
        "Linf": float(magnitudes.max()),
    }


def transpose_rows(rows: Sequence[Mapping[str, float]]) -> dict[str, Array]:
    """Convert rows that have the same keys to an array for each key."""
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def validate_refinement_values(
    values: Iterable[float], count_range: tuple[int, int] | None = None
) -> list[float]:
    """Return the distinct `values` in ascending order: positive numbers, or integers within `count_range`."""
    values = list(values) if isinstance(values, Iterable) else [values]
    if not 2 <= len(values) <= _MAX_ROW_COUNT:
        raise ValueError(f"a study needs from 2 to {_MAX_ROW_COUNT} values, not {len(values)}")
    name = "each of the values"
    numbers = [
        validate_count(name, value, *count_range) if count_range else validate_positive(name, value)
        for value in values
    ]
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"the values must all differ, but are {numbers}")
    return sorted(numbers)
