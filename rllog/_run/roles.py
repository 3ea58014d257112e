"""What a `Run` delegates to: its owner, a worker's link to that, or nothing."""

from pathlib import Path
from typing import Any, Protocol

from .._delivery.workers import codec
from .._delivery.workers.link import Link
from .._inputs.drafts import Draft
from .._store.run_file import Failure
from .settings import Settings


class Role(Protocol):
    """The part that this process plays in a run. `Owner` is the one that writes."""

    @property
    def address(self) -> str:
        """Where workers reach the owner. Empty if nothing is written."""

    @property
    def is_synchronous(self) -> bool:
        """Whether a log call waits until its record is in the files."""

    @property
    def knows_folder(self) -> bool:
        """Whether `log_dir` is this run's, though another rank may have chosen it."""

    def submit(self, draft: Draft) -> None:
        """Take what a log call has made."""

    def enable_fast_path(self, names: str | tuple[str, ...]) -> None:
        """Let calls with these checked names skip `submit`, if this role can."""

    def expect_workers(self) -> None:
        """Get ready for the run to be pickled, or inherited by a child."""

    def flush(self, timeout: float | None) -> None: ...
    def close(self, timeout: float | None, failure: Failure | None) -> None: ...


class Silent:
    """Writes nothing, as on a rank other than 0."""

    address = ""
    is_synchronous = False

    def __init__(self, knows_folder: bool = True) -> None:
        self.knows_folder = knows_folder
        self.was_asked_to_save = False

    def submit(self, draft: Draft) -> None:
        pass

    def enable_fast_path(self, names: str | tuple[str, ...]) -> None:
        pass

    def expect_workers(self) -> None:
        pass

    def flush(self, timeout: float | None) -> None:
        pass

    def close(self, timeout: float | None, failure: Failure | None) -> None:
        pass


class Deferred(Silent):
    """Becomes the owner when it is first needed, since logging was off when it was opened."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings


class Starting(Silent):
    """Keeps what backends log from their `open`, for the owner that is being built."""

    def __init__(self, intake: list[Any]) -> None:
        super().__init__()
        self._intake = intake

    def submit(self, draft: Draft) -> None:
        self._intake.append(draft)


class Worker(Silent):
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
        super().__init__(knows_folder)
        self.address, self.is_synchronous, self.is_unpickled = address, is_synchronous, is_unpickled
        self._link = Link(address, is_synchronous, folder) if address else None

    def submit(self, draft: Draft) -> None:
        if self._link and draft._count:
            self._link.send(codec.encode(draft), draft._count)

    def flush(self, timeout: float | None) -> None:
        if self._link:
            self._link.flush(timeout)
