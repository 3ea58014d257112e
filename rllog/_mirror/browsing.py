"""Copying all that is below a URL for readers: runs by their manifests, and other tools' files."""

import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .._bucket.copies import LIFE, Depth, Found
from .._bucket.editing import has_manifest, lock_path
from .._bucket.placeholders import Placeholder, placeholder_at
from .._bucket.places import STATE, place_of
from .._disk.layout import AMENDMENTS, ANNOTATIONS, BOOKKEEPING, LOCK, RUN_INFO, SCALARS
from .._support.cache import Cache
from .._support.files import json_bytes, locked, read_json, remove, replacing
from .._support.platform import name_fault
from .commits import TRIES, Commit, prefix_of, read_manifest, recall, recall_fact, remember
from .downloading import download_latest, readers_need
from .format import MANIFEST, is_events, written_for
from .local import remove_files
from .objects import Prefix, Stamp

_FOLDERS_AT_ONCE = 12
_OVERLAP_BYTES = 1024
_LOOSE = f"{STATE}/loose.json"
_manifests: Cache[Path, list[Commit]] = Cache(lambda _: [Commit()])


class Listing(NamedTuple):
    """What is right in one folder of a bucket."""

    manifest: Stamp | None
    loose: dict[str, Stamp]
    """The objects that are files by themselves, such as another tool's."""
    folders: set[str]

    @classmethod
    def of(cls, prefix: Prefix) -> "Listing":
        objects, folders = prefix.list()
        manifest = objects.pop(MANIFEST, None)
        # A bucket may have both `x` and `x/y`, and any name at all.
        loose = {
            name: stamp
            for name, stamp in objects.items()
            if written_for(name) is None and name not in folders and _fits(name)
        }
        return cls(manifest, loose, set(filter(_fits, folders)))

    @property
    def has_plain_run(self) -> bool:
        """Whether a run's folder was copied here file by file."""
        return not self.manifest and not {RUN_INFO, SCALARS}.isdisjoint(self.loose)

    @property
    def holds_run(self) -> bool:
        return bool(self.manifest) or self.has_plain_run or any(map(is_events, self.loose))


def _fits(name: str) -> bool:
    return name not in ("", ".", "..", STATE) and not name_fault(name)


def refresh(top: Path, depth: Depth, tell: Callable[[str], None]) -> list[Found]:
    """Bring a copy up to date, and return the folders in it that have manifests."""
    found: list[Found] = []
    listing = Listing.of(prefix_of(top))
    is_bare = not (listing.manifest or listing.loose.keys() - {ANNOTATIONS})
    if is_bare and listing.folders <= {AMENDMENTS} and _refresh_as_part(top, depth):
        if top.is_file():
            return []
        level = [(top, listing, True)]
    elif listing == (None, {}, set()):
        _remove(top)
        return []
    else:
        level = [(top, listing, False)]

    def visit(folder: Path, listing: Listing, is_inside: bool) -> list[tuple[Path, bool]]:
        with locked(lock_path(folder, "copying")):
            try:
                found.extend(_refresh_folder(folder, listing, is_inside, depth))
            except ValueError as error:
                if folder == top or depth is Depth.EVERYTHING:
                    raise
                tell(f"a run is left out. {error}")
                _remove(folder)
                return []
        is_inside = is_inside or bool(listing.manifest)
        hidden = {".hydra", BOOKKEEPING} if listing.has_plain_run else {".hydra"}
        names = (name for name in listing.folders if name[0] != "." or name in hidden)
        return [(folder / name, is_inside) for name in names]

    with ThreadPoolExecutor(_FOLDERS_AT_ONCE) as pool:
        while level:
            below = [one for children in pool.map(visit, *zip(*level)) for one in children]
            listings = pool.map(lambda child: Listing.of(prefix_of(child[0])), below)
            level = [(path, one, is_inside) for (path, is_inside), one in zip(below, listings)]
    return sorted(found, key=lambda one: one.folder)


def _refresh_as_part(path: Path, depth: Depth) -> bool:
    """Fetch what is not a folder by itself: a lone file, or a part of a run such as a trial."""
    place = place_of(path)
    assert place
    for parent in path.parents[: len(Path(place.key).parts)]:
        with suppress(PermissionError), locked(lock_path(parent, "copying")):
            listing = Listing.of(prefix := prefix_of(parent))
            if parent == path.parent and path.name in listing.loose:
                _copy_loose(parent, prefix, listing.loose, only=path.name)
                return True
            if listing.manifest:
                _copy_run(parent, prefix, listing.manifest, max(depth, Depth.TABLES))
                return path.exists()
    return False


def _refresh_folder(folder: Path, listing: Listing, is_inside: bool, depth: Depth) -> list[Found]:
    prefix, found = prefix_of(folder), []
    if folder.is_file():
        remove(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if stamp := listing.manifest:
        is_plain = AMENDMENTS not in listing.folders and not any(map(is_events, listing.loose))
        head = _head(folder, prefix, stamp) if depth is Depth.SUMMARY and is_plain else Commit()
        if head.manifest.summaries is not None:
            found.append(Found(folder, head.life, head.manifest.summaries))
        else:
            commit = _copy_run(folder, prefix, stamp, depth or Depth.TABLES)
            found.append(Found(folder, commit.life, None))
    elif has_manifest(folder):
        remove_files(folder, [*recall(folder).files, LOCK])
        shutil.rmtree(folder / STATE)
    _copy_loose(folder, prefix, listing.loose, everything=depth is Depth.EVERYTHING)
    for child in folder.iterdir():
        is_gone = child.name[0] != "." and child.name not in listing.folders and child.is_dir()
        if is_gone and (has_manifest(child) or not (is_inside or stamp)):
            _remove(child)
    return found


def _head(folder: Path, prefix: Prefix, stamp: Stamp) -> Commit:
    """A folder's manifest, which is fetched again only if it has changed."""
    if not _is_same((last := _manifests[folder])[0], stamp):
        last[0] = read_manifest(prefix)
    return last[0]


def _is_same(commit: Commit, stamp: Stamp) -> bool:
    return bool(commit.version and commit.version["e_tag"] == stamp.version["e_tag"])


def _copy_run(folder: Path, prefix: Prefix, stamp: Stamp, depth: Depth) -> Commit:
    had, had_depth = recall(folder), recall_fact(folder, "depth")
    if _is_same(had, stamp) and isinstance(had_depth, int) and had_depth >= depth:
        return had
    if had.version:
        remember(folder, had)  # Without its depth, until it is whole again.
    commit = download_latest(folder, prefix, had, depth)
    note_life(folder, commit)
    remember(folder, commit, depth=depth)
    return commit


def note_life(folder: Path, commit: Commit) -> None:
    """Leave what tells a reader whether the run's job lives."""
    with replacing(folder / LIFE) as file:
        file.write(json_bytes(commit.life._asdict()))
    if commit.files and not (folder / LOCK).exists():
        (folder / LOCK).touch()


def _copy_loose(
    folder: Path,
    prefix: Prefix,
    objects: dict[str, Stamp],
    only: str = "",
    everything: bool = False,
) -> None:
    tags = read_json(folder / _LOOSE)
    before = dict(tags)
    try:
        for name in tags.keys() - objects.keys():
            remove(folder / name)
            del tags[name]
        for name, stamp in objects.items() if not only else [(only, objects[only])]:
            path, key = folder / name, f"{prefix.key}/{name}".lstrip("/")
            is_needed = only or everything or readers_need(f"{folder.name}/{name}", stamp.size)
            is_current = tags.get(name) == stamp.version["e_tag"] and path.exists()
            if is_needed and (not is_current or placeholder_at(path)):
                _copy_object(path, prefix, stamp)
            elif not is_current:
                Placeholder("", stamp.size, key, None).write(path)
            tags[name] = stamp.version["e_tag"]
    finally:
        if tags != before:
            with replacing(folder / _LOOSE) as file:
                file.write(json_bytes(tags))


def _copy_object(path: Path, prefix: Prefix, stamp: Stamp) -> None:
    for _ in range(TRIES):
        with suppress(FileNotFoundError):  # It was replaced or deleted just now.
            if not _extend_events(path, prefix, stamp):
                with replacing(path) as file:
                    is_small = stamp.size <= _OVERLAP_BYTES**2
                    file.writelines(
                        prefix.get(path.name, stamp.size)[:1]
                        if is_small
                        else prefix.stream(path.name)
                    )
            os.utime(path, (stamp.time, stamp.time))
            return
    remove(path)


def _extend_events(path: Path, prefix: Prefix, stamp: Stamp) -> bool:
    """Fetch only the end of an event file, which its writer has uploaded again with more in it."""
    if not (
        is_events(path.name) and path.exists() and _OVERLAP_BYTES < path.stat().st_size < stamp.size
    ):
        return False
    with open(path, "r+b") as file:
        start = file.seek(-_OVERLAP_BYTES, os.SEEK_END)
        data, _ = prefix.get(path.name, stamp.size - start, start)
        if not data.startswith(file.read()):
            return False
        file.write(data[_OVERLAP_BYTES:])
    return True


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        remove(path)
