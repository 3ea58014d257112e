"""What a writer remembers of `add_scalars`."""

import os
import re
from array import array
from contextlib import suppress
from math import isnan, nan
from pathlib import Path
from typing import Any

from .._inputs.drafts import Points
from .._records.kinds import Summary
from .._store.rewind_log import log_version
from .._tfevents import layouts
from .._tfevents.values import LAYOUT_TAG

_MAX_NAMED_LINES = 50


class ScalarGroups:
    """The points of `add_scalars`, for exporting, and which names each chart has been given."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.exported: dict[str, list[list[Any]]] = {}
        """The points to export, which are all there after `collect`."""
        # Most writers never export, so until then a point takes 24 bytes, not a list's 170.
        self._packed: dict[str, array[float]] = {}
        self._charted: dict[str, dict[str, None]] = {}
        self._last_steps: dict[str, int] = {}
        self._store_version = 0

    def keep(self, points: Points, has_step: bool) -> None:
        for name, step, value, now in points:
            if name not in self._packed:
                self._packed.setdefault(name, array("d"))
            self._packed[name].extend((now, step if has_step else nan, value))

    def collect(self) -> dict[str, list[list[Any]]]:
        """As tensorboardX's `scalar_dict`: `[time, step, value]` lists, by folder and name."""
        for name, packed in list(self._packed.items()):
            taken = packed[:]
            del packed[: len(taken)]
            for now, step, value in zip(taken[0::3], taken[1::3], taken[2::3]):
                point = [now, None if isnan(step) else int(step), value]
                self.exported.setdefault(os.path.join(self._folder, name), []).append(point)
        return self.exported

    def new_chart(self, main_tag: str, points: Points) -> Summary | None:
        """The layout that draws `main_tag`'s names together, if these points bring a new one."""
        step, names = points.steps[0], points.names
        if step <= self._last_steps.get(names[0], step):
            self._forget_if_rewound()
        self._last_steps[names[0]] = step
        known = self._charted.setdefault(main_tag, {})
        if (before := len(known)) > _MAX_NAMED_LINES:
            return None
        # TensorBoard takes a bracket for the start of the run's name, and then draws nothing.
        known.update({name: None for name in names if "(" not in name})
        if len(known) in (before, 1):
            return None
        tags = [re.escape(name) + "$" for name in known]
        if len(known) > _MAX_NAMED_LINES:  # Names that keep coming would each need a layout.
            tags = [re.escape(main_tag) + "/[^(]*$"]
        data = layouts.summary({layouts.GROUPS: {main_tag: (False, tags)}})
        return Summary(LAYOUT_TAG, step, points.times[0], data)

    def _forget_if_rewound(self) -> None:
        with suppress(OSError):
            if (version := log_version(Path(self._folder))) != self._store_version:
                self._store_version = version
                self._charted.clear()
