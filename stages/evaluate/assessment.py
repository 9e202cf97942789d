"""From scored decisions to metrics, thresholds and results. No model runs here."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from deciderflow.core.artifacts.evidence import BaselineName, Metrics, Result
from deciderflow.core.artifacts.thresholds import Thresholds
from deciderflow.core.data.questions import Question
from deciderflow.core.data.records import Record
from deciderflow.core.params.evidence import EvaluateParams
from deciderflow.core.statistics.probabilities import Logits, Probabilities, probabilities
from deciderflow.stages.evaluate.automation import question_thresholds
from deciderflow.stages.evaluate.baselines import count_labels, majority_answers, tfidf_answers
from deciderflow.stages.evaluate.outcomes import Case, Flags, Indices, Names, Outcomes, by_question
from deciderflow.stages.evaluate.results import question_metrics, result_of

# Every question gets metrics and thresholds. Intervals and baselines take too long for thousands.
MOST_DETAILED = 100
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scored:
    """Decisions that the model did not learn, as it read them."""

    cases: Sequence[Case]
    logits: Sequence[Logits]
    temperatures: Sequence[float]
    familiar: Sequence[bool] | None = None  # whether each passes the guard

    @cached_property
    def probabilities(self) -> list[Probabilities]:
        return list(map(probabilities, self.logits, self.temperatures))

    @cached_property
    def outcomes(self) -> Outcomes:
        return Outcomes.of(self.cases, self.probabilities)

    @cached_property
    def uncalibrated(self) -> Outcomes:
        return Outcomes.of(self.cases, map(probabilities, self.logits))

    @cached_property
    def questions(self) -> dict[str, Indices]:
        return by_question(self.cases)

    @cached_property
    def guarded(self) -> Outcomes:
        """With no confidence where the guard holds an answer back."""
        passes = True if self.familiar is None else np.array(self.familiar, bool)
        return replace(self.outcomes, confidence=self.outcomes.confidence * passes)

    def of(self, question: str, *, guarded: bool = False) -> Outcomes:
        return (self.guarded if guarded else self.outcomes)[self.questions.get(question, np.array([], dtype=int))]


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
    ) -> Thresholds:
        """`floor` is the guard's. `overlaps` says that the held-out decisions are among the training set's."""
        questions = {}
        for name in self._questions:
            test, trained = self._test.of(name, guarded=True), self._trained[name]
            found = question_thresholds(
                self._fixed.get(name),
                held_out.of(name, guarded=True),
                test,
                trained,
                self._params.target(name),
                self._test.of(name) if unguarded_too else None,
            )
            questions[name] = (
                found.model_copy(update={"labelled_rows": trained.total() + len(test)}) if overlaps else found
            )
        return Thresholds(precision=precision, min_familiarity=floor, questions=questions)

    def cleared(self, thresholds: Thresholds) -> Flags:
        pairs = zip(self._test.cases, self._test.probabilities, strict=True)
        clears = np.array([thresholds.clears(case.decision.id, case.decision.question, each) for case, each in pairs])
        return np.asarray(clears & (self._test.guarded.confidence > 0))

    def metrics(self, thresholds: Thresholds) -> Metrics:
        found = thresholds.questions.items()
        return Metrics(questions={name: question_metrics(self._test.of(name), each.coverage) for name, each in found})

    def results(self, untuned: Names, encoder: Names | None = None) -> tuple[dict[str, Result], Result | None]:
        """Of the most asked questions, and of all pooled if there are several."""
        test, questions = self._test, self._questions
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
            answers = {name: each[rows] for name, each in baselines.items()}
            return result_of(test.outcomes[rows], test.uncalibrated[rows], answers)

        pooled = result(np.arange(len(test.cases))).model_copy(update={"classes": []}) if len(questions) > 1 else None
        return {name: result(rows) for name, rows in detailed.items()}, pooled

    def _tfidf(self, questions: Mapping[str, Indices]) -> Names:
        logger.info("Fitting the baselines and finding the intervals")
        return tfidf_answers(self.baseline_records() if questions else [], self._test.cases, questions)

    def baseline_records(self) -> list[Record]:
        drawn = np.random.default_rng(0).permutation(len(self._train))[: self.tfidf_records]
        return [self._train[int(index)] for index in np.sort(drawn)]
