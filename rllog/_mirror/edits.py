"""Changes to a bucket by others than a run's job. Each is one commit, or fails as a whole."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from .._bucket.copies import Depth
from .._bucket.helper import Conflict
from .._bucket.places import STATE
from .._disk.layout import AMENDMENTS, ANNOTATIONS, holds_run
from .._store.annotations import change_annotations
from .._store.format import RunSummary
from .browsing import Listing, note_life
from .commits import Commit, prefix_of, read_commit, recall, remember
from .downloading import download_latest
from .local import remove_files, scan
from .objects import Prefix
from .picture import Picture
from .summaries import summarize
from .uploader import Uploader

_REMEMBERED_EDITS = 64
_STRAYS_EVERY = 32


def check_out(folder: Path, depth: int) -> None:
    """Make a folder as the bucket has it, whatever an earlier edit has left in it."""
    commit = download_latest(folder, prefix_of(folder), recall(folder), Depth(depth))
    remove_files(folder, [name for name in scan(folder) if name not in commit.files])
    shutil.rmtree(folder / STATE, ignore_errors=True)
    note_life(folder, commit)
    if commit.version:
        remember(folder, commit)


def commit(folder: Path) -> None:
    """Upload what has changed since `check_out`. Raises `Conflict` if the bucket has, too."""
    base = recall(folder)
    if done := _commit(folder, prefix_of(folder), base, base.manifest.summaries):
        remember(folder, done)


def publish(source: Path, target: Path) -> None:
    """Upload a new run to the URL that `target` stands for. It appears whole, or not at all."""
    prefix, amendments = prefix_of(target), source / AMENDMENTS
    if has_amendments := holds_run(amendments):
        (amendments / STATE).mkdir()
    try:
        if Listing.of(prefix) != (None, {}, set()):
            raise Conflict
        _commit(source, prefix, Commit(), summarize(source))
    except Conflict:
        raise FileExistsError(f"fork: {prefix.url} exists already. Choose another name.") from None
    if has_amendments:
        _commit(amendments, prefix_of(target / AMENDMENTS), Commit(), None)


def _commit(
    folder: Path, prefix: Prefix, base: Commit, summaries: list[dict[str, object]] | None
) -> Commit | None:
    """Returns the commit, if one was made and is the latest."""
    uploader, own = Uploader(prefix, base), os.urandom(4).hex()
    picture = Picture(folder, uploader)
    if (files := picture.saved() | picture.log()) == base.files:
        return None
    files = uploader.merged(folder, files, has_ended=False)
    if summaries and base.version:
        freed = sum(one.size for one in base.files.values()) - sum(
            one.size for one in files.values()
        )
        (first := RunSummary.from_json(summaries[0])).size -= freed
        summaries = [first.to_json(), *summaries[1:]]
    edits = [*base.manifest.edits, own][-_REMEMBERED_EDITS:]
    try:
        uploader.commit(files, edits=edits, summaries=summaries, interval=None)
    except Conflict:
        uploader.follow(read_commit(prefix, base))
        if uploader.base.version:
            uploader.delete_spare(0)
        if own not in uploader.base.manifest.edits:
            raise
        return None
    with suppress(OSError):  # The change has been made.
        if uploader.base.manifest.serial % _STRAYS_EVERY == 0:
            uploader.find_strays()
        uploader.delete_spare(0)
    return uploader.base


def annotate(folder: Path, tags: Sequence[str], untag: Sequence[str], notes: Sequence[str]) -> None:
    """As `change_annotations`. They are an object of their own, which no manifest names."""
    prefix = prefix_of(folder)
    while True:
        with tempfile.TemporaryDirectory() as scratch, suppress(Conflict):
            path, version = Path(scratch, ANNOTATIONS), None
            with suppress(FileNotFoundError):
                data, (_, _, version) = prefix.get(ANNOTATIONS)
                path.write_bytes(data)
            try:
                change_annotations(path.parent, tags, untag, notes)
            except ValueError as error:
                raise ValueError(str(error).replace(scratch + os.sep, f"{prefix.url}/")) from None
            if path.exists():
                prefix.replace(ANNOTATIONS, path.read_bytes(), version)
            return
