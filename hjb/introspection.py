"""The variables outside a Python function that its code reads.

A function's behaviour depends on its globals and its closure as well as on its code. Both the cache of
compiled callbacks and the cache of a sweep's rows identify a function by all three.
"""

import dis
from collections.abc import Iterator
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

GLOBAL_LOAD_OPERATIONS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"})


class OuterVariables(NamedTuple):
    """The current values of the variables that a function reads from enclosing scopes.

    Attributes:
        globals: The defined globals that the function or its nested code loads, in order of first use.
        closure: The value of each cell of `__closure__`, in order. An empty cell gives None.
    """

    globals: dict[str, Any]
    closure: tuple[Any, ...]


def find_outer_variables(function: FunctionType) -> OuterVariables:
    """Return the globals and the closure variables that `function` reads."""
    namespace = function.__globals__
    names = _list_global_names(function.__code__)
    return OuterVariables(
        globals={name: namespace[name] for name in names if name in namespace},
        closure=tuple(read_cell(cell) for cell in function.__closure__ or ()),
    )


def list_names(code: CodeType) -> tuple[str, ...]:
    """Return the distinct global and attribute names in `code` and in its nested code objects."""
    return tuple(dict.fromkeys(name for nested in iterate_code_objects(code) for name in nested.co_names))


def iterate_code_objects(code: CodeType) -> Iterator[CodeType]:
    """Yield `code`, and then the code of the functions, classes and generator expressions nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iterate_code_objects(constant)


def read_cell(cell: CellType) -> Any:
    """Return the contents of a closure cell, or None if its variable is unbound."""
    try:
        return cell.cell_contents
    except ValueError:
        return None


@lru_cache(maxsize=4096)
def _list_global_names(code: CodeType) -> tuple[str, ...]:
    """Return the distinct names that `code` loads as globals. `co_names` also holds attribute names."""
    names = (
        instruction.argval
        for nested in iterate_code_objects(code)
        for instruction in dis.get_instructions(nested)
        if instruction.opname in GLOBAL_LOAD_OPERATIONS
    )
    return tuple(dict.fromkeys(names))
