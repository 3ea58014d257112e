"""Short texts, which stand in their row of media.csv and need no file.

The `file` cell is then `txt:` or `md:`, and the text with percent escapes as in a URL. So it is one
line without quotes, and no spreadsheet takes it for a number or a formula.
"""

import re
from urllib.parse import quote, unquote_to_bytes

from .._records.kinds import Media, Text

_LONGEST_CELL = 4000
_STARTS = ("txt:", "md:")
# Readers strip a cell's last spaces.
_ESCAPED = re.compile(r'[%,;|"\x00-\x1f\x7f-\x9f\ufeff\ufffd]|[^\S ]| \Z')


def to_cell(record: Media) -> str | None:
    """None if the record needs a file."""
    if not isinstance(record, Text) or len(record.text) > _LONGEST_CELL:
        return None
    data, form = record.as_file()
    cell = f"{form}:{_ESCAPED.sub(lambda match: quote(match[0]), data.decode())}"
    return cell if len(cell) <= _LONGEST_CELL else None


def is_text(cell: str) -> bool:
    """Whether a `file` cell holds a text, and names no file."""
    return cell.startswith(_STARTS)


def from_cell(cell: str) -> tuple[bytes, str]:
    """The text as `Text.as_file` gives it."""
    form, _, escaped = cell.partition(":")
    return unquote_to_bytes(escaped), form
