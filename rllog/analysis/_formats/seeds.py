"""Telling apart the runs that share one table."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

from ..._config.plain import to_utf8
from ..._support.messages import plural, warn
from ..._support.nested import unused
from .grid import Grid
from .numbers import NUMBER
from .sheet import Row
from .steps import columns_called

_SEED_COLUMNS = ("seed", "random_seed")
_SETTING_COLUMNS = ("algo", "algorithm", "agent", "method", "env", "env_id", "task", "game")
_DATE_OR_TIME = re.compile(r"\d+[-/.]\d+[-/.]\d+|\d+:\d\d")


class Group(NamedTuple):
    """The rows of one run."""

    label: str
    settings: dict[str, Any]
    rows: Sequence[int]
    columns: Sequence[str]
    """Those that tell the runs apart, and so are no scalars."""


def has_seed_column(header: Row) -> bool:
    return bool(columns_called(_SEED_COLUMNS, header))


def group_rows(grid: Grid, steps: dict[int, int]) -> list[Group]:
    """A group per seed, and per value of any text column, such as `algo`, in which runs differ."""
    whole = Group("", {}, range(grid.length), ())
    seeds = columns_called(_SEED_COLUMNS, (name for name in grid.columns if grid.columns[name]))[:1]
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
    if not seeds:
        if keys and _repeats_a_step(grid, [whole], steps):
            warn(
                f"rllog: {grid.path} has rows of one step that differ in {keys[0]!r}. They are "
                f"read as one run; with a seed column, each would be a run of its own."
            )
        return [whole]
    groups = _groups(values, keys + seeds)
    if len(groups) == 1:
        return [whole._replace(settings=groups[0].settings)]
    if not _overlap(groups, steps):  # It is one run that took a new seed as it went on.
        return [whole]
    if without := grid.length - len(values[seeds[0]]):
        if without > grid.length / 2:
            warn(f"rllog: {grid.path} is read as one run, as most of its rows have no seed.")
            return [whole]
        warn(f"rllog: {grid.path}: left out {plural(without, 'row')} without a seed.")
    for key in keys:
        _warn_of_spellings(grid, key, values[key].values())
    if _repeats_a_step(grid, groups, steps):
        warn(
            f"rllog: {grid.path} has several rows for one seed and step. If they are runs that "
            f"differ in a number, such as a learning rate, save a table for each value."
        )
    return groups


def _groups(values: dict[str, dict[int, Any]], keys: list[str]) -> list[Group]:
    """The last of the `keys` is the seed."""
    rows: dict[tuple[Any, ...], list[int]] = {}
    for row in values[keys[-1]]:
        rows.setdefault(tuple(values[key][row] for key in keys), []).append(row)
    groups: dict[str, Group] = {}
    for key, own in sorted(rows.items(), key=lambda item: [(type(k) is str, k) for k in item[0]]):
        *texts, seed = key
        constant = (name for name in values if len({values[name][row] for row in own}) == 1)
        settings = {name: values[name][own[0]] for name in constant if name != keys[-1]}
        label = unused("/".join(map(_folder_name, [*texts, f"seed{seed}"])), groups)
        groups[label] = Group(label, settings | {"seed": seed}, own, keys)
    return list(groups.values())


def _folder_name(value: object) -> str:
    """`export` and `replay` make folders from a run's name, and a cell may hold anything."""
    return re.sub(r"^\.|[/\\\x00-\x1f]", "_", to_utf8(str(value)))[:50]


def _warn_of_spellings(grid: Grid, key: str, labels: Iterable[object]) -> None:
    seen: dict[str, object] = {}
    for label in dict.fromkeys(labels):
        plain = unicodedata.normalize("NFKC", str(label)).casefold().rstrip(".")
        if (first := seen.setdefault(plain, label)) != label:
            warn(f"rllog: {grid.path}: {key} has {first!r} and {label!r}, read as different runs.")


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


def _overlap(groups: list[Group], steps: dict[int, int]) -> bool:
    own_steps = ([steps[row] for row in group.rows if row in steps] for group in groups)
    spans = sorted((min(own), max(own)) for own in own_steps if own)
    return any(later[0] <= earlier[1] for earlier, later in pairwise(spans))


def _repeats_a_step(grid: Grid, groups: list[Group], steps: dict[int, int]) -> bool:
    """Whether two rows of a run have the same step and fill the same columns."""
    for group in groups:
        rows = [row for row in group.rows if row in steps]
        places = {(steps[row], *(row in cells for cells in grid.columns.values())) for row in rows}
        if len(places) < len(rows):
            return True
    return False
