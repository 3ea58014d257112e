"""Remembering results for as long as they hold, within a budget of memory."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

_T = TypeVar("_T")


class _Entry(NamedTuple):
    """A result, what it was made from, and how much of the budget it takes."""

    stamp: object
    result: Any
    weight: int


class Memo:
    """Keeps the latest result for each key. When it is full, the longest unused ones go."""

    def __init__(self, budget: int) -> None:
        """`budget` is in the unit that results are weighed in."""
        self._room = budget
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()

    def holds(self, key: Hashable, stamp: object) -> bool:
        """Whether there is a result for `key` that was made under the same `stamp`."""
        return key in self._entries and self._entries[key].stamp == stamp

    def __getitem__(self, key: Hashable) -> Any:
        self._entries.move_to_end(key)
        return self._entries[key].result

    def put(self, key: Hashable, stamp: object, result: Any, weight: int = 1) -> None:
        if key in self._entries:
            self._room += self._entries.pop(key).weight
        while self._entries and self._room < weight:
            self._room += self._entries.popitem(last=False)[1].weight
        self._entries[key] = _Entry(stamp, result, weight)
        self._room -= weight

    def get(
        self,
        key: Hashable,
        stamp: object,
        make: Callable[[], _T],
        weigh: Callable[[_T], int] = lambda _: 1,
    ) -> _T:
        """The result for `key`, which is made unless it is held."""
        if not self.holds(key, stamp):
            self.put(key, stamp, made := make(), weigh(made))
        result: _T = self[key]
        return result
