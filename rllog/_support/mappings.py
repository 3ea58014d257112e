"""Recognising and reading mappings by their class, since `__getattr__` may answer anything."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any


def is_series(value: object) -> bool:
    series_class = getattr(sys.modules.get("pandas"), "Series", None)
    return series_class is not None and isinstance(value, series_class)


def is_mapping(value: Any) -> bool:
    """A pandas Series is one if its labels are text. With numbered rows it is an array."""
    if isinstance(value, Mapping):
        return True
    return is_series(value) and len(value) > 0 and all(isinstance(k, str) for k in value.index)


def items_of(mapping: Any) -> Iterable[tuple[Any, Any]]:
    # In an EasyDict, a key called "items" hides the method.
    kind = type(mapping)
    items: Iterable[tuple[Any, Any]] = (
        kind.items(mapping) if issubclass(kind, dict) else mapping.items()
    )
    return items


def has_method(value: object, name: str) -> bool:
    """Asks a mapping's class: the mapping itself may answer with a key, or even create one."""
    keyed = isinstance(value, Mapping) or is_series(value)
    return callable(getattr(type(value) if keyed else value, name, None))
