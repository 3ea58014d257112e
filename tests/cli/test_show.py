"""`rllog show` in a real terminal."""

import os
import re
import shutil
import sys
from pathlib import Path

import pexpect
import pyte
import pytest
from helpers import ROOT, python, script

import rllog
from rllog._store.attempts import CRASH

pytestmark = pytest.mark.extra

JOB = """
    import contextlib, functools, sys, rllog

    @contextlib.contextmanager
    def through_a_library():
        yield

    @through_a_library()
    @through_a_library()
    def update():
        raise RuntimeError("out of memory " * 8 + "at last")

    run = rllog.set_adapter("tensorboard", "ppo", resume=True, capture="output")
    run.log_hparams({"lr": 0.5, "more": {f"key{number}": "値" * number for number in range(90)}})
    run.log_metrics({"train/return": 123.5, **{f"a/{'long' * n}": n for n in range(40)}}, 7)
    for number in range(500):
        print(f"line {number} [red]" + "x" * 200)
    sys.stdout.flush()
    update()
"""


def screen_of(arguments, columns, rows):
    """The terminal's lines, none of which may have scrolled away."""
    command = ["-c", "from rllog.cli import main; main()", "show", *arguments]
    env = {**os.environ}  # Without the LINES and COLUMNS that readline sets behind its back.
    child = pexpect.spawn(sys.executable, command, env=env, dimensions=(rows, columns), timeout=120)
    screen = pyte.HistoryScreen(columns, rows)
    pyte.ByteStream(screen).feed(child.read())
    assert child.wait() == 0
    assert not screen.history.top
    return "\n".join(line.rstrip() for line in screen.display)


def test_a_long_story_fits_one_screen_and_keeps_what_matters():
    for _ in range(5):
        with rllog.set_adapter("csv", "ppo", resume=True):
            pass
    python(script(JOB), status=1)
    with rllog.set_adapter("csv", "other") as other:
        other.log_hparams({"lr": 0.25})
    for size in ((120, 40), (80, 24)):
        text = screen_of(["logs/ppo"], *size)
        for words in ("(3 earlier ones)", "failed: RuntimeError", "at last", "lr=0.5", "123.5"):
            assert words in text
        assert "line 499 [red]xxx" in text
        assert "line 400" not in text
    rows = [line.split() for line in screen_of(["logs/ppo", "logs/other"], 80, 24).splitlines()]
    assert ["lr", "0.5", "0.25"] in rows
    assert ["train/return", "123.5", "-"] in rows


def test_a_run_of_the_release_and_its_next_attempt():
    shutil.copytree(ROOT / "tests/released/killed", "logs/run")
    text = screen_of(["logs/run"], 80, 24)
    assert all(words in text for words in ("without a word", "python train.py", "lr=0.001"))
    rllog.set_adapter("csv", "run", resume=True).close()
    first, second = rllog.read_run("logs/run").info["attempts"]
    assert (first["status"], first["packages"]) == ("killed", None)
    assert (second["status"], Path(second["folder"]).name) == ("finished", "2")


ARGUMENTS = [
    *("Question:\nAnswer:\n", "a\tb", "\r\x1b[31m\x7f1", "", "  two  spaces ", "\n'\n", "=ls"),
    *('it\'s "$HOME" `pwd` !! \\n *', "[red]:smile:", "値é\xa0\u200b\u202e", "long " * 60),
    os.fsdecode(b"caf\xe9\\\xff"),
]


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_run_again_runs_the_very_same_arguments(encoding):
    source = """
        import os, sys, rllog
        rllog.set_adapter("csv", "run", log_dir="../logs").close()
        print(ascii([os.getcwd(), *sys.argv]))
    """
    os.mkdir(folder := "a\tfolder's")
    script(source, f"{folder}/train.py")
    first = python("train.py", *ARGUMENTS, cwd=folder).stdout
    command = ["-c", "from rllog.cli import main; main()", "show", "logs/run"]
    env = {**os.environ, "PYTHONIOENCODING": encoding, "NO_COLOR": "1", "TERM": "xterm"}
    narrow = pexpect.spawn(sys.executable, command, env=env, dimensions=(10, 30), timeout=120)
    shown = python(*command, env=env).stdout, re.sub("\x1b.*?m|\r", "", narrow.read().decode())
    (line,) = {re.search("Run again (.*)", text)[1] for text in shown}
    assert line.isprintable()
    assert python("-c", line, executable="bash").stdout == first
    assert python("-c", rllog.read_run("logs/run").info["rerun"], executable="sh").stdout == first


DUMP = """\
Fatal Python error: Segmentation fault

{}

Current thread's C stack trace (most recent call first):
  Binary file "/venv/bin/python", at _Py_DumpStack+0x4a [0x5609798fa397]

Extension modules: numpy._core._multiarray_umath (total: 1)
"""
PUMP = 'Thread 0x00007f3cb0a956c0 [pump] (most recent call first):\n  File "pump.py", line 1 in run'
MAIN = ' (most recent call first):\n  File "train.py", line 4 in update'


@pytest.mark.parametrize(
    "stacks",
    [
        f"{PUMP}\n\nCurrent thread 0x00007f3cb0ec0740 [python]{MAIN}",
        f"{PUMP}\n\nThread 0x00007f3cb0ec0740 [python]{MAIN}",
        f"<Cannot show all threads while the GIL is disabled>\nStack{MAIN}",
    ],
    ids=["in the main thread", "in a thread of C code", "without the GIL"],
)
def test_a_segfault_on_python_3_14_shows_the_python_line(stacks):
    source = "import os, rllog; run = rllog.set_adapter('csv', 'run'); os._exit(0)"
    python("-c", source)
    Path(rllog.read_run("logs/run").info["folder"], CRASH).write_text(DUMP.format(stacks))
    text = screen_of(["logs/run"], 80, 24)
    assert "line 4 in update" in text
    assert "Binary file" not in text
    assert ("a thread of C code" in text) == ("\n\nThread" in stacks)


def test_the_last_of_steps_that_count_from_0_is_100_percent():
    with rllog.set_adapter("csv", "run", total_steps=1000) as run:
        run.log_scalar("a", 1, 999)
    assert "step 999 of 1,000 (100%)" in python("-m", "rllog", "show", "logs/run").stdout
