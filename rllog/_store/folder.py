"""`RunFolder`: all that a writer does to a run's folder, apart from adding records."""

from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._bucket.places import Area, is_in
from .._disk.layout import LOCK, event_file_names, info_path, remove_partial_files
from .._records.tally import SeriesKey, Tally, is_sample
from .._support.files import read_json, write_json
from .._tfevents.folder import EventFolder, files_beyond_store, mirrors_store
from .._tfevents.writer import purge_beyond_store
from .attempts import Failure, RunFile
from .claim import Claim
from .format import FORMAT, RewindPlan, Status, read_description
from .rewind import is_unfinished
from .store import Store, StoreState


class RunFolder:
    """One run's folder: the claim on it, its store, its run.json and its event files' history.

    It starts no thread for records. Call `state` and `rewind` on the thread that writes `store`.
    """

    def __init__(self, path: Path, claim: Claim | None = None) -> None:
        """Without a claim, as for an adapter that is used directly, it keeps nobody out."""
        self.path, self._claim = path, claim
        self.store = Store(path)
        self._run_file: RunFile | None = None
        self._was_empty = bool(claim) and all(file.name == LOCK for file in path.iterdir())

    @classmethod
    def claim(cls, path: Path, shared: bool = False) -> "RunFolder":
        """Hold this very folder, or raise a `RuntimeError` that says who does."""
        claim = Claim(path, shared)
        try:
            if not (shared or is_in(Area.SPOOL, path)):  # In a bucket, the newest writer wins.
                claim.await_last_writer()
        except BaseException:
            claim.release()
            raise
        return cls(path, claim)

    @classmethod
    def claim_new(cls, path: Path, sub_run: str = "") -> "RunFolder":
        """Hold the first of `path`, `path_2`... that has no run."""
        claim = Claim.new(path, sub_run)
        return cls(claim.path, claim)

    def begin_attempt(
        self,
        name: str,
        total_steps: int | None = None,
        secrets: Iterable[str] = (),
        resumes: bool = False,
    ) -> RunFile:
        """Describe this process's attempt. It is on disk once the result has been saved."""
        self._run_file = RunFile(self.path, name, total_steps, secrets, resumes, self.is_taken_over)
        if self._claim:
            self.store.whole_config = self._run_file.earlier_config if resumes else {}
        return self._run_file

    def describe_or_join(self, name: str) -> None:
        """For a writer without a claim: begin an attempt, unless the folder has a run.json."""
        if not (path := info_path(self.path)).exists():
            self.begin_attempt(name).save()
        elif read_description(self.path).format < FORMAT:  # Its release would misread what we add.
            write_json(path, read_json(path) | {"format": FORMAT})

    def take_over(self) -> None:
        """Have any earlier writer that still lives stop, and clear what a killed one left."""
        assert self._claim
        self._claim.take_over()
        remove_partial_files(self.path, is_unfinished(self.path))

    def is_taken_over(self, look: bool = True) -> bool:
        """Whether a later attempt has resumed the run. Without `look`, as far as is known."""
        return self._claim is not None and self._claim.is_taken_over(look)

    def state(self) -> StoreState:
        """What the store holds now."""
        return self.store.state()

    def last_steps(self, state: StoreState | None) -> dict[SeriesKey, int]:
        """Where each series goes on from. `state` is None for a run that has no store."""
        if state is None:
            return EventFolder(self.path).last_steps()
        beyond_store = EventFolder(self.path, files_beyond_store(self.path))
        return beyond_store.last_steps() | state.tally.last_steps

    def has_mirrored_events(self) -> bool:
        """Whether there are event files that have to follow a rewind of the store."""
        return any(mirrors_store(self.path / name) for name in event_file_names(self.path))

    def alone(self) -> AbstractContextManager[None]:
        """Keep out the other writers of a shared folder, as a rewind has to."""
        return self._claim.alone() if self._claim else nullcontext()

    def rewind(self, plan: RewindPlan) -> None:
        """Move what the plan does not keep to `abandoned/`.

        Event files that mirror the store follow it as any backend does. The others may be another
        writer's, so they are left as they are, and TensorBoard is told to hide their later points.
        """
        plan = _with_samples(plan, self.store.tally())
        if plan.step is not None:
            purge_beyond_store(self.path, plan.step + 1)
        self.store.rewind(plan)

    def is_in_place(self) -> bool:
        """False once the folder was renamed or deleted."""
        return self._claim is None or self._claim.is_in_place()

    def reopen(self, config: dict[str, Any] | None) -> None:
        """Go on in a new folder at the same path, whose store starts with `config`."""
        assert self._claim and self._run_file
        self._claim.renew()
        self._run_file.note_restart()
        if config is not None:
            self.store.add_config(config)

    def end_attempt(self, lost: dict[str, int], ending: Status | Failure) -> None:
        """Say in run.json how the attempt has ended, if one was begun here."""
        run_file, self._run_file = self._run_file, None
        if run_file:
            run_file.finish(lost, ending)

    def release(self) -> None:
        """Let other processes open the run."""
        if self._claim:
            self._claim.release()

    def abandon(self) -> None:
        """Let go after a failed start, and leave a new folder's name free for the next try."""
        if self._run_file:
            self._run_file.abandon()
        if self._claim and self._was_empty:
            self._claim.release_unused()
        self.release()


def _with_samples(plan: RewindPlan, stored: Tally) -> RewindPlan:
    """The plan, with the samples of `capture="system"` following the records that training logged.

    Samples are taken by the clock, so there are some after every state, and before `load_model`.
    They alone are no reason to rewind: if all else stays, their steps are right.
    """
    samples = {series: count for series, count in stored.counts.items() if is_sample(series)}
    if plan.counts is None or not samples:
        return plan
    if plan.keeps_all(replace(stored, counts=stored.counts - Counter(samples))):
        return replace(plan, counts={**plan.counts, **samples})
    # This attempt's go too: they have the step at which the last one stopped.
    return (
        plan if plan.keep_from is None else replace(plan, keep_from={**plan.keep_from, **samples})
    )
