"""`rllog rank` and `analysis.rank`: the order of settings, and how a terminal shows it."""

import itertools
import json
import math
import subprocess
import sys

import pytest
from experiments import command as command
from experiments import make_run

from rllog import analysis


def ranked(command, *flags, name="return"):
    return json.loads(command("rank", "logs", name, "--json", *flags))


def settings(command, *flags, name="return"):
    found = ranked(command, *flags, name=name)["settings"]
    return [(*one["hparams"].values(), one["center"]) for one in found]


def test_a_sweep_of_36_settings_fits_80_columns(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    grid = itertools.product([1e-4, 3e-4, 1e-3, 3e-3], [0.9, 0.99, 0.999], [32, 64, 128])
    for place, (lr, gamma, size) in enumerate(grid):
        algo = {"optimizer": {"learning_rate": lr}, "discount": gamma, "net": {"hidden_size": size}}
        for seed in range(2):
            make_run("run", [100 + 10 * place + seed], algo=algo, seed=seed)
    lines = command("rank", "logs", "return").splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[0].split() == ["#", "score", "n", "learning_rate", "discount", "hidden_size"]
    assert " ".join(lines[2].split()).startswith("1 450.5 [444.1, 456.9] 2 0.003 0.999 128")
    assert " ".join(lines[37].split()).startswith("36 100.5 [ 94.1, 106.9] 2 0.0001 0.9 32")
    assert lines[38:] == [
        "",
        "The score of a run is its mean return over the last 10% of the steps.",
        "A setting has the mean [95% CI] of its n runs.",
        "The interval of the first overlaps that of 1 other.",
    ]
    top = command("rank", "logs", "return", "--top", "3")
    assert "the best 3 of 36 settings" in top and len(top.split("\n\n")[0].splitlines()) == 5


def test_a_random_search_shows_every_hparam_that_was_drawn(command):
    make_run("a", [1], algo="ppo", clip=0.2, lr=0.000123456789, gamma=0.91, fixed=1)
    make_run("b", [3], algo="ppo", clip=0.2, lr=0.000987654321, gamma=0.97, fixed=1)
    make_run("c", [2], algo="sac", tau=0.1, lr=0.000555555555, gamma=0.95, fixed=1)
    header, _, first, *rest = command("rank", "logs", "return").splitlines()
    assert header.split() == ["#", "score", "n", "algo", "lr", "gamma"]
    assert first.split()[:6] == ["1", "3.000", "1", "ppo", "0.0009877", "0.97"]
    assert "With too few runs there is no interval, and a place may be luck." in rest
    assert ranked(command)["settings"][0] == {
        "hparams": {"algo": "ppo", "lr": 0.000987654321, "gamma": 0.97},
        "center": 3,
        "low": None,
        "high": None,
        "n": 1,
        "unscored": 0,
        "runs": ["b"],
    }


def test_hparams_that_have_no_room_follow_below(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for value in (1, 2):
        make_run("run", [value], **{f"coefficient_{index}": value for index in range(9)})
    text = command("rank", "logs", "return")
    assert max(map(len, text.splitlines())) <= 80
    assert all(f"coefficient_{index}" in text for index in range(9))


def test_a_loss_is_better_when_lower_and_diverged_settings_are_last(command):
    losses = {1: [4, 6], 2: [1, 3], 3: [math.nan] * 2, 4: [9, math.inf], 5: [0, math.nan]}
    for lr, values in losses.items():
        for seed, value in enumerate(values):
            make_run("run", [7, value], metric="loss", lr=lr, seed=seed)
    assert settings(command, name="loss") == [(2, 2), (1, 5), (5, None), (4, None), (3, None)]
    assert settings(command, "--higher-is-better", name="loss")[:3] == [(1, 5), (2, 2), (4, None)]
    text = command("rank", "logs", "loss")
    assert "1 of 2 diverged" in text and "4 runs diverged" in text


def test_steps_to_a_threshold(command):
    for lr, values in {1: [0, 0, 0, 9], 2: [0, 9, 9, 9], 3: [0, 1, 2, 3]}.items():
        make_run("run", values, lr=lr)
    assert settings(command, "--score", "steps-to=9") == [(2, 1), (1, 3), (3, None)]
    assert "1 of 1 never reached it" in command("rank", "logs", "return", "--score", "steps-to=9")


def test_tasks_are_put_on_one_scale(command):
    results = {"a": (10, 1000, 1), "b": (0, 1100, 2), "c": (5, 0, None)}
    for algo, scores in results.items():
        for env, score in zip(("pong", "qbert", "ant"), scores):
            if score is not None:
                make_run("run", [score], algo=algo, env=env)
    assert settings(command) == [("a", pytest.approx(21 / 22)), ("b", 0.5), ("c", 0.25)]
    assert settings(command, "--normalize", "none")[0] == ("b", 550)
    notes = " ".join(ranked(command)["notes"])
    assert "on 2 tasks" in notes and "counts as 0" in notes and "ant (no runs of c)" in notes
    assert "over tasks has no band 'std'" in command("rank", "logs", "return", "--band", "std")


def test_it_names_the_setting_that_cuts_the_others_short(command):
    make_run("long", range(100), lr=1)
    make_run("short", [20] * 10, lr=2)
    make_run("lacking", [1], metric="loss", lr=3)
    assert settings(command) == [(2, 20), (1, 9)]
    notes = " ".join(ranked(command)["notes"])
    assert "at step 9. That is as far as short and its" in notes and "lacking" in notes
    assert settings(command, "--at", "end")[0] == (1, 94.5)


def test_names_stay_text_and_the_command_needs_no_extra():
    make_run("a", [1], algo="[red]\x1b[2J")
    make_run("b", [2], algo="ppo")
    code = (
        "import sys; sys.modules.update(pandas=None, matplotlib=None); "
        "sys.stdout.reconfigure(encoding='ascii'); from rllog.cli import main; main()"
    )
    text = subprocess.check_output(
        [sys.executable, "-c", code, "rank", "logs", "return"], text=True
    )
    assert r"[red]\x1b[2J" in text and "\\u" not in text


@pytest.mark.extra
def test_the_dataframe(warned):
    for n, values in {1: [1, 3], 2: [5, 7]}.items():
        for seed, value in enumerate(values):
            make_run("run", [value], n=n, seed=seed)
    frame = analysis.rank("logs", "return", band="range")
    assert list(frame) == ["hparams.n", "center", "low", "high", "n"]
    assert frame.to_numpy().tolist() == [[2, 6, 5, 7, 2], [1, 2, 1, 3, 2]]
    assert (frame.attrs["notes"][0], warned) == (frame.attrs["score"], [])
