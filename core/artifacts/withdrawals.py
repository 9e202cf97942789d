"""A rule that an audit refuted. After that, only the same audit or a later one can certify its question."""

import math
from collections.abc import Iterable

from deciderflow.core.artifacts.thresholds import QuestionThresholds, Rule, RuleKey, Side, Thresholds
from deciderflow.core.files import Frozen, text_hash


class Withdrawal(Frozen):
    model_hash: str
    question: str
    wording: str | None  # a hash of the question, by which it is known under another id
    side: Side
    audit: int
    source: int | None  # the version that had the rule
    version: int  # the first without it
    of_champion: bool  # then the traffic is unlike the test set, which cannot certify a later model either

    @property
    def key(self) -> RuleKey:
        return self.question, self.side

    def is_about(self, name: str, question: QuestionThresholds, rule: Rule) -> bool:
        same = name == self.question or (self.wording is not None and self.wording == wording(question))
        return same and rule.answer == self.side

    def outdates(self, rule: Rule, version: float) -> bool:
        return (rule.audit or 0) < self.audit or (rule.audit == self.audit and version < self.version)


def wording(question: QuestionThresholds) -> str | None:
    return text_hash(question.asked.meaning)[:16] if question.asked else None


def without_refuted(thresholds: Thresholds, withdrawals: Iterable[Withdrawal], version: float = math.inf) -> Thresholds:
    """With no rule that rests on evidence from before a withdrawal. `version` is its number, if it has one yet."""
    changed = {
        (name, rule.answer): rule.switched_off(gone.audit)
        for gone in sorted(withdrawals, key=lambda gone: gone.audit)
        for name, question in thresholds.questions.items()
        for rule in question.rules
        if gone.is_about(name, question, rule) and gone.outdates(rule, version)
    }
    return thresholds.with_rules(changed)
