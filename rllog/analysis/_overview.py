"""A run in a few numbers: what a line of `rllog ls` is made of."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .._records.tally import ScalarStats, stats_of
from .._support.nested import flatten
from ._data import StoredRun
from ._metric_names import is_system
from ._pace import Pace, pace_of_points

_QUIET_SECONDS, _QUIET_SECONDS_AT_FIRST = 60.0, 600.0
_QUIET_PAUSES = 5


@dataclass(eq=False)
class Overview:
    """Where one run stands. Times are in seconds, and None is what can't be known."""

    name: str
    path: Path
    status: str
    hparams: dict[str, Any]
    total_steps: int | None
    started: float | None
    """When the latest attempt began."""
    metrics: dict[str, ScalarStats] = field(default_factory=dict)
    step: int | None = None
    most_points: int = 0
    """Of any one metric."""
    last_time: float | None = None
    pace: Pace = field(default_factory=Pace)
    now: float = 0.0
    """When this was so."""

    @classmethod
    def without_metrics(cls, run: StoredRun) -> "Overview":
        started = max(run._attempt_starts, default=None)
        facts = run.name, run.path, run.status, run.hparams, run._total_steps, started
        # A run that was read an hour ago has not gone quiet since.
        return cls(*facts, now=run._read_at)

    @classmethod
    def of(cls, run: StoredRun) -> "Overview":
        overview = cls.without_metrics(run)
        points = {name: columns.series() for name, columns in run._scalars.items()}
        for name, (steps, values, times) in points.items():
            (levels,) = stats_of(values, np.array([len(values)]), times[-1:])
            overview.add_metric(name, levels, int(steps[-1]))
        for items in (run._histograms, run._media):
            overview.note_record(max((item.wall_time for item in items), default=math.nan))
        if overview.step is not None:
            training = {name: one for name, one in points.items() if not is_system(name)}
            overview.pace = pace_of_points(training, overview.step, overview.started or 0)
        return overview

    def add_metric(self, name: str, levels: ScalarStats, last_step: int) -> None:
        self.metrics[name] = levels
        if not is_system(name):
            self.step = last_step if self.step is None else max(self.step, last_step)
            self.most_points = max(self.most_points, levels.points)
            self.note_record(levels.last_time)

    def note_record(self, wall_time: float) -> None:
        if math.isfinite(wall_time):
            self.last_time = max(self.last_time or wall_time, wall_time)

    @cached_property
    def config(self) -> dict[str, Any]:
        """The hparams by dotted key."""
        return flatten(self.hparams)

    @property
    def progress(self) -> float | None:
        """From 0 to 1."""
        if not self.total_steps:
            return None
        # Steps may count from 0 or from 1.
        return 0.0 if self.step is None else min(1.0, max(0.0, (self.step + 1) / self.total_steps))

    @property
    def rate(self) -> float | None:
        """Steps per second. What a quiet run once did says nothing of now."""
        return None if self.quiet else self.pace.rate

    @property
    def left(self) -> float | None:
        if self.status != "running" or not (self.total_steps and self.rate) or self.step is None:
            return None
        return max(0, self.total_steps - self.step) / self.rate

    @property
    def age(self) -> float | None:
        """Since the last record. Another machine's clock may be ahead of ours."""
        return None if self.last_time is None else max(0.0, self.now - self.last_time)

    @property
    def quiet(self) -> bool:
        """Whether the run is alive, but has logged nothing for much longer than it usually does."""
        if self.status != "running" or self.started is None:
            return False
        if self.last_time is None or self.last_time < self.started:  # It may still be compiling.
            return self.now - self.started > _QUIET_SECONDS_AT_FIRST
        mean_pause = (self.last_time - self.started) / max(1, self.most_points)
        least = _QUIET_SECONDS if self.most_points > 1 else _QUIET_SECONDS_AT_FIRST
        usual = max(self.pace.longest_pause, mean_pause)
        return self.now - self.last_time > max(least, _QUIET_PAUSES * usual)

    @property
    def state(self) -> str:
        """The status, or "quiet"."""
        return "quiet" if self.quiet else self.status
