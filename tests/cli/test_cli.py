import csv
import io
import json
import math
import sys
from pathlib import Path

import numpy as np
import pytest
from experiments import command as command
from helpers import event_scalars, event_values, gif_frames, python
from PIL import Image

import rllog

pytestmark = pytest.mark.extra


@pytest.fixture(autouse=True)
def runs(fresh_state):
    for lr, seed in ((0.1, 0), (0.1, 1), (0.5, 0)):
        with rllog.set_adapter("csv", f"lr{lr}/seed{seed}") as run:
            run.log_hparams({"opt": {"lr": lr}, "seed": seed, "env": "Pong"})
            run.log_series("train/return", [1, 100 * lr + seed], [5, 5])
            run.log_scalar("=$[red]_x$", math.nan)


def test_the_installed_command():
    program = Path(sys.executable).with_name("rllog")
    assert python("--version", executable=program).stdout == f"rllog {rllog.__version__}\n"
    assert "replay" in python("--help", executable=program).stdout
    assert python("ls", "nowhere", executable=program, status=1).stderr.endswith(
        "does not exist.\n"
    )


def test_ls(command):
    header, _, *lines = command("ls", "logs", "--sort", "train/return", "--reverse").splitlines()
    assert header.split()[:7] == [
        "name",
        "status",
        "step",
        "opt.lr",
        "seed",
        "train/return",
        "=$[red]_x$",
    ]
    assert [line.split()[0] for line in lines] == ["lr0.5/seed0", "lr0.1/seed1", "lr0.1/seed0"]
    assert lines[0].split()[1:7] == ["finished", "9", "0.5", "0", "50", "nan"]


@pytest.mark.parametrize(
    ("conditions", "returns"),
    [
        (["opt.lr=1e-1"], [10, 11]),
        (["train/return>10", "seed!=0"], [11]),
        (["name=*/seed0", "env=Pong"], [10, 50]),
        (["hparams.seed=1"], [11]),
        (["status=failed"], []),
        (["status=failed,finished", "opt.lr=0.3,0.5"], [50]),
        (["seed=1, 2"], [11]),
        (["train/return!=10,50"], [11]),
        (["=$[red]_x$=NaN"], [10, 11, 50]),
        (["=$[red]_x$!=nan"], []),
    ],
)
def test_filters_and_json(command, conditions, returns):
    output = command("ls", "logs", "--json", *(f"--where={condition}" for condition in conditions))
    entries = json.loads(output, parse_constant=pytest.fail)
    assert [entry["metrics"]["train/return"] for entry in entries] == returns


def test_plot(command):
    for name in ("f.png", "f.svg", "f.pdf"):
        command("plot", "logs", "train/return", "--by", "opt.lr", "-o", name, "--title", r"$\bad{$")
    colours = {colour[:3] for _, colour in Image.open("f.png").getcolors(10**6)}
    assert {(0x00, 0x72, 0xB2), (0xD5, 0x5E, 0x00)} <= colours
    assert "opt.lr = 0.1 (2 runs)" in Path("f.svg").read_text()
    assert b"/Type3" not in Path("f.pdf").read_bytes()


def test_plot_averages_only_seeds_unless_told_to_pool(command):
    assert "opt.lr = 0.1 (2 runs)" in command("plot", "logs", "train/return")
    assert "3 runs" in command("plot", "logs", "train/return", "--pool", "opt.lr")
    command("plot", "logs", "train/return", "-o", "f.svg", "--panel", "opt.lr", "--x", "time")
    assert "elapsed time" in Path("f.svg").read_text()


def test_a_condition_can_name_a_scalar_that_is_not_shown(command):
    for condition, count in (("=$[red]_x$!=1", "3"), ("step=9", "3"), ("opt.lr=0.1", "2")):
        output = command(
            "table", "logs", "train/return", "--format=csv", "--pool=opt", "--where", condition
        )
        assert next(csv.DictReader(io.StringIO(output)))["n"] == count


def test_step_names_the_column_of_another_tool(command):
    Path("other").mkdir()
    Path("other/progress.csv").write_text("ticks,reward\n10,1.5\n20,2.5\n")
    flag = ("--step", "ticks")
    assert json.loads(command("ls", "other", "--json", *flag))[0]["step"] == 20
    assert "other,20,reward,2.5" in command("export", "other", *flag)
    assert "1.500" in command("table", "other", "reward", "--at", "10", *flag)
    assert command("plot", "other", "reward", "-o", "f.svg", *flag) == "Wrote f.svg\n"
    assert command("report", "other", "reward", "-o", "r", *flag).startswith("Wrote r/index.html")
    assert "these runs&#x27; files have no times" in Path("r/index.html").read_text()


def test_export(command):
    long = list(csv.DictReader(io.StringIO(command("export", "logs"))))
    assert [list(row.values())[:4] for row in long[:2]] == [
        ["lr0.1/seed0", "0", "'=$[red]_x$", "nan"],
        ["lr0.1/seed0", "4", "train/return", "1.0"],
    ]
    assert len(long) == 9
    command("export", "logs/lr0.5", "--format", "wide", "-o", "wide.csv")
    wide = ["run,step,'=$[red]_x$,train/return", "seed0,0,nan,", "seed0,4,,1.0", "seed0,9,,50.0"]
    assert Path("wide.csv").read_text().splitlines() == wide
    command("export", "logs", "--format", "files", "-o", "files")
    assert Path("files/lr0.5/seed0/train_return.csv").read_text() == "4,1.0\n9,50.0\n"
    summaries = [
        [(r.name, r.hparams, r.names) for r in rllog.read_runs(root)] for root in ("files", "logs")
    ]
    assert summaries[0] == summaries[1]


def test_replay_gives_what_logging_there_would_have(command):
    with rllog.set_adapter("csv", "a") as only_csv, rllog.set_adapter("tensorboard", "b") as direct:
        for run in (only_csv, direct):
            run.log_hparams({"opt": {"lr": 1}})
            run.log_series("x", np.linspace(0, 1, 9000))
            run.log_histogram("h", [1, 2, 2], 3)
            run.log_text("t", "text", 3)
            run.log_image("i", np.eye(8), 3)
            run.log_video("v", np.zeros((5, 8, 8, 3), np.uint8), 3)
    assert "Replayed a" in command("replay", "logs/a", "--to", "tensorboard")
    assert event_scalars("replays/a") == event_scalars("logs/b")
    for field in ("histo", "tensor"):
        assert event_values("replays/a", field) == event_values("logs/b", field)
    images = event_values("replays/a", "image")
    assert images["i"] == event_values("logs/b", "image")["i"]
    assert len(gif_frames(images["v"][0][1].encoded_image_string)) == 5
    times = [
        rllog.read_run(path).scalars("x").wall_times.tolist() for path in ("replays/a", "logs/a")
    ]
    assert times[0] == times[1]


def test_adapters(command):
    assert ["visdom", "ready"] in [line.split() for line in command("adapters").splitlines()]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ls logs --sort sead", "Did you mean 'seed'"),
        ("ls logs --where seed", "is no condition"),
        ("plot logs train/retrun -o f.png", "Did you mean 'train/return'"),
        ("plot logs train/return -o f.bmp", "must end in .png"),
        ("plot logs train/return -o f.png --where train/retrun>1", "Did you mean 'train/return'"),
        ("plot logs train/return -o f.png --x retrun", "No run has the scalar 'retrun'"),
        ("plot logs train/return -o f.png --smooth 0.5", "such as '10%'"),
        ("plot logs train/return -o f.png --by (?P<a", "is not a regular expression"),
        ("plot logs train/return -o f.png --normalize minmax", "normalize needs task"),
        ("plot logs train/return --pool opt.rl", "Did you mean 'opt.lr'"),
        ("report logs train/return -o r --band std", "Available: bootstrap, ci"),
        ("table logs train/return --format tex", "Did you mean 'text'"),
        ("table logs train/return -o table.txt", "in .md, .tex or .csv"),
        ("table logs train/return -o logs/lr0.5/seed0/scalars.csv", "is a file of a run"),
        ("table logs train/return --by env --task env", "both the method and the task"),
        ("table logs train/return --at 1", "the first point of any run is at step 4"),
        ("report logs train/return -o r --normalize human.csv", "human.csv is no file"),
        ("report logs train/return -o logs/lr0.5/seed0/scalars.csv", "is a file"),
        ("export logs --format files", "needs a folder"),
        ("export logs -o logs/lr0.5/seed0/scalars.csv", "is a file of a run"),
        ("replay logs --to tensorbord", "Did you mean 'tensorboard'"),
    ],
)
def test_errors_are_one_clean_line(command, arguments, message):
    error = command(*arguments.split())
    assert (error.startswith("rllog: "), message in error, "\n" in error) == (True, True, False)


def test_an_exported_table_is_not_taken_for_a_run(command, warned):
    command("export", "logs", "--format", "wide", "-o", "logs/metrics.csv")
    assert len(rllog.read_runs("logs")) == 3
    assert "exported table" in warned[0]


def test_a_narrow_terminal_gets_chosen_columns_in_parts(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "36")
    output = command("ls", "logs", "--columns", "status,step,opt.lr,seed,train/return")
    assert (output.count("lr0.5/seed0"), "return" in output) == (2, True)


def test_a_step_can_be_written_with_an_exponent(command):
    assert command("table", "logs", "train/return", "--at", "4e0", "--format=csv") == command(
        "table", "logs", "train/return", "--at", "4", "--format=csv"
    )
    assert command("table", "logs", "train/return", "--at", "4.5") == 2
    assert "Write one as 10000 or 1e4" in command.printed.err


def test_a_wide_export_renames_scalars_that_are_called_as_its_own_columns(command):
    with rllog.set_adapter("csv", "clash") as run:
        for value, name in enumerate(("run", "step", "step_2"), 1):
            run.log_scalar(name, value, 7)
    lines = command("export", "logs/clash", "--format", "wide").splitlines()
    assert lines == ["run,step,run_2,step_3,step_2", "clash,7,1.0,2.0,3.0"]


@pytest.mark.parametrize(
    ("arguments", "written"),
    [
        (["export", "logs"], "out"),
        (["export", "logs", "--format", "files"], "out/lr0.5/seed0/train_return.csv"),
        (["report", "logs", "train/return"], "out/index.html"),
    ],
)
def test_an_output_may_start_with_a_tilde(command, monkeypatch, tmp_path, arguments, written):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    command(*arguments, "--output=~/out")  # A shell expands none after an equals sign.
    assert (tmp_path / "home" / written).is_file()
    assert not Path("~").exists()


def test_any_x_axis_can_be_labelled_step(command):
    arguments = "plot", "logs", "train/return", "--x", "train/return"
    for flags, label in (((), "train/return"), (("--xlabel", "step"), "step")):
        lines = command(*arguments, *flags).splitlines()
        assert [line.strip() for line in lines if line.strip() in ("train/return", "step")] == [
            "train/return",  # The y axis.
            label,
        ]
