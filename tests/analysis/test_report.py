"""`rllog report`: its files, its numbers, and what it leaves alone."""

import html
import math
import re
import time
from pathlib import Path

import pytest
from experiments import command as command
from experiments import make_run

import rllog
from rllog.analysis._normalize import parse_normalize

pytestmark = pytest.mark.extra

REPORT = ("report", "logs", "return", "--by", "algo", "--task", "env", "-o", "paper")
HOSTILE = "<script>../$\\x$\x1b"


def experiment(algos=("dqn", "ppo"), envs=("pong", "qbert")):
    """The scores are 10 times the method's place, plus the seed."""
    for index, algo in enumerate(algos):
        for env in envs:
            for seed in range(2):
                make_run("run", [0] + [10 * index + seed] * 9, algo=algo, env=env, seed=seed)


def page_text():
    source = Path("paper/index.html").read_text()
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", source)).split())


def files():
    return {path.name: path.read_bytes() for path in Path("paper").iterdir()}


def test_the_files_and_their_numbers_are_the_same_each_time(command):
    experiment()
    for table in Path("logs").glob("*/scalars.csv"):  # A minute between two points.
        rows = re.sub(
            r"(?m)^(\d+)(,.*,).*$",
            lambda m: f"{m[1]}{m[2]}{time.time() + 60 * int(m[1])}",
            table.read_text(),
        )
        table.write_text(rows)
    Path("human.csv").write_text("game,random,human\npong,0,10\nqbert, 0, 20\n")
    assert command(*REPORT, "--normalize", "human.csv").startswith("Wrote paper/index.html")
    assert command.printed.err == ""
    first = files()
    figures = ["aggregate", "aggregate_curve", "curves", "curves_time", "improvement", "profile"]
    pdfs = {f"{name}.pdf" for name in figures}
    assert first.keys() == {".rllog-report.json", "index.html", "table.tex", *pdfs}
    assert all(first[name][:4] == b"%PDF" and b"/Type3" not in first[name] for name in pdfs)
    assert re.findall(rb'(?:src|href)="(.{14})', first["index.html"]) == [b"data:image/png"] * 6
    assert rb"pong & $0.50$ {\scriptsize $[-5.85, 6.85]$} & $\mathbf{10.50}$" in first["table.tex"]
    for expected in (
        "8 runs, 2 methods, 2 tasks",
        "ppo 0.775 [",  # The middle half of 0.5, 0.55, 1 and 1.1.
        "ppo beats dqn 1.000 [0.541, 1.000]",
        "qbert 0 20",
        "run_8 ppo qbert finished 9 11",
    ):
        assert expected in page_text()
    command(*REPORT, "--normalize", "human.csv")
    assert files() == first


def test_troubled_runs_and_names(command):
    experiment(algos=(HOSTILE, "ppo"), envs=(HOSTILE,))
    make_run("diverged", [0] * 9 + [math.nan], algo="ppo", env=HOSTILE, seed=2)
    make_run("short", [0, 5, 5], algo="ppo", env=HOSTILE, seed=3)
    make_run("lacking", [0], metric="loss", algo="sac", env="unscored", seed=0)
    Path("logs/broken").mkdir()
    Path("logs/broken/progress.csv").write_text("a,b\n1,2\n")
    assert command(*REPORT, "--lower-is-better").startswith("Wrote")
    notes, rest = page_text().split("Final scores")
    assert [name for name in ("diverged", "short", "lacking", "broken") if name not in notes] == []
    shown = HOSTILE.replace("\x1b", r"\x1b")
    assert f"{shown} beats ppo 1.000" in rest
    assert f"counts as 1 {shown} 11 0" in rest
    assert "5 of 6 runs have a score" in rest and "1 of 4 diverged" in rest
    assert "lacking no values of return" in rest
    assert "each run was logged at one moment" in rest and "curves_time.pdf" not in files()
    assert b"<script" not in files()["index.html"]


def test_only_its_own_files_are_replaced(command):
    experiment(envs=("pong",))
    Path("paper").mkdir()
    Path("paper/table.tex").write_text("mine")
    assert "table.tex was not written by rllog report" in command(*REPORT)
    assert files() == {"table.tex": b"mine"}
    Path("paper/table.tex").rename("paper/main.tex")
    command(*REPORT)
    assert "improvement.pdf" in files()
    command(*REPORT, "--where", "algo=ppo")
    assert ("improvement.pdf" in files(), files()["main.tex"]) == (False, b"mine")
    Path("paper/table.tex").write_text("edited")
    before = files()
    assert ("or was changed since" in command(*REPORT), files()) == (True, before)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("s.json", '{"pong": [0, 1e1]}', "no normalising scores for the task 'qbert'"),
        ("s.yaml", "pong: [10, 0]\nqbert: [0, 1]", "10 counts as 0 and 0 as 1 on pong"),
        ("s.yaml", "pong: 10", "two different numbers"),
        ("s.yaml", "pong: [", "Can't read normalising scores from s.yaml"),
        ("s.csv", "pong,0,1,2", "Its columns are not known"),
        ("s.csv", "game,a,b\npong,0,1\nqbert,0,1", "Its columns are not known"),
        ("s.csv", "game,random,dqn,ppo\npong,0,1,2", "are not clear"),
        ("s.csv", "pong,1,1", "two different numbers"),
        ("s.csv", "pong,0,1\npong,0,2", "the task 'pong' twice"),
        ("s.csv", "", "Write CSV rows such as"),
    ],
)
def test_bad_normalising_scores(command, file, content, message):
    experiment(algos=("ppo",))
    Path(file).write_text(content)
    assert message in command(*REPORT, "--normalize", file)
    assert not Path("paper").exists()


def test_normalising_scores_in_json_with_tabs(command):
    experiment(algos=("ppo",))
    Path("s.json").write_text('{\n\t"pong": [0, 10],\n\t"qbert": [-1, 4]\n}')
    command(*REPORT, "--normalize", "s.json")
    assert "counts as 1 pong 0 10 qbert -1 4" in page_text()


@pytest.mark.parametrize(
    "text",
    [
        "pong,-20.7,14.6\n",
        "game,human,random\npong,14.6,-20.7\n",
        "game;random;human\npong;-20,7;14,6\n",
        "pong;-20,7;14,6\n",
        "game\trandom\thuman\npong\t\u221220.7\t14.6\n",
        "Reference scores,,,\ngame,random,human,\npong,-20.7,14.6,\n  \n",
        "source,Average Human,Game,Random\npaper,14.6,pong,-20.7\n",
        "env,reference,random\npong,14.6,-20.7\n",
        "env,ref_min_score,ref_max_score\nqbert,163.9,13455.0\npong,-20.7,14.6",
    ],
)
def test_a_table_of_normalising_scores_as_people_save_it(text):
    Path("s.csv").write_text(text, "utf-8")
    assert parse_normalize("s.csv")["pong"] == (-20.7, 14.6)


def test_of_dozens_of_settings_the_figures_show_the_best_few(command):
    for width in range(36):
        with rllog.set_adapter("csv", "run") as run:
            run.log_hparams({"width": width})
            run.log_series("return", [0, width])
    command("report", "logs", "return", "-o", "paper")
    assert "The figures show the 7 of 36 methods with the best IQM" in page_text()
    assert re.findall(r"width = 35 beats width = (\d+)", page_text()) == [
        *map(str, range(34, 28, -1))
    ]
    assert len(re.findall(rb"(?m)^width = ", files()["table.tex"])) == 36
    assert len(files()["index.html"]) < 1e6
    heights = re.findall(rb"MediaBox \[ 0 0 \S+ (\S+)", b"".join(files().values()))
    assert len(heights) == 4 and max(map(float, heights)) < 6 * 72


def test_methods_without_a_common_task_still_get_their_table_and_curves(command):
    experiment(algos=("dqn",), envs=("pong",))
    experiment(algos=("sac",), envs=("ant",))
    command(*REPORT)
    assert "No task has results of every method" in page_text()
    assert files().keys() == {".rllog-report.json", "index.html", "table.tex", "curves.pdf"}


def test_a_task_that_is_left_out_is_left_out_of_every_pair(command):
    results = {"a": {"pong": 1, "qbert": 9, "alien": 9}, "c": {"pong": 3}}
    results["b"] = dict.fromkeys(results["a"], 5)
    for algo, by_env in results.items():
        for env, value in by_env.items():
            make_run("run", [value] * 2, algo=algo, env=env)
    command(*REPORT)
    assert "Left out for every method" in page_text() and "b beats a 1.0" in page_text()
