"""Names, numbers and steps."""

import math
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .._errors import describe
from .arrays import is_tensor, to_array

MAX_NAME_LENGTH = 1024
MAX_STEP = 2**63 - 1
_MAX_NESTING = 32
_PLAIN_REALS = frozenset({float, bool, np.float64, np.float32, np.float16, np.int64, np.int32})


def to_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"the name is {describe(name)}. Pass a string.")
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise ValueError(f"the name has {len(name):,} characters. Use 1 to {MAX_NAME_LENGTH:,}.")
    try:
        # Going through bytes also turns an enum or another subclass into a plain string.
        return name.encode().decode()
    except UnicodeEncodeError:
        raise ValueError("the name has a lone surrogate, which UTF-8 can't hold.") from None


def to_float(value: Any) -> float:
    if type(value) in _PLAIN_REALS:
        return float(value)
    try:
        return float(_to_number(value, "Pass a number, or an array or tensor of one element."))
    except OverflowError:
        raise ValueError(f"got {describe(value)}, which is too large for a float.") from None


def to_step(step: Any, what: str = "step") -> int:
    accepted = f"A {what} is a whole number that fits in 64 bits."
    number = step if type(step) is int else _to_number(step, accepted)
    if not (-MAX_STEP <= number <= MAX_STEP and number == int(number)):
        raise ValueError(f"the {what} is {describe(step)}. {accepted}")
    return int(number)


def to_optional_step(step: Any) -> int | None:
    return None if step is None else to_step(step)


def to_wall_time(walltime: Any) -> float:
    accepted = "walltime is a finite number of seconds since 1970."
    seconds = float(_to_number(walltime, accepted))
    if not math.isfinite(seconds):
        raise ValueError(f"got {describe(walltime)}. {accepted}")
    return seconds


def _to_number(value: Any, accepted: str) -> int | float:
    number: int | float
    if isinstance(value, int | float):
        number = value
    elif _is_single_tensor(value):
        number = value.item()
    elif (array := to_array(value, accepted)).size == 1:
        number = array.item()
    else:
        raise ValueError(f"got {describe(value)}. {accepted}")
    return number


def _is_single_tensor(value: Any) -> bool:
    return (
        is_tensor(value)
        and value.numel() == 1
        and not (value.is_complex() or value.is_meta or value.is_sparse or value.is_quantized)
    )


def to_metrics(metrics: object) -> tuple[list[str], list[float]]:
    """The names, joined with `/`, and the values of a nested mapping."""
    if not isinstance(metrics, Mapping):
        raise TypeError(f"got {describe(metrics)}. Pass a mapping of names to numbers.")
    pairs = list(_flatten(metrics, "", 0))
    names, values = [], fetch_together([value for _, value in pairs])
    for index, (name, _) in enumerate(pairs):
        try:
            names.append(to_name(name))
            values[index] = to_float(values[index])
        except (TypeError, ValueError) as error:
            raise type(error)(f"under {name[:80]!r}, {error}") from None
    return names, values


def _flatten(metrics: Mapping[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    if depth > _MAX_NESTING:
        raise ValueError(f"the mapping is more than {_MAX_NESTING} levels deep, or holds itself.")
    for key, value in metrics.items():
        if not isinstance(key, str | int | np.integer):
            raise TypeError(f"a key is {describe(key)}. Use strings.")
        name = prefix + (key if isinstance(key, str) else str(key))
        if type(value) is not float and isinstance(value, Mapping):
            yield from _flatten(value, name + "/", depth + 1)
        else:
            yield name, value


def fetch_together(values: list[Any]) -> list[Any]:
    """Replace one-element tensors on accelerators with floats, with one sync per device."""
    torch = sys.modules.get("torch")
    if torch is None:
        return values
    by_device: dict[Any, list[int]] = {}
    for index, value in enumerate(values):
        if type(value) is not float and _is_single_tensor(value) and not value.is_cpu:
            by_device.setdefault(value.device, []).append(index)
    for device, indices in by_device.items():
        widest = torch.float32 if device.type == "mps" else torch.float64
        stacked = torch.stack([values[i].detach().reshape(()).to(widest) for i in indices])
        for index, number in zip(indices, stacked.tolist()):
            values[index] = number
    return values
