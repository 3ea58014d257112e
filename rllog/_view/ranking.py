"""The settings of a sweep, best first, as `rllog rank` lists them."""

from typing import Any

from .._reading.stored_run import StoredRun
from .._support.nested import printable
from ..analysis._comparison import Comparison
from ..analysis._groups import value_text
from ..analysis._ranking import AT_END_HINT, rank_settings
from .grouping import Choice, Grouping
from .question import Question


def ranking(
    runs: list[StoredRun], metric: str, choice: Choice, grouping: Grouping, question: Question
) -> dict[str, Any]:
    comparison = Comparison(runs, metric, grouping.by, task=grouping.task, pool=choice.pool)
    ranked = rank_settings(
        comparison,
        score=question.text("score", "final"),
        at=question.text("at") or None,
        stat=question.text("stat", "mean"),
    )
    scores, sign = ranked.scores, 1 if ranked.scores.lower_is_better else -1
    badness = (sign * scores.ranked).tolist()
    return {
        "keys": list(map(printable, ranked.keys)),
        "rows": [
            {
                "values": [printable(value_text(value)) for value in one.values.values()],
                "center": one.center,
                "low": one.low,
                "high": one.high,
                "n": one.count,
                "scores": one.scores,
                "flagged": one.flagged,
                "runs": [
                    printable(scores.names[index])
                    for index in sorted(one.method.members, key=badness.__getitem__)
                ],
            }
            for one in ranked.standings
        ],
        "legend": ranked.legend,
        "notes": [note for note in ranked.notes if note != AT_END_HINT],  # It has a menu.
        "isCutShort": bool(scores.step_notes),
    }
