"""run.json: where a run came from and how it ended."""

import os
import socket
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

from .._convert.config import mask_config
from .._convert.secrets import MASK, mask_command
from .._support.background import Background
from .._support.files import json_bytes, read_json, replacing, sync
from .._support.installed import installed_packages
from .._support.latch import Latch
from .._support.nested import flatten
from .._version import __version__
from . import attempts, heartbeat
from .checkout import COMMIT_PATIENCE, Checkout
from .claim import is_held
from .folder import HPARAMS, beside, info_path, read_hparams
from .info_shapes import well_formed
from .launch import code_folder, describe_launch
from .liveness import describe_process, is_alive

FORMAT = 1
_NOTED_PACKAGES = (
    *("numpy", "torch", "jax", "gymnasium", "hydra", "ray"),
    *("stable_baselines3", "torchrl", "lightning"),
)
_SINCE_FIRST_RELEASE = (
    *("cause", "attempt", "total_steps", "git_dirty", "executable", "script", "module", "cwd"),
    *("scheduler", "job_id", "hydra", "process", "heartbeat"),
)
_PER_ATTEMPT = (
    *("start", "end", "status", "error", "lost", "host", "pid", "command", "git_commit", "hparams"),
    *_SINCE_FIRST_RELEASE,
)
_FACTS_PATIENCE = 0.25
"""A run this short may close without `git_dirty`, where `git status` takes longer still."""


def read_info(folder: Path) -> dict[str, Any]:
    return well_formed(check_format(read_json(info_path(folder)), folder))


def status_of(folder: Path) -> str:
    """As in run.json, or "killed" where no process writes a running run, or "unknown"."""
    info = read_info(folder)
    while info.get("status") == "running" and not is_alive(folder, info):
        judged, info = info, read_info(folder)  # It may have finished, or resumed, just now.
        if (info.get("status"), info.get("start")) == ("running", judged.get("start")):
            return "killed"
    return str(info.get("status", "unknown"))


def check_format(info: dict[str, Any], folder: Path) -> dict[str, Any]:
    number = info.get("format", FORMAT)
    if isinstance(number, int) and number > FORMAT:
        raise ValueError(
            f"The run in {folder} has format {number}, and rllog {__version__} knows formats up "
            f"to {FORMAT}. Upgrade rllog to open it."
        )
    return info


class RunFile:
    """Writes run.json, which describes the latest attempt and lists the others under `earlier`.

    From the first `save` until `finish`, it also keeps the attempt's heartbeat and its own folder.
    """

    def __init__(self, folder: Path, name: str, total_steps: int | None = None) -> None:
        before = read_info(folder)
        earlier = before.get("earlier", [])
        self.has_earlier_attempts = "start" in before
        self.earlier_config: dict[str, Any] = {}
        if "start" in before:
            self.earlier_config = before.get("hparams") or read_hparams(folder)
            attempt = {key: before[key] for key in (*_PER_ATTEMPT, "versions") if key in before}
            earlier = [*earlier, {**attempt, "hparams": self.earlier_config}]
        elif (folder / HPARAMS).exists():  # It was here before the run, so it is not ours.
            beside(folder / HPARAMS).touch()
        self._unchanged = flatten(self.earlier_config)
        self.interrupted = before.get("status") == "running" or bool(before.get("lost"))
        """Whether a backend may have missed records of the attempt before."""
        self._folder = folder
        self.run_id: str = before.get("id") or os.urandom(8).hex()
        launch = describe_launch()
        masked = _masked(launch, set())
        self.secrets = _secrets_in(launch["command"], masked["command"])
        """Those that the command and the configs have shown so far."""
        self._checkout = Checkout.of(code_folder(launch))
        self._heartbeat: heartbeat.Heartbeat | None = None
        self._facts_stored: Latch | None = None
        self._written: tuple[Path, bytes] | None = None
        self._began = monotonic()
        self._writing, self._ended = threading.RLock(), False
        self._content: dict[str, Any] = {
            **{key: value for key, value in before.items() if key not in _PER_ATTEMPT},
            "format": FORMAT,
            "id": self.run_id,
            "name": name,
            "attempt": len(earlier) + 1,
            "start": _now(),
            "status": "running",
            "total_steps": total_steps,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            **(_masked(masked, self.secrets) if self.secrets else masked),
            "git_commit": None,
            "git_dirty": None,
            "versions": _versions(),
            "process": describe_process(folder),
            "heartbeat": heartbeat.INTERVAL,
            "earlier": earlier,
        }

    @property
    def attempt_folder(self) -> Path:
        """It is settled by the first `save`."""
        return attempts.attempt_folder(self._folder, self._content["attempt"])

    def save(self) -> None:
        if self._heartbeat:
            self._write()
            return
        number = attempts.new_attempt(self._folder, self._content["attempt"])
        self._content["attempt"] = number
        # A new run's file replaces none, so nothing is at stake while it is synced on the side.
        path = self._write(durable=self.has_earlier_attempts)
        self._heartbeat = heartbeat.Heartbeat(self._folder, number)
        self._heartbeat.start()
        self._began = monotonic()
        self._facts_stored = Background("facts").submit(partial(self._store_facts, path))

    def _write(self, durable: bool = True) -> Path:
        with self._writing:
            self._content.update(self._git_facts())
            path, data = self._path(), json_bytes(self._content)
            with replacing(path, durable) as file:
                file.write(data)
            self._written = path, data
        return path

    def _path(self) -> Path:
        """Another tool may have taken the name meanwhile, unless the file is as we left it."""
        with suppress(OSError):
            if self._written and self._written[0].read_bytes() == self._written[1]:
                return self._written[0]
        return info_path(self._folder)

    def await_facts(self, patient: bool) -> None:
        """In a run's first moments, wait for what is looked up in the background."""
        if patient:
            self._checkout.commit_known.wait(COMMIT_PATIENCE - (monotonic() - self._began))
        if self._facts_stored:
            self._facts_stored.wait(_FACTS_PATIENCE - (monotonic() - self._began))

    def _store_facts(self, path: Path) -> None:
        if not self.has_earlier_attempts:
            with suppress(OSError):
                sync(path)
        attempts.write_packages(self.attempt_folder, installed_packages())
        for answer in (self._checkout.commit_known, self._checkout.all_known):
            answer.result()
            with self._writing, suppress(OSError):  # The next save has it too.
                is_news = not self._git_facts().items() <= self._content.items()
                if is_news and not self._ended and self.attempt_folder.is_dir():
                    self.save()

    def _git_facts(self) -> dict[str, Any]:
        return {"git_commit": self._checkout.commit, "git_dirty": self._checkout.dirty}

    @property
    def restarts(self) -> int:
        """How often the folder was taken away from under the run, and begun again."""
        return int(self._content.get("restarts", 0))

    def note_restart(self) -> None:
        with self._writing:
            self._content["restarts"] = self.restarts + 1
            self.save()
        with suppress(OSError):
            self.attempt_folder.mkdir(parents=True, exist_ok=True)
        attempts.write_packages(self.attempt_folder, installed_packages())

    def newly_changed(self, config: dict[str, Any]) -> list[str]:
        """The keys whose values differ from the earlier attempt's. Each is given once."""
        changed = [
            key
            for key, value in flatten(config).items()
            if self._unchanged.get(key, value) != value and not key.endswith("resume")
        ]
        for key in changed:
            del self._unchanged[key]
        return changed

    def note_config(self, config: dict[str, Any] | None, secrets: Iterable[str]) -> None:
        """Mask what a config has shown to be secret, and keep `config` if no other file does."""
        with self._writing:
            before = dict(self._content)
            if config is not None:
                self._content["hparams"] = config
            if new := set(secrets) - self.secrets:
                self.secrets = self.secrets | new
            if secrets:
                self._mask_all(is_new=bool(new))
            if self._content != before:
                self.save()

    def _mask_all(self, is_new: bool) -> None:
        known, earlier = self.secrets, self._content["earlier"]
        self._content = _masked(self._content, known)
        self._content["earlier"] = [_masked(mask_config(one, known), known) for one in earlier]
        for number in (one["attempt"] for one in earlier if is_new and "attempt" in one):
            attempts.mask_traceback(attempts.attempt_folder(self._folder, number), known)

    def finish(
        self,
        lost: dict[str, int],
        error: str | None = None,
        cause: str | None = None,
        traceback: str | None = None,
    ) -> None:
        self.await_facts(patient=False)
        if traceback:
            attempts.write_traceback(self.attempt_folder, traceback, self.secrets)
        try:
            with self._writing:
                status = "failed" if error else "finished"
                self._content.update(status=status, end=_now(), error=error, cause=cause, lost=lost)
                self.save()
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Write nothing more in the background."""
        with self._writing:
            self._ended = True
        if self._heartbeat:
            self._heartbeat.stop()

    def revise(self, error: str, cause: str | None, traceback: str | None) -> None:
        """This attempt has failed after all. A later one may have begun meanwhile."""
        if read_info(self._folder) == self._content and not is_held(self._folder):
            self.finish(self._content["lost"], error, cause, traceback)


def _secrets_in(command: list[str], masked_command: list[str]) -> set[str]:
    """The values of arguments such as `--api-key X` and `password=X`."""
    return {
        argument[len(masked) - len(MASK) :]
        for argument, masked in zip(command, masked_command)
        if masked.endswith(MASK) and argument.startswith(masked.removesuffix(MASK))
    } - {"", MASK}


def _masked(attempt: dict[str, Any], secrets: set[str]) -> dict[str, Any]:
    """An attempt's keys, with the secrets masked wherever its arguments are."""
    masked = {**attempt, "command": mask_command(attempt.get("command", []), secrets)}
    if hydra := attempt.get("hydra"):
        masked["hydra"] = {
            **hydra,
            "overrides": mask_command(hydra["overrides"], secrets),
            "output_dir": mask_command([hydra["output_dir"]], secrets)[0],
        }
    return masked


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


def _versions() -> dict[str, str]:
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in _NOTED_PACKAGES}
    imported = {name: str(version) for name, version in found.items() if version}
    return {"python": sys.version.split()[0], "rllog": __version__, **imported}
