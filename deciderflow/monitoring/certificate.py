"""What an audit's labels prove about a rule.

The rows have one random order, fixed before any label. A threshold is tested on the rows that reach it, in that
order, so it does not matter how many were drawn, in which batches, or how often they are checked.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from deciderflow.core.formats.audit import FORGOTTEN, AnsweredRow, Audit, RulePlan, Step
from deciderflow.core.formats.thresholds import CANDIDATES, Rule, Side, Thresholds, discounted, option_of
from deciderflow.core.questions import Question
from deciderflow.evaluation.options import Labelled
from deciderflow.stats.bootstrap import Flags, Values
from deciderflow.stats.sequential import p_value_above, passes

# The shares of the risk that the first step takes by itself, and the others in sequence.
FALLBACK_RISK, SEQUENCE_RISK = 0.03, 0.97
LEAST_FOR_A_SIDE = CANDIDATES[CANDIDATES > 0.5].min()  # so that no noul clears as both yes and no
SURE_SHARE = 0.7  # of the true messages that a draw is expected to hold, at which their test is strongest


class Counts(NamedTuple):
    """Of messages, however often each is repeated."""

    labels: int
    errors: int
    skipped: int


class MissTest(NamedTuple):
    """One option's `max_missed`, on an audit's rows. Its true messages are a sample in the same random order."""

    option: str
    limit: float
    confidence: Values  # of any other answer, on any side and with no discount; 0 where the answer is the option
    answered: Flags  # the answer is the option
    is_true: Flags
    known: Flags  # the row has a label

    def outcomes(self, clears: Flags, counted: Flags | bool = True) -> Flags:
        """Whether each true message is missed. A row with no label is taken for one only if it would be."""
        return (clears & ~self.answered)[(self.is_true | (clears & ~self.answered & ~self.known)) & counted]

    def at(self, threshold: float) -> Flags:
        """Up to the last true message."""
        return self.outcomes(self.confidence >= threshold, np.cumsum(self.is_true[::-1])[::-1] > 0)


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
    misses: Sequence[MissTest] = ()  # that each threshold must pass too
    pairs: Sequence[tuple[int, str, str]] = ()  # the place, the answer and the label of each labelled message

    def decisions(self, threshold: float) -> list[Labelled]:
        return [(answer, label, bool(self.confidence[place] >= threshold)) for place, answer, label in self.pairs]

    def counts(self, threshold: float) -> Counts:
        counted = (self.confidence >= threshold) & self.first
        return Counts(*(int((counted & flags).sum()) for flags in (self.labelled, self.wrong, self.skipped)))

    def is_broken(self, threshold: float) -> bool:
        """Whether its error is shown to be over the target. A skipped row counts as wrong, so it hides nothing."""
        return p_value_above((self.wrong | self.skipped)[self.confidence >= threshold], self.max_error) <= self.risk

    def overmissed(self, clears: Flags) -> tuple[str, Flags] | None:
        """An option that the rules which clear these rows are shown to miss too often, with its true messages.

        Only rows above the first that was not drawn count, or true messages that do not clear could be lacking.
        """
        whole = np.cumprod(self.labelled | self.skipped).astype(bool)
        found = ((own, own.outcomes(clears, whole)) for own in self.misses)
        return next(((own.option, rows) for own, rows in found if p_value_above(rows, own.limit) <= self.risk), None)

    def planned(self, misses: MissTest, step: Step) -> int:
        """The true messages that the step's labels were expected to bring, going by the answers alone."""
        reached = max(1, int((self.confidence >= step.threshold).sum()))
        return max(1, int(SURE_SHARE * step.labels * misses.answered.sum() / reached))

    def unproven(self, step: Step, share: float) -> list[MissTest]:
        risk = share * self.risk
        return [
            own for own in self.misses if not passes(own.at(step.threshold), own.limit, risk, self.planned(own, step))
        ]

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
        wrong = (self.wrong | ~self.labelled)[reached][:end]
        return passes(wrong, self.max_error, share * self.risk, step.labels) and not self.unproven(step, share)


def confidences(
    answers: Iterable[tuple[str, float]], side: Side, discounts: Mapping[str, float], apart: Collection[str] = ()
) -> Values:
    """What a rule compares with its threshold, for each option and probability. An unknown answer is on every side."""
    own = option_of(side)
    on_side = ((name, served * (name not in apart if own is None else name in (own, ""))) for name, served in answers)
    return np.array([served and discounted(served, discounts.get(name, 1)) for name, served in on_side])


def clearing(rows: Sequence[AnsweredRow], question: str, rule: Rule) -> Flags:
    found = confidences((row.answers[question] for row in rows), rule.answer, rule.discounts, rule.apart)
    return found >= (rule.least_probability or np.inf)


def any_clearing(rows: Sequence[AnsweredRow], question: str, thresholds: Thresholds) -> Flags:
    return np.asarray(np.any([clearing(rows, question, rule) for rule in thresholds.questions[question].rules], axis=0))


def threshold_test(audit: Audit, rows: Sequence[AnsweredRow], plan: RulePlan, thresholds: Thresholds) -> ThresholdTest:
    """A label stands for every row with its state."""
    name, question = plan.question, thresholds.questions[plan.question]
    given = {rows[place].key: labels[name] for place, labels in audit.all_labels.items() if name in labels}
    # Only the rows that a person filled in say how far down they came: repeats and reused labels lie anywhere.
    filled = (place for place, labels in audit.labels.items() if name in labels and not rows[place].erased)
    last = max(filled, default=0)
    skipped = {rows[place].key for place in audit.drawn if place < last} - given.keys()
    first = np.zeros(len(rows), bool)
    first[np.unique(np.array([row.key for row in rows], np.uint64), return_index=True)[1]] = True
    rule, (answers, labels) = rule_of(thresholds, plan), _as_learnt(audit, rows, name, question.asked, given)
    confidence = confidences(answers, plan.side, plan.discounts, rule.apart)
    labelled = np.array([label is not None for label in labels])
    return ThresholdTest(
        confidence=confidence * (rule.field != "noul" or confidence >= LEAST_FOR_A_SIDE),
        labelled=labelled,
        wrong=np.array([label not in (None, answer) for (answer, _), label in zip(answers, labels, strict=True)]),
        max_error=rule.max_error,
        risk=question.risk,
        out_of_scope=audit.stranger_share,
        discounted=bool(plan.discounts),
        skipped=np.array([row.key in skipped for row in rows]),
        first=first,
        misses=[_miss_test(option, limit, answers, labels) for option, limit in question.max_missed(rule).items()],
        pairs=[(place, answers[place][0], labels[place] or "") for place in np.flatnonzero(labelled & first).tolist()],
    )


def _as_learnt(
    audit: Audit, rows: Sequence[AnsweredRow], id: str, asked: Question | None, given: Mapping[int, str]
) -> tuple[list[tuple[str, float]], list[str | None]]:
    """The rows' answers, of which the retired clear no more, and their labels under the names that the model learnt."""
    answers, labels = [row.answers[id] for row in rows], [given.get(row.key) for row in rows]
    if not (audit.aliases and asked):
        return answers, labels
    aliases = audit.aliases.numbered({id: asked})
    retired = {name for name in asked.names if aliases.is_retired(id, name)}
    pairs = zip(answers, labels, strict=True)
    labels = [label and aliases.learnt(id, label, [name, *asked.names]) for (name, _), label in pairs]
    return [(name, served * (name not in retired)) for name, served in answers], labels


def _miss_test(
    option: str, limit: float, answers: Sequence[tuple[str, float]], labels: Sequence[str | None]
) -> MissTest:
    answered, is_true = np.array([name == option for name, _ in answers]), np.array([own == option for own in labels])
    known = np.array([own not in (None, FORGOTTEN) for own in labels])
    return MissTest(option, limit, np.array([served for _, served in answers]) * ~answered, answered, is_true, known)


def rule_of(thresholds: Thresholds, plan: RulePlan) -> Rule:
    return next(rule for rule in thresholds.questions[plan.question].rules if rule.answer == plan.side)
