"""`rllog show`: one run's story, or how two runs differ."""

import os
import re
import shlex
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from rich.text import Text

from .._bucket import places
from .._bucket.copies import url_to_read
from .._disk.layout import holds_run
from .._reading.finding import existing_path, find_runs
from .._reading.info import run_info
from .._reading.names import by_interest
from .._reading.text import byte_size, duration
from .._store.attempts import CRASH, DIFF_FILE
from .._store.format import Status
from .._support.messages import percent_done, plural, progress_of
from .._support.nested import as_text, flatten
from ._screen import LABEL_WIDTH, Screen, Section, aligned, facts, plain, status_text
from ._terminal import packed

Info = dict[str, Any]
"""Of a run or of one attempt, as `run_info` gives it."""
_ATTEMPTS_ON_SCREEN = 4
_MESSAGE_ROWS = 4
_STATISTICS = ("last", "recent", "lowest", "highest")
_CHAINED = "\nDuring handling of the above exception, another exception occurred:\n"
_LIBRARIES = r'[^"\n]*[/\\](?:site-packages|dist-packages|lib/python3[.\d]+)[/\\]'
_UP_TO_PACKAGE = re.compile(rf'(?<=File "){_LIBRARIES}')
_FRAMES_BETWEEN_OWN = re.compile(
    rf'^(?:  File "(?={_LIBRARIES}).*\n(?:    .*\n)*){{2,}}(?=  File "(?!{_LIBRARIES}))',
    re.MULTILINE,
)
_PYTHON_STACK = re.compile(r"^(?:Thread 0x|Current thread 0x|Stack \()", re.MULTILINE)
"""Not "Current thread's C stack trace", which Python adds from 3.14 on."""
_REWINDS_ON_SCREEN, _CHECKPOINTS_ON_SCREEN, _NOTES_ON_SCREEN = 3, 2, 2
_ABSENT = "-"
_DIFF_STYLES = {"+": "green", "-": "red"}


def show(run: Path, other: Path | None = None) -> None:
    screen = Screen()
    if other is None:
        screen.print(_story(_info(run), screen))
    else:
        screen.print(_difference(_info(run), _info(other), screen))


def whole_story(info: Info, other: Info | None = None) -> list[Section]:
    """What `show` would print into a pipe, for the viewer's page."""
    screen = Screen()
    screen.width = None
    return _story(info, screen) if other is None else _difference(info, other, screen)


def _info(path: Path) -> Info:
    is_in_bucket = url_to_read(path)
    place = (
        existing_path(path, None)
        if is_in_bucket
        else Path(os.path.abspath(os.path.expanduser(path)))
    )
    found = find_runs(place) if place.is_dir() and not holds_run(place) else []
    if found and place not in found:
        names = ", ".join(places.shown(path / folder.relative_to(place)) for folder in found[:5])
        raise FileNotFoundError(
            f"{places.shown(path)} is not a run. Name one of the runs below it: {names}. "
            f"`rllog ls {places.shown(path)}` lists them all."
        )
    return run_info(place)


def _story(info: Info, screen: Screen) -> list[Section]:
    attempts = info["attempts"]
    # After a requeue, why the attempt before ended is still of interest.
    failures = [pair for pair in enumerate(attempts, 1) if pair[1]["traceback"]]
    if screen.width:
        failures = [] if info["status"] == Status.FINISHED else failures[-1:]
    return [
        Section([_headline(info, screen.width)], wraps=True),
        Section(_remarks(info, screen), wraps=True),
        Section(facts("Attempts", _attempts(attempts, screen))),
        Section([*facts("Ended", _silent_end(info)), *_origin(info, screen)], wraps=True),
        Section(facts("Rewinds", _rewinds(info, screen)), wraps=True),
        Section(facts("Saved", _checkpoints(info, screen)), wraps=True),
        Section(facts("Backends", _backends(info)), wraps=True),
        *(_traceback(attempt, number, len(attempts), screen) for number, attempt in failures),
        Section(_output(info, screen), "Output", keep_end=True, weight=2),
        Section(packed(_config(info), screen.width or 0), "Config"),
        _metrics(info, screen),
    ]


def _headline(info: Info, width: int | None) -> Text:
    words = [plain(info["name"], "bold"), status_text(info["status"])]
    if (step := info["step"]) is not None:
        total = info["total_steps"]
        share = f" of {total:,} ({percent_done(progress_of(step, total))})" if total else ""
        words.append(plain(f"step {step:,}{share}"))
    if last := _seconds(info["last_record"]):
        words.append(plain(f"last record {duration(max(time.time() - last, 0))} ago"))
    if width and last and Text("  ").join(words).cell_len > width:
        words[-1] = plain(words[-1].plain.removeprefix("last record "))
    return Text("  ").join(words)


def _remarks(info: Info, screen: Screen) -> list[Text]:
    notes = list(map(plain, info["notes"]))
    if screen.width:
        hidden = len(notes[:-_NOTES_ON_SCREEN])
        notes = [plain(f"({hidden} earlier ones)")] * bool(hidden) + notes[hidden:]
        for note in notes:
            note.truncate(2 * screen.width - LABEL_WIDTH, overflow="ellipsis")
    parent = info["parent"]
    return [
        *facts("Tags", filter(None, [", ".join(info["tags"])])),
        *facts("Notes", notes),
        *facts(
            "Fork of",
            [f"{_near(parent['path'], os.getcwd())} at step {parent['step']:,}"] if parent else [],
        ),
    ]


def _checkpoints(info: Info, screen: Screen) -> list[str]:
    def described(one: Info) -> str:
        has_score = one["score"] is not None and (one["best"] or not screen.width)
        words = ["best"] * one["best"] + ([f"score {one['score']:.5g}"] if has_score else [])
        return f"{one['step']:,}" + f" ({', '.join(words)})" * bool(words)

    if not (saved := info["checkpoints"]):
        return []
    head = f"{plural(len(saved), 'checkpoint')}, {byte_size(sum(one['bytes'] for one in saved))}"
    if not screen.width:
        return [head, *(f"step {described(one)}" for one in saved)]
    shown = [one for one in saved if one["best"] or one in saved[-_CHECKPOINTS_ON_SCREEN:]]
    more = f"; {len(saved) - len(shown):,} more" * (len(shown) < len(saved))
    return [f"{head}: step {'; '.join(map(described, shown))}{more}"]


def _code_version(attempt: Info) -> str:
    if not attempt["git_commit"]:
        return "no git commit is known"
    changes = {True: " with uncommitted changes", False: ", no changes", None: ""}
    return f"commit {str(attempt['git_commit'])[:10]}{changes[attempt['git_dirty']]}"


def _attempts(attempts: list[Info], screen: Screen) -> list[Text | str]:
    if not attempts:
        return ["not known: it has no run.json that rllog can read"]
    rows = [_attempt(number, attempt) for number, attempt in enumerate(attempts, 1)]
    width = screen.width and screen.width - LABEL_WIDTH
    if width and len(rows) > _ATTEMPTS_ON_SCREEN:
        hidden = len(rows) - _ATTEMPTS_ON_SCREEN + 1
        return [f"({hidden} earlier ones)", *aligned(rows[hidden:], width)]
    return [*aligned(rows, width)]


def _attempt(number: int, attempt: Info) -> list[Text | str]:
    status, start = attempt["status"], _seconds(attempt["start"])
    end = (
        time.time()
        if status == Status.RUNNING
        else _seconds(attempt["end"] or attempt["last_seen"])
    )
    lasted = duration(max(end - start, 0)) if start and end else ""
    why = attempt["cause"] or attempt["error"]
    return [
        str(number),
        _local(start),
        f"{lasted}+" if lasted and status == Status.KILLED and not why else lasted,
        " ".join(filter(None, (attempt["host"], attempt["job_id"] and f"#{attempt['job_id']}"))),
        Text.assemble(
            status_text(status),
            plain(f": {why}" if why else ""),
            " (a visit)" if attempt["visit"] else "",
        ),
    ]


def _rewinds(info: Info, screen: Screen) -> list[str]:
    def whereabouts(folder: str) -> str:
        return (
            f"now in {_near(folder, info['path'])}"
            if _on_disk(folder).is_dir()
            else "since deleted"
        )

    lines = [
        f"{_local(_seconds(one['time']))}  {plural(one['records'], 'record')} from step "
        f"{one['step']:,} on, {whereabouts(one['folder'])}".lstrip()
        for one in info["rewinds"]
    ]
    hidden = len(lines) - _REWINDS_ON_SCREEN + 1
    return [f"({hidden} earlier ones)", *lines[hidden:]] if screen.width and hidden > 1 else lines


def _silent_end(info: Info) -> list[str]:
    if info["status"] == Status.EXITED:
        return ["with the run still open, so whether it went well is not known"]
    if info["status"] != Status.KILLED or info["error"]:
        return []
    signs = [_seconds(info[key]) or 0 for key in ("start", "last_seen", "last_record")]
    was_watched = info["folder"] and (_on_disk(info["folder"]) / CRASH).exists()
    crash = "" if was_watched else "a crash, "
    lines = [
        f"without a word, some time after {_local(max(signs), '%Y-%m-%d %H:%M:%S')}",
        f"as by SIGKILL, {crash}a memory or time limit, or a lost machine",
    ]
    if info["scheduler"] == "Slurm":
        lines.append(f"Slurm may know more: sacct -j {info['job_id']}")
    return lines


def _origin(info: Info, screen: Screen) -> list[Text]:
    if not info["attempts"] or info["status"] == Status.FORKED:
        return facts("Path", [info["path"]])
    code = _code_version(info)
    if info["diff"]:
        code += f", in {_near(os.path.join(info['folder'], DIFF_FILE), info['path'])}"
    versions = ", ".join(f"{name} {one}" for name, one in (info["versions"] or {}).items())
    lines = facts("Code", [code])
    if versions:
        lines += facts("Versions", [versions])
        if screen.width:
            lines[-1].truncate(screen.width, overflow="ellipsis")
    if info["hydra"]:
        lines += facts("Hydra", [_near(info["hydra"]["output_dir"], os.getcwd())])
    if info["rerun"]:
        lines += facts("Run again", [screen.command(info["rerun"])])
    return lines


def _backends(info: Info) -> list[str]:
    whole, lines, refusals, named = [], [], [], set()
    for backend in info["backends"]:
        named.add(name := backend["adapter"] or "a backend of the script's own")
        lacks, refused = backend["lacks"], backend["refused"]
        if lacks:
            lines.append(
                f"{name} lacks {'up to ' * (not backend['exact'])}{plural(lacks, 'record')}"
            )
        if backend["rewinds"]:
            lines.append(f"{name} has yet to follow {plural(backend['rewinds'], 'rewind')}")
        if refused != 0:
            records = plural(refused, "record") if refused else "some records"
            refusals.append(f"{name} refused {records}")
        elif not (lacks or backend["rewinds"]):
            whole.append(name)
    if lines and info["status"] != Status.RUNNING:
        lines.append(f"to send them: rllog sync {shlex.quote(_near(info['path'], os.getcwd()))}")
    lines += refusals
    for name, count in (info["lost"] or {}).items():
        if name not in named:
            lines.append(f"{name} did not get {plural(count, 'record')}")
    return [f"up to date: {', '.join(whole)}", *lines] if whole else lines


def _traceback(attempt: Info, number: int, count: int, screen: Screen) -> Section:
    text, is_crash = attempt["traceback"].rstrip("\n"), attempt["status"] == Status.KILLED
    title = "Traceback" if number == count else f"Traceback of attempt {number}"
    if is_crash:
        text = _crashed_thread_first(text)
    if not screen.width:
        return Section([plain(line) for line in text.split("\n")], title)
    if is_crash:
        text = text.partition("\n\n")[0]
    elif attempt["error"] == "SystemExit":  # As when Hydra has caught the real one, and exits.
        text = text.rpartition(_CHAINED)[0].rstrip("\n") or text
    text = _UP_TO_PACKAGE.sub("", _FRAMES_BETWEEN_OWN.sub(_summary_of_frames, text))
    text = text.replace(f'File "{attempt["cwd"]}{os.sep}', 'File "')
    lines = [plain(line) for line in text.split("\n") if line.strip(" ^~")]
    for line in lines:
        line.truncate(_MESSAGE_ROWS * screen.width, overflow="ellipsis")
    return Section(lines, title, keep_end=not is_crash, weight=4, wraps=True)


def _crashed_thread_first(dump: str) -> str:
    """faulthandler lists the newest thread first, and so rllog's own before the main one."""
    blocks = dump.split("\n\n")
    threads = [one for one in blocks[::-1] if _PYTHON_STACK.search(one)]
    threads.sort(key=lambda one: one.startswith("Thread"))
    if threads and threads[0].startswith("Thread"):
        threads[0] = f"It crashed in a thread of C code. The main thread was here:\n{threads[0]}"
    others = (one for one in blocks if not _PYTHON_STACK.search(one))
    return "\n\n".join([*threads, *others])


def _output(info: Info, screen: Screen) -> list[Text]:
    # Python has printed the traceback too, which would crowd out what led up to it.
    shown = set((info["traceback"] or "").splitlines()) - {""} if screen.width else set()
    text = "\n".join(line for line in (info["output"] or "").split("\n") if line not in shown)
    return [plain(line) for line in text.rstrip().split("\n")] if text.strip() else []


def _summary_of_frames(frames: re.Match[str]) -> str:
    """One line for the calls by which a library, such as Hydra, gets to the user's code."""
    places = re.findall(r'^  File "([\w-]+)', _UP_TO_PACKAGE.sub("", frames[0]), re.MULTILINE)
    return f"  ({len(places)} calls in {', '.join(dict.fromkeys(places))})\n"


def _config(info: Info) -> list[Text]:
    def is_loggers(item: tuple[str, Any]) -> bool:
        return isinstance(item[1], dict) and item[1].get("_target_") == "rllog.set_adapter"

    # Hydra puts the logger's own options first, where they would crowd out the experiment's.
    flat = info["choices"] | flatten(dict(sorted(info["hparams"].items(), key=is_loggers)))
    return [plain(f"{key}=", "dim") + plain(as_text(value)) for key, value in flat.items()]


def _metrics(info: Info, screen: Screen) -> Section:
    rows = [["", *_STATISTICS, "best at", "step"]]
    for name in by_interest([info["metrics"]]):
        metric = info["metrics"][name]
        steps = ("" if metric[key] is None else f"{metric[key]:,}" for key in ("best_step", "step"))
        rows.append([name, *(f"{metric[key]:.5g}" for key in _STATISTICS), *steps])
    return screen.table("Metrics", rows, right_from=1, weight=2)


def _on_disk(path: str) -> Path:
    """Where a path in a run's `info` was read."""
    return (
        places.local_path(url, places.Area.COPY) if (url := places.typed_url(path)) else Path(path)
    )


def _near(path: str, folder: str) -> str:
    return path.removeprefix(folder + os.sep)


def _seconds(moment: str | None) -> float | None:
    with suppress(TypeError, ValueError):
        return datetime.fromisoformat(moment or "").timestamp()
    return None


def _local(seconds: float | None, form: str = "%b %d %H:%M") -> str:
    return time.strftime(form, time.localtime(seconds)) if seconds else ""


def _difference(a: Info, b: Info, screen: Screen) -> list[Section]:
    if a["name"] == b["name"]:
        a, b = {**a, "name": a["path"]}, {**b, "name": b["path"]}
    return [
        Section(
            [_lettered_headline("A", a, screen), _lettered_headline("B", b, screen)], wraps=True
        ),
        _differences("Config", "key", _flat_config(a), _flat_config(b), screen),
        Section(_code_difference(a, b), "Code", weight=3),
        _packages(a, b, screen),
        _last_values(a, b, screen),
    ]


def _flat_config(info: Info) -> dict[str, Any]:
    return {**info["choices"], **flatten(info["hparams"])}


def _lettered_headline(letter: str, info: Info, screen: Screen) -> Text:
    return Text.assemble(f"{letter}: ", _headline(info, screen.width and screen.width - 3))


def _differences(
    title: str, noun: str, a: Mapping[str, Any], b: Mapping[str, Any], screen: Screen
) -> Section:
    keys = list({**a, **b})
    rows = [[key, *cells] for key in keys if (cells := _differing(key, a, b))]
    if not rows:
        return Section(
            [plain(f"the same, in {plural(len(keys), noun)}" if keys else "none")], title
        )
    title = f"{title}: {len(rows):,} of {len(keys):,} differ"
    return screen.table(title, [["", "A", "B"], *rows], weight=3)


def _differing(key: str, a: Mapping[str, Any], b: Mapping[str, Any]) -> list[str]:
    """The two values as text, unless they are the same."""
    cells = [as_text(side[key]) if key in side else _ABSENT for side in (a, b)]
    if key not in a or key not in b:
        return cells
    if isinstance(a[key], str) != isinstance(b[key], str):  # The text "1" is not the number.
        return [repr(a[key]), repr(b[key])] if cells[0] == cells[1] else cells
    return [] if cells[0] == cells[1] or a[key] == b[key] else cells


def _code_difference(a: Info, b: Info) -> list[Text]:
    commits = a["git_commit"], b["git_commit"]
    lines = [plain(f"A: {_code_version(a)}"), plain(f"B: {_code_version(b)}")]
    if _code_version(a) == _code_version(b):
        lines = [plain(f"both: {_code_version(a)}")]
    if all(commits) and commits[0] != commits[1]:
        lines.append(plain(f"to see the difference: git diff {commits[0][:10]} {commits[1][:10]}"))
    if unknown := [name for name, one in zip("AB", (a, b)) if one["git_dirty"] and not one["diff"]]:
        lines.append(plain(f'the changes of {" and ".join(unknown)} were not kept: capture="diff"'))
    return lines + _changes(a["diff"], b["diff"])


def _changes(a: str | None, b: str | None) -> list[Text]:
    """The uncommitted lines that only one of two patches has, file by file."""
    if a == b:
        return [plain("the uncommitted changes are the same")] if a else []
    files_a, files_b = _changed_lines(a or ""), _changed_lines(b or "")
    lines = []
    for file in {**files_a, **files_b}:
        in_a, in_b = files_a.get(file, []), files_b.get(file, [])
        for letter, own, other in (("A", in_a, in_b), ("B", in_b, in_a)):
            if extra := _without(own, other):
                lines.append(plain(f"{file}, only in {letter}:", "bold"))
                lines += [plain(line, _DIFF_STYLES.get(line[0], "")) for line in extra]
    return lines or [plain("their diff.patch files change the same lines, but are not the same")]


def _changed_lines(patch: str) -> dict[str, list[str]]:
    files: dict[str, list[str]] = {}
    for section in f"\n{patch}".split("\ndiff --git ")[1:]:
        head, _, hunks = section.partition("\n@@")
        names, *notes = head.split("\n")
        changed = [line for line in hunks.split("\n")[1:] if line.startswith(("+", "-"))]
        # A binary or a renamed file has only notes.
        files[names.rpartition(" b/")[2]] = changed or [*filter(None, notes)]
    return files


def _without(lines: list[str], others: list[str]) -> list[str]:
    unmatched, kept = Counter(others), []
    for line in lines:
        unmatched[line] -= 1
        if unmatched[line] < 0:
            kept.append(line)
    return kept


def _packages(a: Info, b: Info, screen: Screen) -> Section:
    if a["packages"] and b["packages"]:
        sides = [
            {"python": (one["versions"] or {}).get("python"), **one["packages"]} for one in (a, b)
        ]
        return _differences("Packages", "package", sides[0], sides[1], screen)
    if a["versions"] and b["versions"]:  # All that an older run has.
        return _differences("Main packages", "package", a["versions"], b["versions"], screen)
    unknown = " and ".join(name for name, one in zip("AB", (a, b)) if not one["versions"])
    return Section([plain(f"not known for {unknown}")], "Packages")


def _last_values(a: Info, b: Info, screen: Screen) -> Section:
    sides = a["metrics"], b["metrics"]
    rows = [
        [name, *(f"{side[name]['last']:.5g}" if name in side else _ABSENT for side in sides)]
        for name in by_interest(sides)
    ]
    return screen.table("Last values", [["", "A", "B"], *rows], right_from=1)
