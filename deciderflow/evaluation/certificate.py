"""The test set's certificate: one rule for a choice or a score, and one each for a noul's yes and no.

Learn-then-Test: thresholds are tested in an order fixed on the validation set, until the first that fails.

Each test is an exact binomial one at the full level, and stopping at the first failure keeps the chance of
certifying any threshold that breaks its target within that level.
"""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr

from deciderflow.core.formats.thresholds import (
    CANDIDATES,
    SERVED_DECIMALS,
    QuestionThresholds,
    Rule,
    Side,
    least_rows,
    rounded_up,
)
from deciderflow.core.questions import Question
from deciderflow.evaluation.outcomes import Flags, Outcomes
from deciderflow.stats.bootstrap import Values

MOST_ROWS_ADVISED = 10**6


@dataclass(frozen=True)
class Answers:
    """Independent answers, out of `rows` decisions: a noul's yes is only some of them."""

    confidence: Values
    correct: Flags
    rows: int

    def above(self, thresholds: Values) -> tuple[NDArray[np.intp], NDArray[np.intp], Values]:
        """For each threshold: the answers that clear it, their errors, and the errors their probabilities foretell."""
        order = np.argsort(-self.confidence)
        served = np.round(self.confidence[order], SERVED_DECIMALS)
        cleared = np.searchsorted(-served, -thresholds, side="right")
        errors, foretold = (np.append(0, np.cumsum(each))[cleared] for each in (~self.correct[order], 1 - served))
        return cleared, errors, foretold


@dataclass(frozen=True)
class Certificate:
    threshold: float | None = None
    cleared: int = 0
    errors: int = 0
    rows_needed: int | None = None


def certify(
    validation: Answers, test: Answers, max_error: float, risk: float, floor: float = 0, also: Answers | None = None
) -> Certificate:
    """The lowest threshold above `floor` that is certified. `risk` is one less the confidence.

    `also` is the test set under another rule, which each threshold must pass too.
    """
    candidates = CANDIDATES[floor < CANDIDATES]
    cleared, errors, _ = test.above(candidates)
    start = _safest_start(candidates, validation, test.rows, max_error, risk)
    other_cleared, other_errors, _ = (also or test).above(candidates)
    chance = np.maximum(bdtr(errors, cleared, max_error), bdtr(other_errors, other_cleared, max_error))
    passed = int(np.cumprod(chance[start:] <= risk).sum())
    if not passed:
        return Certificate(rows_needed=_rows_needed(cleared, errors, test.rows, max_error, risk))
    last = start + passed - 1
    return Certificate(float(candidates[last]), int(cleared[last]), int(errors[last]))


def _safest_start(candidates: Values, validation: Answers, test_rows: int, max_error: float, risk: float) -> int:
    """The candidate likeliest to pass: a stricter one has too few rows to prove anything, a laxer one more errors."""
    cleared, errors, foretold = validation.above(candidates)
    if not cleared.any():
        return int(np.argmin(np.abs(candidates - (1 - max_error))))
    # A small validation set counts few errors, so the calibrated probabilities get half the say.
    error = (errors + foretold) / 2 / np.maximum(cleared, 1)
    expected_rows = cleared * test_rows / validation.rows
    enough = expected_rows >= min(least_rows(max_error, risk), expected_rows.max())
    return int(np.argmax(np.where(enough, (max_error - error) * np.sqrt(expected_rows), -np.inf)))


def _rows_needed(
    cleared: NDArray[np.intp], errors: NDArray[np.intp], rows: int, max_error: float, risk: float
) -> int | None:
    """The test rows at which the best candidate would pass, were its error to stay about as seen."""
    error = (errors + 0.5) / (cleared + 1)
    margins = (max_error - error) * np.sqrt(cleared)
    if margins[best := margins.argmax()] <= 0:
        return None
    sizes = np.geomspace(1, MOST_ROWS_ADVISED, 200).astype(int)
    passes = bdtr(np.ceil(sizes * error[best]).astype(int), sizes, max_error) <= risk
    needed = np.where(passes, sizes * rows / cleared[best], np.inf).min()
    return rounded_up(needed) if needed <= MOST_ROWS_ADVISED else None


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
    found = certify(
        _answers(side, validation), _answers(side, test), max_error, risk, 0 if side == "any" else 0.5, also
    )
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
        rows_needed=found.rows_needed,
        withheld=withheld,
    )


def _on_side(side: Side, outcomes: Outcomes) -> Flags:
    noul = outcomes.type == "noul"
    return np.asarray(~noul if side == "any" else noul & (outcomes.answer == side))


def _answers(side: Side, outcomes: Outcomes) -> Answers:
    independent = outcomes.one_for_each_group()
    chosen = independent[_on_side(side, independent)]
    return Answers(chosen.confidence, chosen.correct, len(independent))
