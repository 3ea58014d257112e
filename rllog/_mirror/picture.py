"""Describing a live folder in a state that a kill could have left, without holding up its writer.

It is a matter of order. Whatever counts or names something is read before that thing:

1. Checkpoints and the program's own files, which count rows.
2. run.json and the bookkeeping, which say that the run has ended or how far a backend is.
3. Event files, then tables.
4. Media files, embeddings and archived attempts, which rows, events and run.json name.

The first are the `saved` files, and the others the `log`. A log that is newer than the saved files
goes with them, unless a rewind lies between. So rows go on to the bucket while a checkpoint does.
"""

import os
import re
import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from .._bucket.placeholders import CHECKPOINT, placeholder_at
from .._disk.layout import ARCHIVES, ATTEMPTS, BOOKKEEPING, CHECKPOINTS, HPARAMS, RUN_INFO
from .._store.checkpoints import is_our_checkpoint
from .._store.rewind import is_unfinished
from .._store.rewind_log import log_version
from .._support.platform import movable_opener
from .._tfevents.folder import mirrors_store
from .format import MIRRORED_EVENTS, Entry, Files, is_events
from .local import TABLE_FILES, intact_pieces, is_abandoned, is_media, looks_like, only_grows, scan
from .uploader import Uploader

_MOST_HELD = 100
_SMALL_BYTES, _CLOCK_TICK_NS = 1024**2, 2 * 10**9
_BOOKKEEPING = re.compile(
    rf"(.*/)?((rllog-)?({RUN_INFO}|{HPARAMS})|{BOOKKEEPING}/(?!checkpoints\.json).*)|{ATTEMPTS}/.*"
)
_CHECKPOINT_FILE = re.compile(rf"(.*/)?{CHECKPOINTS}/step_-?\d+\.pt")
_SAVED, _DESCRIPTION, _EVENTS, _ROWS, _NAMED = range(5)


class Unsteady(Exception):
    """The folder has changed in a way that spoils the picture. Another try will do."""


def _turn(name: str) -> int:
    if is_abandoned(name):
        return _SAVED
    if is_media(name) or name.startswith(("projector/", f"{ARCHIVES}/")):
        return _NAMED
    if name.rpartition("/")[2] in TABLE_FILES:
        return _ROWS
    if is_events(name):
        return _EVENTS
    return _DESCRIPTION if _BOOKKEEPING.fullmatch(name) else _SAVED


def saved_part(files: Files) -> Files:
    return {name: entry for name, entry in files.items() if _turn(name) == _SAVED}


class Picture:
    """Takes the two parts of one picture, and starts uploading what is new in them."""

    def __init__(self, folder: Path, uploader: Uploader, last_taken: int = 0) -> None:
        """`last_taken` is when the picture that the bucket has was begun, as `taken`."""
        self._folder, self._uploader, self._last_taken = folder, uploader, last_taken
        self.taken = time.time_ns()
        self.rewinds = log_version(folder)
        self._check_not_rewound()

    def saved(self) -> Files:
        found = self._scan(_SAVED)
        with ExitStack() as stack:
            # Held open, since `keep` may delete a checkpoint in the time that its upload takes.
            changed = [name for name in found if not self._unchanged(name, found[name])]
            changed.sort(key=lambda name: (not name.startswith(BOOKKEEPING), -found[name].st_size))
            held = {name: stack.enter_context(self._open(name)) for name in changed[:_MOST_HELD]}
            roles = {name: self._role(name) for name in held}
            # With a new checkpoint missed and an old one gone, the picture would have neither.
            if not found.keys() <= (now := self._scan(_SAVED)).keys() or any(
                map(_CHECKPOINT_FILE.fullmatch, now.keys() - found.keys())
            ):
                raise Unsteady
            files = {name: self._upload(name, file, roles[name]) for name, file in held.items()}
        rest = {name: stat for name, stat in found.items() if name not in held}
        return self._entries(rest) | {name: entry for name, entry in files.items() if entry}

    def log(self) -> Files:
        files: Files = {}
        for turns in ([_DESCRIPTION], [_EVENTS, _ROWS], [_NAMED]):
            files |= self._entries(self._scan(*turns))
        self._check_not_rewound()
        for name in filter(is_events, files):  # They are cut a little after the tables.
            if not self._still_has(name, files[name]):
                raise Unsteady
        return files

    def _still_has(self, name: str, entry: Entry) -> bool:
        path = self._folder / name
        return path.exists() and (path.stat().st_size >= entry.size or bool(placeholder_at(path)))

    def _check_not_rewound(self) -> None:
        # In this order: a rewind removes its journal after it has added to the log.
        if is_unfinished(self._folder) or log_version(self._folder) != self.rewinds:
            raise Unsteady

    def _scan(self, *turns: int) -> dict[str, os.stat_result]:
        found = scan(self._folder)
        wanted: Iterable[str] = (name for name in found if _turn(name) in turns)
        return {name: found[name] for name in sorted(wanted, key=_turn)}

    def _entries(self, found: dict[str, os.stat_result]) -> Files:
        files = {}
        for name, stat in found.items():
            if not (entry := self._unchanged(name, stat)):
                with self._open(name) as file:
                    entry = self._upload(name, file, self._role(name))
            if entry:
                files[name] = entry
        return files

    def _earlier(self, name: str) -> Entry | None:
        """The file's entry in the bucket, be it under the name that it had before a rewind."""
        files = self._uploader.base.files
        if name in files or not is_abandoned(name):
            return files.get(name)
        before = name.split("/", 2)[-1]
        return files.get(before) if is_media(name) or _CHECKPOINT_FILE.fullmatch(name) else None

    def _unchanged(self, name: str, stat: os.stat_result) -> Entry | None:
        """The entry of a file that need not be read."""
        if (entry := self._earlier(name)) and looks_like(stat, entry):
            # A file can change again so soon after it was read that its time stays the same.
            is_unsure = stat.st_mtime_ns > self._last_taken - _CLOCK_TICK_NS
            return None if is_unsure and entry.size < _SMALL_BYTES and not is_media(name) else entry
        if (placeholder := placeholder_at(self._folder / name)) and placeholder.entry:
            own = Entry.from_json(placeholder.entry)
            return own if self._uploader.base.objects.issuperset(own.objects) else None
        return None

    def _open(self, name: str) -> IO[bytes]:
        try:
            return open(self._folder / name, "rb", opener=movable_opener)
        except FileNotFoundError:
            raise Unsteady from None

    def _role(self, name: str) -> str | None:
        """None for a placeholder, which at this point is one whose objects have been pruned."""
        if placeholder_at(path := self._folder / name):
            return None
        try:
            if is_events(name) and mirrors_store(path):
                return MIRRORED_EVENTS
        except FileNotFoundError:
            raise Unsteady from None
        return CHECKPOINT if _CHECKPOINT_FILE.fullmatch(name) and is_our_checkpoint(path) else ""

    def _upload(self, name: str, file: IO[bytes], role: str | None) -> Entry | None:
        if role is None:
            return None
        old, stat = self._earlier(name), os.fstat(file.fileno())
        pieces = self._uploader.pieces_of(file, name, stat.st_size, old)
        entry = Entry(old.stored_as if old else name, stat.st_mtime_ns, pieces, role)
        if only_grows(name) or looks_like(os.fstat(file.fileno()), entry):
            return entry
        # The program has written to it meanwhile. The old version is better than parts of two.
        is_whole = entry.size >= stat.st_size and intact_pieces(file, entry) == len(pieces)
        return entry if is_whole else old
