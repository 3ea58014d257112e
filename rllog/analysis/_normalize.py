"""Putting the scores of different tasks on one scale."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from .._support.cells import split_rows, unescape
from .._support.messages import UnknownName, choices, describe, warn
from ._groups import Group, plain_value, value_text
from ._stats.bands import Floats

Normalize = Mapping[Any, Sequence[float]] | str | None
Scale = tuple[float, float]
"""The scores that count as 0 and as 1."""


def values_text(group: Group) -> str:
    """What a user calls a task or a method: its values, without their keys."""
    return _name(tuple(group.values.values()))


def _name(key: Any) -> str:
    values = key if isinstance(key, tuple) else (key,)
    return ", ".join(value_text(plain_value(value)) for value in values)


def scale_of(task: Group, values: Floats, normalize: Normalize) -> Scale:
    """The scores that count as 0 and 1 on a task. `values` are those of all methods on it."""
    if normalize is None:
        return 0.0, 1.0
    if isinstance(normalize, Mapping):
        known, name = {_name(key): pair for key, pair in normalize.items()}, values_text(task)
        if name not in known:
            raise UnknownName(
                f"There are no normalising scores for the task {name!r}. {choices(name, known)}"
            )
        return _checked(name, known[name])
    if not (isinstance(normalize, str) and normalize == "minmax"):
        raise ValueError(
            f"normalize is {describe(normalize)}. Pass 'minmax', or for each task the scores that "
            f"count as 0 and 1: {{'pong': (-20.7, 14.6)}}."
        )
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    if low == high:
        warn(f"rllog: every run has {low:g} on {task.label or 'the task'}. That counts as 0.")
        return low, low + max(1.0, abs(low))
    return low, high


def rescaled(values: Floats, scale: Scale) -> Floats:
    return (values - scale[0]) / (scale[1] - scale[0])


def _checked(task: str, pair: Any) -> Scale:
    try:
        zero, one = map(float, () if isinstance(pair, str) else pair)
    except (TypeError, ValueError):
        zero = one = math.nan
    if not math.isfinite(one - zero) or zero == one:
        raise ValueError(
            f"The task {task!r} is normalised by {describe(pair)}. Give two different numbers: the "
            f"scores that count as 0 and as 1."
        )
    return zero, one


def parse_normalize(flag: str) -> Normalize:
    """What --normalize says."""
    if flag in ("minmax", "none"):
        return None if flag == "none" else flag
    if not Path(flag).is_file():
        raise FileNotFoundError(f"--normalize takes minmax, none or a file, and {flag} is no file.")
    return _read_scales(Path(flag))


def _read_scales(path: Path) -> dict[str, Scale]:
    """From CSV rows of `task,zero,one`, or JSON or YAML that maps a task to the two."""
    try:
        text = path.read_text("utf-8-sig")
        if path.suffix.lower() == ".csv":
            pairs = _csv_pairs(text)
        else:
            if path.suffix.lower() == ".json":
                text = text.replace("\t", " ")  # JSON may be indented with tabs, and YAML not.
            # This loader keeps all as text, so a task called "no" or "1.10" keeps its name.
            content = yaml.load(text, yaml.BaseLoader)
            pairs = list(content.items()) if isinstance(content, dict) else []
        if not pairs:
            raise ValueError("Write CSV rows such as pong,-20.7,14.6 or YAML: pong: [-20.7, 14.6]")
        scales: dict[str, Scale] = {}
        for task, pair in pairs:
            if scales.setdefault(task, scale := _checked(task, pair)) != scale:
                raise ValueError(f"It has the task {task!r} twice.")
    except (ValueError, yaml.YAMLError) as error:
        raise ValueError(f"Can't read normalising scores from {path}. {error}") from None
    return scales


def _csv_pairs(text: str) -> list[tuple[str, Any]]:
    rows = [[cell.strip() for cell in row] for row in split_rows(text.splitlines()) if any(row)]
    has_header = rows and all(cell[:1].isalpha() for cell in rows[0][1:])
    return [(unescape(task), pair) for task, *pair in rows[1 if has_header else 0 :]]
