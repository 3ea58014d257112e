"""Taking points out of event files. TensorBoard's two loaders disagree on how to hide them."""

import os
import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

from .._disk.layout import ABANDONED
from .._records.tally import SeriesKey, Tally
from .._support.files import open_to_change, replacing
from .._support.threads import long_task
from . import projector, values
from .folder import EventFolder, files_beyond_store, key_of
from .framing import EventReader, frame


def cut_beyond_store(folder: Path, last_step: int, destination: Callable[[], Path]) -> None:
    """Move what lies after a step out of the event files that can't be refilled from the store."""
    for number, index in enumerate(EventFolder(folder, files_beyond_store(folder)).indexes):
        if index.tally.highest_step > last_step:
            _cut_at_step(index.path, last_step, destination() / f"events-{number}.bin")
            projector.follow_events(folder)


def _cut_at_step(path: Path, last_step: int, saved_path: Path) -> None:
    def goes(event: Any, value: Any) -> bool:
        return event.step > last_step and not value.tag.startswith(values.HPARAMS_PREFIX)

    with (
        replacing(path, durable=True) as kept,
        replacing(saved_path, durable=True) as saved,
        long_task(),
    ):
        for payload in EventReader(path):
            _write_apart(kept, saved, *_split(payload, goes))


def keep_first(events: EventFolder, limits: Mapping[SeriesKey, int], suffix: str) -> None:
    """Cut the files that mirror the store down to so many points of each kind and tag in `limits`.

    What stays of their end is copied to a new file first. The old files are then shortened from the
    back, so after a kill each series is a beginning of the store's, and a resume adds the rest.
    """
    passed: Counter[SeriesKey] = Counter()

    def is_within(more: Tally) -> bool:
        counts = more.counts.items()
        return all(passed[key] + count <= limits[key] for key, count in counts if key in limits)

    def goes(event: Any, value: Any) -> bool:
        passed[key := key_of(value)] += 1
        return key in limits and passed[key] > limits[key]

    files = events.mirrors.copy()
    while files and is_within(files[0].refresh()):
        passed.update(files.pop(0).tally.counts)
    if not files:
        return
    # Before the work, which would pass for progress each time that this is tried again.
    for index in (index for index in files if index.end):
        open_to_change(index.path).close()
    first, mark = files[0], files[0].last_mark(is_within)
    passed.update(mark.tally.counts)
    new_path, offset = events.new_path(suffix), None
    # TensorBoard loads any file with "tfevents" in its name, in any sub-folder.
    saved_path = events.folder / ABANDONED / f"events-{os.urandom(4).hex()}.bin"
    with replacing(new_path, durable=True) as kept:
        kept.write(values.version_event(time.time(), mirrors_store=True))
        with replacing(saved_path, durable=True) as saved, long_task():
            for index in (index for index in files if index.end):
                for batch in EventReader(
                    index.path, mark.offset if index is first else 0
                ).batches():
                    for payload, start in zip(*batch):
                        staying, going = _split(payload, goes)
                        if going and offset is None:
                            offset = start - EventReader.HEADER_BYTES
                        if offset is not None and start > EventReader.HEADER_BYTES:
                            _write_apart(kept, saved, staying, going)
        kept.flush()
        for index in files[:0:-1]:
            events.remove(index)
        assert offset is not None
        os.truncate(first.path, offset)
    first.go_back(offset)
    for index in (first, events.add(new_path, is_mirror=True)):
        index.refresh()
        index.save()


def _split(payload: bytes, goes: Callable[[Any, Any], bool]) -> tuple[bytes, bytes]:
    """The event with the values that stay, and with those that go. Either may be empty."""
    event = values.parse(payload)
    verdicts = [goes(event, value) for value in event.summary.value]
    if len(set(verdicts)) < 2:
        return (b"", payload) if any(verdicts) else (payload, b"")
    staying, going = event, values.parse(payload)
    for position in reversed(range(len(verdicts))):
        del (staying if verdicts[position] else going).summary.value[position]
    return staying.SerializeToString(), going.SerializeToString()


def _write_apart(kept: IO[bytes], saved: IO[bytes], staying: bytes, going: bytes) -> None:
    for file, payload in ((kept, staying), (saved, going)):
        if payload:
            file.write(frame(payload))
