"""Runs side by side: which of them a user has asked for, in which columns, and each cell's text."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..._bucket.places import shown
from ..._support.messages import percent_done
from ..._support.nested import as_text, printable, unused
from ..names import by_interest, is_bookkeeping, is_system
from ..text import byte_size, duration, short_number, with_unit
from .keys import (
    Key,
    KnownKeys,
    column_name,
    differing_keys,
    fact,
    parse_condition,
    select,
    sort,
    sort_key,
)
from .survey import Overview

_NUMBER = re.compile(r"(?<![\d.])\d*\.?\d+(?:e[-+]?\d+)?", re.IGNORECASE)


@dataclass
class Listing:
    """The runs to show, in order, and the keys that the user has named."""

    runs: list[Overview]
    metrics: list[Key]
    """Those of --metric."""
    columns: list[Key] | None
    """Those of --columns."""
    criteria: list[Key]
    """What the runs are sorted and chosen by."""

    def as_json(self, indent: int | None) -> str:
        return json.dumps([self._entry(run) for run in self.runs], indent=indent)

    def _entry(self, run: Overview) -> dict[str, Any]:
        asked = [key for key in self.metrics + (self.columns or []) if key.kind == "metric"]
        if asked:
            metrics = {key.label: key.value(run) for key in asked if key.name in run.metrics}
        else:
            metrics = {name: stats.last for name, stats in run.metrics.items()}
        return {
            "name": run.name,
            "path": shown(run.path),
            "status": run.status,
            "step": run.step,
            "hparams": run.hparams,
            "metrics": {name: _for_json(metrics[name]) for name in sorted(metrics)},
            "total_steps": run.total_steps,
            "progress": run.progress,
            "rate": run.rate,
            "left": run.left,
            "age": run.age,
            "quiet": run.quiet,
            "choices": run.choices,
            "tags": run.tags,
            "notes": run.notes,
            # It takes a look at every file.
            **({"size": run.size} if fact("size") in self.criteria + (self.columns or []) else {}),
        }


@dataclass
class Query:
    """What a user asks of a listing: which runs, in which order, with which columns."""

    where: list[str]
    sort: str
    reverse: bool
    metrics: list[str]
    columns: list[str] | None

    def answer(self, runs: list[Overview]) -> Listing:
        known = KnownKeys(runs)
        order = known.find(self.sort)
        return Listing(
            sort(select(runs, self.where, known), order, self.reverse),
            list(dict.fromkeys(map(known.find_metric, self.metrics))),
            known.find_all(self.columns) if self.columns else None,
            [order, *(known.find(parse_condition(one)[0]) for one in self.where)],
        )


def _for_json(value: float) -> float | str:
    return value if math.isfinite(value) else str(value)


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
    """The runs' metrics, the most wanted first."""
    names = by_interest(run.metrics for run in runs)
    return [Key("metric", name) for name in names if with_system or not is_system(name)]


def filled_facts(names: Iterable[str], runs: Sequence[Overview]) -> list[Key]:
    """Those of some facts whose column would not be empty."""
    return [key for key in map(fact, names) if any(cell_text(key, run) for run in runs)]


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


def cell_text(key: Key, run: Overview, short: bool = False) -> str:
    """A run's value as a table shows it. `short` rounds more, and gives "quiet" as a status."""
    if key.kind == "hparam":
        return printable(as_text(key.value(run))) if key.name in run.config else ""
    if (value := key.value(run)) is None:
        return ""
    if key.kind == "metric":
        return short_number(value) if short else f"{value:.5g}"
    return printable(_fact(key.name, value, run, short))


def _fact(name: str, value: Any, run: Overview, short: bool) -> str:
    match name:
        case "status" if short:
            return run.state
        case "step" if short:
            return with_unit(value)
        case "progress":
            return percent_done(value)
        case "rate":
            return f"{with_unit(value, 2)}/s"
        case "left" | "age":
            return duration(value)
        case "size" if short:
            return byte_size(value)
        case "quiet":
            return "quiet" if value else ""
    return str(value)
