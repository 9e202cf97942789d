"""A model's folder in use: its questions, its answers, and whether each may be acted on."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pydantic import JsonValue

from deciderflow.core.params.data import as_text
from deciderflow.core.prompts import CONFIG_FILE, Conventions
from deciderflow.core.questions import Question
from deciderflow.core.serving import QUESTIONS_FILE
from deciderflow.core.thresholds import Thresholds

if TYPE_CHECKING:
    from deciderflow.core.model.scoring import Scorer

Asked = tuple[JsonValue, Mapping[str, Question]]  # a state, and its questions by id


class Answer(NamedTuple):
    answer: str  # the most probable option, as `label_of` words it
    probability: float
    clears: bool
    probabilities: dict[str, float]


def own_questions(folder: Path) -> dict[str, Question]:
    path = folder / QUESTIONS_FILE
    return {name: Question(**each) for name, each in json.loads(path.read_bytes()).items()} if path.exists() else {}


def in_learnt_order(asked: Mapping[str, Question], learnt: Mapping[str, Question]) -> Mapping[str, Question]:
    """The model knows options by their letters, and a client may list them otherwise. None asked means all learnt."""

    def meaning(question: Question) -> object:
        listed = question.type == "choice" and isinstance(question.criteria, list)
        return question.type, question.instructions, dict.fromkeys(question.names) if listed else question.criteria

    same = {name for name, each in asked.items() if name in learnt and meaning(each) == meaning(learnt[name])}
    return {name: learnt[name] if name in same else each for name, each in asked.items()} or learnt


def label_of(question: Question, name: str) -> str:
    """An option as the user wrote it: a score's level by its words, since its number counts from 0."""
    if question.type == "score" and isinstance(question.criteria, list) and name in question.names:
        return as_text(question.criteria[int(name)])
    return name


def open_scorer(folder: Path, device: str) -> "Scorer":
    """A model that deciderflow did not train is read as the stock calls read it."""
    from deciderflow.core.model.scoring import Scorer

    if (folder / "lineage.json").exists():
        return Scorer.open(folder, device)
    config = json.loads((folder / CONFIG_FILE).read_bytes()) if (folder / CONFIG_FILE).exists() else None
    return Scorer.open(folder, device, Conventions.of(config, "state_first", Conventions().max_state_tokens))


def answer_all(
    scorer: "Scorer", thresholds: Thresholds | None, records: Iterable[Asked]
) -> Iterator[dict[str, Answer]]:
    """Streams: the answers of each record, in order."""
    ahead, behind = tee(records)
    scored = scorer.probabilities((state, each) for state, questions in ahead for each in questions.values())
    for _, questions in behind:
        answers = {}
        for name, question in questions.items():
            found = next(scored)
            clears = thresholds is not None and thresholds.clears(name, question, found)
            by_name = dict(zip(question.names, found.tolist(), strict=True))
            label = label_of(question, question.names[int(found.argmax())])
            answers[name] = Answer(label, float(found.max()), clears, by_name)
        yield answers
