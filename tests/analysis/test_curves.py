"""What `analysis.plot` draws, read back from the figure."""

import io
import math
import re

import matplotlib
import numpy as np
import pytest
from experiments import make_run
from matplotlib.figure import Figure
from matplotlib.text import Text

import rllog
from rllog import analysis
from rllog.analysis._comparison import Comparison
from rllog.analysis._figures.chart import make_chart

pytestmark = pytest.mark.extra


def drawn(axes, index=-1):
    """The points of a line. A curve that lacks runs has a faint line, and then its solid one."""
    return [(x, y) for x, y in axes.lines[index].get_xydata().tolist() if not math.isnan(y)]


def texts(figure):
    return [text.get_text().replace("\n", " ") for text in figure.findobj(Text)]


def test_panels_share_a_legend_and_a_group_keeps_its_colour():
    for algo, env, seeds in (("dqn", "pong", 2), ("ppo", "pong", 3), ("ppo", "qbert", 2)):
        for seed in range(seeds):
            make_run(f"{env}_{algo}_{seed}", [seed, 10 + seed], algo=algo, env=env, seed=seed)
    for by in ("algo", r"(?P<env>\w+)_(?P<algo>\w+)_"):
        figure = analysis.plot("logs", "return", by=by, panel="env")
        pong, qbert = figure.axes
        assert (pong.get_title(), qbert.get_title()) == ("pong", "qbert")
        assert (drawn(pong), drawn(qbert)) == ([(0, 1), (1, 11)], [(0, 0.5), (1, 10.5)])
        (legend,) = figure.legends
        assert [text.get_text() for text in legend.texts] == ["dqn (2 runs)", "ppo (2-3 runs)"]
        dqn, ppo = (line.get_color() for line in legend.get_lines())
        assert [line.get_color() for line in (*pong.lines, *qbert.lines)] == [dqn, ppo, ppo]
        assert dqn != ppo


def test_a_curve_does_not_end_in_the_last_episode_of_one_seed(warned):
    for seed, end in enumerate((980, 990, 1000)):
        steps = np.linspace(10 + seed, end, 20).astype(int)
        make_run(f"seed{seed}", [100 * seed] * 20, steps)
    figure = analysis.plot("logs", "return")
    (x, y) = zip(*drawn(figure.axes[0]))
    assert (x[0], x[-1], set(y), len(figure.axes[0].lines)) == (12, 980, {100}, 1)
    assert ("3 runs" in texts(figure), warned) == (True, [])


def test_runs_that_end_early_are_counted_and_too_few_are_not_drawn():
    for seed, length in enumerate((30, 50, 70, 100)):
        make_run(f"seed{seed}", [seed] * length)
    make_run("lacking", [1], metric="loss")
    figure = analysis.plot("logs", "return")
    faint, solid = drawn(figure.axes[0], 0), drawn(figure.axes[0], 1)
    assert (solid[-1], faint[-1]) == ((29, 1.5), (69, 2.5))
    assert "2-4 runs" in texts(figure)
    assert any(text.endswith("1 run left out; 3 runs stopped early") for text in texts(figure))


def test_a_long_curve_is_thinned_but_shows_where_a_run_was_nan():
    for seed in range(3):
        values = np.full(20_000, float(seed))
        values[12_345] = math.nan if seed == 2 else seed
        with rllog.set_adapter("csv", f"seed{seed}") as run:
            run.log_series("return", values)
    figure = analysis.plot("logs", "return", stat="median")
    points = drawn(figure.axes[0], 0)
    assert (len(points) < 1010, (12_345, 0) in points, points[-1]) == (True, True, (19_999, 1))
    assert any(text.endswith("1 run not always finite") for text in texts(figure))


def test_a_mean_ends_in_a_cross_where_a_run_diverges():
    for seed, values in enumerate(([1, 2, 3, 4], [1, 2, 3, 4], [1, 5, math.nan])):
        make_run("run", values, seed=seed)
    figure = analysis.plot("logs", "return")
    assert drawn(figure.axes[0]) == [(0, 1), (1, 3)]
    assert figure.axes[0].collections[-1].get_offsets().tolist() == [[1, 3]]
    assert any("1 run diverged; X: from here on" in text for text in texts(figure))


@pytest.mark.parametrize("options", [{}, {"task": "env", "normalize": None}])
@pytest.mark.parametrize("offset", [0, 1], ids=["shared steps", "own steps"])
def test_a_thinned_curve_keeps_its_spikes(offset, options):
    for seed in range(2):
        values = np.ones(50_000)
        values[[20_061, 30_077]] = (1, 1) if seed else (1001, -499)
        with rllog.set_adapter("csv", "run") as run:
            run.log_hparams({"env": "pong", "seed": seed})
            run.log_metrics({"loss": values}, step=2 * np.arange(50_000) + seed * offset)
    _, y = np.transpose(drawn(analysis.plot("logs", "loss", **options).axes[0]))
    assert (y.min(), y.max(), len(y) < 1010) == (-249, 501, True)


def test_the_wide_band_of_two_runs_does_not_flatten_the_curve():
    make_run("a", [0, 10])
    make_run("b", [0, 20])
    low, high = analysis.plot("logs", "return").axes[0].get_ylim()
    assert -10 < low < 0 and 20 < high < 30


def test_time_leaves_out_the_gaps_between_attempts():
    make_run("a", [1, 2, 3, 4])
    run = rllog.read_run("logs/a")
    run._contents.scalars["return"].wall_times[:] = type(run._contents.scalars["return"].values)(
        "d", [1060, 1120, 90_060, 90_180]
    )
    run._contents.attempt_starts = [1000, 50_000, 90_000]
    axes = analysis.plot(run, "return", x="time").axes[0]
    assert drawn(axes) == [(1, 1), (2, 2), (3, 3), (5, 4)]
    assert axes.get_xlabel() == "elapsed time (minutes)"


def test_another_scalar_as_x():
    with rllog.set_adapter("csv", "a") as run:
        run.log_series("return", [1, 2, 3, 4])
        run.log_scalar("updates", 100, 0)
        run.log_scalar("updates", 200, 2)
    make_run("b", [7, 7, 7, 7])
    axes = analysis.plot("logs", "return", x="updates").axes[0]
    assert (drawn(axes), axes.get_xlabel()) == ([(100, 1), (150, 2), (200, 3)], "updates")
    assert "mean, 95% CI; 1 run left out" in texts(axes.figure)


def test_a_curve_over_tasks_ends_at_their_aggregate():
    for env, tops in {"pong": [2, 4, 20], "qbert": [100, 300, 600, 700, 900]}.items():
        for seed, top in enumerate(tops):
            make_run(f"{env}{seed}", np.linspace(0, top, 11), env=env, seed=seed)
    normalize = {"pong": (0, 10), "qbert": (0, 1000)}
    figure = analysis.plot("logs", "return", task="env", normalize=normalize, stat="iqm")
    x, y = np.transpose(drawn(figure.axes[0]))
    assert y == pytest.approx(x / 10 * (0.3 + 0.4 + 0.6 + 0.7) / 4)
    assert (x[-1], "8 runs" in texts(figure), "normalised return" in texts(figure)) == (10, 1, 1)
    with pytest.raises(ValueError, match="Pass normalize"):
        analysis.plot("logs", "return", task="env")
    minmax = analysis.plot("logs", "return", task="env", normalize="minmax")
    assert drawn(minmax.axes[0])[-1][1] == pytest.approx((26 / 3 / 20 + 520 / 900) / 2)


def test_given_axes_and_names_that_look_like_markup():
    for env in (r"$\bad{$", "b"):
        make_run("run", [1, 2], metric=r"$\oops$", env=env, algo="_hidden $\\x$")
    figure = Figure()
    places = figure.subplots(1, 2)
    assert analysis.plot("logs", r"$\oops$", by="algo", panel="env", ax=places) is figure
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg := io.StringIO(), format="svg")
    shown = re.findall(r">([^<>]+)</text>", svg.getvalue())
    assert {r"$\bad{$", r"$\oops$", " _hidden $\\x$ (1 run)"} <= set(shown)
    with pytest.raises(ValueError, match="one for each of 2 panels"):
        analysis.plot("logs", r"$\oops$", panel="env", ax=places[0])


def test_runs_with_no_x_in_common_are_dots_with_a_note():
    for seed in range(2):
        with rllog.set_adapter("csv", f"seed{seed}") as run:
            run.log_hparams({"algo": "ppo"})
            run.log_metrics({"return": 5 + seed, "updates": 10 + seed}, step=0)
    axes = analysis.plot("logs", "return", by="algo", x="updates").axes[0]
    (line,) = axes.lines
    assert line.get_marker() == "o"
    assert line.get_xydata()[line.get_markevery()].tolist() == [[10, 5], [11, 6]]
    assert any("the runs of ppo have no x in common" in text for text in texts(axes.figure))


def test_a_run_that_went_past_the_cut_is_whole(warned):
    make_run("a", [1] * 21, range(0, 210, 10))
    make_run("b", [3] * 7, [0, 10, 20, 30, 40, 50, 200])
    chart = make_chart(Comparison(rllog.read_runs("logs"), "return"), end=100)
    ((_, (line,)),) = chart.panels
    assert (line.x[-1], set(line.center), set(line.counts), warned) == (50, {2}, {2}, [])
