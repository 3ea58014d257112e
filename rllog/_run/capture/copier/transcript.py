"""One run's output.log."""

import codecs
import re
import threading
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

from ...._config.secrets import Masker

MAX_BYTES = 4 * 1024**2
"""Past this size, the file is cut down to its beginning and its end."""
_HEAD_BYTES, _TAIL_BYTES = 512 * 1024, 2 * 1024**2
GAP = "[rllog: output is left out here]\n"
_PAUSE = 0.1
LIVE_LINES = 100
"""How far up a progress display can go to redraw itself."""
LONGEST_LINE = 20_000
_CONTROL = re.compile(
    r"\x1b\[(?P<argument>[0-?]{0,64})[ -/]{0,4}(?P<command>[@-~])"
    r"|\x1b\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)"  # A window's title, or a link's address.
    r"|\x1b[ -/]{0,4}[0-~]"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)
_UNFINISHED = re.compile(r"\x1b(?:\[[0-?]{0,64}|\][^\x07\x1b\n]{0,2048}\x1b?|[ -/]{0,4})\Z")


class _Decoder:
    """Makes text of one stream's chunks, which may end within a character or an escape sequence."""

    def __init__(self) -> None:
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = ""

    def __call__(self, data: bytes) -> str:
        text, self._unfinished = split_unfinished(self._unfinished + self._utf8.decode(data))
        return text


class Transcript:
    """Keeps the file up to date on a thread of its own, so that a slow disk holds up no output."""

    def __init__(self, path: Path, masker: Masker, on_error: Callable[[OSError], None]) -> None:
        """`on_error` is told of the first write that fails. Later ones are tried all the same."""
        self._path, self._on_error = path, on_error
        self._masker = self._next_masker = masker
        self._mask_live = lru_cache(2 * LIVE_LINES)(lambda line: self._masker(line))
        self._screen = Screen(lambda line: self._masker(line))
        self._decoders: dict[int, _Decoder] = {}
        self._settled = bytearray()
        """What the file has before the screen's lines."""
        self._on_disk: tuple[int, bytes] | None = None
        """How much of that is in the file, and what follows there. None if all is to be written."""
        self._has_failed = False

        self._changed = threading.Condition()
        self._waiting: deque[tuple[int, bytes]] = deque()
        self._waiting_bytes = 0
        self._beginning: list[tuple[int, bytes]] = []
        """Waiting chunks from the start of the output, which no flood pushes out."""
        self._received_bytes = 0
        self._has_dropped = self._in_cut_line = self._is_closing = False
        self._asked, self._done, self._awaited = 1, 0, 0
        threading.Thread(target=self._keep_up, daemon=True).start()

    def add(self, stream: int, data: bytes) -> None:
        with self._changed:
            if self._received_bytes < _HEAD_BYTES:
                self._beginning.append((stream, data))
            else:
                self._waiting.append((stream, data))
                self._waiting_bytes += len(data)
            self._received_bytes += len(data)
            while self._waiting_bytes > MAX_BYTES:
                self._waiting_bytes -= len(self._waiting.popleft()[1])
                self._has_dropped = True
            self._asked += 1
            if self._asked == self._done + 1:
                self._changed.notify_all()

    def mask_with(self, masker: Masker) -> None:
        with self._changed:
            self._next_masker = masker
            self._asked += 1
            self._changed.notify_all()

    def flush(self, timeout: float | None, close: bool = False) -> None:
        with self._changed:
            self._asked += 1
            goal = self._awaited = self._asked
            was_closing, self._is_closing = self._is_closing, self._is_closing or close
            self._changed.notify_all()
            self._changed.wait_for(lambda: was_closing or self._done >= goal, timeout)

    def _keep_up(self) -> None:
        is_last = False
        while not is_last:
            with self._changed:
                self._changed.wait_for(lambda: self._asked > self._done)
                asked, masker, is_last = self._asked, self._next_masker, self._is_closing
                chunks, self._waiting, self._waiting_bytes = self._waiting, deque(), 0
                beginning, self._beginning = self._beginning, []
                has_dropped, self._has_dropped = self._has_dropped, False
            if masker is not self._masker:
                self._mask_again(masker)
            for stream, data in beginning:
                self._take(stream, data)
            if has_dropped:
                self._note_gap()
            for stream, data in chunks:
                self._take(stream, data)
            self._save()
            with self._changed:
                self._done = asked
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._awaited > self._done, _PAUSE)

    def _mask_again(self, masker: Masker) -> None:
        self._masker = masker
        self._mask_live.cache_clear()
        if any(secret.encode(errors="replace") in self._settled for secret in masker.secrets):
            self._settled = bytearray(masker(self._settled.decode()).encode())
            self._on_disk = None

    def _note_gap(self) -> None:
        """The lines that the gap cuts go too, as part of a secret would not be recognised."""
        self._screen.feed(f"\x1b[{2 * LIVE_LINES}E{GAP}")
        self._decoders.clear()
        self._in_cut_line = True

    def _take(self, stream: int, data: bytes) -> None:
        if self._in_cut_line:
            _, line_end, data = data.partition(b"\n" if b"\n" in data else b"\r")
            self._in_cut_line = not line_end
        if stream not in self._decoders:
            self._decoders[stream] = _Decoder()
        self._screen.feed(self._decoders[stream](data))
        if lines := self._screen.take_settled():
            self._settled += "\n".join([*map(self._masker, lines), ""]).encode()

    def _save(self) -> None:
        live = "\n".join(map(self._mask_live, self._screen.lines)).encode()
        if len(self._settled) + len(live) > MAX_BYTES:
            self._cut_middle(max(_TAIL_BYTES - len(live), 0))
        try:
            self._write(live[-(MAX_BYTES - len(self._settled)) :])
        except OSError as error:
            self._on_disk = None
            if not (self._has_failed or isinstance(error, FileNotFoundError)):
                self._has_failed = True
                self._on_error(error)

    def _cut_middle(self, tail_bytes: int) -> None:
        settled = self._settled
        head_end = settled.rfind(b"\n", 0, _HEAD_BYTES) + 1
        tail_start = settled.find(b"\n", max(len(settled) - tail_bytes - 1, 0)) + 1
        if tail_start > head_end + len(GAP):
            head = settled[:head_end].removesuffix(GAP.encode())
            self._settled, self._on_disk = head + GAP.encode() + settled[tail_start:], None

    def _write(self, live: bytes) -> None:
        if self._on_disk is None or not self._path.exists():
            make_attempt_folder(self._path.parent)
            # `_support.files` needs more than the standard library on Windows.
            whole = self._path.with_suffix(".partial")
            whole.write_bytes(self._settled + live)
            whole.replace(self._path)
        else:
            offset, old = self._on_disk
            new = bytes(self._settled[offset:]) + live
            # Plain output only ever appends, which `tail -f` can follow.
            same = len(old) if new.startswith(old) else _length_in_common(old, new)
            if new != old:
                with open(self._path, "r+b") as file:
                    file.seek(offset + same)
                    file.write(new[same:])
                    if len(new) < len(old):
                        file.truncate()
        self._on_disk = len(self._settled), live


def _length_in_common(one: bytes, other: bytes) -> int:
    """Of the whole lines with which both begin."""
    pairs = zip(one.splitlines(keepends=True), other.splitlines(keepends=True))
    return sum(len(line) for line, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def make_attempt_folder(folder: Path) -> None:
    """Raises `FileNotFoundError` if the run's folder is gone: a capture must not bring it back."""
    folder.parent.mkdir(exist_ok=True)
    folder.mkdir(exist_ok=True)


def split_unfinished(text: str) -> tuple[str, str]:
    """The text, and apart from it any escape sequence at its end whose rest is yet to come."""
    found = _UNFINISHED.search(text, max(len(text) - 2100, 0))
    return (text[: found.start()], found[0]) if found else (text, "")


class Screen:
    """The last lines of output, without colours, and with only the latest state of a redrawn line.

    It has no columns: text after a carriage return replaces the whole line. So no tail of a longer
    line is left, which might be the tail of a secret.
    """

    def __init__(self, mask: Callable[[str], str]) -> None:
        """`mask` is applied to an overlong line before it is cut."""
        self.lines = [""]
        self._mask = mask
        self._row, self._at_line_start = 0, True

    def feed(self, text: str) -> None:
        position = 0
        for control in _CONTROL.finditer(text):
            self._print(text[position : control.start()])
            position = control.end()
            if control["command"]:
                self._obey(control["command"], control["argument"])
            elif control[0] == "\r":
                self._at_line_start = True
            elif control[0] == "\b" and not self._at_line_start:
                self.lines[self._row] = self.lines[self._row][:-1]
        self._print(text[position:])

    def take_settled(self) -> list[str]:
        """Remove and return the lines that can no longer be redrawn."""
        count = max(len(self.lines) - LIVE_LINES, 0)
        settled, self.lines = self.lines[:count], self.lines[count:]
        self._row = max(self._row - count, 0)
        return settled

    def _print(self, text: str) -> None:
        for number, piece in enumerate(text.split("\n")):
            if number:
                self._row, self._at_line_start = self._row + 1, True
                if self._row == len(self.lines):
                    self.lines.append("")
            if piece:
                line = piece if self._at_line_start else self.lines[self._row] + piece
                self.lines[self._row], self._at_line_start = self._shortened(line), False

    def _shortened(self, line: str) -> str:
        if len(line) <= LONGEST_LINE or len(line := self._mask(line)) <= LONGEST_LINE:
            return line
        return f"{line[: LONGEST_LINE // 4]} [...] {line[-LONGEST_LINE // 4 :]}"

    def _obey(self, command: str, argument: str) -> None:
        number = int(argument) if argument.isdigit() else 0
        if command in "AF":
            self._row = max(self._row - (number or 1), 0)
        elif command in "BE":
            self._row = min(self._row + (number or 1), len(self.lines) - 1)
        elif command == "J" and not number:
            del self.lines[self._row + 1 :]
        if command in "EF" or (command == "G" and number <= 1):
            self._at_line_start = True
        erases_rest = command in "JK" and not number
        if (erases_rest and self._at_line_start) or (command == "K" and number):
            self.lines[self._row] = ""
