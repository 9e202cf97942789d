import ctypes
import json
import shutil

import pytest

from deciderflow.core.errors import UserError
from deciderflow.core.formats.versions import Index
from deciderflow.core.workspace import Workspace
from deciderflow.registry.releases import promote
from deciderflow.serving.export import export
from support.folders import hashes_in
from support.workspaces import reevaluate


@pytest.mark.parametrize("can_swap", [True, False])
def test_an_export_replaces_the_last_one_with_copies(released, tmp_path, monkeypatch, can_swap):
    if not can_swap:
        monkeypatch.setattr(ctypes, "CDLL", lambda name: object())
    folder = tmp_path / "serving" / "model"
    export(released, folder, "v1")
    assert json.loads((folder / "decider_config.json").read_text())["version"] == "v1"
    export(released, folder)
    assert hashes_in(folder) == hashes_in(released.root / "releases/v2")
    assert (folder / "model.safetensors").stat().st_nlink == 1
    assert list(folder.parent.iterdir()) == [folder]


def test_a_failed_export_leaves_the_last_one_whole(released, tmp_path, monkeypatch):
    folder, copy = tmp_path / "serving" / "model", shutil.copyfile
    export(released, folder, "1")

    def full_disk(source, target):
        if str(source).endswith(".safetensors"):
            raise OSError(28, "No space left on device")
        copy(source, target)

    monkeypatch.setattr(shutil, "copyfile", full_disk)
    with pytest.raises(UserError, match="No space left"):
        export(released, folder)
    assert hashes_in(folder) == hashes_in(released.root / "releases/v1")
    assert list(folder.parent.iterdir()) == [folder]


def test_an_export_deletes_nothing_of_the_user(released, tmp_path):
    export(released, tmp_path / "model")
    (tmp_path / "model/notes.txt").write_text("mine")
    before = hashes_in(tmp_path)
    for folder in (tmp_path / "model", tmp_path / "model/notes.txt", released.root, released.root / "releases/v1"):
        with pytest.raises(UserError):
            export(released, folder)
    assert hashes_in(tmp_path) == before


def test_only_a_version_that_is_here_can_be_chosen(released, tmp_path):
    with pytest.raises(UserError, match="The versions are v1, v2"):
        promote(released, "7")
    shutil.rmtree(released.root / "releases/v1")
    with pytest.raises(UserError, match="dvc pull releases/v1"):
        promote(released, "1")
    assert Index.of(released).champion == 2
    with pytest.raises(UserError, match="No model has been released"):
        export(Workspace(tmp_path), tmp_path / "model")


def test_promoting_a_version_from_before_its_certificate_names_the_later_one(encoded, caplog):
    reevaluate(encoded, target_error=0.001)
    reevaluate(encoded, target_error=0.2)
    promote(encoded, "v4")
    assert "deciderflow promote" not in caplog.text
    promote(encoded, "v3")
    assert "v3 automates 0% of decisions" in caplog.text and "deciderflow promote v4" in caplog.text
