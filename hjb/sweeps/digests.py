"""A hash of any value, including a function, that is stable across runs until the value changes.

A pickle is unsuitable: it holds only the name of a module-level function, and its bytes depend on which
equal objects are also identical.

The hash of a function covers the source of its module and the current values of the variables that it reads.
The hash of a user's module covers its source and all of its current attributes, however the code accesses
them. A library's module, function or class is identified by its name and version.
"""

import builtins
import copyreg
import hashlib
import io
import os
import sys
import threading
import weakref
from annotationlib import ForwardRef
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, is_dataclass
from functools import cached_property
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from hjb.introspection import find_outer_variables, read_cell
from hjb.numerics.jit import get_jit_options, get_python_function, is_cfunc_or_ufunc, is_jitted
from hjb.sweeps.bytecode import find_imported_modules, find_references, resolve_value
from hjb.sweeps.software import (
    fingerprint_source,
    is_library_file,
    is_library_module,
    is_main_module,
    list_user_modules,
)

_SCALAR_TYPES = (bool, int, float, complex, str, type(None), type(...))
# Reads of `os.environ` are recorded by `tracing`.
_STATELESS_TYPES = (type(threading.Lock()), type(threading.RLock()), os._Environ)
# Deferred annotations are a function whose closure holds the whole class namespace, descriptors included.
_IGNORED_MEMBERS = ("_abc_impl", "__annotate__", "__annotate_func__")
_HEAP_TYPE_FLAG = 1 << 9  # `Py_TPFLAGS_HEAPTYPE`, which is unset in the `__flags__` of a built-in class


@dataclass
class CodeUsage:
    """What the hashed values depend on, besides their own state.

    Attributes:
        has_user_code: Whether they include a function or a module of the user's.
        libraries: The top-level names of the libraries that they use.
        strings: The strings in the user's functions, any of which may be a file's path.
        cache_clearers: The `cache_clear` method of each memoised function.
        imported_by_workers: The definitions that a worker process imports instead of receiving, each as a
            module's name and a qualified name. The qualified name "" stands for the whole module.
    """

    has_user_code: bool = False
    libraries: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)
    cache_clearers: list[Callable[[], None]] = field(default_factory=list)
    imported_by_workers: set[tuple[str, str]] = field(default_factory=set)


class _ModuleAttribute(NamedTuple):
    module_name: str
    name: str
    value: Any


class _CachedHash(NamedTuple):
    value: Any  # kept alive, so that no other object gets its id
    digest: bytes


def compute_digest(value: Any, usage: CodeUsage | None = None) -> str:
    """Return the hash of `value`, and record its dependencies in `usage`."""
    usage = usage or CodeUsage()
    module_count = len(sys.modules)
    digest = _Digester(usage).hash_root(value)
    if len(sys.modules) == module_count:
        return digest
    # Hashing imported a module, which may have become an attribute of a package that was already hashed.
    return _Digester(usage).hash_root(value)


class _Digester:
    """The state of one traversal of an object graph."""

    def __init__(self, usage: CodeUsage) -> None:
        self._usage = usage
        self._hashes_by_id: dict[int, _CachedHash] = {}
        self._depth = 0
        self._is_strict = True  # whether an unhashable value raises, and a function's imports are executed
        self._code_names: set[str] = set()  # the global and attribute names in the code hashed so far
        self._queued_namespace_ids: set[int] = set()
        self._queued_attributes: list[_ModuleAttribute] = []

    def hash_root(self, value: Any) -> str:
        """Hash `value`, then the module attributes that its code names, then the other attributes."""
        hashes = [self._hash(value)]
        while named_attributes := self._pop_attributes(lambda name: name in self._code_names):
            hashes += map(self._hash, named_attributes)
        # Only reflection reaches the remaining attributes. They may be unrelated, and must not raise.
        self._is_strict = False
        self._usage = CodeUsage(
            cache_clearers=self._usage.cache_clearers, imported_by_workers=self._usage.imported_by_workers
        )
        while remaining_attributes := self._pop_attributes(lambda name: True):
            for attribute in remaining_attributes:
                with suppress(RecursionError):
                    hashes.append(self._hash(attribute))
        return hashlib.sha256(b"".join(hashes)).hexdigest()

    def _pop_attributes(self, is_selected: Callable[[str], bool]) -> list[tuple[Any, ...]]:
        """Dequeue the attributes whose names are selected, and return them sorted, as plain tuples."""
        attributes = sorted(
            self._queued_attributes, key=lambda attribute: (attribute.module_name, attribute.name)
        )
        self._queued_attributes = [attribute for attribute in attributes if not is_selected(attribute.name)]
        return [tuple(attribute) for attribute in attributes if is_selected(attribute.name)]

    def _hash(self, value: Any) -> bytes:
        value = resolve_value(value)
        if type(value) is bytes:
            return hashlib.sha256(b"bytes " + value).digest()
        if type(value) in _SCALAR_TYPES:
            return hashlib.sha256((hex(value) if type(value) is int else ascii(value)).encode()).digest()
        if id(value) in self._hashes_by_id:
            return self._hashes_by_id[id(value)].digest
        # While its parts are hashed, a reference back to `value` is represented by its depth.
        self._hashes_by_id[id(value)] = _CachedHash(value, b"cycle %d" % self._depth)
        self._depth += 1
        try:
            part_hashes = [self._hash(part) for part in self._list_parts(value)]
        finally:
            self._depth -= 1
        if type(value) in (set, frozenset):
            part_hashes.sort()
        digest = hashlib.sha256(type(value).__name__.encode() + b"".join(part_hashes)).digest()
        self._hashes_by_id[id(value)] = _CachedHash(value, digest)
        return digest

    def _list_parts(self, value: Any) -> list[Any]:
        """Return the values that together determine how `value` behaves."""
        if type(value) in (list, tuple, set, frozenset):
            return list(value)
        if type(value) is np.ndarray:
            return [
                str(value.dtype),
                value.shape,
                value.tolist() if value.dtype.hasobject else value.tobytes(),
            ]
        if identifier := _identify_library_object(value):
            module_name, *_ = identifier
            self._usage.libraries.add(module_name.partition(".")[0])
            return identifier
        match value:
            case ModuleType():
                if _is_importable(value):
                    self._usage.imported_by_workers.add((value.__name__, ""))
                self._queue_namespace(vars(value))
                return [value.__name__, self._fingerprint_namespace(vars(value))]
            case FunctionType() if {"dispatch", "registry"} <= vars(value).keys():  # `singledispatch`
                return [vars(value)["registry"]]  # without its cache
            case FunctionType():
                return self._list_function_parts(value)
            case CodeType():  # without its position in the file
                return [
                    value.co_code,
                    value.co_exceptiontable,
                    value.co_consts,
                    value.co_names,
                    value.co_varnames,
                ]
            case CellType():
                return [read_cell(value)]
            case type():
                self._record_definition(value)
                members = [
                    (name, member)
                    for name, member in vars(value).items()
                    if (not _is_dunder(name) or callable(member)) and name not in _IGNORED_MEMBERS
                ]
                return [value.__name__, type(value), value.__bases__, *members]
            case ForwardRef():  # it holds every global of its module
                return [value.__forward_arg__]
            case weakref.ref():
                return [value()]
            case property():
                return [value.fget, value.fset]
            case cached_property():
                return [value.func]
            case staticmethod() | classmethod():
                return [value.__func__]
        if is_jitted(value):
            return [get_python_function(value), get_jit_options(value)]
        if hasattr(type(value), "cache_clear") and hasattr(value, "__wrapped__"):
            self._usage.cache_clearers.append(value.cache_clear)
            return [value.__wrapped__]
        try:
            return _list_state(value)
        except ValueError:
            if self._is_strict:
                raise
            return []

    def _list_function_parts(self, function: FunctionType) -> list[Any]:
        references = find_references(function.__code__)
        namespace = function.__globals__
        outer_variables = find_outer_variables(function)
        variables = [
            *map(resolve_value, outer_variables.globals.values()),
            *outer_variables.closure,
            *find_imported_modules(function, may_import=self._is_strict),
            *(function.__defaults__ or ()),
            *(function.__kwdefaults__ or {}).values(),
        ]
        parts = [
            function.__name__,
            function.__code__,
            function.__kwdefaults__,
            vars(function),
            list(outer_variables.globals),
            *variables,
        ]
        self._code_names |= references.names
        if is_library_file(namespace.get("__file__") or ""):
            return parts
        self._usage.strings |= references.strings
        self._usage.strings.update(str(value) for value in variables if isinstance(value, str | PurePath))
        self._record_definition(function)
        if references.is_reflective:
            self._queue_namespace(namespace)
            parts += sorted(list_user_modules(), key=lambda module: module.__name__)
        if self._is_strict:
            parts += _list_library_settings(variables, references.names | references.strings)
        return [*parts, self._fingerprint_namespace(namespace)]

    def _record_definition(self, definition: FunctionType | type) -> None:
        """Record a user's function or class if a worker would import it by name."""
        module = sys.modules.get(definition.__module__)
        if module is None or not _is_importable(module) or is_library_module(module):
            return
        if get_attribute(module, definition.__qualname__) is not None:
            self._usage.imported_by_workers.add((module.__name__, definition.__qualname__))

    def _queue_namespace(self, namespace: dict[str, Any]) -> None:
        """Queue the attributes of a user's module, which `hash_root` hashes after the root value."""
        if id(namespace) not in self._queued_namespace_ids:
            self._queued_namespace_ids.add(id(namespace))
            self._queued_attributes += [
                _ModuleAttribute(str(namespace.get("__name__")), name, value)
                for name, value in namespace.copy().items()
                # pytest's assertion rewriting adds names that start with "@".
                if name == "__getattr__" or not (_is_dunder(name) or name.startswith("@"))
            ]

    def _fingerprint_namespace(self, namespace: dict[str, Any]) -> str | None:
        """Return the hash of the source file of a user's module, or None if it has no file."""
        self._usage.has_user_code = True
        path = namespace.get("__file__")
        return fingerprint_source(path) if path else None


def _is_importable(module: ModuleType) -> bool:
    """Return whether another process could import `module` by its name."""
    is_registered = sys.modules.get(module.__name__) is module
    return is_registered and bool(vars(module).get("__spec__")) and not is_main_module(module)


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _list_library_settings(variables: list[Any], names: set[str]) -> list[tuple[str, Any]]:
    """Return the library attributes, such as `sys.argv`, that are among `names` and hold plain data.

    The modules searched are `builtins` and the library modules in `variables`.
    """
    modules = [value for value in variables if isinstance(value, ModuleType) and is_library_module(value)]
    return [
        (name, vars(module)[name])
        for module in (builtins, *modules)
        for name in sorted(names & vars(module).keys() - {"_"})
        if _is_plain_data(vars(module)[name])
    ]


def _is_plain_data(value: Any) -> bool:
    """Return whether `value` is a scalar, or a flat container of scalars."""
    if type(value) in (list, tuple, dict):
        items = value.values() if type(value) is dict else value
        return all(type(item) in _SCALAR_TYPES for item in items)
    return type(value) in _SCALAR_TYPES


def _list_state(value: Any) -> list[Any]:
    """Return the state of an instance, by default as the pickle protocol gives it."""
    value_type = type(value)
    if isinstance(value, _STATELESS_TYPES):
        return []
    if value is np.random.mtrand._rand:  # every SciPy distribution holds it, with a new seed in each process
        return []
    if isinstance(value, io.TextIOBase) and not isinstance(value, io.StringIO) and value.writable():
        return []  # an open log file
    if value_type in (dict, MappingProxyType):
        return list(value.items())
    is_library_type = bool(_identify_library_object(value_type))
    attributes = getattr(value, "__dict__", None)
    if is_library_type and is_dataclass(value) and attributes is not None:
        cached_names = [
            name for name in attributes if isinstance(getattr(value_type, name, None), cached_property)
        ]
        return [
            value_type,
            *((name, attributes[name]) for name in sorted(attributes) if name not in cached_names),
        ]
    if is_cfunc_or_ufunc(value):  # their pickles hold a random identifier
        return [value.__wrapped__]
    try:
        reducer = copyreg.dispatch_table.get(value_type)
        reduction = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception as error:
        raise ValueError(
            f"the sweep's functions use a {value_type.__name__}, which cannot be hashed to detect a change "
            f"since a case was saved ({error}). Create it inside the function, or omit folder=…"
        ) from error
    if isinstance(reduction, str):
        parts = [getattr(value, "__module__", None), reduction]
    else:
        parts = [list(part) if isinstance(part, Iterator) else part for part in reduction]
    # A user's `__reduce__` or `__getstate__` may omit attributes.
    return [value_type, *parts, None if is_library_type else attributes]


def get_attribute(module: ModuleType, qualified_name: str) -> Any:
    """Return what `qualified_name` refers to in `module`: `module` itself for "", and None for nothing."""
    value: Any = module
    for name in filter(None, qualified_name.split(".")):
        value = getattr(value, name, None)
    return value


def _identify_library_object(value: Any) -> list[str]:
    """Return the name and version of a library's module, function or class, and otherwise nothing."""
    if isinstance(value, type) and not value.__flags__ & _HEAP_TYPE_FLAG:
        return [value.__module__, value.__qualname__]
    module: ModuleType | None
    if isinstance(value, ModuleType):
        module = value
        qualified_name = ""
    elif callable(value) and isinstance(getattr(value, "__qualname__", None), str):
        module = sys.modules.get(getattr(value, "__module__", ""))
        qualified_name = value.__qualname__
    else:
        return []
    if module is None or not is_library_module(module):
        return []
    if get_attribute(module, qualified_name) is not value:
        return []  # a closure, which may hold anything
    package = sys.modules.get(module.__name__.partition(".")[0], module)
    return [module.__name__, qualified_name, str(vars(package).get("__version__"))]
