"""The benchmarks are run by hand, so a rename could break them unseen."""

import os

import pytest
from helpers import ROOT, python

pytestmark = pytest.mark.extra
IMPORT_EACH = """
from benchmarks.__main__ import COMPARISONS
for _, function, _, _ in COMPARISONS.values():
    module, name = function.split(".")
    exec(f"from benchmarks.{module} import {name}")
    print(module)
"""


def test_each_benchmark_can_be_imported():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "tests")))}
    imported = {*python("-c", IMPORT_EACH, env=environment).stdout.split()}
    modules = {path.stem for path in (ROOT / "benchmarks").glob("[a-z]*.py")}
    assert imported == modules - {"common"}
