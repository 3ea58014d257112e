"""Any config to a nested dict that JSON can hold, resolved and with its secrets masked."""

import dataclasses
import enum
import math
import os
import sys
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._errors import describe
from . import secrets
from .arrays import is_tensor, to_array

MAX_DEPTH = 64
MAX_VALUES = 1_000_000


@dataclass
class _Interpolated:
    """A value that OmegaConf built from other keys or from the environment."""

    value: Any
    source: str


def to_config(cfg: Any) -> tuple[dict[str, Any], frozenset[str]]:
    """The plain config, and the secrets that were masked in it."""
    if _items(cfg) is None:
        raise TypeError(
            f"got {describe(cfg)}. Pass a mapping, an OmegaConf config, a dataclass or a Namespace."
        )
    reader = _Reader()
    tree = reader.read(cfg, "", 0)
    known = reader.secrets | {*secrets.from_environment().values()}
    return _masked(tree, known, reader.secrets, False), frozenset(reader.secrets)


def to_utf8(text: str) -> str:
    """Text with any lone surrogate spelt out, as comes from a file name that is not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


class _Reader:
    def __init__(self) -> None:
        self.secrets: set[str] = set()
        self._secret_names: set[str] = set()
        self._values = 0
        self._roots: list[Any] = []

    def read(self, value: Any, key: str, depth: int) -> Any:
        self._values += 1
        if depth > MAX_DEPTH:
            raise ValueError(
                f"the config is over {MAX_DEPTH} levels deep at {key!r}, or holds itself."
            )
        if self._values > MAX_VALUES:
            raise ValueError(f"the config has over {MAX_VALUES:,} values. Leave out {key!r}.")
        if isinstance(value, _Interpolated):
            plain = self.read(value.value, key, depth)
            draws_on_secret = any(name in value.source for name in self._secret_names)
            return _Interpolated(plain, value.source) if draws_on_secret else plain
        if _is_omegaconf(value):
            self._find_reachable_secrets(value)
        if isinstance(value, np.ndarray | np.generic) or hasattr(value, "__array__"):
            value = _array_as_list(value, key)
        if (items := _items(value)) is not None:
            return self._read_items(items, depth)
        if (elements := _elements(value)) is not None:
            return [self.read(element, key, depth + 1) for element in elements]
        leaf = _leaf(value)
        if secrets.holds_secret(key, leaf):
            self.secrets.add(str(leaf))
            return secrets.MASK
        return leaf

    def _read_items(self, items: Iterable[tuple[Any, Any]], depth: int) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for raw_key, value in items:
            key = str(_leaf(raw_key))
            if key in result:
                raise ValueError(f"two keys of one mapping both read {key!r} as text. Rename one.")
            result[key] = self.read(value, key, depth + 1)
        return result

    def _find_reachable_secrets(self, node: Any) -> None:
        """An interpolation can reach any key of the root config, logged or not."""
        root = node._get_root()
        if any(root is seen for seen in self._roots):
            return
        self._roots.append(root)
        raw = sys.modules["omegaconf"].OmegaConf.to_container(root, resolve=False)
        text = str(raw)
        self.secrets.update(v for name, v in secrets.from_environment().items() if name in text)
        self.secrets.update(
            str(v) for key, v in secrets.leaves(raw) if secrets.holds_secret(key, v)
        )
        self._secret_names |= secrets.names_that_yield_secrets(raw)


def mask_config(config: dict[str, Any], known: set[str]) -> dict[str, Any]:
    masked: dict[str, Any] = _masked(config, known, set(), False)
    return masked


def _masked(value: Any, known: set[str], reachable: set[str], interpolated: bool) -> Any:
    if isinstance(value, _Interpolated):
        return _masked(value.value, known, reachable, True)
    if isinstance(value, dict):
        return {key: _masked(item, known, reachable, interpolated) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, known, reachable, interpolated) for item in value]
    if isinstance(value, str):
        if interpolated and "${" not in value:
            value = secrets.mask(value, reachable, however_short=True)
        return secrets.mask(value, known)
    return secrets.MASK if interpolated and str(value) in reachable else value


def _is_omegaconf(value: object) -> bool:
    container = getattr(sys.modules.get("omegaconf"), "Container", None)
    return container is not None and isinstance(value, container)


def _resolve(node: Any, key: Any) -> Any:
    """One key at a time: converting the whole config fails on the first bad interpolation."""
    child = node._get_node(key)
    try:
        value = node[key]
    except sys.modules["omegaconf.errors"].OmegaConfBaseException:
        return child._value()
    return _Interpolated(value, child._value()) if child._is_interpolation() else value


def _items(value: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(value, type):
        return None
    if isinstance(value, Mapping):
        if _is_omegaconf(value):
            return ((key, _resolve(value, key)) for key in value)
        return value.items()
    if dataclasses.is_dataclass(value):
        return ((f.name, getattr(value, f.name, "???")) for f in dataclasses.fields(value))
    namespace = getattr(sys.modules.get("argparse"), "Namespace", SimpleNamespace)
    if isinstance(value, namespace | SimpleNamespace):
        return vars(value).items()
    if hasattr(type(value), "__attrs_attrs__"):
        return ((field.name, getattr(value, field.name)) for field in value.__attrs_attrs__)
    for method in ("_asdict", "model_dump", "to_dict"):  # namedtuple, pydantic, ml_collections
        if callable(getattr(type(value), method, None)):
            try:
                return dict(getattr(value, method)()).items()
            except Exception:
                return None
    return None


def _elements(value: Any) -> Iterable[Any] | None:
    if _is_omegaconf(value):
        return (_resolve(value, index) for index in range(len(value)))
    if isinstance(value, Set):
        return sorted(value, key=repr)
    is_sequence = isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray)
    return value if is_sequence else None


def _array_as_list(value: Any, key: str) -> Any:
    try:
        array = to_array(value, "") if is_tensor(value) else np.asarray(value)
    except (TypeError, ValueError):
        return repr(value)
    if array.size > MAX_VALUES:
        raise ValueError(f"the array under {key!r} has over {MAX_VALUES:,} values. Leave it out.")
    return array.tolist()


def _leaf(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.name or str(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float | np.floating):
        return float(value) if math.isfinite(value) else str(float(value))
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return to_utf8(value)
    if callable(value) and hasattr(value, "__qualname__"):
        return f"{getattr(value, '__module__', None) or 'builtins'}.{value.__qualname__}"
    kind: Any = type(value)
    # The default repr holds an address, which would make every run's config differ.
    if kind.__repr__ is object.__repr__ and kind.__str__ is object.__str__:
        return f"<{kind.__module__}.{kind.__qualname__}>"
    try:
        return secrets.mask_assignments(to_utf8(str(value)))
    except Exception:
        return f"<{kind.__module__}.{kind.__qualname__}>"
