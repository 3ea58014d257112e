"""Learning curves drawn with characters, by plotext."""

import itertools
import math
from typing import Any

import numpy as np
import plotext
from rich.console import Console
from rich.text import Text

from .._reading.text import cut_middle, short_number, with_unit
from ..analysis._figures.chart import Chart, Line, legend_names, value_range
from ..analysis._style import Baseline
from ._terminal import encodable, packed

# The terminal's own colours, which suit its background: blue, red, green, magenta, cyan, yellow.
_COLOURS = (12, 9, 2, 13, 6, 3)
_GREY = 8
_SYMBOLS = "*o+x#@%=&~"
_BRAILLE, _BAND, _BREAK = "⠒", ".", "X"
_BASELINE_SYMBOLS = "-=~_"
_NARROWEST, _LOWEST, _HIGHEST, _HEIGHT_OF_SEVERAL = 20, 8, 30, 15
_COLUMNS_PER_TICK, _LINES_PER_TICK = 12, 3


def print_chart(chart: Chart) -> None:
    """Panels go below each other. Without colour, each group has a symbol of its own."""
    console = Console(highlight=False)
    is_unicode = encodable(_BRAILLE) == _BRAILLE
    has_colour = console.color_system is not None and not console.no_color
    told_apart = len(chart.labels) <= (len(_COLOURS) if has_colour else 1)
    styles = [
        (
            _BRAILLE if is_unicode and told_apart else _SYMBOLS[index % len(_SYMBOLS)],
            _COLOURS[index % len(_COLOURS)],
        )
        for index in range(len(chart.labels))
    ]
    entries = [
        Text.assemble((symbol * 2, f"color({colour})"), " ", encodable(name))
        for (symbol, colour), name in zip(styles, legend_names(chart).values())
    ]
    dashes = dict(zip(chart.style.baselines, itertools.cycle(_BASELINE_SYMBOLS)))
    entries += [
        Text(f"{dash * 2} {encodable(chart.style.baseline_label(name))}")
        for name, dash in dashes.items()
        if any(name in own for own in chart.baselines)
    ]
    footer = [*packed(entries, console.width, gap=3), Text(encodable(chart.note), style="dim")]
    height = min(console.height - len(footer) - 4, _HIGHEST)
    height = max(_LOWEST, min(height, _HEIGHT_OF_SEVERAL) if chart.panels[1:] else height)
    size = max(_NARROWEST, console.width), height
    for line in chart.title.splitlines():
        console.print(Text(encodable(line), style="bold"))
    for (title, lines), baselines in zip(chart.panels, chart.baselines):
        console.print(Text(encodable(": ".join(filter(None, (title, chart.ylabel)))), style="bold"))
        if any(line is not None and np.isfinite(line.center).any() for line in lines):
            levels = [(one, dashes[name]) for name, one in baselines.items()]
            drawing = _draw(lines, styles, levels, size, is_unicode).string(
                colorless=not has_colour
            )
            for row in drawing.splitlines():
                (text := Text.from_ansi(row)).rstrip()
                console.print(text, soft_wrap=True)
            console.print(
                Text(cut_middle(encodable(chart.xlabel), size[0]).center(size[0]).rstrip())
            )
        else:
            console.print("No curve has a value.")
    for text in footer:
        console.print(text)


def _draw(
    lines: list[Line | None],
    styles: list[tuple[str, int]],
    baselines: list[tuple[Baseline, str]],
    size: tuple[int, int],
    is_unicode: bool,
) -> Any:
    """The user's texts are kept from plotext, which takes each character to be one column wide."""
    figure = plotext.figure
    figure.clear()
    plotext.terminal.limit(False, False)
    figure.plot_size(*size)
    figure.theme("colorless")
    figure.axes(is_unicode)
    drawn = [(line, style) for line, style in zip(lines, styles) if line is not None]
    xs = np.concatenate([line.x[np.isfinite(line.center)] for line, _ in drawn]).astype(float)
    ys = np.array(value_range([line for line, _ in drawn], [one for one, _ in baselines]))
    across = _Axis(xs, size[0] // _COLUMNS_PER_TICK, is_x=True)
    up = _Axis(ys, size[1] // _LINES_PER_TICK, is_x=False)

    def add(x: Any, y: Any, symbol: str, colour: int, joined: bool) -> None:
        marker = plotext.marker("braille" if symbol == _BRAILLE else symbol, plotext.pixel(colour))
        finite = np.flatnonzero(np.isfinite(y))
        for part in np.split(finite, np.flatnonzero(np.diff(finite) > 1) + 1):
            if len(part):
                points = across.place(x[part]), up.place(y[part])
                figure.draw(figure.signal(*points, marker=marker).lines(joined))

    for baseline, dash in baselines:
        ends = np.array([across.low, across.high])
        add(ends, np.full(2, baseline.value), dash, _GREY, joined=True)
    for line, (_, colour) in drawn:
        # The band's edges get a dot in every other column, so that the curves stand out.
        x = np.linspace(across.low, across.high, size[0] // 2) if line.x[1:].size else line.x
        for edge in (line.low, line.high):
            y = np.interp(x, line.x, edge, np.nan, np.nan)
            add(x, np.where((y >= ys[0]) & (y <= ys[1]), y, np.nan), _BAND, colour, joined=False)
    for line, (symbol, colour) in drawn:
        add(line.x, line.center, symbol, colour, joined=True)
        if (last := line.break_point) is not None:
            add(line.x[[last]], line.center[[last]], _BREAK, colour, joined=False)
    for name, axis in (("x", across), ("y", up)):
        figure.ruler(name).lim(0, 1)
        figure.ruler(name).ticks(axis.place(axis.ticks), axis.labels)
    return figure.build()


class _Axis:
    """A range with round ticks. plotext has single precision, so it gets places from 0 to 1."""

    def __init__(self, values: Any, most_ticks: int, is_x: bool) -> None:
        finite = values[np.isfinite(values)].clip(-1e300, 1e300)
        self.low, self.high = float(finite.min()), float(finite.max())
        if self.high - self.low <= max(1e-12 * abs(self.high), 1e-300):
            margin = abs(self.high) / 10 if abs(self.high) > 1e-290 else 1
            self.low, self.high = self.low - margin, self.high + margin
        elif is_x and 0 < self.low < self.high / 10:  # The first episode ends a little after 0.
            self.low = 0.0
        rough = (self.high - self.low) / max(3, most_ticks)
        power = 10.0 ** math.floor(math.log10(rough))
        spacing = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        counts = np.arange(math.ceil(self.low / spacing), math.floor(self.high / spacing) + 1)
        self.ticks = counts * spacing
        labels = [with_unit(tick, 4) if is_x else short_number(tick) for tick in self.ticks]
        if len(set(labels)) < len(labels):
            labels = [f"{tick:.13g}" for tick in self.ticks]
        self.labels = labels if is_x else [f"{label} " for label in labels]

    def place(self, values: Any) -> list[float]:
        places: list[float] = ((values - self.low) / (self.high - self.low)).clip(0, 1).tolist()
        return places
