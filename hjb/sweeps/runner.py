"""`sweep`: the execution of a grid of cases, and the assembly of their table."""

import inspect
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import fields
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bsde._support.atomic_write import FilePath
from bsde._support.executors import iterate_completed, require_executor
from hjb.interface.solve import solve
from hjb.numerics.progress import show_progress
from hjb.solvers.problem import Settings
from hjb.sweeps.axes import build_grid
from hjb.sweeps.cache import RowCache
from hjb.sweeps.cases import Case, CaseInputs, Row, create_error_row, run_case

if TYPE_CHECKING:
    from pandas import DataFrame


def sweep(
    models: Any,
    penalties: Any,
    data: Any = None,
    seeds: Iterable[int] = (0,),
    *,
    measure: Callable[[Case], Any] = Case.summary,
    folder: FilePath | None = None,
    executor: Executor | None = None,
    progress: bool = False,
    **settings: Any,
) -> DataFrame:
    """Run every combination of a model, a penalty, data and a seed, and tabulate the results.

    Each of `models`, `penalties` and `data` is one value, a list, or a dict whose keys label the rows.

    Args:
        models: The reference models.
        penalties: The penalties.
        data: Observations; or times, at which a path is simulated from the case's model and seed; or a
            function `(model, seed)` that returns observations or a `Simulation`. It may be None if `measure`
            needs no data.
        seeds: The seeds of the simulations.
        measure: A function of a `Case` that returns a number or a dict of columns.
        folder: A cache directory, in which each row is saved when its case ends. A case is not run again
            while its inputs, its code and the files that it read are unchanged.
        executor: A `concurrent.futures.Executor`. If None, the cases run in threads on this machine. The
            table is identical for every executor.
        progress: Whether to show a progress bar.
        **settings: Keyword arguments for `hjb.solve`.

    Returns:
        A table with one row for each case: the columns that identify it, those of `measure`, and `error`.
        A case that raises has the exception's text in `error`, and does not stop the sweep.

    Raises:
        ValueError: If an argument would make every case fail, there are over 1,000,000 cases, or `folder` is
            given and `measure` uses a value that cannot be hashed.
    """
    from pandas import DataFrame

    require_executor(executor)
    _validate_arguments(measure, settings, data)
    grid = build_grid(models, penalties, data, seeds)
    cases = [CaseInputs(*inputs) for inputs in product(*(axis.values for axis in grid))]
    cache = None if folder is None else RowCache(Path(folder), grid, (measure, sorted(settings.items())))
    rows = _compute_rows(partial(run_case, measure, settings), cases, cache, executor, progress=progress)
    case_labels = product(*(axis.labels for axis in grid))
    table = DataFrame([_merge_columns(*labels, row) for labels, row in zip(case_labels, rows, strict=True)])
    # `error` is the last column, even if no case failed.
    return table.drop(columns="error", errors="ignore").assign(error=table.get("error"))


def _merge_columns(*parts: Row) -> Row:
    return {name: value for part in parts for name, value in part.items()}


def _compute_rows(
    compute_row: Callable[[CaseInputs], Row],
    cases: list[CaseInputs],
    cache: RowCache | None,
    executor: Executor | None,
    *,
    progress: bool,
) -> list[Row]:
    """Return the row of each case, from `cache` where it is current."""
    rows = [cache.load_row(index) if cache else None for index in range(len(cases))]
    missing_indices = [index for index, row in enumerate(rows) if row is None]
    job: Callable[[CaseInputs], Any] = cache.wrap_job(compute_row) if cache else compute_row
    with (
        show_progress(progress, "cases", len(missing_indices)) as report_progress,
        iterate_completed(job, (cases[index] for index in missing_indices), executor) as outcomes,
    ):
        for completed_count, (job_index, get_result) in enumerate(outcomes, start=1):
            index = missing_indices[job_index]
            try:
                result = get_result()
            except Exception as error:  # the case's worker was lost
                rows[index] = create_error_row(error)
            else:
                rows[index] = result.row if cache else result
                if cache and "error" not in result.row:  # a failure may be transient, so it is retried
                    cache.save_row(index, result)
            report_progress(completed_count)
    return [row or {} for row in rows]


def _validate_arguments(measure: Any, settings: dict[str, Any], data: Any) -> None:
    """Raise for the arguments that would make every case fail."""
    if not callable(measure):
        raise ValueError(f"measure must be a function of an hjb.Case, not {measure!r}")
    if data is None and measure is Case.summary:
        raise ValueError(
            "data is required unless measure is given: pass observations, or the times to simulate at"
        )
    parameters = inspect.signature(solve).parameters
    setting_names = [
        name for name, parameter in parameters.items() if parameter.kind == parameter.KEYWORD_ONLY
    ]
    if unknown_names := sorted(settings.keys() - setting_names):
        raise ValueError(
            f"{unknown_names[0]} is neither an argument of sweep nor a setting of solve, {setting_names}"
        )
    # The constructor validates the values.
    Settings(**{field.name: settings[field.name] for field in fields(Settings) if field.name in settings})
