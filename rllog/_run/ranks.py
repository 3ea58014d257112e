"""Finding out which rank of a distributed job this process is, and whether it writes."""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from .._delivery.fanout import Fanout, Gate
from .._delivery.lane import DISK_PATIENCE
from .._delivery.pump import Pump
from .._disk.layout import holds_run
from .._inputs.drafts import Draft
from .._inputs.scalars import to_step
from .._records.kinds import Graph, Hparams
from .._store.claim import status_of
from .._store.format import Status, read_description
from .._store.provenance import describe_launch
from .._support.messages import explain, warn
from .ending import Ending
from .hooks import hooks
from .owner import Owner
from .roles import Deferred, Settings

# The variables in which each scheduler gives a task's number, and how many tasks there are.
_SCHEDULERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMIX_RANK", "PMIX_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)


def find_rank(given: Any) -> str | None:
    """The rank as it stands in a folder's name, or None outside distributed training."""
    if given is not None:
        if (number := to_step(given, "rank")) < 0:
            raise ValueError(f"rank is {number}. Pass 0 or more, or None.")
        return str(number)
    launched, joined = _from_launcher(), _from_framework()
    # Where both agree on who writes, the launcher's name is kept: it is also known before the
    # process group is, so a run is found again wherever the script opens it.
    return launched if joined is None or (launched not in (None, "0") and joined != "0") else joined


def writes_now(given: Any) -> bool | None:
    """Whether this process writes a run that only rank 0 does. None until it can be known."""
    if given is not None or _from_framework() is not None:
        return find_rank(given) == "0"
    numbers = (os.environ.get(number, "0") for number, _ in _SCHEDULERS)
    is_numbered = _from_launcher() not in (None, "0") or any(one != "0" for one in numbers)
    return None if is_numbered else True


def _is_rank_above_zero() -> bool:
    """Whether the process has joined a process group, and is not its first."""
    if (rank := _from_framework()) is not None:
        return rank != "0"
    # torch remembers this of a group that has been destroyed.
    torch = sys.modules.get("torch.distributed.distributed_c10d")
    has_left = getattr(torch, "_default_pg_init_method", None) and _from_launcher()
    return has_left not in (None, "0") and os.environ["WORLD_SIZE"] != "1"


def _from_framework() -> str | None:
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized() and torch.get_world_size() > 1:
        return str(torch.get_rank())
    # `jax.process_index()` would start JAX's backends, and take the GPU's memory.
    jax = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if jax and jax.client and jax.num_processes > 1:
        return str(jax.process_id)
    return None


def _from_launcher() -> str | None:
    environment = os.environ
    # Without it, numbered tasks are independent of each other, with a seed each.
    if (world := environment.get("WORLD_SIZE")) is None:
        return None
    if "RANK" in environment:
        return environment["RANK"]
    # Lightning's own launcher sets no RANK.
    node, local = environment.get("NODE_RANK"), environment.get("LOCAL_RANK")
    if node not in (None, "0"):
        return f"{node}_{local or 0}"
    task = _from_scheduler(world)
    if task not in (None, "0"):
        return task
    return local or task or node


def _from_scheduler(world: str) -> str | None:
    """A task's number is its rank only if all the tasks make up the one world."""
    for number, size in _SCHEDULERS:
        task = os.environ.get(number, "")
        in_world = task.isdecimal() and world.isdecimal() and int(task) < int(world)
        if in_world and os.environ.get(size, world) == world:
            return task
    return None


def rank_zeros_folder(settings: Settings) -> Path:
    """The folder that rank 0 has opened, or is about to. It is never that of an older run."""
    wanted = settings.folder
    if settings.resume:
        return wanted
    names = (wanted.name if n == 1 else f"{wanted.name}_{n}" for n in count(1))
    taken = list(takewhile(holds_run, map(wanted.with_name, names)))
    if taken and _is_of_this_launch(taken[-1]):
        return taken[-1]
    return wanted.with_name(f"{wanted.name}_{len(taken) + 1}") if taken else wanted


def _is_of_this_launch(folder: Path) -> bool:
    with suppress(OSError, ValueError):
        theirs, ours = read_description(folder).latest.launch, describe_launch()
        is_same_job = (theirs.job_id, theirs.script) == (ours.job_id, ours.script)
        return is_same_job and status_of(folder) is Status.RUNNING
    return False


class Undecided(Deferred, Gate):
    """The role of a process that its launcher numbers above 0, until its first point.

    It is silent if it has joined a process group by then. Otherwise it is a job of its own, such
    as one seed, and becomes an owner. It has a pump already, as that point may be a worker's.
    """

    def __init__(
        self,
        settings: Settings,
        folder: Path,
        intake: list[Any],
        fast_names: dict[Any, Any],
        become_owner: Callable[[Pump], Owner],
    ) -> None:
        super().__init__(settings)
        self._folder, self._become_owner = folder, become_owner
        self.is_synchronous = not settings.background
        self._is_decided = False
        self._owner: Owner | None = None
        self._postponed: list[Callable[[Owner], object]] = []
        folder.mkdir(parents=True, exist_ok=True)  # The program may put files of its own there.
        self._pump = Pump(Fanout(self), intake, fast_names)
        self.address = self._pump.address
        hooks.watch(self, settings.handle_sigterm)

    def decide(self) -> Owner | None:
        """The owner that the process is from now on. None if it is silent."""
        if not self._is_decided:
            self._pump.post(self._decide).result()
        return self._owner

    def postpone(self, action: Callable[[Owner], object]) -> None:
        """Do something to the run if this process turns out to write it."""

        def keep() -> None:
            if self._owner:
                action(self._owner)
            elif not self._is_decided:
                self._postponed.append(action)

        self._pump.post(keep).result()

    def _decide(self) -> None:
        if not (self._is_decided or _is_rank_above_zero()):
            try:
                self._owner = self._become_owner(self._pump)
            except BaseException:
                self._pump.fanout.gate = self
                raise
            hooks.forget(self)
        self._is_decided, postponed, self._postponed = True, self._postponed, []
        for action in postponed if self._owner else ():
            assert self._owner
            action(self._owner)

    def submit(self, draft: Draft) -> None:
        if isinstance(draft, Hparams | Graph):
            self.postpone(partial(_dispatch, draft))
        elif draft._count and (owner := self.decide()):
            owner.submit(draft)

    def holds_back(self, draft: Hparams | Graph) -> bool:
        self.postpone(partial(_dispatch, draft))
        return True

    def before_records(self, kind: str, names: Iterable[str]) -> None:
        try:
            self._decide()
        except Exception as error:  # The program hears of it at its own first point.
            warn(f"rllog: a worker's records are dropped, as no run opens ({explain(error)}).")
        if self._owner:
            self._owner.before_records(kind, names)

    def expect_workers(self) -> None:
        self._pump.expect_workers()

    def flush(self, timeout: float | None) -> None:
        if owner := self._hear_workers():
            owner.flush(timeout)

    def stop(self, ending: Ending) -> None:
        pass

    def await_store(self, timeout: float) -> None:
        pass

    def close(self, timeout: float | None, ending: Ending) -> None:
        if owner := self._hear_workers():
            return owner.close(timeout, ending)
        self._is_decided = True
        self._pump.post(partial(self._pump.stop, lambda: Status.FINISHED))
        hooks.forget(self)
        with suppress(OSError):
            self._folder.rmdir()

    def _hear_workers(self) -> Owner | None:
        """Take in what workers have sent, which may bring the decision."""
        self._pump.post(lambda: None).wait(DISK_PATIENCE)
        return self._owner


def _dispatch(draft: Draft, owner: Owner) -> None:
    owner.fanout.dispatch(draft)
