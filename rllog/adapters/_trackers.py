"""What the adapters for experiment trackers have in common."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from .._support.messages import describe
from .._support.scratch import ScratchFolder

_HASH_LENGTH = 8
_LOOKS_MAPPED = re.compile(rf"_[0-9a-f]{{{_HASH_LENGTH}}}\Z")


def check_installed(package: str, extra: str) -> None:
    """Without importing it, which takes seconds and is left to the backend's thread."""
    if find_spec(package) is None:
        raise ImportError(
            f'The {extra} adapter needs {package}. Install it with: pip install "rllog[{extra}]"'
        )


def fitted_name(name: str, cleaned: str, limit: int) -> str:
    """A name that a tracker takes: always the same for `name`, and another for any other name.

    `cleaned` is the name with what the tracker refuses replaced. Where it differs or is too long,
    it gets a hash of `name`, as in `a_b_1f2e3d4c`. So does a name that already ends like that.
    """
    if cleaned == name and len(name) <= limit and not _LOOKS_MAPPED.search(name):
        return name
    digest = hashlib.sha256(name.encode()).hexdigest()[:_HASH_LENGTH]
    return f"{cleaned[: limit - _HASH_LENGTH - 1]}_{digest}"


def check_text(adapter: str, option: str, value: object) -> str | None:
    """An option such as `project`. YAML and the command line may have made a number of it."""
    if value is not None and (isinstance(value, bool) or not isinstance(value, str | int | float)):
        raise TypeError(f"{adapter}: {option} is {describe(value)}. Pass a string.")
    return None if value is None else str(value)


def check_tags(adapter: str, tags: object) -> list[str]:
    """One tag, or a list of them."""
    listed = tags if isinstance(tags, list | tuple) else [tags]
    return [text for tag in listed if (text := check_text(adapter, "a tag", tag))]


def check_address(adapter: str, option: str, address: str | None) -> str | None:
    """A server's address, which is stored in the run's folder."""
    if not address:
        return None
    parts = urlsplit(address)
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        raise ValueError(
            f"{adapter}: {option} must be an address such as https://example.org, with no user "
            f"name or password in it."
        )
    return address.rstrip("/")


def check_flag(adapter: str, option: str, value: object) -> None:
    if value not in (True, False, None):
        raise TypeError(f"{adapter}: {option} is {describe(value)}. Pass True or False.")


@contextmanager
def temporary_file(name: str, data: bytes) -> Iterator[Path]:
    """For a client that takes only a path. `name` must be fit for a file."""
    folder = ScratchFolder()
    try:
        folder.make()
        (folder.path / "files").mkdir()
        (path := folder.path / "files" / name).write_bytes(data)
        yield path
    finally:
        folder.remove()
