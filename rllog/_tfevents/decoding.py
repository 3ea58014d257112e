"""What a `Summary.Value` holds, in the forms of TensorFlow 1 and 2."""

from typing import Any

import numpy as np

from .._media.histogram import Binned
from .._support.process import load
from .values import hparams_plugin_data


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
