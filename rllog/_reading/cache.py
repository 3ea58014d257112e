"""Keeping what was parsed from a file, so that reading it again parses only what is new.

A file is parsed in blocks, and each block's points are kept with a checksum of its bytes. There is
one rule: the bytes are always read, and what was kept counts only if they still have that checksum.
So no size, time or inode is trusted, and a rewind, an edit or a new launch needs no special care.

Each block has one file in the cache, which is replaced whole and needs no lock:

    the header's length and checksum | the header, as JSON | each scalar's packed points

The header has a checksum of each scalar's points, so that one can be loaded without the others.
"""

import hashlib
import json
import os
import struct
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple

from google_crc32c import value as crc32c

from .._version import __version__
from . import cache_folder
from .contents import Contents

BLOCK_BYTES = 1024**2
WORTH_CACHING = 64 * 1024
"""Fewer bytes are parsed each time, be they a whole file or what has been added to one."""
_REVISION = 5
"""Raise it when the same bytes are to give another `Block`."""
_START = struct.Struct("<II")


class Block(NamedTuple):
    """What the start of some bytes holds."""

    length: int
    """How many of the bytes that is. The next block begins there."""
    points: dict[str, bytes]
    """Those of at least the wanted scalars, as `SeriesBuilder.packed` gives them."""
    last_steps: dict[str, int]
    """Those of all scalars, in the order in which they come up."""
    facts: Any = None
    """Whatever else its reader needs to know, as JSON. Never a config, which may have secrets."""

    @classmethod
    def of(cls, length: int, contents: Contents, facts: Any = None) -> "Block":
        ends = contents.ends()
        return cls(length, {name: contents.scalars[name].packed() for name in ends}, ends, facts)

    def add_to(self, contents: Contents) -> None:
        for name, step in self.last_steps.items():
            if contents.wants(name):
                contents.builder(name).extend_packed(self.points[name])
            else:
                contents.last_steps[name] = step


class BlockCache:
    """The cache for one pass over a file, from its first block on."""

    def __init__(self, source: Path, reader: str, wanted: Collection[str] | None) -> None:
        self._key = ascii((__version__, _REVISION, reader, os.path.abspath(source))).encode()
        self._name = hashlib.sha256(self._key).hexdigest()[:32]
        self._wanted, self._number = wanted, 0

    @cached_property
    def folder(self) -> Path | None:
        return cache_folder.open_folder()

    def next_block(self, data: bytes, parse: Callable[[bytes], Block], state: Any = None) -> Block:
        """What `parse` gives for `data`, or gave for all but a few bytes at its end.

        Its result must depend on nothing but those bytes and `state`, which is plain data.
        """
        if len(data) < WORTH_CACHING or not self.folder:
            return parse(data)
        self._number += 1
        path = self.folder / f"{self._name}-{self._number}{cache_folder.SUFFIX}"
        key = self._key + ascii(state).encode()
        with suppress(OSError, _Unusable), open(path, "rb") as file:
            block = _load(file, key, data, self._wanted)
            cache_folder.note_use(path)
            return block
        if (block := parse(data)).length:
            cache_folder.save(path, _dump(block, key, data))
        return block


class _Unusable(Exception):
    """A file of the cache is damaged, or was made from other bytes."""


def _dump(block: Block, key: bytes, data: bytes) -> list[bytes]:
    scalars = [
        (name, block.last_steps[name], len(points), crc32c(points))
        for name, points in block.points.items()
    ]
    header = json.dumps([len(data), crc32c(data), block.length, scalars, block.facts]).encode()
    return [_START.pack(len(header), crc32c(key + header)), header, *block.points.values()]


def _load(file: IO[bytes], key: bytes, data: bytes, wanted: Collection[str] | None) -> Block:
    length, checksum = _START.unpack(file.read(_START.size).ljust(_START.size))
    if length > os.fstat(file.fileno()).st_size:
        raise _Unusable
    header = _checked(key + file.read(length), checksum)[len(key) :]
    offset = _START.size + length
    seen, checksum, length, scalars, facts = json.loads(header)
    if not 0 <= len(data) - seen < WORTH_CACHING:
        raise _Unusable
    _checked(data[:seen], checksum)
    block = Block(length, {}, {}, facts)
    for name, last_step, size, checksum in scalars:
        block.last_steps[name] = last_step
        if wanted is None or name in wanted:
            file.seek(offset)
            block.points[name] = _checked(file.read(size), checksum)
        offset += size
    return block


def _checked(data: bytes, checksum: int) -> bytes:
    if crc32c(data) != checksum:
        raise _Unusable
    return data
