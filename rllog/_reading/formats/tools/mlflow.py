"""MLflow's file store: a folder for each run, with a file for each metric and each parameter."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from math import nan
from pathlib import Path

from ...._disk.sheet import open_text, whole_text
from ...._support.bounded import lines_of
from ...contents import Contents
from ..hparams import masked, printed_value
from .found import Found, Listing, Request, Runs, from_points

_META, _RUN_NAME = "meta.yaml", "tags/mlflow.runName"
_META_LENGTH = 65_536


def find(listing: Listing) -> Iterator[Found]:
    folder = listing.folder
    if _META not in listing.files or {"metrics", "params"}.isdisjoint(listing.subfolders):
        return
    meta = _start_of(folder / _META)
    if not re.search(r"^run_(id|uuid):", meta, re.MULTILINE):  # It is a logged model's.
        return
    own = [folder / name for name in listing.subfolders]
    if re.search(r"^lifecycle_stage: *deleted", meta, re.MULTILINE):
        yield Found([], lambda _: {}, own, is_export=True)
        return
    yield Found([folder / _META], lambda _: _read_params(folder), own)
    for name, path in _files_by_name(folder / "metrics").items():
        yield Found([path], partial(_read_metric, path, name))


def _files_by_name(root: Path) -> dict[str, Path]:
    paths = (path for path in sorted(root.glob("**/*")) if path.is_file())
    # Those with a dot in front are the file manager's.
    return {path.relative_to(root).as_posix(): path for path in paths if path.name[0] != "."}


def _start_of(path: Path) -> str:
    with suppress(OSError, ValueError), open_text(path) as file:
        return file.read(_META_LENGTH)
    return ""


def _read_params(folder: Path) -> Runs:
    texts = {name: whole_text(path) for name, path in _files_by_name(folder / "params").items()}
    params = {name: printed_value(text.rstrip("\r\n")) for name, text in texts.items()}
    if (folder / _RUN_NAME).is_file():
        params.setdefault("run_name", whole_text(folder / _RUN_NAME))
    return {"": Contents(hparams=masked(params, folder / "params"))}


def _read_metric(path: Path, name: str, request: Request) -> Runs:
    if not (unread := Contents(wanted=request.names)).wants(name):
        return {"": unread}
    with open_text(path) as file:
        rows = (line.split(maxsplit=3) for line in lines_of(file) if line.strip())
        return {"": from_points(path, ((name, *_point(cells)) for cells in rows))}


def _point(cells: list[str]) -> tuple[str | None, str, float]:
    """A row is milliseconds, value and step, and perhaps a dataset's name and digest."""
    if len(cells) < 3 or not cells[0].isdecimal():
        return None, "", nan
    return cells[2], cells[1], int(cells[0]) / 1000
