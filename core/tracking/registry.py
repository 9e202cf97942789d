"""MLflow's model registry, as a mirror of releases/. A clone with no database gets a whole one at its first run."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlparse
from urllib.request import url2pathname

from deciderflow.core.artifacts.versions import Index, Version, link_or_copy
from deciderflow.core.files import text_hash, write_text
from deciderflow.core.tracking.mlflow_internals import registry_size
from deciderflow.core.tracking.outbox import find_run
from deciderflow.core.tracking.store import brief, connect, database, is_own, tracking_uri
from deciderflow.core.workspace import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion, RegisteredModel

log = logging.getLogger(__name__)

ALIAS = "champion"
KEY_TAG, VERSION_TAG = "deciderflow.key", "deciderflow.version"
# Stored MLmodel files name this module.
LOADER = "deciderflow.core.tracking.pyfunc"


def mirror_versions(workspace: Workspace, index: Index) -> None:
    """MLflow is imported only when something has changed. An outage is made up for at the next call."""
    marker = workspace.local / "registry"
    present = [each for each in index.versions if not each.fault(workspace)]

    def state() -> str:
        return text_hash(repr((tracking_uri(workspace), index, present, registry_size(database(workspace)))))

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
            _store(client, workspace, version, registered[version.key])
    client.set_registered_model_alias(name, ALIAS, registered[index.require(ALIAS).key].version)


def _store(client: "MlflowClient", workspace: Workspace, version: Version, registered: "ModelVersion") -> None:
    """The version's files, and after them the MLmodel file that makes them a pyfunc."""
    folder, address = workspace.root / version.path, urlparse(str(registered.source))
    if is_own(workspace) and address.scheme == "file":
        if not ((linked := Path(url2pathname(address.path))) / "MLmodel").exists():
            shutil.rmtree(linked, ignore_errors=True)
            shutil.copytree(folder, linked, copy_function=link_or_copy)
            with _pyfunc_files() as files:
                shutil.copytree(files, linked, dirs_exist_ok=True, copy_function=shutil.copyfile)
                shutil.copymode(folder, linked)
        return
    run, name = str(registered.run_id), Path(address.path).name
    if not any(Path(each.path).name == "MLmodel" for each in client.list_artifacts(run, name)):
        client.log_artifacts(run, str(folder), name)
        with _pyfunc_files() as files:
            client.log_artifacts(run, files, name)


@contextmanager
def _pyfunc_files() -> Iterator[str]:
    from mlflow import pyfunc

    with tempfile.TemporaryDirectory() as scratch:
        # Given requirements, MLflow does not load the model to infer them.
        requirements = [f"{each}=={metadata.version(each)}" for each in ("deciderflow", "decider-ai")]
        pyfunc.save_model(scratch, loader_module=LOADER, pip_requirements=requirements)
        yield scratch
