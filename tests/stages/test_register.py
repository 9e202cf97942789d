import json
import shutil
import subprocess
import sys

import pytest

from deciderflow.core.errors import UserError
from deciderflow.core.formats.versions import Index, last_release
from deciderflow.core.tracking.store import connect
from deciderflow.core.workspace import Workspace
from deciderflow.data.record_files import open_split
from deciderflow.models.folder import ModelFolder
from deciderflow.registry.releases import promote
from support.folders import hashes_in
from support.weeks import WORDS, messages, third_week, write_csv
from support.workspaces import change_params, run_stages


def register(workspace, **sections):
    change_params(workspace, **sections)
    run_stages(workspace, "validate_params", "validate_params")
    run_stages(workspace, "register")
    return last_release(workspace)


def registry(workspace):
    client = connect(workspace)
    champion = client.get_model_version_by_alias("deciderflow", "champion")
    return len(client.search_model_versions()), int(champion.version)


def heavy_imports(workspace):
    code = (
        "import sys, pathlib; from deciderflow.stages.register import run, Workspace;"
        "run(Workspace(pathlib.Path.cwd())); print(*{'torch', 'mlflow', 'dvc', 'scipy', 'pyarrow'} & set(sys.modules))"
    )
    return subprocess.check_output([sys.executable, "-c", code], cwd=workspace.root, text=True).split()


def test_a_version_is_the_candidate_with_its_evidence_and_no_text(released):
    shutil.rmtree(released.root / "releases")
    before = hashes_in(released.model)
    assert register(released, gate={"against_champion": False}).version == 1
    folder = released.root / "releases/v1"
    assert hashes_in(released.model) == before
    assert (folder / "model.safetensors").samefile(released.model / "model.safetensors")
    assert (folder / "thresholds.json").read_bytes() == (released.eval / "thresholds.json").read_bytes()
    assert "Results on the test set" in (folder / "README.md").read_text()
    assert not any(b"parcel parcel" in path.read_bytes() for path in folder.iterdir())
    assert len(list(released.root.glob("mlartifacts/*/artifacts/v1-*/MLmodel"))) == 2
    linked = released.root.glob("mlartifacts/*/artifacts/v1-*/model.safetensors")
    assert any(path.samefile(folder / "model.safetensors") for path in linked)


def test_a_rerun_registers_nothing_and_imports_nothing_slow(released):
    assert register(released).version == 2
    assert heavy_imports(released) == []
    assert registry(released) == (2, 2)


def test_a_rejected_model_is_not_scored_again(released):
    third_week(released)
    run_stages(released)
    first = last_release(released)
    assert heavy_imports(released) == []
    assert last_release(released) == first
    assert (first.accepted, first.version, first.champion) == (False, None, 2)
    waived = register(released, gate={"against_champion": False})
    assert (waived.version, waived.champion, Index.of(released).challenger) == (3, 2, 3)  # it has no certificate


def test_a_rollback_outlasts_reruns_and_new_thresholds(released):
    promote(released, "v1")
    change_params(released, evaluate={"target_error": 0.2})
    for stages in ([], ["validate_params", "evaluate"]):
        for stage in stages:
            run_stages(released, stage, stage)
        release = register(released)
        assert (release.accepted, release.version, release.champion) == (True, 2, 1)
        assert "promote v2" in release.summary
    assert registry(released) == (2, 1)
    promote(released, "2")
    assert register(released).champion == 3
    thresholds = json.loads((released.root / "releases/v3/thresholds.json").read_text())
    assert thresholds["questions"]["team"]["target_error"] == 0.2


def test_each_limit_gives_its_reason_and_leaves_the_champion(released):
    path = released.eval / "metrics.json"
    metrics = json.loads(path.read_text())
    metrics["questions"]["team"] |= {"accuracy": 0.8, "min_recall": 0.6, "ece": 0.1, "coverage": 0.4}
    path.write_text(json.dumps(metrics))
    met = {"min_accuracy": 0.8, "min_recall": 0.6, "max_ece": 0.1, "min_coverage": 0.4}
    assert register(released, gate=met).accepted
    for name, limit in met.items():
        release = register(released, gate=met | {name: limit + (-0.01 if name == "max_ece" else 0.01)})
        assert (release.accepted, release.champion) == (False, 2)
        assert [f"gate.{name}" in reason for reason in release.reasons] == [True]


@pytest.mark.parametrize("lost", ["v2", "v2/model.safetensors", "v2/seen_rows.npy", "."])
def test_a_missing_champion_fails_the_gate(released, lost):
    path = released.root / "releases" / lost
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    release = register(released)
    assert not release.accepted
    assert "champion" in release.reasons[0]
    assert register(released, gate={"against_champion": False}).accepted
    assert Index.of(released).require("champion").fault(released) is None


def test_a_missing_index_is_not_a_fresh_start(released):
    (released.root / "releases/index.json").unlink()
    with pytest.raises(UserError, match="Restore it from git"):
        register(released)


def test_a_lost_database_is_rebuilt(released):
    register(released)
    moved = Workspace(shutil.move(released.root, released.root.with_name("moved")))  # MLflow caches its connections
    (moved.root / "mlflow.db").unlink()
    register(moved)
    assert registry(moved) == (2, 2)


def test_a_store_that_was_down_catches_up_with_copies(released, tmp_path, monkeypatch, caplog):
    def down(workspace):
        raise ConnectionError("refused")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/shared.db")
    with monkeypatch.context() as outage:
        outage.setattr("deciderflow.registry.mlflow_mirror.connect", down)
        assert register(released).accepted
    assert "registry is behind" in caplog.text
    register(released)
    assert registry(released) == (2, 2)
    (weights,) = tmp_path.glob("mlruns/*/*/artifacts/v2-*/model.safetensors")
    assert weights.read_bytes() == (released.model / "model.safetensors").read_bytes()
    assert weights.with_name("MLmodel").exists()


def test_a_queued_experiment_releases_nothing(released):
    (released.root / "releases/index.json").write_text(
        Index(champion=1, versions=Index.of(released).versions[:1]).model_dump_json()
    )
    copy = Workspace(shutil.copytree(released.root, released.root.parent / ".dvc/tmp/exps/one"))
    shutil.copy(released.root / "mlflow.db", released.root.parent)
    release = register(copy)
    assert (release.accepted, release.version, Index.of(copy).champion) == (True, None, 1)


def test_a_model_started_from_the_champion_keeps_its_ways_and_its_rows(released):
    for path in (released.root / "data").iterdir():
        path.unlink()
    write_csv(released.root / "data/new.csv", messages(120, list(WORDS), start=3000))
    params = released.params_file.read_text()
    released.params_file.write_text(params.replace("layout: schema_first", ""))
    change_params(released, model={"base": "releases/v2"})
    run_stages(released)
    lineage = json.loads((released.root / "releases/v3/lineage.json").read_text())
    assert (lineage["model"]["layout"], lineage["model"]["label_rows"]) == ("schema_first", "probe")
    assert not lineage["train"]["shuffle_options"]
    inputs = released.inputs("train").read_bytes()
    register(released)
    assert released.inputs("train").read_bytes() == inputs  # the release has not made the training stale

    assert set(ModelFolder(released.root / "releases/v2").seen_rows) < set(
        ModelFolder(released.root / "releases/v3").seen_rows
    )


def test_rows_that_the_champion_trained_on_cannot_pass_a_model(released):
    known = [{"text": record.state, "team": record.decisions[0].label} for record in open_split(released, "train")][:40]
    write_csv(released.root / "test.csv", known)
    change_params(released, data={"test": "test.csv"})
    run_stages(released)
    (reason,) = last_release(released).reasons
    assert "Left out 40 of 40 test rows" in reason


def test_test_labels_that_the_champion_fails_on_are_doubted(released):
    rows = messages(300, list(WORDS), start=7000)
    write_csv(
        released.root / "data/week2.csv", [a | {"team": b["team"]} for a, b in zip(rows, rows[::-1], strict=True)]
    )
    change_params(released, data={"train": "data/week2.csv"})
    run_stages(released)
    assert any("check the test labels" in note for note in last_release(released).trial.comparison.notes)


def test_a_model_that_a_baseline_clearly_beats_is_kept_back_where_the_gate_asks(released):
    path = released.eval / "evidence.json"
    evidence = json.loads(path.read_text())
    for high, accepted in ((0.01, True), (-0.01, False)):
        evidence["questions"]["team"]["baselines"]["majority"]["accuracy_gain"] = {
            "value": -0.1,
            "low": -0.2,
            "high": high,
        }
        path.write_text(json.dumps(evidence))
        assert register(released, gate={"against_baselines": True}).accepted == accepted
    assert register(released, gate={"against_baselines": False}).accepted
