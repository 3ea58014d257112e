"""Series to TensorBoard's tags, and back. One tag can't hold two kinds."""

import re
from collections.abc import Iterable

from .._convert.tally import Series
from .._support.nested import unused
from .values import HPARAMS_TABLE_TAG, HPARAMS_TEXT_TAG, LAYOUT_TAG


def name_of(kind: str, tag: str) -> str:
    return re.sub(rf" \({kind}\)(_\d+)?\Z", "", tag)


class Tags:
    """Gives each series its tag: the name, or if another kind has that, `name (kind)`."""

    def __init__(self, in_use: Iterable[Series]) -> None:
        """`in_use` has the kinds and tags that earlier files have."""
        self._tags = {(kind, name_of(kind, tag)): tag for kind, tag in in_use}
        self._tags["summary", LAYOUT_TAG] = LAYOUT_TAG  # TensorBoard looks for no other.
        self._taken = {*self._tags.values(), HPARAMS_TABLE_TAG, HPARAMS_TEXT_TAG}

    def of(self, kind: str, name: str) -> str:
        if (kind, name) not in self._tags:
            # A name that ends like a suffix gets one too, so that it reads back whole.
            plain = name not in self._taken and name_of(kind, name) == name
            self._tags[kind, name] = tag = (
                name if plain else unused(f"{name} ({kind})", self._taken)
            )
            self._taken.add(tag)
        return self._tags[kind, name]
