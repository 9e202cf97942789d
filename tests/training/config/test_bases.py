"""Which sentence encoder a workspace gets, and keeps. The bases are pinned beforehand, so none is downloaded."""

import json
import shutil

import pytest

from deciderflow.core.errors import TransientError
from deciderflow.core.formats.base_model import Base
from deciderflow.core.formats.inputs import CalibrateInput, TrainInput
from deciderflow.core.params.defaults import LARGE_BASE, MULTILINGUAL_BASE, SMALL_BASE
from deciderflow.core.workspace import Workspace
from deciderflow.stages import validate_params
from deciderflow.training.config.bases import PINS_FILE, Pins
from support.data import write_csv

ENGLISH, GERMAN = "where is my parcel", "wo bleibt mein Paket"
MODELS = {"encoder": "model: {kind: encoder}", "decoder": "model: {base: raw}\ntrain: {teacher: encoder}"}


def pin(workspace, *names):
    """As the releases that kept no base wrote it."""
    bases = {
        name: Base(name=name, is_folder=False, revision="a" * 40, decider_config=None, kind="encoder").model_dump()
        for name in names
    }
    (workspace.root / PINS_FILE).write_text(json.dumps({"format": 2, "bases": bases}))


def describe(workspace, kind, *texts):
    write_csv(workspace.root / "data/rows.csv", [(f"{text} {n}", n % 2) for n, text in enumerate(texts)])
    workspace.params_file.write_text(f"data: {{train: data/rows.csv, state: text}}\n{MODELS[kind]}")


def chosen(workspace, overrides=None):
    validate_params.run(workspace, overrides)
    train, guard = (
        TrainInput.read(workspace.inputs("train")),
        CalibrateInput.read(workspace.inputs("calibrate")).encoder,
    )
    assert train.teacher == guard
    return (guard or train.base).name


def as_a_clone(workspace):
    shutil.rmtree(workspace.out / "inputs")
    shutil.rmtree(workspace.local)
    workspace.resolved_params.unlink()
    (workspace.root / "dvc.lock").touch()


def dry_run(workspace):
    scratch = shutil.copytree(workspace.out, workspace.root / "scratch", dirs_exist_ok=True)
    return Workspace(workspace.root, dry_run=scratch)


@pytest.fixture(autouse=True)
def pinned(workspace):
    pin(workspace, SMALL_BASE, LARGE_BASE, MULTILINGUAL_BASE)


@pytest.mark.parametrize(
    ("kind", "english", "german", "expected"),
    [
        ("encoder", 499, 0, SMALL_BASE),
        ("encoder", 490, 10, LARGE_BASE),
        ("encoder", 0, 20, MULTILINGUAL_BASE),
        ("encoder", 9000, 2000, MULTILINGUAL_BASE),
        ("decoder", 600, 0, SMALL_BASE),
        ("decoder", 0, 20, MULTILINGUAL_BASE),
    ],
)
def test_the_first_run_chooses_by_the_data(workspace, caplog, kind, english, german, expected):
    describe(workspace, kind, *[ENGLISH] * english, *[GERMAN] * german)
    assert chosen(workspace) == expected
    assert Pins.of(workspace).kept == {kind: expected} and "Warning" not in caplog.text


def test_more_rows_change_no_base_here_or_in_a_clone_until_the_user_does(workspace):
    describe(workspace, "encoder", *[ENGLISH] * 490)
    assert chosen(workspace) == SMALL_BASE
    write_csv(workspace.root / "data/added.csv", [(ENGLISH, 1)] * 20)
    added = {"data.added": "data/added.csv"}
    assert chosen(workspace, added) == chosen(dry_run(workspace), added) == SMALL_BASE
    describe(workspace, "encoder", *[ENGLISH] * 510)
    as_a_clone(workspace)
    assert chosen(workspace) == SMALL_BASE
    workspace.params_file.write_text(workspace.params_file.read_text().replace("kind: encoder", f"base: {LARGE_BASE}"))
    assert chosen(workspace) == LARGE_BASE


@pytest.mark.parametrize(("kind", "key"), [("encoder", "model.base"), ("decoder", "calibrate.encoder")])
def test_a_new_language_changes_no_base_and_draws_the_remedy(workspace, caplog, kind, key):
    describe(workspace, kind, ENGLISH)
    chosen(workspace)
    describe(workspace, kind, GERMAN)
    assert chosen(workspace) == SMALL_BASE
    assert f"{key} (kept in bases.lock.json)" in caplog.text and f"Set `{key}: {MULTILINGUAL_BASE}`" in caplog.text


def test_neither_an_override_nor_a_dry_run_decides_what_is_kept(workspace):
    describe(workspace, "encoder", GERMAN)
    assert chosen(dry_run(workspace)) == MULTILINGUAL_BASE
    describe(workspace, "encoder", *[ENGLISH] * 500)
    assert chosen(workspace, {"train.max_records": 50}) == SMALL_BASE
    for _ in range(2):  # before a base is kept, and after
        assert chosen(workspace, {"model.base": MULTILINGUAL_BASE}) == MULTILINGUAL_BASE
        assert chosen(workspace) == LARGE_BASE


def test_each_kind_chooses_for_itself(workspace):
    describe(workspace, "decoder", *[ENGLISH] * 500)
    assert chosen(workspace) == SMALL_BASE
    describe(workspace, "encoder", *[ENGLISH] * 500)
    assert chosen(workspace) == LARGE_BASE


@pytest.mark.parametrize("left", ["its outputs", "an override's outputs", "what git holds"])
@pytest.mark.parametrize(
    ("kind", "rows", "pins", "expected"),
    [
        ("encoder", 490, [SMALL_BASE], SMALL_BASE),
        ("encoder", 500, [SMALL_BASE, LARGE_BASE], LARGE_BASE),
        ("decoder", 490, [SMALL_BASE], SMALL_BASE),
    ],
)
def test_a_workspace_of_an_earlier_release_keeps_the_base_that_it_ran_with(workspace, left, kind, rows, pins, expected):
    describe(workspace, kind, *[ENGLISH] * rows)
    chosen(workspace)
    if left == "an override's outputs":
        chosen(workspace, {"model.base" if kind == "encoder" else "calibrate.encoder": MULTILINGUAL_BASE})
    elif left == "what git holds":
        as_a_clone(workspace)
    pin(workspace, *pins, MULTILINGUAL_BASE)
    describe(workspace, kind, *[GERMAN] * 510)
    assert chosen(dry_run(workspace)) == expected and Pins.of(workspace).kept is None
    assert chosen(workspace) == expected and Pins.of(workspace).kept == {kind: expected}


def test_a_run_that_cannot_get_its_guard_fails(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    pin(workspace)
    describe(workspace, "decoder", ENGLISH)
    with pytest.raises(TransientError, match=r"calibrate.encoder \(default\).*not cached.*`calibrate.encoder: null`"):
        validate_params.run(workspace, {"train.teacher": None})
    validate_params.run(workspace, {"train.teacher": None, "calibrate.encoder": None})
