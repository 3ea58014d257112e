"""The results table in each format."""

import csv
import io
import math
import shutil
import statistics
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from experiments import command as command
from experiments import make_run
from markdown_it import MarkdownIt

from rllog import analysis

pytestmark = pytest.mark.extra

NAMES = [r"a_b&c%d#e$f{g}~^\input{x}", "[1]*|<b>x</b>`", "=cmd(), λΔ--é'\"", "_x_ **y**", "*"]


@pytest.fixture
def scores():
    results = {
        ("pong", "dqn"): [10, 20, 30],
        ("pong", "ppo"): [-1, -2, -3],
        ("qbert", "dqn"): [1000, math.nan, 3000],
        ("qbert", "ppo"): [5000, 5000, 5000],
        ("seaquest", "ppo"): [0.01234],
    }
    return pd.DataFrame(
        {"env": env, "algo": algo, "score": score}
        for (env, algo), values in results.items()
        for score in values
    )


def test_the_dataframe(scores, warned):
    frame = analysis.table(scores, rows="env", columns="algo", band="range")
    assert frame.to_dict("index") == {
        "pong": {"dqn": "20.00 [10.00, 30.00] *", "ppo": "-2.00 [-3.00, -1.00]"},
        "qbert": {"dqn": "2000 [1000, 3000] (n=2) †", "ppo": "5000 [5000, 5000] *"},
        "seaquest": {"dqn": "", "ppo": "0.01234 [0.01234, 0.01234] (n=1)"},
    }
    assert "1 run without a score: row 7" in warned[0]
    lowest = analysis.table(scores, "env", "algo", lower_is_better=True)
    assert [cell.endswith("*") for cell in lowest.loc["pong"]] == [False, True]


def test_csv_has_the_unrounded_numbers(scores):
    text = analysis.table(scores, "env", "algo", band="sem", format="csv")
    first, *_, last = csv.DictReader(io.StringIO(text))
    error = statistics.stdev([10, 20, 30]) / math.sqrt(3)
    assert [float(first[key]) for key in ("center", "low", "high")] == [20, 20 - error, 20 + error]
    assert (first["env"], first["algo"], first["n"], first["best"]) == ("pong", "dqn", "3", "true")
    assert list(last.values()) == ["seaquest", "ppo", "0.01234", "", "", "1", "false", "false"]


@pytest.fixture
def hostile():
    return pd.DataFrame(
        {"env": env, "algo": algo, "score": score}
        for env, size in zip(NAMES, (1, -1e12, 1e-7, math.nan, 0))
        for index, algo in enumerate(NAMES[:2])
        for score in (size * index, size * 3)
    )


def test_names_stay_text_in_markdown_and_csv(hostile):
    markdown = analysis.table(hostile, "env", "algo", format="markdown")
    cells = [t for t in MarkdownIt().enable("table").parse(markdown) if t.type == "inline"]
    plain = {t.children[0].content for t in cells if [c.type for c in t.children] == ["text"]}
    assert plain >= set(NAMES)
    rows = csv.DictReader(io.StringIO(analysis.table(hostile, "env", "algo", format="csv")))
    assert {row["env"] for row in rows} == {"'" * name.startswith("=") + name for name in NAMES}


def test_latex(scores):
    lines = analysis.table(scores, "env", "algo", band="range", format="latex").splitlines()
    assert lines[5] == (
        r"pong & $\mathbf{20.00}$ {\scriptsize $[10.00, 30.00]$} & "
        r"$-2.00$ {\scriptsize $[-3.00, -1.00]$} \\"
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_compiles_with_any_names(hostile):
    Path("table.tex").write_text(analysis.table(hostile, "env", "algo", band="std", format="latex"))
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}"
    Path("main.tex").write_text(document + r"\end{document}")
    result = subprocess.run(["pdflatex", "-interaction=nonstopmode", "main"], capture_output=True)
    assert result.returncode == 0, result.stdout.decode(errors="replace")


def test_the_command(command, warned):
    for algo, length in (("[red]dqn", 100), ("ppo", 50)):
        for seed in range(2):
            make_run("run", [length + seed] * length, algo=algo, env="pong", seed=seed)
    arguments = "table", "logs", "return", "--by", "algo", "--task", "env"
    header, _, row, *notes = command(*arguments).splitlines()
    assert header.split() == ["env", "[red]dqn", "ppo"]
    assert " ".join(row.split()) == "pong 100.5 [100.0, 101.0] * 50.5 [50.0, 51.0]"
    assert notes[-1] == "Mean [95% bootstrap CI] of 2 runs. The best is marked *."
    assert "ppo on pong (49 of 99)" in warned.pop()
    command(*arguments, "--at", "49", "--last", "5", "-o", "table.md")
    assert "| pong | **100.5** [100.0, 101.0] |" in Path("table.md").read_text()
    assert warned == []
