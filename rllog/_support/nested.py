"""Merging, flattening and printing plain nested dicts."""

import json
import re
from collections.abc import Container, Iterator
from itertools import compress, repeat
from operator import is_not
from typing import Any

# Controls, line separators, changes of writing direction, and what UTF-8 or XML can't hold.
_UNPRINTABLE = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
_ABSENT = object()


def merge(base: dict[str, Any], update: dict[str, Any]) -> dict[str, Any]:
    """A new dict with `update` laid over `base`, at every depth."""
    merged = dict(base)
    for key, value in update.items():
        old = merged.get(key)
        both_dicts = isinstance(old, dict) and isinstance(value, dict)
        merged[key] = merge(merged[key], value) if both_dicts else value
    return merged


def without_dropped(
    base: dict[str, Any], before: dict[str, Any], after: dict[str, Any]
) -> dict[str, Any]:
    """A new dict with `base`, less the keys that `before` has and `after` lacks, at every depth."""
    kept = {key: value for key, value in base.items() if key in after or key not in before}
    for key, value in kept.items():
        if isinstance(value, dict):
            was, now = before.get(key), after.get(key)
            if isinstance(was, dict) and isinstance(now, dict) and was is not now:
                kept[key] = without_dropped(value, was, now)
    return kept


def differences(
    before: dict[str, Any], after: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Both dicts, without the values that `after` has kept. `merge` leaves those the same objects.

    So a large config with a small change costs no Python code for each of its keys.
    """
    old: dict[str, Any] = {}
    new: dict[str, Any] = {}
    others = map(is_not, after.values(), map(before.get, after, repeat(_ABSENT)))
    for key in compress(after, others):
        was, value = before.get(key, _ABSENT), after[key]
        if isinstance(was, dict) and isinstance(value, dict):
            was, value = differences(was, value)
            if not value:
                continue
        new[key] = value
        if was is not _ABSENT:
            old[key] = was
    return old, new


def flatten(config: dict[str, Any]) -> dict[str, Any]:
    """Leaves by dotted key. Where `{"a.b": 1, "a": {"b": 2}}` collide, the later is `a.b_2`."""
    flat: dict[str, Any] = {}
    for key, value in _leaves(config, ""):
        flat[unused(key, flat)] = value
    return flat


def _leaves(config: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def unused(name: str, taken: Container[str]) -> str:
    """The first of `name`, `name_2`, `name_3`... that is not taken."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


class UnusedNames:
    """Hands out names as `unused` does, at a cost that does not grow with their number."""

    def __init__(self, *taken: str) -> None:
        self._taken, self._last_numbers = set(taken), dict[str, int]()

    def take(self, name: str) -> str:
        candidate = name
        while candidate in self._taken:
            self._last_numbers[name] = number = self._last_numbers.get(name, 1) + 1
            candidate = f"{name}_{number}"
        self._taken.add(candidate)
        return candidate


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that no terminal or figure acts on them."""
    return re.sub(_UNPRINTABLE, lambda match: ascii(match[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """As `printable`, for a message whose line breaks are meant."""
    return "\n".join(map(printable, text.split("\n")))


def tree_lines(config: dict[str, Any], indent: str = "") -> Iterator[str]:
    for key, value in config.items():
        if isinstance(value, dict) and value:
            yield f"{indent}{printable(key)}:"
            yield from tree_lines(value, indent + "  ")
        else:
            yield f"{indent}{printable(key)}: {printable(as_text(value))}"
