"""Puts rllog's `logger` config group on the search path of every Hydra app."""

from hydra.core.config_search_path import ConfigSearchPath
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf

from rllog._hydra import job_name

if not OmegaConf.has_resolver("rllog_job_name"):
    OmegaConf.register_new_resolver("rllog_job_name", job_name)


class RllogSearchPathPlugin(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append(provider="rllog", path="pkg://rllog._hydra.conf")
