"""Records to TensorBoard's `Event` messages and tags, and their values back."""

import json
import re
import struct
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from .._records.gif import is_gif
from .._records.histogram import Binned
from .._records.media import dimensions
from .._records.tally import SeriesKey
from .._support.nested import as_text, flatten, unused
from .._support.process import load
from .framing import frame

HPARAMS_PREFIX = "_hparams_/"
HPARAMS_TABLE_TAG = HPARAMS_PREFIX + "session_start_info"
HPARAMS_TEXT_TAG = HPARAMS_PREFIX + "config"
HPARAMS_CHANGE_TAG = HPARAMS_PREFIX + "changes"
HPARAMS_TAGS = HPARAMS_TABLE_TAG, HPARAMS_TEXT_TAG, HPARAMS_CHANGE_TAG
LAYOUT_TAG = "custom_scalars__config__"
MIRROR = b"rllog, with the CSV record"
"""Marks a file whose points are in the store too."""

_TIME_FIELD = struct.Struct("<cd")
_FENCED = re.compile(r"(`{3,})\n(.*)\n\1", re.DOTALL)
_NO_NUMBER = None, "nan", "inf", "-inf"  # A config holds floats that are not finite as text.
# The HParams tab offers each text as JSON escapes it, and then finds no row that has this.
_FILTERABLE = str.maketrans({'"': "'", "\\": "/", **dict.fromkeys(map(chr, range(32)), " ")})


@cache
def event_class() -> Any:
    """Imported on first use: a run that logs only scalars starts sooner without protobuf."""
    return load("tensorboard.compat.proto.event_pb2").Event


def parse(payload: bytes) -> Any:
    """The event; an empty one if the payload is none."""
    try:
        return event_class().FromString(payload)
    except load("google.protobuf.message").DecodeError:
        return event_class()()


def version_event(wall_time: float, mirrors_store: bool) -> bytes:
    """A file's first event: its `file_version`, and its writer in `source_metadata`."""
    writer = bytes([0x52, len(MIRROR) + 2, 0x0A, len(MIRROR)]) + MIRROR if mirrors_store else b""
    return frame(_TIME_FIELD.pack(b"\x09", wall_time) + b"\x1a\x0dbrain.Event:2" + writer)


def event(wall_time: float, step: int = 0, **fields: Any) -> bytes:
    return frame(event_class()(wall_time=wall_time, step=step, **fields).SerializeToString())


def value_event(wall_time: float, step: int, tag: str, **fields: Any) -> bytes:
    return event(wall_time, step, summary={"value": [{"tag": tag, **fields}]})


def histogram_fields(binned: Binned) -> dict[str, Any]:
    low, high, total, squares, edges, counts = binned
    moments = {"min": low, "max": high, "num": sum(counts), "sum": total, "sum_squares": squares}
    # TensorBoard stores right edges. An empty first bucket keeps the leftmost one too.
    return {"histo": {**moments, "bucket_limit": edges, "bucket": [0, *counts]}}


def image_fields(data: bytes) -> dict[str, Any]:
    width, height = dimensions(data)
    size = {"width": width, "height": height, "colorspace": 3}
    return {"image": {**size, "encoded_image_string": data}}


def text_fields(text: str, markdown: bool) -> dict[str, Any]:
    if not markdown:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        text = f"{fence}\n{text}\n{fence}"
    return {
        "metadata": {"plugin_data": {"plugin_name": "text"}},
        "tensor": {"dtype": "DT_STRING", "tensor_shape": {}, "string_val": [text.encode()]},
    }


def unfence(text: str) -> tuple[str, bool]:
    """Undo `text_fields`: the text, and whether it is Markdown."""
    match = _FENCED.fullmatch(text)
    return (match[2], False) if match else (text, True)


def config_text_fields(config: dict[str, Any]) -> dict[str, Any]:
    return text_fields(json.dumps(config, indent=2, ensure_ascii=False), markdown=False)


def hparams_plugin_data() -> Any:
    return load("tensorboard.plugins.hparams.plugin_data_pb2").HParamsPluginData


def hparams_fields(config: dict[str, Any], wall_time: float) -> dict[str, Any]:
    """No `_hparams_/experiment` record goes with it: one would fix every other run's columns."""
    data = hparams_plugin_data()(version=0)
    data.session_start_info.start_time_secs = wall_time
    for key, value in flatten(config).items():
        # TensorBoard can't sort a column of numbers and text, but it can sort one with gaps.
        if value in _NO_NUMBER:
            continue
        cell = data.session_start_info.hparams[key]
        if isinstance(value, bool):
            cell.bool_value = value
        elif isinstance(value, float) or (isinstance(value, int) and abs(value) <= 2**53):
            cell.number_value = value
        else:  # Lists get a column only as text.
            cell.string_value = as_text(value).translate(_FILTERABLE)
    plugin = {"plugin_name": "hparams", "content": data.SerializeToString()}
    return {"metadata": {"plugin_data": plugin}}


def kind_of(value: Any) -> str | None:
    """A `Summary.Value`'s kind, if every backend knows it.

    None also for a tensor whose plugin only its tag's first event names.
    """
    field = value.WhichOneof("value")
    if field == "image":
        return "video" if is_gif(value.image.encoded_image_string) else "image"
    kinds = {"scalars": "scalar", "histograms": "histogram", "images": "image", "text": "text"}
    plain = {"simple_value": "scalar", "histo": "histogram"}
    return plain.get(field) or kinds.get(value.metadata.plugin_data.plugin_name)


def is_bare_number(value: Any) -> bool:
    unclaimed = value.HasField("tensor") and not value.metadata.plugin_data.plugin_name
    return unclaimed and not value.tensor.tensor_shape.dim and not value.tensor.string_val


def array(value: Any) -> Any:
    return load("tensorboard.util.tensor_util").make_ndarray(value.tensor)


def text(value: Any) -> str:
    return "\n".join(part.decode(errors="replace") for part in value.tensor.string_val)


def images(value: Any) -> list[bytes]:
    """TensorFlow 2 stores the width and the height, and then any number of images."""
    return (
        [value.image.encoded_image_string]
        if value.HasField("image")
        else value.tensor.string_val[2:]
    )


def table_hparams(value: Any) -> dict[str, Any]:
    data = hparams_plugin_data().FromString(value.metadata.plugin_data.content)
    cells = sorted(data.session_start_info.hparams.items())
    found = {key: getattr(cell, kind) for key, cell in cells if (kind := cell.WhichOneof("kind"))}
    # The table has only floats, so the seed 1 comes back as 1.0.
    whole = {key: int(v) for key, v in found.items() if isinstance(v, float) and v.is_integer()}
    return {k: v if isinstance(v, float | str | bool) else str(v) for k, v in found.items()} | whole


def bins(value: Any) -> Binned | None:
    """None if the histogram is empty."""
    if value.HasField("histo"):
        histo = value.histo
        moments = histo.min, histo.max, histo.sum, histo.sum_squares
        return from_right_edges(moments, list(histo.bucket_limit), list(histo.bucket))
    rows = array(value).astype(np.float64).reshape(-1, 3)
    if not rows[:, 2].any():
        return None
    # TensorFlow 2 stores only left edge, right edge and count, so the sums are estimates.
    middles, weights = rows[:, :2].mean(axis=1), rows[:, 2]
    edges = [*rows[:, 0].tolist(), float(rows[-1, 1])]
    sums = float(middles @ weights), float(middles**2 @ weights)
    return Binned(edges[0], edges[-1], *sums, edges, list(map(round, weights.tolist())))


def from_right_edges(
    moments: tuple[float, float, float, float], limits: list[float], buckets: list[float]
) -> Binned | None:
    """`moments` are the min, the max, the sum and the sum of squares."""
    edges, counts = limits.copy(), list(map(round, buckets))
    if not any(counts) or len(edges) != len(counts):
        return None
    if counts[0]:
        edges.insert(0, moments[0])
    else:
        del counts[0]
    if edges[-1] > 1e308:  # TensorFlow's last bucket is open-ended.
        edges[-1] = moments[1]
    return Binned(*moments, edges, counts)


def name_of(kind: str, tag: str) -> str:
    return re.sub(rf" \({kind}\)(_\d+)?\Z", "", tag)


class Tags:
    """Gives each series its tag: the name, or if another kind has that, `name (kind)`."""

    def __init__(self, in_use: Iterable[SeriesKey]) -> None:
        """`in_use` has the kinds and tags that earlier files have."""
        self._tags = {(kind, name_of(kind, tag)): tag for kind, tag in in_use}
        self._tags["summary", LAYOUT_TAG] = LAYOUT_TAG  # TensorBoard looks for no other.
        self._taken = {*self._tags.values(), *HPARAMS_TAGS}

    def of(self, kind: str, name: str) -> str:
        if (kind, name) not in self._tags:
            # A name that ends like a suffix gets one too, so that it reads back whole.
            plain = name not in self._taken and name_of(kind, name) == name
            self._tags[kind, name] = tag = (
                name if plain else unused(f"{name} ({kind})", self._taken)
            )
            self._taken.add(tag)
        return self._tags[kind, name]
