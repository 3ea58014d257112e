"""How a run is to be opened, and what a `Run` delegates to: an owner, a link to one, or nothing."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._config.secrets import in_config
from .._delivery.pump import Pump
from .._delivery.workers import codec
from .._delivery.workers.link import Link
from .._inputs.drafts import Draft
from .._inputs.shapes import Shape
from .._registry import Choice
from .._support.threads import this_thread
from .ending import Ending


@dataclass
class Settings:
    """The arguments of `set_adapter`, checked."""

    log_dir: Path
    exp_name: str
    sub_run: str = ""
    """The folder of this rank inside the run's, with `ranks="all"`."""
    choices: list[Choice] = field(default_factory=list)
    resume: bool = False
    shared: bool = False
    """Whether other writers may use the folder at the same time, as SummaryWriter's do."""
    csv_copy: bool = True
    background: bool = True
    verbose: bool = False
    total_steps: int | None = None
    handle_sigterm: bool = True
    capture: frozenset[str] = frozenset()
    may_be_silent: bool = False
    """Whether the process has yet to show if it is a rank of another's job, or a job of its own."""

    @property
    def secrets(self) -> set[str]:
        """Those among the backends' options."""
        return in_config([dict(choice.options) for choice in self.choices])

    @property
    def folder(self) -> Path:
        """Where the run goes unless another is there."""
        return self.log_dir / self.exp_name / self.sub_run


class Role:
    """The part that this process plays in a run. By itself it does nothing; `Owner` writes."""

    address = ""
    """Where workers reach the owner. Empty if nothing is written."""
    is_synchronous = False
    """Whether a log call waits until its record is in the files."""
    knows_folder = True
    """Whether `log_dir` is this run's, though another rank may have chosen it."""
    was_asked_to_save = False

    def submit(self, draft: Draft) -> None:
        """Take what a log call has made."""

    def enable_fast_path(self, names: str | Shape) -> None:
        """Let calls with these checked names skip `submit`, if this role can."""

    def expect_workers(self) -> None:
        """Get ready for the run to be pickled, or inherited by a child."""

    def note_verdict(self, verdict: Ending) -> None:
        """Hear from a framework how its training has ended, in case the program does not say."""

    def flush(self, timeout: float | None) -> None:
        """Wait until what was submitted has been delivered."""

    def close(self, timeout: float | None, ending: Ending) -> None:
        """End the run, if that is for this role to do."""


class Silent(Role):
    """Writes nothing, as on a rank other than 0."""

    def __init__(self, knows_folder: bool) -> None:
        self.knows_folder = knows_folder


class Deferred(Role):
    """Becomes the owner when it is first needed, since logging was off when it was opened."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.knows_folder = settings, settings.resume


class Starting(Role):
    """Keeps what backends log from their `open`, for the owner that is being built."""

    def __init__(self, intake: list[Any], address: str, builder: Pump | None) -> None:
        """`builder` is the pump on whose thread that happens, while the program goes on."""
        self._intake, self.address, self._builder = intake, address, builder

    def submit(self, draft: Draft) -> None:
        self._intake.append(draft)

    def await_owner(self) -> None:
        if self._builder and not this_thread.is_lane:  # The builder may be waiting for a lane.
            self._builder.post(lambda: None).result()


class Worker(Role):
    """Logs through the process that opened the run, if that writes."""

    def __init__(
        self,
        address: str,
        is_synchronous: bool,
        folder: Path,
        *,
        knows_folder: bool = True,
        is_unpickled: bool = False,
    ) -> None:
        self.knows_folder = knows_folder
        self.address, self.is_synchronous, self.is_unpickled = address, is_synchronous, is_unpickled
        self._link = Link(address, is_synchronous, folder) if address else None

    def submit(self, draft: Draft) -> None:
        if self._link and draft._count:
            self._link.send(codec.encode(draft), draft._count)

    def flush(self, timeout: float | None) -> None:
        if self._link:
            self._link.flush(timeout)
