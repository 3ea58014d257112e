"""Any config to a nested dict that JSON can hold, resolved and with its secrets masked."""

import math
import sys
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._support.foreign import ShardedTensor, is_mapping, is_tensor, shape_of, to_array
from .._support.messages import describe, shorten, warn
from . import objects, secrets
from .limits import MAX_DEPTH, MAX_VALUES, check_interpolations, check_size, check_totals, too_deep
from .text import Opaque, element_count, is_simple, name_of, opaque_name, to_leaf
from .text import to_utf8 as to_utf8

# Python neither writes nor reads a longer integer as text.
_MAX_DIGITS = 4300
_INT_LIMIT = 10**_MAX_DIGITS
_PLAIN_LEAVES = (str, int, float, bool, type(None))
# Past these, a plain object holds data or the state of a program, and not settings.
_MOST_IN_OBJECT, _LONGEST_IN_OBJECT = 10_000, 1000
_MOST_NAMED_IN_WARNING = 10

_warned_of: set[tuple[str, str]] = set()


@dataclass
class _Interpolated:
    """A value that OmegaConf built from other keys or from the environment."""

    value: Any
    source: str


class _NotSettings(Exception):
    """A plain object turned out to hold more than settings would."""


def to_config(cfg: Any) -> tuple[dict[str, Any], frozenset[str]]:
    """The plain config, and the secrets that were masked in it. Warns of opaque values."""
    cfg = objects.unwrap_value(cfg)
    items = _items(cfg)
    if items is None and objects.could_be_settings(cfg):
        items = objects.attributes(cfg).items() or None
    if items is None:
        raise TypeError(
            f"got {describe(cfg)}. Pass a mapping, an OmegaConf config, a dataclass, a Namespace, "
            f"or an object or class whose attributes are the settings."
        )
    check_size(cfg)
    reader = _ConfigReader()
    tree = reader.read_items(cfg, items, "", 0)
    mask = secrets.Masker(reader.secrets)
    _warn_of_opaque(reader.opaque, mask)
    return mask.config(_unwrapped(tree, reader.secrets)), frozenset(reader.secrets)


def _warn_of_opaque(found: list[tuple[str, str]], mask: secrets.Masker) -> None:
    if not (new := [pair for pair in dict.fromkeys(found) if pair not in _warned_of]):
        return
    _warned_of.update(new)
    named = ", ".join(
        f"{shorten(mask(path), 80)} as {shorten(mask(text), 120)}"
        for path, text in new[:_MOST_NAMED_IN_WARNING]
    )
    more = len(new) - _MOST_NAMED_IN_WARNING
    warn(
        f"rllog: the config stores {named}{f' and {more:,} more' if more > 0 else ''}. That is "
        f"only a name, so runs that differ there look alike. Log the settings behind it as well."
    )


class _ConfigReader:
    """Walks one config, and gathers the secrets that it masks and the opaque values on the way."""

    def __init__(self) -> None:
        self.secrets: set[str] = set()
        self.opaque: list[tuple[str, str]] = []
        self._secret_names: set[str] = set()
        self._values = self._characters = 0
        self._roots: list[Any] = []
        self._ancestors: list[int] = []
        self._object_limit: int | None = None
        """Inside a plain object, the count of values at which it is given up."""
        self._given_up: set[int] = set()

    def read(self, value: Any, path: str, depth: int) -> Any:
        """`value` as plain data. `path` is the dotted key that leads to it."""
        if depth > MAX_DEPTH:
            raise too_deep()
        if type(value) is _Interpolated:
            plain = self.read(value.value, path, depth)
            draws_on_secret = any(name in value.source for name in self._secret_names)
            return _Interpolated(plain, value.source) if draws_on_secret else plain
        self._count(values=1)
        if type(value) in _PLAIN_LEAVES:
            return self._read_leaf(value, path)
        value = objects.unwrap_value(value)
        if self._object_limit is not None and (
            id(value) in self._ancestors
            or objects.is_environment_or_dataset(value)
            or element_count(value) > _LONGEST_IN_OBJECT
        ):
            return self._read_leaf(opaque_name(value), path)
        if hasattr(type(value), "__array__") and not is_mapping(value):
            value = _array_as_list(value, path)
        if (items := _items(value)) is not None:
            return self.read_items(value, items, path, depth)
        if (elements := _elements(value)) is not None:
            self._find_reachable_secrets(value)
            return [self.read(element, path, depth + 1) for element in elements]
        if is_simple(value) or secrets.is_secret_name(path):
            return self._read_leaf(value, path)
        found = self._read_bounded(value, partial(self._read_object, value, path, depth))
        return self._read_leaf(value, path) if found is None else found

    def read_items(self, owner: Any, items: objects.Items, path: str, depth: int) -> dict[str, Any]:
        self._find_reachable_secrets(owner)
        self._ancestors.append(id(owner))
        result: dict[str, Any] = {}
        for raw_key, value in items:
            key = str(to_leaf(raw_key, self))
            if key in result:
                raise ValueError(f"two keys of one mapping both read {key!r} as text. Rename one.")
            result[key] = self._read_item(key, value, path, depth)
        for key, value in objects.undeclared_items(owner):
            found = self._read_bounded(value, partial(self._read_item, key, value, path, depth))
            if found is None and value is not None:
                found = self._read_item(key, opaque_name(value), path, depth)
            result[key] = found
        self._ancestors.pop()
        return result

    def read_captured(self, node: Any) -> Any:
        """An OmegaConf config that a function has captured, resolved and masked."""
        config, masked = to_config({"captured": node})
        self.secrets |= masked
        return config["captured"]

    def _read_item(self, key: str, value: Any, path: str, depth: int) -> Any:
        # Backends with flat tables spell out the whole path of every key.
        self._count(characters=len(path) + len(key))
        return self.read(value, f"{path}.{key}" if path else key, depth + 1)

    def _read_leaf(self, value: Any, path: str) -> Any:
        leaf = value if type(value) is Opaque else to_leaf(value, self)
        if type(leaf) is int and abs(leaf) >= _INT_LIMIT:
            raise ValueError(
                f"the int under {shorten(path, 80)} has over {_MAX_DIGITS:,} digits. Leave it out."
            )
        if isinstance(leaf, str):
            self._count(characters=len(leaf))
        elif type(leaf) is int and leaf.bit_length() > 64:
            self._count(characters=leaf.bit_length() // 3)
        if isinstance(leaf, str):
            self.secrets |= secrets.in_text(leaf)
        if secrets.holds_secret(path, leaf):
            self.secrets.add(str(leaf))
            return secrets.MASK
        if type(leaf) is Opaque:
            leaf = to_utf8(leaf)
            self.opaque.append((path, leaf))
        return leaf

    def _read_object(self, value: Any, path: str, depth: int) -> dict[str, Any] | None:
        """The attributes of a plain object or class, or None if its text stands for it."""
        if id(value) in self._ancestors:
            return None
        if objects.is_settings(value):
            found = self.read_items(value, objects.attributes(value).items(), path, depth)
            if found and isinstance(value, type) and not objects.is_nested_class(value):
                return {"_target_": name_of(value), **found}  # It may be chosen for its name.
            return found if found or objects.is_empty_section(value) else None
        if callable(value) or objects.has_own_text(value) or not objects.could_be_settings(value):
            return None
        # It has methods. A schedule or a noise is told by its class and values; an agent is not.
        opaque_before = len(self.opaque)
        found = self.read_items(value, objects.identifying_attributes(value).items(), path, depth)
        if len(self.opaque) > opaque_before:
            del self.opaque[opaque_before:]
            return None
        return {"_target_": name_of(type(value)), **found} if found else None

    def _read_bounded(self, value: Any, read: Callable[[], Any]) -> Any:
        """Reads within small limits, since anything may hang from an object. None if that fails."""
        if self._object_limit is not None:
            return read()
        if id(type(value)) in self._given_up:
            return None
        counts, opaque, ancestors = (
            (self._values, self._characters),
            len(self.opaque),
            len(self._ancestors),
        )
        self._object_limit = self._values + _MOST_IN_OBJECT
        try:
            return read()
        except Exception:
            # Or each node of a graph in a list would be walked as far again.
            if type(value).__module__ != "builtins":
                self._given_up.add(id(type(value)))
            self._values, self._characters = counts
            del self.opaque[opaque:], self._ancestors[ancestors:]
            return None
        finally:
            self._object_limit = None

    def _count(self, values: int = 0, characters: int = 0) -> None:
        self._values += values
        self._characters += characters
        if self._object_limit is not None and self._values > self._object_limit:
            raise _NotSettings
        check_totals(self._values, self._characters)

    def _find_reachable_secrets(self, node: Any) -> None:
        """Gather the secrets of an OmegaConf node's root, which an interpolation can reach."""
        if not objects.is_omegaconf(node):
            return
        root = node._get_root()
        if any(root is seen for seen in self._roots):
            return
        self._roots.append(root)
        raw = sys.modules["omegaconf"].OmegaConf.to_container(root, resolve=False)
        check_interpolations(raw)
        text = str(raw)
        self.secrets.update(v for name, v in secrets.in_environment().items() if name in text)
        self.secrets |= secrets.in_config(raw)
        self._secret_names |= _names_that_yield_secrets(raw)


def _names_that_yield_secrets(raw: Any) -> set[str]:
    """Secret keys and variables, and the keys that interpolate any of these."""
    found = [(path, path.rpartition(".")[2], value) for path, value in secrets.leaves(raw)]
    names = {key for path, key, value in found if secrets.holds_secret(path, value)}
    names.update(secrets.in_environment())
    texts = [(key, value) for _, key, value in found if isinstance(value, str) and "${" in value]
    while more := {key for key, text in texts if any(name in text for name in names)} - names:
        names |= more
    return names


def _unwrapped(value: Any, known: set[str], draws_on_secret: bool = False) -> Any:
    """Plain data. In what was interpolated from a secret, that is masked however short it is."""
    if isinstance(value, _Interpolated):
        return _unwrapped(value.value, known, True)
    if isinstance(value, dict):
        return {key: _unwrapped(item, known, draws_on_secret) for key, item in value.items()}
    if isinstance(value, list):
        return [_unwrapped(item, known, draws_on_secret) for item in value]
    if draws_on_secret and isinstance(value, str) and "${" not in value:
        for secret in sorted(known, key=len, reverse=True):
            value = value.replace(secret, secrets.MASK)
    return secrets.MASK if draws_on_secret and str(value) in known else value


def _resolve(node: Any, key: Any) -> Any:
    """Resolve one key of an OmegaConf node, so that a bad interpolation fails only itself."""
    child = node._get_node(key)
    try:
        value = node[key]
    except sys.modules["omegaconf.errors"].OmegaConfBaseException:
        return child._value()
    return _Interpolated(value, child._value()) if child._is_interpolation() else value


def _items(value: Any) -> objects.Items | None:
    if objects.is_omegaconf(value) and is_mapping(value):
        return ((key, _resolve(value, key)) for key in value)
    return objects.declared_items(value)


def _elements(value: Any) -> Iterable[Any] | None:
    if objects.is_omegaconf(value):
        return (_resolve(value, index) for index in range(len(value)))
    if isinstance(value, Set):
        # Not by a repr with an address in it, which would give each process its own order.
        return sorted(value, key=lambda v: repr(v if is_simple(v) else to_leaf(v, _ConfigReader())))
    is_sequence = isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray)
    return value if is_sequence else None


def _array_as_list(value: Any, path: str) -> Any:
    if not getattr(value, "is_meta", False):
        _check_shape(shape_of(value), path)  # Before it is fetched, or made dense.
    try:
        array = to_array(value, "") if is_tensor(value) else np.asarray(value)
    except ShardedTensor:
        raise
    except Exception:  # A meta or lazy tensor has no values to give.
        return to_leaf(value, _ConfigReader())
    _check_shape(array.shape, path)
    return array.tolist()


def _check_shape(shape: tuple[int, ...], path: str) -> None:
    # An array of shape (10**9, 0) is empty, yet makes that many lists.
    if math.prod(length or 1 for length in shape) > MAX_VALUES:
        raise ValueError(
            f"the array under {shorten(path, 80)} has over {MAX_VALUES:,} values. Leave it out."
        )
