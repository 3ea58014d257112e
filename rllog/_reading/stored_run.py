"""What users call and are given: `read_run`, `read_runs` and `StoredRun`."""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from .._bucket.copies import naming_urls
from .._bucket.places import shown, typed_url
from .._records.kinds import LAYOUT_NAME
from .._store.format import read_description
from .._support.messages import UnknownName, choices
from .._support.process import require
from .assembling import Track, read_all, read_one
from .contents import RunContents, Series, SeriesBuilder, StoredHistogram, StoredMedia


class StoredRun:
    """A run as it was on disk when `rllog.read_run` or `rllog.read_runs` read it.

    Get its data with `scalars`, `histograms`, `media` and `to_pandas`. A notebook shows it as a
    table.

    Attributes:
        name: Its folder's name; from `read_runs`, its path below the root.
        path: The folder or file that it was read from; for a bucket, its URL as a string.
        status: "running", "finished", "failed", "killed", "exited" or "forked"; "unknown" for
            another logger's run.
        hparams: Its config, as a nested dict.
        tags: The list of tags that `rllog.annotate` has given it.
        notes: The list of its notes.
    """

    def __init__(self, contents: RunContents) -> None:
        """For rllog's readers only."""
        self._contents = contents
        self.name, self.status = contents.name, contents.status
        self.path: Any = typed_url(shown(contents.path)) or contents.path
        self.hparams, self.tags, self.notes = contents.hparams, contents.tags, contents.notes
        self._identity = _identity(contents)

    @property
    def names(self) -> list[str]:
        """The names of the scalars, sorted."""
        return sorted(self._contents.names())

    @cached_property
    def info(self) -> dict[str, Any]:
        """How the run started and ended: the facts that `rllog show` tells, as a plain dict.

        It is read from the run's folder when you first ask for it. What is not known is None, and
        times are ISO 8601, in UTC. Its keys are:

        - `name`, `path`, `id`, `hparams`, `tags`, `notes`, and the `choices` of Hydra's groups.
        - `step` and `last_record`: how far it has come, and when it last logged a scalar.
        - `metrics`: for each name its `last`, `recent`, `lowest` and `highest` value, the
          `best_step`, the number of `points`, and the last one's `step` and `time`.
        - `backends`: for each its `adapter` and `options`, how many records it `lacks`, whether
          that number is `exact`, how many it has `refused`, and how many `rewinds` it has yet to
          follow.
        - `rewinds`: for each its `time`, how many `records` it took out, their lowest `step`, and
          the `folder` that has them.
        - `checkpoints`: for each its `step`, `score`, `path` and `bytes`, and whether it is the
          `best`.
        - `parent`: for a fork, the `name`, `path` and `id` of the run that it came from, and the
          `step`.
        - `attempts`: a dict for each, oldest first.

        An attempt has the keys below. Those of the latest that is no visit are also in `info`
        itself.

        - How it ended: `status`, `start`, `end`, `error`, `cause`, `lost`, whether it was a
          `visit`, and when it was `last_seen` if it was never closed.
        - Its texts: `traceback`, `output` and `diff`, which are in its `folder`.
        - Its command: `command`, `cwd`, and `rerun`, the line for a POSIX shell that runs it again.
        - Its code: `git_commit`, `git_dirty`, `versions` and `packages`.
        - Where it ran: `host`, `pid`, `scheduler`, `job_id`, `hydra` and `total_steps`.
        """
        from .info import run_info  # Reading points should not pay for this import.

        return run_info((run := self._as_edited()).path, run)

    def scalars(self, name: str) -> Series:
        """Every point of one scalar.

        Args:
            name: One of `names`.

        Returns:
            `steps`, `values` and `wall_times`: new arrays of shape (n,), in the order of logging.

        Raises:
            KeyError: The run has no such scalar.
        """
        name = self._contents.aliases.get(name, name)
        if name not in self._contents.scalars:
            if name in self._contents.unread:
                raise UnknownName(f"{self.name} was read without the scalar {name!r}.")
            raise UnknownName(f"{self.name} has no scalar {name!r}. {choices(name, self.names)}")
        return self._contents.scalars[name].series()

    def histograms(self, name: str | None = None) -> list[StoredHistogram]:
        """Return the histograms that were logged under `name`, or by default all of them."""
        return [item for item in self._contents.histograms if name in (None, item.name)]

    def media(self, name: str | None = None) -> list[StoredMedia]:
        """Return the videos, images and texts that were logged under `name`, or by default all."""
        if name is None:
            return [item for item in self._contents.media if item.name != LAYOUT_NAME]
        return [item for item in self._contents.media if item.name == name]

    def to_pandas(self) -> Any:
        """All scalars as a DataFrame, which needs the `analysis` extra.

        Returns:
            A row per point, with the columns `step`, `name`, `value` and `wall_time`.
        """
        pandas = require("pandas", "to_pandas", "analysis")
        none = SeriesBuilder().series()
        series = [self.scalars(name) for name in self.names]
        steps, values, wall_times = map(np.concatenate, zip(none, *series))
        names = np.repeat(np.array(self.names, object), [len(one.steps) for one in series])
        return pandas.DataFrame(
            {"step": steps, "name": names, "value": values, "wall_time": wall_times}
        )

    def __repr__(self) -> str:
        return f"<run {self.name!r}: {self.status}, {len(self.names)} scalar names>"

    def _repr_html_(self) -> str:
        from .overview.notebook import run_html
        from .overview.survey import Overview

        return run_html(Overview.of(self._as_edited()))

    def _as_edited(self) -> RunContents:
        """Its contents, with whatever a user has since assigned to the attributes."""
        edited = {
            name: getattr(self, name) for name in ("name", "status", "hparams", "tags", "notes")
        }
        path = self._contents.path if typed_url(self.path) else self.path
        return replace(self._contents, path=path, **edited)


def _identity(run: RunContents) -> object:
    """What all copies of a run have in common: its id, or for want of one, its place."""
    with suppress(OSError, ValueError):
        if run.attempt_starts and (own := read_description(run.path).id):
            return own
    return run.path, run.name


class StoredRuns(list[StoredRun]):
    """A list of runs that a notebook shows as a table."""

    def _repr_html_(self) -> str | None:
        from .overview.notebook import runs_html

        # It is a list, so anything may have been put in it.
        if not (self and all(isinstance(run, StoredRun) for run in self)):
            return None
        return runs_html([run._as_edited() for run in self])


def read_run(path: str | os.PathLike[str], *, step: str | None = None) -> StoredRun:
    """Read one run back: every scalar, histogram, video, image and text, and its hparams.

    It reads rllog's runs, also while they are being written, TensorBoard's event files, and the
    tables of tools such as Stable-Baselines3 and Lightning. It changes no file.

    Args:
        path: A run's folder, or one file. It may be an `s3://`, `gs://` or `az://` URL.
        step: The step column of another tool's table, where that is not obvious.

    Returns:
        A `rllog.analysis.StoredRun`, as in `steps, values, times = run.scalars("return")`.

    Raises:
        FileNotFoundError: There is no run at `path`.
        ValueError: It holds several runs, which `read_runs` reads, or it can't be read.
    """
    with naming_urls():
        return StoredRun(read_one(path, step))


def read_runs(root: str | os.PathLike[str], *, step: str | None = None) -> list[StoredRun]:
    """Read every run in or below a folder, as `read_run` reads one.

    A run that can't be read is left out, with a warning.

    Args:
        root: A folder, one table, or the URL of either. A table with a seed column gives a run
            per seed.
        step: The step column of another tool's table, where that is not obvious.

    Returns:
        A list of `rllog.analysis.StoredRun`, each named by its path from `root`. A notebook shows
        it as a table.
    """
    return StoredRuns(read_found(root, iter, step=step))


def read_found(
    root: str | os.PathLike[str],
    track: Track,
    *,
    step: str | None = None,
    names: Collection[str] | None = None,
) -> list[StoredRun]:
    """`read_runs` for commands: `track` shows progress, and only `names` need to be read.

    With `names`, a run still lists its other scalars, but has neither their points nor histograms.
    """
    with naming_urls():
        return list(map(StoredRun, read_all(root, track, step, names)))
