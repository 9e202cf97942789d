"""What an audit's labels prove about a rule.

The rows have one random order, fixed before any label. A threshold is tested on the rows that reach it, in that
order, so it does not matter how many were drawn, in which batches, or how often they are checked.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from deciderflow.core.artifacts.audit import AnsweredRow, Audit, RulePlan, Step
from deciderflow.core.artifacts.thresholds import CANDIDATES, Rule, Side, Thresholds, discounted
from deciderflow.core.statistics.betting import Flags, p_value_above
from deciderflow.core.statistics.bootstrap import Values
from deciderflow.core.statistics.spending import passes

# The shares of the risk that the first step takes by itself, and the others in sequence.
FALLBACK_RISK, SEQUENCE_RISK = 0.03, 0.97
LEAST_FOR_A_SIDE = CANDIDATES[CANDIDATES > 0.5].min()  # so that no noul clears as both yes and no


class Counts(NamedTuple):
    """Of messages, however often each is repeated."""

    labels: int
    errors: int
    skipped: int


@dataclass(frozen=True)
class Trial:
    """One rule, on an audit's rows."""

    confidence: Values  # 0 where the rule does not apply
    labelled: Flags
    wrong: Flags  # among the labelled
    max_error: float
    risk: float
    stranger_share: float = 0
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
            *(each for each in steps[:1] if self._passes(each, FALLBACK_RISK)),
            *takewhile(lambda each: self._passes(each, SEQUENCE_RISK), steps[1:]),
        ]
        thresholds = sorted(each.threshold for each in passed if each.threshold >= lowest)
        return next((each for each in thresholds if not self.is_broken(each)), None)

    def _passes(self, step: Step, share: float) -> bool:
        """A row with no label counts as wrong, so skipping one buys nothing."""
        reached = self.confidence >= step.threshold
        end = max(step.labels, np.flatnonzero(self.labelled[reached]).max(initial=0) + 1)
        return passes((self.wrong | ~self.labelled)[reached][:end], self.max_error, share * self.risk, step.labels)


def confidences(answers: Iterable[tuple[str, float]], side: Side, discounts: Mapping[str, float]) -> Values:
    """What a rule compares with its threshold, for each option and probability."""
    return np.array(
        [discounted(each, discounts.get(name, 1)) if side in ("any", name) else 0.0 for name, each in answers]
    )


def clearing(rows: Sequence[AnsweredRow], question: str, rule: Rule) -> Flags:
    found = confidences((row.answers[question] for row in rows), rule.answer, rule.discounts)
    return found >= (rule.least_probability or np.inf)


def trial_of(audit: Audit, rows: Sequence[AnsweredRow], plan: RulePlan, thresholds: Thresholds) -> Trial:
    """A label stands for every row with its state."""
    known = audit.all_labels
    given = {rows[place].key: each[plan.question] for place, each in known.items() if plan.question in each}
    labels = [given.get(row.key) for row in rows]
    # Only the rows that a person filled in say how far down they came: repeats and reused labels lie anywhere.
    last = max((place for place, each in audit.labels.items() if plan.question in each), default=0)
    skipped = {rows[place].key for place in audit.drawn if place < last} - given.keys()
    first = np.zeros(len(rows), bool)
    first[np.unique(np.array([row.key for row in rows], np.uint64), return_index=True)[1]] = True
    question = thresholds.questions[plan.question]
    confidence = confidences((row.answers[plan.question] for row in rows), plan.side, plan.discounts)
    return Trial(
        confidence * (plan.side == "any" or confidence >= LEAST_FOR_A_SIDE),
        np.array([each is not None for each in labels]),
        np.array([each not in (None, row.answers[plan.question][0]) for each, row in zip(labels, rows, strict=True)]),
        rule_of(thresholds, plan).max_error,
        (1 - question.confidence) / len(question.rules),
        audit.stranger_share,
        bool(plan.discounts),
        np.array([row.key in skipped for row in rows]),
        first,
    )


def rule_of(thresholds: Thresholds, plan: RulePlan) -> Rule:
    return next(rule for rule in thresholds.questions[plan.question].rules if rule.answer == plan.side)
