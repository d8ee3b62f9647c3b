"""The wheel works without the checkout."""

import os
import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
# The entry point, with none of the packages that only developers have.
COMMAND = """
import importlib, sys
sys.modules.update(dict.fromkeys({absent}))
module = importlib.import_module({module!r})
assert module.__file__.startswith({site!r})
from hjb import *
import bsde, hjb.plots
for series in {series}:
    sys.argv[1:] = ["filter", "example:" + series, "--out", series, "--method", "quadratic"]
    try:
        module.{function}()
    except SystemExit as end:
        assert not end.code
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site_directory = tmp_path_factory.mktemp("site")
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(site_directory), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site_directory)
    return site_directory


def list_package_files(root):
    paths = (path for package in ("hjb", "bsde") for path in (root / package).rglob("*"))
    return {path.relative_to(root) for path in paths if path.is_file() and "__pycache__" not in path.parts}


def list_import_names(*requirements):
    return {re.match(r"[\w-]+", name)[0].replace("-", "_") for names in requirements for name in names}


def test_wheel_has_every_file_of_both_packages(site):
    assert list_package_files(site) == list_package_files(ROOT)


def test_shipped_examples_run_from_the_wheel(site, tmp_path):
    module, function = PROJECT["scripts"]["hjb"].split(":")
    extras = list_import_names(*PROJECT["optional-dependencies"].values()) - list_import_names(
        PROJECT["dependencies"]
    )
    series = ["nile", "us_inflation"]
    code = COMMAND.format(absent=extras, module=module, function=function, site=str(site), series=series)
    environment = {**os.environ, "PYTHONPATH": str(site)}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True, timeout=800)
    for name in series:
        table = pd.read_csv(tmp_path / name / "bands.csv")
        assert ((table["lower"] < table["filter"]) & (table["filter"] < table["upper"])).all()
        assert (tmp_path / name / "bands.png").stat().st_size > 10_000
