"""The arguments of `add_embedding` to a record."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson

from .._inputs import pixels
from .._inputs.pixels import Notice
from .._records.kinds import Summary
from .._records.media import Picture
from .._support.arrays import drain, is_tensor
from .._support.nested import printable
from .._tfevents import projector
from .arrays import finite, numbers
from .base import Head, summary_record
from .errors import Mismatch

_MAX_SPRITE_SIDE = 8192  # The projector's own limit.


def embedding(
    head: Head, notice: Notice, mat: Any, metadata: Any, header: Any, label_img: Any
) -> Iterator[Summary]:
    vectors = numbers(mat, "mat")
    if vectors.ndim != 2 or not vectors.size:
        raise Mismatch(f"mat has shape {vectors.shape}. Pass (N, D), with a row for each point.")
    rows = orjson.dumps(finite(vectors, notice), option=orjson.OPT_SERIALIZE_NUMPY)[2:-2]
    table = rows.replace(b"],[", b"\n").replace(b",", b"\t") + b"\n"
    labels = b"" if metadata is None else _labels(metadata, header, len(vectors))
    sprite, side = (b"", 0) if label_img is None else _sprite(label_img, len(vectors), notice)
    name, title = f"{head[0]}/embedding", f"{head[0]}:{head[1]:05}"
    yield summary_record(head, projector.summary(name, title, side, table, labels, sprite), name)


def _labels(metadata: Any, header: Any, count: int) -> bytes:
    if len(items := drain(_plain(metadata))) != count:
        raise Mismatch(f"got {len(items)} labels in metadata for {count} points. Give one each.")
    titles = [] if header is None else drain(header)
    rows = [_cells(item) if titles else [item] for item in items]
    if titles and (uneven := {*map(len, rows)} - {len(titles)}):
        raise Mismatch(
            f"metadata_header has {len(titles)} names, and a row of metadata {min(uneven)} values."
        )
    # The projector takes a first line for a header only if it has a tab, and skips blank lines.
    lines = ("\t".join(map(_cell, row)) for row in ([titles, *rows] if titles[1:] else rows))
    return "".join(f"{line}\n" for line in lines).encode()


def _plain(value: Any) -> Any:
    """So that a label reads `3`, and not `tensor(3)`."""
    return value.tolist() if is_tensor(value) or isinstance(value, np.ndarray) else value


def _cells(item: Any) -> list[Any]:
    return list(row) if isinstance(row := _plain(item), list | tuple) else [item]


def _cell(value: Any) -> str:
    text = printable(str(_plain(value)))
    return text if text.strip() else repr(text)


def _sprite(label_img: Any, count: int, notice: Notice) -> tuple[bytes, int]:
    """The pictures as one square PNG, and how wide each is."""
    shape = np.shape(label_img[0])
    if len(label_img) != count or len(shape) != 3:
        raise Mismatch(
            f"label_img has shape {(len(label_img), *shape)}. Pass (N, C, H, W), with a picture "
            f"for each of the {count} points."
        )
    side, per_row = max(shape[1:]), math.ceil(math.sqrt(count))
    if (width := side * per_row) > _MAX_SPRITE_SIDE:
        raise Mismatch(
            f"label_img would make a sheet {width:,} pixels wide, over the projector's "
            f"{_MAX_SPRITE_SIDE:,}. Pass fewer or smaller pictures."
        )
    tiled = pixels.to_pixels(label_img, "NCHW", notice)
    cells = tiled.reshape(-1, shape[1], per_row, shape[2], tiled.shape[-1])
    # The projector draws each point as a square, so any other picture gets black bars.
    above, beside = ((spare // 2, spare - spare // 2) for spare in side - np.array(shape[1:]))
    sheet = np.pad(cells, ((0, per_row - len(cells)), above, (0, 0), beside, (0, 0)))
    return Picture(sheet.reshape(width, width, -1)).as_png(), side
