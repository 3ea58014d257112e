"""The flags that choose runs, and reading those runs."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Argument, Option

from ._terminal import track

if TYPE_CHECKING:
    from .._reading.overview.keys import KnownKeys
    from .._reading.overview.survey import Overview
    from .._reading.stored_run import StoredRun

_T = TypeVar("_T")
Folder = Annotated[
    Path,
    Argument(
        metavar="DIR", help="A run, or a folder with runs below it. It may be a bucket's URL."
    ),
]
Where = Annotated[
    list[str] | None,
    Option(
        metavar="CONDITION",
        help="Take only runs that match, as in lr=0.01, seed=0,2, 'return:best>400' or "
        "'name=ppo*'. Repeatable.",
    ),
]
Step = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Which column of another tool's table holds the step."),
]


def read(
    folder: Path,
    where: list[str] | None,
    step: str | None = None,
    *,
    names: Collection[str] | None = None,
) -> list["StoredRun"]:
    """The runs that meet the conditions, with at least the scalars in `names`, or else all."""
    from .._reading.overview.keys import PACE, KnownKeys, metric_in, parse_condition
    from .._reading.overview.survey import Overview
    from .._reading.stored_run import read_found

    conditions = list(map(parse_condition, where or ()))
    keys = {
        "quiet" if key == "status" and "quiet" in value else key for key, _, value in conditions
    }
    # A run's step and pace come from all of its scalars.
    needs_all = names is None or not keys.isdisjoint(("step", *PACE))
    needed = None if needs_all else {*(names or ()), *keys, *map(metric_in, keys)}
    runs = read_found(folder, lambda found: track(found, "Reading"), step=step, names=needed)
    check_found(runs, folder)
    if not where:
        return runs
    overviews = {Overview.of(run._contents): run for run in runs}
    known = KnownKeys(list(overviews), (name for run in runs for name in run.names))
    return [overviews[overview] for overview in select_some(list(overviews), where, known)]


def select_some(runs: list["Overview"], where: list[str], known: "KnownKeys") -> list["Overview"]:
    """The runs that meet the conditions. Raises if none does."""
    from .._reading.overview.keys import select

    if not (chosen := select(runs, where, known)):
        raise ValueError(f"None of the {len(runs)} runs has {' and '.join(where)}.")
    return chosen


def check_found(runs: list[_T], folder: Path) -> list[_T]:
    if not runs:
        from .._bucket.places import shown

        raise FileNotFoundError(f"There is no readable run in or below {shown(folder)}.")
    return runs
