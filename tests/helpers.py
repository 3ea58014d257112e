"""Reading files back without rllog's own readers, and running scripts."""

import csv
import io
import json
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest
from google_crc32c import value as crc32c
from PIL import Image, ImageSequence
from tensorboard.compat.proto.event_pb2 import Event

from rllog import BatchLogger, Logger

ROOT = Path(__file__).parent.parent
WINDOWS = sys.platform == "win32"
KILLED = 9 if WINDOWS else -9
"""The exit status after `os.kill(pid, 9)`, which on Windows too ends a process at once."""


def died_of(number):
    """The exit status of a process that SIGINT or `signals.STOP` has ended."""
    return 0xC000013A if WINDOWS else -number


def needs_posix(what):
    return pytest.mark.skipif(WINDOWS, reason=f"Windows has no {what}")


needs_fork = needs_posix("fork")
START_METHODS = [
    pytest.param("fork", marks=needs_fork),
    "spawn",
    pytest.param("forkserver", marks=needs_fork),
]
needs_windows = pytest.mark.skipif(not WINDOWS, reason="only Windows has this")


def csv_rows(folder, file="scalars.csv"):
    csv.field_size_limit(1 << 26)
    with open(Path(folder, file), newline="", encoding="utf-8") as source:
        rows = list(csv.DictReader(source, strict=True))
    assert all(None not in row and None not in row.values() for row in rows), "a torn row"
    return [{**row, "name": row["name"].removeprefix("'")} for row in rows]


def csv_scalars(folder):
    series = {}
    for row in csv_rows(folder):
        series.setdefault(row["name"], []).append((int(row["step"]), float(row["value"])))
    return series


def events(folder):
    for path in sorted(Path(folder).glob("*tfevents*")):
        data, position = path.read_bytes(), 0
        while position < len(data):
            length = int.from_bytes(data[position : position + 8], "little")
            start = position + 12
            for begin, end in ((position, position + 8), (start, start + length)):
                crc = crc32c(data[begin:end])
                masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
                assert data[end : end + 4] == masked.to_bytes(4, "little"), "a torn record"
            yield Event.FromString(data[start : start + length])
            position = start + length + 4


def event_values(folder, field):
    series = {}
    for event in events(folder):
        for value in event.summary.value:
            if value.HasField(field):
                series.setdefault(value.tag, []).append((event.step, getattr(value, field)))
    return series


def event_scalars(folder):
    return event_values(folder, "simple_value")


def both_scalars(folder):
    """The points, which the record and the event files must agree on."""
    series = csv_scalars(folder)
    assert event_scalars(folder) == series
    return series


def read_json(folder, file="run.json"):
    return json.loads(Path(folder, file).read_text(encoding="utf-8"))


def read_output(attempt):
    path = Path(attempt, "output.log")
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""


def gif_frames(data):
    return np.stack(
        [frame.convert("RGB") for frame in ImageSequence.Iterator(Image.open(io.BytesIO(data)))]
    )


def video_frames(path):
    if path.suffix == ".gif":
        return gif_frames(path.read_bytes())
    import imageio_ffmpeg

    meta, *frames = imageio_ffmpeg.read_frames(str(path))
    return np.frombuffer(b"".join(frames), np.uint8).reshape(-1, *meta["size"][::-1], 3)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def script(source, name="script.py"):
    Path(name).write_text(textwrap.dedent(source), encoding="utf-8")
    if "from signals import" in source:
        shutil.copy(Path(__file__).with_name("signals.py"), Path(name).parent)
    return name


def python(*arguments, status=0, executable=sys.executable, timeout=200, **keywords):
    command = [executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **keywords)
    assert result.returncode == status, result.stdout[-3000:] + result.stderr[-3000:]
    return result


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


class FourMethods(Logger):
    """The least that a backend can be."""

    def __init__(self, exp_name, log_dir, colour="none"):
        super().__init__(exp_name, log_dir)
        self.colour, self.calls = colour, []

    def log_scalar(self, name, value, step=None):
        self.calls.append(("scalar", name, value, step))

    def log_video(self, name, video, step=None, **kwargs):
        self.calls.append(("video", name, video, step, kwargs))

    def log_hparams(self, cfg):
        self.calls.append(("hparams", cfg))

    def log_histogram(self, name, data, step=None, **kwargs):
        self.calls.append(("histogram", name, data, step, kwargs))


class Batches(BatchLogger):
    """Keeps what it is given in memory. It raises while it is `down`."""

    def __init__(self, exp_name, log_dir="logs"):
        super().__init__(exp_name, log_dir)
        self.points, self.others, self.sizes = {}, [], []
        self.config = self.run = self.status = None
        self.down = False

    def open(self, run):
        self.run = run

    def write(self, records):
        if self.down:
            raise ConnectionError("no route")
        for record in records:
            if record.kind == "scalar":
                self.sizes.append(len(record))
                for name, step, value, _ in record:
                    self.points.setdefault(name, []).append((step, value))
            elif record.kind == "hparams":
                self.config = record.config
            else:
                self.others.append((record.kind, record.name, record.step))

    def finish(self, status):
        self.status = status
