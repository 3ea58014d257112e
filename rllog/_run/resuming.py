"""The rules of resuming: whether an attempt trains or only visits, and how far the log goes back.

An attempt trains once it saves a checkpoint, or logs a name that training has logged before. One
that does not is a visit, but for the two cases in docs/resume.md: the run keeps its points, status
and config. So what would change those waits here until the attempt trains.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from .._delivery.fanout import Fanout
from .._disk.layout import ABANDONED
from .._inputs.drafts import Ledger
from .._inputs.scalars import to_step
from .._records.kinds import Hparams
from .._records.tally import PREFIX, SeriesKey, is_sample
from .._registry import Choice
from .._store import config_history
from .._store.attempts import RunFile
from .._store.checkpoints import best_checkpoint, saved_checkpoints
from .._store.folder import RunFolder
from .._store.format import ConfigHistory, LogState, RewindPlan, Status
from .._store.rewind_log import RewindLog
from .._store.store import StoreState
from .._support.messages import describe, explain, plural, warn
from .._support.threads import Background
from .sync import send_to

BEST = "best"


class Loaded(NamedTuple):
    """A checkpoint that `load_model` has put into the model."""

    step: int
    state: LogState | None
    """None if it was saved without a store."""


def which_checkpoint(step: Any) -> int | str | None:
    """A user's name for a checkpoint, checked: its step, `BEST`, or None for the latest."""
    if isinstance(step, str) and step != BEST:
        raise ValueError(f"step is {describe(step)}. Pass a checkpoint's step, {BEST!r} or None.")
    return step if isinstance(step, str | None) else to_step(step)


def choose_checkpoint(
    folder: Path | None, step: int | str | None, rewind: bool | None, caller: str = "load_model"
) -> int | None:
    """The step of the checkpoint to load, or None if there is none and none was asked for."""
    saved, place = saved_checkpoints(folder) if folder else [], folder or "this new run"
    steps = [one.step for one in saved]
    if step is None:
        return steps[-1] if steps else None
    if isinstance(step, str):
        if best := best_checkpoint(saved):
            return best.step
        raise FileNotFoundError(
            f"{caller}: {place} has no best checkpoint, as none was saved with score=."
        )
    if step not in steps:
        others = f"only at {steps[-20:]}. A rewind moves later ones to {ABANDONED}/"
        raise FileNotFoundError(
            f"{caller}: {place} has no checkpoint at step {step}, "
            f"{others if steps else 'nor any other. To load from an earlier run, pass resume='}."
        )
    if rewind is None and step != steps[-1]:
        raise ValueError(
            f"load_model: the checkpoint at step {step} is older than the one at {steps[-1]}. Pass "
            f"rewind=False to evaluate it, or rewind=True to take the run back to it."
        )
    return step


def _sparing(plan: RewindPlan, spared: Collection[SeriesKey]) -> RewindPlan:
    keep_from = plan.keep_from or {}
    return replace(plan, keep_from={s: n for s, n in keep_from.items() if s not in spared})


class Resumer:
    """Applies the rules to one attempt. Once the run is open, only the pump's thread uses it."""

    def __init__(
        self, folder: RunFolder, file: RunFile, fanout: Fanout, disk_thread: Background
    ) -> None:
        self._folder, self._file = folder, file
        self._fanout, self._disk_thread = fanout, disk_thread
        self._inherited: Counter[SeriesKey] | None = None
        """What earlier attempts wrote, until this one saves a checkpoint or rewinds."""
        self._side_series = set(file.description.side_series)
        """Those logged only by a visit, or after a model was loaded that was not trained on."""
        self._untrained: set[SeriesKey] = set()
        """Those that this attempt has logged since it was last seen to train."""
        self._is_training = self._has_trained = not file.is_visit
        self._has_loaded = self._has_logged = self._has_rewound = False
        self._held_drafts: list[Hparams] = []
        self._held_config: Hparams | None = None
        """What the run's config will be once those have been added."""
        self._pending: RewindPlan | None = None
        """The rewind that is due if training goes on."""
        self._starts_over = False
        """Whether `load_model` found no checkpoint. It holds until the first point after that."""
        self._has_own_config = False
        self._highest_step_before = 0
        self._history = file.description.config_history or ConfigHistory()
        self._points_before_counting = 0
        self._awaits_first_point = False
        self._saved: object = None

    def begin(self, state: StoreState | None, resumes: bool) -> None:
        """Take note of what the folder holds. `state` is None for a run that has no store."""
        if state is None:
            has_points = bool(self._fanout.ledger.series())
            self._points_before_counting = max(self._history.points, has_points)
        else:
            self._inherited = state.tally.counts.copy() if resumes else None
        self._highest_step_before = self._highest_step()
        self._follow_rewinds(state)

    @property
    def is_visit(self) -> bool:
        return not (self._has_trained or self._is_further_phase())

    def _is_further_phase(self) -> bool:
        """Whether new names go on with the run, where no loaded model says that they test it."""
        if self._has_loaded or not self._has_logged:
            return False
        if self._has_rewound or not self._follows_crash:
            return True
        return self._highest_step() > self._highest_step_before

    @property
    def _follows_crash(self) -> bool:
        return self._file.previous.status in (Status.FAILED, Status.KILLED)

    def _highest_step(self) -> int:
        return self._fanout.ledger.highest_step(PREFIX) or 0

    # What the attempt logs

    def before_records(self, kind: str, names: Iterable[str]) -> None:
        """Act on records that are about to be given their steps."""
        is_waiting = self._side_series or self._awaits_first_point or self._starts_over
        if self._is_training and not is_waiting:
            return
        if not (series := {one for name in names if not is_sample(one := (kind, name))}):
            return
        if not self._is_training:
            trained = self._trained_series()
            # Where there is no curve to go on with, any point starts one.
            if not trained or not trained.isdisjoint(series):
                self._go_on_training(in_call=False)
        self._has_logged = True
        if self._is_training:
            self._side_series -= series
            self._starts_over = False
        else:
            self._untrained |= series
        if self._awaits_first_point and kind == "scalar":
            self._awaits_first_point = False
            self._history = replace(self._history, points=self._points() + 1)
        self._save()

    def hold(self, draft: Hparams) -> Hparams | None:
        """Keep a config back until the attempt trains. Returns all that is held, merged."""
        if self._has_trained:
            if self._starts_over and not (self._pending or self._has_own_config):
                self._forget_sections_of(draft)
            self._has_own_config = True
            return None
        held = Ledger(hparams=self._held_config or self._fanout.ledger.hparams).complete(draft)
        assert isinstance(held, Hparams)
        self._held_drafts.append(draft)
        self._held_config = held
        self._fanout.ledger.secrets.update(held._secrets)  # Texts do not wait.
        return held

    def _forget_sections_of(self, draft: Hparams) -> None:
        """Have them replaced, not merged. The others may be logged only at a run's first launch."""
        ledger = self._fanout.ledger
        if earlier := ledger.hparams:
            rest = {key: one for key, one in earlier._config.items() if key not in draft._config}
            ledger.hparams = replace(earlier, _config=rest)

    def note_config(self, before: Hparams | None, after: Hparams) -> None:
        """Remember the values that the points so far were logged under."""
        old = before._config if before else {}
        self._history = config_history.with_change(
            self._history, old, after._config, self._points()
        )
        self._awaits_first_point = bool(self._history.former)
        self._save()

    def note_checkpoint(self) -> None:
        """The attempt is about to save a checkpoint, which has to count a rewound log."""
        self._go_on_training(in_call=True)
        self._inherited = None
        self._save()

    def end(self) -> None:
        """The attempt logs nothing more."""
        if self._is_training and self._pending:
            self._go_on_training(in_call=False)
        if not self.is_visit:
            self._release_config()
            self._save()

    def _trained_series(self) -> set[SeriesKey]:
        series = self._fanout.ledger.series() - self._side_series - self._untrained
        return {one for one in series if one[0] != "hparams" and not is_sample(one)}

    def _go_on_training(self, in_call: bool) -> None:
        """Do what was waiting for this. A failure raises only `in_call`; else it is tried again."""
        self._is_training = True
        # If a checkpoint follows nothing but side series, those were training's all along.
        spared = self._side_series - self._untrained if in_call else {*self._side_series}
        self._side_series -= self._untrained
        self._untrained = set()
        try:
            if self._pending:
                self._rewind_and_say_so(
                    _sparing(self._pending, () if self._starts_over else spared)
                )
        except (OSError, RuntimeError, ValueError) as error:
            if in_call:
                raise
            warn(f"rllog: the log is rewound at the next checkpoint instead ({explain(error)}).")
        finally:
            self._release_config()

    def _release_config(self) -> None:
        drafts, self._held_drafts = self._held_drafts, []
        self._held_config, self._has_trained = None, True
        for draft in drafts:  # One by one, as merging their sum would bring replaced keys back.
            self._fanout.dispatch(draft)

    def _points(self) -> int:
        return self._points_before_counting + config_history.count_points(self._fanout.stored)

    def _save(self) -> None:
        is_visit = self.is_visit
        side = self._side_series | (self._untrained if self._has_loaded or is_visit else set())
        if (now := (is_visit, side, self._history)) != self._saved:
            self._saved = now
            self._disk_thread.submit_latest("course", partial(self._file.note_course, *now))

    # Loading, and going back

    def note_load(self, loaded: Loaded | None, rewind: bool | None) -> RewindPlan | None:
        """Take note of `load_model`. Returns the rewind to make now, and keeps any other."""
        if loaded:
            if self._file.completes_run_at(loaded.step):
                self._release_config()
            self.note_model_loaded()
        if rewind is False:
            return None
        plan = self._plan_for(loaded, rewind)
        crashed_at_start = self._follows_crash and not self._points()
        self._starts_over = not loaded and bool(plan or crashed_at_start)
        if not plan:
            return None
        if rewind:
            return plan
        self._pending, self._is_training = self._sparing_later_records(plan), False
        return None

    def plan_for_state(self, state: LogState) -> RewindPlan | None:
        """Back to the moment of `state_dict`. None if that is no moment of this folder's log."""
        if (counts := self._file.description.counts_at(state)) is None:
            return None
        self._note_any_gap(counts)
        return RewindPlan(counts=counts)

    def note_model_loaded(self) -> None:
        """The program has loaded a checkpoint, and may or may not train on from it."""
        self._has_loaded, self._is_training = True, False
        self._save()

    def _plan_for(self, loaded: Loaded | None, rewind: bool | None) -> RewindPlan | None:
        if loaded is None:
            if not self._inherited or all(map(is_sample, self._inherited)):
                return None
            if rewind is None and self._file.previous.status is Status.FINISHED:
                raise FileNotFoundError(
                    f"load_model: {self._folder.path} is finished and has no checkpoint, so "
                    f"training would start over. Pass rewind=True if its log is to start over too, "
                    f"or use another exp_name."
                )
            return RewindPlan(counts={}, keep_from=self._inherited)
        if not self._fanout.store:
            warn("rllog: with csv_copy=False the log can't be rewound.")
            return None
        plan = self.plan_for_state(loaded.state) if loaded.state else RewindPlan(step=loaded.step)
        steps = [one.step for one in saved_checkpoints(self._folder.path)]
        later = steps[steps.index(loaded.step) + 1 :] if loaded.step in steps else []
        return plan and replace(plan, checkpoints=later)

    def _sparing_later_records(self, plan: RewindPlan) -> RewindPlan:
        """The plan, but keeping what this attempt logs until it is carried out."""
        boundary = self._settled_counts() if self._inherited is None else self._inherited
        return replace(plan, keep_from=dict(boundary))

    def _settled_counts(self) -> Counter[SeriesKey]:
        self._fanout.settle_store()
        return self._fanout.on_store_thread(self._folder.state).tally.counts

    def _note_any_gap(self, wanted: Mapping[SeriesKey, int]) -> None:
        stored = self._settled_counts()
        short = Counter(wanted) - stored
        if missing := sum(count for series, count in short.items() if not is_sample(series)):
            self._disk_thread.submit(
                partial(self._file.note_gap, Counter(wanted) & stored)
            ).result()
            warn(
                f"rllog: the state counts {plural(missing, 'record')} more than "
                f"{self._folder.path} holds, so its curves will have a gap."
            )

    def rewind(self, plan: RewindPlan) -> StoreState:
        """Cut the store, and have every viewer follow in its own time."""
        fanout = self._fanout
        with self._folder.alone():
            fanout.settle_store()
            rewinds = len(self._folder.store.cuts)
            try:
                fanout.on_store_thread(partial(self._folder.rewind, plan))
                self._inherited = self._pending = None
                self._has_rewound = True
            finally:  # Even a rewind that failed may have cut a lane's reading short.
                fanout.catch_up(state := self.go_on_from_store(fanout.ledger.hparams))
            if len(state.cuts) > rewinds and self._file.previous.status is Status.FINISHED:
                self._release_config()  # What is left is no longer the finished run.
            self._follow_rewinds(state)
            folders = {lane.logger.log_dir for lane in fanout.viewers() if lane.is_local}
            if self._folder.path not in folders and self._folder.has_mirrored_events():
                # An earlier attempt used TensorBoard, and this one does not.
                send_to(Choice.named("tensorboard"), self._folder.path)
        return state

    def _rewind_and_say_so(self, plan: RewindPlan) -> None:
        earlier = len(self._folder.store.cuts)
        for cut in self.rewind(plan).cuts.since(earlier):
            place = self._folder.path / ABANDONED / cut.destination
            start = "starts over" if plan.counts == {} else "goes on from its checkpoint"
            records = plural(sum(cut.removed.values()), "later record")
            warn(f"rllog: training {start}, so {records} moved to {place}.")

    def go_on_from_store(self, hparams: Hparams | None) -> StoreState:
        """Have steps and counts go on from what the folder holds."""

        def look() -> StoreState:
            state = self._folder.state()
            self._fanout.go_on_from(state.tally.counts, self._folder.last_steps(state), hparams)
            return state

        return self._fanout.on_store_thread(look)

    def note_new_folder(self) -> None:
        """The folder was taken away, and with it all that there was to go back to."""
        self._inherited = self._pending = None
        self._history = ConfigHistory()
        self._save()

    def _follow_rewinds(self, state: StoreState | None) -> None:
        cuts = state.cuts if state else RewindLog(self._folder.path)
        self._history = config_history.after_rewinds(self._history, cuts, self._points())
        self._awaits_first_point = bool(self._history.former)
        self._save()
