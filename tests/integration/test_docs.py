"""The manual's examples run, its links resolve, and its API reference is complete and current."""

import ast
import inspect
import re
import textwrap
from collections import Counter
from pathlib import Path

import matplotlib
import pytest

from docs import generate_reference as reference

ROOT = Path(__file__).parents[2]
PAGES = (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md")))
EXAMPLES = {
    path.name: "\n".join(re.findall(r"```python\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL))
    for path in PAGES
}
REFERENCE_PAGES = reference.list_pages()


def iterate_public_entries():
    for _, entries in REFERENCE_PAGES.values():
        for entry in entries:
            yield entry
            if inspect.isclass(entry.value):
                yield from reference.list_members(entry)


def has_raise_statement(function):
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    return any(isinstance(node, ast.Raise) for node in ast.walk(tree))


def find_docstring_omissions(value):
    """Return what the docstring of a public function, class, method or property lacks."""
    if not reference.get_docstring(value):
        return ["a docstring"]
    signature = reference.get_signature(value)
    if signature is None:
        return []
    sections = {section.kind.value: section.value for section in reference.parse_docstring(value)}
    if reference.is_result_class(value):
        return [] if "attributes" in sections or not signature.parameters else ["Args or Attributes"]
    documented = {parameter.name.lstrip("*") for parameter in sections.get("parameters", ())}
    omissions = sorted(documented ^ signature.parameters.keys())
    if inspect.isroutine(value):
        if signature.return_annotation != "None" and "returns" not in sections:
            omissions.append("Returns")
        if has_raise_statement(value) and "raises" not in sections:
            omissions.append("Raises")
    return omissions


@pytest.mark.parametrize("page", [page for page, code in EXAMPLES.items() if code])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    assert "assert " in EXAMPLES[page]
    exec(compile(EXAMPLES[page], page, "exec"), {})


def test_public_names_document_parameters_results_and_errors():
    omissions = {entry.name: find_docstring_omissions(entry.value) for entry in iterate_public_entries()}
    assert {"solve", "Result.upper", "plot_bands", "Solution.save"} <= omissions.keys()
    assert {name: missing for name, missing in omissions.items() if missing} == {}


@pytest.mark.parametrize("file_name", REFERENCE_PAGES)
def test_reference_matches_docstrings(file_name):
    expected = reference.render_page(*REFERENCE_PAGES[file_name])
    actual = (ROOT / "docs" / file_name).read_text(encoding="utf-8")
    assert actual == expected, "run `python docs/generate_reference.py`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            heading_counts = Counter()
            anchors = [reference.create_anchor(heading, heading_counts) for heading in headings]
            assert anchor in anchors, link
