"""Answering the page's questions about a sweep."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import orjson

from .._reading.info import run_info
from .._reading.names import by_interest
from .._reading.overview.keys import differing_keys
from .._store.format import Status
from .._support.messages import UnknownName, choices, message_of
from .._support.nested import printable
from ..analysis._problems import STILL_RUNNING, sentences
from .command import file_stem, plot_command
from .curves import Drawing, Drawn, Seeds
from .grouping import Choice, Grouping, chosen, group
from .media import MediaShelf, heat_maps, showable
from .memo import Memo
from .question import Question
from .ranking import ranking
from .sweep import Run, Scalars, Sweep, as_of_now
from .table import run_table
from .worker import Worker

USERS_ERRORS = (OSError, ValueError, TypeError, KeyError)
"""What a question can cause whose message is meant for the user."""
Tell = Callable[[list[dict[str, Any]]], list[dict[str, Any]]]
"""Words the facts of one run, or of two, as `rllog show` does."""
_FRESH_SECONDS = 0.5
"""How long one look at the disk serves, for all tabs that are open."""
_CLOCK_SECONDS = 10
"""How often the page asks again while runs are running, as their ages change by themselves."""
# With what `Sweep` keeps, these keep the server well under 1 GB.
_POINTS_OF_SEEDS, _POINTS_OF_LINES, _GROUPINGS = 6_500_000, 1_000_000, 8
_POINTS_AT_ONCE = 10_000_000


class _Scene(NamedTuple):
    """The runs that a user has chosen, and their groups."""

    choice: Choice
    runs: dict[str, Run]
    grouping: Grouping

    def having(self, metric: str, names: Iterable[str]) -> list[Run]:
        runs = (self.runs[name] for name in names if name in self.runs)
        return [run for run in runs if metric in run.overview.metrics]

    def scalar(self, shown: str) -> str:
        """The scalar that the page knows by a printable name."""
        known = {name for run in self.runs.values() for name in run.overview.metrics}
        if name := next((name for name in known if printable(name) == shown), None):
            return name
        raise UnknownName(f"No run has the scalar {shown!r}. {choices(shown, known)}")


class Viewer:
    """Answers questions, one at a time. Each topic is a method, whose result is plain data.

    Attributes:
        location: The folder, as the user has named it.
        shelf: The media that the page has been told of.
    """

    def __init__(
        self, location: str, step: str | None, choice: Choice, secret: str, tell: Tell
    ) -> None:
        """`choice` holds wherever a question says nothing. The media's ids follow from `secret`."""
        self.location, self._choice, self._tell = location, choice, tell
        self._step, self._sweep = step, Sweep(location, step)
        self.shelf = MediaShelf(self._sweep.fence, secret.encode())
        self._groupings = Memo(_GROUPINGS)
        self._seeds, self._lines = Memo(_POINTS_OF_SEEDS), Memo(_POINTS_OF_LINES)
        self._lock, self._worker = threading.Lock(), Worker()
        self._looked_at: float | None = None
        self._topics: dict[str, Callable[[Question], Any]] = {
            "sweep": self._overview,
            "curves": self._curves,
            "command": self._command,
            "table": self._table,
            "ranking": self._ranking,
            "story": self._story,
            "gallery": self._gallery,
            "media": self._media,
            "text": lambda question: {"text": self.shelf.text(question.text("id"))},
        }

    def close(self) -> None:
        self._sweep.close()

    def answer(self, topic: str, question: Question) -> Any:
        if topic == "pulse":
            return self._pulse()
        if topic not in self._topics:
            raise UnknownName(f"There is no topic {topic!r}.")
        with self._lock:
            if self._looked_at is None:
                self._look()
            return self._worker.run(partial(self._topics[topic], question))

    def _pulse(self) -> dict[str, Any]:
        """A stamp that changes with the runs, or else what the viewer is busy with."""
        if self._looked_at is None or not self._lock.acquire(timeout=_FRESH_SECONDS):
            return {"stamp": None, "progress": self._sweep.progress}
        try:
            if time.monotonic() - self._looked_at >= _FRESH_SECONDS:
                self._look()
            return {"stamp": self._stamp(), "progress": ""}
        finally:
            self._lock.release()

    def _look(self) -> None:
        self._worker.run(self._sweep.look)
        self._looked_at = time.monotonic()

    def _stamp(self) -> str:
        runs = self._sweep.runs.values()
        is_live = any(run.overview.status == Status.RUNNING for run in runs)
        clock = is_live and time.monotonic() // _CLOCK_SECONDS
        return _as_stamp(clock, *self._sweep.notices, *(run.stamp for run in runs))

    def _scene(self, question: Question) -> _Scene:
        choice = self._choice.changed_by(question)
        runs = chosen(list(self._sweep.runs.values()), choice.where)
        # A run that has only just opened has no hparams yet, and would upset the groups.
        started = [run for run in runs if run.overview.metrics]
        setups = [run.setup_stamp for run in started]
        grouping = self._groupings.get(choice, setups, partial(group, started, choice))
        return _Scene(choice, {run.name: run for run in runs}, grouping)

    def _overview(self, question: Question) -> dict[str, Any]:
        """All that the page needs to lay itself out, also if its filter or grouping is at fault."""
        try:
            scene, error = self._scene(question), ""
        except USERS_ERRORS as fault:
            scene = _Scene(self._choice.changed_by(question), {}, Grouping())
            error = message_of(fault)
        every, grouping = self._sweep.runs.values(), scene.grouping
        return {
            "location": printable(self.location),
            "stamp": self._stamp(),
            "error": printable(error),
            "notices": self._sweep.notices,
            "choice": scene.choice._asdict(),
            "keys": list(map(printable, differing_keys([run.overview.config for run in every]))),
            "groupKeys": list(map(printable, grouping.keys)),
            "taskKeys": list(map(printable, grouping.task)),
            "total": len(every),
            "runs": list(scene.runs),
            "stamps": [_as_stamp(run.stamp) for run in scene.runs.values()],
            "statuses": Counter(as_of_now(run).state for run in scene.runs.values()),
            "groups": [one._asdict() for one in grouping.groups],
            "panels": [one._asdict() for one in grouping.panels],
            "cells": _as_stamp(frozenset(map(tuple, grouping.cells))),
            "metrics": _metrics(scene),
        }

    def _curves(self, question: Question) -> dict[str, Any]:
        """A line for each setting's seeds, and one for each run that the question names."""
        scene = self._scene(question)
        drawing = _drawing(scene, question)
        soon = _within_reach(scene, drawing, question.texts("soon"))
        cells = [
            runs for cell in scene.grouping.cells if (runs := scene.having(drawing.metric, cell))
        ]
        lines = [
            self._drawn(runs, True, drawing, soon)
            for runs in self._sweep.tracked(cells, "Reading points")
        ]
        singles = [
            self._drawn([run], False, drawing, soon)
            for run in scene.having(drawing.metric, question.texts("runs"))
        ]
        # That runs are running is no news on a live page.
        problems = (one for drawn in lines for one in drawn.problems if one.kind != STILL_RUNNING)
        return {
            "lines": [drawn.line for drawn in lines if drawn.line],
            "singles": [drawn.line for drawn in singles if drawn.line],
            "caption": drawing.caption,
            "notes": list(map(printable, sentences(problems))),
        }

    def _drawn(
        self, runs: list[Run], is_group: bool, drawing: Drawing, soon: list[Scalars]
    ) -> Drawn:
        """A line depends only on its own runs, so most outlast a regrouping and a live update."""
        key, stamps = (is_group, *(run.name for run in runs)), [run.stamp for run in runs]

        def prepare() -> Seeds | None:
            stored = self._sweep.read(runs, drawing.scalars, soon)
            stored = [run for run in stored if drawing.metric in run._contents.scalars]
            return Seeds(stored, drawing.metric, is_group) if stored else None

        def draw() -> Drawn:
            seeds = self._seeds.get((key, drawing.scalars), stamps, prepare, _weight)
            return seeds.draw(drawing) if seeds else Drawn(None, [])

        return self._lines.get((key, drawing), stamps, draw, _weight)

    def _command(self, question: Question) -> dict[str, str]:
        scene = self._scene(question)
        drawing = _drawing(scene, question)
        return {
            "command": plot_command(
                self.location, self._step, scene.choice, scene.grouping, drawing
            ),
            "stem": file_stem(drawing.metric),
        }

    def _table(self, question: Question) -> dict[str, Any]:
        return run_table(list(self._scene(question).runs.values()))

    def _ranking(self, question: Question) -> dict[str, Any]:
        scene = self._scene(question)
        metric = scene.scalar(question.text("metric"))
        started = [run for run in scene.runs.values() if run.overview.metrics]
        stored = self._sweep.read(self._sweep.tracked(started, "Reading points"), (metric,))
        return ranking(stored, metric, scene.choice, scene.grouping, question)

    def _story(self, question: Question) -> dict[str, Any]:
        if len(names := question.texts("runs")) not in (1, 2):
            raise ValueError("A story is of one run, or of two.")
        infos = []
        for run in map(self._sweep.named, names):
            stored = [] if run.has_store else self._sweep.read([run], None)
            info = stored[0].info if stored else run_info(run.overview.path)
            infos.append({**info, "name": run.name})
        return {"sections": self._tell(infos)}

    def _gallery(self, question: Question) -> dict[str, Any]:
        """The runs that have videos, images or texts."""
        runs = self._scene(question).runs.values()
        stored = self._sweep.read(self._sweep.tracked(runs, "Looking for media"), ())
        return {"runs": [printable(run.name) for run in stored if showable(run)]}

    def _media(self, question: Question) -> dict[str, Any]:
        stored = self._sweep.read([self._sweep.named(question.text("run"))], None)
        return {
            "series": [one for run in stored for one in self.shelf.describe(run)],
            "histograms": [one for run in stored for one in heat_maps(run.histograms())],
        }


def as_json(answer: Any) -> bytes:
    """With null for NaN and infinity."""
    return orjson.dumps(answer, default=np.ndarray.tolist, option=orjson.OPT_SERIALIZE_NUMPY)


def _weight(result: Seeds | Drawn | None) -> int:
    return result.weight() if result else 1


def _as_stamp(*parts: object) -> str:
    return f"{hash(parts):x}"


def _metrics(scene: _Scene) -> list[dict[str, Any]]:
    """Each with its panels, and a stamp that changes whenever one of its runs does."""
    panel_of = {name: i for i, panel in enumerate(scene.grouping.panels) for name in panel.runs}
    runs_with: dict[str, list[Run]] = defaultdict(list)
    for run in scene.runs.values():
        for name in run.overview.metrics:
            runs_with[name].append(run)
    return [
        {
            "name": printable(name),
            "stamp": _as_stamp(*(run.stamp for run in runs_with[name])),
            "panels": sorted({panel_of.get(run.name, -1) for run in runs_with[name]} - {-1}) or [0],
        }
        for name in by_interest(run.overview.metrics for run in scene.runs.values())
    ]


def _drawing(scene: _Scene, question: Question) -> Drawing:
    x = question.text("x", "step")
    x = x if x in ("step", "time") else scene.scalar(x)
    return Drawing.asked(question, scene.scalar(question.text("metric")), x)


def _within_reach(scene: _Scene, drawing: Drawing, metrics: tuple[str, ...]) -> list[Scalars]:
    """Of the metrics that the page will ask for next, the first few that memory has room for."""
    found: list[Scalars] = []
    points = 0
    for metric in metrics:
        having = scene.having(metric, scene.runs)
        points += sum(run.overview.metrics[metric].points for run in having)
        if points <= _POINTS_AT_ONCE:
            found.append(drawing._replace(metric=metric).scalars)
    return found
