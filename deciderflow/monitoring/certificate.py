"""What an audit's labels prove about a rule, and where more labels would prove most.

What an audit's labels prove about a rule.

The rows have one random order, fixed before any label. A threshold is tested on the rows that reach it, in that
order, so it does not matter how many were drawn, in which batches, or how often they are checked.

Where an audit's labels would prove most. These guesses affect how much is certified, and never the guarantee.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr
from scipy.stats import binom

from deciderflow.core.formats.audit import AnsweredRow, Audit, RulePlan, Step
from deciderflow.core.formats.thresholds import CANDIDATES, Rule, Side, Thresholds, discounted
from deciderflow.stats.bootstrap import Values
from deciderflow.stats.sequential import SPENT_AT_PLAN, Flags, boundary, p_value_above, passes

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


Places = NDArray[np.intp]

FALLBACK_SHARE, START_SHARE = 0.25, 0.45  # of the rows drawn from, which the first two steps cover
LEAST_GROWTH = 1.05  # in coverage, from one step to the next
SPARE_DEVIATIONS = 1.5  # a step gets its labels by chance, so it is placed to get more than it needs
ENOUGH_EVIDENCE = 1.3  # expected, in nats, at the laxest threshold drawn for; stricter ones do better
# How much a share of strangers multiplies the errors that the probabilities foretell, and the discounted ones.
STRANGER_ERRORS, DISCOUNTED_ERRORS = 6, 1
UNSEEN_STRANGERS = 0.08  # drawing too widely can cost the whole certificate, and too narrowly only some coverage
LEAST_ERROR = 0.002
PRIOR_ERRORS = 2  # what the probabilities weigh against the labels
MOST_LABELS = 10_000  # that are ever advised


def plan_draw(
    trials: Sequence[Trial], steps: Sequence[list[Step]], in_force: Sequence[Flags], count: int
) -> tuple[list[list[Step]], Places, Places]:
    """Each rule's steps, the rows to label in their order, and the rest, for traffic with too few of those.

    The rows that clear a rule `in_force` are all drawn from, so that the audit can also show it to be broken.
    """

    def reached(regions: Sequence[float]) -> list[Flags]:
        return [(trial.confidence >= each) | own for trial, each, own in zip(trials, regions, in_force, strict=True)]

    # The rules share the labels, so each is planned beside the rows that the others would draw from.
    crowd = int(np.any(in_force, axis=0).sum())
    if len(trials) > 1:
        alone = [_region(trial, own, count, 0) for trial, own in zip(trials, steps, strict=True)]
        crowd = int(np.any(reached(alone), axis=0).sum())
    regions = [_region(trial, own, count, crowd) for trial, own in zip(trials, steps, strict=True)]
    wanted = np.any([each & ~trial.labelled for trial, each in zip(trials, reached(regions), strict=True)], axis=0)
    spare = np.flatnonzero(~wanted & ~np.all([trial.labelled for trial in trials], axis=0))
    best = np.max([trial.confidence[spare] for trial in trials], axis=0)
    spare = np.sort(spare[np.argsort(-best, kind="stable")][: max(0, count - wanted.sum())])
    drawn_from = wanted | np.isin(np.arange(len(wanted)), spare)
    settled = [
        own or _steps(trial, region, drawn_from, count)
        for trial, own, region in zip(trials, steps, regions, strict=True)
    ]
    return settled, np.flatnonzero(wanted), spare


def labels_needed(trial: Trial, steps: Sequence[Step]) -> tuple[float, int] | None:
    """Of the two first steps, the one nearer to passing, and the further labels that it takes. None: neither is."""
    found, thresholds = [], np.array([each.threshold for each in steps[:2]])
    for step, share, error in zip(steps, (FALLBACK_RISK, SEQUENCE_RISK), _errors(trial, thresholds), strict=False):
        labels, errors, _ = trial.counts(step.threshold)
        for allowed, needed in enumerate(boundary(trial.max_error, share * trial.risk, step.labels, MOST_LABELS)):
            if needed > labels and round(errors + error * (needed - labels)) <= allowed:
                found.append((step.threshold, needed - labels))
                break
    return min(found, key=lambda each: each[1], default=None)


def _region(trial: Trial, steps: Sequence[Step], labels: int, drawn_anyway: int) -> float:
    """The laxest threshold that this many new labels may well certify, when others draw from `drawn_anyway` rows."""
    thresholds = np.array([each.threshold for each in steps]) if steps else CANDIDATES
    reached = _sizes(trial.confidence, thresholds)
    have = _sizes(trial.confidence[trial.labelled], thresholds)
    will_have = np.minimum(reached, have + labels * reached / np.maximum(np.maximum(reached, drawn_anyway), 1))
    below = np.minimum(_errors(trial, thresholds), trial.max_error)
    evidence = will_have * (rel_entr(below, trial.max_error) + rel_entr(1 - below, 1 - trial.max_error))
    if evidence.any():
        region = float(thresholds[evidence >= min(ENOUGH_EVIDENCE, 0.9 * evidence.max())][-1])
    else:  # hopeless, as the labels will show
        region = float(thresholds[np.argmax(reached >= 0.2 * reached[-1])])
    if steps and (trial.certified(steps) or 1) > steps[1].threshold and (needed := labels_needed(trial, steps)):
        return min(region, needed[0])  # nothing laxer passes before that does
    return region


def _steps(trial: Trial, region: float, drawn_from: Flags, count: int) -> list[Step]:
    """Each step is a chance to fail, so there is one only where the first draw's labels allow one more error."""
    sizes = _sizes(trial.confidence, CANDIDATES)
    covered = sizes == _sizes(trial.confidence[drawn_from], CANDIDATES)
    share = min(1, count / max(1, drawn_from.sum()))
    expected, in_region = share * sizes, sizes[region <= CANDIDATES][-1]
    spread = np.sqrt(expected * (1 - share) * (1 - sizes / max(1, drawn_from.sum())).clip(0))
    sure = np.floor(expected - SPARE_DEVIATIONS * spread).clip(1)
    allowed = binom.ppf(SPENT_AT_PLAN * SEQUENCE_RISK * trial.risk, sure, trial.max_error)
    rises = (np.diff(allowed, prepend=0) > 0) & (sizes >= START_SHARE * in_region)
    # The strictest thresholds with these sizes, since nothing speaks for a laxer one that no more rows reach.
    ends = np.searchsorted(sizes, [in_region, sizes[covered].max(initial=0), sizes[-1]])
    places: list[int] = []
    for place in range(len(sizes)):
        grown = not places or sizes[place] >= LEAST_GROWTH * sizes[places[-1]]
        if place in ends or (grown and (rises[place] or not covered[place])):
            places.append(place)
    places.insert(0, int(np.searchsorted(sizes, min(FALLBACK_SHARE * in_region, sizes[places[0]]))))
    # Past the rows drawn from, a step waits for a second draw.
    drawn = _sizes(trial.confidence[np.flatnonzero(drawn_from)[:count]], CANDIDATES)
    planned = np.where(covered, drawn, 1.5 * expected).clip(1)
    return [Step(threshold=CANDIDATES[place], labels=int(planned[place])) for place in places]


def _sizes(confidence: Values, thresholds: Values) -> Places:
    return np.searchsorted(np.sort(-confidence), -thresholds, side="right")


def _errors(trial: Trial, thresholds: Values) -> Values:
    """What the probabilities foretell, scaled to the errors that the labels have shown."""
    factor = 1 + (DISCOUNTED_ERRORS if trial.discounted else STRANGER_ERRORS) * (
        trial.stranger_share + UNSEEN_STRANGERS
    )
    foretold = np.minimum(1, LEAST_ERROR + (1 - trial.confidence) * factor)
    order, sizes = np.argsort(-trial.confidence), _sizes(trial.confidence, thresholds)
    in_all, where_labelled, errors = (
        np.append(0, np.cumsum(each[order]))[sizes] for each in (foretold, foretold * trial.labelled, trial.wrong)
    )
    mean = np.where(sizes, in_all / np.maximum(sizes, 1), 1)
    prior = np.minimum(PRIOR_ERRORS, 100 * mean)
    return np.asarray(np.minimum(1, mean * (errors + prior) / (where_labelled + prior)))
