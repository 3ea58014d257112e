"""Having a backend drop what the store no longer has, after a rewind or a kill."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

from .._records.tally import SeriesKey
from .._store.format import Cut, Position
from .._store.store import StoreState
from .sender import Sender


def take_back(
    sender: Sender,
    position: Position,
    state: StoreState,
    reported: Mapping[SeriesKey, int] | None,
    *,
    unsure: bool,
    may_have_holes: bool,
) -> int | None:
    """Use the best way that the backend has, and move its position back to match.

    Args:
        reported: What the backend says that it holds.
        unsure: It may hold more than `position` says.
        may_have_holes: It may lack records in the middle, so that its counts prove little.

    Returns a step if the backend has dropped all that lies after it. Some of that is still in the
    store, and has to be sent again.
    """
    backend, end, had = sender.backend, state.tally, position.tally.counts
    cuts, held = state.cuts[position.rewinds_followed :], _held(position, reported)
    # `valid` is how far it agrees with the store. `kept` also counts what it has beyond that.
    valid, kept = held & end.counts, held.copy()
    for cut in cuts:
        for series, before in cut.before.items():
            unchanged, removed = cut.unchanged[series], cut.removed[series]
            # If records went from the middle, only a backend that had all is sure of its count.
            unsure |= unchanged < kept[series] < before and unchanged + removed < before
            valid[series] = min(valid[series], unchanged)
            kept[series] = max(min(kept[series], unchanged), kept[series] - removed)
    if may_have_holes:
        valid = Counter({s: n for s, n in valid.items() if n == held[s] == end.counts[s]})
    for series in had - held:  # Some of its files were deleted, and those need not be the last.
        valid[series] = 0
    changed, counts, refill_after = held - valid, kept & end.counts, None
    # Where the two count differently, there is no telling which record is which.
    uneven = changed if reported is None and position.has_refused else position.count_offsets
    shorter = {series: 0 if series in uneven else valid[series] for series in changed}
    wanted = Counter({**dict.fromkeys(end.counts, 0), **(reported or valid), **shorter})
    if any((changed, unsure, cuts)) and sender.ask(backend.keep_first, wanted):
        position.count_offsets = {
            s: n for s, n in position.count_offsets.items() if s not in changed
        }
        reported = sender.ask(backend.position)
        counts = +wanted if reported is None else _held(position, reported)
    elif backend.can_rewind and unsure:
        lowest = min(end.lowest_step, lowest_step(cuts))
        if lowest == math.inf or sender.rewind(int(lowest) - 1):
            counts, position.config_digest = Counter(), ""
    elif changed or (cuts and reported is None and backend.can_rewind):
        # If there was no rewind, it is ahead because a kill took the end of the store.
        step = int(lowest_step(cuts)) - 1 if cuts else min(end.last_steps.values(), default=-1)
        if sender.rewind(step) and backend.can_rewind:
            refill_after = step
        elif backend.is_batch_logger:
            _note_stale_steps(position, changed)
    position.tally.counts = counts
    return refill_after


def lowest_step(cuts: list[Cut]) -> float:
    return min((cut.lowest_step for cut in cuts if cut.lowest_step is not None), default=math.inf)


def _held(position: Position, reported: Mapping[SeriesKey, int] | None) -> Counter[SeriesKey]:
    """How many of the store's records the backend has had."""
    if reported is None:
        return +position.tally.counts
    if not any(reported.values()):  # It has nothing, or has forgotten it.
        position.count_offsets, position.config_digest = {}, ""
    held = Counter(reported)
    held.update(position.count_offsets)
    return +held


def _note_stale_steps(position: Position, changed: Iterable[SeriesKey]) -> None:
    stale, last_steps = position.stale_steps, position.tally.last_steps
    for series in last_steps.keys() & changed:
        stale[series] = max(last_steps[series], stale.get(series, last_steps[series]))
