"""Making a folder hold a commit's files, at the cost of what it lacks."""

import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO

from .._bucket.copies import Depth
from .._bucket.placeholders import CHECKPOINT, Placeholder, placeholder_at
from .._bucket.places import place_of
from .._disk.layout import AMENDMENTS, ATTEMPTS, BOOKKEEPING, RUN_INFO
from .._store.tables import MEDIA_TABLE
from .._support.files import open_to_change, replacing
from .commits import TRIES, Commit, read_commit
from .format import MIRRORED_EVENTS, Entry, Files, Piece, inside, is_events, object_name
from .local import (
    PIECE_BYTES,
    TABLE_FILES,
    digest_of,
    intact_pieces,
    is_abandoned,
    is_media,
    looks_like,
    remove_files,
)
from .objects import Prefix, transfers

_FILES_AT_ONCE, _BYTES_AT_ONCE = 4, 4 * PIECE_BYTES
_RECORDS = re.compile(r".*\.(csv|tsv|jsonl|ndjson|npz)", re.IGNORECASE | re.DOTALL)
_DESCRIPTION = re.compile(r".*\.(json|ya?ml|txt)", re.IGNORECASE | re.DOTALL)
_OF_A_MODEL = re.compile(r"(^|/)(checkpoint|ckpt|model)[^/]*/", re.IGNORECASE)
_LARGEST_UNNAMED, _LARGEST_ARRAYS = 64 * 1024**2, 64 * 1024**2


def readers_need(name: str, size: int) -> bool:
    """Whether a file may hold another tool's records or config, going by its name."""
    if is_media(name) or is_abandoned(name):
        return False
    if is_events(name) or _DESCRIPTION.fullmatch(name):
        return True
    if _RECORDS.fullmatch(name):
        return not name.endswith(".npz") or (
            size < _LARGEST_ARRAYS and not _OF_A_MODEL.search(name)
        )
    # MLflow has a file for each metric, with just its name.
    return not Path(name).suffix and size < _LARGEST_UNNAMED and not _OF_A_MODEL.search(name)


def _depth_of(folder: Path, name: str, entry: Entry) -> Depth:
    """From which depth on a file is fetched."""
    if is_abandoned(name) and name.endswith(f"/{MEDIA_TABLE.file}"):
        return Depth.NAMES  # `prune` reads it.
    if entry.role == CHECKPOINT or is_media(name) or is_abandoned(name):
        return Depth.EVERYTHING
    if entry.role == MIRRORED_EVENTS:
        return Depth.TABLES if folder.name == AMENDMENTS else Depth.RESUMABLE
    if name.startswith(f"{ATTEMPTS}/") or BOOKKEEPING in name.split("/"):
        return Depth.NAMES
    if not readers_need(name, entry.size):
        return Depth.RESUMABLE
    return Depth.NAMES if _DESCRIPTION.fullmatch(name) else Depth.TABLES


def download_latest(folder: Path, prefix: Prefix, had: Commit, depth: Depth) -> Commit:
    """Fetch the bucket's latest commit into a folder that had another, and return it."""
    old = had.files
    for _ in range(TRIES):
        had = read_commit(prefix, had)
        with suppress(FileNotFoundError):  # The run has moved on.
            download(folder, prefix, old, had.files, depth)
            return had
        old = had.files | old
    raise ValueError(f"{prefix.url} lacks an object that its manifest names.")


def download(folder: Path, prefix: Prefix, old: Files, new: Files, depth: Depth) -> None:
    """Change a folder from the `old` files to the `new`. It may have been left halfway before."""

    def update(name: str) -> None:
        path, entry = folder / name, new[name]
        placeholder = placeholder_at(path)
        stat = path.stat() if path.is_file() and not placeholder else None
        was = old.get(name)
        known = was.pieces if was and stat and looks_like(stat, was) else None
        if stat and known == entry.pieces and looks_like(stat, entry):
            return
        # Another reader may be at a table that is here.
        if _depth_of(folder, name, entry) <= depth or (stat and name in TABLE_FILES):
            _write(path, prefix, entry, (known or []) if stat else None)
        elif placeholder != (wanted := placeholder_for(prefix, entry)):
            wanted.write(path)

    remove_files(folder, [name for name in old if name not in new])
    # For whoever reads meanwhile: a row's file comes before the row, and run.json after all rows.
    turns: list[list[str]] = [[], [], []]
    for name in new:
        turns[0 if is_media(name) else 2 if name.endswith(RUN_INFO) else 1].append(name)
    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        for names in turns:
            list(pool.map(update, names))


def placeholder_for(prefix: Prefix, entry: Entry) -> Placeholder:
    return Placeholder(entry.role, entry.size, prefix.key, entry.to_json())


def fetch(path: Path) -> None:
    """Put the real file in a placeholder's place."""
    place, placeholder = place_of(path), placeholder_at(path)
    if not (place and placeholder):
        return
    entry = Entry.from_json(placeholder.entry) if placeholder.entry else None
    with suppress(_Gone), replacing(path) as file:
        if entry:
            prefix = Prefix(place.scheme, place.bucket, placeholder.key)
            _append(file, prefix, entry, 0)
            os.utime(file.name, ns=(entry.modified, entry.modified))
        else:
            file.writelines(Prefix(place.scheme, place.bucket, "").stream(inside(placeholder.key)))
        if placeholder_at(path) != placeholder:
            raise _Gone


class _Gone(Exception):
    """A placeholder was moved, deleted or filled while its file was being fetched."""


def _write(path: Path, prefix: Prefix, entry: Entry, known: list[Piece] | None) -> None:
    """`known` are the pieces that the file is known to start with. None if there is no file."""
    kept = end = 0
    if known is not None:
        while kept < min(len(known), len(entry.pieces)) and known[kept] == entry.pieces[kept]:
            kept += 1
        with open_to_change(path) as file:
            kept = intact_pieces(file, entry, kept)
            end = entry.pieces[kept - 1].end if kept else 0
            if is_appended := end == file.seek(0, os.SEEK_END):
                _append(file, prefix, entry, kept)
        if is_appended:
            return os.utime(path, ns=(entry.modified, entry.modified))
    with replacing(path) as new:
        if end:
            with open(path, "rb") as source:
                while data := source.read(min(end - new.tell(), PIECE_BYTES)):
                    new.write(data)
        _append(new, prefix, entry, kept)
        os.utime(new.name, ns=(entry.modified, entry.modified))
    return None


def _append(file: IO[bytes], prefix: Prefix, entry: Entry, first: int) -> None:
    def get(span: tuple[int, Piece]) -> bytes:
        start, piece = span
        data, _ = prefix.get(name := object_name(entry.stored_as, *span), piece.end - start)
        if digest_of(data) != piece.digest:
            raise ValueError(f"{prefix.url}/{name} is damaged: it is not what was uploaded.")
        return data

    for spans in _batches(entry.spans[first:]):
        for data in transfers.map(get, spans):
            file.write(data)
            file.flush()


def _batches(spans: list[tuple[int, Piece]]) -> Iterator[list[tuple[int, Piece]]]:
    """As many at a time as may be held in memory."""
    batch: list[tuple[int, Piece]] = []
    for span in spans:
        batch.append(span)
        if span[1].end - batch[0][0] >= _BYTES_AT_ONCE:
            yield batch
            batch = []
    yield batch
