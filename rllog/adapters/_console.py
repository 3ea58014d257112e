"""The latest values, the config and the progress, on standard output."""

import logging
import math
import os
import sys
from collections.abc import Iterable, Sequence
from datetime import timedelta
from itertools import compress
from time import monotonic
from typing import Any

from .._backend import BatchLogger
from .._inputs.scalars import to_float, to_step
from .._records.tally import is_sample
from .._support.messages import encodable, percent_done, progress_of
from .._support.nested import printable, tree_lines
from .._support.process import load, printing
from ..records import Histogram, Hparams, Image, Record, Scalars, Text, Video
from ._common import warn_of_keywords

_MAX_ROWS = 200
_log = logging.getLogger("rllog.console")


class ConsoleLogger(BatchLogger):
    """Prints at most one table per `interval` seconds, and a last one on closing."""

    flush_when_idle = True
    catches_up = False

    def __init__(
        self,
        exp_name: str,
        log_dir: str | os.PathLike[str] = "logs",
        *,
        total_steps: int | None = None,
        interval: float = 5.0,
    ) -> None:
        super().__init__(exp_name, log_dir)
        self._total = None if total_steps is None else max(1, to_step(total_steps, "total_steps"))
        self._interval = to_float(interval)
        self._latest: dict[str, tuple[int, float | str]] = {}
        self._first: tuple[int, float] | None = None
        """The furthest step and its time when the first values came."""
        self._furthest = (0, 0.0)
        self._changed, self._next_table = False, 0.0

    def rewind(self, step: Any) -> None:
        last = to_step(step)
        self._latest = {name: row for name, row in self._latest.items() if row[0] <= last}
        self._first = None

    def finish(self, status: str) -> None:
        self._next_table = 0.0
        self.flush()

    def unconfirmed(self) -> int:
        return 0

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            warn_of_keywords(self, record)
            self._note(record)

    def _note(self, record: Record) -> None:
        if isinstance(record, Scalars):
            steps = record.steps.tolist()
            self._latest.update(zip(record.names, zip(steps, record.values.tolist())))
            self._note_progress(record, steps)
        elif isinstance(record, Histogram | Image | Text | Video):
            self._latest[f"{record.name} ({record.kind})"] = record.step, ""
            self._changed = True
        elif isinstance(record, Hparams):
            lines = [f"{printable(self.exp_name)} config:", *tree_lines(record.config, "  ")]
            if _on_terminal():
                with printing():
                    print(encodable("\n".join(lines), sys.stdout), flush=True)
            else:
                _log_lines(lines)

    def _note_progress(self, block: Scalars, steps: list[int]) -> None:
        """Samples of the machine's load go on while training stands still, so they don't count."""
        times = block.wall_times
        if samples := {series[1] for series in block._tally.counts if is_sample(series)}:
            logged = [name not in samples for name in block.names]
            steps, times = [*compress(steps, logged)], times[logged]
        if steps:
            moment = max(steps), float(times[-1])
            self._furthest = max(self._furthest, moment) if self._first else moment
            self._first = self._first or (steps[0], float(times[0]))
            self._changed = True

    def flush(self) -> None:
        if not self._changed or monotonic() < self._next_table:
            return
        self._changed, self._next_table = False, monotonic() + self._interval
        rows = [
            (printable(name), value if isinstance(value, str) else f"{value:.6g}", f"{step:,}")
            for name, (step, value) in sorted(self._latest.items())[:_MAX_ROWS]
        ]
        if len(self._latest) > _MAX_ROWS:
            rows.append((f"and {len(self._latest) - _MAX_ROWS:,} more", "", ""))
        if _on_terminal():
            self._draw(rows)
        else:
            cells = (f"{name}={value}" if value else name for name, value, _ in rows)
            _log_lines([f"{printable(self.exp_name)}: {self._progress()} | {' | '.join(cells)}"])

    def _draw(self, rows: list[tuple[str, str, str]]) -> None:
        # One table after another: a live display would garble whatever training prints.
        def literal(text: str) -> Any:
            return load("rich.text").Text(encodable(text, sys.stdout))

        tables = load("rich.table")
        console = load("rich.console").Console(file=sys.stdout, highlight=False)
        table = tables.Table(box=load("rich.box").ROUNDED, header_style="bold")
        table.add_column(literal(printable(self.exp_name)), overflow="fold", style="cyan")
        table.add_column("value", justify="right", no_wrap=True)
        table.add_column("step", justify="right", no_wrap=True, style="dim")
        for row in rows:
            table.add_row(*map(literal, row))
        footer = [literal(self._progress())]
        if self._total:
            bar = load("rich.progress_bar").ProgressBar(self._total, self._furthest[0], width=24)
            footer.insert(0, bar)
        line = tables.Table.grid(padding=(0, 1))
        line.add_row(*footer)
        with printing():
            console.print(table, line)

    def _progress(self) -> str:
        step, now = self._furthest
        first_step, start = self._first or self._furthest
        rate = (step - first_step) / (now - start) if now - start > 0.1 else 0.0
        parts = [f"step {step:,}"]
        done = progress_of(step, self._total) if self._total else 0.0
        if self._total:
            parts = [f"{parts[0]} of {self._total:,} ({percent_done(done)})"]
        if rate > 0:
            parts.append(f"{rate:,.{0 if rate >= 100 else 2}f} steps/s")
        if rate > 0 and self._total and done < 1:
            seconds = min(math.ceil((self._total - step) / rate), 10**9)
            parts.append(f"{timedelta(seconds=seconds)} left")
        return ", ".join(parts)


def _on_terminal() -> bool:
    return sys.stdout is not None and sys.stdout.isatty()


@printing()
def _log_lines(lines: Iterable[str]) -> None:
    # Whoever asks for this adapter wants to see it, even with logging at its default level.
    if _log.level == logging.NOTSET:
        _log.setLevel(logging.INFO)
    for line in (encodable(line, sys.stdout) for line in lines):
        if _log.hasHandlers():
            _log.info("%s", line)
        elif _log.isEnabledFor(logging.INFO):
            logging.StreamHandler(sys.stdout).handle(logging.makeLogRecord({"msg": line}))
