"""The parsing of numbers with decimal marks, thousands separators, signs and units.

A mark that could be either decimal or a thousands separator raises an error.
"""

import math
import re
import statistics
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hjb.io.series.cells import Column, StoredNumber, is_missing
from hjb.typing import Array

_CURRENCY_CODES = (
    "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|RMB|HKD|SGD|TWD|INR|KRW|SEK|NOK|DKK|ISK|PLN|CZK|HUF|RON|BGN|RUB|UAH"
    "|TRY|BRL|MXN|ARS|CLP|COP|PEN|ZAR|NGN|KES|EGP|ILS|AED|SAR|THB|IDR|MYR|PHP|VND|PKR|BTC"
)
_UNIT = (
    rf"[A-Z]{{0,3}}[$¢£¤¥฿₠-⃀＄￥￡]|{_CURRENCY_CODES}|(?:[kK]r|S?Fr|Rs|Rp|руб)\.?|zł|Kč|Ft|lei|TL|RM|[円元원]"
    r"|[%‰％]|°[CF]?"
)
_LEADING_UNIT = re.compile(rf"(?P<before>[-+(\s]*)(?P<unit>{_UNIT})(?P<after>.*)")
_TRAILING_UNIT = re.compile(rf"(?P<before>.*?)(?P<unit>{_UNIT})(?P<after>[-)\s]*)")
_DIGITS = r"(?:\d|[.,]\d)(?:[\d.,'’\s]*[\d.,])?(?:[eE][-+]?\d+)?"
_SIGNED_NUMBER = re.compile(
    rf"(?P<sign>[-+]?)\s*(?P<digits>{_DIGITS})"
    rf"|\(\s*(?P<parenthesized>{_DIGITS})\s*\)"
    rf"|(?P<before_minus>{_DIGITS})\s*-"
)
_PLAIN_NUMBER = re.compile(r"-?\d[\d.,]*(?:e[-+]\d+)?")
_ASCII_SIGNS = str.maketrans("−–‐‑－．，", "-----.,")
_SPACE_GROUPED_NUMBER = re.compile(r"-?\d{1,3}(?:['’\s]\d{3})+(?:[.,]\d*)?")
_GROUPED_NUMBERS = {  # by thousands separator; the Indian system has groups of two before the last
    ".": re.compile(r"-?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?"),
    ",": re.compile(r"-?[1-9](?:\d{0,2}(?:,\d{3})+|\d?(?:,\d\d)+,\d{3})(?:\.\d*)?"),
}
_OTHER_MARK = {".": ",", ",": "."}
_DECIMAL_POINT_UNITS = frozenset({"$", "US$", "£", "¥", "₹"})


class NumberStyle(NamedTuple):
    """What is known about a file's decimal mark from outside the column that is parsed.

    Attributes:
        decimal: The mark that the user gave.
        default_decimal: The mark that the other columns use.
        is_point_ambiguous: Whether the file follows the conventions of a locale in which 1.120 means 1120.
    """

    decimal: str | None = None
    default_decimal: str | None = None
    is_point_ambiguous: bool = False


class _NumberParts(NamedTuple):
    text: str  # digits and marks, after a minus sign if it is negative
    unit: str


def is_number(cell: str) -> bool:
    """Return whether `cell` is written as a number, with any sign, unit and marks."""
    return _split_number(cell) is not None


def find_unit(cells: Iterable[str]) -> str:
    """Return the first currency, percent or degree sign on any of the numbers, or the empty string."""
    return next((number.unit for number in map(_split_number, cells) if number and number.unit), "")


def find_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark of the first cell that is valid with exactly one of "." and ",", or None."""
    for cell in cells:
        if isinstance(cell, StoredNumber) or not ("." in cell or "," in cell):
            continue
        if (number := _split_number(cell)) is not None:
            marks = [mark for mark in ".," if math.isfinite(_convert_number(number.text, mark))]
            if len(marks) == 1:
                return marks[0]
    return None


def parse_numbers(column: Column, style: NumberStyle, advice: str = "Correct it") -> Array:
    """Return the numbers in `column`, with NaN for a missing cell.

    A unit is dropped without scaling, so 5% is 5. `advice` goes into the error for an invalid cell.
    """
    if style.decimal != ",":
        plain_numbers = _parse_plain_numbers(column.cells)
        if plain_numbers is not None:
            return plain_numbers
    texts, unit = _remove_units(column)
    mark = style.decimal or find_decimal_mark(texts) or _resolve_ambiguous_mark(column, texts, unit, style)
    numbers = np.fromiter((_convert_number(text, mark) for text in texts), float, len(texts))
    column.reject_rows(np.isinf(numbers), f"is not a number. {advice}, or start the line with # to omit it")
    return numbers


def _parse_plain_numbers(cells: list[str]) -> Array | None:
    """Parse numbers as programs write them, or return None if a cell needs the slower general parser."""
    text = "".join(cells)
    if not re.fullmatch(r"[-+.\deE]*", text) or ("." in text and find_decimal_mark(cells) != "."):
        return None
    try:
        numbers = np.array([cell or "nan" for cell in cells], float)
    except ValueError:
        return None
    return None if np.isinf(numbers).any() else numbers


def _split_number(cell: str) -> _NumberParts | None:
    """Return the signed digits and the unit of `cell`, or None if it is not a number."""
    if _PLAIN_NUMBER.fullmatch(cell):
        return _NumberParts(cell, "")
    text = cell.translate(_ASCII_SIGNS)
    unit = ""
    if match := _LEADING_UNIT.fullmatch(text) or _TRAILING_UNIT.fullmatch(text):
        unit = match["unit"]
        text = (match["before"] + match["after"]).strip()
        if text == "-":  # the accounting format's zero
            return _NumberParts("0", unit)
    if (match := _SIGNED_NUMBER.fullmatch(text)) is None:
        return None
    digits = match["digits"] or match["parenthesized"] or match["before_minus"]
    return _NumberParts(digits if match["sign"] in ("", "+") else f"-{digits}", unit)


def _remove_units(column: Column) -> tuple[list[str], str]:
    """Return the text of each number without its unit, and the column's unit.

    A missing cell becomes "nan", and an invalid cell "inf".
    """
    texts = column.cells.copy()
    first_row_by_unit: dict[str, int] = {}
    has_unit = np.zeros(len(texts), bool)
    for row, cell in enumerate(column.cells):
        if _PLAIN_NUMBER.fullmatch(cell):
            continue
        if (number := _split_number(cell)) is None:
            texts[row] = "nan" if is_missing(cell) else "inf"
            continue
        texts[row] = number.text
        if number.unit:
            first_row_by_unit.setdefault(number.unit, row)
            has_unit[row] = True
    unit, *other_units = first_row_by_unit or [""]
    if other_units:
        raise column.make_error(first_row_by_unit[other_units[0]], f"is not in {unit}, as earlier rows are")
    if unit in ("%", "‰", "％"):
        # Zero needs no sign, and nor does a run of nines, which may be a missing-value code.
        needs_unit = [not re.fullmatch(r"nan|inf|-?(?:[0.,]+|99[09.,]*)", text) for text in texts]
        column.reject_rows(
            ~has_unit & needs_unit,
            f"has no {unit} sign, unlike other rows, and could be a fraction: add the sign, "
            "or give missing=… if it is a missing-value code",
        )
    return texts, unit


def _convert_number(text: str, mark: str) -> float:
    """Return the value of `text` with this decimal `mark`, or infinity if it is invalid with that mark."""
    separator = _OTHER_MARK[mark]
    if separator in text:
        if isinstance(text, StoredNumber):
            return float(text)
        if not _GROUPED_NUMBERS[separator].fullmatch(text):
            return math.inf
        text = text.replace(separator, "")
    try:
        return float(text.replace(mark, "."))
    except ValueError:
        if not _SPACE_GROUPED_NUMBER.fullmatch(text):
            return math.inf
        return _convert_number(re.sub(r"['’\s]", "", text), mark)


def _resolve_ambiguous_mark(column: Column, texts: list[str], unit: str, style: NumberStyle) -> str:
    """Return the decimal mark of a column in which every mark is followed by three digits, or raise."""
    written_texts = ["" if isinstance(text, StoredNumber) else text for text in texts]
    has_comma = [bool(_GROUPED_NUMBERS[","].fullmatch(text)) for text in written_texts]
    has_point = ["." in text and bool(_GROUPED_NUMBERS["."].fullmatch(text)) for text in written_texts]
    default_mark = style.default_decimal or ("." if unit in _DECIMAL_POINT_UNITS else None)
    reason = (
        "has a mark that could be decimal or separate thousands. "
        "Say which mark is decimal, with decimal='point' or decimal='comma'"
    )
    is_locale_ambiguous = default_mark is None and (style.is_point_ambiguous or unit == "€")
    if default_mark is None and (
        is_locale_ambiguous or not _is_probably_thousands_separator(written_texts, ",")
    ):
        column.reject_rows(has_comma, reason)
    if default_mark != "," and (is_locale_ambiguous or _is_probably_thousands_separator(written_texts, ".")):
        column.reject_rows(has_point, reason)
    return default_mark or "."


def _is_probably_thousands_separator(texts: list[str], separator: str) -> bool:
    """Return whether numbers such as 1.120 fit the other integers better if `separator` groups thousands."""
    grouped = [text for text in texts if separator in text and _GROUPED_NUMBERS[separator].fullmatch(text)]
    if not grouped:
        return False
    # Negative runs of nines are probably missing-value codes, which say nothing of the format.
    integers = [abs(int(text)) for text in texts if re.fullmatch(r"(?!-9+$)-?[1-9]\d{0,2}", text)]
    if not integers:
        return False
    if any(text.endswith("0") for text in grouped):  # a format that drops ".000" drops this zero too
        return True
    grouped_median = statistics.median(abs(_convert_number(text, _OTHER_MARK[separator])) for text in grouped)
    # The two interpretations differ by a factor of 1000. Choose the nearer on a logarithmic scale.
    return grouped_median / statistics.median(integers) < math.sqrt(1000)
