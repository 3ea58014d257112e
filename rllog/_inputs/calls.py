"""Converts the arguments of each log call to a draft that shares nothing with the caller."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from .._config.plain import to_config, to_utf8
from .._config.secrets import MASK, Masker, is_secret_text
from .._records.histogram import DEFAULT_BINS, MAX_BINS, RULES, Bins
from .._records.kinds import Graph, Histogram, Hparams, Image, Scalars, Text, Video
from .._records.media import DEFAULT_FPS
from .._support.foreign import MAX_ARRAY_BYTES, plain_str, to_array
from .._support.messages import describe, explain, message_of, shorten
from .._support.process import require
from .._support.threads import this_thread
from . import pixels, tracing
from .drafts import Points
from .metrics import LeaveOut, is_flat, to_blocks, to_numbers, to_steps
from .pixels import Notice
from .scalars import fetch_together, to_float, to_name, to_optional_step, to_step, to_wall_time

MAX_TEXT_LENGTH = 64 * 1024**2
MAX_SERIES_LENGTH = 100_000_000

_P = ParamSpec("_P")
_R = TypeVar("_R")
_last_graphs: WeakKeyDictionary[object, bytes] = WeakKeyDictionary()


def blame(method: str, name: object, error: Exception) -> Exception:
    """Any error as a `TypeError` or `ValueError` that says which call it came from."""
    kind = TypeError if isinstance(error, TypeError) else ValueError
    problem = message_of(error) if isinstance(error, kind) else explain(error)
    return kind(f"{method}({'...' if name is ... else shorten(name, 80)}): {problem}")


def _converts(method: str, named: bool = True) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Marks a function that converts the arguments of `method`, so that its errors name that."""

    def decorate(convert: Callable[_P, _R]) -> Callable[_P, _R]:
        @wraps(convert)
        def converted(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            try:
                return convert(*args, **kwargs)
            except Exception as error:  # The arguments' own methods may raise anything.
                cause = error.__cause__ if isinstance(error, TypeError | ValueError) else error
                raise blame(method, args[0] if named else ..., error) from cause

        return converted

    return decorate


@_converts("log_scalar")
def scalar(name: object, value: object, step: object, now: float) -> Points:
    return Points([to_name(name)], [to_float(value)], [to_optional_step(step)], [now])


@_converts("log_metrics", named=False)
def metrics(tree: object, step: object, now: float) -> Points:
    """The one-step case of `metric_drafts`, for callers that take no array of steps."""
    return _at_one_step(tree, to_optional_step(step), now)


@_converts("log_metrics", named=False)
def metric_drafts(
    tree: object, step: object, now: float, leave_out: LeaveOut | None = None
) -> Iterable[Points | Scalars]:
    """A tree of metrics at one step, or a tree of arrays at an array of steps."""
    steps = to_steps(step)
    if isinstance(steps, np.ndarray):
        return to_blocks(tree, steps, now, leave_out)
    in_array = isinstance(step, list | range) or getattr(step, "ndim", 0) > 0
    return [_at_one_step(tree, steps, now, leave_out, in_array)]


def _at_one_step(
    tree: object,
    step: int | None,
    now: float,
    leave_out: LeaveOut | None = None,
    of_arrays: bool = False,
) -> Points:
    names, values = to_numbers(tree, leave_out, of_arrays)
    return Points(names, values, [step] * len(names), [now] * len(names))


@_converts("log_series")
def series(name: object, values: object, durations: object, now: float) -> Points:
    numbers = list(map(to_float, _flat_list(values, "values")))
    steps = [1] * len(numbers)
    if isinstance(durations, int | float) or getattr(durations, "ndim", None) == 0:
        steps = [to_step(durations, "duration")] * len(numbers)
    elif durations is not None:
        steps = [to_step(duration, "duration") for duration in _flat_list(durations, "durations")]
    if len(steps) != len(numbers):
        raise ValueError(
            f"got {len(numbers)} values and {len(steps)} durations. "
            f"Give one each, or one number for all."
        )
    if min(steps, default=0) < 0:
        raise ValueError(f"a duration is {min(steps)}. Durations can't be negative.")
    return Points([to_name(name)] * len(steps), numbers, steps, [now] * len(steps), relative=True)


def _flat_list(values: object, what: str) -> list[Any]:
    if (
        type(values) is list
        and len(values) <= MAX_SERIES_LENGTH
        and {*map(type, values)} in ({float}, {int})
    ):
        return values
    accepted = f"Pass the {what} as a flat sequence, array or tensor of numbers."
    fetched = fetch_together(values[:]) if isinstance(values, list) else values
    array = to_array(fetched, accepted, 8 * MAX_SERIES_LENGTH)
    if array.size > MAX_SERIES_LENGTH:
        raise ValueError(
            f"got {array.size:,} {what}, over {MAX_SERIES_LENGTH:,}. Log them in parts."
        )
    if not is_flat(array):
        raise ValueError(f"got shape {array.shape}. {accepted}")
    row: list[Any] = array.ravel().tolist()
    return row


@_converts("log_histogram")
def histogram(
    name: object, data: object, step: object, now: float, notice: Notice, options: dict[str, Any]
) -> Histogram | None:
    header = to_name(name), _step(step), _wall_time(options, now)
    bins = _bins(options.pop("bins", None))
    array = to_array(data, "Pass an array, a tensor or a sequence of real numbers.")
    precision = np.dtype(np.float32 if array.dtype == np.float32 else np.float64)
    if array.size > (most := MAX_ARRAY_BYTES // precision.itemsize):
        raise ValueError(f"got {array.size:,} values, over {most:,}. Log a sample of them.")
    with np.errstate(over="ignore"):
        values = array.astype(precision, order="C")
    if not (values.size and np.isfinite([values.min(), values.max()]).all()):
        finite = values[np.isfinite(values)]
        if not finite.size:
            notice(f"skipped, as it {'has no finite value' if values.size else 'is empty'}")
            return None
        notice("NaN and infinite values are left out")
        values = finite
    return Histogram(*header, values.ravel(), bins, _plain(options))


def _bins(bins: Any) -> Bins:
    accepted = f"bins is a count up to {MAX_BINS:,}, rising edges, or one of {', '.join(RULES)}."
    if bins is None:
        return DEFAULT_BINS
    if isinstance(bins, str):
        if (rule := plain_str(bins)) in RULES:
            return rule
    elif (array := to_array(bins, accepted)).ndim == 0:
        if 1 <= array <= MAX_BINS and array == int(array):
            return int(array)
    elif array.ndim == 1 and 1 < array.size <= MAX_BINS + 1:
        edges = array.astype(np.float64)
        if np.isfinite(edges).all() and (edges[1:] > edges[:-1]).all():
            return [float(edge) for edge in edges]
    raise ValueError(f"got {describe(bins)}. {accepted}")


@_converts("log_video")
def video(
    name: object, frames: object, step: object, now: float, notice: Notice, options: dict[str, Any]
) -> Video:
    header = to_name(name), _step(step), _wall_time(options, now)
    fps = options.pop("fps", None)
    rate = DEFAULT_FPS if fps is None else pixels.to_fps(fps)
    clip = pixels.to_frames(frames, options.pop("layout", None), notice)
    return Video(*header, clip, rate, _plain(options))


@_converts("log_image")
def image(
    name: object, data: object, step: object, now: float, notice: Notice, layout: str | None = None
) -> Image:
    header = to_name(name), _step(step), now
    return Image(*header, pixels.to_pixels(data, layout, notice))


@_converts("log_text")
def text(name: object, content: object, step: object, now: float, markdown: bool = False) -> Text:
    if not isinstance(content, str):
        raise TypeError(f"got {describe(content)}. Pass a string.")
    content = plain_str(content)
    if len(content) > MAX_TEXT_LENGTH:
        raise ValueError(f"the text has {len(content):,} characters, over {MAX_TEXT_LENGTH:,}.")
    series = to_name(name)
    is_secret = is_secret_text(series.removesuffix("/text_summary"), content)  # As of `add_text`.
    masked = MASK if is_secret else Masker()(to_utf8(content))
    return Text(series, _step(step), now, masked, markdown)


@_converts("log_hparams", named=False)
def hparams(cfg: object, now: float) -> Hparams:
    config, masked = to_config(cfg)
    return Hparams(config, now, list(masked))


def graph(model: object, inputs: object, now: float, strict: bool = True) -> Graph:
    # Outside `_converts`: a missing torch is an ImportError, not a mistake in the arguments.
    torch = require("torch", "log_graph", "torch")
    tracer = require("torch.utils.tensorboard._pytorch_graph", "log_graph", "torch")
    return _traced(torch, tracer, model, inputs, now, strict)


@_converts("log_graph", named=False)
def _traced(
    torch: Any, tracer: Any, model: object, inputs: object, now: float, strict: bool
) -> Graph:
    # An override passes its call on from a backend's thread, where tracing would race training.
    is_passed_on = this_thread.wall_time is not None and isinstance(model, torch.nn.Module)
    if not (is_passed_on and model in _last_graphs):
        _last_graphs[model] = tracing.trace(torch, tracer, model, inputs, strict)
    return Graph(_last_graphs[model], now, (model, inputs))


def _step(step: object) -> Any:
    """An entry's step. It is typed as `Any`, since it stays None until the ledger fills it in."""
    return to_optional_step(step)


def _wall_time(options: dict[str, Any], now: float) -> float:
    walltime = options.pop("walltime", None)
    return now if walltime is None else to_wall_time(walltime)


def _plain(options: dict[str, Any]) -> dict[str, Any]:
    """Keywords meant for somebody's own backend, as data that a worker can send."""
    return to_config(options)[0] if options else {}
