"""Starts the copier as a script."""

import os
import sys
from importlib import import_module
from types import ModuleType

if __name__ == "__main__":
    top = os.path.join(os.path.dirname(__file__), *[os.pardir] * 4)
    # Empty packages take the place of those whose `__init__` would import rllog's dependencies.
    for package in ("rllog", "rllog._run", "rllog._run.capture", "rllog._support.platform"):
        sys.modules[package] = empty = ModuleType(package)
        empty.__path__ = [os.path.normpath(os.path.join(top, *package.split(".")))]
    import_module("rllog._run.capture.copier.server").serve(sys.argv[1:])
