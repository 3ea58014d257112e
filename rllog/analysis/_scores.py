"""One number for each run: from a comparison, as a DataFrame, and from a DataFrame again."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._reading.overview.keys import column_name
from .._support.messages import UnknownName, choices, describe
from .._support.process import require
from ._arguments import Runs, Window, load_runs
from ._comparison import At, Comparison
from ._groups import Group, GroupBy, KeyValues, plain_value, split
from ._measures import Measure
from ._points import cut
from ._problems import (
    ABSENT,
    DIVERGED,
    JOINED,
    NEVER_REACHED,
    NOT_FINITE,
    STILL_RUNNING,
    STOPPED_EARLY,
    Problem,
    sentences,
    some,
    warn_of,
)
from ._settings import Pool, kept_apart, pooled_keys, settings_of, with_tasks, without
from ._stats.bands import Floats
from ._style import Baseline, Style

ColumnNames = str | Sequence[str] | None
_SCORE_COLUMNS = ("run", "score")
_LATE_START = 0.05


@dataclass
class Scores:
    """The runs' scores by method and task, as tables and statistics take them."""

    names: list[str]
    values: Floats
    """NaN for a run that diverged, or never reached the threshold."""
    steps: list[int | None]
    """Where each run was scored; None for its own end."""
    methods: list[Group]
    tasks: list[Group]
    lower_is_better: bool
    problems: list[Problem]
    metric: str = ""
    measure: Measure | None = None
    """None for scores that a user has worked out."""
    task_names: list[list[str]] = field(default_factory=list)
    """All that each run's task is called."""
    style: Style = field(default_factory=Style)
    start_notes: list[str] = field(default_factory=list)
    """Where areas begin, if that leaves out a part of some curves."""

    def styled(self, style: Style) -> "Scores":
        names = [self.metric, *(name for own in self.task_names for name in own)]
        style.check_names([*self.methods, *self.tasks], names)
        methods, tasks = style.arranged(self.methods), style.arranged(self.tasks)
        return replace(self, methods=methods, tasks=tasks, style=style)

    def baselines_on(self, task: Group) -> dict[str, Baseline]:
        """They are values of the metric, and so can't stand beside steps."""
        return {} if self.counts_steps else self.style.baselines_on(task, self.task_names)

    @property
    def definition(self) -> str:
        """The sentence that says what a score is, if that is known."""
        return self.measure.definition(self.style.label(self.metric)) if self.measure else ""

    @property
    def title(self) -> str:
        """What a score is, in a few words."""
        return self.measure.title(self.style.label(self.metric)) if self.measure else "score"

    @property
    def counts_steps(self) -> bool:
        return self.measure is not None and self.measure.counts_steps

    def unscored_text(self, unscored: int, count: int) -> str:
        """What stands in place of a mean that has no value."""
        return f"{unscored} of {count} {'never reached it' if self.counts_steps else 'diverged'}"

    @property
    def ranked(self) -> Floats:
        """The values, with the worst possible one for a run that has no score."""
        worst = np.inf if self.lower_is_better else -np.inf
        return np.where(np.isnan(self.values), worst, self.values)

    @property
    def notes(self) -> list[str]:
        """Where the runs were scored, and which were left out or went wrong."""
        return self.step_notes + sentences(self.problems)

    @property
    def step_notes(self) -> list[str]:
        return self.start_notes + self.end_notes

    @property
    def end_notes(self) -> list[str]:
        cuts = [
            (task.label, step)
            for task in self.tasks
            for step in dict.fromkeys(self.steps[index] for index in task.members)
            if step is not None
        ]
        if not cuts or len(set(self.steps)) == 1:
            return [f"All runs are scored at step {step:,}." for _, step in cuts[:1]]
        places = [f"{step:,} on {task}" if task else f"{step:,}" for task, step in cuts]
        return [f"Runs are scored where the shortest method ends, at step {', '.join(places)}."]


def scores(
    runs: Runs,
    name: str,
    by: GroupBy = None,
    *,
    task: GroupBy = None,
    pool: Pool = None,
    score: str = "final",
    last: Window = "10%",
    at: At = None,
    lower_is_better: bool | None = None,
) -> Any:
    """Give each run one score, for `table`, `aggregate`, `profile` and `improvement`.

    Args:
        runs: Runs, their paths, or a folder that holds them.
        name: The scalar to score.
        by: What names the method: an hparam, a regular expression with named groups over the
            runs' names, a function of the run, or a list. Any other hparam that tells runs apart
            is added.
        task: What names the task, given like `by`. A key such as `env` or `game` does so anyway.
        pool: Hparams that may differ between the seeds of one method.
        score: "final", the mean of a run's last points; "best", the best mean over any stretch of
            as many; "mean", the area under its curve per step; or "steps-to=475", the first step
            at which it has reached 475, and stays there on average for such a stretch.
        last: How long that stretch is: 100 points with 100, or a tenth of the run's steps with
            "10%". With 1, "best" and "steps-to" go by single points.
        at: Score every run as if it had ended at this step, or each at its own "end". By default
            it is the end, unless a method trained for over 5% less than another on the same task.
            Then it is the step that this method got to, except for "steps-to".
        lower_is_better: Which way the scalar is better. By default it is down for a loss, an error
            or a cost. Of steps to a threshold, fewer are always better.

    Returns:
        A DataFrame with a row per run that counts: `run`, a column per key, and `score`, which is
        NaN if the run diverged or never reached the threshold. `attrs["score"]` says what a score
        is, `attrs["notes"]` where runs were scored and what was left out, and `attrs["problems"]`
        maps a run to what is wrong with it.
    """
    pandas = require("pandas", "scores", "analysis")
    comparison = Comparison(
        load_runs(runs), name, by, task=task, pool=pool, lower=lower_is_better, finds_tasks=True
    )
    result = score_runs(comparison, last, at, score)
    members = sorted(index for method in result.methods for index in method.members)
    keys = {column_name(key, _SCORE_COLUMNS): values for key, values in comparison.keys.items()}
    frame = pandas.DataFrame({"run": result.names, **keys, "score": result.values})
    frame = frame.iloc[members].reset_index(drop=True)
    frame.attrs = {
        "by": list(keys),
        "lower_is_better": result.lower_is_better,
        "at": {run: step for run, step in zip(result.names, result.steps) if step is not None},
        "problems": problems_by_run(result.problems),
        "score": result.definition,
        "notes": result.notes,
        "_score": [name, score, last, comparison.lower_is_better],
        "_task_names": dict(zip(result.names, result.task_names)),
        "_start_notes": result.start_notes,
        "_problems": list(map(list, result.problems)),
    }
    warn_of(result.notes if at is None else sentences(result.problems))
    return frame


def problems_by_run(problems: list[Problem]) -> dict[str, str]:
    texts: dict[str, list[str]] = {}
    for problem in problems:
        texts.setdefault(problem.run, []).append(problem.text)
    return {run: "; ".join(found) for run, found in sorted(texts.items())}


def score_runs(comparison: Comparison, last: Window, at: At, score: str = "final") -> Scores:
    """Score each of `comparison.runs`. One that has no value by then is in no group."""
    measure, runs = Measure.parse(score, last, comparison.lower_is_better), comparison.runs
    # Training for longer does not get a run to a threshold any sooner.
    ends = comparison.scoring_steps("end" if at is None and measure.counts_steps else at)
    spans = comparison.spans(ends, at)
    values = np.array(
        [measure.of(run.points, end, span) for run, end, span in zip(runs, ends, spans)]
    )
    points = [cut(run.points, end) for run, end in zip(runs, ends)]
    scored = Group({}, [index for index, one in enumerate(points) if len(one.steps)])
    if measure.counts_steps:
        problems = _problems_on_the_way(comparison, values, ends)
    else:
        problems = comparison.problems(ends, np.isnan(values).tolist())
    return Scores(
        [run.name for run in runs],
        values,
        ends,
        [own for method in comparison.methods if (own := method.among(scored)).members],
        [own for task in comparison.tasks if (own := task.among(scored)).members],
        comparison.lower_is_better or measure.counts_steps,
        problems,
        comparison.name,
        measure,
        comparison.task_names,
        comparison.style,
        _start_notes(comparison, spans) if measure.kind == "mean" else [],
    )


def _start_notes(comparison: Comparison, spans: list[tuple[int, int]]) -> list[str]:
    late = {
        f"{start:,} on {task.label}" if task.label else f"{start:,}": None
        for task in comparison.tasks
        for index in task.members
        for start, stop in [spans[index]]
        if start - comparison.runs[index].steps[0] > _LATE_START * (stop - start)
    }
    text = f"Areas begin where every method has a value, at step {some(list(late))}."
    return [text] if late else []


def _problems_on_the_way(
    comparison: Comparison, steps: Floats, ends: list[int | None]
) -> list[Problem]:
    """For steps to a threshold. A run that got there may stop when it likes."""
    arrived, diverged, never = set(), [], []
    for run, step, end in zip(comparison.runs, steps, ends):
        own = cut(run.points, end)
        diverged.append(bool(np.isnan(step)) and not np.isfinite(own.values[-1:]).all())
        if not np.isnan(step):
            arrived.add(run.name)
        elif len(own.steps) and not diverged[-1]:
            never.append(Problem(run.name, NEVER_REACHED, f"by step {own.steps[-1]:,}"))
    return never + [
        problem
        for problem in comparison.problems(ends, diverged)
        if not (problem.run in arrived and problem.kind in (STOPPED_EARLY, STILL_RUNNING))
    ]


def read_scores(
    frame: Any,
    by: ColumnNames,
    task: ColumnNames,
    pool: Pool,
    lower_is_better: bool | None,
    finds_tasks: bool = False,
) -> Scores:
    """Take a DataFrame of scores. Its further columns keep rows apart, as hparams do runs."""
    if "score" not in getattr(frame, "columns", ()):
        raise TypeError(
            f"Expected a DataFrame with a column 'score', as analysis.scores gives, and got "
            f"{describe(frame)}."
        )
    if not (count := len(frame)):
        raise ValueError("There are no scores: the DataFrame is empty.")
    attrs, frame = frame.attrs, frame.copy()
    frame.attrs = {}  # pandas would copy them for each column.
    by_keys, task_keys = _columns(frame, by), _columns(frame, task)
    # What a user has added to the result of `scores` was worked out from it, and is no setting.
    further = [key for key in attrs.get("by", frame) if key in frame and key not in _SCORE_COLUMNS]
    columns = _columns(frame, further)
    rows = [{str(key): values[i] for key, values in columns.items()} for i in range(count)]
    settings = without(settings_of(rows), pooled_keys(pool, list(map(str, frame))))
    if finds_tasks:
        task_keys = with_tasks(by_keys, task_keys, settings, count)
    names = list(map(str, frame["run"] if "run" in frame else frame.index.map("row {}".format)))
    values = frame["score"].to_numpy(float, copy=True, na_value=np.nan)
    values[~np.isfinite(values)] = np.nan
    metric, *how = attrs.get("_score", [""])
    return Scores(
        names,
        values,
        [attrs.get("at", {}).get(name) for name in names],
        kept_apart(by_keys, task_keys, settings, count),
        split(task_keys, count),
        attrs.get("lower_is_better", False) if lower_is_better is None else lower_is_better,
        _problems_in(names, values, [Problem(*one) for one in attrs.get("_problems", ())]),
        metric,
        Measure.parse(*how) if how else None,
        [attrs.get("_task_names", {}).get(name, []) for name in names],
        start_notes=attrs.get("_start_notes", []),
    )


def _columns(frame: Any, names: ColumnNames) -> KeyValues:
    keys = [names] if isinstance(names, str) else list(names or ())
    for key in keys:
        if key not in frame:
            raise UnknownName(
                f"The scores have no column {key!r}. {choices(key, map(str, frame))} "
                f"analysis.scores makes one for each key in `by`."
            )
    cells = {key: frame[key].astype(object).where(frame[key].notna(), None) for key in keys}
    return {key: list(map(plain_value, column.tolist())) for key, column in cells.items()}


def _problems_in(names: list[str], values: Floats, known: list[Problem]) -> list[Problem]:
    """The problems of the rows that are still there. A user may have dropped or filled some."""
    present = set(names)
    unscored = dict.fromkeys(name for name, value in zip(names, values) if np.isnan(value))
    problems = [
        one._replace(kind=NOT_FINITE) if one.kind == DIVERGED and one.run not in unscored else one
        for one in known
        if one.run in (unscored if one.kind == NEVER_REACHED else present)
        or one.kind in (*ABSENT, JOINED)
    ]
    named = {one.run for one in problems if one.kind in (DIVERGED, NEVER_REACHED)}
    return problems + [
        Problem(run, DIVERGED, "no finite score") for run in unscored if run not in named
    ]
