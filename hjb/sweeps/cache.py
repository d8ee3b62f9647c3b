"""The cache of a sweep's rows, and the conditions for reusing one.

A file's name is the hash of what is known before its case runs: the inputs and the code. The file holds the
row, the resources and packages that the case used, and their hash, which must still match when it is loaded.
"""

import os
import platform
import threading
import uuid
import warnings
from collections.abc import Callable, Iterable
from functools import cache, lru_cache, partial
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from hjb.serialization.files import load, save
from hjb.sweeps.axes import SweepAxis
from hjb.sweeps.cases import CaseInputs, Row
from hjb.sweeps.digests import CodeUsage, compute_digest, get_attribute
from hjb.sweeps.software import fingerprint_package, fingerprint_runtime, list_imported_packages
from hjb.sweeps.tracing import AccessTrace, Resource, activate_trace, fingerprint_resource

_DEPENDENCIES_KEY = "data.dependencies"  # a reserved name, which no column of `measure` can have
# These open files from compiled code, which raises no audit event.
_NATIVE_READERS = {"duckdb", "h5py", "netCDF4", "polars", "pyarrow", "tables", "xarray"}
_MAX_PATH_LENGTH = 4096
_FILE_STEM_LENGTH = 32

_worker_lock = threading.Lock()


class _SweepContext(NamedTuple):
    """What a worker needs in order to trace the cases of one sweep.

    Attributes:
        identifier: A value that is unique to this call of `sweep`.
        process: The host name and the process id of the caller.
        imports: The definitions that workers import, as in `CodeUsage.imported_by_workers`.
        import_digest: The hash of the caller's copy of those definitions.
        named_paths: The absolute paths of the files whose names occur in the user's code.
    """

    identifier: str
    process: tuple[str, int]
    imports: tuple[tuple[str, str], ...]
    import_digest: str
    named_paths: frozenset[str]


class CaseReport(NamedTuple):
    """A case's row, and what its worker has accessed so far during the sweep.

    Attributes:
        row: The measured columns.
        fingerprints: The resources that were read.
        written_paths: Those of `_SweepContext.named_paths` that were written, and so are outputs.
        packages: The top-level packages that the worker has imported.
        uncacheable_reason: Why the row must not be saved, if it must not.
    """

    row: Row
    fingerprints: dict[Resource, str]
    written_paths: list[str]
    packages: set[str]
    uncacheable_reason: str | None


class _Dependencies(NamedTuple):
    """What a saved row depends on, besides the inputs that its file's name covers."""

    resources: list[Resource]
    written_paths: list[str]
    packages: list[str]
    has_user_code: bool


class RowCache:
    """The saved rows of a sweep, by the index of their case.

    Args:
        directory: The cache directory, which is created if necessary.
        grid: The axes whose product gives the cases.
        shared_inputs: What all the cases have in common, such as `measure` and the settings.
    """

    def __init__(self, directory: Path, grid: list[SweepAxis], shared_inputs: Any) -> None:
        usage = CodeUsage()
        common_digest = compute_digest((fingerprint_runtime(), shared_inputs), usage)
        axis_digests = [[compute_digest(value, usage) for value in axis.values] for axis in grid]
        self._file_stems = [
            compute_digest(" ".join((common_digest, *case_digests)))[:_FILE_STEM_LENGTH]
            for case_digests in product(*axis_digests)
        ]
        _clear_caches(usage)
        self._directory = directory
        self._usage = usage
        self._has_warned = False
        # Libraries such as XGBoost open a file natively, so a file that the code names counts as read.
        self._named_files = {
            path: fingerprint_resource(("file", path)) for path in _select_files(usage.strings)
        }
        imports = tuple(sorted(usage.imported_by_workers))
        named_paths = frozenset(map(os.path.abspath, self._named_files))
        self._context = _SweepContext(
            uuid.uuid4().hex, _get_process_identity(), imports, _hash_imports(imports), named_paths
        )
        self._fingerprint_resource = cache(fingerprint_resource)
        self._fingerprint_package = cache(fingerprint_package)
        for name in list_imported_packages():  # now, in case a source is edited while the sweep runs
            self._fingerprint_package(name, includes_user_code=usage.has_user_code)
        directory.mkdir(parents=True, exist_ok=True)

    def wrap_job(self, run_case: Callable[[CaseInputs], Row]) -> Callable[[CaseInputs], CaseReport]:
        """Return a picklable function that calls `run_case` and reports what it accessed."""
        return partial(_run_traced, self._context, run_case)

    def load_row(self, index: int) -> Row | None:
        """Return the saved row of a case, or None if it is missing, damaged or stale."""
        try:
            row = load(self._get_path(index))
        except FileNotFoundError, ValueError:
            return None
        if not isinstance(row, dict) or _DEPENDENCIES_KEY not in row:
            return None
        *dependency_fields, saved_digest = row.pop(_DEPENDENCIES_KEY)
        dependencies = _Dependencies(*dependency_fields)
        fingerprints = {resource: self._fingerprint_resource(resource) for resource in dependencies.resources}
        return row if self._hash_dependencies(dependencies, fingerprints) == saved_digest else None

    def save_row(self, index: int, report: CaseReport) -> None:
        """Save the row of a case, or warn once if its inputs could not all be traced."""
        reason = report.uncacheable_reason
        if native_readers := sorted(self._usage.libraries & _NATIVE_READERS):
            reason = f"a case uses {native_readers[0]}, whose reads cannot be traced"
        if reason:
            if not self._has_warned:
                message = f"rows are not saved in folder, because they could become stale: {reason}"
                warnings.warn(message, stacklevel=4)  # the caller of `sweep`
            self._has_warned = True
            return
        dependencies = _Dependencies(
            sorted(report.fingerprints),
            report.written_paths,
            sorted(report.packages),
            self._usage.has_user_code,
        )
        digest = self._hash_dependencies(dependencies, report.fingerprints)
        save(report.row | {_DEPENDENCIES_KEY: (*dependencies, digest)}, self._get_path(index))

    def _get_path(self, index: int) -> Path:
        return self._directory / f"{self._file_stems[index]}.hjb"

    def _hash_dependencies(self, dependencies: _Dependencies, fingerprints: dict[Resource, str]) -> str:
        """Hash the resources' `fingerprints`, the named input files and the source of the packages."""
        input_files = [
            (path, fingerprint)
            for path, fingerprint in self._named_files.items()
            if os.path.abspath(path) not in dependencies.written_paths
        ]
        package_fingerprints = [
            self._fingerprint_package(name, includes_user_code=dependencies.has_user_code)
            for name in dependencies.packages
        ]
        return compute_digest(ascii((sorted(fingerprints.items()), input_files, package_fingerprints)))


def _select_files(strings: Iterable[str]) -> list[str]:
    """Return those of `strings` that are the paths of non-empty files."""
    paths = (text for text in sorted(strings) if len(text) < _MAX_PATH_LENGTH and os.path.isfile(text))
    return [path for path in paths if os.path.getsize(path) > 0]


def _clear_caches(usage: CodeUsage) -> None:
    """Clear the user's memoised functions, whose earlier results would hide the files that they read."""
    for clear_cache in usage.cache_clearers:
        clear_cache()


def _get_process_identity() -> tuple[str, int]:
    return platform.node(), os.getpid()


def _hash_imports(imports: Iterable[tuple[str, str]]) -> str:
    """Hash this process's copy of the definitions that workers import."""
    values = [get_attribute(import_module(module_name), name) for module_name, name in imports]
    usage = CodeUsage()
    digest = compute_digest((fingerprint_runtime(), values), usage)
    _clear_caches(usage)
    return digest


def _run_traced(
    context: _SweepContext, run_case: Callable[[CaseInputs], Row], inputs: CaseInputs
) -> CaseReport:
    """Run one case on a worker, and report what the worker has accessed."""
    with _worker_lock:
        trace, uncacheable_reason = _start_trace(context)
    with activate_trace(trace):
        row = run_case(inputs)
    if uncacheable_reason is None and trace.untraceable_access:
        uncacheable_reason = f"a case {trace.untraceable_access}"
    return CaseReport(
        row,
        trace.fingerprints.copy(),
        sorted(context.named_paths & trace.written_paths),
        list_imported_packages(),
        uncacheable_reason,
    )


@lru_cache(maxsize=16)
def _start_trace(context: _SweepContext) -> tuple[AccessTrace, str | None]:
    """Return this process's trace for a sweep, and a message if its code differs from the caller's."""
    if context.process == _get_process_identity():
        return AccessTrace(), None
    try:
        if _hash_imports(context.imports) == context.import_digest:
            return AccessTrace(), None
    except ImportError, ValueError:
        pass
    modules = ", ".join(sorted({"hjb", *(module_name for module_name, _ in context.imports)}))
    return AccessTrace(), f"a worker has other code or values than the calling process in one of {modules}"
