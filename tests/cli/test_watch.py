"""`rllog ls --watch` in a real terminal, beside live runs."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import sys
import termios
from contextlib import ExitStack, suppress
from pathlib import Path

import pyte
import pytest
from helpers import wait_until

import rllog

pytestmark = pytest.mark.extra


class Terminal:
    def __init__(self, *arguments, columns=80, lines=12):
        self.screen, self.received = pyte.Screen(columns, lines), b""
        self._stream = pyte.ByteStream(self.screen)
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))
        overrides = ("COLUMNS", "LINES", "NO_COLOR")
        self.process = subprocess.Popen(
            [Path(sys.executable).with_name("rllog"), *arguments],
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            env={k: v for k, v in os.environ.items() if k not in overrides} | {"TERM": "xterm"},
        )
        os.close(theirs)

    def text(self):
        with suppress(OSError):  # The program has ended.
            while select.select([self._ours], [], [], 0.1)[0]:
                self._stream.feed(data := os.read(self._ours, 65536))
                self.received += data
        return "\n".join(self.screen.display)

    def wait_for(self, pattern):
        return wait_until(lambda: re.search(pattern, self.text())).string

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 0), (signal.SIGTERM, 143)])
def test_a_short_screen_follows_the_runs_that_matter(ending, status):
    with Terminal("ls", "logs", "--watch") as terminal, ExitStack() as stack:
        terminal.wait_for("Waiting")
        for seed in range(15):
            with rllog.set_adapter("csv", f"sweep/seed{seed:02}") as run:
                run.log_scalar("return", seed, 99)
        with suppress(MemoryError), rllog.set_adapter("csv", "sweep/seed98"):
            raise MemoryError
        live = stack.enter_context(rllog.set_adapter("csv", "sweep/seed99"))
        for value in (123, 456):
            live.log_scalar("return", value, value)
            live.flush()
            screen = terminal.wait_for(rf"(?s)\nseed99 +running +{value} .* {value} .*17 runs")
        assert re.search(r"\nseed98 +failed", screen)
        assert screen.startswith("name ") and "No room for 8 finished." in screen
        terminal.process.send_signal(ending)
        assert terminal.process.wait(30) == status
        assert "17 runs: 1 failed, 15 finished, 1 running." in terminal.text()
        assert b"\x1b[?1049l" in terminal.received and not terminal.screen.cursor.hidden


def test_a_plot_fits_the_screen_with_a_colour_for_each_group():
    for slope in (1, -1):
        with rllog.set_adapter("csv", f"run{slope}") as run:
            run.log_hparams({"slope": slope})
            run.log_series("return", [slope * step for step in range(50)])
    with Terminal("plot", "logs", "return", "--by", "slope", lines=24) as terminal:
        assert terminal.wait_for("95% CI").startswith("return")
        cells = [cell for row in terminal.screen.buffer.values() for cell in row.values()]
        assert len({cell.fg for cell in cells if "⠁" <= cell.data <= "⣿"} - {"default"}) == 2
        assert {cell.bg for cell in cells} == {"default"}
