"""Two models, A and B, on the same decisions."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import NamedTuple

from deciderflow.core.files import Frozen
from deciderflow.stats.bootstrap import Estimate, paired_difference

MOST_QUESTIONS = 100
MOST_CLASSES = 255


class Pair(NamedTuple):
    """One decision, and how each model answered it."""

    question: str
    group: str
    label: str
    a: str
    b: str
    shared: bool  # both models have the label among their options


class Difference(Frozen):
    decisions: int
    a: float
    b: float
    gain: Estimate  # B's accuracy less A's

    @classmethod
    def of(cls, pairs: Sequence[Pair]) -> "Difference":
        a, b = [each.a == each.label for each in pairs], [each.b == each.label for each in pairs]
        gain = paired_difference(b, a, [each.group for each in pairs])
        return cls(decisions=len(pairs), a=sum(a) / len(a), b=sum(b) / len(b), gain=gain)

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

    @classmethod
    def of(cls, pairs: Sequence[Pair]) -> "QuestionComparison":
        labelled = Counter(each.label for each in pairs)
        a, b = (
            Counter(each.a for each in pairs if each.a == each.label),
            Counter(each.b for each in pairs if each.b == each.label),
        )
        shared = [each for each in pairs if each.shared]
        common = {each.label for each in shared}
        classes = [
            ClassChange(name=name, labelled=count, a=a[name] / count, b=b[name] / count, shared=name in common)
            for name, count in labelled.most_common(MOST_CLASSES)
        ]
        return cls(
            all=Difference.of(pairs),
            shared=Difference.of(shared) if 0 < len(shared) < len(pairs) else None,
            classes=sorted(classes, key=lambda each: (each.b - each.a, each.name)),
        )


class Comparison(Frozen):
    questions: dict[str, QuestionComparison]  # the most asked ones, where there are very many
    pooled: Difference | None  # None: there are fewer than two questions
    notes: list[str]  # on what was left out

    @classmethod
    def of(cls, pairs: Sequence[Pair], notes: list[str]) -> "Comparison":
        asked = defaultdict(list)
        for each in pairs:
            asked[each.question].append(each)
        most = sorted(asked, key=lambda name: -len(asked[name]))[:MOST_QUESTIONS]
        questions = {name: QuestionComparison.of(asked[name]) for name in most}
        return cls(questions=questions, pooled=Difference.of(pairs) if len(asked) > 1 else None, notes=notes)

    def differences(self) -> Iterator[tuple[str, Difference]]:
        for name, question in self.questions.items():
            yield name, question.all
            if question.shared:
                yield f"{name}, shared classes", question.shared
        if self.pooled:
            yield "all questions", self.pooled

    def losses(self) -> Iterator[tuple[str, Difference]]:
        """Where B is significantly less accurate."""
        yield from ((name, each.all) for name, each in self.questions.items() if each.all.is_loss(len(self.questions)))
        if self.pooled and self.pooled.is_loss():
            yield "all questions", self.pooled
