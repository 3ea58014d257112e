"""What all of a writer's methods share: the logger, and the step and time of a call."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from .._inputs.drafts import Draft
from .._inputs.pixels import Notice
from .._inputs.scalars import to_name, to_step, to_wall_time
from .._record_logger import RecordLogger
from .._records.kinds import Summary
from .errors import as_peers_raise, blaming

_Self = TypeVar("_Self", bound="WriterBase")

Head = tuple[str, int, float]
"""A record's name, step and wall time."""


class WriterBase:
    """Turns a writer's calls into records of a logger."""

    # Users subclass the writer, so no private name is one that they might choose, as `_step` is.
    # Defaults live here, since a writer out of an old pickle has only `_logger` and `_folder`.
    _quick_logger: RecordLogger | None = None
    """Where `add_scalar` can go without asking `_logger`."""
    _default_step: Any = None
    _default_time: float | None = None

    def __init__(self, logger: Callable[[], RecordLogger], folder: str | Path) -> None:
        self._logger = logger
        self._folder = folder

    def get_logdir(self) -> str:
        """The folder that is written to."""
        return os.fspath(self._folder)

    @contextmanager
    def use_metadata(
        self: _Self, *, global_step: Any = None, walltime: float | None = None
    ) -> Iterator[_Self]:
        """In a `with` block, give a step and a time to the calls that have none of their own.

        Args:
            global_step: The step.
            walltime: Seconds since 1970.

        Returns:
            A context manager that gives the writer.
        """
        before = self._default_step, self._default_time
        step = before[0] if global_step is None else to_step(self._step_of_call(global_step))
        moment = before[1] if walltime is None else to_wall_time(walltime)
        self._default_step, self._default_time, self._quick_logger = step, moment, None
        try:
            yield self
        finally:
            self._default_step, self._default_time = before

    def flush(self) -> None:
        """Wait until all that was added has been written."""
        self._logger().flush()

    def close(self) -> None:
        """Only flushes: the logger belongs to whoever made it."""
        self.flush()

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_quick_logger"}

    def _step_of_call(self, global_step: Any) -> Any:
        if global_step is None:
            return self._default_step or 0
        if isinstance(global_step, float | np.floating) and np.isfinite(global_step):
            return int(global_step)
        return global_step

    def _time_of_call(self, walltime: float | None) -> float:
        if walltime is not None:
            return to_wall_time(walltime)
        return time.time() if self._default_time is None else self._default_time

    def _add(self, make: Callable[..., Draft], *arguments: Any) -> None:
        logger = self._logger()
        if logger._enabled():
            with as_peers_raise():
                draft = make(*arguments)
            logger._submit(draft)

    def _add_all(
        self,
        method: str,
        call: tuple[object, Any, float | None],
        make: Callable[..., Iterable[Draft]],
        *arguments: Any,
    ) -> None:
        """Log what `make(head, notice, *arguments)` gives. `call` has the tag, step and time."""
        logger, (tag, step, walltime) = self._logger(), call
        if logger._enabled():
            with as_peers_raise(), blaming(method, tag):
                head = to_name(tag), to_step(self._step_of_call(step)), self._time_of_call(walltime)
                notice: Notice = logger._notice(method, head[0])
                drafts = list(make(head, notice, *arguments))
            for draft in drafts:
                logger._submit(draft)


def summary_record(head: Head, data: bytes, name: str | None = None) -> Summary:
    return Summary(to_name(name or head[0]), *head[1:], data)
