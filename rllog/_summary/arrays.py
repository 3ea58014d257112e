"""The arguments of the calls for audio, curves, meshes, tensors and raw histograms, to records."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._config.plain import to_config
from .._inputs import calls
from .._inputs.pixels import MAX_SIDE, Notice
from .._inputs.scalars import to_float, to_step
from .._records.gif import pillow
from .._records.histogram import Binned
from .._records.kinds import Histogram, Image, Summary
from .._support.arrays import is_tensor, to_array
from .._support.messages import describe
from .._support.nested import printable
from .._support.process import load
from .._tfevents import summaries, values
from .base import Head, summary_record
from .errors import Mismatch

MAX_VALUES = 50_000_000  # As text or as complex numbers, they still fit in a message of 2 GiB.
_MAX_THRESHOLDS = 100_000
_MAX_SAMPLE_RATE = 10_000_000
_FULL_SCALE = 2**15 - 1


def numbers(value: Any, what: str) -> NDArray[Any]:
    return _within_limit(to_array(value, f"Pass {what} as an array or a tensor of numbers."), what)


def _within_limit(array: NDArray[Any], what: str) -> NDArray[Any]:
    if array.size > MAX_VALUES:
        raise ValueError(f"{what} has {array.size:,} values, over {MAX_VALUES:,}. Log a part.")
    return array


def finite(array: NDArray[Any], notice: Notice) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        singles = np.ascontiguousarray(array, np.float32)
    if np.isfinite(singles).all():
        return singles
    notice("NaN and infinite values are stored as 0")
    return np.nan_to_num(singles, nan=0, posinf=0, neginf=0)


def tensor(head: Head, notice: Notice, value: Any) -> Iterator[Summary]:
    if is_tensor(value) and value.is_complex():
        value = value.numpy(force=True)
    is_complex = isinstance(value, np.ndarray) and value.dtype.name in ("complex64", "complex128")
    array = _within_limit(value, "tensor") if is_complex else numbers(value, "tensor")
    if array.dtype.kind == "f" and array.itemsize > 8:
        array = array.astype(np.float64)
    yield summary_record(head, summaries.tensor(head[0], array))


def audio(head: Head, notice: Notice, sound: Any, sample_rate: Any) -> Iterator[Summary]:
    given, rate = numbers(sound, "snd_tensor"), round(to_float(sample_rate))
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
        levels = finite(samples, notice)
        if np.abs(levels).max() > 1:
            notice("samples outside -1 to 1 are clipped")
        samples = np.rint(levels.clip(-1, 1) * _FULL_SCALE).astype(np.int16)
    yield summary_record(head, summaries.audio(head[0], samples, rate))


def pr_curve(
    head: Head, notice: Notice, labels: Any, predictions: Any, num_thresholds: Any, weights: Any
) -> Iterator[Summary]:
    truth, scores = numbers(labels, "labels").ravel(), numbers(predictions, "predictions").ravel()
    weight = numbers(1 if weights is None else weights, "weights").ravel().astype(np.float64)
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
    yield from pr_curve_raw(head, notice, [hits, false_alarms, rejections, misses, *rates])


def pr_curve_raw(head: Head, notice: Notice, six_rows: Sequence[Any]) -> Iterator[Summary]:
    rows = [numbers(row, "each of the counts and rates").ravel() for row in six_rows]
    if len(set(lengths := list(map(len, rows)))) > 1 or not lengths[0]:
        raise Mismatch(f"the six arrays have {lengths} values. Give each one per threshold.")
    yield summary_record(head, summaries.pr_curve(head[0], finite(np.stack(rows), notice)))


def mesh(
    head: Head, notice: Notice, vertices: Any, colors: Any, faces: Any, config: Any
) -> Iterator[Summary]:
    points = _triples(vertices, "vertices")
    parts: dict[str, NDArray[Any]] = {"VERTEX": finite(points, notice)}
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
        levels = finite(rgb, notice)
        if rgb.dtype.kind == "f" and 0 < levels.max() <= 1:
            notice("colors of 0-1 are scaled to 0-255")
            levels = levels * np.float32(255)
        parts["COLOR"] = np.rint(levels.clip(0, 255)).astype(np.uint8)
    options = json.dumps({} if config is None else to_config(config)[0], sort_keys=True)
    for tag, data in summaries.mesh(head[0], parts, options).items():
        yield summary_record(head, data, tag)


def _triples(value: Any, what: str) -> NDArray[Any]:
    array = numbers(value, what)
    if array.ndim not in (2, 3) or array.shape[-1] != 3 or not array.size:
        raise Mismatch(f"{what} has shape {array.shape}. Pass (B, N, 3) or (N, 3).")
    return array if array.ndim == 3 else array[None]


def histogram_raw(
    head: Head, notice: Notice, moments: Sequence[Any], limits: Any, counts: Any
) -> Iterator[Histogram]:
    low, high, total, squares = map(to_float, moments)
    edges = numbers(limits, "bucket_limits").ravel().astype(np.float64)
    buckets = numbers(counts, "bucket_counts").ravel().astype(np.float64)
    if len(edges) != len(buckets):
        raise Mismatch(
            f"got {len(edges)} bucket_limits and {len(buckets)} bucket_counts. Give each bucket "
            f"its right edge."
        )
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
    yield from binned_histogram(head, notice, binned)


def binned_histogram(head: Head, notice: Notice, binned: Binned | None) -> Iterator[Histogram]:
    if binned:
        edges = binned.edges
        edges[0] = min(binned.min if edges[0] == -np.inf else edges[0], edges[1])
        edges[-1] = max(edges[-2:])
    if binned and np.isfinite([binned.min, binned.max, *binned.edges]).all():
        yield Histogram(*head, binned)
    else:
        notice("skipped, as it is empty or not finite")


def image_with_boxes(
    head: Head, notice: Notice, image: Any, layout: str, boxes: Any, labels: Any, rescale: Any
) -> Iterator[Image]:
    name, step, now = head
    picture = pillow().fromarray(calls.image(name, image, step, now, notice, layout).pixels)
    corners = numbers(boxes, "box_tensor").astype(np.float64)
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
    yield Image(*head, np.array(picture.resize(size, pillow().LANCZOS)))
