"""What a logger remembers between calls: each series' last step, and the config so far."""

import struct
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, ClassVar, TypeAlias

import numpy as np

from .._support.nested import merge
from .config import mask_config
from .records import Entry, Hparams, Record, Scalars
from .scalars import MAX_STEP
from .tally import Series


@dataclass(slots=True)
class Points:
    """Scalars on their way to becoming a record. A step may still be None."""

    names: list[str]
    values: list[float]
    steps: list[Any]
    times: list[float]
    relative: bool = False
    """Whether `steps` holds durations, each to be added to its name's last step."""

    kind: ClassVar[str] = "scalar"

    @classmethod
    def from_tuples(cls, points: list[tuple[str, float, int | None, float]]) -> "Points":
        flat: list[Any] = list(chain.from_iterable(points))
        return cls(flat[0::4], flat[1::4], flat[2::4], flat[3::4])

    @property
    def _count(self) -> int:
        return len(self.names)

    @property
    def _nbytes(self) -> int:
        return 500 + 110 * len(self.names)

    def extend(self, other: "Points") -> None:
        self.names += other.names
        self.values += other.values
        self.steps += other.steps
        self.times += other.times

    def as_record(self) -> Scalars:
        # Several times quicker than NumPy's own reading of lists.
        pack, count = struct.pack, len(self.names)
        steps = np.frombuffer(pack(f"{count}q", *self.steps), np.int64)
        values, times = (np.frombuffer(pack(f"{count}d", *c)) for c in (self.values, self.times))
        return Scalars(self.names, steps, values, times)


Draft: TypeAlias = Points | Record
"""What a log call makes. An entry's step may be None, or the name of a scalar to take it from."""


class Ledger:
    """Turns drafts into records, by filling in steps and merging configs."""

    def __init__(
        self,
        last_steps: Mapping[Series, int] | None = None,
        hparams: Hparams | None = None,
        recall: Callable[[str, str], int | None] = lambda kind, name: None,
    ) -> None:
        """`recall(kind, name)` is asked for the last step of a series that is new to the ledger."""
        self.hparams, self._recall = hparams, recall
        self._last: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for (kind, name), step in (last_steps or {}).items():
            self._last[kind][name] = step

    def complete(self, draft: Draft) -> Record:
        if isinstance(draft, Points):
            self.number(draft)
            return draft.as_record()
        if isinstance(draft, Hparams):
            earlier = self.hparams or Hparams({}, 0.0)
            secrets = {*earlier._secrets, *draft._secrets}
            config = mask_config(merge(earlier._config, draft._config), secrets)
            draft = self.hparams = Hparams(config, draft.wall_time, list(secrets))
        elif isinstance(draft, Entry):
            step: Any = draft.step
            if step is None:
                draft = replace(
                    draft, step=min(self._step(draft.kind, draft.name, -1) + 1, MAX_STEP)
                )
            elif isinstance(step, str):
                draft = replace(draft, step=self._step("scalar", step, 0))
            self._last[draft.kind][draft.name] = draft.step
        return draft

    def number(self, points: Points) -> None:
        """Give each point its step, in place."""
        last, steps, relative = self._last[points.kind], points.steps, points.relative
        if not relative and None not in steps:
            last.update(zip(points.names, steps))
            return
        for index, name in enumerate(points.names):
            step = steps[index]
            if relative or step is None:
                before = last[name] if name in last else self._step(points.kind, name, -1)
                step = before + (step if relative else 1)
                steps[index] = step = step if step < MAX_STEP else MAX_STEP
            last[name] = step
        points.relative = False

    def highest_step(self, leave_out_prefix: str) -> int | None:
        """How far the scalars have got, but for those whose names start so."""
        last = self._last[Points.kind].items()
        return max((at for name, at in last if not name.startswith(leave_out_prefix)), default=None)

    def _step(self, kind: str, name: str, default: int) -> int:
        step = self._last[kind].get(name)
        step = self._recall(kind, name) if step is None else step
        return default if step is None else step
