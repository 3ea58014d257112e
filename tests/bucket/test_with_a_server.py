"""Runs the tests in `on_loopback/`, with their S3 server, where nothing else can be reached."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, python
from s3_server import WEED

pytestmark = pytest.mark.extra
# With its own process ids, nothing that the tests start can outlive them.
CUT_OFF = ["unshare", "-rnpf", "--kill-child", "--mount-proc"]


@pytest.mark.timeout(1200)
def test_buckets(tmp_path):
    """To run some of them, pass pytest's flags in BUCKET_TESTS, as in `BUCKET_TESTS="-k kill"`."""
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    if not WEED.exists():
        give_up("needs SeaweedFS, which `make seaweedfs` installs with micromamba")
    if not shutil.which("unshare") or subprocess.run([*CUT_OFF, "true"]).returncode:
        give_up("needs network and process namespaces")
    command = [
        *(*CUT_OFF, sys.executable, ROOT / "tests/loopback_only.py", "-m", "pytest", "-q"),
        *(ROOT / "tests/bucket/on_loopback", "--tb=short", "-p", "no:cacheprovider"),
        *("--basetemp", tmp_path / "inside", *os.environ.get("BUCKET_TESTS", "").split()),
    ]
    result = python(*command[1:], executable=command[0], timeout=1100)
    assert " passed" in result.stdout and "skipped" not in result.stdout
