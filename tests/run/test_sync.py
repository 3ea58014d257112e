"""`rllog sync`, with a plugin that appends to a file."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import KILLED, both_scalars, contents, python, script, wait_until

import rllog

PLUGIN = """
    import json, os, rllog
    from signals import send_signal

    class Lines(rllog.BatchLogger):
        max_batch = 10

        def __init__(self, exp_name, log_dir, file="sent", token=None):
            super().__init__(exp_name, log_dir)
            self.destination = {"file": file}

        def note(self, *facts):
            with open(self.destination["file"], "a") as file:
                print(json.dumps([self.exp_name, *facts]), file=file)

        def open(self, run):
            self.note("open", run.id)

        def write(self, records):
            for record in records:
                if record.kind == "hparams":
                    self.note("config", record.config)
                    continue
                if os.path.exists("refuse"):
                    raise rllog.Refused("Set the key.", final=True)
                if os.path.exists("interrupt") and record.steps[0] == 50:
                    os.remove("interrupt")
                    send_signal(os.getpid(), 2)
                    raise ConnectionError
                for step in record.steps.tolist():
                    self.note("step", step)

        def finish(self, status):
            self.note("status", status)

    class Four(rllog.Logger):
        def __init__(self, exp_name, log_dir, port=1, login=None):
            super().__init__(exp_name, log_dir)
            self.file = f"server/{port}-{login}"

        def log_scalar(self, name, value, step=None):
            with open(self.file, "a") as file:
                print(step, file=file)

        log_video = log_histogram = log_hparams = log_scalar
"""
COMMAND = ["-c", "import rllog.cli; rllog.cli.main()", "sync", "logs"]


@pytest.fixture(autouse=True)
def plugin(fresh_state, monkeypatch):
    os.makedirs("site/lines-1.dist-info")
    Path("site/lines-1.dist-info/METADATA").write_text("Name: lines\nVersion: 1\n")
    Path("site/lines-1.dist-info/entry_points.txt").write_text(
        "[rllog.adapters]\nlines = lines:Lines\nfour = lines:Four"
    )
    script(PLUGIN, "site/lines.py")
    monkeypatch.syspath_prepend(os.path.abspath("site"))
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("site"), prepend=os.pathsep)


def sync(*arguments, status=0):
    return python(*COMMAND, *arguments, status=status)


def sent(what, run="run", file="sent"):
    lines = map(json.loads, Path(file).read_text().splitlines()) if Path(file).exists() else ()
    return [value for name, kind, value in lines if (name, kind) == (run, what)]


def test_every_run_is_sent_once():
    for name in ("run", "sweep/b"):
        with rllog.set_adapter("csv", name) as run:
            run.log_hparams({"lr": 1})
            run.log_series("a", range(25))
    assert sync("--to", "lines").stdout.splitlines() == [
        "run: sent 26 records to lines.",
        "sweep/b: sent 26 records to lines.",
    ]
    assert sent("step") == sent("step", "sweep/b") == list(range(25))
    assert (sent("config"), sent("status")) == ([{"lr": 1}], ["finished"])
    before = Path("sent").read_text()
    os.rename("logs/sweep", "logs/moved")
    assert sync("--to", "lines").stdout.count("is up to date") == 2
    assert Path("sent").read_text() == before


def test_a_killed_run_goes_on_to_its_own_backend_and_no_credential_is_stored():
    source = """
        import os, rllog
        run = rllog.set_adapter("lines", "run", file="own", token="hunter-two")
        run.log_series("a", range(5))
        run.flush()
        open("refuse", "w").close()
        run.log_series("a", range(5))
        run.state_dict()
        os.kill(os.getpid(), 9)
    """
    python(script(source), status=KILLED)
    assert "Set the key." in sync(status=1).stderr
    os.remove("refuse")
    sync()
    assert sent("step", file="own") == list(range(10))
    assert (len(set(sent("open", file="own"))), sent("status", file="own")[-1]) == (1, "failed")
    assert b"hunter" not in b"".join(contents("logs").values())
    sync("--to", "lines", "--option", "file=other", "--option", "token=hunter-two")
    assert sent("step", file="other") == list(range(10))
    assert b"hunter" not in b"".join(contents("logs").values())


def test_an_interrupted_sync_goes_on():
    with rllog.set_adapter("csv", "run") as run:
        run.log_series("a", range(100))
    Path("interrupt").touch()
    sync("--to", "lines", status=130)
    assert sent("status") == ["running"]
    sync("--to", "lines")
    assert (sent("step"), sent("status")[-1]) == (list(range(100)), "finished")


def test_watching_follows_live_runs_through_a_rewind():
    with rllog.set_adapter("csv", "run") as run:
        run.log_series("a", range(10))
        command = [sys.executable, *COMMAND, "--to", "lines", "--watch"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as watcher:
            try:
                wait_until(lambda: len(sent("step")) == 10)
                run.rewind(4)
                run.log_series("a", range(10))
                with rllog.set_adapter("csv", "later") as later:
                    later.log_scalar("a", 1)
                run.close()
                wait_until(lambda: sent("status") and sent("status", "later"))
            finally:
                watcher.terminate()
    assert (sent("step"), sent("step", "later")) == (list(range(15)), [0])
    assert (len(sent("open")), sent("status")) == (1, ["finished"])


def test_a_run_that_sends_for_itself_is_left_to_it():
    with rllog.set_adapter("lines", "run") as run:
        run.log_scalar("a", 1)
        run.flush()
        assert "another process is sending it" in sync().stderr
    assert sent("step") == [0]


def test_tensorboard_can_be_added_afterwards():
    with rllog.set_adapter("csv", "run") as run:
        run.log_series("a", range(3))
    for _ in range(2):
        sync("--to", "tensorboard")
        assert both_scalars("logs/run") == {"a": [(0, 0), (1, 1), (2, 2)]}


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 0, "name its backend with --to"),
        (["--to", "line"], 1, "Did you mean 'lines'"),
        (["--to", "lines", "--option", "fil=x"], 1, "Did you mean 'file'"),
        (["--to", "csv"], 1, "the run's own store"),
        (["--option", "file=x"], 1, "--option needs --to"),
    ],
)
def test_mistakes(arguments, status, message):
    rllog.set_adapter("csv", "run").close()
    assert message in sync(*arguments, status=status).stderr


def test_runs_without_a_store_are_named():
    with rllog.set_adapter("tensorboard", "run", csv_copy=False) as run:
        run.log_scalar("a", 1)
    assert "run: left out, as it has no CSV store" in sync("--to", "lines", status=1).stderr


@pytest.mark.parametrize("old, new", [(",a,", ".0,a,"), (",", ";")])
def test_a_table_that_was_saved_again_is_sent_only_once_a_resume_has_restored_it(old, new):
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_series("a", range(5))
    table = run.log_dir / "scalars.csv"
    table.write_text(table.read_text().replace(old, new))
    assert "Resume the run once" in sync("--to", "lines", status=1).stderr
    rllog.set_adapter("tensorboard", "run", resume=True).close()
    assert "sent 5 records" in sync("--to", "lines").stdout


def test_a_backend_that_could_never_be_opened_is_found_later(monkeypatch):
    from lines import Lines

    with monkeypatch.context() as patch:
        patch.setattr("rllog._delivery.lane.PATIENCE", 0.5)
        patch.setattr(Lines, "open", lambda *_: 1 / 0)
        with rllog.set_adapter("lines", "run", file="own") as run:
            run.log_scalar("a", 1)
    sync()
    assert sent("step", file="own") == [0]


def behind(adapter, **options):
    """A run with one point that its backend lacks."""
    Path("refuse").touch()
    run = rllog.set_adapter(adapter, "run", **options)
    run.log_scalar("a", 1)
    run.state_dict()
    run.close(timeout=0.5)
    os.remove("refuse")


def test_a_four_method_plugin_is_built_again_with_its_options():
    behind("four", port=5433)
    os.mkdir("server")
    assert "sent 1 record" in sync().stdout
    assert Path("server/5433-None").read_text() == "0\n"


def test_an_option_that_may_be_secret_is_not_stored_but_asked_for():
    behind("four", login="sesame")
    os.mkdir("server")
    assert b"sesame" not in b"".join(contents("logs").values())
    assert "--option login=..." in sync(status=1).stderr
    sync("--to", "four", "--option", "login=sesame")
    assert Path("server/1-sesame").read_text() == "0\n"
    assert "up to date" in sync().stdout


@pytest.mark.parametrize("cause", ["another user's", "edited"])
def test_an_address_that_only_the_folder_names_is_refused(cause, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "first"))
    behind("lines", file="mine" if cause == "edited" else "theirs")
    if cause == "edited":
        (path,) = Path("logs/run/.rllog").glob("position-*.json")
        path.write_text(path.read_text().replace('"mine"', '"theirs"'))
    else:
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "second"))
    for arguments in ([], ["--to", "lines", "--option", "token=x"]):
        assert "--option file=theirs" in sync(*arguments, status=1).stderr
    assert sent("step", file="theirs") == []
    sync("--to", "lines", "--option", "file=theirs")
    assert sent("step", file="theirs") == [0]


def test_the_status_is_1_for_as_long_as_a_refused_record_is_missing(monkeypatch):
    from lines import Lines

    def refuse(*_):
        raise rllog.Refused("Too large.")

    monkeypatch.setattr(Lines, "write", refuse)
    with rllog.set_adapter("lines", "run") as run:
        run.log_series("a", range(2))
    assert "lines refused 2 records" in sync(status=1).stderr


def test_a_config_that_an_editor_has_laid_out_anew_is_still_sent():
    with rllog.set_adapter("csv", "run") as run:
        run.log_hparams({"lr": 1, "net": {"size": 2}})
    path = run.log_dir / "hparams.json"
    path.write_text(json.dumps(json.loads(path.read_text()), indent=7))
    sync("--to", "lines")
    assert sent("config") == [{"lr": 1, "net": {"size": 2}}]
