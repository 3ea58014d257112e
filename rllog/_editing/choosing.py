"""Checking that a path which a user wants to change is one run's own folder."""

import os

from .._reading.finding import FolderFiles, existing_path, files_in, find_runs


def run_files(path: str | os.PathLike[str]) -> FolderFiles:
    """The files of the run in this very folder, whichever tool wrote it."""
    folder = existing_path(path, None)
    if not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file. Pass a run's folder.")
    if (files := files_in(folder, None)).is_run:
        return files
    below = [str(found) for found in find_runs(folder) if found != folder]
    hint = f" Name one of those below it: {', '.join(below[:5])}." if below else ""
    raise FileNotFoundError(f"{folder} is not the folder of one run.{hint}")
