"""The outputs of the run that trained a model, which later runs have since replaced."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from deciderflow.core.artifacts.training import Lineage
from deciderflow.core.files import file_hash
from deciderflow.core.workspace import Workspace
from deciderflow.flows.dvc_internals import cached_runs
from deciderflow.models.folder import LINEAGE_FILE, ModelFolder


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


def _beside_its_data(workspace: Workspace) -> bool:
    """A run that stopped early leaves new data beside the old model."""
    hashes = ModelFolder(workspace.model).own_lineage.hashes
    files = {"train": "train.arrow", "validation": "validation.arrow", "questions": "questions.json"}
    present = all(each.is_dir() for each in (workspace.train, workspace.data, workspace.calibration))
    return present and all(hashes[name] == file_hash(workspace.data / file) for name, file in files.items())
