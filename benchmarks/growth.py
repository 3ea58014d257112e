"""Each main job at its usual size and at ten times that, as CPU time."""

import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np

import rllog

from .common import FOLDER, check_scalars
from .scalars import NAMES

_LAST_TURNS = 10
_METRICS = dict.fromkeys(NAMES, 1.0)


def _scaled(side: str, usual: int) -> int:
    return usual if side == "usual" else 10 * usual


def _last_turn(turns: Iterator[None]) -> dict[str, float]:
    """What one more turn costs after all the others: the median of the last few."""
    costs, start = [], process_time()
    for _ in turns:
        costs.append((now := process_time()) - start)
        start = now
    return {"ms": 1e3 * statistics.median(costs[-_LAST_TURNS:])}


def _train_past_a_checkpoint(run: rllog.Run, turn: int) -> Any:
    """Logs 120 steps, and returns the state after 100 of them."""
    for step in range(100 * turn, 100 * turn + 120):
        run.log_metrics(_METRICS, step)
        if step % 100 == 99:
            state = run.state_dict()
    return state


def resumes(side: str, usual: int) -> dict[str, float]:
    def turns() -> Iterator[None]:
        state = None
        for turn in range(count):
            with rllog.set_adapter("tensorboard", "run", resume=True) as run:
                if state:
                    run.load_state_dict(state)
                state = _train_past_a_checkpoint(run, turn)
            yield

    count = _scaled(side, usual)
    figures = _last_turn(turns())
    assert rllog.read_run(FOLDER).scalars(NAMES[0]).steps.tolist() == [*range(100 * count + 20)]
    return figures


def rewinds(side: str, usual: int) -> dict[str, float]:
    def turns() -> Iterator[None]:
        with rllog.set_adapter("tensorboard", "run") as run:
            for turn in range(count):
                run.load_state_dict(_train_past_a_checkpoint(run, turn))
                yield

    count = _scaled(side, usual)
    figures = _last_turn(turns())
    assert rllog.read_run(FOLDER).scalars(NAMES[0]).steps.tolist() == [*range(100 * count)]
    return figures


def openings(side: str, usual: int) -> dict[str, float]:
    def turns() -> Iterator[None]:
        for step in range(count):
            with rllog.SummaryWriter(FOLDER) as writer:
                writer.add_scalar("return", step, step)
            yield

    count = _scaled(side, usual)
    figures = _last_turn(turns())
    assert rllog.read_run(FOLDER).scalars("return").steps.tolist() == [*range(count)]
    return figures


def _calls(count: int, call: Callable[[rllog.Run, int], None]) -> dict[str, float]:
    with rllog.set_adapter("tensorboard", "run") as run:
        start = process_time()
        for step in range(count):
            call(run, step)
            run.log_scalar("return", step, step)
    seconds = process_time() - start
    check_scalars(count)
    sizes = [path.stat().st_size for path in Path(FOLDER).rglob("*") if path.is_file()]
    return {"s": seconds, "kB": sum(sizes) / 1e3, "files": len(sizes)}


def configs(side: str, usual: int) -> dict[str, float]:
    count = _scaled(side, usual)
    figures = _calls(count, lambda run, step: run.log_hparams({f"task{step}": step}))
    assert len(rllog.read_run(FOLDER).hparams) == count
    return figures


def texts(side: str, usual: int) -> dict[str, float]:
    count = _scaled(side, usual)
    figures = _calls(count, lambda run, step: run.log_text("note", f"episode {step}", step))
    assert len(rllog.read_run(FOLDER).media()) == count
    return figures


def _write_run(name: str, steps: int, **hparams: int) -> None:
    random = np.random.default_rng(list(hparams.values()))
    with rllog.set_adapter("csv", name) as run:
        run.log_hparams(hparams)
        for part in np.array_split(np.arange(steps), max(1, steps // 1000)):
            run.log_metrics({name: random.random(len(part)) for name in NAMES}, part)


def _commands(**commands: str) -> dict[str, float]:
    """Each in a process of its own with an empty cache, so its imports count."""
    figures = {}
    for name, command in commands.items():
        child = subprocess.Popen(
            [sys.executable, "-m", "rllog", *command.split()],
            stdout=subprocess.DEVNULL,
            env=os.environ | {"RLLOG_CACHE": os.path.abspath(f".cache-{name}")},
        )
        _, status, usage = os.wait4(child.pid, 0)
        assert not status, command
        figures[f"s {name}"] = usage.ru_utime + usage.ru_stime
    return figures


def long_run(side: str, usual: int) -> dict[str, float]:
    _write_run("run", _scaled(side, usual) // len(NAMES), seed=0)
    return _commands(
        show=f"show {FOLDER}",
        plot=f"plot logs {NAMES[0]}",
        export="export logs -o all.csv",
        replay="replay logs --to tensorboard",
        sync="sync logs --to tensorboard",
    )


def sweep(side: str, usual: int) -> dict[str, float]:
    for number in range(_scaled(side, usual)):
        setting, seed = divmod(number, 5)
        _write_run(f"{setting}/{seed}", 1000, setting=setting, seed=seed)
    return _commands(
        ls="ls logs",
        rank=f"rank logs {NAMES[0]}",
        table=f"table logs {NAMES[0]}",
        report=f"report logs {NAMES[0]} -o paper",
    )
