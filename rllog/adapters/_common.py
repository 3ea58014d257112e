"""What several built-in adapters do with a record before they write it."""

from collections.abc import Callable

from .._logger import Logger
from .._records.kinds import Histogram, Media, Record, Video


def encoding_of(record: Record) -> Callable[[], object] | None:
    """Work that a record does once and remembers, so that `write` then finds it done."""
    if isinstance(record, Histogram):
        return lambda: record.counts
    return record.as_file if isinstance(record, Media) else None


def warn_of_keywords(adapter: Logger, record: Record) -> None:
    for keyword in record.options if isinstance(record, Histogram | Video) else ():
        adapter._warn_once(
            (record.kind, keyword),
            f"rllog: {type(adapter).__name__} ignores {keyword!r} in log_{record.kind}.",
        )
