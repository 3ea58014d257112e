"""The store: the exact, plain-text copy of a run, and every backend's backlog of last resort."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from .._config.secrets import Masker
from .._disk.index import AppendFile
from .._disk.layout import MEDIA, config_mark, hparams_path, note_shared, was_shared
from .._records.kinds import Histogram, Hparams, Media, Record, Scalars
from .._records.tally import SeriesKey, Tally
from .._support.files import open_to_change, read_json, remove, replacing, sync, write_json
from .._support.nested import merge, without_dropped
from . import reading, resaved, rewind, short_texts, snapshot, tables
from .format import RewindPlan
from .rewind_log import RewindLog, log_version
from .scalar_rows import scalar_rows
from .tables import HISTOGRAM_TABLE, MEDIA_TABLE, SCALAR_TABLE, TABLES, Table


class Edition(NamedTuple):
    """Changes whenever anything but an append has happened to the tables."""

    loads: int = 0
    rewinds: int = 0


class Outdated(Exception):
    """The store was rewound while it was being read."""


class StoreState(NamedTuple):
    """What a store held at one moment."""

    edition: Edition
    tally: Tally
    cuts: RewindLog
    """What each rewind until then had taken out."""


class Store:
    """A run folder's CSV tables, `hparams.json` and `media/`.

    One thread writes it. `read` is for any thread, also of another process. Until `open` is called,
    it changes no file.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.cuts = RewindLog(folder)
        """What each rewind so far has taken out."""
        self.edition = Edition()
        self.whole_config: dict[str, Any] | None = None
        """The writer's last config, if each of its configs replaces the one before.

        Versions may be skipped, so a section that was replaced must not be merged into.
        """
        self._files: dict[Table, AppendFile] = {}
        self._scanners: dict[Table, reading.Scanner] = {}
        self._checked: tuple[object, dict[Table, reading.Scanner]] | None = None
        """The tables' state at the last `check`, and what it has read, so that `open` need not."""
        self._in_rewind = False
        self._masked_in_config: set[str] = set()

    def load(self) -> None:
        """Find out what the folder holds now."""
        version = log_version(self.folder)
        self.cuts = RewindLog.read(self.folder)
        self.edition = Edition(self.edition.loads + 1, version)
        checked, self._checked = self._checked, None
        is_unchanged = checked and checked[0] == self._table_states()
        self._scanners = checked[1] if checked and is_unchanged else self._new_scanners()
        self._files = {
            table: AppendFile(scanner.index, table.header, partial(table.mend, self.folder))
            for table, scanner in self._scanners.items()
        }

    def is_intact(self) -> bool:
        """Whether the tally is of the rows that a reader gets. Not so for a table saved again."""
        return all(scanner.is_intact() for scanner in self._scanners.values())

    def _new_scanners(self) -> dict[Table, reading.Scanner]:
        return {table: reading.Scanner(table, self.folder) for table in TABLES}

    def _table_states(self) -> list[tuple[int, int] | None]:
        paths = (self.folder / table.file for table in TABLES)
        stats = (path.stat() if path.exists() else None for path in paths)
        return [(stat.st_size, stat.st_mtime_ns) if stat else None for stat in stats]

    def check(self) -> None:
        """Raise whatever would make `open` refuse this folder, without changing any file."""
        states, scanners = self._table_states(), self._new_scanners()
        RewindLog.read(self.folder)
        snapshot.check_unfinished_cut(self.folder)
        for table, scanner in scanners.items():
            with suppress(FileNotFoundError):
                open_to_change(scanner.index.path).close()
            if not scanner.is_intact():
                resaved.check(table, self.folder)
        self._checked = states, scanners

    def open(self) -> None:
        """Get ready to write, after whatever a killed writer or a spreadsheet has left."""
        self.flush()
        snapshot.check_unfinished_cut(self.folder)
        self.load()
        if snapshot.prepared_cut(self.folder):  # Its offsets are those of the tables as they are.
            self.rewind(None)
        if odd := [table for table, scanner in self._scanners.items() if not scanner.is_intact()]:
            for table in odd[1:]:  # A refusal must not come after a change.
                resaved.check(table, self.folder)
            for table in odd:
                self._files[table].index.forget()
                resaved.restore(table, self.folder)
            self.load()
        if rewind.is_unfinished(self.folder):
            self.rewind(None)
        for table, file in self._files.items():
            file.index.refresh()  # Then only what lies past the last whole row is left to mend.
            if table is SCALAR_TABLE or file.path.exists():
                file.touch()
            file.index.refresh()
        reading.check_latest_media(self.folder, self._files[MEDIA_TABLE].index)

    def add(self, record: Record) -> None:
        """Take the whole record, or raise having taken none of it."""
        if isinstance(record, Hparams):
            self.add_config(record._config, record._secrets)
            return
        tally = record._tally
        if isinstance(record, Scalars):
            table, data = SCALAR_TABLE, scalar_rows(record)
            tally = record._tally_with_stats()
        elif isinstance(record, Histogram):
            table, data = HISTOGRAM_TABLE, tables.histogram_row(record)
        else:
            assert isinstance(record, Media)
            cell = short_texts.to_cell(record) or self._add_file(record)
            table, data = MEDIA_TABLE, tables.media_row(record, cell)
        self._files[table].append(data, tally, record._count)

    def add_config(self, config: dict[str, Any], secrets: Collection[str] = ()) -> None:
        """Lay a config over the stored one. `secrets` are those that it has masked."""
        before = read_json(path := hparams_path(self.folder))
        kept = without_dropped(before, self.whole_config or {}, config)
        if not self._masked_in_config.issuperset(secrets):  # A key may hold one of them.
            kept = Masker(secrets).config(kept)
        write_json(path, merged := merge(kept, config))
        self._masked_in_config.update(secrets)
        if self.whole_config is not None:
            self.whole_config = config
        remove(config_mark(self.folder, before))
        (mark := config_mark(self.folder, merged)).parent.mkdir(exist_ok=True)
        mark.touch()

    def _add_file(self, record: Media) -> str:
        data, extension = record.as_file()
        # The name only helps people find the file. The random part is what keeps files apart.
        hint = re.sub(r"[^A-Za-z0-9]+", "_", record.name)[:60].strip("_") or record.kind
        hint = hint.replace("tfevents", "tf_events")  # TensorBoard would try to load it.
        relative = f"{MEDIA}/{hint}_{record.step}_{os.urandom(4).hex()}.{extension}"
        with replacing(self.folder / relative) as file:
            file.write(data)
        return relative

    @property
    def pending_records(self) -> int:
        return sum(file.pending_records for file in self._files.values())

    def flush(self) -> None:
        if self._in_rewind:  # Finishing it later would cut off what is appended now.
            self.rewind(None)
        for file in self._files.values():
            if file.pending_records:
                file.flush()
                if file.has_other_writers and not was_shared(self.folder):
                    note_shared(self.folder)

    def make_durable(self) -> None:
        """Have the tables survive the loss of the machine."""
        for file in self._files.values():
            sync(file.path)

    def save_index(self) -> None:
        for file in self._files.values():
            file.index.save()

    def tally(self) -> Tally:
        """Of all that has been flushed, by any writer."""
        total = Tally()
        for file in self._files.values():
            total.add(file.index.refresh())
        return total

    def state(self) -> StoreState:
        return StoreState(self.edition, self.tally(), self.cuts)

    def last_step(self, series: SeriesKey) -> int | None:
        steps = (file.index.refresh().last_steps.get(series) for file in self._files.values())
        return next((step for step in steps if step is not None), None)

    def rewind(self, plan: RewindPlan | None) -> None:
        """Move what the plan does not keep to `abandoned/`. None finishes an interrupted rewind."""
        try:
            if plan:
                rewind.carry_out(self.folder, self._files, plan)
            else:
                rewind.finish(self.folder, self._files)
        finally:
            self._in_rewind = rewind.is_unfinished(self.folder)
            self.cuts = self.cuts.refreshed()
            self.edition = self.edition._replace(rewinds=log_version(self.folder))

    def is_current(self, edition: Edition) -> bool:
        return edition == self.edition and edition.rewinds == log_version(self.folder)

    def read(
        self,
        edition: Edition,
        start: Mapping[SeriesKey, int],
        end: Mapping[SeriesKey, int],
        after_step: float | None = None,
    ) -> Iterator[Record]:
        """Each series' records from number `start` up to `end`, in their order.

        Raises `Outdated` unless the store is still at `edition`.
        """
        for table, file in self._files.items():
            for record in reading.read(table, file.index, start, end, after_step):
                self._check(edition)
                yield record
        self._check(edition)

    def _check(self, edition: Edition) -> None:
        # In this order: a rewind removes its journal after it has added to the log.
        if rewind.is_unfinished(self.folder) or not self.is_current(edition):
            raise Outdated
