"""From a pool and the options' names to a certificate, with the stages in this process."""

import random
import shutil

import pytest
from ruamel.yaml import YAML

from deciderflow.api import Workspace
from deciderflow.core.formats.calibration import CALIBRATION_FILE, Calibration
from deciderflow.core.formats.versions import Index, last_release
from deciderflow.feedback import decisions
from deciderflow.feedback.decisions import POOL_PREFIX, Case
from deciderflow.feedback.teaching import teach
from deciderflow.feedback.traffic import Released
from deciderflow.models.answers import answer_all
from deciderflow.monitoring.status import read_status
from support.helpdesk import Helpdesk, team_of, traffic
from support.weeks import WORDS, messages, write_csv
from support.workspaces import change_params, run_stages

POOL = [row["text"] for row in messages(120, list(WORDS))]


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, encoder_base):
    root = tmp_path_factory.mktemp("no-labels")
    write_csv(root / "data" / "pool.csv", [{"text": text} for text in POOL])
    team = {"type": "choice", "instructions": "Which team?", "criteria": WORDS}
    data = {"unlabelled": "data/pool.csv", "state": "text", "questions": {"team": team}}
    params = {"data": data, "model": {"base": str(encoder_base)}, "evaluate": {"target_error": 0.1}}
    YAML().dump(params, root / "params.yaml")
    run_stages(Workspace(root))
    return root


@pytest.fixture
def workspace(first_run, tmp_path):
    return Workspace(shutil.copytree(first_run, tmp_path / "copy"))


def test_the_first_model_answers_from_the_descriptions_and_clears_nothing(workspace):
    model = Released.of(workspace)
    right = [row.answers["team"][0] == team_of(row.state) for row in model.answered(POOL)]
    assert sum(right) > 0.9 * len(POOL) and not any(map(model.has_learnt, POOL))
    assert read_status(workspace).questions["team"].state == "uncertified"
    for page in (workspace.eval / "summary.txt", workspace.out / "report.html", model.folder.path / "README.md"):
        assert "accuracy is unknown" in page.read_text(encoding="utf-8")
    assert workspace.drift(workspace.root / "data" / "pool.csv").reference == "the unlabelled pool"


def test_a_pool_alone_teaches_compares_and_certifies(workspace, monkeypatch):
    monkeypatch.setattr(decisions, "chance", random.Random(0))
    desk, model, texts = Helpdesk(workspace), Released.of(workspace), traffic(600, list(WORDS), 0).values()
    cases = [Case(f"{POOL_PREFIX}{place} {text}", text, text) for place, text in enumerate(texts)]
    answers = list(answer_all(model.scorer, model.thresholds, [(text, model.questions) for text in texts]))
    assert not any(own["team"].clears for own in desk.review.decide(model.version, cases, answers))
    desk.check(10)
    taught = teach(desk.review)
    run_stages(workspace, "validate_params")
    assert 0 < last_release(workspace).trial.comparison.questions["team"].all.decisions == 10 - taught < 10
    assert (Index.of(workspace).champion, Index.of(workspace).challenger) == (2, None)

    desk.check()
    assert read_status(workspace).questions["team"].state == "certified"
    teach(desk.review)
    run_stages(workspace, "validate_params")
    assert (Index.of(workspace).champion, Index.of(workspace).challenger) == (2, 3)


def test_a_teacher_that_is_wrong_on_a_whole_option_neither_calibrates_nor_certifies(workspace):
    rows = [{"text": text, "team": team_of(text).replace("account", "billing")} for text in POOL]
    change_params(workspace, data={"model_labelled": str(write_csv(workspace.root / "llm.csv", rows).name)})
    run_stages(workspace, "validate_params")
    model, desk = Released.of(workspace), Helpdesk(workspace)
    assert model.version.name == "v2" and all(map(model.has_learnt, POOL))
    assert Calibration.read(workspace.calibration / CALIBRATION_FILE).by_type["choice"].decisions == 0
    assert [row.answers["team"][0] for row in model.answered(["777 password password password"])] == ["billing"]

    desk.send(400)
    assert not workspace.drift().drifted
    desk.check(100)
    cleared = [id for id, clears in desk.send(400).items() if clears]
    assert sum(team_of(id) == "account" for id in cleared) <= 0.1 * len(cleared)
