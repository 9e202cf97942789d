"""Real git and DVC, with the workspace pushed, deleted and cloned between the weeks."""

import json
import shutil
import subprocess
import sys

import pytest

from deciderflow.api.comparison import compare
from deciderflow.core.dvc import create_workspace
from deciderflow.core.formats.versions import Index, last_release
from deciderflow.core.tracking.store import connect
from deciderflow.core.workspace import Workspace
from deciderflow.flows.repro import stage_environment
from deciderflow.models.folder import ModelFolder
from deciderflow.registry.outcome import RejectionError, check_release
from support.weeks import first_week, second_week, third_week
from support.workspaces import change_params, run_stages

DVC = [sys.executable, "-m", "dvc"]
GIT = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]


def call(folder, *command):
    done = subprocess.run(command, cwd=folder, env=stage_environment({}), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def move_on(workspace, name):
    """Only what git and DVC's remote hold survives."""
    root, clone = workspace.root, workspace.root.with_name(name)
    call(root, *DVC, "add", "--glob", "data/*.csv")
    call(root, *GIT, "add", "--all")
    call(root, *GIT, "commit", "--message", name)
    assert "safetensors" not in call(root, *GIT, "ls-files")
    call(root, *DVC, "push", "--recursive", "releases", "data")
    call(root.parent, *GIT, "clone", root.name, name)
    shutil.rmtree(root)
    call(clone, *DVC, "pull", "--recursive", "data")
    return Workspace(clone)


def test_three_weeks(tmp_path, tiny_base):
    call(tmp_path, *GIT, "init", "one")
    workspace = first_week(tmp_path / "one", tiny_base)
    create_workspace(workspace.root)
    call(workspace.root, *DVC, "remote", "add", "--default", "store", str(tmp_path / "store"))
    run_stages(workspace, last="evaluate")
    call(workspace.root, *DVC, "repro", "--single-item", "register")
    check_release(workspace)
    assert json.loads((workspace.root / "releases/v1/decider_config.json").read_text())["version"] == "v1"

    workspace = move_on(workspace, "two")
    second_week(workspace)
    run_stages(workspace)
    with pytest.raises(RejectionError, match="dvc pull releases/v1"):
        check_release(workspace)
    call(workspace.root, *DVC, "pull", "releases/v1")
    run_stages(workspace, first="register")
    release = last_release(workspace)
    assert (release.accepted, release.champion) == (True, 2)
    team = release.trial.comparison.questions["team"]
    assert team.all.gain.low > 0
    assert team.shared.a > 0.95 > team.all.a
    assert [(change.name, change.a) for change in team.classes if not change.shared] == [("account", 0)]
    options = json.loads((workspace.root / "releases/v2/questions.json").read_text())["team"]["criteria"]
    assert options == ["billing", "shipping", "technical", "account"]

    workspace = move_on(workspace, "three")
    call(workspace.root, *DVC, "pull", "releases/v2")
    third_week(workspace)
    run_stages(workspace)
    with pytest.raises(RejectionError, match="team: less accurate than the champion, v2"):
        check_release(workspace)
    assert [version.name for version in Index.of(workspace).versions] == ["v1", "v2"]
    assert str(connect(workspace).get_model_version_by_alias("deciderflow", "champion").version) == "2"

    # The rejected model can still be studied from DVC's cache, after the next run has replaced it.
    rejected, trial = ModelFolder(workspace.model).run, last_release(workspace).trial
    call(workspace.root, *DVC, "commit", "--force", "train", "calibrate", "prepare_data", "evaluate")
    change_params(workspace, data={"train": "data/week2.csv"})
    run_stages(workspace, last="calibrate")
    assert ModelFolder(workspace.model).run != rejected
    assert compare(workspace, "champion", rejected[:8]).comparison == trial.comparison
