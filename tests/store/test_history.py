"""What a run keeps of a long history: archived attempts, the log of rewinds, and event totals."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, both_scalars, contents, event_values, python, read_json
from released_backends import Silent, received

import rllog
from rllog._reading.info import run_info
from rllog._store import attempts
from rllog._store.format import Cut
from rllog._store.rewind_log import RewindLog, log_cut, log_version
from rllog._tfevents.folder import EventFolder, files_beyond_store
from rllog.adapters.csv import CSVLogger

RUN = Path("logs/run")
SECRET = "hunter2hunter2"


@pytest.fixture
def small_archives(monkeypatch):
    monkeypatch.setattr(attempts, "_ARCHIVE_SIZE", 2)


def number_of(attempt):
    return int(Path(attempt["folder"]).name)


def train(steps, adapter="csv", config=None):
    """One attempt for each step. Returns the state after each."""
    states = []
    for step in steps:
        with rllog.set_adapter(adapter, "run", resume=True) as run:
            run.log_hparams({"attempt": step, **(config or {})})
            run.log_scalar("return", step, step)
            states.append(run.state_dict())
    return states


def test_old_attempts_and_visits_leave_run_json_and_are_all_still_described(small_archives):
    for step in range(8):
        train([step])
        rllog.set_adapter("csv", "run", resume=True).close()
    stored = read_json(RUN)
    assert max(len(stored["earlier"]), len(stored["visits"])) <= 4 <= stored["archives"]
    described = run_info(RUN)["attempts"]
    assert [(number_of(one), one["visit"]) for one in described] == [
        (number, number % 2 == 0) for number in range(1, 17)
    ]
    assert len(rllog.read_run(RUN)._contents.attempt_starts) == 8


def test_a_kill_between_an_archive_and_run_json_doubles_no_attempt(small_archives):
    train(range(5))
    before = (RUN / "run.json").read_bytes()
    rllog.set_adapter("csv", "run", resume=True).close()
    assert read_json(RUN)["archives"] == 1
    (RUN / "run.json").write_bytes(before)
    assert [number_of(one) for one in run_info(RUN)["attempts"]] == [1, 2, 3, 4, 5]
    train([5])
    assert [number_of(one) for one in run_info(RUN)["attempts"]] == [1, 2, 3, 4, 5, 7]


def test_a_secret_that_becomes_known_later_is_masked_in_archives_too(small_archives):
    train(range(7), config={"note": f"uses {SECRET}"})
    assert SECRET in (RUN / "attempts/archive/1.json").read_text()
    train([7], config={"api_key": SECRET})
    assert [path for path, data in contents(RUN).items() if SECRET.encode() in data] == []
    assert len(run_info(RUN)["attempts"]) == 8


def test_the_log_of_rewinds_goes_on_from_the_list_of_format_1():
    shutil.copytree(ROOT / "tests/released_0_2/run", RUN)
    old, version = RewindLog.read(RUN).since(0), log_version(RUN)
    assert old
    with rllog.set_adapter("tensorboard", "run", resume=True) as run:
        state = run.state_dict()
        run.log_scalar("new", 1.0)
        run.load_state_dict(state)
    *first, last = RewindLog.read(RUN).since(0)
    assert (first, last.removed) == (old, {("scalar", "new"): 1})
    assert last.destination not in {cut.destination for cut in old}
    assert log_version(RUN) > version
    assert read_json(RUN)["format"] == 2


def test_a_logger_without_a_run_raises_the_format_of_the_folder_that_it_adds_to():
    shutil.copytree(ROOT / "tests/format_1", RUN)
    before = read_json(RUN)
    with CSVLogger("run", "logs") as logger:
        logger.log_text("note", "short")
    assert read_json(RUN) == {**before, "format": 2}


def test_logging_a_cut_can_be_repeated_after_a_kill_at_any_byte(tmp_path):
    (tmp_path / ".rllog").mkdir()
    path, cuts = tmp_path / ".rllog/rewinds.jsonl", [Cut(lowest_step=n) for n in range(30)]
    for number, cut in enumerate(cuts):
        earlier = RewindLog.read(tmp_path)
        log_cut(tmp_path, number, cut)
    whole = path.read_bytes()
    assert earlier.since(20) == cuts[20:29]  # The log has grown since.
    for length in (whole.rindex(b"\n", 0, -1) + 1, len(whole) - 50, len(whole) - 1, len(whole)):
        path.write_bytes(whole[:length])
        assert RewindLog.read(tmp_path).since(0) == cuts[: 29 + (length == len(whole))]
        log_cut(tmp_path, 29, cuts[29])
        assert path.read_bytes() == whole


def test_a_damaged_log_of_rewinds_refuses_a_resume_by_name():
    train([0])
    (RUN / ".rllog/rewinds.jsonl").write_text(json.dumps(["no", "cut"]) + "\n")
    with pytest.raises(ValueError, match=r"rewinds\.jsonl has a damaged line"):
        train([1])


@pytest.mark.parametrize("first_line", ["whole", "damaged", "gone"])
def test_a_backend_follows_all_the_rewinds_that_it_has_missed(first_line):
    first, *_ = train(range(3), "tensorboard")
    shutil.copytree(RUN, "before")
    with rllog.set_adapter("csv", "run", resume=True) as run:
        for step in range(1, 5):  # Only the first takes out what TensorBoard has.
            run.load_state_dict(first)
            run.log_series("return", [7.0] * step)
    for path in RUN.glob("*tfevents*"):
        path.unlink()
    for pattern in ("*tfevents*", ".rllog/position-*.json"):
        for path in Path("before").glob(pattern):
            shutil.copy(path, RUN / path.relative_to("before"))
    first, *later = (log := RUN / ".rllog/rewinds.jsonl").read_bytes().splitlines(keepends=True)
    start = {"whole": first, "damaged": b"\0" * 9 + first[9:], "gone": b""}[first_line]
    log.write_bytes(b"".join([start, *later]))
    assert "tensorboard" in python("-m", "rllog", "show", RUN).stdout
    assert run_info(RUN)["backends"][0]["lacks"] >= 4
    rllog.set_adapter("tensorboard", "run", resume=True).close()
    assert both_scalars(RUN)["return"] == [(0, 0.0), *((step, 7.0) for step in range(1, 5))]


def test_a_backend_that_cannot_rewind_lacks_nothing_after_rewinds_that_are_not_known():
    first, *_ = train(range(3), Silent)
    with rllog.set_adapter("csv", "run", resume=True) as run:
        for count in (1, 2, 5):
            run.load_state_dict(first)
            run.log_series("return", [7.0] * count)
    (log := RUN / ".rllog/rewinds.jsonl").write_bytes(b"\0" + log.read_bytes()[1:])
    rllog.set_adapter(Silent, "run", resume=True).close()
    assert [step for name, step in received(RUN, "Silent") if name == "return"] == [*range(6)]


def test_a_rewind_reaches_into_the_event_files_that_were_summed_up():
    states = train(range(8), "tensorboard")
    assert len(EventFolder(RUN).older.names) == 5
    with rllog.set_adapter("tensorboard", "run", resume=True) as run:
        run.load_state_dict(states[1])
        run.log_scalar("return", 9.0)
    train([3], "tensorboard")
    assert both_scalars(RUN)["return"] == [(0, 0.0), (1, 1.0), (2, 9.0), (3, 3.0)]


@pytest.mark.parametrize("change", ["deleted", "cut short", "damaged totals"])
def test_totals_do_not_count_once_an_old_event_file_has_changed(change):
    train(range(6), "tensorboard")
    first = min(RUN.glob("*tfevents*"))
    if change == "deleted":
        first.unlink()
    elif change == "cut short":
        first.write_bytes(b"")
    else:
        (RUN / ".rllog/index-events.json").write_text("[")
    train([6], "tensorboard")
    assert both_scalars(RUN)["return"] == [(step, step) for step in range(7)]


def test_an_old_event_file_that_another_writer_adds_to_is_counted():
    with rllog.SummaryWriter(RUN) as first:
        first.add_scalar("train", 1.0, 1)
        first.flush()
        for step in range(5):
            with rllog.SummaryWriter(RUN) as later:
                later.add_scalar("test", 1.0, step)
        events = EventFolder(RUN)
        assert events.older.tally.counts["scalar", "train"] == 1
        first.add_scalar("train", 1.0, 2)
    assert events.tally().counts == {("scalar", "train"): 2, ("scalar", "test"): 5}
    assert events.last_steps() == {("scalar", "train"): 2, ("scalar", "test"): 4}


def test_old_event_files_keep_their_steps_their_charts_and_their_place_beside_the_store():
    with rllog.set_adapter("tensorboard", "run", csv_copy=False) as run:
        run.log_scalar("early", 1.0, 40)
    (beyond,) = RUN.glob("*tfevents*")
    with rllog.set_adapter("tensorboard", "run", resume=True) as run:
        run.experiment.add_scalars("first", {"a": 1.0, "b": 2.0}, 0)
    train(range(5), "tensorboard")
    with rllog.set_adapter("tensorboard", "run", resume=True) as run:
        run.log_scalar("early", 2.0)
        run.experiment.add_scalars("second", {"a": 1.0, "b": 2.0}, 0)
    assert files_beyond_store(RUN) == [beyond]
    assert rllog.read_run(RUN).scalars("early").steps.tolist() == [40, 41]
    layout = event_values(RUN, "tensor")["custom_scalars__config__"][-1][1].string_val[0]
    assert b"first" in layout and b"second" in layout
