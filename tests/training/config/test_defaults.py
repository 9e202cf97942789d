import logging
import shutil

import pytest

from deciderflow.core.params import Params
from deciderflow.core.params.settings import Sources
from deciderflow.core.workspace import Workspace
from deciderflow.stages import validate_params
from support import CHECKOUT
from support.commands import command
from support.data import write_csv

RELEASED_PIPELINE = command(CHECKOUT, "git show feaec8b:dvc.yaml")


def resolved(workspace, rows, overrides=None):
    write_csv(workspace.root / "data/rows.csv", [(f"two\nlines {n}", n % 2) for n in range(rows)])
    workspace.params_file.write_text("data: {train: data/rows.csv, state: text}\nmodel: {base: raw}")
    validate_params.run(workspace, overrides)
    params = Params.read(workspace.resolved_params)
    return params.train.lr, params.train.epochs, params.train.batch_size, params.data.validation_share


@pytest.mark.parametrize(
    ("rows", "overrides", "expected"),
    [
        (999, {}, (3e-4, 2, 8, 0.1)),
        (1000, {}, (5e-4, 2, 16, 0.1)),
        (1000, {"model.layout": "schema_first"}, (5e-4, 2, 48, 0.1)),
        (8000, {}, (1.2e-3, 3, 32, 0.05)),
        (8000, {"model.method": "full"}, (5e-5, 3, 32, 0.05)),
        (8000, {"model.base": "released", "train.epochs": 1}, (1e-4, 1, 32, 0.05)),
        (8000, {"train.max_records": 100}, (3e-4, 2, 8, 0.1)),
    ],
)
def test_defaults_follow_the_model_and_the_data(workspace, rows, overrides, expected):
    assert resolved(workspace, rows, overrides) == expected


def test_a_default_names_its_source_and_follows_new_data(workspace):
    assert resolved(workspace, 10) != resolved(workspace, 5000)
    source = Sources.read(workspace.inputs("sources")).sources["train.lr"]
    assert source == "default for raw base, lora, 5,000 rows or more"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_released_workspace_keeps_its_values_until_the_lock_is_deleted(workspace, newline):
    (workspace.root / "dvc.yaml").write_text(RELEASED_PIPELINE, newline=newline)
    assert resolved(workspace, 8000) == (3e-4, 2, 16, 0.1)
    assert (workspace.root / "dvc.yaml").read_text() == (CHECKOUT / "dvc.yaml").read_text()
    shutil.rmtree(workspace.out / "inputs")  # as in a clone
    assert resolved(workspace, 8000) == (3e-4, 2, 16, 0.1)
    (workspace.root / "defaults.lock.json").unlink()
    assert resolved(workspace, 8000) == (1.2e-3, 3, 32, 0.05)


def test_an_edited_pipeline_stays_and_its_differences_are_told(workspace, caplog):
    edited = RELEASED_PIPELINE.replace("stages:\n", "stages:\n  mine: {cmd: echo}\n")
    (workspace.root / "dvc.yaml").write_text(edited)
    validate_params.run(workspace)
    assert (workspace.root / "dvc.yaml").read_text() == edited
    assert "-  mine: {cmd: echo}" in caplog.text and "+# deciderflow's pipeline" in caplog.text


def test_doctor_upgrades_nothing(workspace, caplog):
    caplog.set_level(logging.INFO)
    (workspace.root / "dvc.yaml").write_text(RELEASED_PIPELINE)
    validate_params.run(Workspace(workspace.root, dry_run=shutil.copytree(workspace.out, workspace.root / "scratch")))
    assert "The next run upgrades it" in caplog.text
    assert (workspace.root / "dvc.yaml").read_text() == RELEASED_PIPELINE
    assert not (workspace.root / "defaults.lock.json").exists()
