"""The records that a sender has in hand, and the choice of one to try ahead of a failing one."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from .._records.kinds import Record, Scalars
from .._records.tally import SeriesKey
from .errors import ErrorKind

_MAX_PARCELS, _MAX_BYTES = 1000, 32 * 1024**2

OnDone = Callable[[Record, int], None]
"""Is told of each part that is dealt with, and how many of its records were refused."""
Later = Callable[[], Iterator[tuple[Record, OnDone]]]
"""Gives the records that come next. Whoever takes one from it has to send it."""


@dataclass(slots=True, eq=False)
class Parcel:
    """What one call hands to the backend, and how that has gone so far."""

    record: Record
    on_done: OnDone
    failing_since: float | None = None
    failure: ErrorKind | None = None
    """How it failed when it was tried alone."""
    strikes: int | None = None
    """How often it has failed again since the backend took a later record. None until then."""
    is_taken: bool = False
    """The backend has it, and it is counted once those before it are."""

    @property
    def series(self) -> Iterable[SeriesKey]:
        return self.record._tally.counts or [(self.record.kind, "")]


class Outbox:
    """Parcels in the order of logging. It reads ahead only when the first one keeps failing."""

    def __init__(self, record: Record, on_done: OnDone, limit: int, later: Later) -> None:
        """`limit` is the most points that a parcel may have."""
        self._limit, self._later = limit, later
        self.parcels = deque([Parcel(part, on_done) for part in record._parts(limit)])

    def halve_first(self) -> None:
        self._split(0, (self.parcels[0].record._count + 1) // 2)

    def isolate(self, index: int, offset: int = 0) -> Parcel:
        """Give one point of a parcel a parcel of its own."""
        if offset:
            self._split(index, offset)
            index += 1
        self._split(index, 1)
        return self.parcels[index]

    def _split(self, index: int, at: int) -> None:
        parcel = self.parcels[index]
        if at < (record := parcel.record)._count:
            self.parcels.insert(index + 1, replace(parcel, record=record._slice(at)))
            parcel.record = record._slice(0, at)

    def next_to_try(self, keeps_order: bool) -> Parcel | None:
        """A later record that has not failed yet. With `keeps_order`, only the next of a series."""
        if parcel := self._next_of_another_series():
            return parcel
        for index, parcel in enumerate(islice(self.parcels, 0 if keeps_order else _MAX_PARCELS)):
            # An earlier config that followed a later one would replace it.
            if not (parcel.failure or parcel.is_taken) and parcel.record._tally.counts:
                return self.isolate(index)
        return None

    def _next_of_another_series(self) -> Parcel | None:
        seen: set[SeriesKey] = set()
        later, index, size = self._later(), 0, 0
        while index < len(self.parcels) or (size < _MAX_BYTES and self._read_ahead(later)):
            parcel = self.parcels[index]
            record, new = parcel.record, [one for one in parcel.series if one not in seen]
            if new and not (parcel.failure or parcel.is_taken):
                offset = record.names.index(new[0][1]) if isinstance(record, Scalars) else 0
                return self.isolate(index, offset)
            seen.update(new)
            index, size = index + 1, size + record._nbytes
        return None

    def _read_ahead(self, later: Iterator[tuple[Record, OnDone]]) -> bool:
        while len(self.parcels) < _MAX_PARCELS and (found := next(later, None)):
            if parts := [Parcel(part, found[1]) for part in found[0]._parts(self._limit)]:
                self.parcels += parts
                return True
        return False

    def overtakes_its_series(self, parcel: Parcel) -> bool:
        earlier = islice(self.parcels, self.parcels.index(parcel))
        return any(series in other.series for other in earlier for series in parcel.series)

    def series_taken_early(self) -> set[SeriesKey]:
        return {series for parcel in self.parcels if parcel.is_taken for series in parcel.series}

    def note_backend_works(self) -> None:
        """It has taken a later record, so each further failure counts against those that failed."""
        for parcel in self.parcels:
            parcel.strikes = 0 if parcel.failure else None

    def forget_failures(self) -> None:
        for parcel in self.parcels:
            parcel.failure = parcel.strikes = None
