"""The selection of the value and time columns, from the user's arguments or from the table."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from hjb.io.series.compact_dates import is_compact_date
from hjb.io.series.date_fields import FIELD_RANGES
from hjb.io.series.named_time import TimeColumns, classify_field, find_named_time, is_valid_field
from hjb.io.series.tables import TableLayout
from hjb.io.series.time_names import is_ambiguous_name
from hjb.io.series.unnamed_time import classify_time_candidate, is_possibly_split_at_decimal_commas

type ColumnKey = str | int  # a name, or a number from 1
_POSITIONAL_FIELDS = ("year", "month", "day", "hour", "minute", "second")
# The last value of a month, hour, day, week, minute or day of the year before it wraps around.
_CYCLE_ENDS = frozenset({12, 23, 24, 28, 29, 30, 31, 52, 53, 59, 365, 366})
_MAX_LISTED_NAMES = 30


class ColumnSelection(NamedTuple):
    """The columns that make up a series.

    Attributes:
        value_index: The index of the column of values.
        time_columns: The columns of the time. Empty if the time is the row's number.
        is_sortable: Whether the rows may be in any order. If false, rows out of order suggest that the
            column is not the time.
    """

    value_index: int
    time_columns: TimeColumns
    is_sortable: bool


def select_columns(
    table: TableLayout,
    time: ColumnKey | Sequence[ColumnKey] | None,
    value: ColumnKey | None,
    *,
    has_date_format: bool,
) -> ColumnSelection:
    """Resolve the `time` and `value` arguments of `read_series`, and infer those that are None."""
    value_index = None if value is None else _find_column(table, "value", value)
    indices = [index for index in range(len(table.types)) if index != value_index]
    nonempty_indices = [index for index in indices if table.types[index] != "missing"]
    is_sortable = True
    if time is not None:
        time_columns = _resolve_time_argument(table, time, indices)
    elif time_columns := find_named_time(table, indices):
        if value is None and len(time_columns) > 1 and not _list_value_candidates(table, time_columns):
            time_columns.popitem()  # as in "year,day", where the day of an annual event is the series
        is_sortable = not _is_cyclic(table, time_columns)
    elif has_date_format and nonempty_indices:
        time_columns = {"time": nonempty_indices[0]}
    else:
        time_columns, is_sortable = _infer_time(table, indices, needs_value=value is None)
    if value_index is None:
        value_index = _infer_value(table, time_columns)
    if value_index in time_columns.values():
        raise ValueError(f"the column {table.names[value_index]!r} cannot be both the time and the values")
    return ColumnSelection(value_index, time_columns, is_sortable)


def _match_columns(table: TableLayout, key: ColumnKey) -> list[int]:
    """Return the indices of the columns that match `key`.

    The first rule with a match applies: the exact name; the name in any case, or the number; a name in
    another header row.
    """
    text = str(key).strip().lower()
    other_names = table.header.alternative_names
    return (
        [index for index, name in enumerate(table.names) if name == key]
        or [index for index, name in enumerate(table.names) if text in (name.lower(), str(index + 1))]
        or [index for index, names in enumerate(other_names) if text in map(str.lower, names)]
    )


def _find_column(table: TableLayout, argument_name: str, key: ColumnKey) -> int:
    """Return the index of the one column that matches `key`, which was passed as `argument_name`."""
    matches = _match_columns(table, key)
    if len(matches) != 1:
        problem = "several columns are" if matches else "no column is"
        raise ValueError(
            f"{problem} called {key!r}: "
            f"give {argument_name}=… a name from {_format_names(table)}, or a number from 1"
        )
    return matches[0]


def _format_names(table: TableLayout) -> str:
    excess_count = len(table.names) - _MAX_LISTED_NAMES
    return str(table.names[:_MAX_LISTED_NAMES]) + (f" and {excess_count:,} more" if excess_count > 0 else "")


def _resolve_time_argument(
    table: TableLayout, time: ColumnKey | Sequence[ColumnKey], indices: list[int]
) -> TimeColumns:
    """Return the columns that `time` names. `indices` are all the columns but that of the values."""
    if isinstance(time, str) and not _match_columns(table, time):
        time = [] if time == "none" else time.split(",")
    keys = time if isinstance(time, Sequence) and not isinstance(time, str) else [time]
    requested = [_find_column(table, "time", key) for key in keys]
    if not requested:
        return {}
    if len(requested) > 1:
        return dict(zip(_assign_fields(table, requested), requested, strict=False))
    # A date or a year that repeats identifies a row only together with its finer fields.
    (index,) = requested
    combined = find_named_time(table, indices) if table.has_repeats(requested) else {}
    return combined if index in combined.values() else {"time": index}


def _assign_fields(table: TableLayout, indices: list[int]) -> Sequence[str]:
    """Return the date field of each column: by name if all have one, and otherwise by position."""
    fields = [classify_field(table, index) or "" for index in indices]
    if "month" not in fields:
        fields = ["day_of_year" if field == "day" else field for field in fields]
    if "year" in fields and set(fields) <= {*FIELD_RANGES, "clock"} and len(set(fields)) == len(fields):
        return fields
    if fields[0] in ("date", "time") or is_compact_date(table.get_sample(indices[0])):
        fields = ["time", "clock"] if len(indices) == 2 else ["time", *_POSITIONAL_FIELDS[3:]]
    elif len(indices) == 2 and set(table.get_sample(indices[1])) == set("1234"):
        fields = ["year", "quarter"]
    else:
        fields = list(_POSITIONAL_FIELDS)
    if len(indices) > len(fields):
        raise ValueError(f"time=… names {len(indices)} columns, but there are only the fields {fields}")
    return fields


def _is_cyclic(table: TableLayout, time_columns: TimeColumns) -> bool:
    """Return whether the time may wrap around, as a month, an hour or a two-digit year does."""
    index = time_columns.get("time")
    if index is None:
        return False
    field = classify_field(table, index)
    cells = table.get_sample(index)
    if field == "year":
        return all(len(cell) <= 2 for cell in cells)
    if field in FIELD_RANGES:
        return is_valid_field(table, index, field)
    if not all(map(str.isdecimal, cells)):
        return field == "period"
    descents = [(before, after) for before, after in itertools.pairwise(map(int, cells)) if after < before]
    if len(descents) != 1:
        return False
    ((before, after),) = descents
    return before in _CYCLE_ENDS and after <= 1


def _infer_time(table: TableLayout, indices: list[int], *, needs_value: bool) -> tuple[TimeColumns, bool]:
    """Return the column whose numbers are evidently times, if any, and whether its rows may be sorted.

    With `needs_value`, another column must remain for the values.
    """
    candidates = [index for index in indices if table.types[index] == "number"]
    required_column_count = 2 if needs_value else 1
    if _has_row_labels(table) and len(candidates) > required_column_count:
        candidates = [index for index in candidates if index != 0]
    if needs_value:
        candidates = [index for index in candidates if _list_value_candidates(table, {"time": index})]
    candidate_types = {
        index: classify_time_candidate(table, index, is_first=index == candidates[0]) for index in candidates
    }
    for index, candidate_type in candidate_types.items():
        if candidate_type in ("sortable", "ordered"):
            return {"time": index}, candidate_type == "sortable"
    for index, candidate_type in candidate_types.items():
        if candidate_type != "ambiguous":
            continue
        name = table.names[index]
        advice = (
            f"give time={name!r} if it is, time='1,2' to combine columns, or time='none' to number the rows"
        )
        if is_possibly_split_at_decimal_commas(table):
            advice = f"give decimal='comma' if each line is one number, or time={name!r}"
        raise ValueError(f"the column {name!r} may or may not be the time, by its name and spacing: {advice}")
    for index in indices:
        has_digits = any(re.search(r"\d", cell) for cell in table.get_sample(index))
        if table.types[index] == "text" and (has_digits or index == 0):
            raise ValueError(
                f"no column holds times or dates that can be read: give time=… and date_format=…, "
                f"from {_format_names(table)}, or time='none' to number the rows"
            )
    return {}, True


def _has_row_labels(table: TableLayout) -> bool:
    """Return whether the first column is the unnamed row index that pandas and R write."""
    cells = table.get_sample(0)
    row_numberings = [list(map(str, range(start, start + len(cells)))) for start in (0, 1)]
    return not table.header.names[0] and cells in row_numberings


def _list_value_candidates(table: TableLayout, time_columns: TimeColumns) -> list[int]:
    """Return the indices of the columns outside `time_columns` that could hold the values."""
    indices = [index for index in range(len(table.types)) if index not in time_columns.values()]
    numeric_indices = [index for index in indices if table.types[index] == "number"]
    # The first rows may all be missing in a column that has values further down.
    empty_indices = [
        index
        for index in indices
        if table.types[index] == "missing" and (table.header.names[index] or len(table.types) == 1)
    ]
    return numeric_indices or empty_indices


def _infer_value(table: TableLayout, time_columns: TimeColumns) -> int:
    """Return the index of the only column that can hold the values."""
    # Parsing a column of cells such as "12 kg" gives an error that names the line.
    candidates = _list_value_candidates(table, time_columns) or [
        index
        for index in range(len(table.types))
        if index not in time_columns.values() and table.get_sample(index)[0][:1].isdigit()
    ]
    if len(candidates) > 1:
        candidates = [
            index for index in candidates if not _is_redundant_time(table, index, has_time=bool(time_columns))
        ] or candidates
    if len(candidates) != 1:
        problem = "several columns hold numbers" if candidates else "no column beside the time holds numbers"
        raise ValueError(f"{problem}: choose the values with value=…, from {_format_names(table)}")
    return candidates[0]


def _is_redundant_time(table: TableLayout, index: int, *, has_time: bool) -> bool:
    """Return whether a column holds row labels, or a field such as the year beside a whole date."""
    if index == 0 and _has_row_labels(table):
        return True
    field = classify_field(table, index)
    if is_ambiguous_name(table.header.names[index]):
        return False
    if field == "time":  # beside another time column, a column named "time" may be a duration
        return not has_time
    return field in ("date", "year") or (field in FIELD_RANGES and is_valid_field(table, index, field))
