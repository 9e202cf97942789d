"""A step's records as rows with targets."""

import random
from collections.abc import Iterable, Sequence

from pydantic import JsonValue

from deciderflow.core.data.questions import Layout, Question
from deciderflow.core.data.records import Decision, Record
from deciderflow.core.params.train import TrainParams
from deciderflow.core.prompts import PromptBuilder, Row, render_state
from deciderflow.models.decoder.training.options import OptionDraw, foreign_options
from deciderflow.models.examples import Example, class_weights, training_target


class PromptExamples:
    def __init__(self, builder: PromptBuilder, records: Sequence[Record], params: TrainParams) -> None:
        self.builder = builder
        self._params = params
        self._weights = class_weights(records, params)
        self._foreign = foreign_options(records, builder) if params.none_prob else []

    def rows(self, state: JsonValue, question: Question) -> list[Row]:
        return self.builder.rows(state, question)

    def examples(self, records: Iterable[Record], seed: str) -> list[Example]:
        """The same seed gives the same layouts and options."""
        chance = random.Random(seed)
        draw = OptionDraw(self._params, self._foreign, chance)
        examples = []
        for record in records:
            state, layout = render_state(record.state), self._layout(chance)
            for decision in record.decisions:
                prompts = self.builder.prompts(decision.question)
                weight = self._weights.get((decision.id, decision.label), 1.0) / len(prompts)
                for asked, target in zip(prompts, _row_targets(decision, len(prompts)), strict=True):
                    if decision.question.type == "choice":
                        asked, target = draw.vary(asked, target)
                    examples.append(Example(self.builder.row(state, asked, layout), target, weight))
        return examples

    def _layout(self, chance: random.Random) -> Layout | None:
        if self._params.schema_first_prob is None:
            return None
        return "schema_first" if chance.random() < self._params.schema_first_prob else "state_first"


def _row_targets(decision: Decision, rows: int) -> list[Sequence[float]]:
    target = training_target(decision)
    return [target] if rows == 1 else [(1 - share, share) for share in target]
