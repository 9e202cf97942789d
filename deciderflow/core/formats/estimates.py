"""Figures with their 95% intervals: of one model, and of two, A and B, on the same decisions."""

from collections.abc import Iterator
from statistics import NormalDist

from deciderflow.core.files import Frozen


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
