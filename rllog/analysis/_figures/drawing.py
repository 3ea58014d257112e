"""Drawing with matplotlib: learning curves, and the statistics over tasks."""

import math
import textwrap
from typing import Any, NamedTuple

import numpy as np

from ..._reading.text import with_unit
from ..._support.messages import plural
from .._arguments import Runs, Window, load_runs
from .._comparison import Comparison
from .._groups import GroupBy
from .._normalize import Normalize
from .._settings import Pool
from .._stats.stratified import AGGREGATES
from .chart import Chart, Line, legend_names, make_chart, value_range
from .style import (
    AS_TEXT,
    NOTE_STYLE,
    WIDTH,
    add_legend,
    group_style,
    is_short_legend,
    new_figure,
    styled,
)

_PANEL_WIDTH, _PANEL_HEIGHT = 2.4, 1.9
_FAR_OUT = 3


def plot(
    runs: Runs,
    name: str,
    by: GroupBy = None,
    *,
    panel: GroupBy = None,
    x: str = "step",
    task: GroupBy = None,
    normalize: Normalize = ...,
    stat: str = "mean",
    band: str = "ci",
    smooth: Window = 1,
    pool: Pool = None,
    lower_is_better: bool | None = None,
    ax: Any = None,
) -> Any:
    """Draw learning curves, with a band over the runs of each group.

    Args:
        runs: Runs, their paths, or a folder that holds them.
        name: The scalar to draw.
        by: A curve for each value of this: an hparam such as "optimizer.lr", a regular expression
            over the runs' names such as r"(?P<algo>[a-z]+)_", a function of the run, or a list of
            these. Any other hparam that tells runs apart is added, so that only seeds are averaged.
        panel: A panel for each value of this, given like `by`.
        x: "step"; "time", which leaves out the gaps between a resumed run's attempts; or the name
            of another scalar.
        task: What names the task, given like `by`. Each group then becomes one curve over all
            tasks, as `aggregate` would give it at each step. `band` is "ci" or "bootstrap".
        normalize: Needed with `task`: for each task the values that count as 0 and 1; "minmax"
            for the worst and best on its curves; or None if the tasks are on one scale already.
        stat: How runs are averaged: "mean", "median" or "iqm" (the mean of their middle half).
        band: How their spread is shown: "ci" (a 95% confidence interval), "bootstrap" (the plain
            percentile interval, which is too narrow with few runs), "std" (one standard
            deviation, ddof 0), "sem" (one standard error) or "range" (lowest to highest).
        smooth: First give each run a moving average: over its last 10 points with 10, or over the
            last 5% of its steps with "5%".
        pool: Hparams that may differ between the runs of one curve.
        lower_is_better: Which way is better. By default it is down for a loss, an error or a cost.
        ax: Axes to draw in, one for each panel. By default there is a new figure.

    Returns:
        The matplotlib Figure. Save it with `.savefig("curves.pdf")`.

    A curve is faint where it lacks some of its runs, and stops where fewer than half of them, or
    only one, are left. A run that diverges ranks last, so a mean ends there, with a cross. The
    figure's note counts the runs that were left out or went wrong.
    """
    comparison = Comparison(
        load_runs(runs), name, by, task=task, panel=panel, pool=pool, lower=lower_is_better
    )
    chart = make_chart(comparison, x=x, normalize=normalize, stat=stat, band=band, smooth=smooth)
    return draw_chart(chart, ax)


def draw_chart(chart: Chart, ax: Any = None) -> Any:
    names = legend_names(chart)
    with styled():
        places = _new_axes(len(chart.panels)) if ax is None else _given_axes(ax, len(chart.panels))
        figure = places[0].figure
        for axes, (title, lines) in zip(places, chart.panels):
            _draw_panel(axes, title, lines)
        if ax is None and len(places) > 1:
            _label_grid(figure, places, chart)
            add_legend(figure, names, note=chart.note)
        else:
            _label_axes(places, chart)
            add_legend(
                figure, names, places[0] if ax is not None or is_short_legend(names) else None
            )
        if chart.title:
            figure.suptitle(textwrap.fill(chart.title, int(figure.get_figwidth() * 13)))
    return figure


def _new_axes(count: int) -> list[Any]:
    if count == 1:
        return [new_figure().subplots()]
    rows = math.ceil(count / max(3, math.ceil(math.sqrt(count))))
    columns = math.ceil(count / rows)
    figure = new_figure(_PANEL_WIDTH * columns + 0.3, _PANEL_HEIGHT * rows + 0.5)
    grid = figure.add_gridspec(rows, columns, wspace=0.05)
    return [figure.add_subplot(grid[index]) for index in range(count)]


def _given_axes(ax: Any, count: int) -> list[Any]:
    places = list(np.ravel(ax))
    if len(places) < count or not all(hasattr(axes, "fill_between") for axes in places):
        raise ValueError(f"ax should be matplotlib Axes, one for each of {plural(count, 'panel')}.")
    return places[:count]


def _draw_panel(axes: Any, title: str, lines: list[Line | None]) -> None:
    earlier = tuple(axes.dataLim.intervaly)  # A user's own axes may have something in them.
    for index, line in enumerate(lines):
        if line is not None:
            _draw_line(axes, line, group_style(index), _band_opacity(len(lines)))
    axes.margins(x=0)
    start, end = axes.dataLim.intervalx
    if 0 < start < end / 10:  # The first episode ends a little after 0.
        axes.update_datalim([(0, 0)], updatey=False)
    if drawn := [line for line in lines if line is not None and np.isfinite(line.center).any()]:
        low, high = value_range(drawn)
        axes.dataLim.intervaly = min(low, earlier[0]), max(high, earlier[1])
        axes.autoscale_view()
    axes.xaxis.set_major_formatter(_tick_label)
    if title:
        axes.set_title(textwrap.fill(title, 30), size=9 if len(title) < 26 else 7.5, **AS_TEXT)


def _band_opacity(groups: int) -> float:
    """Less for many groups, whose bands would add up to hide the curves."""
    return min(0.18, 0.5 / groups)


def _draw_line(axes: Any, line: Line, style: dict[str, str], opacity: float) -> None:
    axes.fill_between(line.x, line.low, line.high, color=style["color"], alpha=opacity, linewidth=0)
    complete = line.counts == line.counts.max()
    if line.counts[~complete].any():
        axes.plot(line.x, line.center, linewidth=0.7, alpha=0.6, **style)
    # A point without a neighbour makes no line.
    joined = np.pad(complete, 1)
    alone = complete & ~joined[:-2] & ~joined[2:]
    dots = {"marker": "o", "markersize": 3, "markevery": alone.tolist()} if alone.any() else {}
    axes.plot(line.x, np.where(complete, line.center, np.nan), linewidth=1.4, **dots, **style)
    if (last := line.break_point) is not None:
        cross = {"marker": "x", "zorder": 3, "clip_on": False}
        axes.scatter(line.x[last], line.center[last], 30, color=style["color"], **cross)
    if len(line.x) == 1:
        axes.vlines(line.x, line.low, line.high, color=style["color"], alpha=0.4)


def _tick_label(value: float, _position: int) -> str:
    return with_unit(value, 10).replace("-", "−")


def _label_axes(places: list[Any], chart: Chart) -> None:
    for axes in places:
        axes.set_xlabel(chart.xlabel, **AS_TEXT)
    places[0].set_ylabel(chart.ylabel, **AS_TEXT)
    _add_note(places[-1], chart.note)


def _label_grid(figure: Any, places: list[Any], chart: Chart) -> None:
    columns = places[0].get_gridspec().ncols
    for axes in places[-columns:]:
        axes.set_xlabel(chart.xlabel)
    if len(places) > columns:
        figure.supylabel(chart.ylabel, fontsize=9)
    else:
        places[0].set_ylabel(chart.ylabel)


def _add_note(axes: Any, note: str) -> None:
    """Above the axes' title, at the right."""
    letters = max(20, int(20 * axes.bbox.width / axes.figure.dpi))
    title_lines = len(axes.get_title().splitlines())
    axes.annotate(
        textwrap.fill(note, letters),
        (1, 1),
        (0, 6 + 12 * title_lines),
        xycoords="axes fraction",
        textcoords="offset points",
        ha="right",
        va="bottom",
        **NOTE_STYLE,
    )


class Interval(NamedTuple):
    """One bar of a figure of intervals."""

    label: str
    colour: int
    """The index of its group's style."""
    center: Any
    low: Any
    high: Any


def aggregate_figure(by_stat: dict[str, list[Interval]], xlabel: str, note: str) -> Any:
    with styled():
        figure = _rows_figure(next(iter(by_stat.values())), 8.5)
        for axes, stat in zip(figure.subplots(1, len(by_stat), sharey=True), by_stat):
            _draw_intervals(axes, by_stat[stat])
            axes.set_title(AGGREGATES[stat])
            axes.locator_params(axis="x", nbins=3)
        figure.supxlabel(xlabel, fontsize=9)
        _add_heading_note(figure, note)
    return figure


def improvement_figure(pairs: list[Interval], note: str) -> Any:
    with styled():
        figure = _rows_figure(pairs, WIDTH)
        axes = figure.subplots()
        _draw_intervals(axes, pairs)
        axes.axvline(0.5, color="0.35", linewidth=0.8, linestyle="--")
        axes.set(xlim=(-0.01, 1.01), xlabel="probability of improvement")
        _add_heading_note(figure, note)
    return figure


def profile_figure(thresholds: Any, methods: list[Interval], xlabel: str, note: str) -> Any:
    with styled():
        figure = new_figure()
        axes = figure.subplots()
        for _, colour, center, low, high in methods:
            style = group_style(colour)
            shade = {"color": style["color"], "alpha": _band_opacity(len(methods)), "linewidth": 0}
            axes.fill_between(thresholds, low, high, step="post", **shade)
            axes.step(thresholds, center, where="post", linewidth=1.4, **style)
        # On Atari, a few runs score a hundred times the rest, and would squeeze them into a corner.
        first, most = thresholds[0], np.quantile(thresholds, 0.9)
        if len(thresholds) > 20 and thresholds[-1] - first > _FAR_OUT * (most - first):
            axes.set_xlim(first, most)
        axes.set(ylim=(-0.02, 1.02), xlabel=f"{xlabel} τ", ylabel="share of runs above τ")
        names = {method.colour: method.label for method in methods}
        add_legend(figure, names, axes if is_short_legend(names) else None)
        _add_heading_note(figure, note)
    return figure


def _add_heading_note(figure: Any, note: str) -> None:
    """Above all axes, at the right. The figure grows by as much."""
    text = textwrap.fill(note, int(figure.get_figwidth() * 17))
    figure.set_figheight(figure.get_figheight() + 0.12 * len(text.splitlines()))
    figure.suptitle(text, x=0.99, ha="right", **NOTE_STYLE)


def _wrapped(rows: list[Interval]) -> list[str]:
    return [textwrap.fill(row.label, 42) for row in rows]


def _rows_figure(rows: list[Interval], width: float) -> Any:
    lines = max(label.count("\n") + 1 for label in _wrapped(rows))
    return new_figure(width, 0.8 + len(rows) * (0.16 + 0.14 * lines))


def _draw_intervals(axes: Any, rows: list[Interval]) -> None:
    for place, (_, colour, center, low, high) in enumerate(rows):
        shade = group_style(colour)["color"]
        if np.isnan(center):
            middle = {"ha": "center", "va": "center", "transform": axes.get_yaxis_transform()}
            axes.text(0.5, place, "no value", **middle, **NOTE_STYLE)
            continue
        if not np.isnan(low):
            axes.barh(place, high - low, 0.6, low, color=shade, alpha=0.6)
        axes.vlines(center, place - 0.3, place + 0.3, color="black", linewidth=1.4)
    axes.set_yticks(range(len(rows)), _wrapped(rows))
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.use_sticky_edges = False
    axes.margins(x=0.08)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(False, axis="y")
