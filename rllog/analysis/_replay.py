"""A stored run into any backend, with its original steps and times."""

import time
from collections.abc import Iterator

import numpy as np

from .._records.histogram import Binned
from .._records.kinds import Histogram, Hparams, Record, Scalars
from .._store.reading import media_class
from .._support.messages import explain, warn
from ._data import StoredRun

_BLOCK = 4096


def count_records(run: StoredRun) -> int:
    points = sum(len(run.scalars(name).steps) for name in run.names)
    return bool(run.hparams) + points + len(run.histograms()) + len(run._media)


def stored_records(run: StoredRun) -> Iterator[Record]:
    now = time.time()
    if run.hparams:
        yield Hparams(run.hparams, now)
    for name in run.names:
        steps, values, times = run.scalars(name)
        times[np.isnan(times)] = now
        for start in range(0, len(steps), _BLOCK):
            at = slice(start, start + _BLOCK)
            yield Scalars([name] * len(steps[at]), steps[at], values[at], times[at])
    for one in run.histograms():
        binned = Binned(*(getattr(one, field) for field in Binned._fields))
        yield Histogram(one.name, one.step, one.wall_time, binned)
    for item in run._media:
        head = item.name, item.step, item.wall_time
        try:
            form = "md" if item._markdown else ""
            yield media_class(item.kind)._from_file(*head, item.read_bytes(), form)
        except (OSError, ValueError) as error:
            warn(f"rllog: left out the {item.kind} {item.name!r} ({explain(error)}).")
