"""These tests are collected only where there is nothing but loopback: see test_with_a_server.py."""

import os
import sys
from itertools import count

import pytest
from s3_server import BUCKET, Gateway, SeaweedFS, is_cut_off, settings_for

collect_ignore_glob = [] if sys.platform == "linux" and os.getpid() == 1 and is_cut_off() else ["*"]
_numbers = count()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with SeaweedFS(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server.start()


@pytest.fixture(scope="session")
def _gateway(s3):
    with Gateway(s3) as gateway:
        yield gateway


@pytest.fixture
def gateway(_gateway, monkeypatch):
    """Has this test's requests go through the proxy."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", _gateway.url)
    _gateway.requests.clear()
    yield _gateway
    _gateway.fault = lambda request: None


@pytest.fixture(autouse=True)
def machine(s3, tmp_path, monkeypatch):
    """`machine(name)` goes on with another disk. Nothing is uploaded but when it is asked for."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "AZURE_"))]:
        monkeypatch.delenv(name)
    for name, value in {**settings_for(s3.url), "RLLOG_UPLOAD_SECONDS": "1000"}.items():
        monkeypatch.setenv(name, value)

    def switch(name):
        monkeypatch.setenv("RLLOG_SPOOL", str(tmp_path / name))
        return tmp_path / name

    switch("first")
    return switch


@pytest.fixture
def logs():
    """A URL with nothing below it."""
    return f"s3://{BUCKET}/{next(_numbers)}/logs"
