"""`amend`: a logger that adds results to a run, without being one of its attempts."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from .._backend import BatchLogger
from .._bucket.copies import Depth, naming_urls
from .._bucket.editing import edit
from .._bucket.places import Area, local_path, shown, url_of
from .._disk.layout import AMENDMENTS, checkpoint_path, event_files
from .._inputs.drafts import Draft
from .._reading.assembling import FolderReader
from .._records.kinds import Hparams, Record, Video
from .._run.checkpoints import saving
from .._run.checkpoints.state import check_model
from .._run.resuming import choose_checkpoint, which_checkpoint
from .._store.amendments import AmendmentStore
from .._store.format import read_description
from .._store.store import Store
from .._support.nested import as_text, flatten, merge
from ..adapters._common import encoding_of, warn_of_keywords
from .choosing import run_files


def amend(run: str | os.PathLike[str]) -> "Amendment":
    """Add results to a run, such as a test score. It may be live, ended, or another tool's.

    Any number of processes may amend a run at once. Its status, command and own records stay as
    they are, and no rewind takes back what is added.

    `rllog replay` copies amendments as the new run's own records, and a fork has those up to its
    step.

    Args:
        run: The run's folder, or its URL.

    Returns:
        A `Logger`, which also has `load_model`. Each of its calls writes before it returns.

    Raises:
        FileNotFoundError: There is no run in that folder.
    """
    return Amendment(run)


class Amendment(BatchLogger):
    """The logger that `amend` returns. Its `log_dir` is the run's folder, or a bucket's copy."""

    kinds = frozenset({*BatchLogger.kinds, "summary"})
    local = True
    max_batch = 65_536

    def __init__(self, run: str | os.PathLike[str]) -> None:
        self._files = run_files(run, Depth.NAMES)
        self.log_dir = self._files.folder
        self.exp_name = read_description(self.log_dir).name or self.log_dir.name
        self._url = url_of(self.log_dir)
        self._amendments = AmendmentStore(self.log_dir)
        """In a bucket, this is only read."""
        self._has_events = False
        self._loaded_step: int | None = None

    def load_model(self, model: Any, step: Any = None) -> int:
        """Load one of the run's checkpoints into `model`. It never rewinds the log.

        What you then log without a step is at the checkpoint's, so that episodes are averaged.

        Args:
            model: The same kind of thing that `save_model` was given. It is filled in place.
            step: Which checkpoint: its step, "best", or None for the one that was saved last.

        Returns:
            The checkpoint's step.

        Raises:
            FileNotFoundError: The run has no such checkpoint.
        """
        check_model(model, "load_model")
        wanted = which_checkpoint(step)
        self._refresh(Depth.NAMES)
        with naming_urls():
            while (chosen := choose_checkpoint(self.log_dir, wanted, rewind=False)) is not None:
                try:
                    saving.load(self.log_dir, model, chosen)
                    self._loaded_step = chosen
                    return chosen
                except FileNotFoundError:  # Training may have displaced it just now.
                    self._refresh(Depth.NAMES)
                    if checkpoint_path(self.log_dir, chosen).exists():
                        raise
            raise FileNotFoundError(f"load_model: {self.log_dir} has no checkpoint.")

    def _refresh(self, depth: Depth) -> None:
        if self._url:
            self._files = run_files(self._url, depth)

    def _change(self, change: Callable[[AmendmentStore], object]) -> None:
        """In a bucket, a change is made again if another writer's has come between."""
        if self._url:
            folder = local_path(self._url, Area.EDIT)
            edit(folder / AMENDMENTS, lambda: change(AmendmentStore(folder)))
        else:
            change(self._amendments)

    def write(self, records: Sequence[Record]) -> None:
        # A job that has only just started has no event file yet.
        self._has_events = self._has_events or bool(event_files(self.log_dir))
        for record in records:
            warn_of_keywords(self, record)
            if encode := encoding_of(record):  # Now, while no other writer waits for it.
                encode()
            if isinstance(record, Video) and self._has_events:
                record.as_gif()

        def add(store: AmendmentStore) -> None:
            for record in records:
                store.add(record, self._has_events)

        self._change(add)

    def last_step(self, kind: str, name: str) -> int | None:
        if self._loaded_step is not None:
            return self._loaded_step - 1
        self._refresh(Depth.TABLES)
        step = (
            self._amendments.last_step(kind, name)
            if self._files.amendments or not self._url
            else None
        )
        if step is None and self._files.has_store:
            with suppress(ValueError):  # A table that was saved again has no index.
                (own := Store(self.log_dir)).load()
                return own.last_step((kind, name))
        return step

    def rewind(self, step: Any) -> None:
        """Refused: what has been added to a run is never taken back."""
        raise RuntimeError("amend only adds to a run. To rewind it, open it with resume=True.")

    def finish(self, status: str) -> None:
        if not self._url:
            self._amendments.finish()

    def _submit(self, draft: Draft) -> None:
        if isinstance(draft, Hparams):
            self._check_only_adds(draft.config)
        super()._submit(draft)

    def _check_only_adds(self, added: dict[str, Any]) -> None:
        reader = FolderReader(replace(run_files(self.log_dir), amendments=None), None, ())
        own = reader.read(self.exp_name, "")[0].hparams
        merged = flatten(merge(own, added))
        for key, value in flatten(own).items():
            if key not in merged or (
                as_text(merged[key]) != as_text(value) and merged[key] != value
            ):
                raise ValueError(
                    f"log_hparams: the run was trained with {key}={as_text(value)}, which amend "
                    f"does not change. Give this setting a key of its own, such as test.{key}."
                )

    def _create_experiment(self) -> Any:
        return shown(self._amendments.folder) if self._url else self._amendments.folder

    def __reduce__(self) -> Any:
        return amend, (self._url or self.log_dir,)
