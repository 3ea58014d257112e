"""Single values of a config to what JSON can hold. The text is the same in every process."""

import dis
import enum
import functools
import inspect
import math
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any, Protocol

import numpy as np

from .._support.foreign import plain_str, to_array
from . import objects, secrets
from .constants import describe_constants, with_inner_code

_ADDRESS = re.compile(r" (?:at|@) ?0x[0-9a-f]{6,}\b| 0x[0-9a-f]{9,}(?=>)", re.IGNORECASE)
_MOST_CAPTURED, _MOST_SEARCHED = 200, 10_000
_OF_TORCH = ("dtype", "device")
_LONGEST_CAPTURED_TEXT = 1000
_DEEPEST_CAPTURE = 12
_SIMPLE = (int, float, str, bytes, bytearray, enum.Enum, os.PathLike, np.floating, type(None))


class Opaque(str):
    """Text that names a value, but would be the same for a different one."""


class ConfigReader(Protocol):
    """The reader of the config that a value is in."""

    secrets: set[str]

    def read_captured(self, node: Any) -> Any: ...


def to_utf8(text: str) -> str:
    """Text with any lone surrogate spelt out, as comes from a file name that is not UTF-8."""
    return plain_str(text).encode(errors="backslashreplace").decode()


def is_simple(value: object) -> bool:
    return isinstance(value, _SIMPLE)


def to_leaf(value: Any, reader: ConfigReader) -> Any:
    """A single value as a number, a text or None. Secrets that it captured go to the reader."""
    if isinstance(value, enum.Enum):
        return to_utf8(value.name or str(value))
    if value is None or type(value) is bool:
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float | np.floating):
        number = float(value)
        return number if math.isfinite(number) else str(number)
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, bytes | bytearray):
        return str(value, "utf-8", "backslashreplace")
    if isinstance(value, str):
        return to_utf8(value)
    with suppress(Exception):  # The value's own methods may raise anything.
        if isinstance(value, ModuleType):
            return to_utf8(value.__name__)
        if _is_function(value) or (callable(value) and not objects.has_own_text(value)):
            writer = _FunctionWriter(reader)
            text = to_utf8(writer.write(value))
            return text if writer.is_complete else Opaque(text)
        if objects.has_own_text(value):
            return _own_text(value)
    return opaque_name(value)


def name_of(named: Any) -> str:
    """The dotted name of a class or a function."""
    module = getattr(named, "__module__", None) or "builtins"
    # A spawned process imports the script under another name.
    return to_utf8(f"{'__main__' if module == '__mp_main__' else module}.{named.__qualname__}")


def opaque_name(value: object) -> Opaque:
    return Opaque(f"<{name_of(type(value))}>")


def element_count(value: Any) -> int:
    """The size of an array or a collection, found without copying it. Otherwise 1."""
    with suppress(Exception):
        if hasattr(type(value), "__array__") and hasattr(type(value), "shape"):
            return int(math.prod(length or 1 for length in value.shape))
        if not is_simple(value) and hasattr(type(value), "__len__"):
            return len(value)
    return 1


def _own_text(value: Any) -> str:
    text, addresses = _ADDRESS.subn("", to_utf8(str(value)))
    says_little = addresses or (text.startswith("<") and text.endswith(">"))
    return Opaque(text) if says_little and not isinstance(value, np.ufunc) else text


def _is_function(value: Any) -> bool:
    return isinstance(value, functools.partial) or (
        callable(value) and isinstance(getattr(value, "__qualname__", None), str)
    )


class _FunctionWriter:
    """Writes a function as its name and what it has captured: `decay.<locals>.at(start=0.1)`."""

    def __init__(self, reader: ConfigReader) -> None:
        self.is_complete = True
        self._reader = reader
        self._values_left = _MOST_CAPTURED
        self._unfinished: list[int] = []

    def write(self, value: Any, name: str = "", used: frozenset[Any] = frozenset()) -> str:
        """`value` as text. `used` has the attributes and keys that its function mentions."""
        self._values_left -= 1
        value = objects.unwrap_value(value)
        if is_simple(value) or secrets.is_secret_name(name):
            return self._simple(value, name)
        if id(value) in self._unfinished:
            return "..."
        if len(self._unfinished) >= _DEEPEST_CAPTURE or self._values_left < 0:
            return self._opaque(value)
        self._unfinished.append(id(value))
        try:
            return self._compound(value, name, used)
        except Exception:
            return self._opaque(value)
        finally:
            self._unfinished.pop()

    def _simple(self, value: Any, name: str) -> str:
        leaf = to_leaf(value, self._reader) if is_simple(value) else str(opaque_name(value))
        if secrets.holds_secret(name, leaf):
            if is_simple(value):
                self._reader.secrets.add(str(leaf))
            return secrets.MASK
        if not isinstance(leaf, str):
            return str(leaf)
        if len(leaf) > _LONGEST_CAPTURED_TEXT:
            return self._opaque(value)
        return f"'{leaf}'"

    def _compound(self, value: Any, name: str, used: frozenset[Any]) -> str:
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, np.ufunc):
            return f"numpy.{value.__name__}"
        if _is_function(value):
            return self._function(value)
        if objects.is_environment_or_dataset(value):
            return self._opaque(value)
        if objects.is_omegaconf(value):
            value = self._reader.read_captured(value)
        if not hasattr(type(value), "__array__"):
            items = objects.declared_items(value)
            if items is None and objects.is_settings(value):
                items = objects.attributes(value).items() or None
            if items is not None:
                pairs = _only_used(items, used)
                parts = [f"{self.write(k)}: {self.write(v, f'{name}.{k}', used)}" for k, v in pairs]
                return f"{{{', '.join(parts)}}}"
        if isinstance(value, np.dtype | slice | range) or type(value).__name__ in _OF_TORCH:
            return str(value)
        if element_count(value) > _MOST_CAPTURED:
            return self._opaque(value)
        if hasattr(type(value), "__array__"):
            return self.write(to_array(value, "").tolist(), name)
        if isinstance(value, list | tuple | set | frozenset):
            parts = [self.write(part, name, used) for part in value]
            return f"[{', '.join(parts if isinstance(value, list | tuple) else sorted(parts))}]"
        if not objects.could_be_settings(value):
            return self._opaque(value)
        if objects.has_own_text(value):
            text = _own_text(value)
            if type(text) is Opaque or len(text) > _LONGEST_CAPTURED_TEXT:
                return self._opaque(value)
            return text
        pairs = _only_used(objects.identifying_attributes(value).items(), used)
        return self._call(name_of(type(value)), pairs) if pairs else self._opaque(value)

    def _function(self, function: Any) -> str:
        if isinstance(function, functools.partial):
            return self._call("functools.partial", [("", function.func), *_arguments(function)])
        name = name_of(function)
        if isinstance(function, MethodType) and not isinstance(function.__self__, type):
            return self._call(
                name, [("self", function.__self__)], _names_in_code(function.__func__)
            )
        if type(inner := inspect.unwrap(function)) is not FunctionType:
            return name
        is_top_level = "<" not in name
        if is_top_level and _is_installed(inner):
            return name
        captured = _captured(inner)
        if is_top_level:  # Its other globals are the state of a program.
            captured = {
                key: value
                for key, value in captured.items()
                if value is not None
                and is_simple(value)
                and (key.isupper() or key in inner.__code__.co_varnames)
            }
        is_nameless = not captured and inner.__name__ == "<lambda>"
        name += describe_constants(inner, with_code=is_nameless)
        return (
            self._call(name, sorted(captured.items()), _names_in_code(inner)) if captured else name
        )

    def _call(
        self, name: str, arguments: Iterable[tuple[str, Any]], used: frozenset[Any] = frozenset()
    ) -> str:
        parts = (f"{key}{'=' if key else ''}{self.write(v, key, used)}" for key, v in arguments)
        return f"{name}({', '.join(parts)})"

    def _opaque(self, value: Any) -> str:
        self.is_complete = False
        return opaque_name(value)


def _is_installed(function: FunctionType) -> bool:
    """Whether a function is a library's, which nobody edits between two runs."""
    file, package = function.__code__.co_filename, str(function.__module__).partition(".")[0]
    return "site-packages" in file or "dist-packages" in file or package in sys.stdlib_module_names


def _only_used(items: objects.Items, used: frozenset[Any]) -> list[tuple[Any, Any]]:
    """The items that a function mentions: a schedule on `args.lr` is the same for any seed."""
    pairs = list(islice(items, _MOST_SEARCHED))
    pairs = [pair for pair in pairs if pair[0] in used] or pairs
    if len(pairs) > _MOST_CAPTURED:
        raise ValueError("too many to be settings")
    return pairs


def _names_in_code(function: Any) -> frozenset[Any]:
    """The attribute names and constants in a function's code."""
    parts = with_inner_code(function.__code__) if type(function) is FunctionType else ()
    return frozenset(word for part in parts for word in (*part.co_names, *part.co_consts))


def _arguments(partial: "functools.partial[Any]") -> list[tuple[str, Any]]:
    """A partial's arguments, each with its parameter's name, by which a password is recognised."""
    names: list[str] = []
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(partial.func).parameters.values()
        names = [one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]
    names += [""] * len(partial.args)
    return [*zip(names, partial.args), *sorted(partial.keywords.items())]


def _captured(function: FunctionType) -> dict[str, Any]:
    """What a function depends on: the globals it reads as settings, its closure and defaults."""
    code, known = function.__code__, function.__globals__
    # `inspect.getclosurevars` takes `args.lr` for a global `lr`, and skips comprehensions.
    found = {
        step.argval: known[step.argval]
        for part in with_inner_code(code)
        for step in dis.get_instructions(part)
        if step.opname == "LOAD_GLOBAL" and _is_setting(known.get(step.argval))
    }
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # It is not assigned yet.
            if not isinstance(cell.cell_contents, ModuleType):
                found[name] = cell.cell_contents
    positional = code.co_varnames[: code.co_argcount]
    found |= zip(reversed(positional), reversed(function.__defaults__ or ()))
    return found | (function.__kwdefaults__ or {})


def _is_setting(value: Any) -> bool:
    """Whether a global counts as a setting. No text does: a script's credentials are texts."""
    if objects.is_instance(value, "absl.flags", "FlagValues"):  # It is callable.
        return True
    return not (value is None or isinstance(value, str | bytes | ModuleType) or callable(value))
