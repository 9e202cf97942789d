"""A step's records as rows with targets."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from deciderflow.core.errors import UserError
from deciderflow.core.params.train import TrainParams
from deciderflow.core.prompts import Encoder, Row, render_state
from deciderflow.core.questions import Layout
from deciderflow.core.records import Decision, Record
from deciderflow.stages.train.options import OptionDraw, foreign_options


@dataclass(frozen=True, slots=True)
class Example:
    row: Row
    target: Sequence[float]
    weight: float


class ExampleWriter:
    def __init__(self, encoder: Encoder, records: Sequence[Record], params: TrainParams) -> None:
        self.encoder = encoder
        self._params = params
        self._weights = _class_weights(records, params)
        self._foreign = foreign_options(records, encoder) if params.none_prob else []

    def examples(self, records: Iterable[Record], seed: str) -> list[Example]:
        """The same seed gives the same layouts and options."""
        chance = random.Random(seed)
        draw = OptionDraw(self._params, self._foreign, chance)
        examples = []
        for record in records:
            state, layout = render_state(record.state), self._layout(chance)
            for decision in record.decisions:
                prompts = self.encoder.prompts(decision.question)
                weight = self._weights.get((decision.id, decision.label), 1.0) / len(prompts)
                for asked, target in zip(prompts, _row_targets(decision, len(prompts)), strict=True):
                    if decision.question.type == "choice":
                        asked, target = draw.vary(asked, target)
                    examples.append(Example(self.encoder.row(state, asked, layout), target, weight))
        return examples

    def _layout(self, chance: random.Random) -> Layout | None:
        if self._params.schema_first_prob is None:
            return None
        return "schema_first" if chance.random() < self._params.schema_first_prob else "state_first"


def decision_target(decision: Decision) -> Sequence[float]:
    return decision.target or [float(name == decision.label) for name in decision.question.names]


def _row_targets(decision: Decision, rows: int) -> list[Sequence[float]]:
    target = decision_target(decision)
    return [target] if rows == 1 else [(1 - share, share) for share in target]


def _class_weights(records: Iterable[Record], params: TrainParams) -> dict[tuple[str, str], float]:
    if params.class_weights is None:
        return {}
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for record in records:
        for decision in record.decisions:
            counts[decision.id][decision.label] += 1
    if params.class_weights == "balanced":
        return {
            (question, label): labels.total() / (len(labels) * count)
            for question, labels in counts.items()
            for label, count in labels.items()
        }
    weights = {(question, label): w for question, given in params.class_weights.items() for label, w in given.items()}
    for question, label in weights:
        if not counts[question][label]:
            known = sorted(counts[question]) or sorted(name for name, labels in counts.items() if labels)
            raise UserError(
                f"train.class_weights.{question}.{label} matches no training row. Use one of: {', '.join(known)}."
            )
    return weights
