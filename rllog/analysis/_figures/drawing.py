"""Drawing with matplotlib: learning curves, and the statistics over tasks."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._reading.text import with_unit
from ..._support.messages import plural
from .._arguments import Runs, Window, load_runs
from .._comparison import Comparison
from .._groups import GroupBy
from .._labels import joined
from .._normalize import Normalize
from .._settings import Pool
from .._stats.stratified import AGGREGATES
from .._style import Baseline, Style, StyleSource, canonical
from .chart import Chart, Line, legend_names, make_chart, value_range
from .style import (
    Look,
    Rc,
    add_legend,
    baseline_look,
    drawable,
    font_size,
    group_looks,
    height_of,
    legend_below,
    legend_inside,
    legend_text,
    letters_in,
    new_figure,
    note_style,
    setting,
    styled,
)

# In inches.
_PANEL_WIDTH, _PANEL_HEIGHT, _NARROWEST_PANEL = 2.4, 1.9, 1.4
_AGGREGATE_WIDTH, _NARROWEST_FOR_ONE_ROW = 8.5, 5
_FAR_OUT = 3
_NOTE_ID = "rllog-note"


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
    style: StyleSource = None,
    ax: Any = None,
) -> Any:
    """Draw learning curves, with a band over the runs of each group.

    Against time, a curve starts once all its runs have logged a point, and another tool's run
    begins at its first point. A curve has at most about 1,000 points: 400 with more than four
    panels, and 100 with `task`. Each has a label, so `ax.legend()` lists it.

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
        style: A mapping, or a YAML or JSON file, with any of `labels`, `order`, `colors`,
            `baselines`, `width` (in inches) and `rc` (matplotlib's rcParams).
        ax: Axes to draw in, one for each panel. They keep their size, look and colour cycle. By
            default there is a new figure.

    Returns:
        The matplotlib Figure. Save it with `.savefig("curves.pdf")`.

    A curve is faint where it lacks some of its runs, and stops where fewer than half of them, or
    only one, are left. A run that diverges ranks last, so a mean ends there, with a cross. The
    figure's note counts the runs that were left out or went wrong.
    """
    comparison = Comparison(
        load_runs(runs),
        name,
        by,
        task=task,
        panel=panel,
        pool=pool,
        lower=lower_is_better,
        style=style,
    )
    chart = make_chart(comparison, x=x, normalize=normalize, stat=stat, band=band, smooth=smooth)
    return draw_chart(chart, ax)


def draw_chart(chart: Chart, ax: Any = None) -> Any:
    count, style = len(chart.panels), chart.style
    with styled(style, is_own_figure=ax is None) as rc:
        places = _new_axes(rc, count, style.width) if ax is None else _given_axes(ax, count)
        figure = places[0].figure
        # Every panel's cycle moves on, so that a line which the user adds gets a new colour.
        looks, *_ = [group_looks(axes, chart.colours) for axes in places]
        groups = list(zip(legend_names(chart).values(), looks))
        names = [name for name in style.baselines if any(name in own for own in chart.baselines)]
        published = {name: _baseline_entry(style, name) for name in names}
        for axes, (title, lines), baselines in zip(places, chart.panels, chart.baselines):
            _draw_panel(axes, lines, groups, [(published[n], one) for n, one in baselines.items()])
            _add_title(axes, title)
        entries = [*groups, *published.values()]
        if ax is None and count > 1:
            _label_grid(figure, places, chart)
            legend_below(figure, entries, chart.note)
        else:
            _label_axes(places, chart)
            (add_legend if ax is None else legend_inside)(places[0], entries)
        if chart.title:
            room = letters_in(figure.get_figwidth(), font_size("figure.titlesize"))
            figure.suptitle(drawable(chart.title, room))
    return figure


def _baseline_entry(style: Style, name: str) -> tuple[str, Look]:
    place = list(style.baselines).index(name)
    return style.baseline_label(name), baseline_look(place, style.colors.get(canonical(name)))


def _new_axes(rc: Rc, count: int, width: float | None) -> list[Any]:
    if count == 1:
        return [new_figure(rc).subplots()]
    most = max(3, math.ceil(math.sqrt(count)))
    rows = math.ceil(count / min(most, int(width // _NARROWEST_PANEL) if width else most))
    columns = math.ceil(count / rows)
    width = width or _PANEL_WIDTH * columns + 0.3
    height = min(_PANEL_HEIGHT, 0.85 * width / columns)
    figure = new_figure(rc, width, height * rows + 0.5)
    grid = figure.add_gridspec(rows, columns, wspace=0.05)
    return [figure.add_subplot(grid[index]) for index in range(count)]


def _given_axes(ax: Any, count: int) -> list[Any]:
    places = list(np.ravel(ax))
    if len(places) < count or not all(hasattr(axes, "fill_between") for axes in places):
        raise ValueError(f"ax should be matplotlib Axes, one for each of {plural(count, 'panel')}.")
    return places[:count]


def _draw_panel(
    axes: Any,
    lines: list[Line | None],
    groups: list[tuple[str, Look]],
    baselines: list[tuple[tuple[str, Look], Baseline]],
) -> None:
    earlier = tuple(axes.dataLim.intervaly)  # A user's own axes may have something in them.
    for line, (name, look) in zip(lines, groups):
        if line is not None:
            _draw_line(axes, line, name, look, _band_opacity(len(lines)))
    for (name, look), (value, spread) in baselines:
        axes.axhline(value, label=legend_text(name), zorder=1.9, **look)
        if spread > 0:
            axes.axhspan(value - spread, value + spread, color=look["color"], alpha=0.1, lw=0)
    axes.margins(x=0)
    start, end = axes.dataLim.intervalx
    is_linear = axes.get_xscale() == "linear"
    if is_linear and 0 < start < end / 10:  # The first episode ends a little after 0.
        axes.update_datalim([(0, 0)], updatey=False)
    if drawn := [line for line in lines if line is not None and np.isfinite(line.center).any()]:
        low, high = value_range(drawn, [baseline for _, baseline in baselines])
        axes.dataLim.intervaly = min(low, earlier[0]), max(high, earlier[1])
        axes.autoscale_view()
    if is_linear and axes.xaxis.isDefault_majfmt:
        axes.xaxis.set_major_formatter(_tick_label)


def _add_title(axes: Any, title: str) -> None:
    if title:
        size, inches = font_size("axes.titlesize"), _width_of(axes)
        size *= 1 if len(title) <= letters_in(inches, size) else 5 / 6
        axes.set_title(drawable(title, letters_in(inches, size)), size=size)


def _width_of(axes: Any) -> float:
    return float(axes.bbox.width / axes.figure.dpi)


def _band_opacity(groups: int) -> float:
    """Less for many groups, whose bands would add up to hide the curves."""
    return min(0.18, 0.5 / groups)


def _draw_line(axes: Any, line: Line, name: str, look: Look, opacity: float) -> None:
    colour = look["color"]
    axes.fill_between(line.x, line.low, line.high, color=colour, alpha=opacity, linewidth=0)
    complete = line.counts == line.counts.max()
    if line.counts[~complete].any():
        faint = {"linewidth": look["linewidth"] / 2, "alpha": 0.6, "marker": ""}
        axes.plot(line.x, line.center, **(look | faint))
    # A point without a neighbour makes no line.
    padded = np.pad(complete, 1)
    alone = complete & ~padded[:-2] & ~padded[2:]
    dots = {"marker": "o", "markersize": 3, "markevery": alone.tolist()}
    # A cycle's markers at each of a thousand points would be a smear.
    marks = dots if alone.any() else {"markevery": max(1, len(line.x) // 10)}
    solid = np.where(complete, line.center, np.nan)
    axes.plot(line.x, solid, label=legend_text(name), **(look | marks))
    if (last := line.break_point) is not None:
        cross = {"marker": "x", "zorder": 3, "clip_on": False}
        axes.scatter(line.x[last], line.center[last], 30, color=colour, **cross)
    if len(line.x) == 1:
        axes.vlines(line.x, line.low, line.high, color=colour, alpha=0.4)


def _tick_label(value: float, _position: int) -> str:
    return with_unit(value, 10).replace("-", "−")


def _label_axes(places: list[Any], chart: Chart) -> None:
    """A label that the user has set stays."""
    for axes in places:
        axes.set_xlabel(axes.get_xlabel() or drawable(chart.xlabel))
    places[0].set_ylabel(places[0].get_ylabel() or drawable(chart.ylabel))
    _add_note(places[-1], chart.note)


def _label_grid(figure: Any, places: list[Any], chart: Chart) -> None:
    columns = places[0].get_gridspec().ncols
    for axes in places[-columns:]:
        axes.set_xlabel(drawable(chart.xlabel))
    if len(places) > columns:
        figure.supylabel(drawable(chart.ylabel))
    else:
        places[0].set_ylabel(drawable(chart.ylabel))


def _add_note(axes: Any, note: str) -> None:
    """Above the axes' title, at the right. That of a second plot in these axes joins the first."""
    look = note_style()
    text = drawable(note, max(20, letters_in(_width_of(axes), look["fontsize"])))
    if earlier := next((one for one in axes.texts if one.get_gid() == _NOTE_ID), None):
        if f"\n{text}\n" not in f"\n{earlier.get_text()}\n":
            earlier.set_text(f"{earlier.get_text()}\n{text}")
        return
    title_height = 1.3 * axes.title.get_fontsize() * len(axes.get_title().splitlines())
    axes.annotate(
        text,
        (1, 1),
        (0, 6 + title_height),
        xycoords="axes fraction",
        textcoords="offset points",
        ha="right",
        va="bottom",
        gid=_NOTE_ID,
        **look,
    )


class Interval(NamedTuple):
    """One bar of a figure of intervals."""

    label: str
    group: int | str
    """Whose look it has: a method's place, or a baseline's name."""
    center: Any
    low: Any
    high: Any


class ScoreFigures:
    """Draws the figures of scores over tasks, in which each method has the look of its curves."""

    def __init__(self, style: Style, colours: list[Any], note: str) -> None:
        self._style, self._colours, self._note = style, colours, note

    def aggregate(self, by_stat: dict[str, list[Interval]], xlabel: str) -> Any:
        width = self._style.width or _AGGREGATE_WIDTH
        rows = 1 if width >= _NARROWEST_FOR_ONE_ROW else 2
        with styled(self._style) as rc:
            figure = _rows_figure(rc, next(iter(by_stat.values())), width, rows)
            places = figure.subplots(rows, len(by_stat) // rows, sharey=True).ravel()
            for axes, stat in zip(places, by_stat):
                _draw_intervals(axes, by_stat[stat], self._looks(axes))
                axes.set_title(AGGREGATES[stat])
                axes.locator_params(axis="x", nbins=3)
            figure.supxlabel(drawable(xlabel, letters_in(width, font_size("figure.labelsize"))))
            self._add_note(figure)
        return figure

    def improvement(self, pairs: list[Interval]) -> Any:
        with styled(self._style) as rc:
            figure = _rows_figure(rc, pairs, setting("figure.figsize")[0])
            axes = figure.subplots()
            _draw_intervals(axes, pairs, self._looks(axes))
            axes.axvline(0.5, **baseline_look(0, None))
            axes.set_xlim(-0.01, 1.01)
            figure.supxlabel("probability of improvement")
            self._add_note(figure)
        return figure

    def profile(self, thresholds: Any, methods: list[Interval], xlabel: str) -> Any:
        with styled(self._style) as rc:
            figure = new_figure(rc)
            axes = figure.subplots()
            looks, opacity = self._looks(axes), _band_opacity(len(methods))
            for _, group, center, low, high in methods:
                shade = {"color": looks[group]["color"], "alpha": opacity, "linewidth": 0}
                axes.fill_between(thresholds, low, high, step="post", **shade)
                axes.step(thresholds, center, where="post", markevery=0.1, **looks[group])
            # On Atari, a few runs score a hundred times the rest, and would leave them a corner.
            first, most = thresholds[0], np.quantile(thresholds, 0.9)
            if len(thresholds) > 20 and thresholds[-1] - first > _FAR_OUT * (most - first):
                axes.set_xlim(first, most)
            axes.set_ylim(-0.02, 1.02)
            axes.set_xlabel(drawable(joined(xlabel, " τ")))
            axes.set_ylabel(drawable("share of runs above τ"))
            add_legend(axes, [(method.label, looks[method.group]) for method in methods])
            self._add_note(figure)
        return figure

    def _looks(self, axes: Any) -> dict[int | str, Look]:
        looks: dict[int | str, Look] = dict(enumerate(group_looks(axes, self._colours)))
        return looks | {n: _baseline_entry(self._style, n)[1] for n in self._style.baselines}

    def _add_note(self, figure: Any) -> None:
        """Above all axes, at the right. The figure grows by as much."""
        look = note_style()
        text = drawable(self._note, letters_in(figure.get_figwidth(), look["fontsize"]))
        height = height_of(len(text.splitlines()), look["fontsize"])
        figure.set_figheight(figure.get_figheight() + height)
        figure.suptitle(text, x=0.99, ha="right", **look)


def _row_labels(rows: list[Interval], inches: float) -> list[str]:
    """They take at most half of the figure's width."""
    return [drawable(row.label, min(42, letters_in(inches / 2, font_size()))) for row in rows]


def _rows_figure(rc: Rc, rows: list[Interval], width: float, panels: int = 1) -> Any:
    lines = max(label.count("\n") + 1 for label in _row_labels(rows, width))
    height = 0.5 + len(rows) * (0.1 + height_of(lines, font_size()))
    return new_figure(rc, width, 0.3 + panels * height)


def _draw_intervals(axes: Any, rows: list[Interval], looks: dict[int | str, Look]) -> None:
    for place, (_, group, center, low, high) in enumerate(rows):
        colour = looks[group]["color"]
        if np.isnan(center):
            middle = {"ha": "center", "va": "center", "transform": axes.get_yaxis_transform()}
            axes.text(0.5, place, "no value", **middle, **note_style())
            continue
        if not np.isnan(low):
            axes.barh(place, high - low, 0.6, low, color=colour, alpha=0.6)
        axes.vlines(center, place - 0.3, place + 0.3, color=setting("text.color"))
    axes.set_yticks(range(len(rows)), _row_labels(rows, axes.figure.get_figwidth()))
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.use_sticky_edges = False
    axes.margins(x=0.08)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(False, axis="y")
