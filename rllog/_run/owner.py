"""The process that writes a run: opening it, flushing it and closing it."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._backend import RunInfo
from .._config.secrets import holds_secret, leaves
from .._delivery.backlog import Job
from .._delivery.fanout import Fanout
from .._delivery.lane import DISK_PATIENCE, PATIENCE, Lane
from .._delivery.pump import Pump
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
from .._logger import Logger
from .._records.kinds import Graph, Hparams, Record
from .._registry import Choice, find_adapter
from .._store.attempts import CRASH
from .._store.claim import Claim
from .._store.format import RewindPlan
from .._store.run_file import Failure, RunFile
from .._support.latch import Latch
from .._support.messages import explain, plural, warn
from .._support.nested import unused
from .._support.threads import Background, this_thread
from ..adapters.csv import CSVLogger
from . import crashes, shutdown
from .capture import Captures
from .ending import interrupted_at
from .history import History

if TYPE_CHECKING:
    from .run import Run

_RUN_FILE_GRACE = 1.0


@dataclass
class Settings:
    """The arguments of `set_adapter`, checked."""

    log_dir: Path
    exp_name: str
    sub_run: str = ""
    """The folder of this rank inside the run's, with `ranks="all"`."""
    choices: list[Choice] = field(default_factory=list)
    resume: bool = False
    shared: bool = False
    """Whether other writers may use the folder at the same time, as SummaryWriter's do."""
    csv_copy: bool = True
    background: bool = True
    verbose: bool = False
    total_steps: int | None = None
    handle_sigterm: bool = True
    capture: frozenset[str] = frozenset()

    @property
    def secrets(self) -> set[str]:
        """Those among the backends' options."""
        options = leaves([dict(choice.options) for choice in self.choices])
        return {str(value) for key, value in options if holds_secret(key, value)}

    @property
    def folder(self) -> Path:
        """Where the run goes unless another is there."""
        return self.log_dir / self.exp_name / self.sub_run


class Owner:
    """Holds a run's folder, its lanes and its pump, from opening to closing."""

    def __init__(
        self, settings: Settings, run: "Run", intake: list[Any], fast_names: dict[Any, Any]
    ) -> None:
        self._settings, self._run = settings, run
        self._stopping: Latch | None = None
        self._open = True
        # Callers leave the disk to this thread, so that a slow one holds up none of them.
        self._chores = Background("run-file")
        self._looking: Latch | None = None
        self._stack_at_signal: Callable[[], str] | None = None
        self.fanout = Fanout(self._note_config)
        if settings.resume or settings.shared:
            self._claim = Claim(settings.folder, settings.shared)
        else:
            self._claim = Claim.new(settings.log_dir / settings.exp_name, settings.sub_run)
        self.folder = self._claim.path
        self.exp_name = check_exp_name(self.folder.relative_to(settings.log_dir).as_posix())
        is_new = not any(path.name != ".lock" for path in self.folder.iterdir())
        try:
            self._start()
        except BaseException:
            for lane in self.fanout.lanes:
                lane.put_end()
            give_up_on(wait_for([(lane, lane.finished) for lane in self.fanout.lanes], 1.0))
            for lane in self.fanout.lanes:
                lane.release()
            if hasattr(self, "file"):
                self.file.abandon()
            self._claim.release_unused() if is_new else self._claim.release()
            raise
        self._captures = Captures(settings.capture, run, self.file.attempt_folder)
        self._captures.learn_secrets(self.file.secrets)
        self.pump = Pump(self.fanout, intake, fast_names, self._look_at_folder)
        shutdown.watch(self, settings.handle_sigterm)
        crashes.watch(self.file.attempt_folder / CRASH)
        self._captures.start()

    def _start(self) -> None:
        settings, fanout = self._settings, self.fanout
        self.file = RunFile(self.folder, self.exp_name, settings.total_steps, settings.secrets)
        lanes = [(choice, self._add(choice, asked_for=True)) for choice in settings.choices]
        if settings.csv_copy and not fanout.store:
            self._add(Choice("csv", CSVLogger), asked_for=False)
        self.file.save()
        resumed = self.file.has_earlier_attempts
        info = RunInfo(
            self.file.run_id, self.exp_name, self.folder, resumed, bool(fanout.store), self._run
        )
        self.history = History(self._claim, fanout, self.file, info)
        self.history.open(lanes, settings.resume)
        if settings.verbose:
            self._add_console()

    def _add(self, choice: Choice, asked_for: bool) -> Lane:
        fanout = self.fanout
        label = unused(choice.label, {lane.label for lane in fanout.lanes})
        lane = Lane(
            label, partial(choice.build, self.exp_name, str(self._settings.log_dir)), asked_for
        )
        fanout.lanes += (lane,)
        # Where the user has chosen the CSV adapter, or a subclass, that is what writes the store.
        if isinstance(lane.logger, CSVLogger) and lane.logger.log_dir == self.folder:
            fanout.store = fanout.store or lane.logger._store
            fanout.store_lane = fanout.store_lane or lane
        return lane

    def _add_console(self) -> None:
        if all(lane.label != "console" for lane in self.fanout.lanes):
            options = {"total_steps": self._settings.total_steps}
            console = Choice("console", find_adapter("console"), options)
            self.history.start_late(self._add(console, asked_for=False))

    def _note_config(self, hparams: Hparams) -> None:
        if self._settings.resume and (changed := self.file.newly_changed(hparams._config)):
            warn(
                f"rllog: {self.exp_name} was resumed with other values of {', '.join(changed)}. "
                f"The whole run is now labelled with the new ones. Each earlier attempt's config "
                f"is in run.json, under earlier."
            )
        if hparams._secrets:
            self._captures.learn_secrets(hparams._secrets)
        if hparams._secrets or not self.fanout.store:
            config = None if self.fanout.store else hparams._config
            self._chores.submit(partial(self.file.note_config, config, hparams._secrets))

    def _look_at_folder(self) -> None:
        def look() -> None:
            if not self._claim.is_in_place():
                self.pump.post(self._begin_again_if_moved)

        if self._looking is None or self._looking.done:
            self._looking = self._chores.submit(look)

    def check_folder(self) -> None:
        if not self._claim.is_in_place():
            self.pump.post(self._begin_again_if_moved).result()

    def _begin_again_if_moved(self) -> None:
        self.history.begin_again_if_moved()
        if self._open and not (crash_file := self.file.attempt_folder / CRASH).exists():
            crashes.watch(crash_file)

    def rewind(self, plan: RewindPlan) -> None:
        self.history.rewind(plan, self.pump)

    def adapters(self) -> dict[str, Logger]:
        return {lane.label: lane.logger for lane in self.fanout.lanes}

    def experiment(self) -> Any:
        """A backend makes it on its own thread, like everything else that it does."""
        lane = self.fanout.lanes[0]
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

    def submit(self, draft: Draft) -> None:
        self.pump.submit(draft)
        # A backend that is handed the model itself has to be done before training changes it.
        waits = not self._settings.background or isinstance(draft, Graph)
        if waits and not this_thread.is_lane:
            lanes = [lane for lane in self.fanout.lanes if not lane.error]
            if self._settings.background:
                lanes = [lane for lane in lanes if lane.backend._wants_models]
            self.settle(lanes, None, until=lambda lane: lane.error is not None)

    def send_stored(self, records: Iterable[Record], count: int, progress: Progress) -> None:
        """Have the run's one backend read these at its own pace, and wait while it does."""
        (lane,) = self.fanout.lanes
        lane.put_job(Job(records, count))
        wait_with_progress(lane, lane.put_barrier(Latch()), progress)

    def settle(
        self,
        lanes: Iterable[Lane],
        timeout: float | None,
        until: Callable[[Lane], bool] | None = None,
    ) -> list[Lane]:
        """Wait until these lanes have flushed all that was logged. Returns those that have not."""
        barriers = [(lane, Latch()) for lane in lanes]
        placed = self.pump.post(lambda: [lane.put_barrier(latch) for lane, latch in barriers])
        return wait_for(barriers, timeout, after=placed, until=until)

    def flush(self, timeout: float | None) -> None:
        if self._stopping:
            return
        late = self.settle(self.fanout.lanes, timeout)
        if timeout is None:
            self.file.await_facts(patient=False)
        if failure := local_failure(late):
            raise failure
        for lane in late:
            if not lane.error:  # A failing lane has warned already.
                waiting = plural(lane.undelivered(), "record")
                self._run._warn_once(
                    ("late", lane.label),
                    f"rllog: flush() stopped waiting for {lane.label}, with {waiting} to go.",
                )

    def await_store(self, timeout: float) -> None:
        """Wait only for what nothing could replace, and only while it makes progress."""
        store, lanes = self.fanout.store_lane, self.fanout.lanes
        first = [store] if store else [lane for lane in lanes if lane.backend.local]

        def hangs(lane: Lane) -> bool:
            return lane.sender.pulse.silence() > PATIENCE

        if self._stopping:
            wait_for([(lane, lane.finished) for lane in first], timeout, until=hangs)
        else:
            self.settle(first, timeout, until=hangs)

    def stop(self, failure: Failure | None) -> Latch:
        """Take no more records, and have each lane finish. The latch opens once they are told."""
        if not self._stopping:
            if failure and failure.error.startswith("SIG") and not failure.traceback:
                self._stack_at_signal = interrupted_at()
            self._captures.stop()
            self._run._stop_accepting()
            for lane in self.fanout.lanes:
                lane.status = "failed" if failure else "finished"
            self._stopping = self.pump.post(self.pump.stop)
        return self._stopping

    def close(self, timeout: float | None, failure: Failure | None) -> None:
        """It can be entered again from a signal handler, or after Ctrl-C cut it short."""
        if not self._open:
            return
        endings = [(lane, lane.finished) for lane in self.fanout.lanes]
        late = wait_for(endings, timeout, after=self.stop(failure), closing=True)
        if not self._open:
            return
        self._open = False
        give_up_on(late)
        error = local_failure(lane for lane in late if lane.undelivered())
        missed = {"logged while the run was closing": self.pump.left_behind()}
        missed["unusable"] = self.fanout.unusable
        lost = {lane.label: n for lane in self.fanout.lanes if (n := report_losses(lane, missed))}
        try:
            self.file.await_facts(patient=timeout is None)
            saved = self._chores.submit(partial(self._finish_folder, lost, failure))
            hung = any(lane.backend.local and not lane.finished.done for lane in late)
            if not saved.wait(_RUN_FILE_GRACE if hung or timeout is not None else DISK_PATIENCE):
                raise TimeoutError("the file system is not responding")
            saved.result()
        except TimeoutError as problem:
            warn(f"rllog: {self.folder} does not say yet that the run has ended: {problem}.")
        except OSError as problem:
            error = error or OSError(f"rllog could not update run.json ({explain(problem)})")
        finally:
            shutdown.forget(self)
        if error:
            raise error

    def note_late_failure(self, failure: Failure) -> None:
        """The run was closed in a `finally`, and the exception went on to end the process."""
        with suppress(OSError, ValueError):
            self.file.revise(failure)

    def _finish_folder(self, lost: dict[str, int], failure: Failure | None) -> None:
        try:
            self.history.note_move()
            if failure and self._stack_at_signal:
                failure = failure._replace(traceback=self._stack_at_signal())
            self.file.finish(lost, failure)
        finally:
            crashes.forget(self.file.attempt_folder / CRASH)
            for lane in self.fanout.lanes:
                lane.release()
            self._claim.release()
