"""The connection to MLflow: the workspace's own store, or the one that MLFLOW_TRACKING_URI names."""

import logging
import os
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from deciderflow.core.workspace import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient

log = logging.getLogger(__name__)

ARTIFACTS = "mlartifacts"
ARTIFACT_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
}
SETTINGS = {
    # MLflow's own defaults wait for minutes on a server that is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def database(workspace: Workspace) -> Path:
    return workspace.root.resolve() / "mlflow.db"


def own_uri(workspace: Workspace) -> str:
    return f"sqlite:///{database(workspace)}"


def tracking_uri(workspace: Workspace) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or own_uri(workspace)


def artifact_root(workspace: Workspace) -> str:
    return database(workspace).with_name(ARTIFACTS).as_uri()


def connect(workspace: Workspace) -> "MlflowClient":
    for name, value in SETTINGS.items():
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.WARNING)
    logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)
    uri = tracking_uri(workspace)
    client = MlflowClient(uri, registry_uri=os.environ.get("MLFLOW_REGISTRY_URI") or uri)
    if uri == own_uri(workspace):
        follow_move(workspace)
    return client


def follow_move(workspace: Workspace) -> None:
    """MLflow stores where artifacts are as absolute addresses, and has no call that changes them."""
    root = artifact_root(workspace)
    with closing(sqlite3.connect(database(workspace), timeout=30)) as store, store:
        locations = store.execute("SELECT artifact_location FROM experiments WHERE artifact_location LIKE 'file:%'")
        for old in {location for (location,) in locations if location.endswith(f"/{ARTIFACTS}")} - {root}:
            for table, columns in ARTIFACT_COLUMNS.items():
                for column in columns:
                    store.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, root))


def experiment_id(client: "MlflowClient", workspace: Workspace, name: str) -> str:
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        own = tracking_uri(workspace) == own_uri(workspace)
        return client.create_experiment(name, artifact_location=artifact_root(workspace) if own else None)
    if experiment.lifecycle_stage == "deleted":  # its name stays taken
        log.warning("The MLflow experiment %r was deleted, and is restored to take this run.", name)
        client.restore_experiment(experiment.experiment_id)
    return str(experiment.experiment_id)
