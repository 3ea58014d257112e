"""Having a backend drop what the store no longer has, in the best way that it offers."""

import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from .._disk.layout import ABANDONED
from .._records.tally import SeriesKey
from .._store.format import Cut, Position
from .._store.store import Store, StoreState
from .._store.tables import SCALAR_TABLE
from .sender import Sender


def take_back(
    sender: Sender,
    position: Position,
    store: Store,
    state: StoreState,
    reported: Mapping[SeriesKey, int] | None,
    *,
    unsure: bool,
    may_have_holes: bool,
) -> bool:
    """Move a backend and its position back, until it has just the first records of each series.

    Args:
        reported: What the backend says that it holds.
        unsure: It may hold more than `position` says.
        may_have_holes: It may lack records in the middle, so that its counts prove little.

    Returns whether the backend has dropped anything.
    """
    backend, end, had = sender.backend, state.tally, position.tally.counts
    cuts, held = state.cuts.since(position.rewinds_followed), _held(position, reported)
    valid, kept, is_certain = position.overlap(held, end.counts, state.cuts)
    unsure, surplus = unsure or not is_certain, held - valid
    for series in held - had:  # It was sent more than its position had noted by the kill.
        position.tally.last_steps.pop(series, None)
    if may_have_holes:
        valid = Counter({s: n for s, n in valid.items() if n == held[s] == end.counts[s]})
    for series in had - held:  # Some of its files were deleted, and those need not be the last.
        valid[series] = 0
    changed, counts, has_dropped = held - valid, kept, False
    # Where the two count differently, there is no telling which record is which.
    uneven = changed if reported is None and position.has_refused else position.count_offsets
    shorter = {s: 0 if s in uneven or s in position.shuffled else valid[s] for s in changed}
    wanted = Counter({**dict.fromkeys(end.counts, 0), **(reported or valid), **shorter})
    if reported is None and position.has_refused and unsure:
        wanted = Counter(dict.fromkeys(wanted, 0))
    if any((changed, unsure, cuts)) and sender.ask(backend.keep_first, wanted):
        position.count_offsets = {
            s: n for s, n in position.count_offsets.items() if s not in changed
        }
        reported = sender.ask(backend.position)
        counts, has_dropped = +wanted if reported is None else _held(position, reported), True
    elif backend.can_rewind and (unsure or changed or (cuts and reported is None)):
        step, left = _step_to_go_back_to(store, state, kept, cuts, position, unsure)
        if has_dropped := sender.rewind(step):
            counts = left
            position.config_digest = "" if unsure else position.config_digest
    elif surplus:
        # This only warns. Without a rewind, it is ahead because a kill took the end of the store.
        lowest, last = lowest_step(cuts), max(end.last_steps.values(), default=-1)
        sender.rewind(int(lowest) - 1 if lowest < math.inf else last)
    if backend.is_batch_logger and not has_dropped:
        _note_stale_steps(position, {s: held[s] for s in surplus}, store, cuts)
    position.go_back_to(counts)
    return has_dropped


def lowest_step(cuts: list[Cut]) -> float:
    return min((cut.lowest_step for cut in cuts if cut.lowest_step is not None), default=math.inf)


def _step_to_go_back_to(
    store: Store,
    state: StoreState,
    kept: Counter[SeriesKey],
    cuts: list[Cut],
    position: Position,
    unsure: bool,
) -> tuple[int, Counter[SeriesKey]]:
    """The step for a backend's `rewind`, and how many records of each series that leaves it.

    Those have to be each series' first, or no position could say what is still owed.
    """
    if cuts and not unsure:
        step, left = int(lowest_step(cuts)) - 1, kept.copy()
        for record in store.read(state.edition, {}, kept, step):
            left.subtract(record._tally.counts)
        rest = store.read(state.edition, left, kept)
        if all(record._tally.lowest_step > step for record in rest):
            return step, +left
    lowest = min(state.tally.lowest_step, position.tally.lowest_step, lowest_step(cuts), 0)
    return int(lowest) - 1, Counter()


def surplus_of_unknown_steps(
    position: Position, reported: Mapping[SeriesKey, int] | None
) -> Counter[SeriesKey]:
    """After `take_back`: the records that it could not drop, where only their number is known."""
    surplus = _held(position, reported) - position.tally.counts
    return Counter({s: n for s, n in surplus.items() if s not in position.tally.last_steps})


def _held(position: Position, reported: Mapping[SeriesKey, int] | None) -> Counter[SeriesKey]:
    """How many of the store's records the backend has had."""
    if reported is None:
        return +position.tally.counts
    if not any(reported.values()):  # It has nothing, or has forgotten it.
        position.count_offsets, position.config_digest = {}, ""
    held = Counter(reported)
    held.update(position.count_offsets)
    return +held


def _note_stale_steps(
    position: Position, held: Mapping[SeriesKey, int], store: Store, cuts: list[Cut]
) -> None:
    """`held` is how many records the backend keeps of each series that has lost some."""
    stale, last_steps = position.stale_steps, position.tally.last_steps
    if unknown := {series: count for series, count in held.items() if series not in last_steps}:
        last_steps |= _abandoned_steps(store.folder, cuts, unknown)
    for series in last_steps.keys() & held:
        stale[series] = max(last_steps[series], stale.get(series, last_steps[series]))


def _abandoned_steps(
    folder: Path, cuts: list[Cut], numbers: Mapping[SeriesKey, int]
) -> dict[SeriesKey, int]:
    """The step of each scalar's record with this number, from 1, if the first cut took it out."""
    steps: dict[SeriesKey, int] = {}
    for cut in cuts[:1]:
        passed = Counter(cut.unchanged)
        with suppress(OSError, ValueError):  # It may have been pruned, or edited.
            for _, _, fields in SCALAR_TABLE.rows(folder / ABANDONED / cut.destination):
                if fields:
                    passed[series := SCALAR_TABLE.series(fields)] += 1
                    if passed[series] == numbers.get(series):
                        steps[series] = int(fields[0])
    return steps
