"""A writer's arguments as records, for the calls that `Logger` has no method for.

Each conversion takes the call's header, a function that warns of what it had to change, and the
call's own arguments.
"""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from .._config.plain import to_config
from .._inputs import calls, pixels
from .._inputs.pixels import MAX_SIDE, Notice
from .._inputs.scalars import to_float, to_name, to_step
from .._records.gif import pillow
from .._records.histogram import Binned
from .._records.kinds import Histogram, Image, Summary
from .._records.media import Picture
from .._support.foreign import drain, is_tensor, local_tensor, to_array
from .._support.messages import describe
from .._support.nested import printable
from .._support.process import load
from .._tfevents import layouts, projector, summaries, values

_MAX_VALUES = 50_000_000  # As text or as complex numbers, they still fit in a message of 2 GiB.
_MAX_BUCKETS = 1_000_000  # They fit in a row of the store.
_MAX_THRESHOLDS = 100_000
_MAX_SAMPLE_RATE = 10_000_000
_FULL_SCALE = 2**15 - 1

_MAX_SPRITE_SIDE = 8192  # The projector's own limit.

_LAYOUT_FORM = 'Pass {category: {title: ["Multiline", tags]}}, or "Margin" with three tags.'


class RecordHeader(NamedTuple):
    """What every record of a call starts with."""

    name: str
    step: int
    wall_time: float


def summary_record(header: RecordHeader, data: bytes, name: str | None = None) -> Summary:
    """The record for a serialized TensorBoard summary, by default under the call's name."""
    return Summary(to_name(name or header.name), header.step, header.wall_time, data)


def from_text(value: Any) -> Any:
    """The number that a text spells, as torch takes it; also in a dict. All else stays as it is."""
    if isinstance(value, dict):
        return {key: from_text(item) for key, item in value.items()}
    if isinstance(value, str | bytes):
        for number in (int, float):  # A step may have more digits than a float holds.
            with suppress(ValueError):
                return number(value)
    return value


# Errors that code written for torch or tensorboardX catches, and code written for rllog too.


class UnusableValue(TypeError, NotImplementedError):
    """An argument of a type that can't be logged."""


class Untraceable(ValueError, RuntimeError):
    """torch could not run the model on the example inputs."""


class Mismatch(ValueError, AssertionError):
    """Arguments whose shapes or lengths do not fit."""


@contextmanager
def raising_as_torch_does() -> Iterator[None]:
    """Make a `TypeError` also the `NotImplementedError` that torch and tensorboardX raise."""
    try:
        yield
    except TypeError as error:
        raise UnusableValue(*error.args) from error.__cause__


@contextmanager
def naming_the_call(method: str, tag: object) -> Iterator[None]:
    """Have any error say which call it came from."""
    try:
        yield
    except Exception as error:  # The arguments' own methods may raise anything.
        named = calls.blame(method, tag, error)
        cause = error.__cause__ if isinstance(error, TypeError | ValueError) else error
        raise (Mismatch(*named.args) if isinstance(error, Mismatch) else named) from cause


# Tensors, audio, curves, meshes, binned histograms and boxes.


def _numbers(value: Any, what: str) -> NDArray[Any]:
    accepted = f"Pass {what} as an array or a tensor of numbers."
    return _within_limit(to_array(value, accepted, 8 * _MAX_VALUES), what)


def _within_limit(array: NDArray[Any], what: str) -> NDArray[Any]:
    if array.size > _MAX_VALUES:
        raise ValueError(f"{what} has {array.size:,} values, over {_MAX_VALUES:,}. Log a part.")
    return array


def _finite(array: NDArray[Any], notice: Notice) -> NDArray[np.float32]:
    """The array as float32, with 0 for each value that is not finite."""
    with np.errstate(over="ignore"):
        singles = np.ascontiguousarray(array, np.float32)
    if np.isfinite(singles).all():
        return singles
    notice("NaN and infinite values are stored as 0")
    return np.nan_to_num(singles, nan=0, posinf=0, neginf=0)


def tensor(header: RecordHeader, notice: Notice, value: Any) -> Iterator[Summary]:
    if is_tensor(value) and value.is_complex():
        value = local_tensor(value).numpy(force=True)
    is_complex = isinstance(value, np.ndarray) and value.dtype.name in ("complex64", "complex128")
    array = _within_limit(value, "tensor") if is_complex else _numbers(value, "tensor")
    if array.dtype.kind == "f" and array.itemsize > 8:
        array = array.astype(np.float64)
    yield summary_record(header, summaries.tensor(header.name, array))


def audio(header: RecordHeader, notice: Notice, sound: Any, sample_rate: Any) -> Iterator[Summary]:
    given, rate = _numbers(sound, "snd_tensor"), round(to_float(sample_rate))
    if not 1 <= rate <= _MAX_SAMPLE_RATE:
        raise ValueError(f"sample_rate is {rate}. Pass samples a second, such as 44100.")
    samples = given.squeeze()
    if samples.ndim < 2:
        samples = samples.reshape(-1, 1)
    elif samples.ndim == 2 and samples.shape[1] != 2:
        samples = samples.T
    if samples.ndim != 2 or samples.shape[1] > 2 or not samples.size:
        raise Mismatch(f"got shape {given.shape}. Pass (L,), (1, L), or for stereo (L, 2).")
    if samples.dtype != np.int16:
        levels = _finite(samples, notice)
        if np.abs(levels).max() > 1:
            notice("samples outside -1 to 1 are clipped")
        samples = np.rint(levels.clip(-1, 1) * _FULL_SCALE).astype(np.int16)
    yield summary_record(header, summaries.audio(header.name, samples, rate))


def pr_curve(
    header: RecordHeader,
    notice: Notice,
    labels: Any,
    predictions: Any,
    num_thresholds: Any,
    weights: Any,
) -> Iterator[Summary]:
    truth, scores = _numbers(labels, "labels").ravel(), _numbers(predictions, "predictions").ravel()
    weight = _numbers(1 if weights is None else weights, "weights").ravel().astype(np.float64)
    if len(truth) != len(scores) or len(weight) not in (1, len(truth)):
        weighed = "" if weights is None else f" and {len(weight)} weights"
        raise Mismatch(f"got {len(truth)} labels, {len(scores)} predictions{weighed}.")
    if not 2 <= (count := to_step(num_thresholds, "num_thresholds")) <= _MAX_THRESHOLDS:
        raise ValueError(f"num_thresholds is {count}. Pass 2 to {_MAX_THRESHOLDS:,}.")
    if not ((truth >= 0) & (truth <= 1)).all():
        notice("labels above 0 count as positive, and all others as negative")
        truth = truth > 0
    if (unknown := np.isnan(scores)).any():
        notice("NaN predictions are left out")
        scores, weight = np.where(unknown, 0, scores), weight * ~unknown
    if ((scores < 0) | (scores > 1)).any():
        notice("predictions outside 0-1 are clipped. Pass probabilities")
    # The number of the highest threshold that each prediction reaches.
    reached = (scores.astype(np.float64).clip(0, 1) * (count - 1)).astype(np.int64)
    hits, false_alarms = (
        np.bincount(reached, share * weight, count)[::-1].cumsum()[::-1]
        for share in (truth, 1.0 - truth)
    )
    rejections, misses = false_alarms[0] - false_alarms, hits[0] - hits
    rates = [hits / np.maximum(total, 1e-7) for total in (hits + false_alarms, hits + misses)]
    yield from pr_curve_raw(header, notice, [hits, false_alarms, rejections, misses, *rates])


def pr_curve_raw(
    header: RecordHeader, notice: Notice, six_rows: Sequence[Any]
) -> Iterator[Summary]:
    rows = [_numbers(row, "each of the counts and rates").ravel() for row in six_rows]
    if len(set(lengths := list(map(len, rows)))) > 1 or not lengths[0]:
        raise Mismatch(f"the six arrays have {lengths} values. Give each one per threshold.")
    yield summary_record(header, summaries.pr_curve(header.name, _finite(np.stack(rows), notice)))


def mesh(
    header: RecordHeader, notice: Notice, vertices: Any, colors: Any, faces: Any, config: Any
) -> Iterator[Summary]:
    points = _triples(vertices, "vertices")
    parts: dict[str, NDArray[Any]] = {"VERTEX": _finite(points, notice)}
    if faces is not None:
        corners = _triples(faces, "faces")
        if len(corners) != len(points) or not 0 <= corners.min() <= corners.max() < points.shape[1]:
            raise Mismatch(
                f"faces of shape {corners.shape}, from {corners.min()} to {corners.max()}, do not "
                f"fit vertices of shape {points.shape}. Pass the numbers of vertices, from 0."
            )
        parts["FACE"] = corners.astype(np.int32)
    if colors is not None:
        if (rgb := _triples(colors, "colors")).shape != points.shape:
            raise Mismatch(f"colors has shape {rgb.shape}, and vertices {points.shape}.")
        levels = _finite(rgb, notice)
        if rgb.dtype.kind == "f" and 0 < levels.max() <= 1:
            notice("colors of 0-1 are scaled to 0-255")
            levels = levels * np.float32(255)
        parts["COLOR"] = np.rint(levels.clip(0, 255)).astype(np.uint8)
    options = json.dumps({} if config is None else to_config(config)[0], sort_keys=True)
    for tag, data in summaries.mesh(header.name, parts, options).items():
        yield summary_record(header, data, tag)


def _triples(value: Any, what: str) -> NDArray[Any]:
    array = _numbers(value, what)
    if array.ndim not in (2, 3) or array.shape[-1] != 3 or not array.size:
        raise Mismatch(f"{what} has shape {array.shape}. Pass (B, N, 3) or (N, 3).")
    return array if array.ndim == 3 else array[None]


def histogram_raw(
    header: RecordHeader, notice: Notice, moments: Sequence[Any], limits: Any, counts: Any
) -> Iterator[Histogram]:
    low, high, total, squares = map(to_float, moments)
    edges = _numbers(limits, "bucket_limits").ravel().astype(np.float64)
    buckets = _numbers(counts, "bucket_counts").ravel().astype(np.float64)
    if len(edges) != len(buckets):
        raise Mismatch(
            f"got {len(edges)} bucket_limits and {len(buckets)} bucket_counts. Give each bucket "
            f"its right edge."
        )
    if len(buckets) > _MAX_BUCKETS:
        raise ValueError(f"got {len(buckets):,} buckets, over {_MAX_BUCKETS:,}. Merge some.")
    if (buckets < 0).any() or (edges[1:] < edges[:-1]).any():
        raise ValueError("bucket_limits must rise, and bucket_counts can't be negative.")
    binned = None
    if np.isfinite(buckets).all():
        if (buckets != np.rint(buckets)).any():
            # Densities would all round to 0. Only the heights' ratios are drawn.
            notice("counts that are not whole are scaled to add up to at least a million")
            buckets *= max(1.0, 1e6 / buckets.sum())
        ends = low, high, total, squares
        binned = values.from_right_edges(ends, edges.tolist(), buckets.tolist())
    yield from binned_histogram(header, notice, binned)


def binned_histogram(
    header: RecordHeader, notice: Notice, binned: Binned | None
) -> Iterator[Histogram]:
    if binned:
        edges = binned.edges
        edges[0] = min(binned.min if edges[0] == -np.inf else edges[0], edges[1])
        edges[-1] = max(edges[-2:])
    if binned and np.isfinite([binned.min, binned.max, *binned.edges]).all():
        yield Histogram(*header, binned)
    else:
        notice("skipped, as it is empty or not finite")


def image_with_boxes(
    header: RecordHeader,
    notice: Notice,
    image: Any,
    layout: str,
    boxes: Any,
    labels: Any,
    rescale: Any,
) -> Iterator[Image]:
    name, step, now = header
    picture = pillow().fromarray(calls.image(name, image, step, now, notice, layout).pixels)
    corners = _numbers(boxes, "box_tensor").astype(np.float64)
    if corners.size and (corners.ndim > 2 or corners.shape[-1:] < (4,)):
        raise Mismatch(f"box_tensor has shape {corners.shape}. Pass rows of x1, y1, x2 and y2.")
    corners = np.atleast_2d(corners)[:, :4].reshape(-1, 4)
    texts = [] if labels is None else [labels] if isinstance(labels, str) else list(labels)
    if texts and len(texts) != len(corners):
        notice("the labels are left out, as there is not one for each box")
        texts = []
    if not 0 < (factor := to_float(rescale)) * max(picture.size) <= MAX_SIDE:
        raise ValueError(f"rescale is {describe(rescale)}. A side can be {MAX_SIDE:,} pixels.")
    pen = load("PIL.ImageDraw").Draw(picture)
    for index, box in enumerate(corners):
        if not np.isfinite(box).all():
            notice("boxes that are not finite are left out")
            continue
        (left, top), (right, bottom) = np.sort(box.clip(-MAX_SIDE, MAX_SIDE).reshape(2, 2), axis=0)
        pen.rectangle((left, top, right, bottom), outline="red", width=2)
        if texts:
            text = printable(str(texts[index]))
            pen.rectangle(pen.textbbox((left + 2, top), text), fill="red")
            pen.text((left + 2, top), text, fill="black")
    size = [max(1, int(side * factor)) for side in picture.size]
    yield Image(*header, np.array(picture.resize(size, pillow().LANCZOS)))


# Embeddings.


def embedding(
    header: RecordHeader, notice: Notice, mat: Any, metadata: Any, column_names: Any, label_img: Any
) -> Iterator[Summary]:
    vectors = _numbers(mat, "mat")
    if vectors.ndim != 2 or not vectors.size:
        raise Mismatch(f"mat has shape {vectors.shape}. Pass (N, D), with a row for each point.")
    rows = orjson.dumps(_finite(vectors, notice), option=orjson.OPT_SERIALIZE_NUMPY)[2:-2]
    table = rows.replace(b"],[", b"\n").replace(b",", b"\t") + b"\n"
    labels = b"" if metadata is None else _labels(metadata, column_names, len(vectors))
    sprite, side = (b"", 0) if label_img is None else _sprite(label_img, len(vectors), notice)
    name, title = f"{header.name}/embedding", f"{header.name}:{header.step:05}"
    yield summary_record(header, projector.summary(name, title, side, table, labels, sprite), name)


def _labels(metadata: Any, column_names: Any, count: int) -> bytes:
    """The projector's table of labels, as TSV."""
    if len(items := drain(_plain(metadata))) != count:
        raise Mismatch(f"got {len(items)} labels in metadata for {count} points. Give one each.")
    titles = [] if column_names is None else drain(column_names)
    rows = [_cells(item) if titles else [item] for item in items]
    if titles and (uneven := {*map(len, rows)} - {len(titles)}):
        raise Mismatch(
            f"metadata_header has {len(titles)} names, and a row of metadata {min(uneven)} values."
        )
    # The projector takes a first line for a header only if it has a tab, and skips blank lines.
    lines = ("\t".join(map(_cell, row)) for row in ([titles, *rows] if titles[1:] else rows))
    return "".join(f"{line}\n" for line in lines).encode()


def _plain(value: Any) -> Any:
    """An array or a tensor as Python's values, so that a label reads `3`, and not `tensor(3)`."""
    if is_tensor(value):
        return local_tensor(value).tolist()
    return value.tolist() if isinstance(value, np.ndarray) else value


def _cells(item: Any) -> list[Any]:
    return list(row) if isinstance(row := _plain(item), list | tuple) else [item]


def _cell(value: Any) -> str:
    text = printable(str(_plain(value)))
    return text if text.strip() else repr(text)


def _sprite(label_img: Any, count: int, notice: Notice) -> tuple[bytes, int]:
    """The pictures as one square PNG, and how wide each is."""
    pictures = to_array(label_img, "Pass label_img as an array or a tensor of numbers.")
    if pictures.ndim != 4 or len(pictures) != count:
        raise Mismatch(
            f"label_img has shape {pictures.shape}. Pass (N, C, H, W), with a picture "
            f"for each of the {count} points."
        )
    pictures = pixels.without_fourth_channel(pictures.transpose(0, 2, 3, 1))
    shape = pictures.shape[1:3]
    side, per_row = max(shape), math.ceil(math.sqrt(count))
    if (width := side * per_row) > _MAX_SPRITE_SIDE:
        raise Mismatch(
            f"label_img would make a sheet {width:,} pixels wide, over the projector's "
            f"{_MAX_SPRITE_SIDE:,}. Pass fewer or smaller pictures."
        )
    tiled = pixels.to_pixels(pictures, "NHWC", notice)
    cells = tiled.reshape(-1, shape[0], per_row, shape[1], tiled.shape[-1])
    # The projector draws each point as a square, so any other picture gets black bars.
    above, beside = ((spare // 2, spare - spare // 2) for spare in side - np.array(shape))
    sheet = np.pad(cells, ((0, per_row - len(cells)), above, (0, 0), beside, (0, 0)))
    return Picture(sheet.reshape(width, width, -1)).as_png(), side


# Charts of the Custom Scalars tab.


def custom_scalars(header: RecordHeader, notice: Notice, layout: Any) -> Iterator[Summary]:
    charts = {
        to_name(category): {to_name(title): _chart(chart) for title, chart in _items(by_title)}
        for category, by_title in _items(layout)
    }
    yield summary_record(header, layouts.summary(charts))


def _items(mapping: Any) -> Any:
    if not isinstance(mapping, Mapping):
        raise TypeError(f"got {describe(mapping)}. {_LAYOUT_FORM}")
    return mapping.items()


def _chart(chart: Any) -> tuple[bool, list[str]]:
    if isinstance(chart, str | Mapping) or len(chart) < 2:
        raise ValueError(f"a chart is {describe(chart)}. {_LAYOUT_FORM}")
    is_margin = str(chart[0]).lower() == "margin"
    tags = list(map(to_name, [chart[1]] if isinstance(chart[1], str) else chart[1]))
    if is_margin and len(tags) != 3:
        raise Mismatch(f"a margin chart has {len(tags)} tags. Pass the value, lower and upper.")
    return is_margin, tags
