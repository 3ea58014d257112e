"""The reader's types that are public here. A lazy import can name only this package's modules."""

from .._reading.contents import Series, StoredHistogram, StoredMedia
from .._reading.stored_run import StoredRun

__all__ = ["Series", "StoredHistogram", "StoredMedia", "StoredRun"]
