"""Tickets that an export repeats with other order numbers, and a real pretrained encoder."""

import shutil

import pytest

from deciderflow.api import Workspace
from deciderflow.core.formats.evidence import Evidence, read_predictions
from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.evaluation.comparison import Candidate, compare_models
from deciderflow.evaluation.evidence import answers_of
from deciderflow.models.folder import ModelFolder
from deciderflow.models.kinds import kind_of
from support.copies import TICKETS, as_email, copies
from support.data import asking, write_csv
from support.workspaces import change_params, run_stages


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    root = tmp_path_factory.mktemp("copies")
    (root / "params.yaml").write_text("model: {kind: encoder}\n")
    found = Workspace(root)
    change_params(found, data={"train": write_csv(found.root / "t.csv", copies(TICKETS[:80], 6)), **asking()})
    run_stages(found)
    return found


def test_the_interval_holds_the_accuracy_on_new_tickets(workspace):
    new = copies(TICKETS[80:], 1)
    folder = ModelFolder(workspace.model)
    scorer = kind_of(folder).open_scorer(folder, "cpu", workspace)  # `load` would first convert it to ONNX
    answers = answers_of(scorer, [(text, folder.questions["label"]) for text, _ in new], "Scoring")
    accuracy = (answers == [team for _, team in new]).mean()
    result = Evidence.read(workspace.eval / "evidence.json").questions["label"]
    assert result.calibrated["accuracy"].low < accuracy < result.calibrated["accuracy"].high
    assert result.n == 6 * result.groups
    # So few tickets can prove no 5%, however often they are repeated.
    assert not Thresholds.read(workspace.eval / "thresholds.json").questions["label"].coverage
    for name in ("report.html", "summary.txt"):
        assert f"The {result.n} test rows count as {result.groups} " in (workspace.eval / name).read_text()


def test_the_report_shows_a_repeated_mistake_once(workspace):
    report = (workspace.eval / "report.html").read_text()
    assert max(report.count(f">{text} Order") for text, _ in TICKETS[:80]) == 1


def test_a_champion_is_not_compared_on_copies_of_rows_that_have_left_the_data(workspace, tmp_path):
    later = Workspace(shutil.copytree(workspace.root, tmp_path / "later"))
    tested = {prediction.state for prediction in read_predictions(later.eval / "predictions.jsonl")}
    learnt = [row for row in TICKETS[:80] if not any(row[0] in state for state in tested)]
    write_csv(later.root / "t.csv", TICKETS[80:160])
    test = write_csv(later.root / "test.csv", copies([*learnt[:10], *TICKETS[160:190]], 1, as_email))
    change_params(later, data={"test": test})
    run_stages(later, last="prepare_data")
    folder = ModelFolder(later.root / "releases/v1")
    champion = Candidate("v1", folder, folder.seen_rows)
    _, pairs = compare_models(later, champion, champion, "cpu")
    assert all(text in pair.record.state for pair, (text, _) in zip(pairs, TICKETS[160:190], strict=True))
