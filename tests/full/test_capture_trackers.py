"""System metrics in real trackers, which can't take points back."""

import pytest
from helpers import csv_scalars, wait_until
from test_mlflow import no_settings, server, stored  # noqa: F401
from test_wandb import WandbFiles, no_client_left_behind  # noqa: F401

import rllog
from rllog._run.capture import system

MEMORY = "system/memory_gib"


@pytest.mark.parametrize("tracker", ["wandb", "mlflow"])
def test_samples_at_one_step_all_arrive_and_push_out_no_other_point(tracker, request, monkeypatch):
    for name in ("FIRST_PAUSE", "PAUSE", "LONGEST_PAUSE"):
        monkeypatch.setattr(system, name, 0.3)
    mlflow = request.getfixturevalue("server") if tracker == "mlflow" else None
    options = {"tracking_uri": mlflow.url} if mlflow else {}
    with rllog.set_adapter(tracker, "run", capture="system", **options) as run:
        run.log_scalar("loss", 1.0, 500)
        wait_until(lambda: run.flush() or len(csv_scalars("logs/run").get(MEMORY, ())) >= 3)
        run.log_scalar("episode/return", 2.0, 3)
    read = stored(mlflow).scalars if mlflow else WandbFiles("logs/run").points
    assert sorted(read(MEMORY)) == sorted(csv_scalars("logs/run")[MEMORY])
    assert read(MEMORY)[-1][0] == 500 and read("episode/return") == [(3, 2.0)]
