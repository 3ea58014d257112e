"""Which of a run's files it can do without, and deleting them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from .._bucket.copies import Depth, life_of
from .._bucket.editing import editing_run, has_manifest
from .._bucket.helper import Conflict
from .._bucket.placeholders import size_of
from .._bucket.places import Area, local_path, url_of
from .._disk.layout import ABANDONED, CHECKPOINTS, MEDIA, checkpoint_path
from .._store.amendments import amendments_of, amendments_owed
from .._store.checkpoints import best_checkpoint, is_our_checkpoint, saved_checkpoints
from .._store.claim import is_alive, is_held
from .._store.format import Status, read_description
from .._store.positions import saved_positions, shortfalls
from .._store.pruned import note_pruned
from .._store.rewind import is_unfinished
from .._store.tables import MEDIA_TABLE, TABLES
from .._support.files import remove

# Not `original-*.csv`, which is a table as somebody's spreadsheet saved it.
_SET_ASIDE = re.compile(
    r"(events-[0-9a-f]{8}\.bin|torn-[0-9a-f]{8}-\w+\.csv"
    r"|projector-[0-9a-f]{8}/[0-9a-f]{16}-\d+/((tensors|metadata)\.tsv|sprite\.png|embedding\.json))"
)
_REWIND = re.compile(r"rewind(_\d+)?")
_MEDIA_FILE = re.compile(rf"{MEDIA}/[\w-]+\.\w+")


class LeftAlone(Exception):
    """Nothing of a run may be deleted now. The message says why."""


@dataclass
class Pruning:
    """The files that one run can do without."""

    folder: Path
    last_opened: str | None
    """The start of the last attempt that the plan knows of."""
    checkpoints: list[Path] = field(default_factory=list)
    abandoned: list[Path] = field(default_factory=list)
    media: dict[Path, list[str]] = field(default_factory=dict)
    """By the store whose table lists them."""
    media_owed_to: list[str] = field(default_factory=list)
    """The backends for whose sake the media stay."""

    @property
    def media_files(self) -> list[Path]:
        return [store / file for store, files in self.media.items() for file in files]

    @property
    def files(self) -> list[Path]:
        return [*self.checkpoints, *self.abandoned, *self.media_files]


def plan_pruning(folder: Path, with_media: bool) -> Pruning:
    """What could go now. It changes nothing."""
    if not (url := url_of(folder)):
        return _plan(folder, with_media)
    folder = local_path(url, Area.EDIT)
    with editing_run(folder, Depth.TABLES if with_media else Depth.NAMES, uploads=False):
        if not has_manifest(folder):
            raise LeftAlone("it was not uploaded as a run of its own")
        return _plan(folder, with_media)


def _plan(folder: Path, with_media: bool) -> Pruning:
    attempt = read_description(folder).last_opened
    if _is_held(folder) or (attempt.status is Status.RUNNING and is_alive(folder, attempt)):
        raise LeftAlone("it is open")
    if is_unfinished(folder):
        raise LeftAlone("it was killed in a rewind, which a resume finishes")
    pruning = Pruning(folder, attempt.start, _old_checkpoints(folder))
    pruning.abandoned = _real(_abandoned(folder / ABANDONED))
    if with_media:
        stores = filter(None, (folder, amendments_of(folder)))
        media = {store: files for store in stores if (files := _media(store, with_texts=False))}
        pruning.media_owed_to = _backends_behind(folder) if media else []
        pruning.media = {} if pruning.media_owed_to else media
    return pruning


def prune(pruning: Pruning) -> None:
    """Delete the files. It may be killed at any moment.

    It takes no hold on the run, which would turn away a job that resumes it. It stops instead.
    """
    try:
        with editing_run(pruning.folder, Depth.NAMES):
            _delete(pruning)
    except Conflict:
        raise LeftAlone("it has been changed meanwhile") from None


def _delete(pruning: Pruning) -> None:
    folder = pruning.folder

    def check_unopened() -> None:
        if _is_held(folder) or read_description(folder).last_opened.start != pruning.last_opened:
            raise LeftAlone("a job has opened it meanwhile")

    check_unopened()
    for store, files in pruning.media.items():
        note_pruned(store, files)
    for path in pruning.files:
        check_unopened()
        remove(path)
    emptied = {above for path in pruning.abandoned for above in path.parents}
    for inner in sorted((path for path in emptied if folder in path.parents), reverse=True):
        with suppress(OSError):
            inner.rmdir()


def _is_held(folder: Path) -> bool:
    life = life_of(folder)
    return life.is_alive if life else is_held(folder)


def freed_bytes(files: Iterable[Path]) -> int:
    """What deleting these files would free. One that a fork links to takes its room as before."""
    stats = [(path, path.stat()) for path in files]
    links = Counter((stat.st_dev, stat.st_ino) for _, stat in stats)
    freed = {
        (s.st_dev, s.st_ino): size_of(path)
        for path, s in stats
        if links[s.st_dev, s.st_ino] >= s.st_nlink
    }
    return sum(freed.values())


def _old_checkpoints(folder: Path) -> list[Path]:
    saved = saved_checkpoints(folder)
    ours = [one for one in saved if is_our_checkpoint(checkpoint_path(folder, one.step))]
    old = (one for one in ours[:-1] if one != best_checkpoint(saved))
    return [checkpoint_path(folder, one.step) for one in old]


def _abandoned(top: Path) -> Iterator[Path]:
    if top.is_symlink():
        return
    for path in sorted(top.rglob("*")):
        if _SET_ASIDE.fullmatch(name := path.relative_to(top).as_posix()):
            yield path
        elif _REWIND.fullmatch(name) and not path.is_symlink():
            yield from filter(is_our_checkpoint, sorted((path / CHECKPOINTS).glob("step_*.pt")))
            yield from (path / file for file in _media(path, with_texts=True))
            # Last, so that after a kill the table still tells which media files are ours.
            yield from (path / table.file for table in TABLES)


def _media(store: Path, with_texts: bool) -> list[str]:
    """The files that a store's table lists. Texts are small, and may hold a run's config."""
    if MEDIA_TABLE.is_foreign(store):
        return []
    rows = (fields for _, _, fields in MEDIA_TABLE.rows(store) if fields)
    listed = dict.fromkeys(fields[3] for fields in rows if with_texts or fields[2] != "text")
    return [file for file in listed if _MEDIA_FILE.fullmatch(file) and _real([store / file])]


def _real(paths: Iterable[Path]) -> list[Path]:
    """rllog makes no symbolic links."""
    return [path for path in paths if path.is_file() and not path.is_symlink()]


def _backends_behind(folder: Path) -> list[str]:
    positions = saved_positions(folder)
    return [
        saved.adapter or "a backend of the script's own"
        for saved, shortfall in zip(positions, shortfalls(folder, positions))
        if shortfall.lacks or amendments_owed(folder, saved).lacks
    ]
