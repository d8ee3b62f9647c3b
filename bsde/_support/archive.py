"""The container of saved results: a zip file of one JSON manifest and .npy arrays.

Nothing is pickled. A file refers to classes only by the stored names of the caller's schemas, so loading it
imports no module and calls only those schemas.

In the manifest, `tree` is the root value, and `objects` lists the nodes, each after those that it refers to.
A value is a JSON scalar, a tagged number such as `{"float": "nan"}`, or `{"ref": node index}`.
An object that is referred to twice is stored once.
"""

import json
import math
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bsde._support.atomic_write import FilePath, write_atomically
from bsde._support.schema import CustomSchema, RecordSchema, Schema
from bsde._support.versions import get_versions

_MANIFEST_NAME = "manifest.json"
_REQUIRED_KEYS = frozenset({"format", "version", "objects"})
_ZIP_SIGNATURE = b"PK"
_MIN_ZIP64_BYTES = 2**30


class ArchiveContents(NamedTuple):
    """What a file holds."""

    tree: Any
    format_version: int
    software_versions: dict[str, str]


@dataclass(frozen=True)
class ArchiveFormat:
    """A file format.

    Attributes:
        name: The package whose `load` opens the file.
        version: The version that is written. Earlier ones are read too.
        schemas: The classes that a file may hold, besides built-in containers and arrays.
        libraries: The libraries whose versions are recorded.
    """

    name: str
    version: int
    schemas: Sequence[Schema]
    libraries: tuple[str, ...] = ("numpy",)

    def save(self, tree: Any, path: FilePath) -> None:
        """Write `tree` to `path`, atomically."""
        encoder = _Encoder(self.schemas)
        manifest = {
            "format": self.name,
            "version": self.version,
            "versions": get_versions(*self.libraries),
            "tree": encoder.encode_value(tree, "the result"),
            "objects": encoder.nodes,
        }
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            archive = zipfile.ZipFile(file, "w")
            try:
                text = json.dumps(manifest, allow_nan=False, separators=(",", ":"))
                archive.writestr(zipfile.ZipInfo(_MANIFEST_NAME), text, zipfile.ZIP_DEFLATED)
                for name, array in encoder.arrays.items():
                    with archive.open(name, "w", force_zip64=array.nbytes > _MIN_ZIP64_BYTES) as member:
                        np.lib.format.write_array(member, array, allow_pickle=False)  # in chunks
                archive.close()
            finally:
                archive.fp = None  # closing a half-written member would raise, and hide a Ctrl-C

    def load(self, path: FilePath) -> ArchiveContents:
        """Read the file at `path`, or raise `ValueError` if it is of another format or is corrupt."""
        format_error = ValueError(f"{path} is not a file that {self.name}.save wrote")
        with Path(path).open("rb") as file:
            if file.read(len(_ZIP_SIGNATURE)) != _ZIP_SIGNATURE:
                raise format_error
            with _report_corruption(path):
                archive = zipfile.ZipFile(file)
                has_manifest = _MANIFEST_NAME in archive.namelist()
                manifest = json.loads(archive.read(_MANIFEST_NAME)) if has_manifest else None
            if not isinstance(manifest, dict) or not manifest.keys() >= _REQUIRED_KEYS:
                raise format_error
            name = manifest["format"]
            if name != self.name:
                raise ValueError(f"{path} was saved by {name}, not {self.name}: open it with {name}.load")
            self.require_readable(manifest["version"], str(path))
            with _report_corruption(path):
                decoder = _Decoder(self.schemas, archive, manifest["objects"])
                tree = decoder.decode_value(manifest["tree"])
                return ArchiveContents(tree, manifest["version"], manifest["versions"])

    def require_readable(self, version: object, subject: str) -> None:
        """Raise `ValueError`, naming `subject`, unless this release reads format `version`."""
        if version not in range(1, self.version + 1):
            raise ValueError(
                f"{subject} is in format {version}, and this release of {self.name} reads formats up to "
                f"{self.version}: it needs a newer release"
            )


@contextmanager
def _report_corruption(path: FilePath) -> Iterator[None]:
    try:
        yield
    except MemoryError, ImportError:
        raise
    except Exception as error:  # a corrupt byte can cause almost any exception
        raise ValueError(f"{path} is truncated or corrupt ({error})") from error


class _Encoder:
    """Collects the nodes and arrays of a tree. `location` names an item in error messages."""

    def __init__(self, schemas: Sequence[Schema]) -> None:
        self.nodes: list[dict[str, Any]] = []
        self.arrays: dict[str, NDArray[Any]] = {}
        self._schemas = {schema.cls: schema for schema in schemas}
        self._node_indices: dict[int, int | None] = {}  # by id; None while the item is being encoded
        self._visited: list[object] = []  # keeps temporaries alive, so that their ids are not reused

    def encode_value(self, item: Any, location: str) -> Any:
        item_type = type(item)
        if item is None or item_type in (bool, int, str):
            return item
        if item_type is float:
            return item if math.isfinite(item) else {"float": repr(item)}
        if item_type is complex:
            return {"complex": repr(item)}
        if isinstance(item, np.generic) and item.dtype.kind in "biuf" and item.itemsize <= 8:
            return {"numpy": [item.dtype.name, self.encode_value(item.item(), location)]}
        if id(item) not in self._node_indices:
            self._visited.append(item)
            self._node_indices[id(item)] = None
            self.nodes.append(self._encode_node(item, location))
            self._node_indices[id(item)] = len(self.nodes) - 1
        node_index = self._node_indices[id(item)]
        if node_index is None:
            raise ValueError(f"cannot save {location}: it contains itself")
        return {"ref": node_index}

    def _encode_node(self, item: Any, location: str) -> dict[str, Any]:
        item_type = type(item)
        if item_type in self._schemas:
            return self._encode_instance(self._schemas[item_type], item, location)
        if item_type in (list, tuple):
            members = [self.encode_value(member, f"{location}[{index}]") for index, member in enumerate(item)]
            return {item_type.__name__: members}
        if item_type is dict:
            return {"dict": [self._encode_pair(key, value, location) for key, value in item.items()]}
        if item_type in (bytes, bytearray):
            return {item_type.__name__: self._add_array(np.frombuffer(item, np.uint8), location)}
        if item_type in (np.ndarray, np.memmap):
            tag = "array" if item.flags.writeable else "readonly"
            return {tag: self._add_array(item, location)}
        if isinstance(item, np.generic):
            return {"scalar": self._add_array(np.asarray(item), location)}
        for schema in self._schemas.values():
            if isinstance(schema, CustomSchema) and isinstance(item, schema.cls):
                return self._encode_instance(schema, item, location)
        type_name = f"{item_type.__module__}.{item_type.__qualname__}"
        raise ValueError(f"cannot save {location}: a {type_name} has no saved form")

    def _encode_pair(self, key: Any, value: Any, location: str) -> list[Any]:
        location = f"{location}[{key!r}]"
        return [self.encode_value(key, location), self.encode_value(value, location)]

    def _encode_instance(self, schema: Schema, instance: Any, location: str) -> dict[str, Any]:
        content = schema.encode(instance)
        if isinstance(schema, CustomSchema):
            return {"hook": [schema.stored_name, self.encode_value(content, location)]}
        fields = {name: self.encode_value(value, f"{location}.{name}") for name, value in content.items()}
        return {"record": [schema.stored_name, fields]}

    def _add_array(self, array: NDArray[Any], location: str) -> str:
        """Return the name of the zip member that will hold `array`."""
        if array.dtype.hasobject:
            raise ValueError(f"cannot save {location}: an array of Python objects has no saved form")
        member_name = f"{len(self.arrays)}.npy"
        self.arrays[member_name] = array
        return member_name


class _Decoder:
    """Restores the nodes of a manifest in order, so that each reference is to a restored object."""

    def __init__(
        self, schemas: Sequence[Schema], archive: zipfile.ZipFile, nodes: list[dict[str, Any]]
    ) -> None:
        self._schemas = {schema.stored_name: schema for schema in schemas}
        self._archive = archive
        self._objects: list[Any] = []
        for node in nodes:
            self._objects.append(self.decode_value(node))

    def decode_value(self, item: Any) -> Any:
        if not isinstance(item, dict):
            return item
        [(tag, content)] = item.items()
        match tag, content:
            case "ref", int(node_index):
                return self._objects[node_index]
            case "float", str(text):
                return float(text)
            case "complex", str(text):
                return complex(text)
            case "numpy", [dtype, number]:
                return np.dtype(dtype).type(self.decode_value(number))
            case "list", list(members):
                return list(map(self.decode_value, members))
            case "tuple", list(members):
                return tuple(map(self.decode_value, members))
            case "dict", list(pairs):
                return {self.decode_value(key): self.decode_value(value) for key, value in pairs}
            case "array" | "readonly", str(member_name):
                array = self._read_array(member_name)
                array.flags.writeable = tag == "array"
                return array
            case "bytes", str(member_name):
                return bytes(self._read_array(member_name).data)
            case "bytearray", str(member_name):
                return bytearray(self._read_array(member_name).data)
            case "scalar", str(member_name):
                return self._read_array(member_name)[()]
            case "hook", [name, tree] if isinstance(self._schemas.get(name), CustomSchema):
                return self._schemas[name].decode(self.decode_value(tree))
            case "record", [name, dict(fields)] if isinstance(self._schemas.get(name), RecordSchema):
                return self._schemas[name].decode({key: self.decode_value(fields[key]) for key in fields})
        raise ValueError(f"it holds an unknown entry, {str(item)[:60]}")

    def _read_array(self, member_name: str) -> NDArray[Any]:
        with self._archive.open(member_name) as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            if member.read(1):  # zipfile verifies the checksum only at the end of the member
                raise ValueError(f"{member_name} is longer than its array")
        return array
