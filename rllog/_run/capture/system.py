"""`capture="system"`: the load on CPU, memory, disk and GPU, as scalars of the run."""

from contextlib import closing
from functools import partial
from pathlib import Path
from time import monotonic, thread_time, time

from ..._delivery.fanout import Fanout
from ..._delivery.pump import Pump
from ..._inputs import calls
from ..._inputs.drafts import Ledger
from ..._records.tally import PREFIX
from ..._support.latch import Latch
from ..._support.messages import explain, warn
from ..._support.process import Switch, require
from ..._support.threads import start_thread
from .gpus import Gpus
from .host import Host

FIRST_PAUSE, PAUSE, LONGEST_PAUSE = 1.0, 10.0, 60.0
"""The pauses between samples double from the first to the usual one."""
_SHARE_OF_A_CORE = 0.003
_LAST_SAMPLE_PATIENCE = 1.0
_SHORTEST_SPAN = 0.2  # The system counts CPU time in hundredths of a second.


class SystemCapture:
    """Takes samples on a thread of its own, so that they go on while training hangs."""

    def __init__(self, folder: Path, pump: Pump) -> None:
        self._pump, self._run_folder = pump, folder.parent.parent
        self._psutil = require("psutil", "It", "system")
        self._stopping, self._stopped = Latch(), Latch()
        if not start_thread(lambda: self._stopped.run(self._watch), "system"):
            raise RuntimeError("no thread can be started")

    def learn_secrets(self, secrets: frozenset[str]) -> None:
        """Samples are only numbers, under fixed names."""

    def stop(self) -> None:
        self._stopping.open()
        self._stopped.wait(_LAST_SAMPLE_PATIENCE)

    def _watch(self) -> None:
        try:
            host = Host(self._psutil, self._run_folder)
            with closing(Gpus()) as gpus:
                self._sample_until_stopped(host, gpus)
        except Exception as error:
            warn(f'rllog: the run goes on without capture="system" ({explain(error)}).')

    def _sample_until_stopped(self, host: Host, gpus: Gpus) -> None:
        pause, is_last = FIRST_PAUSE, False
        while not is_last:
            began = monotonic()
            is_last = self._stopping.wait(pause)
            cost = 0.0
            if Switch.on:
                before = thread_time() - host.weighing_seconds
                values = host.sample(with_rates=monotonic() - began >= min(_SHORTEST_SPAN, pause))
                self._log(values | gpus.sample())
                cost = thread_time() - host.weighing_seconds - before
            # With hundreds of workers, a sample takes long enough to be felt.
            pause = max(min(2 * pause, PAUSE), min(cost / _SHARE_OF_A_CORE, LONGEST_PAUSE))

    def _log(self, values: dict[str, float]) -> None:
        named, now = {PREFIX + name: value for name, value in values.items()}, time()

        def dispatch(fanout: Fanout) -> None:
            fanout.dispatch(calls.metrics(named, _step(fanout.ledger), now))
            fanout.send_gathered()

        # On the pump, so that no rewind comes between choosing the step and using it.
        self._pump.post(partial(dispatch, self._pump.fanout))


def _step(ledger: Ledger) -> int:
    """Where training has got to. A count of their own would upset progress and rewinds."""
    # Only a rewind takes the samples' steps back, so TensorBoard hides none and nothing warns.
    own = ledger._step("scalar", PREFIX + "processes", 0)
    return max(ledger.highest_step(PREFIX) or 0, own)
