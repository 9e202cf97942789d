"""From no certificate to a takeover, through the real server and the real pipeline, with only HTTP after the start."""

import itertools

import httpx

from deciderflow.core.dvc import create_workspace
from deciderflow.core.tracking.store import connect
from deciderflow.feedback.store import REVIEWED_FILE, added_rows
from deciderflow.feedback.teaching import ID_KEY
from deciderflow.flows.services import free_port
from support.commands import command, eventually, started
from support.helpdesk import team_of, traffic
from support.weeks import FIRST_CLASSES, PARAMS, WORDS, encoder_week
from support.workspaces import change_params, run_stages

RETRAIN_AFTER = 150


class People:
    def __init__(self, server):
        self._server, self._starts, self.labelled = server, itertools.count(0, 1000), set()

    def send(self, count, classes):
        """The answers, by id."""
        texts = traffic(count, classes, next(self._starts))
        found = self._server.post("/v1/predict", json={"records": list(texts.values()), "ids": list(texts)}).json()
        return {id: answers["team"] for id, answers in zip(found["ids"], found["predictions"], strict=True)}

    def label(self, ids, blind):
        self.labelled |= set(ids)
        labels = [{"id": id, "answers": {"team": team_of(id)}, "author": "Ann", "blind": blind} for id in ids]
        assert self._server.post("/v1/labels", json={"labels": labels}).json()["errors"] == []

    def check(self):
        """Label the next few checks, and return the status."""
        self.label([check["id"] for check in self._server.get("/v1/checks?limit=10").json()["checks"]], blind=True)
        return self.status()

    def status(self):
        found = self._server.get("/v1/status").json()
        return found["champion"], found["challenger"], found["questions"]["team"]["state"]


def test_a_grant_a_new_topic_a_retraining_and_a_takeover_need_no_command(tmp_path, encoder_base):
    workspace = encoder_week(tmp_path / "desk", encoder_base)
    team = PARAMS["data"]["questions"]["team"] | {"criteria": list(WORDS)}
    change_params(workspace, data={"questions": {"team": team}, "test_share": 0.1})
    change_params(workspace, live={"check_rate": 0.2, "retrain_after": RETRAIN_AFTER})
    create_workspace(workspace.root)
    run_stages(workspace)
    prefect, mlflow, port = free_port(), free_port(), free_port()
    up_log, serve_log = tmp_path / "up.log", tmp_path / "serve.log"
    with (
        started(workspace.root, f"deciderflow up --prefect-port {prefect} --mlflow-port {mlflow}", up_log),
        started(workspace.root, f"deciderflow serve --review --port {port}", serve_log),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{prefect}/api", trust_env=False, timeout=60) as api,
    ):

        def states():
            runs = api.post("/flow_runs/filter", json={"sort": "START_TIME_ASC"}).json()
            return [(run["state_name"], run["state"]["message"]) for run in runs if run["name"] == "monitor"]

        eventually(lambda: f":{port}" in serve_log.read_text() and "Ctrl-C" in up_log.read_text())
        people = People(server)
        assert not any(answer["clears"] for answer in people.send(300, FIRST_CLASSES).values())
        assert people.status() == ("v1", None, "uncertified")
        eventually(lambda: people.check() == ("v1", None, "certified"))
        assert any(answer["clears"] for answer in people.send(50, FIRST_CLASSES).values())

        # People decide what does not clear, and so teach the new topic.
        while len(people.labelled) < RETRAIN_AFTER:
            answers = people.send(100, list(WORDS))
            assert all(answer["answer"] != "account" for answer in answers.values())
            people.label([id for id, answer in answers.items() if not answer["clears"]], blind=False)
        eventually(lambda: people.status()[:2] != ("v1", None) or any("Retr" in name for name, _ in states()))

        def goes_on():
            people.send(20, list(WORDS))
            return people.check() == ("v2", None, "certified")

        eventually(goes_on)
        eventually(lambda: any(answer["answer"] == "account" for answer in people.send(5, ["account"]).values()))
        cleared = {id: answer for id, answer in people.send(200, list(WORDS)).items() if answer["clears"]}
        assert {answer["answer"] for answer in cleared.values()} == set(WORDS)
        assert all(answer["answer"] == team_of(id) for id, answer in cleared.items())
        eventually(lambda: "TookOver" in dict(states()))
        told = " ".join(message or "" for _, message in states())
        assert "certified team for v1" in told and "the challenger, v2" in told
    taught = {row[ID_KEY] for row in added_rows(workspace, REVIEWED_FILE)}
    assert taught < people.labelled and (workspace.root / f"{REVIEWED_FILE}.dvc").exists()
    recorded = {run.info.run_name for run in connect(workspace).search_runs(["1"])}
    assert "v1 granted team" in recorded
    assert "Stage 'train' didn't change" in command(workspace.root, "dvc repro train")
