"""Tells which primary config a run on disk was started with, where its name does not say."""

import argparse
from pathlib import Path

from omegaconf import OmegaConf

from .._disk.layout import info_path, numbered_siblings
from .._support.files import read_json
from .launch import default_config


def configs_of_runs(folder: Path) -> list[str | None]:
    """The config name of each run that was started as `folder`, or as `folder_2` and so on."""
    files = [
        info_path(run / sub_run)
        for sub_run in ("", "rank_0")
        for run in (folder, *numbered_siblings(folder, sub_run))
    ]
    return [_config_of(file) for file in files if file.is_file()]


def _config_of(run_info: Path) -> str | None:
    info = read_json(run_info)
    if name := (info.get("hydra") or {}).get("config_name"):
        return str(name)
    arguments = info.get("command", [])[1:]
    return _from_flag(arguments) or _from_sweep(arguments, run_info) or default_config()


def _from_flag(arguments: list[str]) -> str | None:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--config-name", "-cn", nargs="?")
    name: str | None = parser.parse_known_args(arguments)[0].config_name
    return name


def _from_sweep(arguments: list[str], run_info: Path) -> str | None:
    """A submitit job's only argument is a folder inside its sweep's, where Hydra saved the name."""
    if len(arguments) != 1 or "/.submitit/" not in arguments[0]:
        return None
    sweep = Path(arguments[0].partition("/.submitit/")[0], "multirun.yaml")
    # A newer file is that of a later sweep in the same folder.
    if not sweep.is_file() or sweep.stat().st_mtime > run_info.stat().st_mtime:
        return None
    name: str | None = OmegaConf.select(OmegaConf.load(sweep), "hydra.job.config_name")
    return name
