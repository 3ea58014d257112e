"""Reading our CSV store, and an event file with one scalar in each event, as torch writes them."""

from time import perf_counter

import rllog

from .scalars import NAMES


def events(side: str, count: int) -> dict[str, float]:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    with rllog.set_adapter("tensorboard", "run", csv_copy=False) as run:
        for step in range(count):
            run.log_scalar(NAMES[step % 10], step / 7, step)
    start = perf_counter()
    if side == "rllog":
        stored = rllog.read_run(run.log_dir)
        found = sum(len(stored.scalars(name).values) for name in NAMES)
    else:
        accumulator = EventAccumulator(str(run.log_dir), size_guidance={"scalars": 0}).Reload()
        found = sum(len(accumulator.Scalars(name)) for name in NAMES)
    seconds = perf_counter() - start
    assert found == count
    return {"s": seconds}


def csv(side: str, count: int) -> dict[str, float]:
    """Both sides have imported their libraries before the clock starts."""
    import pandas

    with rllog.set_adapter("csv", "run") as run:
        for step in range(count):
            run.log_scalar(NAMES[step % 10], step / 7, step)
    read_run = rllog.read_run
    start = perf_counter()
    if side == "pandas":
        found = len(pandas.read_csv(run.log_dir / "scalars.csv"))
    else:
        stored = read_run(run.log_dir)
        found = sum(len(stored.scalars(name).values) for name in NAMES)
    seconds = perf_counter() - start
    assert found == count
    return {"s": seconds}
