"""Sample Factory: event files in `.summary/<policy>/`, beside `config.json`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ...._disk.layout import event_files
from ..events import read_events
from .found import Found, Listing, Request, Runs

_SUMMARY = ".summary"


def find(listing: Listing) -> Iterator[Found]:
    if _SUMMARY not in listing.subfolders:
        return
    root = listing.folder / _SUMMARY
    numbers = (name for name in Listing.of(root).subfolders if name.isdecimal())
    policies = {int(name): files for name in numbers if (files := event_files(root / name))}
    for number, files in sorted(policies.items()):
        yield Found(files, partial(_read, files, number if len(policies) > 1 else None))


def _read(files: list[Path], policy: int | None, request: Request) -> Runs:
    """Each policy of a population is a run of its own."""
    contents = read_events(files, request.names)
    if policy is None:
        return {"": contents}
    contents.hparams["policy"] = policy
    return {f"policy{policy}": contents}
