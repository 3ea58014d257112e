"""The process that writes a run: opening it, rewinding it, flushing it and closing it."""

import signal
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from .._backend import RunInfo
from .._bucket import uploading
from .._bucket.places import Area, is_in
from .._config.secrets import in_config
from .._delivery.backlog import CatchUp, Job
from .._delivery.fanout import Fanout, Gate
from .._delivery.lane import DISK_PATIENCE, Lane, LaneSetup
from .._delivery.pump import Pump
from .._delivery.starting_points import Opening
from .._delivery.waiting import (
    Progress,
    give_up_on,
    local_failure,
    report_losses,
    wait_for,
    wait_with_progress,
)
from .._disk.layout import check_exp_name
from .._inputs.drafts import Draft
from .._inputs.shapes import Shape
from .._logger import Logger
from .._record_logger import RecordLogger
from .._records.kinds import Graph, Hparams, Record
from .._records.tally import PREFIX, Tally
from .._registry import Choice, find_adapter
from .._store.attempts import CRASH, Failure
from .._store.folder import RunFolder
from .._store.format import LogState, RewindPlan, Status
from .._store.store import StoreState
from .._support.latch import Latch
from .._support.messages import explain, plural, warn
from .._support.threads import Background, this_thread
from ..adapters.csv import CSVLogger
from .capture import Captures
from .ending import Ending, interrupted_at
from .hooks import hooks
from .resuming import Loaded, Resumer
from .roles import Role, Settings

_RUN_FILE_GRACE, _LAST_UPLOAD_GRACE = 1.0, 2.0
_NEW = Opening()


class Owner(Role, Gate):
    """The role of the process that writes a run. It holds the folder, the lanes and the pump."""

    def __init__(
        self,
        settings: Settings,
        run: RecordLogger,
        intake: list[Any],
        fast_names: dict[Any, Any],
        pump: Pump | None = None,
    ) -> None:
        """`intake` and `fast_names` are as in `Pump`. It takes over a `pump` that has no lanes."""
        self._settings, self._run = settings, run
        self.is_synchronous = not settings.background
        self._stopping: Latch | None = None
        self._open = True
        # Callers leave the disk to this thread, so that a slow one holds up none of them.
        self._disk_thread = Background("run-file")
        self._folder_check: Latch | None = None
        self._stack_at_signal: Callable[[], str] | None = None
        self._verdict: Ending | None = None
        self._fast_names = fast_names
        self.fanout = pump.fanout if pump else Fanout(self)
        self.fanout.ledger.secrets |= settings.secrets
        self.folder = _claim_folder(settings)
        is_spool = is_in(Area.SPOOL, self.folder.path)
        self._upload = uploading.Upload(self.folder.path) if is_spool else None
        self.exp_name = check_exp_name(self.folder.path.relative_to(settings.log_dir).as_posix())
        try:
            self._file = self.folder.begin_attempt(
                self.exp_name, settings.total_steps, settings.secrets, settings.resume
            )
            self._resumer = Resumer(self.folder, self._file, self.fanout, self._disk_thread)
            self._build_backends()
            if settings.resume:
                if self.has_store:
                    self.folder.store.check()  # The last that may refuse. Nothing has changed yet.
                self.folder.take_over()
            self._file.save()
            self._open_backends()
        except BaseException:
            self.fanout.abandon()
            self.folder.abandon()
            if self._upload:
                self._upload.abandon()
            raise
        self._captures = Captures(settings.capture, self._file.attempt_folder)
        self._captures.learn_secrets(self._file.secrets)
        self.fanout.gate = self
        self.pump = pump or Pump(self.fanout, intake, fast_names)
        self.address = self.pump.address
        hooks.watch(self, settings.handle_sigterm)
        hooks.crash_files.watch(self._file.attempt_folder / CRASH)
        self._captures.start(self.pump)
        if self._upload:
            self._upload.start()

    # Opening

    def _build_backends(self) -> None:
        for choice in self._settings.choices:
            self._build(choice, asked_for=True)
        if self._settings.csv_copy and not self.has_store:
            self._build(Choice("csv", CSVLogger), asked_for=False)

    def _build(self, choice: Choice, asked_for: bool) -> Lane:
        lane = self.fanout.add(choice, self.exp_name, self._settings.log_dir, asked_for)
        # Where the user has chosen the CSV adapter, or a subclass, that is what writes the store.
        logger, is_wanted = lane.logger, not self.has_store
        if is_wanted and isinstance(logger, CSVLogger) and logger.log_dir == self.folder.path:
            logger._write_store_of(self.folder)
            self.fanout.write_store_with(lane, self.folder.store)
        return lane

    def _open_backends(self) -> None:
        """Open the store, and set each other backend off from its position."""
        settings, fanout = self._settings, self.fanout
        config = self._file.earlier_config if settings.resume or settings.shared else None
        hparams = Hparams(config, time.time()) if config else None
        if store_lane := fanout.store_lane:
            # In a shared folder it would have to read what the other writers have added.
            last_state = None if settings.shared else self.folder.state
            store_lane.start(
                replace(self._lane_setup(), store=None, store_lane=None, read_last_state=last_state)
            )
            store_lane.await_ready()
            if store_lane.error:
                raise store_lane.error
            self._resumer.begin(state := self._resumer.go_on_from_store(hparams), settings.resume)
            opening = Opening(
                settings.resume,
                settings.shared,
                after_interruption=self._file.follows_interruption,
                is_fork=bool(self._file.description.parent),
            )
            fanout.start_viewers(self._lane_setup(CatchUp(state, hparams), opening))
        else:
            fanout.go_on_from(Counter(), self.folder.last_steps(None), hparams)
            self._resumer.begin(None, settings.resume)
            for lane in fanout.lanes:
                lane.start(self._lane_setup())
        for lane in fanout.lanes:
            if lane.is_local:
                lane.await_ready()
        if settings.verbose:
            self._add_console()

    def _run_info(self) -> RunInfo:
        run_id, resumed = self._file.run_id, self._file.has_earlier_attempts
        return RunInfo(run_id, self.exp_name, self.folder.path, resumed, self.has_store, self._run)

    def _lane_setup(self, catch_up: CatchUp | None = None, opening: Opening = _NEW) -> LaneSetup:
        store, store_lane = self.fanout.store, self.fanout.store_lane
        return LaneSetup(
            self._run_info(),
            store,
            store_lane,
            catch_up,
            opening,
            is_taken_over=self.folder.is_taken_over,
            is_outrun=lambda: bool(self._upload and self._upload.is_outrun),
        )

    def _add_console(self) -> None:
        """Start the console, which wants nothing that came before. On the pump, or before it."""
        if all(lane.label != "console" for lane in self.fanout.lanes):
            options = {"total_steps": self._file.total_steps}
            lane = self._build(Choice("console", find_adapter("console"), options), asked_for=False)
            now = None
            if store := self.fanout.store:
                now = CatchUp(
                    StoreState(store.edition, Tally(self.fanout.stored.copy()), store.cuts), None
                )
            lane.start(self._lane_setup(now))

    # Logging

    @property
    def has_store(self) -> bool:
        return self.fanout.store is not None

    def submit(self, draft: Draft) -> None:
        self._check_not_taken_over(look=False)
        self.pump.submit(draft)
        # A backend that is handed the model itself has to be done before training changes it.
        waits = self.is_synchronous or isinstance(draft, Graph)
        if waits and not this_thread.is_lane:
            lanes = [lane for lane in self.fanout.lanes if not lane.error]
            if not self.is_synchronous:
                lanes = [lane for lane in lanes if lane.backend.wants_models]
            self.pump.settle(lanes, None, until=lambda lane: lane.error is not None)

    def enable_fast_path(self, names: str | Shape) -> None:
        if not (self.is_synchronous or self.folder.is_taken_over(look=False)):
            self.pump.enable_fast_path(names)

    def expect_workers(self) -> None:
        self.pump.expect_workers()

    def before_records(self, kind: str, names: Iterable[str]) -> None:
        self._resumer.before_records(kind, names)

    def holds_back(self, draft: Hparams | Graph) -> bool:
        if held := self._resumer.hold(draft) if isinstance(draft, Hparams) else None:
            self._note_config(held, is_in_store=False)
        return bool(held)

    def on_config(self, before: Hparams | None, after: Hparams) -> None:
        self._resumer.note_config(before, after)
        self._note_config(after, is_in_store=self.has_store)

    def _note_config(self, hparams: Hparams, is_in_store: bool) -> None:
        if hparams._secrets:
            self._captures.learn_secrets(hparams._secrets)
        config = None if is_in_store else hparams._config
        note = partial(self._file.note_config, config, hparams._secrets)
        self._disk_thread.submit_latest("config", note)

    def _check_not_taken_over(self, look: bool) -> None:
        if self.folder.is_taken_over(look):
            raise RuntimeError(
                f"Another process has resumed the run in {self.folder.path}, since this one showed "
                f"no sign of life. This one writes nothing more there."
            )

    def adapters(self) -> dict[str, Logger]:
        return {lane.label: lane.logger for lane in self.fanout.lanes}

    def add_backend(self, choice: Choice) -> None:
        """Add a backend that the run lacks, which catches up as it would on a resume."""
        fanout = self.fanout

        def add() -> None:
            if choice.label not in self.adapters():
                fanout.ledger.secrets |= in_config([dict(choice.options)])
                fanout.settle_store()
                end = CatchUp(fanout.on_store_thread(self.folder.state), fanout.ledger.hparams)
                lane = self._build(choice, asked_for=True)
                setup = self._lane_setup(end, Opening(resume=True))
                lane.start(replace(setup, position_file=lane.position_file(setup.run)))

        self.require_store("Adding a backend")
        self.pump.post(add).result()

    def experiment(self, label: str | None = None) -> Any:
        """A backend's native handle, which it makes on its own thread. By default the first's."""
        lane = next(lane for lane in self.fanout.lanes if label in (None, lane.label))
        if "_experiment" in vars(lane.logger) or self._stopping:
            return lane.logger.experiment
        made = lane.request(lambda: lane.logger.experiment)
        if wait_for([(lane, made)], None):
            why = f"is failing ({explain(lane.error)})" if lane.error else "is not responding"
            raise TimeoutError(f"{lane.label} {why}, so it has no experiment to give.")
        return made.result()

    def set_verbose(self, verbose: bool) -> None:
        def switch() -> None:
            if verbose:
                self._add_console()
            for lane in () if verbose else self.fanout.lanes:
                if lane.label == "console":
                    self.fanout.remove(lane)

        self.pump.post(switch).result()

    def send_stored(self, records: Iterable[Record], count: int, progress: Progress) -> None:
        """Have the run's one backend read these at its own pace, and wait while it does."""
        (lane,) = self.fanout.lanes
        lane.put_job(Job(records, count))
        wait_with_progress(lane, lane.put_barrier(Latch()), progress)

    # Marking a moment, and going back to it

    def require_store(self, method: str) -> Lane:
        """The store's lane, in a folder that is ours. `method` is named if there is none."""
        if not self.fanout.store_lane:
            raise RuntimeError(f"{method} needs the CSV records, and this run has csv_copy=False.")
        self._check_folder()
        return self.fanout.store_lane

    def _check_folder(self) -> None:
        self._check_not_taken_over(look=True)
        if not self.folder.is_in_place():
            self.pump.post(self._begin_again_if_moved).result()

    def note_checkpoint(self) -> None:
        """The program is about to save one, and so is training."""
        self._check_folder()
        self.pump.post(self._resumer.note_checkpoint).result()

    def log_state(self) -> LogState:
        """This moment of the log, for a checkpoint."""
        lane = self.require_store("state_dict")
        self.note_checkpoint()
        if self.pump.settle([lane], None):
            counts = self.fanout.stored  # It could not be flushed, so what it has yet to write too.
        else:
            counts = self.fanout.on_store_thread(self.folder.state).tally.counts
            # The checkpoint that holds this state must not outlive the rows that it counts.
            self.folder.store.make_durable()
        run = self._file.description
        return LogState(+counts, run.restarts, len(run.gaps), run.id)

    def note_load(self, loaded: Loaded | None, rewind: bool | None) -> None:
        """The program has called `load_model`."""
        self._check_folder()
        self._rewind(partial(self._resumer.note_load, loaded, rewind))

    def load_state(self, state: LogState) -> None:
        self.require_store("load_state_dict")
        self.pump.post(self._resumer.note_model_loaded)
        self._rewind(partial(self._resumer.plan_for_state, state))

    def rewind_to(self, step: int) -> None:
        self.require_store("rewind")
        self._rewind(lambda: RewindPlan(step=step, last_checkpoint=step))

    def _rewind(self, make_plan: Callable[[], RewindPlan | None]) -> None:
        """Cut the store, and wait until the viewers that write files here have followed."""
        if self.pump.post(lambda: (plan := make_plan()) and self._resumer.rewind(plan)).result():
            local = [lane for lane in self.fanout.viewers() if lane.is_local]
            if failure := local_failure(self.pump.settle(local, None)):
                raise failure
            self.upload_soon()

    def upload_soon(self) -> None:
        """Have a bucket get a checkpoint or a rewind now, and not only at its next turn."""
        if self._upload:
            self._upload.hurry()

    # A folder that is moved or deleted in mid-run

    def check(self) -> None:
        def check() -> None:
            if self.folder.is_taken_over():
                self._fast_names.clear()  # So that the next log call raises.
            elif not self.folder.is_in_place():
                self.pump.post(self._begin_again_if_moved)

        if self._folder_check is None or self._folder_check.done:
            self._folder_check = self._disk_thread.submit(check)

    def _reopen_if_moved(self) -> bool:
        """If the folder was renamed or deleted, claim a new one in its place and say so."""
        if self.folder.is_in_place():
            return False
        self._run._warn_once(
            ("moved", self._file.description.restarts),
            f"rllog: {self.folder.path} was moved or deleted while the run was open. What was "
            f"logged until then went with it, and the run goes on in a new folder at the same "
            f"path.",
        )
        hparams = self.fanout.ledger.hparams
        with suppress(OSError, RuntimeError):  # It is tried again.
            self.folder.reopen(hparams.config if hparams and self.has_store else None)
            return True
        return False

    def _begin_again_if_moved(self) -> None:
        """On the pump. The new folder has only what was logged since."""
        fanout = self.fanout
        if not self._reopen_if_moved():
            return
        self._resumer.note_new_folder()
        if self.has_store:
            fanout.settle_store()
            fanout.on_store_thread(self.folder.store.open)
            fanout.note_new_store(fanout.on_store_thread(self.folder.state))
        for lane in fanout.viewers():
            if lane.is_local and fanout.ledger.hparams:
                lane.put(fanout.ledger.hparams, None)
        if self._open:
            hooks.crash_files.watch(self._file.attempt_folder / CRASH)

    # Flushing and closing

    def flush(self, timeout: float | None) -> None:
        if self._stopping:
            return
        start = time.monotonic()
        late = self.pump.settle(self.fanout.lanes, timeout)
        if timeout is None:
            self._file.await_facts(patient=False)
            self._disk_thread.submit(lambda: None).wait(_RUN_FILE_GRACE)
        if failure := local_failure(late):
            raise failure
        if self._upload:
            self._upload.flush(_left_of(timeout, start))
        for lane in late:
            if not lane.error:  # A failing lane has warned already.
                waiting = plural(lane.undelivered(), "record")
                self._run._warn_once(
                    ("late", lane.label),
                    f"rllog: flush() stopped waiting for {lane.label}, with {waiting} to go.",
                )

    def await_store(self, timeout: float, only_disk: bool = False) -> None:
        """Wait only for what nothing could replace: the store, and its way to a bucket."""
        store, lanes, start = self.fanout.store_lane, self.fanout.lanes, time.monotonic()
        first = [store] if store else [lane for lane in lanes if lane.is_local]

        if self._stopping:
            wait_for([(lane, lane.finished) for lane in first], timeout)
        else:
            self.pump.settle(first, timeout)
        if self._upload and not only_disk:
            self._upload.flush(_left_of(timeout, start), insists=True)

    def note_verdict(self, verdict: Ending) -> None:
        self._verdict = verdict

    def stop(self, ending: Ending) -> Latch:
        """Take no more records, and have each lane finish. The latch opens once they are told."""
        if not self._stopping:
            if isinstance(ending, Failure) and ending.error in signal.Signals.__members__:
                self._stack_at_signal = interrupted_at()
            self._captures.stop()
            self._run._stop_accepting()
            last_words = partial(self._last_words, ending)
            self._stopping = self.pump.post(partial(self.pump.stop, last_words))
        return self._stopping

    def _last_words(self, ending: Ending) -> Status:
        """On the pump, once all is logged. Returns what the backends are told."""
        self._resumer.end()
        if self._resumer.is_visit:
            return self._file.previous.status.for_backends
        return Status.FAILED if isinstance(self._judged(ending), Failure) else Status.FINISHED

    def _judged(self, ending: Ending) -> Ending:
        """How the attempt has ended, given how it is being closed and what else is known."""
        if isinstance(ending, Failure):
            return ending
        if self._verdict:
            return self._verdict
        step = self.fanout.ledger.highest_step(PREFIX)
        return Status.FINISHED if step is not None and self._file.is_last_step(step) else ending

    def close(self, timeout: float | None, ending: Ending) -> None:
        """End the run. It can be entered again from a signal handler, or after a Ctrl-C."""
        if not self._open:
            return
        start = time.monotonic()
        endings = [(lane, lane.finished) for lane in self.fanout.lanes]
        late = wait_for(endings, timeout, after=self.stop(ending), closing=True)
        if not self._open:
            return
        self._open = False
        give_up_on(late)
        error = local_failure(lane for lane in late if lane.undelivered())
        missed = {"logged while the run was closing": self.pump.left_behind()}
        missed["unusable"] = self.fanout.unusable
        lost = {lane.label: n for lane in self.fanout.lanes if (n := report_losses(lane, missed))}
        try:
            self._file.await_facts(patient=timeout is None)
            if error and not isinstance(ending, Failure):  # The run is not whole.
                ending = Failure(type(error).__name__, traceback=explain(error))
            saved = self._disk_thread.submit(partial(self._finish_folder, lost, ending))
            hung = any(lane.is_local and not lane.finished.done for lane in late)
            if not saved.wait(_RUN_FILE_GRACE if hung or timeout is not None else DISK_PATIENCE):
                raise TimeoutError("the file system is not responding")
            saved.result()
        except TimeoutError as problem:
            warn(f"rllog: {self.folder.path} does not say yet that the run has ended: {problem}.")
        except OSError as problem:
            error = error or OSError(f"rllog could not update run.json ({explain(problem)})")
        finally:
            try:
                if self._upload:
                    self._upload.finish(_left_of(timeout, start, _LAST_UPLOAD_GRACE))
            finally:
                hooks.forget(self)
        if error:
            raise error

    def note_late_failure(self, failure: Failure) -> None:
        """Mark a run as failed that was closed in a `finally`, by an exception that was fatal."""
        with suppress(OSError, ValueError):
            self._file.revise(failure)
        if self._upload:
            self._upload.flush(_LAST_UPLOAD_GRACE)

    def _finish_folder(self, lost: dict[str, int], ending: Ending) -> None:
        try:
            self._reopen_if_moved()
            if isinstance(ending, Failure) and self._stack_at_signal:
                ending = ending._replace(traceback=self._stack_at_signal())
            self.folder.end_attempt(lost, self._judged(ending))
        finally:
            hooks.crash_files.forget(self._file.attempt_folder / CRASH)
            for lane in self.fanout.lanes:
                lane.release()
            self.folder.release()


def _claim_folder(settings: Settings) -> RunFolder:
    """Hold the run's folder. For a run in a bucket, that is the one to say which names are free."""
    wanted, is_spool = settings.log_dir / settings.exp_name, is_in(Area.SPOOL, settings.folder)
    if settings.resume or settings.shared:
        if is_spool:
            uploading.take_over(settings.folder, settings.shared)
        return RunFolder.claim(settings.folder, settings.shared)
    if is_spool:
        return RunFolder.claim(uploading.claim_new(wanted, settings.sub_run))
    return RunFolder.claim_new(wanted, settings.sub_run)


def _left_of(timeout: float | None, start: float, least: float = 0.0) -> float | None:
    return None if timeout is None else max(start + timeout - time.monotonic(), least)
