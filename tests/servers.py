"""Real TensorBoard and Visdom servers on 127.0.0.1."""

import hashlib
import os
import socket
import subprocess
import sys
from contextlib import suppress

import pytest
import requests
from helpers import ROOT, wait_until


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    def __init__(self):
        self.port, self.process = free_port(), None
        self.url = f"http://127.0.0.1:{self.port}"
        self.session = requests.Session()
        self.session.trust_env = False

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(list(map(str, self.command())), **quiet)
        wait_until(self._listens)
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
