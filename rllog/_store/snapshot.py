"""Reading the tables in a state that the run really had, while a rewind may be cutting them.

A reader takes no lock, so it never holds up training. It looks whether a cut has come between its
start and its end, and if so reads a copy, which is quick enough to take between two cuts.
"""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from .._disk.sheet import Report
from .._support.files import read_json
from .._support.messages import warn
from . import rewind
from .format import PreparedCut, RewindJournal
from .rewind_log import log_version
from .tables import TABLES

_T = TypeVar("_T")


class _Version(NamedTuple):
    """Changes whenever anything but an append happens to the tables."""

    cut: PreparedCut | None
    rewinds: int
    scalars_file: int | None


def prepared_cut(folder: Path) -> PreparedCut | None:
    """The cut of a rewind that is under way or was killed, once it may have changed the tables."""
    content = read_json(folder / rewind.JOURNAL)
    return RewindJournal.from_json(content).prepared if content else None


def check_unfinished_cut(folder: Path) -> None:
    """Refuse to finish a killed rewind in a table whose rows have moved since."""
    cut = prepared_cut(folder)
    for table in TABLES:
        if not (cut and (offset := cut.offsets.get(table.file))):
            continue
        with open(folder / table.file, "rb") as file:
            file.seek(offset - 1)
            if table.is_foreign(folder) or file.read(1) not in (b"\n", b""):
                raise ValueError(
                    f"{file.name} was saved by another program in the middle of a rewind, which "
                    f"can't be finished there. Restore the original, or start a new run."
                )


def read_tables(folder: Path, read: Callable[[Path, Report], _T]) -> _T:
    """Call `read` with a folder that has the run's tables as they were at one moment."""
    version, reports = _version(folder), list[str]()
    if not version.cut:
        try:
            result = read(folder, reports.append)
        except ValueError:
            if _version(folder) == version:
                raise
        else:
            if _version(folder) == version:
                for report in reports:
                    warn(report)
                return result
    with tempfile.TemporaryDirectory(prefix="rllog-") as copy:
        while True:
            version = _version(folder)
            _copy_tables(folder, Path(copy), version.cut)
            if _version(folder) == version:
                return read(Path(copy), lambda report: warn(report.replace(copy, str(folder))))


def _version(folder: Path) -> _Version:
    cut = inode = None
    with suppress(ValueError, TypeError):  # A damaged journal must not bar reading.
        cut = prepared_cut(folder)
    with suppress(FileNotFoundError):
        inode = (folder / TABLES[0].file).stat().st_ino
    # After the journal, which a rewind removes only when it has added to the log.
    return _Version(cut, log_version(folder), inode)


def _copy_tables(folder: Path, target: Path, cut: PreparedCut | None) -> None:
    """Copy the tables as they will be once `cut` is made."""
    for table in TABLES:
        with suppress(FileNotFoundError):
            copied = shutil.copyfile(folder / table.file, target / table.file)
            if cut and table.file in cut.offsets and not table.is_foreign(folder):
                with open(rewind.kept_path(folder, table), "rb") as kept:
                    os.truncate(copied, cut.offsets[table.file])
                    with open(copied, "ab") as file:
                        shutil.copyfileobj(kept, file)
