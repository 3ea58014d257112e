"""TensorBoard event files, written from TensorBoard's own protos and without torch."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._backend import BatchLogger, RunInfo
from .._records.tally import SeriesKey
from .._summary.channel import Channel
from .._summary.methods import SummaryMethods
from .._tfevents.values import name_of
from .._tfevents.writer import EventWriter
from ..records import Histogram, Image, Record, Video
from ._common import encoding_of, warn_of_keywords

__all__ = ["TensorboardLogger"]


class TensorboardLogger(BatchLogger):
    """Writes TensorBoard's event files. `experiment` has the `add_*` methods of `SummaryWriter`.

    Built directly, it writes before each call returns. `set_adapter("tensorboard", ...)` is much
    faster.

    Args:
        exp_name: The run's name. It writes to `log_dir/exp_name`, and adds to what is there.
        log_dir: The folder that holds runs.
    """

    kinds = frozenset({*BatchLogger.kinds, "summary"})
    local = True
    max_batch = 65_536
    _shows_charts = True

    def __init__(self, exp_name: str, log_dir: str | os.PathLike[str] = "tb_logs") -> None:
        super().__init__(exp_name, log_dir)
        self.log_dir.mkdir(parents=True, exist_ok=True)
        self._writer = EventWriter(self.log_dir, self._warn_of_lower_step, self._warn_of_clash)
        self._run_logger: Any = self

    def open(self, run: RunInfo) -> None:
        self._run_logger = run.logger
        # TensorBoard stops reading at a torn record, so a resumed run starts a new file.
        self._writer.start_file(mirrors_store=run.has_store)

    def prepare(self, record: Record) -> Callable[[], object] | None:
        if not isinstance(record, Histogram | Image | Video):
            return None
        # Tags are given out in the order of logging.
        self._writer.tags.of(record.kind, record.name)
        return record.as_gif if isinstance(record, Video) else encoding_of(record)

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            warn_of_keywords(self, record)
            self._writer.add(record)

    def flush(self) -> None:
        self._writer.file.flush()

    def unconfirmed(self) -> int:
        return self._writer.file.pending_records

    def position(self) -> Mapping[SeriesKey, int]:
        self.flush()
        self._writer.stay_last()  # This is asked after a rewind, which may have added a file.
        counts = self._writer.events.tally(only_mirrors=True).counts
        return {
            (kind, name_of(kind, tag)): n for (kind, tag), n in counts.items() if kind != "hparams"
        }

    def keep_first(self, counts: Mapping[SeriesKey, int]) -> bool:
        self._writer.keep_first(
            {series: counts.get(series, 0) for series in TensorboardLogger.position(self)}
        )
        return True

    def last_step(self, kind: str, name: str) -> int | None:
        return self._writer.last_steps.get((kind, name))

    def finish(self, status: str) -> None:
        self._writer.finish_config()
        self.flush()
        self._writer.file.index.save()

    def _create_experiment(self) -> SummaryMethods:
        return SummaryMethods(Channel(lambda: self._run_logger, str(self.log_dir)))

    def _warn_of_lower_step(self, name: str, before: int, step: int) -> None:
        self._warn_once(
            ("backwards", name),
            f"rllog: the steps of {name!r} went back from {before} to {step}, and TensorBoard "
            f"hides the points in between. Rewind when you resume from a checkpoint, and give "
            f"workers their own names or use log_series.",
        )

    def _warn_of_clash(self, name: str, first: str, later: str) -> None:
        self._warn_once(
            ("clash", name),
            f"rllog: the tag {name!r} is used for {first} and for {later}, and TensorBoard shows "
            f"only the first. Give each its own tag.",
        )
