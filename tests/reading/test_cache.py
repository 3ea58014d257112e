"""Reading through the cache gives what reading without it does, for the cost of what is new."""

import os
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.util.tensor_util import make_tensor_proto

import rllog
from rllog._reading import cache, cache_folder
from rllog._reading.formats import event_blocks, scalar_rows, table
from rllog._reading.stored_run import read_found
from rllog._store import snapshot
from rllog._store.format import Cut, PreparedCut
from rllog._store.rewind import kept_path
from rllog._store.tables import SCALAR_TABLE
from rllog._tfevents.framing import frame

TABLE, EVENTS = Path("run/scalars.csv"), Path("run/events.out.tfevents.1700000000.a")
NAME_CELLS = ["a", "b", "é/x", "'=c", '"d,""e"""', '"f\ng"']


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, tmp_path):
    monkeypatch.setenv("RLLOG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(cache, "WORTH_CACHING", 200)
    monkeypatch.setattr(cache_folder, "_FREE_BYTES", 0)
    Path("run").mkdir()


@pytest.fixture
def parsed(monkeypatch):
    """How many bytes each call of a parser has taken."""
    sizes = []

    def count(module, name, size_of):
        def counted(*arguments):
            result = parse(*arguments)
            sizes.append(size_of(result))
            return result

        parse = getattr(module, name)
        monkeypatch.setattr(module, name, counted)

    count(scalar_rows, "_parse", lambda block: block.length)
    count(event_blocks, "_parse_block", lambda block: block.length)
    count(table, "read_grid", lambda grid: grid.path.stat().st_size)
    return sizes


def entries():
    return sorted(Path("cache/reading").glob("*"))


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


def rows(steps, cells=("a", "b"), value=0.25):
    lines = (f"{step},{cell},{step + value},1700000000.5\n" for step in steps for cell in cells)
    return "".join(lines).encode()


def write_table(steps=range(100), path=TABLE, **options):
    path.write_bytes(SCALAR_TABLE.header + rows(steps, **options))


def event(step, tag="a", **value):
    made = Event(step=step, wall_time=1.7e9 + step)
    made.summary.value.add(tag=tag, **(value or {"simple_value": step / 4}))
    return frame(made.SerializeToString())


def tensor_event(step, tag, value, plugin=""):
    metadata = {"plugin_data": {"plugin_name": plugin}}
    return event(step, tag, tensor=make_tensor_proto(value), metadata=metadata)


def purge(step):
    marker = Event(step=step, wall_time=1.8e9, session_log=SessionLog(status=SessionLog.START))
    return frame(marker.SerializeToString())


def write_at_rest(path, text):
    path.write_text(text, newline="")
    os.utime(path, (1.7e9, 1.7e9))


def outcome(warned, names=None, root="run"):
    """All that a read gives, with numbers as bytes."""
    warned.clear()
    found = [
        {
            "scalars": {
                name: [column.tobytes() for column in points]
                for name, points in run._contents.series().items()
            },
            "names": run.names,
            "ends": run._contents.last_steps,
            "file_starts": run._contents.file_starts,
            "hparams": run.hparams,
            "histograms": run.histograms(),
            "media": [(one, one.read_bytes()) for one in run.media()],
        }
        for run in read_found(root, iter, names=names)
    ]
    return found, warned.copy()


def check_against_uncached(warned, names=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RLLOG_CACHE", "off")
        patch.setattr(cache, "BLOCK_BYTES", 1 << 20)
        expected = outcome(warned, names)
    assert outcome(warned, names) == expected
    return expected


def values(name="a", path="run"):
    return rllog.read_run(path).scalars(name).values.tolist()


def overwrite(path, at, new):
    """Change some bytes, and leave the file's size, inode and times as they were."""
    before = path.stat()
    with open(path, "r+b") as file:
        file.seek(at)
        file.write(new[: before.st_size - at])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def damage_the_cache(chance):
    for path in chance.sample(entries(), min(2, len(entries()))):
        size, other = path.stat().st_size, chance.choice(entries())
        match chance.randrange(5):
            case 0:
                os.truncate(path, chance.randint(0, size))
            case 1:
                overwrite(path, chance.randint(0, size), chance.randbytes(1))
            case 2:
                path.write_bytes(chance.choice([bytes(size), chance.randbytes(size)]))
            case 3:
                path.write_bytes(other.read_bytes())
            case 4:
                path.unlink()


@pytest.mark.parametrize("seed", range(6))
def test_whatever_happens_to_a_store_and_the_cache(seed, warned):
    chance = random.Random(seed)
    write_table()
    for _ in range(50):
        data = TABLE.read_bytes()
        at = chance.randrange(len(SCALAR_TABLE.header), len(data) + 1)
        new = rows(range(at, at + chance.choice([1, 3, 40])), chance.sample(NAME_CELLS, 2))
        match chance.choice(["append"] * 3 + ["rewind", "edit", "launch", "cache", "for now"]):
            case "append":
                append(TABLE, new)
            case "rewind":
                os.truncate(TABLE, data.rindex(b"\n", 0, at) + 1)
                append(TABLE, new * chance.randrange(2))
            case "edit":
                overwrite(TABLE, data.find(b".25", at) + 1 or len(data), b"75")
                append(TABLE, new * chance.randrange(2))
            case "launch":
                write_table(value=chance.choice([0.25, 0.75]))
            case "cache":
                damage_the_cache(chance)
            case "for now":
                torn, resaved = data + new[: chance.randrange(30)], data.replace(b"\n", b"\r\n")
                damaged = data[:at] + chance.choice([b'"', b",", b"\0", b"\n"]) + data[at:]
                TABLE.write_bytes(chance.choice([torn, resaved, damaged]))
                assert check_against_uncached(warned) == outcome(warned)
                TABLE.write_bytes(data)
        check_against_uncached(warned, chance.choice([None, ["a"], ["=c", "f\ng"], []]))
    assert entries()


@pytest.mark.parametrize("seed", range(4))
def test_whatever_happens_to_event_files_and_the_cache(seed, warned):
    chance, paths = random.Random(seed), [EVENTS, EVENTS.with_suffix(".b")]
    histogram = {"num": 1, "max": 1, "bucket_limit": [1], "bucket": [1]}
    makers = [
        lambda step: b"".join(event(step + n, chance.choice("ab")) for n in range(30)),
        lambda step: tensor_event(step, "t", [1.5], chance.choice(["scalars", ""])),
        lambda step: tensor_event(step, "note", f"at {step}", chance.choice(["text", ""])),
        lambda step: event(step, "h", histo=histogram),
        lambda step: event(step, "i", image={"encoded_image_string": chance.randbytes(step * 20)}),
        lambda step: frame(b"\xff no event"),
        purge,
    ]
    for path in paths:
        path.write_bytes(makers[0](0))
    for _ in range(40):
        data = (path := chance.choice(paths)).read_bytes()
        at = chance.randrange(len(data))
        match chance.choice(["append"] * 4 + ["launch", "cache", "for now"]):
            case "append":
                append(path, b"".join(m(chance.randrange(80)) for m in chance.choices(makers, k=4)))
            case "launch":
                path.write_bytes(makers[0](0))
            case "cache":
                damage_the_cache(chance)
            case "for now":
                path.write_bytes(data[:at] + chance.choice([b"", b"?" + data[at + 1 :]]))
                assert check_against_uncached(warned) == outcome(warned)
                path.write_bytes(data)
        check_against_uncached(warned, chance.choice([None, ["a"], ["t"]]))
    assert entries()


@pytest.mark.parametrize("path", [TABLE, EVENTS])
def test_a_live_run_costs_what_is_new_and_piles_up_no_files(path, parsed):
    def record(step):
        return rows([step], "a", value=-0.75 * step) if path == TABLE else event(step)

    path.write_bytes(SCALAR_TABLE.header * (path == TABLE) + b"".join(map(record, range(300))))
    values()
    settled = {entry: entry.stat().st_ino for entry in entries()[:5]}
    costs = []
    for step in range(300, 380):
        parsed.clear()
        append(path, record(step))
        assert values() == [number / 4 for number in range(step + 1)]
        costs.append(sum(parsed))
    assert max(costs) < cache.BLOCK_BYTES + cache.WORTH_CACHING
    assert np.median(costs) < cache.WORTH_CACHING
    assert len(entries()) <= 1 + path.stat().st_size / 750
    assert sum(entry.stat().st_ino == inode for entry, inode in settled.items()) >= 3


def test_only_the_wanted_points_are_loaded(parsed):
    write_table(cells="a")
    append(TABLE, rows(range(100), "b", 0.75))
    values()
    of_b = np.float64(50.75).tobytes()
    (entry,) = (entry for entry in entries() if of_b in entry.read_bytes())
    overwrite(entry, entry.read_bytes().index(of_b), b"?")
    parsed.clear()
    (run,) = read_found("run", iter, names=["a"])
    assert (run.names, run._contents.last_steps) == (["a", "b"], {"a": 99, "b": 99})
    assert sum(parsed) < cache.WORTH_CACHING
    run.scalars("a").values[:] = 0
    assert run.scalars("a").values[0] == 0.25
    assert values("b")[50] == 50.75


def test_a_real_rewind_is_followed():
    with rllog.set_adapter("csv", "real") as run:
        run.log_metrics({"a": np.zeros(100)}, np.arange(100))
        state = run.state_dict()
        run.log_metrics({"a": np.ones(100)}, np.arange(100, 200))
        run.flush()
        assert values(path=run.log_dir) == [0] * 100 + [1] * 100
        run.load_state_dict(state)
        run.log_metrics({"a": np.full(100, 2.0)}, np.arange(100, 200))
    assert values(path=run.log_dir) == [0] * 100 + [2] * 100


def test_a_rewind_in_progress_uses_the_blocks_of_the_run(monkeypatch, parsed):
    write_table()
    values()
    before, offset = entries(), len(SCALAR_TABLE.header + rows(range(60)))
    (kept := kept_path(Path("run"), SCALAR_TABLE)).parent.mkdir(parents=True, exist_ok=True)
    kept.write_bytes(rows([99]))
    cut = PreparedCut({TABLE.name: offset}, Cut(), 0)
    monkeypatch.setattr(snapshot, "prepared_cut", lambda _: cut)
    parsed.clear()
    assert values() == [step + 0.25 for step in [*range(60), 99]]
    assert (entries(), sum(parsed) <= cache.BLOCK_BYTES) == (before, True)


def test_another_version_parses_for_itself(monkeypatch, parsed):
    write_table()
    values()
    monkeypatch.setattr(cache, "__version__", "99")
    values()
    assert sum(parsed) == 2 * len(rows(range(100)))


def test_several_readers_at_once():
    write_table(range(500))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(values, "aaaaaaaa"))
    assert found == [[step + 0.25 for step in range(500)]] * 8


def test_a_kill_while_the_cache_is_written(monkeypatch):
    write_table(range(3000))
    killed = "import os, rllog; os.replace = lambda *_: os._exit(9); rllog.read_run('run')"
    killed = f"from rllog._reading import cache_folder as c; c._FREE_BYTES = 0; {killed}"
    assert subprocess.run([sys.executable, "-c", killed]).returncode == 9
    (left,) = entries()
    os.utime(left, (1, 1))
    monkeypatch.setattr(cache, "BLOCK_BYTES", 5000)
    monkeypatch.setattr(cache_folder, "_LIMIT_BYTES", 16 * cache_folder._LEAST_BYTES)
    assert values() == [step + 0.25 for step in range(3000)]
    assert not left.exists()


def test_the_least_recently_used_make_room(monkeypatch, parsed):
    monkeypatch.setattr(cache_folder, "_LIMIT_BYTES", 16 * cache_folder._LEAST_BYTES)
    paths = [Path(f"{number}.csv") for number in range(20)]
    for path in paths:
        write_table(range(10), path)
    for path in paths[:16]:
        values(path=path)
    for entry in entries():
        os.utime(entry, (1, 1))
    (foreign := Path("cache/reading/notes.txt")).touch()
    os.utime(foreign, (0, 0))
    for path in [paths[0], *paths[16:]]:
        values(path=path)
    parsed.clear()
    assert values(path=paths[0]) == values(path=paths[-1])
    assert (sum(parsed), len(entries()), foreign.exists()) == (0, 16 + 1, True)


def test_small_files_and_off_leave_no_trace(monkeypatch):
    write_table(range(2))
    assert values() == [0.25, 1.25]
    write_table()
    monkeypatch.setenv("RLLOG_CACHE", "off")
    assert len(values()) == 100
    assert sorted(Path().rglob("*")) == [Path("run"), TABLE]


@pytest.mark.parametrize("trouble", ["no folder", "no home", "nearly full", "refused"])
def test_a_cache_that_cannot_be_written_costs_only_speed(trouble, monkeypatch, warned):
    def refuse(*_):
        raise OSError("Disk quota exceeded")

    write_table()
    if trouble == "no folder":
        Path("cache").touch()
    elif trouble == "no home":
        monkeypatch.delenv("RLLOG_CACHE")
        monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: Path("~/.cache"))
    elif trouble == "nearly full":
        monkeypatch.setattr(cache_folder, "_FREE_BYTES", 2 * shutil.disk_usage(".").total)
    else:
        monkeypatch.setattr(os, "replace", refuse)
    assert values() == values() == [step + 0.25 for step in range(100)]
    assert (warned, entries(), Path("~").exists()) == ([], [], False)


@pytest.mark.skipif(sys.platform != "linux", reason="It moves the home as Linux does")
def test_it_is_among_the_users_caches_and_private(monkeypatch, tmp_path):
    monkeypatch.delenv("RLLOG_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    write_table()
    values()
    folder = tmp_path / "home/rllog/reading"
    assert (folder.stat().st_mode & 0o777, any(folder.iterdir())) == (0o700, True)


def test_it_holds_no_config_and_no_text(warned):
    text = tensor_event(0, "hyperparameters", "|param|value|\n|-|-|\n|api_key|hunter22|", "text")
    EVENTS.write_bytes(text + b"".join(map(event, range(100))))
    line = '{"step": %d, "b": 1, "config": {"api_key": "hunter22"}}\n'
    write_at_rest(Path("run/result.json"), "".join(line % step for step in range(20)))
    assert check_against_uncached(warned) == outcome(warned)
    assert len({entry.name.split("-")[0] for entry in entries()}) == 2
    assert not any(b"hunter22" in entry.read_bytes() for entry in entries())


def test_another_tools_table_is_parsed_once_for_any_names(parsed, warned):
    path, lines = Path("run/progress.csv"), [f"{n},{n}.5,{-n},x\n" for n in range(50)]
    write_at_rest(path, "".join(["step,a,b,note\n", *lines, ",7,,x\n"]))
    outcome(warned, ["b"])
    for names in (None, ["a"], ["b"], []):
        outcome(warned, names)
    assert len(parsed) == 1
    for names in (None, ["a"], ["b"], []):
        check_against_uncached(warned, names)
    assert rllog.read_run("run", step="b").scalars("a").steps[:3].tolist() == [0, -1, -2]
    overwrite(path, path.read_bytes().index(b"0.5"), b"9.5")
    assert values()[0] == 9.5
    write_at_rest(path, path.read_text() + "50,3,3,x\n")
    assert values()[-1] == 3


@pytest.mark.parametrize("last_row", ["50,oops,1,0\n", "x,1,1,0\n", "0,1,1,1\n", "50,1,1"])
@pytest.mark.parametrize("names", [None, ["a"], ["b"]])
def test_tables_with_warnings_or_seeds_read_the_same_again(last_row, names, warned):
    lines = [f"{n},{n}.5,{-n},0\n" for n in range(50)]
    write_at_rest(Path("run/progress.csv"), "".join(["step,a,b,seed\n", *lines, last_row]))
    assert check_against_uncached(warned, names) == outcome(warned, names)


@pytest.mark.extra
def test_pyarrow_reads_exactly_what_numpy_does(monkeypatch):
    def by_arrow(data):
        return scalar_rows._by_arrow(data, memoryview(data))

    def plain(columns):
        cells, steps, codes, *numbers = columns
        return cells, codes.tolist(), [column.tobytes() for column in (steps, *numbers)]

    monkeypatch.setattr(scalar_rows, "_WORTH_ARROW", 0)
    floats = np.random.default_rng(0).integers(0, 2**64, 5000, np.uint64).view(np.float64).tolist()
    names = ["a", "nan", "NA", "1", " b", "é", "", "max(X)"]
    text = "".join(
        f"{2**62 + number},{names[number % len(names)]},{value!r},1700000000.1\n"
        for number, value in enumerate([*floats, np.nan, np.inf, -np.inf, -0.0, 5e-324])
    )
    assert plain(by_arrow(text.encode())) == plain(scalar_rows._by_numpy(text))
    chance, taken = random.Random(0), 0
    pieces = [*'019.,-+e \t\n\r"\0_\ufeff', "0x", "0X", "nan", "nan(1)", "inf", "NA", "9" * 19]
    for _ in range(3000):
        cells = ["1", "x", "0.5", "1.5"]
        cells[chance.randrange(4)] = "".join(chance.choices(pieces, k=chance.randrange(4)))
        if columns := by_arrow((row := ",".join(cells) + "\n").encode()):
            assert plain(columns) == plain(scalar_rows._by_numpy(row)), row
            taken += 1
    assert taken > 500
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert by_arrow(text.encode()) is None
