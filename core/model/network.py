"""A causal language model read at its answer slots."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from deciderflow.core.model import attention, recurrence
from deciderflow.core.model.batches import Batch, padded_batch, tree_batch
from deciderflow.core.model.cutting import cut_for_padding, cut_for_tree
from deciderflow.core.model.head import LabelHead
from deciderflow.core.model.products import quick_products
from deciderflow.core.model.shortcuts import AtSlots, fuse_norms
from deciderflow.core.prompts import Row


class DecisionNetwork(nn.Module):
    """Gives each row's option logits. The head is inside, so that DDP and FSDP see one forward pass."""

    label_tokens: Tensor

    def __init__(
        self, language_model: Any, label_tokens: Sequence[int], *, own_head: bool = False, pools: bool = False
    ) -> None:
        super().__init__()
        self.pools = pools  # the last layer is an added pooling layer
        self.language_model = language_model
        self.register_buffer("label_tokens", torch.tensor(label_tokens), persistent=False)
        self.head = LabelHead(language_model.lm_head.weight[self.label_tokens]) if own_head else None
        self.on_tree = False
        self._kernel_size: int | None = None
        self._plain_attention = language_model.config._attn_implementation
        self._last_feed_forward: AtSlots | None = None
        self._softcap = getattr(language_model.config.get_text_config(), "final_logit_softcapping", None)

    @property
    def device(self) -> torch.device:
        return self.label_tokens.device

    @property
    def last_layer(self) -> Any:
        return self.language_model.model.layers[-1]

    def use_tree(self, on: bool) -> None:
        if on and self._kernel_size is None:
            self._kernel_size = recurrence.teach_tree(self.language_model)
        self.language_model.config._attn_implementation = attention.IMPLEMENTATION if on else self._plain_attention
        if on and self._last_feed_forward is None:
            self._last_feed_forward = AtSlots(self.last_layer.mlp)
            fuse_norms(self.language_model)
        self.on_tree = on

    def cut(self, rows: Sequence[Row], budget: int) -> list[list[int]]:
        return (cut_for_tree if self.on_tree else cut_for_padding)([row.tokens for row in rows], budget)

    def pack(self, rows: Sequence[Row]) -> Batch:
        return tree_batch(rows, self.device, self._kernel_size) if self.on_tree else padded_batch(rows, self.device)

    def label_rows(self, width: int) -> Tensor:
        rows: Tensor = self.head(width) if self.head else self.language_model.lm_head.weight[self.label_tokens[:width]]
        return rows

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The logits, with minus infinity past each row's options, and the slots' states."""
        if self._last_feed_forward:
            self._last_feed_forward.slots = batch.distinct_slots
        with quick_products(self.device):
            output = self.language_model.model(input_ids=batch.tokens, use_cache=False, **batch.tree_arguments)
        states = output.last_hidden_state.flatten(0, 1).index_select(0, batch.slots).float()
        with torch.autocast(self.device.type, enabled=False):
            logits = states @ self.label_rows(batch.width).float().T
        if self._softcap:
            logits = torch.tanh(logits / self._softcap) * self._softcap
        absent = torch.arange(batch.width, device=logits.device) >= batch.options[:, None]
        return logits.masked_fill(absent, -torch.inf), states
