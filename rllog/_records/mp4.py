"""MP4 through moviepy's ffmpeg writer. Its clip classes often drop the last frame."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._support.messages import WarnOnce, explain
from .._support.process import importing, opening_files, private_files, require
from .._support.scratch import ScratchFolder

_warn_once = WarnOnce()


def encode(frames: NDArray[np.uint8], fps: float) -> bytes | None:
    """The file's bytes, or None where the caller should fall back on GIF."""
    if find_spec("moviepy") is None:
        return None
    try:
        with _scratch_file() as path:
            _run_ffmpeg(frames, fps, path)
            return path.read_bytes()
    except Exception as error:
        _warn_once("mp4", f"rllog: could not make an MP4, so a GIF is stored ({explain(error)})")
        return None


@contextmanager
def _scratch_file() -> Iterator[Path]:
    # A TemporaryDirectory is removed as soon as the process, or a forked child, starts to exit.
    folder = ScratchFolder()
    try:
        folder.make()
        yield folder.path / "clip.mp4"
    finally:
        folder.remove()


def _run_ffmpeg(frames: NDArray[np.uint8], fps: float, path: Path) -> None:
    writer_class = _moviepy("moviepy.video.io.ffmpeg_writer").FFMPEG_VideoWriter
    _, height, width, _ = frames.shape
    # Players want yuv420p, which needs even sizes.
    padding = ((0, height % 2), (0, width % 2), (0, 0))
    with opening_files:
        writer = writer_class(
            str(path),
            (width + width % 2, height + height % 2),
            fps,
            preset="veryfast",
            ffmpeg_params=["-crf", "18", "-movflags", "+faststart"],
        )
        process = writer.proc
        # ffmpeg would never see the end of its input while a forked worker held this pipe.
        pipe = process.stdin.raw
        private_files.add(pipe)
    try:
        for frame in frames:
            process.stdin.write(
                np.pad(frame, padding, "edge") if height % 2 or width % 2 else frame
            )
    finally:
        with suppress(BrokenPipeError):
            process.stdin.close()
        private_files.discard(pipe)
        with process.stderr:
            complaint = process.stderr.read().decode(errors="replace").strip()
        process.wait()
    if process.returncode:
        raise RuntimeError(f"ffmpeg ended with status {process.returncode}: {complaint}")


def decode(data: bytes) -> tuple[NDArray[np.uint8], float]:
    ffmpeg = require("imageio_ffmpeg", "Reading an MP4", "video")
    with _scratch_file() as path:
        path.write_bytes(data)
        pixels = bytearray()
        try:
            reader = ffmpeg.read_frames(str(path))
            meta = next(reader)
            for frame in reader:
                pixels += frame
        except OSError as error:
            raise ValueError("the MP4 file is damaged") from error
    width, height = meta["size"]
    return np.frombuffer(pixels, np.uint8).reshape(-1, height, width, 3), meta["fps"]


def _moviepy(module: str) -> Any:
    # Left to itself, importing moviepy loads any .env file it finds into the user's environment.
    switch = "PYTHON_DOTENV_DISABLED"
    with importing:
        ours = module not in sys.modules and switch not in os.environ
        if ours:
            os.environ[switch] = "1"
        try:
            return require(module, "Writing an MP4", "video")
        finally:
            if ours:
                del os.environ[switch]
