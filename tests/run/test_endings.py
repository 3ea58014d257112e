"""What is stored of how an attempt started and ended, and what `rllog show` makes of it."""

import io
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest
from helpers import (
    KILLED,
    FourMethods,
    contents,
    needs_fork,
    needs_posix,
    python,
    read_json,
    script,
    wait_until,
)

import rllog
from rllog._support.latch import Latch
from rllog.cli import _show

JOB = """
    import faulthandler, os, signal, sys, time, rllog

    def update(how):
        if how == "exception":
            raise MemoryError("no room for the " + "buffer of " + "hunter" + "-two")
        if how == "segfault":
            faulthandler._sigsegv()
        os.kill(os.getpid(), int(how))
        time.sleep(60)

    run = rllog.set_adapter("tensorboard", "run", resume=True, total_steps=400)
    run.log_hparams({"lr": 0.25, "api_key": "hunter" + "-two"})
    run.log_scalar("return", 7.5, 100)
    run.flush()
    update(sys.argv[1])
"""
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


def show(*runs):
    with redirect_stdout(io.StringIO()) as printed:
        _show.show(*map(Path, runs))
    return printed.getvalue()


def info(folder="logs/run"):
    return rllog.read_run(folder).info


def git(*arguments):
    who = ("-c", "user.name=a", "-c", "user.email=a@example.org")
    return subprocess.check_output(["git", *who, *arguments], text=True).strip()


@needs_posix("such signals")
def test_show_says_what_can_be_known_of_each_way_to_die():
    endings = [
        ("exception", 1, "failed: MemoryError", "MemoryError: no room for the buffer of ***"),
        ("segfault", -signal.SIGSEGV, "killed: Segmentation fault", "line 8 in update"),
        ("15", -15, "failed: SIGTERM", "Stack at the signal"),
        ("9", KILLED, "  killed\n", "as by SIGKILL, a memory or time limit"),
    ]
    for number, (how, status, summary, detail) in enumerate(endings, 1):
        python(script(JOB), how, status=status, env={**os.environ, "SLURM_JOB_ID": f"7{number}"})
        text = show("logs/run")
        for words in (summary, detail, f"#7{number}", "step 100 of 400 (25%)", "lr=0.25", "7.5"):
            assert words in text
        assert f"script.py {how}\n" in text
        assert "up to date: tensorboard" in text
    assert "sacct -j 74" in text
    assert [(one["status"], one["error"]) for one in info()["attempts"]] == [
        ("failed", "MemoryError"),
        ("killed", "Segmentation fault"),
        ("failed", "SIGTERM"),
        ("killed", None),
    ]
    first, _, terminated, killed = (one["traceback"] for one in info()["attempts"])
    assert ", in update\n" in first
    assert terminated.splitlines()[-2].endswith(", in update")
    assert killed is None
    assert b"hunter-two" not in b"".join(contents("logs").values())
    assert [run.name for run in rllog.read_runs("logs")] == ["run"]
    json.dumps(info())


def test_the_traceback_of_a_run_that_was_closed_in_a_finally_has_every_frame():
    source = """
        import rllog
        def main():
            run = rllog.set_adapter("csv", "run")
            try:
                {}["missing"]
            finally:
                run.close()
        main()
    """
    printed = python(script(source), status=1).stderr
    lines = [line for line in printed.splitlines() if line.startswith(("  File", "KeyError"))]
    assert len(lines) == 3
    assert all(line in info()["traceback"] for line in lines)


def test_every_kind_of_known_secret_is_masked_in_a_traceback(monkeypatch):
    class Private(FourMethods):
        def __init__(self, exp_name, log_dir, password):
            super().__init__(exp_name, log_dir)

    monkeypatch.setenv("SOME_TOKEN", "from-environment")
    monkeypatch.setattr("sys.argv", ["train.py", "--api-key", "from-command"])
    message = "from-environment from-command from-option pw4x from-later https://me:in-url@host"
    options = {Private: {"password": "from-option"}}
    with pytest.raises(ValueError), rllog.set_adapter(options, "run") as run:
        run.log_hparams({"password": "pw4x"})
        raise ValueError(message)
    with rllog.set_adapter("csv", "run", resume=True) as run:
        run.log_hparams({"secret": "from-later"})
    traceback = info()["attempts"][0]["traceback"]
    assert traceback.endswith("ValueError: *** *** *** *** *** https://me:***@host\n")


def test_a_huge_or_unprintable_exception_is_stored_and_shown_harmlessly():
    class Mute(Exception):
        def __str__(self):
            raise RuntimeError

    for error in (Mute(), ValueError("\x1b[2J[bold]\ud800" + "x" * 10**6 + "the end")):
        with pytest.raises(type(error)), rllog.set_adapter("csv", "run", resume=True):
            raise error
    mute, huge = (one["traceback"] for one in info()["attempts"])
    assert "Mute" in mute
    assert len(huge) < 70_000
    assert huge.endswith("the end\n")
    assert "\\x1b[2J[bold]" in show("logs/run")


@needs_posix("SIGSEGV to die of")
@pytest.mark.parametrize("when", ["before", "meanwhile"])
def test_the_users_own_faulthandler_is_left_as_it_is(when):
    source = """
        import faulthandler, sys, rllog
        own = open("own.txt", "w")
        rllog.set_adapter("csv", "first").close()
        assert not faulthandler.is_enabled()
        if sys.argv[1] == "before":
            faulthandler.enable(own)
        with rllog.set_adapter("csv", "run"):
            if sys.argv[1] == "meanwhile":
                faulthandler.enable(own)
        rllog.set_adapter("csv", "last")
        faulthandler._sigsegv()
    """
    python(script(source), when, status=-signal.SIGSEGV)
    assert "Segmentation fault" in Path("own.txt").read_text()
    assert not list(Path("logs").rglob("crash.txt"))
    assert "a crash" in show("logs/last")


@needs_posix("SIGSEGV to handle")
def test_a_handler_for_segfaults_that_is_installed_during_a_run_outlives_it():
    source = """
        import os, signal, rllog
        with rllog.set_adapter("csv", "run"):
            signal.signal(signal.SIGSEGV, lambda *_: print("handled"))
        with rllog.set_adapter("csv", "run"):
            os.kill(os.getpid(), signal.SIGSEGV)
    """
    assert python(script(source)).stdout == "handled\n"


@needs_fork
def test_a_crash_is_noted_in_each_open_run_and_a_workers_in_none():
    source = """
        import faulthandler, os, rllog
        closed, *others = (rllog.set_adapter("csv", name) for name in ("closed", "a", "b"))
        closed.close()
        if not (child := os.fork()):
            faulthandler._sigsegv()
        assert os.wait()[0] == child
        os.abort()
    """
    python(script(source), status=-signal.SIGABRT)
    assert [info(f"logs/{name}")["error"] for name in ("closed", "a", "b")] == [
        *(None, "Aborted", "Aborted")
    ]
    assert "Segmentation" not in info("logs/a")["traceback"]


@pytest.mark.parametrize(
    ("variables", "job"),
    [
        ({}, (None, None)),
        ({"JOB_ID": "5"}, (None, None)),
        ({"SLURM_JOB_ID": "9"}, ("Slurm", "9")),
        (
            {"SLURM_JOB_ID": "9", "SLURM_ARRAY_JOB_ID": "5", "SLURM_ARRAY_TASK_ID": "4"},
            ("Slurm", "5_4"),
        ),
        ({"PBS_JOBID": "5[0].head"}, ("PBS", "5[0].head")),
        ({"LSB_JOBID": "5", "LSB_JOBINDEX": "0"}, ("LSF", "5")),
        ({"SGE_ROOT": "/sge", "JOB_ID": "5", "SGE_TASK_ID": "undefined"}, ("Grid Engine", "5")),
    ],
)
def test_the_schedulers_job_id(variables, job, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    rllog.set_adapter("csv", "run", total_steps=5).close()
    stored = read_json("logs/run")
    assert (stored["scheduler"], stored["job_id"]) == job
    assert (stored["total_steps"], stored["cwd"]) == (5, os.getcwd())


@needs_posix("shell for the command")
@pytest.mark.parametrize("start", [["app/train.py"], ["-m", "app.train"]])
def test_the_command_to_run_it_again_does(start):
    os.mkdir("app")
    source = """
        import os, sys, rllog
        if not sys.argv[0].startswith("/"):
            os.chdir("app")
        with rllog.set_adapter("csv", "run", log_dir=sys.argv[1]) as run:
            run.log_hparams({"arguments": sys.argv[2:]})
    """
    script(source, "app/train.py")
    python(*start, Path("logs").absolute(), "two words", "$HOME")
    subprocess.run(info()["rerun"], shell=True, check=True, cwd="/")
    assert info("logs/run_2")["hparams"] == {"arguments": ["two words", "$HOME"]}
    assert shlex.quote(sys.executable) in info()["rerun"]


@needs_git
def test_the_commit_and_changes_are_those_of_each_run_and_git_takes_no_lock(monkeypatch):
    monkeypatch.setattr("rllog._store.provenance.COMMIT_PATIENCE", 30)
    monkeypatch.setattr("__main__.__file__", None, raising=False)
    git("init", "-q")
    code = Path("code.py")

    def state():
        with rllog.set_adapter("csv", "run") as run:
            # Stored without a flush or a close, which a killed run never gets to.
            wait_until(lambda: read_json(run.log_dir)["git_dirty"] is not None)
        return read_json(run.log_dir)["git_commit"], read_json(run.log_dir)["git_dirty"]

    for text in "ab":
        code.write_text(text)
        git("add", "code.py")
        git("commit", "-qm", text)
        os.utime(code, (1, 1))  # A plain `git status` would now write the index anew.
        index = Path(".git/index").stat()
        assert state() == (git("rev-parse", "HEAD"), False)
        assert Path(".git/index").stat().st_ino == index.st_ino
    code.write_text("changed")
    monkeypatch.setattr("rllog._store.provenance._FRESH_FOR", 0)
    assert state() == (git("rev-parse", "HEAD"), True)
    assert "with uncommitted changes" in show("logs/run_3")
    assert f"git diff {git('rev-parse', 'HEAD~')[:10]} " in show("logs/run", "logs/run_2")


@needs_git
def test_two_runs_differ_in_their_uncommitted_changes(monkeypatch):
    monkeypatch.setattr("__main__.__file__", None, raising=False)
    git("init", "-q")
    Path("code.py").write_text("lr = 0\n")
    git("add", "code.py")
    git("commit", "-qm", "first")
    for lr in (1, 2):
        Path("code.py").write_text(f"lr = {lr}\nin_both = True\n")
        with rllog.set_adapter("csv", "run", capture="diff") as run:
            wait_until((run.log_dir / "attempts/1/diff.patch").exists)
    text = show("logs/run", "logs/run_2")
    assert "code.py, only in A:\n+lr = 1\ncode.py, only in B:\n+lr = 2\n" in text
    assert "in_both" not in text


def test_a_git_that_hangs_holds_up_neither_opening_nor_closing(monkeypatch):
    gate, calls = Latch(), []

    def slow_git(command, **keywords):
        calls.append(command)
        return gate.result() if "status" in command else b"/repo/.git\nabc123\n"

    monkeypatch.setattr("subprocess.check_output", slow_git)
    monkeypatch.setattr("rllog._store.attempts._FACTS_PATIENCE", 0.25)
    monkeypatch.setattr("__main__.__file__", None, raising=False)
    try:
        for _ in range(3):
            rllog.set_adapter("csv", "run").close()
        assert (info()["git_commit"], info()["git_dirty"]) == ("abc123", None)
        assert len(calls) == 2
    finally:
        gate.run(lambda: b"")


def test_two_runs_differ_in_config_and_in_a_package_that_was_upgraded_between_them(monkeypatch):
    for version, config in (("1.0", {"lr": 1, "old": 0}), ("2.0", {"lr": "1"})):
        (folder := Path(f"site{version}/Some_Env-{version}.dist-info")).mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: Some_Env\nVersion: {version}\n")
        monkeypatch.syspath_prepend(f"site{version}")
        with rllog.set_adapter("csv", "run") as run:
            run.log_hparams({**config, "same": 3})
            run.log_scalar("return", float(version) + 0.5)
    assert info()["packages"]["numpy"] == sys.modules["numpy"].__version__
    rows = [line.split() for line in show("logs/run", "logs/run_2").splitlines()]
    for row in ("lr 1 '1'", "old 0 -", "some-env 1.0 2.0", "return 1.5 2.5"):
        assert row.split() in rows
    assert not [row for row in rows if row[0] in ("same", "numpy")]


def test_show_counts_what_a_backend_lacks_and_changes_no_file():
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_scalar("a", 1)
    with rllog.set_adapter("csv", "run", resume=True) as run:
        run.log_series("a", range(5000))
    before = contents("logs")
    assert "tensorboard lacks 5,000 records\n" in show("logs/run")
    assert f"rllog sync {shlex.quote(str(Path('logs/run')))}" in show("logs/run")
    assert contents("logs") == before


def test_show_of_another_tools_run_and_of_what_is_no_run():
    Path("theirs").mkdir()
    Path("theirs/progress.csv").write_text("step,reward\n1,5\n20,3\n")
    Path("theirs/config.json").write_text('{"lr": 0.5}')
    for path in ("theirs", "theirs/progress.csv"):
        assert "unknown  step 20\n" in show(path)
        assert info(path)["metrics"]["reward"]["highest"] == 5
    rllog.set_adapter("csv", "run").close()
    assert "lr=0.5" in show("theirs")
    assert "not known for A" in show("theirs", "logs/run")
    with pytest.raises(FileNotFoundError, match="does not exist"):
        show("missing")
    with pytest.raises(FileNotFoundError, match=r"Name one of the runs below it: logs.run"):
        show("logs")


def test_writers_that_share_a_folder_each_have_their_own_attempt():
    first, second = rllog.SummaryWriter("run"), rllog.SummaryWriter("run")
    second.close()
    first.close()  # It writes run.json last, and knows nothing of the second.
    with pytest.raises(KeyError), rllog.SummaryWriter("run"):
        raise KeyError
    assert [path.parent.name for path in Path("run").rglob("traceback.txt")] == ["3"]
    assert "KeyError" in info("run")["traceback"]


def test_capture_is_the_runs_and_a_plugins_own_goes_among_its_options():
    class Camera(FourMethods):
        def __init__(self, exp_name, log_dir, capture="nothing"):
            super().__init__(exp_name, log_dir, capture)

    for adapter, gets in ((Camera, "nothing"), ({Camera: {"capture": "frames"}}, "frames")):
        with rllog.set_adapter(adapter, "run", capture="diff") as run:
            assert run.adapters["Camera"].colour == gets
    with pytest.raises(ValueError, match="Did you mean 'output'"):
        rllog.from_config({"adapter": "csv", "exp_name": "other", "capture": ["outputs"]})
    assert not Path("logs/other").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="it starts a thread through glibc")
@pytest.mark.parametrize(
    ("crash", "first_line"),
    [
        ("ctypes.string_at(0)", "Current thread"),
        ("ctypes.CDLL(None).pthread_create(bytes(8), None, ctypes.c_void_p(8), None)", "It crash"),
    ],
)
def test_the_thread_that_matters_comes_first_after_a_crash(crash, first_line):
    source = f"""
        import ctypes, time, rllog
        rllog.set_adapter("csv", "run").flush(); time.sleep(1)  # A thread that ends spoils a dump.
        {crash}; time.sleep(60)
    """
    python(script(source), status=-signal.SIGSEGV)
    first = show("logs/run").partition("Traceback")[2].partition("\n")[2].partition("\n\n")[0]
    assert first.startswith(first_line)
    assert 'script.py", line 4' in first


def test_credentials_in_an_http_error_are_masked():
    key = "k3y" * 7
    forms = "https://{}@host/x", "/a?b=1&token={}&c=2", "?X-Amz-Signature={}", "'Bearer {}'"
    kept = "ssh://git@host Bearer token missing, at ?page=2"
    with pytest.raises(OSError, match="401"), rllog.set_adapter("csv", "run"):
        raise OSError(" ".join(["401", *forms, kept]).replace("{}", key))
    assert info()["traceback"].endswith(" ".join([*forms, kept]).replace("{}", "***") + "\n")


@pytest.mark.parametrize("slip", [None, "x", 5, [5], {"a": [1]}])
def test_a_slip_in_run_json_bars_neither_show_nor_a_resume(slip):
    rllog.set_adapter("csv", "run").close()
    stored = read_json("logs/run")
    keys = {*stored, "hparams", "restarts"} - {"format", "start", "id", "name"}
    slips = {**stored, **dict.fromkeys(keys, slip)}
    for earlier in (slip, [slips]):
        edited = {**slips, "status": "running", "note": "mine", "earlier": earlier}
        Path("logs/run/run.json").write_text(json.dumps(edited))
        os.utime("logs/run/run.json", (1, 1))
        assert "Attempts" in show("logs/run")
        with rllog.set_adapter("csv", "run", resume=True) as run:
            run.log_hparams({"api_key": "hunter2-hunter2"})
            run.log_scalar("a", 1)
        assert "finished" in show("logs/run")
        assert (read_json("logs/run")["note"], info()["id"]) == ("mine", stored["id"])


def test_an_exception_that_is_named_like_a_signal_keeps_its_traceback():
    class SIGTERMReceived(Exception):
        pass

    with pytest.raises(SIGTERMReceived), rllog.set_adapter("csv", "run"):
        raise SIGTERMReceived("the node is " + "being drained")
    assert "SIGTERMReceived: the node is being drained" in show("logs/run")
