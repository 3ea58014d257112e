"""Checked arrays to the summaries that TensorBoard's plugins read. Each has one value."""

import io
import wave
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._support.process import load

_DTYPES = {"float16": "HALF", "float32": "FLOAT", "float64": "DOUBLE"}


def summary_class() -> Any:
    return load("tensorboard.compat.proto.summary_pb2").Summary


def serialize(tag: str, **fields: Any) -> bytes:
    return of_value({"tag": tag, **fields})


def of_value(value: Any) -> bytes:
    data: bytes = summary_class()(value=[value]).SerializeToString()
    return data


def only_value(data: bytes) -> Any:
    """Undo `of_value`."""
    try:
        (value,) = summary_class().FromString(data).value
    except (load("google.protobuf.message").DecodeError, ValueError):
        raise ValueError("the stored summary is damaged") from None
    return value


def plugin_of(value: Any) -> str:
    name: str = "audio" if value.HasField("audio") else value.metadata.plugin_data.plugin_name
    return name


def strings_fields(plugin: str, *strings: bytes) -> dict[str, Any]:
    shape = {"dim": [{"size": len(strings)}]} if len(strings) > 1 else {}
    tensor = {"dtype": "DT_STRING", "tensor_shape": shape, "string_val": strings}
    return {"metadata": _metadata(plugin), "tensor": tensor}


def tensor(tag: str, array: NDArray[Any]) -> bytes:
    return serialize(tag, metadata=_metadata("tensor"), tensor=_tensor(array))


def audio(tag: str, samples: NDArray[np.int16], rate: int) -> bytes:
    """`samples` has a row for each frame and a column for each channel."""
    frames, channels = samples.shape
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((channels, 2, rate, frames, "NONE", ""))
        sound.writeframes(samples.tobytes())
    form = {"sample_rate": rate, "num_channels": channels, "length_frames": frames}
    content = {"encoded_audio_string": file.getvalue(), "content_type": "audio/wav"}
    return serialize(tag, audio=form | content)


def pr_curve(tag: str, rows: NDArray[Any]) -> bytes:
    """The six rows are TP, FP, TN, FN, precision and recall, at each threshold."""
    data = load("tensorboard.plugins.pr_curve.plugin_data_pb2").PrCurvePluginData
    metadata = _metadata("pr_curves", data(num_thresholds=rows.shape[1]).SerializeToString())
    return serialize(tag, metadata=metadata, tensor=_tensor(rows.astype(np.float32)))


def mesh(name: str, parts: dict[str, NDArray[Any]], config: str) -> dict[str, bytes]:
    """A summary for each of the `parts` VERTEX, FACE and COLOR, by its tag."""
    data = load("tensorboard.plugins.mesh.plugin_data_pb2").MeshPluginData
    present = sum(1 << data.ContentType.Value(part) for part in parts)
    by_tag = {}
    for part, array in parts.items():
        content = data(
            name=name, content_type=part, components=present, shape=array.shape, json_config=config
        )
        metadata, tag = _metadata("mesh", content.SerializeToString()), f"{name}_{part}"
        by_tag[tag] = serialize(tag, metadata=metadata, tensor=_tensor(array))
    return by_tag


def _metadata(plugin: str, content: bytes = b"") -> dict[str, Any]:
    return {"plugin_data": {"plugin_name": plugin, "content": content}}


def _tensor(array: NDArray[Any]) -> dict[str, Any]:
    dtype = array.dtype
    return {
        "dtype": "DT_" + _DTYPES.get(dtype.name, dtype.name.upper()),
        "tensor_shape": {"dim": [{"size": size} for size in array.shape]},
        "tensor_content": array.astype(dtype.newbyteorder("<"), copy=False).tobytes(),
    }
