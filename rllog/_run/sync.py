"""Bringing a backend up to date with a stored run, which another process may still be writing."""

import hashlib
import os
import time
from pathlib import Path

from .._backend import RunInfo
from .._delivery.backlog import CatchUp, Job
from .._delivery.lane import Lane, LaneSetup
from .._delivery.starting_points import Opening
from .._delivery.waiting import Progress, give_up_on, wait_with_progress
from .._disk.layout import AMENDMENTS, read_hparams
from .._records.kinds import Hparams
from .._registry import Choice
from .._store.amendments import amended_config, amendments_of
from .._store.attempts import is_renamed_copy
from .._store.claim import status_of
from .._store.format import Status, read_description
from .._store.positions import PositionTaken, Shortfall
from .._store.rewind import is_unfinished
from .._store.store import Store
from .._support.latch import Latch
from .._support.messages import explain, plural, warn
from ..adapters.csv import CSVLogger


class Sync:
    """One backend and one stored run. It changes nothing in the store, and needs no hold on it."""

    def __init__(self, choice: Choice, folder: Path, name: str) -> None:
        """`name` is the end of `folder`'s path that the backend is to know the run by.

        A run's amendments are sent as a run of their own. So the job's position counts none of
        them, and no rewind of the backend takes them.
        """
        self._amends = folder.parent if amendments_of(folder.parent) == folder else None
        self._choice, self._store = choice, Store(folder)
        self._lane = Lane(choice.label, choice, name, folder.parents[len(Path(name).parts) - 1])
        if isinstance(self._lane.logger, CSVLogger) and self._lane.logger.log_dir == folder:
            self._lane.close(Status.FINISHED)
            raise ValueError(
                f"{choice.label} would write to the run's own store. Use rllog replay."
            )
        run_id = _id_of_amendments(self._amends) if self._amends else _id_of(folder)
        self._run = RunInfo(run_id, name, folder, True, True, self._lane.logger)
        self._position_file = self._lane.position_file(self._run)
        self._started = False
        self._sent_to: object = None
        self.status = Status.RUNNING
        """What the backend will be told at the end."""

    @property
    def ignores_options(self) -> bool:
        """Whether the backend has one position whatever its options, as it names no destination."""
        return bool(self._choice.options) and not self._lane.backend.traits.destination

    def send(self, progress: Progress = lambda left: None) -> int:
        """Send what the backend lacks, and return how many records that was."""
        lane, before = self._lane, self._lane.sender.written
        if lane.finished.done:
            raise self._failure()
        # The status is read first: a run that had ended by then has all its rows in the store.
        self.status = status_of(self._store.folder).for_backends
        while (end := self._look()) and self._is_news(end):
            if self._started:
                lane.put_job(Job(end))
            else:
                self._check_free()
                self._started = True
                opening, file = Opening(resume=True, is_sync=True), self._position_file
                lane.start(LaneSetup(self._run, self._store, None, end, opening, file))
            self._wait(lane.put_barrier(Latch()), progress)
            if self._store.is_current(end.state.edition) and not is_unfinished(self._store.folder):
                break
        return lane.sender.written - before

    def close(self, progress: Progress = lambda left: None) -> None:
        """Tell the backend the run's status, and wait for it to finish."""
        lane = self._lane
        lane.close(self.status)
        self._wait(lane.finished, progress)
        if lane.error or lane.undelivered():
            raise self._failure()
        position = self._position_file.load()
        refused = Shortfall.of(position, self._store.state(), {}).refused if position else 0
        if refused != 0 or lane.sender.skipped:
            count = refused or lane.sender.skipped
            raise RuntimeError(
                f"{lane.label} refused {plural(count, 'record') if count else 'some records'}. To "
                f"send it a new copy of the run, use rllog replay."
            )

    def abandon(self) -> None:
        """Stop now. The next sync goes on from here."""
        self._lane.close(Status.RUNNING)
        give_up_on([self._lane], 3.0)
        self._lane.release()

    def _look(self) -> CatchUp | None:
        store = self._store
        if is_unfinished(store.folder):
            if self.status is Status.RUNNING:
                return None
            raise RuntimeError("it was killed in a rewind. Resume it once, which finishes that.")
        if not store.is_current(store.edition) or not self._sent_to:
            store.load()
        config = amended_config(self._amends) if self._amends else read_hparams(store.folder)
        return CatchUp(store.state(), Hparams(config, time.time()) if config else None)

    def _is_news(self, end: CatchUp) -> bool:
        state = (
            len(end.state.cuts),
            end.state.tally.counts,
            end.hparams and end.hparams._config,
            self.status,
        )
        last, self._sent_to = self._sent_to, state
        if self._started or self._lane.is_local:
            return state != last
        # Opening a backend can leave traces, such as another offline archive.
        saved = self._position_file.load()
        if (
            not saved
            or saved.lacks(end.state.tally, end.state.cuts, end.hparams)
            or saved.rewinds_followed != len(end.state.cuts)
        ):
            return True
        return saved.told_status != self.status

    def _check_free(self) -> None:
        if not self._position_file.acquire_for_sync():
            raise PositionTaken
        self._position_file.release()

    def _wait(self, latch: Latch, progress: Progress) -> None:
        if not wait_with_progress(self._lane, latch, progress):
            raise self._failure()

    def _failure(self) -> OSError:
        lane, error = self._lane, self._lane.error
        if isinstance(error, PositionTaken):
            return error
        why = explain(error) if error else "it is not responding"
        left = lane.undelivered()
        state = f"lacks {plural(left, 'record')}" if left else "is not up to date"
        return ConnectionError(f"{lane.label} {state}: {why}")


def _id_of(folder: Path) -> str:
    return read_description(folder).id or _digest(folder)


def _id_of_amendments(run_folder: Path) -> str:
    # A copy gets an id of its own only when it is resumed, and can be amended before that.
    is_copy = is_renamed_copy(run_folder, read_description(run_folder))
    return _digest(_id_of(run_folder) + AMENDMENTS + run_folder.name * is_copy)


def _digest(text: str | Path) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def send_to(choice: Choice, folder: Path) -> None:
    """Bring one more backend up to date with a run that this process has open."""
    sync = Sync(choice, folder, folder.name)
    try:
        sync.send()
        sync.close()
    except PositionTaken:
        pass  # An `rllog sync` is at it.
    except (OSError, RuntimeError) as error:
        warn(f"rllog: {error}")
    finally:
        sync.abandon()
