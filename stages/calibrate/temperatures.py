"""Temperature scaling, for each type of question."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
from scipy.optimize import minimize_scalar

from deciderflow.core.calibration_record import Calibration, Temperature
from deciderflow.core.probabilities import Logits, log_probabilities
from deciderflow.core.questions import QuestionType
from deciderflow.core.records import UNKNOWN, Decision

LOG_RANGE = (np.log(0.02), np.log(100))


def calibrate(
    decisions: Sequence[Decision], logits: Sequence[Logits], types: Collection[QuestionType], min_decisions: int
) -> Calibration:
    """A type with too few decisions takes the temperature of all of them pooled, and if those are too few, 1."""
    known = [(each, row) for each, row in zip(decisions, logits, strict=True) if each.answer != UNKNOWN]
    can_pool = len(known) >= min_decisions
    pooled = fit_temperature(known) if can_pool else 1.0
    by_type = {}
    for kind in sorted({*types, *(each.question.type for each in decisions)}):
        own = [(each, row) for each, row in known if each.question.type == kind]
        if len(own) >= min_decisions:
            by_type[kind] = Temperature(value=fit_temperature(own), source="own", decisions=len(own))
        else:
            by_type[kind] = Temperature(value=pooled, source="pooled" if can_pool else "unfitted", decisions=len(own))
    return Calibration(pooled=pooled, by_type=by_type)


def fit_temperature(scored: Sequence[tuple[Decision, Logits]]) -> float:
    by_shape = defaultdict(list)
    for decision, logits in scored:
        by_shape[logits.shape].append((logits, decision.answer))
    stacks = [tuple(map(np.array, zip(*pairs, strict=True))) for pairs in by_shape.values()]

    def loss(log_temperature: float) -> float:
        likelihood = sum(
            log_probabilities(logits, np.exp(log_temperature))[np.arange(len(answers)), answers].sum()
            for logits, answers in stacks
        )
        # A standard normal prior: without it, a small validation set with no error drives the temperature to 0.
        return float(log_temperature**2 / 2 - likelihood)

    return round(float(np.exp(minimize_scalar(loss, bounds=LOG_RANGE, method="bounded").x)), 4)
