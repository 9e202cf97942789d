"""Options that were renamed, merged or retired. What is stored keeps its old names, and is read through these."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Self, TypeVar

from deciderflow.core.files import Frozen
from deciderflow.core.questions import Question
from deciderflow.core.text import listed, normalise

ALIASES_FILE = "aliases.json"  # in the copy of a version that an export or MLflow has
RETIRED = "(none)"  # as the label of a state that fits no option
WHOLE_FLOAT = re.compile(r"^(-?\d+)\.0+$")  # as pandas writes whole numbers in a column with a gap

Value = TypeVar("Value")
Names = dict[str, str]  # today's name, by the `spelling_key` of an old or a new one


def spelling_key(name: str) -> str:
    return WHOLE_FLOAT.sub(r"\1", normalise(name))


def renamed(names: Names, name: str) -> str:
    return names.get(spelling_key(name), name) if names else name


def followed(aliases: Mapping[str, str]) -> Names:
    """Each chain to its end, so that a name which is read twice stays the same. Raises ValueError for a cycle."""
    steps = {spelling_key(old): new.strip() for old, new in aliases.items()}
    if len(steps) < len(aliases) or "" in (*steps, *steps.values()) or RETIRED in steps:
        raise ValueError(f"each old option must stand once, with its new name or with {RETIRED}")
    names: Names = {}
    for old, new in steps.items():
        path = [old]
        while (key := spelling_key(new)) in steps and key != path[-1]:
            if key in path:
                raise ValueError(
                    f"{listed(path)} lead back to each other, so nobody could tell an old label from a new one. "
                    "Give each a name that was never used, or correct the labels in the files"
                )
            path, new = [*path, key], steps[key]
        names[old] = names.setdefault(key, RETIRED if key == RETIRED else new)
    return names


class Aliases(Frozen):
    """Those of all the questions, by their ids."""

    options: dict[str, Names] = {}  # noqa: RUF012 - of choices and scores
    labels: dict[str, Names] = {}  # noqa: RUF012 - of multilabels, whose questions have the ids ID/LABEL

    def __bool__(self) -> bool:
        return bool(self.options or self.labels)

    def option(self, question: str, name: str) -> str:
        """Today's name for a label or an answer, which is (none) for a retired one."""
        return renamed(self.options.get(question, {}), name)

    def question(self, id: str) -> str:
        """Today's id, which differs only for a multilabel's. It is (none) where the label is retired."""
        for column, names in self.labels.items():
            if id.startswith(f"{column}/"):
                label = renamed(names, id.removeprefix(f"{column}/"))
                return RETIRED if label == RETIRED else f"{column}/{label}"
        return id

    def agree(self, question: str, answer: str, label: str | None) -> bool:
        """Whether the label says that the answer is right. No label does so for a retired option, nor does None."""
        if label is None or self.is_retired(question, answer):
            return False
        return self.option(question, answer) == self.option(question, label)

    def learnt(self, question: str, label: str, options: Iterable[str]) -> str:
        """A label as a model spells it: the first of its `options` that the label makes right, if any does."""
        if question not in self.options:
            return label
        return next((name for name in options if self.agree(question, name, label)), self.option(question, label))

    def meant(self, id: str, question: Question) -> set[str]:
        """Today's names of its options, less the retired."""
        answers = map(question.label_of, question.names)
        return {self.option(id, answer) for answer in answers if not self.is_retired(id, answer)}

    def is_retired(self, question: str, answer: str) -> bool:
        return answer != RETIRED and RETIRED in (self.option(question, answer), self.question(question))

    def retired(self, questions: Mapping[str, Question]) -> dict[str, set[str]]:
        """By question, the answers of a model that may clear no more.

        Among them are a multilabel's merged labels, since its "no" to one was never checked against the other.
        """
        found, ids = {}, Counter(map(self.question, questions))
        for id, question in questions.items() if self else ():
            answers = map(question.label_of, question.names)
            if gone := {name for name in answers if ids[self.question(id)] > 1 or self.is_retired(id, name)}:
                found[id] = gone
        return found

    def for_learnt(self, id: str, by_option: Mapping[str, Value], asked: Question | None) -> dict[str, Value]:
        """What is set for a choice's options of today, under the names that an older model has for them."""
        names = asked.names if asked and asked.type == "choice" else []
        return {
            old: value
            for new, value in by_option.items()
            for old in [name for name in names if self.agree(id, name, new)] or [new]
        }

    def weights(self, given: Mapping[str, Mapping[str, float]]) -> dict[str, dict[str, float]]:
        """`train.class_weights` under today's names. Among merged options, the weight of the new name holds."""
        weights: dict[str, dict[str, float]] = {}
        for id, own in given.items():
            for name in (name for name in own if not self.is_retired(id, name)):
                today = self.option(id, name)
                weights.setdefault(self.question(id), {}).setdefault(today, own.get(today, own[name]))
        return weights

    def numbered(self, questions: Mapping[str, Question]) -> Self:
        """For `Question.names`, where a score's levels are numbers. Merged levels take the first one's."""
        options = dict(self.options)
        for id, question in questions.items():
            if question.type == "score" and id in options:
                today = [self.option(id, question.label_of(name)) for name in question.names]
                places = (RETIRED if level == RETIRED else str(today.index(level)) for level in today)
                options[id] = dict(zip(question.names, places, strict=True))
        return self.model_copy(update={"options": options})

    def as_today(self, id: str, question: Question) -> Question:
        """As it would be asked now. A retired option stays in it, since the model may still answer that."""
        if id not in self.options or question.type == "noul":
            return question
        learnt = map(question.label_of, question.names)
        today = {old: old if self.is_retired(id, old) else self.option(id, old) for old in learnt}
        if all(old == new for old, new in today.items()):
            return question
        criteria, names = question.criteria, list(dict.fromkeys(today.values()))
        if isinstance(criteria, dict):
            described = {today[old]: criteria[old] for old in reversed(today)}
            options = {name: criteria.get(name, described[name]) for name in names}
            return Question(**question.request() | {"criteria": options})
        return Question(**question.request() | {"criteria": names})


NO_ALIASES = Aliases()
