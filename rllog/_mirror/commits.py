"""A manifest together with its layers: reading one from a bucket, and keeping it on disk."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from .._bucket.copies import Life
from .._bucket.editing import COMMIT
from .._bucket.places import STATE, place_of
from .._store.stored import Codec, nested
from .._support.files import read_json, remove, replacing
from .format import LAYER, MANIFEST, Files, Layer, Manifest, unpack
from .objects import Prefix, Version, transfers

TRIES = 20
"""How often a reader starts again because the run has moved on."""
_MISSED_UPLOADS, _LEAST_SILENCE = 4, 120.0
_LAYER_OBJECT = Codec(lambda content: LAYER.read(content.get("files")))


@dataclass(frozen=True)
class Commit:
    """A run as the bucket had it at one moment. By default, before there was any."""

    manifest: Manifest = field(default_factory=Manifest)
    layers: dict[str, Layer] = field(default_factory=dict)
    version: Version | None = None
    time: float = field(default_factory=time.time)

    @cached_property
    def files(self) -> Files:
        merged: Layer = {}
        for layer in (*map(self.layers.__getitem__, self.manifest.layers), self.manifest.recent):
            merged |= layer
        return {name: entry for name, entry in merged.items() if entry}

    @cached_property
    def objects(self) -> set[str]:
        """All that it needs."""
        return {*self.manifest.layers, *(one for e in self.files.values() for one in e.objects)}

    @property
    def life(self) -> Life:
        if not (interval := self.manifest.interval):
            return Life(self.time, 0)
        return Life(self.time, self.time + max(_LEAST_SILENCE, _MISSED_UPLOADS * interval))


def prefix_of(folder: Path) -> Prefix:
    place = place_of(folder)
    assert place
    return Prefix(place.scheme, place.bucket, place.key)


def read_manifest(prefix: Prefix) -> Commit:
    """The latest commit, without its layers."""
    try:
        data, stamp = prefix.get(MANIFEST)
    except FileNotFoundError:
        return Commit()
    return Commit(unpack(data, nested(Manifest), prefix.url), {}, stamp.version, stamp.time)


def read_commit(prefix: Prefix, earlier: Commit) -> Commit:
    """The latest commit. Layers that an `earlier` one has too are not fetched."""

    def layer(name: str) -> Layer:
        if name in earlier.layers:
            return earlier.layers[name]
        fetched: Layer = unpack(prefix.get(name)[0], _LAYER_OBJECT, prefix.url)
        return fetched

    for _ in range(TRIES):
        head = read_manifest(prefix)
        with suppress(FileNotFoundError):
            layers = dict(zip(head.manifest.layers, transfers.map(layer, head.manifest.layers)))
            return Commit(head.manifest, layers, head.version, head.time)
    raise ValueError(f"{prefix.url} lacks an object that its manifest names.")


def remember(folder: Path, commit: Commit, **facts: object) -> None:
    """Keep in a folder which commit it goes with, and any other facts."""
    paths = {_layer_path(folder, name): layer for name, layer in commit.layers.items()}
    for path, layer in paths.items():
        if not path.exists():
            _write(path, LAYER.write(layer))
    content = {"manifest": commit.manifest.to_json(), "version": commit.version}
    _write(folder / COMMIT, {**content, "time": commit.time, **facts})
    for path in set((folder / STATE).glob("layer-*")) - paths.keys():
        remove(path)


def recall(folder: Path, earlier: Commit | None = None) -> Commit:
    """What `remember` has kept. An empty commit if that is missing or damaged."""
    known = earlier.layers if earlier else {}
    with suppress(OSError, ValueError, LookupError, TypeError):
        content = read_json(folder / COMMIT)
        manifest = Manifest.from_json(content["manifest"])
        layers = {
            name: known.get(name) or LAYER.read(json.loads(_layer_path(folder, name).read_bytes()))
            for name in manifest.layers
        }
        return Commit(manifest, layers, content["version"], content["time"])
    return Commit()


def recall_fact(folder: Path, name: str) -> object:
    with suppress(OSError, ValueError):
        return read_json(folder / COMMIT).get(name)
    return None


def _layer_path(folder: Path, name: str) -> Path:
    return folder / STATE / f"layer-{name.rpartition('.')[2]}"


def _write(path: Path, content: object) -> None:
    with replacing(path) as file:
        file.write(json.dumps(content).encode())
