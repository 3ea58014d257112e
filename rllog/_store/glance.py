"""Looking at a run's scalars without reading them."""

from functools import partial
from pathlib import Path

from .._convert.tally import Tally
from . import reading
from .index import Index
from .rewind import log_version
from .tables import SCALAR_TABLE


class Glance:
    """The tally of a run's scalars, from the saved index and the rows past it.

    Keep it to follow a live run: each `refresh` reads only what is new.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._rewinds = log_version(folder)
        self._index = self._new_index()

    def refresh(self) -> Tally:
        if (rewinds := log_version(self._folder)) != self._rewinds:
            self._rewinds, self._index = rewinds, self._new_index()
        return self._index.refresh()

    def _new_index(self) -> Index:
        scan = partial(reading.scan, SCALAR_TABLE, self._folder)
        return Index(self._folder / SCALAR_TABLE.file, scan)
