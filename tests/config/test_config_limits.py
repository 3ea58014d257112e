"""Small configs that stand for huge ones are refused, and ordinary reuse is not."""

import json
import sys
from pathlib import Path

import pytest
import yaml
from omegaconf import OmegaConf

import rllog
from rllog._config import files, limits
from rllog.testing import MemoryLogger
from rllog.training import load_params


def levels(first, later, count=12):
    """Lines of YAML. In `later`, N stands for the line's number and P for that of the previous."""
    rest = (later.replace("N", str(n)).replace("P", str(n - 1)) for n in range(1, count))
    return "\n".join([first, *rest])


def nine(item):
    return ", ".join([item] * 9)


ALIASES = {
    "aliases": levels("a0: &a0 [1]", f"aN: &aN [{nine('*aP')}]"),
    "merge keys": levels("a0: &a0 {k: 1}", f"aN: &aN {{<<: [{nine('*aP')}]}}"),
    "long text": f"a: &a {'x' * 10**4}\nb: [{', '.join(['*a'] * 10**4)}]",
    "loop": "a: &a [*a]",
    "deep": "a: " + "[" * 5000 + "]" * 5000,
    "deep by aliases": levels("a0: &a0 [1]", "aN: &aN [*aP]", 70),
}
INTERPOLATIONS = {
    "text": levels("a0: x", "aN: " + "${aP}" * 9),
    "empty text": levels("a0: ''", "aN: " + "${aP}" * 9),
    "lists": levels("a0: [1]", f"aN: [{nine(repr('${aP}'))}]"),
    "relative": levels("a0: {k: x}", "aN:\n  k: " + "${..aP.k}" * 9),
    "select": levels("a0: x", "aN: " + "${oc.select:aP,0}" * 9),
    "computed key": levels("a0: x", "nP: aP\naN: " + "${${nP}}" * 9),
    "through a link": levels("a0: [x]", "bP: ${aP}\naN:\n- " + "${bP[0]}" * 9),
}
FILES = {
    **{f"{name}.yaml": text for name, text in (ALIASES | INTERPOLATIONS).items()},
    "deep.json": '{"a":' * 100 + "1" + "}" * 100,
    "deeper.json": "[" * 100_000 + "]" * 100_000,
    "deep.toml": ".".join("a" * 100) + " = 1",
    "long key.toml": ".".join("a" * 100_000) + " = 1",
    "deeper.toml": "a = " + "[" * 5000 + "]" * 5000,
}
LIMIT = "the config (is|has|repeats) over [0-9]"


@pytest.mark.parametrize("name", FILES)
def test_a_file_past_a_limit_is_refused(name):
    Path(name).write_text(FILES[name])
    with pytest.raises(ValueError, match=f"{name}.*{LIMIT}"):
        load_params(name)
    with pytest.raises(ValueError, match=LIMIT):
        rllog.set_adapter("csv", "run", name)


def test_a_huge_file_is_refused():
    with open("huge.json", "wb") as file:
        file.truncate(2**26 + 1)
    with pytest.raises(ValueError, match="over 64 MiB"):
        load_params("huge.json")


@pytest.mark.parametrize("name", INTERPOLATIONS)
def test_interpolations_that_multiply_are_refused_in_memory(name):
    config = OmegaConf.create(INTERPOLATIONS[name])
    for given in (config, {"nested": config}):
        with pytest.raises(ValueError, match=LIMIT):
            MemoryLogger().log_hparams(given)


@pytest.mark.parametrize(
    ("file", "text"),
    [*(("hparams.yaml", text) for text in ALIASES.values()), ("hparams.json", FILES["deep.json"])],
    ids=[*ALIASES, "json"],
)
def test_a_run_is_read_without_hparams_that_are_past_a_limit(warned, file, text):
    if file == "hparams.json":
        with rllog.set_adapter("csv", "run", log_dir=".") as run:
            run.log_scalar("loss", 2.0, 1)
    else:
        Path("run").mkdir()
        Path("run/metrics.csv").write_text("step,loss\n1,2\n")
    Path("run", file).write_text(text)
    stored = rllog.read_run("run")
    assert (stored.hparams, list(stored.scalars("loss").values)) == ({}, [2])
    assert ["left out" in message and " over " in message for message in warned] == [True]


def test_ordinary_reuse_is_read():
    Path("params.yaml").write_text(
        "base: &base {lr: 3e-4, sizes: [64, 32]}\n"
        "actor: {<<: *base, lr: 1}\n"
        "which: actor\n"
        "name: ${which}-${${which}.sizes[1]}\n"
        "critic: ${base}\n"
    )
    base = {"lr": 3e-4, "sizes": [64, 32]}
    expected = {"base": base, "actor": base | {"lr": 1}, "which": "actor", "name": "actor-32"}
    assert load_params("params.yaml") == expected | {"critic": base}


@pytest.mark.parametrize("name", ["deepest.json", "deepest.yaml"])
def test_the_deepest_config_is_read_and_stored(name):
    text = '{"a": ' * 64 + "1" + "}" * 64
    Path(name).write_text(text)
    with rllog.set_adapter("csv", "run") as run:
        run.log_hparams(load_params(name))
    assert rllog.read_run(run.log_dir).hparams == json.loads(text)


def test_from_config_refuses_interpolations_that_multiply():
    from omegaconf import OmegaConf

    levels = {f"a{i}": f"${{a{i - 1}}}" * 9 for i in range(1, 12)}
    cfg = OmegaConf.create(
        {"a0": "x", **levels, "logger": {"adapter": "csv", "exp_name": "${a11}"}}
    )
    with pytest.raises(ValueError, match="config"):
        rllog.from_config(cfg.logger)


MANY_VALUES = {
    "list.yaml": lambda count: "a:\n" + "- 1.5\n" * (count - 2),
    "keys.yaml": lambda count: "".join(f"k{n}: 1\n" for n in range(count - 1)),
    "list.json": lambda count: json.dumps({"a": [[]] * (count - 2)}),
    "list.toml": lambda count: "a = [" + "1," * (count - 2) + "]",
    "keys.toml": lambda count: "".join(f"k{n} = 1\n" for n in range(count - 1)),
    "tables.toml": lambda count: "[[a]]\n" * (count - 2),
}


@pytest.mark.parametrize("name", MANY_VALUES)
def test_too_many_values_are_refused_before_any_is_built(monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_VALUES", 100)
    Path(name).write_text(MANY_VALUES[name](100))
    assert files.read_config_file(Path(name))
    Path(name).write_text(MANY_VALUES[name](104))
    toml = files.load("tomllib" if sys.version_info >= (3, 11) else "tomli")
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="over 100 values"):
        for module, parser in ((yaml, "load"), (json, "loads"), (toml, "loads")):
            patch.delattr(module, parser)
        files.read_config_file(Path(name))


def test_punctuation_in_texts_and_comments_does_not_count(monkeypatch):
    monkeypatch.setattr(limits, "MAX_VALUES", 10)
    marks = ",={[" * 50 + "." * 100
    config = {"a": "\\", "b": f'"{marks}', "c": f"\n{marks}", "d": marks}
    Path("a.json").write_text(json.dumps(config))
    Path("a.toml").write_text(
        f"a = '\\' # it's {marks}\nb = \"\\\"{marks}\"\nc = '''\n\n{marks}'''\nd = '{marks}'"
    )
    assert [files.read_config_file(Path(name)) for name in ("a.json", "a.toml")] == [config] * 2


def test_a_run_is_read_without_a_long_yaml_that_is_never_built(warned, monkeypatch):
    monkeypatch.setattr(limits, "MAX_VALUES", 100)
    monkeypatch.delattr(yaml, "load")
    Path("run").mkdir()
    Path("run/progress.csv").write_text("step,x\n1,2\n")
    Path("run/config.yaml").write_text(MANY_VALUES["list.yaml"](101))
    assert rllog.read_run("run").hparams == {}
    assert ["over 100 values" in message for message in warned] == [True]


def test_measuring_a_config_stops_at_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_VALUES", 100)
    visits, measure = [], limits._measure
    monkeypatch.setattr(limits, "_measure", lambda *given: visits.append(1) or measure(*given))
    with pytest.raises(ValueError, match="over 100 values"):
        MemoryLogger().log_hparams({"a": [[0] * 60 for _ in range(100)]})
    assert len(visits) == 101
