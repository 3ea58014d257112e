"""The Trackio adapter, read back from the database of a directory or of a real server."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    ROOT,
    contents,
    csv_rows,
    csv_scalars,
    python,
    read_json,
    script,
    video_frames,
    wait_until,
)
from PIL import Image
from servers import Proxy, Trackio

import rllog
from rllog.adapters._trackio import TrackioLogger, key_of
from rllog.testing import LoggerContract

pytestmark = pytest.mark.extra

RLLOG = Path(sys.executable).with_name("rllog")


@pytest.fixture(scope="module", autouse=True)
def directory(tmp_path_factory):
    """The client reads TRACKIO_DIR once, when it is imported."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACKIO_DIR", str(folder := tmp_path_factory.mktemp("trackio")))
        patch.setenv("TRACKIO_STORAGE_MODE", "sqlite")
        for name in ("SERVER_URL", "SPACE_ID", "WRITE_TOKEN"):
            patch.delenv(f"TRACKIO_{name}", raising=False)
        import trackio

        assert folder == trackio.TRACKIO_DIR, "another test has imported trackio"
        yield folder


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Trackio(tmp_path_factory.mktemp("served")) as server:
        yield server.start()


@pytest.fixture
def proxy(server):
    with Proxy(server) as proxy:
        proxy.writing_url = f"{proxy.url}?write_token={server.token}"
        yield proxy


class Stored:
    """A run as a project's database has it."""

    def __init__(self, directory, folder="logs/run", project="rllog", run_id=None):
        key = [run_id or read_json(folder)["id"]]
        with closing(sqlite3.connect(directory / f"{project}.db")) as database:
            query = "SELECT step, timestamp, metrics FROM metrics WHERE run_id = ? ORDER BY id"
            self.rows = [(s, t, json.loads(row)) for s, t, row in database.execute(query, key)]
            query = "SELECT run_name, config FROM configs WHERE run_id = ?"
            [(self.name, config)] = database.execute(query, key)
        self.config = json.loads(config)

    def series(self, key):
        return [(step, row[key]) for step, _, row in self.rows if key in row]

    def scalars(self, key):
        return [(s, float(value)) for s, value in self.series(key) if not isinstance(value, dict)]


def log(run, steps):
    for step in steps:
        run.log_scalar("a", step / 2, step)


def points(count):
    return [(step, step / 2) for step in range(count)]


class TestContract(LoggerContract):
    adapter = "trackio"

    @pytest.fixture(autouse=True)
    def connect(self, directory):
        self.directory = directory

    def read_scalars(self, logger, name):
        return Stored(self.directory, logger.log_dir).scalars(key_of(name))

    def read_hparams(self, logger):
        config = Stored(self.directory, logger.log_dir).config
        return {key: value for key, value in config.items() if key != "_Group"}

    def read_last_step(self, logger, kind, name):
        key = f"{name} (histogram)" if kind == "histogram" else name
        return Stored(self.directory, logger.log_dir).series(key)[-1][0]


class TestContractOfAServer(TestContract):
    @pytest.fixture(autouse=True)
    def connect(self, server, proxy):
        self.directory, self.proxy = server.folder, proxy

    def options(self):
        return {"server_url": self.proxy.writing_url}

    def outage(self, logger):
        return self.proxy.failing("down")


@pytest.mark.parametrize("place", ["database", "inbox", "server"])
def test_every_kind_and_nothing_else(place, directory, request, tmp_path, capfd):
    import trackio

    options, pixels = {}, np.arange(8 * 8 * 3, dtype=np.uint8).reshape(8, 8, 3)
    if place == "inbox":
        options, directory = {"directory": "elsewhere"}, tmp_path / "elsewhere"
    elif place == "server":
        options = {"server_url": request.getfixturevalue("proxy").writing_url}
        directory = request.getfixturevalue("server").folder
    with rllog.set_adapter("trackio", "ppo/.../1", project="kinds", group="g", **options) as run:
        run.log_hparams({"lr": 1, "_target_": "PPO"})
        run.log_metrics({"loss": 0.5, "step": 1}, 3)
        run.log_histogram("loss", [0, 1, 5], 4, bins=[0, 4, 9])
        run.log_video("rollout", np.zeros((3, 16, 16, 3), np.uint8), 5)
        run.log_image("map", pixels, 6)
        run.log_text("note", "**<b>", 7)
        run.flush()
        run.log_hparams({"lr": 2, "api_key": "hush"})
    assert capfd.readouterr().out == ""
    if place == "inbox":
        with Trackio(directory).start():
            wait_until(lambda: not list(directory.glob("inbox/*")))
    found = Stored(directory, run.log_dir, "kinds")
    assert found.name == "ppo/.../1"
    assert found.config == {"lr": 2, "target_9cef2392": "PPO", "api_key": "***", "_Group": "g"}
    [(step, when, row)] = [each for each in found.rows if "loss" in each[2]]
    assert (step, row) == (3, {"loss": 0.5, key_of("step"): 1}) and "step" not in row
    if place != "server":  # A server takes no times.
        logged = float(csv_rows(run.log_dir)[0]["wall_time"])
        assert datetime.fromisoformat(when).timestamp() == pytest.approx(logged, abs=2e-6, rel=0)
    # These are what the client's own classes would store.
    histogram = trackio.Histogram(np_histogram=([2, 1], [0, 4, 9]))._to_dict()
    assert found.series("loss (histogram)") == [(4, histogram)]
    [(step, note)] = found.series("note")
    assert (step, note["_type"]) == (7, trackio.Html.TYPE)
    assert "**&lt;b&gt;</pre>" in (directory / "media" / note["file_path"]).read_text()
    [(_, video)], [(_, image)] = found.series("rollout"), found.series("map")
    assert (video["_type"], image["_type"]) == (trackio.Video.TYPE, trackio.Image.TYPE)
    assert video_frames(directory / "media" / video["file_path"]).shape == (3, 16, 16, 3)
    assert (np.asarray(Image.open(directory / "media" / image["file_path"])) == pixels).all()


def test_markdown_is_a_report(directory):
    import trackio

    with rllog.SummaryWriter("run", adapter="trackio") as writer:
        writer.add_text("note", "**bold**", 1)
    report = trackio.Markdown("**bold**")._to_dict()
    assert Stored(directory, "run").series("note/text_summary") == [(1, report)]


def test_equal_points_are_all_kept(directory):
    with rllog.set_adapter("trackio", "run") as run:
        run.log_series("a", [1, 1, 1], durations=[1, 0, 0])
    assert Stored(directory).scalars("a") == [(0, 1)] * 3


@pytest.mark.parametrize("wiped", [False, True])
def test_a_moved_run_goes_on_with_its_config(directory, wiped):
    with rllog.set_adapter("trackio", "run", project="moved", group="g") as run:
        run.log_hparams({"lr": 1})
        log(run, range(3))
    os.rename("logs", "moved")
    if wiped:
        (directory / "moved.db").unlink()
    with rllog.set_adapter(
        "trackio", "run", log_dir="moved", resume=True, project="moved", group="g"
    ) as run:
        log(run, range(3, 6))
    found = Stored(directory, "moved/run", "moved")
    assert (found.scalars("a"), found.config) == (points(6), {"lr": 1, "_Group": "g"})


def test_a_database_that_cannot_be_opened_is_an_outage(directory, warned):
    (directory / "blocked.db").mkdir()
    with rllog.set_adapter("trackio", "run", project="blocked") as run:
        log(run, range(5))
        wait_until(lambda: warned)
        (directory / "blocked.db").rmdir()
    assert "kept and retried" in warned[0]
    assert Stored(directory, project="blocked").scalars("a") == points(5)


def test_a_killed_job_is_synced_once_and_no_token_is_stored(server, proxy):
    source = f"""
        import sys, rllog
        run = rllog.set_adapter("trackio", "run", server_url="{proxy.writing_url}", group="g")
        run.flush()
        print(flush=True)
        sys.stdin.readline()
        for step in range(3000):
            run.log_scalar("a", step / 2, step)
        sys.stdin.readline()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, script(source)], **pipes) as job:
        job.stdout.readline()
        with proxy.failing("answers lost"):
            print(file=job.stdin, flush=True)
            wait_until(lambda: proxy.faults > 1 and len(csv_rows("logs/run")) == 3000)
            job.kill()
            job.wait()
    assert Stored(server.folder).scalars("a")
    assert not any(server.token.encode() in data for data in contents("logs").values())
    command = {"executable": RLLOG, "env": os.environ | {"TRACKIO_WRITE_TOKEN": server.token}}
    assert "sent 3,000 records" in python("sync", "logs", **command).stdout
    found, before = Stored(server.folder), proxy.bytes_passed
    assert (found.scalars("a"), found.config) == (points(3000), {"_Group": "g"})
    assert "up to date" in python("sync", "logs", **command).stdout
    assert proxy.bytes_passed == before


def test_close_keeps_its_timeout_with_a_mute_server(proxy, monkeypatch):
    monkeypatch.setattr("rllog.adapters._trackio._TIMEOUT", 10_000)
    run = rllog.set_adapter("trackio", "run", server_url=proxy.writing_url)
    run.flush()
    with proxy.failing("mute"):
        log(run, range(10))
        run.close(timeout=0.5)
    assert read_json("logs/run")["lost"] == {"trackio": 10}


@pytest.mark.parametrize(
    ("query", "fault", "advice"),
    [
        ("", None, "Set TRACKIO_WRITE_TOKEN"),
        ("?write_token=wrong", None, "Set TRACKIO_WRITE_TOKEN"),
        ("?write_token=wrong", 404, "not a Trackio server"),
        ("?write_token=wrong", "down", "Check that it runs"),
    ],
)
def test_a_wrong_key_or_address_says_what_to_do(proxy, warned, query, fault, advice):
    with proxy.failing(fault):
        run = rllog.set_adapter("trackio", "run", server_url=proxy.url + query)
        wait_until(lambda: warned)
        run.close(timeout=0.5)
    assert advice in warned[0]
    assert "wrong" not in warned[0]


def test_two_runs_of_one_name_and_the_users_own_stay_apart(directory):
    import trackio

    own = trackio.init("rllog", "run", config={"own": 1}, auto_log_cpu=False, auto_log_gpu=False)
    with (
        rllog.set_adapter("trackio", "run", log_dir="one") as one,
        rllog.set_adapter("trackio", "run", log_dir="two") as two,
    ):
        one.log_scalar("a", 1, 0)
        two.log_scalar("a", 2, 0)
    with rllog.set_adapter("trackio", "attached", attach=True) as attached:
        attached.log_hparams({"ours": 2})
        attached.log_scalar("b", 4, 0)
        assert attached.experiment is own
    trackio.log({"a": 3}, step=0)
    trackio.finish()
    with TrackioLogger("again", **attached.adapters["trackio"].destination) as again:
        again.log_hparams({"late": 3})
    found = Stored(directory, run_id=own.id)
    assert (found.scalars("a"), found.scalars("b")) == ([(0, 3)], [(0, 4)])
    assert (found.config["own"], found.config["ours"]) == (1, 2)
    [(_, text)] = found.series("hparams")
    assert '"late": 3' in (directory / "media" / text["file_path"]).read_text()
    assert Stored(directory, "one/run").scalars("a") == [(0, 1)]
    assert Stored(directory, "two/run").scalars("a") == [(0, 2)]
    with pytest.raises(ValueError, match=r"trackio\.init"):
        rllog.set_adapter("trackio", "none", attach=True)


def test_the_native_run_logs_to_the_same_run(directory):
    with rllog.set_adapter("trackio", "run") as run:
        run.log_hparams({"lr": 1})
        run.flush()
        run.experiment.log({"native": 1}, step=2)
    found = Stored(directory)
    assert (found.scalars("native"), found.config) == ([(2, 1)], {"lr": 1, "_Group": None})


def test_the_example(directory):
    python(ROOT / "examples/cartpole/train.py", "logger=trackio", "total_steps=1000")
    [folder] = Path("logs").iterdir()
    found = Stored(directory, folder)
    assert found.scalars("train/return") == csv_scalars(folder)["train/return"]
    assert len(found.series("eval/rollout")) == 1


def test_the_default_directory_is_the_clients_own(monkeypatch, tmp_path):
    monkeypatch.delenv("TRACKIO_DIR")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    source = """
        import sys
        from rllog.adapters._trackio import TrackioLogger
        print(TrackioLogger("run").destination["directory"], "trackio" in sys.modules)
        import trackio
        print(trackio.TRACKIO_DIR, False)
    """
    ours, its_own = python(script(source)).stdout.splitlines()
    assert ours == its_own


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"server_url": "localhost:7860"}, "http://"),
        ({"server_url": "http://me:hush@localhost"}, "TRACKIO_WRITE_TOKEN"),
        ({"space_id": "name"}, "owner/name"),
        ({"space_id": "a/b", "directory": "c"}, "only one"),
    ],
)
def test_wrong_options(options, advice):
    with pytest.raises(ValueError, match=advice):
        TrackioLogger("run", **options)


@pytest.mark.parametrize("status", [200, 302, 404])
def test_what_a_proxy_answers_in_mid_run_loses_nothing(server, proxy, status, warned):
    name = f"proxied-{status}"
    with rllog.set_adapter("trackio", "run", project=name, server_url=proxy.writing_url) as run:
        run.flush()
        with proxy.failing(status):
            run.log_series("a", range(5))
            wait_until(lambda: warned)
    assert rows_by_run(server.folder, name) == [[0, 1, 2, 3, 4]]
    assert read_json("logs/run")["lost"] == {}


def rows_by_run(folder, project, key="a"):
    found = {}
    with closing(sqlite3.connect(folder / f"{project}.db")) as database:
        for run_id, metrics in database.execute("SELECT run_id, metrics FROM metrics ORDER BY id"):
            if key in (row := json.loads(metrics)):
                found.setdefault(run_id, []).append(row[key])
    return list(found.values())


def test_a_run_that_starts_over_gets_a_new_one(directory):
    with rllog.set_adapter("trackio", "run", project="over") as run:
        run.log_series("a", [-1, -1])
        run.flush()
        run.rewind(-1)
        run.log_series("a", [5])
    assert rows_by_run(directory, "over") == [[-1, -1], [5]]
    assert len(rows_by_run(directory, "over", "superseded")) == 1
