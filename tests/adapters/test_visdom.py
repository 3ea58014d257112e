"""A real Visdom server. Stubs stand in only for a server that is mute or gives errors."""

import base64
import html
import http.server
import json
import math
import re
import shutil
import socket
import ssl
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    ROOT,
    both_scalars,
    contents,
    csv_scalars,
    python,
    read_json,
    script,
    video_frames,
    wait_until,
)
from servers import Visdom, free_port

import rllog
from rllog.testing import LoggerContract

pytestmark = pytest.mark.extra


def rising(count):
    return [(step, step) for step in range(count)]


class TestContract(LoggerContract):
    adapter = "visdom"

    @pytest.fixture(autouse=True)
    def _server(self, visdom):
        self.server = visdom

    def options(self):
        return self.server.options()

    def read_scalars(self, logger, name):
        return self.server.traces(name)[logger.exp_name]

    def read_hparams(self, logger):
        table = self.server.windows()[f"hparams ({logger.exp_name})"]["content"]
        cells = [html.unescape(cell) for cell in re.findall(r"<td[^>]*>([^<]*)</td>", table)]
        config = {}
        for key, text in zip(cells[4::2], cells[5::2]):
            group, _, leaf = key.rpartition(".")
            (config.setdefault(group, {}) if group else config)[leaf] = (
                text if "<" in text else json.loads(text)
            )
        return config

    def read_last_step(self, logger, kind, name):
        titles = (
            re.fullmatch(rf"{name}, step (\d+) \({logger.exp_name}\)", t)
            for t in self.server.windows()
        )
        return int(next(filter(None, titles))[1])


def test_runs_share_a_window_and_namesakes_get_a_suffix(visdom):
    names = [("ppo", "one"), ("<i>sac</i>", "one"), ("ppo", "two")]
    runs = [
        rllog.set_adapter("visdom", n, log_dir=folder, **visdom.options("share"))
        for n, folder in names
    ]
    for value, run in [*enumerate(runs)] * 2:
        run.log_scalar("return", value)
        run.flush()
    labels = ["ppo", "&lt;i&gt;sac&lt;/i&gt;", "ppo_2"]
    assert visdom.traces("return", "share") == {
        name: [(0, i), (1, i)] for i, name in enumerate(labels)
    }


def test_runs_that_start_at_once_get_a_trace_each(visdom):
    runs = [
        rllog.set_adapter("visdom", "ppo", log_dir=str(i), **visdom.options("race"))
        for i in range(6)
    ]
    for value, run in enumerate(runs):
        run.log_scalar("return", value)
    for run in runs:
        run.close()
    assert sorted(visdom.traces("return", "race").values()) == [[(0, value)] for value in range(6)]


def test_direct_use_sends_every_kind_before_it_returns(visdom):
    logger = rllog.VisdomLogger("run", **visdom.options("kinds"))
    for value in (math.inf, math.nan, 1.0):
        logger.log_scalar("a", value)
    logger.log_hparams({"note": "<script>alert(1)</script>"})
    logger.log_text("t", "<img src=x>")
    logger.log_histogram("h", [1, 2, 2], bins=2)
    logger.log_image("i", np.zeros((8, 8)))
    logger.log_video("v", np.zeros((10, 8, 8, 3), np.uint8), fps=10)
    panes = {title: window["content"] for title, window in visdom.windows("kinds").items()}
    assert visdom.traces("a", "kinds") == {"run": [(0, None), (1, None), (2, 1)]}
    assert "&lt;script&gt;" in panes["hparams (run)"]
    assert socket.gethostname() in panes["hparams (run)"]
    assert "&lt;img src=x&gt;" in panes["t (run)"]
    assert panes["h, step 0 (run)"]["data"][0]["y"] == [1, 2]
    assert panes["i, step 0 (run)"]["src"].startswith("data:image/png;base64,")
    Path("v.mp4").write_bytes(
        base64.b64decode(re.search('base64,([^"]+)', panes["v, step 0 (run)"])[1])
    )
    assert video_frames(Path("v.mp4")).shape == (10, 8, 8, 3)


def test_direct_use_raises_when_the_server_is_down():
    with pytest.raises(ConnectionError, match="Start a server"):
        rllog.VisdomLogger("run", host="127.0.0.1", port=free_port()).log_scalar("a", 1)


def test_thinning_keeps_spikes_and_spreads_evenly(visdom):
    values = np.random.default_rng(0).normal(size=60_000)
    values[[123, 30_001]], values[5000:6000] = (99, -99), np.nan
    with rllog.set_adapter("visdom", "run", max_points=200, **visdom.options("thin")) as run:
        for part in np.split(values, 6):
            run.log_series("a", part)
            run.flush()
    points = visdom.traces("a", "thin")["run"]
    steps = [step for step, _ in points]
    assert 50 < len(points) <= 200
    assert {(0, values[0]), (123, 99), (30_001, -99), (59_999, values[-1])} <= set(points)
    assert 0 < min(np.diff(steps)) <= max(np.diff(steps)) < 4000
    assert len(csv_scalars(run.log_dir)["a"]) == 60_000


def test_a_rewind_refills_from_the_record(visdom):
    with rllog.set_adapter("visdom", "other", **visdom.options("rewind")) as other:
        other.log_metrics({"a": 7, "shared late": 7})
    with rllog.set_adapter("visdom", "run", **visdom.options("rewind")) as run:
        run.log_series("a", range(151))
        run.log_metrics({"late": 1, "shared late": 1}, 150)
        run.log_text("late text", "x", 150)
    with rllog.set_adapter("visdom", "run", resume=True, **visdom.options("rewind")) as run:
        run.rewind(100)
        run.log_series("a", range(101, 121))
    assert csv_scalars(run.log_dir) == {"a": rising(121)}
    assert visdom.traces("a", "rewind") == {"other": [(0, 7)], "run": rising(121)}
    assert visdom.traces("shared late", "rewind") == {"other": [(0, 7)]}
    assert not {"late", "late text (run)"} & set(visdom.windows("rewind"))


def test_a_server_that_starts_late_and_then_restarts(tmp_path, warned):
    with Visdom(tmp_path) as server, rllog.set_adapter("visdom", "run", **server.options()) as run:
        run.log_series("a", range(10))
        run.log_hparams({"lr": 1})
        wait_until(lambda: warned)
        assert server.url in warned[0]
        assert "python -m visdom.server" in warned[0]
        server.start()
        wait_until(lambda: server.traces("a") == {"run": rising(10)})
        server.stop()
        run.log_series("a", range(10, 20))
        server.start()
        wait_until(lambda: server.traces("a") == {"run": rising(20)})
        run.log_series("a", range(20, 30))
        run.flush()
        server.stop(kill=True)  # It comes back with an older state, and nothing new is logged.
        server.start()
        wait_until(lambda: server.traces("a") == {"run": rising(30)})
        wait_until(lambda: "hparams (run)" in server.windows())
        run.close()
    assert len(warned) == 1
    assert read_json(run.log_dir)["lost"] == {}


def test_login_and_base_url(tmp_path, warned):
    with Visdom(tmp_path / "server", "/plots", ("me", "hunter2")).start() as server:
        options = {**server.options(), "base_url": "plots/", "username": "me"}
        with rllog.set_adapter("visdom", "run", password="hunter2", **options) as run:
            run.log_scalar("a", 1)
        assert server.traces("a") == {"run": [(0, 1)]}
        wrong = rllog.set_adapter("visdom", "wrong", password="hunter3", **options)
        wrong.log_scalar("a", 1)
        wait_until(lambda: warned)
        assert "wrong username or password" in warned[0]
        wrong.close(timeout=3)
        with pytest.raises(PermissionError, match="needs a username"):
            rllog.VisdomLogger("run", **server.options(), base_url="/plots").log_scalar("a", 1)
    assert b"hunter" not in b"".join([*contents("logs").values(), str(warned).encode()])


def test_a_server_with_its_own_certificate(visdom):
    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            answer = visdom.session.post(visdom.url + self.path, body)
            self.send_response(answer.status_code)
            self.send_header("Content-Length", len(answer.content))
            self.end_headers()
            self.wfile.write(answer.content)

    request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out own.pem -subj /CN=visdom"
    command = ["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("own.pem", "key.pem")
    with http.server.HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        options = {"host": "https://127.0.0.1", "port": proxy.server_port, "environment": "tls"}
        with pytest.raises(ConnectionError, match=r"not trusted \(self.signed.*option certificate"):
            rllog.VisdomLogger("run", **options).log_scalar("a", 1)
        with rllog.set_adapter("visdom", "run", certificate="own.pem", **options) as run:
            run.log_scalar("a", 2)
        proxy.shutdown()
    assert visdom.traces("a", "tls") == {"run": [(0, 2)]}
    with pytest.raises(ValueError, match="PEM file"):
        rllog.VisdomLogger("run", certificate="missing.pem")


def test_a_read_only_server(tmp_path, monkeypatch):
    monkeypatch.setenv("VISDOM_READONLY", "1")
    with Visdom(tmp_path).start() as server:
        if python("-V", executable=server.python).stdout.split()[1] < "3.12":
            pytest.skip("server 0.2.4 takes records even when it is read-only")
        with pytest.raises(PermissionError, match="is read-only"):
            rllog.VisdomLogger("run", **server.options()).log_scalar("a", 1)


def test_a_resumed_script_that_never_closes_leaves_the_page_whole(visdom):
    source = f"""
        import sys, rllog
        options = {visdom.options("whole")}
        run = rllog.set_adapter("visdom", "run", resume=True, max_points=10**6, **options)
        run.log_series("a", range(int(sys.argv[1]), int(sys.argv[2])))
    """
    for steps in ((0, 20_000), (20_000, 20_001)):
        python(script(source), *steps)
    assert visdom.traces("a", "whole") == {"run": rising(20_001)}


def test_a_refill_that_is_cut_short_leaves_the_page_as_it_was(visdom):
    class Stalling(rllog.VisdomLogger):
        def write(self, records):
            if self._opened_run.resumed and records[0].steps[0] > 0:
                stalled.set()
                raise ConnectionError
            super().write(records)

    stalled = threading.Event()
    for points in (5000, 0):
        run = rllog.set_adapter(Stalling, "run", resume=True, **visdom.options("short"))
        run.log_series("a", range(points))
        points or stalled.wait()
        run.close(timeout=None if points else 1.5)
    assert visdom.traces("a", "short") == {"run": rising(5000)}


def test_a_mute_server_holds_up_nothing(warned, short_patience):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        options = {"host": "127.0.0.1", "port": mute.getsockname()[1], "timeout": 1000}
        with rllog.set_adapter({"visdom": options, "tensorboard": {}}, "run") as run:
            for step in range(20_000):
                run.log_scalar("a", float(step), step)
    assert both_scalars(run.log_dir) == {"a": rising(20_000)}
    assert read_json(run.log_dir)["lost"] == {"visdom": 20_000}
    assert "20,000 records not delivered to visdom" in warned[-1]


@pytest.mark.parametrize(("status", "message"), [(500, "with 500"), (200, "answered /update")])
def test_a_server_that_gives_errors(status, message, warned, short_patience):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_error(status)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as stub:
        threading.Thread(target=stub.serve_forever, daemon=True).start()
        with rllog.set_adapter("visdom", "run", host="127.0.0.1", port=stub.server_port) as run:
            run.log_scalar("a", 1)
        stub.shutdown()
    assert message in warned[0]
    assert read_json(run.log_dir)["lost"] == {"visdom": 1}


def test_experiment_is_the_official_client(visdom):
    with pytest.raises(ImportError, match=r"rllog\[visdom\]"):
        _ = rllog.VisdomLogger("run").experiment
    source = (
        f"import sys; sys.path.append({str(ROOT)!r}); import rllog;"
        f"logger = rllog.VisdomLogger('run', **{visdom.options('own')});"
        f"logger.experiment.text('x', opts={{'title': 'mine'}})"
    )
    python("-c", source, executable=visdom.python)
    assert list(visdom.windows("own")) == ["mine"]


def test_replay_and_the_hydra_group(visdom):
    settings = ["logger=visdom", "logger.host=127.0.0.1", f"logger.port={visdom.port}"]
    python(
        ROOT / "examples/cartpole/train.py",
        *settings,
        "logger.environment=live",
        "total_steps=2000",
    )
    options = [f"--option={key}={value}" for key, value in visdom.options("replayed").items()]
    python("-c", "import rllog.cli; rllog.cli.main()", "replay", "logs", "--to", "visdom", *options)
    expected = {
        "cartpole,total_steps=2000": csv_scalars("logs/cartpole,total_steps=2000")["train/return"]
    }
    for environment in ("live", "replayed"):
        assert visdom.traces("train/return", environment) == expected
        titles = " ".join(visdom.windows(environment))
        assert all(part in titles for part in ("hparams", "policy/weights", "eval/rollout"))


def test_a_copy_of_a_run_is_another_run(visdom):
    for value, folder in enumerate(("logs", "copy")):
        with rllog.set_adapter(
            "visdom", "run", log_dir=folder, resume=True, **visdom.options("copy")
        ) as run:
            run.log_scalar("a", value)
        shutil.copytree("logs", "copy", dirs_exist_ok=True)
    assert visdom.traces("a", "copy") == {"run": [(0, 0)], "run_2": [(0, 0), (1, 1)]}


@pytest.mark.parametrize("reopened_by_another_run", [False, True])
def test_a_window_that_was_closed_comes_back_whole(visdom, reopened_by_another_run):
    page = f"closed-{reopened_by_another_run}"
    with rllog.set_adapter("visdom", "run", **visdom.options(page)) as run:
        run.log_series("a", range(10))
        run.flush()
        window = {"eid": page, "win": visdom.windows(page)["a"]["id"]}
        visdom.session.post(f"{visdom.url}/close", json=window)
        if reopened_by_another_run:
            with rllog.set_adapter("visdom", "other", **visdom.options(page)) as other:
                other.log_scalar("a", 1)
        run.log_scalar("a", 10)
    assert visdom.traces("a", page)["run"] == rising(11)
