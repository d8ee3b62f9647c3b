"""Schemas: the stored form of a class, declared apart from the class itself.

A file holds only the names that schemas declare. A class or an attribute can therefore be renamed
without changing the file format.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class RecordSchema:
    """Stores an instance as named fields, and restores it by passing them to its constructor.

    A field that a file lacks takes the constructor's default, so a field with a default may be added.

    Attributes:
        stored_name: The name of the record in a file.
        cls: The class.
        fields: The attributes that are stored under their own names.
        renamed_fields: The other stored fields, as `{stored name: attribute}`.
        constant_fields: Fields that the format has and the class does not, with the value to write.
    """

    stored_name: str
    cls: type
    fields: tuple[str, ...] = ()
    renamed_fields: Mapping[str, str] = field(default_factory=dict)
    constant_fields: Mapping[str, Any] = field(default_factory=dict)

    def encode(self, instance: Any) -> dict[str, Any]:
        """Return the fields of `instance`, by stored name."""
        values = {name: getattr(instance, attribute) for name, attribute in self.attributes.items()}
        return values | dict(self.constant_fields)

    def decode(self, stored_fields: Mapping[str, Any]) -> Any:
        """Return the instance that has `stored_fields`."""
        attributes = self.attributes
        arguments = {
            attributes[name]: value
            for name, value in stored_fields.items()
            if name not in self.constant_fields
        }
        return self.cls(**arguments)

    @property
    def attributes(self) -> dict[str, str]:
        """The attribute of each stored field."""
        return {name: name for name in self.fields} | dict(self.renamed_fields)


@dataclass(frozen=True)
class CustomSchema:
    """Stores an instance as `encode(instance)`, and restores it by `decode`.

    It also applies to subclasses of `cls` that have no schema of their own.
    """

    stored_name: str
    cls: Any
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


type Schema = RecordSchema | CustomSchema
