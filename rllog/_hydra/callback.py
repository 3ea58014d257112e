"""The Hydra callback that each of rllog's entries installs."""

import sys
from typing import Any

from hydra.experimental.callback import Callback

from .launch import share_command, share_default_config, share_job_name


class CloseRuns(Callback):
    """Closes what a job left open. Hydra catches a job's exception, so only it can tell us.

    It also hands the user's command, and what a run's name depends on, to a launcher's processes.
    """

    def on_run_start(self, config: Any, **kwargs: Any) -> None:
        share_default_config()

    def on_multirun_start(self, config: Any, **kwargs: Any) -> None:
        share_default_config()
        share_command()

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
