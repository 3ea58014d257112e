"""`style=`, and figures that behave as matplotlib's users expect."""

import io
import pickle
import re
import shutil
import subprocess
from pathlib import Path

import matplotlib
import matplotlib.style
import pytest
from experiments import command as command
from experiments import make_run
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from rllog import analysis

pytestmark = pytest.mark.extra

PAPER = r"""
labels: {ppo: PPO, dreamer: 'Ours ($\lambda$, 50%)', return: Return, env: Game, pong: Pong}
order: [ppo, dreamer, qbert]
colors: {dreamer: crimson}
baselines: {Human: {pong: 14.6, qbert: [13455, 210]}}
width: 3.25
rc: {font.size: 8}
"""


def experiment(algos=("a_$x$", "dreamer", "ppo"), envs=("pong", "qbert")):
    Path("paper.yaml").write_text(PAPER)
    for place, algo in enumerate(algos):
        for env in envs:
            for seed in range(2):
                make_run("run", [0, 10 * place + seed], algo=algo, env=env, seed=seed)


def names(legend):
    return [text.get_text() for text in legend.get_texts()]


def colours(axes):
    return [to_hex(line.get_color()) for line in axes.lines]


def test_a_styled_figure():
    experiment()
    before = dict(matplotlib.rcParams.find_all("^(?!backend)"))
    figure = analysis.plot("logs", "return", "algo", panel="env", style="paper.yaml")
    qbert, pong = figure.axes
    assert (qbert.get_title(), pong.get_title(), qbert.get_ylabel()) == ("qbert", "Pong", "Return")
    ours = r"Ours ($\lambda$, 50%) (2 runs)"
    assert names(figure.legends[0]) == ["PPO (2 runs)", ours, r"a_\$x\$ (2 runs)", "Human"]
    assert colours(pong)[:2] == ["#0072b2", "#dc143c"]
    assert [axes.lines[-1].get_ydata()[0] for axes in figure.axes] == [13455, 14.6]
    assert (len(qbert.patches), len(pong.patches), qbert.get_ylim()[1] > 13665) == (1, 0, True)
    pickle.loads(pickle.dumps(figure)).savefig(pdf := io.BytesIO(), format="pdf")
    assert b"/MediaBox [ 0 0 234 " in pdf.getvalue() and b"/Type3" not in pdf.getvalue()
    assert {label.get_fontsize() for label in pong.get_yticklabels()} == {8}
    assert dict(matplotlib.rcParams.find_all("^(?!backend)")) == before


def test_a_baseline_follows_the_task_and_its_scale(warned):
    experiment(algos=("ppo",))
    pong = analysis.scores("logs", "return").query("env == 'pong'").run
    alone = analysis.plot([f"logs/{run}" for run in pong], "return", style="paper.yaml")
    assert alone.axes[0].lines[-1].get_ydata()[0] == 14.6
    scales = {"pong": (0, 14.6), "qbert": (0, 13455 * 2)}
    merged = analysis.plot("logs", "return", task="env", normalize=scales, style="paper.yaml")
    assert (merged.axes[0].lines[-1].get_ydata()[0], warned) == (0.75, [])
    mixed = analysis.plot("logs", "return", "env", style="paper.yaml")
    assert len(mixed.axes[0].lines) == 2  # No one line is right for both games.
    analysis.plot("logs", "return", style={"baselines": {"Expert": {"ant": 1}}})
    assert "Expert is left out" in warned[0]


def test_numbers_and_keys_are_styled_however_they_are_spelt():
    for algo in ("ppo", "sac"):
        for lr in (3e-4, 0.1):
            make_run("run", [0, 1], algo=algo, lr=lr)
    style = {
        "labels": {"lr": r"$\alpha$", "sac,lr=1e-1": "Best", "ppg": "not here"},
        "order": ["sac", "lr=0.1"],
        "colors": {"ppo": "#0072B2"},
    }
    (axes,) = analysis.plot("logs", "return", ["algo", "lr"], style=style).axes
    assert [name.removesuffix(" (1 run)") for name in names(axes.get_legend())] == [
        *("Best", r"sac, $\alpha$ = 0.0003", r"ppo, $\alpha$ = 0.1", r"ppo, $\alpha$ = 0.0003")
    ]
    assert colours(axes).count("#0072b2") == 2
    assert [line.get_linestyle() for line in axes.lines[2:]] == ["-", "--"]


def test_rcparams_and_style_sheets_win_over_the_defaults():
    experiment(algos=("ppo", "sac"), envs=("pong",))
    cycle = cycler(color=["red", "lime"], linestyle=[":", "-"])
    with matplotlib.rc_context({"axes.prop_cycle": cycle, "font.size": 6}):
        for ax in (None, Figure().subplots()):
            (axes,) = analysis.plot("logs", "return", "algo", ax=ax).axes
            assert (colours(axes), axes.lines[0].get_linestyle()) == (["#ff0000", "#00ff00"], ":")
            assert axes.get_legend().get_texts()[0].get_fontsize() == 6
    with matplotlib.style.context("ggplot"):
        assert colours(analysis.plot("logs", "return").axes[0])[0] == "#e24a33"


def test_a_user_s_axes_keep_their_cycle_labels_scale_and_legend():
    experiment(algos=("ppo", "sac"), envs=("pong",))
    axes = Figure().subplots()
    axes.set_prop_cycle(color=["red", "lime", "blue", "black"])
    axes.plot([0, 1], [3, 4], label="theory")
    axes.set(ylabel="mine", ylim=(1, 50))
    analysis.plot("logs", "return", "algo", ax=axes)
    assert names(axes.get_legend()) == ["theory", "ppo (2 runs)", "sac (2 runs)"]
    axes.plot([0, 1], [5, 6], label="expert")
    assert names(axes.legend()) == ["theory", "ppo (2 runs)", "sac (2 runs)", "expert"]
    assert colours(axes) == ["#ff0000", "#00ff00", "#0000ff", "#000000"]
    assert (axes.get_ylabel(), axes.get_ylim()) == ("mine", (1, 50))
    analysis.plot("logs", "return", "algo", stat="median", ax=axes)
    assert [text.get_text() for text in axes.texts] == ["mean, 95% CI\nmedian, 95% CI"]


def test_a_log_scale_can_be_set_afterwards():
    make_run("a", [1, 1000])
    (axes,) = analysis.plot("logs", "return").axes
    axes.set_yscale("log")
    assert all(label.get_parse_math() for label in axes.get_yticklabels())


def test_a_styled_table(command):
    experiment()
    scores = analysis.scores("logs", "return", "algo", task="env")
    table = analysis.table(scores, "env", "algo", style="paper.yaml")
    assert list(table) == ["PPO", "Ours (λ, 50%)", "a_$x$", "Human"]
    assert (table.index.name, dict(table.Human)) == (
        "Game",
        {"qbert": "13455 ± 210", "Pong": "14.6"},
    )
    latex = analysis.table(scores, "env", "algo", style="paper.yaml", format="latex")
    assert r"Game & PPO & Ours ($\lambda$, 50\%) & a\_\$x\$ & Human \\" in latex
    flags = "table", "logs", "return", "--by=algo", "--task=env", "--style=paper.yaml"
    assert command(*flags, "--format=latex") == latex
    assert r"| Ours ($\lambda$, 50%) | a\_\$x\$ |" in command(*flags, "--format=markdown")
    assert command(*flags, "--format=csv").splitlines()[1].startswith("qbert,ppo,20.5,")
    assert "Human" not in command(*flags, "--score=steps-to=1")
    drawn = command("plot", "logs", "return", "--panel=env", "--style=paper.yaml")
    assert "Pong: Return" in drawn and "-- Human" in drawn and "-" * 30 in drawn


def test_a_styled_report_fits_a_column(command):
    experiment()
    flags = "--by=algo", "--task=env", "--style=paper.yaml", "-o", "paper"
    assert command("report", "logs", "return", *flags).startswith("Wrote")
    figures = sorted(Path("paper").glob("*.pdf"))
    assert [b"/MediaBox [ 0 0 234 " in path.read_bytes() for path in figures] == [True] * 5
    page = Path("paper/index.html").read_text("utf-8")
    assert "PPO beats Ours (λ, 50%)" in page and page.count("Human</t") == 2
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    Path("page.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\textwidth=3.25in\parindent=0pt"
        r"\begin{document}\input{paper/table.tex}\par\includegraphics{paper/curves}\end{document}"
    )
    log = subprocess.check_output(["pdflatex", "-interaction=nonstopmode", "page.tex"])
    assert b"Overfull" not in log


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("colours: {}", "A style has no 'colours'. Did you mean 'colors'?"),
        ("labels: {dreamr: A}", "'dreamr' in its labels, and these runs have 'dreamer'"),
        ("order: [PPO]", "'PPO' in its order, and these runs have 'ppo'"),
        ("baselines: {A: {pnog: 1}}", "'pnog' in its baseline A, and these runs have 'pong'"),
        ("colors: {ppo: crimsn}", "Did you mean 'crimson'?"),
        ("colors:\n  ppo: #ff0000", "needs its quotes"),
        ("rc: {font.sise: 8}", "Did you mean 'font.size'?"),
        ("rc: {font.size: big}", "for font.size"),
        ("width: 8cm", "in inches"),
        ("width: 234", "in inches"),
        ("order: ppo", "Write a list"),
        ("labels: [ppo]", "should be a mapping"),
        ("- a", "should be a mapping"),
        ("baselines: {A: [1, 2, 3]}", "a value and its spread"),
        ("baselines: {A: {pong: high}}", "a value and its spread"),
        (r'labels: {ppo: "$\tau$"}', "single quotes"),
        (r'labels: {ppo: "$\lambda$"}', "single quotes"),
        ("labels: {ppo: $x}", "without its partner"),
        (r"labels: {ppo: $\lamda$}", r"can't draw the label $\lamda$"),
        (None, "s.yaml is none"),
    ],
)
def test_a_mistake_is_named(content, message):
    for algo in ("dreamer", "ppo"):
        make_run(algo, [0, 1], algo=algo, env="pong")
    if content is not None:
        Path("s.yaml").write_text(content)
    with pytest.raises((ValueError, FileNotFoundError), match=re.escape(message)):
        analysis.plot("logs", "return", style="s.yaml")
