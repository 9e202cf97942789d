"""report.html, which is one file with no script and nothing to fetch."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from deciderflow.core.formats.calibration import Calibration
from deciderflow.core.formats.evidence import Evidence, MetricName, Metrics
from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.core.formats.training import StepRecord, TrainingRun, ValidationRecord
from deciderflow.core.html import Chart, templates
from deciderflow.core.questions import Question
from deciderflow.evaluation.charts import confidence_charts, learning_charts
from deciderflow.evaluation.importance import Importances
from deciderflow.evaluation.listings import Disagreement, in_turns
from deciderflow.evaluation.options import option_results
from deciderflow.evaluation.outcomes import Scored, worded
from deciderflow.models.interface import Serving
from deciderflow.models.kinds import KINDS

MOST_CHARTED = 12
MOST_IN_MATRIX = 8
MOST_CONFUSIONS = 15
YES_AND_NO = {"true": "yes", "false": "no"}
UNKNOWN_LABEL = "(unknown case)"
METRIC_TITLES: dict[MetricName, str] = {
    "accuracy": "Accuracy",
    "macro_f1": "Macro-F1",
    "nll": "Negative log-likelihood",
    "brier": "Brier score",
    "ece": "Expected calibration error (ECE)",
    "aurc": "Area under risk against coverage",
    "auroc": "AUROC",
    "mae": "Mean absolute error, in levels",
}


@dataclass(frozen=True)
class Confusions:
    asked: Question | None
    counts: Counter[tuple[str, str]]  # by label and answer

    def worded(self, name: str) -> str:
        return YES_AND_NO.get(name, name) if self.asked and self.asked.type == "noul" else worded(self.asked, name)

    @property
    def matrix_names(self) -> list[str]:
        """Empty where a matrix would be too large to read."""
        names = sorted({name for pair in self.counts for name in pair})
        return names if len(names) <= MOST_IN_MATRIX else []

    @property
    def commonest(self) -> list[tuple[str, str, int]]:
        wrong = ((label, answer, count) for (label, answer), count in self.counts.most_common() if label != answer)
        return list(islice(wrong, MOST_CONFUSIONS))

    def labelled(self, name: str) -> int:
        return sum(count for (label, _), count in self.counts.items() if label == name)


@dataclass(frozen=True)
class Report:
    test: Scored
    metrics: Metrics
    evidence: Evidence
    thresholds: Thresholds
    worst: list[Disagreement]
    suspects: list[Disagreement]
    columns: Importances
    calibration: Calibration
    copies: list[str]  # sentences on the rows that are not independent
    serving: Serving
    training: TrainingRun
    steps: list[StepRecord]
    validations: list[ValidationRecord]

    def html(self, *, with_text: bool = True) -> str:
        """Without text it shows no state, and no option of a question that differs by record."""
        page = templates(Path(__file__).parent).get_template("report.html.jinja")
        return page.render(
            report=self,
            evidence=self.evidence,
            thresholds=self.thresholds,
            lineage=self.training.lineage(),
            with_text=with_text,
            baseline_titles=self.evidence.baseline_titles,
            facts=KINDS[self.training.model.kind].describe_training(self.training.lineage()),
            metric_titles=METRIC_TITLES,
            in_turns=in_turns,
            option_results=option_results,
        )

    @property
    def coverage(self) -> float:
        """Of the test decisions of all the questions."""
        return sum(found.n * found.coverage for found in self.metrics.questions.values()) / len(self.test.cases)

    @property
    def only_no(self) -> int:
        """The questions of which nothing but a noul's no is certified."""
        questions = self.thresholds.questions.values()
        return sum([rule.answer for rule in question.rules if rule.coverage] == ["false"] for question in questions)

    @cached_property
    def learning_charts(self) -> list[Chart]:
        return learning_charts(self.steps, self.validations, self.training.best_step)

    @cached_property
    def pooled_charts(self) -> list[Chart]:
        return confidence_charts(self.test.outcomes, self.test.uncalibrated, None)

    @cached_property
    def charts(self) -> dict[str, list[Chart]]:
        test, names = self.test, islice(self.evidence.questions, MOST_CHARTED)
        return {
            name: confidence_charts(
                test.of(name), test.uncalibrated[test.questions[name]], self.thresholds.questions[name]
            )
            for name in names
        }

    def spoken(self, question: str, option: str) -> str:
        rules = self.thresholds.questions[question].rules if question in self.thresholds.questions else []
        return YES_AND_NO.get(option, option) if any(rule.field == "noul" for rule in rules) else option

    def confusions(self, question: str) -> Confusions:
        outcomes = self.test.of(question)
        labels = np.where(outcomes.known, outcomes.label, UNKNOWN_LABEL)
        return Confusions(self.thresholds.questions[question].asked, Counter(zip(labels, outcomes.answer, strict=True)))
