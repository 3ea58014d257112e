"""What a later attempt has to make of files that earlier ones have left."""

from pathlib import Path

import pytest
from helpers import both_scalars, contents, read_json

import rllog
from rllog._store.store import Store
from rllog._support.files import write_json
from rllog._tfevents import values
from rllog.adapters.csv import CSVLogger

RUN = Path("logs/run")
SECRET = "hunter2hunter2"


def resume(adapter="csv"):
    return rllog.set_adapter(adapter, "run", resume=True)


def test_an_old_event_file_with_only_a_purge_marker_bars_no_resume():
    RUN.mkdir(parents=True)
    marker = values.event(1.0, 0, session_log={"status": "START"})
    path = RUN / "events.out.tfevents.1000000000.torch"
    path.write_bytes(values.version_event(1.0, mirrors_store=False) + marker)
    for step in range(7):
        with resume("tensorboard") as run:
            run.log_scalar("return", step)
    assert both_scalars(RUN)["return"] == [(step, step) for step in range(7)]


@pytest.mark.parametrize("open_logger", [resume, lambda: CSVLogger("run", "logs")])
@pytest.mark.parametrize("reopens", [False, True])
def test_a_secret_that_becomes_known_later_is_masked_in_stored_keys(open_logger, reopens):
    logger = open_logger()
    logger.log_hparams({"hosts": {f"me-{SECRET}": 1}})
    logger.flush()
    if reopens:
        logger.close()
        logger = open_logger()
    with logger:
        logger.log_hparams({"api_key": SECRET})
        logger.log_scalar("return", 1.0)
    assert read_json(RUN, "hparams.json")["hosts"]["me-***"] == 1
    assert [path for path, data in contents(RUN).items() if SECRET.encode() in data] == []


def test_a_section_that_was_replaced_keeps_no_old_key_though_a_version_is_skipped(monkeypatch):
    add_config = Store.add_config

    def skipping(store, config, secrets=()):
        if config["schedule"]:  # As when it is followed by another before a flush.
            add_config(store, config, secrets)

    monkeypatch.setattr(Store, "add_config", skipping)
    with resume() as run:
        run.log_hparams({"lr": 0.1, "schedule": {"period": 5}})
        run.flush()
        run.log_hparams({"schedule": None})
        run.log_hparams({"schedule": {"gamma": 0.9}})
    assert read_json(RUN, "hparams.json") == {"lr": 0.1, "schedule": {"gamma": 0.9}}


def test_a_runs_config_keeps_the_keys_that_another_writer_has_added():
    with resume() as run:
        run.log_hparams({"algo": {"lr": 0.1}})
        run.flush()
        with CSVLogger("run", "logs") as other:
            other.log_hparams({"algo": {"note": "theirs"}})
        run.log_hparams({"algo": {"lr": 0.2}})
    assert read_json(RUN, "hparams.json") == {"algo": {"lr": 0.2, "note": "theirs"}}


def test_a_fork_has_its_attempts_config_however_often_that_has_changed_since():
    torch = pytest.importorskip("torch")
    for stage in range(12):
        with resume() as run:
            run.log_hparams({"stage": stage})
            run.log_scalar("return", 1.0)
            run.save_model(torch.nn.Linear(1, 1), stage)
    forks = [rllog.fork(RUN, f"logs/fork{stage}", stage) for stage in range(12)]
    assert [read_json(fork, "hparams.json")["stage"] for fork in forks] == list(range(12))


def test_a_resume_clears_away_half_an_archive():
    resume().close()
    (archives := RUN / "attempts/archive").mkdir()
    (archives / ".0123456789ab.partial").write_text(SECRET)
    resume().close()
    assert list(archives.iterdir()) == []


def test_a_killed_attempts_reserve_is_freed_however_many_visits_came_before():
    for trains in (True, False, False, True):
        with resume() as run:
            if trains:
                run.log_scalar("return", 1.0)
    write_json(RUN / "run.json", read_json(RUN) | {"status": "running"})
    (reserve := RUN / "attempts/4/.reserve").touch()
    resume().close()
    assert not reserve.exists()


def test_configs_that_wait_for_training_to_go_on_merge_as_they_would_have_at_once():
    with resume() as run:
        run.log_hparams({"schedule": {"period": 5}, "hosts": {f"me-{SECRET}": 1}})
        run.log_scalar("return", 1.0)
    with resume() as run:
        run.log_hparams({"schedule": None})
        run.log_hparams({"schedule": {"gamma": 0.9}, "api_key": SECRET})
        run.log_scalar("return", 2.0)
    stored = read_json(RUN, "hparams.json")
    assert stored == {"schedule": {"gamma": 0.9}, "hosts": {"me-***": 1}, "api_key": "***"}
