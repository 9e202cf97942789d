"""What an audit's labels prove about a rule.

The rows have one random order, fixed before any label. A threshold is tested on the rows that reach it, in that
order, so it does not matter how many were drawn, in which batches, or how often they are checked.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from deciderflow.core.formats.audit import AnsweredRow, Audit, RulePlan, Step
from deciderflow.core.formats.thresholds import CANDIDATES, Rule, Side, Thresholds, discounted
from deciderflow.stats.bootstrap import Flags, Values
from deciderflow.stats.sequential import p_value_above, passes

# The shares of the risk that the first step takes by itself, and the others in sequence.
FALLBACK_RISK, SEQUENCE_RISK = 0.03, 0.97
LEAST_FOR_A_SIDE = CANDIDATES[CANDIDATES > 0.5].min()  # so that no noul clears as both yes and no


class Counts(NamedTuple):
    """Of messages, however often each is repeated."""

    labels: int
    errors: int
    skipped: int


@dataclass(frozen=True)
class ThresholdTest:
    """One rule, on an audit's rows."""

    confidence: Values  # 0 where the rule does not apply
    labelled: Flags
    wrong: Flags  # among the labelled
    max_error: float
    risk: float
    out_of_scope: float = 0  # the share of such messages. It and `discounted` serve the planning alone
    discounted: bool = False
    skipped: Flags | bool = False  # on a sheet, and left empty above a row that is labelled
    first: Flags | bool = True  # not a repeat of an earlier row

    def counts(self, threshold: float) -> Counts:
        counted = (self.confidence >= threshold) & self.first
        return Counts(*(int((counted & flags).sum()) for flags in (self.labelled, self.wrong, self.skipped)))

    def is_broken(self, threshold: float) -> bool:
        """Whether its error is shown to be over the target. A skipped row counts as wrong, so it hides nothing."""
        return p_value_above((self.wrong | self.skipped)[self.confidence >= threshold], self.max_error) <= self.risk

    def certified(self, steps: Sequence[Step], lowest: float = 0) -> float | None:
        """The laxest threshold that passes. The sequence ends at its first failure, which holds it to one risk."""
        passed = [
            *(step for step in steps[:1] if self._passes(step, FALLBACK_RISK)),
            *takewhile(lambda step: self._passes(step, SEQUENCE_RISK), steps[1:]),
        ]
        thresholds = sorted(step.threshold for step in passed if step.threshold >= lowest)
        return next((threshold for threshold in thresholds if not self.is_broken(threshold)), None)

    def _passes(self, step: Step, share: float) -> bool:
        """A row with no label counts as wrong, so skipping one buys nothing."""
        reached = self.confidence >= step.threshold
        end = max(step.labels, np.flatnonzero(self.labelled[reached]).max(initial=0) + 1)
        return passes((self.wrong | ~self.labelled)[reached][:end], self.max_error, share * self.risk, step.labels)


def confidences(answers: Iterable[tuple[str, float]], side: Side, discounts: Mapping[str, float]) -> Values:
    """What a rule compares with its threshold, for each option and probability."""
    return np.array(
        [discounted(served, discounts.get(name, 1)) if side in ("any", name) else 0.0 for name, served in answers]
    )


def clearing(rows: Sequence[AnsweredRow], question: str, rule: Rule) -> Flags:
    found = confidences((row.answers[question] for row in rows), rule.answer, rule.discounts)
    return found >= (rule.least_probability or np.inf)


def threshold_test(audit: Audit, rows: Sequence[AnsweredRow], plan: RulePlan, thresholds: Thresholds) -> ThresholdTest:
    """A label stands for every row with its state."""
    name, question = plan.question, thresholds.questions[plan.question]
    given = {rows[place].key: labels[name] for place, labels in audit.all_labels.items() if name in labels}
    # Only the rows that a person filled in say how far down they came: repeats and reused labels lie anywhere.
    last = max((place for place, labels in audit.labels.items() if name in labels), default=0)
    skipped = {rows[place].key for place in audit.drawn if place < last} - given.keys()
    first = np.zeros(len(rows), bool)
    first[np.unique(np.array([row.key for row in rows], np.uint64), return_index=True)[1]] = True
    confidence = confidences((row.answers[name] for row in rows), plan.side, plan.discounts)
    return ThresholdTest(
        confidence=confidence * (plan.side == "any" or confidence >= LEAST_FOR_A_SIDE),
        labelled=np.array([row.key in given for row in rows]),
        wrong=np.array([given.get(row.key) not in (None, row.answers[name][0]) for row in rows]),
        max_error=rule_of(thresholds, plan).max_error,
        risk=(1 - question.confidence) / len(question.rules),
        out_of_scope=audit.stranger_share,
        discounted=bool(plan.discounts),
        skipped=np.array([row.key in skipped for row in rows]),
        first=first,
    )


def rule_of(thresholds: Thresholds, plan: RulePlan) -> Rule:
    return next(rule for rule in thresholds.questions[plan.question].rules if rule.answer == plan.side)
