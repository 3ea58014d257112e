"""Writing a report's folder, without replacing or removing a file that is the user's."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from ..._support.files import read_json, replacing, write_json

# It has the checksums of what was written, so a file that was edited since is no longer ours.
_MANIFEST = ".rllog-report.json"


def check_free(folder: Path, names: Iterable[str]) -> None:
    """Refuse a folder in which the report would replace a file that is not its own."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file. Give -o a folder for the report.")
    known = _checksums(folder)
    for path in (folder / name for name in names):
        if (path.exists() or path.is_symlink()) and not _is_ours(path, known):
            raise FileExistsError(
                f"{path} was not written by rllog report, or was changed since. Move it away, or "
                f"choose another folder."
            )


def write_folder(folder: Path, files: dict[str, bytes], possible: Iterable[str]) -> None:
    """Write a report's files, and remove those of `possible` that only an earlier one had."""
    check_free(folder, files)
    old, new = _checksums(folder), sorted(map(_checksum, files.values()))
    write_json(folder / _MANIFEST, {"sha256": old + new})  # Also right if we get no further.
    for name, content in files.items():
        with replacing(folder / name) as file:
            file.write(content)
    for name in possible:
        if name not in files and _is_ours(folder / name, old):
            (folder / name).unlink()
    write_json(folder / _MANIFEST, {"sha256": new})


def _checksums(folder: Path) -> list[str]:
    return list(read_json(folder / _MANIFEST).get("sha256", ()))


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _is_ours(path: Path, known: list[str]) -> bool:
    return path.is_file() and not path.is_symlink() and _checksum(path.read_bytes()) in known
