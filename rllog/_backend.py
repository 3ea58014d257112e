"""`BatchLogger`: the interface of a backend that takes records in batches."""

import math
import os
import threading
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from types import MappingProxyType
from typing import Any, NoReturn, TypeVar

from ._disk.layout import check_exp_name
from ._inputs.drafts import Draft, Ledger
from ._logger import Logger
from ._record_logger import RecordLogger
from ._records.kinds import COMMON_KINDS, Hparams, Record
from ._support.messages import explain
from ._support.process import PerProcess
from ._support.threads import this_thread

DATA_STATUSES = (400, 413, 415, 422)
"""The HTTP answers that find fault with what was sent."""

_Self = TypeVar("_Self", bound="BatchLogger")


@dataclass
class RunInfo:
    """What a `BatchLogger` is told, in `open`, of the run that it writes.

    Attributes:
        id: 16 random hex digits, which stay the same when the run is resumed or moved. A copy that
            is resumed under another name gets its own.
        name: The run's `exp_name`.
        folder: The run's own folder.
        resumed: Whether the run was begun earlier, so that the backend may have part of it.
        has_store: Whether the run keeps its CSV store, from which a backend can be refilled.
        logger: The run itself. What the backend logs to it goes to all of the run's backends.
    """

    id: str
    name: str
    folder: Path
    resumed: bool
    has_store: bool
    logger: Logger
    _is_refilling: bool = field(default=False, init=False, repr=False)
    """True while the backend is being refilled, and so has only the start of the run."""
    _stored_series: Collection[tuple[str, str]] = field(default=(), init=False, repr=False)
    """The kind and name of each series that the store had when the backend was opened."""


class Refused(Exception):
    """Raised by a backend for what it will never take, so that rllog counts it and goes on.

    Args:
        message: Why. The user sees it in a warning.
        count: How many records were refused, if the backend has kept the others. Without it, none
            were kept, and rllog tries a block of scalars again in parts to find the bad points.
        final: The backend can take nothing more, as with a wrong key. rllog closes it, and a
            resume or `rllog sync` sends the rest.
    """

    def __init__(self, message: str, *, count: int | None = None, final: bool = False) -> None:
        super().__init__(message)
        self.count, self.final = count, final


def reason_of(error: BaseException) -> str:
    """An error's text for a warning. A refusal is worded for users, so its class is left out."""
    return str(error) if isinstance(error, Refused) else explain(error)


class BatchLogger(RecordLogger):
    """The base of a backend that takes many values at once, as one that talks to a server should.

    Define `write`; the other methods are optional. Under `set_adapter` it is built, called and
    closed on one thread. `Refused` skips a record for good, and after any other error rllog tries
    again. Built directly, it takes the usual `log_*` calls, and writes and flushes each before it
    returns.

    Args:
        exp_name: The run's name.
        log_dir: The folder that holds runs.

    Attributes:
        kinds: The kinds of record that it takes: all but "summary" by default. Each other kind
            gets one warning.
        max_batch: The most points that one `Scalars` record may have. The default is 8,192.
        local: Whether it writes files on this machine. It is then flushed within moments instead
            of once a second, and the run's `flush()` and `close()` raise if it is failing.
        flush_when_idle: Whether `flush` is to be called even while nothing is logged.
        catches_up: False for a live display, which wants only what is logged from now on.
        destination: The constructor's options that say where it sends. They are stored, so never
            include a credential. rllog counts what each destination has been sent, and
            `rllog sync` builds the backend again from them. A `group` or `tags` among them only
            labels the run, and may change.
    """

    kinds: Collection[str] = COMMON_KINDS
    max_batch: int = 8192
    local: bool = False
    flush_when_idle: bool = False
    catches_up: bool = True
    destination: Mapping[str, Any] = MappingProxyType({})

    _mutexes: PerProcess[threading.RLock]
    _last_steps: dict[tuple[str, str], int]
    _run_info: RunInfo | None = None
    _last_hparams: Hparams | None = None
    _final_status = "finished"
    _closing_seconds = math.inf
    """How long it is sent its backlog once the run is closed, if `rllog sync` can send the rest."""
    _can_supersede = False
    """Whether it is a tracker with a run of its own, which `open` can replace by another."""

    def __new__(cls: type[_Self], *arguments: Any, **options: Any) -> _Self:
        self = super().__new__(cls)  # A subclass may not call __init__.
        self._mutexes, self._last_steps = PerProcess(threading.RLock), {}
        return self

    def __init__(self, exp_name: str, log_dir: str | os.PathLike[str] = "logs") -> None:
        super().__init__(check_exp_name(exp_name), log_dir)

    def open(self, run: RunInfo) -> None:
        """Get ready for the first `write`. Connect here: unless `local`, training does not wait.

        It is called again, with `run.resumed` set, while errors other than `OSError` keep coming
        and nothing is buffered: a database's connection does not outlive a restart.

        Args:
            run: The run's id, name and folder, and whether it is being resumed.
        """

    @abstractmethod
    def write(self, records: Sequence[Record]) -> None:
        """Store or send records, or buffer them until `flush`.

        Take all of them, or raise having taken none, so that trying again doubles nothing.

        Args:
            records: Of the types in `rllog.records`. Those of one kind and name come in order.
        """

    def flush(self) -> None:
        """Deliver what `write` has buffered. Only then does it count as delivered.

        Keep the buffer if this raises anything but `Refused`, as it is called again.
        """

    def finish(self, status: str) -> None:
        """End the backend's part in the run. It is called last, after a flush, and only once.

        Args:
            status: "finished" or "failed". "running" if the run goes on without this backend, as
                when `rllog sync` ends.
        """

    def unconfirmed(self) -> int | None:
        """Say how many of the latest records could still be lost.

        Override it if records are not yet safe when `flush` returns.

        Returns:
            That number, with each scalar point as one. None means all since the last flush.
        """
        return 0 if type(self).flush is BatchLogger.flush else None

    def position(self) -> Mapping[tuple[str, str], int] | None:
        """Say how much of the run the backend holds, so that nothing is sent twice after a kill.

        Returns:
            The number of records by `(kind, name)`, such as `{("scalar", "loss"): 1200}`, without
            hparams. Or None: rllog then keeps count, and a kill may double the last second.
        """
        return None

    def keep_first(self, counts: Mapping[tuple[str, str], int]) -> bool:
        """Take back records by count, when the run goes back to a checkpoint.

        A backend that can only delete by step overrides `rewind` instead.

        Args:
            counts: How many of its first records to keep, by `(kind, name)`. Keep none of one that
                is not listed. You may keep fewer, if `position` then says so.

        Returns:
            True if it has done so. False, the default, means that it can't.
        """
        return False

    def rewind(self, step: Any) -> None:
        """Take back every point after `step`. Unless you override this, it only warns."""
        self._warn_once(
            "rewind",
            f"rllog: {type(self).__name__} can't take points back, so it keeps those it has. It is "
            f"sent each name again once the steps pass them. `rllog replay` makes an exact copy.",
        )

    def prepare(self, record: Record) -> Callable[[], object] | None:
        """Move slow work on a record, such as encoding a video, to another thread.

        Records of other kinds go on being written meanwhile.

        Args:
            record: A video or another large record, which `write` is about to get.

        Returns:
            A function to call before that, such as `record.as_file`, or None.
        """
        return None

    def last_step(self, kind: str, name: str) -> int | None:
        """Say where a direct call with `step=None` counts on from.

        Args:
            kind: Such as "scalar" or "video".
            name: What it was logged as.

        Returns:
            The last step that the backend holds of that kind and name, or None if it has none.
        """
        return self._last_steps.get((kind, name))

    def report_progress(self) -> None:
        """Call this during long work, such as an upload, so that it is not taken for a hang."""
        this_thread.pulse.beat()

    def close(self) -> None:
        """Flush and finish. Logging to it afterwards is an error."""
        with self._mutex:
            if self._run_info and not self._is_closed:
                self.flush()
                self.finish(self._final_status)
            self._stop_accepting()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error and not (isinstance(error, SystemExit) and not error.code):
            self._final_status = "failed"
        self.close()

    def log_metrics(self, mapping: Any, step: Any = None, *, strict: bool = True) -> None:
        if type(self).log_scalar is RecordLogger.log_scalar:
            super().log_metrics(mapping, step, strict=strict)
        else:
            Logger.log_metrics(self, mapping, step, strict=strict)

    def __init_subclass__(cls, **keywords: Any) -> None:
        # A user may call these from any thread, while a run's thread is in `write`.
        super().__init_subclass__(**keywords)
        for name in {"flush", "rewind"}.intersection(vars(cls)):
            setattr(cls, name, _one_at_a_time(getattr(cls, name)))

    @property
    def _mutex(self) -> threading.RLock:
        return self._mutexes.get()

    def _mark_superseded(self, successor_id: str) -> None:
        """Say in the tracker that its run is replaced. `open` is called next, with the new id."""
        raise NotImplementedError

    def _begin(self, run: RunInfo) -> None:
        self._is_closed = False
        self.open(run)
        self._run_info = run

    def _end(self, status: str) -> None:
        self._final_status = status
        self.close()

    def _before_use(self) -> None:
        with self._mutex:
            if not (self._run_info or self._is_closed):
                self._begin(
                    RunInfo(os.urandom(8).hex(), self.exp_name, self.log_dir, False, False, self)
                )

    def _submit(self, draft: Draft) -> None:
        if self._is_closed:
            raise ValueError(f"{self!r} is closed.")
        with self._mutex:
            self._before_use()
            ledger = Ledger(hparams=self._last_hparams, recall=self.last_step)
            record, self._last_hparams = ledger.complete(draft), ledger.hparams
            if record._count and record.kind not in self.kinds:
                self._lacks_kind_of(record)
            elif record._count:
                for part in record._parts(self.max_batch):
                    self.write([part])
                self._last_steps.update(record._tally.last_steps)
            if this_thread.wall_time is None:  # Under a run, the run flushes.
                self.flush()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"A {type(self).__name__} can't be pickled. Pass workers the Run from set_adapter."
        )


def _one_at_a_time(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def locked(self: BatchLogger, *arguments: Any, **keywords: Any) -> Any:
        with self._mutex:
            return method(self, *arguments, **keywords)

    return locked
