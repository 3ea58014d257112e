"""Telling apart the runs that share a table, by its columns of seeds and settings."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

from ..._config.plain import to_utf8
from ..._disk.sheet import NUMBER, Row
from ..._support.messages import plural
from ..._support.nested import unused
from .grid import Grid, columns_called, is_counter

_SEED_COLUMNS = ("seed", "random_seed")
_SETTING_COLUMNS = ("algo", "algorithm", "agent", "method", "env", "env_id", "task", "game")
_DATE_OR_TIME = re.compile(r"\d+[-/.]\d+[-/.]\d+|\d+:\d\d")


class RunRows(NamedTuple):
    """The rows of one run."""

    label: str
    settings: dict[str, Any]
    rows: Sequence[int]
    columns: Sequence[str]
    """Those that tell the runs apart, and so are no scalars."""


def has_seed_column(header: Row) -> bool:
    return bool(columns_called(_SEED_COLUMNS, header))


def seed_column(grid: Grid) -> list[str]:
    """The name of the column of seeds, in a list that is empty if there is none."""
    return columns_called(_SEED_COLUMNS, (name for name in grid.columns if grid.columns[name]))[:1]


def rows_of_runs(grid: Grid, steps: dict[int, int]) -> list[RunRows]:
    """The rows of each seed, apart by any column of settings, such as `algo` or `lr`."""
    whole = RunRows("", {}, range(grid.length), ())
    seeds = seed_column(grid)
    texts = [name for name in grid.columns if name not in seeds and _is_label(grid, name)]
    values = {name: _typed(grid, name) for name in (*texts, *seeds)}
    keys: list[str] = []
    for name in texts:
        if len(set(values[name].values())) > 1 and (
            columns_called(_SETTING_COLUMNS, [name])
            or _setbacks(values, [*keys, name, *seeds], steps)
            < _setbacks(values, keys + seeds, steps)
        ):
            keys.append(name)
    numbers = _numeric_settings(grid, values, keys + seeds, steps)
    values, keys = values | numbers, [*keys, *numbers]
    if not seeds and not (keys and _repeats_a_step(grid, [whole], steps)):
        return [whole]
    row_sets = _rows_by_settings(values, keys, seeds)
    if len(row_sets) == 1:
        return [whole._replace(settings=row_sets[0].settings)]
    if not _overlap(row_sets, steps):  # It is one run that took a new seed as it went on.
        return [whole]
    if seeds and (without := grid.length - len(values[seeds[0]])):
        if without > grid.length / 2:
            unseeded = [row for row in whole.rows if row not in values[seeds[0]]]
            if _repeats_a_step(grid, [whole._replace(rows=unseeded)], steps):
                raise ValueError(
                    f"{grid.path} repeats steps and has several seeds, but most of its rows have "
                    f"no seed. Fill in the column {seeds[0]!r} in every row."
                )
            return [whole]
        grid.report(f"rllog: {grid.path}: left out {plural(without, 'row')} without a seed.")
    for key in keys:
        _warn_of_spellings(grid, key, values[key].values())
    return row_sets


def _numeric_settings(
    grid: Grid, values: dict[str, dict[int, Any]], keys: list[str], steps: dict[int, int]
) -> dict[str, dict[int, Any]]:
    """The columns of numbers, such as a learning rate, that it takes for each run's steps to rise.

    Each value of such a column comes up in several rows. A result seldom does, and if it does, it
    will hardly tell all rows of a step apart.
    """
    found: dict[str, dict[int, Any]] = {}
    if not (setbacks := _setbacks(values, keys, steps)):
        return found
    uses = {name: Counter(cells.values()) for name, cells in grid.columns.items()}
    for name in sorted(uses.keys() - values.keys(), key=lambda name: (len(uses[name]), name)):
        is_repeated = uses[name].total() == grid.length and min(uses[name].values()) > 1
        if is_repeated and all(map(NUMBER.fullmatch, uses[name])) and not _is_time(name):
            numbers = {row: grid.numbers.number(cell) for row, cell in grid.columns[name].items()}
            column = {row: int(n) if n.is_integer() else n for row, n in numbers.items()}
            left = _setbacks({**values, **found, name: column}, [*keys, *found, name], steps)
            if left < setbacks and not _counts_rows(list(column.values())):
                found[name], setbacks = column, left
    has_results = any(not is_counter(name, None) for name in uses.keys() - {*values, *found})
    return found if has_results and not setbacks else {}


def _is_time(name: str) -> bool:
    return is_counter(name, None) or bool(columns_called(("episode", "iteration"), [name]))


def _counts_rows(column: list[float]) -> bool:
    """Whether a column goes 0, 1, 2 from row to row, as a batch's or a worker's number does."""
    changes = [later - earlier for earlier, later in pairwise(column)]
    return changes.count(1) > len(changes) / 3


def _rows_by_settings(
    values: dict[str, dict[int, Any]], keys: list[str], seeds: list[str]
) -> list[RunRows]:
    """`seeds` has the seed's column, if there is one."""
    columns = keys + seeds
    rows: dict[tuple[Any, ...], list[int]] = {}
    for row in values[columns[-1]]:
        rows.setdefault(tuple(values[name][row] for name in columns), []).append(row)
    row_sets: dict[str, RunRows] = {}
    for key, own in sorted(rows.items(), key=lambda item: [(type(k) is str, k) for k in item[0]]):
        constant = (name for name in values if len({values[name].get(row) for row in own}) == 1)
        settings = {"seed" if name in seeds else name: values[name][own[0]] for name in constant}
        parts = [
            f"seed{value}" if name in seeds else value if type(value) is str else f"{name}={value}"
            for name, value in zip(columns, key)
        ]
        label = unused("/".join(map(folder_name, parts)), row_sets)
        row_sets[label] = RunRows(label, settings, own, columns)
    return list(row_sets.values())


def folder_name(value: object) -> str:
    """`export` and `replay` make folders from a run's name, and a cell may hold anything."""
    return re.sub(r"^\.|[/\\\x00-\x1f]", "_", to_utf8(str(value)))[:50]


def _warn_of_spellings(grid: Grid, key: str, labels: Iterable[object]) -> None:
    seen: dict[str, object] = {}
    for label in dict.fromkeys(labels):
        plain = unicodedata.normalize("NFKC", str(label)).casefold().rstrip(".")
        if (first := seen.setdefault(plain, label)) != label:
            grid.report(
                f"rllog: {grid.path}: {key} has {first!r} and {label!r}, read as different runs."
            )


def _is_label(grid: Grid, name: str) -> bool:
    """Whether a column has text in every row, and the same text in several."""
    cells = grid.columns[name]
    if len(cells) < grid.length or NUMBER.fullmatch(cells[0]) or _DATE_OR_TIME.match(cells[0]):
        return False
    distinct = set(cells.values())
    is_setting = len(distinct) < max(2, grid.length) or columns_called(_SETTING_COLUMNS, [name])
    return bool(is_setting) and not any(
        NUMBER.fullmatch(cell) or cell[0] in "[{(" or cell.lower() in ("true", "false")
        for cell in distinct
    )


def _typed(grid: Grid, name: str) -> dict[int, int | str]:
    meanings: dict[str, int | str] = {
        cell: unicodedata.normalize("NFC", cell) for cell in set(grid.columns[name].values())
    }
    for cell in meanings:
        with suppress(ValueError):
            meanings[cell] = grid.numbers.whole(cell)
    return {row: meanings[cell] for row, cell in grid.columns[name].items()}


def _setbacks(values: dict[str, dict[int, Any]], keys: list[str], steps: dict[int, int]) -> int:
    """How often a run's step fails to rise, if `keys` tell the runs apart."""
    latest: dict[tuple[Any, ...], int] = {}
    count = 0
    for row, step in steps.items():
        run = tuple(values[key].get(row) for key in keys)
        count += run in latest and step <= latest[run]
        latest[run] = step
    return count


def _overlap(row_sets: list[RunRows], steps: dict[int, int]) -> bool:
    own_steps = ([steps[row] for row in row_set.rows if row in steps] for row_set in row_sets)
    spans = sorted((min(own), max(own)) for own in own_steps if own)
    return any(later[0] <= earlier[1] for earlier, later in pairwise(spans))


def _repeats_a_step(grid: Grid, row_sets: list[RunRows], steps: dict[int, int]) -> bool:
    """Whether two rows of a run have the same step and fill the same columns."""
    for row_set in row_sets:
        rows = [row for row in row_set.rows if row in steps]
        places = {(steps[row], *(row in cells for cells in grid.columns.values())) for row in rows}
        if len(places) < len(rows):
            return True
    return False
