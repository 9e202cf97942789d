"""Faults that could lose or corrupt work."""

import hashlib
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from safetensors import SafetensorError

from deciderflow.api import UserError, Workspace, load
from deciderflow.core.dvc import create_workspace
from deciderflow.core.errors import disk_faults
from deciderflow.core.formats.training import TrainingRun
from deciderflow.core.formats.versions import INDEX_FILE, Index, last_release
from deciderflow.core.tracking.runs import start_run
from deciderflow.core.tracking.store import connect
from deciderflow.feedback import store
from deciderflow.registry import releases
from deciderflow.stages import prepare_data
from support import SAMPLE
from support.commands import command
from support.folders import hashes_in
from support.sheets import fill, traffic
from support.weeks import messages, write_csv
from support.workspaces import change_params, run_stages, sample_workspace


@pytest.fixture
def tracked(encoded):
    create_workspace(encoded.root)
    return encoded


def test_stopping_early_in_the_middle_of_an_epoch_ships_the_best(tmp_path, tiny_base):
    train = {"validate_every": 1, "patience": 1, "lr": 0.5, "batch_size": 8, "validation_limit": 8, "warmup_share": 0}
    run_stages(workspace := sample_workspace(tmp_path, tiny_base, train=train), last="train")
    run = TrainingRun.of(workspace.train)
    assert run.best_step < run.steps < 20 and (workspace.train / "last/weights.safetensors").exists()
    metrics = connect(workspace).get_run(run.mlflow_run).data.metrics
    assert metrics["shipped/validation_loss"] != metrics["validation/loss"]


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_file_that_changes_under_a_run_is_not_kept(tmp_path, tiny_base, monkeypatch, when):
    run_stages(workspace := sample_workspace(tmp_path, tiny_base), last="validate_params")
    data, dataset = tmp_path / "data/tickets.csv", prepare_data.Dataset

    def truncate():
        data.write_text("".join(SAMPLE.read_text().splitlines(keepends=True)[:100]))

    def read_truncated(*arguments):
        truncate()
        found = dataset(*arguments)
        shutil.copyfile(SAMPLE, data)
        return found

    truncate() if when == "before" else monkeypatch.setattr(prepare_data, "Dataset", read_truncated)
    with pytest.raises(UserError, match=r"tickets\.csv .*changed"):
        run_stages(workspace, "prepare_data", "prepare_data")
    assert not workspace.data.exists()


def test_an_older_index_never_has_a_release_written_over(encoded):
    before, older = hashes_in(encoded.root / "releases/v2"), Index(champion=1, versions=Index.of(encoded).versions[:1])
    older.write(encoded.root / INDEX_FILE)
    run_stages(encoded, first="register")
    assert last_release(encoded).champion == 2
    older.write(encoded.root / INDEX_FILE)
    write_csv(encoded.root / "data/week3.csv", messages(30, start=3000))
    run_stages(encoded)
    assert (last_release(encoded).champion, hashes_in(encoded.root / "releases/v2")) == (3, before)


def test_a_release_keeps_its_verdict_and_report(encoded):
    run = TrainingRun.of(encoded.train).mlflow_run
    stored = encoded.root / "mlartifacts" / run / "artifacts/report.html"
    before = stored.read_text()
    change_params(encoded, evaluate={"target_error": 0.001}, gate={"min_coverage": 0.5})
    run_stages(encoded, "validate_params", "validate_params")
    run_stages(encoded, first="evaluate")
    tags = connect(encoded).get_run(run).data.tags
    assert (tags["gate"], tags["version"], tags["latest.gate"], stored.read_text()) == (
        "passed",
        "v2",
        "failed",
        before,
    )
    assert "<b>Released." in before and "<b>Released." in (encoded.root / "releases/v2/report.html").read_text()
    assert "<b>Rejected." in (encoded.out / "report.html").read_text()


@pytest.mark.parametrize(
    "error",
    [
        SafetensorError("I/O error: No space left on device (os error 28)"),
        sqlite3.OperationalError("database or disk is full"),
    ],
)
def test_a_full_disk_is_the_users_error_whichever_library_meets_it(error):
    with pytest.raises(UserError, match="Make room"), disk_faults():
        raise error


def test_what_a_kill_left_half_written_is_swept_and_live_work_is_not(encoded, tmp_path):
    dead = subprocess.Popen(["true"])
    dead.wait()
    drafts = [
        encoded.root / "releases/.v9.draft",
        encoded.out / ".model.draft",
        tmp_path / f".served.x.{dead.pid}.draft",
    ]
    live = encoded.local / f".doctor.x.{os.getpid()}.draft"
    for folder in (*drafts, live):
        folder.mkdir()
    run_stages(encoded, first="register")
    encoded.export(tmp_path / "served")
    assert [folder.exists() for folder in (*drafts, live)] == [False, False, False, True]


def test_a_damaged_or_older_store_gets_its_remedy(encoded, tmp_path):
    older = Workspace(shutil.copytree(encoded.root, tmp_path / "older"))
    with closing(sqlite3.connect(older.root / "mlflow.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '451aebb31d03'")
    with pytest.raises(UserError, match=r"run: mlflow db upgrade sqlite:///.*older/mlflow\.db"):
        start_run(older)
    (encoded.root / "mlflow.db").write_bytes(b"damaged" * 999)
    with pytest.raises(UserError, match="restore it or move it away"):
        start_run(encoded)


def test_a_quotation_mark_in_the_path_is_no_sql(tmp_path, tiny_base, monkeypatch):
    monkeypatch.chdir((workspace := sample_workspace(tmp_path / 'Zoë\'s "own"', tiny_base)).root)
    assert connect(workspace).get_run(start_run(workspace)).info.status == "RUNNING"


def test_a_label_prints_in_any_locale_and_a_new_workspace_has_a_commit(tmp_path):
    write_csv(tmp_path / "t.csv", [{"text": f"m {n}", "label": ["日本", "b"][n % 2]} for n in range(40)])
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "日本" in command(tmp_path, "deciderflow init w --data t.csv --state text --label label", **plain)
    assert command(tmp_path / "w", "git status --porcelain") == ""
    assert "data/t.csv.dvc\n" in (files := command(tmp_path / "w", "git ls-files")) and "t.csv\n" not in files


def kill_at_each(monkeypatch, module, steps, command):
    """Each try begins where the last was killed, and gets one step further."""
    for step in steps:
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(module, step, lambda *_: sys.exit(137))
            command()


def test_a_killed_check_is_finished_by_the_same_command(tracked, monkeypatch):
    done = fill(tracked.audit_draw(traffic(tracked.root / "traffic.csv"), 100, tracked.root / "audit.csv"))
    steps = ["_write_amended", "restrict_git", "track_data", "mirror_versions"]
    kill_at_each(monkeypatch, releases, steps, lambda: tracked.audit_check(done))
    assert tracked.audit_check(done).version == "v3"
    assert {path.name for path in tracked.root.glob("releases/v[3-9]*")} == {"v3", "v3.dvc"}
    assert connect(tracked).get_registered_model("deciderflow").aliases == {"champion": 3}


def test_a_killed_add_is_finished_by_the_same_command(tracked, monkeypatch):
    sheet = write_csv(tracked.root / "rows.csv", messages(5, start=3000))
    kill_at_each(monkeypatch, store, ["edit_params", "track_data"], lambda: tracked.add(sheet))
    tracked.add(sheet)
    labels = tracked.root / "data/added/labels.jsonl"
    assert hashlib.md5(labels.read_bytes()).hexdigest() in labels.with_suffix(".jsonl.dvc").read_text()
    assert "data/added/labels.jsonl" in tracked.params_file.read_text()


@pytest.mark.parametrize("name", ["thresholds.json", "decider_config.json", "heads.safetensors"])
def test_an_edit_of_the_same_size_is_neither_promoted_nor_served(encoded, tmp_path, name):
    export = encoded.export(tmp_path / "export", "v1")
    for path in (encoded.root / "releases/v1" / name, export / name):
        content = path.read_bytes()
        path.unlink()  # it may be a hard link
        path.write_bytes(content.replace(b"0.", b"1.", 1) if name.endswith("json") else content[:-1] + b"\x01")
    for use in (
        lambda: encoded.promote("v1"),
        lambda: encoded.export(tmp_path / "again", "v1"),
        lambda: load(encoded.root, "v1"),
        lambda: load(encoded.root / "releases/v1"),
        lambda: load(export),
    ):
        with pytest.raises(UserError, match=f"{name} is not as it was released"):
            use()
