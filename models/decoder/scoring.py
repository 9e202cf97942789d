"""Score records with a saved model, on the path that training takes."""

import copy
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
from pydantic import JsonValue

from deciderflow.core.data.questions import Question
from deciderflow.core.errors import UserError
from deciderflow.core.prompts import Conventions, PromptBuilder, served_temperature, unique_tokens
from deciderflow.core.statistics.probabilities import Logits
from deciderflow.models.decoder.loading import load_language_model, load_tokenizer
from deciderflow.models.decoder.network.decision_network import DecisionNetwork
from deciderflow.models.decoder.network.tree import Tokens, shared_length
from deciderflow.models.devices import best_device, serving_dtype
from deciderflow.models.folder import ModelFolder
from deciderflow.models.interface import Request, Scorer
from deciderflow.models.network import score_rows

SCORING_TOKENS = {"cpu": 4096, "mps": 4096, "cuda": 16384}
REQUESTS_AT_ONCE = 512


class DecoderScorer(Scorer):
    def __init__(self, folder: ModelFolder, device: str = "auto", conventions: Conventions | None = None) -> None:
        """In the precision that the device serves in, and by default with the prompts that the model knows."""
        stock = Conventions.of(folder.config, "state_first", Conventions().max_state_tokens)
        conventions = conventions or (folder.lineage.conventions if folder.lineage else stock)
        self.config, self.builder = folder.config or {}, PromptBuilder(load_tokenizer(folder.path), conventions)
        place = best_device(device)
        dtype = serving_dtype(place)
        self.precision = str(dtype).removeprefix("torch.")
        self.network = (
            DecisionNetwork(load_language_model(folder.path, dtype), self.builder.label_tokens).to(place).eval()
        )
        self.network.try_fast_path(dtype)

    def in_other_layout(self) -> Scorer:
        other, own = copy.copy(self), self.builder.conventions
        layout = "schema_first" if own.layout == "state_first" else "state_first"
        other.builder = PromptBuilder(self.builder.tokenizer, own.model_copy(update={"layout": layout}))
        return other

    def temperature(self, question: Question) -> float:
        return served_temperature(self.config, question, len(self.builder.prompts(question)[0].options))

    def input_tokens(self, state: JsonValue, questions: Iterable[Question]) -> int:
        return unique_tokens([row for question in questions for row in self.builder.rows(state, question)])

    def affordable(self, requests: Sequence[Request], budget: int) -> int:
        seen: list[Tokens] = []
        for count, request in enumerate(requests):
            for row in self.builder.rows(*request):
                place = bisect(seen, row.tokens)
                neighbours = seen[max(place - 1, 0) : place + 1] if self.network.fast_path else []
                budget -= len(row.tokens) - max((shared_length(row.tokens, each) for each in neighbours), default=0)
                seen.insert(place, row.tokens)
            if budget < 0:
                return max(count, 1)
        return len(requests)

    def logits(self, requests: Iterable[Request]) -> Iterator[Logits]:
        pending = iter(requests)
        while chunk := list(islice(pending, REQUESTS_AT_ONCE)):
            groups = [self.builder.rows(state, question) for state, question in chunk]
            rows = [row for group in groups for row in group]
            logits = score_rows(self.network, rows, SCORING_TOKENS[self.network.device.type])[0].cpu().double().numpy()
            if np.isnan(logits).any() or np.isposinf(logits).any():
                raise UserError(
                    f"The model's outputs overflow on {self.network.device.type}. Score it on the CPU, "
                    "or train it again with a lower train.lr."
                )
            parts = np.split(logits, np.cumsum([len(group) for group in groups[:-1]], dtype=int))
            for group, part in zip(groups, parts, strict=True):
                yield part[:, : group[0].options].copy()
