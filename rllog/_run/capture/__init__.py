"""What `capture=` adds to a run: its output, the checkout's changes and the machine's load."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from ..._delivery.pump import Pump
from ..._support.messages import choices, describe, explain, warn
from ..._support.process import load

# The order of starting. Output is first to start and last to stop, so it has the others' warnings.
_CLASSES = {"output": "OutputCapture", "diff": "DiffCapture", "system": "SystemCapture"}
_PUMP_PATIENCE = 1.0


def check_capture(value: object) -> frozenset[str]:
    """The names of the captures that an argument `capture=` asks for."""
    if value is None or value is False:
        return frozenset()
    names = list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
    for name in names:
        if not isinstance(name, str):
            raise TypeError(
                f'capture has {describe(name)}. Pass "output", "diff", "system", a list of those, '
                f'"all" or None.'
            )
        if name != "all" and name not in _CLASSES:
            raise ValueError(f"capture has {describe(name)}. {choices(name, [*_CLASSES, 'all'])}")
    return frozenset(name for name in _CLASSES if name in names or "all" in names)


class Capture(Protocol):
    """One kind of capture. It is at work once it is made, and may be stopped more than once."""

    def learn_secrets(self, secrets: frozenset[str]) -> None: ...
    def stop(self) -> None: ...


class Captures:
    """The captures of one attempt of a run. One that fails warns, and no method raises."""

    def __init__(self, what: Iterable[str], folder: Path) -> None:
        """`folder` is the attempt's own, and need not exist yet."""
        self._what, self._folder = frozenset(what), folder
        self._pump: Pump | None = None
        self._secrets: frozenset[str] = frozenset()
        self._working: list[tuple[str, Capture]] = []

    def start(self, pump: Pump) -> None:
        """Start them, once the run takes records."""
        self._pump = pump
        for name in filter(self._what.__contains__, _CLASSES):
            with harmless(name):
                kind = getattr(load(f"{__name__}.{name}"), _CLASSES[name])
                self._working.append((name, kind(self._folder, pump)))
        self._share_secrets()

    def learn_secrets(self, secrets: Iterable[str]) -> None:
        """Mask these too, also in what is already written. It does not wait for the disk."""
        if (known := self._secrets.union(secrets)) != self._secrets:
            self._secrets = known
            self._share_secrets()

    def stop(self) -> None:
        """Stop them, while the run still takes records. A signal handler may enter it again."""
        if self._working and self._pump:
            # A config that was logged just now may have secrets to tell of.
            with suppress(Exception):
                self._pump.post(lambda: None).wait(_PUMP_PATIENCE)
        for name, capture in self._working[::-1]:
            with harmless(name):
                capture.stop()
        self._working = []

    def _share_secrets(self) -> None:
        for name, capture in self._working[:] if self._secrets else ():
            with harmless(name):
                capture.learn_secrets(self._secrets)


@contextmanager
def harmless(name: str) -> Iterator[None]:
    """Turn an error of this capture into a warning."""
    try:
        yield
    except Exception as error:
        warn_of_failure(name, error)


def warn_of_failure(name: str, error: Exception) -> None:
    warn(f'rllog: the run goes on without capture="{name}" ({explain(error)}).')
