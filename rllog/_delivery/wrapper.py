"""The one place where a `Logger` with `log_*` methods of its own becomes a `BatchLogger`."""

from collections.abc import Callable, Mapping, Sequence
from time import monotonic
from typing import Any

from .._backend import BatchLogger, RunInfo
from .._logger import Logger
from .._record_logger import RecordLogger
from .._records.kinds import COMMON_KINDS, Record, Scalars
from .._records.tally import SeriesKey
from .._support.threads import this_thread

_POINTS_PER_BATCH, _LONGEST_BATCH = 512, 0.05


def as_batch_logger(logger: Logger) -> BatchLogger:
    if not isinstance(logger, BatchLogger):
        return _Wrapper(logger, set(COMMON_KINDS), None)
    overridden = {kind for kind in COMMON_KINDS if _overrides(logger, RecordLogger, f"log_{kind}")}
    return _Wrapper(logger, overridden, logger) if overridden else logger


def _overrides(logger: Logger, base: type, method: str) -> bool:
    return getattr(getattr(logger, method), "__func__", None) is not getattr(base, method)


class _Wrapper(BatchLogger):
    """Turns records back into the calls that made them, for the kinds in `by_method`.

    `native` is the logger again if it is a `BatchLogger`, such as a subclass of a built-in adapter.
    It then does all the rest itself.
    """

    def __init__(self, logger: Logger, by_method: set[str], native: BatchLogger | None) -> None:
        self._logger, self._by_method, self._native = logger, by_method, native
        self._wants_models = "graph" in by_method and _overrides(logger, Logger, "log_graph")
        self._buffers = _overrides(logger, Logger, "flush")
        self._skips_repeated_steps = self._starts_from_nothing = native is not None
        if native:
            self._mutex, self.kinds = native._mutex, {*native.kinds, *by_method}
            for name in ("max_batch", "local", "flush_when_idle", "catches_up", "destination"):
                setattr(self, name, getattr(native, name))
        if "scalar" in by_method:
            self._goes_point_by_point, self.max_batch = True, _POINTS_PER_BATCH
        self._emptied = False
        self._next_error: BaseException | None = None

    def _write_some(self, record: Record) -> int:
        """Scalars stop short at an error, which the next call raises, and when they take long."""
        if not (isinstance(record, Scalars) and self._goes_point_by_point):
            return super()._write_some(record)
        error, self._next_error = self._next_error, None
        if error:
            raise error
        log, thread, deadline = self._logger.log_scalar, this_thread, monotonic() + _LONGEST_BATCH
        try:
            for name, step, value, thread.wall_time in record:
                log(name, value, step)
                self._points_in_hand += 1
                if monotonic() > deadline:
                    break
        except BaseException as failure:
            if not self._points_in_hand:
                raise
            self._next_error = failure
        finally:
            thread.wall_time = None
        taken, self._points_in_hand = self._points_in_hand, 0
        return taken

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            if self._native and record.kind not in self._by_method:
                self._native._write_some(record)
                continue
            this_thread.wall_time = record.wall_time
            try:
                record._log_to(self._logger)
            finally:
                this_thread.wall_time = None

    def flush(self) -> None:
        self._logger.flush()

    def unconfirmed(self) -> int | None:
        if self._native:
            count: int | None = self._native.unconfirmed()
            return count
        return None if self._buffers else 0

    def position(self) -> Mapping[SeriesKey, int] | None:
        # An override may rename, add or leave out records, so only an empty count can be believed.
        emptied, self._emptied = self._emptied, False
        return {} if emptied or (self._native and self._native.position() == {}) else None

    def keep_first(self, counts: Mapping[SeriesKey, int]) -> bool:
        self._emptied = self._native is not None and bool(self._native.keep_first({}))
        return self._emptied

    def rewind(self, step: Any) -> None:
        self._logger.rewind(step)

    def prepare(self, record: Record) -> Callable[[], object] | None:
        direct = record.kind not in self._by_method
        return self._native.prepare(record) if self._native and direct else None

    @property
    def _can_rewind(self) -> bool:
        if self._native:
            return self._native._can_rewind
        return _overrides(self._logger, Logger, "rewind")

    def _lacks(self, what: str) -> None:
        self._logger._lacks(what)

    def _begin(self, run: RunInfo) -> None:
        if self._native:
            self._native._begin(run)

    def _end(self, status: str) -> None:
        self._native._end(status) if self._native else self._logger.close()
