"""Which runs the page shows, and their groups and panels. These are the same for every metric."""

from dataclasses import dataclass, field
from typing import NamedTuple

from .._reading.contents import RunContents, SeriesBuilder
from .._reading.overview.keys import KnownKeys, select
from .._reading.stored_run import StoredRun
from .._store.annotations import EXCLUDE
from .._store.format import Status
from ..analysis._comparison import Comparison
from ..analysis._groups import Group
from .question import Question
from .sweep import Run, as_of_now

EACH_RUN = "(?P<run>.+)"
"""As a key to group by, it makes each run a group of its own."""
_STAND_IN = "stand-in"


class Choice(NamedTuple):
    """How a user has chosen and grouped runs, as by the flags of these names."""

    where: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    task: tuple[str, ...] | None = None
    """None for the keys that name a task, such as `env`."""
    pool: tuple[str, ...] = ()

    def changed_by(self, question: Question) -> "Choice":
        return Choice(
            question.texts("where", self.where),
            question.texts("by", self.by),
            question.texts("task") if "task" in question else self.task,
            question.texts("pool", self.pool),
        )


class Labelled(NamedTuple):
    """A group or a panel, with the names of its runs."""

    label: str
    runs: list[str]


@dataclass
class Grouping:
    """The groups of some runs."""

    by: tuple[str, ...] = ()
    task: tuple[str, ...] = ()
    """With `by`, what makes these groups when it is given to `rllog plot`."""
    keys: list[str] = field(default_factory=list)
    """What tells the groups apart: `by`, and the hparams that had to be added to it."""
    groups: list[Labelled] = field(default_factory=list)
    panels: list[Labelled] = field(default_factory=list)
    cells: list[list[str]] = field(default_factory=list)
    """The seeds of one group in one panel, which make one line."""


def chosen(runs: list[Run], where: tuple[str, ...]) -> list[Run]:
    """The runs that meet all conditions."""
    if not where:
        return runs
    by_overview = {as_of_now(run): run for run in runs}
    overviews = list(by_overview)
    return [by_overview[one] for one in select(overviews, where, KnownKeys(overviews))]


def group(runs: list[Run], choice: Choice) -> Grouping:
    """Group runs as a comparison does, without reading their points."""
    if all(EXCLUDE in run.overview.tags for run in runs):
        return Grouping(panels=[Labelled("", [])])
    stand_ins = {_stand_in(run, number): run.name for number, run in enumerate(runs)}

    def compare(by: tuple[str, ...], task: tuple[str, ...] | None) -> Comparison:
        return Comparison(
            list(stand_ins), _STAND_IN, by, task=task, pool=choice.pool, finds_tasks=task is None
        )

    # Nothing says that runs without hparams are seeds of one another.
    are_unknown = sum(not run.overview.config for run in runs) >= min(2, len(runs))
    by = choice.by or ((EACH_RUN,) if are_unknown else ())
    if (task := choice.task) is None:
        named = tuple(key for key in choice.by if key != EACH_RUN)
        task = () if are_unknown and not choice.by else tuple(compare(named, None).tasks[0].values)
    comparison = compare(by, task)

    def names(part: Group) -> list[str]:
        return [stand_ins[one] for index in part.members for one in comparison.runs[index].folders]

    return Grouping(
        by,
        task,
        list(comparison.methods[0].values),
        [Labelled(method.label or "all runs", names(method)) for method in comparison.methods],
        [Labelled(panel.label, names(panel)) for panel in comparison.tasks],
        list(map(names, comparison.cells)),
    )


def _stand_in(run: Run, number: int) -> StoredRun:
    """The run with one made-up point. It is no twin of another, as that depends on the metric."""
    own, point = run.overview, SeriesBuilder()
    point.extend([0], number)
    contents = RunContents(
        own.name, own.path, Status.UNKNOWN.value, own.hparams, {_STAND_IN: point}
    )
    contents.choices, contents.tags = own.choices, own.tags
    contents.attempt_starts = [] if own.started is None else [own.started]  # So it has its id.
    return StoredRun(contents)
