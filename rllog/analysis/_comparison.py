"""The one step from runs to a comparison, on which every curve, score and table is built."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from .._reading.finding import PHASES
from .._reading.names import is_bookkeeping, is_task, lower_is_better, rllog_settings
from .._reading.overview.keys import sort_key
from .._reading.stored_run import StoredRun
from .._store.annotations import EXCLUDE
from .._store.format import Status
from .._support.messages import describe, plural
from .._support.nested import flatten
from ._arguments import check_scalar
from ._choices import infer_choices, settings_with_choices
from ._groups import Group, GroupBy, KeyValues, key_values, split, value_text
from ._points import CountedRun, cut, trained_and_amended
from ._problems import (
    DIVERGED,
    EXCLUDED,
    JOINED,
    LEFT_OUT,
    NOT_FINITE,
    RESTARTED,
    SAME_SEED,
    STILL_RUNNING,
    STOPPED_EARLY,
    Problem,
)
from ._settings import Pool, kept_apart, pooled_keys, seeds_of, subset, with_tasks, without
from ._style import StyleSource, read_style

At = int | str | None
"""Where runs are scored: at a step, each at its "end", or by default where it is fair."""


class Comparison:
    """Runs that are being compared on one scalar: which count, and which are seeds of one method.

    Attributes:
        runs: Those that count. Groups and lists of values refer to them by their place here.
        methods: The groups of `by`, split further wherever their runs were not seeds.
        tasks, panels: The groups of `task` and of `panel`.
        keys: Each run's value for every key of those groups.
        settings: Each run's value for every hparam that differs, and could keep runs apart.
        lower_is_better: Which way is better.
        style: The author's. The groups have its labels, and are in its order.
    """

    def __init__(
        self,
        runs: list[StoredRun],
        name: str,
        by: GroupBy = None,
        *,
        task: GroupBy = None,
        panel: GroupBy = None,
        pool: Pool = None,
        lower: bool | None = None,
        finds_tasks: bool = False,
        style: StyleSource = None,
    ) -> None:
        """With `finds_tasks`, a key such as `env` that keeps runs apart joins `task`, not `by`."""
        check_scalar(runs, name)
        self.name, self.style = name, read_style(style)
        self.lower_is_better = lower_is_better(name) if lower is None else lower
        self._remarks: list[Problem] = []
        every = self._join_folders(runs)
        _tell_phases_apart(every)
        pooled = pooled_keys(pool, {key for run in every for key in run.config})
        infer_choices(every, pooled)
        roles = key_values(list(map(_whole, every)), [run.config for run in every], by, task, panel)
        if both := roles[0].keys() & roles[1].keys():
            raise ValueError(
                f"{', '.join(sorted(both))} can't name both the method and the task. Give it to "
                f"only one of --by and --task."
            )
        counted = self._choose_runs(every, {k: v for role in roles for k, v in role.items()})
        self.runs, count = [every[index] for index in counted], len(counted)
        by_keys, task_keys, panel_keys = (subset(role, counted) for role in roles)
        self.settings = settings = without(settings_with_choices(self.runs), pooled)
        if finds_tasks:
            task_keys = with_tasks(by_keys, task_keys, settings, count)
        given = {**by_keys, **task_keys, **panel_keys}
        # A pattern's group may have the name of an hparam, and other values.
        settings = {f"hparams.{k}" if k in given else k: v for k, v in settings.items()}
        self.methods = kept_apart(by_keys, {**task_keys, **panel_keys}, settings, count)
        self.tasks, self.panels = split(task_keys, count), split(panel_keys, count)
        added = {key: settings[key] for key in self.methods[0].values if key not in given}
        self.keys = {**given, **added}
        self._task_keys = [key for key in self.keys if key in task_keys or is_task(key)]
        if style is not None:
            self._apply_style(runs)

    def _apply_style(self, given: list[StoredRun]) -> None:
        groups = self.methods, self.tasks, self.panels
        self.style.check_names(
            [group for role in groups for group in role],
            [self.name, *(name for names in self.task_names for name in names)],
            {name for run in given for name in _names_in(run)},
        )
        self.methods, self.tasks, self.panels = map(self.style.arranged, groups)

    @cached_property
    def task_names(self) -> list[list[str]]:
        """All that each run's task is called, also where all runs have the same."""
        return [
            [value_text(self.keys[key][index]) for key in self._task_keys]
            + [value_text(value) for key, value in run.config.items() if is_task(key)]
            for index, run in enumerate(self.runs)
        ]

    @property
    def worst(self) -> float:
        """What a diverged run counts as, so that it ranks last."""
        return np.inf if self.lower_is_better else -np.inf

    @cached_property
    def cells(self) -> list[Group]:
        """The seeds of each method, on each task and in each panel."""
        return split(self.keys, len(self.runs))

    @cached_property
    def _rivals(self) -> list[Group]:
        """The runs on each task, also where the task is a key of `by` or of `panel`."""
        return split({key: self.keys[key] for key in self._task_keys}, len(self.runs))

    def scoring_steps(self, at: At) -> list[int | None]:
        """The step at which each run is scored; None for its own end."""
        if at is None:
            return self._common_steps()
        if isinstance(at, str) and at == "end":
            return [None] * len(self.runs)
        if isinstance(at, str) or not isinstance(at, int | float | np.number):
            raise TypeError(f"at is {describe(at)}. Pass a step, such as 1_000_000, or 'end'.")
        first = min(run.steps[0] for run in self.runs)
        if not at >= first:
            raise ValueError(f"at is {at}, but the first point of any run is at step {first:,}.")
        return [at] * len(self.runs)

    def spans(self, ends: list[int | None], at: At) -> list[tuple[int, int]]:
        """The steps that the area under each run's curve is over: the same for a task's runs.

        They begin once every method has a value. With `at="end"`, only seeds have the same. A run
        that has only amendments keeps its own.
        """
        spans = [(int(run.steps[0]), int(run.steps[-1])) for run in self.runs]
        method_of = {i: place for place, one in enumerate(self.methods) for i in one.members}
        for group in self.cells if at == "end" else self._rivals:
            members = [index for index in group.members if not self.runs[index].is_only_amended]
            firsts: dict[int, list[int]] = {}
            for index in members:
                firsts.setdefault(method_of[index], []).append(spans[index][0])
            stop = max((int(self.runs[index].trained_steps[-1]) for index in members), default=0)
            stop = _at_most(stop, ends[group.members[0]])
            start = max((min(own) for own in firsts.values() if min(own) < stop), default=stop)
            for index in members:
                spans[index] = start, stop
        return [(start, _at_most(stop, end)) for (start, stop), end in zip(spans, ends)]

    def problems(self, ends: list[int | None], diverged: list[bool]) -> list[Problem]:
        """All that must be said, if each run is cut at its end and some count as diverged."""
        found = list(self._remarks)
        for cell in self.cells:
            seeds = (self.runs[index] for index in cell.members)
            goals = (run.goal_for_others for run in seeds if not run.is_only_amended)
            furthest = max(goals, default=0)
            for index in cell.members:
                found += _problems_of(self.runs[index], ends[index], furthest, diverged[index])
        return found

    def _join_folders(self, stored: list[StoredRun]) -> list[CountedRun]:
        """Make one run of the folders that have one id, as after a move or a copy."""
        runs: list[CountedRun] = []
        by_id: dict[object, list[CountedRun]] = {}
        # Runs that were read one by one are named by their last folder, which many may share.
        uses = Counter(run.name for run in stored)
        for run in stored:
            name = run.name if uses[run.name] == 1 else str(run.path)
            config, same_id = flatten(run.hparams), by_id.setdefault(run._identity, [])
            # A copy that was resumed with other settings has become a run of its own.
            if same := next((one for one in same_id if _agree(one.hparams, config)), None):
                same.folders.append(run)
                same.folders.sort(key=self._last_time)
                same.hparams = config | same.hparams
                same.choices = run._contents.choices | same.choices
                if same.folders[-1] is run:
                    name, same.name = same.name, name
                self._remarks.append(Problem(name, JOINED, f"with {same.name}"))
            else:
                same_id.append(
                    CountedRun(name, [run], config, self.name, {**run._contents.choices})
                )
                runs.append(same_id[-1])
        return runs

    def _last_time(self, run: StoredRun) -> float:
        times = trained_and_amended(run, self.name)[0].wall_times
        return float(np.nan_to_num(times).max(initial=0))

    def _choose_runs(self, runs: list[CountedRun], keys: KeyValues) -> list[int]:
        """The places of the runs that count, without the twins that a relaunch leaves."""
        present = []
        for index, run in enumerate(runs):
            if run.is_excluded:
                self._remarks.append(Problem(run.name, EXCLUDED, "; ".join(run.notes) or "no note"))
            elif run.status == Status.FORKED:  # Its points are all its parent's.
                self._remarks.append(Problem(run.name, LEFT_OUT, "a fork that has not trained yet"))
            elif not len(run.steps):
                self._remarks.append(Problem(run.name, LEFT_OUT, f"no values of {self.name}"))
            else:
                present.append(index)
        if not (present or any(run.is_excluded for run in runs)):
            raise ValueError(f"Only forks that have not trained yet have values of {self.name}.")
        if not present:
            raise ValueError(
                f"Every run with values of {self.name} has the tag {EXCLUDE}, so there is nothing "
                f"to compare. To count one again: rllog annotate RUN --untag {EXCLUDE}"
            )
        settings = settings_with_choices([runs[index] for index in present])
        columns = [*subset(keys, present).values(), *settings.values()]
        twins: dict[tuple[object, object], list[CountedRun]] = {}
        by_setting: dict[object, list[CountedRun]] = {}
        for place, run in enumerate(runs[index] for index in present):
            setting = tuple(sort_key(column[place]) for column in columns)
            twins.setdefault((seeds_of(run.hparams) or run, setting), []).append(run)
            by_setting.setdefault(setting, []).append(run)
        kept = {
            run
            for (_, setting), same in twins.items()
            for run in (self._of_twins(same, by_setting[setting]) if same[1:] else same)
        }
        return [index for index in present if runs[index] in kept]

    def _of_twins(self, twins: list[CountedRun], seeds: list[CountedRun]) -> list[CountedRun]:
        """Of runs with one setting and seed, those that finished, or else the furthest one.

        A short trial finishes too, so the setting's other `seeds` say how far a whole run gets.
        """
        furthest = max(twins, key=lambda run: (run.reached, not run.was_interrupted))
        others = (run.goal_for_others for run in seeds if not (run in twins or run.was_interrupted))
        goal = min(furthest.reached, max(others, default=furthest.reached))

        def is_whole(run: CountedRun) -> bool:
            end = goal if run.status == Status.FINISHED else furthest.reached
            return not (run.was_interrupted or run.trained_less_than(end))

        whole = list(filter(is_whole, twins)) or [furthest]
        kept: list[CountedRun] = []
        for run in twins:
            if run not in whole:
                detail = f"an unfinished twin of {whole[0].name}"
            elif same := next((other for other in kept if _have_same_points(run, other)), None):
                detail = f"a repeat of {same.name}"
            else:
                kept.append(run)
                continue
            self._remarks.append(Problem(run.name, LEFT_OUT, detail))
        self._remarks += [Problem(run.name, SAME_SEED, f"as {kept[0].name}") for run in kept[1:]]
        return kept

    def _common_steps(self) -> list[int | None]:
        """On each task where one method trained for less than another, the step that it got to."""
        ends: list[int | None] = [None] * len(self.runs)
        for task in self._rivals:
            rivals = [[self.runs[i] for i in method.within(task)] for method in self.methods]
            # A run that diverged has its result, and must not cut the others short. Nor must the
            # step of an evaluation that was added afterwards.
            healthy = (
                [run for run in runs if not (run.ended_diverged or run.is_only_amended)]
                for runs in rivals
            )
            longest = [max(runs, key=lambda run: run.reached) for runs in healthy if runs]
            goal = max((run.reached for run in longest), default=0)
            if short := [run for run in longest if run.falls_short_of(goal)]:
                shortest = min(short, key=lambda run: run.reached)
                _check_overlap(shortest, rivals)
                for index in task.members:
                    ends[index] = shortest.reached
        return ends


def _tell_phases_apart(runs: list[CountedRun]) -> None:
    """A script's writers for `train/` and `eval/` make a run each, and those are no seeds."""
    phases = [run.folders[-1]._contents.path.name.lower() for run in runs]
    if PHASES.issuperset(phases) and len(set(phases)) > 1:
        for run, phase in zip(runs, phases):
            run.hparams.setdefault("phase", phase)


def _whole(run: CountedRun) -> StoredRun:
    """The run as `by` is to see it: its latest folder, or else one that has the hparams."""
    return next((folder for folder in run.folders[::-1] if folder.hparams), run.folders[-1])


def _at_most(step: int, end: int | None) -> int:
    return step if end is None else int(min(step, end))


def _names_in(run: StoredRun) -> list[str]:
    config = run._contents.choices | flatten(run.hparams)
    return [*run.names, *config, *map(value_text, config.values())]


def _agree(first: dict[str, Any], second: dict[str, Any]) -> bool:
    keys = (first.keys() & second.keys()) - rllog_settings(first)
    return all(sort_key(first[k]) == sort_key(second[k]) for k in keys if not is_bookkeeping(k))


def _have_same_points(first: CountedRun, second: CountedRun) -> bool:
    columns = zip(first.points[:2], second.points[:2])
    return all(np.array_equal(ours, theirs, equal_nan=True) for ours, theirs in columns)


def _check_overlap(shortest: CountedRun, rivals: list[list[CountedRun]]) -> None:
    for runs in filter(None, rivals):
        if all(run.steps[0] > shortest.reached for run in runs):
            raise ValueError(
                f"{shortest.name} ends at step {shortest.reached:,}, before {runs[0].name} has a "
                f"value, so there is no step to compare them at. To score each run at its own "
                f"end, pass at='end' or --at end."
            )


def _problems_of(
    run: CountedRun, end: int | None, furthest: int, diverged: bool
) -> Iterator[Problem]:
    """A run should get as far as `end`, or else as the furthest of its seeds."""
    steps, values, _ = cut(run.points, end)
    if not len(steps):
        yield Problem(run.name, LEFT_OUT, f"no values up to step {end:,}")
        return
    if run.replaced_points:
        yield Problem(
            run.name, RESTARTED, f"{plural(run.replaced_points, 'earlier point')} replaced"
        )
    if len(bad := steps[~np.isfinite(values)]):
        kind = DIVERGED if diverged else NOT_FINITE
        yield Problem(run.name, kind, f"NaN or infinite at step {bad[0]:,}")
    goal = furthest if end is None else end
    is_short = run.falls_short_of(goal)
    if not diverged and (is_short or (run.was_interrupted and end is None)):
        last = run.reached if run.is_only_amended else min(steps[-1], run.trained_steps[-1])
        detail = f"at step {last:,}" + f" of {goal:,}" * is_short
        if run.status == Status.RUNNING:
            yield Problem(run.name, STILL_RUNNING, detail)
        else:
            yield Problem(run.name, STOPPED_EARLY, f"{run.status} " * run.was_interrupted + detail)
