"""`Run`: the logger that `set_adapter` returns, in its owner and in workers."""

import os
import sys
import weakref
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import Any

from .._delivery.waiting import check_timeout
from .._delivery.workers import codec
from .._delivery.workers.link import Link
from .._inputs.drafts import Draft
from .._inputs.scalars import to_step
from .._logger import Logger
from .._store.format import LogState, RewindPlan
from .._store.run_file import Failure
from .._support.process import Switch, at_fork
from . import shutdown
from .checkpoints.saving import check_model, load, save
from .ending import failure, if_fatal
from .owner import Owner, Settings
from .quick_calls import QuickCalls
from .states import plan_from_state

open_runs: list["Run"] = []
"""Oldest first."""

_by_token: "weakref.WeakValueDictionary[str, Run]" = weakref.WeakValueDictionary()
_resumed: "weakref.WeakValueDictionary[Path, Run]" = weakref.WeakValueDictionary()
"""By folder: the runs that this process has continued, which old pickles' handles log to."""
# A forked child keeps these alive, so that no backend's finalizer flushes the parent's buffers.
_inherited_owners: list[Owner] = []


class Run(QuickCalls):
    """One training run, which sends what you log to all of its backends. `set_adapter` opens one.

    A log call checks and copies its arguments, and returns; the backends work in the background,
    and their failures never raise from it. Threads can share a run. A worker process that inherits
    or unpickles it gets a handle, which logs through the process that opened the run.

    Attributes:
        exp_name: The name that the run got, which may be `exp_name_2` and so on.
        log_dir: The run's own folder.
    """

    # In the process that opened it a run has an owner, and in a worker a link. It has neither on
    # a rank that does not write, nor while logging has been off since before it was opened.

    def __init__(self, exp_name: str, log_dir: Path, token: str = "") -> None:
        self.exp_name, self.log_dir = exp_name, log_dir
        self._token = token or os.urandom(8).hex()
        self._settings: Settings | None = None
        self._owner = None
        self._link: Link | None = None
        self._address = ""
        self._background = True
        self._in_worker = self._unpickled = self._is_opening = False
        self._knows_folder = True
        self._saved = False
        self._intake = []
        self._fast_names = {}
        _by_token[self._token] = self

    @classmethod
    def _open(cls, settings: Settings, writes: bool) -> "Run":
        run = cls(settings.folder.relative_to(settings.log_dir).as_posix(), settings.folder)
        run._background = settings.background
        run._settings = settings if writes else None
        run._knows_folder = writes or settings.resume
        if Switch.on:
            run._start()
        if settings.resume or settings.shared:
            _resumed[run.log_dir] = run
        open_runs.append(run)
        return run

    def _start(self) -> Owner | None:
        if self._settings and not self._is_closed:
            try:
                self._is_opening = True
                self._owner = Owner(self._settings, self, self._intake, self._fast_names)
            finally:
                self._is_opening = False
            self.exp_name, self.log_dir = self._owner.exp_name, self._owner.folder
            self._address, self._settings = self._owner.pump.address, None
        return self._owner

    def _submit(self, draft: Draft) -> None:
        self._check_open()
        is_opening = self._is_opening  # Read first, as it ends when there is an owner.
        if self._owner:
            self._owner.submit(draft)
        elif is_opening:  # A backend logs from its `open`.
            self._intake.append(draft)
        elif successor := self._successor():
            successor._submit(draft)
        elif self._link and draft._count:
            self._link.send(codec.encode(draft), draft._count)

    def _successor(self) -> "Run | None":
        """For a handle out of a checkpoint: the same run, as this process has resumed it."""
        run = _resumed.get(self.log_dir) if self._unpickled and _resumed else None
        return None if run is None or run._is_closed else run

    def flush(self, timeout: float | None = None) -> None:
        """Wait until the backends have all that was logged, by workers too.

        Args:
            timeout: The most seconds to wait. None waits for as long as a backend makes progress,
                and 10 seconds for one that does not.

        Raises:
            OSError: The local files could not be written.
        """
        check_timeout(timeout)
        if self._owner:
            self._owner.flush(timeout)
        elif successor := self._successor():
            successor.flush(timeout)
        elif self._link:
            self._link.flush(timeout)

    def close(self, timeout: float | None = None) -> None:
        """End the run: flush, close the backends, and warn of anything that was not delivered.

        It also happens at exit. In a worker it does nothing.

        Args:
            timeout: As in `flush`.
        """
        check_timeout(timeout)
        if self._owner and not self._is_closed and (in_flight := sys.exc_info()[1]):
            if_fatal(in_flight, self._owner.note_late_failure)
        self._end(timeout, None)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.close()
        else:
            shutdown.quietly(self._end, None, failure(error))

    def _end(self, timeout: float | None, failure: Failure | None) -> None:
        if self._owner:
            self._owner.close(timeout, failure)
        elif not self._in_worker:
            self._stop_accepting()

    def _stop_accepting(self) -> None:
        super()._stop_accepting()
        self._fast_names.clear()
        if self in open_runs:
            open_runs.remove(self)

    def _check_open(self) -> None:
        if self._is_closed:
            raise ValueError(f"{self!r} is closed. Open it again with set_adapter(resume=True).")

    @property
    def adapters(self) -> dict[str, Logger]:
        """The backends by name. Empty in a process that does not write."""
        return self._owner.adapters() if self._owner else {}

    def _create_experiment(self) -> Any:
        owner = self._owner or self._writer("experiment")
        return owner.experiment() if owner and owner.adapters() else None

    def state_dict(self) -> dict[str, Any]:
        """Mark this moment of the log, so that `load_state_dict` can go back to it.

        Returns:
            A small dict of plain JSON values, to keep in your own checkpoint.
        """
        owner = self._writer("state_dict")
        if owner is None:
            return LogState({}).to_json()
        _, lane = owner.history.require_store("state_dict")
        owner.check_folder()
        flushed = not owner.settle([lane], None)
        return LogState(owner.history.counts(flushed), owner.file.restarts).to_json()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Put the log back to an earlier moment. What came later moves to `abandoned/`.

        Args:
            state: What `state_dict` returned at that moment.
        """
        plan_from_state(state, 0)  # Every rank checks it.
        if owner := self._rewinder("load_state_dict"):
            owner.rewind(plan_from_state(state, owner.file.restarts))

    def rewind(self, step: Any) -> None:
        """Take back every point after `step`. These move to `abandoned/` in the run's folder."""
        last = to_step(step)
        if owner := self._rewinder("rewind"):
            owner.rewind(RewindPlan(step=last, last_checkpoint=last))

    def _rewinder(self, method: str) -> Owner | None:
        if owner := self._writer(method):
            owner.history.require_store(method)
            owner.check_folder()
        return owner

    def save_model(self, model: Any, step: Any, keep: int | None = None) -> Path | None:
        """Save a checkpoint in the run's folder, together with this moment of the log.

        Args:
            model: A torch module, or a dict of modules, optimizers, tensors, NumPy arrays and
                plain values.
            step: The step that the checkpoint is known by.
            keep: Delete all but this many of the latest checkpoints. None keeps all.

        Returns:
            The file, or None on a rank that does not write.
        """
        check_model(model, "save_model")
        if keep is not None and (keep := to_step(keep, "keep")) < 1:
            raise ValueError(f"save_model: keep is {keep}. Pass 1 or more, or None.")
        whole_step, owner = to_step(step), self._writer("save_model")
        self._saved = True
        if owner is None:
            return None
        state = self.state_dict() if owner.fanout.store else None
        return save(self.log_dir, model, whole_step, state, keep)

    def load_model(self, model: Any, step: Any = None, rewind: bool = True) -> int | None:
        """Load a checkpoint into `model`, and put the log back to the moment it was saved.

        Args:
            model: The same kind of thing that `save_model` was given. It is filled in place.
            step: Which checkpoint. None means the latest.
            rewind: False leaves the log as it is, as evaluation needs.

        Returns:
            The checkpoint's step, or None if there is none. Training then starts over, and so
            does the log.
        """
        check_model(model, "load_model")
        if not Switch.on and self._settings and not self._settings.resume:
            return None  # It has no folder yet.
        rewinds = rewind and Switch.on
        owner = self._writer("load_model(rewind=True)") if rewinds else None
        if not self._knows_folder:
            if self._saved:
                raise RuntimeError("On ranks other than 0, load_model needs resume=True.")
            return None
        loaded = load(self.log_dir, model, None if step is None else to_step(step))
        if owner:
            if loaded and not owner.fanout.store:
                self._warn_once("rewind", "rllog: with csv_copy=False the log can't be rewound.")
            elif loaded:
                saved_at, state = loaded
                owner.check_folder()
                plan = (
                    plan_from_state(state, owner.file.restarts)
                    if state
                    else RewindPlan(step=saved_at)
                )
                plan.last_checkpoint = saved_at
                owner.rewind(plan)
            elif owner.history.inherited and step is None:
                owner.rewind(owner.history.starting_over())
        return loaded[0] if loaded else None

    def _writer(self, method: str) -> Owner | None:
        """None on a rank that does not write."""
        if successor := self._successor():
            return successor._writer(method)
        if self._in_worker:
            raise RuntimeError(
                f"{method} works in the process that opened the run, not in workers."
            )
        self._check_open()
        return self._start()

    def _expect_workers(self) -> None:
        if self._owner:
            self._owner.pump.expect_workers()

    def _become_worker(self, address: str) -> None:
        if self._owner:
            _inherited_owners.append(self._owner)
        self._owner = self._settings = None
        self._intake, self._fast_names = [], {}
        self._in_worker, self._address = True, address
        self._link = Link(address, not self._background, self.log_dir) if address else None
        self.__dict__.pop("_experiment", None)

    def _repr_html_(self) -> str:
        """How a notebook shows the run."""
        from ..analysis._notebook import folder_html

        if self._owner and not self._is_closed:
            self._owner.await_store(1.0)
        return folder_html(self.log_dir, self.exp_name)

    def __reduce__(self) -> tuple[Any, ...]:
        if successor := self._successor():
            return successor.__reduce__()
        self._expect_workers()
        return _handle, (self._token, self._address, self.exp_name, self.log_dir, self._background)


def _handle(token: str, address: str, exp_name: str, log_dir: Path, background: bool) -> Run:
    """One object per run and process, so that all the tasks of a pool's worker share a link."""
    run = _by_token.get(token)
    if (
        run is None
        or run._address != address
        or (run._is_closed and _resumed.get(log_dir, run) is not run)
    ):
        run = Run(exp_name, log_dir, token)
        run._background, run._unpickled = background, True
        run._become_worker(address)
        # A long-lived worker must not collect a connection for every run that it has served.
        # And a handle from an old pickle must not displace a run that this process has opened.
        open_runs[:] = [run, *(other for other in open_runs if not other._in_worker)]
    return run


def _before_fork() -> None:
    for run in list(open_runs):
        run._expect_workers()


def _after_fork() -> None:
    for run in list(_by_token.values()):
        run._become_worker(run._address)


at_fork(before=_before_fork, after_in_child=_after_fork)
