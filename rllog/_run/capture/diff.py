"""`capture="diff"`: the checkout's uncommitted changes to tracked files, in diff.patch."""

import subprocess
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from ..._config.secrets import Masker
from ..._delivery.pump import Pump
from ..._store.attempts import DIFF_FILE
from ..._store.provenance import code_folder, describe_launch
from ..._support.files import replacing
from ..._support.latch import Latch
from ..._support.messages import warn
from ..._support.process import opening_files
from ..._support.threads import Background
from . import warn_of_failure
from .copier.transcript import make_attempt_folder

MAX_BYTES, MAX_FILE_BYTES = 1024**2, 256 * 1024
_MOST_READ, _MOST_LISTED = 64 * 1024**2, 100
_PATIENCE = 2.0
_FILE_START = b"diff --git "
# Plumbing: unlike `git diff`, it never rewrites the index, and the user's settings don't shape it.
_COMMAND = (
    *("git", "--no-optional-locks", "-c", "core.fsmonitor=", "-c", "core.bigFileThreshold=16m"),
    *("diff-index", "--patch", "--find-renames", "--no-ext-diff", "--no-textconv", "HEAD", "--"),
)


class DiffCapture:
    """Asks git once, in the background."""

    def __init__(self, folder: Path, pump: Pump) -> None:
        self._path = folder / DIFF_FILE
        self._secrets: frozenset[str] = frozenset()
        self._patch: str | None = None
        self._saved: str | None = None
        self._git: subprocess.Popen[bytes] | None = None
        self._is_given_up = False
        self._background = Background("diff")
        self._submit(partial(self._collect, code_folder(describe_launch()) or "."))

    def learn_secrets(self, secrets: frozenset[str]) -> None:
        self._secrets = secrets
        self._submit(self._save)

    def stop(self) -> None:
        # Saved again if the environment has gained secrets.
        if not self._is_given_up and not self._submit(self._save).wait(_PATIENCE):
            self._is_given_up = True
            if self._git and self._patch is None:
                self._git.kill()
                warn('rllog: capture="diff" has no diff, as git was slower than the whole run.')

    def _submit(self, work: Callable[[], None]) -> Latch:
        def harmlessly() -> None:
            try:
                work()
            except Exception as error:
                self._patch = None
                if not self._is_given_up:
                    warn_of_failure("diff", error)

        return self._background.submit(harmlessly)

    def _collect(self, folder: str) -> None:
        with opening_files:  # A child forked meanwhile would hold git's pipe open.
            git = self._git = subprocess.Popen(
                _COMMAND,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        with git:
            assert git.stdout
            patch, is_read = _bounded(iter(partial(git.stdout.readline, MAX_FILE_BYTES), b""))
            if not is_read:
                git.kill()
        if is_read and git.returncode:
            raise RuntimeError(f"git finds no checkout with a commit in {folder}")
        self._patch = patch.decode(errors="surrogateescape")
        self._save()

    def _save(self) -> None:
        if self._patch is None:
            return
        masked = Masker(self._secrets)(self._patch)
        if masked != self._saved:
            make_attempt_folder(self._path.parent)
            with replacing(self._path) as file:
                file.write(masked.encode(errors="surrogateescape"))
            self._patch = self._saved = masked


def _bounded(lines: Iterable[bytes]) -> tuple[bytes, bool]:
    """The patch, and whether all of git's output was read.

    A file's changes are kept whole or not at all. So the patch still applies, and one large
    notebook does not crowd out the code.
    """
    kept, notes = bytearray(), []
    file_start, skipping, read = 0, False, 0
    for line in lines:
        if line.startswith(_FILE_START):
            file_start, skipping = len(kept), False
        if not skipping:
            kept += line
        if (read := read + len(line)) > _MOST_READ:
            del kept[file_start:]
            break
        if len(kept) > min(file_start + MAX_FILE_BYTES, MAX_BYTES):
            names = kept[file_start + len(_FILE_START) :].partition(b"\n")[0]
            notes.append(b"# rllog: too large, and left out: %s\n" % names)
            del kept[file_start:]
            skipping = True
    if len(notes) > _MOST_LISTED or read > _MOST_READ:
        notes[_MOST_LISTED:] = [b"# rllog: further changes are left out too\n"]
    return b"".join(notes) + kept, read <= _MOST_READ
