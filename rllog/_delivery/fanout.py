"""All the lanes of a run, and handing records to them."""

from collections import Counter
from collections.abc import Callable, Iterable

from .._inputs.drafts import Draft, Ledger, Points
from .._inputs.packing import NameIds
from .._records.kinds import Hparams, Record
from .._records.tally import SeriesKey
from .._store.store import Store
from .._support.messages import explain, warn
from .lane import Lane

_GATHER_UP_TO = 4096


class Fanout:
    """Turns drafts into records, and gives each to every lane. Only the pump changes it."""

    def __init__(self, on_config: Callable[[Hparams], None]) -> None:
        self.ledger = Ledger()
        self.lanes: tuple[Lane, ...] = ()
        """Replaced and never changed, so that any thread can loop over it."""
        self.store: Store | None = None
        self.store_lane: Lane | None = None
        self.stored: Counter[SeriesKey] = Counter()
        """How many records the store has, with those that its lane has yet to write."""
        self.unusable = 0
        """How many drafts could not be made into records."""
        self._on_config = on_config
        self.heads = NameIds()
        self._gathered: list[bytes] = []
        """Packed calls. They are sent as one block, since each block has a fixed cost."""

    def viewers(self) -> list[Lane]:
        """Every lane but the store's."""
        return [lane for lane in self.lanes if lane is not self.store_lane]

    def remove(self, lane: Lane) -> None:
        self.lanes = tuple(other for other in self.lanes if other is not lane)
        lane.put_end()

    def dispatch(self, draft: Draft) -> None:
        """Small drafts of scalars wait for `send_gathered`."""
        if not isinstance(draft, Points) or len(self._gathered) >= _GATHER_UP_TO:
            self.send_gathered()
        try:
            if isinstance(draft, Points):
                self.gather(self.heads.pack(draft))
                return
            record = self.ledger.complete(draft)
        except Exception as error:
            self.unusable += draft._count
            warn(f"rllog: a record of {draft.kind} is skipped and counted ({explain(error)}).")
            return
        self._put(record)
        if isinstance(record, Hparams):
            self._on_config(record)

    def gather(self, packed_calls: Iterable[bytes]) -> None:
        self._gathered += packed_calls

    def send_gathered(self) -> None:
        calls, self._gathered = self._gathered, []
        if calls:
            self._put(self.ledger.number(*self.heads.unpack(calls)))

    def _put(self, record: Record) -> None:
        # The store goes first: a lane that reads on from it counts on its having the record.
        if self.store_lane and self.store_lane.put(record, None):
            self.stored.update(record._tally.counts)
        store = self.store if self._store_is_whole() else None
        for lane in self.viewers():
            lane.put(record, store)

    def _store_is_whole(self) -> bool:
        """Not if it has dropped records, or if an override may have changed them."""
        lane = self.store_lane
        return lane is not None and not lane.dropped and lane.backend is lane.logger

    def congested(self) -> bool:
        whole = self._store_is_whole()
        return any(lane.congested(whole and lane is not self.store_lane) for lane in self.lanes)
