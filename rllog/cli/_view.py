"""`rllog view`: starting the live page, or writing a snapshot of it."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from .._support.nested import printable
from ._flags import Step, Where
from ._terminal import exit_on_sigterm, track

if TYPE_CHECKING:
    from .._view.viewer import Viewer

_TOKEN_VARIABLE = "RLLOG_VIEW_TOKEN"
_LOOPBACK = "127.0.0.1"


def view(
    folder: Annotated[str, Argument(metavar="DIR", help="A run, or a folder with runs below it.")],
    port: Annotated[
        int | None,
        Option(min=0, max=65535, help="The port. By default the first free one from 7007."),
    ] = None,
    host: Annotated[
        str, Option(help="The address to listen on. Others than loopback are not encrypted.")
    ] = _LOOPBACK,
    by: Annotated[
        list[str] | None,
        Option(
            metavar="KEY",
            help="Group the runs by this hparam, or by a pattern over their names. By default, "
            "each setting's seeds are a group. Repeatable.",
        ),
    ] = None,
    task: Annotated[
        list[str] | None,
        Option(metavar="KEY", help="Draw a panel for each value of this. By default, of env."),
    ] = None,
    where: Where = None,
    step: Step = None,
    no_browser: Annotated[
        bool, Option("--no-browser", help="Only print the URL, and open no browser.")
    ] = False,
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="FOLDER", help="Write a snapshot that opens with no server."
        ),
    ] = None,
) -> None:
    """Show runs on a live page in the browser.

    It has every metric with a band over seeds, a table of the runs, a ranking of their settings,
    and their videos side by side.
    """
    # NumPy would start a spinning thread for each of a login node's cores, and has no use for them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(50_000)  # Points are in arrays, and searching for cycles slows the start.
    import secrets

    from .._reading.overview.keys import parse_condition
    from .._view.grouping import Choice
    from .._view.page import package_folder
    from .._view.viewer import Viewer

    for package in ("bokeh", "werkzeug"):
        package_folder(package)
    for condition in where or ():
        parse_condition(condition)
    choice = Choice(tuple(where or ()), tuple(by or ()), tuple(task) if task else None)
    token = secrets.token_hex(24)
    if output:
        from .._disk.layout import absolute
        from .._view.snapshot import PAGE, write_snapshot

        with closing(Viewer(folder, step, choice, token, _tell)) as viewer:
            write_snapshot(viewer, absolute(output), track)
        print(printable(f"Wrote {output / PAGE}"))
    else:
        token = _own_token() or token
        with closing(Viewer(folder, step, choice, token, _tell)) as viewer:
            _serve(viewer, token, host, port, not no_browser and _has_a_screen())


def _own_token() -> str:
    token = os.environ.get(_TOKEN_VARIABLE, "")
    if token and not (len(token) >= 16 and token.isascii() and token.isalnum()):
        raise ValueError(f"{_TOKEN_VARIABLE} must be at least 16 letters and digits.")
    return token


def _serve(viewer: "Viewer", token: str, host: str, port: int | None, opens_browser: bool) -> None:
    import socket
    from contextlib import nullcontext

    from .._view.server import HOSTS_VARIABLE, Application, listen

    proxies = os.environ.get(HOSTS_VARIABLE, "").replace(",", " ").split()
    name = socket.gethostname() if host in ("", "0.0.0.0", "::") else host
    server = listen(Application(viewer, token, [name, *proxies]), host, port)
    # What follows the # is sent to no server, and so is in no proxy's log.
    url = f"http://{f'[{name}]' if ':' in name else name}:{server.port}/#token={token}"
    print(printable(f"Viewing {viewer.location} at"), url, sep="\n\n    ", end="\n\n")
    if host == _LOOPBACK and "SSH_CONNECTION" in os.environ:
        tunnel = f"ssh -N -L {server.port}:{host}:{server.port} {socket.gethostname()}"
        print(f"From your own machine, first run: {tunnel}")
    print("Ctrl-C stops it.", flush=True)
    exit_on_sigterm()
    with _opened_in_browser(url) if opens_browser else nullcontext(), suppress(KeyboardInterrupt):
        server.serve_forever()


def _has_a_screen() -> bool:
    """Without one, `webbrowser` would start a text browser in the user's terminal."""
    if sys.platform in ("win32", "darwin"):
        return "SSH_CONNECTION" not in os.environ
    return any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


@contextmanager
def _opened_in_browser(url: str) -> Iterator[None]:
    """Open a private file that leads to the URL. Every user can read a browser's arguments."""
    import html
    import tempfile
    import threading
    import webbrowser

    with tempfile.TemporaryDirectory(prefix="rllog-view-") as folder:
        page = Path(folder, "open.html")
        page.write_text(f'<meta http-equiv="refresh" content="0;url={html.escape(url)}">', "utf-8")
        threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()
        yield


def _tell(infos: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """What `rllog show` prints of one run or of two: sections, whose lines are styled pieces."""
    from rich.console import Console

    from ._show import whole_story

    console = Console()
    return [
        {
            "title": printable(section.title),
            "lines": [
                [(piece.text, str(piece.style or "")) for piece in line.render(console)]
                for line in ([section.header] if section.header else []) + section.lines
            ],
        }
        for section in whole_story(*infos)
        if section.lines
    ]
