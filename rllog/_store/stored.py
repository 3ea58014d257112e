"""Dataclasses that are stored as JSON, under keys that do not depend on their fields' names."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, field, fields
from functools import cache
from typing import Any, ClassVar, NamedTuple, TypeVar

Json = dict[str, Any]
_Self = TypeVar("_Self", bound="Stored")


class Codec(NamedTuple):
    """How one value is read from JSON and written to it. Reading raises for another shape."""

    read: Callable[[Any], Any]
    write: Callable[[Any], Any] = lambda value: value


def plain(shape: Any) -> Codec:
    def read(value: Any) -> Any:
        if not isinstance(value, shape):
            raise TypeError(f"{value!r} is not of the type {shape}")
        return value

    return Codec(read)


def list_of(item: Codec) -> Codec:
    return Codec(
        lambda values: [*map(item.read, plain(list).read(values))],
        lambda values: [*map(item.write, values)],
    )


def dict_of(item: Codec) -> Codec:
    return Codec(
        lambda values: {name: item.read(value) for name, value in values.items()},
        lambda values: {name: item.write(value) for name, value in values.items()},
    )


def nested(cls: "type[Stored]") -> Codec:
    return Codec(cls.from_json, cls.to_json)


def key(name: str, codec: Codec, default: Any = MISSING, *, if_set: bool = False) -> Any:
    """A field that is stored under `name`; or with "", as further keys of its holder.

    A `default` that can be called makes the default. With `if_set`, an empty value is left out.
    """
    metadata = {"key": (name, codec, if_set)}
    if callable(default):
        return field(default_factory=default, metadata=metadata)
    return field(default=default, metadata=metadata)


class Stored:
    """The base of a dataclass whose fields are made by `key`."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    is_lenient: ClassVar[bool] = False
    """Whether a value of another shape counts as missing, instead of raising."""

    def to_json(self) -> Json:
        content: Json = {}
        for attribute, name, codec, if_set in self._keys():
            if (value := getattr(self, attribute)) or not if_set:
                written = None if value is None else codec.write(value)
                content.update({name: written} if name else written or {})
        return content

    @classmethod
    def from_json(cls: type[_Self], content: Mapping[str, Any]) -> _Self:
        values = {}
        for attribute, name, codec, _ in cls._keys():
            if (value := content.get(name) if name else content) is not None:
                try:
                    values[attribute] = codec.read(value)
                except (AttributeError, LookupError, TypeError, ValueError):
                    if not cls.is_lenient:
                        raise
        return cls(**values)

    @classmethod
    @cache
    def _keys(cls) -> list[tuple[Any, ...]]:
        """Each stored field's name, and its arguments to `key`."""
        return [(one.name, *one.metadata["key"]) for one in fields(cls) if one.metadata]
