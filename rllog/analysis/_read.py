"""`read_run` and `read_runs`."""

import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TypeVar

from .._support.messages import describe, warn
from .._support.platform import long_tree
from ._assembling import FolderReader, read_file
from ._data import StoredRun, StoredRuns
from ._finding import Files, files_in, find

_T = TypeVar("_T")
_FORMATS = (
    "rllog's own files, TensorBoard event files, monitor.csv, step,value files, or a CSV or JSON "
    "Lines table with a step column"
)


def read_run(path: str | os.PathLike[str], *, step: str | None = None) -> StoredRun:
    """Read one run back: every scalar, histogram, video, image and text, and its hparams.

    It reads rllog's runs, also while they are being written, TensorBoard's event files, and the
    tables of tools such as Stable-Baselines3 and Lightning. It changes no file.

    Args:
        path: A run's folder, or one file.
        step: The step column of another tool's table, where that is not obvious.

    Returns:
        A `rllog.analysis.StoredRun`, as in `steps, values, times = run.scalars("return")`.

    Raises:
        FileNotFoundError: There is no run at `path`.
        ValueError: It holds several runs, which `read_runs` reads, or it can't be read.
    """
    place = existing_path(path, step)
    runs = read_file(place, step, None) if place.is_file() else _read_one_folder(place, step)
    if runs[1:] and not (place.is_dir() and runs[0].path == place):
        listed = ", ".join(run.name for run in runs[:5])
        raise ValueError(f"{place} holds {len(runs)} runs. Use read_runs for them: {listed}.")
    return runs[0]


def read_runs(root: str | os.PathLike[str], *, step: str | None = None) -> list[StoredRun]:
    """Read every run in or below a folder, as `read_run` reads one.

    A run that can't be read is left out, with a warning.

    Args:
        root: A folder, or one table. A table with a seed column gives a run per seed.
        step: The step column of another tool's table, where that is not obvious.

    Returns:
        A list of `rllog.analysis.StoredRun`, each named by its path from `root`. A notebook shows
        it as a table.
    """
    return StoredRuns(read_found(root, iter, step=step))


def read_found(
    root: str | os.PathLike[str],
    track: Callable[[list[Path]], Iterable[Path]],
    *,
    step: str | None = None,
    names: Collection[str] | None = None,
) -> list[StoredRun]:
    """`read_runs` for commands: `track` shows progress, and only `names` need to be read.

    With `names`, a run still lists its other scalars, but has neither their points nor histograms.
    """
    top = existing_path(root, step)
    if top.is_file():
        return read_file(top, step, names)
    return read_each(
        top, step, track, lambda files, *naming: FolderReader(files, step, names).read(*naming)
    )


def read_each(
    top: Path,
    step: str | None,
    track: Callable[[list[Path]], Iterable[Path]],
    read: Callable[[Files, str, str], list[_T]],
) -> list[_T]:
    """What `read` makes of each folder of runs, given the `name` and `prefix` of `FolderReader`."""
    candidates, runs = find(top, step), []
    found = {files.folder: files for files in candidates if files.is_run or files.tables}
    if candidates and not found:
        warn(f"rllog: there is no run in {top}. {_no_steps(candidates[0])}")
    for folder in track(list(found)):
        below = folder.relative_to(top).as_posix()
        name, prefix = (top.name, "") if folder == top else (below, f"{below}/")
        try:
            runs += read(found[folder], name, prefix)
        except (OSError, ValueError) as error:
            warn(f"rllog: the run {name} is left out. {error}")
    return runs


def find_runs(root: Path, step: str | None = None) -> list[Path]:
    return [files.folder for files in find(root, step) if files.is_run or files.tables]


def existing_path(path: str | os.PathLike[str], step: object) -> Path:
    if step is not None and not (isinstance(step, str) and step):
        raise TypeError(f"step is {describe(step)}. Pass the name of a column, such as 'epoch'.")
    place = long_tree(Path(os.path.abspath(os.path.expanduser(path))))
    if not place.exists():
        raise FileNotFoundError(f"{place} does not exist.")
    return place


def _read_one_folder(folder: Path, step: str | None) -> list[StoredRun]:
    files = files_in(folder, step)
    if files.is_run or folder in (found := find_runs(folder, step)):
        return FolderReader(files, step, None).read(folder.name, "")
    if found:
        below = ", ".join(path.relative_to(folder).as_posix() for path in found[:5])
        hint = f"Use read_runs for those below it: {below}."
    else:
        hint = _no_steps(files) if files.stepless else f"It has none of {_FORMATS}."
    raise FileNotFoundError(f"There is no run in {folder}. {hint}")


def _no_steps(files: Files) -> str:
    return f"No column of {files.stepless[0]} is known as the step. Name it with step= or --step."
