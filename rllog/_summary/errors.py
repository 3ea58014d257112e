"""Errors that code written for torch or tensorboardX catches, and code written for rllog too."""

from collections.abc import Iterator
from contextlib import contextmanager

from .._inputs import calls


class UnusableValue(TypeError, NotImplementedError):
    """An argument of a type that can't be logged."""


class Untraceable(ValueError, RuntimeError):
    """torch could not run the model on the example inputs."""


class Mismatch(ValueError, AssertionError):
    """Arguments whose shapes or lengths do not fit."""


@contextmanager
def as_peers_raise() -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        raise UnusableValue(*error.args) from error.__cause__


@contextmanager
def blaming(method: str, tag: object) -> Iterator[None]:
    """Have any error say which call it came from."""
    try:
        yield
    except Exception as error:  # The arguments' own methods may raise anything.
        named = calls.blame(method, tag, error)
        cause = error.__cause__ if isinstance(error, TypeError | ValueError) else error
        raise (Mismatch(*named.args) if isinstance(error, Mismatch) else named) from cause
