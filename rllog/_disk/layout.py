"""What lies where in a run's folder, and which of it is ours."""

import hashlib
import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from pathlib import Path, PurePath
from typing import Any

from .._support.bounded import PastLimit
from .._support.files import PARTIAL, FileHeld, json_bytes, patiently, read_json, remove
from .._support.messages import describe
from .._support.platform import long_path, name_fault

RUN_INFO = "run.json"
HPARAMS = "hparams.json"
_BESIDE_THEIRS = "rllog-"
SCALARS = "scalars.csv"
MEDIA = "media"
CHECKPOINTS = "checkpoints"
ABANDONED = "abandoned"
ATTEMPTS = "attempts"
ARCHIVES = f"{ATTEMPTS}/archive"
AMENDMENTS = "amendments"
ANNOTATIONS = "rllog-notes.json"
BOOKKEEPING = ".rllog"
LOCK = ".lock"
NUMBERED = r"_([2-9]|[1-9][0-9]{1,5})"
"""What is added to a name that is taken, as a regular expression."""
_SHARED = "shared"
_MAX_PART_BYTES = 220  # File systems allow 255; a timestamp and a number may follow.
_LONGEST_INSIDE = 130  # A timestamp, and the path of an abandoned media file.


def check_exp_name(exp_name: object) -> str:
    if not isinstance(exp_name, str):
        raise TypeError(f"exp_name is {describe(exp_name)}. Pass a string, such as 'ppo-cartpole'.")
    path = PurePath(exp_name)
    if not exp_name.strip() or not path.parts or path.anchor or ".." in path.parts:
        raise ValueError(
            f"exp_name {exp_name!r} does not name a folder inside log_dir. "
            f"Use a name such as 'ppo' or 'ppo/seed1', and give the place as log_dir."
        )
    if "\0" in exp_name or any(len(os.fsencode(part)) > _MAX_PART_BYTES for part in path.parts):
        raise ValueError(
            f"exp_name {exp_name[:60]!r} can't be a folder's name: it has a NUL, or a part of "
            f"over {_MAX_PART_BYTES} bytes."
        )
    if fault := next(filter(None, map(name_fault, path.parts)), None):
        raise ValueError(
            f"exp_name {exp_name!r} can't be a folder's name: {fault}. Letters, digits and "
            f"'-_=,' are safe on every system."
        )
    return path.as_posix()


def windows_safe_root(root: Path, exp_name: str = "") -> Path:
    """`root`, spelt so that no file of the run `exp_name` in it has too long a path for Windows."""
    return long_path(root, len(exp_name) + _LONGEST_INSIDE)


def check_spelling(log_dir: Path, exp_name: str) -> None:
    """Where the disk ignores letter case, `PPO` must not continue the run that is named `ppo`."""
    folder = log_dir
    for part in PurePath(exp_name).parts:
        if not (folder / part).is_dir():
            return
        if part not in (names := os.listdir(folder)) and (
            found := [name for name in names if name.lower() == part.lower()]
        ):
            other = folder / found[0] / (log_dir / exp_name).relative_to(folder / part)
            if holds_run(other):
                raise ValueError(
                    f"exp_name {exp_name!r} would continue the run in {other}, as this disk does "
                    f"not tell upper from lower case. Use that spelling to continue it, or a name "
                    f"that differs by more than case."
                )
        folder /= part


def info_path(folder: Path) -> Path:
    """Our run.json. It has another name where a tool such as Sacred has a file of that name."""
    return _ours(folder / RUN_INFO, lambda path: isinstance(read_json(path).get("format"), int))


def hparams_path(folder: Path) -> Path:
    """Our hparams.json. It has another name where somebody else's has that one."""
    return _ours(folder / HPARAMS, _is_our_config)


def config_mark(folder: Path, config: dict[str, Any]) -> Path:
    """An empty file which says that we wrote this config, however an editor has laid it out."""
    digest = hashlib.sha256(json.dumps(config, sort_keys=True).encode()).hexdigest()[:16]
    return folder / BOOKKEEPING / f"config-{digest}"


def _is_our_config(path: Path) -> bool:
    content, data = read_json(path), patiently(path.read_bytes, path)
    # Git on Windows changes line ends.
    is_as_we_write_it = json_bytes(content) == data.replace(b"\r\n", b"\n")
    return is_as_we_write_it or config_mark(path.parent, content).exists()


def beside(path: Path) -> Path:
    return path.with_name(_BESIDE_THEIRS + path.name)


def _ours(path: Path, looks_like_ours: Callable[[Path], bool]) -> Path:
    try:
        if not (beside(path).exists() or path.is_dir()) and (
            not path.exists() or looks_like_ours(path)
        ):
            return path
    except PastLimit:  # Whose it is can't be told, and whoever reads it is refused.
        return path
    except ValueError:
        pass
    return beside(path)


def read_hparams(folder: Path) -> dict[str, Any]:
    """The config that was logged to this run."""
    return read_json(hparams_path(folder))


def archive_path(folder: Path, number: int) -> Path:
    """A file of attempts that have moved out of run.json. They are numbered from 1."""
    return folder / ARCHIVES / f"{number}.json"


def archive_numbers(folder: Path) -> list[int]:
    stems = (path.stem for path in (folder / ARCHIVES).glob("*.json"))
    return sorted(int(stem) for stem in stems if stem.isdecimal())


def remove_partial_files(folder: Path, was_rewinding: bool) -> None:
    """Clear away what a killed writer of this run was in the middle of."""
    ours = re.compile(r"\.([0-9a-f]{12}|rebuild)" + re.escape(PARTIAL))
    for top, children, files in chain(os.walk(folder), os.walk(folder / ARCHIVES)):
        if Path(top) == folder:
            children[:] = {MEDIA, CHECKPOINTS, ABANDONED, BOOKKEEPING}.intersection(children)
        elif Path(top) == folder / ABANDONED and not was_rewinding:
            children.clear()  # There is one for each rewind, and only that writes to it.
        children[:] = [child for child in children if not Path(top, child, LOCK).exists()]
        for file in filter(ours.fullmatch, files):
            with suppress(FileHeld):
                remove(Path(top, file))


def event_files(folder: Path) -> list[Path]:
    """In the order in which TensorBoard loads them."""
    return [folder / name for name in event_file_names(folder)]


def event_file_names(folder: Path) -> list[str]:
    """As `event_files`, without the cost of a path for each."""
    try:
        with os.scandir(folder) as entries:
            names = [
                entry.name for entry in entries if "tfevents" in entry.name and _is_file(entry)
            ]
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
    # A copy from macOS may have a `._` file of attributes beside each file.
    return sorted(name for name in names if not name.startswith("._"))


def _is_file(entry: os.DirEntry[str]) -> bool:
    return os.path.isfile(entry) if entry.is_symlink() else entry.is_file()


def holds_run(folder: Path) -> bool:
    names = RUN_INFO, _BESIDE_THEIRS + RUN_INFO, SCALARS
    return any((folder / name).exists() for name in names) or bool(event_file_names(folder))


def numbered_siblings(folder: Path, sub_run: str = "") -> list[Path]:
    """The runs that took `name_2`, `name_3`... because `name` was in use."""
    if not folder.parent.is_dir():
        return []
    pattern = re.compile(re.escape(folder.name) + NUMBERED)
    numbered = (path for path in folder.parent.iterdir() if pattern.fullmatch(path.name))
    return sorted(path for path in numbered if holds_run(path / sub_run))


def was_shared(folder: Path) -> bool:
    """Whether two writers have ever added to the store at the same time."""
    return (folder / BOOKKEEPING / _SHARED).exists()


def note_shared(folder: Path) -> None:
    (folder / BOOKKEEPING).mkdir(exist_ok=True)
    (folder / BOOKKEEPING / _SHARED).touch()


def checkpoint_path(folder: Path, step: int) -> Path:
    return folder / CHECKPOINTS / f"step_{step:012d}.pt"


def absolute(path: str | os.PathLike[str], base: str = "") -> Path:
    """A user's path, fixed now, so that a later change of working directory moves no run."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"Got {describe(path)} where a folder's path should be.")
    # `Path` has made one slash of two. A drive's letter is too short to be a scheme.
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+:[/\\]", text := os.fspath(path)):
        raise ValueError(
            f"{text.partition(':')[0]}://... is a URL, where a local folder is needed. "
            f"set_adapter, SummaryWriter and the readers take s3://, gs:// and az://."
        )
    return Path(os.path.abspath(os.path.join(base, os.path.expanduser(path))))
