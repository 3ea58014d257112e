"""The folders that the `SummaryWriter` of torch or tensorboardX makes inside its run."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...._disk.layout import event_files
from ...._tfevents import values
from ...._tfevents.framing import EventReader
from ..events import read_events
from .found import Found, Listing, Request, Runs

_SAMPLE_EVENTS = 20
_TRIAL = re.compile(r"\d{10}\.\d+")


def find(listing: Listing) -> Iterator[Found]:
    if not (listing.subfolders and any("tfevents" in name for name in listing.files)):
        return
    trials = [listing.folder / name for name in listing.subfolders if _TRIAL.fullmatch(name)]
    # `add_hparams` makes a folder for each call. An only one describes the run that it is in.
    if len(trials := list(filter(event_files, trials))) == 1:
        files = event_files(trials[0])
        yield Found(files, partial(_read_trial, files), trials)
    for top, children, names in os.walk(listing.folder):
        children[:] = sorted(name for name in children if name[0] != ".")
        if (folder := Path(top)) != listing.folder and any("tfevents" in name for name in names):
            files, place = event_files(folder), folder.relative_to(listing.folder).as_posix()
            if files and (tag := _main_tag(files[0], place)):
                line = f"{tag}/{place[len(tag) + 1 :]}"
                yield Found(files, partial(_read_line, files, tag, line), [folder])
            else:
                children.clear()


def _main_tag(path: Path, place: str) -> str | None:
    """The chart's tag, if this is a line of `add_scalars`.

    Such a folder has points of that one tag, and is named after it and the line: `tag_line` by
    torch, and `tag/line` by tensorboardX.
    """
    try:
        payloads, _ = next(iter(EventReader(path).batches()), ([], []))
    except (OSError, ValueError, MemoryError):  # Reading that folder will say so.
        return None
    events = map(values.parse, payloads[:_SAMPLE_EVENTS])
    tags: set[str] = {value.tag for event in events for value in event.summary.value}
    if len(tags) != 1:
        return None
    start, name = (re.sub(r"\W", "_", text) for text in (f"{min(tags)}_", place))
    return min(tags) if name.startswith(start) else None


def _read_trial(files: list[Path], request: Request) -> Runs:
    return {"": replace(read_events(files, request.names), only_new_names=True)}


def _read_line(files: list[Path], tag: str, line: str, _: Request) -> Runs:
    contents = read_events(files, None)
    contents.rename({tag: line})
    return {"": contents}
