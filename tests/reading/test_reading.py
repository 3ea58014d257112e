"""Reading our own files, also when they are live, damaged or saved again."""

import csv
import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from helpers import contents, gif_frames
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter, masked_crc32c

import rllog

POINTS = {
    "=loss": [(1000 * n, 0.125 + n) for n in range(4)],
    "a;b": [(n, -1e-7 * n) for n in range(4)],
}


def points(run):
    return {
        n: list(zip(run.scalars(n).steps.tolist(), run.scalars(n).values.tolist()))
        for n in run.names
    }


def write_run(name="run", **keywords):
    with rllog.set_adapter("tensorboard", name, **keywords) as run:
        run.log_hparams({"opt": {"lr": 0.5}, "sizes": [1]})
        run.log_histogram("h", [1, 2, 2], 3, bins=2)
        run.log_video("h", np.full((2, 8, 8, 3), 7, np.uint8), 4)
        run.log_text("note", "``` x", 5)
        run.flush()
        for metric, series in POINTS.items():
            for step, value in series:
                run.log_scalar(metric, value, step)
    return run.log_dir


@pytest.mark.parametrize("csv_copy", [True, False])
def test_every_kind_reads_back_and_no_file_changes(csv_copy):
    folder = write_run(csv_copy=csv_copy)
    before = contents(folder)
    run = rllog.read_run(folder)
    assert (run.name, run.status, run.hparams) == (
        "run",
        "finished",
        {"opt": {"lr": 0.5}, "sizes": [1]},
    )
    assert points(run)["=loss"] == POINTS["=loss"]
    assert (points(run) == POINTS) == csv_copy, "the record is exact, and wins"
    assert (run.scalars("a;b").wall_times > 1e9).all()
    (histogram,) = run.histograms("h")
    assert (histogram.step, histogram.edges, histogram.counts, histogram.sum) == (
        3,
        [1, 1.5, 2],
        [1, 2],
        5,
    )
    assert [(item.kind, item.step) for item in run.media("h")] == [("video", 4)]
    assert run.media("note")[0].read_bytes() == b"``` x"
    assert csv_copy or gif_frames(run.media("h")[0].read_bytes()).shape == (2, 8, 8, 3)
    assert contents(folder) == before
    with pytest.raises(KeyError, match="Did you mean '=loss'"):
        run.scalars("loss")


def test_a_live_run():
    with rllog.set_adapter("csv", "run") as run:
        run.log_series("a", range(50_000))
        run.flush()
        stored = rllog.read_run(run.log_dir)
    assert stored.status == "running"
    assert stored.scalars("a").values.tolist() == list(range(50_000))


def test_finding_runs(warned):
    for name in ("a", "group/b", "bad"):
        write_run(name)
    with rllog.set_adapter("csv", "a", resume=True) as run:
        run.rewind(1)
    Path("logs/bad/scalars.csv").write_text("<html>\n")
    with suppress(OSError):  # On Windows it takes a privilege.
        Path("logs/group/loop").symlink_to("..")
    assert [run.name for run in rllog.read_runs("logs")] == ["a", "group/b"]
    assert len(warned) == 1
    assert "bad is left out" in warned[0]
    with pytest.raises(FileNotFoundError, match="Use read_runs"):
        rllog.read_run("logs")


def save_again(
    path, delimiter=",", decimal=".", encoding="utf-8", header=str, edit=list, **dialect
):
    with open(path, newline="") as file:
        first, *rows = csv.reader(file)
    rows = [
        [step, name, *(n.replace(".", decimal) for n in numbers)] for step, name, *numbers in rows
    ]
    with open(path, "w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=delimiter, **dialect).writerows(
            edit([[*map(header, first)], *rows])
        )


SAVED_AGAIN = {
    "BOM and CRLF": {"encoding": "utf-8-sig"},
    "old Mac": {"lineterminator": "\r"},
    "semicolons": {"delimiter": ";"},
    "decimal commas": {"delimiter": ";", "decimal": ","},
    "quoted decimal commas": {"decimal": ","},
    "UTF-16 tabs": {"delimiter": "\t", "encoding": "utf-16"},
    "all quoted": {"quoting": csv.QUOTE_ALL},
    "header": {"header": lambda cell: f" {cell.title()}".replace("_", " ")},
    "blank rows": {"edit": lambda rows: [[], *rows[:3], [], [""] * 4, *rows[3:], []]},
    "title": {"edit": lambda rows: [["My run", "", "", ""], *rows]},
    "extra columns": {"edit": lambda rows: [[*row, "", ""] for row in rows]},
    "reordered": {"edit": lambda rows: [row[::-1] for row in rows]},
}


@pytest.mark.parametrize("how", SAVED_AGAIN)
def test_a_csv_that_was_saved_again_reads_the_same(how, warned):
    folder = write_run()
    save_again(folder / "scalars.csv", **SAVED_AGAIN[how])
    assert (
        points(rllog.read_run(folder)) == points(rllog.read_run(folder / "scalars.csv")) == POINTS
    )
    assert warned == []


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (b"0;a;0,5;1\n1;a;123.456;1\n", "thousands separators"),
        (b'0,a,0.5,1\n1,a,"1,234.5",1\n', "thousands separators"),
        (b"0;a;0,5;1\n1.000;a;1;1\n", "has separators"),
        (b"0,r\xe9compense,1,1\n", "not UTF-8"),
    ],
)
def test_what_could_be_misread_is_refused(rows, message):
    delimiter = b";" if b";" in rows else b","
    Path("scalars.csv").write_bytes(
        delimiter.join([b"step", b"name", b"value", b"wall_time\n"]) + rows
    )
    with pytest.raises(ValueError, match=message):
        rllog.read_run(".")


@pytest.mark.parametrize("pattern", ["scalars.csv", "*tfevents*"])
def test_a_file_that_is_cut_off_gives_its_whole_records(pattern, warned):
    path = next(write_run().glob(pattern))
    whole, data = points(rllog.read_run(path)), path.read_bytes()
    end = data.rindex(b".") if path.suffix == ".csv" else len(data)
    for cut in range(1, 20):
        path.write_bytes(data[: end - cut])
        warned.clear()
        assert points(rllog.read_run(path)) == {**whole, "a;b": whole["a;b"][:-1]}
        assert len(warned) == 1


def test_damaged_rows_are_counted(warned):
    Path("scalars.csv").write_text(
        "step,name,value,wall_time\n0,a,1,1\n\0\0\n1,a,#REF!,1\n2,a,3,1\n"
    )
    assert points(rllog.read_run(".")) == {"a": [(0, 1), (2, 3)]}
    assert "left out 2 damaged rows" in warned[0]


def write_events(name, values):
    with open(name, "wb") as file:
        for step, value in values:
            event = Event(wall_time=1.5, step=step, summary={"value": [{"tag": "a", **value}]})
            RecordWriter(file).write(event.SerializeToString())


def test_tensor_scalars_in_several_files():
    plugin = {"metadata": {"plugin_data": {"plugin_name": "scalars"}}}
    first = {"tensor": {"dtype": "DT_FLOAT", "tensor_content": struct.pack("<f", 0.5)}, **plugin}
    write_events(
        "events.out.tfevents.1",
        [(0, first), (1, {"tensor": {"dtype": "DT_DOUBLE", "double_val": [0.1]}})],
    )
    write_events("events.out.tfevents.2", [(2, {"simple_value": 0.0})])
    assert points(rllog.read_run(".")) == {"a": [(0, 0.5), (1, 0.1), (2, 0)]}


@pytest.mark.parametrize("count", [3, 3000])
def test_corrupt_events(warned, count):
    path = Path("events.out.tfevents.1")
    write_events(path, [(step, {"simple_value": step}) for step in range(count)])
    data, length = bytearray(path.read_bytes()), struct.pack("<Q", 2**60)
    path.write_bytes(data + length + struct.pack("<I", masked_crc32c(length)) + bytes(99))
    assert len(rllog.read_run(".").scalars("a").steps) == count
    path.write_bytes(data + b"\xff" * 40)
    assert len(rllog.read_run(".").scalars("a").steps) == count
    data[14] ^= 1
    path.write_bytes(data)
    assert rllog.read_run(".").scalars("a").values.tolist() == list(range(1, count))
    assert [message.split(" has a ")[1][:14] for message in warned] == [
        "torn last reco",
        "corrupt length",
        "corrupt record",
    ]


def test_one_file_per_metric():
    Path("train").mkdir()
    Path("hyper_params.json").write_text('{"lr": 1}')
    Path("reward.csv").write_text("0,1.5\n10,2.5")
    Path("train/loss.csv").write_text("Step;Value\n5;0,5\n")
    (run,) = rllog.read_runs(".")
    assert (run.hparams, points(run)) == (
        {"lr": 1},
        {"reward": [(0, 1.5), (10, 2.5)], "train/loss": [(5, 0.5)]},
    )
    assert np.isnan(run.scalars("reward").wall_times).all()


def test_a_damaged_first_row_is_not_taken_for_a_title(warned):
    Path("reward.csv").write_text("0,#N/A\n10,2.5\n")
    assert points(rllog.read_run("reward.csv")) == {"reward": [(10, 2.5)]}
    assert "left out 1 damaged row" in warned[0]


def test_other_tables_are_not_misread_and_hide_no_events(warned):
    write_events("events.out.tfevents.1", [(0, {"simple_value": 1})])
    Path("sizes.csv").write_text("width,height\n1,2\n")
    Path("progress.csv").write_text("iteration,reward,seconds\n1,2,3\n")
    assert points(rllog.read_run(".")) == {"a": [(0, 1)]}
    assert "progress.csv starts with" in warned[0]


def test_monitors_are_merged_by_time_and_a_bad_return_shifts_no_step(warned):
    Path("0.monitor.csv").write_text('#{"t_start": 100.5}\nr,l,t\n1,10,1\n#REF!,5,2\n3,1,9\n')
    Path("1.monitor.csv").write_text(
        '"#{""t_start"": 104";"""env_id"": ""Pong""}"\nR;L;T\n2,5;7;0,5\n'
    )
    run = rllog.read_run(".")
    assert (points(run)["episode/return"], run.hparams) == (
        [(10, 1), (22, 2.5), (23, 3)],
        {"env_id": "Pong"},
    )
    assert "'#REF!' is not a number" in warned[0]


def test_events_fill_in_what_an_overwritten_table_lacks():
    write_events("events.out.tfevents.1", [(step, {"simple_value": 1}) for step in range(4)])
    Path("progress.csv").write_text("time/total_timesteps,a\n2,0.1\n3,0.1\n")
    assert points(rllog.read_run(".")) == {"a": [(0, 1), (1, 1), (2, 0.1), (3, 0.1)]}
