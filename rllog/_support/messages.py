"""Warnings, pieces of error messages, and text for any console."""

import logging
import reprlib
from collections import UserList
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TextIO

from .nested import printable, printable_lines
from .process import printing

# Not the `warnings` module: training scripts often silence it wholesale, `-W error` would end a
# run, and its filters are not thread-safe.
_logger = logging.getLogger("rllog")


def warn(message: str) -> None:
    """Tell the user, with any control character from a name or a path spelt out."""
    with printing():
        _logger.warning(printable_lines(message), stacklevel=2)


class WarnOnce:
    """Warns the first time it sees each key."""

    def __init__(self) -> None:
        self._seen: set[object] = set()

    def __call__(self, key: object, message: str) -> None:
        if key not in self._seen:
            self._seen.add(key)
            warn(message)


class _ShortRepr(reprlib.Repr):
    """A `repr` whose cost does not grow with a container's size."""

    def repr_instance(self, value: Any, level: int) -> str:
        # reprlib would write out a subclass of a container in full before it cuts the text.
        if isinstance(value, Mapping | list | UserList):
            return f"of length {len(value)}"
        return super().repr_instance(value, level)


def shorten(value: object, longest_text: int = 30) -> str:
    """A short, printable `repr`, also of an object whose own methods raise."""
    short = _ShortRepr()
    short.maxstring, short.maxlevel = longest_text, 3
    try:
        return printable(short.repr(value))
    except Exception:
        return "<unprintable>"


def describe(value: Any) -> str:
    """A short account of a value that was refused. It never raises."""
    kind = type(value)
    if value is None:
        return "None"
    if issubclass(kind, int) and int.bit_length(value) > 256:
        return f"an int of {int.bit_length(value)} bits"
    with suppress(Exception):  # A lazy or nested tensor has no shape to give.
        if hasattr(kind, "shape") and isinstance(shape := value.shape, tuple) and shape:
            return printable(f"{kind.__name__} of shape {tuple(shape)}")
    return f"{printable(kind.__name__)} {shorten(value)}"


def message_of(error: BaseException) -> str:
    try:
        return printable_lines(str(error))
    except Exception:
        return "<unprintable>"


def explain(error: BaseException) -> str:
    return f"{type(error).__name__}: {message_of(error)}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def progress_of(step: int, total_steps: int) -> float:
    """The share of its steps that a run has done. They may count from 0 or from 1."""
    return min(1.0, max(0.0, (step + 1) / total_steps))


def percent_done(progress: float) -> str:
    """Rounded down, so that 100% means done."""
    return f"{int(progress * 100 + 1e-9)}%"


def nearest(wrong: object, known: Iterable[str]) -> str | None:
    """The one of the `known` names that was probably meant."""
    from difflib import get_close_matches

    return next(iter(get_close_matches(str(wrong).lower().strip(), list(known), n=1)), None)


def choices(wrong: object, known: Iterable[str]) -> str:
    """The nearest of the `known` names, if one is near, and then a list of them."""
    names = sorted(known)
    hint = f"Did you mean {meant!r}? " if (meant := nearest(wrong, names)) else ""
    more = f" and {len(names) - 30} more" if len(names) > 30 else ""
    return f"{hint}Available: {printable(', '.join(names[:30])) or 'none'}{more}."


class UnknownName(KeyError):
    """No adapter, scalar or hparam has the name that was asked for."""

    def __str__(self) -> str:
        # KeyError would print its message in quotes.
        return printable_lines(str(self.args[0]))


def encodable(text: str, stream: TextIO | None) -> str:
    """`text`, with each character that the stream's encoding lacks spelt out."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


class ConsoleHandler(logging.StreamHandler):  # type: ignore[type-arg]
    """A `StreamHandler` that loses no line to its stream's encoding."""

    def format(self, record: logging.LogRecord) -> str:
        return encodable(super().format(record), self.stream)
