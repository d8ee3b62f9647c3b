"""Files that commit 67e20d0 wrote in format 1 load whole. The fixtures must never be written again.

Each has its table beside it. `format-1-values.json` holds what that commit computed from each loaded file.
"""

import json
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hjb
from hjb.serialization.files import create_format
from tests.support.saved_results import use_loaded_result

SAVED_DIRECTORY = Path(__file__).parents[2] / "data" / "saved"
FIXTURES = sorted((SAVED_DIRECTORY / "format-1").glob("*.hjb"))
EXPECTED_VALUES = json.loads((SAVED_DIRECTORY / "format-1-values.json").read_text())
for_each_fixture = pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)


def read_stored_names(path):
    """Return the stored field names of each record in a file, by the record's stored name."""
    with zipfile.ZipFile(path) as archive:
        nodes = json.loads(archive.read("manifest.json"))["objects"]
    names = defaultdict(set)
    for node in nodes:
        match node:
            case {"record": [name, fields]}:
                names[name] |= fields.keys()
            case {"hook": [name, {"ref": index}]}:
                names[name] |= {key for key, _ in nodes[index]["dict"]}
    return names


@for_each_fixture
def test_stored_table_is_unchanged(path):
    expected = pd.read_csv(path.with_suffix(".csv")).select_dtypes("number")
    actual = hjb.load(path).to_frame().reset_index(drop=True)[expected.columns].astype(float)
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)


@for_each_fixture
def test_loaded_result_computes_new_values(path):
    actual = use_loaded_result(hjb.load(path))
    expected = EXPECTED_VALUES[path.stem]
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=1e-3, atol=1e-4, err_msg=name)


@for_each_fixture
def test_saving_again_keeps_the_stored_names(path, tmp_path):
    hjb.save(hjb.load(path), tmp_path / "copy.hjb")
    actual = read_stored_names(tmp_path / "copy.hjb")
    expected = read_stored_names(path)
    assert actual.keys() == expected.keys()
    for name, fields in expected.items():
        assert actual[name] >= fields, name  # optional fields may have been added


def test_fixtures_cover_every_schema():
    stored_names = set().union(*map(read_stored_names, FIXTURES))
    schema_names = {schema.stored_name for schema in create_format().schemas}
    assert {name for name in schema_names - stored_names if not name.startswith("bsde.")} == set()
