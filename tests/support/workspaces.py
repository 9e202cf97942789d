"""Workspaces whose stages run in this process, without DVC, which spares each test the imports."""

import importlib
import shutil
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow import MlflowClient
from ruamel.yaml import YAML

from deciderflow.core.files import write_text
from deciderflow.core.tracking.store import database, is_own, own_uri
from deciderflow.core.workspace import Workspace
from deciderflow.stages import inspect_library
from support import CHECKOUT, SAMPLE

STAGES = list(YAML().load(CHECKOUT / "dvc.yaml")["stages"])


def sample_workspace(root, base, **sections):
    """The sample with `base` as its model. Each of `sections` is laid over that section of params.yaml."""
    (root / "data").mkdir(parents=True, exist_ok=True)
    shutil.copy(SAMPLE, root / "data")
    data = YAML(typ="safe").load(CHECKOUT / "params.yaml")["data"]
    YAML().dump({"data": {key: value for key, value in data.items() if key != "test"}}, root / "params.yaml")
    workspace = Workspace(root)
    change_params(workspace, model={"base": str(base)}, train={"epochs": 1, "batch_size": 32})
    change_params(workspace, hardware={"device": "cpu"}, calibrate={"encoder": None})
    change_params(workspace, gate={"against_baselines": False})  # random weights learn next to nothing
    change_params(workspace, **sections)
    return workspace


def change_params(workspace, **sections):
    params = YAML().load(workspace.params_file)
    for name, values in sections.items():
        params[name] = {**params.get(name, {}), **values}
    YAML().dump(params, workspace.params_file)


@cache
def _empty_store():
    """MLflow takes seconds to make its tables."""
    folder = TemporaryDirectory()
    workspace = Workspace(Path(folder.name))
    MlflowClient(own_uri(workspace)).search_experiments()
    return workspace, folder


@cache
def _library_facts():
    """They are the same for every workspace."""
    with TemporaryDirectory() as folder:
        inspect_library.run(workspace := Workspace(Path(folder)))
        return (workspace.out / "library.json").read_text(encoding="utf-8")


def run_stages(workspace, first="inspect_library", last="register"):
    for stage in STAGES[STAGES.index(first) : STAGES.index(last) + 1]:
        if stage == "inspect_library":
            write_text(workspace.out / "library.json", _library_facts())
            continue
        if stage == "train" and is_own(workspace) and not database(workspace).exists():
            shutil.copy(database(_empty_store()[0]), database(workspace))
        importlib.import_module(f"deciderflow.stages.{stage}").run(workspace)


def reevaluate(workspace, **evaluate):
    change_params(workspace, evaluate=evaluate)
    run_stages(workspace, "validate_params", "validate_params")
    run_stages(workspace, first="evaluate")
