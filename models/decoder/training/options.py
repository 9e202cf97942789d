"""Shuffled, sampled and none-of-the-above options, as the upstream recipe trains them."""

import random
from collections.abc import Iterable, Sequence

from deciderflow.core.data.records import Record
from deciderflow.core.params.train import TrainParams
from deciderflow.core.prompts import Prompt, PromptBuilder, abstentions, is_abstention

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
