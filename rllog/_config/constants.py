"""The constants in a function's code, which tell it from another of the same name."""

import dis
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any

from . import secrets

_LOADS_CONSTANT = ("LOAD_CONST", "RETURN_CONST", "LOAD_SMALL_INT")
# Only some versions of Python load these names as constants: a call's keywords, a function's own.
_TAKES_NAMES = ("CALL_FUNCTION_KW", "CALL_KW", "MAKE_FUNCTION")
_MOST_SHOWN = 12


def describe_constants(function: FunctionType, with_code: bool) -> str:
    """Such as `[0.0003, #5e0c91aa]`, or nothing if the function has no constants.

    Texts go into the hash and are never shown, since a password in code has no name to know it by.

    Args:
        with_code: Whether to hash the instructions too, for a function that nothing else names.
    """
    numbers: list[str] = []
    hashed: list[Any] = []
    for value in _constants(function.__code__, function.__globals__):
        if type(value) in (int, float, bool) and len(numbers) < _MOST_SHOWN:
            numbers.append(repr(value))
        else:
            hashed.append(value)
    if with_code:
        hashed += [(code.co_code, code.co_names) for code in with_inner_code(function.__code__)]
    parts = [*numbers, f"#{secrets.fingerprint(ascii(hashed))}"] if hashed else numbers
    return f"[{', '.join(parts)}]" if parts else ""


def with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner_code(constant)


def _constants(code: CodeType, variables: dict[str, Any]) -> Iterator[Any]:
    """The literals as the code uses them, and the global texts that it reads, such as `ENV_ID`."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for step, following in pairwise([*steps, steps[0]]):
        value = step.argval
        if isinstance(value, CodeType):
            yield from _constants(value, variables)
        elif step.opname in _LOADS_CONSTANT and following.opname not in _TAKES_NAMES:
            yield from _parts(value)
        elif step.opname == "LOAD_GLOBAL" and value.isupper():
            text = variables.get(value)
            if type(text) is str and not secrets.holds_secret(value, text):
                yield text


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, tuple | frozenset):
        for part in value if isinstance(value, tuple) else sorted(value, key=repr):
            yield from _parts(part)
    elif value is not None:  # Every function that just ends returns None.
        yield value
