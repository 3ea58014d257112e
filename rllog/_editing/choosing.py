"""Checking that a path which a user wants to change is one run's own folder."""

import os

from .._bucket.copies import Depth
from .._bucket.places import shown, url_of
from .._reading.finding import FolderFiles, existing_path, files_in, find_runs


def run_files(path: str | os.PathLike[str], depth: Depth = Depth.TABLES) -> FolderFiles:
    """The files of the run in this very folder, whichever tool wrote it.

    Those of a run in a bucket are a copy, fetched to `depth`, also if its spool was named.
    """
    return files_as_read(url_of(path) or path, depth)


def files_as_read(path: str | os.PathLike[str], depth: Depth = Depth.TABLES) -> FolderFiles:
    """As `run_files`, but a spool is itself. It may hold what its bucket never gets."""
    folder = existing_path(path, None, depth)
    if not folder.is_dir():
        raise NotADirectoryError(f"{shown(folder)} is a file. Pass a run's folder.")
    if (files := files_in(folder, None)).is_run:
        return files
    below = [shown(found) for found in find_runs(folder) if found != folder]
    hint = f" Name one of those below it: {', '.join(below[:5])}." if below else ""
    raise FileNotFoundError(f"{shown(folder)} is not the folder of one run.{hint}")
