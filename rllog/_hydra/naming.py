"""The name of a Hydra job's run: `${rllog_job_name:}`."""

import hashlib
import os
import re
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from .._config.secrets import is_secret_key, leaves, mask_command
from .launch import USUAL_CONFIG, job_name
from .origin import configs_of_runs

_MAX_NAME_LENGTH = 120
_CHANGES_BETWEEN_LAUNCHES = re.compile(r"[+~]*(logger([.@=]|$)|([\w.]+\.)?resume(=|$))")
_RLLOG_GROUP = re.compile(r"~?rllog([.@=]|$)")
_name_on_trial: ContextVar[str | None] = ContextVar("name_on_trial", default=None)


def run_name(entry: Any, root: Any) -> str:
    """The job's name, config and overrides: different for each job, the same when relaunched.

    Args:
        entry: The node that holds the interpolation, usually `cfg.logger`.
        root: The job's whole config.
    """
    if name := _name_on_trial.get():
        return name
    if not HydraConfig.initialized():
        raise ValueError("Outside a Hydra job, set logger.exp_name and logger.log_dir yourself.")
    hydra = HydraConfig.get()
    job, config = job_name(hydra), _plain_config_name(hydra.job.config_name)
    overrides = _naming_overrides(hydra, root)
    kept = [override for override in overrides if not _RLLOG_GROUP.match(override)]

    with_config = _folder_name(job, [config, *kept])
    if _configs_under(with_config, entry):
        return with_config
    # Earlier versions gave this name to the runs of every config.
    shared = _folder_name(job, overrides)
    found = _configs_under(shared, entry)
    if config in found:
        return shared
    without_config = _folder_name(job, kept)
    if config == USUAL_CONFIG and _configs_under(without_config, entry) <= {config}:
        return without_config
    return with_config


def _plain_config_name(name: str | None) -> str:
    """`sac.yaml` and `sac` are one config."""
    return re.sub(r"\.ya?ml$", "", name or USUAL_CONFIG)


def _naming_overrides(hydra: Any, root: Any) -> list[str]:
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
    name = ",".join([job, *parts])
    safe = re.sub(r"[^A-Za-z0-9_.,=+-]+", "-", name)[:_MAX_NAME_LENGTH]
    # `x=a_2` would also pass for the second start of `x=a`.
    if safe != name or (parts and re.search(r"_\d+$", name)):
        safe += "-" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return safe


def _configs_under(name: str, entry: Any) -> set[str]:
    """The configs of the runs that are where `entry` would put a run, if the job had this name."""
    # The name may be only a part of `exp_name`, or be in `log_dir`.
    token = _name_on_trial.set(name)
    try:
        exp_name = OmegaConf.select(entry, "exp_name") if OmegaConf.is_dict(entry) else None
        if exp_name is None:
            return set()
        log_dir = OmegaConf.select(entry, "log_dir", default="logs")
    finally:
        _name_on_trial.reset(token)
    folder = Path(os.path.expanduser(str(log_dir)), str(exp_name))
    return {_plain_config_name(config) for config in configs_of_runs(folder)}
