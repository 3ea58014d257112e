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
    last_row = -1

    def answer(self, path, request):
        if self.refuses:
            return 401, {"errors": [{"message": "user is not logged in"}]}
        for line in request.get("files", {}).get("wandb-history.jsonl", {}).get("content", ()):
            row = json.loads(line)
            self.points.append((row["step"], row["a"]))
            self.last_row = row["_step"]
        query, asked = request.get("query", ""), request.get("variables") or {}
        project = {"name": asked.get("project"), "entity": {"name": "me"}}
        if "upsertBucket" in query:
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
