"""Counting records by series."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf
from typing import Any, TypeAlias

from .levels import Levels

Series: TypeAlias = tuple[str, str]
"""A kind of record and a name, such as `("scalar", "loss")`."""


@dataclass(slots=True)
class Tally:
    """What a stretch of records comes to: how many each series has, and where its steps end."""

    counts: Counter[Series] = field(default_factory=Counter)
    last_steps: dict[Series, int] = field(default_factory=dict)
    lowest_step: float = inf
    highest_step: float = -inf
    levels: dict[str, Levels] = field(default_factory=dict)
    """By scalar name. Only the store's tallies have them."""

    def note(self, series: Series, step: int) -> None:
        self.counts[series] += 1
        self.last_steps[series] = step
        if step < self.lowest_step:
            self.lowest_step = step
        if step > self.highest_step:
            self.highest_step = step

    def add(self, later: "Tally") -> None:
        self.counts.update(later.counts)
        self.last_steps.update(later.last_steps)
        self.lowest_step = min(self.lowest_step, later.lowest_step)
        self.highest_step = max(self.highest_step, later.highest_step)
        for name, levels in later.levels.items():
            earlier = self.levels.get(name)
            self.levels[name] = earlier.followed_by(levels) if earlier else levels

    def copy(self) -> "Tally":
        steps = self.lowest_step, self.highest_step
        return Tally(self.counts.copy(), {**self.last_steps}, *steps, {**self.levels})

    def as_json(self) -> list[Any]:
        steps = [self.lowest_step, self.highest_step] if self.last_steps else []
        levels = [{name: one.as_text() for name, one in self.levels.items()}] if self.levels else []
        return [by_kind(self.counts), by_kind(self.last_steps), *steps, *levels]

    @classmethod
    def from_json(cls, content: list[Any]) -> "Tally":
        tally = cls(Counter(by_series(content[0])), by_series(content[1]), *content[2:4])
        for levels in content[4:]:
            tally.levels = {name: Levels.from_text(text) for name, text in levels.items()}
        return tally


def by_kind(numbers: Mapping[Series, int]) -> dict[str, dict[str, int]]:
    """As JSON can hold it: `{kind: {name: number}}`."""
    nested: dict[str, dict[str, int]] = {}
    for (kind, name), number in numbers.items():
        nested.setdefault(kind, {})[name] = number
    return nested


def by_series(nested: Mapping[str, Mapping[str, Any]]) -> dict[Series, int]:
    """Undo `by_kind`."""
    return {
        (str(kind), str(name)): int(number)
        for kind, names in nested.items()
        for name, number in names.items()
    }
