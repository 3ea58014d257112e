"""Looking at a run changes nothing, and a point belongs to the config that it was logged under."""

import json
import pickle
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from helpers import (
    ROOT,
    Batches,
    both_scalars,
    contents,
    needs_posix,
    python,
    script,
)
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter

import rllog

pytestmark = pytest.mark.extra


def resume(adapter="tensorboard", **keywords):
    return rllog.set_adapter(adapter, "run", resume=True, **keywords)


def train(run, steps, save_every=5):
    for step in steps:
        run.log_scalar("return", step, step)
        if step % save_every == 0:
            run.save_model({"n": step}, step)


def crashed_run(last_step=8):
    with suppress(MemoryError), resume(total_steps=100) as run:
        run.log_hparams({"lr": 0.1})
        train(run, range(1, last_step + 1))
        raise MemoryError


def steps(name="return"):
    return [step for step, _ in both_scalars("logs/run").get(name, [])]


@pytest.mark.parametrize("rewind", [None, False])
def test_evaluating_a_crashed_run_again_and_again_leaves_it_as_it_was(rewind, monkeypatch, warned):
    crashed_run()
    command = rllog.read_run("logs/run").info["command"]
    monkeypatch.setattr("sys.argv", ["evaluate.py"])
    backends = []
    for visit in range(2):
        with resume(["tensorboard", Batches]) as run:
            run.log_hparams({"lr": 0.0, "episodes": 10})
            run.log_text("note", "before the model is loaded")
            assert run.load_model({"n": 0}, rewind=rewind) == 5
            run.log_scalar("test/return", 1, visit)
            backends.append(run.adapters["Batches"])
    stored = rllog.read_run("logs/run")
    assert (steps(), steps("test/return")) == ([*range(1, 9)], [0, 1])
    assert (stored.status, stored.hparams, stored.info["command"]) == (
        "failed",
        {"lr": 0.1},
        command,
    )
    assert (backends[0].status, backends[0].config) == ("failed", {"lr": 0.1})
    assert [attempt["visit"] for attempt in stored.info["attempts"]] == [False, True, True]
    assert warned == []


def test_the_log_is_rewound_when_training_goes_on_and_this_attempts_records_stay(warned):
    crashed_run()
    with resume() as run:
        run.load_model({"n": 0}, rewind=False)
        run.log_scalar("test/return", 1, 5)
    with resume() as run:
        run.log_scalar("start-up", 1, 0)
        run.load_model({"n": 0})
        run.log_scalar("warm-up", 1, 0)
        run.flush()
        assert steps() == [*range(1, 9)] and rllog.read_run("logs/run").status == "running"
        run.log_series("return", [6, 7])  # Its steps count on from the checkpoint's.
    assert both_scalars("logs/run")["return"] == [(step, step) for step in range(1, 8)]
    assert steps("start-up") == steps("warm-up") == [0] and steps("test/return") == [5]
    (line,) = warned
    assert "3 later records moved to" in line and line.endswith("rewind.")
    info = rllog.read_run("logs/run").info
    assert (info["status"], info["total_steps"]) == ("finished", 100)
    assert [(one["records"], one["step"]) for one in info["rewinds"]] == [(3, 6)]
    shown = python("-c", "import rllog.cli; rllog.cli.main()", "show", "logs/run").stdout
    assert "3 records from step 6 on" in shown and "(a visit)" in shown


def test_evaluating_a_crashed_run_without_load_model_is_a_visit_too():
    crashed_run()
    for _ in range(2):
        with resume() as run:
            run.log_hparams({"lr": 0.0})
            run.log_scalar("test/return", 1, 5)
    stored = rllog.read_run("logs/run")
    assert (stored.status, stored.hparams, steps()) == ("failed", {"lr": 0.1}, [*range(1, 9)])


def test_a_phase_with_new_names_is_rewound_once_it_turns_out_to_be_training():
    crashed_run(last_step=5)
    for last_step in (8, 10):
        with resume() as run:
            for step in range(run.load_model({"n": 0}) + 1, last_step + 1):
                run.log_scalar("online", 1, step)
            if last_step == 10:
                run.save_model({"n": 10}, 10)
    assert (steps(), steps("online")) == ([*range(1, 6)], [*range(6, 11)])


@pytest.mark.parametrize(("is_relaunch", "status"), [(True, "finished"), (False, "failed")])
def test_a_job_that_died_after_its_last_checkpoint_is_finished_by_its_relaunch(
    is_relaunch, status, monkeypatch
):
    monkeypatch.setattr("sys.argv", ["train.py"])
    crashed_run(last_step=100)
    monkeypatch.setattr("sys.argv", ["train.py" if is_relaunch else "evaluate.py"])
    with resume() as run:
        run.log_scalar("test/return", 1, run.load_model({"n": 0}))
    assert (rllog.read_run("logs/run").status, steps()) == (status, [*range(1, 101)])


@pytest.mark.parametrize("config_comes_first", [True, False])
@pytest.mark.parametrize(("points", "rewind"), [(3, None), (3, True), (0, None)])
def test_a_run_that_starts_over_has_no_key_of_an_old_section(points, rewind, config_comes_first):
    with suppress(MemoryError), resume() as run:
        run.log_hparams({"optimizer": {"name": "sgd", "momentum": 0.9}, "seed": 1})
        train(run, range(1, points + 1))
        raise MemoryError
    with resume() as run:
        if config_comes_first:
            run.log_hparams({"optimizer": {"name": "adam"}})
        assert run.load_model({"n": 0}, rewind=rewind) is None
        if not config_comes_first:
            run.log_hparams({"optimizer": {"name": "adam"}})
        run.log_hparams({"lr": 1})
        train(run, range(1, 3))
    expected = {"optimizer": {"name": "adam"}, "seed": 1, "lr": 1}
    assert (rllog.read_run("logs/run").hparams, steps()) == (expected, [1, 2])


def test_new_names_that_go_past_a_crash_are_a_further_phase():
    crashed_run()
    with resume() as run:
        run.log_hparams({"online_lr": 0.3})
        run.log_metrics({"online": [1, 2]}, step=[9, 10])
    stored = rllog.read_run("logs/run")
    assert (stored.status, stored.hparams) == ("finished", {"lr": 0.1, "online_lr": 0.3})


@pytest.mark.parametrize("saved_at", [0, 5])
def test_a_visits_result_stays_if_training_tests_its_checkpoint_too(saved_at):
    with suppress(MemoryError), resume() as run:
        train(run, range(1, saved_at + 1))
        run.save_model({"n": saved_at}, saved_at)
        train(run, [saved_at + 1])
        raise MemoryError
    for trains in (False, True):
        with resume() as run:
            run.log_scalar("test/return", 1, run.load_model({"n": 0}))
            run.flush()
            train(run, [saved_at + 1] * trains)
    assert (steps(), steps("test/return")) == ([*range(1, saved_at + 2)], [saved_at] * 2)


def test_saving_a_checkpoint_is_training_too():
    crashed_run()
    with resume() as run:
        run.load_model({"n": 0})
        run.save_model({"n": 5}, 5)
    assert steps() == [*range(1, 6)] and rllog.read_run("logs/run").status == "finished"


def test_going_back_to_the_last_checkpoint_in_mid_run():
    with resume() as run:
        train(run, range(1, 9))
        for _ in range(2):
            assert run.load_model({"n": 0}) == 5
            train(run, range(6, 10))
    assert steps() == [*range(1, 10)]


def test_testing_a_checkpoint_after_training_cuts_nothing():
    with resume() as run:
        train(run, range(1, 13))
        with pytest.raises(ValueError, match="rewind=False to evaluate it"):
            run.load_model(model := {"n": 0}, 5)
        assert model == {"n": 0}
        for step in (run.load_model(model, 5, rewind=False), run.load_model(model)):
            run.log_scalar("test/return", 1, step)
    assert (steps(), steps("test/return")) == ([*range(1, 13)], [5, 10])


def test_a_step_without_a_checkpoint_raises_also_in_a_new_run():
    crashed_run()
    with rllog.set_adapter("csv", "run") as run, pytest.raises(FileNotFoundError, match="resume="):
        run.load_model({"n": 0}, 5, rewind=False)


def test_a_finished_run_starts_over_only_if_asked():
    with resume() as run:
        train(run, range(1, 6))
    shutil.rmtree("logs/run/checkpoints")
    with pytest.raises(FileNotFoundError, match="finished and has no checkpoint"), resume() as run:
        run.load_model({"n": 0})
    assert steps() == [*range(1, 6)] and rllog.read_run("logs/run").status == "finished"
    with resume() as run:
        assert run.load_model({"n": 0}, rewind=True) is None
    assert steps() == []


def test_the_latest_checkpoint_is_the_one_saved_last_and_keep_spares_the_others():
    with resume() as run:
        run.save_model({"n": "best"}, 150)
        for step in (100, 150, 200, 10, 20, 30):
            run.save_model({"n": step}, step, keep=2)
        assert run.load_model({"n": 0}, rewind=False) == 30
        assert not rllog.training.training_done(run.log_dir, 100)
        assert sorted(int(path.stem[5:]) for path in run.log_dir.glob("*/*.pt")) == [20, 30, 150]
        run.load_model({"n": 0}, 20, rewind=True)
    assert sorted(int(path.stem[5:]) for path in run.log_dir.glob("*/*.pt")) == [20, 150]


def test_other_keys_at_a_checkpoints_step_are_refused():
    with resume() as run:
        run.save_model({"actor": torch.ones(2)}, 1)
        with pytest.raises(FileExistsError, match=r"step 1 has \['actor'\]"):
            run.save_model({"critic": torch.ones(2)}, 1)
        run.save_model({"actor": torch.zeros(2), "critic": torch.ones(2)}, 1)
        run.load_model(model := {"actor": torch.ones(2)})
    assert model["actor"].tolist() == [0, 0]


@needs_posix("limit on a file's size")
def test_a_checkpoint_that_has_no_room_is_an_os_error():
    source = """
        import resource, pytest, torch, rllog
        run = rllog.set_adapter("csv", "run")
        resource.setrlimit(resource.RLIMIT_FSIZE, (65536, -1))
        with pytest.raises(OSError, match="too large"):
            run.save_model({"w": torch.ones(100_000)}, 1)
        assert run.load_model({}) is None
    """
    python(script(source))


@needs_posix("SIGTERM")
def test_a_signal_handler_saves_in_the_middle_of_another_save():
    source = """
        import os, signal, sys, time, rllog
        from rllog._store import checkpoints

        def write_json(*arguments, write=checkpoints.write_json):
            checkpoints.write_json = write
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.1)
            write(*arguments)

        checkpoints.write_json = write_json
        with rllog.set_adapter("csv", "run") as run:
            signal.signal(signal.SIGTERM, lambda *_: (run.save_model({"n": 6}, 6), sys.exit(3)))
            run.save_model({"n": 5}, 5)
            time.sleep(60)
    """
    python(script(source), status=3)
    with resume() as run:
        assert run.load_model(model := {"n": 0}) == model["n"] == 6


def test_another_runs_state_or_checkpoint_takes_nothing_out():
    with rllog.set_adapter("csv", "rival") as rival, resume() as run:
        rival.log_scalar("return", 1, 1)
        path = rival.save_model({"n": 1}, 100)
        train(run, range(1, 7))
        run.load_state_dict(rival.state_dict())
        run.load_state_dict(rllog.set_adapter("csv", "run", rank=1).state_dict())
        shutil.copy(path, run.log_dir / "checkpoints")
        run.load_model({"n": 0}, 100, rewind=True)
    assert steps() == [*range(1, 7)]


def test_a_state_from_further_on_leaves_a_gap_and_doubles_nothing(warned):
    with resume() as run:
        run.log_series("return", range(8))
        run.flush()
        shutil.copytree("logs/run", "backup")
        run.log_series("return", range(4))
        state = run.state_dict()
    shutil.rmtree("logs/run")
    shutil.copytree("backup", "logs/run")
    for _ in range(2):
        with resume() as run:
            run.load_state_dict(state)
            for step in range(12, 20):
                run.log_scalar("return", step, step)
            later = run.state_dict()
    with resume() as run:
        run.load_state_dict(later)
    assert steps() == [*range(8), *range(12, 20)]
    assert len(warned) == 1 and "4 records more" in warned[0]


def test_a_rewind_leaves_another_writers_event_file_to_it():
    def log(steps, value):
        for step in steps:
            run.log_scalar("return", value, step)
            theirs.add_scalar("theirs", value, step)
        theirs.flush()

    with SummaryWriter("logs/run") as theirs:
        (path,) = Path("logs/run").iterdir()
        with resume() as run:
            log(range(10), 1)
            before = path.read_bytes()
            run.rewind(5)
            assert path.read_bytes() == before
            assert rllog.read_run("logs/run").scalars("theirs").steps.tolist() == [*range(6)]
            log(range(6, 8), 2)
    for name in ("return", "theirs"):
        assert rllog.read_run("logs/run").scalars(name).values.tolist() == [1] * 6 + [2] * 2
    shown = EventAccumulator("logs/run").Reload().Scalars("return")
    assert [point.value for point in shown] == [1] * 6 + [2] * 2


def test_a_handle_that_is_first_used_after_its_run_has_ended_raises():
    with resume() as run:
        Path("handle").write_bytes(pickle.dumps(run))
    source = "import pickle; pickle.load(open('handle', 'rb')).log_scalar('test/return', 1)"
    assert "is closed" in python("-c", source, status=1).stderr


@pytest.mark.parametrize("csv_copy", [True, False])
def test_a_key_that_had_two_values_under_points_shows_both(csv_copy):
    for attempt, lr in enumerate((0.1, 0.1, 0.3)):
        with resume(csv_copy=csv_copy) as run:
            run.log_hparams({"net": {"lr": 9}, "resume": attempt > 0, "best": attempt})
            run.log_hparams({"net": {"lr": lr}, "best": -1})
            run.log_scalar("return", 1)
            run.log_hparams({"best": 7, "late": 1})
    stored = rllog.read_run("logs/run")
    expected = {"net": {"lr": "0.1→0.3"}, "resume": True, "best": -1, "late": 1}
    assert stored.hparams == stored.info["hparams"] == expected


def test_a_key_that_changes_all_the_time_stays_short():
    with resume() as run:
        for number in range(100):
            run.log_hparams({"job": number})
            run.log_scalar("return", 1)
    assert rllog.read_run("logs/run").hparams["job"] == "0→1→93→94→95→96→97→98→99"


def test_a_run_that_0_2_resumed_with_another_config_shows_both():
    shutil.copytree(ROOT / "tests/released_0_2/positions", "logs/run")
    Path("logs/run/hparams.json").write_text(json.dumps({"lr": 0.25}, indent=2) + "\n")
    assert rllog.read_run("logs/run").hparams == {"lr": "0.5→0.25"}
    with resume() as run:
        run.log_scalar("a", 1)
    assert rllog.read_run("logs/run").hparams == {"lr": "0.5→0.25"}


def test_a_resume_that_is_refused_changes_no_file():
    class Unbuildable(Batches):
        def __init__(self, exp_name, log_dir):
            raise ValueError("no such project")

    crashed_run()
    before = contents("logs")
    with pytest.raises(ValueError, match="no such project"):
        resume(["tensorboard", Unbuildable])
    assert contents("logs") == before


def test_a_folder_names_the_run_and_other_urls_than_buckets_are_refused():
    crashed_run()
    with rllog.set_adapter("csv", resume="logs/run") as run:
        assert (run.exp_name, run.log_dir) == ("run", Path("logs/run").absolute())
    with pytest.raises(TypeError, match="exp_name"):
        rllog.set_adapter("csv", resume=True)
    for url in ("hdfs://host/logs", Path("https://host/logs")):
        with pytest.raises(ValueError, match="is a URL"):
            rllog.set_adapter("csv", "run", log_dir=url)
    assert [path.name for path in Path().iterdir()] == ["logs"]


class Launches(RuleBasedStateMachine):
    """The manual's script and an evaluation, launched, killed and changed in any order."""

    endings = st.sampled_from(["finished", "failed", "killed"])

    def __init__(self):
        super().__init__()
        self.root = tempfile.TemporaryDirectory()
        self.folder = Path(self.root.name, "run")
        self.rates, self.saved, self.tests, self.status = [], 0, 0, None
        self.launch(0.25, 1, "failed")

    def open(self):
        return rllog.set_adapter("tensorboard", "run", log_dir=self.root.name, resume=True)

    def end(self, run, ending):
        if ending == "killed":  # What is on disk at this moment is all that a kill leaves.
            run.flush()
            shutil.copytree(self.folder, copy := self.folder.with_name("copy"))
            run.close()
            shutil.rmtree(self.folder)
            copy.rename(self.folder)
        else:
            run.__exit__(None, MemoryError() if ending == "failed" else None, None)

    @rule(rate=st.sampled_from([0.25, 0.5]), count=st.integers(0, 5), ending=endings)
    def launch(self, rate, count, ending):
        run = self.open()
        if self.status == "finished" and not self.saved:
            with pytest.raises(FileNotFoundError), run:
                run.load_model({"n": 0})
            return self.agree()
        assert (run.load_model({"n": 0}) or 0) == self.saved
        run.log_hparams({"lr": rate})
        for step in range(self.saved + 1, self.saved + 1 + count):
            self.rates[step - 1 :], self.status = [rate], ending
            run.log_scalar("return", rate, step)
            if step % 3 == 0:
                run.save_model({"n": step}, step, keep=1)
                self.saved = step
        self.end(run, ending)
        return self.agree()

    @rule(rewind=st.sampled_from([None, False]), ending=endings)
    def evaluate(self, rewind, ending):
        if self.saved:
            run = self.open()
            run.log_hparams({"lr": 0.0})
            run.load_model({"n": 0}, rewind=rewind)
            run.log_scalar("test", self.tests, self.tests)
            self.tests += 1
            self.end(run, ending)
            self.agree()

    def agree(self):
        points, stored = both_scalars(self.folder), rllog.read_run(self.folder)
        assert points["return"] == list(enumerate(self.rates, 1))
        assert points.get("test", []) == [(number, number) for number in range(self.tests)]
        assert stored.status == self.status
        rates = [rate for before, rate in zip([None, *self.rates], self.rates) if rate != before]
        if len(rates) < 4:
            assert stored.hparams == {"lr": "→".join(map(str, rates)) if rates[1:] else rates[0]}

    def teardown(self):
        self.root.cleanup()


TestLaunches = Launches.TestCase
TestLaunches.settings = settings(max_examples=25, stateful_step_count=10)
