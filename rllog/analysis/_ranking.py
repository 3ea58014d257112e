"""The settings of a sweep, best first: as plain data, and as a DataFrame."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._reading.overview.keys import column_name, sort_key
from .._support.messages import plural
from .._support.nested import printable
from .._support.process import require
from ._aggregate import Results, on_one_scale
from ._arguments import Runs, Window, check_statistics, load_runs
from ._comparison import At, Comparison
from ._groups import Group, GroupBy, is_name
from ._normalize import Normalize
from ._problems import FAULTS, sentences, warn_of
from ._scores import Scores, score_runs
from ._settings import Pool
from ._stats.bands import BANDS, STATS, summarise
from ._stats.stratified import BANDS_OVER_TASKS

AT_END_HINT = "To score each run at its own end, pass --at end or at='end'."
_COLUMNS = ("center", "low", "high", "n")


@dataclass
class Standing:
    """How one setting did. A number that has no value is NaN."""

    method: Group
    values: dict[str, Any]
    """Its value for each of the ranking's keys; None where it has none."""
    center: float
    low: float
    high: float
    count: int
    unscored: int
    """How many of those runs diverged, or never reached the threshold."""
    flagged: bool
    """Whether anything is wrong with one of its runs."""
    scores: list[float]
    """Those of its runs, on the scale of `center`."""


@dataclass
class Ranking:
    """All settings, best first, and what a reader must know of that order."""

    keys: list[str]
    standings: list[Standing]
    scores: Scores
    is_normalised: bool
    legend: list[str]
    """What the numbers are."""
    notes: list[str]
    """Where runs were scored, and what was left out or went wrong."""


def rank(
    runs: Runs,
    name: str,
    by: GroupBy = None,
    *,
    task: GroupBy = None,
    pool: Pool = None,
    score: str = "final",
    last: Window = "10%",
    at: At = None,
    normalize: Normalize = ...,
    stat: str = "mean",
    band: str = "ci",
    lower_is_better: bool | None = None,
) -> Any:
    """List the settings that were tried, best first, each with an interval over its seeds.

    Args:
        runs: Runs, their paths, or a folder that holds them.
        name: The scalar to rank by.
        by: What names a setting, as in `scores`. Any other hparam that tells runs apart is added.
        task: What names the task, given like `by`. A key such as `env` or `game` does so anyway.
        pool: Hparams that may differ between the seeds of one setting.
        score: What makes a run's score: "final", "best", "mean" or "steps-to=475", as in `scores`.
        last: How many points a score averages, as in `scores`.
        at: The step at which runs are scored, as in `scores`.
        normalize: How tasks are put on one scale, as in `aggregate`. By default several tasks are
            by "minmax", and a single one keeps its own.
        stat: How runs are averaged: "mean", "median" or "iqm" (the mean of their middle half).
        band: Their spread: "ci" (a 95% confidence interval) or "bootstrap"; on a single task also
            "std", "sem" or "range".
        lower_is_better: Which way is better. By default it is down for a loss, an error or a cost.

    Returns:
        A DataFrame with a row per setting: the hparams in which the settings differ, `center`,
        its interval from `low` to `high`, and `n`, the number of runs. `attrs["notes"]` says what
        the numbers are and what was left out.

    A mean over a run that diverged, or never reached the threshold, is NaN. Such settings come
    last, and among them first those with the smallest share of such runs.
    """
    pandas = require("pandas", "rank", "analysis")
    comparison = Comparison(
        load_runs(runs), name, by, task=task, pool=pool, lower=lower_is_better, finds_tasks=True
    )
    ranking = rank_settings(
        comparison, score=score, last=last, at=at, normalize=normalize, stat=stat, band=band
    )
    frame = pandas.DataFrame(map(as_row, ranking.standings))
    frame.attrs = {"score": ranking.scores.definition, "notes": ranking.legend + ranking.notes}
    warn_of(ranking.notes)
    return frame


def as_row(standing: Standing) -> dict[str, Any]:
    numbers = standing.center, standing.low, standing.high, standing.count
    keys = {column_name(key, _COLUMNS): value for key, value in standing.values.items()}
    return keys | dict(zip(_COLUMNS, numbers))


def rank_settings(
    comparison: Comparison,
    *,
    score: str = "final",
    last: Window = "10%",
    at: At = None,
    normalize: Normalize = ...,
    stat: str = "mean",
    band: str = "ci",
) -> Ranking:
    """Work out what `rank` gives. Make the comparison with `finds_tasks`."""
    check_statistics(stat, band)
    scores = score_runs(comparison, last, at, score)
    if normalize is ...:
        normalize = "minmax" if scores.tasks[1:] else None
    results, task_notes = on_one_scale(scores, scores.methods, normalize)
    tasks = len(results[0].tasks)
    if tasks > 1 and band not in BANDS_OVER_TASKS:
        raise ValueError(f"A ranking over tasks has no band {band!r}. Pass 'ci' or 'bootstrap'.")
    troubled = {problem.run for problem in scores.problems if problem.kind in FAULTS}
    standings = []
    for own, values in zip(results, _setting_values(comparison, scores.methods)):
        every = np.concatenate(own.tasks)
        if tasks > 1:
            center, low, high = own.aggregate(stat, band).tolist()
        else:
            center, low, high, _ = (v.item() for v in summarise(every[:, None], stat, band))
        flagged = any(scores.names[index] in troubled for index in own.method.members)
        counts = len(every), int(np.isinf(every).sum())
        standings.append(
            Standing(own.method, values, center, low, high, *counts, flagged, every.tolist())
        )

    order = sorted(range(len(results)), key=lambda i: _badness(standings[i], results[i]))
    standings = [standings[index] for index in order]
    legend = [scores.definition, *_legend(standings, tasks, normalize, stat, band)]
    notes = [*_step_notes(comparison, scores, at), *sentences(scores.problems), *task_notes]
    return Ranking(
        list(standings[0].values),
        standings,
        scores,
        normalize is not None,
        list(map(printable, legend)),
        list(map(printable, notes)),
    )


def _badness(standing: Standing, results: Results) -> tuple[float, float]:
    """Settings without a centre go by their share of runs without a score, then by the others."""
    sign = 1 if results.lower_is_better else -1
    if not math.isnan(standing.center):
        return 0, sign * standing.center
    values = np.concatenate(results.tasks)
    scored = values[np.isfinite(values)]
    return standing.unscored / standing.count, sign * float(scored.mean()) if len(scored) else 0


def _setting_values(comparison: Comparison, methods: list[Group]) -> list[dict[str, Any]]:
    """The keys of each method, and the further hparams that one needs to run it again.

    In a random search, the first hparam alone tells all settings apart. But the dozens that follow
    from a name, such as an algorithm's, are left out.
    """
    rows = [dict(method.values) for method in methods]
    names = [tuple(v if is_name(v) else None for v in row.values()) for row in rows]
    for key, values in comparison.settings.items():
        own = [{sort_key(values[index]) for index in method.members} for method in methods]
        is_fixed = all(len(found) == 1 for found in own)
        says_more = len({(name, *found) for name, found in zip(names, own)}) > len(set(names))
        if is_fixed and says_more and key not in comparison.keys:
            for row, method in zip(rows, methods):
                row[key] = values[method.members[0]]
    return rows


def _legend(
    standings: list[Standing], tasks: int, normalize: Normalize, stat: str, band: str
) -> list[str]:
    over = f" on {plural(tasks, 'task')}" * (tasks > 1)
    legend = [f"A setting has the {STATS[stat]} [{BANDS[band]}] of its n runs{over}."]
    if normalize == "minmax":
        legend.append("On each task, the worst score of any run counts as 0 and the best as 1.")
    elif normalize is not None:
        legend.append("On each task, scores are normalised by the given ones.")
    if any(math.isnan(one.low) and not math.isnan(one.center) for one in standings):
        legend.append("With too few runs there is no interval, and a place may be luck.")
    first, *others = standings
    if close := sum(one.low <= first.high and first.low <= one.high for one in others):
        legend.append(f"The interval of the first overlaps that of {plural(close, 'other')}.")
    return legend


def _step_notes(comparison: Comparison, scores: Scores, at: At) -> list[str]:
    """One short setting cuts a whole sweep short, so say which, and how to undo that."""
    if at is not None or not scores.end_notes:
        return scores.step_notes
    shortest = next(run for run, step in zip(comparison.runs, scores.steps) if run.reached == step)
    return [
        *scores.step_notes,
        f"That is as far as {shortest.name} and its fellow seeds have trained.",
        AT_END_HINT,
    ]
