"""Whatever is public has something to show in help() and in an editor."""

import importlib
import inspect
from functools import cached_property

import pytest

pytestmark = pytest.mark.extra

MODULES = [
    *("rllog", "rllog.analysis", "rllog.cli", "rllog.records", "rllog.testing", "rllog.training"),
    *(f"rllog.adapters.{name}" for name in ("csv", "tensorboard", "visdom")),
    *(f"rllog.integrations.{name}" for name in ("gymnasium", "lightning", "ray", "sb3", "torchrl")),
]
DOCUMENTED = (property, cached_property, classmethod, staticmethod)


def methods_and_properties(cls):
    """Only what rllog defines: a bridge's framework documents its own base class."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("rllog")]
    for key, member in {k: v for base in ours[::-1] for k, v in vars(base).items()}.items():
        if key[0] != "_" and (inspect.isfunction(member) or isinstance(member, DOCUMENTED)):
            yield key, getattr(cls, key)


def undocumented(name, thing):
    members = methods_and_properties(thing) if isinstance(thing, type) else ()
    found = {name: thing} | {f"{name}.{key}": member for key, member in members}
    return [name for name, one in found.items() if not inspect.getdoc(one)]


@pytest.mark.parametrize("name", MODULES)
def test_every_public_name_has_a_docstring(name):
    module = importlib.import_module(name)
    public = {name: module} | {key: getattr(module, key) for key in module.__all__}
    assert [missing for pair in public.items() for missing in undocumented(*pair)] == []


def test_a_missing_docstring_is_noticed():
    class Bare:
        __module__ = "rllog.made_up"
        size = property(lambda self: 1)

        def told(self):
            """It has one."""

        def untold(self): ...

        def _private(self): ...

    assert undocumented("Bare", Bare) == ["Bare", "Bare.size", "Bare.untold"]
