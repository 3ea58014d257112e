"""What `by` means: the groups of runs that agree on some values, and whether they are seeds."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._reading.names import is_bookkeeping, is_seed
from .._reading.overview.keys import differing_keys, sort_key
from .._reading.stored_run import StoredRun
from .._support.messages import UnknownName, choices, describe, warn
from .._support.nested import as_text, flatten, printable, unused

Grouper = str | re.Pattern[str] | Callable[[StoredRun], Any]
"""One thing to group by: an hparam's key, a pattern over the runs' names, or a function."""
GroupBy = Grouper | Sequence[Grouper] | None
KeyValues = dict[str, list[Any]]
"""For each key, its value in each run."""


@dataclass
class Group:
    """The runs, or the rows of a table, that have the same values."""

    values: dict[str, Any]
    members: list[int]

    @property
    def identity(self) -> tuple[Any, ...]:
        return tuple(map(sort_key, self.values.values()))

    @property
    def label(self) -> str:
        """A name speaks for itself, and a number needs its key: "ppo, lr = 0.1"."""
        parts = (
            value if value and isinstance(value, str) else f"{key} = {value_text(value)}"
            for key, value in self.values.items()
        )
        return printable(", ".join(parts))

    def within(self, other: "Group") -> list[int]:
        return sorted({*self.members} & {*other.members})


def split(keys: KeyValues, count: int) -> list[Group]:
    """The groups among `count` runs, in the order of their values."""
    groups: dict[tuple[Any, ...], Group] = {}
    for index in range(count):
        group = Group({key: values[index] for key, values in keys.items()}, [])
        groups.setdefault(group.identity, group).members.append(index)
    return [groups[identity] for identity in sorted(groups)]


def value_text(value: Any) -> str:
    if value is None or value != value:
        return "none"
    # In a DataFrame, one missing value turns a whole column of ints into floats.
    return f"{value:.12g}" if isinstance(value, float) else as_text(value)


def key_values(runs: list[StoredRun], *roles: GroupBy) -> list[KeyValues]:
    """The values for each of several arguments, such as `by` and `panel`.

    A pattern's group can be named in another argument, and then belongs to that one.
    """
    listed = [_as_list(role) for role in roles]
    every = [key for role in listed for key in role]
    matched = {key: _from_names(runs, key) for key in every if isinstance(key, re.Pattern)}
    captured = {name: values for found in matched.values() for name, values in found.items()}
    taken, results = {*captured, *(key for key in every if isinstance(key, str))}, []
    for role in listed:
        result: KeyValues = {}
        for key in role:
            if isinstance(key, str):
                result[key] = captured.get(key) or _from_hparams(runs, key)
            elif isinstance(key, re.Pattern):
                result.update({n: values for n, values in matched[key].items() if n not in every})
            else:
                name = getattr(key, "__name__", "")
                taken.add(name := unused(name if name.isidentifier() else "group", taken))
                result[name] = [plain_value(key(run)) for run in runs]
        results.append(result)
    return results


def _as_list(role: Any) -> list[Grouper]:
    if role is None:
        return []
    keys = list(role) if isinstance(role, Iterable) and not isinstance(role, str) else [role]
    for key in keys:
        if not (isinstance(key, str | re.Pattern) or callable(key)):
            raise TypeError(
                f"Runs can't be grouped by {describe(key)}. Pass an hparam's key, a pattern with "
                f"named groups, or a function of the run."
            )
    return [_compile(key) if isinstance(key, str) and "(?P<" in key else key for key in keys]


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern} is not a regular expression: {error}.") from None


def _from_names(runs: list[StoredRun], pattern: re.Pattern[str]) -> KeyValues:
    if not pattern.groupindex:
        raise ValueError(f"{pattern.pattern} has no named group. Write one as (?P<algo>[a-z]+).")
    matches = [pattern.search(run.name) for run in runs]
    if not any(matches):
        raise ValueError(f"{pattern.pattern} matches no run's name, such as {runs[0].name}.")
    _warn_of_ungrouped(f"{pattern.pattern} does not match", runs, matches)
    return {
        name: [match and _typed(match[name]) for match in matches] for name in pattern.groupindex
    }


def _typed(text: str | None) -> Any:
    """A number, so that 64 sorts before 128, but only where it prints as the same text."""
    for kind in (int, float):
        with suppress(ValueError):
            if text and text[-1].isdigit() and value_text(kind(text)) == text:
                return kind(text)
    return text


def _from_hparams(runs: list[StoredRun], key: str) -> list[Any]:
    configs = [_with_list_items(flatten(run.hparams)) for run in runs]
    if not any(key in config for config in configs):
        known = {other for config in configs for other in config}
        hint = "" if known else " To group by the runs' names, pass a pattern: (?P<algo>[a-z]+)."
        raise UnknownName(f"No run has the hparam {key!r}. {choices(key, known)}{hint}")
    _warn_of_ungrouped(f"there is no hparam {key!r} in", runs, [key in c for c in configs])
    return [plain_value(config.get(key)) for config in configs]


def _with_list_items(flat: dict[str, Any]) -> dict[str, Any]:
    lists = {key: value for key, value in flat.items() if isinstance(value, list)}
    items = {f"{key}.{i}": item for key, value in lists.items() for i, item in enumerate(value)}
    return {**_with_list_items(flatten(items)), **flat} if items else flat


def _warn_of_ungrouped(reason: str, runs: list[StoredRun], found: list[Any]) -> None:
    if names := [run.name for run, has_value in zip(runs, found) if not has_value]:
        warn(f'rllog: {reason} {", ".join(names)}. Their group is "none".')


def plain_value(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    if isinstance(value, list | tuple | dict):
        return as_text(value)
    return value if value is None or isinstance(value, str | int | float) else str(value)


def warn_unless_seeds(runs: list[StoredRun], groups: Iterable[Group]) -> None:
    mixed: dict[str, list[str]] = {}
    for group in groups:
        members = [runs[index] for index in group.members if runs[index].hparams]
        if keys := _settings_that_differ(members):
            mixed.setdefault(_some(keys), []).append(group.label)
        else:
            _warn_of_repeats(members)
    for settings, labels in mixed.items():
        place = f" in {_some([f'({label})' for label in labels])}" if any(labels) else ""
        warn(
            f"rllog: the runs that are averaged{place} differ in more than their seed: "
            f"{settings}. Group by that too, or choose among the runs."
        )


def _settings_that_differ(runs: list[StoredRun]) -> list[str]:
    configs = [flatten(run.hparams) for run in runs]
    keys = [
        key
        for key in differing_keys(configs)
        if not (is_seed(key) or is_bookkeeping(key) or _named_by_seed(configs, key))
    ]
    # Two algorithms have dozens of settings of their own, but are named by one that both have.
    return sorted(keys, key=lambda key: not all(key in config for config in configs))


def _seeds(config: dict[str, Any]) -> tuple[str, ...]:
    values = (value for key, value in config.items() if is_seed(key))
    return tuple(str(value) for value in values if type(value) is int)


def _named_by_seed(configs: list[dict[str, Any]], key: str) -> bool:
    """Whether the values are one text with each run's seed in it, as ppo_s0 and ppo_s1 are."""
    templates = []
    for config in configs:
        text = config.get(key)
        parts = re.split(r"(\d+)", text) if isinstance(text, str) else []
        seeds = _seeds(config)
        places = [index for index, part in enumerate(parts) if part in seeds]
        templates.append({as_text([*parts[:i], None, *parts[i + 1 :]]) for i in places})
    return bool(set.intersection(*templates))


def _warn_of_repeats(runs: list[StoredRun]) -> None:
    by_seed: dict[tuple[str, ...], list[str]] = {}
    for run in runs:
        by_seed.setdefault(_seeds(flatten(run.hparams)), []).append(run.name)
    for seeds, names in by_seed.items():
        if seeds and len(names) > 1:
            warn(f"rllog: {', '.join(names)} have the same settings and seed, and each counts.")


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
