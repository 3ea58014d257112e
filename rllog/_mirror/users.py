"""Which helpers' programs have had a spool open, and so may still use it as a folder.

A helper holds one lock for as long as it lives, however many runs its program opens. Each spool has
an empty file for each of its users, which is named after that lock.
"""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

from .._bucket.editing import lock_path
from .._support.files import is_locked, lock, remove

_OWN = f"{os.urandom(8).hex()}.helper"


@cache
def _hold(path: Path) -> IO[bytes]:
    lock(file := open(path, "ab"))  # noqa: SIM115
    return file


def join(folder: Path) -> None:
    (users := lock_path(folder, "users")).mkdir(parents=True, exist_ok=True)
    _hold(users.with_name(_OWN))
    (users / _OWN).touch()


def leave(folder: Path) -> None:
    remove(lock_path(folder, "users") / _OWN)


def has_others(folder: Path) -> bool:
    users = lock_path(folder, "users")
    for user in [user for user in users.glob("*") if user.name != _OWN]:
        with suppress(FileNotFoundError), open(users.with_name(user.name), "rb") as file:
            if is_locked(file):
                return True
        remove(user)
    return False
