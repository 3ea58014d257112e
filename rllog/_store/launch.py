"""How this process was started: by which command, from where, and as which job."""

import json
import os
import re
import sys
import traceback
from contextlib import suppress
from dataclasses import replace
from typing import Any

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


def _hydra_job() -> HydraJob | None:
    # Outside a job there is no config, and one that was composed by hand has no output folder.
    with suppress(Exception):
        config = _hydra_config()
        as_typed = sys.modules["omegaconf"].OmegaConf.to_container
        overrides = as_typed(config.overrides.task, resolve=False)
        output_dir = str(config.runtime.output_dir)
        return HydraJob(output_dir, config.job.config_name, overrides, "num" in config.job)
    return None


def _hydra_arguments(hydra: HydraJob | None) -> list[str]:
    if not hydra:
        return []
    name = hydra.config_name
    return [*([f"--config-name={name}"] if name else []), *hydra.overrides]


def _shared_launch() -> Launch | None:
    shared = sys.modules["hydra.core.utils"].JobRuntime().conf.get(SHARED_LAUNCH_KEY)
    return Launch.from_json(json.loads(bytes.fromhex(shared))) if shared else None
