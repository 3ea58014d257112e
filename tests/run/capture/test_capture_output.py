import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import needs_posix, python, read_output, script, wait_until
from hypothesis import given, settings
from hypothesis import strategies as st

import rllog
from rllog._config.secrets import Masker
from rllog._run.capture import check_capture
from rllog._run.capture.copier import server, transcript
from rllog._run.capture.copier.transcript import LONGEST_LINE

posix = needs_posix("fork, POSIX signals or pseudo-terminals")
OPENING = """
import ctypes, os, signal, subprocess, sys, time, rllog
run = rllog.set_adapter("csv", "run", capture="output")
"""


@pytest.fixture(autouse=True)
def usual_buffering(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


def job(source):
    return script(OPENING + textwrap.dedent(source))


def start(source, **options):
    return subprocess.Popen([sys.executable, job(source)], **options)


def kept(name="run"):
    return "".join(map(read_output, Path("logs", name).glob("attempts/*")))


def full_pipe():
    """Filled with empty lines. How much else a pipe takes depends on the size of each write."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with suppress(BlockingIOError):
        while True:
            os.write(writing, b"\n")
    os.set_blocking(writing, True)
    return reading, writing


def rendered(*chunks, secrets=()):
    path = Path("attempts/1/output.log").absolute()
    log = transcript.Transcript(path, Masker(secrets), print)
    for chunk in chunks:
        log.add(0, chunk)
        log.flush(30)
    log.flush(30, close=True)
    return path.read_bytes().decode()


def test_what_capture_takes():
    assert check_capture("all") == check_capture(["diff", "all"]) == {"output", "diff", "system"}
    assert check_capture(("diff", "output")) == {"diff", "output"}
    assert check_capture(None) == check_capture([]) == set()
    with pytest.raises(ValueError, match="Did you mean 'output'"):
        rllog.set_adapter("csv", "run", capture="outptu")
    with pytest.raises(TypeError, match='Pass "output"'):
        rllog.set_adapter("csv", "run", capture=True)
    assert not Path("logs").exists()


def test_without_capture_nothing_of_it_is_imported():
    source = "import sys, rllog; rllog.set_adapter('csv', 'run').close(); print(*sys.modules)"
    assert not re.findall(r"rllog\._run\.capture\.\w+|psutil|pynvml", python("-c", source).stdout)


def test_each_stream_is_shown_where_it_was_and_kept_while_the_run_is_open():
    result = python(
        script("""
        import os, subprocess, sys, rllog
        print("before")
        with rllog.set_adapter("csv", "run", capture="output"):
            print("python")
            os.write(1, b"descriptor\\n")
            subprocess.run([sys.executable, "-c", "print('child')"])
            print("error", file=sys.stderr)
        print("after")
        """)
    )
    assert result.stdout.split() == ["before", "python", "descriptor", "child", "after"]
    assert result.stderr == "error\n"
    assert sorted(kept().split()) == ["child", "descriptor", "error", "python"]


def test_streams_that_share_a_file_stay_in_order():
    source = """
        for number in range(3000):
            print(number, file=[sys.stdout, sys.stderr][number % 2])
        run.close()
        print(3000)
    """
    with open("job.out", "wb") as file:
        assert start(source, stdout=file, stderr=file).wait() == 0
    assert Path("job.out").read_text().split() == [*map(str, range(3001))]
    assert kept().split() == [*map(str, range(3000))]


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_stream_that_goes_to_a_file_can_be_reconfigured_and_wrapped(unbuffered, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    source = """
        import io
        sys.stderr.reconfigure(encoding="utf-8")
        sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8")
        print("wrapped", end="")
        run.close()
        assert sys.stdout.tell() == len("wrapped")
    """
    with open("job.out", "wb") as file:
        assert start(source, stdout=file, stderr=file).wait() == 0, Path("job.out").read_text()
    assert Path("job.out").read_text() == kept() == "wrapped"


@pytest.mark.parametrize(
    "death",
    [
        "os._exit(3)",
        pytest.param("ctypes.string_at(0)", marks=posix),
        pytest.param("os.killpg(0, signal.SIGKILL)", marks=posix),
        pytest.param("os.killpg(0, signal.SIGTERM); time.sleep(60)", marks=posix),
    ],
)
def test_last_words_are_shown_and_kept(death):
    source = f"""
        print("from Python")
        if os.name == "posix":
            import resource
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.CDLL(None).printf(b"from C\\n")
        os.write(2, b"last words")
        {death}
    """
    result = subprocess.run(
        [sys.executable, job(source)], capture_output=True, text=True, start_new_session=True
    )
    assert result.returncode != 0
    assert result.stdout == "from Python\n" + "from C\n" * (os.name == "posix")
    assert result.stderr.startswith("last words")
    assert all(words in kept() for words in [*result.stdout.splitlines(), "last words"])


@posix
def test_a_c_call_may_print_much_while_it_holds_the_gil():
    source = """
        text = b"".join(b"line %099d\\n" % number for number in range(80_000))
        ctypes.PyDLL(None).write(1, text, len(text))
    """
    assert python(job(source), timeout=100).stdout.count("\n") == 80_000
    assert kept().startswith(f"line {0:099}\n") and kept().endswith("079999\n")
    assert transcript.GAP in kept() and len(kept()) <= transcript.MAX_BYTES
    assert all(re.fullmatch(r"line \d{99}|\[rllog: .*", line) for line in kept().splitlines())


@posix
def test_a_terminal_is_still_one_with_its_size_colours_debugger_and_help(monkeypatch):
    import fcntl
    import pty
    import termios

    monkeypatch.delenv("PAGER", raising=False)
    monkeypatch.setenv("MANPAGER", "less")
    monkeypatch.setenv("TERM", "xterm")
    source = """
        print(sys.stdout.isatty(), os.isatty(2), os.get_terminal_size(2).columns)
        print("\\x1b[31mred\\x1b[0m")
        while os.get_terminal_size(1).columns != 61:
            time.sleep(0.02)
        breakpoint()
        help(dict)
        run.close()
        print(os.environ.get("PAGER"), os.environ["MANPAGER"])
    """
    ours, theirs = pty.openpty()

    def resize(columns):
        fcntl.ioctl(ours, termios.TIOCSWINSZ, bytes([24, 0, columns, 0, 0, 0, 0, 0]))

    resize(97)
    shown, replies = b"", {b"red": lambda: resize(61)}
    replies[b"(Pdb) "] = lambda: os.write(ours, b"p 6 * 7\nc\n")
    with start(source, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                shown += chunk
                for cue in [cue for cue in replies if cue in shown]:
                    replies.pop(cue)()
    os.close(ours)
    assert process.returncode == 0
    assert shown.startswith(b"True True 97\r\n\x1b[31mred\x1b[0m\r\n") and b"42\r\n" in shown
    assert kept().startswith("True True 97\nred\n") and "class dict(object)" in kept()
    assert shown.endswith(b"None less\r\n")


def test_a_closed_pipe_ends_the_program_as_it_does_without_capture():
    source = "while True: print('more')"
    with start(source, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "more\n"
        process.stdout.close()
        assert re.search("BrokenPipeError|OSError", process.stderr.read())


@posix
def test_a_reader_that_stalls_holds_up_neither_sigterm_nor_the_file_and_misses_nothing():
    source = "for number in range(10**9): os.write(1, b'%d\\n' % number)"
    reading, writing = full_pipe()
    with start(source, stdout=writing) as process, open(reading) as reader:
        os.close(writing)
        # That much is taken in, and then the program has to wait.
        wait_until(lambda: len(kept()) >= server._CHUNK_BYTES)
        process.terminate()
        assert process.wait(20) == -signal.SIGTERM
        shown = reader.read().split()
    assert shown == [*map(str, range(len(shown)))]
    assert kept().split() == shown


def test_runs_that_overlap_or_follow_each_other_keep_their_own_part():
    source = """
        print(1)
        second = rllog.set_adapter("csv", "second", capture="output")
        print(2)
        run.close()
        print(3)
        second.close()
        print(4)
        with rllog.set_adapter("csv", "third", capture="output"):
            print(5)
    """
    assert python(job(source)).stdout.split() == list("12345")
    assert [kept(name) for name in ("run", "second", "third")] == ["1\n2\n", "2\n3\n", "5\n"]


@posix
def test_a_forked_worker_prints_on_after_the_run_and_can_capture_its_own():
    source = """
        import warnings
        warnings.filterwarnings("ignore", ".*use of fork")  # Python 3.12 would print it.
        reading, writing = os.pipe()
        if os.fork() == 0:
            os.close(writing)
            os.read(reading, 1)
            with rllog.set_adapter("csv", "worker", capture="output"):
                print("late")
            os._exit(0)
        print("early")
        run.close()
    """
    assert python(job(source)).stdout == "early\nlate\n"
    assert (kept(), kept("worker")) == ("early\n", "late\n")


@posix
def test_closing_leaves_no_descriptor_thread_or_child_behind():
    source = """
        import threading
        def state():
            time.sleep(0.2)
            return len(os.listdir("/dev/fd")), threading.active_count()
        run.close()
        before = state()
        for number in range(3):
            rllog.set_adapter("csv", "again", capture="output").close()
        while any(now > then for now, then in zip(state(), before)):
            pass
        try:
            os.wait()
        except ChildProcessError:
            print(sys.stdout.line_buffering)
    """
    assert python(job(source), timeout=100).stdout == "False\n"


@pytest.mark.skipif(sys.platform != "linux", reason="finds the copier in /proc")
def test_training_and_its_output_survive_the_copier(monkeypatch):
    source = """
        worker = subprocess.Popen([sys.executable, "-c", "print(input())"], stdin=subprocess.PIPE)
        print(os.readlink("/proc/self/fd/1"))
        input()
        for number in range(50_000):
            print(number)
        worker.communicate(b"worker")
        time.sleep(0.5)
    """
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with start(source, text=True, **pipes) as process:
        stand_in = process.stdout.readline().strip()
        for link in Path("/proc").glob("[0-9]*/fd/*"):
            with suppress(OSError):
                folder = link.parent.parent
                if os.readlink(link) == stand_in and b"copier" in (folder / "cmdline").read_bytes():
                    os.kill(int(folder.name), signal.SIGKILL)
        time.sleep(0.2)
        shown, errors = process.communicate("\n")
    assert process.returncode == 0
    assert sorted(shown.replace("worker\n", "").split()) == sorted(map(str, range(50_000)))
    assert "worker" in shown and errors.count("its helper process was ended") == 1


def test_a_copier_that_cannot_start_costs_one_warning():
    source = """
        import sys, rllog
        sys._base_executable = "no-such-python"
        with rllog.set_adapter("csv", "run", capture="output") as run:
            print("shown")
            run.log_scalar("a", 1.0)
    """
    result = python(script(source))
    assert result.stdout == "shown\n" and result.stderr.count('without capture="output"') == 1
    assert rllog.read_run("logs/run").scalars("a").values.tolist() == [1.0]


def test_a_file_that_cannot_be_written_costs_one_warning_and_is_written_later():
    source = """
        from pathlib import Path
        log = Path(run.log_dir, "attempts/1/output.log")
        print("first")
        while not (log.exists() and log.stat().st_size):
            time.sleep(0.02)
        time.sleep(0.1)
        log.unlink()
        log.mkdir()
        print("second")
        input()
        log.rmdir()
        print("third")
    """
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with start(source, text=True, **pipes) as process:
        assert "output can't be kept" in process.stderr.readline()
        shown, errors = process.communicate("\n")
    assert (shown.split(), errors) == (["first", "second", "third"], "")
    assert kept().startswith("first\nsecond\n") and kept().endswith("third\n")


def test_secrets_are_masked_in_the_file_even_if_they_are_learnt_last(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "from-the-environment")
    source = """
        print("from-the-config from-the-environment from-dotenv ftp://me:hunter2@host password=abc")
        print("filler\\n" * 200, "from-the-config", sep="")
        time.sleep(0.3)
        os.environ["HF_TOKEN"] = "from-dotenv"
        run.log_hparams({"db": {"password": "from-the-config"}})
        run.close()
    """
    assert "from-the-config from-the-environment" in python(job(source)).stdout
    assert kept().startswith("*** *** *** ftp://me:***@host password=***\n")
    assert kept().endswith("filler\n***\n")


@pytest.mark.parametrize(
    "sent, stays",
    [
        ("".join(f"\r{n}%" for n in range(101)) + "\ndone\n", "100%\ndone\n"),
        ("a\r\nb\r\n", "a\nb\n"),
        ("last words\r", "last words"),
        ("\rone 1\n\rtwo 1\x1b[A\rone 2\n\rtwo 2\x1b[A\n\n", "one 2\ntwo 2\n"),
        ("top\na 1\nb 1\r\x1b[2K\x1b[1A\x1b[2Ka 2\nb 2\n", "top\na 2\nb 2\n"),
        ("a\nb\nc\n\x1b[2F\x1b[Jd\n", "a\nd\n"),
        ("spin |\b/\b-\n", "spin -\n"),
        ("\x1b[1;31mred\x1b(B\x1b[m \x1b]8;;http://a\x1b\\link\x1b]8;;\x07\x07\0\n", "red link\n"),
    ],
)
def test_only_what_stays_on_a_terminal_is_kept(sent, stays):
    assert rendered(sent.encode()) == stays
    assert rendered(*(bytes([byte]) for byte in sent.encode()[:60]), sent.encode()[60:]) == stays


PIECES = ["word", "é✓", "\n", "\r", "\x1b[A", "\x1b[2K", "\x1b[32m", "top-secret", "\n" * 70]


@settings(max_examples=30)
@given(st.lists(st.sampled_from(PIECES), max_size=20), st.integers(0, 300), st.integers(0, 300))
def test_where_chunks_end_makes_no_difference(pieces, one, other):
    sent, (first, second) = "".join(pieces).encode(), sorted((one, other))
    parts = sent[:first], sent[first:second], sent[second:]
    whole = rendered(sent, secrets=["top-secret"])
    assert "secret" not in whole
    if "\x1b[A" not in pieces or sent.count(b"\n") < 70:
        assert rendered(*parts, secrets=["top-secret"]) == whole


def test_long_lines_and_keys_of_several_lines_are_masked():
    key = "first-line-of-a-key\nsecond-line-of-it"
    line = "x" * (LONGEST_LINE // 4 - 9) + "first-line-of-a-key" + "y" * 10**6
    text = rendered(f"{key}\n{line} end\n".encode(), secrets=[key])
    assert text.startswith("***\n***\nxxx") and text.endswith("yyy end\n")
    assert "first" not in text and len(text) < LONGEST_LINE


def test_tokens_in_urls_and_headers_are_masked():
    lines = "GET https://host/a?token={0}&b=1\nsent 'Bearer {0}'\nwhy? no reason\n"
    assert rendered(lines.format("k3y" * 7).encode()) == lines.format("***")


def test_a_flood_that_outruns_the_disk_does_not_push_out_the_beginning():
    log = transcript.Transcript(Path("attempts/1/output.log"), Masker(), print)
    with log._changed:  # Its thread gets no turn.
        for number in range(200):
            log.add(1, b"%d %s\n" % (number, b"." * 997) * 60)
    log.flush(None, close=True)
    text = Path("attempts/1/output.log").read_text()
    assert text.startswith("0 .") and text.endswith(f"199 {'.' * 997}\n")
    assert text.count(transcript.GAP) == 1


def test_the_file_stays_bounded_and_keeps_both_ends():
    chunks = [b"".join(b"%d %d %s\n" % (c, n, b"." * 990) for n in range(1000)) for c in range(9)]
    text = rendered(*chunks)
    assert text.startswith("0 0 .") and text.endswith(f"8 999 {'.' * 990}\n")
    assert text.count(transcript.GAP) == 1 and 2 * 1024**2 < len(text) <= transcript.MAX_BYTES
