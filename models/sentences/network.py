"""A sentence encoder in torch. A state past its limit is read in windows, whose vectors are averaged."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer

from deciderflow.core.errors import UserError
from deciderflow.models.devices import to_device
from deciderflow.models.matmul import matmul_kernels
from deciderflow.models.pretrained import load_pretrained, save_pretrained
from deciderflow.models.sentences.reading import READING_FILE, Pooling, Reading

Tokens = tuple[int, ...]
MOST_LAYERS = 6
# Attention grows with the square of a window, and an encoder with no stated limit was rarely trained past this.
USUAL_WINDOW = 512


class Windows(NamedTuple):
    tokens: Tensor  # padded on the right
    mask: Tensor
    shares: Tensor  # (states, windows): each window's share of a state's tokens


class SentenceNetwork(nn.Module):
    def __init__(self, folder: Path, reading: Reading) -> None:
        super().__init__()
        try:
            self.tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            self.model = load_pretrained(AutoModel, folder, torch.float32)
        except (ValueError, OSError) as problem:
            raise UserError(
                f"{folder} is no encoder that transformers loads ({str(problem).splitlines()[0]})."
            ) from None
        if getattr(self.model, "pooler", None) is not None:
            self.model.pooler.requires_grad_(False)  # nothing reads it
        self.reading = reading
        marked, plain = (self.tokenizer.encode("a", add_special_tokens=each) for each in (True, False))
        start = next(place for place in range(len(marked)) if marked[place : place + len(plain)] == plain)
        prompt = self.tokenizer.encode(reading.prompt.rstrip(), add_special_tokens=False)
        self._opening, self._closing = marked[:start] + prompt, marked[start + len(plain) :]
        positions = min(
            self.tokenizer.model_max_length, getattr(self.model.config, "max_position_embeddings", math.inf)
        )
        self._room = min(reading.window or USUAL_WINDOW, positions) - len(self._opening) - len(self._closing)

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        limit, space = self.reading.max_state_tokens, " " * self.reading.prompt.endswith(" ")
        # No token is longer than this, so the rest need not be tokenized.
        texts = [space + text[: 100 * limit].strip() for text in texts]
        texts = [text.lower() for text in texts] if self.reading.lower_case else texts
        found = self.tokenizer(
            texts,
            add_special_tokens=False,
            truncation=True,
            max_length=limit,
            return_attention_mask=False,
            return_token_type_ids=False,
        )
        return [tuple(each) for each in found["input_ids"]]

    def cut(self, states: Sequence[Tokens], budget: int) -> list[list[int]]:
        """The states' indices, with windows of like length together. Padding counts against the budget."""
        shapes = [(len(windows[0]), len(windows)) for windows in map(self._windows, states)]
        parts: list[list[int]] = []
        held = 0
        for index in sorted(range(len(states)), key=shapes.__getitem__):
            length, count = shapes[index]
            if not parts or (held + count) * length > budget:
                parts.append([])
                held = 0
            parts[-1].append(index)
            held += count
        return parts

    def pack(self, states: Sequence[Tokens]) -> Windows:
        windows = [(index, window) for index, state in enumerate(states) for window in self._windows(state)]
        lengths = np.array([len(window) for _, window in windows])
        tokens = np.full((len(windows), lengths.max()), self.tokenizer.pad_token_id or 0)
        shares = np.zeros((len(states), len(windows)), np.float32)
        for place, (index, window) in enumerate(windows):
            tokens[place, : len(window)], shares[index, place] = window, len(window)
        mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
        return Windows(
            *(to_device(each, self.model.device) for each in (tokens, mask, shares / shares.sum(1, keepdims=True)))
        )

    def forward(self, batch: Windows, *, layers: bool = False) -> tuple[Tensor, Tensor | None]:
        """Each state's vector, and with `layers` its tokens' mean at several depths, which keeps tone and form."""
        with matmul_kernels(self.model.device):
            output = self.model(input_ids=batch.tokens, attention_mask=batch.mask, output_hidden_states=layers)
        mask = batch.mask.float()
        if self.reading.prompt and not self.reading.pools_prompt:
            mask[:, : len(self._opening)] = 0
        with torch.autocast(self.model.device.type, enabled=False):
            pooled = torch.cat(
                [_pool(mode, output.last_hidden_state.float(), mask) for mode in self.reading.pooling], -1
            )
            sentences = functional.normalize(batch.shares @ functional.normalize(pooled))
            if not layers:
                return sentences, None
            depths = output.hidden_states[: 0 : -math.ceil((len(output.hidden_states) - 1) / MOST_LAYERS)]
            return sentences, batch.shares @ torch.cat([_pool("mean", each.float(), mask) for each in depths], -1)

    def save(self, folder: Path) -> None:
        save_pretrained(self.model, self.tokenizer, folder)
        self.reading.write(folder / READING_FILE)

    def _windows(self, state: Tokens) -> list[list[int]]:
        """Of equal length, so that none is a scrap."""
        size = math.ceil(len(state) / max(1, math.ceil(len(state) / self._room)))
        parts = [state[start : start + size] for start in range(0, len(state), size)] if state else [()]
        return [[*self._opening, *part, *self._closing] or [0] for part in parts]


def _pool(mode: Pooling, states: Tensor, mask: Tensor) -> Tensor:
    places = mask * torch.arange(1, mask.shape[1] + 1, device=mask.device)
    if mode in ("cls", "lasttoken"):
        return states[torch.arange(len(states), device=mask.device), (mask if mode == "cls" else places).argmax(1)]
    if mode == "max":
        return states.masked_fill(mask[..., None] == 0, states.detach().min()).amax(1)
    weights = places if mode == "weightedmean" else mask
    total = weights.sum(1, keepdim=True).clamp(min=1)
    return (weights[:, None] @ states)[:, 0] / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)
