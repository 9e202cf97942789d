"""thresholds.json: which of a model's answers may be acted on without a person."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from deciderflow.core.files import Frozen, StoredFile, text_hash
from deciderflow.core.questions import Question
from deciderflow.core.text import counted, quoted

THRESHOLDS_FILE = "thresholds.json"
SERVED_DECIMALS = 4
PROMISE = (
    "With the stated confidence, at most the target share of the answers that clear a threshold are wrong. This holds "
    "for this model, for each question by itself, asked with the same words, option order and layout, on traffic like "
    "the test set. It is an average over those answers, and no bound for an option that has no limits of its own. The "
    "share covered is an estimate. A score's answer is its most probable level."
)

AUDITED = "like the test set.", "like that of the audit that the rule names, or like the test set if it names none."

# The answers that one rule is for. A noul's "true" and "false" are certified apart, and so is an option that has a
# target of its own, whose side is OWN and its name. "any" is whatever else a choice or a score answers.
Side = str
OWN = "option:"
RuleKey = tuple[str, Side]  # with the question's id
SIDE_NAMES: dict[Side, str] = {"any": "", "true": "Yes: ", "false": "No: "}

# Strictest first, and closer together near 1, where a good model's answers crowd.
CANDIDATES = np.unique(np.round(1 / (1 + np.exp(-np.linspace(-6, 9.2, 305))), SERVED_DECIMALS))[::-1]


def rounded_up(rows: float) -> int:
    """To two significant figures."""
    unit: int = 10 ** max(0, int(math.log10(rows)) - 1)
    return math.ceil(rows / unit) * unit


def least_rows(max_error: float, risk: float) -> int:
    """How many answers it takes if none is wrong."""
    return math.ceil(math.log(risk) / math.log1p(-max_error))


def option_of(side: Side) -> str | None:
    return None if side == "any" else side.removeprefix(OWN)


def in_100(share: float) -> str:
    return f"{100 * share:.3g} in 100"


def _is_empty(value: object) -> bool:
    """For a field that earlier files lack, whose hashes must stay as they are."""
    return not value


def discounted(probability: float, discount: float) -> float:
    """A served probability, with its odds divided. One that was rounded to 1 counts as the least that would be."""
    odds = probability / max(1 - probability, 10**-SERVED_DECIMALS / 2) / discount
    return round(odds / (1 + odds), SERVED_DECIMALS)


class Limits(Frozen):
    """Of one option."""

    target_error: float | None = None  # among the answers that name it and clear
    max_missed: float | None = None  # of its true messages, the share that clears as something else


class Tally(Frozen):
    """The labelled decisions of one option."""

    cleared: int = 0  # answers that name it and clear
    wrong: int = 0  # among those
    labelled: int = 0  # its true messages
    missed: int = 0  # among those, the ones that clear as something else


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
    by_checks: bool = Field(False, exclude_if=_is_empty)
    discounts: dict[str, float] = {}  # noqa: RUF012 - an audit's, by option: what its odds are divided by
    apart: list[str] = Field([], exclude_if=_is_empty)  # the options that it leaves to rules of their own
    tallies: dict[str, Tally] = Field({}, exclude_if=_is_empty)  # by option, of the labels that it was tested on

    @property
    def option(self) -> str | None:
        return option_of(self.answer)

    def covers(self, option: str) -> bool:
        return option not in self.apart if self.option is None else option == self.option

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
        return self.at(None, audit=audit, by_checks=by_checks, tallies={}, **figures)

    def clears(self, options: Sequence[str], probabilities: Sequence[float] | NDArray[np.float64]) -> bool:
        if self.threshold is None:
            return False
        served = round(float(probabilities[1] if self.field == "noul" else np.max(probabilities)), SERVED_DECIMALS)
        if self.discounts or self.apart or self.answer.startswith(OWN):
            if not self.covers(option := options[int(np.argmax(probabilities))]):
                return False
            served = discounted(served, self.discounts.get(option, 1))
        return served >= self.threshold if self.comparison == ">=" else served <= self.threshold


class QuestionThresholds(Frozen):
    asked: Question | None  # None: it differs from record to record
    target_error: float
    confidence: float  # that all its rules hold together
    test_rows: int  # one for each group
    labelled_rows: int  # in all three splits
    rules: list[Rule]
    limits: dict[str, Limits] = Field({}, exclude_if=_is_empty)  # by the options' names

    @property
    def coverage(self) -> float:
        return min(1.0, sum(rule.coverage for rule in self.rules))

    @property
    def least_probability(self) -> float | None:
        return min(filter(None, (rule.least_probability for rule in self.rules)), default=None)

    @property
    def risk(self) -> float:
        """Each rule's share."""
        return (1 - self.confidence) / len(self.rules)

    def own_target(self, rule: Rule) -> float | None:
        return self.limits[rule.option].target_error if rule.option in self.limits else None

    def max_missed(self, rule: Rule) -> dict[str, float]:
        """The limits that the rule's answers can break."""
        return {name: own.max_missed for name, own in self.limits.items() if own.max_missed and name != rule.option}

    def lacks(self, limits: Mapping[str, Limits]) -> list[str]:
        """The options for which these `limits` are stricter than its own."""

        def is_stricter(name: str, new: Limits) -> bool:
            old, is_answered = self.limits.get(name, Limits()), self.asked and name in self.asked.names
            errs_less = is_answered and (new.target_error or 1) < (old.target_error or 1)
            return bool(errs_less) or (new.max_missed or 1) < (old.max_missed or 1)

        return [name for name, new in limits.items() if is_stricter(name, new)]

    def held_to(self, newer: Self) -> Self:
        """With no threshold, at the target and the limits of another model."""
        targets = {name: own.target_error for name, own in newer.limits.items() if own.target_error}
        old = {rule.answer: rule for rule in self.rules}
        names = self.asked.names if self.asked and self.asked.type != "noul" else []
        apart, rules = [name for name in targets if name in names], []
        for side in ["any", *(OWN + name for name in apart)] if names else old:
            rule = old.get(side, self.rules[0])
            error = min(rule.max_error, newer.target_error, targets.get(option_of(side) or "", 1))
            changes = {"answer": side, "max_error": error, "apart": apart if side == "any" else []}
            rules.append(rule.switched_off(rule.audit, by_checks=rule.by_checks).model_copy(update=changes))
        target = {"target_error": newer.target_error, "confidence": newer.confidence, "limits": newer.limits}
        return self.model_copy(update=target | {"rules": rules})

    def worded(self, option: str) -> str:
        if self.asked and self.asked.type != "noul":
            return self.asked.label_of(option)
        return {"true": "yes", "false": "no"}.get(option, option)

    def side_name(self, side: Side) -> str:
        """What a sentence on that rule begins with."""
        if side.startswith(OWN):
            return f"The answer {quoted(self.worded(side.removeprefix(OWN)))}: "
        return "Other answers: " if any(rule.apart for rule in self.rules) else SIDE_NAMES[side]

    def describe(self, *, exact: bool = False) -> list[str]:
        """A sentence for each rule, and for each limit on what is missed. `exact` adds the thresholds."""
        rules = [self.side_name(rule.answer) + self.describe_rule(rule, exact=exact) for rule in self.rules]
        return [*rules, *(self.describe_missed(name) for name, own in self.limits.items() if own.max_missed)]

    def describe_rule(self, rule: Rule, *, exact: bool = False) -> str:
        is_halved = rule.max_error < min(self.target_error, self.own_target(rule) or 1)
        error = f"{100 * rule.max_error:.3g}% error" + " (half that of a constant answer)" * is_halved
        if rule.by_checks:
            return f"Nothing is certified at {error}, after the live checks found too many errors."
        if rule.threshold is None and rule.audit:
            return f"Nothing is certified at {error}, after audit {rule.audit}."
        if rule.threshold is None:
            return f"Nothing is certified at {error}. {self._remedy(rule)}"
        opposite, basis = "no" if rule.answer == "true" else "yes", f"audit {rule.audit}" if rule.audit else None
        sentences = [
            f"{rule.coverage:.1%} of decisions need no person, going by {basis or 'the test set'}.",
            f"At most {in_100(rule.max_error)} of those are wrong, with {100 * self.confidence:g}% confidence.",
            "That is stricter than the target, which one constant answer would nearly meet." * is_halved,
            "" if rule.missed is None else f"Of the real {opposite} cases, {rule.missed:.1%} get this answer.",
            f"The audit found {counted(rule.errors, 'error')} in {rule.cleared:,} labels." * bool(rule.audit),
            f"The model must be surer of {counted(len(rule.discounts), 'option')} that unfamiliar messages end up in."
            * bool(rule.discounts),
            f"The rule is {rule.field} {rule.comparison} {rule.threshold:g}." * exact,
        ]
        return " ".join(filter(None, sentences))

    def misses_are_proven(self, option: str) -> bool:
        return any(rule.threshold is not None and option in self.max_missed(rule) for rule in self.rules)

    def describe_missed(self, option: str) -> str:
        limit, name = self.limits[option].max_missed or 1, quoted(self.worded(option))
        if self.misses_are_proven(option):
            return f"At most {in_100(limit)} true {name} messages clear as something else."
        labelled = max((rule.tallies[option].labelled for rule in self.rules if option in rule.tallies), default=None)
        return (
            f"Every other answer goes to a person, until labels show that at most {in_100(limit)} true {name} messages "
            f"would clear as something else. That takes {least_rows(limit, self.risk):,} of them with none missed"
            + ("." if labelled is None else f", and there are {labelled:,}.")
        )

    def _remedy(self, rule: Rule) -> str:
        if not self.test_rows:
            return "There is no test set for it, so the model's accuracy is unknown."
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
    format: int = 3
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

    @property
    def limits(self) -> dict[str, dict[str, Limits]]:
        return {name: question.limits for name, question in self.questions.items() if question.limits}

    def with_rules(self, rules: Mapping[RuleKey, Rule]) -> "Thresholds":
        questions = {
            name: question.model_copy(
                update={"rules": [rules.get((name, rule.answer), rule) for rule in question.rules]}
            )
            for name, question in self.questions.items()
        }
        audited = any(rule.audit for rule in rules.values())
        promise = self.promise.replace(*AUDITED) if audited and AUDITED[1] not in self.promise else self.promise
        return self.model_copy(update={"questions": questions, "promise": promise})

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

    def describe_guard(self, *, exact: bool = False) -> str:
        if self.min_familiarity is None:
            return ""
        limit = f" The least familiarity that clears is {self.min_familiarity:g}." * exact
        return f"A message that is unlike the training data goes to a person, however sure the model is.{limit}"
