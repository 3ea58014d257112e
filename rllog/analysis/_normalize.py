"""Putting the scores of different tasks on one scale."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import EllipsisType
from typing import Any

import numpy as np
import yaml

from .._disk.sheet import GROUPED, NUMBER, Row, Sheet
from .._reading.names import is_task
from .._support.cells import unescape
from .._support.messages import UnknownName, choices, describe
from ._arguments import read_as_texts
from ._groups import Group, plain_value, value_text
from ._stats.bands import Floats

Normalize = Mapping[Any, Sequence[float]] | str | EllipsisType | None
"""`...` is for not given, since None says that the scores are on one scale already."""
Scale = tuple[float, float]
"""The scores that count as 0 and as 1."""
# The words by which a table's columns are known, in the order of preference.
_ZERO_WORDS = ("zero", "random", "min", "minimum", "low", "lowest", "worst")
_ONE_WORDS = ("one", "human", "expert", "max", "maximum", "high", "highest", "best")
_HEADER_HINT = (
    "rows such as pong,-20.7,14.6 with no header, or a header that calls the score that counts as "
    f"0 {' or '.join(_ZERO_WORDS[:3])}, and the one that counts as 1 {' or '.join(_ONE_WORDS[:4])}"
)


def values_text(group: Group) -> str:
    """What a user calls a task or a method: its values, without their keys."""
    return _name(tuple(group.values.values()))


def _name(key: Any) -> str:
    values = key if isinstance(key, tuple) else (key,)
    return ", ".join(value_text(plain_value(value)) for value in values)


def check_given(normalize: Normalize, tasks: list[Group]) -> Normalize:
    """`normalize`, which only a single task can do without."""
    if normalize is ... and len(tasks) > 1:
        raise ValueError(
            f"Scores on {tasks[0].label} and on {tasks[1].label} can't be averaged as they are. "
            f"Pass normalize (--normalize): for each task the scores that count as 0 and 1, "
            f"'minmax', or None (none) if they are on one scale already."
        )
    return None if normalize is ... else normalize


def scale_of(task: Group, values: Floats, normalize: Normalize, lower_is_better: bool) -> Scale:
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
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 1.0)
    worst, best = (high, low) if lower_is_better else (low, high)
    if worst == best:  # Every run then counts as 0.
        best += max(1.0, abs(best)) * (-1 if lower_is_better else 1)
    return worst, best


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


def parse_normalize(flag: str | None) -> Normalize:
    """What --normalize says."""
    if flag is None:
        return ...
    if flag in ("minmax", "none"):
        return None if flag == "none" else flag
    if not Path(flag).is_file():
        raise FileNotFoundError(f"--normalize takes minmax, none or a file, and {flag} is no file.")
    return _read_scales(Path(flag))


def _read_scales(path: Path) -> dict[str, Scale]:
    """From a table with a row per task, or JSON or YAML that maps a task to the two."""
    try:
        if path.suffix.lower() in (".csv", ".tsv"):
            pairs = _table_pairs(path)
        else:
            content = read_as_texts(path)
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


def _table_pairs(path: Path) -> list[tuple[str, Any]]:
    # Such a file is typed by hand, so a last line without its line break is whole.
    sheet = Sheet(path, _is_first_row, _HEADER_HINT, lambda line: line.rstrip("\r\n") + "\n")
    if not sheet.first:
        return []
    has_header = not _is_row_of_scores(sheet.first)
    if has_header:
        task, zero, one = _find_columns(sheet.first)
    elif len(sheet.first) == 3 and all(len(_cells(title)) < 3 for title in sheet.titles):
        task, zero, one = range(3)
    else:
        raise ValueError(f"Its columns are not known. Expected {_HEADER_HINT}.")
    number = sheet.numbers.number
    return [
        (unescape(sheet.text(row[task]).strip()), (number(row[zero]), number(row[one])))
        for rows in sheet.chunks(has_header)
        for row in rows
    ]


def _cells(line: str) -> list[str]:
    return [cell for cell in re.split(r"[,;\t|]", line) if cell.strip()]


def _is_first_row(row: Row) -> bool:
    is_header = len(row) >= 3 and any(_called(words, row) for words in (_ZERO_WORDS, _ONE_WORDS))
    return is_header or _is_row_of_scores(row)


def _is_row_of_scores(row: Row) -> bool:
    return len(row) >= 3 and all(NUMBER.fullmatch(c) or GROUPED.fullmatch(c) for c in row[1:3])


def _called(words: Sequence[str], header: Row) -> list[int]:
    """The columns that have the first of these words that any has, as `Average Human` does."""
    found = [re.findall("[a-z]+", cell.lower()) for cell in header]
    places = ([place for place, own in enumerate(found) if word in own] for word in words)
    return next(filter(None, places), [])


def _find_columns(header: Row) -> tuple[int, int, int]:
    """Where the task stands, the score that counts as 0, and the one that counts as 1."""
    zero, one = _called(_ZERO_WORDS, header), _called(_ONE_WORDS, header)
    others = [place for place in range(len(header)) if place not in zero + one]
    task = next((place for place in others if is_task(header[place])), min(others, default=0))
    rest = [place for place in others if place != task]
    zero, one = zero or rest, one or rest  # Of two scores, one that is known tells the other.
    if len(zero) != 1 or len(one) != 1 or len({task, *zero, *one}) != 3:
        raise ValueError(f"Its columns {', '.join(header)} are not clear. Expected {_HEADER_HINT}.")
    return task, zero[0], one[0]
