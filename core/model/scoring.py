"""Score records with a saved model, on the path that training takes."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import JsonValue
from torch import Tensor
from torch.nn import functional

from deciderflow.core.errors import UserError
from deciderflow.core.model.devices import best_device, serving_dtype, to_device
from deciderflow.core.model.loading import load_language_model, load_tokenizer
from deciderflow.core.model.network import DecisionNetwork
from deciderflow.core.model.path_check import choose_path
from deciderflow.core.probabilities import Logits, Probabilities, probabilities
from deciderflow.core.prompts import CONFIG_FILE, Conventions, Encoder, Row, served_temperature
from deciderflow.core.questions import Layout, Question
from deciderflow.core.training_record import Lineage

Request = tuple[JsonValue, Question]
SCORING_TOKENS = {"cpu": 4096, "mps": 4096, "cuda": 16384}
REQUESTS_AT_ONCE = 512


@torch.no_grad()
def score_rows(network: DecisionNetwork, rows: Sequence[Row], budget: int) -> tuple[Tensor, Tensor]:
    """The logits and the slots' states, in the order of the rows."""
    width = max(row.options for row in rows)
    parts = network.cut(rows, budget)
    outputs = [network(network.pack([rows[index] for index in part])) for part in parts]
    order = to_device(np.argsort(np.concatenate(parts)), network.device)
    logits = torch.cat([functional.pad(part, (0, width - part.shape[1]), value=-torch.inf) for part, _ in outputs])
    return logits[order], torch.cat([states for _, states in outputs])[order]


@dataclass(frozen=True)
class Scorer:
    network: DecisionNetwork
    encoder: Encoder
    config: Mapping[str, Any]  # decider_config.json; empty for a raw base

    @classmethod
    def open(cls, folder: Path, device: str = "auto", conventions: Conventions | None = None) -> "Scorer":
        """In the precision that the device serves in. A folder that deciderflow did not make needs `conventions`."""
        config = json.loads((folder / CONFIG_FILE).read_bytes()) if (folder / CONFIG_FILE).exists() else {}
        encoder = Encoder(load_tokenizer(folder), conventions or Lineage.read(folder / "lineage.json").conventions)
        place = best_device(device)
        dtype = serving_dtype(place)
        network = DecisionNetwork(load_language_model(folder, dtype), encoder.label_tokens).to(place).eval()
        choose_path(network, dtype)
        return cls(network, encoder, config)

    def in_layout(self, layout: Layout) -> "Scorer":
        conventions = self.encoder.conventions.model_copy(update={"layout": layout})
        return replace(self, encoder=Encoder(self.encoder.tokenizer, conventions))

    def temperature(self, question: Question) -> float:
        return served_temperature(self.config, question, len(self.encoder.prompts(question)[0].options))

    def logits(self, requests: Iterable[Request]) -> Iterator[Logits]:
        """Streams: one result for each request, in order."""
        for _, logits in self._score(requests):
            yield logits

    def probabilities(self, requests: Iterable[Request]) -> Iterator[Probabilities]:
        """As `logits`, at the model's temperatures, in the order of each question's `names`."""
        for question, logits in self._score(requests):
            yield probabilities(logits, self.temperature(question))

    def _score(self, requests: Iterable[Request]) -> Iterator[tuple[Question, Logits]]:
        pending = iter(requests)
        while chunk := list(islice(pending, REQUESTS_AT_ONCE)):
            groups = [self.encoder.rows(state, question) for state, question in chunk]
            rows = [row for group in groups for row in group]
            logits = score_rows(self.network, rows, SCORING_TOKENS[self.network.device.type])[0].cpu().double().numpy()
            if np.isnan(logits).any() or np.isposinf(logits).any():
                raise UserError(
                    f"The model's outputs overflow on {self.network.device.type}. Score it on the CPU, "
                    "or train it again with a lower train.lr."
                )
            parts = np.split(logits, np.cumsum([len(group) for group in groups[:-1]], dtype=int))
            for (_, question), group, part in zip(chunk, groups, parts, strict=True):
                yield question, part[:, : group[0].options].copy()
