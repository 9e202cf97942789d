"""MLflow's model registry, as a mirror of releases/. A clone with no database gets a whole one at its first run."""

import logging
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from deciderflow.core.files import text_hash, write_text
from deciderflow.core.tracking.outbox import find_run
from deciderflow.core.tracking.store import brief, connect, database, is_own, tracking_uri
from deciderflow.core.versions import Index, Version, link_or_copy
from deciderflow.core.workspace import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import RegisteredModel

log = logging.getLogger(__name__)

ALIAS = "champion"
KEY_TAG, VERSION_TAG = "deciderflow.key", "deciderflow.version"
LOADER = "deciderflow.core.tracking.pyfunc"


def mirror_versions(workspace: Workspace, index: Index) -> None:
    """MLflow is imported only when something has changed. An outage is made up for at the next call."""
    marker = workspace.local / "registry"
    present = [each for each in index.versions if not each.fault(workspace)]

    def state() -> str:
        return text_hash(repr((tracking_uri(workspace), index, present, _own_store_size(workspace))))

    if not index.versions or (marker.exists() and marker.read_text() == state()):
        return
    try:
        _mirror(connect(workspace), workspace, index, present)
    except Exception as error:  # each kind of store fails in its own way, and releases/ is whole without it
        log.warning("MLflow's registry is behind releases/ (%s). The next run brings it up to date.", brief(error))
    else:
        write_text(marker, state())


def has_champion(workspace: Workspace, name: str) -> bool:
    """False too where the store does not answer."""
    with suppress(Exception):
        found = _registered_model(connect(workspace), name)
        return found is not None and ALIAS in found.aliases
    return False


def _own_store_size(workspace: Workspace) -> int | None:
    """Shows that the database was deleted or replaced, without the seconds that MLflow takes to import."""
    address = f"{database(workspace).as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as store:
        return int(store.execute("SELECT count(*) FROM model_version_tags").fetchone()[0])
    return None


def _registered_model(client: "MlflowClient", name: str) -> "RegisteredModel | None":
    return next(iter(client.search_registered_models(f"name = '{name}'")), None)


def _mirror(client: "MlflowClient", workspace: Workspace, index: Index, present: list[Version]) -> None:
    name = index.name
    if _registered_model(client, name) is None:
        client.create_registered_model(name)
    registered = {each.tags.get(KEY_TAG): each for each in client.search_model_versions(f"name = '{name}'")}
    for version in index.versions:  # also those not pulled, so that a new registry numbers them as releases/ does
        if version.key not in registered:
            run = find_run(client, workspace, version.mlflow_run).info
            tags = {KEY_TAG: version.key, VERSION_TAG: version.name}
            address = f"{run.artifact_uri}/{version.name}-{version.key}"
            registered[version.key] = client.create_model_version(name, address, run.run_id, tags)
        if version in present:
            _store(workspace, version, str(registered[version.key].source))
    client.set_registered_model_alias(name, ALIAS, registered[index.require(ALIAS).key].version)


def _store(workspace: Workspace, version: Version, address: str) -> None:
    """The version's files, and after them the MLmodel file that makes them a pyfunc."""
    from mlflow import pyfunc
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
    from mlflow.utils.file_utils import local_file_uri_to_path

    folder, artifacts = workspace.root / version.path, get_artifact_repository(address, tracking_uri(workspace))
    if any(Path(each.path).name == "MLmodel" for each in artifacts.list_artifacts()):
        return
    if is_own(workspace) and address.startswith("file:"):
        linked = local_file_uri_to_path(address)
        shutil.rmtree(linked, ignore_errors=True)
        shutil.copytree(folder, linked, copy_function=link_or_copy)
    else:
        artifacts.log_artifacts(str(folder))
    with tempfile.TemporaryDirectory() as scratch:
        # Given requirements, MLflow does not load the model to infer them.
        requirements = [f"{each}=={metadata.version(each)}" for each in ("deciderflow", "decider-ai")]
        pyfunc.save_model(scratch, loader_module=LOADER, pip_requirements=requirements)
        artifacts.log_artifacts(scratch)
