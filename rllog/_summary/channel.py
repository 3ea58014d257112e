"""The way from a writer's methods to its logger, and all that a writer remembers."""

import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._inputs.drafts import Draft
from .._inputs.scalars import to_name, to_step, to_wall_time
from .._record_logger import RecordLogger
from .arguments import RecordHeader, from_text, naming_the_call, raising_as_torch_does
from .scalar_groups import ScalarGroups


@dataclass(eq=False)
class Channel:
    """A writer's private state and helpers, kept apart so that a subclass may use any name."""

    logger: Callable[[], RecordLogger]
    """Gives the logger, opened again if need be."""
    folder: str
    keeps_logger: bool = True
    """Whether `logger` gives the same one for as long as that is open."""
    owns_config: bool = False
    """Whether all of the run's config came through `add_hparams`."""
    is_open: Callable[[], bool] | None = None
    """Tells whether the writer is open, if it can be closed at all."""
    default_step: int | None = None
    default_time: float | None = None
    default_bins: Any = None
    quick_logger: RecordLogger | None = field(default=None, init=False)
    """Where `add_scalar` can go without asking `logger`."""

    def __post_init__(self) -> None:
        self.folder = os.fspath(self.folder)
        self.groups = ScalarGroups(self.folder)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"quick_logger": None, "groups": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def has_step(self, global_step: Any) -> bool:
        return global_step is not None or self.default_step is not None

    def step(self, global_step: Any) -> Any:
        """A call's step. As in torch, a fraction is cut off."""
        if global_step is None:
            return self.default_step or 0
        step = from_text(global_step)
        return int(step) if isinstance(step, float | np.floating) and np.isfinite(step) else step

    def time(self, walltime: float | None) -> float:
        """A call's wall time."""
        if walltime is not None:
            return to_wall_time(walltime)
        return time.time() if self.default_time is None else self.default_time

    def add(self, make: Callable[..., Draft], *given: Any) -> None:
        """Log what `make(*given)` gives."""
        logger = self.logger()
        if logger._enabled():
            with raising_as_torch_does():
                draft = make(*given)
            logger._submit(draft)

    def add_all(
        self,
        method: str,
        call: tuple[object, Any, float | None],
        make: Callable[..., Iterable[Draft]],
        *given: Any,
    ) -> None:
        """Log what `make(header, notice, *given)` gives. `call` is the tag, step and time."""
        logger, (tag, step, walltime) = self.logger(), call
        if logger._enabled():
            with raising_as_torch_does(), naming_the_call(method, tag):
                name, step = to_name(tag), to_step(self.step(step))
                header = RecordHeader(name, step, self.time(walltime))
                drafts = list(make(header, logger._notice(method, name), *given))
            for draft in drafts:
                logger._submit(draft)
