"""The store of what was added to a run afterwards, which any number of processes write in turns.

It is a store like the run's own, in `amendments/`. So the run's keeps its one writer and its
counts, and no rewind comes near these records.
"""

import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .._disk.layout import AMENDMENTS, BOOKKEEPING, SCALARS, event_files, info_path, read_hparams
from .._records.kinds import Graph, Hparams, Record
from .._records.tally import SeriesKey
from .._support.files import locked, read_json, remove, write_json
from .._support.nested import merge
from .._tfevents.values import name_of
from .._tfevents.writer import EventWriter
from .format import PassedOver, SavedPosition
from .positions import Shortfall, saved_positions
from .reading import Unreadable
from .store import Store

_LONGEST_TURN = 10.0
"""Seconds after which a turn is taken to be that of a killed process."""
_LOOK_EVERY = 0.005
_PASSED_OVER = f"{BOOKKEEPING}/passed-over.json"
_NAME_ONE_RUN = ("run_id", "run_name", "experiment_key")
"""The options by which a tracker is told to write to a run that it has already."""


def amendments_of(folder: Path) -> Path | None:
    """The folder of a run's amendments, if it has any. One with a run.json is a run of its own."""
    store = folder / AMENDMENTS
    return store if (store / SCALARS).is_file() and not info_path(store).exists() else None


def amended_config(run_folder: Path) -> dict[str, Any]:
    """The config that a run's amendments are sent with."""
    return merge(read_hparams(run_folder / AMENDMENTS), read_hparams(run_folder))


def options_for_amendments(options: Mapping[str, Any]) -> dict[str, Any]:
    """A backend's options, such that the amendments become a run beside the one that they amend."""
    return {name: value for name, value in options.items() if name not in _NAME_ONE_RUN}


def amendments_owed(run_folder: Path, backend: SavedPosition) -> Shortfall:
    """How one of a run's backends differs from the run's amendments."""
    if not (folder := amendments_of(run_folder)):
        return Shortfall(0, 0, 0)
    (store := Store(folder)).load()
    state, place = store.state(), options_for_amendments(backend.options)
    if backend.adapter == "tensorboard":  # It keeps no position here, and each turn fills it.
        return Shortfall((state.tally.counts - _in_events(_event_writer(folder))).total(), 0, 0)
    for saved in saved_positions(folder):
        if saved.adapter == backend.adapter and place.items() <= saved.options.items():
            return Shortfall.of(saved.position, state, {})
    return Shortfall(state.tally.counts.total(), 0, 0)


class AmendmentStore:
    """Adds records to a run's amendments, and to the event files that mirror them."""

    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / AMENDMENTS
        if info_path(self.folder).exists():
            raise FileExistsError(f"{self.folder} is a run of its own. Rename it first.")
        self._store: Store | None = None
        self._events: EventWriter | None = None
        self._events_as_left: dict[Path, int] = {}

    def add(self, record: Record, to_events: bool) -> None:
        """Write the record, or raise having written none of it."""
        with _taking_turn(self.folder):
            if isinstance(record, Graph):  # No store holds one.
                self._mirror(record)
                return
            if to_events:
                with suppress(OSError):
                    self._mirror()
            store, self._store = self._opened_store(), None  # A failure drops what it buffers.
            store.add(record)
            store.flush()
            self._store = store
            if to_events and self._events and not isinstance(record, Hparams):
                with suppress(OSError):  # The next turn, or `rllog sync`, takes it from the store.
                    self._append_events(self._events, [record])

    def fill_events(self) -> int:
        """Give the event files what they lack, and return how many records that was."""
        with _taking_turn(self.folder):
            return self._mirror()

    def last_step(self, kind: str, name: str) -> int | None:
        with _taking_turn(self.folder):
            return self._opened_store().last_step((kind, name))

    def finish(self) -> None:
        if self._store:
            with _taking_turn(self.folder):
                self._store.save_index()
                self._store.make_durable()

    def _opened_store(self) -> Store:
        if not self._store:
            (store := Store(self.folder)).open()
            self._store = store
        return self._store

    def _mirror(self, *more: Record) -> int:
        """Bring the event files level with the store, as after a kill between the two."""
        if not (events := self._events) or self._event_sizes() != self._events_as_left:
            events = _event_writer(self.folder)
            events.start_file(mirrors_store=True)
            events.continue_last_file()  # TensorBoard follows only the last file of a folder.
        store = self._opened_store()
        state, written = store.state(), _in_events(events)
        missing = list(store.read(state.edition, written, state.tally.counts))
        if gone := Counter((one.kind, one.name) for one in missing if isinstance(one, Unreadable)):
            passed_over = PassedOver(_passed_over(self.folder) + gone)
            write_json(self.folder / _PASSED_OVER, passed_over.to_json())
        readable = [record for record in missing if not isinstance(record, Unreadable)]
        self._append_events(events, [*readable, *more])
        return sum(record._count for record in readable)

    def _append_events(self, events: EventWriter, records: list[Record]) -> None:
        self._events = None
        for record in records:
            events.add(record)
        events.file.flush()
        self._events, self._events_as_left = events, self._event_sizes()

    def _event_sizes(self) -> dict[Path, int]:
        return {path: path.stat().st_size for path in event_files(self.folder)}


def _event_writer(folder: Path) -> EventWriter:
    return EventWriter(folder, lambda *_: None, lambda *_: None)


def _in_events(events: EventWriter) -> Counter[SeriesKey]:
    """How many records of each series the event files are done with."""
    counts = events.events.tally(only_mirrors=True).counts
    written = Counter({(kind, name_of(kind, tag)): n for (kind, tag), n in counts.items()})
    return written + _passed_over(events.events.folder)


def _passed_over(folder: Path) -> Counter[SeriesKey]:
    return Counter(PassedOver.from_json(read_json(folder / _PASSED_OVER)).counts)


@contextmanager
def _taking_turn(folder: Path) -> Iterator[None]:
    """Keep out other writers, also where locks are missing or local to a machine.

    Making a file that does not exist yet is one step on every file system.
    """
    mark = folder / BOOKKEEPING / "turn"
    with locked(mark.with_suffix(".lock")):
        holder, since = None, time.monotonic()
        while True:
            is_overdue = time.monotonic() - since > _LONGEST_TURN
            try:
                if _make(mark):
                    break
                with suppress(FileNotFoundError):
                    if (now_holding := mark.read_bytes()) != holder:
                        holder, since = now_holding, time.monotonic()
                    elif is_overdue:
                        remove(mark)
            except PermissionError:  # Windows opens no file that is just being deleted.
                if is_overdue:
                    raise
            time.sleep(_LOOK_EVERY)
        try:
            yield
        finally:
            remove(mark)


def _make(mark: Path) -> bool:
    try:
        with open(mark, "xb") as file:
            file.write(os.urandom(8))
    except FileExistsError:
        return False
    return True
