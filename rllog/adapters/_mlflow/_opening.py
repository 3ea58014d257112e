"""Finding a run in MLflow, or making it."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._backend import Refused, RunInfo
from ..._support.locks import locked
from ..._support.process import load
from ._address import database_file

_ID_TAG = "rllog.id"


def users_run() -> tuple[str, str]:
    """The id and the tracking URI of the run that `mlflow.start_run()` has opened."""
    fluent = sys.modules.get("mlflow.tracking.fluent")
    # The public `active_run()` sees only its own thread's run, and this is the backend's thread.
    if not (run := fluent and fluent._get_latest_active_run()):
        raise ValueError("mlflow: attach=True needs an open run. Call mlflow.start_run() first.")
    return run.info.run_id, sys.modules["mlflow"].get_tracking_uri()


def connect(uri: str) -> Any:
    client_class = load("mlflow").MlflowClient
    if not (database := database_file(uri)):
        return client_class(uri)
    # The first client makes the tables, and two that did so at once would break the file.
    with locked(Path(f"{database}.lock")):
        return client_class(uri)


def experiment_named(client: Any, name: str, uri: str) -> str:
    """Its id. It is made if need be."""
    if not (experiment := client.get_experiment_by_name(name)):
        # Without a server, artifacts would go to ./mlruns in whichever directory made it.
        database = database_file(uri)
        location = database and (database.parent / "mlartifacts").as_uri()
        try:
            return str(client.create_experiment(name, location))
        except load("mlflow.exceptions").MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Another job was quicker.
                raise
        experiment = client.get_experiment_by_name(name)
    if experiment.lifecycle_stage == "deleted":
        raise Refused(
            f"The MLflow experiment {name!r} was deleted. Restore it, or pass another project.",
            final=True,
        )
    return str(experiment.experiment_id)


def find_run(client: Any, experiment_id: str, run: RunInfo) -> str | None:
    """MLflow chooses its own ids, so ours is a tag."""
    everywhere = load("mlflow.entities").ViewType.ALL
    found = client.search_runs([experiment_id], f"tags.`{_ID_TAG}` = '{run.id}'", everywhere)
    active = [each.info.run_id for each in found if each.info.lifecycle_stage == "active"]
    if found and not active:
        raise Refused(
            f"The MLflow run {found[0].info.run_id} was deleted. Restore it, or make a new one "
            f"with `rllog replay`.",
            final=True,
        )
    return str(active[0]) if active else None


def create_run(client: Any, experiment_id: str, run: RunInfo, tags: Mapping[str, str]) -> str:
    created = client.create_run(experiment_id, tags={**tags, _ID_TAG: run.id}, run_name=run.name)
    return str(created.info.run_id)
