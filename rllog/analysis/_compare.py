"""One metric across runs: a centre and a band for each group."""

from typing import Any

import numpy as np

from .._support.messages import warn
from .._support.process import require
from ._arguments import Runs, Window, check_scalar, check_window, load_runs
from ._bands import check_statistics, summarise
from ._curves import Curve, align, rising_points, smoothed
from ._groups import Keys, column_name, key_values, split
from ._seeds import warn_unless_seeds

_COLUMNS = ("step", "center", "low", "high", "n")


def compare(
    runs: Runs,
    name: str,
    by: Keys = None,
    stat: str = "mean",
    band: str = "ci",
    *,
    smooth: Window = 1,
) -> Any:
    """Average one scalar over the runs of each group, such as the seeds of each learning rate.

    Args:
        runs: Runs, their paths, or a folder that holds them.
        name: The scalar to compare.
        by: What to group the runs by: an hparam such as "optimizer.lr", a regular expression over
            their names such as r"(?P<algo>[a-z]+)_", a function of the run, or a list of these.
            By default all runs form one group.
        stat: How runs are averaged: "mean", "median" or "iqm" (the mean of their middle half).
        band: How their spread is shown: "ci" (a seeded 95% bootstrap interval), "std" (one
            standard deviation, ddof 0), "sem" (one standard error) or "range" (lowest to highest).
        smooth: First give each run a moving average: over its last 10 points with 10, or over the
            last 5% of its steps with "5%".

    Returns:
        A DataFrame with a row per group and step: a column per `by` key, then `step`, `center`,
        the band's `low` and `high`, and `n`, the number of runs behind the row.

    A run counts only where it has a finite value. One that turns NaN or infinite is named in a
    warning, and in the frame's `attrs["diverged"]`.
    """
    pandas = require("pandas", "compare", "analysis")
    check_statistics(stat, band)
    check_window("smooth", smooth)
    every = load_runs(runs)
    check_scalar(every, name)
    if lacking := [run.name for run in every if name not in run.names]:
        warn(f"rllog: left out for lack of {name!r}: {', '.join(lacking)}.")
    chosen = [run for run in every if name in run.names]
    groups, frames = split(key_values(chosen, by)[0], len(chosen)), []
    raw = [rising_points(run, name) for run in chosen]
    for group in groups:
        points = [smoothed(raw[index], smooth) for index in group.members]
        steps, matrix = align([Curve(one.steps, one.values) for one in points])
        frame = pandas.DataFrame(dict(zip(_COLUMNS, (steps, *summarise(matrix, stat, band)))))
        for position, (key, value) in enumerate(group.values.items()):
            frame.insert(position, column_name(key, _COLUMNS), value)
        frames.append(frame)
    table = pandas.concat(frames, ignore_index=True)
    diverged = [run.name for run, one in zip(chosen, raw) if not np.isfinite(one.values).all()]
    table.attrs["diverged"] = diverged
    if diverged:
        warn(
            f"rllog: {name!r} is NaN or infinite in {', '.join(diverged)}. At those steps the "
            f"statistics cover only the other runs; see the column n."
        )
    warn_unless_seeds(chosen, groups)
    return table
