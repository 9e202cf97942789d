"""Loss and accuracy on held-out records, decision by decision, as the model will be served."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from deciderflow.core.data.records import Record
from deciderflow.core.statistics.probabilities import Logits, log_probabilities
from deciderflow.core.statistics.temperature import Likelihood
from deciderflow.models.examples import ExampleWriter, decision_target
from deciderflow.stages.train.learner import Learner

RECORDS_AT_ONCE = 512
TEMPERATURES = (0.25, 4)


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
        asked = [(each, writer.rows(record.state, each.question)) for record in chunk for each in record.decisions]
        row_logits = iter(learner.score([row for _, rows in asked for row in rows])[0])
        for decision, rows in asked:
            yield np.array([next(row_logits).tolist() for _ in rows]), decision_target(decision)
