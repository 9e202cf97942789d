"""A teacher, and the records of other questions."""

import csv
import json

import numpy as np
import pytest

from deciderflow.core.errors import UserError
from deciderflow.core.formats.evidence import EVIDENCE_FILE, Evidence
from deciderflow.core.formats.versions import Release, release_file
from deciderflow.core.questions import Question
from deciderflow.data.record_files import open_split
from deciderflow.models.decoder.scoring import DecoderScorer
from deciderflow.models.decoder.training.lessons import training_records
from deciderflow.models.folder import ModelFolder
from deciderflow.training.job import Job
from support import CHECKOUT
from support.workspaces import change_params, run_stages, sample_workspace

QUICK = {"train": {"max_records": 16, "batch_size": 8}, "evaluate": {"fragility_decisions": 0}}


def test_the_teacher_labels_the_pool_and_no_test_state(tmp_path, tiny_base, encoder_base):
    workspace = sample_workspace(tmp_path, tiny_base, calibrate={"encoder": str(encoder_base)}, **QUICK)
    run_stages(workspace, last="prepare_data")
    tested = {record.state for record in open_split(workspace, "test")}
    with (CHECKOUT / "data" / "traffic.csv").open(newline="", encoding="utf-8") as stream:
        pool = [row["text"] for row in csv.DictReader(stream)][:30]
    with (tmp_path / "pool.csv").open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([text] for text in ["text", *pool, *tested])
    change_params(workspace, train={"teacher": "encoder"}, data={"unlabelled": "pool.csv"})
    run_stages(workspace, last="evaluate")

    setup = Job(workspace).setup
    lessons = {record.state: record.decisions for record in training_records(setup, "cpu")}
    assert set(lessons) == {*pool, *(record.state for record in setup.records)} and tested.isdisjoint(lessons)
    for record in setup.records:
        for given, taught in zip(record.decisions, lessons[record.state], strict=True):
            assert 0.5 <= np.dot(taught.target, given.one_hot) < 1 and sum(taught.target) == pytest.approx(1)
    assert len({lessons[state][0].label for state in pool}) > 1
    assert "its teacher" in (workspace.eval / "report.html").read_text()


def test_a_teacher_needs_an_encoder(tmp_path, tiny_base):
    with pytest.raises(UserError, match=r"the teacher is `calibrate\.encoder`"):
        run_stages(sample_workspace(tmp_path, tiny_base, train={"teacher": "encoder"}), last="validate_params")


def other_questions(path, numbers, labels):
    question = {"type": "choice", "instructions": "Which colour?", "criteria": {"red": None, "blue": None}}
    records = (
        {"state": f"Item {number}", "questions": {"colour": question | {"label": label}}}
        for number, label in zip(numbers, labels, strict=False)
    )
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path.name


def test_forgetting_is_measured_and_gated_and_replay_trains(tmp_path, tiny_base):
    workspace = sample_workspace(tmp_path, tiny_base, model={"label_rows": "keep"}, **QUICK)
    run_stages(workspace, last="train")
    colour = Question(type="choice", instructions="Which colour?", criteria=["red", "blue"])
    answers = DecoderScorer(ModelFolder(tiny_base), "cpu").logits((f"Item {number}", colour) for number in range(20))
    labels = [colour.names[logits.argmax()] for logits in answers]
    # Replay that contradicts the base makes it forget for certain.
    wrong = ["red" if max(labels, key=labels.count) == "blue" else "blue"] * 400
    change_params(
        workspace,
        data={
            "retention": other_questions(tmp_path / "kept.jsonl", range(20), labels),
            "replay": other_questions(tmp_path / "replay.jsonl", range(400), wrong),
            "validation_share": 0,
        },
        train={"max_records": 64, "lr": 2e-2},
        gate={"max_forgetting": 0.1},
    )
    run_stages(workspace)
    replayed = {
        record.state for record in training_records(Job(workspace).setup, "cpu") if record.state.startswith("Item")
    }
    assert replayed == {f"Item {number}" for number in range(20, 400)}
    kept, release = Evidence.read(workspace.eval / EVIDENCE_FILE).retention, Release.read(release_file(workspace))
    assert (kept.decisions, kept.base) == (20, 1) and kept.tuned <= 0.5
    assert not release.accepted and "gate.max_forgetting" in release.reasons[0]
