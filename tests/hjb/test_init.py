"""The lazy exports of `hjb`."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import hjb


def run_python(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()


def test_static_imports_match_lazy_exports():
    tree = ast.parse(Path(hjb.__file__).read_text(encoding="utf-8"))
    static_paths = {
        f"{node.module}.{alias.name}"
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("hjb.")
        for alias in node.names
    }
    assert static_paths == set(hjb._EXPORTS)
    assert all(getattr(hjb, name) is not None for name in hjb.__all__)


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'Modle'"):
        _ = hjb.Modle


def test_model_does_not_load_solvers():
    code = "import sys, hjb; hjb.Model; print([name for name in sys.modules if 'hjb.solvers' in name])"
    assert run_python(code) == "[]"


def test_recursive_expectation_registers_price_for_pickling():
    code = (
        "import copyreg, hjb; hjb.recursive_expectation; from hjb.recursive.pricing import Price; "
        "print(Price in copyreg.dispatch_table)"
    )
    assert run_python(code) == "True"
