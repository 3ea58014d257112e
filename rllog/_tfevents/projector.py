"""Embeddings, which TensorBoard's projector reads from files beside the event files.

A record holds the files' contents. The n-th of a series is unpacked to `projector/<hash>-<n>/`, and
its event only names that folder. So after a rewind, the events' counts say which folders go.
"""

import hashlib
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

from .._disk.layout import ABANDONED, BOOKKEEPING
from .._support.bounded import MAX_RECORD_BYTES, read_whole
from .._support.files import locked, move, read_json, replacing, write_json
from .._support.messages import warn
from .._support.process import load
from . import summaries
from .folder import EventFolder
from .values import name_of

PLUGIN = "rllog_embedding"
_FOLDER, _CONFIG, _INFO = "projector", "projector_config.pbtxt", "embedding.json"
_FILES = "tensors.tsv", "metadata.tsv", "sprite.png"
_OURS = re.compile(rf"{_FOLDER}/([0-9a-f]{{16}})-([0-9]+)")


def summary(tag: str, title: str, side: int, *contents: bytes) -> bytes:
    """`contents` are the vectors, the labels and the sprite, whose pictures are `side` wide.

    The last two may be empty.
    """
    strings = title.encode(), str(side).encode(), *contents
    return summaries.serialize(tag, **summaries.strings_fields(PLUGIN, *strings))


def unpack(folder: Path, name: str, number: int, value: Any) -> Any:
    """Write the files of the series' record `number`, and return the value for its event."""
    title, side, *contents = value.tensor.string_val
    place = f"{_FOLDER}/{_digest(name)}-{number}"
    for file, data in zip(_FILES, contents, strict=True):
        if data:
            with replacing(folder / place / file) as target:
                target.write(data)
        else:
            (folder / place / file).unlink(missing_ok=True)
    write_json(folder / place / _INFO, {"title": title.decode(), "side": int(side)})
    _write_config(folder, _places(folder))
    return type(value)(tag=value.tag, **summaries.strings_fields(PLUGIN, place.encode()))


def pack(folder: Path, value: Any) -> bytes:
    """Undo `unpack`."""
    place = b"".join(value.tensor.string_val).decode(errors="replace")
    if not (_OURS.fullmatch(place) and (info := read_json(folder / place / _INFO))):
        raise ValueError(f"the files of the embedding {value.tag!r} are missing")
    paths = (folder / place / file for file in _FILES)
    contents = (read_whole(path, MAX_RECORD_BYTES) if path.exists() else b"" for path in paths)
    return summary(value.tag, info["title"], info["side"], *contents)


def follow_events(folder: Path) -> None:
    """Move the embeddings whose events were cut off to `abandoned/`."""
    if not (places := _places(folder)):
        return
    counts: Counter[str] = Counter()
    for (kind, tag), count in EventFolder(folder).tally().counts.items():
        if kind == "summary":
            counts[_digest(name_of(kind, tag))] += count
    kept = [place for place in places if int(place[2]) < counts[place[1]]]
    if len(kept) < len(places):
        try:
            _write_config(folder, kept)  # First, as one missing file breaks the tab for every run.
        except ValueError as error:
            warn(f"rllog: the projector still lists embeddings that were taken back: {error}")
            return
        destination = folder / ABANDONED / f"{_FOLDER}-{os.urandom(4).hex()}"
        destination.mkdir(parents=True)
        for source in (folder / place[0] for place in places if place not in kept):
            move(source, destination / source.name)


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:16]


def _places(folder: Path) -> list[re.Match[str]]:
    """The folders that are whole. Of one series, the later comes later."""
    found = (f"{_FOLDER}/{path.parent.name}" for path in folder.glob(f"{_FOLDER}/*/{_INFO}"))
    return sorted(filter(None, map(_OURS.fullmatch, found)), key=lambda m: (m[1], int(m[2])))


def _write_config(folder: Path, places: list[re.Match[str]]) -> None:
    """List these, beside what another writer has listed."""
    text_format = load("google.protobuf.text_format")
    config = load("tensorboard.plugins.projector.projector_config_pb2").ProjectorConfig()
    path = folder / _CONFIG
    with locked(folder / BOOKKEEPING / "projector.lock"):
        try:
            text_format.Parse(read_whole(path) if path.exists() else b"", config)
        except text_format.ParseError as error:
            raise ValueError(f"{path} can't be read ({error}). Mend or delete it.") from None
        theirs = [one for one in config.embeddings if not _OURS.match(one.tensor_path)]
        entries = (_entry(folder, place[0]) for place in places)
        ours = {entry["tensor_name"]: entry for entry in entries}
        others = [one for one in theirs if one.tensor_name not in ours]
        listed = type(config)(embeddings=[*others, *(ours[title] for title in sorted(ours))])
        config.ClearField("embeddings")
        config.MergeFrom(listed)
        with replacing(path) as file:
            file.write(text_format.MessageToString(config, as_utf8=False).encode())


def _entry(folder: Path, place: str) -> dict[str, Any]:
    info = read_json(folder / place / _INFO)
    vectors, labels, sprite = (f"{place}/{file}" for file in _FILES)
    entry = {"tensor_name": info["title"], "tensor_path": vectors}
    if (folder / labels).exists():
        entry["metadata_path"] = labels
    if info["side"]:
        entry["sprite"] = {"image_path": sprite, "single_image_dim": 2 * [info["side"]]}
    return entry
