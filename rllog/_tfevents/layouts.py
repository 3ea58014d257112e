"""The charts of the Custom Scalars tab.

TensorBoard reads only a run's last layout. So a record holds the charts of one call, and its event
holds those of all calls so far: whatever a rewind cuts off, the last event is whole.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .._support.process import load
from . import summaries, values
from .folder import EventFolder
from .framing import EventReader
from .values import LAYOUT_TAG

GROUPS = "add_scalars"
"""The category with a chart for each `main_tag`. Its charts gain lines, and are never replaced."""

Charts = Mapping[str, Mapping[str, tuple[bool, list[str]]]]
"""By category and title: whether it is a margin chart, and its tags."""


def _layout_class() -> Any:
    return load("tensorboard.plugins.custom_scalar.layout_pb2").Layout


def summary(charts: Charts) -> bytes:
    layout = _layout_class()()
    for heading, by_title in charts.items():
        category = layout.category.add(title=heading)
        for title, (is_margin, tags) in by_title.items():
            chart = category.chart.add(title=title)
            if is_margin:
                chart.margin.series.add(value=tags[0], lower=tags[1], upper=tags[2])
            else:
                chart.multiline.tag.extend(tags)
    return summaries.serialize(LAYOUT_TAG, **_fields(layout.SerializeToString()))


def _fields(layout: bytes) -> dict[str, Any]:
    return summaries.strings_fields("custom_scalars", layout)


def merged(earlier: Any | None, later: Any) -> Any:
    """A `Summary.Value` with the charts of two."""
    layout = _layout_class()()
    with suppress(ValueError):  # Somebody else's may be anything.
        layout = layout if earlier is None else _parse(earlier)
    for new in _parse(later).category:
        category = _titled(layout.category, new.title)
        category.closed = new.closed
        for chart in new.chart:
            old = _titled(category.chart, chart.title)
            if new.title == GROUPS and chart.HasField("multiline"):
                old.multiline.tag[:] = dict.fromkeys([*old.multiline.tag, *chart.multiline.tag])
            else:
                old.CopyFrom(chart)
    return type(later)(tag=LAYOUT_TAG, **_fields(layout.SerializeToString()))


def _parse(value: Any) -> Any:
    try:
        return _layout_class().FromString(value.tensor.string_val[0])
    except (IndexError, load("google.protobuf.message").DecodeError):
        raise ValueError(f"{LAYOUT_TAG} does not hold a layout") from None


def _titled(items: Any, title: str) -> Any:
    found = [item for item in items if item.title == title]
    return found[0] if found else items.add(title=title)


def latest(events: EventFolder) -> Any | None:
    """The `Summary.Value` that TensorBoard takes the folder's layout from."""
    key = "summary", LAYOUT_TAG
    if events.tally().counts[key] and not any(index.tally.counts[key] for index in events.indexes):
        events.index_older()
    holders = [index for index in events.indexes if index.refresh().counts[key]]
    if not holders:
        return None
    index, found = holders[-1], None
    mark = index.last_mark(lambda before: before.counts[key] < index.tally.counts[key])
    for payload in EventReader(index.path, mark.offset):
        for value in values.parse(payload).summary.value if LAYOUT_TAG.encode() in payload else ():
            found = value if value.tag == LAYOUT_TAG else found
    return found
