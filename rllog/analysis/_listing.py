"""Runs side by side: which columns there are to show, and `summary`."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from .._support.nested import as_text, unused
from .._support.process import require
from ._arguments import Runs, check_some, load_runs
from ._groups import column_name, sort_key
from ._keys import BASICS, PACE, Key, KnownKeys, fact
from ._metric_names import by_interest, is_system
from ._overview import Overview
from ._seeds import differing_keys, is_bookkeeping
from ._survey import Survey

_NUMBER = re.compile(r"(?<![\d.])\d*\.?\d+(?:e[-+]?\d+)?", re.IGNORECASE)


def summary(runs: Runs, columns: str | Iterable[str] | None = None) -> Any:
    """List runs side by side as `rllog ls` does, in a DataFrame with a row per run.

    Args:
        runs: Runs, their paths, or a folder that holds them. A folder is quickest: rllog's own
            runs are then summed up from their indexes, without reading every point.
        columns: What to show after `name`, as with `rllog ls --columns`: hparams, metrics, any
            of the columns below, "return:best" (or last, lowest, highest, recent), or "eval/*".

    Returns:
        By default the columns are `name`, `status`, the last `step`, the hparams that differ
        between the runs, and the last value of every scalar, with returns and rewards first.
        Then come `progress` (0 to 1), `rate` (steps per second), `left` (seconds), `age` (seconds
        since the last record) and `quiet` (whether a running run has stopped logging).
    """
    pandas = require("pandas", "summary", "analysis")
    if isinstance(runs, str | os.PathLike):
        every = check_some(Survey(runs).look())
    else:
        every = list(map(Overview.of, load_runs(runs)))
    if columns is None:
        metrics = metric_keys(every, with_system=True)
        keys = [*map(fact, BASICS), *hparam_keys(every), *metrics, *map(fact, PACE)]
    else:
        chosen = KnownKeys(every).find_all([columns] if isinstance(columns, str) else columns)
        keys = list(dict.fromkeys([fact("name"), *chosen]))
    table = {}
    for label, key in zip(labels(keys), keys):
        is_real = key.kind == "metric" or key in map(fact, ("progress", "rate", "left", "age"))
        values = [key.value(run) for run in every]
        table[label] = pandas.Series(values, dtype=float if is_real else None)
    return pandas.DataFrame(table)


def labels(keys: Sequence[Key]) -> list[str]:
    """A heading for each key, no two alike."""
    metrics = {key.label for key in keys if key.kind == "metric"}
    found: dict[str, None] = {}
    for key in keys:
        label = column_name(key.label, metrics) if key.kind == "hparam" else key.label
        found[unused(label, found)] = None
    return list(found)


def hparam_keys(runs: Sequence[Overview]) -> list[Key]:
    """The hparams that differ between the runs."""
    return [Key("hparam", name) for name in differing_keys([run.config for run in runs])]


def metric_keys(runs: Sequence[Overview], with_system: bool = False) -> list[Key]:
    """The most wanted first."""
    names = by_interest(run.metrics for run in runs)
    return [Key("metric", name) for name in names if with_system or not is_system(name)]


def telling_hparam_keys(runs: Sequence[Overview]) -> list[Key]:
    """Those of `hparam_keys` that say more than the runs' names and the keys before them do."""
    configured = [run for run in runs if run.config]
    keys = [key for key in hparam_keys(runs) if not is_bookkeeping(key.name)]
    # Two algorithms have dozens of settings of their own, but are named by one that both have.
    keys.sort(key=lambda key: (not all(key.name in r.config for r in configured), "." in key.name))
    by_values: dict[object, Key] = {}
    for key in keys:
        values = [key.value(run) for run in configured]
        if not all(_repeats(value, run.name) for value, run in zip(values, configured)):
            # `logger.total_steps` is a copy of `total_steps`.
            by_values.setdefault((key.name.rpartition(".")[2], *map(sort_key, values)), key)
    return list(by_values.values())


def _repeats(value: Any, name: str) -> bool:
    if isinstance(value, int | float) and not isinstance(value, bool):
        # A name that is one number, as a job's is, does not say what that number is.
        return not name.isdecimal() and abs(value) in map(float, _NUMBER.findall(name))
    text, name = as_text(value).lower().replace(", ", ","), name.lower()
    return _has_word(name, text) or (not name.isdecimal() and _has_word(text, name))


def _has_word(text: str, word: str) -> bool:
    return bool(word and re.search(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", text))
