"""The monitor under review, and what starts it. test_story.py has a retraining that succeeds."""

import random

import httpx
import pytest
from prefect.settings import get_current_settings
from ruamel.yaml import YAML

from deciderflow.core.dvc import create_workspace
from deciderflow.feedback import decisions
from deciderflow.feedback.store import REVIEWED_FILE, added_rows, read_audits
from deciderflow.flows.monitor import monitor
from deciderflow.flows.watch import FIRST_RETRY_SECONDS, Watch
from deciderflow.monitoring import agenda
from support.helpdesk import Helpdesk, another_run
from support.workspaces import change_params

pytestmark = pytest.mark.usefixtures("prefect_server")


@pytest.fixture
def desk(encoded, monkeypatch):
    monkeypatch.setattr(decisions, "chance", random.Random(0))
    change_params(encoded, live={"check_rate": 0.2, "retrain_after": 50})
    desk = Helpdesk(encoded)
    yield desk
    desk.review.store.close()


def run(desk, **arguments):
    return monitor(str(desk.workspace.root), **arguments, return_state=True)


def withdraw(desk):
    desk.send(100)
    desk.check(10, lambda _: "(none)")


def test_each_event_is_reported_once_and_no_audit_is_drawn(desk):
    change_params(desk.workspace, live={"retrain_after": None})
    withdraw(desk)
    state = run(desk)
    assert (state.is_failed(), state.name, "v2 clears it no more" in state.message) == (True, "Withdrawn", True)
    desk.send(400)
    desk.check()
    state = run(desk, drift=False)
    assert (state.is_completed(), state.name, run(desk, drift=False).name) == (True, "Granted", "Completed")
    assert not read_audits(desk.workspace)


def test_a_retraining_waits_for_a_run_and_is_not_repeated_when_it_fails(desk):
    create_workspace(desk.workspace.root)
    YAML().dump({"stages": {"train": {"cmd": "false"}}}, desk.workspace.root / "dvc.yaml")
    ids = list(desk.send(60))
    desk.label(ids[:49], blind=False)
    assert run(desk, drift=False).name == "Completed"
    desk.label(ids[49:], blind=False)
    with another_run(desk.workspace):
        assert run(desk, drift=False).name == "Busy"
    assert [run(desk, drift=False).name for _ in range(2)] == ["RetrainingFailed", "Completed"]
    assert added_rows(desk.workspace, REVIEWED_FILE) and (desk.workspace.root / f"{REVIEWED_FILE}.dvc").exists()


def test_the_watch_has_one_run_at_most_and_retries_ever_more_seldom(desk):
    with httpx.Client(base_url=get_current_settings().api.url, trust_env=False) as api:
        flow = api.post("/flows/", json={"name": "deciderflow"}).json()["id"]
        deployment = api.post("/deployments/", json={"name": "monitor", "flow_id": flow}).json()["id"]
        now = [0]
        watch = Watch(desk.workspace, api, lambda: now[0])

        def started(seconds=0):
            """Whether each new run is to retrain. It then crashes."""
            now[0] += seconds
            for _ in range(3):
                watch.look()
            own = {"deployments": {"id": {"any_": [deployment]}}}
            runs = [run for run in api.post("/flow_runs/filter", json=own).json() if run["state_type"] == "SCHEDULED"]
            for run in runs:
                api.post(f"/flow_runs/{run['id']}/set_state", json={"state": {"type": "CRASHED"}, "force": True})
                watch.look()
            return [run["parameters"]["retrain"] for run in runs]

        ids = list(desk.send(60))
        assert started() == []
        desk.label(ids, blind=False)
        withdraw(desk)
        assert [started(FIRST_RETRY_SECONDS) for _ in range(4)] == [[False], [False], [], [False]]
        agenda.mark_reported(desk.review, agenda.unreported_events(desk.review))
        with another_run(desk.workspace):
            assert started() == []
        assert started() == [True]
        watch.review.store.close()
