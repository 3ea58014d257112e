"""Clips and pictures. Each is encoded or decoded on demand, once for all backends."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._support.threads import long_task
from . import gif, mp4
from .gif import pillow

Pixels: TypeAlias = NDArray[np.uint8]

DEFAULT_FPS = 30


@contextmanager
def _decoding() -> Iterator[None]:
    """Pillow raises OSError for a damaged file, which would pass for an outage."""
    try:
        with long_task():
            yield
    except (OSError, EOFError, SyntaxError) as error:
        raise ValueError(f"the stored file is damaged ({error})") from error


class Clip:
    """`(T, H, W, 3)` frames, or the bytes of a GIF or MP4 file."""

    def __init__(self, source: Pixels | bytes, fps: float) -> None:
        self._decoded = None if isinstance(source, bytes) else (source, fps)
        self._stored = source if isinstance(source, bytes) else b""
        self._gif = self._stored if gif.is_gif(self._stored) else b""
        self._file = (self._stored, "gif" if self._gif else "mp4") if self._stored else None
        self._gif_lock, self._file_lock = threading.Lock(), threading.Lock()

    def decoded(self) -> tuple[Pixels, float]:
        """The frames and their rate."""
        with _decoding():
            form = gif if gif.is_gif(self._stored) else mp4
            self._decoded = decoded = self._decoded or form.decode(self._stored)
        return decoded

    def as_gif(self) -> bytes:
        with long_task(), self._gif_lock:
            self._gif = self._gif or gif.encode(*self.decoded())
            return self._gif

    def as_file(self) -> tuple[bytes, str]:
        """The bytes and the extension of an MP4 where one can be made, else of a GIF."""
        with long_task(), self._file_lock:
            if self._file is None:
                data = mp4.encode(*self.decoded())
                self._file = (data, "mp4") if data else (self.as_gif(), "gif")
            return self._file


class Picture:
    """`(H, W, 3)` pixels, or the bytes of an image file."""

    def __init__(self, source: Pixels | bytes) -> None:
        self._source = source
        self._png = source if isinstance(source, bytes) and source.startswith(b"\x89PNG") else b""
        self._lock = threading.Lock()

    def pixels(self) -> Pixels:
        if not isinstance(self._source, bytes):
            return self._source
        with _decoding(), pillow().open(io.BytesIO(self._source)) as image:
            return np.array(image.convert("RGB"))

    def as_png(self) -> bytes:
        with long_task(), self._lock:
            if not self._png:
                buffer = io.BytesIO()
                pillow().fromarray(self.pixels()).save(buffer, "PNG", compress_level=3)
                self._png = buffer.getvalue()
            return self._png


def dimensions(data: bytes) -> tuple[int, int]:
    """The width and height of a GIF or PNG."""
    with _decoding(), pillow().open(io.BytesIO(data)) as image:
        return image.width, image.height
