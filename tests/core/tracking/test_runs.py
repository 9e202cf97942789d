import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from deciderflow.core.errors import TransientError, UserError
from deciderflow.core.tracking.runs import public_text, settle_runs, tracked_run
from deciderflow.core.tracking.store import connect, database
from deciderflow.core.workspace import Workspace
from deciderflow.flows.services import LOOPBACK, address, free_port, serving
from support import upstream


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("store"))
    connect(workspace)
    return database(workspace)


@pytest.fixture
def workspace(tmp_path, empty_store):
    (tmp_path / "a b").mkdir()
    shutil.copy(empty_store, tmp_path / "a b")
    (tmp_path / "a b" / "report.html").write_text("first")
    return Workspace(tmp_path / "a b")


def history(workspace, run_id, name):
    return sorted((metric.step, metric.value) for metric in connect(workspace).get_metric_history(run_id, name))


def status(workspace, run_id):
    return connect(workspace).get_run(run_id).info.status


def test_a_reopened_run_logs_no_step_twice_and_takes_new_results(workspace):
    with tracked_run(workspace) as first:
        first.log_params({"train": {"lr": 0.1}})
        first.log_metrics({"loss": 3}, step=1)
        first.log_metrics({"accuracy": 0.7})
    with tracked_run(workspace, first.run_id) as second:
        second.log_params({"train": {"lr": 0.2}})
        for step in (1, 2, 2):
            second.log_metrics({"loss": 2}, step)
        second.log_metrics({"accuracy": 0.6})
    run = connect(workspace).get_run(first.run_id)
    assert history(workspace, first.run_id, "loss") == [(1, 3), (2, 2)]
    assert (run.data.metrics["accuracy"], run.info.status) == (0.6, "FINISHED")
    assert (run.data.params, run.data.tags["latest.train.lr"]) == ({"train.lr": "0.1"}, "0.2")


def test_any_question_id_makes_a_metric_and_no_infinity_is_logged(workspace):
    names = ["test/a@(b), 5%", "../up", "/root", "a//b/", "test/../x", "größe/类别", "x" * 400, "a/./b", "line\nend"]
    with tracked_run(workspace) as tracker:
        tracker.log_metrics(dict.fromkeys(names, 1.0) | {"none": None, "infinite": float("inf")})
    assert list(connect(workspace).get_run(tracker.run_id).data.metrics.values()) == [1.0] * len(names)


def test_paths_and_credentials_stay_on_this_machine(tmp_path):
    assert public_text(str(tmp_path)) == tmp_path.name
    (tmp_path / "rows.csv").touch()
    assert public_text(f"{tmp_path}/*.csv") == "*.csv"
    assert public_text([str(tmp_path), 1]) == f'["{tmp_path.name}", 1]'
    assert public_text("https://me:secret@example.org/train.sh?token=secret") == "https://example.org/train.sh"
    assert public_text("/refund or /cancel?") == "/refund or /cancel?"


@pytest.mark.parametrize(("error", "expected"), [(KeyboardInterrupt, "KILLED"), (ValueError, "FAILED")])
def test_a_run_ends_as_its_block_does(workspace, error, expected):
    with pytest.raises(error), tracked_run(workspace) as tracker:
        settle_runs(workspace)
        assert status(workspace, tracker.run_id) == "RUNNING"
        raise error
    assert status(workspace, tracker.run_id) == expected


def test_the_run_of_a_killed_process_is_ended_by_the_next(workspace):
    code = (
        "import os, pathlib; from deciderflow.core.tracking.runs import Workspace, tracked_run\n"
        "with tracked_run(Workspace(pathlib.Path.cwd())) as tracker:\n"
        "    print(tracker.run_id, end='', flush=True); os.kill(os.getpid(), 9)"
    )
    killed = subprocess.run([sys.executable, "-c", code], cwd=workspace.root, capture_output=True, text=True).stdout
    assert status(workspace, killed) == "RUNNING"
    with tracked_run(workspace):
        assert status(workspace, killed) == "KILLED"


def test_a_run_that_the_store_lacks_gets_one_stand_in(workspace):
    with tracked_run(workspace, "f" * 32) as first:
        first.log_metrics({"accuracy": 0.5})
    with tracked_run(workspace, "f" * 32) as second:
        run = connect(workspace).get_run(second.run_id)
    assert (run.data.tags["stands_for_run"], run.data.metrics) == ("f" * 32, {"accuracy": 0.5})


@pytest.mark.parametrize("reopen", [False, True])
def test_a_deleted_experiment_keeps_working(workspace, reopen):
    client = connect(workspace)
    with tracked_run(workspace) as first:
        client.delete_experiment(client.get_run(first.run_id).info.experiment_id)
    with tracked_run(workspace, first.run_id if reopen else None) as second:
        second.log_metrics({"loss": 1}, step=1)
    assert history(workspace, second.run_id, "loss") == [(1, 1)]


def test_a_moved_workspace_keeps_its_artifacts(workspace, tmp_path):
    with tracked_run(workspace) as tracker:
        tracker.log_artifact(workspace.root / "report.html")
    moved = Workspace(workspace.root.rename(tmp_path / "100% moved #2"))
    with tracked_run(moved) as later:
        later.log_artifact(moved.root / "report.html")
    for run_id in (tracker.run_id, later.run_id):
        assert Path(connect(moved).download_artifacts(run_id, "report.html")).read_text() == "first"
    assert [path.name for path in tmp_path.iterdir()] == [moved.root.name]


def test_a_folder_whose_name_would_send_the_store_elsewhere_is_refused(tmp_path):
    with pytest.raises(UserError, match="Rename"):
        connect(Workspace(tmp_path / "which?"))


@pytest.mark.parametrize("uri", ["localhost:{}", "mssql+pyodbc://me:secret@127.0.0.1:{}/runs", "http://127.0.0.1:{}"])
def test_a_wrong_address_or_login_is_a_mistake_and_so_is_never_retried(workspace, monkeypatch, uri):
    with upstream.serving(lambda request: request.reply("Sign in", 401)) as server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.format(server.server_port))
        with pytest.raises(UserError, match="MLFLOW_TRACKING_") as raised, tracked_run(workspace):
            pass
    assert raised.type is UserError and "secret" not in str(raised.value)


def test_a_queued_dvc_experiment_logs_to_its_workspace(workspace):
    assert database(Workspace(workspace.root / ".dvc/tmp/exps/standalone/tmp1")) == database(workspace)


def test_a_refused_artifact_does_not_hold_up_the_runs_end(workspace, caplog):
    (workspace.root / "mlartifacts").touch()
    with tracked_run(workspace) as tracker:
        tracker.log_artifact(workspace.root / "report.html")
    assert status(workspace, tracker.run_id) == "FINISHED"
    assert "MLflow refused report.html" in caplog.text


def test_what_is_logged_while_the_server_is_down_arrives_later(workspace, monkeypatch):
    port = free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address(LOOPBACK, port))
    options = ["--port", str(port), "--workers", "1", "--backend-store-uri", f"sqlite:///{database(workspace)}"]
    options += ["--no-serve-artifacts", "--default-artifact-root", str(workspace.root / "served")]
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with ExitStack() as running:
        server = running.enter_context(serving("MLflow", ["mlflow", "server", *options], settings, None))
        server.wait_for(f"{address(LOOPBACK, port)}/health")
        with tracked_run(workspace) as tracker:
            tracker.log_metrics({"loss": 2}, step=1)
            assert tracker.flush()
            running.close()
            tracker.log_metrics({"loss": 1}, step=2)
            tracker.log_artifact(workspace.root / "report.html")
    with pytest.raises(TransientError, match="MLFLOW_TRACKING_URI"), tracked_run(workspace):
        pass
    (workspace.root / "report.html").write_text("second")

    monkeypatch.delenv("MLFLOW_TRACKING_URI")  # the same store, without the wait for another server
    assert history(workspace, tracker.run_id, "loss") == [(1, 2)]
    settle_runs(workspace)
    assert history(workspace, tracker.run_id, "loss") == [(1, 2), (2, 1)]
    assert status(workspace, tracker.run_id) == "FINISHED"
    assert next((workspace.root / "served").rglob("report.html")).read_text() == "first"
