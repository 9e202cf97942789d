"""An encoder's workspace from the released commit's own code, with added labels and an audit, under today's."""

import logging
import shutil

import pytest
from safetensors.torch import load_file

from deciderflow.api import UserError, Workspace, load
from deciderflow.core.tracking.store import connect
from deciderflow.data.record_files import open_split
from deciderflow.models.encoder.planning import EncoderForecast
from support.releases import TEXTS, assert_as_before, assert_stage_files_read_whole, store_with
from support.sheets import fill
from support.training import largest_difference
from support.workspaces import change_params, run_stages

RELEASED = "38fe7fd"


@pytest.fixture(scope="module")
def stored(tmp_path_factory, encoder_base):
    return store_with(RELEASED, "released_encoder.py", tmp_path_factory.mktemp("released"), encoder_base)


@pytest.fixture
def old(stored, tmp_path):
    return Workspace(shutil.copytree(stored / "workspace", tmp_path / "moved"))


def test_its_versions_audit_and_labels_open_as_they_were(old, stored, tmp_path):
    assert_stage_files_read_whole(old, EncoderForecast)
    models = {name: load(old.root, name) for name in ("v1", "v2", "v3")}
    for name, model in [*models.items(), ("v3", load(old.export(tmp_path / "export")))]:
        assert_as_before([found["team"]._asdict() for found in model.predict(TEXTS)], stored, name)
    assert (old.status().champion, old.status().questions["team"].evidence) == ("v3", "traffic")
    assert old.drift(old.root / "traffic.csv").reference == "audit 1"
    assert not old.audit_check(old.root / "traffic-audit-done.csv").changed
    assert old.add(old.root / "more.csv") == 0


def test_its_audited_champion_goes_on_until_a_retrained_model_earns_its_place(old):
    change_params(old, train={"seed": 1})
    run_stages(old)
    assert sum("added" in record.source for record in open_split(old, "train")) == 10
    assert (old.status().champion, old.status().challenger) == ("v3", "v4")
    assert old.audit_check(fill(old.audit_draw(old.root / "traffic.csv", 10, old.root / "a.csv"))).version == "v5"
    client = connect(old)
    assert (len(client.search_model_versions()), client.get_registered_model("deciderflow").aliases) == (
        5,
        {"champion": 5},
    )


def test_its_stopped_training_resumes(stored, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    old = Workspace(shutil.copytree(stored / "stopped", tmp_path / "moved"))
    params = old.params_file.read_text()
    run_stages(old, last="train")
    assert "Resuming after step 2 " in caplog.text and old.params_file.read_text() == params
    resumed, unbroken = (
        load_file(root / "out/train/last/weights.safetensors") for root in (old.root, stored / "unbroken")
    )
    assert largest_difference(resumed, unbroken) < 1e-6


def test_its_withdrawal_holds_and_an_edit_of_its_thresholds_shows(stored, tmp_path):
    old = Workspace(shutil.copytree(stored / "refuted", tmp_path / "moved"))
    change_params(old, evaluate={"guard_share": 0.1})
    run_stages(old)
    assert (old.status().champion, old.status().questions["team"].state) == ("v5", "withdrawn")
    path = old.root / "releases/v2/thresholds.json"
    path.write_text(path.read_text().replace("0.", "1.", 1))
    for where in ((old.root, "v2"), (path.parent,)):
        with pytest.raises(UserError, match="not as it was released"):
            load(*where)
