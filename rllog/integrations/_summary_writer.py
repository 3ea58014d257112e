"""A stand-in for the `SummaryWriter` of torch and of tensorboardX."""

import os
import socket
import sys
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from .._bucket import uploading
from .._bucket.places import folder_to_write, typed_url, url_of
from .._disk.layout import (
    BOOKKEEPING,
    SCALARS,
    event_files,
    was_shared,
    windows_safe_root,
)
from .._inputs.scalars import to_step
from .._logger import Logger
from .._registry import Choice
from .._run.hooks import quietly
from .._run.opening import choose_backends
from .._run.ranks import find_rank
from .._run.roles import Settings
from .._run.run import Run
from .._run.sync import send_to
from .._store.claim import status_of
from .._store.format import Status, read_description
from .._store.store import Store
from .._store.tables import TABLES
from .._summary.channel import Channel
from .._summary.methods import SummaryMethods
from .._support.files import locked
from .._support.messages import explain, warn
from .._support.platform import name_fault
from .._support.process import Switch
from .._tfevents.folder import mirrors_store
from ..adapters._wandb import WandbLogger
from ..adapters.tensorboard import TensorboardLogger

_reopening = threading.Lock()
_PATCHED_MODULE = "tensorboard.summary.writer.event_file_writer"
_announced: set[tuple[str, Path]] = set()


class SummaryWriter(SummaryMethods):
    """Takes the place of torch's and tensorboardX's `SummaryWriter`, and needs neither.

    In each `add_*` method, `tag` is the name, `global_step` the step (0 without one), and
    `walltime` the seconds since 1970 (now without one).

    Several writers may share a folder. A subclass may use any attribute whose name does not start
    with `_rllog`. Unlike tensorboardX, it stores tags as they are given.

    Args:
        log_dir: The folder, or a bucket's URL. What is there already stays. The default is
            `runs/<time>_<host>`.
        comment: Is appended to the default folder's name.
        purge_step: Takes back what the folder has from this step on.
        max_queue: Unused, as is `flush_secs`: records reach the files within moments.
        filename_suffix: Is appended to the names of the event files.
        write_to_disk: False makes a writer that writes nothing.
        logdir: tensorboardX's word for `log_dir`.
        comet_config: Refused unless it is disabled. Pass `adapter="comet"` instead.
        adapter: The backends, as in `set_adapter`.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
        write_to_disk: bool = True,
        *,
        logdir: str | os.PathLike[str] | None = None,
        comet_config: Mapping[str, Any] | None = None,
        adapter: Any = "tensorboard",
    ) -> None:
        if comet_config and not comet_config.get("disabled", False):
            raise ValueError(
                'SummaryWriter: rllog has no comet_config. Use adapter=["tensorboard", "comet"].'
            )
        stamp = time.strftime("%b%d_%H-%M-%S")
        folder = (
            log_dir or logdir or os.path.join("runs", f"{stamp}_{socket.gethostname()}{comment}")
        )
        if filename_suffix and (fault := name_fault("x" + filename_suffix)):
            raise ValueError(f"SummaryWriter: filename_suffix can't end a file's name: {fault}.")
        # As in torch, a path stays a path, and a relative one stays relative.
        url = typed_url(folder)
        expanded = url or os.path.expanduser(folder)
        self.log_dir: Any = (
            Path(expanded) if isinstance(folder, os.PathLike) and not url else expanded
        )
        self.logdir = self.log_dir
        self.purge_step, self.filename_suffix = purge_step, filename_suffix
        self.max_queue, self.flush_secs = max_queue, flush_secs
        self.kwargs: dict[str, Any] = {}
        # The system follows a link before it applies `..`, and `absolute` does not.
        place = os.path.realpath(expanded) if os.pardir in Path(expanded).parts else expanded
        if url and (rank := find_rank(None)) not in (None, "0"):
            place = f"{url}/rank_{rank}"  # Only one machine at a time can upload a run.
        opener = self._rllog_opener = _Opener(
            windows_safe_root(folder_to_write(place)), adapter, filename_suffix or "", write_to_disk
        )
        super().__init__(
            Channel(opener.open_run, expanded, owns_config=True, is_open=opener.is_open)
        )
        if purge_step is not None:
            opener.purge(to_step(purge_step, "purge_step"))
        weakref.finalize(self, opener.close_later).atexit = False

    def get_logdir(self) -> Any:
        """The folder that is written to, which is `log_dir`."""
        return self.log_dir

    def flush(self) -> None:
        """Wait until all that was added has been written."""
        self._rllog_opener.run.flush()

    def close(self) -> None:
        """Write what is left and end the run. A later `add_*` opens the folder again."""
        opener = self._rllog_opener
        opener.run.__exit__(None, opener.error, None)

    def __exit__(self, kind: Any = None, error: Any = None, *traceback: Any) -> None:
        # It ends through `close`, which a subclass may override to log its last values.
        self._rllog_opener.error = error
        try:
            self.close()
        finally:
            self._rllog_opener.error = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_rllog" not in state:  # As 0.2 and before pickled it.
            self._rllog_opener = state["_opener"]
            self._rllog.owns_config, self._rllog.is_open = True, self._rllog_opener.is_open


class _Opener:
    """Holds the run, and nothing that would keep a forgotten writer alive."""

    error: BaseException | None = None
    """What is ending the writer's `with` block."""

    def __init__(self, folder: Path, adapter: Any, suffix: str, writes: bool) -> None:
        self._folder, self._suffix, self._writes = folder, suffix, writes
        self._backends = choose_backends(adapter, None, {})
        self._open()

    def _open(self) -> Run:
        folder = self._folder
        if self._writes and Switch.on and url_of(folder):
            uploading.take_over(folder, shared=True)  # First, to see what the run has.
        # Readers prefer the store, so one begun after another writer's events would hide them.
        hides_nothing = not event_files(folder) or (folder / SCALARS).exists()
        keeps_store = hides_nothing and _can_add_to_store(folder)
        settings = Settings(
            folder.parent, folder.name, "", self._backends, shared=True, csv_copy=keeps_store
        )
        with _after_any_kill(folder) if keeps_store and self._writes else nullcontext():
            self.run = Run._open(settings, self._writes)
        for writer in self._event_writers() if self._suffix else ():
            with writer._mutex:
                writer._writer.start_file(suffix=self._suffix)
        if self.run._owner:
            announce(folder, self.run.adapters.values())
        return self.run

    def open_run(self) -> Run:
        if self.run._is_closed:
            with _reopening:
                return self._open() if self.run._is_closed else self.run
        return self.run

    def is_open(self) -> bool:
        return not self.run._is_closed

    def purge(self, step: int) -> None:
        try:
            self.run.rewind(step - 1)
        except RuntimeError:  # There is no store to cut, or another writer is adding to it.
            for writer in self._event_writers():
                with writer._mutex:
                    writer._writer.purge_from(step)

    def close_later(self) -> None:
        # The garbage collector may be running on a thread that closing waits for.
        if self.run._owner and not self.run._is_closed:
            with suppress(RuntimeError):
                arguments = self.run._end, None, Status.EXITED
                threading.Thread(target=quietly, args=arguments, daemon=False).start()

    def _event_writers(self) -> list[TensorboardLogger]:
        return [one for one in self.run.adapters.values() if isinstance(one, TensorboardLogger)]

    def __getstate__(self) -> dict[str, Any]:
        return {"run": self.open_run()}


def _can_add_to_store(folder: Path) -> bool:
    """Not if another tool has a table of the same name there."""
    with suppress(ValueError):
        if any(table.is_foreign(folder) for table in TABLES):  # It may only have been saved again.
            Store(folder).check()
        return True
    return False


@contextmanager
def _after_any_kill(folder: Path) -> Iterator[None]:
    """Give the event files what a killed writer had put only in the store, before one more opens.

    A writer itself goes on from the store's end, as others may be adding to the folder.
    """
    with ExitStack() as until_open:
        try:
            attempt = read_description(folder).latest  # One without a number kept no position.
            if attempt.status is Status.RUNNING and attempt.number and not was_shared(folder):
                until_open.enter_context(locked(folder / BOOKKEEPING / "reopening.lock"))
                if status_of(folder) is Status.KILLED and any(
                    map(mirrors_store, event_files(folder))
                ):
                    send_to(Choice.named("tensorboard"), folder)
        except (OSError, ValueError, RuntimeError) as error:
            warn(f"rllog: TensorBoard may lack the last records in {folder}: {explain(error)}")
        yield


def announce(folder: Path, backends: Iterable[Logger]) -> None:
    """Tell the user's W&B run, if it syncs TensorBoard, to read the event files in `folder`.

    W&B then treats them as it does torch's: the same keys, and it reads on until its run ends.
    """
    wandb, backends = sys.modules.get("wandb"), list(backends)
    if not (wandb and getattr(wandb, "run", None)) or (wandb.run.dir, folder) in _announced:
        return
    if all(module != _PATCHED_MODULE for module, _ in wandb.patched["tensorboard"]):
        return
    if any(isinstance(one, WandbLogger) and one._attached for one in backends):
        return  # It gets every point already.
    _announced.add((wandb.run.dir, folder))
    if any(isinstance(backend, TensorboardLogger) for backend in backends):
        _run_patch(sys.modules[_PATCHED_MODULE].EventFileWriter, folder)
    else:
        warn(
            "rllog: wandb.init(sync_tensorboard=True) reads event files, and this SummaryWriter "
            'writes none. Add "tensorboard" to its adapter.'
        )


def _run_patch(patched: Any, folder: Path) -> None:
    # W&B has no call for this. It learns of a folder in the constructor of its subclass of
    # TensorBoard's writer, which also knows the user's `root_logdir`. The real writer's constructor
    # is left out, as W&B would follow the empty file that it makes instead of ours.
    silent = type("WritesNothing", patched.__bases__, {"__init__": lambda self, logdir: None})
    type("Announcer", (patched, silent), {})(str(folder))
