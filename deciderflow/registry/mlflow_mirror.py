"""MLflow, as a mirror of releases/ and of the gate's verdicts. A clone gets a whole registry at its first run."""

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

from deciderflow.core.aliases import ALIASES_FILE
from deciderflow.core.files import link_or_copy, text_hash, write_text
from deciderflow.core.formats.evidence import METRICS_FILE, REPORT_FILE, TEXTLESS_REPORT_FILE
from deciderflow.core.formats.thresholds import THRESHOLDS_FILE
from deciderflow.core.formats.versions import Index, Release, Version
from deciderflow.core.tracking.mlflow_internals import registry_size
from deciderflow.core.tracking.runs import tracked_run
from deciderflow.core.tracking.store import brief, connect, database, find_run, is_own, takes_text, tracking_uri
from deciderflow.core.workspace import Workspace
from deciderflow.evaluation.tracking import LATEST, log_evaluation, report_artifact
from deciderflow.registry.outcome import release_report

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion, RegisteredModel

log = logging.getLogger(__name__)

ALIASES = ("champion", "challenger")
KEY_TAG, VERSION_TAG, WITHHELD_TAG = "deciderflow.key", "deciderflow.version", "deciderflow.withheld"
# A model that has this file holds a vector for each training text, from which much of that text can be recovered.
VECTORS_FILE = "guard.safetensors"
DESCRIPTIONS = ("README.md", REPORT_FILE, METRICS_FILE, THRESHOLDS_FILE)
# Stored MLmodel files name this module.
LOADER = "deciderflow.core.tracking.pyfunc"


def mirror_versions(workspace: Workspace, index: Index) -> None:
    """MLflow is imported only when something has changed. An outage is made up for at the next call."""
    marker = workspace.local / "registry"
    present = [version for version in index.versions if not version.fault(workspace)]

    def state() -> str:
        return text_hash(repr((tracking_uri(workspace), index, present, registry_size(database(workspace)))))

    if not index.versions or (marker.exists() and marker.read_text() == state()):
        return
    try:
        client = connect(workspace)
        _mirror(client, workspace, _own_name(client, workspace, index), index, present)
    except Exception as error:  # each kind of store fails in its own way, and releases/ is whole without it
        log.warning("MLflow's registry is behind releases/ (%s). The next run brings it up to date.", brief(error))
    else:
        write_text(marker, state())


def mirror_verdict(workspace: Workspace, index: Index, run: str, release: Release) -> None:
    """On the `run` that trained the candidate, whose own results stay those of its first release."""
    report = workspace.eval / (REPORT_FILE if takes_text(workspace, index.log_text) else TEXTLESS_REPORT_FILE)
    marker, state = workspace.local / "verdict", f"{run} {report.name} {report_artifact(workspace, release)}"
    if marker.exists() and marker.read_text() == state:
        return
    first = next((version.number for version in index.versions if version.mlflow_run == run), None)
    gate, name = "passed" if release.accepted else "failed", f"v{release.version}" if release.version else "none"
    place = name if release.accepted and release.version else LATEST
    place = "" if first is None or place == f"v{first}" else place
    with tracked_run(workspace, run) as tracker:
        verdict = {"gate": gate, "version": name}
        tracker.set_tags({LATEST: verdict} | ({} if place else verdict))
        # Again, since DVC may have restored this evaluation after another was logged.
        log_evaluation(tracker, workspace, release_report(report, release), release, place)
    write_text(marker, state)


def has_champion(workspace: Workspace, name: str) -> bool:
    """False too where the store does not answer."""
    with suppress(Exception):
        found = _registered_model(connect(workspace), name)
        return found is not None and ALIASES[0] in found.aliases
    return False


def _registered_model(client: "MlflowClient", name: str) -> "RegisteredModel | None":
    return next(iter(client.search_registered_models(f"name = '{name}'")), None)


def _own_name(client: "MlflowClient", workspace: Workspace, index: Index) -> str:
    """In a shared store, a name belongs to the workspace that registered its first version."""
    found = [] if is_own(workspace) else client.search_model_versions(f"name = '{index.name}'")
    first = min(found, key=lambda registered: int(registered.version), default=None)
    if first is None or first.tags.get(KEY_TAG) in {version.key for version in index.versions}:
        return index.name
    name = f"{index.name}-{index.versions[0].key[:8]}"
    log.warning(
        "In MLflow's registry, %s is another workspace's model, so this one is %s. `tracking.model` sets the name.",
        index.name,
        name,
    )
    return name


def _mirror(client: "MlflowClient", workspace: Workspace, name: str, index: Index, present: list[Version]) -> None:
    model = _registered_model(client, name) or client.create_registered_model(name)
    registered = {found.tags.get(KEY_TAG): found for found in client.search_model_versions(f"name = '{name}'")}
    with_vectors = is_own(workspace) or bool(index.log_text)
    for version in index.versions:  # also those not pulled, so that a new registry numbers them as releases/ does
        if version.key not in registered:
            run = find_run(client, workspace, version.mlflow_run).info
            tags = {KEY_TAG: version.key, VERSION_TAG: version.name}
            address = f"{run.artifact_uri}/{version.name}-{version.key}"
            # Its run may be another version's too, so the version says what it certifies.
            rules = "\n\n".join(version.thresholds(workspace).describe())[:5000] if version in present else None
            registered[version.key] = client.create_model_version(name, address, run.run_id, tags, description=rules)
        if version in present:
            _store(client, workspace, version, registered[version.key], with_vectors=with_vectors)
            if index.aliases:  # so that its pyfunc answers under today's names
                file = f"{version.name}-{version.key}/{ALIASES_FILE}"
                client.log_dict(str(registered[version.key].run_id), index.aliases.model_dump(), file)
    for alias in ALIASES:
        if holder := index.get(alias):
            client.set_registered_model_alias(name, alias, registered[holder.key].version)
        elif alias in model.aliases:
            client.delete_registered_model_alias(name, alias)


def _store(
    client: "MlflowClient", workspace: Workspace, version: Version, registered: "ModelVersion", *, with_vectors: bool
) -> None:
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
    stored = any(Path(artifact.path).name == "MLmodel" for artifact in client.list_artifacts(run, name))
    withheld = not with_vectors and any(folder.rglob(VECTORS_FILE))
    if stored and (withheld or WITHHELD_TAG not in registered.tags):
        return
    if withheld:
        client.set_model_version_tag(registered.name, registered.version, WITHHELD_TAG, "see tracking.log_text")
        for path in (folder / file for file in DESCRIPTIONS if (folder / file).exists()):
            client.log_artifact(run, str(path), name)
        log.info(
            "MLflow lists %s without its model, which holds your texts' vectors: see tracking.log_text.", version.name
        )
    else:
        client.log_artifacts(run, str(folder), name)
    with _pyfunc_files() as files:
        client.log_artifacts(run, files, name)
    if not withheld and WITHHELD_TAG in registered.tags:
        client.delete_model_version_tag(registered.name, registered.version, WITHHELD_TAG)


@contextmanager
def _pyfunc_files() -> Iterator[str]:
    from mlflow import pyfunc

    with tempfile.TemporaryDirectory() as scratch:
        # Given requirements, MLflow does not load the model to infer them.
        requirements = [f"{name}=={metadata.version(name)}" for name in ("deciderflow", "decider-ai")]
        pyfunc.save_model(scratch, loader_module=LOADER, pip_requirements=requirements)
        yield scratch
