"""A paper's results section: figures as PDF, a LaTeX table, and one page that shows them all."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..._support.messages import plural
from ..._version import __version__
from .._aggregate import (
    NoSharedTask,
    Results,
    baselines_over,
    default_thresholds,
    on_one_scale,
    shared_tasks,
)
from .._arguments import Window, check_choice, check_window, window_text
from .._comparison import At, Comparison
from .._figures.chart import make_chart, why_no_times
from .._figures.drawing import Interval, ScoreFigures, draw_chart
from .._figures.style import MOST_GROUPS, figure_bytes
from .._groups import Group, value_text
from .._labels import joined
from .._normalize import Normalize, Scale, scale_of, values_text
from .._points import CountedRun
from .._problems import ABSENT, EXCLUDED, LEFT_OUT, as_clause, counts
from .._scores import problems_by_run, score_runs
from .._stats.bands import BANDS, RESAMPLES
from .._stats.stratified import (
    AGGREGATES,
    BANDS_OVER_TASKS,
    SCORE_RESAMPLES,
    aggregate_centers,
    profile_interval,
)
from . import page as html
from .table import FORMATS, tabulate

PAGE = "index.html"
_FIGURES = ("curves", "curves_time", "aggregate_curve", "aggregate", "profile", "improvement")
FILES = (PAGE, "table.tex", *(f"{name}.pdf" for name in _FIGURES))
_PIXELS_PER_INCH, _PICTURE_DPI = 110, 160
_MOST_FOR_ALL_PAIRS = 4
_SHORTEST_SECONDS = 1.0
_INTERVALS = {
    "ci": (
        "All intervals are 95% confidence intervals for how runs vary on these tasks. That of a "
        "mean or a share is Student's. That of an IQM over tasks is Student's too, with the "
        "standard error of a seeded bootstrap that draws n - 1 of each task's n runs. For the "
        "median, the bootstrap draws each task's mean from Student's distribution. There is no "
        "interval where a task has only one run."
    ),
    "bootstrap": (
        "All intervals are seeded 95% percentile bootstraps, which resample the runs within each "
        "task. With few runs they are too narrow, most of all those of a single task."
    ),
}


class Report:
    """Makes the files of `rllog report`. Call each of `sections`, and then `finish`."""

    def __init__(
        self,
        comparison: Comparison,
        *,
        score: str = "final",
        last: Window,
        at: At,
        normalize: Normalize,
        smooth: Window,
        band: str,
    ) -> None:
        check_window("smooth", smooth)
        check_choice("band", band, BANDS_OVER_TASKS)
        self._comparison, self._smooth, self._band = comparison, smooth, band
        self._scores = scores = score_runs(comparison, last, at, score)
        self._end = None if isinstance(at, str) else at
        # A file has values of the metric. Where scores are steps, it serves only the curves.
        is_only_for_curves = scores.counts_steps and isinstance(normalize, Mapping)
        self._scales, self._scale_text = self._choose_scales(
            "minmax" if is_only_for_curves else normalize
        )
        self._curve_scales = normalize if scores.counts_steps else self._scales
        self._score_label = joined("normalised " * (self._scales is not None), scores.title)
        try:
            self._results, self._task_notes = on_one_scale(scores, scores.methods, self._scales)
        except NoSharedTask as error:
            self._results, self._task_notes = [], [str(error)]
        self._title = "Final scores" if score == "final" else "Scores"
        self._shown = self._best_few()
        """The places of the methods that the figures have, in the order of their colours."""
        self._files: dict[str, bytes] = {}
        self._parts: list[str] = []

    @property
    def sections(self) -> list[Callable[[], None]]:
        # One test score for each run, each at a step of its own, makes no curve.
        runs = self._comparison.runs
        has_curves = not all(run.is_only_amended and len(run.steps) == 1 for run in runs)
        curves = [self._curves, self._curves_against_time] * has_curves
        over_tasks = [
            self._aggregate,
            *[self._aggregate_curve] * has_curves,
            self._profile,
            self._improvement,
        ]
        return [
            self._table,
            *curves,
            *(over_tasks if self._results else []),
            self._method,
            self._runs,
        ]

    def finish(self, command: str, warnings: list[str]) -> dict[str, bytes]:
        """The contents of each file. `warnings` are those of reading the runs."""
        scores = self._scores
        sizes = {
            "run": sum(len(method.members) for method in scores.methods),
            "method": len(scores.methods),
            "task": len(scores.tasks),
        }
        size_text = ", ".join(plural(count, noun) for noun, count in sizes.items())
        top = [
            html.element("p", f"{size_text}. Made by rllog {__version__} with:"),
            html.element("pre", command),
        ]
        notes = [warning.removeprefix("rllog: ") for warning in warnings]
        notes += scores.notes + self._task_notes
        notes += [f"The figures show {one}. The tables have all." for one in self._choice_note()]
        if notes:
            top += [html.element("h2", "Notes"), html.bullets(notes)]
        page = html.page(
            f"Results: {scores.style.label(self._comparison.name)}", [*top, *self._parts]
        )
        return {**self._files, PAGE: page.encode()}

    def _choose_scales(self, normalize: Normalize) -> tuple[dict[str, Scale] | None, str]:
        if normalize is None:
            return None, "Scores are not normalised."
        scales, lower_is_better = {}, self._scores.lower_is_better
        for task in self._scores.tasks:
            values = self._scores.values[task.members]
            zero, one = scale_of(task, values, normalize, lower_is_better)
            if (one < zero) != lower_is_better:
                raise ValueError(
                    f"By --normalize, {zero:g} counts as 0 and {one:g} as 1 on {task.label}, but "
                    f"{'lower' if lower_is_better else 'higher'} is taken to be better. Put the "
                    f"worse score first, or pass --lower-is-better or --higher-is-better."
                )
            scales[values_text(task)] = zero, one
        if normalize != "minmax":
            return scales, "On each task, scores are normalised by these, from the given file."
        return scales, (
            "On each task, the worst score of any run counts as 0 and the best as 1. These numbers "
            "therefore change with the runs"
            + ("." if self._scores.counts_steps else "; --normalize FILE gives fixed ones.")
        )

    def _best_few(self) -> list[int]:
        """As many methods as there are colours, each judged by its IQM on the tasks it has."""
        methods = self._scores.methods
        if len(methods) <= MOST_GROUPS:
            return list(range(len(methods)))
        results = self._results or [
            on_one_scale(self._scores, [method], self._scales)[0][0] for method in methods
        ]
        best = _best_first(results)[:MOST_GROUPS]
        return sorted(best) if self._scores.style.order else best

    @property
    def _methods(self) -> list[Group]:
        return [self._scores.methods[index] for index in self._shown]

    def _choice_note(self) -> list[str]:
        shown, count = len(self._shown), len(self._scores.methods)
        return [f"the {shown} of {count} methods with the best IQM"] if shown < count else []

    @property
    def _figures(self) -> ScoreFigures:
        """With a note of what they must say, as they will be seen without this page."""
        scores = self._scores
        notes = [scores.title, BANDS[self._band], *self._choice_note(), *counts(scores.problems)]
        notes += map(as_clause, scores.step_notes + self._task_notes)
        return ScoreFigures(
            scores.style, list(map(scores.style.color, self._methods)), "; ".join(notes)
        )

    @property
    def _baselines(self) -> dict[str, Results]:
        """The style's, on the methods' scale and tasks. One that lacks a task is left out."""
        tasks, _ = shared_tasks(self._scores.methods, self._scores.tasks)
        scales = [self._scales[values_text(task)] if self._scales else (0.0, 1.0) for task in tasks]
        found = baselines_over(list(map(self._scores.baselines_on, tasks)), scales)
        lower_is_better, label = self._results[0].lower_is_better, self._scores.style.baseline_label
        return {
            name: Results(Group({}, [], title=label(name)), values, lower_is_better)
            for name, values in found.items()
        }

    def _add(self, title: str, text: str, *parts: str) -> None:
        self._parts += [html.element("h2", title), html.element("p", text), *parts]

    def _add_figure(self, name: str, figure: Any, title: str, text: str, *parts: str) -> None:
        self._files[f"{name}.pdf"] = figure_bytes(figure, "pdf")
        figure.set_layout_engine(None)  # It is laid out now, which takes half of the time.
        png = figure_bytes(figure, "png", _PICTURE_DPI)
        picture = html.image(png, title, round(figure.get_figwidth() * _PIXELS_PER_INCH))
        self._add(title, f"{text} ({name}.pdf)", picture, *parts)

    def _table(self) -> None:
        results = tabulate(self._scores, band=self._band)
        results.turn_if_wide()
        self._files["table.tex"] = FORMATS["latex"](results).encode()
        text = " ".join([*results.notes("Bold"), "(table.tex)"])
        self._add(self._title, text, html.results_table(results))

    def _draw_curves(self, **options: Any) -> Any:
        options |= {"band": self._band, "smooth": self._smooth, "end": self._end}
        chart = make_chart(self._comparison, methods=self._methods, **options)
        chart.note = "; ".join([chart.note, *self._choice_note()])
        return draw_chart(chart)

    def _curves(self) -> None:
        smoothing = f" Each run is first averaged over the last {window_text(self._smooth)}."
        text = (
            f"The mean over a method's runs, with its interval.{smoothing * (self._smooth != 1)} "
            f"A curve is faint where it lacks some of its runs, and stops where fewer than half "
            f"of them, or only one, are left. It ends in a cross where one of them diverges."
        )
        self._add_figure("curves", self._draw_curves(tasks_as_panels=True), "Learning curves", text)

    def _curves_against_time(self) -> None:
        title = "Against time"
        if not (spans := [span for run in self._comparison.runs for span in _time_span(run)]):
            self._add(title, f"There is no such figure, as {why_no_times(self._comparison.runs)}.")
        elif np.median(spans) < _SHORTEST_SECONDS:
            self._add(title, "There is no such figure, as each run was logged at one moment.")
        else:
            text = (
                "The same against elapsed time, without the gaps between a run's attempts. A curve "
                "ends when the fastest of its runs did."
            )
            figure = self._draw_curves(tasks_as_panels=True, x="time")
            self._add_figure("curves_time", figure, title, text)

    def _aggregate(self) -> None:
        baselines = self._baselines
        results = [*self._results, *baselines.values()]
        intervals = [
            {stat: own.aggregate(stat, self._band) for stat in AGGREGATES} for own in results
        ]
        labels = [own.method.label or "all runs" for own in results]
        shown: dict[int | str, int] = dict(enumerate(self._shown))
        shown |= {name: index for index, name in enumerate(baselines, len(self._results))}
        by_stat = {
            stat: [
                Interval(labels[index], group, *intervals[index][stat])
                for group, index in shown.items()
            ]
            for stat in AGGREGATES
        }
        rows = [["method", *AGGREGATES.values()]] + [
            [labels[index], *(_interval_text(*one) for one in intervals[index].values())]
            for index in _best_first(results)
        ]
        text = (
            "IQM is the mean of the middle half of all runs. Mean and median are over the tasks' "
            "means. The optimality gap is the mean shortfall from 1, so less is better."
        )
        figure = self._figures.aggregate(by_stat, self._score_label)
        self._add_figure("aggregate", figure, "Over all tasks", text, html.text_table(rows, True))

    def _aggregate_curve(self) -> None:
        if self._scores.tasks[0].values:
            figure = self._draw_curves(normalize=self._curve_scales, stat="iqm")
            text = "The IQM over all tasks and runs at each step, as far as the shortest task goes."
            self._add_figure("aggregate_curve", figure, "Sample efficiency", text)

    def _profile(self) -> None:
        results = [self._results[index] for index in self._shown]
        thresholds = default_thresholds(results)
        methods = [
            Interval(
                method.label or "all runs", colour, *profile_interval(own, thresholds, self._band)
            )
            for colour, (method, own, _) in enumerate(results)
        ]
        figure = self._figures.profile(thresholds, methods, self._score_label)
        text = "The share of runs that score above each threshold. Each task weighs the same."
        self._add_figure("profile", figure, "Performance profile", text)

    def _improvement(self) -> None:
        methods, pairs = self._methods, []
        results = [self._results[index] for index in self._shown]
        places = list(itertools.combinations(range(len(methods)), 2))
        if len(methods) > _MOST_FOR_ALL_PAIRS:
            best = _best_first(results)[0]
            places = [(best, other) for other in range(len(methods)) if other != best]
        for i, j in places:
            center, low, high = results[i].chance_to_beat(results[j], self._band)
            if center < 0.5:
                i, j, center, low, high = j, i, 1 - center, 1 - high, 1 - low
            label = joined(methods[i].label, " beats ", methods[j].label)
            pairs.append(Interval(label, i, center, low, high))
        if pairs:
            rows = [["", "probability"], *([one.label, _interval_text(*one[2:])] for one in pairs)]
            text = (
                "The chance that a run of one method beats a run of another on a random task, with "
                "a tie as half. It does not say by how much."
            )
            title, figure = "Probability of improvement", self._figures.improvement(pairs)
            self._add_figure("improvement", figure, title, text, html.text_table(rows, True))

    def _method(self) -> None:
        text = (
            f"{_INTERVALS[self._band]} A bootstrap has {SCORE_RESAMPLES:,} resamples for the final "
            f"scores over all tasks, and otherwise {RESAMPLES:,}. The statistics are those of "
            f'Agarwal et al. 2021, "Deep Reinforcement Learning at the Edge of the Statistical '
            f'Precipice".'
        )
        self._add("Method", text, html.element("p", self._scale_text))
        if self._scales:
            rows = [
                [task, f"{zero:.6g}", f"{one:.6g}"] for task, (zero, one) in self._scales.items()
            ]
            self._parts.append(
                html.text_table([["task", "counts as 0", "counts as 1"], *rows], True)
            )

    def _runs(self) -> None:
        comparison, scores = self._comparison, self._scores
        remarks = problems_by_run([one for one in scores.problems if one.kind not in ABSENT])
        rows = [["run", *comparison.keys, "status", "last step", "score", "remarks"]]
        for index in sorted(index for method in scores.methods for index in method.members):
            run, score = comparison.runs[index], scores.values[index]
            rows.append(
                [
                    run.name,
                    *(value_text(values[index]) for values in comparison.keys.values()),
                    run.status,
                    f"{run.steps[-1]:,}",
                    "none" if math.isnan(score) else f"{score:.6g}",
                    "; ".join(filter(None, [remarks.get(run.name), *run.notes])),
                ]
            )
        scored = f"{np.isfinite(scores.values).sum():,} of {plural(len(rows) - 1, 'run')}"
        self._add("Runs", f"{scored} have a score.", html.text_table(rows))
        if left_out := [[one.run, one.detail] for one in scores.problems if one.kind == LEFT_OUT]:
            table = html.text_table([["run", "why"], *left_out])
            self._add("Left out", "These are in no table and no figure.", table)
        if excluded := [[one.run, one.detail] for one in scores.problems if one.kind == EXCLUDED]:
            text = "These have the tag exclude, and so are in no table and no figure."
            self._add("Excluded", text, html.text_table([["run", "notes"], *excluded]))


def _best_first(results: list[Results]) -> list[int]:
    """The methods' places by their IQM. One that has none comes last."""

    def badness(own: Results) -> float:
        iqm = aggregate_centers([task[:, None] for task in own.tasks], "iqm").item()
        return math.inf if math.isnan(iqm) else iqm if own.lower_is_better else -iqm

    return sorted(range(len(results)), key=lambda index: badness(results[index]))


def _time_span(run: CountedRun) -> list[float]:
    """The seconds between its first and its last point, if it has times."""
    times = run.points.wall_times[np.isfinite(run.points.wall_times)]
    return [float(np.ptp(times))] if len(times) else []


def _interval_text(center: float, low: float, high: float) -> str:
    bounds = "" if math.isnan(low) else f" [{low:.3f}, {high:.3f}]"
    return "no value" if math.isnan(center) else f"{center:.3f}{bounds}"
