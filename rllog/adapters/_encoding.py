"""The slow part of writing a record as a file, for an adapter's `prepare`."""

from collections.abc import Callable

from .._records.kinds import Histogram, Media, Record


def encoding_of(record: Record) -> Callable[[], object] | None:
    """Work that a record does once and remembers, so that `write` then finds it done."""
    if isinstance(record, Histogram):
        return lambda: record.counts
    return record.as_file if isinstance(record, Media) else None
