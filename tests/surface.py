"""Lists rllog's public functions, classes and flags with their parameters.

Run against a release, it prints the file that tests/full/test_released.py holds later code to.
"""

import importlib
import inspect
import json

import typer

from rllog._registry import find_adapter
from rllog.cli._app import _app

MODULES = [
    *("rllog", "rllog.training", "rllog.testing", "rllog.cli"),
    *("rllog.analysis", "rllog.records"),
    *(f"rllog.adapters.{name}" for name in ("csv", "tensorboard", "visdom")),
    *(f"rllog.integrations.{name}" for name in ("gymnasium", "lightning", "ray", "sb3", "torchrl")),
]


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [
        [p.name, p.kind.name, "required" if p.default is p.empty else describe(p.default)]
        for p in found
    ]


def describe(default):
    return repr(default) if isinstance(default, str | int | float | None) else "an object"


def members(name, cls):
    """Only what rllog defines: a bridge's base class changes with its framework."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("rllog")]
    is_built_by_us = name.startswith(("rllog.records.", "rllog.analysis."))
    for key in {key for base in ours for key in vars(base)}:
        if key == "__init__" and is_built_by_us:
            continue
        if not key.startswith("_") or key in ("__init__", "_create_experiment"):
            member = getattr(cls, key)
            yield f"{name}.{key}", parameters(member) if inspect.isfunction(member) else None


def surface():
    found = {}
    for module in map(importlib.import_module, MODULES):
        for key in module.__all__:
            thing, name = getattr(module, key), f"{module.__name__}.{key}"
            if isinstance(thing, type):
                found.update(members(name, thing))
            found[name] = parameters(thing) if inspect.isfunction(thing) else None
    found["the console adapter"] = parameters(find_adapter("console").__init__)
    for name, command in typer.main.get_command(_app).commands.items():
        for position, flag in enumerate(command.params):
            default = "required" if flag.required else describe(flag.default)
            for word in flag.opts:
                key = word if word.startswith("-") else f"argument {position}"
                found[f"rllog {name} {key}"] = [["value", "FLAG", default]]
    return dict(sorted(found.items()))


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in surface().items())
    print("{\n" + ",\n".join(lines) + "\n}")
