"""What `by` means: the groups of runs that agree on some values."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._reading.overview.keys import sort_key
from .._reading.stored_run import StoredRun
from .._support.messages import UnknownName, choices, describe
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
    unlabelled: frozenset[str] = frozenset()
    """Keys that tell other groups apart, and that this one's label can do without."""
    title: str | None = None
    """The label that a style has given it."""

    @property
    def identity(self) -> tuple[Any, ...]:
        return tuple(map(sort_key, self.values.values()))

    @property
    def labelled(self) -> dict[str, Any]:
        return {key: value for key, value in self.values.items() if key not in self.unlabelled}

    @property
    def label(self) -> str:
        """A name speaks for itself, and a number needs its key: "ppo, lr = 0.1"."""
        if self.title is not None:
            return self.title
        parts = (
            value if is_name(value) else f"{key} = {value_text(value)}"
            for key, value in self.labelled.items()
        )
        return printable(", ".join(parts))

    def within(self, other: "Group") -> list[int]:
        return sorted({*self.members} & {*other.members})

    def among(self, other: "Group") -> "Group":
        """This group, with only the members that `other` has too."""
        return replace(self, members=self.within(other))


def is_name(value: Any) -> bool:
    """Whether a value is text, and more than numbers such as "[64, 64]" or "0.1→0.3"."""
    return bool(value) and isinstance(value, str) and not re.fullmatch(r"\W*\d[\de\W]*", value)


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


def key_values(
    runs: list[StoredRun], configs: list[dict[str, Any]], *roles: GroupBy
) -> list[KeyValues]:
    """The values for each of several arguments, such as `by` and `panel`.

    `configs` has each run's hparams and choices, by dotted key. A pattern's group can be named
    in another argument, and then belongs to that one.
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
                result[key] = captured.get(key) or _from_hparams(configs, key)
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


def _from_hparams(configs: list[dict[str, Any]], key: str) -> list[Any]:
    configs = list(map(_with_list_items, configs))
    if not any(key in config for config in configs):
        known = {other for config in configs for other in config}
        hint = "" if known else " To group by the runs' names, pass a pattern: (?P<algo>[a-z]+)."
        raise UnknownName(f"No run has the hparam {key!r}. {choices(key, known)}{hint}")
    return [plain_value(config.get(key)) for config in configs]


def _with_list_items(flat: dict[str, Any]) -> dict[str, Any]:
    lists = {key: value for key, value in flat.items() if isinstance(value, list)}
    items = {f"{key}.{i}": item for key, value in lists.items() for i, item in enumerate(value)}
    return {**_with_list_items(flatten(items)), **flat} if items else flat


def plain_value(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    if isinstance(value, list | tuple | dict):
        return as_text(value)
    return value if value is None or isinstance(value, str | int | float) else str(value)
