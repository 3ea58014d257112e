"""Leading this process's stdout and stderr through the copier, and back."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from io import FileIO

from ..._support.background import start_thread
from ..._support.errors import warn
from ..._support.platform.streams import can_stand_in_for, is_same_place, open_stand_in
from ..._support.process import close_private, private_files
from . import streams
from .copier.channel import Channel
from .copier.client import Copier

_START_PATIENCE, _PATIENCE = 20.0, 4.0


@dataclass
class _Route:
    """One stand-in, and where it leads."""

    source: FileIO
    """The copier reads it. While we have it open too, the copier's death breaks no `print`."""
    stand_in: FileIO
    originals: dict[int, FileIO]
    """What each descriptor that it stands in for was before."""

    @property
    def ends(self) -> tuple[int, int | None]:
        return self.source.fileno(), next((file.fileno() for file in self.originals.values()), None)


class Redirection:
    """There is one for all the open runs of a process, since it has only one stdout."""

    def __init__(self) -> None:
        self.is_active = False
        self._routes: list[_Route] = []
        self._undoings: list[Callable[[], object]] = []
        _fill_closed_descriptors()
        try:
            self._plan_routes()
            ends = [route.ends for route in self._routes]
            self.copier = Copier(ends, self._on_broken, self._on_death)
            if not self.copier.ask("catch_up", timeout=_START_PATIENCE):
                self.copier.dismiss()
                raise RuntimeError("its helper process did not start")
        except BaseException:
            self._close_routes()
            raise

    def _plan_routes(self) -> None:
        # A descriptor that was closed when Python started may be any file by now.
        real = {n: stream for n, stream in ((1, sys.__stdout__), (2, sys.__stderr__)) if stream}
        replaced = [number for number in real if can_stand_in_for(number)]
        # One stand-in for both keeps them in order.
        together = len(replaced) == 2 and is_same_place(1, 2)
        for numbers in [replaced] if together else [[number] for number in replaced]:
            source, stand_in = open_stand_in(numbers[0])
            originals = {number: _private(os.dup(number), "w") for number in numbers}
            self._routes.append(_Route(_private(source, "r"), _private(stand_in, "w"), originals))
        self._tapped: list[object] = [
            stream for number, stream in real.items() if number not in replaced
        ]
        if self._tapped:
            warn(
                'rllog: on a Windows console, capture="output" keeps only what this process prints '
                "from Python. To keep that of C libraries and workers too, redirect it to a file."
            )
        self._tapped += filter(streams.is_notebooks, {sys.stdout, sys.stderr})
        if self._tapped:  # Forked workers keep this one, as they keep the streams.
            source, stand_in = open_stand_in(None)
            self._routes.append(_Route(_private(source, "r"), FileIO(stand_in, "w"), {}))

    def begin(self) -> None:
        if self.is_active:
            return
        streams.flush_streams()
        self.is_active = True
        self._undoings.append(streams.buffer_by_line())
        self._undoings += map(streams.keep_position, (sys.__stdout__, sys.__stderr__))
        if any(2 in route.originals and route.stand_in.isatty() for route in self._routes):
            self._undoings.append(streams.page_without_keys())
        self._undoings += [streams.tap(s, self._routes[-1].stand_in) for s in self._tapped]
        for route in self._routes:
            for number in route.originals:
                os.dup2(route.stand_in.fileno(), number)

    def catch_up(self) -> bool:
        """Have the copier take all that was printed. Says whether it has been passed on, too."""
        # While the terminal takes nothing, a flush could wait for ever.
        if not self.copier.ask("catch_up", timeout=_PATIENCE):
            return False
        streams.flush_streams()
        return bool(self.copier.ask("catch_up", timeout=_PATIENCE))

    def end(self) -> None:
        """Workers that have inherited a stand-in go on printing through the copier."""
        self._restore()
        self.copier.dismiss()
        self._close_routes()

    def _restore(self) -> None:
        self.is_active = False
        for route in self._routes:
            for number, original in route.originals.items():
                with suppress(OSError, ValueError):
                    # Whoever has redirected it since will put the stand-in back, which still works.
                    if os.path.sameopenfile(number, route.stand_in.fileno()):
                        os.dup2(original.fileno(), number)
        while self._undoings:
            self._undoings.pop()()

    def _close_routes(self) -> None:
        routes, self._routes = self._routes, []
        for route in routes:
            for file in (route.source, route.stand_in, *route.originals.values()):
                close_private(file)

    def _on_broken(self, number: int) -> None:
        for route in self._routes[number : number + 1]:
            close_private(route.source)

    def _on_death(self) -> None:
        """Threads of this process pass on what is left, and what workers go on to print."""
        if not self.is_active:
            return
        for route in self._routes:
            with suppress(OSError, ValueError):
                source, destination = route.ends
                channel = Channel(os.dup(source), destination and os.dup(destination))
                channel.refuse_once_broken()
                start_thread(channel.run, "output")
                channel.catch_up(_PATIENCE)
        self.end()
        warn('rllog: the run goes on without capture="output", as its helper process was ended.')


def _private(descriptor: int, mode: str) -> FileIO:
    private_files.add(file := FileIO(descriptor, mode))
    return file


def _fill_closed_descriptors() -> None:
    """Or one of ours would get the number of a closed standard stream, and be taken for it."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
