"""The read-only records that a `BatchLogger` is given to write.

Later releases may add kinds, so pass over a record that you do not know.
"""

from ._convert.records import (
    Graph,
    Histogram,
    Hparams,
    Image,
    Record,
    Scalars,
    Summary,
    Text,
    Video,
)

__all__ = [
    "Graph",
    "Histogram",
    "Hparams",
    "Image",
    "Record",
    "Scalars",
    "Summary",
    "Text",
    "Video",
]
