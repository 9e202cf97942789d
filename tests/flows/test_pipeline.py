"""How the flow fails and stops. The stages are toys; DVC, Prefect and MLflow are real."""

import io
import sqlite3
from contextlib import closing

import psutil
import pytest

from deciderflow.core.errors import UserError
from deciderflow.flows.relay import Relay
from deciderflow.flows.repro import reproduce, stage_environment
from support.commands import BIN, all_end, command, started, toy_process, toy_workspace


def test_run_retries_what_is_transient_and_shows_a_mistake_as_it_is(tmp_path):
    toy_workspace(tmp_path, "flaky", "mistaken", "broken")
    output = command(tmp_path, f"'{BIN}/deciderflow' run", status=2, PATH="/usr/bin:/bin")
    assert output.endswith("mistaken failed: tickets.csv, line 3: no label.\n")
    assert "Traceback" not in output and "== broken" not in output
    assert [(tmp_path / f"{name}.attempts").read_text() for name in ("flaky", "mistaken")] == ["..", "."]

    with closing(sqlite3.connect(tmp_path / ".deciderflow/prefect/prefect.db")) as history:
        tasks = history.execute("SELECT name, state_type, run_count FROM task_run ORDER BY name").fetchall()
        logs = [message for (message,) in history.execute("SELECT message FROM log")]
    assert tasks == [("flaky", "COMPLETED", 2), ("mistaken", "FAILED", 1)]
    assert "The download broke off." in logs and not any("Traceback" in message for message in logs)


def test_a_bug_keeps_its_traceback(tmp_path):
    workspace, console = toy_workspace(tmp_path, "broken"), io.StringIO()
    workspace.local.mkdir()
    with pytest.raises(UserError, match="ZeroDivisionError: a bug"):
        reproduce(workspace, ["broken"], stage_environment({}), Relay(console))
    assert "Traceback" in console.getvalue()


def test_killing_the_flow_lets_the_stage_save_and_ends_every_process(tmp_path):
    workspace = toy_workspace(tmp_path, "endless")
    with started(tmp_path, "deciderflow run", tmp_path / "log") as run:
        toy_process(workspace)
        processes = psutil.Process(run.pid).children(recursive=True)
        assert any("server" in process.cmdline() for process in processes)
        run.kill()
        all_end(processes)
    assert (tmp_path / "saved").exists()


def test_a_bad_parameter_or_stage_fails_before_prefect_starts(tmp_path):
    toy_workspace(tmp_path, "flaky")
    assert "train.lr" in command(tmp_path, "deciderflow run --set train.lr=-1", status=2)
    assert "The stages are flaky." in command(tmp_path, "deciderflow run --until trian", status=2)
    assert not (tmp_path / ".deciderflow" / "prefect").exists()
