"""Starts the helper. `_bucket/helper.py` imports this in a new interpreter."""

from importlib import import_module

from .._support.platform.streams import leave_parent

leave_parent()  # Before any import can start a thread.
import_module(f"{__package__}.server").serve()
