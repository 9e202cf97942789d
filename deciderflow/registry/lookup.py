"""The model that a command's argument names, and the outputs of the run that trained it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from deciderflow.core.dvc_internals import cached_runs
from deciderflow.core.errors import UserError
from deciderflow.core.files import file_hash
from deciderflow.core.formats.training import Lineage
from deciderflow.core.formats.versions import Index
from deciderflow.core.workspace import Workspace, user_path
from deciderflow.models.folder import LINEAGE_FILE, ModelFolder

RUN_ID = re.compile(r"[0-9a-f]{6,32}")


@contextmanager
def find_run(workspace: Workspace, run_id: str) -> Iterator[Workspace | None]:
    """The outputs of this run: the latest, or links to those that DVC's cache has kept of an earlier one."""
    if ModelFolder(workspace.model).run.startswith(run_id) and _beside_its_data(workspace):
        yield workspace
        return
    for files in cached_runs(workspace) if (workspace.root / ".dvc").is_dir() else ():
        lineage = files.get(f"out/model/{LINEAGE_FILE}")
        if lineage and all(map(Path.exists, files.values())) and Lineage.read(lineage).mlflow_run.startswith(run_id):
            with TemporaryDirectory() as scratch:
                for name, path in files.items():
                    Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                    Path(scratch, name).symlink_to(path)
                yield Workspace(Path(scratch))
            return
    yield None


@contextmanager
def find_model(workspace: Workspace, name: str) -> Iterator[ModelFolder]:
    """A version's name wins over a folder's, which `./` in front then reaches."""
    if re.fullmatch(r"champion|challenger|[vV]?\d{1,5}", name):
        yield ModelFolder(Index.of(workspace).require(name).folder(workspace))
    elif (folder := user_path(workspace.root, name)).exists() or not RUN_ID.fullmatch(name):
        if not ModelFolder(folder).is_model:
            raise UserError(
                f"{name} is no model. Name a version such as v1 or champion, a model's folder or a run's id."
            )
        yield ModelFolder(folder)
    elif released := [version for version in Index.of(workspace).versions if version.mlflow_run.startswith(name)]:
        yield ModelFolder(released[-1].folder(workspace))
    else:
        with find_run(workspace, name) as run:
            if run is None:
                raise UserError(f"No version, and no model in DVC's cache, comes from the run {name}. Check the id.")
            yield ModelFolder(run.model)


def _beside_its_data(workspace: Workspace) -> bool:
    """A run that stopped early leaves new data beside the old model."""
    hashes = ModelFolder(workspace.model).own_lineage.hashes
    files = {"train": "train.arrow", "validation": "validation.arrow", "questions": "questions.json"}
    present = all(folder.is_dir() for folder in (workspace.train, workspace.data, workspace.calibration))
    return present and all(hashes[name] == file_hash(workspace.data / file) for name, file in files.items())
