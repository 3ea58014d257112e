"""The CSV adapter, which writes a run's store."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from .._backend import BatchLogger, Refused, RunInfo
from .._inputs.scalars import to_step
from .._store.attempts import Failure
from .._store.folder import RunFolder
from .._store.format import RewindPlan, Status, read_description
from .._support.messages import explain
from ..records import Hparams, Record
from ._common import encoding_of, warn_of_keywords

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
        # Under a run, the store is written through that run's folder, which keeps run.json.
        self._folder = self._own_folder = RunFolder(self.log_dir)
        self._has_written_config = False
        """Since the last flush. Later ones wait for the next, as each rewrites the whole file."""
        self._waiting_config: tuple[Hparams, int] | None = None
        """The last of those, and how many it stands for."""

    def open(self, run: RunInfo) -> None:
        self._own_folder.describe_or_join(self.exp_name)
        self._folder.store.open()

    def prepare(self, record: Record) -> Callable[[], object] | None:
        return encoding_of(record)

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            warn_of_keywords(self, record)
            if isinstance(record, Hparams) and self._has_written_config:
                self._waiting_config = record, self._count_waiting_configs() + 1
            else:
                self._folder.store.add(record)
                self._has_written_config |= isinstance(record, Hparams)

    def flush(self) -> None:
        refusal = None
        if self._waiting_config:  # Before the rows that were logged under it.
            try:
                self._folder.store.add(self._waiting_config[0])
            except ValueError as error:
                refusal = Refused(explain(error), count=self._count_waiting_configs())
        self._folder.store.flush()
        self._waiting_config, self._has_written_config = None, False
        if refusal:
            raise refusal

    def _count_waiting_configs(self) -> int:
        return self._waiting_config[1] if self._waiting_config else 0

    def unconfirmed(self) -> int:
        return self._folder.store.pending_records + self._count_waiting_configs()

    def last_step(self, kind: str, name: str) -> int | None:
        return self._folder.store.last_step((kind, name))

    def rewind(self, step: Any) -> None:
        """Move every record after `step` to `abandoned/`."""
        self._folder.store.open()
        self._folder.rewind(RewindPlan(step=to_step(step)))

    def finish(self, status: str) -> None:
        self._folder.store.save_index()
        self._own_folder.end_attempt(
            {}, Failure("Exception") if status == Status.FAILED else Status.FINISHED
        )

    def _write_store_of(self, folder: RunFolder) -> None:
        """Be the writer of a run's own store."""
        self._folder = folder

    def _create_experiment(self) -> Any:
        return self.log_dir
