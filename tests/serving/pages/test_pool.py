"""A workspace with no labels, on the review page."""

from sqlalchemy import select

from deciderflow.api import Workspace
from deciderflow.feedback.store import REVIEWED_FILE
from deciderflow.feedback.tables import decisions
from deciderflow.serving.pages.controls import Controls
from support.commands import eventually
from support.helpdesk import team_of
from support.servers import reviewing, stored
from support.weeks import FIRST_CLASSES, messages, write_csv
from support.workspaces import change_params, run_stages


def test_the_page_offers_the_pool_asks_for_a_retraining_and_its_rows_can_be_forgotten(
    tmp_path, encoder_base, monkeypatch
):
    rows = [{"ticket": f"T{n}", "text": row["text"]} for n, row in enumerate(messages(120, start=100_000))]
    pool = write_csv(tmp_path / "pool.csv", rows)
    workspace = Workspace.create(tmp_path / "new", None, "text", "team", unlabelled=pool, criteria=FIRST_CLASSES)
    change_params(workspace, model={"base": str(encoder_base)}, data={"id": "ticket"}, live={"retrain_after": 12})
    run_stages(workspace)
    jobs = []
    monkeypatch.setattr(Controls, "_start", lambda self, title, commands: jobs.append(commands))
    with reviewing(workspace) as client:
        eventually(lambda: client.post("/review/next", json={"seat": "1"}).json()["items"])
        texts = dict(stored(workspace, select(decisions.c.id, decisions.c.state)))
        assert len(texts) == 120 and "Start labelling" in client.get("/").text
        for _ in range(12):
            assert not jobs
            id = client.post("/review/next", json={"seat": "1"}).json()["items"][0]["id"]
            given = {"seat": "1", "id": id, "do": "label", "answers": {"team": team_of(texts[id])}}
            client.post("/review/answer", json=given).raise_for_status()
    assert jobs == [[["add"], ["run"]]] and workspace.add()
    taught = workspace.root / REVIEWED_FILE
    row = next(row for row in rows if row["text"] in taught.read_text())
    workspace.forget({"ticket": row["ticket"]})
    assert not taught.exists() or row["text"] not in taught.read_text()
