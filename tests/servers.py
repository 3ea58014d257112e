"""Real servers on 127.0.0.1, and a proxy that can cut one off."""

import hashlib
import os
import select
import signal
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from types import MappingProxyType

import pytest
import requests
from helpers import ROOT, wait_until


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    process_options = MappingProxyType({})

    def __init__(self):
        self.port, self.process = free_port(), None
        self.url = f"http://127.0.0.1:{self.port}"
        self.session = requests.Session()
        self.session.trust_env = False

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(
            list(map(str, self.command())), **quiet, **self.process_options
        )
        wait_until(self._listens, 120)
        return self

    def _listens(self):
        assert self.process.poll() is None, "the server ended"
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def stop(self, kill=False):
        if self.process:
            self.process.kill() if kill else self.process.terminate()
            self.process.wait(60)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()


class TensorBoard(Server):
    def __init__(self, folder, fast):
        super().__init__()
        self.folder, self.fast = folder, fast

    def command(self):
        return [
            *(sys.executable, "-m", "tensorboard.main", "--logdir", self.folder),
            *("--host", "127.0.0.1", "--port", self.port, f"--load_fast={self.fast}"),
            *("--samples_per_plugin", "scalars=100000", "--reload_interval", 1),
        ]

    def get(self, route, **parameters):
        return self.session.get(f"{self.url}/data/{route}", params=parameters, timeout=30)

    def scalars(self, run, tag):
        answer = self.get("plugin/scalars/scalars", run=run, tag=tag)
        return [(step, value) for _, step, value in answer.json()] if answer.ok else []


class Visdom(Server):
    def __init__(self, folder, base_url="", login=()):
        super().__init__()
        self.folder, self.base_url, self.login = folder, base_url, login
        self.python = os.environ.get("VISDOM_PYTHON", ROOT / ".venv-visdom/bin/python")
        if not os.path.exists(self.python):
            pytest.fail("There is no Visdom server. Run: make .venv-visdom/.ready")

    def command(self):
        launcher = ROOT / "tests/visdom_server.py"
        return [self.python, launcher, self.port, self.folder, self.base_url, *self.login]

    def options(self, environment="main"):
        return {"host": "127.0.0.1", "port": self.port, "environment": environment}

    def windows(self, environment="main"):
        """By title."""
        url = self.url + self.base_url
        if self.login:
            digest = hashlib.sha256(self.login[1].encode()).hexdigest()
            self.session.post(url, json={"username": self.login[0], "password": digest})
        answer = self.session.post(f"{url}/win_data", json={"eid": environment, "win": None})
        return {window["title"]: window for window in answer.json().values()} if answer.ok else {}

    def traces(self, name, environment="main"):
        """By run."""
        window = self.windows(environment).get(name, {"content": {"data": []}})
        return {
            trace["name"]: list(zip(trace["x"], trace["y"])) for trace in window["content"]["data"]
        }


class MLflow(Server):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        switches = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        self.process_options = {"env": os.environ | switches, "start_new_session": True}

    def command(self):
        return [
            *(sys.executable, "-m", "mlflow", "server", "--workers", 1),
            *("--host", "127.0.0.1", "--port", self.port),
            *("--backend-store-uri", f"sqlite:///{self.folder}/mlflow.db"),
            *("--artifacts-destination", self.folder / "artifacts"),
        ]

    def stop(self, kill=False):
        if self.process and self.process.poll() is None:  # It serves from a child process.
            os.killpg(self.process.pid, signal.SIGKILL if kill else signal.SIGTERM)
            self.process.wait(60)

    def get(self, route, **parameters):
        url = f"{self.url}/api/2.0/mlflow/{route}"
        answer = self.session.get(url, params=parameters, timeout=60)
        answer.raise_for_status()
        return answer.json()

    def points(self, run_id, key):
        """Dicts of step, value and timestamp. MLflow does not keep the order of logging."""
        points = self.get("metrics/get-history", run_id=run_id, metric_key=key, max_results=25_000)
        return sorted(points.get("metrics", []), key=lambda p: (p["timestamp"], p["step"]))


class Trackio(Server):
    token = "a-write-token"

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        settings = {"TRACKIO_DIR": str(folder), "TRACKIO_WRITE_TOKEN": self.token}
        self.process_options = {"env": os.environ | settings}

    def command(self):
        options = f"host='127.0.0.1', server_port={self.port}, open_browser=False, share=False"
        return [sys.executable, "-c", f"import trackio; trackio.show({options}, block_thread=True)"]


class Proxy(socketserver.ThreadingTCPServer):
    """Passes connections on to a server, unless it is told to fail."""

    daemon_threads = True

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.target, self.fault = ("127.0.0.1", server.port), None
        self.bytes_passed = self.faults = 0
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    @contextmanager
    def failing(self, fault):
        """`fault` is "down", "mute", "answers lost", or an HTTP status to answer with."""
        self.fault = fault
        try:
            yield
        finally:
            self.fault = None

    def finish_request(self, client, address):
        has_failed = False
        with suppress(OSError), socket.create_connection(self.target) as server:
            while True:
                source = select.select([client, server], [], [])[0][0]
                data, fault = source.recv(1 << 20), self.fault
                if not data:
                    return
                if not fault or (fault == "answers lost" and source is client):
                    self.bytes_passed += len(data)
                    (server if source is client else client).sendall(data)
                    continue
                self.faults += not has_failed  # One request may come in any number of pieces.
                has_failed = True
                if isinstance(fault, int):
                    page = "<html>Log in</html>" if fault == 200 else ""
                    head = f"HTTP/1.1 {fault} No\r\nContent-Length: {len(page)}"
                    client.sendall(f"{head}\r\nConnection: close\r\n\r\n{page}".encode())
                    while client.recv(1 << 20):  # Unread data would reset the connection.
                        pass
                if fault != "mute":
                    return
