"""Hydra's `logger` config group. Every Hydra app imports this, so it stays light."""

import hashlib
import re
import sys
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from omegaconf import OmegaConf

_MAX_NAME_LENGTH = 120
_CHANGES_BETWEEN_LAUNCHES = re.compile(r"[+~]*(logger([.@=]|$)|([\w.]+\.)?resume(=|$))")


def job_name(*, _root_: Any) -> str:
    """The job's name and its overrides: different for each job, the same when it is relaunched."""
    from .._convert.secrets import is_secret_key, leaves, mask_command

    if not HydraConfig.initialized():
        raise ValueError("Outside a Hydra job, set logger.exp_name and logger.log_dir yourself.")
    hydra = HydraConfig.get()
    overrides = [str(override) for override in hydra.overrides.task]
    raw = OmegaConf.to_container(_root_, resolve=False)
    # With `hf_token: ${tok}`, the override `tok=...` is a secret too.
    sources = " ".join(str(value) for key, value in leaves(raw) if is_secret_key(key))
    excluded = [
        *hydra.job.config.override_dirname.exclude_keys,
        *re.findall(r"\$\{([\w.]+)\}", sources),
    ]
    kept = sorted(
        masked.lstrip("+")
        for override, masked in zip(overrides, mask_command(overrides))
        if not _CHANGES_BETWEEN_LAUNCHES.match(override)
        and override.partition("=")[0].lstrip("+~") not in excluded
    )
    name = ",".join([hydra.job.name, *kept])
    safe = re.sub(r"[^A-Za-z0-9_.,=+-]+", "-", name)[:_MAX_NAME_LENGTH]
    # `x=a_2` would also pass for the second start of `x=a`.
    if safe != name or (kept and re.search(r"_\d+$", name)):
        safe += "-" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return safe


class CloseRuns(Callback):
    """Closes what a job left open. Hydra catches a job's exception, so only it can tell us."""

    def on_job_start(self, config: Any, **kwargs: Any) -> None:
        self._open_before = _open_runs()

    def on_job_end(self, config: Any, job_return: Any, **kwargs: Any) -> None:
        failed = job_return.status.name == "FAILED"
        error = job_return._return_value if failed else None
        for run in _open_runs():
            if run not in self._open_before:
                run.__exit__(None, error, None)


def _open_runs() -> list[Any]:
    return list(getattr(sys.modules.get("rllog._run"), "open_runs", ()))
