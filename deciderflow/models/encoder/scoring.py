"""Answer with an encoder: one pass over a state serves all its questions."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby, islice
from typing import Any

from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.questions import Question
from deciderflow.core.text import as_text, listed, quoted
from deciderflow.core.workspace import Workspace
from deciderflow.data.prompts import render_state
from deciderflow.models.encoder.heads import Head, Heads, name_vectors
from deciderflow.models.folder import ModelFolder
from deciderflow.models.scorer import Request, Scorer
from deciderflow.models.sentences.embedder import Embedder
from deciderflow.models.sentences.guard import Guard, open_guard
from deciderflow.models.sentences.inputs import Inputs
from deciderflow.stats.probabilities import Logits

STATES_AT_ONCE = 4096
SCORED_AT_ONCE = 256  # each takes a cosine for every training row


class EncoderScorer(Scorer):
    precision = "float32"

    def __init__(self, embedder: Embedder, heads: Heads, config: Mapping[str, Any], guard: Guard | None = None) -> None:
        self.config, self.schema = config, heads.schema
        self.guard = guard and replace(guard, doubts=heads.doubts, schema=heads.schema)
        self._embedder, self._heads = embedder, heads
        self._by_meaning = {head.question.meaning: head for head in heads.heads.values()}

    @classmethod
    def open(cls, folder: ModelFolder, device: str, workspace: Workspace | None) -> "EncoderScorer":
        guard = open_guard(folder.path, device, workspace)
        scorer = cls(guard.embedder, Heads.read(folder.path), folder.config or {}, guard)
        scorer.runtime, scorer.precision = guard.embedder.network.runtime, guard.embedder.network.precision
        return scorer

    def check(self, question: Question) -> None:
        self._head(question)

    def input_tokens(self, state: JsonValue, questions: Iterable[Question]) -> int:
        return len(self._embedder.network.windowing.tokenize([self.schema.text(state)])[0])

    def logits(self, requests: Iterable[Request]) -> Iterator[Logits]:
        by_state = (list(asked) for _, asked in groupby(requests, key=lambda request: render_state(request[0])))
        pending = ((asked[0][0], [(question, self._head(question)) for _, question in asked]) for asked in by_state)
        while chunk := list(islice(pending, STATES_AT_ONCE)):
            inputs = Inputs.of(self._embedder, self.schema, [state for state, _ in chunk])
            for start in range(0, len(chunk), SCORED_AT_ONCE):
                part = slice(start, start + SCORED_AT_ONCE)
                yield from self._read_out([asked for _, asked in chunk[part]], inputs.take(part))

    def _read_out(self, states: list[list[tuple[Question, Head]]], inputs: Inputs) -> Iterator[Logits]:
        scores = self._heads.scores(inputs)
        logits = {head.start: head.logits(scores) for head in self._heads.heads.values()}
        for row, asked in enumerate(states):
            for question, head in asked:
                found, names = logits[head.start][row : row + 1], head.question.names
                yield found if question.names == names else found[:, list(map(names.index, question.names))]

    def _head(self, question: Question) -> Head:
        if head := self._by_meaning.get(question.meaning):
            return head
        raise UserError(
            f"This model is an encoder, which answers only the questions that it was trained on: "
            f"{listed(self._heads.heads)}. "
            f"It cannot answer {quoted(as_text(question.instructions))} with these options. "
            "Ask as in its questions.json, or train a decoder (`model.kind: decoder`)."
        )


class NameScorer(Scorer):
    """An encoder with no training: it picks the option whose words are nearest."""

    precision = "float32"

    def __init__(self, embedder: Embedder) -> None:
        self.config, self._embedder = {}, embedder

    def input_tokens(self, state: JsonValue, questions: Iterable[Question]) -> int:
        return len(self._embedder.network.windowing.tokenize([render_state(state)])[0])

    def logits(self, requests: Iterable[Request]) -> Iterator[Logits]:
        asked = [(render_state(state), question) for state, question in requests]
        questions = {question.key: question for _, question in asked}
        names = {key: name_vectors(self._embedder, [question]) for key, question in questions.items()}
        places = {text: place for place, text in enumerate(dict.fromkeys(text for text, _ in asked))}
        vectors = self._embedder.embed(list(places)).sentences
        vectors -= vectors.mean(0)
        return ((names[question.key] @ vectors[places[text]])[None].astype(float) for text, question in asked)
