"""Text to CSV cells that a spreadsheet shows as text, and back."""

import csv
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from .bounded import MAX_LINE_LENGTH

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
# Semicolons and tabs too, since spreadsheets in many locales split at them.
_NEEDS_QUOTES = re.compile(r'[,;"\t\r\n]')
_NUL_STAND_IN = "\udc00"


def text_cell(text: str) -> str:
    text = "'" + text if text.startswith(_FORMULA_STARTS) else text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def unescape(cell: str) -> str:
    # A spreadsheet that saves the file again may already have taken the apostrophe off.
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(_FORMULA_STARTS) else cell


def split_rows(lines: Iterable[str], delimiter: str = ",", **dialect: Any) -> Iterator[list[str]]:
    # A histogram's edges pass the default limit. The setting is process-wide, so it only goes up.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    if sys.version_info >= (3, 11):
        return csv.reader(lines, delimiter=delimiter, **dialect)
    without_nul = (line.replace("\0", _NUL_STAND_IN) for line in lines)
    rows = csv.reader(without_nul, delimiter=delimiter, **dialect)
    return ([cell.replace(_NUL_STAND_IN, "\0") for cell in row] for row in rows)


def split_quoted(row: str) -> list[str]:
    """The cells of one row; none if it is damaged."""
    try:
        return next(split_rows([row], strict=True))
    except csv.Error:
        return []
