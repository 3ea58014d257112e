"""Offers rllog's config groups to the Hydra apps that ask for them.

Every Hydra app imports this, so it stays light. It does not import rllog, because whether the app
has done so is one sign that it uses rllog.
"""

import functools
from typing import Any

import omegaconf
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from omegaconf import OmegaConf

from hydra_plugins.rllog_plugin._repository import RepositoryWithRllog

_MAKES_REPOSITORY = "_parse_overrides_and_create_caching_repo"


def _job_name(*, _root_: Any) -> str:
    from rllog._hydra.naming import run_name

    return run_name(_root_)


def _offer_groups() -> None:
    # A SearchPathPlugin can't do this: it sees neither the app's config nor its overrides, comes
    # before the ConfigStore, and turns every `logger=x` into the choice of a group.
    original = getattr(ConfigLoaderImpl, _MAKES_REPOSITORY, None)
    # Hydra may run this module twice. A Hydra that lacks the method must still run other apps.
    if original is None or original.__code__.co_filename == __file__:
        return

    @functools.wraps(original)
    def with_rllog(loader: Any, config_name: str | None, *args: Any, **kwargs: Any) -> Any:
        overrides, repository = original(loader, config_name, *args, **kwargs)
        return overrides, RepositoryWithRllog(repository, loader, config_name, overrides)

    setattr(ConfigLoaderImpl, _MAKES_REPOSITORY, with_rllog)


def _add_callback() -> None:
    """Have the jobs of an app that has one of our entries close their runs.

    It is not listed in `hydra.callbacks`, as from Hydra 1.4 each app would have to whitelist it.
    """
    original = Callbacks.__init__
    if original.__code__.co_filename == __file__:
        return

    @functools.wraps(original)
    def with_rllog(self: Any, config: Any = None, *args: Any, **kwargs: Any) -> None:
        original(self, config, *args, **kwargs)
        if config is not None and _has_entry(OmegaConf.to_container(config, resolve=False)):
            from rllog._hydra import CloseRuns

            if not any(isinstance(callback, CloseRuns) for callback in self.callbacks):
                self.callbacks.append(CloseRuns())

    setattr(Callbacks, "__init__", with_rllog)  # noqa: B010


def _has_entry(node: Any) -> bool:
    """Whether a config has one of our entries, at any depth."""
    if not isinstance(node, dict):
        return False
    return node.get("_target_") == "rllog.set_adapter" or any(map(_has_entry, node.values()))


def _register_resolver() -> None:
    """Give every app `${rllog_job_name:}`, since a saved config names it without any group."""
    # OmegaConf 2.4 warns of the older method, and Hydra would print that in every app.
    older = omegaconf.__version__.startswith(("2.2.", "2.3."))
    register: Any = OmegaConf.register_new_resolver if older else OmegaConf.register_resolver
    if not OmegaConf.has_resolver("rllog_job_name"):
        register("rllog_job_name", _job_name)


_offer_groups()
_add_callback()
_register_resolver()
