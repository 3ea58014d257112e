"""Reading our CSV store, and an event file with one scalar in each event, as torch writes them.

Times are CPU time. "Again" is a read after that of another process, which has filled the cache.
"""

import subprocess
import sys
from pathlib import Path
from time import process_time

import rllog

from .scalars import NAMES


def _read_elsewhere(folder: Path) -> None:
    source = f"import rllog; rllog.read_run({str(folder)!r})"
    subprocess.run([sys.executable, "-c", source], check=True)


def events(side: str, count: int) -> dict[str, float]:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    with rllog.set_adapter("tensorboard", "run", csv_copy=False) as run:
        for step in range(count):
            run.log_scalar(NAMES[step % 10], step / 7, step)
    if side == "rllog, again":
        _read_elsewhere(run.log_dir)
    read_run = rllog.read_run
    start = process_time()
    if side.startswith("rllog"):
        stored = read_run(run.log_dir)
        found = sum(len(stored.scalars(name).values) for name in NAMES)
    else:
        accumulator = EventAccumulator(str(run.log_dir), size_guidance={"scalars": 0}).Reload()
        found = sum(len(accumulator.Scalars(name)) for name in NAMES)
    seconds = process_time() - start
    assert found == count
    return {"s": seconds}


def csv(side: str, count: int) -> dict[str, float]:
    """All sides have imported their libraries before the clock starts."""
    import pandas
    import platformdirs  # noqa: F401
    import pyarrow.csv  # noqa: F401

    with rllog.set_adapter("csv", "run") as run:
        for step in range(count):
            run.log_scalar(NAMES[step % 10], step / 7, step)
    if side == "rllog, again":
        _read_elsewhere(run.log_dir)
    if side.startswith("rllog") and "pyarrow" not in side:
        sys.modules["pyarrow"] = None  # As on the base install.
    read_run = rllog.read_run
    start = process_time()
    if side == "pandas":
        found = len(pandas.read_csv(run.log_dir / "scalars.csv"))
    else:
        stored = read_run(run.log_dir)
        found = sum(len(stored.scalars(name).values) for name in NAMES)
    seconds = process_time() - start
    assert found == count
    return {"s": seconds}
