"""Turning files into pieces, committing them, and deleting the objects that are left over.

A file that has changed keeps those of its first pieces that still hold, and the rest is uploaded.
So a file that grows costs what was added, and a rewind costs what came after it.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import IO, Any

from .._bucket.placeholders import placeholder_at
from .._tfevents.framing import HEADER_BYTES
from .commits import Commit
from .format import (
    DATA,
    LAYER,
    MANIFEST,
    Entry,
    Files,
    Layer,
    Piece,
    is_events,
    object_name,
    pack,
    written_for,
)
from .local import PIECE_BYTES, cut, digest_of, intact_pieces, only_grows, read_piece
from .objects import Prefix, transfers

_BYTES_IN_FLIGHT, _QUICK_BYTES = 4 * PIECE_BYTES, 1024**2
_MERGE_AT, _MOST_MERGES = 32, 2
"""So many pieces become one, at most so often. No byte is then uploaded more than three times."""
_FOLLOWED_PIECES = 16
"""The last pieces of a folder's events are not merged, as a TensorBoard may be reading them."""
_LONGEST_RECENT = 32
"""How many pieces of unchanged files the manifest lists itself, before they go to a layer."""


class Uploader:
    """Writes one folder's objects. `base` is the commit that the next one follows."""

    def __init__(self, prefix: Prefix, base: Commit) -> None:
        self.prefix, self.base = prefix, base
        self.last_progress = 0.0
        self.meanwhile: Callable[[], None] = lambda: None
        """Is called now and then during a long upload."""
        self._id = os.urandom(3).hex()
        self._staged: dict[tuple[str, int, str], Piece] = {}
        """The pieces that were sent since the last whole commit. A second try skips them."""
        self._in_flight: dict[Future[None], tuple[tuple[str, int, str], int]] = {}
        self._spare: dict[str, float] = {}
        """The objects that `base` may not need, and since when."""

    @property
    def bytes_in_flight(self) -> int:
        return sum(size for _, size in list(self._in_flight.values()))

    def follow(self, commit: Commit) -> None:
        """Go on from somebody else's commit, after which what was staged may have been deleted."""
        self.settle()
        self.base = commit
        self._staged.clear()

    def pieces_of(self, file: IO[bytes], name: str, size: int, old: Entry | None) -> list[Piece]:
        """Start uploading what the bucket lacks of a file's first `size` bytes."""
        pieces, stored_as = [], old.stored_as if old else name
        # Until it had a whole header, an event file was taken for any other, and cut anywhere.
        if old and old.pieces and not (is_events(name) and old.size < HEADER_BYTES):
            is_longer = only_grows(file, name) and read_piece(file, *old.spans[-1]) is not None
            pieces = old.pieces[: len(old.pieces) if is_longer else intact_pieces(file, old)]
        unchanged = {(start, one.digest): one for start, one in old.spans} if old else {}
        start = pieces[-1].end if pieces else 0
        for data in cut(file, name, start, size):
            digest = digest_of(data)
            pieces.append(
                unchanged.get((start, digest)) or self._send(stored_as, start, data, digest)
            )
            start += len(data)
        return pieces

    def _send(self, stored_as: str, start: int, data: bytes, digest: str) -> Piece:
        if (staged := (stored_as, start, digest)) in self._staged:
            return self._staged[staged]
        while self.bytes_in_flight >= _BYTES_IN_FLIGHT:
            self._await_any()
        piece = self._staged[staged] = Piece(start + len(data), self._origin(), digest, 0)
        self._spare[name := object_name(stored_as, start, piece)] = 0.0
        self._in_flight[transfers.submit(self.prefix.put, name, data)] = staged, len(data)
        return piece

    def _origin(self) -> str:
        return f"{self.base.manifest.serial + 1}-{self._id}"

    def _await_any(self) -> None:
        for future in wait(list(self._in_flight), 0.1, FIRST_COMPLETED).done:
            staged, _ = self._in_flight.pop(future)
            if error := future.exception():
                del self._staged[staged]
                raise error
            self.last_progress = monotonic()
        if self.bytes_in_flight > _QUICK_BYTES:
            self.meanwhile()

    @contextmanager
    def overtaking(self) -> Iterator[None]:
        """Let the block upload and commit without waiting for what is on its way."""
        slow, meanwhile = self._in_flight, self.meanwhile
        self._in_flight, self.meanwhile = {}, lambda: None
        try:
            yield
        finally:
            self._in_flight, self.meanwhile = slow | self._in_flight, meanwhile

    def await_uploads(self) -> None:
        while self._in_flight:
            self._await_any()

    def settle(self) -> None:
        """After a failure: wait for what is still on its way, and forget what did not arrive."""
        for future, (staged, _) in list(self._in_flight.items()):
            if future.cancel() or future.exception():
                del self._staged[staged]
        self._in_flight.clear()

    def merged(self, folder: Path, files: Files, has_ended: bool) -> Files:
        """The same files in fewer pieces, where it is time for that."""
        result, later_events = dict(files), Counter[str]()
        for name in sorted((name for name in files if files[name].pieces[1:]), reverse=True):
            entry, spared, is_complete = files[name], 0, has_ended
            if is_events(name):
                spared = max(0, _FOLLOWED_PIECES - later_events[parent := os.path.dirname(name)])
                later_events[parent] += len(entry.pieces)
                is_complete = not spared
            for merges in range(_MOST_MERGES):
                spans = entry.spans[: max(0, len(entry.pieces) - spared)]
                due = [span for span in spans if span[1].merges == merges]
                if len(due) >= (2 if is_complete and not merges else _MERGE_AT):
                    with suppress(_Changed, FileNotFoundError):
                        result[name] = entry = self._merge(folder / name, entry, due)
        return result

    def _merge(self, path: Path, entry: Entry, due: list[tuple[int, Piece]]) -> Entry:
        if placeholder_at(path):
            raise _Changed
        pieces = {piece.end: piece for piece in entry.pieces}
        with open(path, "rb") as file:
            for group in _groups(due):
                start, whole = group[0]
                if group[1:]:
                    parts = [read_piece(file, *span) for span in group]
                    if None in parts:
                        raise _Changed
                    data = b"".join(filter(None, parts))
                    whole = self._send(entry.stored_as, start, data, digest_of(data))
                for _, piece in group:
                    del pieces[piece.end]
                pieces[whole.end] = whole._replace(merges=group[0][1].merges + 1)
        return replace(entry, pieces=sorted(pieces.values()))

    def commit(self, files: Files, **facts: Any) -> None:
        """Make these the run's files. `facts` are fields of the manifest.

        Raises:
            Conflict: `base` is no longer the latest commit.
        """
        self.await_uploads()
        base = self.base
        changes: Layer = {name: one for name, one in files.items() if base.files.get(name) != one}
        changes |= dict.fromkeys(base.files.keys() - files.keys())
        layers, recent = self._layered(changes)
        serial = base.manifest.serial + 1
        manifest = replace(base.manifest, serial=serial, layers=[*layers], recent=recent, **facts)
        version = self.prefix.replace(MANIFEST, pack(manifest.to_json()), base.version)
        self.base = Commit(manifest, layers, version)
        self._spare |= dict.fromkeys(base.objects - self.base.objects, monotonic())
        if changes:  # Or signs of life would keep a job waiting for a file that never arrives.
            self.last_progress = monotonic()

    def _layered(self, changes: Layer) -> tuple[dict[str, Layer], Layer]:
        """The layers of the next commit, and what its manifest lists itself.

        Each layer is over twice as long as the next, so there are few, and seldom written again.
        """
        layers, recent = dict(self.base.layers), self.base.manifest.recent
        older = {name: one for name, one in recent.items() if name not in changes}
        if len(changes) > _LONGEST_RECENT:
            older, changes = older | changes, {}
        if sum(len(one.pieces) or 1 if one else 1 for one in older.values()) <= _LONGEST_RECENT:
            return layers, older | changes
        while layers and len(next(reversed(layers.values()))) <= 2 * len(older):
            older = layers.popitem()[1] | older
        older = older if layers else {name: one for name, one in older.items() if one}
        data = pack({"files": LAYER.write(older)})
        self._spare[name := f"{DATA}/layer.{self._origin()}-{digest_of(data)}"] = 0.0
        self.prefix.put(name, data)
        return layers | {name: older}, changes

    def find_strays(self) -> None:
        """Right after a commit: note what killed or outrun writers have left."""
        events = (
            entry.stored_as for entry in self.base.files.values() if is_events(entry.stored_as)
        )
        for folder in {"", DATA, *(name.rpartition("/")[0] for name in events)}:
            for name in self.prefix.list(folder)[0]:
                serial = written_for(name)
                is_ours = serial is not None and (folder == DATA or is_events(name))
                if is_ours and (serial or 0) <= self.base.manifest.serial:
                    self._spare.setdefault(f"{folder}/{name}".lstrip("/"), 0.0)

    def delete_spare(self, grace: float, only_events: bool = False) -> None:
        """Delete what `base` does not need. It must be known to have been the latest commit.

        Readers of an earlier commit get `grace` seconds. Not so for events, which TensorBoard would
        show twice.
        """
        needed, now = self.base.objects, monotonic()
        self._spare = {name: since for name, since in self._spare.items() if name not in needed}
        due = [
            name
            for name, since in self._spare.items()
            if is_events(name) or not (only_events or (since and now - since < grace))
        ]
        self._staged = {
            key: piece
            for key, piece in self._staged.items()
            if only_events and not is_events(key[0])
        }
        self.prefix.delete(due)
        for name in due:
            del self._spare[name]


class _Changed(Exception):
    """A file no longer has the bytes that were to be merged."""


def _groups(spans: list[tuple[int, Piece]]) -> Iterator[list[tuple[int, Piece]]]:
    """Neighbours that together are no larger than a piece may be."""
    group: list[tuple[int, Piece]] = []
    for start, piece in spans:
        if group and (group[-1][1].end != start or piece.end - group[0][0] > PIECE_BYTES):
            yield group
            group = []
        group.append((start, piece))
    yield group
