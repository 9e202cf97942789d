"""A step's records as rows with targets. Options are shuffled, sampled and added as the upstream recipe does."""

import random
from collections.abc import Iterable, Sequence

from pydantic import JsonValue

from deciderflow.core.params.sections import TrainParams
from deciderflow.core.questions import Layout, Question
from deciderflow.data.prompts import Prompt, PromptBuilder, Row, abstentions, is_abstention, render_state
from deciderflow.data.records import Decision, Record
from deciderflow.models.examples import Example, class_weights, training_target

FOREIGN_QUESTIONS = 200


def foreign_options(records: Iterable[Record], builder: PromptBuilder) -> list[Prompt]:
    """Choices whose options can stand in for another's, where the right answer is to be none of them."""
    found: dict[str, Prompt] = {}
    for record in records:
        for decision in record.decisions:
            if decision.question.type == "choice" and decision.id not in found:
                found[decision.id] = builder.prompts(decision.question)[0]
        if len(found) >= FOREIGN_QUESTIONS:
            break
    return list(found.values())


class OptionDraw:
    """One step's draws. Each question gets one order for the whole step, so that its rows still share a prefix."""

    def __init__(self, params: TrainParams, foreign: Sequence[Prompt], chance: random.Random) -> None:
        self._params = params
        self._foreign = foreign
        self._chance = chance
        self._orders: dict[Prompt, list[int]] = {}

    def vary(self, asked: Prompt, target: Sequence[float]) -> tuple[Prompt, Sequence[float]]:
        if self._chance.random() < self._params.none_prob and self._may_gain_abstention(asked):
            asked, target = self._with_abstention(asked, target)
        if not self._params.shuffle_options and len(asked.options) <= self._params.max_options:
            return asked, target
        shown = self._shown(asked, target)
        mass = sum(target[index] for index in shown)
        return Prompt(asked.text, tuple(asked.options[i] for i in shown)), [target[i] / mass for i in shown]

    @staticmethod
    def _may_gain_abstention(asked: Prompt) -> bool:
        return len(asked.options) >= 3 and not any(map(is_abstention, asked.options))

    def _with_abstention(self, asked: Prompt, target: Sequence[float]) -> tuple[Prompt, Sequence[float]]:
        wordings, right_share = abstentions()
        wording = self._chance.choice(wordings)
        if self._chance.random() >= right_share:
            return Prompt(asked.text, (*asked.options, wording)), [*target, 0.0]
        others = [
            other.options
            for other in self._foreign
            if set(other.options).isdisjoint(asked.options) and not any(map(is_abstention, other.options))
        ]
        # With no other question to borrow from, taking the right option away does the same.
        right = target.index(max(target))
        wrong = self._chance.choice(others) if others else asked.options[:right] + asked.options[right + 1 :]
        return Prompt(asked.text, (*wrong, wording)), [0.0] * len(wrong) + [1.0]

    def _shown(self, asked: Prompt, target: Sequence[float]) -> list[int]:
        if asked not in self._orders:
            self._orders[asked] = self._chance.sample(range(len(target)), len(target))
        order, limit = self._orders[asked], self._params.max_options
        if len(order) > limit:
            # An abstention always stays, or its presence would give the answer away.
            right = target.index(max(target))
            ranked = sorted(order, key=lambda index: (index != right, not is_abstention(asked.options[index])))
            # Shuffled again, since a right option kept against the draw would otherwise always come last.
            order = self._chance.sample(ranked[:limit], limit)
        return order if self._params.shuffle_options else sorted(order)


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
                weight = record.weight * self._weights.get((decision.id, decision.label), 1.0) / len(prompts)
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
