"""Online mode, against stand-ins on 127.0.0.1 that answer just what each client needs.

They were written from the clients' side, and prove nothing about the hosted services.
"""

import gzip
import json
import os
import pty
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from helpers import python, read_json, script
from servers import free_port
from wandb_files import without_our_service

pytestmark = pytest.mark.extra

RLLOG = Path(sys.executable).with_name("rllog")


class StandIn(ThreadingHTTPServer):
    """While `answering` is clear it is mute. With `refuses`, every key is wrong."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answering, self.refuses = threading.Event(), False
        self.refuses_points = False
        self.answering.set()
        self.points, self.runs, self.received = [], set(), b""

    def handle_error(self, request, address):
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, address)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"] or 0))
        if self.path == "/go-mute":
            server.answering.clear()
            status, answer = 200, {}
        else:
            server.answering.wait()
            body = gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body
            server.received += body
            status, answer = server.answer(self.path, json.loads(body) if body[:1] == b"{" else {})
        data = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data * (self.command != "HEAD"))

    do_GET = do_HEAD = do_PUT = do_POST

    def log_message(self, *arguments):
        pass


class Wandb(StandIn):
    name, key_variable, address_variable = "wandb", "WANDB_API_KEY", "WANDB_BASE_URL"
    last_row, config, upsert_error = -1, "{}", None

    def answer(self, path, request):
        if self.refuses:
            return 401, {"errors": [{"message": "user is not logged in"}]}
        if self.refuses_points and path.endswith("file_stream"):
            return 403, {}
        for line in request.get("files", {}).get("wandb-history.jsonl", {}).get("content", ()):
            row = json.loads(line)
            self.points += [(row["step"], row["a"])] if "a" in row else []
            self.last_row = row["_step"]
        query, asked = request.get("query", ""), request.get("variables") or {}
        project = {"name": asked.get("project"), "entity": {"name": "me"}}
        if "upsertBucket" in query:
            if self.upsert_error:
                return self.upsert_error()
            self.config = asked.get("config") or self.config
            if asked.get("name"):
                self.runs.add((asked["project"], asked["name"]))
            run = {"id": "1", "name": asked.get("name"), "displayName": "run", "project": project}
            return 200, {"data": {"upsertBucket": {"bucket": run, "inserted": True}}}
        if "createRunFiles" in query:
            return 200, {"data": {"createRunFiles": {"runID": "1", "files": []}}}
        if "viewer" in query:
            return 200, {"data": {"viewer": {"id": "1", "entity": "me", "username": "me"}}}
        if "historyKeys" in query:
            run = {"id": "1", "name": asked.get("name"), "state": "running", "config": "{}"}
            run["historyKeys"] = {"lastStep": self.last_row}
            return 200, {"data": {"project": {"run": run}}}
        return 200, {"data": {}}


class Comet(StandIn):
    name, key_variable, address_variable = "comet", "COMET_API_KEY", "COMET_URL_OVERRIDE"

    def answer(self, path, request):
        if self.refuses:
            return 400, {"sdk_error_code": 90212}
        if "add/run" in path:
            self.runs.add((request["projectName"], request["experimentKey"]))
        if "metric" in path and self.refuses_points:
            return 403, {"msg": "no"}
        if "metric" in path:
            ours = [metric for metric in request["values"] if metric["metricName"] == "a"]
            self.points += [(metric["step"], metric["metricValue"]) for metric in ours]
        beats = {"is_alive_beat_duration_millis": 10_000, "gpu_monitor_interval_millis": 60_000}
        return 200, {"runId": "1", "version": "4.0.0", **beats}


@pytest.fixture(params=[Wandb, Comet], ids=["wandb", "comet"])
def server(request, tmp_path):
    with request.param() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        server.env = without_our_service(
            HOME=str(tmp_path),
            WANDB_MODE="online",
            no_proxy="127.0.0.1",
            **{server.key_variable: "k" * 40, server.address_variable: server.url},
        )
        yield server
        server.answering.set()
        server.shutdown()


def train(server, source, status=0, **keywords):
    head = f"import os, sys, requests, rllog\nADAPTER, URL = {server.name!r}, {server.url!r}\n"
    file = script(head + Path(script(source)).read_text())
    return python(file, "--token=secret-", status=status, env=server.env, timeout=60, **keywords)


def sync(server, *arguments):
    return python("sync", "logs", *arguments, executable=RLLOG, env=server.env).stdout


def points(count):
    return [(step, step) for step in range(count)]


SHORT_RUN = """
    with rllog.set_adapter(ADAPTER, "run", project="p") as run:
        run.log_series("a", range(10))
"""


def test_an_offline_run_is_sent_online_by_sync(server):
    train(server, SHORT_RUN.replace('"p"', '"p", offline=True'))
    assert not server.received
    server.env[server.address_variable] = f"http://127.0.0.1:{free_port()}"  # The run's own counts.
    sync(server, "--to", server.name, "--option", "offline=false")
    assert server.points == points(10) and [project for project, _ in server.runs] == ["p"]
    assert "sent" not in sync(server) and server.points == points(10)


def test_without_a_key_there_is_a_message_and_no_prompt_and_sync_sends_the_run(server):
    key = server.env.pop(server.key_variable)
    keyboard, terminal = pty.openpty()
    with open(keyboard), open(terminal):
        said = train(server, SHORT_RUN, stdin=terminal).stderr
    assert "has no API key" in said and server.key_variable in said and not server.received
    server.env[server.key_variable] = key
    sync(server, "--to", server.name, "--option", "project=p")
    assert server.points == points(10)


def test_a_wrong_key_is_final(server):
    server.refuses = True
    said = train(server, SHORT_RUN).stderr
    assert "refused the run" in said and "gets nothing more" in said and "Check the key" in said
    assert read_json("logs/run")["lost"] == {server.name: 10}


def test_a_dead_address_is_named_and_close_gives_up_on_it(server):
    server.env[server.address_variable] = address = f"http://127.0.0.1:{free_port()}"
    source = """
        import logging, threading

        warned, handler = threading.Event(), logging.StreamHandler()
        handler.addFilter(lambda record: warned.set() or True)
        logging.getLogger("rllog").addHandler(handler)
        run = rllog.set_adapter(ADAPTER, "run")
        run.log_series("a", range(10))
        warned.wait()
        rllog._delivery.lane.PATIENCE = 1.0
        run.close()
    """
    said = train(server, source).stderr
    assert f"can't be reached at {address}" in said and "10 records not delivered" in said


@pytest.mark.parametrize(
    ("ending", "status"),
    [("run.close(timeout=0.5)", 0), ("os.kill(os.getpid(), 15)", -signal.SIGTERM)],
    ids=["close", "SIGTERM"],
)
def test_a_server_that_goes_mute_holds_up_no_exit_and_leaves_no_gap(server, ending, status):
    """Left to themselves, the clients would wait for an hour or for ever."""
    source = f"""
        run = rllog.set_adapter(ADAPTER, "run")
        run.experiment
        requests.post(URL + "/go-mute")
        run.log_series("a", range(10))
        run.flush()
        {ending}
    """
    assert "10 records not delivered" in train(server, source, status).stderr
    server.answering.set()
    assert "sent 10 records" in sync(server)
    assert sorted(set(server.points)) == points(10) and len(server.runs) == 1


def test_what_the_server_has_confirmed_is_not_sent_again_after_a_kill(server):
    source = """
        import time
        from rllog.adapters import _comet, _wandb

        _comet._CONFIRM_EVERY = _wandb._ASK_EVERY = _wandb._SERVER_MARGIN = 0.0
        os.environ["WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL"] = "0.2"
        run = rllog.set_adapter(ADAPTER, "run")
        run.log_series("a", range(10))
        run.experiment
        run.flush()
        while run.adapters[ADAPTER].unconfirmed():
            time.sleep(0.05)
        run.flush()
        os.kill(os.getpid(), 9)
    """
    train(server, source, -signal.SIGKILL)
    assert server.points == points(10)
    sync(server)
    assert server.points == points(10)
    assert [word for word in (b"secret-", b"script.py") if word in server.received] == []
    stored = b"".join(path.read_bytes() for path in Path("logs").rglob("*") if path.is_file())
    assert os.fsencode(server.env[server.key_variable]) not in stored


only_wandb = pytest.mark.parametrize("server", [Wandb], indirect=True)
SHORT_WAIT = """
    from rllog.adapters import _wandb
    _wandb._RECEIPT_SECONDS = 1.0
"""


def test_points_that_the_server_turns_away_stay_owed(server):
    server.refuses_points = True
    train(server, SHORT_WAIT + SHORT_RUN)
    assert read_json("logs/run")["lost"] == {server.name: 10}
    server.refuses_points = False
    assert "sent 10 records" in sync(server)
    assert server.points == points(10)


def test_a_run_that_starts_over_gets_a_new_one_and_the_old_is_marked(server):
    source = """
        with rllog.set_adapter(ADAPTER, "run") as run:
            start = run.state_dict()
            run.log_series("a", [-1] * 3)
            old = run.experiment
            run.flush()
            run.load_state_dict(start)
            run.log_series("a", range(2))
            run.flush()
            assert run.experiment is not old
    """
    train(server, source)
    assert len(server.runs) == 2 and b"superseded" in server.received
    assert sorted(server.points) == sorted([(0, -1), (1, -1), (2, -1), *points(2)])
    assert read_json("logs/run")["lost"] == {}


@only_wandb
def test_every_name_has_its_x_axis_after_a_resume(server):
    source = """
        with rllog.set_adapter(ADAPTER, "run", resume=True) as run:
            run.log_scalar(NAME, 1)
    """
    for name in ("actor.0.weight", "a"):
        train(server, source.replace("NAME", repr(name)))
    metrics = json.loads(server.config)["_wandb"]["value"]["m"]
    axes = {one["1"]: metrics[one["5"] - 1]["1"] for one in metrics if "5" in one}
    assert axes == {r"actor\.0\.weight": "step", "a": "step"}


@only_wandb
def test_in_a_sweep_the_first_run_is_the_trial_and_others_have_their_own(server):
    server.env.update(WANDB_SWEEP_ID="s", WANDB_RUN_ID="trial", WANDB_PROJECT="sweeps")
    source = """
        import wandb
        wandb.init(settings={"x_file_stream_transmit_interval": 0.2, "x_disable_stats": True})
        for name in ("first", "second"):
            with rllog.set_adapter(ADAPTER, name, project="p") as run:
                run.log_series("a", range(2))
    """
    train(server, source)
    assert server.runs == {("sweeps", "trial"), ("p", read_json("logs/second")["id"])}
    assert sorted(server.points) == sorted(2 * points(2))


@only_wandb
def test_a_start_that_times_out_is_tried_again(server):
    def busy():
        threading.Timer(3, setattr, (server, "upsert_error", None)).start()
        return 429, {"errors": [{"message": "rate limit exceeded"}]}

    server.upsert_error, server.env["WANDB_INIT_TIMEOUT"] = busy, "2"
    train(server, "    from rllog._delivery import lane; lane.PATIENCE = 45" + SHORT_RUN)
    assert server.points == points(10)


@only_wandb
def test_a_deleted_run_is_called_so(server):
    message = "run was previously created and deleted; try a new run name"
    server.upsert_error = lambda: (409, {"errors": [{"message": message}]})
    server.env["WANDB_INIT_TIMEOUT"] = "6"
    patient = "    from rllog._delivery import lane; lane.PATIENCE = 45"
    said = train(server, patient + SHORT_RUN).stderr
    assert "was deleted" in said and "rllog replay" in said and "Check the network" not in said
