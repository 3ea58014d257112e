"""Which values a run's points were logged under, where its config has changed.

A moment of the run is the number of points that it had by then, without system metrics.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any

from .._config.secrets import MASK, Masker
from .._records.tally import SeriesKey, is_sample
from .._support.nested import as_text, differences, flatten
from .format import ConfigHistory, Cuts, FormerValue, RunDescription

ARROW = "→"
_MOST_FORMER_VALUES, _FIRST_VALUES = 8, 2
"""A job id changes with each attempt. Past so many, a key keeps its first values and its latest."""


def count_points(counts: Mapping[SeriesKey, int]) -> int:
    return sum(n for series, n in counts.items() if series[0] == "scalar" and not is_sample(series))


def history_of(run: RunDescription, config: dict[str, Any], rewinds: int = 0) -> ConfigHistory:
    """The run's history. Where 0.2 kept none, each attempt is taken to have logged a point."""
    if run.config_history:
        return run.config_history
    history = ConfigHistory(rewinds_followed=rewinds)
    configs = [*(attempt.hparams or {} for attempt in run.attempts[:-1]), config]
    for number, (before, after) in enumerate(pairwise(configs), 1):
        history = with_change(history, before, after, number)
    return replace(history, points=len(run.attempts))


def with_change(
    history: ConfigHistory, before: dict[str, Any], after: dict[str, Any], points: int
) -> ConfigHistory:
    """The history, once the config has changed at this moment."""
    old, new = map(flatten, differences(before, after) if points else ({}, {}))
    former = dict(history.former)
    for key, value in new.items():
        # As text, since NaN differs from itself. What is masked now may have been in clear then.
        is_same = key in old and (old[key] == value or as_text(old[key]) == as_text(value))
        if not (is_same or key.endswith("resume") or MASK in as_text(value)):
            values = former.get(key, [])
            if not values or values[-1].until < points:
                values = [*values, FormerValue(points, [old[key]] if key in old else [])]
            if len(values) > _MOST_FORMER_VALUES:
                values = values[:_FIRST_VALUES] + values[_FIRST_VALUES + 1 :]
            former[key] = values
    return replace(history, former=former, points=points)


def after_rewinds(history: ConfigHistory, cuts: Cuts, points: int) -> ConfigHistory:
    """The history, once it has followed the store's rewinds. `points` is what the store has now."""
    if len(cuts) == history.rewinds_followed and not history.former:
        return history
    former = history.former
    for cut in cuts.since(history.rewinds_followed) if former else ():
        first, removed = cut.points_before, count_points(cut.removed)
        former = {
            key: [
                replace(one, until=max(min(one.until, first), one.until - removed)) for one in was
            ]
            for key, was in former.items()
        }
    return ConfigHistory(former, points, len(cuts))


def as_of(
    points: int, history: ConfigHistory, latest: dict[str, Any], of_attempt: dict[str, Any]
) -> tuple[dict[str, Any], ConfigHistory]:
    """The config that a run's point number `points` was logged under, and the history until then.

    `of_attempt` is the last config of the attempt that logged it. It decides where the history has
    left values out, and where it was made up for attempts of 0.2, whose moments are not known.
    """
    now, then, former, replaced = flatten(latest), flatten(of_attempt), {}, {}
    for key, was in history.former.items():
        value = [then[key]] if key in then else []
        places = [place for place, one in enumerate(was) if one.until >= points]
        if not places and value != [now.get(key)]:
            places = [place for place, one in enumerate(was) if one.value == value][-1:]
        if places:
            place = places[0]
            later = [*(one.value for one in was[place:]), [now.get(key)]]
            follows_gap = len(was) == _MOST_FORMER_VALUES and place == _FIRST_VALUES
            replaced[key] = value if follows_gap and value not in later else was[place].value
            was = was[:place]
        if was:
            former[key] = was
    return _with_values(latest, replaced, ""), ConfigHistory(former, points)


def _with_values(config: dict[str, Any], values: dict[str, Any], prefix: str) -> dict[str, Any]:
    """`values` are by dotted key, and as in `FormerValue`."""
    changed: dict[str, Any] = {}
    for name, value in config.items():
        if not (isinstance(value, dict) and value):
            if then := values.get(prefix + name, [value]):
                changed[name] = then[0]
        elif section := _with_values(value, values, f"{prefix}{name}."):
            changed[name] = section
    return changed


def masked_history(history: ConfigHistory, mask: Masker) -> ConfigHistory:
    former = {
        key: [replace(one, value=[mask.config({key: x})[key] for x in one.value]) for one in was]
        for key, was in history.former.items()
    }
    return replace(history, former=former)


def config_of_points(run: RunDescription, config: dict[str, Any]) -> dict[str, Any]:
    """What a run's points were logged under, given its latest config. It may have `0.1→0.3`."""
    return _as_logged(config, history_of(run, config), "") if config else {}


def _as_logged(config: dict[str, Any], history: ConfigHistory, prefix: str) -> dict[str, Any]:
    logged: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, dict) and value:
            logged[name] = _as_logged(value, history, f"{prefix}{name}.")
        elif former := history.former.get(prefix + name):
            values = _values_with_points([*former, FormerValue(history.points, [value])]) or [value]
            logged[name] = ARROW.join(map(as_text, values)) if values[1:] else values[0]
        else:
            logged[name] = value
    return logged


def _values_with_points(values: list[FormerValue]) -> list[Any]:
    starts = [0, *(one.until for one in values)]
    used = (value for start, one in zip(starts, values) if one.until > start for value in one.value)
    return [next(same) for _, same in groupby(used, as_text)]
