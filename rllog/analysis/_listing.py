"""`summary`: what `rllog ls` shows, as a DataFrame."""

import os
from collections.abc import Iterable
from typing import Any

from .._reading.overview.keys import BASICS, PACE, KnownKeys, fact
from .._reading.overview.listing import hparam_keys, labels, metric_keys
from .._reading.overview.survey import Overview, Survey
from .._support.process import require
from ._arguments import Runs, check_some, load_runs


def summary(runs: Runs, columns: str | Iterable[str] | None = None) -> Any:
    """List runs side by side as `rllog ls` does, in a DataFrame with a row per run.

    Args:
        runs: Runs, their paths, or a folder that holds them. A folder is quickest: rllog's own
            runs are then summed up from their indexes, without reading every point.
        columns: What to show after `name`, as with `rllog ls --columns`: hparams, metrics, any
            of the columns below, "return:best" (or last, lowest, highest, recent), or "eval/*".

    Returns:
        By default the columns are `name`, `status`, the last `step`, the hparams that differ
        between the runs, and the last value of every scalar, with returns and rewards first.
        Then come `progress` (0 to 1), `rate` (steps per second), `left` (seconds), `age` (seconds
        since the last record) and `quiet` (whether a running run has stopped logging).
    """
    pandas = require("pandas", "summary", "analysis")
    if isinstance(runs, str | os.PathLike):
        every = check_some(Survey(runs).look())
    else:
        every = [Overview.of(run._as_edited()) for run in load_runs(runs)]
    if columns is None:
        metrics = metric_keys(every, with_system=True)
        keys = [*map(fact, BASICS), *hparam_keys(every), *metrics, *map(fact, PACE)]
    else:
        chosen = KnownKeys(every).find_all([columns] if isinstance(columns, str) else columns)
        keys = list(dict.fromkeys([fact("name"), *chosen]))
    table = {}
    for label, key in zip(labels(keys), keys):
        is_real = key.kind == "metric" or key in map(fact, ("progress", "rate", "left", "age"))
        values = [key.value(run) for run in every]
        table[label] = pandas.Series(values, dtype=float if is_real else None)
    return pandas.DataFrame(table)
