"""Where an attempt came from: its command, its job, and the commit that the code is at."""

import json
import os
import re
import subprocess
import sys
import traceback
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from typing import Any

from .._support.latch import Latch
from .._support.process import PerProcess, finish_before_fork
from .._support.threads import start_thread
from .format import HydraJob, Launch

SHARED_LAUNCH_KEY = "rllog_launch"
"""Where the Hydra callback leaves `typed_launch()` for the jobs of a launcher, as JSON in hex."""

_STANDARD_LIBRARY = os.path.dirname(traceback.__file__) + os.sep
_LAUNCHERS = ("submitit.", "joblib.", "loky.")
# Each scheduler, a variable that only it sets, and its ways to write a job's id, best first.
_SCHEDULERS = (
    ("submitit", "SUBMITIT_LOCAL_JOB_ID", ["{SUBMITIT_LOCAL_JOB_ID}"]),
    ("Slurm", "SLURM_JOB_ID", ["{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}", "{SLURM_JOB_ID}"]),
    ("PBS", "PBS_JOBID", ["{PBS_JOBID}"]),
    ("LSF", "LSB_JOBID", ["{LSB_JOBID}[{LSB_JOBINDEX}]", "{LSB_JOBID}"]),
    ("Grid Engine", "SGE_ROOT", ["{JOB_ID}.{SGE_TASK_ID}", "{JOB_ID}"]),
    ("OAR", "OAR_JOB_ID", ["{OAR_JOB_ID}"]),
    ("Flux", "FLUX_JOB_ID", ["{FLUX_JOB_ID}"]),
    ("AWS Batch", "AWS_BATCH_JOB_ID", ["{AWS_BATCH_JOB_ID}"]),
)
_NOT_IN_AN_ARRAY = re.compile(r"(\[0\]|\.undefined)$")
COMMIT_PATIENCE = 2.0
_STATUS_PATIENCE = 120.0
_FRESH_FOR = 5.0
"""For so many seconds, further runs of the process take the same answer."""
_latest: PerProcess[dict[str | None, "Checkout"]] = PerProcess(dict)


def describe_launch() -> Launch:
    """How this process was started. Secrets are not masked yet."""
    hydra = _hydra_job()
    launch = (_shared_launch() if hydra and _is_launchers() else None) or typed_launch(hydra)
    scheduler, job_id = _scheduler_job()
    return replace(launch, scheduler=scheduler, job_id=job_id, hydra=hydra)


def typed_launch(hydra: HydraJob | None = None) -> Launch:
    """The user's command, as far as this process knows it."""
    main = sys.modules.get("__main__")
    command = [*map(str, sys.argv)]
    script, module = getattr(main, "__file__", None), _main_module()
    cwd, is_whole = _hydra_config().runtime.cwd if hydra else _working_directory(), True
    if _in_kernel():
        script, module, is_whole = os.environ.get("JPY_SESSION_NAME"), None, False
    elif _is_launchers() and command[:1] != [script]:  # joblib passes the user's arguments on.
        script, module = os.path.normpath(os.path.join(cwd or "", *command[:1])), None
    elif _is_launchers():  # submitit does not, so only Hydra can tell them.
        script, module = _outermost_users_file(), None
        command = [script, *_hydra_arguments(hydra)] if script else command
        is_whole = bool(script and hydra)
    elif script and not module and _is_installed(script):  # A framework's worker, such as Ray's.
        is_whole = False
    return Launch(command, sys.executable if is_whole else None, script, module, cwd)


def _in_kernel() -> bool:
    """Whether this is a notebook's process."""
    ipython = sys.modules.get("IPython")
    return hasattr(getattr(ipython, "get_ipython", lambda: None)(), "kernel")


def code_folder(launch: Launch) -> str | None:
    """Where to look for the git checkout of the code that runs."""
    if launch.script and not _is_installed(launch.script) and os.path.isfile(launch.script):
        return os.path.dirname(os.path.abspath(launch.script))
    return launch.cwd


def _main_module() -> str | None:
    """The name after `python -m`."""
    name = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", "__main__")
    return None if name == "__main__" else str(name).removesuffix(".__main__")


def _is_launchers() -> bool:
    return (_main_module() or "").startswith(_LAUNCHERS)


def _is_installed(file: str) -> bool:
    in_packages = "site-packages" in file or "dist-packages" in file
    return in_packages or file.startswith(_STANDARD_LIBRARY)


def _outermost_users_file() -> str | None:
    # A function that was pickled keeps its `__file__`, though its code may lose the file's name.
    frames = traceback.walk_stack(sys._getframe())
    files = [file for frame, _ in frames if (file := frame.f_globals.get("__file__"))]
    ours = os.path.dirname(os.path.dirname(__file__)) + os.sep
    theirs = (file for file in reversed(files) if not file.startswith(ours))
    return next((file for file in theirs if not _is_installed(file)), None)


def _working_directory() -> str | None:
    with suppress(OSError):  # It may have been deleted.
        return os.getcwd()
    return None


def _scheduler_job() -> tuple[str | None, str | None]:
    for scheduler, sign, forms in _SCHEDULERS:
        for form in forms if sign in os.environ else ():
            with suppress(KeyError):
                job_id = _NOT_IN_AN_ARRAY.sub("", form.format_map(os.environ))
                return scheduler, job_id
    return None, None


def _hydra_config() -> Any:
    return sys.modules["hydra.core.hydra_config"].HydraConfig.get()


def launch_folder() -> str:
    """What a relative path is below: where a Hydra job was launched. Otherwise "", for here."""
    return str(_hydra_config().runtime.cwd) if _hydra_job() else ""


def _hydra_job() -> HydraJob | None:
    # Outside a job there is no config, and one that was composed by hand has no output folder.
    with suppress(Exception):
        config = _hydra_config()
        as_typed = sys.modules["omegaconf"].OmegaConf.to_container
        overrides = as_typed(config.overrides.task, resolve=False)
        output_dir = str(config.runtime.output_dir)
        choices = {
            group: option
            for group, option in as_typed(config.runtime.choices).items()
            if isinstance(option, str) and not group.startswith("hydra/")
        }
        return HydraJob(output_dir, overrides, "num" in config.job, config.job.config_name, choices)
    return None


def _hydra_arguments(hydra: HydraJob | None) -> list[str]:
    if not hydra:
        return []
    name = hydra.config_name
    return [*([f"--config-name={name}"] if name else []), *hydra.overrides]


def _shared_launch() -> Launch | None:
    shared = sys.modules["hydra.core.utils"].JobRuntime().conf.get(SHARED_LAUNCH_KEY)
    return Launch.from_json(json.loads(bytes.fromhex(shared))) if shared else None


class Checkout:
    """Git's answers about one folder. Each is None until it is known, and outside a checkout."""

    def __init__(self, folder: str | None) -> None:
        self.commit: str | None = None
        self.dirty: bool | None = None
        """Whether tracked files differ from the commit."""
        self.commit_known, self.all_known = Latch(), Latch()
        self._folder, self._asked_at = folder, monotonic()
        self._git_folder: str | None = None
        self._stamp: list[int] = []
        # The child would hold git's pipes open, and the parent's `os.wait()` take git for it.
        finish_before_fork(self.all_known, COMMIT_PATIENCE)
        if not start_thread(self._look, "git"):
            self._look(status_patience=COMMIT_PATIENCE)

    @classmethod
    def of(cls, folder: str | None) -> "Checkout":
        """The latest answers, unless they are old: a notebook's process outlives many commits."""
        if not ((known := _latest.get().get(folder)) and known._is_fresh()):
            known = _latest.get()[folder] = cls(folder)
        return known

    @classmethod
    def is_first(cls) -> bool:
        return not _latest.get()

    def _is_fresh(self) -> bool:
        age = monotonic() - self._asked_at
        return not self.all_known.done or (age < _FRESH_FOR and self._stamp == self._times())

    def _times(self) -> list[int]:
        """Of the files that a commit or a change of branch touches."""
        times = []
        for name in ("HEAD", "logs/HEAD", "index") if self._git_folder else ():
            with suppress(OSError):
                times.append(os.stat(f"{self._git_folder}/{name}").st_mtime_ns)
        return times

    def _look(self, status_patience: float = _STATUS_PATIENCE) -> None:
        try:
            if found := self._git("rev-parse --absolute-git-dir --verify -q HEAD", COMMIT_PATIENCE):
                self._git_folder, _, self.commit = found.strip().rpartition("\n")
                self._stamp = self._times()
                self.commit_known.open()
                changes = self._git("status --porcelain --untracked-files=no", status_patience)
                self.dirty = None if changes is None else bool(changes)
        finally:
            self.commit_known.open()
            self.all_known.open()

    def _git(self, arguments: str, timeout: float) -> str | None:
        """None if git has no answer."""
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            answer = subprocess.check_output(
                ["git", "-c", "core.fsmonitor=", *arguments.split()],  # It would start a daemon.
                cwd=self._folder,
                # Otherwise `git status` locks the index, and the user's own `git commit` fails.
                env={**os.environ.copy(), "GIT_OPTIONAL_LOCKS": "0"},
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=timeout,
            )
            return os.fsdecode(answer)
        return None
