"""Loss and accuracy on held-out records, decision by decision, as the model will be served."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy.optimize import minimize_scalar

from deciderflow.core.probabilities import Logits, log_probabilities
from deciderflow.core.prompts import Encoder
from deciderflow.core.records import Record
from deciderflow.stages.train.examples import decision_target
from deciderflow.stages.train.learner import Learner

RECORDS_AT_ONCE = 512
LOG_TEMPERATURES = (np.log(0.25), np.log(4))


@dataclass(frozen=True)
class Score:
    loss: float
    calibrated_loss: float
    accuracy: float


def score_records(learner: Learner, encoder: Encoder, records: Iterable[Record]) -> Score:
    """An unknown case counts as wrong, and adds nothing to the loss."""
    by_shape: dict[tuple[int, ...], list[tuple[Logits, list[float]]]] = defaultdict(list)
    pending = iter(records)
    while chunk := list(islice(pending, RECORDS_AT_ONCE)):
        asked = [(each, encoder.rows(record.state, each.question)) for record in chunk for each in record.decisions]
        row_logits = iter(learner.score([row for _, rows in asked for row in rows])[0])
        for decision, rows in asked:
            logits = np.array([next(row_logits).tolist() for _ in rows])
            by_shape[logits.shape].append((logits, list(decision_target(decision))))
    stacks = [[np.array(column) for column in zip(*group, strict=True)] for group in by_shape.values()]
    count = sum(map(len, by_shape.values()))

    def loss(log_temperature: float) -> float:
        temperature = float(np.exp(log_temperature))
        return -sum(float((log_probabilities(logits, temperature) * target).sum()) for logits, target in stacks) / count

    right = sum(
        int(((log_probabilities(logits).argmax(-1) == target.argmax(-1)) & target.any(-1)).sum())
        for logits, target in stacks
    )
    return Score(loss(0), float(minimize_scalar(loss, bounds=LOG_TEMPERATURES).fun), right / count)
