"""A run's layout in a bucket: the manifest's keys, and the names of objects.

As in `_store/format.py`, a field can be renamed and a key never. docs/format.md describes it.
"""

import gzip
import io
import json
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, NamedTuple

from .._store.stored import Codec, Json, Stored, key, list_of, plain
from .._tfevents.values import MIRROR
from .._version import __version__

FORMAT = 1
MANIFEST = "rllog-manifest.json.gz"
DATA = ".rllog"
"""The folder of all objects but the manifest and the pieces of event files."""
MIRRORED_EVENTS = MIRROR.decode()
"""The role of an event file whose points are in the store too."""
_WRITTEN_FOR = re.compile(r".*\.(\d+)-[0-9a-f]{6}-[0-9a-f]{16}", re.DOTALL)
_LARGEST_BYTES = 256 * 1024**2
"""Of a manifest or a layer, unpacked: room for a million files."""
_LONGEST_NAME_BYTES = 200
"""A server that keeps objects as files allows 255, and a piece's name adds to its file's."""
_TEXT, _INTEGER = plain(str), plain(int)


class Piece(NamedTuple):
    """One object, which holds a stretch of a file."""

    end: int
    """It starts where the piece before it ends."""
    origin: str
    """The serial number of the commit that it was written for, and its writer's random id."""
    digest: str
    merges: int
    """How often its bytes have been through a merge."""


def _piece(content: Any) -> Piece:
    piece = Piece(
        *(codec.read(one) for codec, one in zip((_INTEGER, _TEXT, _TEXT, _INTEGER), content))
    )
    if written_for(f".{piece.origin}-{piece.digest}") is None:
        raise ValueError(f"{content!r} is not a piece")
    return piece


def inside(name: str) -> str:
    """A manifest may come from anyone, and must not point outside its run."""
    if not (path := PurePath(name)).parts or path.anchor or ".." in path.parts:
        raise ValueError(f"{name!r} is outside the run")
    return name


def is_events(name: str) -> bool:
    """Whether TensorBoard would load a file of this name."""
    return "tfevents" in name.rpartition("/")[2]


@dataclass(frozen=True)
class Entry(Stored):
    """One file of a run."""

    stored_as: str = key("name", Codec(inside))
    """Its name when it was uploaded. A rewind moves it without uploading it again."""
    modified: int = key("modified", _INTEGER)
    """In nanoseconds since 1970. A fetched file is given this time."""
    pieces: list[Piece] = key("pieces", list_of(Codec(_piece, list)), list)
    role: str = key("role", _TEXT, "", if_set=True)

    @property
    def size(self) -> int:
        return self.pieces[-1].end if self.pieces else 0

    @property
    def spans(self) -> list[tuple[int, Piece]]:
        """Each piece, with where it starts."""
        return list(zip([0, *(piece.end for piece in self.pieces)], self.pieces))

    @property
    def objects(self) -> list[str]:
        return [object_name(self.stored_as, start, piece) for start, piece in self.spans]


def object_name(stored_as: str, start: int, piece: Piece) -> str:
    """Event files stay in their folder, where TensorBoard finds their pieces in the right order."""
    stem = re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "_", stored_as)
    if not is_events(stem) or len(stem.rpartition("/")[2].encode()) > _LONGEST_NAME_BYTES:
        safe = re.sub(r"[^A-Za-z0-9_.=-]", "-", stored_as).replace("tfevents", "tf_events")
        stem = f"{DATA}/{safe[-150:]}"
    return f"{stem}.{start:013d}.{piece.origin}-{piece.digest}"


def written_for(name: str) -> int | None:
    """The serial number of the commit that an object was written for. None if it is not ours."""
    match = _WRITTEN_FOR.fullmatch(name)
    return int(match[1]) if match else None


Files = dict[str, Entry]
"""By their paths from the run's folder."""
Layer = dict[str, Entry | None]
"""Changes to the files. None is one that was deleted."""
LAYER = Codec(
    lambda files: {inside(name): one and Entry.from_json(one) for name, one in files.items()},
    lambda files: {name: one and one.to_json() for name, one in files.items()},
)


@dataclass(frozen=True)
class Manifest(Stored):
    """The one object of a run that is replaced. It says which others make up the run."""

    format: int = key("format", _INTEGER, FORMAT)
    serial: int = key("serial", _INTEGER, 0)
    """How many commits there have been."""
    spool: str = key("spool", _TEXT, "")
    """The random id of the spool that may upload the run."""
    uploads: int = key("uploads", _INTEGER, 0)
    """How many of the commits were a spool's."""
    edits: list[str] = key("edits", list_of(_TEXT), list, if_set=True)
    """The random ids of the latest other commits."""
    interval: float | None = key("interval", plain(int | float), None)
    """The seconds between two uploads, while a job has the run open."""
    layers: list[str] = key("layers", list_of(Codec(inside)), list)
    """The objects that list files, oldest first."""
    recent: Layer = key("files", LAYER, dict)
    """The last layer."""
    summaries: list[Json] | None = key("summaries", list_of(plain(dict)), None)
    """A `RunSummary` of each run in the folder. None if its files have to be read for that."""


def pack(content: Mapping[str, Any]) -> bytes:
    return gzip.compress(json.dumps(content, separators=(",", ":")).encode(), mtime=0)


def unpack(data: bytes, codec: Codec, url: str) -> Any:
    """Read the manifest or a layer of the run at `url`."""
    try:
        content = json.loads(gzip.GzipFile(fileobj=io.BytesIO(data)).read(_LARGEST_BYTES))
        if not (isinstance(found := content.get("format"), int) and found > FORMAT):
            return codec.read(content)
    except (OSError, EOFError, zlib.error, ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"The manifest of {url} is damaged: {error}") from None
    raise ValueError(
        f"The run in {url} has the bucket format {found}, and rllog {__version__} knows formats up "
        f"to {FORMAT}. Upgrade rllog to open it."
    )
