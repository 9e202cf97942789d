"""thresholds.json: which of a model's answers may be acted on without a person."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from deciderflow.core.files import Frozen, StoredFile, text_hash
from deciderflow.core.questions import Question
from deciderflow.core.text import counted

THRESHOLDS_FILE = "thresholds.json"
SERVED_DECIMALS = 4
PROMISE = (
    "With the stated confidence, at most the target share of the answers that clear a threshold are wrong. This holds "
    "for this model, for each question by itself, asked with the same words, option order and layout, on traffic like "
    "the test set. It is an average over those answers, not a bound for each class. The share covered is an estimate. "
    "A score's answer is its most probable level."
)

AUDITED_PROMISE = PROMISE.replace(
    "like the test set.", "like that of the audit that the rule names, or like the test set if it names none."
)

# A noul's yes and no are certified apart. "any" is whatever a choice or a score answers.
Side = Literal["any", "true", "false"]
RuleKey = tuple[str, Side]  # with the question's id
SIDE_NAMES: dict[Side, str] = {"any": "", "true": "Yes: ", "false": "No: "}

# Strictest first, and closer together near 1, where a good model's answers crowd.
CANDIDATES = np.unique(np.round(1 / (1 + np.exp(-np.linspace(-6, 9.2, 305))), SERVED_DECIMALS))[::-1]


def rounded_up(rows: float) -> int:
    """To two significant figures."""
    unit: int = 10 ** max(0, int(math.log10(rows)) - 1)
    return math.ceil(rows / unit) * unit


def discounted(probability: float, discount: float) -> float:
    """A served probability, with its odds divided. One that was rounded to 1 counts as the least that would be."""
    odds = probability / max(1 - probability, 10**-SERVED_DECIMALS / 2) / discount
    return round(odds / (1 + odds), SERVED_DECIMALS)


class Rule(Frozen):
    """An answer of decider-ai clears it when `answer[field] <comparison> threshold`, after any discount."""

    answer: Side
    field: Literal["x_p_max", "noul"]
    comparison: Literal[">=", "<="]
    threshold: float | None  # None: nothing is certified
    max_error: float  # below the target where one constant answer would come near the target
    coverage: float  # of all the question's test decisions
    cleared: int  # test decisions, one for each group, that clear the threshold
    errors: int  # among those
    missed: float | None  # a noul's: the share of the opposite label that this rule answers wrongly
    least_rows: int  # test rows that a flawless model would need
    rows_needed: int | None  # test rows that would do, if nothing is certified; None: no number is in sight
    withheld: bool = False  # it met the target, but did little better than one constant answer
    audit: int | None = None  # the audit that certified or withdrew it, whose traffic and labels its figures then count
    # Live checks withdrew it, and `audit` is the first that may certify it again.
    by_checks: bool = Field(False, exclude_if=lambda by_checks: not by_checks)
    discounts: dict[str, float] = {}  # noqa: RUF012 - an audit's, by option: what its odds are divided by

    @property
    def least_probability(self) -> float | None:
        """Of an answer that clears."""
        if self.threshold is None or self.comparison == ">=":
            return self.threshold
        return round(1 - self.threshold, SERVED_DECIMALS)

    def at(self, probability: float | None, **figures: Any) -> "Rule":
        """With this least probability."""
        flipped = probability is not None and self.comparison == "<="
        threshold = round(1 - (probability or 0), SERVED_DECIMALS) if flipped else probability
        return self.model_copy(update={"threshold": threshold, "by_checks": False, **figures})

    def switched_off(self, audit: int | None, *, by_checks: bool = False) -> "Rule":
        figures: dict[str, Any] = {"coverage": 0.0, "cleared": 0, "errors": 0, "missed": None, "discounts": {}}
        return self.at(None, audit=audit, by_checks=by_checks, **figures)

    def clears(self, options: Sequence[str], probabilities: Sequence[float] | NDArray[np.float64]) -> bool:
        if self.threshold is None:
            return False
        served = round(float(probabilities[1] if self.field == "noul" else np.max(probabilities)), SERVED_DECIMALS)
        if self.discounts:
            served = discounted(served, self.discounts.get(options[int(np.argmax(probabilities))], 1))
        return served >= self.threshold if self.comparison == ">=" else served <= self.threshold


class QuestionThresholds(Frozen):
    asked: Question | None  # None: it differs from record to record
    target_error: float
    confidence: float  # that all its rules hold together
    test_rows: int  # one for each group
    labelled_rows: int  # in all three splits
    rules: list[Rule]

    @property
    def coverage(self) -> float:
        return min(1.0, sum(rule.coverage for rule in self.rules))

    def describe(self) -> list[str]:
        """A sentence for each rule."""
        return [SIDE_NAMES[rule.answer] + self.describe_rule(rule) for rule in self.rules]

    def describe_rule(self, rule: Rule) -> str:
        error = f"{100 * rule.max_error:.3g}% error"
        if rule.max_error < self.target_error:
            error += " (half that of a constant answer)"
        if rule.by_checks:
            return f"Nothing is certified at {error}, after the live checks found too many errors."
        if rule.threshold is None and rule.audit:
            return f"Nothing is certified at {error}, after audit {rule.audit}."
        if rule.threshold is None:
            return f"Nothing is certified at {error}. {self._remedy(rule)}"
        opposite = "no" if rule.answer == "true" else "yes"
        missed = "" if rule.missed is None else f" Of the real {opposite} cases, {rule.missed:.1%} get this answer."
        audited = f" The audit found {counted(rule.errors, 'error')} in {rule.cleared:,} labels." * bool(rule.audit)
        stricter = (
            f" The threshold is higher for {counted(len(rule.discounts), 'option')} that unfamiliar messages end up in."
            * bool(rule.discounts)
        )
        basis = f"In audit {rule.audit}" if rule.audit else "On the test set"
        return (
            f"{basis}, {rule.coverage:.1%} of decisions cleared ({rule.field} {rule.comparison} {rule.threshold:g}): "
            f"at most {error}, with {100 * self.confidence:g}% confidence.{missed}{audited}{stricter}"
        )

    def _remedy(self, rule: Rule) -> str:
        if rule.withheld:
            return "On the test set the model does little better than one constant answer. Label more rare cases."
        if rule.rows_needed is None and self.test_rows < rule.least_rows:
            return f"There are {self.test_rows:,} test rows; a flawless model would need {self._rows(rule.least_rows)}."
        if rule.rows_needed is None:
            return "The model errs too often for more test rows to help."
        if rule.rows_needed <= self.test_rows:
            return "The test rows may be enough, but it takes more validation rows to find the threshold to try."
        return f"There are {self.test_rows:,} test rows; it would take about {self._rows(rule.rows_needed)}."

    def _rows(self, test_rows: int) -> str:
        in_all = rounded_up(test_rows * self.labelled_rows / self.test_rows)
        return f"{test_rows:,} test rows, or {in_all:,} labelled rows in all"


class Thresholds(StoredFile):
    format: int = 2
    promise: str = PROMISE
    min_familiarity: float | None = None  # the guard's part of every rule; None: there is no guard
    precision: str  # that the test set was scored in
    questions: dict[str, QuestionThresholds]

    @property
    def hash(self) -> str:
        """Of the file."""
        return text_hash(self.to_json())

    @property
    def rules(self) -> dict[RuleKey, Rule]:
        return {(name, rule.answer): rule for name, question in self.questions.items() for rule in question.rules}

    def with_rules(self, rules: Mapping[RuleKey, Rule]) -> "Thresholds":
        questions = {
            name: question.model_copy(
                update={"rules": [rules.get((name, rule.answer), rule) for rule in question.rules]}
            )
            for name, question in self.questions.items()
        }
        audited = any(rule.audit for rule in rules.values())
        return self.model_copy(update={"questions": questions, "promise": AUDITED_PROMISE if audited else self.promise})

    def clears(
        self, question_id: str, question: Question, probabilities: Sequence[float] | NDArray[np.float64]
    ) -> bool:
        """`probabilities` follow `question.names`. A question that was not certified as it is asked never clears."""
        found = self.questions.get(question_id)
        if found is None or (found.asked is not None and found.asked.key != question.key):
            return False
        field = "noul" if question.type == "noul" else "x_p_max"
        return any(rule.clears(question.names, probabilities) for rule in found.rules if rule.field == field)

    @cached_property
    def _ids(self) -> dict[str, str]:
        return {question.asked.key: name for name, question in self.questions.items() if question.asked}

    def id_of(self, asked_as: str, question: Question) -> str:
        """The model never reads an id, so a certified question is the same under any other."""
        own = self.questions.get(asked_as)
        return (
            asked_as if own and own.asked and own.asked.key == question.key else self._ids.get(question.key, asked_as)
        )

    def describe(self, most: int = 6) -> list[str]:
        """A sentence for each rule of the questions that are automated most."""
        by_coverage = sorted(self.questions.items(), key=lambda pair: -pair[1].coverage)
        return [f"{name}: {sentence}" for name, question in by_coverage[:most] for sentence in question.describe()]

    def describe_guard(self) -> str:
        if self.min_familiarity is None:
            return ""
        return (
            "deciderflow clears an answer only if its state is also like the training data: its familiarity must be "
            f"{self.min_familiarity:g} or more."
        )
