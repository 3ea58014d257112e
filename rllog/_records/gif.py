"""GIF, written frame by frame: Pillow's own writer merges equal frames and is five times slower."""

import io
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._support.process import importing, load

_LOOP_FOREVER = b"!\xff\x0bNETSCAPE2.0\x03\x01\x00\x00\x00"
_MAX_FPS = 50  # Browsers slow any shorter delay down to a tenth of a second.
_LEAVE_IN_PLACE = 1


def pillow() -> Any:
    """`PIL.Image`, with its file formats imported."""
    with importing:
        module = load("PIL.Image")
        module.preinit()
        return module


def is_gif(data: bytes) -> bool:
    return data.startswith(b"GIF8")


def encode(frames: NDArray[np.uint8], fps: float) -> bytes:
    image_module, plugin = pillow(), load("PIL.GifImagePlugin")
    _, height, width, _ = frames.shape
    parts = [b"GIF89a", struct.pack("<HHBBB", width, height, 0x70, 0, 0), _LOOP_FOREVER]
    # Delays are whole hundredths of a second. Rounding the running total keeps the rate.
    ends = np.round(np.arange(len(frames) + 1) * 100 / min(fps, _MAX_FPS))
    for index, delay in enumerate(np.diff(ends).astype(int).tolist()):
        rows, columns = slice(0, height), slice(0, width)
        if index:
            rows, columns = _changed_area(frames[index - 1], frames[index])
        parts += plugin.getdata(
            _with_palette(image_module, frames[index, rows, columns]),
            offset=(columns.start, rows.start),
            duration=10 * delay,
            disposal=_LEAVE_IN_PLACE,
            include_color_table=True,
        )
    return b"".join([*parts, b";"])


def _changed_area(before: NDArray[np.uint8], after: NDArray[np.uint8]) -> tuple[slice, slice]:
    changed = (before != after).reshape(len(after), -1)
    rows = np.flatnonzero(changed.any(axis=1)).tolist()
    if not rows:
        return slice(0, 1), slice(0, 1)
    columns = np.flatnonzero(changed[rows[0] : rows[-1] + 1].any(axis=0)) // 3
    return slice(rows[0], rows[-1] + 1), slice(int(columns[0]), int(columns[-1]) + 1)


def _with_palette(image_module: Any, pixels: NDArray[np.uint8]) -> Any:
    image = image_module.fromarray(pixels)
    colours = image.getcolors(256)
    if colours is None:
        return image.quantize(256, image_module.Quantize.FASTOCTREE)
    # Pillow's own mapping to a given palette shifts colours, white included.
    palette = sorted(red | green << 8 | blue << 16 for _, (red, green, blue) in colours)
    packed = np.frombuffer(image.tobytes("raw", "RGBX"), "<u4") & 0xFFFFFF
    indices = np.searchsorted(np.array(palette, np.uint32), packed).astype(np.uint8)
    indexed = image_module.frombytes("P", image.size, indices.tobytes())
    indexed.putpalette(b"".join(colour.to_bytes(3, "little") for colour in palette))
    return indexed


def decode(data: bytes) -> tuple[NDArray[np.uint8], float]:
    frames, milliseconds = [], 0
    with pillow().open(io.BytesIO(data)) as image:
        for index in range(image.n_frames):
            image.seek(index)
            frames.append(np.array(image.convert("RGB")))
            milliseconds += image.info.get("duration") or 100
    return np.stack(frames), 1000 * len(frames) / milliseconds
