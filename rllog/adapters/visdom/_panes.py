"""What Visdom's windows hold. Text panes and Plotly's labels are HTML; titles are literal."""

import base64
import html
import math
import socket
from collections import deque
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from ..._records.histogram import centres
from ..._support.nested import as_text, flatten
from ...records import Histogram, Image, Text, Video

Window = dict[str, Any]

_MARGIN = {"l": 50, "r": 20, "t": 30, "b": 40}
_MAX_TEXTS, _MAX_TEXT_LENGTH = 20, 100_000
_CELL = '<td style="padding:1px 12px 1px 0;vertical-align:top;white-space:pre-wrap">{}</td>'


class Trace:
    """One name's points. Past `limit` it is thinned to half, keeping each stretch's extremes."""

    def __init__(self, limit: int) -> None:
        self.steps: list[int] = []
        self.values: list[float] = []
        self.sent: int | None = None
        """How many of the points the server has. None if it may have anything."""
        self._limit = limit
        self._ranks = np.empty(0, np.int64)
        """Where each point that survived the last thinning stood among all that were logged."""

    def thin(self) -> None:
        """Past the limit, keep only the lowest and the highest point of each stretch."""
        if len(self.steps) <= self._limit:
            return
        first_new = self._ranks[-1] + 1 if self._ranks.size else 0
        ranks = np.append(self._ranks, first_new + np.arange(len(self.steps) - self._ranks.size))
        values = np.array(self.values)
        finite = np.isfinite(values)
        stretch = ranks * (self._limit // 4) // (ranks[-1] + 1)
        starts = np.flatnonzero(np.diff(stretch, prepend=-1))
        lowest = np.lexsort((np.where(finite, values, np.inf), stretch))[starts]
        highest = np.lexsort((np.where(finite, -values, np.inf), stretch))[starts]
        kept = sorted({0, len(values) - 1, *lowest.tolist(), *highest.tolist()})
        self.steps, self.values = [self.steps[i] for i in kept], [self.values[i] for i in kept]
        self._ranks, self.sent = ranks[kept], None


def plotly_text(text: str) -> str:
    return html.escape(text, quote=False).replace("$", "&#36;")


def line(name: str, run: str, steps: list[int], values: list[float]) -> Window:
    """The window for a scalar name, with one run's points."""
    # Server 0.2.4 passes NaN on to a browser that can't parse it.
    y = [value if math.isfinite(value) else None for value in values]
    # A line alone shows nothing of a single point.
    trace = {"type": "scatter", "mode": "lines+markers", "marker": {"size": 2}, "x": steps, "y": y}
    layout = {"showlegend": True, "xaxis": {"title": {"text": "step"}}, "margin": _MARGIN}
    layout["legend"] = {"orientation": "h", "yanchor": "bottom", "y": 1.0}
    return _plot(name, {**trace, "name": run}, layout)


def run_marker(run: str, run_id: str, milliseconds: int) -> Window:
    """The window of runs, with one run's marker at the time of its last update."""
    trace = {"type": "scatter", "mode": "markers", "x": [milliseconds], "y": [run]}
    axes = {
        "xaxis": {"type": "date", "automargin": True},
        "yaxis": {"type": "category", "automargin": True},
    }
    layout = {**axes, "showlegend": False, "margin": _MARGIN}
    return _plot("runs: last update (UTC)", {**trace, "name": run, "meta": run_id}, layout)


def hparams_table(run: str, config: dict[str, Any]) -> Window:
    rows = [("run", run), ("host", socket.gethostname()), *flatten(config).items()]
    cells = ("".join(_CELL.format(html.escape(as_text(cell))) for cell in row) for row in rows)
    return _html(f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>")


def recent_texts() -> deque[str]:
    return deque(maxlen=_MAX_TEXTS)


def text_entry(record: Text) -> str:
    cut = " [...]" if len(record.text) > _MAX_TEXT_LENGTH else ""
    body = html.escape(record.text[:_MAX_TEXT_LENGTH]) + cut
    return f'<b>step {record.step}</b><pre style="white-space:pre-wrap">{body}</pre>'


def text_pane(entries: Iterable[str]) -> Window:
    return _html("".join(entries))


def entry_pane(record: Histogram | Video | Image) -> Window:
    """The pane that shows one histogram, video or image."""
    if isinstance(record, Histogram):
        edges = record.edges
        widths = [min(right - left, 1e308) for left, right in pairwise(edges)]
        bars = {"type": "bar", "x": centres(edges), "y": record.counts, "width": widths}
        return _plot("", {**bars, "name": ""}, {"showlegend": False, "margin": _MARGIN})
    data, form = record.as_file()
    encoded = base64.b64encode(data).decode()
    if form == "mp4":
        return _html(
            f'<video controls autoplay loop muted style="width:100%;max-height:100%" '
            f'src="data:video/mp4;base64,{encoded}"></video>'
        )
    content = {"src": f"data:image/{form};base64,{encoded}", "caption": ""}
    return {"data": [{"type": "image", "content": content}], "opts": {}}


def _plot(title: str, trace: dict[str, Any], layout: dict[str, Any]) -> Window:
    return {"data": [trace], "layout": layout, "opts": {"title": title}}


def _html(content: str) -> Window:
    return {"data": [{"type": "text", "content": content}], "opts": {"width": 360, "height": 300}}
