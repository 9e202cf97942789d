"""Where an audit's labels would prove most. These guesses affect how much is certified, and never the guarantee."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binom

from deciderflow.core.formats.audit import AnsweredRow, Audit, RulePlan, Step
from deciderflow.core.formats.thresholds import CANDIDATES, Side, Thresholds
from deciderflow.core.questions import Question
from deciderflow.models.sentences.guard import References
from deciderflow.monitoring.certificate import (
    FALLBACK_RISK,
    SEQUENCE_RISK,
    MissTest,
    ThresholdTest,
    clearing,
    confidences,
    rule_of,
    threshold_test,
)
from deciderflow.stats.bootstrap import Flags, Values
from deciderflow.stats.sequential import SPENT_AT_PLAN, boundary, evidence_per_label, labels_to_pass
from deciderflow.stats.shifts import out_of_scope_by_option

Places = NDArray[np.intp]

COST = 20  # a share s of out-of-scope messages divides an option's odds by (1 + COST * s) squared
LEAST_DISCOUNT = 1.5
FALLBACK_SHARE, START_SHARE = 0.25, 0.45  # of the rows drawn from, which the first two steps cover
LEAST_GROWTH = 1.05  # in coverage, from one step to the next
SPARE_DEVIATIONS = 1.5  # a step gets its labels by chance, so it is placed to get more than it needs
ENOUGH_EVIDENCE = 1.3  # expected, in nats, at the laxest threshold drawn for; stricter ones do better
# How much the out-of-scope share multiplies the errors that the probabilities foretell, and the discounted ones.
PLAIN_ERRORS, DISCOUNTED_ERRORS = 6, 1
UNSEEN_OUT_OF_SCOPE = 0.08  # drawing too widely can cost the whole certificate, and too narrowly only some coverage
LEAST_ERROR = 0.002
PRIOR_ERRORS = 2  # what the probabilities weigh against the labels
MOST_LABELS = 10_000  # that are ever advised


def discounts(rows: Sequence[AnsweredRow], name: str, question: Question, references: References) -> dict[str, float]:
    """What to divide the odds by, for the options that get more out-of-scope messages than most do."""
    # The guard holds back what is less familiar than any usual row, so that need cost an option nothing.
    least = references.usual.min(initial=np.inf)
    if name not in references.answers or not (rows := [row for row in rows if row.familiarity >= least]):
        return {}
    places = {option: place for place, option in enumerate(question.names)}
    answers, familiarity = np.array([places[row.answers[name][0]] for row in rows]), [row.familiarity for row in rows]
    shares = out_of_scope_by_option(answers, familiarity, references.answers[name], references.usual, len(places))
    costs = (1 + COST * shares) ** 2
    costs /= np.quantile(costs, 0.5, method="lower")
    by_option = zip(question.names, costs.tolist(), strict=True)
    return {option: round(cost, 1) for option, cost in by_option if cost >= LEAST_DISCOUNT}


def new_plan(
    question: str, side: Side, found: dict[str, float], answers: Counter[tuple[str, float]], apart: Sequence[str] = ()
) -> RulePlan:
    """With the discounts `found`, and no steps yet. `answers` count all the traffic, by option and probability."""
    confidence, counts = confidences(answers, side, found, apart), np.array(list(answers.values()))
    cleared = [int(counts[confidence >= threshold].sum()) for threshold in CANDIDATES]
    return RulePlan(question=question, side=side, discounts=found, steps=[], cleared=cleared)


def choose_rows(
    audit: Audit, rows: Sequence[AnsweredRow], thresholds: Thresholds, count: int, also: Flags | bool = False
) -> tuple[Audit, list[int]]:
    """The next rows to label. A first draw also settles which thresholds are tested. `also` are drawn from anyway."""
    if not audit.reused or audit.plans[0].steps:
        return _choose(audit, rows, thresholds, count, also)
    # No label may have a say in which thresholds are tested, so this is planned as a longer draw with none.
    blind = audit.model_copy(update={"reused": {}})
    asked = {plan.question for plan in audit.plans}
    known = {rows[place].key for place, labels in audit.reused.items() if labels.keys() >= asked}
    _, longest = _choose(blind, rows, thresholds, count + len(known), also)
    gaps = [length for length, place in enumerate(longest) if rows[place].key not in known]
    planned, places = _choose(blind, rows, thresholds, gaps[count] if len(gaps) > count else len(longest), also)
    unlabelled = [place for place in places if rows[place].key not in known]
    return audit.model_copy(update={"plans": planned.plans}), unlabelled[:count]


def plan_draw(
    tests: Sequence[ThresholdTest], steps: Sequence[list[Step]], in_force: Sequence[Flags], count: int
) -> tuple[list[list[Step]], Places, Places]:
    """Each rule's steps, the rows to label in their order, and the rest, for traffic with too few of those.

    The rows that clear a rule `in_force` are all drawn from, so that the audit can also show it to be broken.
    """

    def reached(regions: Sequence[float]) -> list[Flags]:
        return [(test.confidence >= region) | own for test, region, own in zip(tests, regions, in_force, strict=True)]

    # The rules share the labels, so each is planned beside the rows that the others would draw from.
    crowd = int(np.any(in_force, axis=0).sum())
    if len(tests) > 1:
        alone = [_region(test, own, count, 0) for test, own in zip(tests, steps, strict=True)]
        crowd = int(np.any(reached(alone), axis=0).sum())
    regions = [_region(test, own, count, crowd) for test, own in zip(tests, steps, strict=True)]
    wanted = np.any([rows & ~test.labelled for test, rows in zip(tests, reached(regions), strict=True)], axis=0)
    spare = np.flatnonzero(~wanted & ~np.all([test.labelled for test in tests], axis=0))
    best = np.max([test.confidence[spare] for test in tests], axis=0)
    spare = np.sort(spare[np.argsort(-best, kind="stable")][: max(0, count - wanted.sum())])
    drawn_from = wanted | np.isin(np.arange(len(wanted)), spare)
    settled = [
        own or _steps(test, region, drawn_from, count) for test, own, region in zip(tests, steps, regions, strict=True)
    ]
    return settled, np.flatnonzero(wanted), spare


def labels_needed(test: ThresholdTest, steps: Sequence[Step]) -> tuple[float, int] | None:
    """Of the two first steps, the one nearer to passing, and the further labels that it takes. None: neither is."""
    found, thresholds = [], np.array([step.threshold for step in steps[:2]])
    for step, share, error in zip(steps, (FALLBACK_RISK, SEQUENCE_RISK), _errors(test, thresholds), strict=False):
        labels, errors, _ = test.counts(step.threshold)
        needed = boundary(test.max_error, share * test.risk, step.labels, MOST_LABELS)
        if more := labels_to_pass(needed, labels, errors, error):
            found.append((step.threshold, more))
    return min(found, key=lambda pair: pair[1], default=None)


def true_messages_needed(test: ThresholdTest, step: Step) -> Iterator[tuple[MissTest, int | None]]:
    """For each option whose misses keep the step from passing, how many more it takes. None: no number does."""
    for own in test.unproven(step, SEQUENCE_RISK):
        true, missed = int(own.is_true.sum()), int((own.confidence >= step.threshold)[own.is_true].sum())
        needed = boundary(own.limit, SEQUENCE_RISK * test.risk, test.planned(own, step), MOST_LABELS)
        yield own, labels_to_pass(needed, true, missed, missed / (true + 1 / own.limit))


def _choose(
    audit: Audit, rows: Sequence[AnsweredRow], thresholds: Thresholds, count: int, also: Flags | bool
) -> tuple[Audit, list[int]]:
    tests = [threshold_test(audit, rows, plan, thresholds) for plan in audit.plans]
    also = also | any(test.misses for test in tests)  # an option's true messages may be anywhere
    in_force = [clearing(rows, plan.question, rule_of(thresholds, plan)) | also for plan in audit.plans]
    steps, wanted, spare = plan_draw(tests, [plan.steps for plan in audit.plans], in_force, count)
    places: dict[int, int] = {}
    for place in (*wanted.tolist(), *spare.tolist()):
        if len(places) < count and not rows[place].erased:
            places.setdefault(rows[place].key, place)
    plans = [plan.model_copy(update={"steps": own}) for plan, own in zip(audit.plans, steps, strict=True)]
    return audit.model_copy(update={"plans": plans}), list(places.values())


def _region(test: ThresholdTest, steps: Sequence[Step], labels: int, drawn_anyway: int) -> float:
    """The laxest threshold that this many new labels may well certify, when others draw from `drawn_anyway` rows."""
    thresholds = np.array([step.threshold for step in steps]) if steps else CANDIDATES
    reached = _sizes(test.confidence, thresholds)
    have = _sizes(test.confidence[test.labelled], thresholds)
    will_have = np.minimum(reached, have + labels * reached / np.maximum(np.maximum(reached, drawn_anyway), 1))
    evidence = will_have * evidence_per_label(_errors(test, thresholds), test.max_error)
    if evidence.any():
        region = float(thresholds[evidence >= min(ENOUGH_EVIDENCE, 0.9 * evidence.max())][-1])
    else:  # hopeless, as the labels will show
        region = float(thresholds[np.argmax(reached >= 0.2 * reached[-1])])
    if steps and (test.certified(steps) or 1) > steps[1].threshold and (needed := labels_needed(test, steps)):
        return min(region, needed[0])  # nothing laxer passes before that does
    return region


def _steps(test: ThresholdTest, region: float, drawn_from: Flags, count: int) -> list[Step]:
    """Each step is a chance to fail, so there is one only where the first draw's labels allow one more error."""
    sizes = _sizes(test.confidence, CANDIDATES)
    covered = sizes == _sizes(test.confidence[drawn_from], CANDIDATES)
    share = min(1, count / max(1, drawn_from.sum()))
    expected, in_region = share * sizes, sizes[region <= CANDIDATES][-1]
    spread = np.sqrt(expected * (1 - share) * (1 - sizes / max(1, drawn_from.sum())).clip(0))
    sure = np.floor(expected - SPARE_DEVIATIONS * spread).clip(1)
    allowed = binom.ppf(SPENT_AT_PLAN * SEQUENCE_RISK * test.risk, sure, test.max_error)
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
    drawn = _sizes(test.confidence[np.flatnonzero(drawn_from)[:count]], CANDIDATES)
    planned = np.where(covered, drawn, 1.5 * expected).clip(1)
    return [Step(threshold=CANDIDATES[place], labels=int(planned[place])) for place in places]


def _sizes(confidence: Values, thresholds: Values) -> Places:
    return np.searchsorted(np.sort(-confidence), -thresholds, side="right")


def _errors(test: ThresholdTest, thresholds: Values) -> Values:
    """What the probabilities foretell, scaled to the errors that the labels have shown."""
    factor = 1 + (DISCOUNTED_ERRORS if test.discounted else PLAIN_ERRORS) * (test.out_of_scope + UNSEEN_OUT_OF_SCOPE)
    foretold = np.minimum(1, LEAST_ERROR + (1 - test.confidence) * factor)
    order, sizes = np.argsort(-test.confidence), _sizes(test.confidence, thresholds)
    in_all, where_labelled, errors = (
        np.append(0, np.cumsum(part[order]))[sizes] for part in (foretold, foretold * test.labelled, test.wrong)
    )
    mean = np.where(sizes, in_all / np.maximum(sizes, 1), 1)
    prior = np.minimum(PRIOR_ERRORS, 100 * mean)
    return np.asarray(np.minimum(1, mean * (errors + prior) / (where_labelled + prior)))
