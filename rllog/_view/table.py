"""The table of runs: the columns of `rllog ls`, each cell with the value that it sorts by."""

from itertools import islice
from typing import Any

from .._reading.names import is_bookkeeping
from .._reading.overview.keys import Key, fact
from .._reading.overview.listing import (
    cell_text,
    hparam_keys,
    labels,
    metric_keys,
    telling_hparam_keys,
)
from .._reading.overview.survey import Overview
from .._store.format import Status
from .._support.nested import printable
from .sweep import Run, as_of_now

_METRICS, _HPARAMS_BEFORE_THEM, _MOST_HPARAMS = 4, 5, 40
_LARGEST = 1e308
"""JSON has no infinity."""


def run_table(runs: list[Run]) -> dict[str, Any]:
    overviews = list(map(as_of_now, runs))
    keys = _columns(overviews)
    return {
        "columns": [
            {"label": printable(label), "kind": key.kind} for key, label in zip(keys, labels(keys))
        ],
        "rows": [
            {
                "run": run.name,
                "status": overview.state,
                "cells": [_cell(key, overview) for key in keys],
                "tags": list(map(printable, overview.tags)),
            }
            for run, overview in zip(runs, overviews)
        ],
    }


def _columns(runs: list[Overview]) -> list[Key]:
    facts = ["progress", "step"]
    if any(run.status == Status.RUNNING for run in runs):
        facts += ["rate", "left", "age"]
    known = [key for key in map(fact, facts) if any(key.value(run) is not None for run in runs)]
    differing = (key for key in hparam_keys(runs) if not is_bookkeeping(key.name))
    hparams = list(dict.fromkeys([*telling_hparam_keys(runs), *differing]))[:_MOST_HPARAMS]
    common = (
        key for key in hparams if 2 * sum(key.value(run) is not None for run in runs) >= len(runs)
    )
    first = list(islice(common, _HPARAMS_BEFORE_THEM))
    later = [key for key in hparams if key not in first]
    return [*known, *first, *metric_keys(runs)[:_METRICS], *later]


def _cell(key: Key, run: Overview) -> tuple[str, float | str | None]:
    """Its text, and what it sorts by."""
    text, value = cell_text(key, run, short=True), key.value(run)
    if value is None or value != value:
        return text, None
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return text, float(min(max(value, -_LARGEST), _LARGEST)) if is_number else text
