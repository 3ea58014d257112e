"""The `visdom` adapter: what a run shows in Visdom, and keeping the server up to date with it."""

import hashlib
import html
import os
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from ..._backend import BatchLogger, Refused, RunInfo
from ..._records.tally import SeriesKey
from ..._support.nested import unused
from ...records import Histogram, Hparams, Image, Record, Scalars, Text, Video
from .._common import warn_of_keywords
from . import _panes as panes
from ._client import BadAnswer, Client, check_max_points

__all__ = ["VisdomLogger"]

_RUNS_WINDOW = "rllog-runs"
_CHECK_INTERVAL = 3.0


class VisdomLogger(BatchLogger):
    """Shows a run on a Visdom server. It is the backend of `set_adapter("visdom", ...)`.

    Each scalar name gets one window, with a trace per run. Every other kind of record gets a pane
    per run and name. `experiment` is the official client for the same environment.

    Args:
        exp_name: The run's name, which labels its traces and panes.
        log_dir: The folder that holds the runs.
        host: The server's name or address, or a URL such as "https://example.org".
        port: The server's port.
        environment: The Visdom environment, or page, to draw in.
        base_url: What the server was given as `-base_url`.
        username: For a server that asks for a login.
        password: Goes with `username`. It is never stored.
        timeout: How many seconds to wait for each answer.
        max_points: A longer trace is thinned to this many points. The CSV store keeps them all.
        certificate: The PEM file of a server that has its own TLS certificate.
    """

    # All that the page should show is kept here, so that a server can be refilled at any time.
    # Each run has a marker in the window of runs. It says whose a trace name is, and it moves with
    # every send: a server whose marker is not where we left it has been restarted.

    kinds = ("scalar", "histogram", "video", "image", "text", "hparams")
    flush_when_idle = True

    def __init__(
        self,
        exp_name: str,
        log_dir: str | os.PathLike[str] = "logs",
        *,
        host: str = "localhost",
        port: int | str = 8097,
        environment: str = "main",
        base_url: str = "",
        username: str | None = None,
        password: str | None = None,
        timeout: float = 5.0,
        max_points: int = 5000,
        certificate: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(exp_name, log_dir)
        self._client = Client(
            host, port, base_url, environment, (username, password), timeout, certificate
        )
        limit = check_max_points(max_points)
        self._traces: defaultdict[str, panes.Trace] = defaultdict(lambda: panes.Trace(limit))
        self._panes: dict[SeriesKey, tuple[str, panes.Window]] = {}
        self._texts: defaultdict[str, deque[str]] = defaultdict(panes.recent_texts)
        self._config: dict[str, Any] = {}
        self._unsent: Counter[SeriesKey] = Counter()
        """The windows that are behind, and by how many records."""
        self._received: Counter[SeriesKey] = Counter()
        self._opened_run: RunInfo | None = None
        self.destination = {
            "host": host,
            "port": str(port),
            "environment": environment,
            "base_url": base_url,
            "certificate": self._client.certificate,
        }
        self._run_id, self._label = os.urandom(8).hex(), self.exp_name
        self._marker: int | None = None
        self._next_check = 0.0
        self._may_have_stale_windows = False

    @staticmethod
    def _is_foreign_address(option: str, value: object) -> bool:
        usual = {"host": "localhost", "port": "8097", "base_url": "", "certificate": None}
        return option in usual and value != usual[option]

    def open(self, run: RunInfo) -> None:
        self._opened_run = run
        # Without a store to refill it from, this attempt must not be taken for an earlier one. Nor
        # may a copy of the folder be taken for the original.
        if run.has_store and self._marker is None:
            self._run_id = _digest(f"{run.id} {run.folder}")
            self._may_have_stale_windows = run.resumed

    def finish(self, status: str) -> None:
        if self._marker:
            self._next_check = 0.0
            self.flush()
            self._mend_traces()
            with suppress(OSError):
                self._client.save()
        self._client.close()

    def _mend_traces(self) -> None:
        """Send again what lost its start, as when another run brought a closed window back."""
        if self._opened_run and self._opened_run._is_refilling:
            return
        for name, trace in self._traces.items():
            shown = self._client.traces(self._window(("scalar", name)))
            own = [len(one["x"]) for one in shown if one.get("name") == self._trace_name()]
            if shown and own != [len(trace.steps)]:
                trace.sent = None
                self._send_trace(name)
            self.report_progress()

    def _create_experiment(self) -> Any:
        return self._client.official_client()

    def prepare(self, record: Record) -> Callable[[], object] | None:
        return record.as_file if isinstance(record, Video) else None

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            warn_of_keywords(self, record)
            if isinstance(record, Scalars):
                self._add_points(record)
            elif isinstance(record, Hparams):
                self._config = record.config
                self._set_pane((record.kind, ""), "hparams", {})
            elif isinstance(record, Text):
                self._texts[record.name].appendleft(panes.text_entry(record))
                pane = panes.text_pane(self._texts[record.name])
                self._set_pane((record.kind, record.name), record.name, pane)
            elif isinstance(record, Histogram | Image | Video):
                title = f"{record.name}, step {record.step}"
                self._set_pane((record.kind, record.name), title, panes.entry_pane(record))

    def _add_points(self, block: Scalars) -> None:
        for name, step, value, _ in block:
            trace = self._traces[name]
            trace.steps.append(step)
            trace.values.append(value)
        for name, count in Counter(block.names).items():
            self._traces[name].thin()
            self._count((block.kind, name), count)

    def _set_pane(self, key: SeriesKey, title: str, pane: panes.Window) -> None:
        self._panes[key] = title, pane
        self._count(key, 1)

    def _count(self, key: SeriesKey, records: int) -> None:
        self._unsent[key] += records
        self._received[key] += records

    def unconfirmed(self) -> int:
        return self._unsent.total()

    def position(self) -> Mapping[SeriesKey, int]:
        """How many records of each series it holds. A new process has none, and so is refilled."""
        return {key: count for key, count in self._received.items() if key[0] != "hparams"}

    def keep_first(self, counts: Mapping[SeriesKey, int]) -> bool:
        """Forget everything, and so be refilled: a thinned trace can't be cut."""
        for held in (self._traces, self._panes, self._texts, self._unsent, self._received):
            held.clear()
        self._may_have_stale_windows = True
        return True

    def flush(self) -> None:
        # The page keeps what it has until we have all.
        if self._opened_run and self._opened_run._is_refilling:
            return
        check_due = self._marker and time.monotonic() >= self._next_check
        if not (self._unsent or self._may_have_stale_windows or check_due):
            return
        self._check_server()
        if self._unsent or self._may_have_stale_windows:
            self._send_all()
        self._next_check = time.monotonic() + _CHECK_INTERVAL

    def _check_server(self) -> None:
        if not self._client.connected:
            self._client.connect()
        markers = self._client.traces(_RUNS_WINDOW)
        own = self._own_marker(markers)
        if own and own["x"] == [self._marker]:
            return
        for name, trace in self._traces.items():
            trace.sent = None
            self._unsent["scalar", name] += 0
        for key in self._panes:
            self._unsent[key] += 0
        if own is None:
            self._may_have_stale_windows = False
            self._client.connect()
            own = self._claim_label(markers)
        self._label, self._marker = html.unescape(own["name"]), own["x"][-1]

    def _own_marker(self, markers: list[dict[str, Any]]) -> dict[str, Any] | None:
        return next((marker for marker in markers if marker.get("meta") == self._run_id), None)

    def _claim_label(self, markers: list[dict[str, Any]]) -> dict[str, Any]:
        """Take a trace name that no other run has, and return our marker.

        If two runs try one name at once, the first one's id stays and the other tries again.
        """
        for _ in range(1000):
            taken = {html.unescape(marker["name"]) for marker in markers}
            self._label = unused(self.exp_name, taken) if self._label in taken else self._label
            self._move_marker(append=True)
            markers = self._client.traces(_RUNS_WINDOW)
            if own := self._own_marker(markers):
                return own
            if not markers:
                break
        raise OSError(f"Visdom at {self._client.url} does not keep what it is sent.")

    def _move_marker(self, append: bool = False) -> None:
        moment = max(int(1000 * time.time()), (self._marker or 0) + 1)
        window = panes.run_marker(panes.plotly_text(self._label), self._run_id, moment)
        self._update(_RUNS_WINDOW, window, append)
        self._marker = moment

    def _send_all(self) -> None:
        refusal, too_large = None, 0
        for key in list(self._unsent):
            try:
                self._send_trace(key[1]) if key[0] == "scalar" else self._send_pane(key)
            except BadAnswer as error:  # One bad window must not hold up the others.
                if error.status != HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                    refusal = error
                    continue
                too_large += self._unsent[key]
                self._panes.pop(key, None)
            del self._unsent[key]
            self.report_progress()
        if self._may_have_stale_windows:
            self._remove_stale_windows()
        self._move_marker()
        if refusal:
            raise refusal
        if too_large:
            raise Refused(f"A window is too large for {self._client.url}.", count=too_large)

    def _send_trace(self, name: str) -> None:
        trace, win, run = self._traces[name], self._window(("scalar", name)), self._trace_name()
        # A request that fails may still have arrived, and sending it again would double points.
        sent, trace.sent = trace.sent, None
        # Appending to a window that the user has closed would bring back only the new points.
        if sent is None or not self._client.has_window(win):
            # The server takes seconds to compare two long traces, but not one of them with a point.
            first = panes.line(name, run, trace.steps[:1], trace.values[:1])
            sent = 1 if self._update(win, first, append=False) else 0
        if sent < len(trace.steps):
            rest = panes.line(name, run, trace.steps[sent:], trace.values[sent:])
            self._update(win, rest, append=True)
        trace.sent = len(trace.steps)

    def _send_pane(self, key: SeriesKey) -> None:
        title, pane = self._panes[key]
        pane = pane or panes.hparams_table(self._label, self._config)
        options = {**pane["opts"], "title": f"{title} ({self._label})"}
        self._client.change("/events", self._window(key), **{**pane, "opts": options})

    def _update(self, win: str, window: panes.Window, append: bool) -> bool:
        """Replace our trace in a window, or append to it. Only an append creates the window."""
        name = window["data"][0]["name"]
        return self._client.change("/update", win, name=name, append=append, **window)

    def _remove_stale_windows(self) -> None:
        """Take out the names that a rewind took out whole."""
        wanted = {*map(self._window, [*self._panes, *(("scalar", name) for name in self._traces)])}
        for win, window in self._client.windows().items():
            if win in wanted:
                continue
            shared = win.startswith("rllog-scalar-")
            runs = [trace.get("name") for trace in window["content"]["data"]] if shared else []
            if runs == [self._trace_name()] or win.startswith(f"rllog-{self._run_id}-"):
                self._client.post("/close", win=win)
            elif self._trace_name() in runs:
                self._client.change("/update", win, name=self._trace_name(), delete=True, data=[])
        self._may_have_stale_windows = False

    def _trace_name(self) -> str:
        return panes.plotly_text(self._label)

    def _window(self, key: SeriesKey) -> str:
        kind, name = key
        owner = "" if kind == "scalar" else f"{self._run_id}-"
        return f"rllog-{owner}{kind}-{_digest(name)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:20]
