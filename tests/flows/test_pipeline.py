"""How the flow fails and stops. The stages are toys; DVC, Prefect and MLflow are real."""

import io
import json
import sqlite3
from contextlib import closing

import psutil
import pytest

from deciderflow.api import Workspace
from deciderflow.core.errors import UserError
from deciderflow.core.params.given import parse_assignments
from deciderflow.flows.repro import DvcOutput, reproduce, stage_environment
from support.commands import BIN, all_end, command, eventually, started, toy_process, toy_workspace


def history(root, query):
    with closing(sqlite3.connect(root / ".deciderflow/prefect/prefect.db", timeout=60)) as database:
        return database.execute(query).fetchall()


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """A workspace whose `deciderflow run` was killed during a stage, once all its processes have ended."""
    root = tmp_path_factory.mktemp("killed")
    workspace = toy_workspace(root, "endless")
    with started(root, "deciderflow run", root / "log") as run:
        toy_process(workspace)
        eventually(lambda: history(root, "SELECT state_type FROM task_run") == [("RUNNING",)])
        processes = psutil.Process(run.pid).children(recursive=True)
        assert any("server" in process.cmdline() for process in processes)
        run.kill()
        all_end(processes)
    return root


@pytest.fixture(scope="module")
def next_output(killed):
    """Of the next run there, which meets an outage and then a mistake."""
    (killed / "dvc.yaml").unlink()
    toy_workspace(killed, "flaky", "mistaken", "broken")
    return command(killed, f"'{BIN}/deciderflow' run", status=2, PATH="/usr/bin:/bin")


def test_killing_the_flow_lets_the_stage_save(killed):
    assert (killed / "saved").exists()


def test_the_next_run_closes_the_killed_one(killed, next_output):
    assert history(killed, "SELECT state_type FROM flow_run ORDER BY created") == [("CRASHED",), ("FAILED",)]
    assert history(killed, "SELECT state_type FROM task_run WHERE name = 'endless'") == [("CRASHED",)]


def test_run_retries_what_is_transient_and_shows_a_mistake_as_it_is(killed, next_output):
    assert next_output.endswith("mistaken failed: tickets.csv, line 3: no label.\n")
    assert "Traceback" not in next_output and "== broken" not in next_output
    assert [(killed / f"{name}.attempts").read_text() for name in ("flaky", "mistaken")] == ["..", "."]
    tasks = history(killed, "SELECT name, state_type, run_count FROM task_run WHERE name != 'endless' ORDER BY name")
    logs = [message for (message,) in history(killed, "SELECT message FROM log")]
    assert tasks == [("flaky", "COMPLETED", 2), ("mistaken", "FAILED", 1)]
    assert "The download broke off." in logs and not any("Traceback" in message for message in logs)


def test_a_bug_keeps_its_traceback(tmp_path):
    workspace, console = toy_workspace(tmp_path, "broken"), io.StringIO()
    workspace.local.mkdir()
    with pytest.raises(UserError, match="ZeroDivisionError: a bug"):
        reproduce(workspace, ["broken"], stage_environment({}), DvcOutput(console))
    assert "Traceback" in console.getvalue()


def test_a_date_among_the_overrides_reaches_the_stages():
    overrides = parse_assignments(["data={time: opened, test_from: 2025-03-01}"])
    passed = json.loads(stage_environment(overrides)["DECIDERFLOW_OVERRIDES"])
    assert passed == {"data": {"time": "opened", "test_from": "2025-03-01"}}


def test_a_bad_parameter_or_stage_fails_before_prefect_starts(tmp_path):
    toy_workspace(tmp_path, "flaky")
    assert "train.lr" in command(tmp_path, "deciderflow run --set train.lr=-1", status=2)
    assert "The stages are flaky." in command(tmp_path, "deciderflow run --until trian", status=2)
    with pytest.raises(UserError, match=r"train\.lr"):  # from a child process
        Workspace(tmp_path).run({"train.lr": -1})
    assert not (tmp_path / ".deciderflow" / "prefect").exists()
