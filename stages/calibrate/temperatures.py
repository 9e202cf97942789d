"""Temperature scaling, for each type of question."""

from collections.abc import Collection, Sequence

from deciderflow.core.artifacts.calibration import Calibration, Temperature
from deciderflow.core.data.questions import QuestionType
from deciderflow.core.data.records import UNKNOWN, Decision
from deciderflow.core.statistics.probabilities import Logits
from deciderflow.core.statistics.temperature import Likelihood

TEMPERATURES = (0.02, 100)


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
    likelihood = Likelihood((logits, each.one_hot) for each, logits in scored)
    # Without a prior, a small validation set with no error drives the temperature to 0.
    return round(likelihood.best_temperature(*TEMPERATURES, prior=1), 4)
