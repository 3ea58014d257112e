"""What `score` means: the ways in which one run's curve becomes one number."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._reading.contents import Series
from .._support.messages import choices, describe
from ._arguments import Window, check_window, window_text
from ._curves import Curve, smoothed, values_at, window_starts, window_sums, window_width
from ._labels import joined
from ._points import cut
from ._stats.bands import Floats

_STEPS_TO = "steps-to"


@dataclass(frozen=True)
class Measure:
    """One kind of score."""

    kind: str
    """One of final, best, mean and steps-to."""
    window: Window
    """How many points are averaged, so that no single lucky episode makes a score."""
    lower_is_better: bool
    """Of the metric. Of steps, fewer are always better."""
    threshold: float = math.nan

    @classmethod
    def parse(cls, score: str, window: Window, lower_is_better: bool) -> "Measure":
        check_window("last", window)
        if score in ("final", "best", "mean"):
            return cls(score, window, lower_is_better)
        kind, _, number = str(score).partition("=")
        if kind.strip() != _STEPS_TO:
            known = ("final", "best", "mean", f"{_STEPS_TO}=VALUE")
            raise ValueError(f"score is {describe(score)}. {choices(score, known)}")
        with suppress(ValueError):
            if math.isfinite(threshold := float(number)):
                return cls(_STEPS_TO, window, lower_is_better, threshold)
        raise ValueError(f"score is {describe(score)}. Give the value to reach: {_STEPS_TO}=475.")

    @property
    def counts_steps(self) -> bool:
        return self.kind == _STEPS_TO

    def title(self, metric: str) -> str:
        """A few words, for a heading or a figure."""
        if self.counts_steps:
            return joined("steps to ", metric, f" {self.threshold:.12g}")
        return joined(f"{self.kind} ", metric)

    def definition(self, metric: str) -> str:
        window = window_text(self.window)
        extreme, side = ("lowest", "less") if self.lower_is_better else ("highest", "more")
        if self.kind == "final":
            what = f"its mean {metric} over the last {window}"
        elif self.kind == "mean":
            what = f"its mean {metric} over training: the area under its curve, per step"
        elif self.kind == "best":
            stretch = f"mean {metric} over any stretch of {window}"
            what = f"its {extreme} {metric if self.window == 1 else stretch}"
        else:
            what = f"the first step at which its {metric} is {self.threshold:.12g} or {side}"
            what += f", and stays so on average for {window}" * (self.window != 1)
        return f"The score of a run is {what}."

    def of(self, points: Series, end: int | None, span: tuple[int, int]) -> float:
        """A run's score if it had ended at `end`, or NaN. An area is over the steps of `span`."""
        counted = cut(points, end)
        if not len(counted.steps):
            return math.nan
        sign = -1 if self.lower_is_better else 1
        with np.errstate(all="ignore"):
            if self.kind == "best":
                return sign * _highest_mean(counted.steps, sign * counted.values, self.window)
            if self.counts_steps:
                leads = sign * (counted.values - self.threshold)
                return _first_lasting_lead(counted.steps, leads, self.window)
        final = _final_mean(counted, self.window)
        if self.kind == "final":
            return final
        return _mean_height(points, span, final) if np.isfinite(counted.values).all() else math.nan


def _final_mean(points: Series, window: Window) -> float:
    values = points.values[_window_starts(points.steps, window)[-1] :]
    return float(values.mean()) if np.isfinite(values).all() else math.nan


def _window_starts(steps: NDArray[Any], window: Window) -> NDArray[Any]:
    """As `window_starts`, but a window has all values of its first step, which have no order."""
    starts = window_starts(steps, window)
    return starts if isinstance(window, str) else np.asarray(np.searchsorted(steps, steps[starts]))


def _is_whole_window(steps: NDArray[Any], window: Window) -> NDArray[np.bool_]:
    """For each point, whether the window that ends there has room before it."""
    if isinstance(window, str):
        return np.asarray(steps - steps[0] >= window_width(steps, window))
    return np.arange(1, len(steps) + 1) >= min(window, len(steps))


def _window_means(steps: NDArray[Any], values: Floats, window: Window) -> Floats:
    """For each point, the mean of the window that ends with all values of its step."""
    starts = _window_starts(steps, window)
    means = window_sums(starts, values) / (np.arange(1, len(steps) + 1) - starts)
    return np.asarray(means[np.searchsorted(steps, steps, side="right") - 1])


def _highest_mean(steps: NDArray[Any], values: Floats, window: Window) -> float:
    means = _window_means(steps, values, window)[_is_whole_window(steps, window)]
    finite = means[np.isfinite(means)]
    return float(finite.max()) if len(finite) else math.nan


def _first_lasting_lead(steps: NDArray[Any], leads: Floats, window: Window) -> float:
    """The first step whose lead over the threshold is 0 or more, as is the mean from there on.

    The window looks ahead, since one that looked back would lag behind the curve.
    """
    backwards = -steps[::-1]
    ahead = _window_means(backwards, leads[::-1], window)[::-1]
    has_room = _is_whole_window(backwards, window)[::-1]
    here = _window_means(steps, leads, 1)
    if not len(arrivals := np.flatnonzero(np.isfinite(here) & (here >= 0))):
        return math.nan
    # Near the end, the last whole window decides, and not a few lucky episodes. But a run that
    # is stopped once it has solved its task has nothing after its first arrival.
    last_whole = ahead[has_room][-1]
    has_room[arrivals[0]] = True
    means = np.where(has_room, ahead, last_whole)[arrivals]
    lasting = arrivals[np.isfinite(means) & (means >= 0)]
    return float(steps[lasting[0]]) if len(lasting) else math.nan


def _mean_height(points: Series, span: tuple[int, int], final: float) -> float:
    """The area under a curve over `span`, per step. Beyond its end, it stays at `final`."""
    steps, values, _ = smoothed(points, 1)
    curve = Curve(steps[np.isfinite(values)], values[np.isfinite(values)])
    start, stop = max(span[0], curve.x[0]), span[1]
    if start >= (last := min(stop, curve.x[-1])):
        return final
    grid = np.unique(curve.x.clip(start, last))
    heights = values_at(grid, curve)
    area = np.diff(grid) @ (heights[:-1] / 2 + heights[1:] / 2) + (stop - last) * final
    return float(area / (stop - start))
