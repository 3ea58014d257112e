"""What a lane needs of a backend, and the three kinds of logger that it is made from."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from time import monotonic
from typing import Any, Protocol

from .._backend import BatchLogger, RunInfo
from .._logger import Logger
from .._record_logger import RecordLogger
from .._records.kinds import COMMON_KINDS, Record, Scalars
from .._records.tally import SeriesKey
from .._store.format import Status
from .._support.threads import this_thread

POINTS_PER_CALL = 512
"""For a backend that goes point by point."""
_LONGEST_BATCH = 0.05


class Backend(Protocol):
    """A logger as delivery sees it. What has no docstring is as in `BatchLogger`."""

    logger: Logger
    """The logger before it was wrapped."""
    goes_point_by_point: bool
    """Whether each scalar is a call of its own, so that an error is about only one."""
    wants_models: bool
    """Whether `log_graph` hands it the model itself."""
    can_rewind: bool
    is_batch_logger: bool
    """Then it has nothing unless its position says so, and is never sent a step twice."""
    traits: "BatchLogger | type[BatchLogger]"
    """Whose `local`, `destination` and so on hold for it."""
    is_built_in: bool = False
    """Whether it is or extends one of rllog's adapters, which reconnect by themselves."""
    is_own_writer: bool = False
    """Whether it is rllog's own code for files or the console, whose outages are all OSErrors."""

    def locked(self) -> AbstractContextManager[Any]:
        """For each call, where the user's own threads may call the logger too."""
        return nullcontext()

    def takes(self, kind: str) -> bool:
        return kind in self.traits.kinds

    def write(self, record: Record) -> int:
        """Write the record, or its first points, and return how many that was."""

    def delivered_in_call(self) -> int:
        """How many points a `write` that has not returned yet has delivered."""
        return 0

    def open(self, run: RunInfo) -> None:
        return None

    def mark_superseded(self, successor_id: str) -> None:
        return None

    def prepare(self, record: Record) -> Callable[[], object] | None:
        return None

    def position(self) -> Mapping[SeriesKey, int] | None:
        return None

    def keep_first(self, counts: Mapping[SeriesKey, int]) -> bool:
        return False

    def unconfirmed(self) -> int | None: ...
    def finish(self, status: Status) -> None: ...


def as_backend(logger: Logger) -> Backend:
    if not isinstance(logger, BatchLogger):
        return FourMethodBackend(logger)
    overridden = {kind for kind in COMMON_KINDS if _overrides(logger, RecordLogger, f"log_{kind}")}
    return OverriddenBackend(logger, overridden) if overridden else BatchBackend(logger)


def _is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("rllog.adapters.")


def _overrides(logger: Logger, base: type, method: str) -> bool:
    return getattr(getattr(logger, method), "__func__", None) is not getattr(base, method)


class BatchBackend(Backend):
    """A `BatchLogger`, which takes records as they are."""

    logger: BatchLogger
    goes_point_by_point = wants_models = False
    is_batch_logger = True

    def __init__(self, logger: BatchLogger) -> None:
        self.logger = self.traits = logger
        self.can_rewind = type(logger).rewind is not BatchLogger.rewind
        self.is_built_in = any(map(_is_built_in, type(logger).__mro__))
        self.is_own_writer = _is_built_in(type(logger)) and (logger.local or not logger.catches_up)

    def locked(self) -> AbstractContextManager[Any]:
        return self.logger._mutex

    def write(self, record: Record) -> int:
        self.logger.write([record])
        return record._count

    def open(self, run: RunInfo) -> None:
        self.logger._begin(run)

    def mark_superseded(self, successor_id: str) -> None:
        self.logger._mark_superseded(successor_id)
        old, run = vars(self.logger).pop("_experiment", None), self.logger._run_info
        if run and vars(run.logger).get("_experiment") is old:
            vars(run.logger).pop("_experiment", None)

    def prepare(self, record: Record) -> Callable[[], object] | None:
        return self.logger.prepare(record)

    def unconfirmed(self) -> int | None:
        return self.logger.unconfirmed()

    def position(self) -> Mapping[SeriesKey, int] | None:
        return self.logger.position()

    def keep_first(self, counts: Mapping[SeriesKey, int]) -> bool:
        return self.logger.keep_first(counts)

    def finish(self, status: Status) -> None:
        self.logger._end(status.value)


class OverriddenBackend(BatchBackend):
    """A `BatchLogger`, such as a built-in adapter, with `log_*` methods of a subclass's own."""

    def __init__(self, logger: BatchLogger, overridden_kinds: set[str]) -> None:
        super().__init__(logger)
        self._overridden, self._calls = overridden_kinds, _LogCalls(logger)
        self.goes_point_by_point = "scalar" in overridden_kinds
        self.wants_models = "graph" in overridden_kinds
        self._emptied = False

    def takes(self, kind: str) -> bool:
        return kind in self._overridden or super().takes(kind)

    def write(self, record: Record) -> int:
        return (
            self._calls.make(record) if record.kind in self._overridden else super().write(record)
        )

    def delivered_in_call(self) -> int:
        made = self._calls.made_so_far
        return made if made and self.unconfirmed() == 0 else 0

    def prepare(self, record: Record) -> Callable[[], object] | None:
        return None if record.kind in self._overridden else super().prepare(record)

    def position(self) -> Mapping[SeriesKey, int] | None:
        # An override may rename, add or leave out records, so only an empty count can be believed.
        emptied, self._emptied = self._emptied, False
        return {} if emptied or super().position() == {} else None

    def keep_first(self, counts: Mapping[SeriesKey, int]) -> bool:
        self._emptied = bool(super().keep_first({}))
        return self._emptied


class FourMethodBackend(Backend):
    """A plain `Logger`, which is given the log calls again."""

    goes_point_by_point, is_batch_logger, traits = True, False, BatchLogger

    def __init__(self, logger: Logger) -> None:
        self.logger, self._calls = logger, _LogCalls(logger)
        self.wants_models = _overrides(logger, Logger, "log_graph")
        self.can_rewind = _overrides(logger, Logger, "rewind")
        self._buffers = _overrides(logger, Logger, "flush")

    def write(self, record: Record) -> int:
        return self._calls.make(record)

    def delivered_in_call(self) -> int:
        return 0 if self._buffers else self._calls.made_so_far

    def unconfirmed(self) -> int | None:
        return None if self._buffers else 0

    def finish(self, status: Status) -> None:
        self.logger.close()


class _LogCalls:
    """Turns records back into the `log_*` calls that made them."""

    def __init__(self, logger: Logger) -> None:
        self._logger = logger
        self.made_so_far = 0
        """How many points of the block in hand the logger has taken."""
        self._next_error: BaseException | None = None

    def make(self, record: Record) -> int:
        """Log the record, or its first points, and return how many that was."""
        try:
            if isinstance(record, Scalars):
                return self._log_points(record)
            this_thread.wall_time = record.wall_time
            record._log_to(self._logger)
            return 1
        finally:
            this_thread.wall_time = None

    def _log_points(self, block: Scalars) -> int:
        """It stops short when it takes long, and at an error, which the next call raises."""
        error, self._next_error = self._next_error, None
        if error:
            raise error
        log, thread, deadline = self._logger.log_scalar, this_thread, monotonic() + _LONGEST_BATCH
        try:
            for name, step, value, thread.wall_time in block:
                log(name, value, step)
                self.made_so_far += 1
                if monotonic() > deadline:
                    break
        except BaseException as failure:
            if not self.made_so_far:
                raise
            self._next_error = failure
        taken, self.made_so_far = self.made_so_far, 0
        return taken
