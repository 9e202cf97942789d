"""A model's folder in use: its questions, its answers, and whether each may be acted on."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.prompts import CONFIG_FILE, Conventions
from deciderflow.core.questions import Question
from deciderflow.core.serving import QUESTIONS_FILE
from deciderflow.core.thresholds import Thresholds

if TYPE_CHECKING:
    from deciderflow.core.model.scoring import Scorer

Asked = tuple[JsonValue, Mapping[str, Question]]  # a state, and its questions by id


class Answer(NamedTuple):
    answer: str  # the most probable option's name
    probability: float
    clears: bool
    probabilities: dict[str, float]


def check_model(folder: Path) -> Path:
    if not (folder / "config.json").is_file() or not any(folder.glob("model*.safetensors")):
        raise UserError(f"{folder} is no model's folder. Name one such as out/model, or one that `export` wrote.")
    return folder


def own_questions(folder: Path) -> dict[str, Question]:
    path = folder / QUESTIONS_FILE
    return {name: Question(**each) for name, each in json.loads(path.read_bytes()).items()} if path.exists() else {}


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
            answers[name] = Answer(question.names[int(found.argmax())], float(found.max()), clears, by_name)
        yield answers
