"""Checks a call's names, numbers and steps, and converts them to Python's own types."""

import sys
from typing import Any

import numpy as np

from .._records.kinds import MAX_NAME_LENGTH, MAX_STEP
from .._support.foreign import is_tensor, plain_str, to_array
from .._support.messages import describe, explain

PLAIN_REALS = frozenset({float, bool, np.float64, np.float32, np.float16, np.int64, np.int32})
_INTEGERS = frozenset({int, np.int64, np.int32})
_WORTH_A_LOOK = 80_000_000
"""Bytes. What is larger is plainly not one number, and is refused without a copy."""
ITEM_TYPES: set[type] = {np.ndarray}
"""Their `item()` is the quickest way to a number. torch's tensors join when one is first seen."""


def to_name(name: object) -> str:
    if type(name) is not str:
        if not isinstance(name, str):
            raise TypeError(f"the name is {describe(name)}. Pass a string.")
        name = plain_str(name)
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise ValueError(f"the name has {len(name):,} characters. Use 1 to {MAX_NAME_LENGTH:,}.")
    try:
        name.encode()
    except UnicodeEncodeError:
        raise ValueError("the name has a lone surrogate, which UTF-8 can't hold.") from None
    return name


def to_float(value: Any) -> float:
    if type(value) in PLAIN_REALS:
        return float(value)
    if type(value) in ITEM_TYPES:
        try:
            if type(number := value.item()) is float:
                return number
        except Exception:  # What is wrong with it is worked out below.
            pass
    try:
        return float(_to_number(value, "Pass a number, or an array or tensor of one element."))
    except OverflowError:
        raise ValueError(f"got {describe(value)}, which is too large for a float.") from None


def to_step(step: Any, what: str = "step") -> int:
    if type(step) in _INTEGERS and -MAX_STEP <= (whole := int(step)) <= MAX_STEP:
        return whole
    accepted = f"A {what} is a whole number that fits in 64 bits."
    number = step if type(step) is int else _to_number(step, accepted)
    if not (-MAX_STEP <= number <= MAX_STEP and number == int(number)):
        raise ValueError(f"the {what} is {describe(step)}. {accepted}")
    return int(number)


def to_optional_step(step: Any) -> int | None:
    return None if step is None else to_step(step)


def to_wall_time(walltime: Any) -> float:
    accepted = "walltime is a finite number of seconds since 1970 that fits in 64 bits."
    seconds = _to_number(walltime, accepted)
    if not abs(seconds) <= MAX_STEP:
        raise ValueError(f"got {describe(walltime)}. {accepted}")
    return float(seconds)


def _to_number(value: Any, accepted: str) -> int | float:
    """One number as exactly an `int` or a `float`, so that no subclass's comparisons get a say."""
    try:
        if isinstance(value, (int, float)):
            number = value
        elif type(value) in PLAIN_REALS:
            number = value.item()
        elif _is_single_tensor(value):
            ITEM_TYPES.add(sys.modules["torch"].Tensor)
            number = value.item()
        elif (array := to_array(value, accepted, _WORTH_A_LOOK)).size == 1:
            number = array.item()
        else:
            raise ValueError(f"got {describe(value)}. {accepted}")
        if type(number) is float or type(number) is int:
            return number
        return int(number) if isinstance(number, int) else float(number)
    except (TypeError, ValueError):
        raise
    except Exception as error:  # The value's own methods may raise anything.
        raise ValueError(f"can't read {describe(value)} ({explain(error)}). {accepted}") from error


def _is_single_tensor(value: Any) -> bool:
    return (
        is_tensor(value)
        and not hasattr(type(value), "full_tensor")  # A DTensor's `item()` is this rank's part.
        and value.numel() == 1
        and value.layout is sys.modules["torch"].strided
        and not (value.is_complex() or value.is_meta or value.is_quantized)
    )


def fetch_together(values: list[Any]) -> list[Any]:
    """Replace one-element tensors on accelerators with floats, with one sync per device."""
    torch = sys.modules.get("torch")
    if torch is None:
        return values
    by_device: dict[Any, list[int]] = {}
    for index, value in enumerate(values):
        if (
            type(value) is not float
            and is_tensor(value)
            and not value.is_cpu
            and _is_single_tensor(value)
        ):
            by_device.setdefault(value.device, []).append(index)
    for device, indices in by_device.items():
        widest = torch.float32 if device.type == "mps" else torch.float64
        stacked = torch.stack([values[i].detach().reshape(()).to(widest) for i in indices])
        for index, number in zip(indices, stacked.tolist()):
            values[index] = number
    return values
