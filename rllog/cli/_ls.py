"""`rllog ls`: which runs there are, and how each is doing."""

import json
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ._reading import Folder, Step, Where, check_found
from ._terminal import track

if TYPE_CHECKING:
    from ..analysis._keys import Key
    from ..analysis._overview import Overview

_KEY_HELP = (
    "Sort by name, status, step, progress, rate, left, age, an hparam or a metric. A metric means "
    "its last value, unless you add :best, :lowest, :highest or :recent."
)


def ls(
    folder: Folder,
    where: Where = None,
    sort: Annotated[str, Option(metavar="KEY", help=_KEY_HELP)] = "name",
    reverse: Annotated[bool, Option("--reverse", help="Put the largest first.")] = False,
    metric: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Show this metric in place of the usual ones. Repeatable."),
    ] = None,
    as_json: Annotated[
        bool, Option("--json", help="Print JSON, with all hparams and metrics.")
    ] = False,
    step: Step = None,
    columns: Annotated[
        list[str] | None,
        Option(
            metavar="KEY,...", help="Show only these columns, as in step,lr,return:best,'eval/*'."
        ),
    ] = None,
    watch: Annotated[
        bool, Option("--watch", help="Keep the list up to date until Ctrl-C.")
    ] = False,
) -> None:
    """List runs, and how each is doing.

    Each run gets one line, with its status, progress, hparams and main metrics.
    """
    from ..analysis._keys import parse_condition
    from ..analysis._survey import Survey
    from . import _ls_output as output

    for condition in where or ():
        parse_condition(condition)  # Before a long read, and a watch would wait for it in vain.
    survey, query = Survey(folder, step), Query(where or [], sort, reverse, metric or [], columns)
    if watch:
        output.watch(lambda: query.answer(check_found(survey.look(), folder)), as_json)
    else:
        runs = check_found(survey.look(lambda found: track(found, "Reading")), folder)
        output.show(query.answer(runs), as_json)


@dataclass
class Listing:
    """The runs to show, in order, and the keys that the user has named."""

    runs: list["Overview"]
    metrics: list["Key"]
    """Those of --metric."""
    columns: list["Key"] | None
    """Those of --columns."""
    criteria: list["Key"]
    """What the runs are sorted and chosen by."""

    def as_json(self, indent: int | None) -> str:
        return json.dumps([self._entry(run) for run in self.runs], indent=indent)

    def _entry(self, run: "Overview") -> dict[str, Any]:
        asked = [key for key in self.metrics + (self.columns or []) if key.kind == "metric"]
        if asked:
            metrics = {key.label: key.value(run) for key in asked if key.name in run.metrics}
        else:
            metrics = {name: levels.last for name, levels in run.metrics.items()}
        return {
            "name": run.name,
            "path": str(run.path),
            "status": run.status,
            "step": run.step,
            "hparams": run.hparams,
            "metrics": {name: _for_json(metrics[name]) for name in sorted(metrics)},
            "total_steps": run.total_steps,
            "progress": run.progress,
            "rate": run.rate,
            "left": run.left,
            "age": run.age,
            "quiet": run.quiet,
        }


@dataclass
class Query:
    """The flags that choose runs and columns."""

    where: list[str]
    sort: str
    reverse: bool
    metrics: list[str]
    columns: list[str] | None

    def answer(self, runs: list["Overview"]) -> Listing:
        from ..analysis._keys import KnownKeys, parse_condition, select, sort

        known = KnownKeys(runs)
        order = known.find(self.sort)
        return Listing(
            sort(select(runs, self.where, known), order, self.reverse),
            list(dict.fromkeys(map(known.find_metric, self.metrics))),
            known.find_all(self.columns) if self.columns else None,
            [order, *(known.find(parse_condition(one)[0]) for one in self.where)],
        )


def _for_json(value: float) -> float | str:
    return value if math.isfinite(value) else str(value)
