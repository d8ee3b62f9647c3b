"""Compilation of a user's scalar Python function into a batch function.

Numba freezes the globals and closure variables that a function reads. The compiled functions are therefore
cached under a key that includes those values, and a function is compiled again when one of them changes.
"""

import dis
import hashlib
import inspect
from collections import OrderedDict
from collections.abc import Callable, Hashable
from numbers import Number
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from hjb.introspection import find_outer_variables, list_names
from hjb.numerics.jit import (
    COMPILATION_ERRORS,
    bounds_checked,
    get_batch_function_address,
    get_python_function,
    helper,
    inlined,
)
from hjb.pde.jit_callbacks import BatchFunction, unpack_batch
from hjb.typing import Array
from hjb.validation import ArgumentTypeError

# The parameter lists of a user's functions, by the number of dimensions.
HAMILTONIAN_ARGUMENTS = {1: "t, x, p", 2: "t, x, y, p, q"}
BOUNDARY_ARGUMENTS = {1: "t, x", 2: "t, x, y"}

_MAX_CACHE_SIZE = 256
_batch_function_cache: OrderedDict[Hashable, BatchFunction] = OrderedDict()

type _CallStack = tuple[FunctionType, ...]


def validate_callback(name: str, function: Any, arguments: str) -> FunctionType:
    """Return the Python function behind the argument `name`, if it accepts the parameter list `arguments`."""
    python_function = get_python_function(function)
    if not isinstance(python_function, FunctionType):
        raise ArgumentTypeError(f"{name} must be a plain function of ({arguments}), not {function!r}")
    signature = inspect.signature(python_function)
    try:
        signature.bind(*arguments.split(", "))
    except TypeError:
        raise ValueError(f"{name} must take the numbers ({arguments}), but it takes {signature}") from None
    return python_function


def is_time_dependent(function: FunctionType) -> bool:
    """Return whether the bytecode of `function` refers to its first parameter."""
    code = function.__code__
    for instruction in dis.get_instructions(code):
        # A superinstruction, such as LOAD_FAST_LOAD_FAST, has a tuple of names.
        operands = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
        if code.co_varnames[0] in operands:
            return True
    return False


def compile_batch_function(name: str, function: Any, arguments: str) -> BatchFunction:
    """Return the compiled batch function for a user's function.

    Args:
        name: The name of the function in error messages.
        function: A function of scalars.
        arguments: Its parameter list, from `HAMILTONIAN_ARGUMENTS` or `BOUNDARY_ARGUMENTS`.
    """
    python_function = validate_callback(name, function, arguments)
    key = (arguments, _compute_cache_key(python_function, ()))
    if key not in _batch_function_cache:
        try:
            batch_function = _create_batch_function(_jit_recursively(python_function, ()), arguments)
            get_batch_function_address(batch_function)  # compiles it
        except COMPILATION_ERRORS as error:
            raise ValueError(
                f"Numba cannot compile {name}. It must return one real number, and may use arithmetic, "
                "if, math, NumPy, other such functions, and outer variables that are numbers, tuples or "
                f"arrays. Numba reports: {_summarize_error(error)}"
            ) from error
        _batch_function_cache[key] = batch_function
        if len(_batch_function_cache) > _MAX_CACHE_SIZE:
            _batch_function_cache.popitem(last=False)
    return _batch_function_cache[key]


def _summarize_error(error: Exception) -> str:
    """Return the first two informative lines of one of Numba's long messages."""
    lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith("Failed in")]
    return " ".join(lines[:2])


def _create_batch_function(function: Callable[..., float], arguments: str) -> BatchFunction:
    # A one-dimensional grid is a single row, so the user's `x` and `p` are the kernel's `y` and `q`.
    adapters = {
        BOUNDARY_ARGUMENTS[1]: lambda t, x, y, p, q: function(t, y),
        BOUNDARY_ARGUMENTS[2]: lambda t, x, y, p, q: function(t, x, y),
        HAMILTONIAN_ARGUMENTS[1]: lambda t, x, y, p, q: function(t, y, q),
        HAMILTONIAN_ARGUMENTS[2]: lambda t, x, y, p, q: function(t, x, y, p, q),
    }
    evaluate_scalar = inlined(adapters[arguments])

    def evaluate_row(t: float, x: float, batch: Array, count: int, parameters: Array) -> None:
        y, p, q, out = unpack_batch(batch)
        for i in range(count):
            out[i] = evaluate_scalar(t, x, y[i], p[i], q[i])

    return helper(evaluate_row)


def _is_new_user_function(value: Any, callers: _CallStack) -> bool:
    """Return whether `value` is a Python function that is neither in `callers` nor known to Numba."""
    if not isinstance(value, FunctionType) or value in callers:
        return False
    package = (value.__module__ or "").partition(".")[0]
    return package not in ("numpy", "numba")


def _compute_cache_key(value: Any, callers: _CallStack) -> Hashable:
    """Return a key that changes with `value` and, for a function, with any outer variable that it reads."""
    if _is_new_user_function(value, callers):
        outer = find_outer_variables(value)
        dependencies = (*outer.globals.values(), *outer.closure, value.__defaults__)
        return value.__code__, _compute_cache_key(dependencies, (*callers, value))
    if isinstance(value, ModuleType):
        attributes = [vars(value).get(name) for name in list_names(callers[-1].__code__)]
        non_modules = tuple(attribute for attribute in attributes if not isinstance(attribute, ModuleType))
        return value, _compute_cache_key(non_modules, callers)
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
    if isinstance(value, tuple):
        return type(value), *(_compute_cache_key(item, callers) for item in value)
    return value.__class__, value if isinstance(value, Number | str | np.generic) else id(value)


def _jit_recursively(value: Any, callers: _CallStack) -> Any:
    """Return a jitted copy of a user's function, in which the functions that it calls are jitted too.

    An array is copied, and any other value is returned unchanged.
    """
    if isinstance(value, np.ndarray):
        return value.copy()  # Numba keeps a large array by reference
    if not _is_new_user_function(value, callers):
        return value
    outer = find_outer_variables(value)
    callers = (*callers, value)
    namespace = {"__name__": value.__module__}
    namespace |= {name: _jit_recursively(variable, callers) for name, variable in outer.globals.items()}
    closure = tuple(CellType(_jit_recursively(variable, callers)) for variable in outer.closure)
    # H is also evaluated outside the grid, where an index can be beyond the end of a lookup table.
    return bounds_checked(
        FunctionType(value.__code__, namespace, value.__name__, value.__defaults__, closure)
    )
