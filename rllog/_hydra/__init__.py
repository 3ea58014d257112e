"""What a Hydra job needs once it has chosen one of rllog's entries: a callback, and a name."""

import json
import sys
from typing import Any

from hydra.core.utils import JobRuntime
from hydra.experimental.callback import Callback

from .._store.provenance import SHARED_LAUNCH_KEY, typed_launch
from .naming import share_job_name


class CloseRuns(Callback):
    """Closes what a job left open. Hydra catches a job's exception, so only it can tell us.

    It also hands the user's command, and the job's name, to the processes that a job runs in.
    """

    def on_multirun_start(self, config: Any, **kwargs: Any) -> None:
        # Launchers copy Hydra's singletons to their jobs. It is in hex, as Hydra would take a
        # `${...}` among the arguments for an interpolation.
        JobRuntime().set(SHARED_LAUNCH_KEY, json.dumps(typed_launch().to_json()).encode().hex())

    def on_job_start(self, config: Any, **kwargs: Any) -> None:
        self._open_before = _open_runs()
        share_job_name(config.hydra)

    def on_job_end(self, config: Any, job_return: Any, **kwargs: Any) -> None:
        failed = job_return.status.name == "FAILED"
        error = job_return._return_value if failed else None
        for run in _open_runs():
            if run not in self._open_before:
                run.__exit__(None, error, None)


def _open_runs() -> list[Any]:
    return list(getattr(sys.modules.get("rllog._run"), "open_runs", ()))
