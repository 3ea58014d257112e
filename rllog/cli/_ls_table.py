"""The list of runs, fitted to a terminal: one line per run, with short names."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from rich.cells import cell_len, chop_cells
from rich.text import Text

from .._reading.overview.keys import FACTS, REMARKS, Key, fact
from .._reading.overview.listing import (
    Listing,
    cell_text,
    filled_facts,
    labels,
    metric_keys,
    telling_hparam_keys,
)
from .._reading.overview.survey import Overview
from .._reading.text import ELLIPSIS, cut_middle, with_floats_rounded
from .._store.format import Status
from .._support.messages import plural
from ._terminal import GAP, encodable, packed, table_lines

_HEADING_LINES, _UNBROKEN_HEADING, _WIDEST_CELL = 3, 9, 20
_FIRST_HPARAMS, _MOST_METRICS = 3, 6
# In the order in which runs get the lines of a screen that is too short for all.
_STYLES = {
    "quiet": "bold yellow",
    Status.FAILED: "red",
    Status.KILLED: "red",
    Status.EXITED: "yellow",
    Status.RUNNING: "green",
}
# `-` and `_` divide words, but not the digits of `1e-3`, `seed_1` or a date.
_BETWEEN_PARTS, _BETWEEN_WORDS = re.compile(r"([/,]|__)"), re.compile(r"([-_](?=[^\W\d_]))")


class _ShortNames(NamedTuple):
    """What tells some names apart."""

    names: list[str]
    pattern: str = ELLIPSIS
    """The whole names, with `*` where they differ."""
    heading: str = "name"


@dataclass
class _Column:
    """The texts of one column."""

    heading: list[str]
    cells: list[str]
    is_text: bool

    @property
    def width(self) -> int:
        return max(map(cell_len, [*self.heading, *self.cells]))


def fitted_lines(
    listing: Listing, width: int, height: int | None = None, clock: str = ""
) -> list[Text]:
    """The table's lines for a screen. With `height`, the runs that need attention come first."""
    if not (runs := listing.runs):
        return [Text(f"{clock} No run meets the conditions.".lstrip())]
    needed, optional = _wanted_keys(listing)
    columns = {key: _column(key, label, runs) for key, label in _labelled(needed + optional)}
    short = without_shared_parts([encodable(run.name) for run in runs])
    # A name that says little, such as a job's number, is short and leaves room for hparams.
    names = _name_column(short, max(width - _room_for(needed, columns), width // 3), width)
    room = width - names.width
    if listing.columns is None and not listing.metrics:
        tables = [_those_that_fit(needed + optional, columns, room)]
    else:
        tables = _in_parts(needed, columns, room)
        tables[0] += _those_that_fit(optional, columns, room - _room_for(tables[0], columns))
    if listing.columns is None:
        tables = [sorted(keys, key=_place) for keys in tables]
    tables = tables[:1] if height else tables
    hidden = len(columns) - sum(map(len, tables))
    notes = _notes(runs, short.pattern, hidden, clock)
    footer = [part for line in _packed(notes, width, gap=1) for part in chop_cells(line, width)]
    parts = [[names, *(columns[key] for key in keys)] for keys in tables]
    shown = list(range(len(runs)))
    if height:
        room = height - max(len(column.heading) for column in parts[0]) - len(footer)
        if room < len(runs):
            shown = _most_urgent(runs, max(1, room - 1))
            rest = [run for index, run in enumerate(runs) if index not in shown]
            footer.insert(0, f"No room for {_states(rest)}."[:width])
    lines: list[Text] = []
    for part, keys in zip(parts, tables):
        lines += [Text()] if lines else []
        lines += _table(part, [fact("name"), *keys], runs, shown)
    return lines + [Text(line, style="dim") for line in footer]


def _wanted_keys(listing: Listing) -> tuple[list[Key], list[Key]]:
    """The keys that matter most, and those for any room that is left, each in order of need."""
    runs = listing.runs
    if listing.columns is not None:
        needed, optional = listing.columns + listing.metrics, []
    else:
        metrics = listing.metrics or metric_keys(runs)
        criteria = [key for key in listing.criteria if key.kind != "hparam"]
        criteria = [key for key in criteria if key.name != "quiet"]
        is_live = any(run.status == Status.RUNNING for run in runs)
        pace = ("age", "progress", "left", "rate") if is_live else ("age", "progress")
        needed = [fact("status"), fact("step"), *(listing.metrics or criteria), *metrics[:1]]
        needed += filled_facts(["tags", *pace], runs)
        hparams = telling_hparam_keys(runs)
        common = [key for key in hparams if all(key.name in r.config for r in runs if r.config)]
        first = list(dict.fromkeys([key for key in hparams if key in listing.criteria] + common))
        first = first[:_FIRST_HPARAMS]
        pairs = zip_longest(metrics[1:], (key for key in hparams if key not in first))
        notes = filled_facts(["notes"], runs)
        optional = [*first, *notes, *(key for pair in pairs for key in pair if key)]
    needed = [key for key in dict.fromkeys(needed) if key != fact("name")]
    return needed, [key for key in optional if key not in needed]


def _labelled(keys: list[Key]) -> list[tuple[Key, str]]:
    # The word would be twice as wide as its column.
    return [(key, "%" if key == fact("progress") else one) for key, one in zip(keys, labels(keys))]


def _column(key: Key, label: str, runs: list[Overview]) -> _Column:
    is_live = any(run.status == Status.RUNNING for run in runs)
    texts = [cell_text(key, run, short=True) for run in runs]
    cells = [
        # Beside live runs, the rate of one that has ended would pass for a sign of life.
        ""
        if key == fact("rate") and is_live and run.status != Status.RUNNING
        else cut_middle(encodable(text), _WIDEST_CELL)
        for run, text in zip(runs, with_floats_rounded(texts))
    ]
    is_text = any(isinstance(key.value(run), str) for run in runs)
    width = max(_UNBROKEN_HEADING, *map(cell_len, cells))
    return _Column(_heading(encodable(label), width), cells, is_text)


def _name_column(short: _ShortNames, room: int, width: int) -> _Column:
    if max(map(cell_len, short.names)) > room:
        short = _as_values(short)
    names = [cut_middle(name, width * 2 // 3) for name in cut_to(short.names, room)]
    heading = _heading(short.heading, max(_UNBROKEN_HEADING, *map(cell_len, names)))
    return _Column(heading, names, is_text=True)


def _heading(label: str, width: int) -> list[str]:
    """Break a label such as `charts/episodic_return` into lines, to keep its column narrow."""
    words = re.split(r"(?<=[/._, ])|(?=:)", label)
    for size in range(width, max(width, _WIDEST_CELL) + 1):
        lines = _packed(words, size, gap=0)
        if len(lines) <= _HEADING_LINES and max(map(cell_len, lines)) <= size:
            return lines
    return chop_cells(cut_middle(label, _HEADING_LINES * size), size)


def _packed(pieces: Sequence[str], width: int, gap: int) -> list[str]:
    return [line.plain for line in packed(map(Text, pieces), width, gap)]


def _room_for(keys: list[Key], columns: dict[Key, _Column]) -> int:
    return sum(columns[key].width + GAP for key in keys)


def _those_that_fit(keys: list[Key], columns: dict[Key, _Column], room: int) -> list[Key]:
    """The keys that have room. No metric takes the place of a more wanted one that had none."""
    chosen, metrics_left = [], _MOST_METRICS
    for key in keys:
        is_metric, fits = key.kind == "metric", _room_for([key], columns) <= room
        if fits and (metrics_left or not is_metric):
            chosen.append(key)
            room -= _room_for([key], columns)
        if is_metric:
            metrics_left = max(0, metrics_left - 1) if fits else 0
    return chosen


def _in_parts(keys: list[Key], columns: dict[Key, _Column], room: int) -> list[list[Key]]:
    """Split the keys over several tables, so that none that the user asked for is dropped."""
    parts: list[list[Key]] = [[]]
    for key in keys:
        if parts[-1] and _room_for([*parts[-1], key], columns) > room:
            parts.append([])
        parts[-1].append(key)
    return parts


def _place(key: Key) -> int:
    if key.kind == "fact":
        return FACTS.index(key.name) + 300 * (key.name in REMARKS)
    return 100 if key.kind == "hparam" else 200


def _most_urgent(runs: list[Overview], count: int) -> list[int]:
    order = {state: place for place, state in enumerate(_STYLES)}
    return sorted(sorted(range(len(runs)), key=lambda i: order.get(runs[i].state, 99))[:count])


def _states(runs: list[Overview]) -> str:
    counts = Counter(run.state for run in runs)
    return ", ".join(f"{count:,} {encodable(state)}" for state, count in sorted(counts.items()))


def _notes(runs: list[Overview], pattern: str, hidden: int, clock: str) -> list[str]:
    notes = [clock] if clock else []
    notes.append(f"{plural(len(runs), 'run')}: {_states(runs)}.")
    notes += [f"Names: {pattern}"] if pattern != ELLIPSIS else []
    return notes + (
        [f"{plural(hidden, 'more column')} did not fit: see --columns."] if hidden else []
    )


def _table(
    columns: list[_Column], keys: list[Key], runs: list[Overview], shown: list[int]
) -> list[Text]:
    depth = max(len(column.heading) for column in columns)
    headings = [[""] * (depth - len(column.heading)) + column.heading for column in columns]
    rows = [[Text(text, "bold") for text in texts] for texts in zip(*headings)]
    for index in shown:
        state = runs[index].state
        marked = [fact("status"), *([fact("name"), fact("age")] if state == "quiet" else [])]
        styles = [_STYLES.get(state, "") if key in marked else "" for key in keys]
        rows.append([Text(column.cells[index], style) for column, style in zip(columns, styles)])
    return table_lines(rows, [one.width for one in columns], [not one.is_text for one in columns])


def without_shared_parts(names: Sequence[str]) -> _ShortNames:
    """`ppo/pong_seed1` and `ppo/pong_seed2` give `seed1` and `seed2`."""
    pieces = [_pieces(name) for name in names]
    if len(names) < 2:
        return _ShortNames(list(names))
    shared = set.intersection(*({word for _, word in one if word} for one in pieces))
    # Where the words line up, the `1` of `1/1` and `1/2` is shared only in the first place.
    aligned = len({len(one) for one in pieces}) == 1
    same = [len({word for _, word in column}) == 1 for column in zip(*pieces)]
    short, patterns = [], set()
    for one in pieces:
        drops = same if aligned else [word in shared for _, word in one]
        kept = [piece for piece, dropped in zip(one, drops) if not dropped]
        short.append(
            "".join(gap + word for gap, word in kept).removeprefix(kept[0][0]) if kept else ""
        )
        patterns.add(_pattern(one, drops))
    if not all(short) or len(set(short)) < len(set(names)) or len(patterns) > 1:
        return _without_shared_folders(names)
    return _ShortNames(short, patterns.pop())


def _as_values(short: _ShortNames) -> _ShortNames:
    """`lr=0.1,seed=2` as `0.1,2` under the heading `lr,seed`, if all have the same keys."""
    rows = [[part.rpartition("=") for part in name.split(",")] for name in short.names]
    headings = {",".join(key for key, _, _ in row) for row in rows}
    if len(headings) != 1 or not all(key for key, _, _ in rows[0]):
        return short
    names = [",".join(value for _, _, value in row) for row in rows]
    return _ShortNames(names, short.pattern, headings.pop())


def cut_to(names: Sequence[str], width: int) -> list[str]:
    """Each at most `width` long, unless it takes more to tell them apart."""
    for size in range(width, min(2 * width, max(map(len, names), default=0))):
        for cut in (_cut_longest_parts, cut_middle):
            short = [cut(name, size) for name in names]
            if len(set(short)) == len(set(names)) and max(map(len, short)) <= size:
                return short
    return list(names)


def _cut_longest_parts(name: str, width: int) -> str:
    parts = _BETWEEN_PARTS.split(name)
    longest = max(map(len, parts))
    while len(name) > width and longest > 7:
        longest -= 1
        name = "".join(cut_middle(part, longest) for part in parts)
    return name


def _pieces(name: str) -> list[tuple[str, str]]:
    """Each word with what divides it from the one before. `key=value` is one word."""
    flat = [""]
    for place, part in enumerate(_BETWEEN_PARTS.split(name)):
        flat += [part] if place % 2 or "=" in part else _BETWEEN_WORDS.split(part)
    return list(zip(flat[::2], flat[1::2]))


def _pattern(pieces: list[tuple[str, str]], drops: list[bool]) -> str:
    pattern, after_dropped = "", True
    for (gap, word), dropped in zip(pieces, drops):
        if dropped or after_dropped:
            pattern += gap + (word if dropped else ELLIPSIS)
        after_dropped = dropped
    return pattern


def _without_shared_folders(names: Sequence[str]) -> _ShortNames:
    prefix = ""
    for folders in zip(*(name.split("/")[:-1] for name in names)):
        if len(set(folders)) > 1:
            break
        prefix += f"{folders[0]}/"
    return _ShortNames([name.removeprefix(prefix) for name in names], prefix + ELLIPSIS)
