"""Put a model to the test set, and certify its thresholds. A converted model takes the same test."""

from collections.abc import Sequence
from typing import NamedTuple

from deciderflow.core.artifacts.calibration import LOGITS_FILE, read_logits
from deciderflow.core.artifacts.thresholds import Thresholds
from deciderflow.core.data.record_files import learnt_records, open_split
from deciderflow.core.data.records import UNKNOWN, fixed_questions
from deciderflow.core.params.evidence import EvaluateParams
from deciderflow.core.progress import with_progress
from deciderflow.core.statistics.probabilities import Logits
from deciderflow.core.workspace import Workspace
from deciderflow.models.scorer import Scorer
from deciderflow.stages.evaluate.assessment import Assessment, Scored
from deciderflow.stages.evaluate.outcomes import Case, cases_of


class Tested(NamedTuple):
    test: Scored
    held_out: Scored
    assessment: Assessment
    thresholds: Thresholds


def take_test(
    workspace: Workspace, scorer: Scorer, params: EvaluateParams, floor: float | None, *, unguarded_too: bool
) -> Tested:
    """`floor` is the guard's."""
    cases = cases_of(open_split(workspace, "test"))
    requests = ((case.record.state, case.decision.question) for case in cases)
    logits = list(with_progress(scorer.logits(requests), len(cases), "Scoring the test set"))
    familiar = scorer.familiar([(each.record.state, each.decision.id) for each in cases], floor)
    test = _scored(scorer, cases, logits, familiar)
    held_out, overlaps = _held_out(workspace, scorer, guarded=floor is not None)
    trained = learnt_records(workspace) if overlaps else open_split(workspace, "train")
    assessment = Assessment(trained, test, fixed_questions(workspace).questions, params)
    thresholds = assessment.thresholds(
        held_out, scorer.precision, floor, unguarded_too=unguarded_too, overlaps=overlaps
    )
    return Tested(test, held_out, assessment, thresholds)


def _scored(scorer: Scorer, cases: Sequence[Case], logits: Sequence[Logits], familiar: Sequence[bool]) -> Scored:
    questions = {case.decision.question.key: case.decision.question for case in cases}
    temperatures = {key: scorer.temperature(question) for key, question in questions.items()}
    return Scored(cases, logits, [temperatures[case.decision.question.key] for case in cases], familiar)


def _held_out(workspace: Workspace, scorer: Scorer, *, guarded: bool) -> tuple[Scored, bool]:
    """The decisions that the model was calibrated on, and whether the training set's are among them."""
    logits, cases = read_logits(workspace.calibration / LOGITS_FILE), cases_of(open_split(workspace, "validation"))
    if overlaps := len(logits) > len(cases):
        cases = cases_of(learnt_records(workspace))
    # The guard knows these rows, so it cannot be tried on them. They only choose the threshold to test first.
    return _scored(scorer, cases, logits, [not guarded or case.decision.answer != UNKNOWN for case in cases]), overlaps
