"""All that a decoder trains on: the training set, what a teacher says of it and of unlabelled states, and replay."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from deciderflow.core.errors import UserError
from deciderflow.core.questions import Question
from deciderflow.core.text import counted
from deciderflow.data.record_files import open_model_labelled, open_other_questions, open_unlabelled
from deciderflow.data.records import Decision, Record, fixed_questions, random_subset
from deciderflow.models.baseline import fit_baseline
from deciderflow.models.examples import decision_target
from deciderflow.models.interface import TrainingSetup
from deciderflow.stats.probabilities import Probabilities, probabilities

log = logging.getLogger(__name__)
MOST_UNLABELLED = 100_000
TEACHER_SHARE = 0.5  # of a labelled row's target


def planned_records(setup: TrainingSetup) -> Sequence[Record]:
    """With any label where the teacher's will stand."""
    # An encoder that teaches passes on what it has learnt from a language model's labels.
    pool = _pool(setup) if setup.train.teacher else open_model_labelled(setup.workspace)
    others = [*pool, *open_other_questions(setup.workspace, "replay")]
    return [*setup.records, *others] if others else setup.records


def training_records(setup: TrainingSetup, device: str) -> Sequence[Record]:
    if setup.teacher is None:
        return planned_records(setup)
    workspace, pool, fixed = setup.workspace, _pool(setup), fixed_questions(setup.workspace).questions
    log.info("Fitting the teacher, %s, to %s.", setup.teacher.public_name, counted(len(setup.records), "record"))
    teacher, _, held_out = fit_baseline(
        workspace, setup.teacher, setup.records, open_unlabelled(workspace), setup.model.max_state_tokens, device
    )
    # Of a row that it learnt, a teacher would only repeat the label.
    doubts = map(probabilities, held_out)
    said = teacher.probabilities((record.state, decision.question) for record in pool for decision in record.decisions)
    labelled = [_taught(record, fixed, doubts, TEACHER_SHARE) for record in setup.records]
    unlabelled = [_taught(record, fixed, said, 1) for record in pool]
    log.info("The teacher has labelled %s.", counted(len(pool), "unlabelled state"))
    return [*labelled, *unlabelled, *open_other_questions(workspace, "replay")]


def _pool(setup: TrainingSetup) -> list[Record]:
    states, fixed = open_unlabelled(setup.workspace), fixed_questions(setup.workspace).questions
    if not fixed:
        raise UserError("train.teacher: an encoder learns only fixed questions, and the data has none. Remove the key.")
    asked = [Decision(name, question, question.names[0]) for name, question in fixed.items()]
    return [replace(states[int(index)], decisions=asked) for index in random_subset(len(states), MOST_UNLABELLED, 0)]


def _taught(record: Record, fixed: Mapping[str, Question], answers: Iterator[Probabilities], share: float) -> Record:
    def mixed(decision: Decision) -> Decision:
        target = share * next(answers) + (1 - share) * np.array(decision_target(decision))
        label = decision.question.names[target.argmax()] if share == 1 else decision.label
        return replace(decision, label=label, target=target.tolist())

    return replace(
        record, decisions=[mixed(decision) if decision.id in fixed else decision for decision in record.decisions]
    )
