"""One run for one TorchRL job, which may ask for a logger many times: once per backend, say."""

import re
import sys
import weakref
from collections import Counter, OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from .._disk.layout import holds_run
from .._inputs import calls
from .._run.opening import choose_backends, set_adapter
from .._run.owner import Owner
from .._run.run import Run
from .._store.claim import status_of
from .._store.format import Status
from .._support.nested import as_text, flatten

# How `generate_exp_name` ends a name: with a random id and the time.
_GENERATED_NAME = re.compile(r".*_[0-9a-f]{8}_\d\d_\d\d_\d\d-\d\d_\d\d_\d\d")
_REMEMBERED_CALLS = 20_000


@dataclass
class Request:
    """What one call of `get_logger` asks for."""

    root: Path
    name: str
    adapter: str
    options: dict[str, Any]
    resumes: bool

    @property
    def folder(self) -> Path:
        return self.root / self.name


class Job:
    """What the loggers that share a run have in common."""

    def __init__(self, asked_for: Path | None = None) -> None:
        self.open_loggers = 0
        self.newcomers: weakref.WeakKeyDictionary[Any, Request] = weakref.WeakKeyDictionary()
        """Loggers that joined after training began and have logged nothing, so may yet leave."""
        self.backends: dict[str, dict[str, Any]] = {}
        """The options of each adapter."""
        self._asked_for, self._hydra_job = asked_for, _hydra_job()
        self._config: dict[str, str] = {}
        self._calls: OrderedDict[Hashable, Counter[str]] = OrderedDict()

    @property
    def has_logged(self) -> bool:
        return bool(self._calls)

    def fits(self, run: Run, request: Request, configs: list[Any]) -> bool:
        """Whether a request comes from this job, and not from the next in the same process."""
        return (
            request.folder == (run.log_dir if request.resumes else self._asked_for)
            and self._hydra_job == _hydra_job()
            and self.backends.get(request.adapter, request.options) == request.options
            and not any(map(self.contradicts, configs))
        )

    def contradicts(self, config: Any) -> bool:
        """Whether a config has another value for one of the job's keys."""
        return any(self._config.get(key, text) != text for key, text in _texts(config).items())

    def note_config(self, config: Any) -> None:
        self._config |= _texts(config)

    def is_new(self, call: Hashable, logger_type: str) -> bool:
        """Count a log call. It is not new if a logger of another type has made it as often."""
        # Taken out and put back, which keeps the latest calls last and needs no lock.
        counts = self._calls.pop(call, None) or Counter()
        is_new = counts[logger_type] == max(counts.values(), default=0)
        counts[logger_type] += 1
        self._calls[call] = counts
        if len(self._calls) > _REMEMBERED_CALLS:
            self._calls.popitem(last=False)
        return is_new

    def forget_calls(self) -> None:
        """The log has been rewound, so what comes again is new."""
        self._calls.clear()


_jobs: "weakref.WeakKeyDictionary[Run, Job]" = weakref.WeakKeyDictionary()


def job_of(run: Run) -> Job:
    """The run's job. A worker that has unpickled a logger starts with an empty one."""
    return _jobs.get(run) or _jobs.setdefault(run, Job())


def join_or_open(request: Request, configs: list[Any]) -> Run:
    """The open run of the job that asks, now with the backend it asks for; or else a new one."""
    adapter = {request.adapter: request.options}
    for run, job in reversed(list(_jobs.items())):
        if not run._is_closed and job.fits(run, request, configs):
            if request.adapter not in job.backends:
                (choice,) = choose_backends(adapter, None, {})
                run._tell_owner("get_logger", partial(Owner.add_backend, choice=choice))
            break
    else:
        run = set_adapter(adapter, request.name, log_dir=request.root, resume=_resume(request))
        job = _jobs[run] = Job(request.folder)
    job.backends[request.adapter] = request.options
    job.open_loggers += 1
    return run


def _resume(request: Request) -> bool | Path:
    """The `resume` of `set_adapter`. A folder is exact, whatever namesakes lie beside it."""
    if not holds_run(folder := request.folder):
        return request.resumes
    # No two jobs get the same generated name, so one that comes again was kept in a checkpoint.
    is_restarted = _GENERATED_NAME.fullmatch(folder.name) and status_of(folder) != Status.RUNNING
    return folder if request.resumes or is_restarted else False


def _texts(config: Any) -> dict[str, str]:
    return {key: as_text(one) for key, one in flatten(calls.hparams(config, 0.0)._config).items()}


def _hydra_job() -> str | None:
    """Tells apart the jobs of a multirun, which share a process and may leave loggers open."""
    module = sys.modules.get("hydra.core.hydra_config")
    if not (module and module.HydraConfig.initialized()):
        return None
    return str(module.HydraConfig.get().runtime.get("output_dir"))
