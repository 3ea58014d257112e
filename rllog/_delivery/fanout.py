"""All the lanes of a run, and handing records to them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from .._inputs.drafts import Draft, Ledger, NameIds, Points
from .._records.kinds import Entry, Graph, Hparams, Record, Scalars
from .._records.tally import SeriesKey
from .._registry import Choice
from .._store.format import Status
from .._store.positions import note_kill
from .._store.store import Store, StoreState
from .._support.latch import Latch
from .._support.messages import explain, warn
from .._support.nested import unused
from .backend import BatchBackend
from .backlog import CatchUp, Job
from .lane import Lane, LaneSetup
from .waiting import give_up_on, local_failure, wait_for

_GATHER_UP_TO = 4096
_T = TypeVar("_T")


class Gate:
    """What a run hears of its drafts before they become records, on the pump's thread."""

    def before_records(self, kind: str, names: Iterable[str]) -> None:
        """Records of these series are about to be given their steps."""

    def holds_back(self, draft: Hparams | Graph) -> bool:
        """Whether the gate takes this draft, to dispatch it later or never."""
        return False

    def on_config(self, before: Hparams | None, after: Hparams) -> None:
        """The config has changed."""

    def check(self) -> None:
        """Called about once a second while records come."""


class Fanout:
    """Turns drafts into records, and gives each to every lane. Only the pump changes it."""

    def __init__(self, gate: Gate) -> None:
        self.gate = gate
        self.ledger = Ledger()
        self.lanes: tuple[Lane, ...] = ()
        """Replaced and never changed, so that any thread can loop over it."""
        self.store: Store | None = None
        self.store_lane: Lane | None = None
        self.stored: Counter[SeriesKey] = Counter()
        """How many records the store has, with those that its lane has yet to write.

        Without a store, how many this attempt has logged.
        """
        self.unusable = 0
        """How many drafts could not be made into records."""
        self.name_ids = NameIds()
        self._gathered: list[bytes] = []
        """Packed calls. They are sent as one block, since each block has a fixed cost."""

    def add(self, choice: Choice, exp_name: str, log_dir: Path, asked_for: bool) -> Lane:
        """Build a backend, in a lane that has yet to be started."""
        label = unused(choice.label, {lane.label for lane in self.lanes})
        self.lanes += (lane := Lane(label, choice, exp_name, log_dir, asked_for),)
        return lane

    def write_store_with(self, lane: Lane, store: Store) -> None:
        self.store, self.store_lane = store, lane

    def viewers(self) -> list[Lane]:
        """Every lane but the store's."""
        return [lane for lane in self.lanes if lane is not self.store_lane]

    def start_viewers(self, setup: LaneSetup) -> None:
        """Start each viewer from its own position."""
        twins: Counter[str] = Counter()
        if setup.catch_up and setup.opening.resume and setup.opening.after_interruption:
            note_kill(setup.run.folder, setup.catch_up.state)
        for lane in self.viewers():
            twins[identity := repr((type(lane.logger), dict(lane.backend.traits.destination)))] += 1
            file = lane.position_file(setup.run, twins[identity])
            if lane.backend.traits.catches_up:
                # Before anything is logged, so that `rllog sync` sends none of this attempt.
                with suppress(OSError):
                    file.acquire_for_job()
            lane.start(replace(setup, position_file=file))

    def remove(self, lane: Lane) -> None:
        self.lanes = tuple(other for other in self.lanes if other is not lane)
        lane.close(Status.FINISHED)

    def abandon(self) -> None:
        """End the lanes of a run that failed to open."""
        for lane in self.lanes:
            lane.close(Status.FINISHED)
        give_up_on(wait_for([(lane, lane.finished) for lane in self.lanes], 1.0))
        for lane in self.lanes:
            lane.release()
        self.lanes, self.store, self.store_lane = (), None, None

    def on_store_thread(self, work: Callable[[], _T]) -> _T:
        """Do something to the store between two of its lane's writes, and wait for the result."""
        assert self.store_lane
        done = self.store_lane.request(work)
        while not done.wait(0.5):
            if self.store_lane.finished.done:
                raise ValueError("The run is closed.")
        result: _T = done.result()
        return result

    def settle_store(self) -> None:
        """Wait until the store has written all that it was given, or raise."""
        assert self.store_lane
        if late := wait_for([(self.store_lane, self.store_lane.put_barrier(Latch()))], None):
            raise local_failure(late) or TimeoutError(f"{late[0].label} is not responding.")

    def go_on_from(
        self,
        counts: Counter[SeriesKey],
        last_steps: Mapping[SeriesKey, int],
        hparams: Hparams | None,
    ) -> None:
        """Have counts, steps and the config go on from what a folder holds."""
        self.stored = counts.copy()
        self.ledger = Ledger(last_steps, hparams, secrets=self.ledger.secrets)

    def note_new_store(self, state: StoreState) -> None:
        """The store has been begun again, and no viewer is to be brought back to its start."""
        self.stored = state.tally.counts.copy()
        self.catch_up(state, skips_history=True)

    def catch_up(self, state: StoreState, skips_history: bool = False) -> None:
        """Have every viewer bring its backend to this state of the store."""
        for lane in self.viewers():
            lane.put_job(Job(CatchUp(state, self.ledger.hparams, skips_history)))

    def dispatch(self, draft: Draft) -> None:
        """Small drafts of scalars wait for `send_gathered`."""
        if not isinstance(draft, Points) or len(self._gathered) >= _GATHER_UP_TO:
            self.send_gathered()
        try:
            if isinstance(draft, Points):
                self.gather(self.name_ids.pack(draft))
                return
            if isinstance(draft, Scalars | Entry):
                names = draft._labels if isinstance(draft, Scalars) else [draft.name]
                self.gate.before_records(draft.kind, names)
            elif isinstance(draft, Hparams | Graph) and self.gate.holds_back(draft):
                return
            before, record = self.ledger.hparams, self.ledger.complete(draft)
        except Exception as error:
            self.unusable += draft._count
            warn(f"rllog: a record of {draft.kind} is skipped and counted ({explain(error)}).")
            return
        self._put(record)
        if isinstance(record, Hparams):
            self.gate.on_config(before, record)

    def gather(self, packed_calls: Iterable[bytes]) -> None:
        self._gathered += packed_calls

    def send_gathered(self) -> None:
        calls, self._gathered = self._gathered, []
        if calls:
            block, is_duration = self.name_ids.unpack(calls)
            self.gate.before_records(block.kind, block._labels)
            self._put(self.ledger.number(block, is_duration))

    def _put(self, record: Record) -> None:
        # The store goes first: a lane that reads on from it counts on its having the record.
        if not self.store_lane or self.store_lane.put(record, None):
            self.stored.update(record._tally.counts)
        store = self.store if self._store_is_whole() else None
        for lane in self.viewers():
            lane.put(record, store)

    def _store_is_whole(self) -> bool:
        """Not if it has dropped records, or if an override may have changed them."""
        lane = self.store_lane
        return lane is not None and not lane.dropped and type(lane.backend) is BatchBackend

    def congested(self) -> bool:
        whole = self._store_is_whole()
        return any(lane.congested(whole and lane is not self.store_lane) for lane in self.lanes)
