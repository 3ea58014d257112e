import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    KILLED,
    ROOT,
    FourMethods,
    both_scalars,
    contents,
    csv_rows,
    csv_scalars,
    event_scalars,
    event_values,
    python,
    read_json,
    script,
)

import rllog


def resume(adapter="tensorboard", **keywords):
    return rllog.set_adapter(adapter, "run", resume=True, **keywords)


def test_resuming_goes_on_in_place():
    for attempt in range(2):
        with resume() as run:
            run.log_series("a", range(5))
            run.log_hparams({f"attempt{attempt}": 1})
    assert [step for step, _ in both_scalars("logs/run")["a"]] == list(range(10))
    assert (run.log_dir / "scalars.csv").read_text().count("step,name") == 1
    assert read_json(run.log_dir, "hparams.json") == {"attempt0": 1, "attempt1": 1}
    assert [earlier["status"] for earlier in read_json(run.log_dir)["earlier"]] == ["finished"]


def test_resuming_without_the_record():
    for _ in range(2):
        with resume(csv_copy=False) as run:
            run.log_scalar("a", 1.0)
            for call in (run.state_dict, lambda run=run: run.rewind(0)):
                with pytest.raises(RuntimeError, match="needs the CSV record"):
                    call()
    assert event_scalars(run.log_dir) == {"a": [(0, 1), (1, 1)]}


@pytest.mark.parametrize("tail", [b"7,a,0.12", b'7,"two\nli', b"\0\0\0"])
def test_a_torn_last_row_is_set_aside(tail, warned):
    with resume() as run:
        run.log_scalar("a", 1.0)
    with open(run.log_dir / "scalars.csv", "ab") as file:
        file.write(tail)
    with resume() as run:
        run.log_scalar("a", 2.0)
    assert both_scalars(run.log_dir) == {"a": [(0, 1), (1, 2)]}
    assert list(contents(run.log_dir / "abandoned").values()) == [tail]
    assert "torn row" in warned[0]


def test_a_live_run_is_refused_and_a_killed_one_is_not():
    source = (
        "import os, rllog; rllog.set_adapter('csv', 'run', resume=True); os.kill(os.getpid(), 9)"
    )
    with resume():
        assert "is held by process" in python("-c", source, status=1).stderr
    python("-c", source, status=KILLED)
    assert resume().exp_name == "run"


def test_resume_never_guesses():
    for _ in range(2):
        rllog.set_adapter("csv", "run").close()
    with pytest.raises(ValueError, match=r"(?s)Candidates:.*logs.run\n.*logs.run_2"):
        resume()
    with pytest.raises(ValueError, match="timestamp"):
        rllog.set_adapter("csv", "other", resume=True, timestamp=True)
    with pytest.raises(FileNotFoundError, match="no run in"):
        rllog.set_adapter("csv", "run", resume="logs/run_3")
    assert rllog.set_adapter("csv", "run", resume="logs/run_2").exp_name == "run_2"


def log_round(run, number):
    run.log_scalar("by episode", number)
    run.log_scalar("by frame", number, 1000 * number)
    run.log_histogram("h", [number, 9], number)
    run.log_video("v", np.full((2, 8, 8, 3), number, np.uint8), number)
    run.log_text("t", str(number), number)


def test_a_state_puts_back_every_name_and_kind():
    with resume() as run:
        for number in range(5):
            log_round(run, number)
            state = json.dumps(run.state_dict()) if number <= 2 else state  # noqa: F821
        run.log_scalar("late", 1.0, 0)
    with resume() as run:
        run.load_state_dict(json.loads(state))
        log_round(run, 7)
    folder, numbers = run.log_dir, [0, 1, 2, 7]
    assert both_scalars(folder) == {
        "by episode": list(enumerate(numbers)),
        "by frame": [(1000 * number, number) for number in numbers],
    }
    for field, name in (("histo", "h"), ("image", "v"), ("tensor", "t")):
        assert [step for step, _ in event_values(folder, field)[name]] == numbers
    assert len(csv_rows(folder, "media.csv")) == len(contents(folder / "media")) == 8
    abandoned = folder / "abandoned/rewind"
    assert csv_scalars(abandoned)["late"] == [(0, 1)]
    assert [(abandoned / row["file"]).exists() for row in csv_rows(abandoned, "media.csv")] == [
        True
    ] * 4
    assert not list(folder.glob("*/**/*tfevents*"))


def test_bad_states_are_refused():
    with resume() as run:
        with pytest.raises(ValueError, match="Upgrade rllog"):
            run.load_state_dict({"version": 2})
        with pytest.raises(ValueError, match="Pass what state_dict"):
            run.load_state_dict({"weights": 1})


def test_a_backend_that_can_not_rewind_says_so_once(warned):
    with resume(FourMethods) as run:
        for _ in range(2):
            run.log_series("a", range(5))
            run.rewind(2)
    assert len(warned) == 1
    assert "can't take points back" in warned[0]


def test_a_kill_at_any_point_of_a_rewind_loses_nothing():
    with resume() as run:
        for number in range(5):
            log_round(run, number)
    source = """
        import os, sys, rllog
        run = rllog.set_adapter("tensorboard", "run", log_dir=sys.argv[1], resume=True)
        left = int(sys.argv[1])
        def die_in_time(event, arguments):
            global left
            if event in ("os.rename", "os.remove") and os.path.exists(arguments[0]):
                left -= 1
                left or os.kill(os.getpid(), 9)
        sys.addaudithook(die_in_time)
        run.rewind(2)
        print("finished", flush=True)
        os.kill(os.getpid(), 9)
    """
    for moment in range(2, 40):
        shutil.copytree("logs", str(moment))
        finished = python(script(source), moment, status=KILLED).stdout
        resume(log_dir=str(moment)).close()
        folder = Path(str(moment), "run")
        assert both_scalars(folder) == {
            "by episode": [(0, 0), (1, 1), (2, 2)],
            "by frame": [(0, 0)],
        }
        assert sum(len(csv_rows(path.parent)) for path in folder.rglob("scalars.csv")) == 10
        assert (len(contents(folder / "media")), len(list(folder.rglob("media/*")))) == (6, 10)
        if finished:
            break
    assert 10 < moment < 39


def test_a_run_of_format_1_opens_whole():
    shutil.copytree(ROOT / "tests/format_1", "logs/run")
    stored = rllog.read_run("logs/run")
    assert (stored.status, stored.hparams) == ("finished", {"optimizer": {"lr": 0.001}, "seed": 1})
    assert stored.names == ["=loss", "train/return"]
    assert stored.scalars("train/return").values.tolist() == [0.1, 1.1, 2.1]
    assert [sum(histogram.counts) for histogram in stored.histograms("weights")] == [3]
    starts = {item.kind: item.read_bytes()[:4] for item in stored.media()}
    assert starts == {"video": b"GIF8", "image": b"\x89PNG", "text": b"note"}
    with resume() as run:
        run.load_state_dict(
            {"version": 1, "counts": {"scalar": {"train/return": 2}, "video": {"clip": 1}}}
        )
        run.log_scalar("train/return", 5.0)
    assert csv_scalars("logs/run") == {"train/return": [(0, 0.1), (10, 1.1), (11, 5)]}
    assert list(event_values("logs/run", "image")) == ["clip"]


def test_a_newer_format_is_refused_untouched():
    resume().close()
    Path("logs/run/run.json").write_text('{"format": 99}')
    before = contents("logs")
    for open_it in (
        resume,
        lambda: rllog.read_run("logs/run"),
        lambda: rllog.CSVLogger("run", "logs"),
    ):
        with pytest.raises(ValueError, match=r"has format 99.*Upgrade rllog"):
            open_it()
    assert contents("logs") == before


def test_events_that_the_record_lacks_survive_a_rewind():
    with resume(csv_copy=False) as run:
        run.log_series("a", range(5))
    with resume() as run:
        run.log_scalar("a", 5)
        state = run.state_dict()
        run.log_scalar("a", 99)
        run.load_state_dict(state)
        assert event_scalars(run.log_dir) == {"a": [(step, step) for step in range(6)]}
        run.rewind(3)
        run.log_scalar("a", 7)
    assert rllog.read_run(run.log_dir).scalars("a").values.tolist() == [0, 1, 2, 3, 7]
    assert (4, 4) in event_scalars(run.log_dir)["a"]  # It is hidden, and not cut.


@pytest.mark.parametrize("stored", [3, 15])
def test_a_backend_that_was_behind_or_ahead_at_a_kill_is_refilled(stored, warned):
    class Stored(FourMethods):
        def rewind(self, step):
            self.calls = [call for call in self.calls if call[3] <= step]

    source = "r = rllog.set_adapter('csv', 'run'); r.log_series('a', range(10)); r.flush()"
    python("-c", f"import os, rllog; {source}; os.kill(os.getpid(), 9)", status=KILLED)
    backend = Stored("run", "logs")
    backend.calls = [("scalar", "a", step, step) for step in range(stored)]
    resume([backend, FourMethods]).close()
    assert [call[3] for call in backend.calls] == list(range(10))
    assert len(warned) == 1
    assert "FourMethods may lack the last records" in warned[0]


def test_an_old_pickled_run_does_not_become_the_current_one():
    source = "import pickle, rllog; print(pickle.dumps(rllog.set_adapter('csv', 'run')).hex())"
    old = bytes.fromhex(python("-c", source).stdout)
    with resume() as run:
        assert pickle.loads(old) is not run
        assert rllog.current() is run
