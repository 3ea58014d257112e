"""Which runs are seeds of one setting. Those that differ in anything else are kept apart."""

import fnmatch
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from typing import Any

from .._reading.names import (
    is_bookkeeping,
    is_of_evaluation,
    is_seed,
    is_task,
    may_name_first_weights,
    rllog_settings,
)
from .._reading.overview.keys import sort_key
from .._store.config_history import ARROW
from .._support.messages import UnknownName, choices, describe
from ._groups import Group, KeyValues, plain_value, split

Pool = str | Sequence[str] | None
"""Keys whose values are merged on purpose. Each may be a section, or a pattern: `optimizer.*`."""
# A time of day with its date, seconds since 1970, or an object's address.
_OF_THE_MOMENT = re.compile(
    r"(?<!\d)(20\d\d([-_./]?[0-3]\d){2}[-_T /]?[0-2]\d([-_:.]?[0-5]\d){1,2}(\.\d+)?"
    r"|(?<=[-_/])1[5-9]\d{8}(\.\d+)?|(?<= at )0x[0-9a-fA-F]+)(?!\d)"
)


def seeds_of(config: dict[str, Any]) -> tuple[str, ...]:
    """A run's seeds. None and -1 ask for a random one, and so say nothing.

    Nor does an evaluation's seed alone, which all runs often share.
    """
    keys = [key for key in sorted(config) if is_seed(key) and str(config[key]).isdecimal()]
    return () if all(map(is_of_evaluation, keys)) else tuple(str(config[key]) for key in keys)


def settings_of(configs: list[dict[str, Any]], first: Collection[str] = ()) -> KeyValues:
    """The hparams that say what was tried and that differ, with those that name it best first.

    The keys in `first` are known to be good names.
    """
    ours = {key for config in configs for key in rllog_settings(config)}
    seeds = list(map(seeds_of, configs))
    settings: KeyValues = {}
    weights: KeyValues = {}
    for key in dict.fromkeys(key for config in configs for key in config):
        if key in ours or is_seed(key):
            continue
        if (is_path := may_name_first_weights(key)) or not is_bookkeeping(key):
            values = [_without_moments(plain_value(config.get(key))) for config in configs]
            if _differ(values):
                (weights if is_path else settings)[key] = _without_seeds(values, seeds)
    settings |= {key: paths for key, paths in weights.items() if _is_swept(paths, seeds, settings)}

    task_columns = [map(sort_key, values) for key, values in settings.items() if is_task(key)]
    tasks = list(zip(*task_columns))

    def obscurity(key: str) -> tuple[bool, ...]:
        # Two algorithms have dozens of settings of their own, but are named by one that both have.
        is_common = all(key in config for config in configs if config)
        is_name = all(isinstance(value, str | None) for value in settings[key])
        is_made_up = any("*" in str(value) for value in settings[key])
        return (
            not is_task(key),
            not is_common or is_bookkeeping(key),
            key not in first,
            not _recurs_on_another_task(settings[key], tasks),
            is_made_up,
            not is_name,
            "." in key,
        )

    return {key: settings[key] for key in sorted(settings, key=obscurity)}


def _is_swept(paths: list[Any], seeds: list[tuple[str, ...]], others: KeyValues) -> bool:
    """Whether runs that agree on the `others` have two of these paths, each with the same seeds."""
    for cell in split(others, len(paths)):
        seeds_by_path: dict[object, set[object]] = {}
        for index in cell.members:
            own = seeds_by_path.setdefault(sort_key(paths[index]), set())
            own.add(seeds[index] or len(own))
        uses = Counter(seed for own in seeds_by_path.values() if len(own) > 1 for seed in own)
        if sum(count > 1 for count in uses.values()) > 1:
            return True
    return False


def _recurs_on_another_task(values: list[Any], tasks: list[tuple[Any, ...]]) -> bool:
    """Only such a key can name a method on all tasks. `ppo_pong_lr0.1` does not."""
    keys = list(map(sort_key, values))
    return len(set(zip(keys, tasks))) > len(set(keys))


def _without_moments(value: Any) -> Any:
    """A value that a resume has changed only in its date is one value again."""
    if not isinstance(value, str):
        return value
    return ARROW.join(one for one, _ in groupby(_OF_THE_MOMENT.sub("*", value).split(ARROW)))


def _without_seeds(values: list[Any], seeds: list[tuple[str, ...]]) -> list[Any]:
    """`ppo_s0` and `ppo_s1` as `ppo_s*`, if each run's own seed is in its value."""
    templates = [_templates(value, own) for value, own in zip(values, seeds)]
    has_seeds = all(found or value is None for found, value in zip(templates, values))
    named = {(value, own) for value, own in zip(values, seeds) if value is not None}
    # `Hopper-v4` is no name for seed 4 if another seed has it too.
    if not has_seeds or len(named) > len({value for value, _ in named}):
        return values
    uses = Counter(template for found in templates for template in found)
    likeliest = [max(found, key=uses.__getitem__, default="") for found in templates]
    return [one if uses[one] > 1 else value for one, value in zip(likeliest, values)]


def _templates(value: Any, seeds: tuple[str, ...]) -> list[str]:
    numbers = re.finditer(r"\d+(\.\d+)*", value) if isinstance(value, str) else ()
    return [
        f"{value[: number.start()]}*{value[number.end() :]}"
        for number in numbers
        if (number[0].lstrip("0") or "0") in seeds
    ]


def without(settings: KeyValues, keys: Collection[str]) -> KeyValues:
    return {key: values for key, values in settings.items() if key not in keys}


def pooled_keys(pool: Pool, known: Collection[str]) -> set[str]:
    """Those of the `known` keys that are not to keep runs apart."""
    patterns = list(pool) if isinstance(pool, list | tuple | set) else [pool] * (pool is not None)
    pooled = set()
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise TypeError(f"pool has {describe(pattern)}. Pass an hparam's key, or a list.")
        found = {
            key
            for key in known
            if f"{key}.".startswith(f"{pattern}.") or fnmatch.fnmatchcase(key, pattern)
        }
        if not found and pattern != "*":
            raise UnknownName(f"There is no key {pattern!r} to pool. {choices(pattern, known)}")
        pooled |= found
    return pooled


def telling_keys(groups: Iterable[list[int]], settings: KeyValues) -> KeyValues:
    """The settings that it takes to leave only seeds in each group of runs.

    One that says no more than those before it is not among them.
    """
    telling, cells = {}, list(groups)
    for key, values in settings.items():
        parts = [part for cell in cells for part in _parted(cell, values)]
        if len(parts) > len(cells):
            telling[key], cells = values, parts
    return telling


def with_tasks(by: KeyValues, task: KeyValues, settings: KeyValues, count: int) -> KeyValues:
    """`task`, and any key such as `env` that the runs of one method and task still differ in."""
    cells = (group.members for group in split({**by, **task}, count))
    return {**task, **telling_keys(cells, {k: v for k, v in settings.items() if is_task(k)})}


def kept_apart(by: KeyValues, within: KeyValues, settings: KeyValues, count: int) -> list[Group]:
    """The groups of `by`, each split until its runs that agree on `within` are seeds.

    So a method may have another learning rate on each task, and still be one method. All groups
    have the same keys, but each is labelled only by those that split it.
    """
    groups, parts = split(by, count), split(within, count)
    own_keys = [telling_keys(filter(None, map(g.within, parts)), settings) for g in groups]
    added = [key for key in settings if any(key in own for own in own_keys)]
    result = []
    for group, own in zip(groups, own_keys):
        for setting in split(subset(own, group.members), len(group.members)):
            members = [group.members[index] for index in setting.members]
            shared = {key: _shared_value([settings[key][i] for i in members]) for key in added}
            unlabelled = frozenset(added) - own.keys()
            result.append(Group({**group.values, **shared}, members, unlabelled))
    return result


def subset(keys: KeyValues, members: list[int]) -> KeyValues:
    return {key: [values[index] for index in members] for key, values in keys.items()}


def _parted(members: list[int], values: list[Any]) -> list[list[int]]:
    parts: dict[object, list[int]] = {}
    for index in members:
        parts.setdefault(sort_key(values[index]), []).append(index)
    return list(parts.values())


def _differ(values: list[Any]) -> bool:
    return len(set(map(sort_key, values))) > 1


def _shared_value(values: list[Any]) -> Any:
    return None if _differ(values) else values[0]
