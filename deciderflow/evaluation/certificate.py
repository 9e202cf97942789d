"""The test set's certificate: one rule for a choice or a score, and one each for a noul's yes and no."""

import math
from collections import Counter

import numpy as np

from deciderflow.core.formats.thresholds import CANDIDATES, SERVED_DECIMALS, QuestionThresholds, Rule, Side, rounded_up
from deciderflow.core.questions import Question
from deciderflow.evaluation.outcomes import Outcomes
from deciderflow.stats.bootstrap import Flags
from deciderflow.stats.risk_control import Answers, Certificate, certify, least_rows


def question_thresholds(
    asked: Question | None,
    validation: Outcomes,
    test: Outcomes,
    trained: Counter[str],
    target: tuple[float, float],
    unguarded: Outcomes | None = None,
) -> QuestionThresholds:
    """`trained` counts the question's training labels, and `target` is its error and confidence.

    With `unguarded`, the rules also hold for a client that applies the threshold alone.
    """
    target_error, confidence = target
    sides: list[Side] = ["any"] if (test.type != "noul").any() else []
    sides += ["true", "false"] if (test.type == "noul").any() else []
    risk = (1 - confidence) / len(sides)
    return QuestionThresholds(
        asked=asked,
        target_error=target_error,
        confidence=confidence,
        test_rows=len(set(test.group)),
        labelled_rows=trained.total() + len(validation) + len(test),
        rules=[_rule(side, validation, test, trained, target_error, risk, unguarded) for side in sides],
    )


def _rule(
    side: Side,
    validation: Outcomes,
    test: Outcomes,
    trained: Counter[str],
    target: float,
    risk: float,
    unguarded: Outcomes | None,
) -> Rule:
    # Where one constant answer would meet the target, meeting it is no automation: a rule must halve its errors.
    constant = max(trained, key=trained.__getitem__, default="") if side == "any" else side
    constant_share = (trained[constant] + 1) / (trained.total() + 2)
    max_error = min(target, (1 - constant_share) / 2)
    also = None if unguarded is None else _answers(side, unguarded)
    candidates = CANDIDATES if side == "any" else CANDIDATES[CANDIDATES > 0.5]
    found = certify(candidates, _answers(side, validation), _answers(side, test), max_error, risk, also)
    cleared = _on_side(side, test) & (np.round(test.confidence, SERVED_DECIMALS) >= (found.threshold or np.inf))

    # A test set that happens to hold few of the other labels would still let the constant answer pass.
    others = ((test.type == "noul") == (side != "any")) & (test.label != constant)
    missed = (cleared & ~test.correct)[others].mean() if others.any() else 1
    if withheld := bool(found.threshold and missed > 0.5):
        found = Certificate()
    threshold = found.threshold
    return Rule(
        answer=side,
        field="x_p_max" if side == "any" else "noul",
        comparison="<=" if side == "false" else ">=",
        threshold=round(1 - threshold, SERVED_DECIMALS) if threshold and side == "false" else threshold,
        max_error=max_error,
        coverage=cleared.mean() if threshold else 0,
        cleared=found.cleared,
        errors=found.errors,
        missed=missed if threshold and side != "any" else None,
        least_rows=math.ceil(least_rows(max_error, risk) / (1 if side == "any" else constant_share)),
        rows_needed=rounded_up(found.rows_needed) if found.rows_needed else None,
        withheld=withheld,
    )


def _on_side(side: Side, outcomes: Outcomes) -> Flags:
    noul = outcomes.type == "noul"
    return np.asarray(~noul if side == "any" else noul & (outcomes.answer == side))


def _answers(side: Side, outcomes: Outcomes) -> Answers:
    independent = outcomes.one_for_each_group()
    chosen = independent[_on_side(side, independent)]
    return Answers(np.round(chosen.confidence, SERVED_DECIMALS), chosen.correct, len(independent))
