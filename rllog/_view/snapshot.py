"""Writing the page and its answers into a folder that opens with no server."""

import base64
import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._support.files import replacing
from .._support.messages import message_of, warn
from .page import LIBRARIES, POLICY, page_files
from .question import Question
from .viewer import USERS_ERRORS, Viewer, as_json

PAGE, _FILES, _MARK = "index.html", "snapshot", ".rllog-snapshot"
_ENTRY = '<script type="module" src="static/main.js"></script>'
_METRICS_AT_ONCE = 20
Track = Callable[[list[Any], str], Iterable[Any]]
"""Goes through items, and may show its progress under a description."""


def check_free(folder: Path) -> None:
    """Refuse a folder that holds anything, unless it is an earlier snapshot."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file. Give -o a folder for the snapshot.")
    is_snapshot = (folder / _FILES / _MARK).is_file() and not (folder / _FILES).is_symlink()
    if folder.exists() and any(folder.iterdir()) and not is_snapshot:
        raise FileExistsError(
            f"{folder} is not empty, and no snapshot of rllog view. Choose another folder."
        )


def write_snapshot(viewer: Viewer, folder: Path, track: Track) -> None:
    """Write `PAGE` and one subfolder. An earlier snapshot stays until the new one is whole."""
    check_free(folder)
    sweep = viewer.answer("sweep", Question({}))
    if sweep["error"]:
        raise ValueError(sweep["error"])
    if not sweep["runs"]:
        raise FileNotFoundError(f"There is no run to show in {sweep['location']}.")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        (files := Path(scratch, _FILES)).mkdir()
        (files / _MARK).touch()
        _Writer(viewer, files, track).write(sweep)
        page = _copy_page(files)
        with suppress(FileNotFoundError):
            (folder / _FILES).rename(Path(scratch, "earlier"))
        files.rename(folder / _FILES)
        with replacing(folder / PAGE) as file:
            file.write(page.encode())
    for notice in viewer.answer("sweep", Question({}))["notices"]:
        warn(f"rllog: {notice}")


class _Writer:
    """Writes each answer as a script, since a page that is a file may fetch nothing."""

    def __init__(self, viewer: Viewer, folder: Path, track: Track) -> None:
        self._viewer, self._folder, self._track = viewer, folder, track
        self._files: dict[str, str] = {}
        """For each topic and subject, the script that answers it."""

    def write(self, sweep: dict[str, Any]) -> None:
        # These would tell of runs that were not chosen.
        withheld = {"keys": [], "notices": [], "total": len(sweep["runs"])}
        self._save("sweep", "", {**sweep, **withheld})
        self._ask("table")
        self._ask("gallery")
        if names := [metric["name"] for metric in sweep["metrics"]]:
            self._ask("ranking", metric=names[0])
        for place, name in self._track(list(enumerate(names)), "Drawing"):
            soon = names[place : place + _METRICS_AT_ONCE]
            self._ask("curves", name, metric=name, runs=sweep["runs"], soon=soon)
            self._ask("command", name, metric=name)
        for run in self._track(sweep["runs"], "Copying media"):
            self._write_media(run)
        (self._folder / "answers.js").write_bytes(b"rllogAnswers = %s;" % as_json(self._files))

    def _write_media(self, run: str) -> None:
        media = self._viewer.answer("media", Question({"run": run}))
        for item in (item for series in media["series"] for item in series["items"]):
            if item["form"] == "text":
                self._ask("text", item["id"], id=item["id"])
                continue
            with suppress(FileNotFoundError, PermissionError):  # The page says that it is gone.
                source, known = self._viewer.shelf.open_picture(item["id"])
                with source, open(self._folder / (item["id"] + known.suffix), "wb") as copy:
                    shutil.copyfileobj(source, copy)
                item["file"] = f"{_FILES}/{item['id']}{known.suffix}"
        self._save("media", run, media)

    def _ask(self, topic: str, subject: str = "", **fields: Any) -> None:
        try:
            self._save(topic, subject, self._viewer.answer(topic, Question(fields)))
        except USERS_ERRORS as error:
            self._save(topic, subject, {"refusal": message_of(error)})

    def _save(self, topic: str, subject: str, answer: Any) -> None:
        name = f"{topic}-{len(self._files)}.js"
        self._files[f"{topic}:{subject}"] = f"{_FILES}/{name}"
        (self._folder / name).write_bytes(b"document.currentScript.answer = %s;" % as_json(answer))


def _copy_page(folder: Path) -> str:
    """Copy the page's files, and return its HTML.

    A page that is a file may not import other files as modules, but may import `data:` URLs.
    """
    files, modules = page_files(), {}
    for name, path in files.items():
        if path.suffix == ".js" and name not in LIBRARIES:
            source = path.read_text("utf-8").replace('from "./', 'from "').encode()
            modules[name] = f"data:text/javascript;base64,{base64.b64encode(source).decode()}"
        elif name != PAGE:
            shutil.copyfile(path, folder / name)
    import_map = json.dumps({"imports": modules})
    digest = base64.b64encode(hashlib.sha256(import_map.encode()).digest()).decode()
    policy = f"{POLICY}; script-src 'self' data: 'sha256-{digest}'"
    scripts = (
        f'<script src="{_FILES}/answers.js"></script>\n'
        f'<script type="importmap">{import_map}</script>\n'
        f'<script type="module" src="{modules["main.js"]}"></script>'
    )
    html = (
        files[PAGE].read_text("utf-8").replace(_ENTRY, scripts).replace('"static/', f'"{_FILES}/')
    )
    meta = f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
    return html.replace("<title>", f"{meta}\n<title>")
