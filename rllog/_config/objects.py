"""Which objects hold settings, and their keys and values. No property is ever run."""

import dataclasses
import enum
import functools
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

from .._support.foreign import is_series, items_of

UNSET = "???"
Items = Iterable[tuple[Any, Any]]

_CONFIG_NAME = re.compile(r"(Config|Cfg|Conf|[Pp]arams|Parameters|Args|Settings|Options)\d*$")
_NEVER_SETTINGS = (ModuleType, FunctionType, enum.Enum, BaseException, os.PathLike)
# Classes from a script or from `exec` claim these two.
_STANDARD_LIBRARY = sys.stdlib_module_names - {"__main__", "builtins"}
_DEFINED_IN_PYTHON = 1 << 9  # Py_TPFLAGS_HEAPTYPE


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` for the class of a library that may not be imported."""
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and issubclass(type(value), kind)


def is_omegaconf(value: object) -> bool:
    return is_instance(value, "omegaconf", "Container")


def declared_items(value: Any) -> Items | None:
    """The items of a mapping, or of a config made with a library. None for anything else."""
    if isinstance(value, type):
        return None
    if isinstance(value, Mapping) or is_series(value):
        return items_of(value)
    if dataclasses.is_dataclass(value):
        return ((f.name, getattr(value, f.name, UNSET)) for f in dataclasses.fields(value))
    if isinstance(value, SimpleNamespace) or is_instance(value, "argparse", "Namespace"):
        return items_of(vars(value))
    if hasattr(type(value), "__attrs_attrs__"):
        return ((f.name, getattr(value, f.name, UNSET)) for f in value.__attrs_attrs__)
    if is_instance(value, "absl.flags", "FlagValues"):
        return _flags(value)
    if is_instance(value, "ml_collections", "ConfigDict"):
        return ((key, _or_unset(functools.partial(value.__getitem__, key))) for key in value)
    for method in ("_asdict", "model_dump", "to_dict"):  # namedtuple, pydantic and others
        if callable(getattr(type(value), method, None)):
            with suppress(Exception):
                return dict(getattr(value, method)()).items()
    return None


def undeclared_items(value: Any) -> Items:
    """What a dataclass has beside its fields. Isaac Lab adds reward terms and sensors that way."""
    if not dataclasses.is_dataclass(value) or isinstance(value, Mapping):
        return ()
    return [
        (name, item)
        for name, item in attributes(value).items()
        if name not in value.__dataclass_fields__ and not is_nested_class(item)
    ]


def unwrap_value(value: Any) -> Any:
    """What a flag or a placeholder stands for. Any other value is itself."""
    if is_instance(value, "absl.flags", "FlagHolder") or is_instance(value, "absl.flags", "Flag"):
        return _or_unset(lambda: value.value)
    if is_instance(value, "ml_collections", "FieldReference"):
        return _or_unset(value.get)
    # By type, as Isaac Lab makes deep copies of it.
    return UNSET if type(value) is type(dataclasses.MISSING) else value


def _or_unset(get: Any) -> Any:
    try:
        return get()
    except Exception:  # A required placeholder, a value computed from one, or an unparsed flag.
        return UNSET


def _flags(flags: Any) -> Iterator[tuple[str, Any]]:
    of_absl = {
        flag.name
        for module, defined in flags.flags_by_module_dict().items()
        if module.partition(".")[0] == "absl"
        for flag in defined
    }
    for name in flags:
        flag = flags[name]
        # `--config.lr=1` makes a flag of its own, beside changing `config`.
        is_override = "." in name and name.partition(".")[0] in flags
        if name == flag.name and not is_override and (flag.present or name not in of_absl):
            yield name, flag


def attributes(value: Any) -> dict[str, Any]:
    """The public data of a plain object or class, with what it inherits."""
    found: dict[str, Any] = {}
    computed = set()
    for base in reversed(_class_of(value).__mro__):
        for name, member in vars(base).items():
            if not _is_public(name):
                continue
            if type(member) is MemberDescriptorType and not isinstance(value, type):  # A slot.
                with suppress(AttributeError):
                    found[name] = member.__get__(value)
            elif _is_data(base, name, member):
                found[name] = member.__func__ if type(member) is staticmethod else member
            else:
                found.pop(name, None)
                if isinstance(member, functools.cached_property):
                    computed.add(name)
    if not isinstance(value, type):
        with suppress(AttributeError):
            own = object.__getattribute__(value, "__dict__")
            found |= {k: v for k, v in own.items() if _is_public(k) and k not in computed}
    # In `class Net: ...; net = Net()`, the class only declares what the instance holds.
    used = {id(type(item)) for item in found.values()}
    return {k: v for k, v in found.items() if not (is_nested_class(v) and id(v) in used)}


def identifying_attributes(value: Any) -> dict[str, Any]:
    """The attributes that tell two objects with methods apart, private numbers included."""
    if not (found := attributes(value)) and not callable(value):
        return {}
    with suppress(AttributeError):
        own = object.__getattribute__(value, "__dict__").items()
        found |= {k: v for k, v in own if str(k)[:1] == "_" and type(v) in (int, float, bool)}
    return found


def _is_public(name: object) -> bool:
    return type(name) is str and name.isprintable() and not name.startswith("_")


def _is_data(owner: type, name: str, member: Any) -> bool:
    """Whether a class's member is data. `lr = decay(0.1)` is, though it is a function."""
    function = member.__func__ if type(member) is staticmethod else member
    if type(function) is FunctionType:
        if dataclasses.is_dataclass(owner) or function.__code__.co_varnames[:1] == ("self",):
            return False
        own_name = function.__name__
        if own_name == name:
            return type(member) is staticmethod and "." not in function.__qualname__
        return own_name not in vars(owner) and not own_name.startswith(("_", "wrap"))
    return isinstance(function, functools.partial) or not hasattr(type(member), "__get__")


def could_be_settings(value: Any) -> bool:
    """Whether a value may hold settings: it is no module, model, environment or built-in."""
    kind = _class_of(value)
    if issubclass(kind, _NEVER_SETTINGS) or hasattr(kind, "__array__"):
        return False
    if not all(base.__flags__ & _DEFINED_IN_PYTHON for base in kind.__mro__[:-1]):
        return False
    if kind.__module__.partition(".")[0] in _STANDARD_LIBRARY:
        return False
    methods = _methods(kind)
    return not ({"step", "reset"} <= methods or {"state_dict", "forward"} & methods)


def is_settings(value: Any) -> bool:
    """Whether an object or a class inside a config is there for its attributes alone."""
    if not could_be_settings(value):
        return False
    kind = _class_of(value)
    methods = _methods(kind)
    if "__call__" in methods:
        return False
    named_so = any(_CONFIG_NAME.search(base.__name__) for base in kind.__mro__)
    is_section = is_nested_class(kind) and "__init__" not in methods
    if isinstance(value, type):
        if "__call__" in _methods(type(value)):  # A scalar type such as `jax.numpy.float32`.
            return False
        # Most classes in a config name something to be built, as `activation=ReLU` does.
        has_sections = any(map(is_nested_class, attributes(kind).values()))
        return is_section or not methods or (named_so and has_sections)
    if has_own_text(value) and _hides_a_text(value):
        return False
    does_more = has_own_text(value) or any(not name.startswith("_") for name in methods)
    return named_so or is_section or not does_more


def _hides_a_text(value: Any) -> bool:
    """Whether an object's own text leaves out a string of its own, which may be a secret."""
    shown = str(value)
    texts = (item for item in attributes(value).values() if isinstance(item, str))
    return any(text not in shown and repr(text) not in shown for text in texts)


def is_environment_or_dataset(value: Any) -> bool:
    """Whether a value in an object or a function is one of these, which are never read."""
    if value is os.environ:
        return True
    if type(value) is dict:  # A copy has most of the variables, whatever was changed since.
        return "PATH" in value and len(value.keys() & set(os.environ)) > max(2, len(os.environ) / 2)
    return isinstance(value, Sequence) and could_be_settings(value) and not is_omegaconf(value)


def is_empty_section(value: object) -> bool:
    return is_nested_class(type(value)) and not vars(value) and not has_own_text(value)


def has_own_text(value: object) -> bool:
    kind: Any = type(value)
    return kind.__repr__ is not object.__repr__ or kind.__str__ is not object.__str__


def _class_of(value: Any) -> type:
    return value if isinstance(value, type) else type(value)


def is_nested_class(value: object) -> bool:
    if not issubclass(type(value), type):
        return False
    outer = getattr(value, "__qualname__", "").rpartition(".")[0]
    return bool(outer) and not outer.endswith("<locals>")


def _methods(kind: type) -> set[str]:
    return {
        name
        for base in kind.__mro__[:-1]
        for name, member in vars(base).items()
        if issubclass(type(member), FunctionType | staticmethod | classmethod)
        and not name.startswith("__annotate")
        and (name.startswith("_") or not _is_data(base, name, member))
    }
