"""The detection of a time column by the spacing of its numbers, where no name identifies it."""

import re
from typing import Literal

import numpy as np

from hjb.io.series.cells import Column
from hjb.io.series.compact_dates import is_compact_date, measure_regularity
from hjb.io.series.date_fields import MIN_PLAUSIBLE_YEAR, is_in_year_range
from hjb.io.series.date_parsing import is_monotonic
from hjb.io.series.number_parsing import NumberStyle, find_decimal_mark, find_unit, is_number, parse_numbers
from hjb.io.series.tables import TableLayout
from hjb.io.series.time_names import has_time_word
from hjb.typing import Array

# "sortable" is the time, in any order; "ordered" is the time only if the whole column is in order;
# "ambiguous" may or may not be the time; "values" is not the time.
type TimeCandidateType = Literal["sortable", "ordered", "ambiguous", "values"]

# Thresholds on `measure_regularity`. Integer times may have gaps, as working days do.
_MIN_REGULARITY = 0.9
_MIN_INTEGER_REGULARITY = 0.6
_DECIMAL_YEAR_TOLERANCE = 0.15  # decimal years are often rounded, so that months are 0.08 or 0.09 apart
_MIN_DECIMAL_YEAR_COUNT = 5


def classify_time_candidate(table: TableLayout, index: int, *, is_first: bool) -> TimeCandidateType:
    """Judge whether a column of numbers is the time. `is_first` means that no other candidate precedes it."""
    cells = [cell for cell in table.get_sample(index) if is_number(cell)]
    if find_unit(cells):
        return "values"
    if is_compact_date(cells):
        return "sortable"
    numbers = _parse_sample(cells)
    name = table.header.names[index]
    is_ordered = is_monotonic(numbers) and 2 * len(np.unique(numbers)) > len(numbers)
    is_integer = bool((numbers == np.rint(numbers)).all())
    regularity = measure_regularity(numbers)
    if is_integer:
        is_regular = regularity >= _MIN_INTEGER_REGULARITY
    else:
        is_regular = regularity >= _MIN_REGULARITY and len(numbers) > 2  # any two numbers are evenly spaced
    if is_in_year_range(numbers):
        if is_integer and regularity >= _MIN_REGULARITY:
            return "sortable"
        has_regular_years = measure_regularity(numbers, _DECIMAL_YEAR_TOLERANCE) >= _MIN_REGULARITY
        if is_ordered and has_regular_years and len(numbers) >= _MIN_DECIMAL_YEAR_COUNT:
            return "ordered"
        if is_integer and not is_ordered:
            return "ambiguous"
    if has_time_word(name):
        return "ordered" if is_ordered else "ambiguous"
    if not is_first:
        return "ambiguous" if is_ordered and is_regular else "values"
    if not name and is_possibly_split_at_decimal_commas(table):
        decimal_parts = table.get_sample(1)
        has_leading_zero = any(re.match(r"0\d", cell) for cell in decimal_parts)
        has_fixed_decimals = len(set(map(len, decimal_parts))) == 1
        if has_leading_zero or (has_fixed_decimals and not is_regular and numbers.min() < MIN_PLAUSIBLE_YEAR):
            return "ambiguous"
    if is_ordered and (is_regular or (not name and numbers[0] <= numbers[-1])):
        return "ordered"
    return "ambiguous" if is_ordered or is_regular or not name else "values"


def is_possibly_split_at_decimal_commas(table: TableLayout) -> bool:
    """Return whether the table's two columns could be one column of numbers with a decimal comma."""
    if table.source.delimiter != "," or len(table.types) != 2 or all(table.header.names):
        return False
    return all(re.fullmatch(r"[-+]?\d+(?:,\d+)?", ",".join(cells)) for _, cells in table.first_rows)


def _parse_sample(cells: list[str]) -> Array:
    """Parse `cells`, with any ambiguous mark taken as decimal, which preserves their order and regularity."""
    mark = find_decimal_mark(cells) or ("," if any("," in cell for cell in cells) else ".")
    try:
        return parse_numbers(Column("", cells, range(len(cells))), NumberStyle(mark))
    except ValueError:  # the column is not the time, or the error recurs with its line number
        return np.zeros(2)
