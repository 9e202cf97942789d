"""Loss and accuracy on held-out records, decision by decision, as the model will be served."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from deciderflow.core.data.records import Record
from deciderflow.core.statistics.probabilities import Logits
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


def score_records(learner: Learner, writer: ExampleWriter, records: Iterable[Record]) -> Score:
    """An unknown case counts as wrong, and adds nothing to the loss."""
    found = Likelihood(_scored(learner, writer, iter(records)))
    calibrated = found.loss(found.best_temperature(*TEMPERATURES))
    return Score(*(total / found.decisions for total in (found.loss(), calibrated, found.right())))


def _scored(
    learner: Learner, writer: ExampleWriter, records: Iterator[Record]
) -> Iterator[tuple[Logits, Sequence[float]]]:
    while chunk := list(islice(records, RECORDS_AT_ONCE)):
        asked = [(each, writer.rows(record.state, each.question)) for record in chunk for each in record.decisions]
        row_logits = iter(learner.score([row for _, rows in asked for row in rows])[0])
        for decision, rows in asked:
            yield np.array([next(row_logits).tolist() for _ in rows]), decision_target(decision)
