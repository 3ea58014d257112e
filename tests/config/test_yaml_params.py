"""YAML as `yaml.dump` and Hydra leave it."""

import argparse
import collections
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import rllog
from rllog._config.files import load_yaml
from rllog.training import load_params


def loaded(text):
    Path("params.yaml").write_text(text)
    return load_params("params.yaml")


@pytest.mark.parametrize("more", ["", "again: ${sizes[1][0]}\n"])
def test_what_yaml_dump_writes(more):
    same = {"sizes": (64, (32,)), "ids": slice(None, 3), "out": Path("a/b"), "day": "2020-01-01"}
    dumped = same | {
        "args": argparse.Namespace(seed=1),
        "ordered": collections.OrderedDict(b=1, a=(2,)),
        "lr": np.float64(0.5),
        "kind": collections.Counter,
    }
    assert loaded(yaml.dump(dumped) + more) == same | {
        "args": {"seed": 1},
        "ordered": {"b": 1, "a": (2,)},
        "lr": 0.5,
        "kind": "collections.Counter",
    } | ({"again": 32} if more else {})


def test_a_tag_imports_and_runs_nothing():
    assert loaded("a: !!python/name:this.s\nb: !!python/object:this.C {k: 1}") == {
        "a": "this.s",
        "b": {"k": 1},
    }
    assert "this" not in sys.modules
    with pytest.raises(ValueError, match=r"line 2 has the tag .*os\.mkdir.*plain value"):
        loaded("lr: 1\nx: !!python/object/apply:os.mkdir [made]")
    assert not Path("made").exists()


def test_interpolations_that_fail_keep_their_text(warned):
    kept = {
        "dir": "${hydra:runtime.cwd}/out",
        "up": "${...num_envs}",
        "user": "${oc.env:RLLOG_NOT_SET}",
        "sum": "${eval:'1 + 1'}",
        "loop": "${loop}",
        "shell": "echo ${#list[@]} ${",
        "of_unset": "${unset}",
    }
    group = {"lr": "${lr}", "job": "${hydra:job.name}"}
    text = yaml.dump(kept | {"unset": "???", "lr": 0.1, "group": group, "copy": "${group}"})
    group["lr"] = 0.1
    assert loaded(text) == kept | {"unset": "???", "lr": 0.1, "group": group, "copy": group}
    (message,) = warned
    assert all(repr(key) in message for key in [*kept, "group.job"])


@pytest.mark.parametrize("value", ["${oc.env:RLLOG_NOT_SET}", "${"])
def test_an_adapters_options_must_still_resolve(value):
    Path("options.yaml").write_text(f"visdom:\n  server: {value}\n")
    with pytest.raises(ValueError, match=r"options\.yaml"):
        rllog.set_adapter("csv", "run", "options.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", "duplicate key a: line 3"),
        ("just words", "holds a str"),
        ("a: {x: '${b}'}\nb: {y: '${a}'}", "levels deep"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(ValueError, match=message):
        loaded(text)


def test_an_alias_is_a_copy():
    params = loaded("a: &a [1]\nb: *a\nday: 2020-01-01")
    params["a"].append(2)
    assert params == {"a": [1, 2], "b": [1], "day": "2020-01-01"}


def test_another_tools_yaml_is_read_leniently_and_nothing_in_it_is_run():
    text = """
        lr: 1
        lr: 3e-4
        made: !!python/object/apply:os.mkdir [made]
        net: !Custom {width: 2}
        home: !!python/object/apply:pathlib.PosixPath [/, data]
    """
    expected = {"lr": 3e-4, "made": ["made"], "net": {"width": 2}, "home": "/data"}
    assert load_yaml(text, lenient=True) == expected and not Path("made").exists()
    assert load_yaml(text, lenient=True, exponents=False)["lr"] == "3e-4"
