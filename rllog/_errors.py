"""Warnings, and pieces of error messages."""

import logging
import reprlib
from collections.abc import Iterable

# Not the `warnings` module: training scripts often silence it wholesale, `-W error` would end a
# run, and its filters are not thread-safe.
warn = logging.getLogger("rllog").warning


class WarnOnce:
    """Warns the first time it sees each key."""

    def __init__(self) -> None:
        self._seen: set[object] = set()

    def __call__(self, key: object, message: str) -> None:
        if key not in self._seen:
            self._seen.add(key)
            warn(message)


def describe(value: object) -> str:
    """A short account of a value that was refused."""
    shape = getattr(value, "shape", None)
    if isinstance(shape, tuple) and shape:
        return f"{type(value).__name__} of shape {tuple(shape)}"
    if value is None:
        return "None"
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an int of {value.bit_length()} bits"
    return f"{type(value).__name__} {reprlib.repr(value)}"


def explain(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def choices(wrong: object, known: Iterable[str]) -> str:
    """The nearest of the `known` names, if one is near, and then a list of them."""
    from difflib import get_close_matches

    names = sorted(known)
    nearest = get_close_matches(str(wrong).lower().strip(), names, n=1)
    hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
    more = f" and {len(names) - 30} more" if len(names) > 30 else ""
    return f"{hint}Available: {', '.join(names[:30]) or 'none'}{more}."


class UnknownName(KeyError):
    def __str__(self) -> str:
        # KeyError would print its message in quotes.
        return str(self.args[0])
