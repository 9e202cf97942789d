"""The loss and accuracy on held-out records, and what they decide: the best step, the rate, and an early stop."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import stdev

import numpy as np

from deciderflow.core.files import Frozen
from deciderflow.core.params.sections import TrainParams
from deciderflow.data.records import Record
from deciderflow.models.examples import ExampleWriter, decision_target
from deciderflow.stats.probabilities import Logits, log_probabilities
from deciderflow.stats.temperature import Likelihood
from deciderflow.training.learner import Learner

# More than the usual two, since a few confident mistakes make up most of a rise in the loss.
STANDARD_ERRORS = 3
# Of the start's loss. On a handful of records, even a wrecked model is not significantly worse.
MOST_ALLOWANCE = 0.25


RECORDS_AT_ONCE = 512
TEMPERATURES = (0.25, 4)


class ValidationState(Frozen):
    """What the validations so far have decided."""

    best_loss: float | None = None
    best_step: int = 0
    since_best: int = 0
    scale: float = 1.0  # on every rate
    halving: bool = False
    stopped: str | None = None  # why the run ends early
    untrained: tuple[float, ...] = ()  # each record's part of the loss before the first step, while that is the best

    def after(self, parts: Sequence[float], step: int, params: TrainParams) -> "ValidationState":
        """`parts` are what each record adds to the loss.

        A few dozen records often favour the start by chance, and training is far likelier to help than to harm. So the
        start stays the best only against weights that are significantly worse.
        """
        loss = sum(parts)
        if self.best_loss is None:
            return ValidationState(best_loss=loss, best_step=step, untrained=() if step else tuple(parts))
        improved = loss < self.best_loss + _allowance(self.untrained, parts)
        since_best = 0 if improved else self.since_best + 1
        halving, stopped = self.halving, None
        if params.schedule == "newbob" and (not improved or 1 - loss / self.best_loss < params.min_gain):
            stopped = f"the gain fell below {params.min_gain:.2%}" if halving and improved else None
            halving = True
        if params.patience and since_best >= params.patience:
            stopped = f"{since_best} validations brought no new best"
        plateau = params.schedule == "plateau" and since_best > 0 and since_best % params.plateau_patience == 0
        return ValidationState(
            best_loss=loss if improved else self.best_loss,
            best_step=step if improved else self.best_step,
            since_best=since_best,
            scale=self.scale * (params.decay_factor if (halving or plateau) and not stopped else 1),
            halving=halving,
            stopped=stopped,
            untrained=() if improved else self.untrained,
        )


def _allowance(untrained: Sequence[float], trained: Sequence[float]) -> float:
    """The rise in the loss that chance may explain."""
    if len(untrained) < 2:
        return 0
    rises = [after - before for before, after in zip(untrained, trained, strict=True)]
    return min(STANDARD_ERRORS * stdev(rises) * math.sqrt(len(rises)), MOST_ALLOWANCE * sum(untrained))


@dataclass(frozen=True)
class Score:
    loss: float
    calibrated_loss: float
    accuracy: float
    parts: dict[str, tuple[float, ...]]  # of each of the two losses, by its name: what each record adds to it


def score_records(learner: Learner, writer: ExampleWriter, records: Sequence[Record]) -> Score:
    """An unknown case counts as wrong, and adds nothing to the loss."""
    scored = list(_scored(learner, writer, iter(records)))
    found = Likelihood(scored)
    owners = np.repeat(np.arange(len(records)), [len(record.decisions) for record in records])

    def parts(temperature: float) -> tuple[float, ...]:
        losses = [-(log_probabilities(logits, temperature) * target).sum() for logits, target in scored]
        return tuple((np.bincount(owners, losses, len(records)) / found.decisions).tolist())

    plain, calibrated = parts(1), parts(found.best_temperature(*TEMPERATURES))
    accuracy = found.right() / found.decisions
    return Score(sum(plain), sum(calibrated), accuracy, {"loss": plain, "calibrated_loss": calibrated})


def _scored(
    learner: Learner, writer: ExampleWriter, records: Iterator[Record]
) -> Iterator[tuple[Logits, Sequence[float]]]:
    while chunk := list(islice(records, RECORDS_AT_ONCE)):
        asked = [
            (decision, writer.rows(record.state, decision.question))
            for record in chunk
            for decision in record.decisions
        ]
        row_logits = iter(learner.score([row for _, rows in asked for row in rows])[0])
        for decision, rows in asked:
            yield np.array([next(row_logits).tolist() for _ in rows]), decision_target(decision)
