"""The four axes of a sweep's grid, and the table columns that identify its cases."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from itertools import islice
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from hjb.models.penalty import Penalty
from hjb.sweeps.cases import Row
from hjb.validation import validate_count, validate_instance, validate_times

MAX_CASE_COUNT = 1_000_000
_MAX_SEED = 2**63 - 1


class SweepAxis(NamedTuple):
    """The values of one input of a sweep, and for each value the table columns that identify it."""

    values: list[Any]
    labels: list[Row]


def build_grid(models: Any, penalties: Any, data: Any, seeds: Iterable[int]) -> list[SweepAxis]:
    """Validate the inputs of `sweep`, and return their axes in the order of the fields of `CaseInputs`."""
    if not isinstance(seeds, Iterable):
        raise ValueError(f"seeds must be an iterable of integers, such as range(10), not {seeds!r}")
    keyed_models = _convert_to_dict("model", models)
    keyed_penalties = _convert_to_dict("penalty", penalties)
    keyed_data = _convert_to_dict("data", [data] if _is_time_array(data) else data)
    keyed_seeds = _convert_to_dict("seed", seeds)
    case_count = len(keyed_models) * len(keyed_penalties) * len(keyed_data) * len(keyed_seeds)
    if case_count > MAX_CASE_COUNT:
        raise ValueError(f"this sweep has {case_count:,} cases or more, and the limit is {MAX_CASE_COUNT:,}")
    for penalty in keyed_penalties.values():
        validate_instance("each penalty", penalty, Penalty, "an hjb.Penalty")
    seed_values = [validate_count("each seed", seed, 0, _MAX_SEED) for seed in keyed_seeds.values()]
    sources = [
        validate_times("data", source) if _is_time_array(source) else source for source in keyed_data.values()
    ]
    return [
        _build_parameter_axis("model", keyed_models),
        _build_parameter_axis("penalty", keyed_penalties),
        SweepAxis(sources, [{"data": key} for key in keyed_data]),
        SweepAxis(seed_values, [{"seed": seed} for seed in seed_values]),
    ]


def _is_time_array(data: Any) -> bool:
    """Return whether `data` is one array of times, as opposed to observations or a collection of inputs."""
    if isinstance(data, list | tuple | range):
        return len(data) > 0 and isinstance(data[0], Real)
    if hasattr(data, "to_numpy"):  # a pandas object could hold either times or observations
        raise ValueError("data cannot be a pandas object: give hjb.Samples(series, …), or an array of times")
    return isinstance(data, np.ndarray)


def _convert_to_dict(name: str, values: Any) -> dict[Any, Any]:
    """Return one value, an iterable or a mapping as a dict. The first two are keyed by position."""
    if isinstance(values, Mapping):
        keyed_values = dict(values)
    elif isinstance(values, Iterable):
        keyed_values = dict(enumerate(islice(values, MAX_CASE_COUNT + 1)))  # the iterable may be infinite
    else:
        keyed_values = {0: values}
    if not keyed_values:
        raise ValueError(f"a sweep needs at least one {name}")
    return keyed_values


def _build_parameter_axis(name: str, keyed_values: dict[Any, Any]) -> SweepAxis:
    """Label each model or penalty with its key, and with the numeric fields in which the values differ."""
    all_fields = [_flatten_numeric_fields(name, value) for value in keyed_values.values()]
    paths = dict.fromkeys(path for numeric_fields in all_fields for path in numeric_fields)
    varying_paths = [
        path for path in paths if len({numeric_fields.get(path) for numeric_fields in all_fields}) > 1
    ]
    labels = [
        {name: key} | {path: numeric_fields.get(path, math.nan) for path in varying_paths}
        for key, numeric_fields in zip(keyed_values, all_fields, strict=True)
    ]
    return SweepAxis(list(keyed_values.values()), labels)


def _flatten_numeric_fields(path: str, value: Any) -> Row:
    """Return the numbers in nested dataclasses by dotted path, such as "penalty.running.alpha_weight"."""
    if not is_dataclass(value):
        return {path: value} if isinstance(value, Real) else {}
    numeric_fields: Row = {}
    for field in fields(value):
        numeric_fields |= _flatten_numeric_fields(f"{path}.{field.name}", getattr(value, field.name))
    return numeric_fields
