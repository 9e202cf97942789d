"""calibrate and evaluate on a tiny model in the form of a released one, with awkward text everywhere."""

import csv
import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from sklearn.metrics import accuracy_score, f1_score

from deciderflow.core.errors import UserError
from deciderflow.core.formats.evidence import Evidence, read_predictions
from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.core.formats.training import TrainingRun
from deciderflow.core.tracking.store import connect
from deciderflow.models.card import render_card
from deciderflow.models.folder import ModelFolder
from support.folders import hashes_in
from support.models import save_tiny_model
from support.workspaces import change_params, run_stages, sample_workspace

LABELS = ["reverted_card_payment?", "a@b (c)", "=1+1", "<script>alert(1)</script>", "$\\frac{$ 日本"]
MANY = [f"option {index} {'long ' * 55}".strip() if index < 3 else f"option {index}" for index in range(255)]
PRIVATE = "own~text"  # in no random name that MLflow gives a run, and in no encoded picture
ODD_ID = "<b>kind</b>|*"
RELEASED = {
    "version": "2b-v12",
    "layout": "chat",
    "isolated_levels": True,
    "images": False,
    "schema_first_trained": True,
    "temperature": 7,
    "temperature_by_options": {"a": 10, "b": -1},
    "temperature_schema_first": 9,
    "second_reading": {"below": 0.5, "temperature_by_options": {"a": 1, "b": 1}},
}


def record(index):
    questions = {
        ODD_ID: {"type": "choice", "instructions": "Which?", "criteria": LABELS, "label": LABELS[index % 5]},
        "level": {"type": "score", "instructions": "How?", "criteria": ["low", "high", "top"], "label": index % 3},
        "own": {"type": "choice", "instructions": "Who?", "criteria": ["x", f"{PRIVATE}{index}"], "label": "x"},
    }
    if index % 10 == 0:
        questions["many"] = {"type": "choice", "instructions": "Pick", "criteria": MANY, "label": MANY[index % 3]}
    return {"state": f'={PRIVATE} {index} <img src="x">\u2028 {LABELS[index % 5]}', "questions": questions}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    base = save_tiny_model(tmp_path_factory.mktemp("released"), decider_config=RELEASED)
    found = sample_workspace(tmp_path_factory.mktemp("evidence"), base, model={"layout": "schema_first"})
    files = {"train": range(20), "validation": range(101, 116), "test": range(200, 221)}
    for split, indices in files.items():
        (found.root / "data" / f"{split}.jsonl").write_text("".join(json.dumps(record(i)) + "\n" for i in indices))
    data = {**{split: f"data/{split}.jsonl" for split in files}, "state": None, "questions": {}}
    change_params(found, data=data, tracking={"log_text": False}, evaluate={"fragility_tokens": 1500})
    run_stages(found, last="evaluate")
    return found


@pytest.fixture
def copy(workspace, tmp_path):
    return type(workspace)(shutil.copytree(workspace.root, tmp_path / "copy"))


def logged(workspace):
    return connect(workspace).get_run(TrainingRun.of(workspace.train).mlflow_run)


def test_the_configuration_keeps_the_conventions_and_replaces_every_temperature(workspace):
    config = json.loads((workspace.model / "decider_config.json").read_text())
    fitted = json.loads((workspace.calibration / "calibration.json").read_text())
    by_type = {kind: fit["value"] for kind, fit in fitted["by_type"].items()}
    assert config.pop("version").startswith("flow-")
    assert config == {
        **{key: RELEASED[key] for key in ("layout", "isolated_levels", "images")},
        "neutralize_none": True,
        "schema_first": True,
        **dict.fromkeys(["temperature", "temperature_schema_first"], fitted["pooled"]),
        **dict.fromkeys(["temperature_by_type", "temperature_schema_first_by_type"], by_type),
    }


def test_the_call_in_the_model_card_gives_the_predictions(workspace, monkeypatch):
    monkeypatch.chdir(workspace.root)
    [call] = re.findall(r"```python\n(.*?)```", (workspace.model / "README.md").read_text(), re.DOTALL)
    scope = {"state": record(201)["state"]}
    exec(call.replace("answers =", 'del questions["many"]; answers ='), scope)
    predictions = [
        line for line in read_predictions(workspace.eval / "predictions.jsonl") if line.state == scope["state"]
    ]
    expected = {line.question: pytest.approx(line.probabilities, abs=1e-3) for line in predictions[:2]}
    assert {name: answer["probabilities"] for name, answer in scope["answers"].items()} == expected


def test_the_metrics_follow_from_the_predictions(workspace):
    lines = [json.loads(line) for line in (workspace.eval / "predictions.jsonl").read_text().splitlines()]
    metrics = json.loads((workspace.eval / "metrics.json").read_text())["questions"]
    assert {name: found["n"] for name, found in metrics.items()} == {ODD_ID: 21, "level": 21, "own": 21, "many": 3}
    for name, found in metrics.items():
        own = [line for line in lines if line["question"] == name]
        labels = [line["label"] for line in own]
        answers = [max(line["probabilities"], key=line["probabilities"].get) for line in own]
        expected = accuracy_score(labels, answers), f1_score(labels, answers, average="macro")
        assert (found["accuracy"], found["macro_f1"]) == pytest.approx(expected)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_users_text_stays_text_and_the_report_fetches_nothing(workspace):
    page = Page(workspace.eval / "report.html")
    assert "script" not in page.tags
    assert page.links and all(link.startswith(("data:", "#")) for link in page.links)
    assert all(text in page.text for text in [*LABELS, ODD_ID, "2: top", '<img src="x">'])
    with (workspace.eval / "disagreements.csv").open(encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert rows and all(row["state"].startswith(f"'={PRIVATE}") for row in rows)
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    assert rows == sorted(rows, key=lambda row: -float(row["probability"]))


def test_the_card_with_evidence_warns_and_escapes(workspace):
    evidence = Evidence.read(workspace.eval / "evidence.json")
    card = render_card(
        ModelFolder(workspace.model), "model", None, evidence, Thresholds.read(workspace.eval / "thresholds.json")
    )
    assert "| \\<b\\>kind\\</b\\>\\|\\* | 21 |" in card
    assert "- Reordering the options changed" in card
    assert "Nothing is certified" in card
    assert (
        len({line.replace("\\|", "").count("|") for line in card.split("## ")[1].splitlines() if line[:1] == "|"}) == 1
    )


def test_mlflow_takes_awkward_names_and_no_text_of_a_record(workspace):
    run = logged(workspace)
    assert run.info.status == "FINISHED"
    assert sum("/recall/" in name for name in run.data.metrics) == len(LABELS) + 3 + 3
    assert (
        run.data.metrics["test/accuracy"]
        == Evidence.read(workspace.eval / "evidence.json").pooled.calibrated["accuracy"].value
    )
    artifacts = [path for path in Path(run.info.artifact_uri.removeprefix("file://")).rglob("*") if path.is_file()]
    assert "report.html" in [path.name for path in artifacts]
    assert PRIVATE.encode() in (workspace.eval / "report.html").read_bytes()
    assert not [path for path in [*artifacts, workspace.root / "mlflow.db"] if PRIVATE.encode() in path.read_bytes()]


def test_the_same_inputs_give_the_same_bytes(workspace, copy):
    run_stages(copy, first="calibrate", last="evaluate")
    for name in ("model", "calibration", "eval"):
        assert hashes_in(copy.out / name) == hashes_in(workspace.out / name)


def test_evaluating_again_shows_the_newest_values_in_mlflow(copy):
    change_params(copy, evaluate={"questions": {"level": {"target_error": 0.25}}, "fragility_decisions": 0})
    run_stages(copy, first="validate_params", last="validate_params")
    run_stages(copy, first="evaluate", last="evaluate")
    metrics = logged(copy).data.metrics
    assert (metrics["test/level/target_error"], metrics["test/own/target_error"]) == (0.25, 0.05)
    assert Evidence.read(copy.eval / "evidence.json").fragility.other_layout is None


def test_a_target_for_no_question_is_refused(copy):
    change_params(copy, evaluate={"questions": {"levle": {"target_error": 0.25}}})
    with pytest.raises(UserError, match=r"evaluate\.questions\.levle.*level"):
        run_stages(copy, first="validate_params", last="validate_params")
        run_stages(copy, first="evaluate", last="evaluate")
