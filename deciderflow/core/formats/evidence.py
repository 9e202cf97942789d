"""What the evaluate stage leaves in out/eval. The thresholds have a module of their own."""

import re
from collections.abc import Iterator
from pathlib import Path
from statistics import NormalDist
from typing import Literal

from pydantic import JsonValue

from deciderflow.core.files import Frozen, StoredFile
from deciderflow.core.questions import QuestionType

METRICS_FILE = "metrics.json"
EVIDENCE_FILE = "evidence.json"
PREDICTIONS_FILE = "predictions.jsonl"
SUMMARY_FILE = "summary.txt"
REPORT_FILE = "report.html"
TEXTLESS_REPORT_FILE = "report_without_text.html"
VERDICT_PLACE = re.compile("<!--verdict-->.*?<!--/verdict-->", re.DOTALL)  # in a report, for the gate to fill

MetricName = Literal["accuracy", "macro_f1", "nll", "brier", "ece", "aurc", "auroc", "mae"]
BaselineName = Literal["untuned", "majority", "tfidf", "encoder"]
BASELINE_TITLES: dict[BaselineName, str] = {
    "untuned": "untuned model",
    "majority": "majority class",
    "tfidf": "TF-IDF",
    "encoder": "frozen encoder",
}


class Estimate(Frozen):
    value: float
    low: float
    high: float

    def percent(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"

    def points(self) -> str:
        return f"{100 * self.value:+.1f} ({100 * self.low:+.1f} to {100 * self.high:+.1f})"


class Difference(Frozen):
    decisions: int
    a: float
    b: float
    gain: Estimate  # B's accuracy less A's

    def is_loss(self, tests: int = 1) -> bool:
        """Among many tests one would fail by chance, so the interval is widened by Bonferroni's rule."""
        widening = NormalDist().inv_cdf(0.025 / tests) / NormalDist().inv_cdf(0.025)
        return self.gain.value + (self.gain.high - self.gain.value) * widening < 0

    def describe(self) -> str:
        return f"{self.a:.1%} to {self.b:.1%}, {self.gain.points()} points on {self.decisions:,} decisions"


class ClassChange(Frozen):
    name: str
    labelled: int
    a: float  # recall
    b: float
    shared: bool


class QuestionComparison(Frozen):
    all: Difference
    shared: Difference | None  # on the classes that both have; None where that is all of them, or none
    classes: list[ClassChange]  # the greatest fall first


class Comparison(Frozen):
    questions: dict[str, QuestionComparison]  # the most asked ones, where there are very many
    pooled: Difference | None  # None: there are fewer than two questions
    notes: list[str]  # on what was left out

    def differences(self) -> Iterator[tuple[str, Difference]]:
        for name, question in self.questions.items():
            yield name, question.all
            if question.shared:
                yield f"{name}, shared classes", question.shared
        if self.pooled:
            yield "all questions", self.pooled

    def losses(self) -> Iterator[tuple[str, Difference]]:
        """Where B is significantly less accurate."""
        for name, question in self.questions.items():
            if question.all.is_loss(len(self.questions)):
                yield name, question.all
        if self.pooled and self.pooled.is_loss():
            yield "all questions", self.pooled


class QuestionMetrics(Frozen):
    """After calibration. Unknown cases count as wrong, and are left out of NLL, Brier and `min_recall`."""

    n: int
    accuracy: float
    macro_f1: float
    nll: float | None  # None, here and below: every test decision is an unknown case
    brier: float | None
    ece: float
    min_recall: float | None  # over the classes that the test set holds
    coverage: float  # the share that clears a certified threshold


class Metrics(StoredFile):
    """metrics.json: every question that the test set asks."""

    questions: dict[str, QuestionMetrics]


class Prediction(Frozen):
    """A line of predictions.jsonl, in the order of the test set's decisions."""

    state: JsonValue
    question: str
    label: str
    probabilities: dict[str, float]
    group: str

    @property
    def answer(self) -> str:
        return max(self.probabilities, key=self.probabilities.__getitem__)


def read_predictions(path: Path) -> Iterator[Prediction]:
    with path.open("rb") as lines:
        yield from map(Prediction.model_validate_json, lines)


class ClassResult(Frozen):
    name: str
    labelled: int
    answered: int
    precision: float | None  # None: never answered
    recall: float | None  # None: never the label


class Baseline(Frozen):
    accuracy: Estimate
    macro_f1: Estimate
    accuracy_gain: Estimate  # the model's less the baseline's, paired
    macro_f1_gain: Estimate


class Result(Frozen):
    """Of one question, or of all of them pooled."""

    type: QuestionType | Literal["mixed"]
    n: int
    groups: int
    unknown: int
    calibrated: dict[MetricName, Estimate]
    uncalibrated: dict[MetricName, Estimate]
    baselines: dict[BaselineName, Baseline]
    classes: list[ClassResult]  # worst recall first


class Reordering(Frozen):
    decisions: int
    changed: Estimate


class OtherLayout(Frozen):
    decisions: int
    accuracy: Estimate
    own_accuracy: float  # on the same decisions


class UnknownCases(Frozen):
    decisions: int
    cleared: Estimate


class Fragility(Frozen):
    """None: the trial had no decisions."""

    reordering: Reordering | None
    other_layout: OtherLayout | None
    unknown: UnknownCases | None


class Retention(Frozen):
    """Accuracy on `data.retention`."""

    decisions: int
    base: float
    tuned: float
    gain: Estimate  # paired; below 0 is what was forgotten

    def describe(self) -> str:
        return (
            f"On {self.decisions:,} decisions of other questions, accuracy went from {self.base:.1%} before tuning to "
            f"{self.tuned:.1%} after: {self.gain.points()} points."
        )


class Trade(Frozen):
    """An estimate, not a certificate: the error among the most confident share of the answers."""

    coverage: float
    min_probability: float
    error: Estimate


class Evidence(StoredFile):
    """evidence.json. Its class names come from the records where a question's options differ by record."""

    format: int = 2
    questions: dict[str, Result]  # the most asked ones, where there are very many
    pooled: Result | None  # None: there is one question
    fragility: Fragility
    tfidf_records: int
    losses: list[str]  # to a cheap baseline, with what to try: to be shown before anything else
    warnings: list[str]
    trades: dict[str, list[Trade]] = {}  # noqa: RUF012 - of the questions with no certificate
    taught: bool = False  # the encoder among the baselines was its teacher
    retention: Retention | None = None

    @property
    def baseline_titles(self) -> dict[BaselineName, str]:
        """An encoder is not its own baseline."""
        tried = any("encoder" in result.baselines for result in self.questions.values())
        titles = {name: title for name, title in BASELINE_TITLES.items() if name != "encoder" or tried}
        return titles | {"encoder": "its teacher"} if tried and self.taught else titles
