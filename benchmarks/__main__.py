"""Runs each side of each comparison in turn, in fresh processes, and prints the medians."""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console

ROOT = Path(__file__).parent.parent
SIZES = ["usual", "ten times"]
# Name: what is measured, where, at what size, and the sides with rllog first.
COMPARISONS = {
    "dict": (
        "log_metrics, a dict of floats",
        "common_calls.dicts",
        100_000,
        ["rllog", "expman-rs", "torch"],
    ),
    "nested": (
        "log_metrics, a nested dict; expman-rs has a flat one",
        "common_calls.nested_dicts",
        100_000,
        ["rllog", "expman-rs"],
    ),
    "arrays": (
        "log_metrics, arrays of 1,000 steps",
        "common_calls.arrays",
        100_000,
        ["rllog", "torch"],
    ),
    "float": ("log_scalar, a float", "common_calls.floats", 30_000, ["rllog", "torch"]),
    "float32": ("add_scalar, np.float32", "common_calls.numpy_numbers", 30_000, ["rllog", "torch"]),
    "tensor": ("add_scalar, a 0-d tensor", "common_calls.tensors", 30_000, ["rllog", "torch"]),
    "array-of-one": (
        "add_scalar, an array of one element",
        "common_calls.arrays_of_one",
        30_000,
        ["rllog", "torch"],
    ),
    "open": (
        "Opening and closing one more empty run",
        "common_calls.empty_runs",
        100,
        ["rllog", "tensorboardX"],
    ),
    "tensorboard": (
        "TensorBoard, 10 names per step",
        "scalars.ten_names",
        100_000,
        ["rllog", "torch", "torch, max_queue=100000"],
    ),
    "one-name": ("TensorBoard, 1 name per step", "scalars.one_name", 50_000, ["rllog", "torch"]),
    "csv": ("CSV, 10 names per step", "scalars.ten_names", 200_000, ["rllog csv", "TorchRL csv"]),
    "workers": ("4 forked workers", "scalars.workers", 8_000, ["rllog", "TorchRL process"]),
    "call": ("The log_scalar call", "scalars.call", 200_000, ["rllog and a bare deque"]),
    "video": ("200 CartPole frames, 400x600", "media.video", 200, ["rllog", "tensorboardX"]),
    "histogram": ("Histogram of 1M floats", "media.histogram", 50, ["rllog", "torch"]),
    "visdom": (
        "10,000 points to Visdom",
        "visdom.points",
        10_000,
        ["rllog", "rllog, unthinned", "client"],
    ),
    "mute": (
        "20,000 calls, with a mute Visdom and without",
        "visdom.mute",
        20_000,
        ["mute", "none"],
    ),
    "trackers": (
        "The loop's time in our calls, 10 names per step",
        "trackers.in_the_loop",
        5_000,
        ["tensorboard", "wandb", "mlflow", "comet", "trackio"],
    ),
    "mlflow": (
        "MLflow over HTTP, 10 names per step",
        "trackers.mlflow_over_http",
        2_000,
        ["rllog", "log_metrics"],
    ),
    "start": ("Import, open, log once, close", "process.start", 1, ["rllog", "import torch's"]),
    "cartpole": (
        "CartPole, 3 scalars per step",
        "scalars.cartpole",
        30_000,
        ["rllog", "no logger", "torch"],
    ),
    "read": (
        "Reading 1M scalars of an event file",
        "reading.events",
        1_000_000,
        ["rllog", "rllog, again", "EventAccumulator"],
    ),
    "read-csv": (
        "Reading 1M scalars of our CSV",
        "reading.csv",
        1_000_000,
        ["rllog", "rllog with pyarrow", "rllog, again", "pandas"],
    ),
    "compare": ("compare, 10 runs of 50,000 steps", "analysis.compare", 50_000, ["rllog"]),
    "ls": ("rllog ls on 4 runs", "listing.ls", 1_000_000, ["1,000,000 rows each", "empty runs"]),
    "report": ("A report on 260 runs", "analysis.report", 260, ["rllog"]),
    "view": (
        "The first screen of charts, of 100 runs and 20 million points",
        "viewer.first_screen",
        100,
        ["rllog", "rllog, first time", "TensorBoard", "rllog, a tenth"],
    ),
    "1M": ("1M scalars", "scalars.ten_names", 1_000_000, ["rllog"]),
    "10M": ("10M scalars", "scalars.ten_names", 10_000_000, ["rllog"]),
    "flood": ("A flood of 40 videos of 72 MB", "media.flood", 40, ["rllog"]),
    "rewind": (
        "Resuming, and taking out 1,000 rows",
        "resuming.rewind",
        1000,
        ["20,000 rows", "10,000,000 rows"],
    ),
    "capture": (
        'What capture="all" adds to a training loop',
        "capture.training_loop",
        28,
        ["rllog"],
    ),
    "idle": ("64 idle runs", "resuming.idle", 64, ["rllog"]),
    "bucket": ("Uploads to a bucket", "buckets.uploads", 100, ["rllog", "tensorboardX"]),
    "bucket-call": ("The log_scalar call, to a bucket", "buckets.call", 2_000_000, ["rllog"]),
    "bucket-ls": ("rllog ls on 100 runs in a bucket", "buckets.ls", 100, ["rllog"]),
    "sigkill": ("What SIGKILL loses in a flood", "process.sigkill", 10, ["rllog"]),
    "resumes": ("The 20th resume, with its rewind", "growth.resumes", 20, SIZES),
    "rewinds": ("The 20th rewind of an open run", "growth.rewinds", 20, SIZES),
    "openings": ("The 20th SummaryWriter on one folder", "growth.openings", 20, SIZES),
    "configs": ("100 calls of log_hparams with new keys", "growth.configs", 100, SIZES),
    "texts": ("1,000 short texts", "growth.texts", 1000, SIZES),
    "long-run": ("Commands on a run of 300,000 scalars", "growth.long_run", 300_000, SIZES),
    "sweep": ("Commands on 25 runs", "growth.sweep", 25, SIZES),
}
# The shortest scatter most, and the longest would take an hour.
ROUNDS = {"start": 15, "dict": 9, "nested": 9} | dict.fromkeys(
    ("visdom", "report", "view", "10M", "flood", "rewind", "bucket", "long-run", "sweep"), 1
)
USUAL_ROUNDS = 3


def measure(function: str, side: str, size: int) -> dict[str, float]:
    module, name = function.split(".")
    source = (
        f"import json; from benchmarks.{module} import {name};"
        f"print(json.dumps({name}({side!r}, {size})))"
    )
    environment = {**os.environ, "PYTHONPATH": f"{ROOT}:{ROOT}/tests", "SDL_VIDEODRIVER": "dummy"}
    with tempfile.TemporaryDirectory() as folder:
        environment["RLLOG_CACHE"] = f"{folder}/.cache"
        command = [sys.executable, "-c", source]
        result = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True
        )
    if result.returncode:
        sys.exit(f"{function} failed for {side}:\n{result.stderr}")
    return json.loads(result.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {' '.join(COMPARISONS)}")
    parser.add_argument("--rounds", type=int, help=f"for most, {USUAL_ROUNDS} by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(COMPARISONS):
        parser.error(f"no such comparison: {', '.join(unknown)}")
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores")
    for name in arguments.names or COMPARISONS:
        title, function, size, sides = COMPARISONS[name]
        count = arguments.rounds or ROUNDS.get(name, USUAL_ROUNDS)
        with Console(stderr=True).status(title):
            rounds = [[measure(function, side, size) for side in sides] for _ in range(count)]
        medians = [
            {unit: statistics.median(result[unit] for result in results) for unit in results[0]}
            for results in zip(*rounds)
        ]
        print(f"\n{title} (median of {count})")
        for side, figures in zip(sides, medians):
            cells = [
                f"{value:,.3f} {unit}"
                + (f" ({value / medians[0][unit]:.2f}x)" if side != sides[0] else "")
                for unit, value in figures.items()
            ]
            print(f"  {side:26}{', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
