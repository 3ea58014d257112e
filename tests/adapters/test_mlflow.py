"""The MLflow adapter against one real server, read back through its REST API and its files."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path
from xml.etree import ElementTree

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
from servers import MLflow, Proxy

import rllog
from rllog.adapters._mlflow import MLflowLogger, key_of
from rllog.testing import LoggerContract

pytestmark = pytest.mark.extra

RLLOG = Path(sys.executable).with_name("rllog")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with MLflow(tmp_path_factory.mktemp("mlflow")) as server:
        yield server.start()


@pytest.fixture
def proxy(server):
    with Proxy(server) as proxy:
        yield proxy


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in ("TRACKING_URI", "EXPERIMENT_NAME", "EXPERIMENT_ID", "RUN_ID"):
        monkeypatch.delenv(f"MLFLOW_{name}", raising=False)


class Stored:
    """A run as the server has it."""

    def __init__(self, server, run_id):
        run = server.get("runs/get", run_id=run_id)["run"]
        self.server, self.id, self.info = server, run_id, run["info"]
        self.params, self.tags, self.latest = (
            {item["key"]: item.get("value", "") for item in run["data"].get(part, [])}
            for part in ("params", "tags", "metrics")
        )
        self.files = server.folder / "artifacts" / self.info["experiment_id"] / run_id / "artifacts"

    def scalars(self, key):
        return [(p["step"], float(p["value"])) for p in self.server.points(self.id, key)]


def stored(server, folder="logs/run"):
    """The one run that has this folder's id."""
    with closing(sqlite3.connect(server.folder / "mlflow.db")) as database:
        query = "SELECT run_uuid FROM tags WHERE key = 'rllog.id' AND value = ?"
        [(run_id,)] = database.execute(query, [read_json(folder)["id"]])
    return Stored(server, run_id)


def start(place, name="run", **options):
    run = rllog.set_adapter("mlflow", name, tracking_uri=place.url, **options)
    run.flush()
    return run


def log(run, steps):
    for step in steps:
        run.log_scalar("a", step / 2, step)


def points(count):
    return [(step, step / 2) for step in range(count)]


def sync(*arguments, **keywords):
    return python("sync", *arguments, executable=RLLOG, **keywords).stdout


class TestContract(LoggerContract):
    adapter = "mlflow"

    @pytest.fixture(autouse=True)
    def connect(self, server, proxy):
        self.server, self.proxy = server, proxy

    def options(self):
        return {"tracking_uri": self.proxy.url}

    def outage(self, logger):
        return self.proxy.failing("down")

    def read_scalars(self, logger, name):
        # MLflow keeps infinity as the largest float.
        found = Stored(self.server, logger.run_id).scalars(key_of(name))
        return [(step, None if value > 1.79e308 else value) for step, value in found]

    def read_hparams(self, logger):
        return read_json(Stored(self.server, logger.run_id).files, "hparams.json")

    def read_last_step(self, logger, kind, name):
        folder = Stored(self.server, logger.run_id).files / f"{kind}s" / name
        return int(max(folder.iterdir()).name.split("_")[0])


def test_every_kind_and_nothing_else(server, capfd):
    pixels = np.arange(8 * 8 * 3, dtype=np.uint8).reshape(8, 8, 3)
    with start(server, project="kinds", group="ppo", tags=["baseline", "a(b)"]) as run:
        run.log_hparams({"net": {"sizes": [64, 64]}, "api_key": "hush", "long": "x" * 7000})
        run.log_scalar("train/loss", 0.5, 3)
        run.log_histogram("<b>", [0, 1, 5], 4, bins=[0, 4, 9])
        run.log_video("eval/rollout", np.zeros((3, 16, 16, 3), np.uint8), 5)
        run.log_image("報酬/map", pixels, 6)
        run.log_text("note", "first", 7)
        run.log_text("note", "second", 7)
        assert run.experiment.get_run(run.adapters["mlflow"].run_id).info.status == "RUNNING"
    found = stored(server)
    assert (found.info["run_name"], found.info["status"]) == ("run", "FINISHED")
    experiment = server.get("experiments/get-by-name", experiment_name="kinds")["experiment"]
    assert found.info["experiment_id"] == experiment["experiment_id"]
    assert found.params == {"net.sizes": "[64, 64]", "api_key": "***", "long": "x" * 6000}
    assert read_json(found.files, "hparams.json") == read_json("logs/run", "hparams.json")
    assert found.tags["group"] == "ppo"
    assert set(found.tags) == {
        *("group", "baseline", key_of("a(b)"), "rllog.id"),
        *("mlflow.runName", "mlflow.loggedImages"),
    }
    [point], [row] = server.points(found.id, "train/loss"), csv_rows("logs/run")
    assert point["timestamp"] == int(float(row["wall_time"]) * 1000)
    [picture] = found.files.glob("histograms/*/0000000004_*.svg")
    svg = ElementTree.parse(picture)
    assert json.loads(svg.findtext("{*}metadata")) == {"edges": [0, 4, 9], "counts": [2, 1]}
    assert svg.findtext("{*}text") == "<b>, step 4"
    [video] = found.files.glob("videos/eval/rollout/0000000005_*")
    assert video_frames(video).shape == (3, 16, 16, 3)
    [image] = found.files.glob("images/*+step+6+*.png")
    assert (np.asarray(Image.open(image)) == pixels).all()
    assert {path.read_text() for path in found.files.glob("texts/note/*")} == {"first", "second"}
    assert capfd.readouterr().out == ""


def test_refused_names_are_mapped_for_every_kind(server):
    names = ["a(b)", "a[b]", "a_b_", "/a", "a/", "a//b", "a/./b", ".", "..a", "a/../b", "報" * 300]
    with start(server) as run:
        run.log_hparams(dict.fromkeys([*names, ""], 1))
        for name in names:
            run.log_scalar(name, 1, 0)
            run.log_text(name, name, 0)
        run.log_image(names[-1], np.zeros((2, 2, 3), np.uint8), 0)
    found = stored(server)
    assert read_json("logs/run")["lost"] == {}
    assert len(found.latest) == len(found.params) - 1 == len(names)
    assert {path.read_text() for path in found.files.glob("texts/**/*.txt")} == set(names)


def test_a_changed_param_becomes_a_tag_also_after_a_move(server, warned):
    with pytest.raises(ZeroDivisionError), start(server) as run:
        run.log_hparams({"lr": 1})
        log(run, range(3))
        raise ZeroDivisionError
    assert stored(server).info["status"] == "FAILED"
    os.rename("logs", "moved")
    with start(server, log_dir="moved", resume=True) as run:
        assert stored(server, "moved/run").info["status"] == "RUNNING"
        run.log_hparams({"lr": 2, "seed": 3})
        log(run, range(3, 6))
    found = stored(server, "moved/run")
    assert (found.params, found.tags["hparams.lr"]) == ({"lr": "1", "seed": "3"}, "2")
    assert (found.scalars("a"), found.info["status"]) == (points(6), "FINISHED")
    assert sum("can't change a param" in warning for warning in warned) == 1


def test_the_server_is_killed_and_started_again(server, warned):
    with start(server) as run:
        log(run, range(1500))
        wait_until(lambda: stored(server).latest)
        log(run, range(1500, 3000))
        server.stop(kill=True)
        log(run, range(3000, 4000))
        run.log_text("note", "during", 1)
        wait_until(lambda: warned)
        server.start()
        log(run, range(4000, 4500))
    assert "Check that the server runs" in warned[0]
    assert stored(server).scalars("a") == points(4500)
    assert [path.read_text() for path in stored(server).files.glob("texts/*/*")] == ["during"]


@pytest.mark.parametrize("fault", ["answers lost", 429, 503])
def test_an_outage_doubles_nothing(server, proxy, fault):
    with start(proxy) as run, proxy.failing(fault):
        log(run, range(10))
        run.log_text("note", "text", 1)
        wait_until(lambda: proxy.faults > 2)
    assert stored(server).scalars("a") == points(10)
    assert len(list(stored(server).files.glob("texts/*/*"))) == 1


def test_a_refusal_is_counted_and_the_rest_goes_on(server, proxy):
    with start(proxy) as run:
        with proxy.failing(413):
            log(run, range(3))
            run.log_text("note", "text", 1)
            run.flush()
        run.log_scalar("b", 1, 0)
    assert read_json("logs/run")["lost"] == {"mlflow": 4}
    assert stored(server).latest == {"b": 1}


@pytest.mark.parametrize(
    ("status", "advice"), [(401, "Set MLFLOW_TRACKING_TOKEN"), (404, "not an MLflow server")]
)
def test_a_wrong_key_or_address_says_what_to_do(proxy, warned, status, advice):
    with proxy.failing(status), rllog.set_adapter("mlflow", "run", tracking_uri=proxy.url) as run:
        log(run, range(3))
        wait_until(lambda: warned)
        run.close(timeout=1)
    assert advice in warned[0]
    assert csv_scalars("logs/run") == {"a": points(3)}


def test_a_deleted_run_gets_the_rest_once_it_is_restored(server, warned):
    with start(server) as run:
        client, run_id = run.experiment, run.adapters["mlflow"].run_id
        client.delete_run(run_id)
        log(run, range(5))
    assert "gets nothing more" in warned[0]
    client.restore_run(run_id)
    start(server, resume=True).close()
    assert stored(server).scalars("a") == points(5)


def test_a_server_that_has_lost_the_run_is_given_all_of_it(server):
    with start(server) as run:
        log(run, range(5))
        run.log_hparams({"lr": 1})
    run.experiment.delete_tag(run.adapters["mlflow"].run_id, "rllog.id")
    with start(server, resume=True) as run:
        log(run, range(5, 8))
    assert (stored(server).scalars("a"), stored(server).params) == (points(8), {"lr": "1"})


@contextmanager
def job(url):
    """It logs 3,000 points, then more when told to, and then waits to be ended."""
    source = f"""
        import sys, rllog
        run = rllog.set_adapter("mlflow", "run", tracking_uri="{url}", project="jobs")
        for first in (0, 3000):
            for step in range(first, first + 3000):
                run.log_scalar("a", step / 2, step)
            run.flush(timeout=0.5 if first else 100)
            print(flush=True)
            sys.stdin.readline()
    """
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, script(source)], text=True, **pipes) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.kill()


def go_on(process):
    print(file=process.stdin, flush=True)
    process.stdout.readline()


def test_a_killed_job_is_synced_once_and_no_password_is_stored(server, proxy, tmp_path):
    with job(proxy.url.replace("//", "//me:hush@")) as process, proxy.failing("answers lost"):
        go_on(process)
        wait_until(lambda: len(csv_rows("logs/run")) == 6000 and proxy.faults)
        process.kill()
        assert "hush" not in process.communicate()[1]
    assert 3000 < len(stored(server).scalars("a")) < 6000
    assert not any(b"hush" in data for data in contents("logs").values())
    assert "sent 3,000 records" in sync(tmp_path / "logs", cwd=ROOT)
    assert (stored(server).scalars("a"), stored(server).info["status"]) == (points(6000), "FAILED")
    before = proxy.bytes_passed
    assert "up to date" in sync("logs")
    assert proxy.bytes_passed == before


def test_sigterm_ends_a_job_whose_server_is_mute(proxy):
    with job(proxy.url) as process, proxy.failing("mute"):
        go_on(process)
        wait_until(lambda: proxy.faults)
        process.terminate()
        process.wait()
        assert proxy.faults <= 2, "it waited for the request to time out"
        assert "3,000 records not delivered to mlflow" in process.stderr.read()
    assert process.returncode in (-signal.SIGTERM, 128 + signal.SIGTERM)
    assert csv_scalars("logs/run") == {"a": points(6000)}


def test_close_keeps_its_timeout_with_a_mute_server(proxy, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "10000")  # So only rllog can end the wait.
    run = start(proxy)
    with proxy.failing("mute"):
        log(run, range(10))
        run.close(timeout=0.5)
    assert read_json("logs/run")["lost"] == {"mlflow": 10}


def test_a_slow_upload_is_waited_for(server, short_patience, monkeypatch):
    with start(server) as run:
        upload = run.experiment.log_artifact
        monkeypatch.setattr(run.experiment, "log_artifact", lambda *a: (time.sleep(4), upload(*a)))
        run.log_text("note", "x" * 1_000_000, 0)
    assert read_json("logs/run")["lost"] == {}
    assert [path.stat().st_size for path in stored(server).files.glob("texts/*/*")] == [1_000_000]


def test_an_upload_that_keeps_failing_does_not_hold_up_close(proxy, short_patience, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    run = start(proxy)
    with proxy.failing("mute"):
        run.log_text("note", "x" * 1_000_000, 0)
        run.close()
    assert read_json("logs/run")["lost"] == {"mlflow": 1}


def test_an_artifact_location_out_of_reach_costs_only_the_files(server, warned, tmp_path):
    import mlflow

    (tmp_path / "a file").touch()
    mlflow.MlflowClient(server.url).create_experiment("far", str(tmp_path / "a file/artifacts"))
    with start(server, project="far") as run:
        run.log_hparams({"lr": 1})
        log(run, range(3))
    assert "artifact location" in warned[0]
    assert (stored(server).scalars("a"), stored(server).params) == (points(3), {"lr": "1"})


def test_syncing_a_live_run_leaves_it_open(server):
    with rllog.set_adapter("csv", "run") as run:
        log(run, range(5))
        run.flush()
        sync("logs", "--to", "mlflow", env=os.environ | {"MLFLOW_TRACKING_URI": server.url})
        found = stored(server)
    assert (found.scalars("a"), found.info["status"]) == (points(5), "RUNNING")


def test_two_runs_and_the_users_own_stay_apart(server, monkeypatch):
    import mlflow
    from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_MAX_RETRIES as retries

    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    with mlflow.start_run() as own:
        environment = dict(os.environ)
        with start(server, "one") as one, start(server, "two") as two:
            one.log_scalar("a", 1, 0)
            two.log_scalar("a", 2, 0)
            mlflow.log_metric("a", 3)
        assert (os.environ, retries.get()) == (environment, retries.default)
        assert mlflow.active_run() is own
        with rllog.set_adapter("mlflow", "attached", attach=True) as attached:
            attached.log_scalar("b", 4, 0)
        found = Stored(server, own.info.run_id)
    assert (found.latest, found.info["status"]) == ({"a": 3, "b": 4}, "RUNNING")
    assert [stored(server, f"logs/{name}").latest for name in ("one", "two")] == [
        {"a": 1},
        {"a": 2},
    ]
    with MLflowLogger("again", **attached.adapters["mlflow"].destination) as again:
        again.log_scalar("c", 5, 0)
    assert Stored(server, own.info.run_id).latest == {"a": 3, "b": 4, "c": 5}
    with pytest.raises(ValueError, match=r"mlflow\.start_run"):
        rllog.set_adapter("mlflow", "none", attach=True)


def test_the_example_without_a_server_keeps_all_in_its_log_dir():
    result = python(ROOT / "examples/cartpole/train.py", "logger=mlflow", "total_steps=1000")
    assert "not delivered" not in result.stderr
    [folder] = Path("logs").glob("cartpole*")
    with closing(sqlite3.connect("logs/mlflow.db")) as database:
        query = "SELECT step, value FROM metrics WHERE key = 'train/return' ORDER BY step"
        assert database.execute(query).fetchall() == csv_scalars(folder)["train/return"]
    assert len(list(Path("logs/mlartifacts").glob("*/artifacts/videos/eval/rollout/*"))) == 1
    assert not Path("mlruns").exists()


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("https://me:p%40ss@host/mlflow", "https://host/mlflow"),
        ("postgresql://host/db?password=x&sslmode=require", "postgresql://host/db?sslmode=require"),
        ("sqlite:///runs.db", "sqlite:///{}/runs.db"),
        ("mlruns", "file://{}/mlruns"),
        ("databricks://profile", "databricks://profile"),
    ],
)
def test_the_destination_is_absolute_and_has_no_secret(given, kept, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", given)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "7")
    first = MLflowLogger("run")  # It is never opened, so it connects to nothing.
    assert first.destination["tracking_uri"] == kept.format(tmp_path)
    assert first.destination["experiment_id"] == "7"
    again = MLflowLogger("run", **first.destination)
    assert (again.destination, again._uri) == (first.destination, first._uri)


def test_the_constructor_checks_options_and_imports_no_client():
    with pytest.raises(ValueError, match="http://localhost:5000"):
        MLflowLogger("run", tracking_uri="localhost:5000")
    with pytest.raises(ValueError, match="not both"):
        MLflowLogger("run", project="a", experiment_id=1)
    source = "import sys, rllog.adapters._mlflow as m; m.MLflowLogger('a'); print(*sys.modules)"
    assert "mlflow" not in python("-c", source).stdout.split()


@pytest.mark.parametrize("status", [200, 302, 404])
def test_what_a_proxy_answers_in_mid_run_loses_nothing(server, proxy, status, warned):
    with start(proxy) as run, proxy.failing(status):
        log(run, range(10))
        wait_until(lambda: warned)
    assert (stored(server).scalars("a"), read_json("logs/run")["lost"]) == (points(10), {})


@pytest.mark.parametrize("back_to", [-1, 2])
def test_going_back_past_a_checkpoint_or_to_the_start_makes_a_new_run(server, back_to):
    with start(server) as run:
        log(run, range(6))
        old = run.adapters["mlflow"].run_id
        if back_to > 0:
            run.save_model({"w": 1}, 5)
    with rllog.set_adapter("csv", "run", resume=True) as run:
        run.rewind(back_to)
        run.log_scalar("a", 100, back_to + 1)
    for _ in range(2):
        with start(server, resume=True) as run:
            run.flush()
            new = Stored(server, run.adapters["mlflow"].run_id)
        assert new.scalars("a") == csv_scalars("logs/run")["a"]
    old = Stored(server, old)
    assert (old.info["run_name"], old.info["status"]) == ("run (superseded)", "KILLED")
    assert (old.tags["rllog.superseded_by"], old.scalars("a")) == (new.tags["rllog.id"], points(6))


def test_a_server_that_takes_no_colon_gets_every_name(server, monkeypatch):
    from mlflow import MlflowClient, MlflowException

    def log_batch(self, run_id, metrics=(), **others):
        for key in (one.key for one in metrics if ":" in one.key):
            message = f"Invalid metric name: '{key}'. Names may only contain alphanumerics"
            raise MlflowException.invalid_parameter_value(message)
        return usual(self, run_id, metrics, **others)

    usual = MlflowClient.log_batch
    monkeypatch.setattr(MlflowClient, "log_batch", log_batch)
    with start(server) as run:
        run.log_metrics({"agent:0/reward": 1, "b": 2})
    assert sorted(stored(server).latest.values()) == [1, 2]


def test_a_client_that_is_too_old_is_named_at_once(monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda name: "2.19.0")
    with pytest.raises(ImportError, match=r"needs mlflow 3\.8 or newer, and this is 2\.19"):
        rllog.set_adapter("mlflow", "run")


@pytest.mark.parametrize("is_configured", [False, True])
def test_sync_takes_another_users_address_only_if_it_is_configured(proxy, is_configured, tmp_path):
    with start(proxy) as run:
        log(run, range(1))
    with rllog.set_adapter("csv", "run", resume=True) as run:
        log(run, range(1, 2))
    before = proxy.bytes_passed
    env = os.environ | {"XDG_STATE_HOME": str(tmp_path), "MLFLOW_TRACKING_TOKEN": "mine"}
    env |= {"MLFLOW_TRACKING_URI": proxy.url} if is_configured else {}
    said = python("sync", "logs", executable=RLLOG, env=env, status=int(not is_configured)).stderr
    assert ("--option tracking_uri=" in said) == (proxy.bytes_passed == before) != is_configured
