"""What the released commit's own code stored, under today's."""

import json
import shutil
from dataclasses import replace

import mlflow
import numpy as np
import pytest
from safetensors.torch import load_file

from deciderflow.api import Workspace, load
from deciderflow.core.tracking.store import tracking_uri
from deciderflow.data.record_files import open_split
from deciderflow.models.decoder.planning.forecast import DecoderForecast
from deciderflow.models.folder import ModelFolder
from deciderflow.models.seen_rows import lookup_hashes
from support import CHECKOUT
from support.releases import TEXTS, assert_as_before, assert_stage_files_read_whole, store_with
from support.training import largest_difference

RELEASED = "feaec8b"


@pytest.fixture(scope="module")
def stored(tmp_path_factory, tiny_base):
    return store_with(RELEASED, "released.py", tmp_path_factory.mktemp("released"), tiny_base)


@pytest.fixture
def old(stored, tmp_path):
    return Workspace(shutil.copytree(stored / "workspace", tmp_path / "moved"))


def test_the_files_between_stages_read_whole(old):
    assert_stage_files_read_whole(old, DecoderForecast)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_version_and_its_export_answer_as_they_did(old, stored, tmp_path, version):
    for model in (load(old.root, version), load(old.export(tmp_path / "export", version))):
        assert_as_before([answers["team"]._asdict() for answers in model.predict(TEXTS)], stored, version)


def test_versions_compare_and_the_registered_model_follows_a_rollback(old, stored, monkeypatch):
    assert old.compare("v1", "v2").comparison.questions["team"].all.gain.low > 0
    old.promote("v1")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(old))
    answers = mlflow.pyfunc.load_model("models:/deciderflow@champion").predict(TEXTS)
    assert_as_before([row["answers"]["team"] for row in answers], stored, "v1")


def test_the_rows_that_a_version_saw_are_still_known(old):
    seen = ModelFolder(old.root / "releases/v2").seen_rows
    for split, known in (("train", True), ("test", False)):
        regrouped = (replace(record, group="another") for record in open_split(old, split))
        assert {bool(np.isin(np.array(lookup_hashes(row), np.uint64), seen).any()) for row in regrouped} == {known}


def test_the_stopped_run_continues_to_a_new_release(old, stored, capsys):
    before = json.loads(old.resolved_params.read_text())
    (run,) = old.local.glob("unfinished/*/mlflow_run")
    run = run.read_text()
    old.params_file.write_text(f"# Ours\n{old.params_file.read_text()}")
    result = old.run()
    output = capsys.readouterr().out

    assert output.index("therefore trains again") < output.index("Resuming after step 10 ")
    assert (result.version, ModelFolder(old.model).run) == ("v3", run)
    assert "from the champion, v2, to this model" in output
    resumed, unbroken = (
        load_file(root / "out/train/last/weights.safetensors") for root in (old.root, stored / "unbroken")
    )
    assert largest_difference(resumed, unbroken) < 1e-6
    assert (old.root / "dvc.yaml").read_text() == (CHECKOUT / "dvc.yaml").read_text()
    assert old.params_file.read_text().startswith("# Ours\n") and "batch_size: 16" in old.params_file.read_text()
    before["tracking"]["log_text"] = None  # the same for a workspace's own store
    before["data"]["questions"]["team"]["aliases"] = {}
    after = json.loads(old.resolved_params.read_text())
    assert all(before[name].items() <= after[name].items() for name in before if name != "format")
