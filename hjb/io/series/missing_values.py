"""Missing-value codes: given by the user, declared in the file, or inferred from the values."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hjb.io.series.cells import Column, StoredNumber
from hjb.io.series.number_parsing import NumberStyle, parse_numbers
from hjb.typing import Array

# A note declares a code by a keyword and a number, in either order, with only connectives between them.
_KEYWORD = r"\b(?:missing|no[ _-]?data|_?fill[ _]?value|undef(?:ined)?|not available|unavailable|fehlwerte?)"
_CONNECTIVES = (
    r"(?:[\s_:=,;\"'()]|values?|data|codes?|coded|flag(?:ged|s)?|indicat\w+|denot\w+|represent\w+|mark\w+"
    r"|means?|shown|given|set|observations?|months?|days?|entries|is|are|as|by|to|with|for|an?|of)*?"
)
_NUMBER = r"(?<![\w.-])([-−]?\d+(?:\.\d+)?(?:e[-+]?\d+)?)(?![\w-]|\.\d)"
_DECLARATIONS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (_KEYWORD + _CONNECTIVES + _NUMBER, _NUMBER + _CONNECTIVES + _KEYWORD)
]
_TEXT_DECLARATION = re.compile(_KEYWORD + _CONNECTIVES + r"[:=]\s*[\"']?([^\s\d\"']+)[\"']?$", re.IGNORECASE)
# Numbers whose digits are all 9, such as 9, 99.9 and 9999.99.
_NINES = [
    float(f"{'9' * digit_count}.{'9' * decimal_count}")
    for digit_count in range(1, 11)
    for decimal_count in range(5)
]
_LONG_NINES = [number for number in _NINES if number > 99]
# By absolute value: runs of one digit, the limits of integer types, and the fill values of NetCDF and GIS.
_COMMON_CODES = [
    *(*_LONG_NINES, 999.25, 9998, 99998, 777, 888, 7777, 8888, 77777, 88888),
    *(32767, 32768, 65535, 2**31 - 1, 2**31, 1e10),
]
_MIN_HUGE_CODE = 1e20
_MAX_HUGE_CODE_COUNT = 2  # with more distinct values of that size, they are data
# These are often ordinary data, so they are suspected only if repeated or very distant.
_SHORT_CODES = [-1, -9, -9.9, -9.99, -9.999, 99]
_MIN_COMPARISON_COUNT = 3  # of other distinct values, to suspect a number that is not a common code
# Thresholds on a number's distance from the range of the other values, in widths of that range.
_COMMON_CODE_DISTANCE = 0.5
_REPEATED_SHORT_CODE_DISTANCE = 1
_SINGLE_SHORT_CODE_DISTANCE = 5
_REPEATED_OUTLIER_DISTANCE = 20
_SINGLE_CERTAIN_CODE_DISTANCE = 3  # to accept a customary code that occurs once, without an error
_COMMON_CODE_MAGNITUDE_RATIO = 1.5  # to the largest magnitude of the other values
_COMMON_CODE_FREQUENCY_RATIO = 2  # to the count of the most frequent other value


class MissingCodes(NamedTuple):
    """The codes that mark a missing value, as text. If `is_exhaustive`, no other code is inferred."""

    codes: tuple[str, ...] = ()
    is_exhaustive: bool = False

    @classmethod
    def from_argument(cls, missing: float | str | Iterable[float | str] | None) -> MissingCodes:
        """Interpret the `missing` argument of `read_series`."""
        if missing is None:
            return cls()
        values = missing if isinstance(missing, Iterable) and not isinstance(missing, str) else [missing]
        codes = [str(value).strip() for value in values]
        return cls(tuple(code for code in codes if code != "none"), is_exhaustive="none" in codes)

    def clear_matching_cells(self, cells: list[str]) -> list[str]:
        """Return `cells` with the empty string for each that equals a code, as text or as a number."""
        if not self.codes:
            return cells
        keys = {_normalize_code(code) for code in self.codes}
        return ["" if _normalize_code(cell) in keys else cell for cell in cells]


def parse_values(
    column: Column, style: NumberStyle, missing: MissingCodes, notes: Iterable[str]
) -> tuple[Array, list[str]]:
    """Return the numbers in `column`, with NaN for each missing value, and the codes that occurred.

    `notes` is the text around the table, which may declare codes.
    """
    declared_codes = [] if missing.is_exhaustive else _find_declared_codes(notes)
    certain_codes = [code for code in declared_codes if not _is_possibly_count(code)]
    cells = MissingCodes((*missing.codes, *certain_codes)).clear_matching_cells(column.cells)
    used_codes = sorted({old for old, new in zip(column.cells, cells, strict=True) if old != new})
    values = parse_numbers(column._replace(cells=cells), style, "Give missing=… if it marks a missing value")
    if missing.is_exhaustive:
        return values, used_codes
    for code in filter(_is_possibly_count, declared_codes):
        _reject_code(column, values, float(code), "the file mentions it beside missing values")
    inferred_codes = _infer_codes(column, values)
    values[np.isin(values, inferred_codes)] = np.nan
    return values, used_codes + [f"{code:.12g}" for code in inferred_codes]


def _normalize_code(cell: str) -> float | str:
    """Return a key that is equal for all forms of one code, such as -999, −999.0 and -999,00."""
    text = cell if isinstance(cell, StoredNumber) else cell.replace("−", "-")
    try:
        # Three digits after a comma may be a group of thousands, which must not match as decimals.
        return float(re.sub(r",(?!\d{3}$)", ".", text) if "," in text else text)
    except ValueError:
        return cell.lower()


def _find_declared_codes(notes: Iterable[str]) -> list[str]:
    """Return the codes that `notes` declare, as in "Missing values are coded as -999"."""
    codes = []
    for note in notes:
        codes += [code.replace("−", "-") for pattern in _DECLARATIONS for code in pattern.findall(note)]
        codes += _TEXT_DECLARATION.findall(note)
    return codes


def _is_possibly_count(code: str) -> bool:
    """Return whether `code`, from a note such as "Missing: 3", could be the number of missing values."""
    return code.isdecimal() and int(code) not in _COMMON_CODES


def _infer_codes(column: Column, values: Array) -> list[float]:
    """Return the customary codes among `values` that are clearly not data.

    A customary code is a negative run of nines, from −99.9 downwards, or has a magnitude of at least
    `_MIN_HUGE_CODE`. Any other number that appears to be a code raises `ValueError`.
    """
    distinct_values, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    is_huge = np.abs(distinct_values) >= _MIN_HUGE_CODE
    if len(distinct_values) < 2 or is_huge.sum() > _MAX_HUGE_CODE_COUNT:
        return []
    is_common_code = np.isin(np.abs(distinct_values), _COMMON_CODES) | (distinct_values == -99) | is_huge
    is_known_code = is_common_code | np.isin(distinct_values, _SHORT_CODES)
    extreme_indices = (0, len(distinct_values) - 1)
    codes = []
    for index in sorted({*extreme_indices, *np.flatnonzero(is_known_code)}):
        code = float(distinct_values[index])
        is_other = ~is_common_code & (distinct_values != code)
        if not is_other.any():
            continue
        candidate = _CodeCandidate(code, counts[index], distinct_values[is_other], counts[is_other].max())
        is_suspect = (
            candidate.is_suspect_common_code if is_common_code[index] else candidate.is_suspect_outlier
        )
        if not is_suspect:
            continue
        is_customary = -code in _LONG_NINES or is_huge[index]
        min_distance = 0 if candidate.is_repeated else _SINGLE_CERTAIN_CODE_DISTANCE
        if not (is_customary and candidate.is_farther_than(min_distance)):
            others = candidate.other_values
            _reject_code(column, values, code, f"the others are from {others[0]:g} to {others[-1]:g}")
        codes.append(code)
    return codes


class _CodeCandidate(NamedTuple):
    """A number that may be a missing-value code, and the column's other values.

    Attributes:
        value: The number.
        row_count: The number of rows that hold it.
        other_values: The other distinct values that are not common codes, in increasing order.
        max_other_row_count: The number of rows that hold the most frequent of those.
    """

    value: float
    row_count: int
    other_values: Array
    max_other_row_count: int

    @property
    def is_repeated(self) -> bool:
        """Whether the number occurs more than once."""
        return self.row_count > 1

    def is_farther_than(self, width_count: float) -> bool:
        """Return whether the number is more than `width_count` widths outside the others' range."""
        minimum = self.other_values[0]
        maximum = self.other_values[-1]
        distance = max(minimum - self.value, self.value - maximum, 0.0)
        return bool(distance > width_count * (maximum - minimum))

    @property
    def is_suspect_common_code(self) -> bool:
        """Whether a common code, such as −999, stands out by its sign, its magnitude or its frequency."""
        is_only_negative = self.value < 0 <= self.other_values[0]
        is_large = abs(self.value) > _COMMON_CODE_MAGNITUDE_RATIO * np.abs(self.other_values).max()
        is_frequent = self.row_count > _COMMON_CODE_FREQUENCY_RATIO * self.max_other_row_count
        return bool(
            is_only_negative
            or (is_large and self.is_farther_than(_COMMON_CODE_DISTANCE))
            or (is_frequent and self.value < 0)
        )

    @property
    def is_suspect_outlier(self) -> bool:
        """Whether a number that is often ordinary data is so far from the others that it may be a code."""
        if len(self.other_values) < _MIN_COMPARISON_COUNT:
            return False
        if self.value not in _SHORT_CODES:
            return bool(self.is_repeated and self.is_farther_than(_REPEATED_OUTLIER_DISTANCE))
        return self.is_farther_than(
            _REPEATED_SHORT_CODE_DISTANCE if self.is_repeated else _SINGLE_SHORT_CODE_DISTANCE
        )


def _reject_code(column: Column, values: Array, code: float, evidence: str) -> None:
    """Raise for the first of `values` that equals the doubtful `code`."""
    column.reject_rows(
        values == code,
        f"could be a missing-value code, since {evidence}. "
        f"Give missing='{code:.12g}' if it is, or missing='none' if it is data",
    )
