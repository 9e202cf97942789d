"""The connection to MLflow: the workspace's own store, or the one that MLFLOW_TRACKING_URI names."""

import logging
import os
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from deciderflow.core.environment import switch_off_telemetry
from deciderflow.core.errors import TransientError, UserError
from deciderflow.core.params import last_section
from deciderflow.core.params.sections import TrackingParams
from deciderflow.core.tracking.mlflow_internals import follow_move, open_store
from deciderflow.core.workspace import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

log = logging.getLogger(__name__)

ARTIFACTS = "mlartifacts"
STANDS_FOR = "stands_for_run"
SETTINGS = {
    # MLflow's own defaults wait for minutes on a server that is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def database(workspace: Workspace) -> Path:
    root = workspace.root.resolve()
    # A queued DVC experiment runs in a copy under .dvc/tmp, which is then deleted.
    return next((parent.parent for parent in root.parents if parent.name == ".dvc"), root) / "mlflow.db"


def own_uri(workspace: Workspace) -> str:
    path = str(database(workspace))
    if "?" in path or unquote(path) != path:
        raise UserError(f"MLflow would misread the `?` or `%` in {path}. Rename that folder.")
    return f"sqlite:///{path}"


def tracking_uri(workspace: Workspace) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or own_uri(workspace)


def is_own(workspace: Workspace) -> bool:
    return tracking_uri(workspace) == f"sqlite:///{database(workspace)}"


def takes_text(workspace: Workspace, log_text: bool | None) -> bool:
    """By `tracking.log_text`. Users' text leaves the workspace only where they have said so."""
    return is_own(workspace) if log_text is None else log_text


def artifact_root(workspace: Workspace) -> str:
    return database(workspace).with_name(ARTIFACTS).as_uri()


def connect(workspace: Workspace) -> "MlflowClient":
    switch_off_telemetry()
    for name, value in SETTINGS.items():
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    logging.getLogger("mlflow").setLevel(logging.WARNING)
    logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)
    uri = tracking_uri(workspace)
    try:
        if is_own(workspace):
            open_store(uri, artifact_root(workspace))
        client = MlflowClient(uri, registry_uri=os.environ.get("MLFLOW_REGISTRY_URI") or uri)
    except Exception as error:  # each kind of store fails in its own way
        lasting = is_own(workspace) or isinstance(error, MlflowException | ImportError)
        message = f"MLflow cannot open its store ({brief(error)}). {_remedy(workspace, error)}"
        raise (UserError if lasting and "locked" not in str(error) else TransientError)(message) from None
    if is_own(workspace):
        follow_move(database(workspace), artifact_root(workspace))
    return client


def _remedy(workspace: Workspace, error: Exception) -> str:
    if "mlflow db upgrade" in str(error):
        address = shlex.quote(own_uri(workspace)) if is_own(workspace) else '"$MLFLOW_TRACKING_URI"'
        return f"If an older MLflow made it, keep a copy, and run: mlflow db upgrade {address}"
    if not is_own(workspace):
        return "Check MLFLOW_TRACKING_URI, or unset it."
    return (
        f"If {database(workspace)} is damaged, restore it or move it away. The next run makes a new one, "
        "with the released versions and without the history."
    )


def experiment_name(workspace: Workspace) -> str:
    """As at the last run."""
    return str(last_section(workspace, "tracking").get("experiment", TrackingParams().experiment))


def experiment_id(client: "MlflowClient", workspace: Workspace, name: str) -> str:
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        return client.create_experiment(name, artifact_root(workspace) if is_own(workspace) else None)
    if experiment.lifecycle_stage == "deleted":  # its name stays taken
        log.warning("The MLflow experiment %r was deleted, and is restored to take this run.", name)
        client.restore_experiment(experiment.experiment_id)
    return str(experiment.experiment_id)


def create_run(client: "MlflowClient", workspace: Workspace, tags: dict[str, str]) -> "Run":
    return client.create_run(experiment_id(client, workspace, experiment_name(workspace)), tags=tags)


def find_run(client: "MlflowClient", workspace: Workspace, run_id: str) -> "Run":
    """The run, or one that stands for it where the store lacks it, as in a fresh clone, or it was deleted."""
    from mlflow.exceptions import MlflowException

    try:
        run = client.get_run(run_id)
        if run.info.lifecycle_stage == "active":
            return run
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    found = client.search_runs(experiments, f"tags.{STANDS_FOR} = '{run_id}'", max_results=1)
    return found[0] if found else create_run(client, workspace, {STANDS_FOR: run_id})


def brief(error: Exception) -> str:
    """One line, without the credentials of an address."""
    return re.sub(r"://[^/\s]*@", "://", str(error)).partition("\n")[0][:160]
