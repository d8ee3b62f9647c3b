"""The detection of time columns, and of fields of the time, by their names or their written dates."""

import re

from hjb.io.series.compact_dates import is_compact_date
from hjb.io.series.date_fields import FIELD_RANGES
from hjb.io.series.date_syntax import parse_clock, parse_period, split_date
from hjb.io.series.tables import TableLayout
from hjb.io.series.time_names import get_time_field, has_time_word, is_ambiguous_name

# Column indices by field: a key of `FIELD_RANGES`, "clock" for the time of day, or "time" for whole times.
type TimeColumns = dict[str, int]
_PERIOD_FIELDS = ("day_of_year", "week", "month", "quarter", "half")  # of a year, finest first
_MIN_VALID_FRACTION = 0.75  # so that a typo is reported, and does not disqualify its column


def find_named_time(table: TableLayout, indices: list[int]) -> TimeColumns:
    """Return the time columns among `indices`, with the finest field last, or {} if none is identified."""
    fields = _collect_fields(table, indices)
    columns = _find_date(table, fields) or _find_year_and_period(table, fields)
    if columns:
        return columns | _find_time_of_day(table, fields, columns)
    candidates = [
        index
        for index in sorted(fields.values())
        if table.types[index] == "clock" or not is_ambiguous_name(table.header.names[index])
    ]
    candidates = [index for index in candidates if not _has_period_labels(table, index)]
    if not candidates:
        return {}
    return {"time": min(candidates, key=lambda index: table.has_repeats([index]))}  # prefer distinct values


def classify_field(table: TableLayout, index: int) -> str | None:
    """Return the part of the time that a column holds, judged by its cells and its name, or None."""
    cell_type = table.types[index]
    if cell_type in ("date", "clock"):
        return cell_type
    cells = table.get_nonmissing_sample(index)
    if _has_period_labels(table, index):
        return next(filter(None, map(parse_period, cells))).field
    has_digits = any(re.search(r"\d", cell) for cell in cells)
    return get_time_field(table.header.names[index]) if has_digits else None


def is_valid_field(table: TableLayout, index: int, field: str) -> bool:
    """Return whether most of a column's cells are valid for `field`, a key of `FIELD_RANGES`."""
    if _has_period_labels(table, index):
        return classify_field(table, index) == field
    minimum, maximum = FIELD_RANGES[field]
    pattern = r"(?P<integer>\d+)(?:[.,]\d*)?" if field == "second" else r"(?P<integer>\d+)(?:[.,]0*)?"
    matches = [re.fullmatch(pattern, cell) for cell in table.get_nonmissing_sample(index)]
    valid_count = sum(minimum <= int(match["integer"]) <= maximum for match in matches if match)
    return valid_count > _MIN_VALID_FRACTION * len(matches)


def _has_period_labels(table: TableLayout, index: int) -> bool:
    """Return whether most of a column's cells are labels such as "Mar" or "Q1"."""
    cells = table.get_nonmissing_sample(index) if table.types[index] == "text" else []
    return 2 * sum(parse_period(cell) is not None for cell in cells) > len(cells)


def _collect_fields(table: TableLayout, indices: list[int]) -> dict[str, int]:
    """Return the first column for each field. For "date", written dates that vary are preferred."""

    def rank_date(index: int) -> tuple[bool, bool]:
        return table.types[index] == "date", len(set(table.get_sample(index))) > 1

    fields: dict[str, int] = {}
    for index in indices:
        field = classify_field(table, index)
        if field == "month" and "hour" in fields and table.names[index].lower() == "mm":
            field = "minute"
        if field is None:
            continue
        if field not in fields or (field == "date" and rank_date(index) > rank_date(fields[field])):
            fields[field] = index
    return fields


def _find_date(table: TableLayout, fields: dict[str, int]) -> TimeColumns:
    """Return a single column of whole dates, or {} if there is none."""
    for index in (fields[field] for field in ("date", "day", "time") if field in fields):
        if table.types[index] == "date" or is_compact_date(table.get_sample(index)):
            return {"time": index}
    return {}


def _find_year_and_period(table: TableLayout, fields: dict[str, int]) -> TimeColumns:
    """Return a year's column with those of its month and day, or of its finest period, or {}."""
    if "year" not in fields:
        return {}
    periods = {field: fields[field] for field in _PERIOD_FIELDS if field in fields}
    if "day" in fields and "month" not in fields:
        periods.setdefault("day_of_year", fields["day"])
    for index in (fields[field] for field in ("period", "time") if field in fields):
        for field, period_count in (("month", 12), ("quarter", 4)):
            if {cell.lstrip("0") for cell in table.get_sample(index)} == set(
                map(str, range(1, period_count + 1))
            ):
                periods.setdefault(field, index)
    columns = {"year": fields["year"]}
    periods = {
        field: index for field, index in periods.items() if _is_finer_field(table, columns, index, field)
    }
    day_index = fields.get("day", fields.get("date"))
    if "month" in periods and day_index is not None:
        month_columns = columns | {"month": periods["month"]}
        if _is_finer_field(table, month_columns, day_index, "day"):
            return month_columns | {"day": day_index}
    finest_field = next((field for field in _PERIOD_FIELDS if field in periods), None)
    return columns | {finest_field: periods[finest_field]} if finest_field else {}


def _find_time_of_day(table: TableLayout, fields: dict[str, int], date_columns: TimeColumns) -> TimeColumns:
    """Return the columns that add a time of day to `date_columns`, if there are any."""
    if "time" in date_columns:
        parts = map(split_date, table.get_sample(date_columns["time"]))
        if any(parse_clock(clock) for _, clock, _ in parts):  # the date's column has the time of day already
            return {}
    is_repeated = table.has_repeats(list(date_columns.values()))
    if "clock" in fields:
        # A clock time may also be a measurement, such as the sunrise.
        name = table.header.names[fields["clock"]]
        is_time_of_day = is_repeated or not name or get_time_field(name) or has_time_word(name)
        return {"clock": fields["clock"]} if is_time_of_day else {}
    columns: TimeColumns = {}
    for field in ("hour", "minute", "second"):
        if field not in fields or not _is_finer_field(table, date_columns | columns, fields[field], field):
            break
        columns[field] = fields[field]
    index = fields.get("hour", fields.get("time"))
    if not columns and is_repeated and index is not None and index not in date_columns.values():
        return {"clock": index}
    return columns


def _is_finer_field(table: TableLayout, columns: TimeColumns, index: int, field: str) -> bool:
    """Return whether column `index` subdivides `columns` as `field`.

    An ambiguous name, such as "mm", needs evidence: the column's position, or repeats in `columns`.
    """
    indices = list(columns.values())
    is_next_field = len(indices) > 1 and index == indices[-1] + 1
    return is_valid_field(table, index, field) and (
        is_next_field or table.has_repeats(indices) or not is_ambiguous_name(table.header.names[index])
    )
