"""`save`, `load` and `saved_with`."""

from collections.abc import Callable, Mapping
from typing import Any

from bsde._support.archive import ArchiveFormat
from bsde._support.atomic_write import FilePath
from bsde.schema import SOLUTION_SCHEMAS
from hjb.expectations.payoffs import Phi
from hjb.serialization import format_v1
from hjb.serialization.schemas import INPUT_SCHEMAS, RESULT_SCHEMAS
from hjb.solvers.registry import list_schemas

_LIBRARIES = ("numpy", "numba", "scipy", "xgboost")


def save(result: Any, path: FilePath) -> None:
    """Write a result to one file, with its model, data and settings.

    The write is atomic. Your own functions are not saved: see `load`.

    Args:
        result: Any result of this package, such as a `Result`, `State`, `Price`, `Fit` or `Study`.
        path: The file to write. An existing file is replaced.

    Raises:
        UnsupportedError: If `result` is an `Online` filter or a `bsde.Solution`.
        ValueError: If `result` holds an object that has no saved form.
        OSError: If the file cannot be written.
    """
    create_format().save(format_v1.encode_result(result), path)


def load(
    path: FilePath,
    *,
    running: Callable[..., Any] | None = None,
    initial: Callable[..., Any] | None = None,
    phi: Callable[..., Any] | None = None,
    track: Mapping[str, Phi] | None = None,
) -> Any:
    """Read a file that `save` wrote.

    Everything that was computed before saving is available without your functions. Pass them to compute
    anything that calls them.

    Args:
        path: The file to read.
        running: The running cost `γ(t, a, b)`, if the penalty had a function for it.
        initial: The prior's cost `κ₀(q, R)`, if the penalty had a function for it.
        phi: The payoff of a `Price`, unless it is built in.
        track: The tracked functions, by name, unless they are built in.

    Returns:
        A result of the type that was saved.

    Raises:
        ValueError: If the file is corrupt, was not written by `save`, or needs a newer release.
        OSError: If the file cannot be read.
    """
    decoder = format_v1.ResultDecoder(running, initial, phi, track or {})
    return decoder.decode_result(create_format().load(path).tree)


def saved_with(path: FilePath) -> dict[str, Any]:
    """Return the versions with which a file was saved.

    Args:
        path: A file that `save` wrote.

    Returns:
        The file's `"format"`, and the versions of `"python"`, `"hjb"` and the numerical libraries.

    Raises:
        ValueError: If the file is corrupt, was not written by `save`, or needs a newer release.
        OSError: If the file cannot be read.
    """
    contents = create_format().load(path)
    return {"format": contents.format_version, **contents.software_versions}


def create_format() -> ArchiveFormat:
    """Return the file format, with the schemas of the solvers that are registered now."""
    schemas = (*SOLUTION_SCHEMAS, *INPUT_SCHEMAS, *RESULT_SCHEMAS, *list_schemas())
    return ArchiveFormat("hjb", format_v1.VERSION, schemas, _LIBRARIES)
