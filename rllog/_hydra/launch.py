"""Facts about how the app was launched that Hydra's config no longer holds inside a job."""

import json
import os
import re
import traceback
from typing import Any

from hydra.core.utils import JobRuntime

from .._store.launch import SHARED_LAUNCH_KEY, typed_launch

USUAL_CONFIG = "config"
_LIGHTNING_JOB = re.compile(r"train_ddp_process_\d+")
_JOB_NAME_VARIABLE = "_RLLOG_HYDRA_JOB_NAME"
_DEFAULT_CONFIG_KEY = "rllog_default_config"


def job_name(hydra: Any) -> str:
    """The job's name on rank 0. Lightning starts the other ranks under names of its own."""
    if not _LIGHTNING_JOB.fullmatch(hydra.job.name):
        return str(hydra.job.name)
    if _JOB_NAME_VARIABLE in os.environ:
        return os.environ[_JOB_NAME_VARIABLE]
    # A saved config has no callback to set the variable, and no `hydra` section either.
    pairs = (override.lstrip("+").partition("=") for override in hydra.overrides.hydra)
    given = [value for key, _, value in pairs if key == "hydra.job.name"]
    return str(given[-2] if len(given) > 1 else JobRuntime().get("name"))


def share_job_name(hydra: Any) -> None:
    os.environ[_JOB_NAME_VARIABLE] = job_name(hydra)


def default_config() -> str | None:
    """The `config_name` given to `@hydra.main`, which Hydra keeps nowhere but on the stack."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__") == "hydra.main" and "config_name" in frame.f_locals:
            name: str | None = frame.f_locals["config_name"]
            return name
    shared: str | None = JobRuntime().conf.get(_DEFAULT_CONFIG_KEY, USUAL_CONFIG)
    return shared


def share_command() -> None:
    # In hex, as Hydra would take a `${...}` among the arguments for an interpolation.
    JobRuntime().set(SHARED_LAUNCH_KEY, json.dumps(typed_launch().to_json()).encode().hex())


def share_default_config() -> None:
    # Launchers copy Hydra's singletons to their jobs.
    JobRuntime().set(_DEFAULT_CONFIG_KEY, default_config())
