"""Compilation and caching of Numba kernels, and every use of Numba's private interfaces.

Use `kernel` for a function that Python calls, and `helper` or `inlined` for one that only kernels call.
A kernel's machine code is cached under a digest of its module and of all the modules that it imports,
because Numba's own cache key misses a change to a callee or a constant in another file.

No other module may import from `numba.core`, `numba.extending` or `numba.np`, so that a Numba upgrade can
break only this file. Editing it invalidates every cached kernel.
"""

import hashlib
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, cast
from weakref import WeakValueDictionary

import numba
import numpy as np
from numba import extending, types
from numba.core import cgutils, event
from numba.core.caching import UserProvidedCacheLocator
from numba.core.ccallback import CFunc
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numba.misc.appdirs import AppDirs
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc

# A float32 constant takes the precision of the other operand, where a Python float would
# force float64. Kernels that run in either precision write exact constants as `single(2)`.
single = cast(Callable[[float], float], np.float32)

# Numba compiles a helper again for each integer literal that it is passed. This cast hides the literal.
as_runtime_int = cast(Callable[[int], int], np.int64)

# The exceptions with which Numba rejects a function.
COMPILATION_ERRORS = (NumbaError, UnsupportedBytecodeError)

_FAST_MATH_FLAGS = {"contract", "arcp", "nsz"}  # not "nnan" or "ninf": kernels rely on NaN and infinity
_JIT_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",  # a check for division by zero would block SIMD
    "fastmath": _FAST_MATH_FLAGS,
    "no_cfunc_wrapper": True,
    "_nrt": True,  # otherwise a helper would inherit `_nrt=False` from an `uncounted` caller
}
_IS_JIT_DISABLED = bool(numba.config.DISABLE_JIT)

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# Parsing whole modules would add half a second to the package's import.
_IMPORT_STATEMENT = re.compile(r"\n[ \t]*(?:lazy +)?(?:from +([\w.]+) +)?import +(\([^)]*\)|(?:\\\n|.)*)")
_CONFIG_LOCK = threading.Lock()  # numba.config is global, and threads may import kernels concurrently


# Decorators


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile and cache a function that Python calls."""
    return compile_cached(function, numba.njit, **_JIT_OPTIONS)


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call. From Python, call `get_python_function(function)`."""
    return _compile_callee(function)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper into its callers, so that their loops can vectorise."""
    return _compile_callee(function, forceinline=True)


def uncounted[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile an inlined helper without reference counting, for a hot call that passes many arrays.

    Each level of calls otherwise increments and decrements a count for every array. The function must not
    allocate or return an array, nor call one that returns an array: nothing would release it.
    """
    return _compile_callee(function, forceinline=True, _nrt=False)


def reassociated[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile an inlined helper whose sums may be reordered, so that a reduction can vectorise."""
    return _compile_callee(function, forceinline=True, fastmath={*_FAST_MATH_FLAGS, "reassoc"})


def bounds_checked[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile an inlined helper that raises `IndexError` for an index that is out of bounds."""
    return _compile_callee(function, forceinline=True, boundscheck=True)


def _compile_callee[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    # Read the sources now: a caller that is imported after an upgrade must hash the code that is loaded.
    _compute_source_digest(function.__module__)
    return numba.njit(function, no_cpython_wrapper=True, **_JIT_OPTIONS | options)


# The cache


def compile_cached[Function: Callable[..., Any]](
    function: Function, jit: Callable[..., Any], **options: Any
) -> Function:
    """Compile `function` with `jit` and `options`, and cache its machine code under its source digest.

    The cache is in the first writable one of NUMBA_CACHE_DIR, the package and the user's cache directory.
    Numba's own fallback is never used, because its path has no source digest.
    """
    config = numba.config
    digest = _compute_source_digest(function.__module__)
    if digest is None:
        return jit(function, **options)
    package_directory = _PACKAGE_DIRECTORY / "__pycache__"
    user_directory = AppDirs(appname="numba", appauthor=False).user_cache_dir
    with _CONFIG_LOCK:
        configured_directory = config.CACHE_DIR
        configured_locators = config.CACHE_LOCATOR_CLASSES
        config.CACHE_LOCATOR_CLASSES = UserProvidedCacheLocator.__name__
        try:
            for root in filter(None, (configured_directory, package_directory, user_directory)):
                config.CACHE_DIR = str(Path(root, digest))
                if UserProvidedCacheLocator.from_function(function, function.__code__.co_filename):
                    return jit(function, cache=True, **options)
            return jit(function, **options)
        finally:
            config.CACHE_DIR = configured_directory
            config.CACHE_LOCATOR_CLASSES = configured_locators


@cache
def _compute_source_digest(module_name: str) -> str | None:
    """Hash the source of a module and of its transitive imports.

    Returns None for a module that has no source file in `hjb` or `bsde`.
    """
    if module_name not in _list_modules():
        return None
    dependencies = {module_name}
    pending = [module_name]
    while pending:
        unvisited = _find_imports(pending.pop()) - dependencies
        dependencies |= unvisited
        pending += unvisited
    return hashlib.sha256("\0".join(map(_read_source, sorted(dependencies))).encode()).hexdigest()[:16]


@cache
def _list_modules() -> dict[str, Path]:
    """Return the source path of each module of `hjb` and `bsde`, by module name."""
    depth = len(_PACKAGE_DIRECTORY.parts)
    return {
        ".".join((package, *path.parts[depth:-1], path.stem)).removesuffix(".__init__"): path
        for package in ("hjb", "bsde")
        for path in _PACKAGE_DIRECTORY.with_name(package).rglob("*.py")
    }


@cache
def _read_source(module_name: str) -> str:
    return _list_modules()[module_name].read_text(encoding="utf-8")


@cache
def _find_imports(module_name: str) -> set[str]:
    """Return the modules of `hjb` and `bsde` that a module imports."""
    modules = _list_modules()
    is_package = modules[module_name].stem == "__init__"
    package = module_name if is_package else module_name.rpartition(".")[0]
    candidates = set()
    source = re.sub(r"#.*", "", _read_source(module_name))
    for parent, imported in _IMPORT_STATEMENT.findall(f"\n{source}"):
        prefix = f"{resolve_name(parent, package)}." if parent else ""
        for name in re.findall(r"[\w.]+|\*", imported):
            candidates.add(prefix + name if prefix + name in modules else prefix[:-1])
    return candidates & modules.keys()


# Inspection


def is_jitted(value: Any) -> bool:
    """Return whether `value` is a function that `numba.jit` has wrapped."""
    return bool(extending.is_jitted(value))


def is_cfunc_or_ufunc(value: Any) -> bool:
    """Return whether `value` comes from `numba.cfunc`, `numba.vectorize` or `numba.guvectorize`."""
    return isinstance(value, CFunc | DUFunc | GUFunc)


def get_python_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Return the uncompiled function behind a jitted one, and any other function unchanged."""
    return getattr(function, "py_func", function)


def get_jit_options(function: Any) -> dict[str, Any]:
    """Return the options with which a jitted function is compiled."""
    return function.targetoptions


def is_cuda_simulated() -> bool:
    """Return whether NUMBA_ENABLE_CUDASIM has replaced the GPU with Numba's simulator."""
    return bool(numba.config.ENABLE_CUDASIM)


@contextmanager
def record_compilation_times() -> Iterator[list[float]]:
    """Yield a list that receives, on exit, the seconds that Numba spent compiling or loading machine code.

    The list stays empty if Numba did neither.
    """
    durations: list[float] = []
    with event.install_timer("numba:compiler_lock", durations.append):
        yield durations


# Arrays without reference counting


def borrowed[Value](value: Value) -> Value:
    """Return an array, or a tuple that holds arrays, with reference counting turned off.

    The atomic counts at each call of a helper can take half of a kernel's time. Apply this only to a
    kernel's own arguments, which Python keeps alive. Never return the result or a view of it: nothing
    would keep its memory allocated.

    This definition serves NUMBA_DISABLE_JIT=1. Compiled code uses `_borrow_arrays`.
    """
    return value


@extending.intrinsic
def _borrow_arrays(typing_context: Any, value_type: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _remove_meminfo(context, builder, value_type, arguments[0])

    return value_type(value_type), generate_code


def _remove_meminfo(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
    """Emit LLVM code that nulls `meminfo`, the reference-counted owner, of every array in `value`."""
    if isinstance(value_type, types.Array):
        array = context.make_array(value_type)(context, builder, value)
        array.meminfo = cgutils.get_null_value(array.meminfo.type)
        return array._getvalue()
    if isinstance(value_type, types.BaseTuple):
        for index, member_type in enumerate(value_type):
            member = _remove_meminfo(context, builder, member_type, builder.extract_value(value, index))
            value = builder.insert_value(value, member, index)
    return value


# Calls by address
#
# A kernel that is passed a jitted function misses the cache in every process, so it is passed the
# function's address instead. `hjb.pde.jit_callbacks` describes the arguments of such a batch function.

_BATCH_SIGNATURE = (types.float64, types.float64, types.float64[:, ::1], types.int64, types.float64[::1])
_uncompiled_functions: WeakValueDictionary[int, Callable[..., None]] = WeakValueDictionary()  # by address


def get_batch_function_address(function: Any) -> int:
    """Compile a jitted batch function, or load it from the cache, and return the address of its code.

    The address is valid only while the caller holds a reference to `function`.
    """
    if _IS_JIT_DISABLED:
        _uncompiled_functions[id(function)] = function
        return id(function)
    function.compile(_BATCH_SIGNATURE)
    compiled = function.overloads[_BATCH_SIGNATURE]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def call_batch_function(address: int, t: float, x: float, batch: Any, count: int, parameters: Any) -> None:
    """Call the batch function at `address` from a kernel, and propagate any exception that it raises.

    This definition serves NUMBA_DISABLE_JIT=1. Compiled code uses `_call_by_address`.
    """
    _uncompiled_functions[address](t, x, batch, count, parameters)


@extending.intrinsic
def _call_by_address(
    typing_context: Any, address: Any, t: Any, x: Any, batch: Any, count: Any, parameters: Any
) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        convention = context.call_conv
        function_type = convention.get_function_type(types.none, _BATCH_SIGNATURE)
        function = builder.inttoptr(arguments[0], function_type.as_pointer())
        status, _ = convention.call_function(builder, function, types.none, _BATCH_SIGNATURE, arguments[1:])
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(types.int64, *_BATCH_SIGNATURE), generate_code


if not _IS_JIT_DISABLED:
    borrowed = _borrow_arrays
    call_batch_function = _call_by_address
