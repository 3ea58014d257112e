"""The `evaluations.npz` of Stable-Baselines3's `EvalCallback`: each episode of each evaluation."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from ...._support.bounded import PastLimit, check_bytes
from ...contents import Contents
from .found import Found, Listing, Request, Runs

# The callback logs the same means under these names.
_NAMES = {
    "results": "eval/mean_reward",
    "ep_lengths": "eval/mean_ep_length",
    "successes": "eval/success_rate",
}


def find(listing: Listing) -> Iterator[Found]:
    paths = list(filter(_is_evaluations, listing.ending_in(".npz")))
    for path in paths:
        yield Found([path], partial(_read, path, path.stem if paths[1:] else ""))


def _is_evaluations(path: Path) -> bool:
    with suppress(OSError, BadZipFile), ZipFile(path) as archive:
        return {"timesteps.npy", "results.npy"} <= {*archive.namelist()}
    return path.name == "evaluations.npz"  # Then its fault is worth hearing of.


def _read(path: Path, label: str, _: Request) -> Runs:
    contents = Contents()
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            with ZipFile(path) as archive:
                check_bytes(f"Unpacked, {path}", sum(one.file_size for one in archive.infolist()))
            steps = arrays["timesteps"]
            for key, name in _NAMES.items():
                if key in arrays and len(steps):
                    if len(episodes := arrays[key]) != len(steps):
                        raise ValueError(f"{key} has {len(episodes)} rows for {len(steps)} steps")
                    contents.builder(name).extend(steps, episodes.reshape(len(steps), -1).mean(1))
    except PastLimit:
        raise
    except (BadZipFile, EOFError, zlib.error, TypeError, ValueError, MemoryError) as error:
        raise ValueError(f"{path} can't be read as evaluations: {error}.") from None
    return {label: contents}
