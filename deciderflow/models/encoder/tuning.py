"""An encoder in the training loop, under plain linear heads. Once it is tuned, the real heads are fitted over it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import JsonValue
from torch import Tensor, nn

from deciderflow.core.formats.base_model import Base
from deciderflow.core.params.sections import TrainParams
from deciderflow.core.questions import Question
from deciderflow.data.prompts import Row
from deciderflow.data.records import Record, random_subset
from deciderflow.data.tables.schema import Schema
from deciderflow.models.devices import to_device
from deciderflow.models.distributed import placed_like
from deciderflow.models.examples import Example, class_weights, training_target
from deciderflow.models.network import Network, Runner, Trainee
from deciderflow.models.sentences.network import SentenceNetwork
from deciderflow.models.sentences.reading import Reading, Windows

SHARPNESS = 20.0  # on cosines
WARM_START_RECORDS = 4096


@dataclass(frozen=True, slots=True)
class QuestionRow(Row):
    start: int = 0  # of the question's options, among those of all questions


class EncoderBatch(NamedTuple):
    windows: Windows
    states: Tensor  # each row's, among those in the windows
    columns: Tensor  # each row's options
    absent: Tensor


class EncoderNetwork(Network):
    def __init__(self, sentences: SentenceNetwork, options: int) -> None:
        super().__init__()
        self.sentences = sentences
        width = sentences.model.config.hidden_size * len(sentences.reading.pooling)
        self.directions, self.biases = nn.Parameter(torch.zeros(options, width)), nn.Parameter(torch.zeros(options))

    @property
    def device(self) -> torch.device:
        return self.biases.device

    @property
    def body(self) -> Any:
        return self.sentences.model

    def head_parameters(self) -> list[nn.Parameter]:
        return [self.directions, self.biases]

    def cut(self, rows: Sequence[Row], budget: int) -> list[list[int]]:
        """A state's rows stay together, since they share its pass."""
        sharing = defaultdict(list)
        for index, row in enumerate(rows):
            sharing[row.tokens].append(index)
        members = list(sharing.values())
        return [
            [index for state in part for index in members[state]]
            for part in self.sentences.windowing.cut(list(sharing), budget)
        ]

    def pack(self, rows: Sequence[Row]) -> EncoderBatch:
        places = {tokens: place for place, tokens in enumerate(dict.fromkeys(row.tokens for row in rows))}
        starts, options = np.array([(getattr(row, "start", 0), row.options) for row in rows]).T[..., None]
        offsets = np.arange(options.max())
        parts = [places[row.tokens] for row in rows], starts + np.minimum(offsets, options - 1), offsets >= options
        return EncoderBatch(self.sentences.pack(list(places)), *(to_device(part, self.device) for part in parts))

    def forward(self, batch: EncoderBatch) -> tuple[Tensor, Tensor]:
        vectors = self.sentences(batch.windows)[0]
        with torch.autocast(self.device.type, enabled=False):
            logits = SHARPNESS * (vectors @ self.directions.T + self.biases)
        return logits[batch.states[:, None], batch.columns].masked_fill(batch.absent, -torch.inf), vectors[batch.states]


class StateExamples:
    def __init__(
        self,
        sentences: SentenceNetwork,
        questions: Mapping[str, Question],
        weights: Mapping[tuple[str, str], float],
        schema: Schema,
    ) -> None:
        starts = accumulate((len(question.names) for question in questions.values()), initial=0)
        self._starts = dict(zip((question.key for question in questions.values()), starts, strict=False))
        self._tokens = lru_cache(maxsize=1)(lambda text: sentences.windowing.tokenize([text])[0])
        self._weights, self._schema = weights, schema

    def rows(self, state: JsonValue, question: Question) -> list[Row]:
        return [QuestionRow(self._tokens(self._schema.text(state)), len(question.names), self._starts[question.key])]

    def examples(self, records: Iterable[Record], seed: str) -> list[Example]:
        return [
            Example(
                self.rows(record.state, decision.question)[0],
                training_target(decision),
                self._weights.get((decision.id, decision.label), 1.0),
            )
            for record in records
            for decision in record.decisions
        ]


def load_network(base: Base, folder: Path, max_state_tokens: int, questions: Mapping[str, Question]) -> EncoderNetwork:
    """Without the base's Dense modules, which were fitted to the weights that tuning changes."""
    reading = Reading.of(base, folder, max_state_tokens).model_copy(update={"revision": None})
    options = sum(len(question.names) for question in questions.values())
    return EncoderNetwork(SentenceNetwork(folder, reading, dense=False), options)


def encoder_trainee(
    network: EncoderNetwork,
    questions: Mapping[str, Question],
    records: Sequence[Record],
    train: TrainParams,
    schema: Schema,
) -> Trainee:
    writer = StateExamples(network.sentences, questions, class_weights(records, train), schema)

    @torch.no_grad()
    def start_at_the_means(runner: Runner, chosen: NDArray[np.int64]) -> None:
        """From random heads, the first steps would pull the encoder towards noise."""
        drawn = chosen[random_subset(len(chosen), WARM_START_RECORDS, train.seed)]
        examples = writer.examples([records[int(index)] for index in drawn], "")
        vectors = runner.score([example.row for example in examples])[1]
        shares = torch.zeros(len(examples), len(network.biases))
        for place, example in enumerate(examples):
            shares[place, getattr(example.row, "start", 0) :][: example.row.options] = torch.tensor(example.target)
        centre, counts = vectors.mean(0), shares.sum(0)
        directions = shares.T @ (vectors - centre) / (counts[:, None] + 1)
        biases = (counts + 0.5).log() / SHARPNESS - directions @ centre - directions.square().sum(1) / 2
        for parameter, value in ((network.directions, directions), (network.biases, biases)):
            parameter.copy_(placed_like(value, parameter))

    return Trainee(network, writer, records, start_at_the_means)
