"""The lazy exports of the package."""

import subprocess
import sys
from pathlib import Path

import pytest

import bsde


def list_loaded_modules(statement):
    script = f"import sys; {statement}; print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2], text=True)
    return set(output.split())


def test_package_import_does_not_load_numpy():
    assert "numpy" not in list_loaded_modules("import bsde._support")


def test_validation_does_not_load_solver():
    assert "bsde.solver" not in list_loaded_modules("import bsde._support.validation")


def test_public_names_load_neither_hjb_nor_xgboost():
    modules = list_loaded_modules("from bsde import *")
    assert "bsde.solver" in modules
    assert not {"hjb", "xgboost"} & modules


def test_dir_lists_public_names():
    assert "solve" in bsde.__all__
    assert set(bsde.__all__) <= set(dir(bsde))


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="module 'bsde' has no attribute 'slove'"):
        _ = bsde.slove
