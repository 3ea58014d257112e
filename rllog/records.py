"""The read-only records that a `BatchLogger` is given to write.

Numbers come in blocks, as `Scalars`. Each `Histogram`, `Video`, `Image`, `Text`, `Hparams`, `Graph`
and `Summary` is one call. All are a `Record`; tell them apart with `isinstance`, or by `kind`.

Later releases may add kinds, so pass over a record that you do not know.
"""

from ._records.kinds import Graph, Histogram, Hparams, Image, Record, Scalars, Summary, Text, Video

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
