"""The tree that `log_metrics` is given, to names and their numbers."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import count
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._records.kinds import MAX_NAME_LENGTH, MAX_STEP, Scalars, number_names
from .._support.foreign import is_mapping, is_series, items_of, plain_str, to_array
from .._support.messages import describe
from .scalars import PLAIN_REALS, fetch_together, to_float, to_name, to_optional_step, to_step

MAX_METRICS = 1_000_000
MAX_NESTING = 32
_BLOCK_POINTS = 32_768
_Value = TypeVar("_Value")

LeaveOut = Callable[[str, str], None]
"""Is told the name of a value that can't be logged, and why."""


def to_steps(step: Any) -> int | NDArray[np.int64] | None:
    """One step, or a flat array of them. An array of one element is one step."""
    if step is None or isinstance(step, int | float | np.generic):
        return to_optional_step(step)
    accepted = "A step is a whole number that fits in 64 bits. Pass one, or a flat array of them."
    steps = to_array(step, accepted)
    if steps.size == 1:
        return to_step(steps)
    if not is_flat(steps):
        raise ValueError(f"the steps have shape {steps.shape}. {accepted}")
    steps = steps.ravel()
    with np.errstate(invalid="ignore"):
        whole = steps.astype(np.int64)
    for doubtful in steps[(whole != steps) | (whole < -MAX_STEP) | (whole == MAX_STEP)].tolist():
        to_step(doubtful)
    return whole


def to_numbers(
    tree: object, leave_out: LeaveOut | None, of_arrays: bool = False
) -> tuple[list[str], list[float]]:
    """The names of a tree's leaves, joined with `/`, and the number at each.

    With `of_arrays`, the names are those that longer arrays would get.
    """
    names, leaves = _leaves(tree, of_arrays)
    return _converted(names, fetch_together(leaves), to_float, leave_out)


def to_blocks(
    tree: object, steps: NDArray[np.int64], now: float, leave_out: LeaveOut | None
) -> Iterator[Scalars]:
    """The points of a tree of arrays, step by step. All is checked before this returns."""
    names, leaves = _leaves(tree, of_arrays=True)
    names, columns = _converted(names, leaves, lambda leaf: _column(leaf, len(steps)), leave_out)
    return _blocks(names, columns, steps, now) if names else iter(())


def _blocks(
    names: list[str], columns: list[NDArray[Any]], steps: NDArray[np.int64], now: float
) -> Iterator[Scalars]:
    labels, codes = number_names(names)
    rows = max(1, _BLOCK_POINTS // len(names))
    for start in range(0, len(steps), rows):
        at = slice(start, start + rows)
        values = np.stack([column[at] for column in columns], axis=1, dtype=np.float64)
        yield Scalars._coded(
            labels,
            np.tile(codes, len(values)),
            steps[at].repeat(len(names)),
            values.ravel(),
            np.full(values.size, now),
        )


def _column(leaf: object, length: int) -> NDArray[Any]:
    accepted = f"With {length:,} steps, pass a flat array of {length:,} numbers."
    array = to_array(leaf, accepted)
    if not is_flat(array):
        accepted += " Average over the other axes, or give each seed a run of its own."
    if array.size != length or not is_flat(array):
        raise ValueError(f"got shape {array.shape}. {accepted}")
    return array.ravel()


def is_flat(array: NDArray[Any]) -> bool:
    """Whether at most one axis is longer than 1, as in `(n,)` and `(n, 1)`."""
    return sum(length > 1 for length in array.shape) <= 1


def _converted(
    names: list[str],
    leaves: list[Any],
    convert: Callable[[Any], _Value],
    leave_out: LeaveOut | None,
) -> tuple[list[str], list[_Value]]:
    kept, values = [], []
    for name, leaf in zip(names, leaves):
        is_named = False
        try:
            if not (name and name.isascii()):  # Its length was checked as it was joined.
                to_name(name)
            is_named = True
            values.append(convert(leaf))
            kept.append(name)
        except (TypeError, ValueError) as error:
            if leave_out:
                leave_out(name, str(error))
                continue
            kind = TypeError if isinstance(error, TypeError) else ValueError
            advice = _advice(leaf, convert is to_float) if is_named else ""
            raise kind(f"under {name[:80]!r}, {error}{advice}") from error.__cause__
    return kept, values


def _advice(leaf: object, at_one_step: bool) -> str:
    advice = " With strict=False, such values are left out."
    if type(leaf) is tuple:
        return f" A tuple's items have no names, so put them in a dict.{advice}"
    if at_one_step and hasattr(type(leaf), "shape"):
        return f" For a value at each of n steps, pass an array of n steps.{advice}"
    return advice


def is_tree(value: object) -> bool:
    """Whether `log_metrics` takes it: a mapping, a named tuple or a dataclass."""
    return is_mapping(value) or _has_fields(value)


def as_mapping(tree: Any) -> Mapping[Any, Any]:
    return tree if isinstance(tree, Mapping) else dict(_members(tree))


def _leaves(tree: object, of_arrays: bool) -> tuple[list[str], list[Any]]:
    if not is_tree(tree):
        raise TypeError(
            f"got {describe(tree)}. Pass a mapping of names to numbers, a named tuple or a "
            f"dataclass."
        )
    return flatten_names(
        tree, lambda value: (of_arrays and _has_fields(value)) or _is_branch(value)
    )


def flatten_names(mapping: Any, is_branch: Callable[[Any], bool]) -> tuple[list[str], list[Any]]:
    """The keys of a mapping and of the branches nested in it, joined with `/`, and the leaves."""
    names: list[str] = []
    leaves: list[Any] = []
    _add_leaves(mapping, "", 0, is_branch, (names, leaves), count(1))
    return names, leaves


def _add_leaves(
    branch: Any,
    prefix: str,
    depth: int,
    is_branch: Callable[[Any], bool],
    found: tuple[list[str], list[Any]],
    key_numbers: Iterator[int],
) -> None:
    if depth > MAX_NESTING:
        raise ValueError(f"the mapping is more than {MAX_NESTING} levels deep, or holds itself.")
    names, leaves = found
    for key, value in _members(branch):
        if next(key_numbers) > MAX_METRICS:
            raise ValueError(f"the mapping has over {MAX_METRICS:,} keys. Log it in parts.")
        name = prefix + (key if type(key) is str else key_text(key))
        if len(name) > MAX_NAME_LENGTH:  # Refused here, before it is copied into many names.
            to_name(name)
        if type(value) not in PLAIN_REALS and is_branch(value):
            _add_leaves(value, name + "/", depth + 1, is_branch, found, key_numbers)
        else:
            names.append(name)
            leaves.append(value)


def _members(branch: Any) -> Iterable[tuple[Any, Any]]:
    if type(branch) is dict:
        return branch.items()
    if is_mapping(branch):
        return items_of(branch)
    if isinstance(branch, tuple):
        return zip(type(branch)._fields, branch)  # type: ignore[attr-defined]
    return ((field.name, getattr(branch, field.name)) for field in dataclasses.fields(branch))


def _has_fields(value: object) -> bool:
    """Whether it is a named tuple or a dataclass."""
    kind = type(value)
    return hasattr(kind, "_fields" if issubclass(kind, tuple) else "__dataclass_fields__")


def _is_branch(value: Any) -> bool:
    """Whether a value holds further names. Whatever is one number is a leaf, a Series too."""
    if isinstance(value, (dict, Mapping)):  # The first is much quicker to ask for.
        return True
    if not _has_fields(value):
        return is_series(value) and len(value) > 1 and is_mapping(value)
    if isinstance(value, tuple) and len(value) != 1:
        return True
    try:
        to_float(value)
    except (TypeError, ValueError):
        return True
    return False


def key_text(key: object) -> str:
    if not isinstance(key, str | int | np.integer):
        raise TypeError(f"a key is {describe(key)}. Use strings.")
    return plain_str(key if isinstance(key, str) else str(key))
