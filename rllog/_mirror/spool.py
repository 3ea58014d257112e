"""The folder that a job writes: making it the run's one writer, and uploading it.

The manifest names the spool that may upload. All that a spool knows is in its folder, so any
process on the machine can upload it, in turns: a job's helper, another writer's, or `rllog sync`.
"""

import errno
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._bucket.copies import Depth
from .._bucket.editing import has_manifest, lock_path
from .._bucket.helper import Conflict
from .._bucket.placeholders import placeholder_at
from .._bucket.places import STATE, Area, place_of
from .._disk.layout import ABANDONED, holds_run, info_path
from .._store.claim import is_held
from .._store.format import Status, read_description
from .._store.rewind import is_unfinished
from .._store.rewind_log import LOG_FILES, log_version
from .._support.files import locked, move
from .._support.nested import unused
from . import local, users
from .browsing import Listing
from .commits import Commit, prefix_of, read_commit, read_manifest, recall, recall_fact, remember
from .downloading import download, placeholder_for
from .format import MANIFEST, Files
from .missing import cleared_away
from .objects import Version
from .picture import Picture, Unsteady, saved_part
from .summaries import summarize
from .uploader import Uploader

_GRACE = 60.0
"""For how long the objects of an earlier commit stay, for those who are reading it."""
_TRIES, _PAUSE, _DYING_SECONDS = 5, 0.05, 60.0


class Outrun(Exception):
    """Another machine has resumed the run."""


class Spool:
    """One run's spool. `tell` takes a message for the user."""

    def __init__(self, folder: Path, tell: Callable[[str], None]) -> None:
        self.folder, self._tell = folder, tell
        self._prefix = prefix_of(folder)
        self.url = self._prefix.url
        self.uploader = Uploader(self._prefix, Commit())
        self.interval: float | None = None
        """The seconds between two uploads, while a job of this helper's has the run open."""
        self._turn = threading.Lock()
        self._last_taken = 0
        self._outdated: Version | None = None
        """Of the commit that the folder remembers, if a full disk has kept a later one out."""
        self._unreadable: set[str] = set()
        self._is_unsure = self._may_have_strays = True
        """Whether a commit may have arrived unknown to us, or objects that none names."""

    @contextmanager
    def _taking_turn(self) -> Iterator[None]:
        with self._turn, locked(lock_path(self.folder, "uploading")):
            kept = recall(self.folder, self.uploader.base)
            if kept.version and kept.version not in (self.uploader.base.version, self._outdated):
                self.uploader.follow(kept)
                self._last_taken = 0
            try:
                yield
            finally:
                self.uploader.settle()

    @property
    def _is_filled(self) -> bool:
        """Whether the folder has become the run. Until then, a missing file is no deleted one."""
        return bool(recall_fact(self.folder, "filled"))

    # Opening

    def claim_new(self, interval: float) -> bool:
        """Start a run. False if the name is taken."""
        with self._taking_turn():
            if Listing.of(self._prefix).holds_run or is_held(self.folder):
                return False
            return self._become_writer(Commit(), interval)

    def take_over(self, shared: bool, interval: float) -> None:
        """Become the writer of the run, whoever was, or start it."""
        with self._taking_turn():
            if Listing.of(self._prefix).has_plain_run:
                raise FileExistsError(
                    f"{self.url} holds a run that was copied there file by file, which can be read "
                    f"but not continued. Continue a copy of it, which rllog fork makes."
                )
            while True:
                latest = read_commit(self._prefix, self.uploader.base)
                goes_on = (
                    self._is_filled and self._is_ours(latest) and not self._lacks(latest.files)
                )
                if not (shared and goes_on) and self._stays_held():
                    raise RuntimeError(
                        f"The run in {self.url} is held by a live process on this machine. Close "
                        f"or end that first, or use another exp_name. If this is another rank of "
                        f"the same job, pass rank= to set_adapter."
                    )
                if (
                    self._go_on(latest, interval)
                    if goes_on
                    else self._become_writer(latest, interval)
                ):
                    return

    def _stays_held(self) -> bool:
        """Whether a process has the folder open. Others take its lock for an instant, to look."""
        if is_held(self.folder):
            time.sleep(_PAUSE)
            return is_held(self.folder)
        return False

    def _is_ours(self, latest: Commit) -> bool:
        """Whether the bucket has nothing from a job that this spool lacks.

        The last upload's answer may have been lost. More uploads than that mean that the spool is
        an old copy, as from a disk's snapshot.
        """
        ours, theirs = self.uploader.base.manifest, latest.manifest
        return (
            bool(latest.version)
            and ours.spool == theirs.spool
            and theirs.uploads <= ours.uploads + 1
        )

    def _lacks(self, files: Files) -> bool:
        """Whether rows have gone that no rewind took out, as when the machine lost its power."""
        found = local.scan(self.folder)
        was_rewound = is_unfinished(self.folder) or log_version(self.folder) != _rewinds(files)
        return any(
            name not in found or (found[name].st_size < files[name].size and not was_rewound)
            for name in local.TABLE_FILES & files.keys()
        )

    def _go_on(self, latest: Commit, interval: float) -> bool:
        """Keep the spool, which is as far as the bucket or further."""
        self._follow(latest)
        self._restore()
        try:
            self._commit(latest.files, interval)
        except Conflict:
            return False
        users.join(self.folder)
        # Now, so that ranks on other machines load the checkpoint that this one does.
        with suppress(Unsteady, Conflict):
            self._upload(interval, lambda: False)
        return True

    def _restore(self) -> None:
        """Bring back what was cleared away. After a rewind, it may be what that took out."""
        folder, files = self.folder, self.uploader.base.files
        if not (is_held(folder) or is_unfinished(folder)) and log_version(folder) == _rewinds(
            files
        ):
            download(folder, self._prefix, {}, cleared_away(folder, files), Depth.RESUMABLE)

    def _become_writer(self, latest: Commit, interval: float) -> bool:
        """Shut out the last writer, and fetch the run as it left it. False if it has moved on."""
        had, spool = recall(self.folder), os.urandom(8).hex()
        claim = Uploader(self._prefix, latest)
        try:
            claim.commit(latest.files, spool=spool, interval=interval)
        except Conflict:
            claim.follow(read_commit(self._prefix, latest))
            if claim.base.manifest.spool != spool:
                return False
        users.join(self.folder)
        self.uploader, self._last_taken, self._may_have_strays = claim, 0, True
        if has_manifest(self.folder) or holds_run(self.folder):
            self._clear(had.files)
        remember(self.folder, claim.base)
        # What the program has put there already is newer.
        files = {
            name: one for name, one in latest.files.items() if not (self.folder / name).exists()
        }
        try:
            download(self.folder, self._prefix, {}, files, Depth.RESUMABLE)
        except FileNotFoundError:
            if read_commit(self._prefix, latest).manifest.spool == spool:
                raise ValueError(f"{self.url} lacks an object that its manifest names.") from None
            raise RuntimeError(f"Another machine has resumed {self.url} just now.") from None
        remember(self.folder, claim.base, filled=True)
        return True

    def _clear(self, uploaded: Files) -> None:
        """Empty the spool. If anything in it was not uploaded, all of it is kept elsewhere."""
        names = [name for name, _ in local.all_files(self.folder)]
        is_uploaded = local.is_uploaded(self.folder, uploaded)
        if has_manifest(self.folder):
            remember(self.folder, recall(self.folder))
        if is_uploaded:
            return local.remove_files(self.folder, names)
        place = place_of(self.folder)
        assert place
        (place.root / Area.KEPT.value).mkdir(0o700, exist_ok=True)
        wanted = place.path_in(Area.KEPT)
        kept = wanted.with_name(
            unused(wanted.name, {path.name for path in wanted.parent.glob("*")})
        )
        for name in names:
            (kept / name).parent.mkdir(parents=True, exist_ok=True)
            move(self.folder / name, kept / name)
        local.remove_empty_folders(self.folder, names)
        self._tell(
            f"{self.url} has gone on without this machine. What this one had logged and not "
            f"uploaded is kept, as a run, in {kept}."
        )
        return None

    # Uploading

    def catch_up(self) -> bool:
        """`upload` a spool that was left behind."""
        with self._taking_turn():
            if self._is_filled:
                self._follow(read_commit(self._prefix, self.uploader.base))
                self._restore()
        return self.upload()

    def upload(self, is_urgent: Callable[[], bool] = lambda: False) -> bool:
        """Have the bucket hold all that the spool does now. Returns whether that was news.

        Once `is_urgent`, rows do not wait for a checkpoint that is on its way.
        """
        with self._taking_turn():
            base = self.uploader.base
            if not base.version or (has_manifest(self.folder) and not self._is_filled):
                return False
            for _ in range(_TRIES):
                # Another process may have the folder open too.
                others = base.manifest.interval if is_held(self.folder) else None
                try:
                    self._upload(self.interval or others, is_urgent)
                    return self.uploader.base.files != base.files
                except Conflict:
                    self._follow(read_commit(self._prefix, self.uploader.base))
                except Unsteady:
                    self.uploader.settle()
                    time.sleep(_PAUSE)
            if is_unfinished(self.folder) and not (self.interval or is_held(self.folder)):
                raise RuntimeError(
                    "it was killed in a rewind. Resume it once, which finishes that."
                )
            if self.interval and time.time() - self.uploader.base.time > self.interval:
                with suppress(Conflict):  # A sign of life.
                    self._commit(self.uploader.base.files, self.interval)
            raise Unsteady

    def _upload(self, interval: float | None, is_urgent: Callable[[], bool]) -> None:
        folder, uploader = self.folder, self.uploader
        if uploader.base.files and not info_path(folder).exists():  # The folder was deleted.
            if interval:
                raise Unsteady
            return
        if not has_manifest(folder) or self._lacks(uploader.base.files):
            self._keep_what_is_gone()
        picture = Picture(folder, uploader, self._last_taken, self._note_unreadable)

        def upload_rows() -> None:
            beat = interval or uploader.base.manifest.interval  # A job's last upload may be long.
            if is_urgent() or (beat and time.time() - uploader.base.time > beat):
                with uploader.overtaking():
                    self._upload_log(picture, beat)

        uploader.meanwhile = upload_rows
        try:
            saved = uploader.merged(folder, picture.saved(), not interval)
            uploader.await_uploads()
        except Conflict:
            raise
        except (OSError, Unsteady):  # It may be this one file that the bucket does not take.
            with suppress(OSError, Unsteady), uploader.overtaking():
                self._upload_log(picture, interval or uploader.base.manifest.interval)
            raise
        finally:
            uploader.meanwhile = lambda: None
        summaries = summarize(folder)
        files = saved | uploader.merged(folder, picture.log(), not interval)
        if not has_manifest(folder):  # It is being deleted.
            raise Unsteady
        was_open = bool(uploader.base.manifest.interval)
        if interval or was_open or files != uploader.base.files or self._is_unsure:
            self._commit(files, interval, summaries=summaries)
            if self._may_have_strays or not interval:
                uploader.find_strays()
                self._may_have_strays = False
        self._last_taken = picture.taken
        uploader.delete_spare(_GRACE if interval else 0)

    def _note_unreadable(self, name: str) -> None:
        if name not in self._unreadable:
            self._unreadable.add(name)
            self._tell(f"{self.folder / name} may not be read, so the run is uploaded without it.")

    def _upload_log(self, picture: Picture, interval: float | None) -> None:
        """Commit the latest log with the saved files that the bucket has, if they go together."""
        files = self.uploader.base.files
        if picture.rewinds != _rewinds(files):
            return self._commit(files, interval)
        summaries = summarize(self.folder)
        log = self.uploader.merged(self.folder, picture.log(), has_ended=False)
        if not has_manifest(self.folder):
            raise Unsteady
        if read_description(self.folder).last_opened.status in (Status.FINISHED, Status.EXITED):
            # A run is not finished before its last checkpoint has arrived.
            name, summaries = info_path(self.folder).name, self.uploader.base.manifest.summaries
            log.pop(name, None)
            log |= {name: files[name]} if name in files else {}
        self._commit(saved_part(files) | log, interval, summaries=summaries)
        return self.uploader.delete_spare(_GRACE, only_events=True)

    def _commit(self, files: Files, interval: float | None, **facts: object) -> None:
        uploads, self._is_unsure = self.uploader.base.manifest.uploads + 1, True
        self.uploader.commit(files, interval=interval, uploads=uploads, **facts)
        if has_manifest(self.folder):
            self._remember_base()
        self._is_unsure = False

    def _remember_base(self) -> None:
        """When the disk is full, the upload matters most. The next commit tries again."""
        try:
            remember(self.folder, self.uploader.base, filled=True)
            self._outdated = None
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            self._outdated = recall(self.folder).version

    def _follow(self, latest: Commit) -> None:
        """Go on from a commit that came as a surprise: ours, whose answer was lost, or an edit."""
        uploader, base = self.uploader, self.uploader.base
        if not latest.version:
            raise FileNotFoundError(f"{self.url} has been deleted.")
        if not self._is_ours(latest):
            # What was uploaded in vain goes, or TensorBoard would show it.
            uploader.follow(latest)
            with suppress(OSError):
                uploader.delete_spare(0)
            uploader.follow(base)
            raise Outrun
        if latest.manifest.edits == base.manifest.edits:
            uploader.settle()
            uploader.base = latest
        else:
            if latest.manifest.uploads == base.manifest.uploads:
                self._take_edits(base.files, latest.files)
            uploader.follow(latest)
        self._remember_base()

    def _take_edits(self, old: Files, new: Files) -> None:
        """Do here what `prune` or `sync` did in the bucket, to the files that are as they were."""
        found = local.scan(self.folder)
        names = {
            name
            for name in old.keys() | new.keys()
            if old.get(name) != new.get(name)
            and (
                local.has_all_of(self.folder, name, found[name], old.get(name))
                if name in found
                else name not in old
            )
        }
        before, after = ({name: one[name] for name in names & one.keys()} for one in (old, new))
        download(self.folder, self._prefix, before, after, Depth.RESUMABLE)

    def _keep_what_is_gone(self) -> None:
        """The spool was deleted in mid-run. That must not delete the run in the bucket."""
        base, gone = self.uploader.base, Files()
        for name, entry in base.files.items():
            if not placeholder_at(path := self.folder / name):
                try:
                    with open(path, "rb") as file:
                        is_there = local.intact_pieces(file, entry) == len(entry.pieces)
                except FileNotFoundError:
                    is_there = False
                gone |= {} if is_there else {name: entry}
        place = f"{ABANDONED}/deleted-{base.manifest.serial}"
        for name, entry in gone.items():
            placeholder_for(self._prefix, entry).write(self.folder / place / name)
        remember(self.folder, base, filled=True)
        if gone:
            self._tell(
                f"What {self.url} had of the files that were deleted here stays, in {place}/."
            )

    # Ending

    def give_up_name(self) -> None:
        """Undo the start of a run that has not come to be."""
        with self._taking_turn():
            if self.uploader.base.files or holds_run(self.folder) or is_held(self.folder):
                return
            if self._is_ours(latest := read_commit(self._prefix, Commit())) and not latest.files:
                self._prefix.delete([MANIFEST])
                shutil.rmtree(self.folder / STATE)
                self.uploader.follow(Commit())

    def await_release(self) -> None:
        """Wait until the folder's lock is free, unless it may be another program's."""
        deadline = time.monotonic() + _DYING_SECONDS
        while is_held(self.folder) and time.monotonic() < deadline:
            if users.has_others(self.folder):
                return
            time.sleep(_PAUSE)

    def remove(self) -> None:
        """Delete the folder, if nobody uses it and the bucket has all of it."""
        with self._unused() as is_unused:
            is_uploaded = is_unused and local.is_uploaded(self.folder, self.uploader.base.files)
            if is_uploaded and read_manifest(self._prefix).version:
                self._delete()

    def make_way(self) -> None:
        """Give up a spool that has been outrun, and keep what it has not uploaded."""
        with self._unused() as is_unused:
            if is_unused:
                self._delete()

    @contextmanager
    def _unused(self) -> Iterator[bool]:
        with self._taking_turn():
            users.leave(self.folder)
            is_used = users.has_others(self.folder) or is_held(self.folder)
            yield has_manifest(self.folder) and not is_used

    def _delete(self) -> None:
        self._clear(self.uploader.base.files)
        shutil.rmtree(self.folder / STATE)
        self.uploader.follow(Commit())
        with suppress(OSError):
            self.folder.rmdir()


def _rewinds(files: Files) -> int:
    """As `log_version`, of a commit."""
    return sum(files[name].size for name in LOG_FILES if name in files)
