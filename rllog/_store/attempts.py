"""`attempts/<n>/`: the files that tell of one attempt of a run."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from .._config.secrets import MASK, from_environment, mask, mask_assignments, mask_credentials
from .._support.files import replacing

ATTEMPTS = "attempts"
TRACEBACK, CRASH, PACKAGES = "traceback.txt", "crash.txt", "packages.txt"
_LONGEST_TRACEBACK = 64 * 1024
_LONGEST_READ = 16 * 1024**2
_SHORTEST_WORD = 4
OUTPUT_FILE, DIFF_FILE = "output.log", "diff.patch"


def attempt_folder(folder: Path, number: int) -> Path:
    return folder / ATTEMPTS / str(number)


def new_attempt(folder: Path, lowest: int) -> int:
    """Make the first free folder from `lowest` on. Writers that share a run each get their own."""
    with suppress(OSError):
        (folder / ATTEMPTS).mkdir(exist_ok=True)
        for number in count(lowest):
            with suppress(FileExistsError):
                attempt_folder(folder, number).mkdir()
                return number
    return lowest


def write_packages(attempt: Path, versions: Mapping[str, str]) -> None:
    lines = "\n".join(map("==".join, versions.items())) + "\n"
    with suppress(OSError):
        (attempt / PACKAGES).write_bytes(lines.encode(errors="backslashreplace"))


def read_packages(attempt: Path) -> dict[str, str] | None:
    if (text := read_text(attempt / PACKAGES)) is None:
        return None
    pairs = (line.strip().partition("==") for line in text.splitlines() if "==" in line)
    return {name: version for name, _, version in pairs}


def write_traceback(attempt: Path, text: str, secrets: Collection[str]) -> None:
    text = _masked(text, secrets)
    if len(text) > _LONGEST_TRACEBACK:
        half = _LONGEST_TRACEBACK // 2
        text = f"{text[:half]}\n[... {len(text) - 2 * half:,} characters ...]\n{text[-half:]}"
    _write(attempt / TRACEBACK, text)


def mask_traceback(attempt: Path, secrets: Collection[str]) -> None:
    """For secrets that became known after it was written."""
    if (text := read_text(attempt / TRACEBACK)) and (masked := _masked(text, secrets)) != text:
        _write(attempt / TRACEBACK, masked)


def read_text(path: Path) -> str | None:
    """None if the file is missing or empty."""
    with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read(_LONGEST_READ) or None
    return None


def _masked(text: str, secrets: Collection[str]) -> str:
    known = {*secrets, *from_environment().values()}
    # An exception's message often has the repr of a value.
    text = mask(text, known | {repr(secret)[1:-1] for secret in known})
    for secret in secrets:
        if len(secret) >= _SHORTEST_WORD:  # `mask` passes over short ones.
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", MASK, text)
    text = mask_credentials(text)
    return "\n".join(map(mask_assignments, text.split("\n")))


def _write(path: Path, text: str) -> None:
    """These files only explain a run, so none is worth an error, or a folder that was deleted."""
    with suppress(OSError):
        if path.parent.is_dir():
            with replacing(path) as file:
                file.write(text.encode(errors="backslashreplace"))


def read_output(folder: Path) -> str:
    """The captured output in an attempt's folder, a few MiB at most. Empty if there is none."""
    try:
        return (folder / OUTPUT_FILE).read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return ""
