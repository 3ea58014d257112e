"""What a reader of the results must hear of the runs, and the sentences that say it."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from .._support.messages import plural, warn

LEFT_OUT, DIVERGED, STOPPED_EARLY = "left out", "diverged", "stopped early"
STILL_RUNNING, NOT_FINITE, SAME_SEED = "still running", "not always finite", "with a repeated seed"
JOINED, RESTARTED = "joined", "started again"
EXCLUDED, NEVER_REACHED = "excluded", "never reached the threshold"
ABSENT = (EXCLUDED, LEFT_OUT)
"""The kinds for which a run does not count."""
FAULTS = (DIVERGED, NEVER_REACHED, STOPPED_EARLY, STILL_RUNNING, NOT_FINITE, SAME_SEED)
"""The kinds for which a run counts, but not as a sound one would."""
_CONSEQUENCES = {
    EXCLUDED: "",
    LEFT_OUT: "",
    JOINED: " Folders with one id are one run.",
    RESTARTED: "",
    DIVERGED: " Such a run ranks last, and a mean over it has no value.",
    NEVER_REACHED: " Such a run ranks last, and a mean over it has no value.",
    STOPPED_EARLY: " Such a run counts as far as it got.",
    STILL_RUNNING: "",
    NOT_FINITE: "",
    SAME_SEED: " Their values differ, so each counts.",
}
_MOST_NAMES = 5


class Problem(NamedTuple):
    """Something about one run that a reader of the results should know."""

    run: str
    kind: str
    detail: str

    @property
    def text(self) -> str:
        return f"{self.kind} ({self.detail})"


def some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")


def sentences(problems: Iterable[Problem]) -> list[str]:
    """One for each kind of problem, with the names of its first few runs."""
    found: dict[str, list[str]] = {kind: [] for kind in _CONSEQUENCES}
    for run, kind, detail in problems:
        # A note on an excluded run was not written for a paper's caption.
        found[kind].append(run if kind == EXCLUDED else f"{run} ({detail})")
    return [
        f"{plural(len(runs), 'run')} {kind}: {some(runs)}.{_CONSEQUENCES[kind]}"
        for kind, runs in found.items()
        if runs
    ]


def counts(problems: Iterable[Problem]) -> list[str]:
    """The short form, for a figure."""
    found = Counter(problem.kind for problem in problems)
    return [f"{plural(found[kind], 'run')} {kind}" for kind in _CONSEQUENCES if found[kind]]


def as_clause(sentence: str) -> str:
    """Without its capital and its full stop, for a figure's note."""
    return sentence[0].lower() + sentence[1:-1]


def warn_of(notes: Iterable[str]) -> None:
    """For a DataFrame, which has its notes in `attrs` but does not print them."""
    for note in notes:
        warn(f"rllog: {note}")
