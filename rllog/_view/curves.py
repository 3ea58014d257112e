"""The lines of one metric: `analysis`'s curves and bands, thinned for a screen, with marks."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._reading.contents import Series
from .._reading.stored_run import StoredRun
from .._store.format import Status
from .._support.nested import printable
from ..analysis._arguments import Window, check_statistics, check_window, window_text
from ..analysis._comparison import Comparison
from ..analysis._curves import Curve, Span, against_scalar, against_time, smoothed, within
from ..analysis._figures.chart import Line, LineMaker, extremes, value_range
from ..analysis._groups import Group
from ..analysis._points import CountedRun, take
from ..analysis._problems import LEFT_OUT, Problem
from ..analysis._stats.bands import BANDS, STATS
from .marks import GAP, SPIKE, Mark, marks_of
from .question import Question

AUTO_PERCENT = 2
"""By default, curves are smoothed over this much of the range in view."""
_POINTS, _POINTS_ENLARGED = 240, 1000
_PIXELS, _RAGGED_SHARE = 400, 0.02


class Drawing(NamedTuple):
    """How a user wants a metric drawn."""

    metric: str
    x: str
    """The step, the time, or another scalar."""
    smooth: Window | None
    """None for a share of the range in view, so that zooming in ends at the points themselves."""
    stat: str
    band: str
    span: Span
    """The range of x that is zoomed into."""
    size: int
    """About how many points a line gets."""

    @classmethod
    def asked(cls, question: Question, metric: str, x: str) -> "Drawing":
        text = question.text("smooth")
        smooth = int(text) if text.isdecimal() else text or None
        if smooth is not None:
            check_window("The smoothing", smooth)
        stat, band = question.text("stat", "mean"), question.text("band", "ci")
        check_statistics(stat, band)
        size = _POINTS_ENLARGED if question.flag("enlarged") else _POINTS
        return cls(metric, x, smooth, stat, band, question.span("zoom"), size)

    @property
    def scalars(self) -> tuple[str, ...]:
        """Those that must be read."""
        return (self.metric,) if self.x == "step" else (self.metric, self.x)

    @property
    def caption(self) -> str:
        notes = [f"{STATS[self.stat]}, {BANDS[self.band]}"]
        if self.smooth is None:
            steps = "the range in view, unless every point is drawn" if self.span else "the steps"
            notes.append(f"smoothed over {AUTO_PERCENT}% of {steps}")
        elif self.smooth != 1:
            notes.append(f"smoothed over {window_text(self.smooth)}")
        return "; ".join(notes)


class Drawn(NamedTuple):
    """A line for the page, if there is one, and what a reader should know of its runs."""

    line: dict[str, Any] | None
    problems: list[Problem]

    def weight(self) -> int:
        """About how many points it holds."""
        curves = [self.line, *self.line.get("parts", ())] if self.line else []
        return _POINTS + sum(len(curve["x"]) for curve in curves)


class Seeds:
    """The runs of one line, with all that does not depend on how they are drawn.

    Attributes:
        comparison: None for a run that is shown by itself, whether or not it would count.
    """

    def __init__(self, stored: list[StoredRun], metric: str, is_group: bool) -> None:
        self.comparison = Comparison(stored, metric, pool="*") if is_group else None
        alone = [CountedRun(stored[0].name, stored, {}, metric)]
        runs = self.comparison.runs if self.comparison else alone
        self.marks = {run: marks_of(run) for run in runs if len(run.steps)}

    def weight(self) -> int:
        """About how many points it holds."""
        return sum(_POINTS + len(run.points.steps) for run in self.marks)

    def draw(self, drawing: Drawing) -> Drawn:
        smooth = _window(list(self.marks), drawing)
        traces = [_Trace(run, marks, drawing, smooth) for run, marks in self.marks.items()]
        if self.comparison:
            return _group_line(self.comparison, traces, drawing)
        return Drawn(next((one.as_line() for one in traces if len(one.curve.x)), None), [])


class _Trace:
    """One run's smoothed curve and its marks, against the chosen x axis."""

    def __init__(
        self, run: CountedRun, marks: list[Mark], drawing: Drawing, smooth: Window
    ) -> None:
        self.run, self._drawing, self._smooth = run, drawing, smooth
        self.name = printable(run.name)
        self.curve = _against(run, smoothed(run.points, smooth), drawing.x)
        self.marks = marks if len(self.curve.x) else []
        self._steps = _steps_along(run, drawing.x) if self.marks else None

    def as_line(self) -> dict[str, Any]:
        return {
            "runs": [self.name],
            **self.thinned(self._drawing.span),
            "range": self.usual_extent(),
            "marks": list(self.placed_marks()),
        }

    def placed_marks(self) -> Iterator[dict[str, Any]]:
        """Those in view, each with its place on the x axis."""
        low, high = self._drawing.span or (-np.inf, np.inf)
        for mark in self.marks:
            x, end = sorted(map(self._x_of, (mark.step, mark.last_step)))
            if end >= low and x <= high:
                yield {"run": self.name, "x": x, "end": end, **_facts(mark)}

    def usual_extent(self) -> tuple[float, float]:
        """The lowest and highest value in view. Spikes count only where every point is drawn."""
        shown = within(self.curve, self._drawing.span)
        spikes = [mark for mark in self.marks if mark.kind == SPIKE]
        if spikes and not (self._drawing.span and len(shown.x) <= self._drawing.size):
            calm = smoothed(_without(self.run.points, spikes), self._smooth)
            shown = within(_against(self.run, calm, self._drawing.x), self._drawing.span)
        # A moving average starts out as noisy as a single point, for less than a pixel.
        values = shown.y[len(shown.y) // _PIXELS * (self._smooth != 1) :]
        finite = values[np.isfinite(values)]
        return float(finite.min(initial=np.inf)), float(finite.max(initial=-np.inf))

    def thinned(self, span: Span) -> dict[str, Any]:
        """Part of the curve through its extremes, broken at its gaps."""
        x, y = within(self.curve, span)
        gaps = [mark for mark in self.marks if mark.kind == GAP]
        if not gaps:
            kept = extremes(y, self._drawing.size)
            return {"x": x[kept], "y": y[kept]}
        before = np.flatnonzero(np.isin(x[:-1], [self._x_of(gap.step) for gap in gaps]))
        kept = np.union1d(extremes(y, self._drawing.size), [*before, *before + 1]).astype(int)
        breaks = np.searchsorted(kept, before) + 1
        return {"x": np.insert(x[kept], breaks, x[before]), "y": np.insert(y[kept], breaks, np.nan)}

    def beyond(self, start: float, end: float) -> Iterator[dict[str, Any]]:
        """The parts of the curve in view that lie before `start` or after `end`."""
        low, high = self._drawing.span or (-np.inf, np.inf)
        low, high = max(low, self.curve.x[0]), min(high, self.curve.x[-1])
        if low == high and not start <= low <= end:
            yield self.thinned((low, high))
        # Seeds' first and last episodes never end at one step, and such stubs would be clutter.
        ragged = 0 if self.run.status == Status.RUNNING else _RAGGED_SHARE * abs(high - low)
        for part in (low, min(start, high)), (max(end, low), high):
            if part[1] - part[0] > ragged:
                yield self.thinned(part)

    def _x_of(self, step: int) -> float:
        if self._steps is None:
            return step
        return float(self._steps.x[np.abs(self._steps.y - step).argmin()])


def _group_line(comparison: Comparison, every: list[_Trace], drawing: Drawing) -> Drawn:
    """The line of one setting's seeds, as `rllog plot` draws it."""
    problems = comparison.problems([None] * len(every), [one.run.ended_diverged for one in every])
    problems += [
        Problem(one.run.name, LEFT_OUT, f"no values of {drawing.x}")
        for one in every
        if not len(one.curve.x)
    ]
    if not (traces := [one for one in every if len(one.curve.x)]):
        return Drawn(None, problems)
    curves = [one.curve for one in every]
    steps = [run.covered_steps for run in comparison.runs]
    maker = LineMaker(curves, steps, comparison.worst, drawing.stat, drawing.band)
    line = maker.line(Group({}, list(map(every.index, traces))), drawing.size, drawing.span)
    assert line is not None
    has_center = line.x[np.isfinite(line.center)]
    # Where too few runs got to, or some diverged, the line ends. Those that go on must be seen.
    start, end = has_center[[0, -1]] if len(has_center) else (np.inf, np.inf)
    parts = [{"run": one.name, **part} for one in traces for part in one.beyond(start, end)]
    lows, highs = zip(*(one.usual_extent() for one in traces))
    return Drawn(
        {
            "runs": [one.name for one in traces],
            "x": line.x,
            "y": line.center,
            "low": line.low,
            "high": line.high,
            "n": line.counts,
            "range": _range(line._replace(extent=(min(lows), max(highs))), parts),
            "parts": parts,
            "marks": [mark for one in traces for mark in one.placed_marks()],
        },
        problems,
    )


def _facts(mark: Mark) -> dict[str, Any]:
    return {"kind": mark.kind, "step": mark.step, "lastStep": mark.last_step, "value": mark.value}


def _against(run: CountedRun, points: Series, x: str) -> Curve:
    """Time stays in seconds, so that a zoom holds while the runs grow longer."""
    if x == "step":
        return Curve(points.steps, points.values)
    if x == "time" and not any(x in folder.names for folder in run.folders):
        return against_time(run, points)
    return against_scalar(run, points, x)


def _steps_along(run: CountedRun, x: str) -> Curve | None:
    """The step at each place on the x axis; None if that is the axis of steps."""
    if x == "step":
        return None
    points = smoothed(run.points, 1)
    return _against(run, points._replace(values=points.steps.astype(float)), x)


def _window(runs: list[CountedRun], drawing: Drawing) -> Window:
    if drawing.smooth is not None:
        return drawing.smooth
    if not drawing.span:
        return f"{AUTO_PERCENT}%"
    curves = [_against(run, run.points, drawing.x) for run in runs]
    if all(len(within(curve, drawing.span).x) <= drawing.size for curve in curves):
        return 1
    length = max(float(x[-1] - x[0]) for x, _ in curves if len(x)) or np.inf
    return f"{AUTO_PERCENT * min(1, (drawing.span[1] - drawing.span[0]) / length)}%"


def _without(points: Series, spikes: list[Mark]) -> Series:
    kept = np.ones(len(points.steps), bool)
    for spike in spikes:
        kept &= (points.steps < spike.step) | (points.steps > spike.last_step)
    return take(points, kept)


def _range(line: Line, parts: list[dict[str, Any]]) -> tuple[float, float]:
    """What the y axis should span for a line, and for the parts of runs that go beyond it."""
    edges = [part["y"][np.isfinite(part["y"])].clip(*line.extent) for part in parts]
    if np.isfinite(line.center).any() and np.isfinite(line.extent).all():
        edges.append(value_range([line]))
    values = np.concatenate([[], *edges])
    return float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
