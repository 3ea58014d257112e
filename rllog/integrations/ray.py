"""Logging to one run from Ray tasks and actors on any node."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from .._delivery.workers import codec
from .._delivery.workers.link import Link, report_at_exit
from .._inputs.drafts import Draft
from .._run.roles import Worker
from .._run.run import Run
from .._support.messages import describe, warn
from .._support.process import require

_ray = require("ray", "rllog.integrations.ray", "ray")

__all__ = ["share"]

_lost: dict[str, list[int]] = {}
"""By run, since each task unpickles a handle of its own."""


def share(run: Run) -> Run:
    """Let Ray tasks and actors log to a run, from any node and with no shared file system.

    Call it after `ray.init()`, on a node of the cluster rather than through Ray Client.

    Args:
        run: An open run from `set_adapter`.

    Returns:
        A handle to pass to tasks and actors. It has the run's `log_*` methods, `with_prefix` and
        `flush`. Each call waits for a round trip to this machine, so send many values at once
        with `log_metrics` or `log_series`.
    """
    if not isinstance(run, Run):
        raise TypeError(f"share: got {describe(run)}. Pass the run from set_adapter.")
    run._check_open()
    if not _ray.is_initialized():
        raise RuntimeError("share: call ray.init() first.")
    if not run._role.address:  # Logging is off, or this rank does not write.
        return _Handle(run, None)
    run._role.expect_workers()
    strategies = require("ray.util.scheduling_strategies", "share", "ray")
    here = strategies.NodeAffinitySchedulingStrategy(
        _ray.get_runtime_context().get_node_id(), False
    )
    actor_class = _ray.remote(num_cpus=0, max_restarts=-1, scheduling_strategy=here)(_Relay)
    relay = actor_class.remote(run._role.address, run._role.is_synchronous, run.log_dir)
    if not _ray.get(relay.send.remote(b"", 0)):
        raise RuntimeError("share: the run must be open on a node of the cluster, not on a client.")
    return _Handle(run, relay)


class _Relay:
    """An actor on the run's machine, where it is a worker like any other."""

    def __init__(self, address: str, confirm: bool, run_folder: Path) -> None:
        self._link = Link(address, confirm, run_folder)

    def send(self, frames: bytes, count: int) -> bool:
        with suppress(ValueError):  # It has never reached the run.
            return self._link.send(frames, count)
        return False

    def flush(self, timeout: float | None) -> None:
        self._link.flush(timeout)


class _ViaRelay(Worker):
    """The role of a task or an actor, which sends each record by way of the relay."""

    def __init__(self, exp_name: str, folder: Path, token: str, relay: Any) -> None:
        super().__init__("", False, folder)
        self._exp_name, self._token, self._relay = exp_name, token, relay
        self._has_delivered = False

    def submit(self, draft: Draft) -> None:
        if not (self._relay and draft._count):
            return
        delivered = False
        # Waiting costs a round trip, and means that a task can end or be killed at any time.
        with suppress(_ray.exceptions.RayError):
            delivered = _ray.get(self._relay.send.remote(codec.encode(draft), draft._count))
        if delivered:
            self._has_delivered = True
        elif self._has_delivered:
            self._count_loss(draft._count)
        else:
            raise ValueError(f"The run {self._exp_name} is closed, or out of reach.")

    def _count_loss(self, count: int) -> None:
        if self._token not in _lost:
            _lost[self._token] = report_at_exit()
            warn(f"rllog: the run {self._exp_name} is closed or out of reach; records are dropped.")
        _lost[self._token][0] += count

    def flush(self, timeout: float | None) -> None:
        if self._relay:
            with suppress(_ray.exceptions.RayError):
                _ray.get(self._relay.flush.remote(timeout), timeout=timeout)


class _Handle(Run):
    """What tasks and actors log to."""

    def __init__(self, run: Run, relay: Any) -> None:
        names = {"exp_name": run.exp_name, "log_dir": run.log_dir}
        self.__setstate__({**names, "_token": run._token, "_relay": relay})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._pickled, exp_name, log_dir = state, state["exp_name"], state["log_dir"]
        role = _ViaRelay(exp_name, log_dir, state["_token"], state["_relay"])
        super().__init__(exp_name, log_dir, role)

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (_Handle,), self._pickled

    def _after_fork_in_child(self) -> None:
        """Its relay is as near as before."""
