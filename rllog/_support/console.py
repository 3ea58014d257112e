"""Text for a stream that is not UTF-8, as redirected output on Windows is."""

import logging
from typing import TextIO


def encodable(text: str, stream: TextIO | None) -> str:
    """`text`, with each character that the stream's encoding lacks spelt out."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


class ConsoleHandler(logging.StreamHandler):  # type: ignore[type-arg]
    """A `StreamHandler` that loses no line to its stream's encoding."""

    def format(self, record: logging.LogRecord) -> str:
        return encodable(super().format(record), self.stream)
