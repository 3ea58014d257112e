"""What `style` says: an author's labels, order, colours and baselines, and the size of figures."""

import math
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import yaml

from .._support.messages import choices, describe, warn
from .._support.nested import flatten, printable
from ._arguments import read_as_texts
from ._groups import Group, is_name, plain_value, value_text
from ._labels import has_open_maths, joined, markup

_T = TypeVar("_T")
StyleSource = Mapping[str, Any] | str | os.PathLike[str] | None
"""A mapping, or a YAML or JSON file that holds one."""
_NUMBER = re.compile(r"(?<![\w.])(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?(?![\w.])")
_EVERY_TASK = ""
_NARROWEST, _WIDEST = 1.5, 30
_SHORTEST_WITH_TYPOS = 5
"""Shorter names that differ in a letter, as ppo and ppg do, are other names."""
_QUOTES = "In YAML, put a label in single quotes: 'Ours ($\\tau$)'."


class Baseline(NamedTuple):
    """A published value of the metric on one task."""

    value: float
    spread: float = math.nan


@dataclass(frozen=True)
class Style:
    """A checked style. What it styles is named as `canonical` writes it."""

    labels: dict[str, str] = field(default_factory=dict)
    order: list[str] = field(default_factory=list)
    colors: dict[str, Any] = field(default_factory=dict)
    baselines: dict[str, dict[str, Baseline]] = field(default_factory=dict)
    """By their own name, and then by task."""
    width: float | None = None
    rc: dict[str, Any] = field(default_factory=dict)

    def label(self, name: str) -> str:
        """The author's label for a metric or a key, or else its name."""
        return self.labels.get(canonical(name), printable(name))

    def arranged(self, groups: list[Group]) -> list[Group]:
        """The groups with their labels, in the author's order. Those not in it follow."""

        def places(group: Group) -> list[float]:
            names = _names_of(group)
            return [*(place for place, name in enumerate(self.order) if name in names), math.inf]

        return [replace(group, title=self._title(group)) for group in sorted(groups, key=places)]

    def _title(self, group: Group) -> str | None:
        if not self.labels:
            return None
        whole = _first(self.labels, _whole_names(group))
        parts = (self._part(key, value) for key, value in group.labelled.items())
        return joined(*parts, between=", ") if whole is None else whole

    def _part(self, key: str, value: Any) -> str:
        if (own := _first(self.labels, _part_names(key, value))) is not None:
            return own
        text = printable(value_text(value))
        return text if is_name(value) else joined(self.label(key), " = ", text)

    def color(self, group: Group) -> Any:
        """None leaves it to matplotlib's cycle."""
        return _first(self.colors, _names_of(group))

    def baselines_on(
        self, task: Group, task_names: Sequence[Collection[str]]
    ) -> dict[str, Baseline]:
        """Those of a task or a panel. `task_names` has all that each run's task is called."""
        own = [{*map(canonical, task_names[index])} for index in task.members]
        names = [*_names_of(task), *sorted(set.intersection(*own) if own else ()), _EVERY_TASK]
        found = {name: _first(by_task, names) for name, by_task in self.baselines.items()}
        return {name: baseline for name, baseline in found.items() if baseline is not None}

    def baseline_label(self, name: str) -> str:
        return self.labels.get(canonical(name), markup(name))

    def check_names(
        self, groups: list[Group], names: Iterable[str], others: Iterable[str] = ()
    ) -> None:
        """Refuse a misspelling of a group's name, or of one of `names`.

        One style serves all of a paper's figures, so it may also name what is not in this one,
        such as the `others`.
        """
        here = {name for group in groups for name in (*_names_of(group), *group.values)}
        here = {*map(canonical, [*here, *names, *self.baselines, "step"])}
        known = here | {*map(canonical, others)}
        sections: dict[str, Collection[str]] = {
            "labels": self.labels,
            "order": self.order,
            "colors": self.colors,
            **{f"baseline {name}": by_task for name, by_task in self.baselines.items()},
        }
        for section, given in sections.items():
            for wrong in (name for name in given if name not in known):
                for right in sorted(here.difference(given)):
                    if _is_slip(wrong, right):
                        raise ValueError(
                            f"The style has {wrong!r} in its {section}, and these runs have "
                            f"{right!r}. Correct it, or if both are right, add {right!r} there too."
                        )
        for name, by_task in self.baselines.items():
            if here.isdisjoint(by_task) and _EVERY_TASK not in by_task:
                warn(f"rllog: the baseline {name} is left out, as it is for none of these tasks.")


def canonical(name: Any) -> str:
    """One spelling for `lr=3e-4` and `lr = 0.0003`, and for a number and its text."""
    parts = name if isinstance(name, tuple) else (name,)
    text = printable(", ".join(value_text(plain_value(part)) for part in parts))
    text = re.sub(r" *, *", ", ", re.sub(r" *= *", " = ", text))
    return _NUMBER.sub(lambda number: value_text(float(number[0])), text)


def _names_of(group: Group) -> list[str]:
    """All that a style may call a group, with the most exact first."""
    parts = [_part_names(key, value) for key, value in group.labelled.items()]
    return [*_whole_names(group), *(name for names in zip(*parts) for name in names)]


def _whole_names(group: Group) -> list[str]:
    with_keys = ", ".join(_part_names(key, value)[0] for key, value in group.labelled.items())
    names = with_keys, replace(group, title=None).label, tuple(group.labelled.values())
    return [*map(canonical, names)] if group.labelled else []


def _part_names(key: str, value: Any) -> tuple[str, str]:
    return canonical(f"{key} = {value_text(value)}"), canonical(value)


def _first(by_name: Mapping[str, _T], names: Iterable[str]) -> _T | None:
    return next((by_name[name] for name in names if name in by_name), None)


def _is_slip(wrong: str, right: str) -> bool:
    """Whether they differ only in case, by two swapped letters, or in one letter of a long name."""
    wrong, right = wrong.casefold(), right.casefold()
    if wrong == right:
        return True
    if re.findall(r"\d+", wrong) != re.findall(r"\d+", right) or wrong[:1] != right[:1]:
        return False
    start = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(wrong, right))))
    ours, theirs = wrong[start:], right[start:]
    is_one_off = ours[1:] in (theirs, theirs[1:]) or ours == theirs[1:]
    is_long = max(len(wrong), len(right)) >= _SHORTEST_WITH_TYPOS
    return ours[1::-1] + ours[2:] == theirs or (is_long and is_one_off)


def read_style(source: StyleSource) -> Style:
    if source is None:
        return Style()
    if not isinstance(source, str | os.PathLike):
        return _checked(source)
    if not (path := Path(source)).is_file():
        raise FileNotFoundError(f"A style is a mapping or a YAML or JSON file, and {path} is none.")
    try:
        return _checked(read_as_texts(path) or {})
    except yaml.YAMLError as error:
        raise ValueError(f"Can't read the style {path}: {error}\n{_QUOTES}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _checked(content: Any) -> Style:
    known = [one.name for one in fields(Style)]
    given = _mapping("The style", content, "{labels: {ppo: PPO}}")
    for key in given:
        if key not in known:
            raise ValueError(f"A style has no {key!r}. {choices(key, known)}")
    labels = _mapping("The style's labels", given.get("labels"), "{ppo: PPO}")
    colors = _mapping("The style's colors", given.get("colors"), "{ppo: crimson}")
    baselines = _mapping("The style's baselines", given.get("baselines"), "{Human: {pong: 14.6}}")
    order = given.get("order") or []
    if not isinstance(order, list | tuple):
        raise ValueError(f"The style's order is {describe(order)}. Write a list: [ppo, dreamer].")
    return Style(
        {canonical(name): markup(_source(label)) for name, label in labels.items()},
        list(map(canonical, order)),
        {canonical(name): _color(name, color) for name, color in colors.items()},
        {_source(name): _by_task(name, values) for name, values in baselines.items()},
        _width(given.get("width")),
        flatten(dict(_mapping("The style's rc", given.get("rc"), "{font.size: 8}"))),
    )


def _mapping(what: str, value: Any, example: str) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    if value is None or (isinstance(value, str) and not value):
        return {}
    raise ValueError(f"{what} should be a mapping such as {example}, and not {describe(value)}.")


def _source(label: Any) -> str:
    if not isinstance(label, str | int | float):
        raise ValueError(f"The label {describe(label)} is no text. {_QUOTES}")
    if printable(text := str(label)) != text:
        raise ValueError(
            f"The label {text!r} has a control character, as \\t or \\b becomes in double quotes. "
            f"{_QUOTES} In Python, use a raw string."
        )
    if has_open_maths(text):
        raise ValueError(f"The label {text} has a $ without its partner. A dollar sign is \\$.")
    return text


def _color(name: Any, color: Any) -> Any:
    if isinstance(color, str) and not color:
        raise ValueError(f"The colour of {name} is empty. In YAML, '#ff0000' needs its quotes.")
    if isinstance(color, list | tuple):
        with suppress(TypeError, ValueError):
            return tuple(map(float, color))
    return color


def _by_task(name: Any, values: Any) -> dict[str, Baseline]:
    by_task = values if isinstance(values, Mapping) else {_EVERY_TASK: values}
    return {canonical(task): _baseline(name, value) for task, value in by_task.items()}


def _baseline(name: Any, given: Any) -> Baseline:
    with suppress(TypeError, ValueError):
        numbers = list(map(float, given if isinstance(given, list | tuple) else [given]))
        if all(map(math.isfinite, numbers)) and min(numbers[1:], default=0) >= 0:
            return Baseline(*numbers)
    raise ValueError(
        f"The baseline {name} has {describe(given)}. Give a value, or a value and its spread: "
        f"[13455, 210]."
    )


def _width(width: Any) -> float | None:
    if width is None:
        return None
    with suppress(TypeError, ValueError):
        if _NARROWEST <= float(width) <= _WIDEST:
            return float(width)
    raise ValueError(
        f"The style's width is {describe(width)}. Give it in inches, from {_NARROWEST} to "
        f"{_WIDEST}: a column is about 3.25."
    )
