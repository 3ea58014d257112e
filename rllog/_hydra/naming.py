"""The name of a Hydra job's run: `${rllog_job_name:}`."""

import hashlib
import os
import re
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobRuntime
from omegaconf import OmegaConf

from .._config.secrets import is_secret_key, leaves, mask_command

_USUAL_CONFIG = "config"
_MAX_NAME_LENGTH = 120
_CHANGES_BETWEEN_LAUNCHES = re.compile(r"[+~]*((logger|rllog)([.@=]|$)|([\w.]+\.)?resume(=|$))")
_LIGHTNING_JOB = re.compile(r"train_ddp_process_\d+")
_JOB_NAME_VARIABLE = "_RLLOG_HYDRA_JOB_NAME"


def run_name(root: Any) -> str:
    """The job's name, config and overrides: different for each job, the same when relaunched.

    Args:
        root: The job's whole config.
    """
    if not HydraConfig.initialized():
        raise ValueError("Outside a Hydra job, set logger.exp_name and logger.log_dir yourself.")
    hydra = HydraConfig.get()
    # `sac.yaml` and `sac` are one config.
    config = re.sub(r"\.ya?ml$", "", hydra.job.config_name or _USUAL_CONFIG)
    parts = _naming_overrides(hydra, root)
    return _folder_name(_job_name(hydra), parts if config == _USUAL_CONFIG else [config, *parts])


def share_job_name(hydra: Any) -> None:
    """Leave the job's name in the environment, for the ranks that Lightning starts."""
    os.environ[_JOB_NAME_VARIABLE] = _job_name(hydra)


def _job_name(hydra: Any) -> str:
    """The job's name on rank 0. Lightning starts the other ranks under names of its own."""
    if not _LIGHTNING_JOB.fullmatch(hydra.job.name):
        return str(hydra.job.name)
    if _JOB_NAME_VARIABLE in os.environ:
        return os.environ[_JOB_NAME_VARIABLE]
    # A saved config has no callback to set the variable, and no `hydra` section either.
    pairs = (override.lstrip("+").partition("=") for override in hydra.overrides.hydra)
    given = [value for key, _, value in pairs if key == "hydra.job.name"]
    return str(given[-2] if len(given) > 1 else JobRuntime().get("name"))


def _naming_overrides(hydra: Any, root: Any) -> list[str]:
    """The overrides that tell this job from others, sorted and with their secrets masked."""
    task = hydra.overrides.task
    typed: Any = OmegaConf.to_container(task, resolve=False)
    # Reading an override resolves it, which never ends if it holds the name itself.
    overrides = [str(task[i]) for i, text in enumerate(typed) if "${rllog_job_name:" not in text]
    raw = OmegaConf.to_container(root, resolve=False)
    # With `hf_token: ${tok}`, the override `tok=...` is a secret too.
    sources = " ".join(str(value) for key, value in leaves(raw) if is_secret_key(key))
    excluded = [
        *hydra.job.config.override_dirname.exclude_keys,
        *re.findall(r"\$\{([\w.]+)\}", sources),
    ]
    return sorted(
        masked.lstrip("+")
        for override, masked in zip(overrides, mask_command(overrides))
        if not _CHANGES_BETWEEN_LAUNCHES.match(override)
        and override.partition("=")[0].lstrip("+~") not in excluded
    )


def _folder_name(job: str, parts: list[str]) -> str:
    """The parts joined into a name that is fit for a folder, with a hash if that changed it."""
    name = ",".join([job, *parts])
    safe = re.sub(r"[^A-Za-z0-9_.,=+-]+", "-", name)[:_MAX_NAME_LENGTH]
    # `x=a_2` would also pass for the second start of `x=a`.
    if safe != name or (parts and re.search(r"_\d+$", name)):
        safe += "-" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return safe
