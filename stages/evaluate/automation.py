"""A question's rules: one for a choice or a score, and one each for a noul's yes and no."""

from collections import Counter

import numpy as np

from deciderflow.core.questions import Question
from deciderflow.core.thresholds import SERVED_DECIMALS, QuestionThresholds, Rule, Side
from deciderflow.stages.evaluate.certificate import Answers, certify, least_rows
from deciderflow.stages.evaluate.outcomes import Flags, Outcomes


def question_thresholds(
    asked: Question | None, validation: Outcomes, test: Outcomes, trained: Counter[str], target: tuple[float, float]
) -> QuestionThresholds:
    """`trained` counts the question's training labels, and `target` is its error and confidence."""
    target_error, confidence = target
    sides: list[Side] = ["any"] if (test.type != "noul").any() else []
    sides += ["true", "false"] if (test.type == "noul").any() else []
    risk = (1 - confidence) / len(sides)
    # Where one constant answer would meet the target, meeting it is no automation.
    rules = [
        _rule(side, validation, test, min(target_error, _constant_error(side, trained) / 2), risk) for side in sides
    ]
    return QuestionThresholds(
        asked=asked, target_error=target_error, confidence=confidence, test_rows=len(set(test.group)), rules=rules
    )


def _constant_error(side: Side, trained: Counter[str]) -> float:
    """Of always giving this answer, or the commonest one. Smoothed, so that it is never 0."""
    right = max(trained.values(), default=0) if side == "any" else trained[side]
    return (trained.total() - right + 1) / (trained.total() + 2)


def _rule(side: Side, validation: Outcomes, test: Outcomes, max_error: float, risk: float) -> Rule:
    found = certify(_answers(side, validation), _answers(side, test), max_error, risk, 0 if side == "any" else 0.5)
    threshold = found.threshold
    cleared = _on_side(side, test) & (np.round(test.confidence, SERVED_DECIMALS) >= (threshold or np.inf))
    opposite = (test.type == "noul") & (test.label != side)
    return Rule(
        answer=side,
        field="x_p_max" if side == "any" else "noul",
        comparison="<=" if side == "false" else ">=",
        threshold=round(1 - threshold, SERVED_DECIMALS) if threshold and side == "false" else threshold,
        max_error=max_error,
        coverage=cleared.mean(),
        cleared=found.cleared,
        errors=found.errors,
        missed=cleared[opposite].mean() if threshold and side != "any" and opposite.any() else None,
        least_rows=least_rows(max_error, risk),
        rows_needed=found.rows_needed,
    )


def _on_side(side: Side, outcomes: Outcomes) -> Flags:
    noul = outcomes.type == "noul"
    return np.asarray(~noul if side == "any" else noul & (outcomes.answer == side))


def _answers(side: Side, outcomes: Outcomes) -> Answers:
    independent = outcomes.one_for_each_group()
    chosen = independent[_on_side(side, independent)]
    return Answers(chosen.confidence, chosen.correct, len(independent))
