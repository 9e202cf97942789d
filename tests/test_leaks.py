"""Users' text goes only where they sent it."""

import shutil

import mlflow
import pytest

from deciderflow.api import UserError, Workspace
from deciderflow.core.dvc import create_workspace
from deciderflow.core.formats.versions import Index
from deciderflow.core.tracking.store import connect
from support.commands import command
from support.sheets import fill, traffic
from support.weeks import encoder_week, third_week
from support.workspaces import change_params, run_stages


def test_git_takes_what_a_clone_needs_and_no_text(encoded):
    def taken():
        command(encoded.root, "git add --all")
        names = set(command(encoded.root, "git ls-files").split())
        assert not any(name.endswith((".xlsx", ".safetensors", ".db")) for name in names)
        return names, {name for name in names if b"parcel parcel" in (encoded.root / name).read_bytes()}

    create_workspace(encoded.root)  # the data lay there before
    file = traffic(encoded.root / "traffic.csv")
    for name in ("traffic.jsonl.1", "log", "notes.md"):
        shutil.copy(file, encoded.root / name)
    encoded.predict(file, encoded.root / "answers.csv")
    encoded.audit_check(done := fill(encoded.audit_draw(file, 100, encoded.root / "audit.xlsx")))
    encoded.add(done)
    names, with_text = taken()
    needed = {"params.yaml", "dvc.yaml", ".dvc/config", "options.lock.json", "releases/index.json", "releases/v3.dvc"}
    assert names >= needed | {"audits/1.dvc", "data/added/labels.jsonl.dvc"} and not with_text

    # An older workspace gets the rules from its next command, and the user's own line still lets a file in.
    (encoded.root / ".gitignore").write_text("/out/\n/.deciderflow/\n/mlflow.db*\n/mlartifacts/\n!/notes.md\n")
    encoded.predict(file, encoded.root / "answers.csv")
    assert taken() == (names | {"notes.md"}, {"notes.md"})


@pytest.fixture
def outside(encoded, tmp_path, monkeypatch):
    (store := tmp_path / "store").mkdir()
    monkeypatch.chdir(store)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{store}/shared.db")
    return store


def test_an_outside_store_gets_texts_and_vectors_only_when_asked(encoded, outside):
    def found():
        files = [path for path in outside.rglob("*") if path.is_file()]
        return any(b"parcel parcel" in path.read_bytes() for path in files), any(
            ".safet" in str(path) for path in files
        )

    third_week(encoded)  # a model whose report quotes its errors
    run_stages(encoded)
    assert "parcel parcel" in (encoded.out / "report.html").read_text() and list(outside.rglob("report.html"))
    assert found() == (False, False)
    with pytest.raises(UserError, match=r"tracking\.log_text: true"):
        mlflow.pyfunc.load_model("models:/deciderflow@champion")
    change_params(encoded, tracking={"log_text": True})
    run_stages(encoded, "validate_params", "validate_params")
    run_stages(encoded, first="evaluate")
    assert found() == (True, True)
    assert mlflow.pyfunc.load_model("models:/deciderflow@champion").predict(["a parcel"])[0]["version"] == "v2"


def test_a_second_workspace_leaves_the_first_ones_champion_alone(encoded, encoder_base, tmp_path, outside):
    encoded.promote("v2")
    second = Workspace(encoder_week(tmp_path / "second", encoder_base).root)
    change_params(second, gate={"against_champion": False})
    run_stages(second)
    client = connect(encoded)
    champions = {
        model.name: client.get_model_version_by_alias(model.name, "champion").tags["deciderflow.key"]
        for model in client.search_registered_models()
    }
    first, own = (Index.of(workspace).require("champion").key for workspace in (encoded, second))
    assert champions == {"deciderflow": first, f"deciderflow-{own[:8]}": own}
