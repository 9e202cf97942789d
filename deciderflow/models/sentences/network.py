"""A sentence encoder in torch."""

import copy
import math
import shutil
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer

from deciderflow.core.errors import UserError
from deciderflow.core.formats.base_model import Base
from deciderflow.core.workspace import Workspace
from deciderflow.models.devices import autocast, best_device, matmul_kernels, to_device
from deciderflow.models.folder import ModelFolder
from deciderflow.models.network import Parts, TokenBudget
from deciderflow.models.pretrained import load_pretrained, save_pretrained
from deciderflow.models.sentences.reading import (
    DENSE_FOLDERS,
    PASS_OVERHEAD,
    PASS_TOKENS,
    READING_FILE,
    Pooling,
    Reading,
    Tokens,
    Windowing,
    Windows,
)
from deciderflow.models.sentences.vectors import Vectors

MOST_LAYERS = 6
# Attention grows with the square of a window, and an encoder with no stated limit was rarely trained past this.
USUAL_WINDOW = 512
ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")  # of torch.nn


class SentenceNetwork(nn.Module):
    runtime, precision = "torch", "float32"

    def __init__(self, folder: Path, reading: Reading, *, dense: bool = True) -> None:
        """Without `dense`, it ends at the pooling."""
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
        self._dense_folders = sorted(folder.glob(DENSE_FOLDERS)) if dense else []
        self.dense = nn.Sequential(*map(_dense_module, self._dense_folders, count(2)))
        self.reading = reading
        positions = min(
            self.tokenizer.model_max_length, getattr(self.model.config, "max_position_embeddings", math.inf)
        )
        self.windowing = Windowing(
            copy.copy(self.tokenizer.backend_tokenizer),
            reading,
            int(min(reading.window or USUAL_WINDOW, positions)),
            self.tokenizer.pad_token_id or 0,
        )

    def pack(self, states: Sequence[Tokens]) -> Windows:
        return Windows(*(to_device(array, self.model.device) for array in self.windowing.pack(states)))

    def passes(self, states: Sequence[Tokens]) -> list[list[int]]:
        """The indices of the states that go through it together."""
        return self.windowing.cut(states, self._budget.tokens, PASS_OVERHEAD[self.model.device.type])

    @cached_property
    def _budget(self) -> TokenBudget:
        return TokenBudget(PASS_TOKENS[self.model.device.type])

    @torch.inference_mode()
    def vectors(self, states: Sequence[Tokens]) -> Vectors:
        def attempt(parts: Parts) -> Vectors:
            with autocast(self.model.device, getattr(torch, self.precision)):
                found = [self(self.pack([states[index] for index in part]), layers=True) for part in parts]
            joined = Vectors(*(torch.cat(output).cpu().numpy() for output in zip(*found, strict=True)))
            return joined.take(np.argsort(np.concatenate(parts)))

        return self._budget.run(partial(self.windowing.cut, states), attempt)

    def forward(self, batch: Windows, *, layers: bool = False) -> tuple[Tensor, Tensor | None]:
        """Each state's vector, and with `layers` its tokens' mean at several depths, which keeps tone and form."""
        with matmul_kernels(self.model.device):
            output = self.model(input_ids=batch.tokens, attention_mask=batch.mask, output_hidden_states=layers)
        mask = batch.mask.float()
        if self.reading.prompt and not self.reading.pools_prompt:
            mask = mask * (mask.cumsum(1) > len(self.windowing.opening))
        with torch.autocast(self.model.device.type, enabled=False):
            pooled = torch.cat(
                [_pool(mode, output.last_hidden_state.float(), mask) for mode in self.reading.pooling], -1
            )
            sentences = functional.normalize(batch.shares @ functional.normalize(self.dense(pooled)))
            if not layers:
                return sentences, None
            depths = output.hidden_states[: 0 : -math.ceil((len(output.hidden_states) - 1) / MOST_LAYERS)]
            return sentences, batch.shares @ torch.cat([_pool("mean", depth.float(), mask) for depth in depths], -1)

    def save(self, folder: Path) -> None:
        save_pretrained(self.model, self.tokenizer, folder)
        self.reading.write(folder / READING_FILE)
        for module in self._dense_folders:
            (folder / module.name).mkdir()
            for name in ("config.json", "model.safetensors"):
                shutil.copyfile(module / name, folder / module.name / name)


def _dense_module(folder: Path, place: int) -> nn.Module:
    """One of sentence-transformers' projections. `place` is its own if only such lie between it and the pooling."""
    config = ModelFolder(folder).architecture
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    ends = {config.get(f"module_{end}_name") or "sentence_embedding" for end in ("input", "output")}
    plain = ends == {"sentence_embedding"} and activation in ACTIVATIONS and not config.get("use_residual")
    if not plain or folder.name != f"{place}_Dense":
        raise UserError(f"{folder} is no plain projection of the pooled vector. Choose another encoder.")
    try:
        linear = nn.utils.skip_init(nn.Linear, config["in_features"], config["out_features"], config.get("bias", True))
        weights = load_file(folder / "model.safetensors")
        linear.load_state_dict({name.removeprefix("linear."): tensor for name, tensor in weights.items()})
    except (OSError, KeyError, RuntimeError, SafetensorError):
        raise UserError(
            f"{folder} lacks a sound model.safetensors, and pickled weights are never loaded. "
            "Save the encoder again with sentence-transformers, or choose another."
        ) from None
    return nn.Sequential(linear, getattr(nn, activation)())


def _pool(mode: Pooling, states: Tensor, mask: Tensor) -> Tensor:
    places = mask * torch.arange(1, mask.shape[1] + 1, device=mask.device)
    if mode in ("cls", "lasttoken"):
        chosen = (mask if mode == "cls" else places).argmax(1)
        return states.gather(1, chosen[:, None, None].expand(-1, 1, states.shape[2]))[:, 0]
    if mode == "max":
        return states.masked_fill(mask[..., None] == 0, states.detach().min()).amax(1)
    weights = places if mode == "weightedmean" else mask
    total = weights.sum(1, keepdim=True).clamp(min=1)
    return (weights[:, None] @ states)[:, 0] / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


def open_network(folder: Path, reading: Reading, device: str) -> SentenceNetwork:
    return SentenceNetwork(folder, reading).to(best_device(device)).eval()


def base_network(workspace: Workspace, base: Base, max_state_tokens: int, device: str) -> SentenceNetwork:
    folder = base.folder(workspace.root)
    return open_network(folder, Reading.of(base, folder, max_state_tokens), device)
