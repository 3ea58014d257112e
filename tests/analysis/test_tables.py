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
        ("pong", "ppo"): [-21, -22, -23],
        ("qbert", "dqn"): [1000, math.nan, 3000],
        ("qbert", "ppo"): [5000, 5000, 5000],
        ("seaquest", "ppo"): [0.01234],
    }
    return pd.DataFrame(
        {"env": env, "algo": algo, "score": score}
        for (env, algo), values in results.items()
        for score in values
    )


def test_the_dataframe(scores):
    frame = analysis.table(scores, rows="env", columns="algo", band="range")
    assert frame.to_dict("index") == {
        "pong": {"dqn": "20.00 [10.00, 30.00] *", "ppo": "-22.00 [-23.00, -21.00]"},
        "qbert": {"dqn": "1 of 3 diverged", "ppo": "5000 [5000, 5000] *"},
        "seaquest": {"dqn": "", "ppo": "0.01234 [0.01234, 0.01234] (n=1)"},
    }
    assert frame.attrs["notes"][-1].startswith("1 run diverged: row 7")
    median = analysis.table(scores, "env", "algo", stat="median")
    assert median.loc["qbert", "dqn"] == "1000 †"
    lowest = analysis.table(scores, "env", "algo", lower_is_better=True)
    assert [cell.endswith("*") for cell in lowest.loc["pong"]] == [False, True]


def test_csv_has_the_unrounded_numbers(scores):
    text = analysis.table(scores, "env", "algo", band="sem", format="csv")
    first, *_, last = csv.DictReader(io.StringIO(text))
    error = statistics.stdev([10, 20, 30]) / math.sqrt(3)
    assert [float(first[key]) for key in ("center", "low", "high")] == [20, 20 - error, 20 + error]
    assert (first["env"], first["algo"], first["n"], first["best"]) == ("pong", "dqn", "3", "true")
    assert ",".join(last.values()) == "seaquest,ppo,0.01234,,,1,false,false,0,,,"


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
        r"$-22.00$ {\scriptsize $[-23.00, -21.00]$} \\"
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
    assert " ".join(row.split()) == "pong 100.5 [94.1, 106.9] * 50.5 [44.1, 56.9]"
    assert notes[2:] == [
        "Mean [95% CI] of 2 runs.",
        "*: the highest, and all that a Welch t-test does not tell from it (two-sided, 5%).",
        "All runs are scored at step 49.",
    ]
    command(*arguments, "--at", "end", "--last", "5", "-o", "table.md")
    assert "| pong | **100.5** [94.1, 106.9] |" in Path("table.md").read_text()
    assert ("scored at" in Path("table.md").read_text(), warned) == (False, [])


@pytest.mark.parametrize(
    ("name", "flags", "winner"),
    [
        ("eval/loss", [], "low"),
        ("mse", [], "low"),
        ("return", [], "high"),
        ("losses/explained_variance", [], "high"),
        ("cost", ["--higher-is-better"], "high"),
        ("steps_to_goal", ["--lower-is-better"], "low"),
    ],
)
def test_one_rule_says_which_way_is_better(command, name, flags, winner):
    for algo, value in (("low", 0.1), ("high", 9)):
        for seed in range(2):
            make_run(f"{algo}{seed}", [5, value + seed / 100], metric=name, algo=algo, seed=seed)
    rows = csv.DictReader(io.StringIO(command("table", "logs", name, "--format=csv", *flags)))
    assert [row["algo"] for row in rows if row["best"] == "true"] == [winner]
    if not flags:
        cells = analysis.table(analysis.scores("logs", name), None, "algo").iloc[0]
        assert cells.index[cells.str.endswith("*")].tolist() == [winner]
        best = analysis.summary("logs", f"{name}:best").set_index("name").iloc[:, 0]
        assert best[f"{winner}0"] != 5


@pytest.mark.parametrize("settings", [4, 36])
def test_a_table_fits_the_terminal(command, monkeypatch, settings):
    for index in range(settings):
        make_run("run", [index], learning_rate=index // 2 / 1000, clip_range=index % 2 / 10)
    monkeypatch.setenv("COLUMNS", "60")
    lines = command("table", "logs", "return").splitlines()
    assert max(map(len, lines)) <= 60
    assert sum(line.startswith("learning_rate = ") for line in lines) == settings


def test_a_runs_name_stays_text_in_a_caption():
    scores = pd.DataFrame({"run": ["a", "<b>_$x%"], "score": [1, math.nan]})
    assert r"\<b\>\_\$x%" in analysis.table(scores, None, None, format="markdown")
    assert r"b\textgreater{}\_\$x\%" in analysis.table(scores, None, None, format="latex")
