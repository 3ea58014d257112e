"""Logging to SeaweedFS, in a network namespace that has only loopback."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter, perf_counter_ns
from typing import Any

from helpers import ROOT
from s3_server import BUCKET, Gateway, SeaweedFS, settings_for

import rllog

from .scalars import NAMES

_LOGS = f"s3://{BUCKET}/logs"
_STEPS_A_FLUSH = 30


def uploads(side: str, flushes: int) -> dict[str, float]:
    """The bytes that are uploaded, over those that the bucket has in the end."""
    return _cut_off("_uploads", side, flushes)


def call(side: str, count: int) -> dict[str, float]:
    """`log_scalar` of a run in a bucket that uploads every second, and of a local one."""
    return _cut_off("_call", count)


def ls(side: str, runs: int) -> dict[str, float]:
    """`rllog ls` on a machine that has never seen the runs."""
    return _cut_off("_ls", runs)


def _cut_off(function: str, *arguments: object) -> dict[str, float]:
    source = f"import json, {__name__} as this; print(json.dumps(this.{function}(*{arguments!r})))"
    namespace = [
        "unshare",
        "-rnpf",
        "--kill-child",
        sys.executable,
        ROOT / "tests/loopback_only.py",
    ]
    output = subprocess.run([*namespace, "-c", source], stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1])


@contextmanager
def _bucket() -> Iterator[tuple[Any, Any]]:
    Path("server").mkdir()
    with SeaweedFS(Path("server").absolute()) as server, Gateway(server.start()) as gateway:
        os.environ.update(settings_for(gateway.url), RLLOG_SPOOL="spool")
        yield server, gateway


def _uploads(side: str, flushes: int) -> dict[str, float]:
    from tensorboardX import SummaryWriter

    figures = {}
    with _bucket() as (server, gateway):
        for count in (flushes, 4 * flushes):
            gateway.requests.clear()
            url = f"{_LOGS}/{count}"
            with (rllog.SummaryWriter if side == "rllog" else SummaryWriter)(url) as writer:
                for step in range(count * _STEPS_A_FLUSH):
                    for name in NAMES:
                        writer.add_scalar(name, step / 7, step)
                    if (step + 1) % _STEPS_A_FLUSH == 0:
                        writer.flush()
            sent, size = sum(gateway.sizes("PUT")), sum(server.objects(url).values())
            assert len(rllog.read_run(url).scalars(NAMES[0]).steps) == count * _STEPS_A_FLUSH
            figures[f"MB in {count} flushes"] = sent / 1e6
            figures[f"times its size in {count}"] = sent / size
    return figures


def _call(count: int) -> dict[str, float]:
    """The two take turns in one process, as a machine's speed drifts between processes."""
    os.environ["RLLOG_UPLOAD_SECONDS"] = "1"
    with _bucket():
        runs = [rllog.set_adapter("tensorboard", "run", log_dir=place) for place in (_LOGS, "logs")]
        tens: list[list[int]] = [[], []]
        for first in range(0, count // len(NAMES), 100):
            for run, times in zip(runs, tens):
                for step in range(first, first + 100):
                    start = perf_counter_ns()
                    for name in NAMES:
                        run.log_scalar(name, 0.5, step)
                    times.append(perf_counter_ns() - start)
        for run in runs:
            run.close()
        assert len(rllog.read_run(f"{_LOGS}/run").scalars(NAMES[0]).steps) == count // len(NAMES)
    bucket, local = (statistics.median(times) / 10_000 for times in tens)
    return {"times the local call": bucket / local, "µs": bucket, "µs local": local}


def _ls(runs: int) -> dict[str, float]:
    with _bucket() as (_, gateway):
        for seed in range(runs):
            with rllog.set_adapter("tensorboard", f"seed{seed}", log_dir=_LOGS) as run:
                run.log_hparams({"seed": seed})
                for step in range(100):
                    run.log_metrics(dict.fromkeys(NAMES, step / 7), step)
        gateway.requests.clear()
        command = [
            sys.executable,
            "-c",
            "from rllog.cli import main; main()",
            "ls",
            _LOGS,
            "--json",
        ]
        start, elsewhere = perf_counter(), os.environ | {"RLLOG_SPOOL": "elsewhere"}
        output = subprocess.run(command, capture_output=True, check=True, env=elsewhere).stdout
        seconds, read = perf_counter() - start, gateway.sizes("GET")
    assert [run["step"] for run in json.loads(output)] == [99] * runs
    listings = len(gateway.sizes("LIST"))
    return {
        "s": seconds,
        "objects": len(read),
        "kB at most": max(read) / 1000,
        "listings": listings,
    }
