"""The kinds of Python object that a checkpoint holds, and the tags that tell them apart in it.

A class's name in a checkpoint is only compared with those of classes that the program has already.
"""

import copyreg
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

from ..._support.foreign import has_method, is_series, items_of
from ..._support.process import load

PLAIN = frozenset({bool, int, float, complex, str, bytes, type(None)})
TAG = "__rllog_object__"
"""The key by which a dict says that it stands for one of the following."""
DEQUE, GENERATOR, NAMED_TUPLE, RECORD = "deque", "generator", "named tuple", "record"
OWNER = "_rllog_state_of"
"""The attribute in which a saved `state_dict()` has its owner's class, so that no key changes."""


def tag_of(saved: Any) -> str | None:
    return saved.get(TAG) if type(saved) is dict else None


def has_keys(thing: Any) -> bool:
    return isinstance(thing, Mapping) or is_series(thing)


def is_stateful(thing: Any) -> bool:
    return has_method(thing, "state_dict") or has_method(thing, "load_state_dict")


def is_fully_sharded(thing: Any) -> bool:
    """Whether it is a module with FSDP's wrapper in it, whose `state_dict()` is a collective."""
    fsdp = getattr(sys.modules.get("torch.distributed.fsdp"), "FullyShardedDataParallel", None)
    return bool(fsdp and isinstance(thing, load("torch").nn.Module) and fsdp.fsdp_modules(thing))


def is_named_tuple(thing: Any) -> bool:
    return isinstance(thing, tuple) and hasattr(type(thing), "_fields")


def is_record(thing: Any) -> bool:
    """Whether its attributes are all there is to it, as with a dataclass or a normaliser."""
    kind: Any = type(thing)
    # A frozen dataclass with slots is given a `__getstate__`, which leaves nothing out.
    pickled_by = getattr(getattr(kind, "__getstate__", None), "__module__", None)
    if kind is SimpleNamespace or pickled_by == "dataclasses":
        return True
    pickling = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__")
    if any(getattr(kind, name, None) is not getattr(object, name, None) for name in pickling):
        return False
    try:
        reduced: Any = object.__reduce_ex__(thing, 2)
    except TypeError:  # It has state in C, as a function or a lock does.
        return False
    create, arguments, _, items, pairs = reduced
    is_bare = create is vars(copyreg)["__newobj__"] and len(arguments) == 1
    return is_bare and items is None and pairs is None


def attributes(record: Any) -> dict[str, Any]:
    """Those in its `__dict__` and in its slots."""
    found = dict(getattr(record, "__dict__", {}))
    for kind in type(record).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(slot, MemberDescriptorType) and hasattr(record, name):
                found[name] = slot.__get__(record)
    return found


def set_attributes(record: Any, values: Mapping[str, Any]) -> None:
    """Give it these attributes and no others, without running a property or its `__setattr__`."""
    for name in {**attributes(record), **values}:
        is_slot = isinstance(getattr(type(record), name, None), MemberDescriptorType)
        if name not in values:
            object.__delattr__(record, name)
        elif is_slot or not hasattr(record, "__dict__"):
            object.__setattr__(record, name, values[name])
        else:
            vars(record)[name] = values[name]


def _parts(thing: Any) -> Iterable[Any]:
    if has_keys(thing):
        return (part for _, part in items_of(thing))
    if isinstance(thing, list | tuple | deque):
        return thing
    return attributes(thing).values() if is_record(thing) else ()


def find(thing: Any, is_wanted: Callable[[Any], bool]) -> Iterator[Any]:
    """The outermost parts of `thing` that are wanted, which may be `thing` itself."""
    waiting, seen = [thing], {}
    while waiting:
        if type(part := waiting.pop()) in PLAIN or id(part) in seen:
            continue
        seen[id(part)] = part
        if is_wanted(part):
            yield part
        else:
            waiting.extend(_parts(part))


def holds(thing: Any, is_wanted: Callable[[Any], bool]) -> bool:
    return any(True for _ in find(thing, is_wanted))


def named_tuple_class(module: str, name: str, fields: tuple[str, ...]) -> type | None:
    """The class with that name and those fields, if the program has defined one."""
    known: list[type] = [tuple]
    for kind in known:
        known.extend(type.__subclasses__(kind))
    found = [
        one for one in known if (one.__name__, getattr(one, "_fields", None)) == (name, fields)
    ]
    # A script's module has another name when it is imported. In a notebook the latest counts.
    found = [one for one in found if one.__module__ == module] or found
    return found[-1] if len({one.__module__ for one in found}) == 1 else None


def allowed_class(module: str, name: str) -> type | None:
    """The class of that name, if the user has passed it to torch's `add_safe_globals`."""
    for entry in load("torch").serialization.get_safe_globals():
        kind = entry[0] if isinstance(entry, tuple) else entry
        if isinstance(kind, type) and (kind.__module__, kind.__name__) == (module, name):
            return kind
    return None
