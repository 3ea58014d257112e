"""What has to hold on every system, and what macOS's manual pages call for."""

import io
import logging
import pickle
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    ROOT,
    WINDOWS,
    both_scalars,
    contents,
    csv_scalars,
    needs_posix,
    python,
    read_json,
    script,
    wait_until,
)

import rllog
from rllog._delivery.workers import codec
from rllog._delivery.workers.link import Link
from rllog._delivery.workers.listener import Listener
from rllog._inputs import calls
from rllog._store.claim import Claim, is_held, lock_state
from rllog._support import files
from rllog.training import setup_logging

POINT = codec.encode(calls.scalar("a", 1.0, None, 0.0))

PADDING = "." * 5000  # A text this long gets a file.


def link_to(run, confirm=False):
    """A worker's connection, without the cost of a process."""
    pickle.dumps(run)
    return Link(run._role.address, confirm, run.log_dir)


def test_a_live_run_reads_as_running_and_can_be_copied():
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_scalar("a", 1.0)
        run.flush()
        source = "import rllog; print(rllog.read_run('logs/run').status)"
        assert python("-c", source).stdout == "running\n"
        shutil.copytree("logs", "copy")
    assert rllog.read_run("copy/run").status == "killed"


def test_shared_claims_admit_each_other_and_nobody_else():
    folder = Path("run")
    assert lock_state(folder) is False
    one, other = Claim(folder, shared=True), Claim(folder, shared=True)
    assert lock_state(folder) is True
    with pytest.raises(RuntimeError, match="is held by"):
        Claim(folder)
    with pytest.raises(RuntimeError, match="is held by"), one.alone():
        pass
    other.release()
    assert is_held(folder)
    with one.alone(), pytest.raises(RuntimeError, match="is held by"):
        Claim(folder, shared=True)
    Claim(folder, shared=True).release()
    one.release()
    assert lock_state(folder) is False


def test_a_file_system_without_locks_is_written_to_and_says_that_it_can_not_tell(monkeypatch):
    monkeypatch.setattr(files, "take_lock", lambda *_, **__: None)
    with rllog.set_adapter("csv", "run") as run:
        run.log_scalar("a", 1.0)
        assert (lock_state(run.log_dir), is_held(run.log_dir)) == (None, False)
    assert csv_scalars(run.log_dir) == {"a": [(0, 1)]}


@needs_posix("flock")
def test_the_lock_is_the_flock_that_the_first_release_takes():
    import fcntl

    with rllog.set_adapter("csv", "run") as run:
        theirs = open(run.log_dir / ".lock", "a+b")  # noqa: SIM115
        with pytest.raises(BlockingIOError):
            fcntl.flock(theirs, fcntl.LOCK_EX | fcntl.LOCK_NB)
    with theirs:
        fcntl.flock(theirs, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(RuntimeError, match="is held by"):
            rllog.set_adapter("csv", "run", resume=True)


def test_two_processes_append_to_one_folder_without_a_torn_row():
    source = """
        import multiprocessing, rllog
        def work(name, start):
            with rllog.SummaryWriter("run") as writer:
                start.wait()
                for step in range(3000):
                    writer.add_scalar(name, step, step)
                    step % 20 or writer.flush()
        if __name__ == "__main__":
            rllog.SummaryWriter("run").close()
            start = multiprocessing.Barrier(2)
            [multiprocessing.Process(target=work, args=(name, start)).start() for name in "ab"]
            [worker.join() for worker in multiprocessing.active_children()]
    """
    assert python(script(source)).stderr == ""
    assert both_scalars("run") == {name: [(s, s) for s in range(3000)] for name in "ab"}


def test_more_workers_than_windows_can_wait_on():
    with rllog.set_adapter("csv", "run") as run:
        links = [link_to(run) for _ in range(140)]
        assert all(link.send(POINT, 1) for link in links * 2)
        assert links[-1].send(POINT, 1)
        wait_until(lambda: len(csv_scalars(run.log_dir).get("a", ())) == 281)
        links[-1].send(POINT, 1)
        links[-1].flush(None)
        assert len(csv_scalars(run.log_dir)["a"]) == 282


def test_a_flush_takes_in_a_record_that_is_larger_than_a_connection_holds():
    with rllog.set_adapter("csv", "run") as run:
        link = link_to(run)
        link.send(codec.encode(calls.series("a", np.ones(200_000), None, 0.0)), 200_000)
        run.flush()
        assert len(csv_scalars(run.log_dir)["a"]) == 200_000


@pytest.fixture
def late_sends_succeed(monkeypatch):
    """As on macOS, and on Windows."""
    monkeypatch.setattr("rllog._delivery.workers.link.report_at_exit", lambda: [0])
    if not WINDOWS:
        monkeypatch.setattr("rllog._delivery.workers.sockets._SHUTDOWN_KEEPS_DATA", False)


@pytest.mark.parametrize("then", ["send", "flush", "end"])
def test_a_send_just_after_the_owners_last_read_is_counted(late_sends_succeed, warned, then):
    taken, links = [], []

    def deliver(draft):
        taken.append(draft._count)
        assert links[0].send(3 * POINT, 3)

    listener = Listener(deliver, print)
    listener.listen()
    links.append(Link(listener.address, False, Path()))
    links[0].send(2 * POINT, 2)
    listener.close()
    listener.release()
    assert (taken, warned) == ([2], [])
    if then == "end":
        links.clear()
        assert len(warned) == 1
        assert "3 records of process" in warned[0]
    else:
        links[0].send(POINT, 1) if then == "send" else links[0].flush(None)
        assert links[0]._lost == [4 if then == "send" else 3]


def test_closing_under_a_flood_accounts_for_every_record(late_sends_succeed):
    def flood(link):
        while link.send(POINT, 1):
            calls_made[link] += 1
        calls_made[link] += 1

    with rllog.set_adapter("csv", "run") as run:
        calls_made = {link_to(run): 0 for _ in range(4)}
        threads = [threading.Thread(target=flood, args=(link,)) for link in calls_made]
        [thread.start() for thread in threads]
        wait_until(lambda: min(calls_made.values()) > 100)
    [thread.join() for thread in threads]
    lost = sum(link._lost[0] for link in calls_made)
    assert len(csv_scalars(run.log_dir)["a"]) + lost == sum(calls_made.values())


@needs_posix("Unix sockets")
def test_workers_connect_from_a_temp_folder_too_deep_for_a_socket(monkeypatch):
    (deep := Path("d" * 100).absolute()).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(deep))
    with rllog.set_adapter("csv", "run") as run:
        assert link_to(run).send(POINT, 1)
        assert len(run._role.address.encode()) < 104
    assert csv_scalars(run.log_dir) == {"a": [(0, 1)]}


@needs_posix("Unix sockets")
def test_a_worker_that_macos_refuses_for_a_full_queue_tries_again(monkeypatch):
    from rllog._delivery.workers import sockets

    refusals, real = [ConnectionRefusedError()] * 3, sockets._connect_once

    def connect(address):
        if refusals:
            raise refusals.pop()
        return real(address)

    monkeypatch.setattr(sockets, "_connect_once", connect)
    with rllog.set_adapter("csv", "run") as run:
        assert link_to(run).send(POINT, 1)
    assert csv_scalars(run.log_dir) == {"a": [(0, 1)]}


@needs_posix("fcntl")
@pytest.mark.parametrize(
    ("lacking", "expected"), [((), [85, 51]), ((85, 51), [85, 51, "fsync", 51, "fsync"])]
)
def test_macos_is_asked_to_flush_the_drives_cache(monkeypatch, lacking, expected):
    asked = []

    def fcntl(file, command):
        asked.append(command)
        if command in lacking:
            raise OSError

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr("fcntl.fcntl", fcntl)
        patch.setattr("os.fsync", lambda _: asked.append("fsync"))
        files.write_json(Path("file"), {})
        files.sync(Path("file"))
    assert asked == expected


def test_names_that_differ_only_in_case_stay_apart():
    for name in ("ppo", "PPO"):
        with rllog.set_adapter("tensorboard", name) as run:
            for series in ("loss", "Loss"):
                run.log_scalar(series, len(name + series))
                run.log_text(series, name + series + PADDING, 0)
        assert both_scalars(run.log_dir) == {"loss": [(0, 7)], "Loss": [(0, 7)]}
        texts = contents(run.log_dir / "media").values()
        assert sorted(texts) == [f"{name}{one}{PADDING}".encode() for one in ("Loss", "loss")]
    assert len(rllog.read_runs("logs")) == 2


def test_any_series_name_gives_a_file_that_every_system_takes():
    names = ["CON", "nul.txt", "a:b", 'c<>"|?*', "..\\..\\up", "dot.", "space ", "é" * 200]
    with rllog.set_adapter("tensorboard", "run") as run:
        for name in names:
            run.log_text(name, PADDING)
    made = [path.name for path in (run.log_dir / "media").iterdir()]
    assert len(made) == len({name.lower() for name in made}) == len(names)
    assert all(name.isascii() and name.replace(".", "").replace("_", "").isalnum() for name in made)


def test_the_files_have_the_same_bytes_on_every_system():
    with rllog.set_adapter("csv", "run") as run:
        run.log_hparams({"名": "é"})
        run.log_scalar("報酬", 1.0)
        run.log_text("note", "one\ntwo" + PADDING)
        run.log_text("short", "one\ntwo")
        run.log_histogram("h", [1, 2])
    assert not any(b"\r" in data for data in contents(run.log_dir).values())
    assert "報酬".encode() in (run.log_dir / "scalars.csv").read_bytes()
    assert b",media/note_0_" in (run.log_dir / "media.csv").read_bytes()


def resume_and_rewind(folder):
    """Cuts off the last steps, logs again, and gives the series before and after."""
    before = csv_scalars(folder)
    with rllog.set_adapter("tensorboard", "any", resume=folder) as run:
        run.rewind(5)
        run.log_scalar("new", 1.0, 6)
    kept = {name: [p for p in points if p[0] <= 5] for name, points in before.items()}
    assert kept != before
    assert csv_scalars(folder) == {**{k: v for k, v in kept.items() if v}, "new": [(6, 1)]}
    assert list(Path(folder, "abandoned").rglob("media/*"))
    assert rllog.read_run(folder).status == "finished"


@pytest.mark.parametrize("made", ["released/killed", "written_on_windows"])
def test_a_killed_run_from_either_system_resumes(made, warned):
    shutil.copytree(ROOT / "tests" / made, "run")
    assert rllog.read_run("run").hparams
    resume_and_rewind("run")
    assert warned == []


def test_a_run_resumes_after_git_on_windows_and_tar_on_macos_have_copied_it(warned):
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_hparams({"lr": 1})
        run.log_series("a", range(10))
        run.log_text("note", PADDING, 9)
        run.log_text("short", "text", 5)
    for path, data in contents(run.log_dir).items():
        if path.suffix in (".csv", ".json"):
            path.write_bytes(data.replace(b"\n", b"\r\n"))
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7" + bytes(200))
    attributes = {path: path.read_bytes() for path in run.log_dir.rglob("._*")}
    assert rllog.read_run(run.log_dir).hparams == {"lr": 1}
    resume_and_rewind(run.log_dir)
    assert read_json(run.log_dir)["earlier"][0]["hparams"] == {"lr": 1}
    assert {path: path.read_bytes() for path in attributes} == attributes
    assert warned and all("abandoned" in text for text in warned)  # The originals are kept there.


@pytest.mark.parametrize("is_terminal", [False, True])
def test_the_console_adapter_loses_no_line_where_it_is_not_utf8(is_terminal, monkeypatch, warned):
    class Stream(io.TextIOWrapper):
        def isatty(self):
            return is_terminal

    monkeypatch.setattr(sys, "stdout", Stream(io.BytesIO(), "cp1252"))
    monkeypatch.setattr(logging.getLogger("rllog.console"), "hasHandlers", bool)
    with rllog.set_adapter("console", "run", total_steps=2) as run:
        run.log_hparams({"名": "é"})
        run.log_scalar("報", 0.25, 1)
    shown = sys.stdout.buffer.getvalue()
    assert all(part in shown for part in (b"\\u540d: \xe9", b"\\u5831", b"0.25"))
    assert warned == []


def test_text_logging_loses_no_line_to_a_console_that_is_not_utf8(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    logger = setup_logging("log.txt", name="narrow")
    logger.info("é 報")
    for handler in logger.handlers[:]:
        logger.removeHandler(handler)
        handler.close()
    logger.setLevel(logging.NOTSET)
    assert b"\xe9 \\u5831" in sys.stdout.buffer.getvalue()
    assert "é 報" in Path("log.txt").read_text("utf-8")
