"""Put a model to the test set: from its scored decisions to metrics, results and certified thresholds."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from deciderflow.core.console import with_progress
from deciderflow.core.formats.calibration import LOGITS_FILE, read_logits
from deciderflow.core.formats.evidence import BaselineName, Metrics, Result
from deciderflow.core.formats.thresholds import (
    Limits,
    Thresholds,
)
from deciderflow.core.params import Params
from deciderflow.core.params.sections import EvaluateParams, QuestionTarget
from deciderflow.core.questions import Question
from deciderflow.core.workspace import Workspace
from deciderflow.data.record_files import learnt_records, open_split
from deciderflow.data.records import UNKNOWN, Record, fixed_questions
from deciderflow.evaluation.baselines import count_labels, majority_answers, tfidf_answers
from deciderflow.evaluation.certification import Labelled
from deciderflow.evaluation.metrics import question_metrics, result_of
from deciderflow.evaluation.options import given_limits
from deciderflow.evaluation.outcomes import Case, Names, Scored, cases_of
from deciderflow.models.scorer import Scorer
from deciderflow.stats.bootstrap import Flags, Indices
from deciderflow.stats.probabilities import Logits

LimitsById = Mapping[str, dict[str, Limits]]

# Every question gets metrics and thresholds. Intervals and baselines take too long for thousands.
MOST_DETAILED = 100
log = logging.getLogger(__name__)


class Assessment:
    def __init__(
        self, train: Sequence[Record], test: Scored, fixed: Mapping[str, Question], params: EvaluateParams
    ) -> None:
        self._train, self._test, self._fixed, self._params = train, test, fixed, params
        self._trained = count_labels(train)
        # In the user's order, where there is one.
        self._questions = {name: test.questions[name] for name in (*fixed, *test.questions) if name in test.questions}
        self.tfidf_records = min(len(train), params.baseline_records)

    def thresholds(
        self,
        held_out: Scored,
        precision: str,
        floor: float | None = None,
        *,
        unguarded_too: bool = False,
        overlaps: bool = False,
        limits: LimitsById | None = None,
    ) -> Thresholds:
        """`floor` is the guard's. `overlaps` says that the held-out decisions are among the training set's."""
        questions = {}
        # One that no test row asks keeps its target and its limits here, for the checks that may certify it.
        for name in dict.fromkeys([*self._fixed, *self._questions]):
            test, trained = self._test.of(name, guarded=True), self._trained.get(name, Counter())
            labels = Labelled(
                held_out.of(name, guarded=True), test, self._test.of(name) if unguarded_too else None, trained
            )
            found = labels.certificate(self._fixed.get(name), *self._params.target(name), (limits or {}).get(name, {}))
            questions[name] = (
                found.model_copy(update={"labelled_rows": trained.total() + len(test)}) if overlaps else found
            )
        return Thresholds(precision=precision, min_familiarity=floor, questions=questions)

    def cleared(self, thresholds: Thresholds) -> Flags:
        pairs = zip(self._test.cases, self._test.probabilities, strict=True)
        clears = np.array(
            [thresholds.clears(case.decision.id, case.decision.question, row) for case, row in pairs], bool
        )
        return np.asarray(clears & (self._test.guarded.confidence > 0))

    def metrics(self, thresholds: Thresholds) -> Metrics:
        coverages = ((name, thresholds.questions[name].coverage) for name in self._questions)
        return Metrics(questions={name: question_metrics(self._test.of(name), share) for name, share in coverages})

    def results(self, untuned: Names, encoder: Names | None = None) -> tuple[dict[str, Result], Result | None]:
        """Of the most asked questions, and of all pooled if there are several."""
        test, questions = self._test, self._questions
        if not questions:
            return {}, None
        most_asked = set(sorted(questions, key=lambda name: -len(questions[name]))[:MOST_DETAILED])
        detailed = {name: rows for name, rows in questions.items() if name in most_asked}
        baselines: dict[BaselineName, Names] = {
            "untuned": untuned,
            "majority": majority_answers(test.cases, self._trained),
            # It reads the state alone, so it is no match for a question that differs by record.
            "tfidf": self._tfidf({name: rows for name, rows in detailed.items() if name in self._fixed}),
        }
        if encoder is not None:
            baselines["encoder"] = encoder

        def result(rows: Indices) -> Result:
            answers = {name: given[rows] for name, given in baselines.items()}
            return result_of(test.outcomes[rows], test.uncalibrated[rows], answers)

        pooled = result(np.arange(len(test.cases))).model_copy(update={"classes": []}) if len(questions) > 1 else None
        return {name: result(rows) for name, rows in detailed.items()}, pooled

    def _tfidf(self, questions: Mapping[str, Indices]) -> Names:
        log.info("Fitting the baselines and finding the intervals")
        return tfidf_answers(self.baseline_records() if questions else [], self._test.cases, questions)

    def baseline_records(self) -> list[Record]:
        drawn = np.random.default_rng(0).permutation(len(self._train))[: self.tfidf_records]
        return [self._train[int(index)] for index in np.sort(drawn)]


class Tested(NamedTuple):
    test: Scored
    held_out: Scored
    assessment: Assessment
    thresholds: Thresholds


def take_test(
    workspace: Workspace, scorer: Scorer, params: EvaluateParams, floor: float | None, *, unguarded_too: bool
) -> Tested:
    """`floor` is the guard's."""
    limits = {}
    if any(own.options for own in params.questions.values()):
        given = Params.read(workspace.resolved_params).model_copy(update={"evaluate": params})
        limits = given_limits(workspace.root, given, fixed_questions(workspace).questions)
    return _take_test(workspace, scorer, params, limits, floor, unguarded_too)


def retake_test(workspace: Workspace, scorer: Scorer, before: Thresholds, *, unguarded_too: bool) -> Tested:
    """For a converted model, at its version's own targets and limits, whatever params.yaml says by now."""
    questions = before.questions.items()
    targets = {
        name: QuestionTarget(target_error=own.target_error, confidence=own.confidence) for name, own in questions
    }
    params, limits = EvaluateParams(questions=targets), {name: own.limits for name, own in questions}
    return _take_test(workspace, scorer, params, limits, before.min_familiarity, unguarded_too)


def _take_test(
    workspace: Workspace,
    scorer: Scorer,
    params: EvaluateParams,
    limits: LimitsById,
    floor: float | None,
    unguarded_too: bool,
) -> Tested:
    cases = cases_of(scorer.schema.settled(open_split(workspace, "test")))
    scored = scorer.logits(case.request for case in cases)
    logits = list(with_progress(scored, len(cases), "Scoring the test set")) if cases else []
    familiar = scorer.familiar([(case.record.state, case.decision.id) for case in cases], floor)
    test = _scored(scorer, cases, logits, familiar)
    held_out, overlaps = _held_out(workspace, scorer, guarded=floor is not None)
    trained = learnt_records(workspace) if overlaps else open_split(workspace, "train")
    assessment = Assessment(trained, test, fixed_questions(workspace).questions, params)
    thresholds = assessment.thresholds(
        held_out, scorer.precision, floor, unguarded_too=unguarded_too, overlaps=overlaps, limits=limits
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
