"""The cells of a CSV or JSON Lines file, by column."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import compress, islice
from pathlib import Path
from typing import Any

from ..._support.messages import plural, warn
from ..._support.nested import unused
from .numbers import Numbers, unwrap_tensors
from .sheet import Row, Sheet, open_text
from .steps import has_step_column

STEP_HINT = "a header with a step column. Name that column with step= or --step"
_SAMPLE_LINES = 20
# Numbers stay text, so that both kinds of file are converted in one place.
_decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode

Cells = dict[int, str]
"""A column's cells that are not empty, by their row."""


@dataclass
class Grid:
    """A table's cells by column, whichever format they came from."""

    path: Path
    numbers: Numbers
    columns: dict[str, Cells] = field(default_factory=dict)
    length: int = 0
    config: dict[str, Any] = field(default_factory=dict)
    """What Ray Tune repeats in each line."""


def read_grid(path: Path, step: str | None) -> Grid:
    return _read_json_lines(path) if is_json_lines(path) else _read_sheet(path, step)


def is_json_lines(path: Path) -> bool:
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        return True
    with open_text(path) as file:
        return file.read(2) == '{"'


def json_header(path: Path) -> Row:
    """The names in the first lines."""
    with open_text(path) as file:
        rows = [_json_row(line) or {} for line in islice(file, _SAMPLE_LINES)]
    return list(dict.fromkeys(name for row in rows for name in row))


def _read_sheet(path: Path, step: str | None) -> Grid:
    sheet = Sheet(path, lambda row: has_step_column(row, step), STEP_HINT, unwrap_tensors)
    grid, places = Grid(path, sheet.numbers), {}
    for place, name in enumerate(map(sheet.text, sheet.first)):
        if not name:  # It is the index that pandas saved.
            continue
        places[place] = distinct = unused(name, grid.columns)
        grid.columns[distinct] = {}
        if distinct != name:
            warn(f"rllog: {path} has the column {name!r} again. It is read as {distinct!r}.")
    for chunk in sheet.chunks():
        # A writer that adds to a file may repeat the header.
        rows = [row for row in chunk if row != sheet.first]
        if rows and rows[-1][0].strip().casefold() in ("total", "totals"):
            sheet.skip(f"{rows.pop()[0]!r} starts a row of totals")
        for place, name in places.items():
            cells = [row[place].strip() for row in rows]
            grid.columns[name].update(compress(enumerate(cells, grid.length), cells))
        grid.length += len(rows)
    return grid


def _read_json_lines(path: Path) -> Grid:
    grid, damaged = Grid(path, Numbers(path)), []
    columns: dict[str, Cells] = defaultdict(dict)
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if (row := _json_row(line)) is None:
                damaged.append(number)
            elif row:
                for name, cell in row.items():
                    columns[name][grid.length] = cell
                grid.length += 1
            if row is not None and not grid.config and '"config"' in line:
                config = json.loads(line).get("config")
                grid.config = config if isinstance(config, dict) else {}
    if damaged:
        if not grid.length:
            raise ValueError(
                f"{path} is not JSON Lines: line {damaged[0]} is no whole JSON object."
            )
        count = plural(len(damaged), "damaged line")
        warn(f"rllog: {path}: left out {count}; first, line {damaged[0]} is no whole JSON object.")
    if odd := next((name for name in columns if not _is_unicode(name)), None):
        raise ValueError(f"{path}: the name {odd!a} is not UTF-8. Save the file as UTF-8.")
    grid.columns = dict(columns)
    return grid


def _json_row(line: str) -> dict[str, str] | None:
    """A line's cells by name. None if it is damaged."""
    try:
        content = _decode(line) if line.strip() else {}
        if not isinstance(content, dict):
            return None
        if isinstance(content.get("config"), dict):
            del content["config"]
        return dict(_leaves(content, ""))
    except (ValueError, RecursionError):
        return None


def _leaves(content: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in content.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}/")
        elif isinstance(value, list):
            yield prefix + key, f"[{value[0]}]" if len(value) == 1 else "[...]"
        elif value is not None and (cell := str(value).strip()):
            yield prefix + key, cell


def _is_unicode(name: str) -> bool:
    return name.encode(errors="replace").decode() == name
