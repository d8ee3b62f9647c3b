"""One case of a sweep, and how a worker turns it into a row of the table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from hjb.expectations.payoffs import identity
from hjb.interface.results import Result
from hjb.interface.solve import solve
from hjb.models.penalty import Penalty
from hjb.models.simulation import Simulation, simulate
from hjb.typing import Array

type Row = dict[str, Any]

_RESERVED_COLUMNS = ("model", "penalty", "data", "seed", "error")  # also as prefixes, as in "model.alpha"


@dataclass(frozen=True, eq=False)
class Case:
    """One combination of a sweep's inputs, as its `measure` receives it.

    Args:
        model: The reference model.
        penalty: The penalty.
        data: The observations, or None if the sweep has no data.
        signal: The hidden signal at `data.t` if the data were simulated, and otherwise None.
        seed: The seed of the simulation.
        settings: The sweep's keyword arguments for `hjb.solve`.
    """

    model: Any
    penalty: Penalty
    data: Any
    signal: Array | None
    seed: int
    settings: Mapping[str, Any]

    def solve(self, **settings: Any) -> Result:
        """Call `hjb.solve` on this case.

        Args:
            **settings: Keyword arguments for `hjb.solve`, which add to or override those of the sweep.

        Returns:
            The result of `hjb.solve`.

        Raises:
            ValueError: If the case's inputs or the settings are invalid.
            SolverError: If the solver fails.
        """
        return solve(self.model, self.penalty, self.data, **{**self.settings, **settings})

    def summary(self) -> Row:
        """Solve this case, and return the default columns of a sweep's table.

        Returns:
            The last `time`; the `filter`, its `variance`, and the band's `lower` and `upper` ends at that
            time; and the band's `width`, averaged over time. Each tracked function adds `name_lower`,
            `name_upper` and `name_width`. A simulated scalar signal adds its last value as `signal`, and the
            filter's root mean square error as `rmse`.

        Raises:
            ValueError: If the case's inputs are invalid.
            SolverError: If the solver fails.
        """
        track = {"signal": identity, **(self.settings.get("track") or {})}
        result = self.solve(track=track)
        row = {"time": result.times[-1], "filter": result.mean[-1], "variance": result.variance[-1]}
        for name, band in result.tracked.items():
            prefix = "" if name == "signal" else f"{name}_"
            row |= {f"{prefix}lower": band.lower[-1], f"{prefix}upper": band.upper[-1]}
            row[f"{prefix}width"] = np.mean(band.upper - band.lower)
        if self.signal is not None and self.signal.ndim == 1 and np.isin(result.times, self.data.t).all():
            signal = self.signal[np.searchsorted(self.data.t, result.times)]
            row |= {"signal": signal[-1], "rmse": np.sqrt(np.mean((result.mean - signal) ** 2))}
        return row


class CaseInputs(NamedTuple):
    """The inputs of one case, before any data are simulated.

    `source` is observations, a `Simulation`, the times at which to simulate, a function `(model, seed)` that
    returns one of the first two, or None.
    """

    model: Any
    penalty: Penalty
    source: Any
    seed: int


def run_case(measure: Callable[[Case], Any], settings: Mapping[str, Any], inputs: CaseInputs) -> Row:
    """Return the columns that `measure` gives for one case, or only an `error` column if it raises.

    The error is stored as text, because some exceptions cannot be sent between processes.
    """
    model, penalty, source, seed = inputs
    try:
        if isinstance(source, np.ndarray):
            source = simulate(model, source, seed=seed)
        elif callable(source):
            source = source(model, seed)
        data = source
        signal = None
        if isinstance(source, Simulation):
            data = source.data
            signal = source.signal
        return _convert_to_row(measure(Case(model, penalty, data, signal, seed, settings)))
    except Exception as error:
        return create_error_row(error)


def create_error_row(error: BaseException) -> Row:
    """Return the row of a case that raised `error`."""
    return {"error": f"{type(error).__name__}: {error}"}


def _convert_to_row(measurement: Any) -> Row:
    """Validate the return value of `measure`, and return it as a dict of columns."""
    if measurement is None:
        raise ValueError("measure must return a number or a dict, not None")
    row = dict(measurement) if hasattr(measurement, "keys") else {"value": measurement}
    for name, value in row.items():
        if not isinstance(name, str) or name.partition(".")[0] in _RESERVED_COLUMNS:
            raise ValueError(
                f"measure cannot name a column {name!r}: use a string other than {_RESERVED_COLUMNS}"
            )
        if not _is_storable(value):
            raise ValueError(
                f"measure returned a {type(value).__name__} as {name!r}: return numbers, strings or arrays"
            )
    return row


def _is_storable(value: Any) -> bool:
    """Return whether `value` can be saved without pickling."""
    if value is None:
        return True
    return isinstance(value, Number | str | np.generic | np.ndarray) and not np.asarray(value).dtype.hasobject
