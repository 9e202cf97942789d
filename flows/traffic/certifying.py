"""What an audit's labels prove about a rule, and where more labels would prove most.

The rows have one random order, fixed before any label. A threshold is tested on the rows that reach it, in that
order, so it does not matter how many were drawn, in which batches, or how often they are checked.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr

from deciderflow.core.artifacts.audit import AnsweredRow, Audit, RulePlan
from deciderflow.core.artifacts.thresholds import CANDIDATES, Rule, Side, Thresholds, least_rows
from deciderflow.core.statistics.betting import ABOVE, BELOW, Flags, log_wealth, p_value
from deciderflow.core.statistics.bootstrap import Values
from deciderflow.models.sentences.vectors import Matrix

# The shares of the risk that the two starts take, and how much of the rows drawn from each covers.
START_RISKS, START_SHARES = (0.03, 0.97), (0.3, 0.75)
ENOUGH_WEALTH = 2.2  # expected, in nats, at the laxest threshold drawn for; stricter ones do better
STRANGER_ERRORS = 10  # how much a share of strangers multiplies the errors that the probabilities foretell
UNSEEN_STRANGERS = 0.08  # drawing too widely can cost the whole certificate, and too narrowly only some coverage
LEAST_ERROR = 0.002
PRIOR_ERRORS = 2  # what the probabilities weigh against the labels
MOST_LABELS_ADVISED = 10_000


class Counts(NamedTuple):
    labels: int
    errors: int
    skipped: int  # left empty, before the last that is labelled


@dataclass(frozen=True)
class Trial:
    """One rule, on an audit's rows."""

    confidence: Values  # 0 where the rule does not apply
    labelled: Flags
    wrong: Flags  # among the labelled
    max_error: float
    risk: float
    stranger_share: float = 0
    lowest: float = 0  # threshold; a noul's yes must stay above a half

    def counts(self, threshold: float) -> Counts:
        labelled = self.labelled[self.confidence >= threshold]
        last = np.flatnonzero(labelled).max(initial=0)
        return Counts(
            int(labelled.sum()), int(self.wrong[self.confidence >= threshold].sum()), int((~labelled[:last]).sum())
        )

    def is_broken(self, threshold: float) -> bool:
        """Whether its error is shown to be over the target. A row with no label counts as right."""
        return p_value(self.wrong[self._reached(threshold)], self.max_error, ABOVE) <= self.risk

    def certified(self, starts: Sequence[float]) -> float | None:
        """The laxest threshold that passes. A row with no label counts as wrong, so skipping one buys nothing.

        From each start, laxer thresholds are tested at its share of the risk until one fails. A start that is
        reached adds its own share.
        """
        level, passed = 0.0, []
        for threshold in CANDIDATES[starts[0] >= CANDIDATES].tolist():
            level += self.risk * sum(
                share for share, start in zip(START_RISKS, starts, strict=True) if start == threshold
            )
            if (
                level
                and p_value((self.wrong | ~self.labelled)[self._reached(threshold)], self.max_error, BELOW) <= level
            ):
                passed.append(threshold)
            elif threshold <= starts[-1]:
                break
            else:
                level = 0
        # Below the least confident row there is no evidence at all.
        least = self.confidence[self.confidence > 0].min(initial=1)
        lowest = CANDIDATES[least >= CANDIDATES].max(initial=self.lowest)
        return next((each for each in reversed(passed) if each >= lowest and not self.is_broken(each)), None)

    def region(self, labels: int, drawn_anyway: int = 0) -> float:
        """The laxest threshold that this many new labels are likely to certify.

        `drawn_anyway` is the number of rows that are drawn from for other rules.
        """
        reached = self._sizes(CANDIDATES)
        have = np.searchsorted(np.sort(-self.confidence[self.labelled]), -CANDIDATES, side="right")
        will_have = np.minimum(reached, have + labels * reached / np.maximum(np.maximum(reached, drawn_anyway), 1))
        wealth = will_have * self._growth(self._expected_errors(CANDIDATES))
        if not wealth.any():  # hopeless, as the labels will show
            return self._covering(0.2 * reached[-1])
        return float(CANDIDATES[wealth >= min(ENOUGH_WEALTH, 0.9 * wealth.max())][-1])

    def starts(self, region: float, labels: float) -> list[float]:
        """For a first draw that puts this many labels in the region."""
        flawless = 1.5 * least_rows(self.max_error, self.risk) / max(labels, 1)
        (size,) = self._sizes(np.array([region]))
        return [
            max(region, self._covering(size * share)) for share in (START_SHARES[0], max(START_SHARES[1], flawless))
        ]

    def labels_needed(self, starts: Sequence[float]) -> tuple[float, int] | None:
        """The start that is nearest to passing, and the further labels that it takes. None: no number is in sight."""
        found, more = [], np.arange(1, MOST_LABELS_ADVISED)
        for start, share, error in zip(starts, START_RISKS, self._expected_errors(np.array(starts)), strict=True):
            labels, errors, _ = self.counts(start)
            wealth = log_wealth(labels + more, errors + error * more, self.max_error, BELOW)
            found += [(start, int(each)) for each in more[wealth >= -math.log(share * self.risk)][:1]]
        return min(found, key=lambda each: each[1], default=None)

    def _reached(self, threshold: float) -> NDArray[np.intp]:
        last = np.flatnonzero(self.labelled).max(initial=-1)
        return np.flatnonzero(self.confidence[: last + 1] >= threshold)

    def _sizes(self, thresholds: Values) -> NDArray[np.intp]:
        return np.searchsorted(np.sort(-self.confidence), -thresholds, side="right")

    def _covering(self, rows: float) -> float:
        """The strictest threshold that this many rows reach."""
        sizes = self._sizes(CANDIDATES)
        return float(CANDIDATES[np.argmax(sizes >= min(rows, sizes[-1]))])

    def _expected_errors(self, thresholds: Values) -> Values:
        """What the probabilities foretell, scaled to the errors that the labels have shown."""
        foretold = np.minimum(
            1, LEAST_ERROR + (1 - self.confidence) * (1 + STRANGER_ERRORS * (self.stranger_share + UNSEEN_STRANGERS))
        )
        order, sizes = np.argsort(-self.confidence), self._sizes(thresholds)
        in_all, where_labelled, errors = (
            np.append(0, np.cumsum(each[order]))[sizes] for each in (foretold, foretold * self.labelled, self.wrong)
        )
        mean = np.where(sizes, in_all / np.maximum(sizes, 1), 1)
        prior = np.minimum(PRIOR_ERRORS, 100 * mean)
        return np.asarray(np.minimum(1, mean * (errors + prior) / (where_labelled + prior)))

    def _growth(self, errors: Values) -> Values:
        """Of the wealth with each label, under the best bet."""
        below = np.minimum(errors, self.max_error)
        return np.asarray(rel_entr(below, self.max_error) + rel_entr(1 - below, 1 - self.max_error))


def plan_draw(
    trials: Sequence[Trial], starts: Sequence[list[float]], in_force: Sequence[float | None], count: int
) -> tuple[list[list[float]], NDArray[np.intp], NDArray[np.intp]]:
    """Each rule's starts, the rows to label in their order, and the rest, for traffic with too few of those.

    A rule in force is drawn for whole, so that the audit can also show it to be broken.
    """

    def union(thresholds: Sequence[float | None]) -> Flags:
        reached = [trial.confidence >= (each or np.inf) for trial, each in zip(trials, thresholds, strict=True)]
        return np.asarray(np.any(reached, axis=0))

    # The rules share the labels, so each is planned beside the rows that the others would draw from.
    crowd = int(union(in_force).sum())
    if len(trials) > 1:
        crowd = int((union(in_force) | union([trial.region(count) for trial in trials])).sum())
    regions = [trial.region(count, crowd) for trial in trials]
    for index, (trial, own) in enumerate(zip(trials, starts, strict=True)):
        if own and (trial.certified(own) or 1) > own[-1] and (needed := trial.labels_needed(own)):
            regions[index] = min(regions[index], needed[0])  # nothing laxer passes before its start does
    drawn_from = union(regions) | union(in_force)
    share = min(1, count / max(1, drawn_from.sum()))
    settled = [
        own or trial.starts(region, share * (trial.confidence >= region).sum())
        for trial, own, region in zip(trials, starts, regions, strict=True)
    ]
    bounds = [min(region, each or 1) for region, each in zip(regions, in_force, strict=True)]
    wanted = np.any(
        [(trial.confidence >= each) & ~trial.labelled for trial, each in zip(trials, bounds, strict=True)], axis=0
    )
    spare = np.flatnonzero(~wanted & ~np.all([trial.labelled for trial in trials], axis=0))
    best = np.max([trial.confidence[spare] for trial in trials], axis=0)
    return (
        settled,
        np.flatnonzero(wanted),
        np.sort(spare[np.argsort(-best, kind="stable")][: max(0, count - wanted.sum())]),
    )


def confidences(rows: Sequence[AnsweredRow], question: str, side: Side) -> Values:
    return np.array([each if side in ("any", name) else 0.0 for name, each in (row.answers[question] for row in rows)])


def trial_of(audit: Audit, rows: Sequence[AnsweredRow], plan: RulePlan, thresholds: Thresholds) -> Trial:
    """A label stands for every row with its state."""
    given = {rows[place].key: each[plan.question] for place, each in audit.labels.items() if plan.question in each}
    labels = [given.get(row.key) for row in rows]
    question = thresholds.questions[plan.question]
    return Trial(
        confidences(rows, plan.question, plan.side),
        np.array([each is not None for each in labels]),
        np.array([each not in (None, row.answers[plan.question][0]) for each, row in zip(labels, rows, strict=True)]),
        rule_of(thresholds, plan).max_error,
        (1 - question.confidence) / len(question.rules),
        audit.stranger_share,
        0 if plan.side == "any" else 0.51,
    )


def rule_of(thresholds: Thresholds, plan: RulePlan) -> Rule:
    return next(rule for rule in thresholds.questions[plan.question].rules if rule.answer == plan.side)


def stranger_share(familiarities: Values, usual: Matrix) -> float:
    """Ordinary messages rank evenly among the usual ones, and strangers at about a fifth."""
    ranks = np.searchsorted(np.sort(usual), familiarities) / max(1, len(usual))
    return float(np.clip((0.5 - ranks.mean()) / 0.3, 0, 1)) if len(usual) else 0
