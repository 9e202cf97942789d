"""A tiny encoder through the nine stages. Its weights are random, so the words carry the answers."""

import csv
import json
import logging
import shutil
import signal

import mlflow
import pytest
from ruamel.yaml import YAML

from deciderflow.api import UserError, Workspace, load
from deciderflow.core.formats.calibration import Calibration
from deciderflow.core.formats.evidence import Evidence, Metrics, read_predictions
from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.core.formats.training import TrainingRun, Validations
from deciderflow.core.tracking.store import connect, tracking_uri
from deciderflow.data.record_files import learnt_records, open_split, open_unlabelled
from deciderflow.models.encoder.heads import Heads
from deciderflow.models.folder import ModelFolder
from deciderflow.models.sentences.guard import References
from support.forks import train_until_signal
from support.sheets import sheet_rows
from support.weeks import WORDS, messages, write_csv
from support.workspaces import change_params, run_stages

QUESTIONS = {
    "team": {"type": "choice", "instructions": "Which team?"},
    "bill": {"type": "noul", "instructions": "Is it a bill?"},
    "size": {"type": "score", "instructions": "How large?", "criteria": ["small", "large"]},
    "tags": {"type": "multilabel", "instructions": "Is it about {label}?", "empty_means_none": True},
}
ODD = "quarterly zebra xylophone"


def labelled(count, start=0):
    return [
        row
        | {
            "plan": "gold",
            "bill": row["team"] == "billing",
            "size": "large" if row["team"] == "shipping" else "small",
            "tags": "" if row["team"] == "technical" else f"{row['team']},any",
        }
        for row in messages(count, start=start)
    ]


def make(root, base, rows=400, **sections):
    write_csv(root / "data/rows.csv", labelled(rows))
    data = {"train": "data/*.csv", "state": ["text", "plan"], "questions": QUESTIONS, "test_share": 0.3}
    evaluate = {"target_error": 0.1, "fragility_decisions": 12}
    YAML().dump({"data": data, "model": {"base": str(base)}, "evaluate": evaluate}, root / "params.yaml")
    change_params(workspace := Workspace(root), **sections)
    return workspace


@pytest.fixture(scope="module")
def frozen(tmp_path_factory, encoder_base):
    run_stages(workspace := make(tmp_path_factory.mktemp("frozen"), encoder_base))
    return workspace


@pytest.fixture
def own(frozen, tmp_path):
    return Workspace(shutil.copytree(frozen.root, tmp_path / "own"))


def state(text):
    return {"text": text, "plan": "gold"}


def test_every_label_outside_the_test_set_trains_and_calibrates(frozen):
    metrics = Metrics.read(frozen.eval / "metrics.json").questions
    assert list(metrics) == ["team", "bill", "size", "tags/any", "tags/billing", "tags/shipping"]
    assert min(question.accuracy for question in metrics.values()) > 0.97
    learnt = 400 - metrics["team"].n
    assert Calibration.read(frozen.calibration / "calibration.json").by_type["choice"].decisions == learnt
    assert len(References.read(frozen.model).known) == learnt
    assert Thresholds.read(frozen.eval / "thresholds.json").questions["team"].labelled_rows == 400


def test_the_folder_needs_no_base_and_holds_no_pickle_and_no_text(own, tmp_path):
    export = own.export(tmp_path / "export")
    assert {path.suffix for path in export.rglob("*")} <= {".json", ".safetensors", ".md", ".npy", ".html"}
    assert not any(b"parcel parcel" in path.read_bytes() for path in export.iterdir())
    evaluated = [row for row in read_predictions(own.eval / "predictions.jsonl") if row.question == "team"]
    shutil.rmtree(own.root)
    for then, now in zip(evaluated, load(export).predict([row.state for row in evaluated]), strict=True):
        assert now["team"].probabilities == pytest.approx(then.probabilities, abs=1e-4)


def test_it_answers_its_own_questions_in_any_order_and_no_others(frozen):
    model = load(frozen.root)
    asked = model.questions["team"] | {"criteria": model.questions["team"]["criteria"][::-1]}
    for name in ("team", "renamed"):
        answer = model.system_one(state("9 error error error"), {name: asked})["answers"][name]
        assert answer["choice"] == "technical"
    with pytest.raises(UserError, match=r"trained on: 'team', 'bill'.*`model.kind: decoder`"):
        model.system_one(state("error"), {"team": asked | {"instructions": "Who?"}})


def test_the_guard_is_part_of_the_rule_everywhere(frozen, tmp_path, monkeypatch):
    records = [state("17 invoice invoice invoice"), state(f"{ODD} invoice invoice invoice {ODD}")]
    usual, odd = (answers["team"] for answers in load(frozen.model).predict(records))
    (rule,) = Thresholds.read(frozen.eval / "thresholds.json").questions["team"].rules
    assert odd.probability > rule.threshold
    assert (usual.clears, usual.unfamiliar, odd.clears, odd.unfamiliar) == (True, False, False, True)
    frozen.predict(write_csv(tmp_path / "in.csv", records), tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [(row["team_clears"], row["team_unfamiliar"]) for row in rows] == [("true", "false"), ("false", "true")]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(frozen))
    served = mlflow.pyfunc.load_model("models:/deciderflow@champion").predict(records)
    assert [row["answers"]["team"]["clears"] for row in served] == [True, False]

    model = load(frozen.root)
    cleared = [
        answers["team"].clears for answers in model.predict([record.state for record in open_split(frozen, "test")])
    ]
    assert rule.cleared == sum(cleared) < len(cleared)


def test_new_rows_alone_are_embedded_and_none_rows_teach_the_guard(own, caplog):
    caplog.set_level(logging.INFO)
    out_of_scope = [labelled(1)[0] | {"text": f"{n} {ODD}", "team": "(None) "} for n in range(50)]
    write_csv(own.root / "data/more.csv", out_of_scope)
    change_params(own, evaluate={"baseline_records": 0})
    run_stages(own)
    new = sum(record.source.endswith("more.csv") for record in learnt_records(own))
    assert f"Embedded {new} new texts." in caplog.text
    (answers,) = load(own.model).predict([state(f"51 {ODD}")])
    assert list(answers["team"].probabilities) == ["billing", "shipping", "technical"]
    assert (answers["team"].unfamiliar, answers["bill"].unfamiliar) == (True, False)
    unknown = Evidence.read(own.eval / "evidence.json").fragility.unknown
    assert (unknown.decisions, unknown.cleared.value) == (50 - new, 0)


def test_flipped_training_labels_head_the_suspects(own):
    flipped = {record.line for record in open_split(own, "train")[:60:10]}
    rows = labelled(400)
    for line in flipped:
        rows[line - 2]["bill"] = not rows[line - 2]["bill"]
    write_csv(own.root / "data/rows.csv", rows)
    change_params(own, evaluate={"baseline_records": 0})
    run_stages(own, last="evaluate")
    suspects = sheet_rows(own.eval / "suspect_labels.csv")[:6]
    assert {(row["source"], int(row["line"])) for row in suspects} == {("data/rows.csv", line) for line in flipped}
    assert 'answered <b class="bad">yes</b>' in (own.eval / "report.html").read_text()


def test_no_test_state_gets_in_through_the_pool(own):
    tested = [record.state | {"text": f" {record.state['text'].upper()}"} for record in open_split(own, "test")]
    fresh = [state(row["text"]) for row in messages(60, start=9000)]
    write_csv(own.root / "pool.csv", [*tested, *fresh, *fresh, {"text": "", "plan": ""}])
    change_params(own, data={"unlabelled": "pool.csv"})
    run_stages(own, last="train")
    assert [record.state for record in open_unlabelled(own)] == fresh
    assert "pool" in Heads.read(own.train / "fitted").heads["team"].mixture


def test_few_rows_get_a_warning_first_and_estimates_after(tmp_path, encoder_base):
    workspace = make(tmp_path, encoder_base, 40, evaluate={"target_error": 0.05})
    checkup = workspace.doctor()
    assert any("too small to certify" in finding["message"] for finding in checkup.findings)
    assert "With `model.kind: decoder`" in checkup.stages["check_gpu"][0]
    run_stages(workspace, last="evaluate")
    trades = Evidence.read(workspace.eval / "evidence.json").trades["team"]
    assert [trade.coverage for trade in trades] == [0.25, 0.5, 0.75, 1]
    assert "NOT certified" in (workspace.eval / "summary.txt").read_text()
    assert "Estimates, not certified" in (workspace.eval / "report.html").read_text()


def test_full_tuning_resumes_exactly_and_draws_its_curves(tmp_path, encoder_base):
    settings = {"model": {"method": "full"}, "train": {"epochs": 2, "lr": 5e-4}}
    whole, broken = (make(tmp_path / name, encoder_base, 150, **settings) for name in ("whole", "broken"))
    run_stages(whole, last="calibrate")
    run_stages(broken, last="check_gpu")
    assert train_until_signal(broken, signal.SIGKILL, "step", 9) == -signal.SIGKILL
    run_stages(broken, first="train", last="calibrate")
    for name in ("model.safetensors", "heads.safetensors"):
        assert (broken.model / name).read_bytes() == (whole.model / name).read_bytes()
    assert (whole.model / "model.safetensors").read_bytes() != (encoder_base / "model.safetensors").read_bytes()
    validations = Validations.read(whole.train / "validations.json").validations
    assert validations[-1].loss < validations[0].loss
    run = TrainingRun.of(whole.train)
    assert len(connect(whole).get_metric_history(run.mlflow_run, "lr/weights")) == run.steps
    assert load(whole.model).predict([state("3 parcel parcel parcel")])[0]["team"].answer == "shipping"


def test_either_kind_challenges_the_other_and_a_decoder_has_the_guard_and_the_baseline(released, encoder_base):
    change_params(released, calibrate={"encoder": str(encoder_base)}, evaluate={"baseline_records": 1000})
    run_stages(released, last="validate_params")
    run_stages(released, first="calibrate", last="evaluate")
    assert Evidence.read(released.eval / "evidence.json").questions["team"].baselines["encoder"].accuracy.value == 1
    assert "model: {kind: encoder}" in " ".join((released.eval / "summary.txt").read_text().split())
    run_stages(released, first="register")
    usual, odd = load(released.root).predict([f"1017 {' '.join([WORDS['billing']] * 3)}", ODD])
    assert (usual["team"].clears, odd["team"].clears, odd["team"].unfamiliar) == (True, False, True)

    params = YAML().load(released.params_file)
    YAML().dump({"data": params["data"], "model": {"base": str(encoder_base)}}, released.params_file)
    run_stages(released)
    assert ModelFolder(released.root / "releases/v4").kind == "encoder"
    assert Workspace(released.root).compare("v4", "v1").comparison.questions["team"].all.gain.high < 0


def test_questions_that_differ_by_record_are_refused_with_the_remedy(tmp_path, encoder_base):
    records = [
        {"state": f"t {n}", "questions": {"q": {"type": "noul", "instructions": f"{n}?", "label": n % 2}}}
        for n in range(40)
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, records)))
    with pytest.raises(UserError, match="--kind decoder"):
        Workspace.create(tmp_path / "new", tmp_path / "rows.jsonl", kind="encoder")
    YAML().dump({"data": {"train": "rows.jsonl"}, "model": {"base": str(encoder_base)}}, tmp_path / "params.yaml")
    with pytest.raises(UserError, match="Use a decoder"):
        run_stages(Workspace(tmp_path), last="check_gpu")


@pytest.mark.parametrize(
    ("overrides", "level", "told"),
    [
        ({"model.method": "lora"}, "error", "`frozen` or `full`"),
        ({"model.kind": "decoder", "model.method": "frozen", "calibrate.encoder": None}, "error", "only an encoder"),
        ({"train.lr": 1e-3}, "warning", "no effect while `model.method` is `frozen`"),
        ({"data.questions.again": QUESTIONS["bill"] | {"column": "bill"}}, "error", "ask the same thing"),
        ({"data.unlabelled": "absent.csv"}, "error", "no file matches"),
    ],
)
def test_settings_that_do_not_suit_it(frozen, overrides, level, told):
    assert any(
        finding["level"] == level and told in finding["message"] for finding in frozen.doctor(overrides).findings
    )


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["frozen", "full"])
def test_a_model_from_a_gpu_answers_alike_on_the_cpu(tmp_path, encoder_base, method):
    run_stages(make(tmp_path, encoder_base, model={"method": method}, hardware={"device": "cuda"}))
    there, here = (
        load(tmp_path, device=device).predict([state("invoice parcel")])[0]["team"] for device in ("cuda", "cpu")
    )
    assert there.probabilities == pytest.approx(here.probabilities, abs=1e-3)
