"""The name of a Hydra job's run: `${rllog_job_name:}`."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobRuntime
from omegaconf import OmegaConf

from .._config.secrets import (
    MASK,
    Masker,
    fingerprint,
    holds_secret,
    in_config,
    leaves,
    without_masks,
)

_USUAL_CONFIG = "config"
_MAX_NAME_LENGTH = 120
_GROUPS = ("logger", "rllog")
_REFERENCE = re.compile(r"\$\{(?:oc\.select:)?(\.*)([\w.]+)[,}]")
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
    raw = OmegaConf.to_container(root, resolve=False)
    typed: Any = OmegaConf.to_container(hydra.overrides.task, resolve=False)
    own = _keys_of_logger(raw)
    overrides = _in_order([one.lstrip("+") for one in typed if not _sets_any(one, own)])
    parts = overrides if config == _USUAL_CONFIG else [config, *overrides]
    return _folder_name(_job_name(hydra), parts, _masked(parts, raw))


def share_job_name(hydra: Any) -> None:
    """Leave the job's name in the environment, for the ranks that Lightning starts."""
    os.environ[_JOB_NAME_VARIABLE] = _job_name(hydra)


def _job_name(hydra: Any) -> str:
    """The job's name on rank 0. Lightning starts the other ranks under names of its own."""
    if not _LIGHTNING_JOB.fullmatch(hydra.job.name):
        return str(hydra.job.name)
    if _JOB_NAME_VARIABLE in os.environ:
        return os.environ[_JOB_NAME_VARIABLE]
    # Without an entry of ours, no callback has set the variable.
    pairs = (override.lstrip("+").partition("=") for override in hydra.overrides.hydra)
    given = [value for key, _, value in pairs if key == "hydra.job.name"]
    return str(given[-2] if len(given) > 1 else JobRuntime().get("name"))


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _sets_any(override: str, keys: Iterable[str]) -> bool:
    """Whether an override is of one of these keys or groups, or of something inside it."""
    path = _key(override) + "."
    return any(path.startswith((f"{key}.", f"{key}@")) for key in keys)


def _references(path: str, value: object) -> Iterator[str]:
    """The dotted keys that the value at `path` interpolates."""
    for dots, key in _REFERENCE.findall(value) if isinstance(value, str) else ():
        yield ".".join([*path.split(".")[: -len(dots)], key])


def _keys_of_logger(raw: Any) -> set[str]:
    """The logger's own keys: wherever its entry is, and the key that its `resume` is taken from."""
    values, keys = dict(leaves(raw)), set(_GROUPS)
    for path in values:
        entry, _, key = path.rpartition(".")
        if key == "exp_name" and f"{entry}.adapter" in values:
            resume = f"{entry}.resume"
            keys.update([entry, *_references(resume, values.get(resume))])
    return keys


def _in_order(overrides: list[str]) -> list[str]:
    """Sorted by key, except where the order says which of two overrides wins."""
    for index, override in enumerate(overrides):
        replaces_all = override.startswith("~") or override.partition("=")[2][:1] in ("{", "[")
        others = overrides[:index] + overrides[index + 1 :]
        if replaces_all and any(_sets_any(other, [_key(override)]) for other in others):
            return overrides
    return sorted(overrides, key=lambda override: override.partition("=")[0] + "=")


def _masked(parts: list[str], raw: Any) -> list[str]:
    """The parts without secrets. With `hf_token: ${tok}`, the override `tok=...` is one too."""
    used_by = defaultdict(list)
    for path, value in leaves(raw):
        for source in _references(path, value):
            used_by[source].append(path)
    masked = []
    for part, shown in zip(parts, Masker(in_config(raw)).command(parts)):
        names = [_key(part)]
        for name in names:  # It grows, to every key that the value reaches.
            names += [user for user in used_by[name] if user not in names]
        is_secret = any(holds_secret(name, part.partition("=")[2]) for name in names[1:])
        masked.append(f"{names[0]}={MASK}" if is_secret else shown)
    return masked


def _folder_name(job: str, parts: list[str], masked: list[str]) -> str:
    """The parts joined into a name that is fit for a folder, with a hash if that changed it."""
    name, has_secret = ",".join([job, *parts]), masked != parts
    shown = without_masks(",".join([job, *masked])) if has_secret else name
    safe = re.sub(r"[^A-Za-z0-9_.,=+-]+", "-", shown)[:_MAX_NAME_LENGTH]
    if has_secret:
        return f"{safe}-{fingerprint(name)}"
    # `x=a_2` would also pass for the second start of `x=a`.
    if safe != name or (parts and re.search(r"_\d+$", name)):
        safe += "-" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return safe
