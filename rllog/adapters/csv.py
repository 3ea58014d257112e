"""The CSV adapter, which writes a run's store."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from .._backend import BatchLogger, RunInfo
from .._disk.layout import info_path
from .._inputs.scalars import to_step
from .._store.format import RewindPlan, read_description
from .._store.run_file import Failure, RunFile
from .._store.store import Store
from .._tfevents.cutting import rewind_folder
from ..records import Record
from ._encoding import encoding_of
from ._keywords import warn_of_keywords

__all__ = ["CSVLogger"]


class CSVLogger(BatchLogger):
    """Writes a run as CSV tables, `hparams.json` and media files. `experiment` is their folder.

    Built directly, it writes before each call returns. `set_adapter("csv", ...)` is much faster.

    Args:
        exp_name: The run's name. It writes to `log_dir/exp_name`, and adds to what is there.
        log_dir: The folder that holds runs.
    """

    kinds = frozenset({*BatchLogger.kinds, "summary"}) - {"graph"}
    local = True
    max_batch = 65_536

    def __init__(self, exp_name: str, log_dir: str | os.PathLike[str] = "csv_logs") -> None:
        super().__init__(exp_name, log_dir)
        self.log_dir.mkdir(parents=True, exist_ok=True)
        read_description(self.log_dir)
        self._store = Store(self.log_dir)
        self._run_file: RunFile | None = None
        """Only where no run has written one."""

    def open(self, run: RunInfo) -> None:
        if not info_path(self.log_dir).exists():
            self._run_file = RunFile(self.log_dir, self.exp_name)
            self._run_file.save()
        self._store.open()

    def prepare(self, record: Record) -> Callable[[], object] | None:
        return encoding_of(record)

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            warn_of_keywords(self, record)
            self._store.add(record)

    def flush(self) -> None:
        self._store.flush()

    def unconfirmed(self) -> int:
        return self._store.pending_records

    def last_step(self, kind: str, name: str) -> int | None:
        return self._store.last_step((kind, name))

    def rewind(self, step: Any) -> None:
        """Move every record after `step` to `abandoned/`."""
        self._store.open()
        rewind_folder(self._store, RewindPlan(step=to_step(step)))

    def finish(self, status: str) -> None:
        self._store.save_index()
        if self._run_file:
            self._run_file.finish({}, Failure("Exception") if status == "failed" else None)
            self._run_file = None

    def _create_experiment(self) -> Any:
        return self.log_dir
