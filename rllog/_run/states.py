"""What `state_dict` returns, and the rewind that `load_state_dict` makes of it."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from .._convert.samples import is_sample
from .._convert.tally import Series, Tally, by_kind, by_series
from .._store.rewind import Plan
from .._support.errors import describe

_VERSION = 1


def as_state(counts: Counter[Series], restarts: int = 0) -> dict[str, Any]:
    """`restarts` is how often the run's folder has been taken away and begun again."""
    state: dict[str, Any] = {"version": _VERSION, "counts": by_kind(+counts)}
    return {**state, "restarts": restarts} if restarts else state


def plan_from_state(state: object, restarts: int) -> Plan:
    version = state.get("version") if isinstance(state, Mapping) else None
    if isinstance(version, int) and version > _VERSION:
        raise ValueError(f"This logger state has version {version}. Upgrade rllog to load it.")
    if isinstance(state, Mapping) and version == _VERSION:
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            counts = by_kind(by_series(state["counts"]))
            if (then := int(state.get("restarts", 0))) == restarts:
                return Plan(counts=counts)
            # It counts another folder's records: all that are here came later, or all earlier.
            return Plan(counts={} if then < restarts else None)
    raise ValueError(f"load_state_dict: got {describe(state)}. Pass what state_dict() returned.")


def with_samples(plan: Plan, stored: Tally) -> Plan:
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
    return replace(plan, counts=by_kind({**by_series(plan.counts), **samples}))
