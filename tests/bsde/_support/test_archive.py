"""The container that both packages save in."""

import json
import os
import tracemalloc
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from bsde._support.archive import ArchiveFormat
from bsde._support.atomic_write import write_atomically
from bsde._support.schema import CustomSchema, RecordSchema


@dataclass(frozen=True)
class Box:
    content: object


class Pair(NamedTuple):
    left: object
    right: object


FORMAT = ArchiveFormat(
    "ours",
    2,
    (
        RecordSchema("box", Box, ("content",)),
        RecordSchema("pair", Pair, ("left",), renamed_fields={"second": "right"}),
        CustomSchema("fraction", Fraction, Fraction.as_integer_ratio, lambda ratio: Fraction(*ratio)),
    ),
)
DTYPES = arrays.scalar_dtypes() | arrays.unicode_string_dtypes()
LEAVES = st.one_of(
    *(
        st.none(),
        st.booleans(),
        st.integers(),
        st.floats(),
        st.complex_numbers(),
        st.text(),
        st.binary(),
    ),
    st.fractions(),
    arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3)).map(np.transpose),
    arrays.arrays(DTYPES, ()).map(lambda array: array[()]),
)
TREES = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.tuples(inner, inner),
        st.dictionaries(st.sampled_from(["ref", "float", 1, (2, "x"), None]), inner, max_size=3),
        st.builds(Box, inner),
        st.builds(Pair, inner, inner),
    ),
    max_leaves=8,
)


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, np.ndarray | np.generic):
        np.testing.assert_array_equal(actual, expected, strict=True)
    elif isinstance(expected, Box):
        assert_same(actual.content, expected.content)
    elif isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        assert repr(actual) == repr(expected)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("archive") / "saved"


def round_trip(tree, path, archive_format=FORMAT):
    archive_format.save(tree, path)
    return archive_format.load(path).tree


@settings(max_examples=50, deadline=None, derandomize=True)
@given(tree=TREES)
def test_random_trees_round_trip(path, tree):
    assert_same(round_trip(tree, path), tree)


def test_shared_objects_are_stored_once(path):
    array = np.arange(10_000.0)
    array.flags.writeable = False
    box = Box(array)
    first, second, third, *fractions = round_trip([box, box, array, *map(Fraction, range(50))], path)
    assert first is second
    assert first.content is third
    assert not third.flags.writeable
    assert fractions == list(range(50))
    assert path.stat().st_size < 1.1 * array.nbytes
    assert FORMAT.load(path).software_versions["numpy"] == np.__version__


def test_custom_schema_applies_to_subclasses(path):
    archive_format = replace(
        FORMAT,
        schemas=(
            CustomSchema("function", Callable, lambda function: function.__name__, str.upper),
            *FORMAT.schemas,
        ),
    )
    assert round_trip(Box([np.sin, round_trip]), path, archive_format) == Box(["SIN", "ROUND_TRIP"])


def test_error_locates_value_without_schema(path):
    loop = []
    loop.append(loop)
    for tree, message in [
        ({"a": Box([print])}, r"\['a'\]\.content\[0\]: a builtins.builtin_function"),
        (np.array([None]), "array of Python objects"),
        (np.ma.masked_array([1.0]), "MaskedArray"),
        (loop, "contains itself"),
    ]:
        with pytest.raises(ValueError, match=message):
            FORMAT.save(tree, path)


def test_error_names_foreign_format(path):
    for archive_format, message in [
        (replace(FORMAT, name="theirs"), "open it with theirs.load"),
        (replace(FORMAT, version=3), "in format 3.*up to 2.*newer release"),
        (replace(FORMAT, schemas=[RecordSchema("os.system", Box, ("content",))]), "unknown entry.*os.system"),
    ]:
        archive_format.save(Box("text"), path)
        with pytest.raises(ValueError, match=message):
            FORMAT.load(path)
    for write in (lambda file: None, lambda file: file.write(b"t,y\n"), lambda file: np.savez(file, x=[1])):
        with path.open("wb") as file:
            write(file)
        with pytest.raises(ValueError, match=r"not a file that ours\.save wrote"):
            FORMAT.load(path)
    replace(FORMAT, version=1).save(5, path)
    assert FORMAT.load(path)[:2] == (5, 1)


def test_pickled_member_is_rejected(path):
    manifest = {"format": "ours", "version": 1, "tree": {"ref": 0}, "objects": [{"array": "0.npy"}]}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
        with archive.open("0.npy", "w") as member:
            np.save(member, np.array([None]), allow_pickle=True)
    with pytest.raises(ValueError, match=r"corrupt.*allow_pickle"):
        FORMAT.load(path)


def test_corruption_is_reported_or_harmless(path):
    tree = Pair(np.arange(12.0), "text")
    FORMAT.save(tree, path)
    content = path.read_bytes()
    for offset in range(2, len(content), 3):
        path.write_bytes(content[:offset])
        with pytest.raises(ValueError, match="truncated or corrupt"):
            FORMAT.load(path)
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 2]) + content[offset + 1 :])
        try:
            actual = FORMAT.load(path).tree
        except ValueError:
            continue
        assert_same(actual, tree)


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_failed_write_keeps_old_file(tmp_path, monkeypatch, error):
    def fail(member, *_, **__):
        member.write(b"half")
        raise error

    FORMAT.save("old", tmp_path / "saved")
    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises(error):
        FORMAT.save(np.zeros(3), tmp_path / "saved")
    assert os.listdir(tmp_path) == ["saved"]
    assert FORMAT.load(tmp_path / "saved").tree == "old"


def test_write_follows_links_and_uses_default_mode(tmp_path):
    (tmp_path / "plain").write_text("")
    (tmp_path / "link").symlink_to(tmp_path / "new")
    with write_atomically(tmp_path / "link") as temporary:
        temporary.write_text("text")
    assert (tmp_path / "new").read_text() == "text"
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "plain").stat().st_mode
    with pytest.raises(FileNotFoundError, match=r"No such directory.*missing'"):
        FORMAT.save(1, tmp_path / "missing" / "saved")
    with pytest.raises(IsADirectoryError):
        FORMAT.save(1, tmp_path)


def test_large_arrays_are_not_copied(path):
    array = np.ones((4000, 3000))
    tracemalloc.start()
    try:
        actual = round_trip(array.T, path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert actual.shape == (3000, 4000)
    assert peak < 1.1 * array.nbytes


def test_stored_names_are_independent_of_class_and_attribute_names(path):
    @dataclass(frozen=True)
    class Interval:
        start: float
        end: float
        is_closed: bool = True

    old_schema = RecordSchema("pair", Pair, ("left", "right"), constant_fields={"margin": 0})
    replace(FORMAT, schemas=[old_schema]).save(Pair(1, 2), path)
    with zipfile.ZipFile(path) as archive:
        [node] = json.loads(archive.read("manifest.json"))["objects"]
    assert node == {"record": ["pair", {"left": 1, "right": 2, "margin": 0}]}

    renamed_fields = {"left": "start", "right": "end"}
    new_schema = RecordSchema("pair", Interval, ("is_closed",), renamed_fields, {"margin": 0})
    assert replace(FORMAT, schemas=[new_schema]).load(path).tree == Interval(1, 2)
