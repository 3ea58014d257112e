"""The arguments that the analysis functions share, checked."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import yaml

from .._config.files import check_yaml_size, read_config_text
from .._reading.stored_run import StoredRun, read_run, read_runs
from .._support.messages import UnknownName, choices, describe, plural
from ._stats.bands import BANDS, STATS

_T = TypeVar("_T")
Runs = str | os.PathLike[str] | StoredRun | Iterable[StoredRun | str | os.PathLike[str]]
Window = int | str
"""A count of points, or a share of a run's steps such as "10%"."""


def load_runs(runs: Runs) -> list[StoredRun]:
    given = read_runs(runs) if isinstance(runs, str | os.PathLike) else runs
    listed = [given] if isinstance(given, StoredRun) else given
    return check_some([run if isinstance(run, StoredRun) else read_run(run) for run in listed])


def read_as_texts(path: Path) -> Any:
    """A YAML or JSON file with all values as text, so a task "no" or "1.10" keeps its name."""
    text = read_config_text(path)
    if path.suffix.lower() == ".json":
        text = text.replace("\t", " ")  # JSON may be indented with tabs, and YAML not.
    check_yaml_size(text)
    return yaml.load(text, yaml.BaseLoader)


def check_some(runs: list[_T]) -> list[_T]:
    if not runs:
        raise ValueError("There are no runs. Pass runs, their paths, or a folder that holds them.")
    return runs


def check_scalar(runs: list[StoredRun], name: str) -> None:
    known = {other for run in runs for other in run.names}
    if name not in known:
        raise UnknownName(f"No run has the scalar {name!r}. {choices(name, known)}")


def check_choice(option: str, value: str, known: Collection[str]) -> None:
    if value not in known:
        raise ValueError(f"{option} is {describe(value)}. {choices(value, known)}")


def check_statistics(stat: str, band: str) -> None:
    check_choice("stat", stat, STATS)
    check_choice("band", band, BANDS)


def check_window(option: str, window: Window) -> None:
    if isinstance(window, str):
        valid = bool(re.fullmatch(r"\d*\.?\d+%", window)) and 0 < percent(window) <= 100
    else:
        valid = isinstance(window, int | np.integer) and window >= 1
    if not valid:
        raise ValueError(
            f"{option} is {describe(window)}. Pass a count of points, from 1, or a share of the "
            f"run's steps, such as '10%'."
        )


def percent(window: str) -> float:
    return float(window[:-1])


def window_text(window: Window) -> str:
    return f"{window} of the steps" if isinstance(window, str) else plural(window, "point")
