"""Adding records to event files, and cutting them out: TensorBoard does not hide them reliably."""

import os
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from .._disk.index import AppendFile
from .._disk.layout import ABANDONED, event_file_names
from .._records.kinds import Graph, Histogram, Hparams, Image, Record, Scalars, Summary, Text, Video
from .._records.tally import SeriesKey, Tally
from .._support.cache import Cache
from .._support.files import open_to_change, replacing
from .._support.nested import differences
from .._support.threads import long_task
from . import layouts, projector, summaries, values
from .folder import EventFolder, files_beyond_store, key_of
from .framing import EventReader, frame
from .scalars import scalar_events, scalar_prefix
from .values import Tags

_CONFIG = "hparams", values.HPARAMS_TEXT_TAG
_CONFIG_CHANGE = "hparams", values.HPARAMS_CHANGE_TAG
_MOST_WHOLE_CONFIGS = 10
"""Of later versions only the changes are written, or the file would grow with their square."""


class EventWriter:
    """Appends to one event file, and knows the tags and steps of the folder's earlier ones."""

    def __init__(
        self,
        folder: Path,
        on_lower_step: Callable[[str, int, int], None],
        on_clash: Callable[[str, str, str], None],
    ) -> None:
        """`on_lower_step(name, before, step)` is told when a name's steps go back, and
        `on_clash(name, first, later)` when a name has summaries for two of TensorBoard's plugins.
        """
        self.events = EventFolder(folder)
        self.tags = Tags(self.events.tally().counts)
        self.last_steps = self.events.last_steps()
        self._on_lower_step, self._on_clash = on_lower_step, on_clash
        self._plugins: dict[str, str] = {}
        self._layout: Any | None = None
        self._config: Hparams | None = None
        self._configs_written = 0
        self._prefixes: Cache[str, bytes] = Cache(
            lambda name: scalar_prefix(self.tags.of("scalar", name))
        )
        self._suffix, self._mirrors_store = "", False
        self.file = self.events.new_file("", is_mirror=False)

    def start_file(self, mirrors_store: bool | None = None, suffix: str | None = None) -> None:
        """Go on in a new file. What is not given stays as it is."""
        self.file.flush()
        self._suffix = self._suffix if suffix is None else suffix
        self._mirrors_store = self._mirrors_store if mirrors_store is None else mirrors_store
        self.file = self.events.new_file(self._suffix, self._mirrors_store)

    def continue_last_file(self) -> None:
        """Add to the last file and not to a new one, if it mirrors the store and is whole."""
        written = [index for index in self.events.indexes if index.path.exists()]
        last = written[-1] if written else None
        if last and last in self.events.mirrors and last.end == last.path.stat().st_size:
            self.file = AppendFile(last, values.version_event(time.time(), mirrors_store=True))

    def add(self, record: Record) -> None:
        if isinstance(record, Hparams):
            self._add_hparams(record)
            return
        if isinstance(record, Scalars):
            events = scalar_events(record, self._prefixes.__getitem__)
        elif isinstance(record, Graph):
            events = values.event(record.wall_time, graph_def=record.definition)
        elif isinstance(record, Summary):
            value = self._summary_value(record)
            events = values.event(record.wall_time, record.step, summary={"value": [value]})
        else:
            assert isinstance(record, Histogram | Video | Image | Text)
            tag = self.tags.of(record.kind, record.name)
            events = values.value_event(record.wall_time, record.step, tag, **_fields(record))
        self._check_steps(record)
        tally = record._tally
        keys = [(kind, self.tags.of(kind, name)) for kind, name in tally.counts]
        by_tag = replace(
            tally,
            counts=Counter(dict(zip(keys, tally.counts.values()))),
            last_steps=dict(zip(keys, tally.last_steps.values())),
        )
        self.file.append(events, by_tag, record._count)

    def _summary_value(self, record: Summary) -> Any:
        value, name = summaries.only_value(record.data), record.name
        if values.kind_of(value):  # It would be counted as a record of that kind.
            raise ValueError(f"the stored summary {name!r} is of another kind")
        value.tag, plugin = self.tags.of(record.kind, name), summaries.plugin_of(value)
        if plugin and self._plugins.setdefault(name, plugin) != plugin:
            self._on_clash(name, self._plugins[name], plugin)
        if name == values.LAYOUT_TAG:
            self.last_steps.pop((record.kind, name), None)  # The last one counts, at any step.
            earlier = layouts.latest(self.events) if self._layout is None else self._layout
            value = self._layout = layouts.merged(earlier, value)
        elif plugin == projector.PLUGIN:
            self.file.flush()
            holders = self.events, self.events.of_later_writers()
            number = sum(events.tally().counts[record.kind, value.tag] for events in holders)
            value = projector.unpack(self.events.folder, name, number, value)
        return value

    def _add_hparams(self, record: Hparams) -> None:
        """The table keeps the first config for good, so each version goes to the text tab too."""
        if self._config and self._configs_written >= _MOST_WHOLE_CONFIGS:
            changes = differences(self._config._config, record._config)[1]
            self._add_config_text(_CONFIG_CHANGE, changes, record.wall_time, b"", 1)
        else:
            self._add_whole_config(record, 1)
        self._config = record
        self._configs_written += 1

    def finish_config(self) -> None:
        """Add the whole config, if its last versions were written only as changes."""
        if self._config and self._configs_written > _MOST_WHOLE_CONFIGS:
            self._add_whole_config(self._config, 0)
            self._config, self._configs_written = None, 0

    def _add_whole_config(self, record: Hparams, records: int) -> None:
        config, now, table = record._config, record.wall_time, b""
        if config:  # An empty table would shut out the real one.
            fields = values.hparams_fields(config, now)
            table = values.value_event(now, 0, values.HPARAMS_TABLE_TAG, **fields)
        self._add_config_text(_CONFIG, config, now, table, records)

    def _add_config_text(
        self, series: SeriesKey, config: dict[str, Any], now: float, before: bytes, records: int
    ) -> None:
        """Its step is the config's version."""
        version = max(self.last_steps.get(one, -1) for one in (_CONFIG, _CONFIG_CHANGE)) + 1
        event = values.value_event(now, version, series[1], **values.config_text_fields(config))
        self.last_steps[series] = version
        (tally := Tally()).note(series, version)
        self.file.append(before + event, tally, records)

    def _check_steps(self, record: Record) -> None:
        last, tally = self.last_steps, record._tally
        before = {series[1]: last[series] for series in tally.counts if series in last}
        last.update(tally.last_steps)
        rises = not isinstance(record, Scalars) or (record.steps[1:] >= record.steps[:-1]).all()
        if rises and max(before.values(), default=tally.lowest_step) <= tally.lowest_step:
            return
        points = [(name, step) for (_, name), step in tally.last_steps.items()]
        if isinstance(record, Scalars):
            points = list(zip(record.names, record.steps.tolist()))
        for name, step in points:
            if step < before.get(name, step):
                self._on_lower_step(name, before[name], step)
            before[name] = step

    def keep_first(self, counts: Mapping[SeriesKey, int]) -> None:
        self.file.flush()
        limits = {(kind, self.tags.of(kind, name)): n for (kind, name), n in counts.items()}
        has_new_file = _keep_first(self.events, limits, self._suffix)
        self._layout = None
        self._plugins.clear()
        self.events.sum_up_older()
        self.start_file()
        if has_new_file and self._mirrors_store:
            self.continue_last_file()
        self.last_steps = self.events.last_steps()
        projector.follow_events(self.events.folder)

    def purge_from(self, step: int) -> None:
        """Ask TensorBoard to hide earlier points from `step` on, where they can't be cut."""
        self.file.append(_purge_markers(step), Tally(), 0)

    def stay_last(self) -> None:
        """Go on in a new file if one has been begun after ours, which TensorBoard then follows."""
        if max(event_file_names(self.events.folder), default="") > self.file.path.name:
            self.start_file()


def _fields(record: Histogram | Video | Image | Text) -> dict[str, object]:
    if isinstance(record, Histogram):
        return values.histogram_fields(record._binned)
    if isinstance(record, Text):
        return values.text_fields(record.text, record.markdown)
    return values.image_fields(
        record.as_gif() if isinstance(record, Video) else record.as_file()[0]
    )


def purge_beyond_store(folder: Path, step: int) -> None:
    """Have TensorBoard hide the points from `step` on, of event files that the store lacks."""
    events = EventFolder(folder, files_beyond_store(folder))
    if events.tally().highest_step >= step:
        file = events.new_file("", is_mirror=False)
        file.append(_purge_markers(step), Tally(), 0)
        file.flush()


def _purge_markers(step: int) -> bytes:
    # TensorBoard's Python loader ignores a run's first such marker.
    return 2 * values.event(time.time(), step, session_log={"status": "START"})


def _keep_first(events: EventFolder, limits: Mapping[SeriesKey, int], suffix: str) -> bool:
    """Cut the files that mirror the store down to so many points of each kind and tag in `limits`.

    What stays of their end is copied to a new file first. The old files are then shortened from the
    back, so after a kill each series is a beginning of the store's, and a resume adds the rest.
    Returns whether anything was cut.
    """
    passed: Counter[SeriesKey] = Counter()

    def is_within(more: Tally) -> bool:
        counts = more.counts.items()
        return all(passed[key] + count <= limits[key] for key, count in counts if key in limits)

    def goes(event: Any, value: Any) -> bool:
        passed[key := key_of(value)] += 1
        return key in limits and passed[key] > limits[key]

    if not is_within(events.current_older().mirrored):
        events.index_older()
    passed.update(events.older.mirrored.counts)
    files = events.mirrors.copy()
    while files and is_within(files[0].refresh()):
        passed.update(files.pop(0).tally.counts)
    if not files:
        return False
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
    return True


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
