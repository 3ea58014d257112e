"""Starting `rllog view`, and the Chromium on PATH."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import requests
from playwright.sync_api import sync_playwright

# Chromium must not call home, so it can look up no name at all.
_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync", "--no-proxy-server"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


class View:
    """`rllog view` in a process of its own, on a free port unless a flag names one."""

    def __init__(self, folder, *flags, browser=False, executable=sys.executable, **environment):
        command = [executable, "-m", "rllog", "view", folder, "--port", 0, *flags]
        self.process = subprocess.Popen(
            [*map(str, command), *([] if browser else ["--no-browser"])],
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, **environment},
        )
        self.url = next(line.strip() for line in self.process.stdout if "http://" in line)
        self.address, _, self.token = self.url.partition("#token=")
        self.port = int(self.address.rstrip("/").rpartition(":")[2])
        self.session = requests.Session()
        self.session.trust_env = False

    def get(self, path, **headers):
        return self.session.get(self.address + path, headers=headers, timeout=60)

    def post(self, topic, question, token=None):
        headers = {"X-Rllog-Token": self.token if token is None else token}
        url = f"{self.address}api/{topic}"
        return self.session.post(url, json=question, headers=headers, timeout=200)

    def ask(self, topic, **question):
        response = self.post(topic, question)
        assert response.ok, response.text
        return response.json()

    def stop(self):
        self.process.terminate()
        self.process.wait(60)
        self.process.stdout.close()
        self.session.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()
