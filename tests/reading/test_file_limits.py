"""A file past a limit is refused without being held, and costs only its own run."""

import json
import random
import sys
import tracemalloc
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from helpers import contents, needs_posix, python, script
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

import rllog
from rllog._config import limits
from rllog._disk import sheet
from rllog._reading import assembling, cache
from rllog._reading.stored_run import read_found
from rllog._records.histogram import Binned
from rllog._records.kinds import Histogram
from rllog._store.tables import histogram_row
from rllog._support import bounded, files, nested
from rllog._tfevents.framing import frame, header_for
from rllog.cli._export import write_files

sparse = needs_posix("sparse files")
EVENTS = "events.out.tfevents.1700000000.a"
STORE = "step,name,value,wall_time\n1,x,1.0,1700000000.0\n"
MLFLOW = {"meta.yaml": "run_id: 1\n"}
SACRED = {"run.json": "{}", "config.json": "{}"}
LONG_NAME = "n" * 10_001


def write(folder, texts):
    for name, text in texts.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())


def grow(path, size=4 << 30):
    with open(path, "ab") as file:
        file.truncate(size)


def scalar(tag, step=1, wall_time=1.0):
    values = [{"tag": tag, "simple_value": step}]
    return frame(
        Event(wall_time=wall_time, step=step, summary={"value": values}).SerializeToString()
    )


@contextmanager
def holding_at_most(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


@pytest.fixture(autouse=True)
def good_run():
    write(
        "logs/good", {"progress.csv": "step,x\n1,2\n", "config.yaml": "a: 1", EVENTS: scalar("y")}
    )
    rllog.read_runs("logs")  # What it imports is not to be measured.


@pytest.fixture
def short_lines(monkeypatch):
    for module in (bounded, sheet):
        monkeypatch.setattr(module, "MAX_LINE_LENGTH", 100_000)


def check_left_out(warned, why):
    with holding_at_most(20):
        assert [run.name for run in rllog.read_runs("logs")] == ["good"]
    (message,) = warned
    assert "the run bad is left out" in message
    assert why in message
    assert len(message) < 600


ENDLESS_LINES = {
    "scalars": {"scalars.csv": STORE},
    "histograms": {"scalars.csv": STORE, "histograms.csv": ""},
    "media": {"scalars.csv": STORE, "media.csv": "step,name,kind,file,wall_time\n"},
    "header": {"progress.csv": "step,"},
    "header of any table": {"mine.csv": "step,"},
    "late row": {"mine.csv": "step,x\n" + "1,2\n" * 1000},
    "UTF-16": {"mine.csv": "step,x\n1,2\n".encode("utf-16")},
    "monitor": {"monitor.csv": "#{}\nr,l,t\n"},
    "one metric": {"scalars/loss.csv": "1,2\n"},
    "JSON Lines": {"mine.jsonl": '{"step": 1, "x": 2}\n'},
    "late JSON line": {"metrics.jsonl": '{"step": 1, "x": 2}\n' * 100},
    "MLflow": {**MLFLOW, "metrics/x": "1 2 3\n"},
}


@sparse
@pytest.mark.parametrize("texts", ENDLESS_LINES.values(), ids=ENDLESS_LINES)
def test_a_row_of_gigabytes(warned, short_lines, texts):
    write("logs/bad", texts)
    grow(Path("logs/bad", [*texts][-1]))
    check_left_out(warned, "a line of over 100,000 characters")


@sparse
@pytest.mark.parametrize(
    "texts",
    [{**SACRED, "info.json": "{"}, {"trainer_state.json": "{"}, {**MLFLOW, "params/lr": "1"}],
)
def test_a_tools_file_of_gigabytes(warned, texts):
    write("logs/bad", texts)
    grow(Path("logs/bad", [*texts][-1]))
    check_left_out(warned, "is over 1 GiB")


@sparse
@pytest.mark.parametrize("file", ["hparams.json", "params.json", "texts/hparams0.txt"])
def test_a_config_of_gigabytes_costs_only_the_hparams(warned, file):
    write("logs/bad", {"scalars.csv": STORE, file: ""})
    grow(f"logs/bad/{file}")
    with holding_at_most(20):
        bad, good = rllog.read_runs("logs")
    assert (bad.names, bad.hparams, good.hparams) == (["x"], {}, {"a": 1})
    assert [Path(file).name in message and " is over " in message for message in warned] == [True]


@sparse
@pytest.mark.parametrize("file", ["run.json", "rllog-notes.json"])
def test_a_runs_own_json_of_gigabytes(warned, file):
    with rllog.set_adapter("csv", "bad") as run:
        run.log_scalar("x", 1.0)
    grow(f"logs/bad/{file}")
    check_left_out(warned, f"{file} is over 1 GiB")


@sparse
def test_a_media_file_of_gigabytes():
    with rllog.set_adapter("csv", "run") as run:
        run.log_image("i", np.zeros((2, 2)))
    (image,) = rllog.read_run(run.log_dir).media()
    grow(image.path)
    with holding_at_most(20), pytest.raises(ValueError, match="over 2 GiB"):
        image.read_bytes()


@sparse
@pytest.mark.parametrize("before", [b"", scalar("x")], ids=["first", "later"])
def test_an_event_record_of_gigabytes(warned, before):
    write("logs/bad", {EVENTS: before + header_for(3_500_000_000)})
    write("logs", {EVENTS: scalar("x")})  # So it is also looked at as a line of `add_scalars`.
    grow(f"logs/bad/{EVENTS}")
    with holding_at_most(20):
        assert [run.name for run in rllog.read_runs("logs")] == ["logs", "good"]
    (message,) = warned
    assert "the run bad is left out" in message
    assert f"the record at byte {len(before)} is over 2 GiB" in message


def test_a_few_bytes_that_claim_a_huge_tensor(warned):
    tensor = {"dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": 3 * 10**9}]}, "float_val": [1]}
    events = [
        Event(summary={"value": [{"tag": name, "tensor": tensor, "metadata": metadata}]})
        for name in ("scalars", "histograms")
        for metadata in [{"plugin_data": {"plugin_name": name}}]
    ]
    write("run", {EVENTS: b"".join(frame(one.SerializeToString()) for one in events) + scalar("x")})
    with holding_at_most(20):
        assert rllog.read_run("run").names == ["x"]
    assert "an unreadable event at byte 12 and 1 more fault" in warned[0]


def test_evaluations_that_unpack_to_gigabytes(warned):
    Path("logs/bad").mkdir()
    with zipfile.ZipFile("logs/bad/evaluations.npz", "w") as archive:
        archive.writestr("timesteps.npy", b"")
        archive.writestr("results.npy", b"")
        archive.infolist()[0].file_size = 2**30 + 1
    check_left_out(warned, "is over 1 GiB")


def named(name):
    return {
        "store": {"scalars.csv": f"{STORE}2,{name},1.0,1700000000.0\n"},
        "store saved again": {"scalars.csv": f"{STORE}2,{name},1,1700000000\n".replace(",", ";")},
        "column": {"progress.csv": f"step,{name}\n1,2\n"},
        "cell": {"progress.csv": f"step,name,value\n1,{name},2\n"},
        "key": {"metrics.jsonl": json.dumps({"step": 1, name[:9]: {name[10:]: 2}}) + "\n"},
        "tag": {EVENTS: scalar(name)},
        "tool": {"trainer_state.json": json.dumps({"log_history": [{"step": 1, name: 2}]})},
    }


@pytest.mark.parametrize("place", named(""))
def test_the_longest_name_is_read_and_a_longer_one_refused(warned, place):
    write("longest", named(LONG_NAME[1:])[place])
    assert max(map(len, rllog.read_run("longest").names)) == 10_000
    write("logs/bad", named(LONG_NAME)[place])
    check_left_out(warned, "a name of over 10,000 characters")


@pytest.mark.parametrize(
    "text",
    [
        "step" + ",ab" * 1_000_000 + "\n",
        "step" + ',"a"' * 100_000 + "\n",
        "step,x\n" + "1,2\n" * 400 + "1" + ",23" * 1_000_000 + "\n",
        "step,x\n" + "1,2\n" * 400 + "1" + ',"2"' * 100_000 + "\n",
    ],
    ids=["header", "quoted header", "row", "quoted row"],
)
def test_too_many_columns(warned, text):
    write("logs/bad", {"progress.csv": text})
    check_left_out(warned, "over 100,000 columns")


def test_too_many_keys_over_many_lines(warned, monkeypatch):
    monkeypatch.setattr(sheet, "MAX_COLUMNS", 100)
    write("logs/bad", {"metrics.jsonl": "".join(f'{{"step": 1, "k{n}": 1}}\n' for n in range(100))})
    check_left_out(warned, "over 100 columns")


def test_a_stray_quote_takes_no_more_than_a_line_may_have(warned, short_lines):
    write("run", {"t.csv": 'step,x\n1,"2\n' + f"2,{'3' * 998}\n" * 10_000})
    table = sheet.Sheet(Path("run/t.csv"), bool, "")
    with holding_at_most(5), sheet.open_text(table.path) as file:
        assert sum(bool(row) for row, _ in table._rows_and_lines(iter(file))) == 10_001


def test_a_run_that_does_not_fit_in_memory(warned, monkeypatch):
    def read_store(*_):
        raise MemoryError

    monkeypatch.setattr(assembling, "read_store", read_store)
    write("logs/bad", {"scalars.csv": STORE})
    check_left_out(warned, "does not fit in memory")


@pytest.mark.parametrize(
    "row", ["2,x," + "1" * 100_000, f"2,{LONG_NAME},1.0,1.0\n"], ids=["row", "name"]
)
def test_a_resume_refuses_what_a_reader_does_and_changes_no_table(short_lines, row):
    with rllog.set_adapter("csv", "run") as run:
        run.log_scalar("x", 1.0)
    with open(table := Path(run.log_dir, "scalars.csv"), "a") as file:
        file.write(row)
    before = contents(Path(run.log_dir))
    with pytest.raises(ValueError, match=r"scalars\.csv has a (line|name) of over"):
        rllog.set_adapter("csv", "run", resume=True)
    assert contents(table.parent) == before


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces a cap on memory")
def test_the_commands_at_the_real_limits_under_a_cap_of_3_gb():
    with rllog.set_adapter("csv", "bad") as run:
        run.log_scalar("x", 1.0)
    grow("logs/bad/scalars.csv")
    source = """
        import os, resource, sys
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        resource.setrlimit(resource.RLIMIT_AS, (3 * 10**9,) * 2)
        from rllog.cli import main

        for command in ("ls logs", "show logs/bad", "sync logs/bad --to tensorboard"):
            sys.argv[1:] = command.split()
            try:
                main()
            except SystemExit as end:
                print(end.code or "", file=sys.stderr)
    """
    result = python(script(source))
    assert "good" in result.stdout
    assert " ".join(result.stderr.split()).count("a line of over 150,000,000 characters") == 3


def test_the_limits_have_room_for_all_that_is_written():
    escaped, indented = len(r"\u0000"), 2 * (2 * limits.MAX_DEPTH + len('"": -1.0e-300,\n') + 17)
    assert limits.MAX_CHARACTERS * escaped + limits.MAX_VALUES * indented < bounded.MAX_FILE_BYTES
    edge, bins = -1.2345678901234567e-100, 1000
    binned = Binned(edge, edge, edge, edge, [edge] * (bins + 1), [2**63] * bins)
    assert 1000 * len(histogram_row(Histogram("h", 0, 0.0, binned))) < bounded.MAX_LINE_LENGTH


def test_no_json_is_written_that_would_be_refused(monkeypatch):
    monkeypatch.setattr(bounded.check_bytes, "__defaults__", (2**20,))
    files.write_json(path := Path("a.json"), {"a": 1})
    with pytest.raises(ValueError, match="over 1 MiB"):
        files.write_json(path, {"a": "x" * 2**20})
    assert files.read_json(path) == {"a": 1}


@pytest.mark.parametrize("file", ["scalars.csv", EVENTS])
def test_reading_one_metric_holds_no_others(monkeypatch, file):
    monkeypatch.setattr(cache, "BLOCK_BYTES", 1 << 16)
    if file == EVENTS:
        write("run", {file: scalar("return") + scalar("loss") * 150_000})
    else:
        write("run", {file: STORE.replace("x", "return") + "1,loss,1.0,1.0\n" * 150_000})
    read_found("run", iter, names=["return"])  # It fills the cache, which is quicker to trace.
    with holding_at_most(2.5):  # All points are 3.6 MB.
        (run,) = read_found("run", iter, names=["return"])
    assert (run.names, len(run.scalars("return").steps)) == (["loss", "return"], 1)


@pytest.mark.parametrize("seed", range(20))
def test_purges_leave_the_same_of_a_metric_whether_it_is_held_or_not(monkeypatch, seed):
    monkeypatch.setattr(cache, "BLOCK_BYTES", 200)
    rng, purge = random.Random(seed), {"status": SessionLog.START}

    def record():
        step, moment = rng.randrange(20), 1 + rng.random()
        if rng.random() < 0.1:
            return frame(Event(wall_time=moment, step=step, session_log=purge).SerializeToString())
        return scalar(rng.choice("abcdefgh"), step, moment)

    write("run", {f"{EVENTS}{n}": b"".join(record() for _ in range(20)) for n in range(3)})
    (whole,), (part,) = (read_found("run", iter, names=names) for names in (None, ["a"]))
    assert part.names == whole.names
    assert part._contents.last_steps == whole._contents.last_steps
    assert set(part._contents.scalars) <= {"a"}


def test_naming_the_files_of_an_export_tries_each_number_once(monkeypatch):
    class Counting(set):
        """Counts how often it is asked for a name."""

        asked = 0

        def __contains__(self, name):
            Counting.asked += 1
            return super().__contains__(name)

    monkeypatch.setattr(nested, "set", Counting, raising=False)
    names = [f"報酬/{chr(0x4E00 + number)}" for number in range(200)] + ["__3"]
    with rllog.set_adapter("csv", "run") as run:
        run.log_metrics(dict.fromkeys(names, 1.0), 0)
    write_files(rllog.read_run(run.log_dir), Path("out"))
    assert len(names) <= Counting.asked < 3 * len(names)
    assert rllog.read_run("out").names == sorted(names)
