"""The best checkpoint, forking a run, and freeing its space."""

import json
import os
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    Batches,
    FourMethods,
    both_scalars,
    contents,
    csv_scalars,
    event_values,
    python,
    read_json,
    script,
)

import rllog
from rllog._editing.pruning import LeftAlone, freed_bytes, plan_pruning, prune

pytestmark = pytest.mark.extra

RUN, FORK = Path("logs/ppo"), Path("logs/tuned")
PICTURE = np.zeros((8, 8, 3), np.uint8)
SCORES = {10: 1.0, 20: 7.0, 30: float("nan"), 40: 7.0, 50: 2.0}


def command(*arguments, **keywords):
    return python("-m", "rllog", *arguments, **keywords).stdout


def train(name="ppo", until=50, keep=None, lr=0.1, adapter="tensorboard", **options):
    """Its model is its step. It logs one more point after its last checkpoint."""
    model = {"weights": torch.zeros(1)}
    with rllog.set_adapter(adapter, name, resume=True, **options) as run:
        start = run.load_model(model) or 0
        assert model["weights"].item() == start
        run.log_hparams({"lr": lr})
        for step in range(start + 10, until + 1, 10):
            run.log_scalar("return", step + lr * 10, step)
            run.log_scalar("loss", 1.0, step * 100)  # It counts something else.
            run.log_image("frame", PICTURE, step)
            run.log_text("plan", "left", step)
            run.save_model({"weights": torch.full((1,), step)}, step, keep, SCORES.get(step))
        run.log_scalar("return", -1.0, until + 5)
    return run


def steps_saved(folder=RUN):
    return [one["step"] for one in rllog.read_run(folder).info["checkpoints"]]


def test_the_best_is_kept_beside_the_latest_across_resumes():
    train(until=30, keep=1)
    assert steps_saved() == [20, 30]
    train(until=60, keep=1)
    assert steps_saved() == [20, 60]  # Of equal scores, the first.
    model = {"weights": torch.zeros(1)}
    assert rllog.amend(RUN).load_model(model, "best") == model["weights"].item() == 20
    assert rllog.amend(RUN).load_model(model) == model["weights"].item() == 60
    shown = command("show", RUN)
    assert "step 20 (best, score 7)" in shown and "step 60\n" in shown
    assert shown.split("\nreturn")[1].split()[4:6] == ["60", "65"]  # Best at, and last step.


def test_loading_the_best_rewinds_only_when_asked():
    train()
    before, model = csv_scalars(RUN), {"weights": torch.zeros(1)}
    with rllog.set_adapter("tensorboard", "ppo", resume=True) as run:
        assert run.load_model(model, "best") == 20
        run.log_scalar("return", 9.0, 60)
    assert csv_scalars(RUN)["return"] == [*before["return"], (60, 9)]
    with rllog.set_adapter("tensorboard", "ppo", resume=True) as run:
        run.load_model(model, "best", rewind=True)
    assert both_scalars(RUN)["return"] == [(10, 11), (20, 21)] and steps_saved() == [10, 20]


def test_after_a_rewind_the_best_is_of_what_is_left():
    model = {"weights": torch.zeros(1)}
    with rllog.set_adapter("csv", "ppo") as run:
        with pytest.raises(FileNotFoundError, match="none was saved with score="):
            run.load_model(model, "best")
        for step, score in enumerate([3, torch.tensor(5.0), 9]):
            run.save_model(model, step, keep=3, score=score)
            run.save_model(model, step, keep=3)  # A periodic save at the same step.
        run.rewind(1)
        for step in range(2, 6):
            run.save_model(model, step, keep=2, score=4)
        assert (run.load_model(model, "best"), steps_saved()) == (1, [1, 4, 5])
        with pytest.raises(TypeError, match="score"):
            run.save_model(model, 6, score="good")
        with pytest.raises(ValueError, match="'best'"):
            run.load_model(model, "latest")


def test_a_fork_has_the_curves_up_to_its_checkpoint_and_trains_on(warned):
    train(total_steps=50)
    rllog.annotate(RUN, "exclude")
    with rllog.amend(RUN) as log:
        log.log_metrics({"test": np.array([1.0, 2.0])}, np.array([20, 40]))
    before = contents(RUN)
    assert "at step 20" in command("fork", RUN, FORK, "--step", "best")

    fork, parent = rllog.read_run(FORK), rllog.read_run(RUN)
    assert both_scalars(FORK) == {"return": [(10, 11), (20, 21)], "loss": [(1000, 1), (2000, 1)]}
    assert both_scalars(FORK / "amendments") == {"test": [(20, 1)]}
    assert [step for step, _ in event_values(FORK, "image")["frame"]] == [10, 20]
    assert (fork.status, fork.hparams, fork.tags) == ("forked", {"lr": 0.1}, [])
    assert fork.info["id"] != parent.info["id"] == fork.info["parent"]["id"]
    assert fork.info["parent"]["step"] == 20 and "Fork of   logs/ppo at step 20" in command(
        "show", FORK
    )
    shared = [*FORK.glob("checkpoints/*"), *FORK.glob("media/*")]
    assert len(shared) == 3 and all(one.samefile(RUN / one.relative_to(FORK)) for one in shared)
    assert [(one.step, one.read_bytes()) for one in fork.media("plan")] == [
        (10, b"left"),
        (20, b"left"),
    ]

    train("tuned", until=30, lr=0.3)
    tuned = rllog.read_run(FORK)
    assert both_scalars(FORK)["return"] == [(10, 11), (20, 21), (30, 33), (35, -1)]
    assert (tuned.status, tuned.hparams) == ("finished", {"lr": "0.1→0.3"})
    assert tuned.info["id"] == fork.info["id"] and not tuned.info["rewinds"]
    assert contents(RUN) == before and warned == []


def test_a_fork_has_the_config_of_its_time_and_a_backend_gets_all_of_it():
    train(until=20)
    train(until=40, lr=0.3)
    with rllog.set_adapter("csv", "ppo", resume=True) as run:
        run.log_hparams({"new": {"key": 1}})
        run.log_scalar("return", 0.0, 50)
    assert rllog.read_run(rllog.fork(RUN, "logs/later", 30)).hparams == {"lr": "0.1→0.3"}
    assert read_json(rllog.fork(RUN, FORK, 20), "hparams.json") == {"lr": 0.1}
    backends = train("tuned", until=30, adapter=[Batches, FourMethods]).adapters
    returns = [(10, 11), (20, 21), (30, 31), (35, -1)]
    assert backends["Batches"].points["return"] == returns
    assert [
        call[:1:-1] for call in backends["FourMethods"].calls if "return" in call[1:2]
    ] == returns
    assert rllog.read_run(FORK).hparams == {"lr": 0.1}


def test_a_fork_of_a_run_that_kept_no_history_has_its_attempts_config():
    train(until=20)
    train(until=40, lr=0.3)
    (RUN / "run.json").write_text(json.dumps(read_json(RUN) | {"config_history": None}))
    assert rllog.read_run(rllog.fork(RUN, FORK, 20)).hparams == {"lr": 0.1}
    assert rllog.read_run(rllog.fork(RUN, "logs/later", 40)).hparams == {"lr": "0.1→0.3"}


def test_a_fork_counts_in_no_comparison_until_it_trains():
    train()
    rllog.fork(RUN, FORK)
    assert rllog.analysis.scores("logs", "return").run.tolist() == ["ppo"]
    with pytest.raises(ValueError, match="Only forks"):
        rllog.analysis.scores([FORK], "return")


def test_training_the_same_steps_again_does_not_replace_the_best():
    train()
    model = {"weights": torch.zeros(1)}
    with rllog.set_adapter("csv", "ppo", resume=True) as run:
        with pytest.raises(FileExistsError, match="the run's best"):
            run.save_model(model, 20, score=6)
        run.save_model(model, 10, score=0)
    with rllog.amend(RUN) as log:
        assert log.load_model(model, "best") == model["weights"].item() == 20
        log.log_scalar("test/return", 1.0)
        log.log_metrics({"test/return": 2.0})
    assert csv_scalars(RUN / "amendments") == {"test/return": [(20, 1), (20, 2)]}


def test_a_live_run_is_forked_where_there_are_no_links(monkeypatch):
    monkeypatch.setattr(os, "link", _no_links)
    with rllog.set_adapter("csv", "ppo") as run:
        run.log_scalar("return", 1.0, 1)
        run.save_model({"step": 1}, 1)
        run.log_scalar("return", 2.0, 2)
        run.flush()
        rllog.fork(RUN, FORK)
    shutil.rmtree(RUN)
    assert csv_scalars(FORK) == {"return": [(1, 1)]} and steps_saved(FORK) == [1]


def _no_links(*arguments):
    raise OSError(18, "another device")


def test_a_fork_that_cannot_be_made_leaves_nothing():
    train(until=20)
    rllog.set_adapter("csv", "bare").close()
    before = sorted(Path("logs").rglob("*"))
    for error, message, arguments in [
        (FileExistsError, "exists already", (RUN, "logs/bare")),
        (ValueError, "inside the run", (RUN, RUN / "child")),
        (FileNotFoundError, r"only at \[10, 20\]", (RUN, FORK, 15)),
        (FileNotFoundError, "no checkpoint", ("logs/bare", FORK)),
    ]:
        with pytest.raises(error, match=message):
            rllog.fork(*arguments)
    (RUN / "checkpoints/step_000000000020.pt").write_bytes(b"damaged")
    with pytest.raises(ValueError, match="can't be loaded"):
        rllog.fork(RUN, FORK)
    assert sorted(Path("logs").rglob("*")) == before


def rewound_run():
    train()
    with rllog.set_adapter("tensorboard", "ppo", resume=True) as run:
        run.load_model({"weights": torch.zeros(1)}, 40, rewind=True)


def test_prune_says_what_it_would_free_and_then_frees_that(warned):
    rewound_run()
    theirs = [
        RUN / name
        for name in (
            *("checkpoints/step_000000000015.pt", "checkpoints/mine.pt", "media/mine.png"),
            *("abandoned/notes.txt", "abandoned/rewind/media/mine.png"),
            "abandoned/original-0a1b2c3d-scalars.csv",
        )
    ]
    for path in theirs:
        torch.save({"weights": 1}, path)
    before = contents(RUN)
    size = json.loads(command("ls", "logs", "--json", "--where", "size>1kB"))[0]["size"]
    assert size == sum(map(len, before.values()))
    assert "2 checkpoints" in command("prune", "logs") and contents(RUN) == before
    expected = freed_bytes(plan_pruning(RUN, with_media=False).files)

    assert "Freed" in command("prune", "logs", "--yes")
    after = contents(RUN)
    assert after.items() <= before.items() and size - sum(map(len, after.values())) == expected
    assert {path for path in after if "abandoned" in path.parts} | {*theirs[:3]} == {*theirs}
    assert steps_saved() == [15, 20, 40] and len(rllog.read_run(RUN).media()) == 8
    assert "nothing to delete" in command("prune", "logs") and warned == []


def test_without_its_media_a_run_still_reads_syncs_and_resumes(warned):
    train(adapter="csv")
    rllog.amend(RUN).log_image("test", PICTURE, 1)
    assert "6 media files" in command("prune", "logs", "--media", "--yes")
    assert {one.kind for one in rllog.read_run(RUN).media()} == {"text"}
    synced = python("-m", "rllog", "sync", "logs", "--to", "tensorboard")
    assert synced.stderr == "" and "up to date: tensorboard" in command("show", RUN)
    rllog.amend(RUN).log_image("test", PICTURE, 2)
    rllog.amend(RUN).log_image("test", PICTURE, 3)
    assert [step for step, _ in event_values(RUN / "amendments", "image")["test"]] == [2, 3]
    rllog.fork(RUN, FORK)
    for name in ("ppo", "tuned"):
        train(name, until=60)
        assert both_scalars(f"logs/{name}")["return"][-3:] == [(50, 51), (60, 61), (65, -1)]
        assert [step for step, _ in event_values(f"logs/{name}", "image")["frame"]] == [60]
    assert [message for message in warned if "later record" not in message] == []


def test_media_that_a_backend_is_owed_stay():
    train(until=10)
    train(until=20, adapter="csv")
    for path in RUN.glob("*tfevents*"):
        path.unlink()
    with rllog.set_adapter("csv", "ppo", resume=True) as run:
        run.log_image("frame", PICTURE, 30)
    assert "its media stay until tensorboard" in command("prune", "logs", "--media", "--yes")
    assert len(rllog.read_run(RUN).media("frame")) == 3


def test_an_open_run_is_left_alone_even_if_it_was_opened_just_now():
    train()
    plan = plan_pruning(RUN, with_media=True)
    with rllog.set_adapter("csv", "ppo", resume=True):  # It reads as finished meanwhile.
        assert "left alone, as it is open" in command("prune", "logs", "--yes")
    with pytest.raises(LeftAlone):
        prune(plan)
    assert steps_saved() == [10, 20, 30, 40, 50]


def test_a_file_that_a_fork_shares_frees_nothing():
    train(until=20)
    rllog.fork(RUN, FORK, 10)
    assert freed_bytes(plan_pruning(RUN, with_media=False).files) == 0


KILLED_AT_EACH_CHANGE = """
    import os, shutil, sys
    from pathlib import Path
    import rllog, torch
    from rllog._editing import pruning

    WORK = {
        "fork": lambda logs: rllog.fork(f"{logs}/ppo", f"{logs}/tuned", 20),
        "annotate": lambda logs: rllog.annotate(f"{logs}/ppo", "new", "old", "why"),
        "prune": lambda logs: pruning.prune(pruning.plan_pruning(Path(logs, "ppo"), True)),
    }

    def die_at(limit, changes=[]):
        def hear(event, arguments):
            if event in ("os.rename", "os.remove", "os.link", "os.rmdir"):
                changes.append(event)
                if len(changes) > limit:
                    os._exit(9)
        sys.addaudithook(hear)

    torch.load(next(Path("logs").glob("ppo/checkpoints/*")), "meta")  # It imports more.
    for limit in range(1000):
        shutil.copytree("logs", f"killed-{limit}")
        if not (child := os.fork()):
            die_at(limit)
            WORK[sys.argv[1]](f"killed-{limit}")
            os._exit(0)
        if not os.waitpid(child, 0)[1]:
            break
"""


@pytest.mark.parametrize("work", ["fork", "annotate", "prune"])
def test_a_kill_at_any_change_of_a_file_harms_no_run(work, warned):
    rewound_run()
    rllog.annotate(RUN, "old")
    curves = csv_scalars(RUN)
    python(script(KILLED_AT_EACH_CHANGE), work)
    for number in count():
        if not (logs := Path(f"killed-{number}")).exists():
            break
        parent, *forks = rllog.read_runs(logs)
        assert (parent.tags, parent.notes) in ((["old"], []), (["new"], ["why"]))
        assert both_scalars(parent.path) == curves and {20, 40} <= {*steps_saved(parent.path)}
        if work == "fork":
            fork = forks[0].path if forks else rllog.fork(parent.path, logs / "tuned", 20)
            assert both_scalars(fork)["return"] == curves["return"][:2]
            assert sorted(os.listdir(logs)) == ["ppo", "tuned"]
        elif work == "prune":
            prune(plan_pruning(parent.path, with_media=True))
            assert not [path for path in contents(logs) if "abandoned" in path.parts]
            train(log_dir=logs)
    assert number >= 2 and warned == []
