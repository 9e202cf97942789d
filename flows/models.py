"""The model that a command's argument names: a version, a folder or an MLflow run."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ruamel.yaml import YAML

from deciderflow.core.errors import UserError
from deciderflow.core.files import file_hash
from deciderflow.core.versions import Index
from deciderflow.core.workspace import Workspace, user_path

RUN_ID = re.compile(r"[0-9a-f]{6,32}")


@contextmanager
def find_model(workspace: Workspace, name: str) -> Iterator[Path]:
    """A version's name wins over a folder's, which `./` in front then reaches."""
    if re.fullmatch(r"champion|[vV]?\d{1,5}", name):
        yield Index.of(workspace).require(name).folder(workspace)
    elif (folder := user_path(workspace.root, name)).exists() or not RUN_ID.fullmatch(name):
        if not (folder / "config.json").is_file() or not any(folder.glob("model*.safetensors")):
            raise UserError(
                f"{name} is no model. Name a version such as v1 or champion, a model's folder or a run's id."
            )
        yield folder
    elif released := [each for each in Index.of(workspace).versions if each.mlflow_run.startswith(name)]:
        yield released[-1].folder(workspace)
    else:
        with find_run(workspace, name) as run:
            if run is None:
                raise UserError(f"No version, and no model in DVC's cache, comes from the run {name}. Check the id.")
            yield run.model


def run_of(model: Path) -> str:
    """Empty for a model that deciderflow did not train."""
    path = model / "lineage.json"
    return str(json.loads(path.read_bytes())["mlflow_run"]) if path.exists() else ""


@contextmanager
def find_run(workspace: Workspace, run_id: str) -> Iterator[Workspace | None]:
    """The outputs of this run: the latest, or links to those that DVC's cache has kept of an earlier one."""
    if run_of(workspace.model).startswith(run_id) and _beside_its_data(workspace):
        yield workspace
        return
    for files in _cached_runs(workspace) if (workspace.root / ".dvc").is_dir() else ():
        whole = "out/model/lineage.json" in files and all(path.exists() for path in files.values())
        if whole and json.loads(files["out/model/lineage.json"].read_bytes())["mlflow_run"].startswith(run_id):
            with TemporaryDirectory() as scratch:
                for name, path in files.items():
                    Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                    Path(scratch, name).symlink_to(path)
                yield Workspace(Path(scratch))
            return
    yield None


def _beside_its_data(workspace: Workspace) -> bool:
    """A run that stopped early leaves new data beside the old model."""
    trained = json.loads((workspace.model / "lineage.json").read_bytes())["hashes"]["train"]
    return workspace.train.is_dir() and workspace.data.is_dir() and trained == file_hash(workspace.split("train"))


def _cached_runs(workspace: Workspace) -> Iterator[dict[str, Path]]:
    """The files that each cached evaluation read, the newest first."""
    from dvc.repo import Repo

    with Repo(str(workspace.root)) as repo:
        entries, stored = Path(repo.stage_cache.cache_dir).glob("*/*/*"), repo.cache.local.oid_to_path
    for entry in sorted(entries, key=lambda path: -path.stat().st_mtime):
        stage: Any = YAML(typ="safe").load(entry)
        listings = {each["path"]: Path(stored(each["md5"])) for each in stage.get("deps", []) if "nfiles" in each}
        if stage["cmd"].endswith("stage evaluate") and all(path.exists() for path in listings.values()):
            yield {
                f"{folder}/{file['relpath']}": Path(stored(file["md5"]))
                for folder, listing in listings.items()
                for file in json.loads(listing.read_bytes())
            }
