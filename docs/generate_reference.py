"""Write the API reference from the docstrings of the public names: `python docs/generate_reference.py`."""

import ast
import inspect
import re
from annotationlib import Format
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import griffe

import bsde
import bsde.problems
import hjb
import hjb.plots
from hjb.io.series.reader import FileSeries
from hjb.recursive.recursive_bsde import DualBound, Trajectory

DOCS_DIRECTORY = Path(__file__).parent
_PRIVATE_MARKER = ":meta private:"
_NOTICE = "<!-- Generated from docstrings by docs/generate_reference.py. Edit those, and run it again. -->"
_SECTION_TITLES = {
    "hjb.models": "Models, penalties and classical filters",
    "hjb.data": "Observations",
    "hjb.filtering": "Models, penalties and classical filters",
    "hjb.calibration": "Calibration",
    "hjb.interface": "Solving for κ",
    "hjb.expectations": "Payoffs",
    "hjb.solvers": "Payoffs",
    "hjb.recursive": "The recursive expectation",
    "hjb.pde": "General Hamilton–Jacobi equations",
    "hjb.studies": "Convergence studies",
    "hjb.sweeps": "Sweeps",
    "hjb.io": "Files",
    "hjb.serialization": "Files",
    "hjb.errors": "Errors",
    "hjb.plots": "Functions",
    "bsde.problem": "Problems",
    "bsde.forward": "Forward processes",
    "bsde.problems": "Problems with known solutions",
    "bsde._support": "Errors",
    "bsde": "Solving",
}


class Entry(NamedTuple):
    """A documented object, under the name by which users reach it."""

    name: str
    value: Any


def list_exports(module: ModuleType, prefix: str = "") -> list[Entry]:
    return [Entry(prefix + name, getattr(module, name)) for name in module.__all__]


def list_pages() -> dict[str, tuple[str, list[Entry]]]:
    """Return the title and the entries of each page, by file name."""
    # Functions return these classes, and users never construct them.
    result_classes = [Entry(cls.__name__, cls) for cls in (FileSeries, DualBound, Trajectory)]
    return {
        "reference.md": ("hjb", list_exports(hjb) + result_classes),
        "reference-plots.md": ("hjb.plots", list_exports(hjb.plots)),
        "reference-bsde.md": ("bsde", list_exports(bsde) + list_exports(bsde.problems, "problems.")),
    }


def list_members(entry: Entry) -> list[Entry]:
    """Return the public methods and properties that a class has from this project."""
    members = {}
    for cls in reversed(entry.value.__mro__):
        if cls.__module__.split(".")[0] in ("hjb", "bsde"):
            members |= vars(cls)
    return [
        Entry(f"{entry.name}.{name}", getattr(entry.value, name))
        for name, member in members.items()
        if not name.startswith("_")
        and (
            inspect.isfunction(member)
            or is_property(member)
            or isinstance(member, classmethod | staticmethod)
        )
        and _PRIVATE_MARKER not in get_docstring(getattr(entry.value, name))
    ]


def is_property(value: Any) -> bool:
    return isinstance(value, property | cached_property)


def get_docstring(value: Any) -> str:
    if inspect.isroutine(value) or inspect.isclass(value) or is_property(value):
        return inspect.getdoc(value) or ""
    return get_constant_docstring(value)


def get_constant_docstring(value: Any) -> str:
    """Return the string literal that follows a constant's assignment, in the module of its class."""
    module = inspect.getmodule(type(value))
    for statements in pairwise(ast.parse(inspect.getsource(module)).body):
        match statements:
            case ast.Assign(targets=[ast.Name(id=name)]), ast.Expr(value=ast.Constant(value=text)):
                if getattr(module, name) is value:
                    return inspect.cleandoc(text)
    return ""


def parse_docstring(value: Any) -> list[griffe.DocstringSection]:
    docstring = griffe.Docstring(get_docstring(value))
    return docstring.parse("google", warnings=False, returns_multiple_items=False, returns_named_value=False)


def get_signature(value: Any) -> inspect.Signature | None:
    """Return the signature as users call it, or None for a property, a constant or an exception."""
    if not (inspect.isroutine(value) or inspect.isclass(value)) or is_property(value):
        return None
    if inspect.isclass(value) and (issubclass(value, Exception) or getattr(value, "_is_protocol", False)):
        return None
    signature = inspect.signature(value, annotation_format=Format.STRING)
    parameters = [parameter for name, parameter in signature.parameters.items() if name != "self"]
    return signature.replace(parameters=parameters)


def is_result_class(value: Any) -> bool:
    """Return whether a class documents only its attributes, because users do not call its constructor."""
    return inspect.isclass(value) and "\nArgs:\n" not in get_docstring(value)


def format_default(default: Any) -> str:
    if default is hjb.identity:
        return "identity"
    if inspect.isfunction(default):
        return default.__qualname__
    if isinstance(default, bsde.BoostedTrees | bsde.Method):
        return f"{type(default).__name__}()"
    if type(default).__name__ == "_HAS_DEFAULT_FACTORY_CLASS":
        return "…"
    return repr(default).replace("'", '"')


def format_call(entry: Entry) -> str:
    signature = get_signature(entry.value)
    if signature is None or is_result_class(entry.value):
        return ""
    items = []
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(item.startswith("*") for item in items):
            items.append("*")
        prefix = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        default = "" if parameter.default is parameter.empty else f"={format_default(parameter.default)}"
        items.append(prefix + parameter.name + default)
    return f"`{entry.name}({', '.join(items)})`"


def format_section(section: griffe.DocstringSection) -> str:
    def join_lines(text: str) -> str:
        return " ".join(text.split())

    match section.kind.value:
        case "text":
            return section.value
        case "parameters" | "attributes" as kind:
            rows = [f"- `{item.name}`: {join_lines(item.description)}" for item in section.value]
            return "\n".join([f"**{kind.capitalize()}**", "", *rows])
        case "returns" | "yields" as kind:
            return f"**{kind.capitalize()}:** {join_lines(section.value[0].description)}"
        case "raises" | "warns" as kind:
            rows = [f"- `{item.annotation}`: {join_lines(item.description)}" for item in section.value]
            return "\n".join([f"**{kind.capitalize()}**", "", *rows])
        case "admonition":
            return f"{section.title}:\n\n{section.value.description}"
    raise ValueError(f"a docstring section of kind {section.kind.value!r} has no Markdown form")


def iterate_paragraphs(entry: Entry, heading_level: int) -> Iterator[str]:
    yield f"{'#' * heading_level} `{entry.name}`"
    yield format_call(entry)
    yield from map(format_section, parse_docstring(entry.value))
    if inspect.isclass(entry.value):
        for member in list_members(entry):
            yield from iterate_paragraphs(member, heading_level + 1)


def get_section_title(entry: Entry) -> str:
    package = ".".join(entry.value.__module__.split(".")[:2])
    return _SECTION_TITLES.get(package) or _SECTION_TITLES[package.split(".")[0]]


def create_anchor(heading: str, heading_counts: Counter[str]) -> str:
    """Return GitHub's anchor for the next heading of a page. It numbers repeats, as for `Fit` and `fit`."""
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    repeat_count = heading_counts[anchor]
    heading_counts[anchor] += 1
    return f"{anchor}-{repeat_count}" if repeat_count else anchor


def render_page(title: str, entries: list[Entry]) -> str:
    sections = {section: [] for section in _SECTION_TITLES.values()}
    for entry in entries:
        sections[get_section_title(entry)].append(entry)
    sections = {section: members for section, members in sections.items() if members}

    index = ["| Subject | Names |", "|---|---|"]
    heading_counts = Counter()
    for section, members in sections.items():
        links = [f"[`{name}`](#{create_anchor(name, heading_counts)})" for name, _ in members]
        index.append(f"| {section} | {', '.join(links)} |")
    paragraphs = [f"# Reference: `{title}`", _NOTICE, "\n".join(index)]
    for section, members in sections.items():
        paragraphs.append(f"## {section}")
        for entry in members:
            paragraphs += iterate_paragraphs(entry, heading_level=3)
    return "\n\n".join(filter(None, paragraphs)) + "\n"


if __name__ == "__main__":
    for file_name, page in list_pages().items():
        (DOCS_DIRECTORY / file_name).write_text(render_page(*page), encoding="utf-8")
