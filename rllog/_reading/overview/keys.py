"""What runs can be shown, sorted and chosen by: a fact, an hparam, or a statistic of a metric."""

import fnmatch
import json
import operator
import re
from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple

from ..._support.messages import UnknownName, choices
from ..._support.nested import as_text
from ..names import lower_is_better
from .survey import Overview

BASICS = ("name", "status", "step")
PACE = ("progress", "rate", "left", "age", "quiet")
REMARKS = ("tags", "notes")
FACTS = (*BASICS, *PACE, "size", *REMARKS)
STATISTICS = ("last", "best", "lowest", "highest", "recent")
_CONDITION = re.compile(r"(.+?)\s*(!=|<=|>=|==?|<|>)\s*(.*)", re.DOTALL)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_SIZE = re.compile(r"([\d.]+)\s*([kmgt]?)b?", re.IGNORECASE)


class Key(NamedTuple):
    """Something of which each run has one value, or none."""

    kind: str
    """"fact", "hparam" or "metric"."""
    name: str
    statistic: str = "last"

    @property
    def label(self) -> str:
        if self.kind == "hparam" and self.name in BASICS + PACE:
            return f"hparams.{self.name}"
        return self.name if self.statistic == "last" else f"{self.name}:{self.statistic}"

    def value(self, run: Overview) -> Any:
        if self.kind == "fact" and self.name in REMARKS:
            return ("," if self.name == "tags" else "; ").join(getattr(run, self.name)) or None
        if self.kind == "fact":
            return getattr(run, self.name)
        if self.kind == "hparam":
            return run.config.get(self.name)
        if (stats := run.metrics.get(self.name)) is None:
            return None
        if self.statistic == "best":
            return stats.lowest if lower_is_better(self.name) else stats.highest
        return getattr(stats, self.statistic)


def fact(name: str) -> Key:
    """The key of one of `FACTS`, which `Overview` has as attributes."""
    return Key("fact", name)


class KnownKeys:
    """Tells which key a user's text means among some runs."""

    def __init__(self, runs: Sequence[Overview], unread_metrics: Iterable[str] = ()) -> None:
        self._are_runs = bool(runs)
        self._hparams = dict.fromkeys(key for run in runs for key in run.config)
        self._metrics = {*unread_metrics, *(name for run in runs for name in run.metrics)}

    def find(self, text: str) -> Key:
        if key := self._exactly(text):
            return key
        if not self._are_runs:
            return Key("metric", text)
        name, _, statistic = text.rpartition(":")
        if name in self._metrics:
            raise UnknownName(f"{name} has no {statistic!r}. {choices(statistic, STATISTICS)}")
        known = {*FACTS, *self._hparams, *self._metrics}
        text = metric_in(text)
        raise UnknownName(f"No run has an hparam or a metric {text!r}. {choices(text, known)}")

    def find_metric(self, text: str) -> Key:
        if key := self._metric(text):
            return key
        if not self._are_runs:
            return Key("metric", text)
        text = metric_in(text)
        raise UnknownName(f"No run has the scalar {text!r}. {choices(text, self._metrics)}")

    def find_all(self, texts: Iterable[str]) -> list[Key]:
        """The keys that texts name. Each may be a list with commas, or a pattern: `eval/*`."""
        found: list[Key] = []
        for text in texts:
            for part in [text] if self._exactly(text) else filter(None, text.split(",")):
                found += self._matching(part) or [self.find(part.strip())]
        return list(dict.fromkeys(found))

    def _matching(self, pattern: str) -> list[Key]:
        if key := self._exactly(pattern):
            return [key]
        names = metric_in(pattern := pattern.strip())
        statistic = pattern[len(names) + 1 :]
        hparams = [] if statistic else [Key("hparam", name) for name in self._hparams]
        metrics = [Key("metric", name, statistic or "last") for name in sorted(self._metrics)]
        return [key for key in hparams + metrics if fnmatch.fnmatchcase(key.name, names)]

    def _exactly(self, text: str) -> Key | None:
        if text in BASICS:
            return fact(text)
        for name in (text.removeprefix("hparams."), text):
            if name in self._hparams:
                return Key("hparam", name)
        # A user's own `rate` comes before ours.
        name = f"{text}s" if f"{text}s" in REMARKS else text
        return self._metric(text) or (fact(name) if name in FACTS else None)

    def _metric(self, text: str) -> Key | None:
        if text in self._metrics:
            return Key("metric", text)
        name = metric_in(text)
        return Key("metric", name, text[len(name) + 1 :]) if name in self._metrics else None


def metric_in(text: str) -> str:
    """`return` of `return:best`."""
    name, colon, statistic = text.rpartition(":")
    return name if colon and statistic in STATISTICS else text


def parse_condition(condition: str) -> tuple[str, str, str]:
    if not (match := _CONDITION.fullmatch(condition.strip())):
        raise ValueError(f"{condition!r} is no condition. Write one such as lr=0.01 or 'loss<2'.")
    return match[1], match[2], match[3]


def select(runs: list[Overview], conditions: Iterable[str], known: KnownKeys) -> list[Overview]:
    """The runs that meet all conditions, such as `lr=0.01`, `seed=0,2` or `return:best>400`."""
    chosen = runs
    for text, sign, wanted in map(parse_condition, conditions):
        key = known.find(text)
        if sign in _ORDERS:
            if not isinstance(goal := _parse_value(wanted, key), float):
                raise ValueError(f"{sign} needs a number, and got {wanted!r}.")
            values = ((run, _compared(key, run)) for run in chosen)
            chosen = [r for r, v in values if isinstance(v, int | float) and _ORDERS[sign](v, goal)]
        else:
            # Hydra's names have commas of their own, and so have lists.
            has_commas = key != fact("tags") and any(
                "," in as_text(_compared(key, run)) for run in runs
            )
            options = [wanted] if has_commas else [part.strip() for part in wanted.split(",")]
            chosen = [
                run
                for run in chosen
                if any(_is(key, run, one) for one in options) != (sign == "!=")
            ]
    return chosen


def sort(runs: list[Overview], key: Key, descending: bool) -> list[Overview]:
    """Sort runs by a key. Those without a value go last either way."""
    ordered = sorted(runs, key=lambda run: sort_key(_compared(key, run)), reverse=descending)
    return sorted(ordered, key=lambda run: sort_key(_compared(key, run)) == sort_key(None))


def _compared(key: Key, run: Overview) -> Any:
    """What is an hparam in one run may be a metric in another, as `lr` often is."""
    if key.kind == "hparam" and key.name not in run.config:
        return Key("metric", key.name).value(run)
    return key.value(run)


def _parse_value(text: str, key: Key) -> Any:
    try:
        if key in (fact("age"), fact("left")) and text[-1:] in _SECONDS:
            return float(text[:-1]) * _SECONDS[text[-1]]
        if key == fact("progress") and text.endswith("%"):
            return float(text[:-1]) / 100
        if key == fact("size") and (size := _SIZE.fullmatch(text)):
            return float(size[1]) * 1000 ** ("", "k", "m", "g", "t").index(size[2].lower())
        return float(text)
    except ValueError:
        try:
            return json.loads(text.lower() if text in ("True", "False") else text)
        except ValueError:
            return text


def _is(key: Key, run: Overview, wanted: str) -> bool:
    if key == fact("status") and wanted == "quiet":  # A quiet run is running as well.
        return run.quiet
    if key == fact("tags"):
        return any(tag == wanted or fnmatch.fnmatchcase(tag, wanted) for tag in run.tags)
    value, goal = _compared(key, run), _parse_value(wanted, key)
    both_nan = value != value and goal != goal
    text = as_text(value)
    return value == goal or both_nan or text == wanted or fnmatch.fnmatchcase(text, wanted)


def sort_key(value: Any) -> tuple[int, Any]:
    """Orders values of any types: numbers, then text, then what is missing."""
    if value is None or value != value:
        return 2, 0
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return (0, value) if is_number else (1, as_text(value))


def column_name(key: str, reserved: Container[str]) -> str:
    """An hparam's heading, which must not be that of one of the table's own columns."""
    return f"hparams.{key}" if key in reserved else key


def differing_keys(flat_configs: list[dict[str, Any]]) -> list[str]:
    configs = list(filter(None, flat_configs))
    keys = dict.fromkeys(key for config in configs for key in config)
    return [key for key in keys if len({sort_key(config.get(key)) for config in configs}) > 1]
