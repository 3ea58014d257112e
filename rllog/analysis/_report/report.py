"""A paper's results section: figures as PDF, a LaTeX table, and one page that shows them all."""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ..._support.files import read_json, replacing, write_json
from ..._support.messages import plural
from ..._version import __version__
from .._aggregate import aggregate, improvement, profile
from .._arguments import Window, check_window, window_text
from .._figures.chart import make_chart
from .._figures.drawing import (
    Interval,
    aggregate_figure,
    draw_chart,
    improvement_figure,
    profile_figure,
)
from .._figures.style import figure_bytes
from .._groups import Group, value_text
from .._normalize import Normalize, Scale, scale_of, values_text
from .._scores import Comparison, row_groups
from .._stats.bands import RESAMPLES
from .._stats.stratified import AGGREGATES, SCORE_RESAMPLES
from . import page as html
from .table import FORMATS, tabulate

PAGE = "index.html"
_FIGURES = ("curves", "curves_time", "aggregate_curve", "aggregate", "profile", "improvement")
FILES = (PAGE, "table.tex", *(f"{name}.pdf" for name in _FIGURES))
_PIXELS_PER_INCH, _PICTURE_DPI = 110, 160
# It has the checksums of what was written, so a file that was edited since is no longer ours.
_MANIFEST = ".rllog-report.json"


class Report:
    """Makes the files of `rllog report`. Call each of `sections`, and then `finish`."""

    def __init__(
        self, comparison: Comparison, normalize: Normalize, smooth: Window, lower_is_better: bool
    ) -> None:
        check_window("smooth", smooth)
        self._comparison, self._smooth, self._lower_is_better = comparison, smooth, lower_is_better
        self._by, self._task = list(comparison.by), list(comparison.task)
        self._values = comparison.scores["score"].to_numpy()
        self._scored = Group({}, np.flatnonzero(np.isfinite(self._values)).tolist())
        self._scales, self._scale_text = self._choose_scales(normalize)
        self._score_label = "score" if self._scales is None else "normalised score"
        self._files: dict[str, bytes] = {}
        self._parts: list[str] = []

    @property
    def sections(self) -> list[Callable[[], None]]:
        return [
            self._table,
            self._curves,
            self._curves_against_time,
            self._aggregate,
            self._aggregate_curve,
            self._profile,
            self._improvement,
            self._method,
            self._runs,
        ]

    def finish(self, command: str, warnings: list[str]) -> dict[str, bytes]:
        """The contents of each file."""
        comparison = self._comparison
        counts = {
            "run": len(comparison.runs),
            "method": len(comparison.methods),
            "task": len(comparison.tasks),
        }
        sizes = ", ".join(plural(count, noun) for noun, count in counts.items())
        top = [
            html.element("p", f"{sizes}. Made by rllog {__version__} with:"),
            html.element("pre", command),
        ]
        if warnings:
            notes = (warning.removeprefix("rllog: ") for warning in warnings)
            top += [html.element("h2", "Warnings"), html.bullets(notes)]
        page = html.page(f"Results: {comparison.name}", [*top, *self._parts])
        return {**self._files, PAGE: page.encode()}

    def _choose_scales(self, normalize: Normalize) -> tuple[dict[str, Scale] | None, str]:
        if normalize is None:
            return None, "Scores are not normalised."
        from_file, scales = normalize != "minmax", {}
        for task in self._comparison.tasks:
            if not (members := task.within(self._scored)):
                continue
            sign = -1 if self._lower_is_better and not from_file else 1
            zero, one = (sign * v for v in scale_of(task, sign * self._values[members], normalize))
            if (one < zero) != self._lower_is_better:
                raise ValueError(
                    f"By --normalize, {zero:g} counts as 0 and {one:g} as 1 on {task.label}. Put "
                    f"the worse score first, and pass --lower-is-better only if it is."
                )
            scales[values_text(task)] = zero, one
        if from_file:
            return scales, "On each task, scores are normalised by these, from the given file."
        return scales, (
            "On each task, the worst score of any run counts as 0 and the best as 1. These numbers "
            "therefore change with the runs; --normalize FILE gives fixed ones."
        )

    def _add(self, title: str, text: str, *parts: str) -> None:
        self._parts += [html.element("h2", title), html.element("p", text), *parts]

    def _add_figure(self, name: str, figure: Any, title: str, text: str, *parts: str) -> None:
        self._files[f"{name}.pdf"] = figure_bytes(figure, "pdf")
        figure.set_layout_engine(None)  # It is laid out now, which takes half of the time.
        png = figure_bytes(figure, "png", _PICTURE_DPI)
        picture = html.image(png, title, round(figure.get_figwidth() * _PIXELS_PER_INCH))
        self._add(title, f"{text} ({name}.pdf)", picture, *parts)

    def _table(self) -> None:
        results = tabulate(
            self._comparison.scores, self._task, self._by, lower_is_better=self._lower_is_better
        )
        self._files["table.tex"] = FORMATS["latex"](results).encode()
        text = " ".join([self._comparison.score_text, *results.notes("bold"), "(table.tex)"])
        self._add("Final scores", text, html.results_table(results))

    def _grid(self, x: str) -> Any:
        comparison = self._comparison
        chart = make_chart(
            comparison.runs,
            comparison.name,
            comparison.by,
            comparison.task,
            {},
            x=x,
            smooth=self._smooth,
            end=comparison.at,
        )
        return draw_chart(chart)

    def _curves(self) -> None:
        smoothing = f" Each run is first averaged over the last {window_text(self._smooth)}."
        text = (
            f"The mean over a method's runs, with its interval.{smoothing * (self._smooth != 1)} "
            f"A curve is faint where it lacks some of its runs, and stops where fewer than half "
            f"of them, or only one, are left."
        )
        self._add_figure("curves", self._grid("step"), "Learning curves", text)

    def _curves_against_time(self) -> None:
        title, name = "Against time", self._comparison.name
        points = (run.scalars(name) for run in self._comparison.runs if name in run.names)
        if all(np.isnan(one.wall_times).all() for one in points):
            self._add(title, "There is no such figure, as these runs' files have no times.")
            return
        text = (
            "The same against elapsed time, without the gaps between a run's attempts. A curve "
            "ends when the fastest of its runs did."
        )
        self._add_figure("curves_time", self._grid("time"), title, text)

    def _by_method(self, frame: Any) -> list[tuple[str, int, Any]]:
        """Each method's label, its colour in all figures, and its rows."""
        colours = {method.identity: index for index, method in enumerate(self._comparison.methods)}
        return [
            (group.label or "all runs", colours[group.identity], frame.iloc[group.members])
            for group in row_groups(frame, self._by)
        ]

    def _aggregate(self) -> None:
        frame = aggregate(self._comparison.scores, self._by, self._task, normalize=self._scales)
        by_stat: dict[str, list[Interval]] = {stat: [] for stat in AGGREGATES}
        rows = [["method", *AGGREGATES.values()]]
        for label, colour, own in self._by_method(frame):
            for stat, *interval in own[["stat", "center", "low", "high"]].to_numpy().tolist():
                by_stat[stat].append(Interval(label, colour, *interval))
            rows.append([label, *(_interval_text(found[-1]) for found in by_stat.values())])
        text = (
            "IQM is the mean of the middle half of all runs. Mean and median are over the tasks' "
            "means. The optimality gap is the mean shortfall from 1, so less is better."
        )
        figure = aggregate_figure(by_stat, self._score_label)
        self._add_figure("aggregate", figure, "Over all tasks", text, html.text_table(rows, True))

    def _aggregate_curve(self) -> None:
        comparison = self._comparison
        if not comparison.task:
            return
        chart = make_chart(
            comparison.runs,
            comparison.name,
            comparison.by,
            {},
            comparison.task,
            normalize=self._scales,
            stat="iqm",
            left_out=[
                i
                for task in comparison.tasks
                if not task.within(self._scored)
                for i in task.members
            ],
            smooth=self._smooth,
            end=comparison.at,
        )
        text = "The IQM over all tasks and runs at each step, as far as the shortest task goes."
        self._add_figure("aggregate_curve", draw_chart(chart), "Sample efficiency", text)

    def _profile(self) -> None:
        frame = profile(self._comparison.scores, self._by, self._task, normalize=self._scales)
        methods = [
            Interval(label, colour, own["center"], own["low"], own["high"])
            for label, colour, own in self._by_method(frame)
        ]
        figure = profile_figure(frame["threshold"].unique(), methods, self._score_label)
        text = "The share of runs that score above each threshold. Each task weighs the same."
        self._add_figure("profile", figure, "Performance profile", text)

    def _improvement(self) -> None:
        scores = self._comparison.scores
        if self._lower_is_better:
            scores = scores.assign(score=-scores["score"])
        methods = [(i, m) for i, m in enumerate(self._comparison.methods) if m.within(self._scored)]
        pairs = []
        for (i, first), (j, second) in itertools.combinations(methods, 2):
            names = (tuple(method.values.values()) for method in (first, second))
            center, low, high = improvement(scores, next(names), next(names), self._by, self._task)
            if center < 0.5:
                i, first, second = j, second, first
                center, low, high = 1 - center, 1 - high, 1 - low
            pairs.append(Interval(f"{first.label} beats {second.label}", i, center, low, high))
        if pairs:
            rows = [["", "probability"], *([pair.label, _interval_text(pair)] for pair in pairs)]
            text = (
                "The chance that a run of one method beats a run of another on a random task, with "
                "a tie as half. It does not say by how much."
            )
            title, table = "Probability of improvement", html.text_table(rows, True)
            self._add_figure("improvement", improvement_figure(pairs), title, text, table)

    def _method(self) -> None:
        text = (
            f"All intervals are 95% percentile bootstraps with a fixed seed, which resample the "
            f"runs within each task: {SCORE_RESAMPLES:,} times for the final scores over all "
            f"tasks, and {RESAMPLES:,} times for the table and the curves. With few runs they are "
            f"too narrow, most of all those of a single task. The statistics are those of Agarwal "
            f'et al. 2021, "Deep Reinforcement Learning at the Edge of the Statistical Precipice".'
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
        comparison, keys = self._comparison, {**self._comparison.by, **self._comparison.task}
        problems = comparison.scores.attrs["problems"]
        rows = [["run", *keys, "status", "last step", "score", "remarks"]]
        for index, (run, score) in enumerate(zip(comparison.runs, self._values)):
            rows.append(
                [
                    run.name,
                    *(value_text(values[index]) for values in keys.values()),
                    run.status,
                    "".join(f"{step:,}" for step in comparison.steps(index)[-1:]),
                    "none" if math.isnan(score) else f"{score:.6g}",
                    problems.get(run.name, ""),
                ]
            )
        text = (
            f"{len(self._scored.members):,} of {plural(len(comparison.runs), 'run')} have a score."
        )
        self._add("Runs", text, html.text_table(rows))


def _interval_text(row: Interval) -> str:
    bounds = "" if math.isnan(row.low) else f" [{row.low:.3f}, {row.high:.3f}]"
    return f"{row.center:.3f}{bounds}"


def check_free(folder: Path, names: Iterable[str]) -> None:
    """Refuse a folder in which the report would replace a file that is not its own."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file. Give -o a folder for the report.")
    known = _checksums(folder)
    for path in (folder / name for name in names):
        if (path.exists() or path.is_symlink()) and not _is_ours(path, known):
            raise FileExistsError(
                f"{path} was not written by rllog report, or was changed since. Move it away, or "
                f"choose another folder."
            )


def write_folder(folder: Path, files: dict[str, bytes], possible: Iterable[str]) -> None:
    """Write a report's files, and remove those of `possible` that only an earlier one had."""
    check_free(folder, files)
    old, new = _checksums(folder), sorted(map(_checksum, files.values()))
    write_json(folder / _MANIFEST, {"sha256": old + new})  # Also right if we get no further.
    for name, content in files.items():
        with replacing(folder / name) as file:
            file.write(content)
    for name in possible:
        if name not in files and _is_ours(folder / name, old):
            (folder / name).unlink()
    write_json(folder / _MANIFEST, {"sha256": new})


def _checksums(folder: Path) -> list[str]:
    return list(read_json(folder / _MANIFEST).get("sha256", ()))


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _is_ours(path: Path, known: list[str]) -> bool:
    return path.is_file() and not path.is_symlink() and _checksum(path.read_bytes()) in known
