"""Answer with a saved decoder: where it runs, in which type, and on the path that training takes."""

import copy
import logging
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.formats.base_model import Conventions
from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.core.questions import Question
from deciderflow.data.prompts import Prompt, PromptBuilder, Row, conventions_of, served_temperature, unique_tokens
from deciderflow.models.decoder.network.attention import Prefix
from deciderflow.models.decoder.network.decision_network import DecisionNetwork
from deciderflow.models.decoder.network.tree import Tokens, shared_length
from deciderflow.models.devices import best_device, serving_dtype
from deciderflow.models.folder import ModelFolder
from deciderflow.models.machine import LEAST_WEIGHTS, USABLE, bfloat16_wins
from deciderflow.models.network import TokenBudget, score_rows
from deciderflow.models.pretrained import load_language_model, load_tokenizer
from deciderflow.models.scorer import Request, Scorer
from deciderflow.stats.probabilities import Logits

SCORING_TOKENS = {"cpu": 4096, "mps": 4096, "cuda": 16384}
REQUESTS_AT_ONCE = 512
LEAST_KEPT, MOST_KEPT = 128, 16384  # tokens of one schema, and of all
MOST_SCHEMAS = 256


log = logging.getLogger(__name__)


class Placement(NamedTuple):
    device: torch.device
    weights: torch.dtype  # what they are rounded to
    arithmetic: torch.dtype


def placement(folder: ModelFolder, asked: str, certified: str | None) -> Placement:
    """`certified` is the precision that the model's thresholds were made in, if it has any.

    Such a model keeps the weights that were tested. Where the device is slow in their type it computes with them in
    float32, which holds them exactly and only rounds less.
    """
    device, config = best_device(asked), folder.architecture
    stored = config.get("dtype") or config.get("torch_dtype")
    count = sum(file.stat().st_size for file in folder.path.glob("*.safetensors")) / (4 if stored == "float32" else 2)
    room = USABLE * torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else float("inf")
    # Absent in a base, and in a model whose merging was never measured.
    loses = config.get("loses_in_bfloat16")
    if certified:
        weights = getattr(torch, certified)
    elif device.type == "cuda" and loses:
        weights = torch.float32 if 4 * count <= room / 2 else torch.float16
    elif device.type == "cpu" and loses is False and stored == "bfloat16" and _is_fast(device, torch.bfloat16, count):
        weights = torch.bfloat16
    else:
        weights = serving_dtype(device)
    arithmetic = weights if _is_fast(device, weights, count) else torch.float32
    if arithmetic.itemsize * count > room:
        log.warning("The model does not fit the GPU in %d bits, so it runs on the CPU.", 8 * arithmetic.itemsize)
        return placement(folder, "cpu", certified)
    return Placement(device, weights, arithmetic)


def _is_fast(device: torch.device, dtype: torch.dtype, weights: float) -> bool:
    if device.type == "cpu":
        return dtype == torch.bfloat16 and weights >= LEAST_WEIGHTS and bfloat16_wins()
    return dtype in (torch.float16, serving_dtype(device))


class DecoderScorer(Scorer):
    def __init__(
        self,
        folder: ModelFolder,
        device: str = "auto",
        conventions: Conventions | None = None,
        thresholds: Thresholds | None = None,
    ) -> None:
        """By default with the prompts that the model knows, and in the precision of the thresholds in its folder."""
        stock = conventions_of(folder.config, "state_first", Conventions().max_state_tokens)
        conventions = conventions or (folder.lineage.conventions if folder.lineage else stock)
        self.config, self.builder = folder.config or {}, PromptBuilder(load_tokenizer(folder.path), conventions)
        self._schemas: dict[Prompt, Tokens] = {}
        self._prefixes: dict[Tokens, Prefix] = {}
        self._load(folder, device, thresholds or folder.thresholds)

    def _load(self, folder: ModelFolder, device: str, thresholds: Thresholds | None) -> None:
        place, weights, dtype = placement(folder, device, thresholds.precision if thresholds else None)
        self._budget = TokenBudget(SCORING_TOKENS[place.type])
        self.precision = str(dtype).removeprefix("torch.")
        language_model = load_language_model(folder.path, weights)
        if dtype != weights:
            language_model.float()
        self.network = DecisionNetwork(language_model, self.builder.label_tokens).to(place).eval()
        with torch.no_grad():
            self.network.try_kernels(dtype)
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
                budget -= len(row.tokens) - max(
                    (shared_length(row.tokens, neighbour) for neighbour in neighbours), default=0
                )
                seen.insert(place, row.tokens)
            if budget < 0:
                return max(count, 1)
        return len(requests)

    def logits(self, requests: Iterable[Request]) -> Iterator[Logits]:
        pending = iter(requests)
        while chunk := list(islice(pending, REQUESTS_AT_ONCE)):
            groups = [self.builder.rows(state, question) for state, question in chunk]
            prompts = [prompt for _, question in chunk for prompt in self.builder.prompts(question)]
            scored = iter(self._score([row for group in groups for row in group], prompts))
            for group in groups:
                logits = np.array([next(scored)[: row.options].tolist() for row in group])
                if np.isnan(logits).any() or np.isposinf(logits).any():
                    raise UserError(
                        f"The model's outputs overflow in {self.precision}. Score it on the CPU, "
                        "or train it again with a lower train.lr."
                    )
                yield logits

    def _score(self, rows: Sequence[Row], prompts: Sequence[Prompt]) -> list[Any]:
        """A long schema is computed once, and kept for later calls."""
        budget, network = self._budget, self.network
        sharing, found = defaultdict(list), dict[int, Any]()
        for index, (row, prompt) in enumerate(zip(rows, prompts, strict=True)):
            schema = self._schema(prompt) if network.keeps_prefixes else ()
            sharing[schema if row.tokens[: len(schema)] == schema else ()].append(index)
        for schema, members in sharing.items():
            own = [rows[index] for index in members]
            # A caller's own autocast must not narrow the arithmetic.
            with torch.autocast(network.device.type, enabled=False):
                scored = (
                    network.score_after(self._prefix(schema), own, budget)
                    if schema
                    else score_rows(network, own, budget)[0].cpu()
                )
            found |= zip(members, scored, strict=True)
        return [found[index] for index in range(len(rows))]

    def _schema(self, prompt: Prompt) -> Tokens:
        """The tokens before the state, where they are enough to be worth a pass of their own."""
        if self.builder.conventions.layout != "schema_first":
            return ()
        if prompt not in self._schemas:
            if len(self._schemas) >= MOST_SCHEMAS:
                self._schemas.clear()
            first, second = (self.builder.row(state, prompt).tokens for state in ("a", "1"))
            # The last of them may merge with the state's first.
            self._schemas[prompt] = first[:length] if (length := shared_length(first, second) - 1) >= LEAST_KEPT else ()
        return self._schemas[prompt]

    def _prefix(self, schema: Tokens) -> Prefix:
        prefix = self._prefixes[schema] = self._prefixes.pop(schema, Prefix(len(schema)))
        while len(self._prefixes) > 1 and sum(map(len, self._prefixes)) > MOST_KEPT:
            del self._prefixes[next(iter(self._prefixes))]  # the least recently used
        return prefix
