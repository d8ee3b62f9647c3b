"""The modules, names and strings that a function's bytecode refers to, and whether it uses reflection."""

import dis
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.util import resolve_name
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from bsde._support.pickling import resolve_lazy_import
from hjb.introspection import GLOBAL_LOAD_OPERATIONS, iterate_code_objects, list_names
from hjb.sweeps.software import is_library_module

_IMPORTERS = {"import_module", "__import__", "modules"}  # the last as in `sys.modules[name]`
_REFLECTIVE_BUILTINS = {"globals", "eval", "exec"}
_REFLECTIVE_ATTRIBUTES = {"__globals__", "f_globals"}
_IGNORED_OPERATIONS = {"EXTENDED_ARG", "PUSH_NULL", "NOP"}


class _Import(NamedTuple):
    """The arguments of `__import__` for one import in a function's body."""

    name: str
    fromlist: tuple[str, ...] | None = None
    level: int = 0


@dataclass
class CodeReferences:
    """What a code object and its nested code refer to.

    Attributes:
        names: The names of globals and attributes.
        strings: The string constants.
        imports: The import statements, and the calls such as `import_module("name")` with a literal name.
        is_reflective: Whether the code may reach variables or modules by names that it computes.
    """

    names: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)
    imports: list[_Import] = field(default_factory=list)
    is_reflective: bool = False


@lru_cache(maxsize=4096)
def find_references(function_code: CodeType) -> CodeReferences:
    """Return the references of `function_code`. The result is cached, and must not be modified."""
    references = CodeReferences(names=set(list_names(function_code)))
    references.is_reflective = not references.names.isdisjoint(_REFLECTIVE_ATTRIBUTES)
    for code in iterate_code_objects(function_code):
        references.strings.update(constant for constant in code.co_consts if isinstance(constant, str))
        _scan_instructions(code, references)
    return references


def _scan_instructions(code: CodeType, references: CodeReferences) -> None:
    """Add the imports and the uses of reflection in `code`, without its nested code, to `references`."""
    instructions = [
        instruction
        for instruction in dis.get_instructions(code)
        if instruction.opname not in _IGNORED_OPERATIONS
    ]
    for index, instruction in enumerate(instructions):
        name = instruction.argval
        is_global = instruction.opname in GLOBAL_LOAD_OPERATIONS
        if is_global and name in _REFLECTIVE_BUILTINS:
            references.is_reflective = True
        if instruction.opname == "IMPORT_NAME":
            level, fromlist = (operand.argval for operand in instructions[index - 2 : index])
            references.imports.append(_Import(name, fromlist, level))
        elif (is_global or instruction.opname == "LOAD_ATTR") and name in _IMPORTERS:
            if module_name := _read_literal_argument(instructions[index + 1 : index + 3]):
                references.imports.append(_Import(module_name))
            else:
                references.is_reflective = True


def _read_literal_argument(instructions: list[dis.Instruction]) -> str | None:
    """Return `name` if the two `instructions` are those of `("name")` or `["name"]`."""
    match instructions:
        case [dis.Instruction(opname="LOAD_CONST", argval=str(name)), consumer]:
            return name if consumer.opname == "CALL" or consumer.argrepr == "[]" else None
    return None


def resolve_value(value: Any) -> Any:
    """Return `value`, or the target of a lazy import.

    A lazy import that fails gives None, since it may still succeed on a worker.
    """
    try:
        return resolve_lazy_import(value)
    except Exception:
        return None


def find_imported_modules(function: FunctionType, *, may_import: bool) -> Iterator[ModuleType]:
    """Yield the modules that the body of `function` imports.

    Unless `may_import` is true, only the user's modules that are already loaded are yielded.
    """
    for statement in find_references(function.__code__).imports:
        with suppress(Exception):  # an optional dependency, or one that only the workers have
            name = resolve_name(
                "." * statement.level + statement.name, function.__globals__.get("__package__")
            )
            if may_import:
                __import__(name, fromlist=statement.fromlist)
            for module in (sys.modules[name.partition(".")[0]], sys.modules[name]):
                if may_import or not is_library_module(module):
                    yield module
