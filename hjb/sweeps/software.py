"""The classification of code as the user's or a library's, and fingerprints of both on disk."""

import ast
import hashlib
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib.machinery import all_suffixes
from pathlib import Path
from types import ModuleType

import numba
import numpy as np
import scipy

import bsde

_OWN_DIRECTORIES = (Path(__file__).parents[1], Path(bsde.__file__).parent)
_SITE_DIRECTORIES = (*site.getsitepackages(), site.getusersitepackages())
_MAX_HASHED_SIZE = 1 << 20  # bytes; a larger file in a library is identified by its size

_initial_fingerprints: dict[str, str] = {}  # of each library when this process first hashed it, by directory


@cache
def is_library_file(path: str) -> bool:
    """Return whether `path` belongs to Python, to this project, or to a non-editable installed package."""
    return _is_installed_file(path) or is_stdlib_file(path)


@cache
def is_stdlib_file(path: str) -> bool:
    """Return whether `path` belongs to the standard library."""
    is_inside = Path(path).is_relative_to(sysconfig.get_path("stdlib"))
    return path.startswith("<frozen ") or (is_inside and not _is_installed_file(path))


def _is_installed_file(path: str) -> bool:
    directories = [*map(str, _OWN_DIRECTORIES), *_SITE_DIRECTORIES]
    return "site-packages" in Path(path).parts or any(map(Path(path).is_relative_to, directories))


def is_library_module(module: ModuleType) -> bool:
    """Return whether `module`, or failing that its top-level package, is located in a library."""
    package_name = str(vars(module).get("__name__")).partition(".")[0]
    for namespace in (vars(module), getattr(sys.modules.get(package_name), "__dict__", {})):
        if path := namespace.get("__file__") or next(iter(namespace.get("__path__", ())), None):
            return is_library_file(path)
    return package_name in sys.stdlib_module_names


def list_user_modules() -> list[ModuleType]:
    """Return the user's imported modules that have a file, without the main script."""
    modules = [module for module in sys.modules.copy().values() if type(module) is ModuleType]
    return [
        module
        for module in modules
        if vars(module).get("__file__") and not is_main_module(module) and not is_library_module(module)
    ]


def is_main_module(module: ModuleType) -> bool:
    """Return whether `module` is the running script."""
    return module is sys.modules.get("__main__")


def list_imported_packages() -> set[str]:
    """Return the top-level names of the imported modules, without the standard library and the script."""
    names = {name.partition(".")[0] for name in sys.modules.copy()}
    return names - sys.stdlib_module_names - {"__main__", "__mp_main__"}


def fingerprint_runtime() -> str:
    """Identify this package's source, and the versions of Python and of the core libraries in memory."""
    versions = [sys.version.split()[0], np.__version__, numba.__version__, scipy.__version__]
    return " ".join([*versions, *(_fingerprint_library(str(path)) for path in _OWN_DIRECTORIES)])


def fingerprint_package(name: str, *, includes_user_code: bool) -> str:
    """Hash the files of the top-level module or package `name`, which need not be imported."""
    fingerprints = []
    for root in _locate_package(name):
        if is_library_file(root):
            fingerprints.append(_fingerprint_library(root))
        elif includes_user_code:
            paths = (path for path in _list_files(root) if path.endswith(tuple(all_suffixes())))
            fingerprints += [path.removeprefix(root) + fingerprint_source(path) for path in paths]
    return _hash_text(" ".join(fingerprints))


def fingerprint_source(path: str) -> str:
    """Hash a module's syntax tree, which ignores its comments and its formatting."""
    try:
        return _hash_syntax_tree(Path(path).read_bytes()) if path.endswith(".py") else hash_file(path)
    except OSError:
        return "unreadable"


def hash_file(path: str) -> str:
    """Return the SHA-256 digest of the file's contents."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache(maxsize=4096)
def _hash_syntax_tree(source: bytes) -> str:
    try:
        return _hash_text(ast.dump(ast.parse(source)))
    except SyntaxError, ValueError, RecursionError:
        return hashlib.sha256(source).hexdigest()


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def _locate_package(name: str) -> list[str]:
    """Return the directories or the file of the top-level package `name`.

    This ignores `sys.modules`, so that the result does not depend on what has been imported so far.
    """
    for finder in sys.meta_path:
        with suppress(AttributeError, ImportError, ValueError):
            if spec := finder.find_spec(name, None):
                return list(spec.submodule_search_locations or filter(None, [spec.origin]))
    return []


def _fingerprint_library(root: str) -> str:
    """Hash the files of the library at `root`."""
    entries = []
    for path in _list_files(root):
        with suppress(OSError):
            status = os.stat(path)
            entries.append(
                path.removeprefix(root) + _hash_library_file(path, status.st_size, status.st_ctime_ns)
            )
    current = _hash_text(" ".join(entries))
    # After an upgrade, this process may still run the old code, and must match neither version.
    initial = _initial_fingerprints.setdefault(root, current)
    return current if current == initial else initial + current


@cache
def _hash_library_file(path: str, size: int, change_time: int) -> str:
    """Identify a file's contents. `change_time` serves only as part of the cache's key."""
    return hash_file(path) if size <= _MAX_HASHED_SIZE else str(size)


def _list_files(root: str) -> Iterator[str]:
    """Yield the files at or under `root` in sorted order, without caches, tests and hidden directories."""
    if os.path.isfile(root):
        yield root
    for directory, subdirectories, names in os.walk(root):
        subdirectories[:] = sorted(
            name for name in subdirectories if name not in ("__pycache__", "tests") and name[0] != "."
        )
        yield from (os.path.join(directory, name) for name in sorted(names))
