"""The model that a command's argument names: a version, a folder or an MLflow run."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from deciderflow.core.artifacts.versions import Index
from deciderflow.core.errors import UserError
from deciderflow.core.workspace import Workspace, user_path
from deciderflow.flows.stored_runs import find_run
from deciderflow.models.folder import ModelFolder

RUN_ID = re.compile(r"[0-9a-f]{6,32}")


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
    elif released := [each for each in Index.of(workspace).versions if each.mlflow_run.startswith(name)]:
        yield ModelFolder(released[-1].folder(workspace))
    else:
        with find_run(workspace, name) as run:
            if run is None:
                raise UserError(f"No version, and no model in DVC's cache, comes from the run {name}. Check the id.")
            yield ModelFolder(run.model)
