"""Finding out how many records would outlive a kill. The client has no flush that would say."""

from collections import deque
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

from ..._support.threads import Background

FILE_INTERVAL = 1.0
_FILE_MARGIN = 3.0
"""How long past its interval wandb-core is given to have written its file."""
_SERVER_MARGIN = 35.0
"""The same for the config and the media files, which do not travel with the rows."""
_ASK_EVERY = 30.0
_ASK_SECONDS = 10


class _Handover(NamedTuple):
    """How many records and rows the client had been given at some time."""

    time: float
    records: int
    rows: int


class Receipts:
    """Offline, a record is safe in wandb-core's file. Online, it is safe on the server."""

    def __init__(self, wandb: Any, run: Any) -> None:
        self._wandb, self._run = wandb, run
        self.confirmed = 0
        self._waiting: deque[_Handover] = deque()
        self._rows_on_server = 0
        self._asker = Background("wandb-receipts")
        self._is_asking = False
        self._ask_at = monotonic() + _ASK_EVERY

    def update(self, written: int) -> None:
        """`written` is how many records the client has been given."""
        run, waiting, now = self._run, self._waiting, monotonic()
        if not (interval := run.settings.x_transaction_log_flush_interval):
            return
        run.status()  # wandb-core answers once it has read all that came before.
        if written > (waiting[-1].records if waiting else self.confirmed):
            waiting.append(_Handover(monotonic(), written, run.step))
        if run.offline:
            while waiting and waiting[0].time < now - interval - _FILE_MARGIN:
                self.confirmed = waiting.popleft().records
            return
        while waiting and waiting[0].time < now - _SERVER_MARGIN:
            if waiting[0].rows > self._rows_on_server:
                break
            self.confirmed = waiting.popleft().records
        if waiting and now > self._ask_at and not self._is_asking:
            self._is_asking = True
            self._asker.submit(self._ask_server)

    def _ask_server(self) -> None:
        # With no answer the records stay unconfirmed, which after a kill only doubles them.
        with suppress(Exception):
            api = self._wandb.Api({"base_url": self._run.settings.base_url}, timeout=_ASK_SECONDS)
            self._rows_on_server = api.run(self._run.path).lastHistoryStep + 1
        self._ask_at, self._is_asking = monotonic() + _ASK_EVERY, False
