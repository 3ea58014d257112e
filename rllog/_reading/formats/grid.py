"""The cells of a CSV or JSON Lines table by column, and which column holds the steps."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import compress, islice
from pathlib import Path
from typing import Any

from ..._disk.sheet import (
    MAX_COLUMNS,
    NUMBER,
    NumberParser,
    Report,
    Row,
    Sheet,
    check_width,
    first_lines,
    fold,
    open_text,
    unwrap_tensors,
)
from ..._support.bounded import MAX_READ_NAME_LENGTH, PastLimit, check_names, lines_of
from ..._support.messages import plural, warn
from ..._support.nested import UnusedNames

STEP_HINT = "a header with a step column. Name that column with step= or --step"
_SAMPLE_LINES = 20
_MORE_THAN_DAMAGE = 10
"""So many rows of one width that no header has are a writer's whose header is missing."""
# Numbers stay text, so that both kinds of file are converted in one place.
_decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode

Cells = dict[int, str]
"""A column's cells that are not empty, by their row."""
# Each list is in the order of preference.
CERTAIN = (
    *("time/total_timesteps", "total_timesteps", "step", "global_step", "timesteps_total"),
    *("misc/total_timesteps", "num_env_steps_sampled_lifetime"),
    *("env_runners/num_env_steps_sampled_lifetime", "TotalEnvInteracts", "TotalEnvSteps"),
    "actor_steps",
)
IF_RISING = (
    *("env_steps", "env_step", "total_steps", "timesteps", "timestep", "steps", "frames", "frame"),
)
"""In other tables these are each episode's length."""
LAST_RESORT = ("training_iteration", "epoch")
WALL_TIMES = ("wall_time", "timestamp")


@dataclass
class Grid:
    """A table's cells by column, whichever format they came from."""

    path: Path
    numbers: NumberParser
    columns: dict[str, Cells] = field(default_factory=dict)
    length: int = 0
    config: dict[str, Any] = field(default_factory=dict)
    """What Ray Tune repeats in each line."""
    report: Report = warn


def read_grid(path: Path, step: str | None, report: Report = warn) -> Grid:
    return (
        _read_json_lines(path, report)
        if is_json_lines(path)
        else read_sheet(path, lambda row: has_step_column(row, step), report)
    )


def is_json_lines(path: Path) -> bool:
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        return True
    with open_text(path) as file:
        return file.read(2) == '{"'


def json_header(path: Path) -> Row:
    """The names in the first lines."""
    rows = (_json_row(path, line) or {} for line in first_lines(path, _SAMPLE_LINES))
    return list(dict.fromkeys(name for row in rows for name in row))


def read_sheet(path: Path, is_header: Callable[[Row], bool], report: Report = warn) -> Grid:
    sheet = Sheet(path, is_header, STEP_HINT, unwrap_tensors, report)
    grid = Grid(path, sheet.numbers, report=report)
    unused = UnusedNames()
    names = [_new_column(grid, sheet.text(name), unused) for name in sheet.columns]
    for rows in sheet.chunks():
        added = sheet.columns[len(names) :]
        names += [_new_column(grid, sheet.text(name), unused) for name in added]
        if rows[-1][0].strip().casefold() in ("total", "totals"):
            sheet.skip(f"{rows.pop()[0]!r} starts a row of totals")
        for place, name in enumerate(names):
            if name:
                cells = [row[place].strip() for row in rows]
                grid.columns[name].update(compress(enumerate(cells, grid.length), cells))
        grid.length += len(rows)
    for width, count in sheet.misfits.items():
        if width > 1 and count >= _MORE_THAN_DAMAGE:
            raise ValueError(
                f"{path} has {count:,} rows of {width} cells, and no header of that width. Put a "
                f"line that names their columns above the first of them."
            )
    return grid


def _new_column(grid: Grid, name: str, unused: UnusedNames) -> str:
    if not name:  # It is the index that pandas saved.
        return ""
    grid.columns[distinct := unused.take(name)] = {}
    if distinct != name:
        grid.report(
            f"rllog: {grid.path} has the column {name!r} again. It is read as {distinct!r}."
        )
    return distinct


def _read_json_lines(path: Path, report: Report) -> Grid:
    grid, damaged = Grid(path, NumberParser(path), report=report), []
    columns: dict[str, Cells] = defaultdict(dict)
    with open_text(path) as file:
        for number, line in enumerate(lines_of(file), 1):
            if (row := _json_row(path, line)) is None:
                damaged.append(number)
            elif row:
                for name, cell in row.items():
                    columns[name][grid.length] = cell
                grid.length += 1
                check_width(path, len(columns))
            if row is not None and not grid.config and '"config"' in line:
                config = json.loads(line).get("config")
                grid.config = config if isinstance(config, dict) else {}
    if damaged:
        if not grid.length:
            raise ValueError(
                f"{path} is neither JSON Lines nor the JSON of a tool that rllog knows: line "
                f"{damaged[0]} is no whole JSON object."
            )
        count = plural(len(damaged), "damaged line")
        report(
            f"rllog: {path}: left out {count}; first, line {damaged[0]} is no whole JSON object."
        )
    if odd := next((name for name in columns if not _is_unicode(name)), None):
        raise ValueError(f"{path}: the name {odd!a} is not UTF-8. Save the file as UTF-8.")
    grid.columns = dict(columns)
    return grid


def _json_row(path: Path, line: str) -> dict[str, str] | None:
    """A line's cells by name. None if it is damaged."""
    try:
        content = _decode(line) if line.strip() else {}
        if not isinstance(content, dict):
            return None
        if isinstance(content.get("config"), dict):
            del content["config"]
        return dict(islice(_leaves(path, content, ""), MAX_COLUMNS + 1))
    except PastLimit:
        raise
    except (ValueError, RecursionError):
        return None


def _leaves(path: Path, content: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in content.items():
        if len(name := prefix + key) > MAX_READ_NAME_LENGTH:  # Before it is copied into many.
            check_names(path, [name])
        if isinstance(value, dict):
            yield from _leaves(path, value, f"{name}/")
        elif isinstance(value, list):
            yield name, f"[{value[0]}]" if len(value) == 1 else "[...]"
        elif value is not None and (cell := str(value).strip()):
            yield name, cell


def _is_unicode(name: str) -> bool:
    return name.encode(errors="replace").decode() == name


def columns_called(names: Iterable[str], header: Iterable[str]) -> list[str]:
    """The cells of `header` that are one of `names`, whatever their letter case and punctuation."""
    cells: dict[str, list[str]] = {}
    for cell in header:
        cells.setdefault(_letters(cell), []).append(cell)
    return [
        cell
        for name in names
        for cell in sorted(
            cells.get(_letters(name), ()), key=lambda c: (c != name, fold(c) != name)
        )
    ]


def has_step_column(header: Row, step: str | None) -> bool:
    """Whether a row can be the header of a table whose steps can be told."""
    if len(header) < 2:  # It is a title.
        return False
    if columns_called(CERTAIN if step is None else (step, *CERTAIN), header):
        return True
    # `epoch,100` is a note above a table, or a row of settings.
    has_numbers = any(map(NUMBER.fullmatch, header))
    return not has_numbers and bool(columns_called(IF_RISING + LAST_RESORT, header))


def is_counter(name: str, step: str | None) -> bool:
    """Whether a column says when a row was logged, and is no result."""
    counters = (*CERTAIN, *IF_RISING, *LAST_RESORT, *WALL_TIMES, "time", step or "")
    return bool(columns_called(counters, [name]))


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
