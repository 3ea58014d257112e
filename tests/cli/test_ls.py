"""`rllog ls` and `rllog plot` in a terminal, and runs in a notebook, on the base install."""

import json
import math
import os
import re
import shutil
import sys
import time
from datetime import datetime, timezone
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import ROOT, contents, python
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

import rllog
from rllog._reading.names import by_interest
from rllog._reading.overview.listing import Query
from rllog._reading.overview.notebook import folder_html
from rllog._reading.overview.survey import Overview, Survey
from rllog._reading.text import duration, with_unit
from rllog._store import reading
from rllog._store.format import Position, read_description
from rllog.analysis._curves import smoothed
from rllog.cli import main
from rllog.cli._ls_table import cut_to, fitted_lines, without_shared_parts


@pytest.fixture
def command(monkeypatch, capsys):
    """Gives the error if there is one, and else what was printed. `width=None` is a pipe."""

    def run(*arguments, width=80):
        monkeypatch.setenv("COLUMNS", str(width or ""))
        monkeypatch.setattr(sys, "argv", ["rllog", *arguments])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code or capsys.readouterr().out

    return run


@pytest.fixture
def past_run(monkeypatch):
    """Writes a run whose rows are (step, name, value, seconds ago)."""

    def write(name, rows, status="running", started=None, hparams=None, **info):
        folder, now = Path("logs", name), time.time()
        folder.mkdir(parents=True)
        start = now - (started or max(row[3] for row in rows))
        start_text = datetime.fromtimestamp(start - 0.01, timezone.utc).isoformat()
        info |= {"format": 1, "status": status, "start": start_text}
        (folder / "run.json").write_text(json.dumps(info))
        (folder / "hparams.json").write_text(json.dumps(hparams or {}))
        lines = [f"{step},{key},{value},{now - ago}\n" for step, key, value, ago in rows]
        text = "step,name,value,wall_time\n" + "".join(lines)
        (folder / "scalars.csv").write_bytes(text.encode())
        return folder

    def status_of(folder):
        return read_description(folder).latest.status

    for module in ("overview.survey", "assembling"):
        monkeypatch.setattr(f"rllog._reading.{module}.status_of", status_of)
    return write


def steady(seconds, until=0, rate=100, every=1, name="return"):
    return [(t * rate, name, t, until + seconds - t) for t in range(0, seconds + 1, every)]


def log(name, hparams=None, **metrics):
    with rllog.set_adapter("csv", name) as run:
        run.log_hparams(hparams or {})
        for key, values in metrics.items():
            run.log_series(key, values)
    return run.log_dir


def entries(command, *flags):
    return {run["name"]: run for run in json.loads(command("ls", "logs", "--json", *flags))}


@pytest.mark.parametrize("width", [40, 80, 120])
def test_a_sweep_takes_one_line_per_run(command, past_run, width):
    names = ["charts/SPS", "charts/episodic_return", "losses/approx_kl", "losses/value_loss"]
    rows = [row for name in names for row in steady(10, name=name)]
    for env in ("HalfCheetah-v4", "Hopper-v4", "Walker2d-v4"):
        for lr in (0.0003, 0.001):
            for seed in range(5):
                name = f"train,algo=ppo,env={env},optimizer.lr={lr},seed={seed}"
                hparams = {"env": env, "optimizer": {"lr": lr}, "seed": seed, "log_dir": name}
                past_run(name, rows, hparams=hparams, total_steps=4000)
    output = command("ls", "logs", width=width)
    lines = [line for line in output.splitlines() if re.search(r" running +1k", line)]
    assert len({line.split()[0] for line in lines}) == len(lines) == 30
    assert max(map(len, output.splitlines())) <= width
    assert "Names: train,algo=ppo,*" in output
    assert "ppo" not in lines[0]
    if width >= 80:
        assert lines[0].split()[1:6] == ["running", "1k", "25%", "100/s", "30s"]
        assert ("return" in output, "log_dir" in output) == (True, False)
        assert lines[0].count("0.0003") == 1


def test_a_pipe_gets_whole_names_and_numbers(command, past_run):
    for seed in range(2):
        past_run(f"ppo/seed{seed}", steady(10, 500, rate=123_457), hparams={"seed": seed})
    header, _, first, _ = map(str.split, command("ls", "logs", width=None).splitlines())
    assert dict(zip(header, first)) == {
        "name": "ppo/seed0",
        "status": "running",
        "step": "1234570",
        "seed": "0",
        "return": "10",
        "age": "8m",
        "quiet": "quiet",
    }


@pytest.mark.parametrize(
    ("names", "short", "pattern"),
    [
        ("ppo/pong_seed1 ppo/pong_seed2", "seed1 seed2", "ppo/pong_*"),
        ("t,batch_size=1,seed=0 t,batch_size=2,seed=0", "batch_size=1 batch_size=2", "t,*,seed=0"),
        ("lr1e-3 lr1e-4", "lr1e-3 lr1e-4", "*"),
        ("a/0/logs/run a/1/logs/run", "0 1", "a/*/logs/run"),
        ("Ant__ppo__1__170 Hop__ppo__1__171", "Ant__170 Hop__171", "*__ppo__1__*"),
        ("1/1 1/2", "1 2", "1/*"),
        ("x/train x/train,lr=1", "train train,lr=1", "x/*"),
        ("ppo ppo/eval", "ppo ppo/eval", "*"),
    ],
)
def test_what_names_share_is_dropped(names, short, pattern):
    assert without_shared_parts(names.split())[:2] == (short.split(), pattern)


@settings(max_examples=200)
@given(st.lists(st.text("ab1/,_-=", min_size=1, max_size=30), min_size=1, max_size=5, unique=True))
def test_short_names_still_tell_runs_apart(names):
    short = cut_to(without_shared_parts(names).names, 8)
    assert len(set(short)) == len(names)


def test_hparams_are_shown_unless_the_name_has_them(command):
    for job, (lr, env) in enumerate([(1e-3, "Pong"), (1e-4, "Qbert")]):
        hparams = {"lr": lr, "env": env, "gamma": 0.9 + job / 100, "copy": {"env": env}}
        log(f"named/{env.lower()}_lr1e-{job + 3}", hparams, loss=[1])
        log(f"numbered/{job}", {**hparams, "seed": job}, loss=[1])
    headers = [command("ls", f"logs/{one}").split("\n")[0].split() for one in ("named", "numbered")]
    assert headers[0] == ["name", "status", "step", "age", "gamma", "loss"]
    assert headers[1] == ["name", "status", "step", "age", "lr", "env", "gamma", "seed", "loss"]


@pytest.mark.parametrize(
    "names",
    [
        "rollout/ep_rew_mean eval/mean_reward eval/success_rate train/loss rollout/ep_len_mean "
        "time/fps system/cpu",
        "charts/episodic_return losses/value_loss losses/approx_kl charts/SPS",
        "episode/score train/reward_loss episode/length",
        "AverageEpRet LossPi MaxEpRet Epoch",
        "reward/a reward/b success reward/c entropy",
    ],
)
def test_what_an_rl_user_wants_comes_first(names):
    assert by_interest([sorted(names.split())]) == names.split()


def test_statistics_show_sort_and_filter(command):
    log("peaked", score=[1, 9, math.nan, 2], loss=[3, 1, 2])
    log("steady", score=[4, 5, 6, 5], loss=[5, 4, 0.5])
    log("without", other=[1])
    keys = "score,score:best,score:lowest,score:recent,loss:best,loss:highest"
    assert entries(command, "--columns", keys)["peaked"]["metrics"] == pytest.approx(
        dict(zip(keys.split(","), [2, 9, 1, 2, 1, 3]))
    )
    assert list(entries(command, "--sort", "score")) == ["peaked", "steady", "without"]
    assert list(entries(command, "--sort", "score:best")) == ["steady", "peaked", "without"]
    assert list(entries(command, "--where", "score:lowest<2")) == ["peaked"]
    assert entries(command, "--metric", "score:best")["steady"]["metrics"] == {"score:best": 6}
    assert ":best" in command("ls", "logs", "--sort", "score:best")
    assert "1 run" in command("plot", "logs", "loss", "--where", "score:best>8")
    assert "Did you mean 'best'" in command("ls", "logs", "--columns", "score:bets")
    assert "Did you mean 'score'" in command("ls", "logs", "--sort", "scroe:best")


def test_a_users_own_key_comes_before_ours(command):
    log("a", {"rate": 2}, **{"age": [7], "x,y": [1], "x:best": [2], "x": [3]})
    log("b", {"rate": 1}, age=[8])
    assert list(entries(command, "--where", "rate=1")) == ["b"]
    assert list(entries(command, "--where", "age=7")) == ["a"]
    shown = entries(command, "--columns", "x,y", "--columns", "x:best")["a"]["metrics"]
    assert shown == {"x,y": 1, "x:best": 2}


def test_a_run_is_quiet_when_it_breaks_its_own_rhythm(command, past_run):
    system = [(10**9, "system/cpu", 1, ago) for ago in range(3000, 0, -1)]
    past_run("hung", steady(100, until=3000) + system, total_steps=20_000)
    past_run("fine", steady(100, until=5), total_steps=20_000)
    past_run("slow", steady(6000, until=900, every=600))
    past_run("compiling", [], started=200)
    past_run("stuck at the start", [], started=2000)
    past_run("just resumed", steady(100, until=5000), started=100)
    past_run("ended", steady(100, until=3000), "finished", total_steps=20_000)
    found = entries(command)
    assert [name for name in found if found[name]["quiet"]] == ["hung", "stuck at the start"]
    assert found["hung"]["status"] == "running"
    hung, fine = found["hung"], found["fine"]
    assert (hung["step"], hung["rate"], hung["left"]) == (10_000, None, None)
    assert 3000 <= hung["age"] < 3100
    facts = [fine[key] for key in ("step", "progress", "rate", "left")]
    assert facts == pytest.approx([10_000, 0.5, 100, 100], rel=0.01)
    assert (found["ended"]["left"], found["just resumed"]["rate"]) == (None, None)
    assert len(entries(command, "--where", "status=quiet")) == 2
    assert len(entries(command, "--where", "status=running")) == 6
    assert list(entries(command, "--where", "age>1h")) == ["just resumed"]
    assert list(entries(command, "--where", "progress>40%", "--where", "left<2m")) == ["fine"]
    output = command("ls", "logs", width=200)
    assert (bool(re.search("hung +quiet", output)), "cpu" in output) == (True, False)


def test_the_rate_is_recent_and_counts_steps_not_episodes(past_run):
    slow = [(t * 10, "return", 0, 3000 - t) for t in range(2000)]
    # Each ten seconds' rows come at once, so the end of the file alone would mislead.
    fast = [
        (step // divisor, name, 0, 1000 - step // 500 * 10 + 400 - step % 500 / 1e4)
        for step in range(20_000, 70_000)
        for name, divisor in (("return", 1), ("by_episode", 100))
    ]
    folder = past_run("run", slow + fast)
    for overview in (*Survey("logs").look(), Overview.of(rllog.read_run(folder)._contents)):
        assert overview.pace.rate == pytest.approx(50, rel=0.1)


def test_only_rows_past_the_index_are_read(monkeypatch):
    scanned, scan = [], reading.Scanner._scan

    def noting_scan(scanner, offset):
        scanned.append(scanner.index.path.stat().st_size - offset)
        return scan(scanner, offset)

    folder = log("big", x=np.arange(60_000.0))
    monkeypatch.setattr(reading.Scanner, "_scan", noting_scan)
    monkeypatch.setattr("rllog._reading.assembling.FolderReader.read", pytest.fail)
    survey = Survey("logs")
    assert (survey.look()[0].metrics["x"].highest, scanned) == (59_999, [])
    with open(folder / "scalars.csv", "ab") as file:
        size = file.write(b"60000,x,-1.0,1.0\n")
    assert (survey.look()[0].metrics["x"].lowest, scanned) == (-1, [size])


def test_a_run_without_an_index_is_listed_and_left_as_it_is(past_run):
    rows = [(step, "a/rather/long/name", step, 0) for step in range(25_000)]
    before = contents(folder := past_run("ended", rows, "finished"))
    assert [run.step for run in Survey("logs").look()] == [24_999]
    assert contents(folder) == before


def test_every_kind_of_run_lists_as_it_reads(command):
    shutil.copytree(ROOT / "tests/format_1", "logs/format_1")
    shutil.copytree(ROOT / "tests/released/killed", "logs/killed")
    with rllog.set_adapter("tensorboard", "events", csv_copy=False) as run:
        run.log_series("x", [1, 3, 2])
    with rllog.SummaryWriter("logs/cleanrl") as writer:
        writer.add_text("hyperparameters", "|param|value|\n|-|-|\n|seed|3|")
        writer.add_scalar("x", 1, 5)
    Path("logs/sb3").mkdir()
    Path("logs/sb3/progress.csv").write_text("time/total_timesteps,rollout/ep_rew_mean\n8,1.5\n")
    table = log("saved again", x=[1, 2]) / "scalars.csv"
    table.write_text(table.read_text().replace(",", ";"))
    listed = entries(command)
    assert (len(listed), listed["cleanrl"]["hparams"]) == (6, {"seed": 3})
    for run in rllog.read_runs("logs"):
        last = {name: run.scalars(name).values[-1] for name in run.names}
        entry = listed[run.name]
        np.testing.assert_equal({k: float(v) for k, v in entry["metrics"].items()}, last)
        assert (entry["status"], entry["hparams"]) == (run.status, run.hparams)
        assert entry["step"] == max(run.scalars(name).steps[-1] for name in run.names)


def test_a_watch_waits_for_runs_and_follows_them(command, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    events = [lambda: log("a", x=[1]), lambda: log("b", y=[2]), lambda: log("c", y=[3]), interrupt]
    monkeypatch.setattr("rllog.cli._ls.sleep", lambda _: events.pop(0)())
    monkeypatch.setattr("signal.signal", lambda *_: None)
    lines = command("ls", "logs", "--watch", "--json", "--where", "y>0").splitlines()
    assert [[run["name"] for run in json.loads(line)] for line in lines] == [["b"], ["b", "c"]]


def test_a_watch_notices_that_a_sweep_was_launched_again():
    survey = Survey("logs")
    for values in ([9], [1, 2, 3]):
        shutil.rmtree("logs", ignore_errors=True)
        log("a", x=values)
        assert survey.look()[0].metrics["x"].highest == max(values)


def test_a_plot_of_a_live_run_says_so_without_a_warning(command, warned):
    with rllog.set_adapter("csv", "a") as run:
        run.log_series("x", [1, 2])
        run.flush()
        assert "1 run still running" in command("plot", "logs", "x")
    assert warned == []


@pytest.mark.parametrize(
    ("values", "recent"),
    [
        ([9, 20, 80, 200, 400, 500, 500, 500], 500),
        (range(50), 44.5),
        ([*range(999), math.nan], 989),
    ],
)
def test_recent_reaches_back_less_far_among_few_values(command, values, recent):
    log("a", x=list(values))
    shown = entries(command, "--columns", "x:recent")["a"]["metrics"]
    assert shown == {"x:recent": pytest.approx(recent)}


def test_a_position_with_the_statistics_of_an_older_release_still_loads():
    counts = {"scalar": {"x": 3}}
    tally = Position.from_json({"tally": [counts, counts, 0, 3, {"x": bytes(56).hex()}]}).tally
    assert (tally.counts, tally.stats) == ({("scalar", "x"): 3}, {})


def test_sampled_floats_are_rounded_as_far_as_tells_them_apart(command):
    log("a", {"lr": 5.232116853713574e-05, "gamma": 0.99912345678}, x=[1])
    log("b", {"lr": 0.0005038350654649459, "gamma": 0.99913456789}, x=[1])
    assert {"5.232e-05", "0.0005038", "0.99912", "0.99913"} <= {*command("ls", "logs").split()}


def test_a_comma_in_a_value_makes_no_list(command):
    log("lr=1,seed=0", {"sizes": [64, 64]}, x=[1])
    log("lr=2,seed=0", {"sizes": [32, 64]}, x=[1])
    for condition in ("name=lr=1,*", "sizes=[64,64]"):
        assert list(entries(command, "--where", condition)) == ["lr=1,seed=0"]


def test_a_run_that_exited_stands_out(past_run):
    past_run("a", [(1, "x", 1, 5)], status="exited")
    listing = Query([], "name", False, [], None).answer(Survey("logs").look())
    line = fitted_lines(listing, 80)[1]
    styles = {line.plain[span.start : span.end].strip(): str(span.style) for span in line.spans}
    assert styles["exited"] == "yellow"


def test_wide_characters_keep_columns_in_line(command):
    log("実験一", {"環境": "迷路"}, 報酬=[1])
    log("b", {"環境": "maze"}, 報酬=[2])
    assert len({cell_len(line) for line in command("ls", "logs").splitlines()[:3]}) == 1


def test_numbers_and_times_are_short():
    numbers = [0, 999, 999.6, 12_345, 999_999, 1_234_567, -5000, 0.0123]
    assert " ".join(map(with_unit, numbers)) == "0 999 1k 12.3k 1M 1.23M -5k 0.0123"
    assert [with_unit(tick, 10) for tick in (999.6, 1_000_250, 0.25)] == [
        "999.6",
        "1.00025M",
        "0.25",
    ]
    seconds = [0.4, 119, 120, 3599, 3900, 40_000, 200_000]
    assert " ".join(map(duration, seconds)) == "0s 119s 2m 59m 1h05m 11h 2d"


@pytest.mark.parametrize("encoding", ["utf-8", "ascii", "cp1252"])
@pytest.mark.parametrize("arguments", ["ls logs", "plot logs ré報 --by algo --smooth 10%"])
def test_any_console_and_no_extra_will_do(arguments, encoding):
    for algo, slope in (("up報", 1), ("down", -1)):
        for seed in range(2):
            log(f"{algo}{seed}", {"algo": algo, "seed": seed}, ré報=slope * np.arange(50) + seed)
    code = (
        "import sys; sys.modules.update(pandas=None, matplotlib=None);"
        "from rllog.cli import main; main()"
    )
    environment = {**os.environ, "PYTHONIOENCODING": encoding, "COLUMNS": "60"}
    result = python("-c", code, *arguments.split(), env=environment, encoding=encoding)
    assert ("up報" if encoding == "utf-8" else r"up\u5831") in result.stdout
    assert (result.stderr, "\x1b" in result.stdout) == ("", False)
    assert max(map(cell_len, result.stdout.splitlines())) <= 60


def test_a_plot_has_each_curve_where_its_axes_say(command):
    log("a", {"algo": "rises"}, x=np.linspace(0, 100, 101))
    log("b", {"algo": "stays"}, x=np.r_[[20] * 40, [math.nan] * 20, [20] * 41])
    *rows, legend, _ = command("plot", "logs", "x", "--by", "algo").splitlines()
    assert legend == "** rises (1 run)   oo stays (1 run)"
    by_tick = {row.split()[0]: row for row in rows if "┤" in row}
    ticks = rows[-2]
    for value in ("60", "80"):
        assert abs(by_tick[value].index("*") - ticks.index(value)) <= 3
    assert re.search("┤o{20,} {10,}o{20,}│", by_tick["20"])


@pytest.mark.parametrize(
    "values", [[5], [0, 0], [1e-320, 0], [1e308, -1e308], [1, math.inf], [1e9, 1e9 + 1], [math.nan]]
)
def test_odd_values_can_be_plotted(command, values):
    log("a", x=values)
    output = command("plot", "logs", "x")
    assert re.search("No curve has a value" if math.isnan(values[0]) else "[⠁-⣿]", output)


def test_smoothing_recovers_from_a_spike():
    values = np.array([1, 1e30, math.nan, 2, 4, 6, 8.0])
    series = rllog.analysis.Series(np.arange(7), values, values)
    np.testing.assert_equal(smoothed(series, 3).values, [1, 5e29, math.nan, 5e29, 3, 4, 6])


def test_a_run_tells_how_it_ended(command):
    with pytest.raises(ZeroDivisionError), rllog.set_adapter("csv", "a"):
        raise ZeroDivisionError
    assert rllog.read_run("logs/a").info["error"] == "ZeroDivisionError"
    assert "ZeroDivisionError" in command("show", "logs/a")


def cells(html):
    rows = ElementTree.fromstring(f"<div>{html}</div>").iter("tr")
    return [[cell.text or "" for cell in row] for row in rows]


def test_runs_are_tables_in_a_notebook():
    markup = '<b>&"x"'
    folder = log("a", {markup: markup}, **{markup: [1, 3, 2]})
    log("b", {markup: 2})
    runs = rllog.read_runs("logs")
    assert isinstance(runs, list) and isinstance(runs[0], rllog.analysis.StoredRun)
    assert [row[:5] for row in cells(runs._repr_html_())] == [
        ["name", "status", "step", f"hparams.{markup}", markup],
        ["a", "finished", "2", markup, "2"],
        ["b", "finished", "", "2", ""],
    ]
    for html in (runs[0]._repr_html_(), folder_html(folder)):
        assert cells(html)[2:] == [
            ["metric", "last", "recent", "lowest", "highest"],
            [markup, "2", "2", "1", "3"],
            ["hparam", "value"],
            [markup, markup],
        ]
    (folder / "run.json").write_text('{"format": 99}')
    assert "Upgrade rllog" in folder_html(folder)


def test_a_table_whose_steps_were_saved_as_floats_is_listed_as_it_is_read():
    table = log("run", x=np.arange(5.0)) / "scalars.csv"
    table.write_text(table.read_text().replace(",x,", ".0,x,"), newline="")
    assert (Survey("logs").look()[0].step, rllog.read_run(table.parent).info["step"]) == (4, 4)
