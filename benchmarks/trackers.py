"""The trackers: W&B and Comet offline, Trackio on its database, and MLflow on a local server."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from time import perf_counter
from typing import Any

import conftest  # noqa: F401  It keeps the clients from calling home.
from servers import MLflow

import rllog

from .common import FOLDER, check_scalars
from .scalars import NAMES


def _rows(steps: int) -> Iterator[tuple[int, dict[str, float]]]:
    for step in range(steps):
        yield step, {name: step / 7 + index for index, name in enumerate(NAMES)}


def in_the_loop(side: str, steps: int) -> dict[str, float]:
    """Between calls the loop runs Python, so it also shows what the backend's thread takes."""
    os.environ["TRACKIO_DIR"] = str(Path("trackio").absolute())
    with ExitStack() as stack:
        server = stack.enter_context(MLflow(Path.cwd())).start() if side == "mlflow" else None
        options = {
            "wandb": {"offline": True},
            "comet": {"offline": True},
            "mlflow": {"tracking_uri": server and server.url},
        }
        run = rllog.set_adapter(side, "run", **options.get(side, {}))
        run.flush(timeout=120)  # The client is imported, and connected.
        in_calls, start = 0.0, perf_counter()
        for step, row in _rows(steps):
            sum(number * number for number in range(10_000))
            before = perf_counter()
            run.log_metrics(row, step)
            in_calls += perf_counter() - before
        in_loop = perf_counter() - start
        run.close()
        check_scalars(steps * len(NAMES))
        if side != "tensorboard":
            _check(side, _read_back(side, run, server), steps)
    return {"µs in the call": in_calls / steps * 1e6, "µs per step": in_loop / steps * 1e6}


def mlflow_over_http(side: str, steps: int) -> dict[str, float]:
    """From opening the run until it has ended. Neither side pays for importing the client."""
    import mlflow

    with MLflow(Path.cwd()) as server:
        mlflow.set_tracking_uri(server.start().url)
        mlflow.set_experiment("rllog")
        start = perf_counter()
        if side == "rllog":
            with rllog.set_adapter("mlflow", "run") as run:
                for step, row in _rows(steps):
                    run.log_metrics(row, step)
            run_id = run.adapters["mlflow"].run_id
        else:
            with mlflow.start_run() as own:
                for step, row in _rows(steps):
                    mlflow.log_metrics(row, step)
            run_id = own.info.run_id
        seconds = perf_counter() - start
        _check(side, _from_mlflow(server, run_id), steps)
    return {"µs per step": seconds / steps * 1e6}


def _from_mlflow(server: MLflow, run_id: str) -> list[Any]:
    return [[(p["step"], p["value"]) for p in server.points(run_id, name)] for name in NAMES]


def _read_back(side: str, run: Any, server: Any) -> list[Any]:
    """The points of each name."""
    if side == "mlflow":
        return _from_mlflow(server, run.adapters["mlflow"].run_id)
    if side == "trackio":
        with closing(sqlite3.connect("trackio/rllog.db")) as database:
            found = database.execute("SELECT step, metrics FROM metrics ORDER BY id")
            rows = [(step, json.loads(row)) for step, row in found]
        return [[(step, row[name]) for step, row in rows if name in row] for name in NAMES]
    from adapters.test_comet import CometFiles
    from wandb_files import WandbFiles

    return list(map((WandbFiles if side == "wandb" else CometFiles)(FOLDER).points, NAMES))


def _check(side: str, series: list[Any], steps: int) -> None:
    for name, points in zip(NAMES, series):
        logged = [(step, row[name]) for step, row in _rows(steps)]
        assert points == logged, f"{side} has {len(points)} points of {name}, not those logged"
