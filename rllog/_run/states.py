"""What `state_dict` returns, and the rewind that `load_state_dict` makes of it."""

from collections import Counter
from dataclasses import replace

from .._records.tally import Tally, is_sample
from .._store.format import LogState, RewindPlan


def plan_from_state(content: object, restarts: int) -> RewindPlan:
    state = LogState.from_json(content)
    if state.restarts == restarts:
        return RewindPlan(counts=state.counts)
    # It counts another folder's records: all that are here came later, or all earlier.
    return RewindPlan(counts={} if state.restarts < restarts else None)


def with_samples(plan: RewindPlan, stored: Tally) -> RewindPlan:
    """The plan, with the samples of `capture="system"` following the records that training logged.

    Samples are taken by the clock, so there are some after every state, and before `load_model`.
    They alone are no reason to rewind: if all else stays, their steps are right.
    """
    samples = {series: count for series, count in stored.counts.items() if is_sample(series)}
    if plan.counts is None or not samples:
        return plan
    others = replace(stored, counts=stored.counts - Counter(samples))
    if plan.keep_the_rest and plan.keeps_all(others):
        samples = dict.fromkeys(samples, 0)
    elif not (plan.keep_the_rest or plan.keeps_all(others)):
        return plan
    # On starting over, this attempt's go too: they have the step at which the last one stopped.
    return replace(plan, counts={**plan.counts, **samples})
