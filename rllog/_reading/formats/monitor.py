"""Reading the episodes in the monitor.csv files of Stable-Baselines3."""

import math
import re
from collections.abc import Collection, Iterable
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..._disk.sheet import Row, Sheet, fold, unwrap_tensors
from ..contents import Contents

_EPISODE_NAMES = {"r": "episode/return", "l": "episode/length"}
_OWN_KEYS = {"r", "l", "t"}
_PLAUSIBLE_RESTARTS = 10
# `lr0.01` is a setting, but `Pong-v5.0` is a version and a rank.
_SETTING_OR_NUMBER = re.compile(r"(seed[-_=]?\d+|[a-uw-z][-_=]?\d+\.\d+)|\d+", re.IGNORECASE)


class _Episode(NamedTuple):
    """One row of a monitor file."""

    attempt: int
    moment: float
    length: int
    values: dict[str, float]


def is_monitor_header(row: Row) -> bool:
    return {*map(fold, row)} >= _OWN_KEYS


def by_purpose(paths: Iterable[Path]) -> dict[str, list[Path]]:
    """The files of each set of environments, by what goes before the names of its metrics.

    Files whose names differ only in a whole number are of environments that ran side by side.
    """
    sets: dict[str, list[Path]] = {}
    for path in paths:
        name = path.name[: -len("monitor.csv")]
        purpose = _SETTING_OR_NUMBER.sub(lambda found: found[1] or "", name).strip("._-")
        sets.setdefault(purpose and f"{purpose}/", []).append(path)
    return sets if len(sets) > 1 else dict(zip([""], sets.values()))


def read_monitors(paths: Iterable[Path], names: Collection[str] | None) -> Contents:
    """The episodes of all environments in the order in which they ended, against total steps."""
    contents = Contents(wanted=names)
    episodes = [episode for path in paths for episode in _episodes(path, contents.hparams)]
    episodes.sort(key=lambda episode: episode[:2])
    steps = np.cumsum([episode.length for episode in episodes], dtype=np.int64)
    # A file says only when its first attempt began.
    times = np.array([math.nan if episode.attempt else episode.moment for episode in episodes])
    for key in dict.fromkeys(key for episode in episodes for key in episode.values):
        found = [index for index, episode in enumerate(episodes) if key in episode.values]
        values = [episodes[index].values[key] for index in found]
        name = _EPISODE_NAMES.get(key, f"episode/{key}")
        contents.builder(name).extend(steps[found], values, times[found])
    return contents


def _episodes(path: Path, hparams: dict[str, Any]) -> list[_Episode]:
    sheet = Sheet(path, is_monitor_header, "the columns r, l and t", unwrap_tensors)
    # A spreadsheet splits this line of JSON at its commas and doubles its quotes.
    title = "".join(sheet.titles)
    start = re.search(r't_start"*: *(\d+(\.\d+)?)', title)
    if (environment := re.search(r'env_id"*: *"+([^"]+)', title)) and environment[1] != "None":
        hparams["env_id"] = environment[1]
    keys: list[str] = []

    def parse(row: Row) -> _Episode:
        cells = dict(zip(keys, row))
        moment = sheet.numbers.number(cells.pop("t")) + (float(start[1]) if start else 0.0)
        length = sheet.numbers.whole(cells["l"])
        found = {key: sheet.numbers.value(cell) for key, cell in cells.items() if key}
        if found["r"] is None:  # Its length still moves the later episodes on.
            sheet.skip(f"the return {cells['r'][:40]!r} is not a number")
        return _Episode(0, moment, length, {k: v for k, v in found.items() if v is not None})

    episodes = []
    for rows in sheet.chunks():
        keys = [fold(key) if fold(key) in _OWN_KEYS else sheet.text(key) for key in sheet.columns]
        episodes += sheet.parse(rows, parse)
    # A monitor that adds to a file starts its clock again.
    restarts = [later.moment < earlier.moment for earlier, later in pairwise(episodes)]
    if sum(restarts) > max(_PLAUSIBLE_RESTARTS, len(episodes) / 4):  # It was sorted by a column.
        return episodes
    attempts = accumulate(restarts, initial=0)
    return [episode._replace(attempt=attempt) for episode, attempt in zip(episodes, attempts)]
