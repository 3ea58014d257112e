"""Turning what is sent to a terminal into the lines that stay on it."""

import re
from collections.abc import Callable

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
