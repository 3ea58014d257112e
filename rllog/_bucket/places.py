"""The local folders that stand for a URL. Each path spells out its URL, so nothing is looked up.

s3://bucket/logs/ppo    <root>/<area>/s3.url/bucket/logs/ppo

No folder of a user's has such a path by chance, as it might `rllog-spool/az/experiment`.
"""

import os
import re
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from .._disk.layout import absolute
from .._support.platform import check_private, long_tree
from .._support.user_cache import user_cache_folder

STATE = ".rllog-bucket"
"""In such a folder: what is known of the bucket."""


class Area(str, Enum):
    """What a local folder is for."""

    SPOOL = "rllog-spool"
    """A job writes the run here."""
    COPY = "rllog-copies"
    """Readers read it here."""
    EDIT = "rllog-edits"
    """`amend`, `fork`, `prune` and `sync` prepare their changes here."""
    KEPT = "rllog-kept"
    """A spool that had to make way, with data that the bucket lacks."""


class Place(NamedTuple):
    """A local path, taken apart."""

    root: Path
    area: Area
    scheme: str
    bucket: str
    key: str

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}".rstrip("/")

    def path_in(self, area: Area) -> Path:
        return self.root / area.value / f"{self.scheme}.url" / self.bucket / self.key


# `Path` makes one slash of two, and on Windows a backslash of that.
_URL = re.compile(r"(s3|gs|az):[/\\]+(.*)", re.DOTALL)
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_LOCAL = re.compile(rf"(.*?/)({'|'.join(Area)})/(s3|gs|az)\.url/([^/]+)/?(.*)", re.DOTALL)


def typed_url(path: object) -> str | None:
    """A bucket's URL as a user has given it, in its usual spelling. None for anything else."""
    if not (isinstance(path, str | os.PathLike) and (match := _URL.fullmatch(str(path)))):
        return None
    bucket, *parts = [part for part in match[2].replace(os.sep, "/").split("/") if part] or [""]
    if not _BUCKET.fullmatch(bucket) or "?" in match[2]:  # Not quoted: it may hold a credential.
        raise ValueError(
            f"A URL is {match[1]}://bucket/folder, with no login and no '?'. Credentials come from "
            f"the environment."
        )
    if {".", ".."} & {*parts}:
        raise ValueError(f"{match[1]}://{match[2]} has '.' or '..' in it, which no bucket follows.")
    return "/".join([f"{match[1]}://{bucket}", *parts])


def place_of(path: str | os.PathLike[str]) -> Place | None:
    """What an absolute path stands for. None for an ordinary one."""
    if "rllog-" not in str(path) or not (match := _LOCAL.fullmatch(Path(path).as_posix())):
        return None
    return Place(Path(match[1]), Area(match[2]), match[3], match[4], match[5])


def is_in(area: Area, path: Path) -> bool:
    return (place := place_of(path)) is not None and place.area is area


def url_of(path: object) -> str | None:
    """The URL that was given, or that a local path such as `run.log_dir` stands for."""
    if (url := typed_url(path)) or not isinstance(path, str | os.PathLike):
        return url
    place = place_of(os.path.abspath(os.path.expanduser(path)))
    return place.url if place and place.area is not Area.KEPT else None


def local_path(url: str, area: Area) -> Path:
    """This machine's folder for a URL. Other users can't look into it."""
    root = long_tree(absolute(os.environ.get("RLLOG_SPOOL") or user_cache_folder()))
    (top := root / area.value).mkdir(0o700, parents=True, exist_ok=True)
    check_private(top)
    return path_below(top, url)


def path_below(area: Path, url: str) -> Path:
    return area / url.replace("://", ".url/", 1)


def folder_to_write(path: str | os.PathLike[str], base: str = "") -> Path:
    """As `absolute`, but a URL gives its spool. So does the path of another machine's spool."""
    url = url_of(path)
    return local_path(url, Area.SPOOL) if url else absolute(path, base)


def shown(path: str | os.PathLike[str]) -> str:
    """A path as the user knows it: the URL, for a folder that only rllog has business with."""
    place = place_of(path)
    if place and place.area in (Area.COPY, Area.EDIT):
        return place.url
    return typed_url(path) or str(path)


def with_urls(text: str) -> str:
    """A message, with URLs for the paths that `shown` would not show."""
    for area in (Area.COPY, Area.EDIT):
        if area.value in text:
            top = re.escape(str(local_path("", area)))
            text = re.sub(rf"{top}[/\\](s3|gs|az)\.url[/\\]", r"\1://", text)
    return text
