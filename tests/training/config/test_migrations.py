"""Workspaces that have the defaults and the dvc.yaml of deciderflow 0.1."""

import json
import logging
import shutil

import pytest
from ruamel.yaml import YAML

from deciderflow.core.formats.inputs import Recipe, Script
from deciderflow.core.params import Params
from deciderflow.core.upstream.script import modes
from deciderflow.core.workspace import Workspace
from deciderflow.stages import validate_params
from support import CHECKOUT
from support.commands import command
from support.data import write_csv
from support.upstream import SCRIPT

RELEASED_PIPELINE = command(CHECKOUT, "git show feaec8b:dvc.yaml")
PARAMS = """\
# Ours
data: {train: data/rows.csv, state: 'text'}  # from the help desk
model:
  base: raw  # small
hardware:
  # device: cuda
"""
OLD, NEW = (3e-4, 2, 16, 0.1, False), (1.2e-3, 3, 32, 0.05, True)


@pytest.fixture(autouse=True)
def many_rows(workspace):
    write_csv(workspace.root / "data/rows.csv", [(n, n % 2) for n in range(8000)])
    workspace.params_file.write_text(PARAMS)


def resolved(workspace, overrides=None):
    validate_params.run(workspace, overrides)
    params = Params.read(workspace.resolved_params)
    train = params.train
    return train.lr, train.epochs, train.batch_size, params.data.validation_share, params.hardware.cpu_bfloat16


def make_old(workspace, sign="pipeline"):
    if sign == "lock":
        (workspace.root / "defaults.lock.json").write_text('{"format": 1, "edition": 1}')
    if sign in ("lock", "outputs"):
        workspace.inputs("sources").parent.mkdir(exist_ok=True)
        edition = {"edition": 1} if sign == "lock" else {}
        workspace.inputs("sources").write_text(json.dumps({"format": 1, "sources": {}} | edition))
    pipeline = (CHECKOUT / "dvc.yaml").read_text() if sign == "lock" else RELEASED_PIPELINE
    (workspace.root / "dvc.yaml").write_text(pipeline, newline="\r\n" if sign == "outputs" else "\n")


@pytest.mark.parametrize("sign", ["pipeline", "outputs", "lock"])
def test_the_old_values_are_written_once_beside_the_users_comments(workspace, sign):
    make_old(workspace, sign)
    assert resolved(workspace) == OLD
    first, written = workspace.inputs("train").read_text(), workspace.params_file.read_text()
    assert all(text in written for text in ("# Ours", "'text'", "# from the help desk", "# small", "# device: cuda"))
    assert (workspace.root / "dvc.yaml").read_text() == (CHECKOUT / "dvc.yaml").read_text()
    assert not (workspace.root / "defaults.lock.json").exists()

    shutil.rmtree(workspace.out / "inputs")  # as in a clone
    assert resolved(workspace) == OLD
    assert (workspace.inputs("train").read_text(), workspace.params_file.read_text()) == (first, written)
    workspace.params_file.write_text(PARAMS)
    assert resolved(workspace) == NEW and workspace.params_file.read_text() == PARAMS


def test_whoever_deleted_the_lock_keeps_the_newest_defaults(workspace):
    make_old(workspace, "lock")
    (workspace.root / "defaults.lock.json").unlink()
    assert resolved(workspace) == NEW and workspace.params_file.read_text() == PARAMS


def test_only_the_values_that_would_change_are_written(workspace):
    make_old(workspace)
    workspace.params_file.write_text(PARAMS + "train: {max_records: 100}")
    resolved(workspace)
    written = YAML(typ="safe").load(workspace.params_file)
    assert (written["train"], written["hardware"]) == ({"max_records": 100, "batch_size": 16}, {"cpu_bfloat16": False})


def test_a_run_with_overrides_has_its_old_values_and_leaves_the_writing_to_the_next(workspace):
    make_old(workspace)
    assert resolved(workspace, {"model.method": "full"}) == (5e-5, *OLD[1:])
    assert workspace.params_file.read_text() == PARAMS
    assert resolved(workspace) == OLD and workspace.params_file.read_text() != PARAMS


def test_a_recipe_keeps_its_batch(workspace):
    make_old(workspace)
    Recipe(script=Script(path="a.sh", sha256="ab", header="", modes=modes(SCRIPT))).write(workspace.out / "recipe.json")
    workspace.params_file.write_text(PARAMS + "recipe: {mode: full}")
    for _ in range(2):
        resolved(workspace)
        train = Params.read(workspace.resolved_params).train
        assert (train.batch_size, train.batch_tokens, train.accumulation) == (16, 16384, 2)


def test_an_edited_pipeline_stays_and_its_differences_are_told(workspace, caplog):
    edited = RELEASED_PIPELINE.replace("stages:\n", "stages:\n  mine: {cmd: echo}\n")
    (workspace.root / "dvc.yaml").write_text(edited)
    validate_params.run(workspace)
    assert (workspace.root / "dvc.yaml").read_text() == edited
    assert "-  mine: {cmd: echo}" in caplog.text and "+# deciderflow's pipeline" in caplog.text


def test_doctor_shows_the_old_values_and_changes_nothing(workspace, caplog):
    caplog.set_level(logging.INFO)
    make_old(workspace)
    scratch = shutil.copytree(workspace.out, workspace.root / "scratch")
    assert resolved(Workspace(workspace.root, dry_run=scratch)) == OLD
    assert "upgrades it" in caplog.text
    assert ((workspace.root / "dvc.yaml").read_text(), workspace.params_file.read_text()) == (RELEASED_PIPELINE, PARAMS)
