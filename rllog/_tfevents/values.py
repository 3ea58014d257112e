"""Records to TensorBoard's `Event` messages, and their values back."""

import json
import re
import struct
from functools import cache
from typing import Any

from .._media import dimensions
from .._media.gif import is_gif
from .._media.histogram import Binned
from .._support.nested import as_text, flatten
from .._support.process import load
from .framing import frame

HPARAMS_PREFIX = "_hparams_/"
HPARAMS_TABLE_TAG = HPARAMS_PREFIX + "session_start_info"
HPARAMS_TEXT_TAG = HPARAMS_PREFIX + "config"
LAYOUT_TAG = "custom_scalars__config__"
MIRROR = b"rllog, with the CSV record"
"""Marks a file whose points are in the store too."""

_TIME_FIELD = struct.Struct("<cd")
_FENCED = re.compile(r"(`{3,})\n(.*)\n\1", re.DOTALL)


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
        cell = data.session_start_info.hparams[key]
        if isinstance(value, bool):
            cell.bool_value = value
        elif isinstance(value, float) or (isinstance(value, int) and abs(value) <= 2**53):
            cell.number_value = value
        else:  # Lists and nulls get a column only as text.
            cell.string_value = as_text(value)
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
