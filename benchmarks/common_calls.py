"""The calls that training code makes most, with ten names a step.

Times are CPU time over all threads, from the first call until the files are closed.
"""

from collections.abc import Callable
from time import perf_counter, process_time
from typing import Any

import numpy as np

import rllog

from .common import FOLDER, check_scalars, open_logger
from .scalars import NAMES

# torch's writer is so slow that fewer steps do. What a step costs it does not depend on them.
_STEPS_FOR_TORCH = 3000


def _steps_and_values(side: str, steps: int) -> tuple[int, Any]:
    steps = _STEPS_FOR_TORCH if side == "torch" else steps
    return steps, np.random.default_rng(0).normal(size=(steps, len(NAMES)))


def _per_step(logger: Any, work: Callable[[], object], steps: int) -> dict[str, float]:
    start = process_time()
    work()
    logger.close()
    return {"µs a step": (process_time() - start) / steps * 1e6}


def _one_by_one(logger: Any, method: str, rows: list[list[Any]]) -> dict[str, float]:
    log = getattr(logger, method)

    def work() -> None:
        for step, row in enumerate(rows):
            for name, value in zip(NAMES, row):
                log(name, value, step)

    figures = _per_step(logger, work, len(rows))
    check_scalars(len(rows) * len(NAMES))
    return figures


def dicts(side: str, steps: int) -> dict[str, float]:
    steps, values = _steps_and_values(side, steps)
    if side == "torch":
        return _one_by_one(open_logger(side), "add_scalar", values.tolist())
    return _log_dicts(side, [dict(zip(NAMES, row)) for row in values.tolist()])


def nested_dicts(side: str, steps: int) -> dict[str, float]:
    """Ten numbers in four dicts, up to three deep. expman-rs gets them as one flat dict."""
    if side == "expman-rs":
        return dicts(side, steps)

    def tree(row: list[float]) -> dict[str, Any]:
        loss = dict(zip(("policy", "value", "entropy"), row[:3]))
        train = dict(zip(("approx_kl", "clip_fraction", "learning_rate"), row[3:6]))
        episode = dict(zip(("return", "length", "success"), row[6:9]))
        return {"train": {"loss": loss, **train}, "episode": episode, "steps_per_second": row[9]}

    return _log_dicts(side, [*map(tree, _steps_and_values(side, steps)[1].tolist())])


def _log_dicts(side: str, rows: list[dict[str, Any]]) -> dict[str, float]:
    logger = _open_expman() if side == "expman-rs" else open_logger(side)
    log = logger.log_vector if side == "expman-rs" else logger.log_metrics

    def work() -> None:
        for step, row in enumerate(rows):
            log(row, step)

    figures = _per_step(logger, work, len(rows))
    _check_expman(len(rows)) if side == "expman-rs" else check_scalars(len(rows) * len(NAMES))
    return figures


def _open_expman() -> Any:
    import expman

    quiet = {"redirect_console": False, "system_metrics_interval_secs": 0}
    return expman.Experiment("e", "r", capture_provenance=False, **quiet)


def _check_expman(steps: int) -> None:
    import expman

    rows = expman.read_metrics("experiments/e/r")
    found = sum(row[name] is not None for row in rows for name in NAMES)
    assert found == steps * len(NAMES), f"expman has {found} scalars"


def arrays(side: str, steps: int) -> dict[str, float]:
    """A thousand steps a call, as one `lax.scan` might return."""
    if side == "torch":
        return dicts(side, steps)
    steps, values = _steps_and_values(side, steps)
    run = open_logger(side)
    calls = [
        (dict(zip(NAMES, values[at].T.copy())), at)
        for at in np.split(np.arange(steps), steps // 1000)
    ]
    figures = _per_step(run, lambda: [run.log_metrics(*call) for call in calls], steps)
    check_scalars(values.size)
    return figures


def floats(side: str, steps: int) -> dict[str, float]:
    rows = _steps_and_values(side, steps)[1].tolist()
    return _one_by_one(open_logger(side), "add_scalar" if side == "torch" else "log_scalar", rows)


def _add_scalar(side: str, steps: int, make: Callable[[float], Any]) -> dict[str, float]:
    rows = [[*map(make, row)] for row in _steps_and_values(side, steps)[1].tolist()]
    writer = open_logger(side) if side == "torch" else rllog.SummaryWriter(FOLDER)
    return _one_by_one(writer, "add_scalar", rows)


def numpy_numbers(side: str, steps: int) -> dict[str, float]:
    return _add_scalar(side, steps, np.float32)


def tensors(side: str, steps: int) -> dict[str, float]:
    import torch

    return _add_scalar(side, steps, torch.tensor)


def arrays_of_one(side: str, steps: int) -> dict[str, float]:
    return _add_scalar(side, steps, lambda value: np.array([value], np.float32))


def empty_runs(side: str, count: int) -> dict[str, float]:
    """Wall time. The first run, which pays for the imports, is left out."""
    from tensorboardX import SummaryWriter

    def open_and_close(name: str) -> None:
        if side == "rllog":
            rllog.set_adapter("tensorboard", name).close()
        else:
            SummaryWriter(f"logs/{name}").close()

    open_and_close("first")
    start = perf_counter()
    for number in range(count):
        open_and_close(f"run{number}")
    seconds = perf_counter() - start
    assert len(rllog.read_runs("logs")) == count + 1
    return {"ms": seconds / count * 1e3}
