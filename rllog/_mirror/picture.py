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
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple

from .._bucket.placeholders import CHECKPOINT, placeholder_at
from .._disk.layout import ARCHIVES, ATTEMPTS, BOOKKEEPING, CHECKPOINTS, HPARAMS, RUN_INFO
from .._store.checkpoints import CHECKPOINT_LIST, is_our_checkpoint
from .._store.rewind import is_unfinished
from .._store.rewind_log import log_version
from .._support.platform import movable_opener
from .._tfevents.folder import mirrors_store
from .format import MIRRORED_EVENTS, Entry, Files, is_events
from .local import TABLE_FILES, intact_pieces, is_abandoned, is_media, looks_like, only_grows, scan
from .uploader import Uploader

_MOST_HELD, _CHECKPOINT_LOOKS, _OTHER_LOOKS = 100, 20, 3
_SMALL_BYTES, _CLOCK_TICK_NS = 1024**2, 2 * 10**9
_BOOKKEEPING = re.compile(
    rf"(.*/)?((rllog-)?({RUN_INFO}|{HPARAMS})|{BOOKKEEPING}/(?!checkpoints\.json).*)|{ATTEMPTS}/.*"
)
_CHECKPOINT_FILE = re.compile(rf"(.*/)?{CHECKPOINTS}/step_-?\d+\.pt")
_SAVED, _DESCRIPTION, _EVENTS, _ROWS, _NAMED = range(5)


class Unsteady(Exception):
    """The folder has changed in a way that spoils the picture. Another try will do."""


class _Held(NamedTuple):
    """An open file that has yet to be read."""

    file: IO[bytes]
    role: str | None


_Caught = Files | _Held


def _leads_to_checkpoints(name: str) -> bool:
    """Whether it is one of the run's checkpoints, their list, or the folder of either."""
    if name in (f"{CHECKPOINTS}/", f"{BOOKKEEPING}/", CHECKPOINT_LIST):
        return True
    return name.rpartition("/")[0] == CHECKPOINTS and bool(_CHECKPOINT_FILE.fullmatch(name))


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

    def __init__(
        self,
        folder: Path,
        uploader: Uploader,
        last_taken: int = 0,
        on_unreadable: Callable[[str], None] | None = None,
    ) -> None:
        """`last_taken` is when the picture that the bucket has was begun, as `taken`.

        With `on_unreadable`, a file that may not be read is no error. It stays as it was.
        """
        self._folder, self._uploader, self._last_taken = folder, uploader, last_taken
        self._on_unreadable = on_unreadable
        self.taken = time.time_ns()
        self.rewinds = log_version(folder)
        self._check_not_rewound()

    def saved(self) -> Files:
        with ExitStack() as stack:
            caught = self._catch_checkpoints(stack) | self._catch_other_saved(stack)
            files: Files = {}
            for name, one in caught.items():
                files |= self._upload(name, *one) if isinstance(one, _Held) else one
            return files

    def _catch_checkpoints(self, stack: ExitStack) -> dict[str, _Caught]:
        """Those of `save_model` and their list, as they were at one moment."""
        catch = _Catch(self, stack)
        found = scan(self._folder, _leads_to_checkpoints)
        for _ in range(_CHECKPOINT_LOOKS):
            is_whole = catch.add(found)
            before, found = found, scan(self._folder, _leads_to_checkpoints)
            if is_whole and _versions(before) == _versions(found):
                return {name: catch.files[name] for name in before}
        raise Unsteady

    def _catch_other_saved(self, stack: ExitStack) -> dict[str, _Caught]:
        """One look may miss a new checkpoint and the old one too, so a second has to agree.

        If files never stop coming and going, it has those of all looks, and the next picture drops
        the ones that have gone.
        """

        def is_wanted(name: str) -> bool:
            return name[-1] == "/" or (_turn(name) == _SAVED and not _leads_to_checkpoints(name))

        catch, before = _Catch(self, stack), None
        for _ in range(_OTHER_LOOKS):
            if (found := scan(self._folder, is_wanted)).keys() == before:
                return {name: catch.files[name] for name in found}
            before = found.keys() if catch.add(found) else None
        return catch.files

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
        found = scan(self._folder, lambda name: name[-1] == "/" or _turn(name) in turns)
        return {name: found[name] for name in sorted(found, key=_turn)}

    def _entries(self, found: dict[str, os.stat_result]) -> Files:
        files: Files = {}
        for name, stat in found.items():
            if (caught := self.catch(name, stat)) is None:
                raise Unsteady
            assert not isinstance(caught, _Held)
            files |= caught
        return files

    def catch(
        self, name: str, stat: os.stat_result, holder: ExitStack | None = None
    ) -> _Caught | None:
        """Read a file now, or with a `holder` keep it open for later. None if it has gone."""
        if entry := self._unchanged(name, stat):
            return {name: entry}
        with ExitStack() as own:
            try:
                file = own.enter_context(open(self._folder / name, "rb", opener=movable_opener))
                role = self._role(name)
            except (FileNotFoundError, NotADirectoryError):
                return None
            except (PermissionError, IsADirectoryError):
                if name in TABLE_FILES or not self._on_unreadable:
                    raise
                self._on_unreadable(name)
                return self.uploaded(name)
            if not holder:
                return self._upload(name, file, role)
            holder.enter_context(own.pop_all())
            return _Held(file, role)

    def uploaded(self, name: str) -> Files:
        """What the bucket has of a file, or of a folder."""
        files = self._uploader.base.files
        if name in files:
            return {name: files[name]}
        return {one: files[one] for one in files if one.startswith(f"{name}/")}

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

    def _role(self, name: str) -> str | None:
        """None for a placeholder, which at this point is one whose objects have been pruned."""
        if placeholder_at(path := self._folder / name):
            return None
        if is_events(name) and mirrors_store(path):
            return MIRRORED_EVENTS
        return CHECKPOINT if _CHECKPOINT_FILE.fullmatch(name) and is_our_checkpoint(path) else ""

    def _upload(self, name: str, file: IO[bytes], role: str | None) -> Files:
        if role is None:
            return {}
        old, stat = self._earlier(name), os.fstat(file.fileno())
        pieces = self._uploader.pieces_of(file, name, stat.st_size, old)
        entry = Entry(old.stored_as if old else name, stat.st_mtime_ns, pieces, role)
        if only_grows(file, name) or looks_like(os.fstat(file.fileno()), entry):
            return {name: entry}
        # The program has written to it meanwhile. The old version is better than parts of two.
        is_whole = entry.size >= stat.st_size and intact_pieces(file, entry) == len(pieces)
        return {name: entry} if is_whole else {name: old} if old else {}


class _Catch:
    """Saved files, each as it was when a look found it.

    A small one is read at once, as it may name the latest checkpoint. A large one is held open,
    since the program may delete it in the time that an upload takes.
    """

    def __init__(self, picture: Picture, holder: ExitStack) -> None:
        self._picture, self._holder, self._room = picture, holder, _MOST_HELD
        self._versions: dict[str, object] = {}
        self.files: dict[str, _Caught] = {}

    def add(self, found: dict[str, os.stat_result]) -> bool:
        """Catch those that are new or have changed. False if one was gone by then."""
        versions, is_whole = _versions(found), True
        new = [name for name in found if versions[name] != self._versions.get(name)]
        new.sort(key=lambda name: found[name].st_size)
        large = [name for name in new if found[name].st_size >= _SMALL_BYTES]
        held = large[max(0, len(large) - self._room) :]
        for name in [*held, *new[: len(new) - len(held)]]:
            caught = self._picture.catch(name, found[name], self._holder if name in held else None)
            if caught is None:
                is_whole = False
                self.files.setdefault(name, self._picture.uploaded(name))
            else:
                self.files[name], self._versions[name] = caught, versions[name]
                self._room -= isinstance(caught, _Held)
        return is_whole


def _versions(found: dict[str, os.stat_result]) -> dict[str, object]:
    return {name: (one.st_ino, one.st_size, one.st_mtime_ns) for name, one in found.items()}
